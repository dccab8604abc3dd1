//! The wrapper that keeps a bolt's keyed state within the memory budget.

mod cache;
mod pass;

use std::sync::Arc;
use std::task::{self, Poll};

use anyhow::Result;
use bytes::Bytes;
use gale_spi::{
    Backlog, Input, InputQueue, Instant, Operator, Output, RESEND_ITEM, Snapshot, SnapshotExtent,
    Validation, WorkerHealth,
};
use gale_tuple::{Batch, Entry, Tuple};
use prometheus::{Gauge, IntCounter};

use self::cache::{KeyCache, read_processed_watermark};
use crate::budget::BudgetShare;
use crate::{DiskDirectory, FileSet, FileSettings, MemoryBudget};

/// The size of the state is estimated again after input of at most this many bytes.
const MAX_ESTIMATE_INTERVAL: usize = 4 << 20;
/// The assumed maximum ratio of the growth of state to the input that causes it.
const MAX_GROWTH_FACTOR: usize = 16;
/// The input between two flushes is at most this fraction of the memory for state.
const FLUSHES_PER_BUDGET: usize = 16;

/// The metrics of one task's state.
pub struct StateMetrics {
    /// The estimated bytes in memory.
    pub memory_size: Gauge,
    /// The bytes on disk.
    pub disk_size: Gauge,
    /// The tuples that have arrived since the first eviction.
    pub lookups: IntCounter,
    /// The part of `lookups` whose key was not resident.
    pub misses: IntCounter,
}

/// Empties a bolt as if it had been created from the given items. Returns the keys that stay resident.
type ResetBolt = dyn Fn(&mut Box<dyn Operator>, &[Bytes]) -> Result<Vec<Vec<u8>>> + Send;

/// The dependencies of a [`SpillingBolt`].
pub struct SpillingSettings {
    /// The budget that the task shares with the others of its worker.
    pub budget: Arc<MemoryBudget>,
    /// It is `None` if the bolt must stay in memory. Its state then only counts towards the budget.
    pub files: Option<FileSettings>,
    /// The items that the bolt has been created from.
    pub items: Vec<Bytes>,
    /// The watermark step to which [`Operator::get_next_due`] is rounded up, in microseconds.
    pub watermark_step: i64,
    /// The number of the component's tasks.
    pub task_count: usize,
    /// The function that empties the bolt.
    pub reset_bolt: Box<ResetBolt>,
    /// The handle that reports problems in the status.
    pub health: WorkerHealth,
    /// The metrics to update.
    pub metrics: StateMetrics,
}

/// A bolt, and the accounting of the state that it has in memory.
struct CachedBolt {
    inner: Box<dyn Operator>,
    settings: SpillingSettings,
    share: BudgetShare,
    /// The last watermark that `inner` has processed for all keys.
    watermark: Option<i64>,
    /// The restored items ask for all keys to be emitted, and there has been no flush yet.
    must_resend: bool,
    /// The bytes of input and loaded entries after which the size is estimated again.
    size_until_estimate: usize,
    /// The bytes of input since the last flush.
    unflushed_size: usize,
    /// The size of the state at the latest estimate.
    estimated_size: usize,
    /// An eviction is due, and waits for the input that `inner` has queued.
    is_draining: bool,
}

/// A bolt whose keyed state goes to disk once it exceeds the memory budget.
pub struct SpillingBolt {
    bolt: CachedBolt,
    /// It is `None` while all state is in memory.
    cache: Option<KeyCache>,
    /// After a failure the bolt gets no further call, and [`Operator::continue_pass`] ends the run.
    error: Option<anyhow::Error>,
}

/// Creates `directory`, and returns whether that has succeeded. If not, the state stays in memory, where it
/// may still fit.
fn prepare_directory(directory: &DiskDirectory, health: &WorkerHealth) -> bool {
    let problem = directory.create_directory().err().map(|error| {
        let path = directory.path().display();
        format!("the state exceeds `state.memoryBudget` but stays in memory, because {path} cannot be created: {error}")
    });
    let is_created = problem.is_none();
    health.report("disk directory", problem);
    is_created
}

fn is_resend_item(item: &Bytes) -> bool {
    Tuple::new(item).get(0).as_str() == Some(RESEND_ITEM)
}

