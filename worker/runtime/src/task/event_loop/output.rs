//! The work of a task between steps: it fires ticks, flushes operators, sends rows and control events,
//! and requests checkpoints.
//!
//! # Invariant
//!
//! A *control event*, which is a barrier or the end of the output, is sent after all rows that were
//! emitted before it, and before any later row. While one is pending, nothing may emit: there is no
//! step, tick or flush, and publish results, which can emit errors, stay queued.

use anyhow::Result;
use gale_spi::Instant;

use super::Task;
use super::state::Phase;
use crate::proto::{Barrier, Body, Frame, Payload};
use crate::task::PublishResult;
use crate::task::outbox::Outbox;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum OutputStatus {
    /// All rows and control events are sent, and no outbox is full. The task may take a step.
    Available,
    Blocked,
}

#[derive(Default)]
pub(super) struct OutputState {
    pending_control_event: Option<Payload>,
    publish_results: Vec<PublishResult>,
    /// An early checkpoint has been requested since the last barrier.
    has_requested_checkpoint: bool,
}

impl OutputState {
    pub fn queue_barrier(&mut self, barrier: Barrier) {
        self.has_requested_checkpoint = false;
        self.queue_control_event(Payload::Barrier(barrier));
    }

    pub fn queue_end(&mut self) {
        self.queue_control_event(Payload::End(true));
    }

    pub fn queue_publish_result(&mut self, result: PublishResult) {
        self.publish_results.push(result);
    }

    fn queue_control_event(&mut self, event: Payload) {
        debug_assert!(self.may_emit(), "{event:?} would replace a pending control event");
        self.pending_control_event = Some(event);
    }

    pub fn may_emit(&self) -> bool {
        self.pending_control_event.is_none()
    }
}

impl Task<'_> {
    /// Returns the time of the next tick or flush. Ticks continue under backpressure. Flushes do not,
    /// so that results coalesce in the operators and do not accumulate in queues.
    pub(super) fn get_next_deadline(&self, status: OutputStatus) -> Option<Instant> {
        let flush_time = match status {
            OutputStatus::Available => self.flush_timer.get_next_flush_time(),
            OutputStatus::Blocked => None,
        };
        let tick_time = self.chain.get_next_tick().filter(|_| self.output.may_emit());
        flush_time.into_iter().chain(tick_time).min().filter(|_| !self.state.is_halted())
    }

    /// Fires the timers that are due, and sends as much as credit allows.
    pub(super) fn flush_outputs(&mut self, now: Instant) -> Result<OutputStatus> {
        let is_sent = loop {
            let has_more = self.fire_timers(now)?;
            let is_sent = self.send_frames(has_more);
            if !self.output.may_emit() || self.output.publish_results.is_empty() {
                break is_sent;
            }
            self.apply_publish_results(now)?;
        };
        for outbox in &mut self.chain.outboxes {
            if outbox.get_release_time().is_some_and(|time| time <= now) {
                outbox.release_if_immediate();
            }
        }
        self.enforce_dead_letter_budget();
        self.request_checkpoint_if_needed();
        let is_available =
            is_sent && !self.chain.has_full_outbox() && !self.is_waiting_for_trigger();
        Ok(if is_available { OutputStatus::Available } else { OutputStatus::Blocked })
    }

    /// Returns whether a sink has staged as much as it may, and the requested checkpoint has not begun.
    /// Once it has, the task must go on in order to reach the barrier.
    fn is_waiting_for_trigger(&self) -> bool {
        !self.state.is_snapshot_outstanding() && self.chain.outboxes.iter().any(Outbox::is_at_limit)
    }

    /// Fires the ticks and the flush that are due. Returns whether more rows follow immediately.
    fn fire_timers(&mut self, now: Instant) -> Result<bool> {
        let has_more = self.expects_more();
        if self.state.is_halted() || !self.output.may_emit() {
            return Ok(has_more);
        }
        if self.chain.get_next_tick().is_some_and(|time| time <= now) {
            self.chain.fire_ticks(now)?;
            self.flush_timer.mark_dirty(now);
        }
        let is_flush_due = (self.flush_timer.is_dirty() && !has_more)
            || self.get_next_deadline(OutputStatus::Available).is_some_and(|time| time <= now);
        if is_flush_due && !self.chain.is_backpressured() && !self.chain.has_full_outbox() {
            self.flush_operators()?;
        }
        Ok(has_more)
    }

    /// Sends replies, rows and then the pending control event. Returns whether all of them are sent.
    fn send_frames(&mut self, has_more: bool) -> bool {
        let router = &self.run.router;
        for (receiver, rows) in self.chain.replies.drain(..) {
            let payload = Some(Payload::Replies(rows.into()));
            router.send_frame(Frame { receiver: receiver.0, payload, ..Frame::default() });
        }
        let mut is_sent = true;
        for writer in &mut self.chain.writers {
            if let Some(pacer) = writer.pacer.as_mut().filter(|_| !self.output.may_emit()) {
                pacer.release();
            }
            is_sent &= writer.send_rows(
                has_more,
                self.deferral.is_overdue(),
                self.state.watermark(),
                router,
            );
        }
        if is_sent && let Some(event) = self.output.pending_control_event.take() {
            for writer in &self.chain.writers {
                writer.broadcast_payload(&event, router);
            }
        }
        is_sent
    }

    fn apply_publish_results(&mut self, now: Instant) -> Result<()> {
        for result in std::mem::take(&mut self.output.publish_results) {
            self.chain.handle_published(&result)?;
            if !result.rejected_rows.is_empty() {
                self.flush_timer.mark_dirty_without_delay(now);
            }
        }
        // A draining handover waits for a checkpoint that has no unpublished batches.
        if self.state.is_halted() {
            self.request_checkpoint();
        }
        Ok(())
    }

    pub(super) fn flush_operators(&mut self) -> Result<()> {
        let start_time = Instant::now();
        let requested_time = self.chain.flush_operators()?;
        self.flush_timer.record_flush(start_time.elapsed(), requested_time);
        Ok(())
    }

    fn request_checkpoint_if_needed(&mut self) {
        let is_needed = match self.state.phase() {
            Phase::Draining => self.chain.outboxes.iter().any(Outbox::is_waiting_for_barrier),
            Phase::Reading | Phase::AwaitingBacklog | Phase::Finishing | Phase::Ended => {
                self.chain.get_spout().is_some_and(|spout| spout.needs_checkpoint())
                    || self.chain.outboxes.iter().any(Outbox::needs_early_checkpoint)
            }
        };
        if is_needed && !std::mem::replace(&mut self.output.has_requested_checkpoint, true) {
            self.request_checkpoint();
        }
    }

    pub(super) fn request_checkpoint(&self) {
        self.run.coordinator.send(Body::CheckpointRequest(true));
    }
}
