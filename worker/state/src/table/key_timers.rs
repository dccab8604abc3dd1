//! At most one timer for each key of a table.
//!
//! The table holds each key's current timer. The queue's payloads are slots, and a queued timer counts
//! only if it is still that slot's current one, so replacing a timer never searches the queue.

use super::{StateColumns, TableState};
use crate::backend::KeyedStateBackend;

/// The number of obsolete timers that the queue may hold however small the table is.
const MIN_OBSOLETE_TIMERS: usize = 1024;

impl<C: StateColumns> KeyedStateBackend<TableState<C>> {
    /// Returns the time of the timer of the key at `slot`.
    #[inline]
    pub fn get_key_timer(&self, slot: usize) -> Option<i64> {
        self.state.timers.get(slot)
    }

    /// Sets, replaces or cancels the timer of the key at `slot`.
    #[inline]
    pub fn set_key_timer(&mut self, slot: usize, timer: Option<i64>) {
        if timer == self.state.timers.get(slot) {
            return;
        }
        self.state.timers.set(slot, timer);
        self.state.dirty_slots.insert(slot);
        if let Some(time) = timer {
            self.timers.register(time, slot);
            // A rebuild visits each slot, so this bound keeps its amortized cost constant.
            if self.timers.len() > 4 * self.state.slot_count() + MIN_OBSOLETE_TIMERS {
                self.rebuild_timer_queue();
            }
        }
    }

    /// Advances to `watermark`, cancels the key timers that are due, and returns their times and slots
    /// in order. A timer that is set afterwards waits for the next call, even if it is already due.
    pub fn take_due_key_timers(&mut self, watermark: i64) -> Vec<(i64, usize)> {
        if self.state.is_timer_queue_stale {
            self.rebuild_timer_queue();
        }
        for slot in std::mem::take(&mut self.state.restored_timer_slots) {
            if let Some(time) = self.get_key_timer(slot as usize) {
                self.timers.register(time, slot as usize);
            }
        }
        let mut due_timers = Vec::new();
        while let Some((time, slot)) = self.timers.pop_due(watermark) {
            if self.get_key_timer(slot) == Some(time) {
                self.set_key_timer(slot, None);
                due_timers.push((time, slot));
            }
        }
        due_timers
    }

    #[cold]
    fn rebuild_timer_queue(&mut self) {
        self.timers.clear();
        self.state.restored_timer_slots.clear();
        for (slot, timer) in self.state.timers.0.iter().enumerate() {
            if let Some(time) = *timer {
                self.timers.register(time, slot);
            }
        }
        self.state.is_timer_queue_stale = false;
    }
}