impl SpillingBolt {
    /// Wraps `inner`. With `restored_files` it must be empty, and gets no [`Operator::restore`].
    pub fn new(
        inner: Box<dyn Operator>,
        settings: SpillingSettings,
        restored_files: Option<FileSet>,
    ) -> Result<Self> {
        let cache = restored_files.zip(settings.files.clone()).map(|(files, file_settings)| {
            let processed_watermark =
                read_processed_watermark(&settings.items, &file_settings.layout);
            KeyCache::new(file_settings, files, processed_watermark)
        });
        let bolt = CachedBolt {
            inner,
            share: BudgetShare::new(settings.budget.clone()),
            watermark: None,
            must_resend: settings.items.iter().any(is_resend_item),
            size_until_estimate: 0,
            unflushed_size: 0,
            estimated_size: 0,
            is_draining: false,
            settings,
        };
        Ok(SpillingBolt { bolt, cache: cache.transpose()?, error: None })
    }

    /// Runs `call` unless an earlier one has failed.
    fn try_call<T: Default>(&mut self, call: impl FnOnce(&mut Self) -> Result<T>) -> T {
        if self.error.is_some() {
            return T::default();
        }
        call(self).unwrap_or_else(|error| {
            self.error = Some(error);
            T::default()
        })
    }

    /// Loads the keys of `batch`, and calls `execute` with the bolt.
    #[inline]
    fn execute_loaded_batch<T: Default>(
        &mut self,
        input: Input<'_>,
        batch: &Batch,
        out: &mut Output,
        execute: impl FnOnce(&mut dyn Operator, &mut Output) -> T,
    ) -> T {
        self.try_call(|this| {
            if let Some(cache) = &mut this.cache {
                cache.complete_started_pass(&mut this.bolt, out)?;
                cache.load_batch_keys(&mut this.bolt, input.index, batch)?;
            }
            let result = execute(&mut *this.bolt.inner, out);
            this.bolt.record_growth(batch.size());
            this.bolt.bound_pending_output(batch.size(), out);
            this.enforce_budget(out)?;
            Ok(result)
        })
    }

    /// Estimates the size of the state if that is due, and evicts it if it exceeds the budget.
    #[inline]
    fn enforce_budget(&mut self, out: &mut Output) -> Result<()> {
        if self.bolt.size_until_estimate == 0 { self.evict_if_full(out) } else { Ok(()) }
    }

    fn evict_if_full(&mut self, out: &mut Output) -> Result<()> {
        let Some(cache) = &mut self.cache else { return self.start_spilling_if_full(out) };
        if cache.check_budget_exceeded(&mut self.bolt)
            && !cache.has_pending_pass()
            && self.bolt.drain_for_eviction()
        {
            cache.evict(&mut self.bolt, out)?;
        }
        Ok(())
    }

    fn start_spilling_if_full(&mut self, out: &mut Output) -> Result<()> {
        let bolt = &mut self.bolt;
        let is_full = bolt.update_estimate(0);
        if let Some(files) = bolt.settings.files.clone().filter(|_| is_full)
            && prepare_directory(&files.directory, &bolt.settings.health)
            && bolt.drain_for_eviction()
        {
            let processed_watermark = bolt.watermark.unwrap_or(i64::MIN);
            let cache = KeyCache::new(files, FileSet::default(), processed_watermark)?;
            self.cache.insert(cache).evict_with_extent(SnapshotExtent::Full, bolt, out)?;
        }
        Ok(())
    }
}

impl CachedBolt {
    /// Estimates the size of the state, to which the cache adds `overhead`. Returns whether it exceeds the budget.
    fn update_estimate(&mut self, overhead: usize) -> bool {
        self.estimated_size = self.inner.estimate_state_size().unwrap_or(0);
        self.share.set_size(self.estimated_size + overhead);
        self.settings.metrics.memory_size.set((self.estimated_size + overhead) as f64);
        self.is_draining = false;
        let headroom = self.share.get_headroom();
        let interval = headroom.max(self.share.get_fair_size() / 16) / MAX_GROWTH_FACTOR;
        self.size_until_estimate = interval.min(MAX_ESTIMATE_INTERVAL);
        headroom == 0
    }

    /// Returns whether `inner` has no queued input, whose keys would have to stay resident. If it has,
    /// the wrapper accepts no more until it has been able to evict.
    fn drain_for_eviction(&mut self) -> bool {
        self.is_draining = self.inner.get_backlog() != Backlog::None;
        if self.is_draining {
            self.size_until_estimate = 0;
        }
        !self.is_draining
    }

    /// Flushes after `input_size` more bytes if the output of a later flush could rival the state in size.
    fn bound_pending_output(&mut self, input_size: usize, out: &mut Output) {
        self.unflushed_size += input_size;
        if self.unflushed_size > self.settings.budget.limit() / FLUSHES_PER_BUDGET {
            self.unflushed_size = 0;
            if self
                .settings
                .files
                .as_ref()
                .is_some_and(|files| files.layout.flush_interval.is_none())
            {
                self.inner.flush(out);
            }
        }
    }

    fn record_growth(&mut self, size: usize) {
        self.size_until_estimate = self.size_until_estimate.saturating_sub(size);
    }
}

