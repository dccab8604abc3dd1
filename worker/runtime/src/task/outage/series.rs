//! Tracks the failures since the last success, and the backoff during an outage.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use gale_spi::Instant;

/// The number of consecutive failures that constitutes an outage.
pub(super) const OUTAGE_THRESHOLD: usize = 10;
/// The time for which a shorter series waits for a later tuple, before its final retry.
const EVIDENCE_TIMEOUT: Duration = Duration::from_secs(2);
/// A success this long after the first failure may be a recovery, so the failed tuples are retried.
const MIN_RECOVERY_TIME: Duration = Duration::from_millis(100);
/// The duration of an outage after which it is shown in status.
const REPORT_DELAY: Duration = Duration::from_secs(1);

const MIN_BACKOFF: Duration = Duration::from_millis(8);
const MAX_BACKOFF: Duration = Duration::from_millis(1024);
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(MIN_BACKOFF)
    .with_max_delay(MAX_BACKOFF)
    .without_max_times();

pub(super) struct FailureSeries {
    failure_count: usize,
    start_time: Instant,
    backoff: ExponentialBackoff,
    /// The latest value of `backoff`.
    backoff_delay: Duration,
    /// The number of times that the backoff has elapsed.
    pub round_count: u32,
    /// The number of queued tuples that may still be tried in this round.
    pub remaining_probes: usize,
    /// The oldest tuple has just been retried, and a different one is next.
    pub needs_second_probe: bool,
    is_reported: bool,
}

impl FailureSeries {
    pub fn new(start_time: Instant) -> Self {
        let mut backoff = BACKOFF.build();
        FailureSeries {
            failure_count: 0,
            start_time,
            backoff_delay: backoff.next().unwrap_or(MAX_BACKOFF),
            backoff,
            round_count: 0,
            remaining_probes: 0,
            needs_second_probe: false,
            is_reported: false,
        }
    }

    pub fn is_outage(&self) -> bool {
        self.failure_count >= OUTAGE_THRESHOLD
    }

    /// Returns whether a success now suggests that the bolt was at fault, and not the tuples.
    pub fn may_be_recovery(&self) -> bool {
        self.is_outage() || self.start_time.elapsed() >= MIN_RECOVERY_TIME
    }

    /// Counts a failure, and returns the delay before the next retry.
    pub fn record_failure(&mut self) -> Duration {
        self.failure_count += 1;
        if self.is_outage() { self.backoff_delay } else { EVIDENCE_TIMEOUT }
    }

    /// Returns true once, when the outage has lasted long enough to be shown in status.
    pub fn take_report(&mut self, now: Instant) -> bool {
        self.is_outage()
            && now - self.start_time >= REPORT_DELAY
            && !std::mem::replace(&mut self.is_reported, true)
    }

    /// Begins a round of probes, and returns the delay before the next round.
    pub fn begin_round(&mut self) -> Duration {
        self.round_count += 1;
        self.backoff_delay = self.backoff.next().unwrap_or(MAX_BACKOFF);
        self.backoff_delay
    }

    /// Returns the number of queued tuples to try in this round. It grows with the backoff delay.
    pub fn get_probe_limit(&self) -> usize {
        OUTAGE_THRESHOLD * self.backoff_delay.div_duration_f64(MIN_BACKOFF).round() as usize
    }
}
