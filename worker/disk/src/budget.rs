//! The memory that the tasks of one worker share for keyed state.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// The memory for the keyed state of one run on one worker.
#[derive(Debug)]
pub struct MemoryBudget {
    limit: usize,
    used: AtomicUsize,
    /// The number of shares that use at least [`MemoryBudget::get_min_share_size`].
    large_share_count: AtomicUsize,
}

impl MemoryBudget {
    /// Creates a budget of `size` bytes. Half of it is reserved, since a snapshot of large values is as large as they are.
    pub fn new(size: usize) -> Arc<Self> {
        let (used, large_share_count) = Default::default();
        Arc::new(MemoryBudget { limit: size / 2, used, large_share_count })
    }

    /// Returns the bytes of state above which tasks evict.
    pub fn limit(&self) -> usize {
        self.limit
    }

    /// Returns the size below which a task does not reduce the shares of the others.
    fn get_min_share_size(&self) -> usize {
        self.limit / 1024 + 1
    }
}

/// One task's part of a [`MemoryBudget`]. Dropping it releases the memory.
pub(crate) struct BudgetShare {
    budget: Arc<MemoryBudget>,
    size: usize,
}

impl BudgetShare {
    pub fn new(budget: Arc<MemoryBudget>) -> Self {
        BudgetShare { budget, size: 0 }
    }

    pub fn set_size(&mut self, size: usize) {
        let budget = &*self.budget;
        let old_size = std::mem::replace(&mut self.size, size);
        let [was_large, is_large] =
            [old_size, size].map(|size| usize::from(size >= budget.get_min_share_size()));
        budget.used.fetch_add(size.wrapping_sub(old_size), Relaxed);
        budget.large_share_count.fetch_add(is_large.wrapping_sub(was_large), Relaxed);
    }

    /// Returns the bytes that this task may use however much the others do.
    pub fn get_fair_size(&self) -> usize {
        self.budget.limit / self.budget.large_share_count.load(Relaxed).max(1)
    }

    /// Returns the bytes by which this task may grow, which is 0 if it must evict.
    pub fn get_headroom(&self) -> usize {
        let unused = self.budget.limit.saturating_sub(self.budget.used.load(Relaxed));
        unused.max(self.get_fair_size().saturating_sub(self.size))
    }
}

impl Drop for BudgetShare {
    fn drop(&mut self) {
        self.set_size(0);
    }
}
