//! Limits how often a bolt emits, according to its `every` setting.

use gale_spi::Instant;
use gale_topology::spec::Duration;

pub(crate) struct Throttle {
    every: Option<Duration>,
    next_emit_time: Instant,
}

impl Throttle {
    pub fn new(every: Option<Duration>) -> Self {
        Throttle { every, next_emit_time: Instant::now() }
    }

    /// Returns `None` if the bolt may emit now, and otherwise the time when it may. The first call succeeds.
    pub fn try_acquire(&mut self) -> Option<Instant> {
        let (every, now) = (self.every?, Instant::now());
        if now < self.next_emit_time {
            return Some(self.next_emit_time);
        }
        self.next_emit_time = now + every.0;
        None
    }
}
