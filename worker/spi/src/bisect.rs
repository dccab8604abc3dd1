//! Isolates the items that make a batch fail.

use std::ops::Range;

/// Chooses the batches in which to retry a sequence of items, to find those that fail.
///
/// Items are tried in order. A batch that fails halves the batch size, and one that succeeds doubles
/// it. Only an item that fails alone is at fault. One faulty item among `n` costs `O(log n)` attempts,
/// and `n` faulty items cost `n + O(log n)`. The caller makes the attempts and records their outcomes.
///
/// ```
/// use gale_spi::Bisector;
///
/// let items = [1, 2, -3, 4, 5];
/// let mut bisector = Bisector::new(items.len());
/// let mut rejected = Vec::new();
/// while let Some(range) = bisector.next_range() {
///     if items[range.clone()].iter().all(|item| *item > 0) {
///         bisector.record_success(range.len());
///     } else if bisector.record_failure(range.len()) {
///         rejected.push(range.start);
///         bisector.skip_items(1);
///     }
/// }
/// assert_eq!(rejected, [2]);
/// ```
#[derive(Clone, Debug)]
pub struct Bisector {
    /// The indexes of the items that have neither succeeded nor been skipped.
    remaining: Range<usize>,
    /// The maximum size of the next batch, which is at least 1.
    batch_size: usize,
}

impl Bisector {
    /// Creates a bisector whose first batch has all `item_count` items.
    pub fn new(item_count: usize) -> Self {
        Bisector { remaining: 0..item_count, batch_size: item_count.max(1) }
    }

    /// Returns the maximum size of the next batch, which may exceed the number of remaining items.
    pub fn batch_size(&self) -> usize {
        self.batch_size
    }

    /// Returns whether every item has succeeded or been skipped.
    pub fn is_finished(&self) -> bool {
        self.remaining.is_empty()
    }

    /// Returns the indexes of the next batch, or `None` if no item remains. The result changes only
    /// when an outcome is recorded.
    pub fn next_range(&self) -> Option<Range<usize>> {
        let start = self.remaining.start;
        (!self.is_finished()).then(|| start..start + self.batch_size.min(self.remaining.len()))
    }

    /// Records that a batch of the next `item_count` items has succeeded.
    pub fn record_success(&mut self, item_count: usize) {
        self.skip_items(item_count);
        self.batch_size = self.batch_size.saturating_mul(2);
    }

    /// Records that a batch of the next `item_count` items has failed, and returns whether that has
    /// isolated a single item. That item remains, to be retried, until [`Bisector::skip_items`] is called.
    pub fn record_failure(&mut self, item_count: usize) -> bool {
        self.batch_size = item_count.div_ceil(2).max(1);
        item_count == 1
    }

    /// Moves past the next `item_count` items without changing the batch size.
    pub fn skip_items(&mut self, item_count: usize) {
        self.remaining.start += item_count.min(self.remaining.len());
    }

    /// Appends items so that at least `item_count` remain, for a failure that reaches beyond its batch.
    pub fn ensure_remaining(&mut self, item_count: usize) {
        self.remaining.end = self.remaining.end.max(self.remaining.start + item_count);
    }
}

#[cfg(test)]
mod tests {
    use super::Bisector;

    #[derive(Default)]
    struct Outcome {
        accepted: Vec<usize>,
        rejected: Vec<usize>,
        attempt_count: usize,
    }

    fn run_bisector(item_count: usize, is_faulty: impl Fn(usize) -> bool) -> Outcome {
        let mut bisector = Bisector::new(item_count);
        let mut outcome = Outcome::default();
        while let Some(range) = bisector.next_range() {
            outcome.attempt_count += 1;
            if !range.clone().any(&is_faulty) {
                bisector.record_success(range.len());
                outcome.accepted.extend(range);
            } else if bisector.record_failure(range.len()) {
                outcome.rejected.push(range.start);
                bisector.skip_items(1);
            }
        }
        outcome
    }

    #[test]
    fn rejects_exactly_the_faulty_items_and_accepts_the_others_once_in_order() {
        for item_count in 0..=10 {
            for fault_mask in 0..1_u32 << item_count {
                let is_faulty = |index: usize| fault_mask & (1 << index) != 0;
                let outcome = run_bisector(item_count, is_faulty);
                let expected = (0..item_count).partition(|&index| is_faulty(index));
                assert_eq!((outcome.rejected, outcome.accepted), expected);
            }
        }
    }

    #[test]
    fn attempt_count_is_logarithmic_for_one_fault_and_linear_for_all() {
        assert_eq!(run_bisector(1024, |_| false).attempt_count, 1);
        for faulty_index in 0..1024 {
            let attempt_count = run_bisector(1024, |index| index == faulty_index).attempt_count;
            assert!(attempt_count <= 4 * 10 + 2, "{attempt_count} attempts for {faulty_index}");
        }
        assert_eq!(run_bisector(1024, |_| true).attempt_count, 1024 + 10);
    }

    #[test]
    fn isolated_item_remains_until_it_is_skipped() {
        let mut bisector = Bisector::new(1);
        assert!(bisector.record_failure(1));
        assert_eq!(bisector.next_range(), Some(0..1));
        bisector.skip_items(1);
        assert!(bisector.is_finished());
    }

    #[test]
    fn skipping_keeps_the_batch_size_and_items_can_be_appended() {
        let mut bisector = Bisector::new(4);
        assert!(!bisector.record_failure(4));
        bisector.skip_items(3);
        assert_eq!((bisector.batch_size(), bisector.next_range()), (2, Some(3..4)));
        bisector.ensure_remaining(5);
        bisector.record_success(2);
        assert_eq!((bisector.batch_size(), bisector.next_range()), (4, Some(5..8)));
    }
}
