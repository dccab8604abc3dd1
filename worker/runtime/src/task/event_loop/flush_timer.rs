//! Decides how long the operators of a busy task may coalesce their results.

use std::time::Duration;

use gale_spi::Instant;

/// The flush delay is this multiple of the duration of the last flush, within the bounds below. So
/// flushing takes a small share of the time, regardless of the number of keys.
const DELAY_FACTOR: u32 = 500;
const MIN_DELAY: Duration = Duration::from_millis(10);
const MAX_DELAY: Duration = Duration::from_secs(1);

pub(super) struct FlushTimer {
    /// The latest time for the next flush. It is set if operators may have unflushed results.
    deadline: Option<Instant>,
    /// The time at which an operator has requested another flush.
    requested_time: Option<Instant>,
    delay: Duration,
}

impl FlushTimer {
    /// Creates a timer that is due immediately, because restored operators may have unflushed results.
    pub fn new(now: Instant) -> Self {
        FlushTimer { deadline: Some(now), requested_time: None, delay: MIN_DELAY }
    }

    pub fn is_dirty(&self) -> bool {
        self.deadline.is_some()
    }

    pub fn get_next_flush_time(&self) -> Option<Instant> {
        self.deadline.into_iter().chain(self.requested_time).min()
    }

    /// Schedules a flush after the delay, unless one is scheduled.
    pub fn mark_dirty(&mut self, now: Instant) {
        self.deadline.get_or_insert(now + self.delay);
    }

    /// Schedules a flush for `now`, unless one is scheduled.
    pub fn mark_dirty_without_delay(&mut self, now: Instant) {
        self.deadline.get_or_insert(now);
    }

    pub fn record_flush(&mut self, duration: Duration, requested_time: Option<Instant>) {
        self.deadline = None;
        self.requested_time = requested_time;
        self.delay = (duration * DELAY_FACTOR).clamp(MIN_DELAY, MAX_DELAY);
    }

    pub fn cancel_requested_flush(&mut self) {
        self.requested_time = None;
    }
}
