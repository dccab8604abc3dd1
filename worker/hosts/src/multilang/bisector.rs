//! Isolates the faulty tuple after a child has exited on, or failed, several tuples at once.
//!
//! The tuples are resent in *steps*, whose sizes a [`Bisector`] chooses. This module decides when a step
//! has succeeded, since acks arrive asynchronously.

use std::ops::Range;
use std::time::Duration;

use gale_spi::{Bisector, Instant};

struct Step {
    ids: Range<u64>,
    started_at: Instant,
}

impl Step {
    fn count_tuples(&self) -> usize {
        (self.ids.end - self.ids.start) as usize
    }
}

pub(super) struct FailureBisector {
    bisector: Bisector,
    current_step: Option<Step>,
    /// How long a step waits for its acks. A child may buffer tuples until more arrive, so after the
    /// first timeout a step ends as soon as the child has read it.
    ack_timeout: Duration,
}

impl FailureBisector {
    /// Starts a bisection of `failed_count` tuples that have failed together.
    pub fn new(failed_count: usize, ack_timeout: Duration) -> Self {
        let mut bisector = Bisector::new(failed_count);
        bisector.record_failure(failed_count);
        FailureBisector { bisector, current_step: None, ack_timeout }
    }

    /// Returns the maximum size of the next step, or `None` while a step is in progress.
    pub fn get_next_step_size(&self) -> Option<usize> {
        self.current_step.is_none().then_some(self.bisector.batch_size())
    }

    pub fn begin_step(&mut self, ids: Range<u64>) {
        self.current_step = Some(Step { ids, started_at: Instant::now() });
    }

    /// Ends the current step if it is acked or has timed out, and returns whether the bisection is
    /// finished. The child must have read all tuples that were sent.
    pub fn try_finish_step(&mut self, newest_unacked_id: Option<u64>) -> bool {
        let Some(step) = &self.current_step else { return false };
        if newest_unacked_id < Some(step.ids.start) {
            self.bisector.record_success(step.count_tuples());
        } else if step.started_at.elapsed() >= self.ack_timeout {
            self.ack_timeout = Duration::ZERO;
            self.bisector.skip_items(step.count_tuples());
        } else {
            return false;
        }
        self.current_step = None;
        self.bisector.is_finished()
    }

    /// Records a failure of `failed_count` tuples. Returns the id of the step's tuple, if it had only one.
    pub fn fail_step(&mut self, failed_count: usize) -> Option<u64> {
        self.bisector.ensure_remaining(failed_count);
        let step = self.current_step.take()?;
        self.bisector.record_failure(step.count_tuples()).then_some(step.ids.start)
    }
}
