//! Timers that fire as the watermark advances.

use std::collections::BTreeMap;

use gale_spi::{Snapshot, SnapshotExtent, TaskContext};
use gale_tuple::Tuple;

/// Returns the greatest progress in the `items` that a component's tasks saved.
///
/// At a barrier all of its tasks have the same watermark, so none has anything left to emit before that.
pub fn read_saved_progress<'a>(items: impl Iterator<Item = Tuple<'a>>) -> Option<i64> {
    items.filter_map(|item| item.get(0).as_int()).max()
}

/// Returns whether keys on disk may need `progress` to be saved. That of a finished operator is unbounded,
/// and no key needs it.
pub(crate) fn may_have_cold_keys(snapshot: &Snapshot, progress: Option<i64>) -> bool {
    snapshot.extent == SnapshotExtent::Partial && progress != Some(i64::MAX)
}

/// A queue of timers with payloads of type `T`, which fire in the order of time and then of payload.
pub struct TimerQueue<T> {
    buckets: BTreeMap<i64, Bucket<T>>,
    timer_count: usize,
    /// Watermarks matter only at multiples of this many microseconds.
    granularity: i64,
    watermark: Option<i64>,
    /// The watermark at which a timer last fired. An empty queue saves this, so that an idle task's
    /// snapshot does not change.
    last_fired_watermark: Option<i64>,
}

/// The payloads of one time. Many timers share a time, as all of one window do.
struct Bucket<T> {
    payloads: Vec<T>,
    /// Whether `payloads` is in descending order.
    is_sorted: bool,
}

impl<T: Ord> TimerQueue<T> {
    /// Creates an empty queue whose watermark is `saved_progress`. `granularity` is in microseconds.
    pub fn new(granularity: i64, saved_progress: Option<i64>) -> Self {
        TimerQueue {
            buckets: BTreeMap::new(),
            timer_count: 0,
            granularity,
            watermark: saved_progress,
            last_fired_watermark: saved_progress,
        }
    }

    /// Creates an empty queue with the component's granularity and restored progress.
    pub fn from_context(context: TaskContext<'_>) -> Self {
        let granularity = context.component().kind.get_watermark_step().unwrap_or(1);
        Self::new(granularity, read_saved_progress(context.items()))
    }

    /// Returns the greatest watermark that the queue has been advanced to.
    #[inline]
    pub fn watermark(&self) -> Option<i64> {
        self.watermark
    }

    /// Registers a timer that is due once the watermark reaches `time`.
    pub fn register(&mut self, time: i64, payload: T) {
        let create_bucket = || Bucket { payloads: Vec::with_capacity(1), is_sorted: false };
        let bucket = self.buckets.entry(time).or_insert_with(create_bucket);
        bucket.payloads.push(payload);
        bucket.is_sorted = false;
        self.timer_count += 1;
    }

    /// Advances to `watermark`, and removes and returns the earliest timer that is due.
    pub fn pop_due(&mut self, watermark: i64) -> Option<(i64, T)> {
        self.watermark = self.watermark.max(Some(watermark));
        let mut first = self.buckets.first_entry().filter(|first| *first.key() <= watermark)?;
        let time = *first.key();
        let bucket = first.get_mut();
        if !std::mem::replace(&mut bucket.is_sorted, true) {
            bucket.payloads.sort_by(|a, b| b.cmp(a));
        }
        let payload = bucket.payloads.pop()?;
        if bucket.payloads.is_empty() {
            first.remove();
        }
        self.last_fired_watermark = self.watermark;
        self.timer_count -= 1;
        Some((time, payload))
    }

    /// Returns the time of the earliest timer, rounded up to the granularity.
    pub fn get_next_due_time(&self) -> Option<i64> {
        let time = self.buckets.keys().next()?;
        Some(time.saturating_add((-time).rem_euclid(self.granularity)))
    }

    pub(crate) fn len(&self) -> usize {
        self.timer_count
    }

    pub(crate) fn estimate_size(&self) -> usize {
        const BUCKET_SIZE: usize = 96;
        self.timer_count * size_of::<T>() + self.buckets.len() * BUCKET_SIZE
    }

    pub(crate) fn clear(&mut self) {
        self.buckets.clear();
        self.timer_count = 0;
    }

    pub(crate) fn save_progress(&self, snapshot: &mut Snapshot) {
        let is_empty = self.buckets.is_empty() && !may_have_cold_keys(snapshot, self.watermark);
        let progress = if is_empty { self.last_fired_watermark } else { self.watermark };
        if let Some(time) = progress {
            snapshot.item(|item| item.value(time));
        }
    }
}
