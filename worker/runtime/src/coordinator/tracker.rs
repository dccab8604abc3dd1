//! Decides when to trigger a checkpoint, and whether a completed one ends the run. It performs no I/O.
//!
//! At most one checkpoint is in progress: a trigger, an acknowledgement from every task, the commit.

use std::collections::BTreeMap;
use std::time::Duration;

use gale_checkpoint::State;
use tokio::time::Instant;

use crate::ids::{Epoch, TaskId};
use crate::proto::Barrier;
use crate::worker::RunOutcome;

/// States by component name.
pub(super) type ComponentStates = BTreeMap<String, State>;

/// The kind of handover that members have requested. A greater one overrides a lesser one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum HandoverMode {
    /// The run ends at the first halting checkpoint.
    Immediate,
    /// The run ends at the first halting checkpoint that has no unpublished output.
    Drain,
}

pub(super) struct CheckpointTracker {
    task_count: usize,
    interval: Duration,
    /// The version and signature of each component's state, without data.
    empty_states: ComponentStates,
    /// The epoch of the latest trigger.
    epoch: Epoch,
    next_trigger_time: Instant,
    pending: Option<PendingCheckpoint>,
    handover: Option<HandoverMode>,
}

struct PendingCheckpoint {
    start_time: Instant,
    is_halting: bool,
    /// Sorted by task, so that the manifest does not depend on the order of acknowledgements.
    task_states: BTreeMap<TaskId, ComponentStates>,
    have_all_tasks_ended: bool,
}

/// A checkpoint that all tasks have acknowledged, and that is ready to commit.
#[derive(Debug, PartialEq)]
pub(super) struct CompletedCheckpoint {
    pub epoch: Epoch,
    pub start_time: Instant,
    pub states: ComponentStates,
    /// The outcome of the run, if this is its last checkpoint.
    pub outcome: Option<RunOutcome>,
}

impl CheckpointTracker {
    pub fn new(
        task_count: usize,
        interval: Duration,
        empty_states: ComponentStates,
        now: Instant,
    ) -> Self {
        CheckpointTracker {
            task_count,
            interval,
            empty_states,
            epoch: Epoch::INITIAL,
            next_trigger_time: now + interval,
            pending: None,
            handover: None,
        }
    }

    /// Returns when to call [`Self::begin_checkpoint`], or `None` while a checkpoint is pending.
    pub fn get_trigger_time(&self) -> Option<Instant> {
        self.pending.is_none().then_some(self.next_trigger_time)
    }

    pub fn request_checkpoint(&mut self, now: Instant) {
        self.next_trigger_time = self.next_trigger_time.min(now);
    }

    pub fn request_handover(&mut self, must_drain: bool, now: Instant) {
        if self.handover.is_none() {
            self.request_checkpoint(now);
        }
        let mode = if must_drain { HandoverMode::Drain } else { HandoverMode::Immediate };
        self.handover = self.handover.max(Some(mode));
    }

    pub fn begin_checkpoint(&mut self, now: Instant) -> Barrier {
        let is_halting = self.handover.is_some();
        self.epoch = self.epoch.next();
        self.next_trigger_time = now + self.interval;
        self.pending = Some(PendingCheckpoint {
            start_time: now,
            is_halting,
            task_states: BTreeMap::new(),
            have_all_tasks_ended: true,
        });
        Barrier { epoch: self.epoch.0, halt: is_halting, follows_replay: false }
    }

    /// Records a task's acknowledgement. Returns the checkpoint if that was the last one missing.
    pub fn record_ack(
        &mut self,
        task: TaskId,
        epoch: Epoch,
        states: ComponentStates,
        has_ended: bool,
    ) -> Option<CompletedCheckpoint> {
        let pending = self.pending.as_mut().filter(|_| epoch == self.epoch)?;
        pending.task_states.insert(task, states);
        pending.have_all_tasks_ended &= has_ended;
        let pending =
            self.pending.take_if(|pending| pending.task_states.len() == self.task_count)?;
        let mut states = self.empty_states.clone();
        for (name, task_state) in pending.task_states.into_values().flatten() {
            states.entry(name).or_default().append(task_state);
        }
        let is_drained = states.values().all(|state| state.pending_batches.is_empty());
        let is_handed_over = pending.is_halting
            && self.handover.is_some_and(|mode| is_drained || mode == HandoverMode::Immediate);
        let outcome = match pending.have_all_tasks_ended && is_drained {
            true => Some(RunOutcome::Completed),
            false => is_handed_over.then_some(RunOutcome::HandedOver),
        };
        Some(CompletedCheckpoint { epoch, start_time: pending.start_time, states, outcome })
    }
}

#[cfg(test)]
mod tests {
    use gale_checkpoint::Unpublished;

    use super::*;

    const SPOUT: TaskId = TaskId(1);
    const SINK: TaskId = TaskId(2);

    fn create_tracker() -> CheckpointTracker {
        CheckpointTracker::new(2, Duration::from_secs(1), ComponentStates::new(), Instant::now())
    }

    fn complete_checkpoint(
        tracker: &mut CheckpointTracker,
        unpublished_count: usize,
        has_ended: bool,
    ) -> Option<RunOutcome> {
        let epoch = Epoch(tracker.begin_checkpoint(Instant::now()).epoch);
        assert_eq!(tracker.record_ack(SPOUT, epoch, ComponentStates::new(), true), None);
        let unpublished = vec![Unpublished::default(); unpublished_count];
        let sink = State { pending_batches: unpublished, ..State::default() };
        tracker.record_ack(SINK, epoch, [("sink".into(), sink)].into(), has_ended).unwrap().outcome
    }

    #[test]
    fn a_run_completes_only_when_all_tasks_have_ended_and_published() {
        let tracker = &mut create_tracker();
        let outcomes = [(0, false), (1, true), (0, true)]
            .map(|(count, has_ended)| complete_checkpoint(tracker, count, has_ended));
        assert_eq!(outcomes, [None, None, Some(RunOutcome::Completed)]);
    }

    #[test]
    fn a_handover_waits_for_output_only_if_it_must_drain() {
        for (must_drain, expected) in [(false, Some(RunOutcome::HandedOver)), (true, None)] {
            let tracker = &mut create_tracker();
            tracker.request_handover(must_drain, Instant::now());
            assert_eq!(complete_checkpoint(tracker, 1, false), expected);
            assert_eq!(complete_checkpoint(tracker, 0, false), Some(RunOutcome::HandedOver));
        }
    }

    #[test]
    fn a_checkpoint_from_before_the_handover_does_not_end_the_run() {
        let mut tracker = create_tracker();
        let now = Instant::now();
        let epoch = Epoch(tracker.begin_checkpoint(now).epoch);
        tracker.request_handover(false, now);
        tracker.record_ack(SPOUT, epoch, ComponentStates::new(), false);
        let checkpoint = tracker.record_ack(SINK, epoch, ComponentStates::new(), false).unwrap();
        assert_eq!(checkpoint.outcome, None);
        assert_eq!(tracker.get_trigger_time(), Some(now));
    }
}