impl Operator for SpillingBolt {
    fn execute_batch(&mut self, input: Input<'_>, batch: &Batch, out: &mut Output) {
        self.execute_loaded_batch(input, batch, out, |bolt, out| {
            bolt.execute_batch(input, batch, out)
        });
    }

    fn execute_slice(
        &mut self,
        input: Input<'_>,
        batch: &Batch,
        out: &mut Output,
    ) -> Option<usize> {
        self.execute_loaded_batch(input, batch, out, |bolt, out| {
            bolt.execute_slice(input, batch, out)
        })
    }

    fn flush(&mut self, out: &mut Output) -> Option<Instant> {
        self.try_call(|this| {
            this.bolt.unflushed_size = 0;
            let must_resend = std::mem::take(&mut this.bolt.must_resend);
            let next_flush_time = match &mut this.cache {
                Some(cache) => cache.flush(&mut this.bolt, must_resend, out),
                None => this.bolt.inner.flush(out),
            };
            this.enforce_budget(out)?;
            let has_cold_output = this.cache.as_ref().is_some_and(KeyCache::has_cold_output);
            Ok(next_flush_time.or_else(|| has_cold_output.then(Instant::now)))
        })
    }

    fn get_backlog(&self) -> Backlog {
        match self.bolt.inner.get_backlog() {
            Backlog::Some if self.bolt.is_draining || self.has_pending_pass() => Backlog::Full,
            backlog => backlog,
        }
    }

    fn count_queued_tuples(&self) -> usize {
        self.bolt.inner.count_queued_tuples()
    }

    fn get_utilization(&self) -> f64 {
        self.bolt.inner.get_utilization()
    }

    fn defer_input(&mut self) -> InputQueue {
        self.bolt.inner.defer_input()
    }

    fn poll_work(&mut self, waker: &mut task::Context<'_>, out: &mut Output) -> Poll<Result<()>> {
        if let Some(error) = self.error.take() {
            return Poll::Ready(Err(error));
        }
        task::ready!(self.bolt.inner.poll_work(waker, out))?;
        Poll::Ready(self.enforce_budget(out))
    }

    fn process_watermark(&mut self, time: i64, out: &mut Output) {
        self.try_call(|this| match &mut this.cache {
            Some(cache) => cache.process_watermark(&mut this.bolt, time, out),
            None => {
                this.bolt.inner.process_watermark(time, out);
                this.bolt.watermark = Some(time);
                Ok(())
            }
        });
    }

    fn get_next_due(&self) -> Option<i64> {
        let step = self.bolt.settings.watermark_step;
        let cold_time = self.cache.as_ref().and_then(KeyCache::get_reported_due_time);
        let cold_time = cold_time.map(|time| time.saturating_add((-time).rem_euclid(step)));
        self.bolt.inner.get_next_due().into_iter().chain(cold_time).min()
    }

    fn tick(&mut self, out: &mut Output) {
        match &mut self.cache {
            Some(cache) => cache.queue_tick(),
            None => self.bolt.inner.tick(out),
        }
    }

    fn finish(&mut self, out: &mut Output) {
        match &mut self.cache {
            Some(cache) => cache.queue_finish(&mut self.bolt),
            None => {
                self.bolt.inner.finish(out);
                // A reset would undo the progress that finishing has made.
                self.bolt.settings.files = None;
            }
        }
    }

    fn has_pending_pass(&self) -> bool {
        self.error.is_some() || self.cache.as_ref().is_some_and(KeyCache::has_pending_pass)
    }

    fn continue_pass(&mut self, out: &mut Output) -> Result<bool> {
        match (self.error.take(), &mut self.cache) {
            (Some(error), _) => Err(error),
            (None, Some(cache)) => cache.continue_pass(&mut self.bolt, out),
            (None, None) => Ok(false),
        }
    }

    fn save(&mut self, snapshot: &mut Snapshot) {
        self.try_call(|this| match &mut this.cache {
            Some(cache) => cache.save(&mut this.bolt, snapshot),
            None => {
                this.bolt.inner.save(snapshot);
                Ok(())
            }
        });
        if let Some(error) = &self.error {
            let error = anyhow::anyhow!("{error:#}");
            snapshot.validation = Some(Validation(Box::pin(std::future::ready(Err(error)))));
        }
        // Timers change the size too, and other tasks may have begun to need memory.
        let overhead = self.cache.as_ref().map_or(0, KeyCache::get_overhead);
        if self.bolt.update_estimate(overhead) {
            self.bolt.size_until_estimate = 0;
        }
    }

    fn restore(&mut self, entry: Entry<'_>) -> Result<()> {
        self.bolt.inner.restore(entry)
    }
}
