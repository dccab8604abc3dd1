//! Tests of the priorities and invariants of the task's state machine.

use super::*;

const IDLE: Observation = Observation {
    backlog: Backlog::None,
    input_watermark: i64::MIN,
    has_replay_batches: false,
    are_outboxes_empty: true,
};
const BARRIER: Barrier = Barrier { epoch: 1, halt: false, follows_replay: false };

fn create_trigger(barrier: Barrier) -> Trigger {
    Trigger { barrier: Some(barrier), ..Trigger::default() }
}

#[test]
fn a_snapshot_follows_the_backlog_and_the_watermark_and_precedes_input() {
    let mut state = TaskState::new(InputKind::Channels, false);
    state.handle_aligned_barrier(BARRIER);
    let observation = Observation { input_watermark: 5, ..IDLE };
    let with_backlog = Observation { backlog: Backlog::Some, ..observation };
    assert_eq!(state.select_action(with_backlog), Action::Wait);
    assert_eq!(state.select_action(observation), Action::AdvanceWatermark(5));
    state.set_watermark(5);
    assert_eq!(state.select_action(observation), Action::TakeSnapshot(BARRIER));
    state.complete_snapshot(BARRIER);
    assert_eq!(state.select_action(with_backlog), Action::PollInputGate);
}

#[test]
fn a_barrier_that_overtakes_its_trigger_waits_for_the_dead_letters() {
    let barrier = Barrier { follows_replay: true, ..BARRIER };
    let mut state = TaskState::new(InputKind::Channels, true);
    state.handle_aligned_barrier(barrier);
    assert_eq!(state.select_action(IDLE), Action::Wait);
    state.handle_trigger(&create_trigger(barrier));
    let with_batches = Observation { has_replay_batches: true, ..IDLE };
    assert_eq!(state.select_action(with_batches), Action::ReplayDeadLetters);
    assert_eq!(state.select_action(IDLE), Action::TakeSnapshot(barrier));
}

#[test]
fn the_watermark_does_not_pass_a_tuple_in_the_backlog() {
    let state = TaskState::new(InputKind::Channels, false);
    let observation =
        Observation { backlog: Backlog::Checkpointed(Some(3)), input_watermark: 5, ..IDLE };
    assert_eq!(state.select_action(observation), Action::AdvanceWatermark(3));
}

#[test]
fn a_halted_source_only_takes_snapshots() {
    let barrier = Barrier { halt: true, ..BARRIER };
    for phase in [Phase::Reading, Phase::Finishing, Phase::Draining] {
        let mut state = TaskState { phase, ..TaskState::new(InputKind::Source, false) };
        state.complete_snapshot(barrier);
        let observation = Observation { input_watermark: 5, ..IDLE };
        assert_eq!(state.select_action(observation), Action::Wait, "{phase:?}");
        let next_barrier = Barrier { epoch: 2, ..barrier };
        state.handle_trigger(&create_trigger(next_barrier));
        assert_eq!(state.select_action(observation), Action::TakeSnapshot(next_barrier));
    }
}

#[test]
fn a_source_ends_after_the_replay_and_its_output_after_the_outboxes() {
    let mut state = TaskState::new(InputKind::Source, true);
    state.set_source_flow(Flow::Ended);
    assert_eq!(state.select_action(IDLE), Action::Wait);
    state.handle_trigger(&create_trigger(BARRIER));
    state.complete_snapshot(BARRIER);
    assert_eq!(state.select_action(IDLE), Action::BeginFinishing);
    state.enter_phase(Phase::Draining);
    assert_eq!(
        state.select_action(Observation { are_outboxes_empty: false, ..IDLE }),
        Action::Wait
    );
    assert_eq!(state.select_action(IDLE), Action::EndOutput);
}
