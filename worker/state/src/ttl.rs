//! The time to live of keys.

use gale_spi::BadTuple;
use gale_topology::spec::Duration;
use gale_tuple::{Tuple, Value};

/// A time to live, and the schedule of the sweeps that enforce it.
///
/// A sweep visits every key, at most ten times in each TTL. Every key has been updated within the TTL,
/// so sweeping costs a fixed multiple of what the updates did.
#[derive(Clone, Copy, Debug)]
pub struct Ttl {
    duration: i64,
    sweep_interval: i64,
    /// The number of the interval in which the last sweep ran.
    last_sweep: i64,
}

impl From<Duration> for Ttl {
    fn from(ttl: Duration) -> Self {
        Ttl::new(ttl.as_micros(), ttl.get_ttl_check_interval())
    }
}

impl Ttl {
    /// Creates a TTL of `duration` with one sweep in each `sweep_interval`, both in microseconds.
    pub fn new(duration: i64, sweep_interval: i64) -> Self {
        Ttl { duration, sweep_interval, last_sweep: i64::MIN }
    }

    /// Returns the duration in microseconds.
    #[inline]
    pub fn duration(&self) -> i64 {
        self.duration
    }

    /// Returns the time at which a key that was last updated at `update_time` expires.
    #[inline]
    pub fn get_expiry_time(&self, update_time: i64) -> i64 {
        update_time.saturating_add(self.duration)
    }

    /// Returns the time before which no further tuple is accepted at `watermark`, so that keys can
    /// expire up to it. It trails by a sweep interval, which lets in a tuple that is a little late.
    #[inline]
    pub fn get_settled_time(&self, watermark: i64) -> i64 {
        watermark.saturating_sub(watermark.rem_euclid(self.sweep_interval) + self.sweep_interval)
    }

    /// Returns the interval between sweeps in microseconds.
    pub fn sweep_interval(&self) -> i64 {
        self.sweep_interval
    }

    /// Returns the first watermark from `time` on at which a sweep is due.
    pub fn get_sweep_watermark(&self, time: i64) -> i64 {
        time.saturating_add(time.saturating_neg().rem_euclid(self.sweep_interval))
    }

    /// Returns the least watermark whose [settled time](Ttl::get_settled_time) is at least `time`.
    pub fn get_settling_watermark(&self, time: i64) -> i64 {
        self.get_sweep_watermark(time).saturating_add(self.sweep_interval)
    }

    /// Rejects a tuple whose key may have expired in its absence. A replay has no source watermark, so
    /// it passes.
    #[inline]
    pub fn check_lateness(
        &self,
        tuple: Tuple<'_>,
        source_watermark: Option<i64>,
    ) -> Result<(), BadTuple> {
        match tuple.time().zip(source_watermark) {
            Some((time, watermark)) if time < self.get_settled_time(watermark) => Err(format!(
                "the tuple is late: its key may have expired since {}; increase `eventTime.lag` to accept later tuples, or replay it to add it to the key's present value",
                Value::Time(time)
            )
            .into()),
            _ => Ok(()),
        }
    }

    /// Returns whether a sweep is due at `watermark`, and if so records it as done.
    pub(crate) fn start_sweep(&mut self, watermark: i64) -> bool {
        let interval = watermark.div_euclid(self.sweep_interval);
        std::mem::replace(&mut self.last_sweep, interval) != interval
    }
}
