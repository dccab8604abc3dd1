//! Executes the actions that the state machine selects.

use std::task::{Context, Waker};
use std::time::Duration;

use anyhow::Result;
use gale_spi::{Backlog, Instant, SyncPoint};

use super::Task;
use super::state::{Action, Phase};
use crate::ids::{Epoch, NodeIndex};
use crate::proto::Barrier;
use crate::task::input_gate::InputEvent;
use crate::task::state_writer::TaskSnapshot;

/// The interval at which a busy spout emits a latency marker.
const LATENCY_MARKER_INTERVAL: Duration = Duration::from_millis(50);

impl Task<'_> {
    /// Takes one step, and returns whether there was any to take. All earlier output must be sent.
    pub(super) fn take_step(&mut self, now: Instant) -> Result<bool> {
        self.measure_throughput(now);
        self.awaited_sync = None;
        if self.chain.has_pending_pass() {
            return Ok(self.continue_pass(now)? || self.poll_background_work(now)?);
        }
        if let Some((watermark, next_node)) = self.partial_watermark.take() {
            return self.pass_watermark(watermark, next_node, now).map(|()| true);
        }
        self.throughput.is_queueing = self.is_accepting_all_input();
        if self.throughput.is_queueing && self.poll_input_gate(now)? {
            return Ok(true);
        }
        // Java edges bypass the input gate, so under backpressure a Java head always has background
        // work, which would starve the barrier.
        if self.state.is_snapshot_outstanding() && self.has_java_head() {
            return Ok(self.execute_next_action(now)? || self.poll_background_work(now)?);
        }
        // Background work precedes every action, because it is what reduces the backlog.
        Ok(self.poll_background_work(now)? || self.execute_next_action(now)?)
    }

    fn continue_pass(&mut self, now: Instant) -> Result<bool> {
        let has_progressed = self.chain.continue_pass()?;
        if has_progressed {
            self.flush_timer.mark_dirty(now);
        }
        Ok(has_progressed)
    }

    fn has_java_head(&self) -> bool {
        self.chain.get_head_component().kind.as_java().is_some()
    }

    /// Returns whether the background work of the head has progressed.
    fn poll_background_work(&mut self, now: Instant) -> Result<bool> {
        let has_progressed = !self.state.is_halted()
            && self.chain.poll_background_work(&mut Context::from_waker(Waker::noop()))?.is_ready();
        if has_progressed {
            self.flush_timer.mark_dirty(now);
        }
        Ok(has_progressed)
    }

    /// Returns whether any action was possible.
    fn execute_next_action(&mut self, now: Instant) -> Result<bool> {
        let observation = self.observe_chain();
        let action = self.state.select_action(observation);
        if !self.sync_host(action, now)? {
            return Ok(false);
        }
        match action {
            Action::Wait => return Ok(false),
            Action::EndOutput => self.end_output()?,
            Action::BeginFinishing => self.begin_finishing(),
            Action::ReplayDeadLetters => self.replay_next_batch(now)?,
            Action::AdvanceWatermark(target) => self.advance_watermark(target, now)?,
            Action::TakeSnapshot(barrier) => self.take_snapshot(barrier)?,
            Action::PollSource => self.poll_source(now)?,
            Action::PollInputGate => return self.poll_input_gate(now),
        }
        Ok(true)
    }

    /// Returns false if `action` must wait until the head's shared host has processed all earlier input.
    fn sync_host(&mut self, action: Action, now: Instant) -> Result<bool> {
        let (epoch, is_final) = match action {
            Action::TakeSnapshot(barrier) => (barrier.epoch, barrier.halt),
            Action::BeginFinishing => (0, true),
            _ => return Ok(true),
        };
        if !self.has_java_head() {
            return Ok(true);
        }
        let point = SyncPoint { epoch, is_final, is_paused: !self.state.may_poll_source() };
        let poll = self.chain.poll_sync(point, &mut Context::from_waker(Waker::noop()))?;
        if poll.is_pending() {
            self.awaited_sync = Some(point);
        } else {
            // The chain's combiners may have received rows.
            self.flush_timer.mark_dirty(now);
        }
        Ok(poll.is_ready())
    }

    fn end_output(&mut self) -> Result<()> {
        // A combiner may still buffer the errors of a sink's last batch.
        self.flush_operators()?;
        self.state.enter_phase(Phase::Ended);
        self.output.queue_end();
        self.request_checkpoint();
        Ok(())
    }

    fn begin_finishing(&mut self) {
        // This records a source's final progress, which the next periodic update could miss.
        if !self.input_gate.has_channels() {
            self.update_gauges();
        }
        self.state.enter_phase(Phase::Finishing);
    }

    /// Advances to `target` or to the next event timer, whichever is earlier. So backpressure applies
    /// between one window and the next.
    fn advance_watermark(&mut self, target: i64, now: Instant) -> Result<()> {
        // A combiner may buffer rows for a window in this same chain.
        if self.flush_timer.is_dirty() {
            self.flush_operators()?;
        }
        if self.chain.has_pending_pass() {
            return Ok(());
        }
        if self.state.phase() == Phase::Finishing && self.chain.finish_operators()? {
            self.state.enter_phase(Phase::Draining);
            self.flush_timer.cancel_requested_flush();
            return Ok(());
        }
        if self.chain.has_pending_pass() {
            return Ok(());
        }
        let watermark = match self.chain.get_next_event_timer() {
            Some(timer) => timer.clamp(self.state.watermark() + 1, target),
            None => target,
        };
        self.pass_watermark(watermark, NodeIndex::HEAD, now)
    }

    /// The output carries `watermark` only once all nodes have emitted what is due.
    fn pass_watermark(&mut self, watermark: i64, start: NodeIndex, now: Instant) -> Result<()> {
        self.flush_timer.mark_dirty(now);
        match self.chain.advance_watermark(watermark, start)? {
            Some(next_node) => self.partial_watermark = Some((watermark, next_node)),
            None => self.state.set_watermark(watermark),
        }
        Ok(())
    }

    fn take_snapshot(&mut self, barrier: Barrier) -> Result<()> {
        // The partial results of combiners are in no snapshot, so they must precede the barrier.
        if self.flush_timer.is_dirty() {
            self.flush_operators()?;
        }
        if self.chain.has_pending_pass() {
            return Ok(());
        }
        if barrier.halt {
            self.chain.prepare_halt()?;
        }
        let epoch = Epoch(barrier.epoch);
        let watermark_status = self.get_input_watermark();
        let slowest_split = match (self.chain.get_spout(), watermark_status.slowest_split) {
            (Some(spout), Some(split)) => spout.get_split_name(split),
            _ => String::new(),
        };
        let _ = self.snapshot_sender.send(TaskSnapshot {
            epoch,
            components: self.chain.take_snapshots(epoch),
            has_ended: self.state.phase() == Phase::Ended,
            watermark_status,
            slowest_split,
        });
        self.state.complete_snapshot(barrier);
        self.dead_letter_budget.begin_epoch();
        self.output.queue_barrier(barrier);
        Ok(())
    }

    fn poll_source(&mut self, now: Instant) -> Result<()> {
        let marker_time = (now >= self.next_latency_marker_time).then(gale_tuple::time::now);
        let (flow, size) = self.chain.poll_spout(self.throughput.get_batch_size(), marker_time)?;
        self.state.set_source_flow(flow);
        if size > 0 {
            self.intake.record_source_batch(size, now);
            self.record_input(now, size);
        }
        if marker_time.is_some() && size > 0 {
            self.next_latency_marker_time = now + LATENCY_MARKER_INTERVAL;
        }
        Ok(())
    }

    /// Returns whether any channel was ready.
    fn poll_input_gate(&mut self, now: Instant) -> Result<bool> {
        // Results in flight inherit the source watermark of the head, so it must not change under them.
        let current = self.chain.get_head().output.source_watermark();
        if self.input_gate.peek_source_watermark().is_some_and(|next| next != current)
            && self.chain.get_backlog() == Backlog::Some
            && !self.is_accepting_all_input()
        {
            return Ok(false);
        }
        let Some(event) = self.input_gate.poll_event(&self.throughput, &self.run.router) else {
            return Ok(false);
        };
        if let Some(time) = self.input_gate.take_latency_marker() {
            self.chain.nodes[NodeIndex::HEAD].latency_marker_time.get_or_insert(time);
            self.flush_timer.mark_dirty(now);
        }
        match event {
            InputEvent::Rows { input, sender, batch, source_watermark } => {
                self.chain.process_batch(input, sender, &batch, source_watermark)?;
                self.intake.record_input_batch(batch.size(), batch.len(), now);
                self.record_input(now, batch.size());
            }
            InputEvent::Progress => {}
            InputEvent::Barrier(barrier) => self.state.handle_aligned_barrier(barrier),
            InputEvent::End => self.state.enter_phase(Phase::AwaitingBacklog),
        }
        Ok(true)
    }

    fn record_input(&mut self, now: Instant, size: usize) {
        self.limit_input_to_budget(size);
        self.flush_timer.mark_dirty(now);
    }
}
