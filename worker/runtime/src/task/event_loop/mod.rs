//! The event loop of a task. Each iteration does the following, in order:
//!
//! 1. It handles all [`messages`] in the mailbox, even under backpressure.
//! 2. It flushes and sends its [`output`].
//! 3. Unless the output is blocked, it takes one step: it collects the results of the head's background
//!    work, or else executes the one of the [`actions`] that the [`state`] machine selects.
//!    A *pass* over keys on disk precedes both.
//! 4. If there was no step to take, it waits for a message, a timer or the head.
//!
//! When a checkpoint is overdue, a [`deferral`] changes that order.

mod actions;
mod budget;
mod deferral;
mod flush_timer;
mod intake;
mod messages;
mod output;
mod replay;
mod state;
mod status;

use std::future::poll_fn;
use std::time::Duration;

use anyhow::Result;
use gale_spi::{Flow, Instant, SyncPoint, WatermarkStatus, sleep_until};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};

use self::budget::DeadLetterBudget;
use self::deferral::Deferral;
pub(super) use self::deferral::can_defer_input;
use self::flush_timer::FlushTimer;
use self::intake::Intake;
use self::output::{OutputState, OutputStatus};
use self::state::{InputKind, Observation, TaskState};
use self::status::ChainMetrics;
use super::TaskMessage;
use super::chain::Chain;
use super::input_gate::InputGate;
use super::outbox::Outbox;
use super::state_writer::TaskSnapshot;
use super::throughput::ThroughputEstimator;
use crate::dead_letters::is_replay_pending;
use crate::ids::{NodeIndex, TaskIndex};
use crate::member::RunContext;
use crate::proto::ReplayBatch;

/// A busy task yields its thread after this time, or after [`STEPS_PER_SLICE`] steps.
const TIME_SLICE: Duration = Duration::from_micros(500);
const STEPS_PER_SLICE: u32 = 32;

pub(super) struct Task<'a> {
    run: &'a RunContext,
    state: TaskState,
    chain: Chain,
    input_gate: InputGate,
    /// The dead letters of the latest trigger that this chain has yet to process.
    replay_batches: Vec<ReplayBatch>,
    /// The point that the latest step found the head's shared host not to have reached.
    awaited_sync: Option<SyncPoint>,
    /// A watermark that waits for a pass, and the first node that has not received it.
    partial_watermark: Option<(i64, NodeIndex)>,
    output: OutputState,
    snapshot_sender: UnboundedSender<TaskSnapshot>,
    flush_timer: FlushTimer,
    throughput: ThroughputEstimator,
    intake: Intake,
    deferral: Deferral,
    dead_letter_budget: DeadLetterBudget,
    next_latency_marker_time: Instant,
    metrics: ChainMetrics,
}

impl<'a> Task<'a> {
    pub fn new(
        run: &'a RunContext,
        index: TaskIndex,
        chain: Chain,
        input_gate: InputGate,
        snapshot_sender: UnboundedSender<TaskSnapshot>,
    ) -> Self {
        let graph = run.plan.graph();
        let input_kind = match (input_gate.has_channels(), graph.spec.suspended) {
            (true, _) => InputKind::Channels,
            (false, false) => InputKind::Source,
            (false, true) => InputKind::SuspendedSource,
        };
        let now = Instant::now();
        Task {
            run,
            state: TaskState::new(input_kind, is_replay_pending(&run.manifest, graph)),
            metrics: ChainMetrics::new(&run.metrics, &chain, index),
            chain,
            input_gate,
            replay_batches: Vec::new(),
            awaited_sync: None,
            partial_watermark: None,
            output: OutputState::default(),
            snapshot_sender,
            flush_timer: FlushTimer::new(now),
            throughput: ThroughputEstimator::default(),
            intake: Intake::default(),
            deferral: Deferral::default(),
            dead_letter_budget: DeadLetterBudget::new(&run.plan),
            next_latency_marker_time: now,
        }
    }

    /// Runs until the task receives [`TaskMessage::Close`] or fails.
    pub async fn run_event_loop(
        mut self,
        mut mailbox: UnboundedReceiver<TaskMessage>,
    ) -> Result<()> {
        let mut slice_start = Instant::now();
        let mut step_count = 0;
        let mut received = None;
        loop {
            while let Some(message) = received.take().or_else(|| mailbox.try_recv().ok()) {
                if self.handle_message(message).is_break() {
                    if let Some(spout) = self.chain.get_spout() {
                        spout.close().await;
                    }
                    return Ok(());
                }
            }
            let now = Instant::now();
            self.update_deferral(now);
            let output_status = self.flush_outputs(now)?;
            let is_available = output_status == OutputStatus::Available;
            if is_available && self.take_step(now)? {
                step_count += 1;
                if step_count < STEPS_PER_SLICE && now - slice_start < TIME_SLICE {
                    continue;
                }
                self.flush_outputs(now)?;
                self.metrics.begin_yield();
                tokio::task::yield_now().await;
            } else {
                let is_active = is_available && !self.state.is_halted();
                // A flush that backpressure has deferred is due now.
                if is_active && self.flush_timer.is_dirty() && !self.expects_more() {
                    continue;
                }
                let deadline = self.get_next_deadline(output_status);
                let release_time =
                    self.chain.outboxes.iter().filter_map(Outbox::get_release_time).min();
                let send_time = self.chain.get_send_time();
                let deadlines = [deadline, self.deferral.get_deadline(), send_time, release_time];
                let deadline = deadlines.into_iter().flatten().min();
                self.begin_wait();
                tokio::select! {
                    biased;
                    message = mailbox.recv() => received = Some(message.unwrap_or(TaskMessage::Close)),
                    () = sleep_until(deadline) => {}
                    result = self.wait_for_head(), if is_active => result?,
                }
            }
            self.metrics.end_wait();
            slice_start = Instant::now();
            step_count = 0;
        }
    }

    /// Waits until the spout may have more rows, or the background work of the head has progressed.
    async fn wait_for_head(&mut self) -> Result<()> {
        if let Some(point) = self.awaited_sync {
            poll_fn(|context| {
                let mut poll = self.chain.poll_sync(point, context);
                if poll.is_pending() {
                    poll = self.chain.poll_background_work(context);
                }
                self.begin_wait();
                poll
            })
            .await?;
            self.flush_timer.mark_dirty(Instant::now());
            return Ok(());
        }
        let read_time = self.chain.get_read_time();
        match self.chain.get_spout().filter(|_| self.state.may_poll_source()) {
            Some(spout) => {
                if read_time.is_some() {
                    sleep_until(read_time).await;
                }
                spout.ready().await;
                self.state.set_source_flow(Flow::More);
            }
            None => {
                poll_fn(|context| {
                    let poll = self.chain.poll_background_work(context);
                    self.begin_wait();
                    poll
                })
                .await?;
                self.flush_timer.mark_dirty(Instant::now());
            }
        }
        Ok(())
    }

    fn observe_chain(&mut self) -> Observation {
        Observation {
            backlog: self.chain.get_backlog(),
            input_watermark: self.get_input_watermark().watermark,
            has_replay_batches: !self.replay_batches.is_empty(),
            are_outboxes_empty: self.chain.outboxes.iter().all(Outbox::is_empty),
        }
    }

    fn get_input_watermark(&mut self) -> WatermarkStatus {
        match self.chain.get_spout() {
            Some(spout) => spout.get_watermark_status(),
            None => WatermarkStatus::at(self.input_gate.watermark()),
        }
    }

    fn expects_more(&self) -> bool {
        self.state.expects_more(self.input_gate.expects_more())
    }
}
