//! The engine's interface to every kind of bolt.

use std::task::{self, Poll};

use gale_topology::graph::Component;
use gale_tuple::{Batch, Entry, Tuple};

use crate::{
    BadTuple, Input, InputQueue, Instant, Output, Result, Snapshot, SyncPoint, TaskContext,
};

/// Creates an empty output for a task of `component`.
pub fn create_output(component: &Component) -> Output {
    Output::new(&component.name, component.kind.get_max_retries().unwrap_or(0))
}

/// The input that an operator has accepted, and is still processing asynchronously.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backlog {
    /// No tuple is in flight.
    None,
    /// The tuples in flight are part of the operator's snapshot, so checkpoints do not wait for them.
    /// The end of the input does, and so does a watermark beyond this earliest time of theirs.
    Checkpointed(Option<i64>),
    /// Checkpoints, watermarks and the end of the input wait for the tuples in flight.
    Some,
    /// Further input also waits for the tuples in flight.
    Full,
}

impl Backlog {
    /// The backlog of an operator that has [deferred](Operator::defer_input) tuples of any time.
    pub const DEFERRED: Backlog = Backlog::Checkpointed(Some(i64::MIN));
}

/// One task of a bolt. The runtime drops it when its run ends, and recreates it from the last
/// checkpoint.
pub trait Operator: Send {
    /// Processes one tuple. On an error or a panic the call's output is discarded, and the operator
    /// must have left its state unchanged. An operator must implement this or [`Operator::execute_batch`].
    fn execute(
        &mut self,
        input: Input<'_>,
        tuple: Tuple<'_>,
        out: &mut Output,
    ) -> Result<(), BadTuple> {
        self.execute_batch(input, &tuple.into(), out);
        Ok(())
    }

    /// Processes one batch. The runtime calls only this, so a batch costs one dynamic call.
    fn execute_batch(&mut self, input: Input<'_>, batch: &Batch, out: &mut Output) {
        for tuple in batch.iter() {
            self.execute_or_reject(input, tuple, out);
        }
    }

    /// Calls [`Operator::execute`] with its retries, and [`Operator::reject`] if all of them fail.
    #[inline(always)]
    fn execute_or_reject(&mut self, input: Input<'_>, tuple: Tuple<'_>, out: &mut Output) {
        if let Err(BadTuple(reason)) =
            out.attempt(tuple.time(), |out| self.execute(input, tuple, out))
        {
            self.reject(&reason, input, tuple, out);
        }
    }

    /// Replaces [`Operator::execute_batch`] for a user's bolt. If that is slow, it may stop early and
    /// return the number of tuples that it has processed. The runtime passes the rest again.
    fn execute_slice(
        &mut self,
        input: Input<'_>,
        batch: &Batch,
        out: &mut Output,
    ) -> Option<usize> {
        self.execute_batch(input, batch, out);
        None
    }

    /// Reports a tuple on which [`Operator::execute`] has failed.
    fn reject(&mut self, reason: &str, input: Input<'_>, tuple: Tuple<'_>, out: &mut Output) {
        out.report_failure(reason, input, tuple);
    }

    /// Emits buffered output. The runtime calls this when no input is queued, before each checkpoint,
    /// and periodically under load. Returns the time of the next call, if output is still buffered.
    fn flush(&mut self, _out: &mut Output) -> Option<Instant> {
        None
    }

    /// Returns the status of the tuples in flight. An operator that can have any must be the head of
    /// its chain.
    fn get_backlog(&self) -> Backlog {
        Backlog::None
    }

    /// Returns the number of tuples that the operator has accepted and not yet started. They do not
    /// count as received, nor towards the throughput from which the task's credit derives.
    fn count_queued_tuples(&self) -> usize {
        0
    }

    /// Returns the fraction of its capacity that the asynchronous work is using, from 0 to 1.
    fn get_utilization(&self) -> f64 {
        f64::from(matches!(self.get_backlog(), Backlog::Some | Backlog::Full))
    }

    /// Tells a user's bolt that a checkpoint is overdue. Until [`Operator::save`], it should start no
    /// further tuple. It either saves its queued tuples, or returns them for the runtime to save.
    fn defer_input(&mut self) -> InputQueue {
        InputQueue::default()
    }

    /// Polls the asynchronous work, and is ready if that has made progress. An error ends the run.
    fn poll_work(&mut self, _waker: &mut task::Context<'_>, _out: &mut Output) -> Poll<Result<()>> {
        Poll::Pending
    }

    /// Advances event time: any further tuple with a time before `time` is late.
    fn process_watermark(&mut self, _time: i64, _out: &mut Output) {}

    /// Returns the lowest watermark at which the operator would emit. The runtime advances through
    /// each such value, so the output of a large jump in time is subject to backpressure.
    fn get_next_due(&self) -> Option<i64> {
        None
    }

    /// Runs once for each `tick` interval, if the manifest sets one.
    fn tick(&mut self, _out: &mut Output) {}

    /// Emits all remaining output at the end of the input.
    fn finish(&mut self, out: &mut Output) {
        self.flush(out);
    }

    /// Runs before the snapshot of each barrier that may end the run, as at a stop or a rebalance.
    fn prepare_halt(&mut self, _out: &mut Output) {}

    /// For a task in a shared host: emits the output that precedes `point`, and is ready when the host
    /// has reached it. It is polled before each snapshot, and at the end of the input.
    fn poll_sync(
        &mut self,
        _point: SyncPoint,
        _waker: &mut task::Context<'_>,
        _out: &mut Output,
    ) -> Poll<Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// Saves all of the task's items, and the keyed entries that have changed since the last call.
    fn save(&mut self, _snapshot: &mut Snapshot) {}

    /// Returns the approximate bytes of keyed state in memory, or `None` if the operator never has any
    /// in the state backend. It takes much less time than visiting each key.
    fn estimate_state_size(&self) -> Option<usize> {
        None
    }

    /// Works as [`Operator::save`] before an eviction to disk, which is not a checkpoint.
    fn save_keyed_state(&mut self, snapshot: &mut Snapshot) {
        self.save(snapshot);
    }

    /// Drops the keyed state, which has just been saved, and returns to the progress of `context`.
    /// Returns the keys that it has retained, or `None` if the runtime is to create a new operator instead.
    fn clear_keyed_state(&mut self, _context: TaskContext<'_>) -> Result<Option<Vec<Vec<u8>>>> {
        Ok(None)
    }

    /// Precedes a flush while some keys are on disk. If it returns true, all of those are restored first,
    /// a chunk at a time.
    fn request_all_keys(&mut self) -> bool {
        false
    }

    /// Returns whether a call has yet to be applied to keys on disk. The task then only continues that
    /// *pass*, and passes the call's watermark or end to no later operator.
    fn has_pending_pass(&self) -> bool {
        false
    }

    /// Processes one chunk of a pass. Returns false if that must wait for the backlog. An error ends the run.
    fn continue_pass(&mut self, _out: &mut Output) -> Result<bool> {
        Ok(false)
    }

    /// Moves an operator that was preloaded from an earlier checkpoint to the checkpoint of `context`.
    /// The entries that have changed since then are restored next, and replace the earlier ones.
    fn catch_up(&mut self, _context: TaskContext<'_>) {}

    /// Restores one saved entry whose key this task owns. A key's entries precede its first tuple.
    fn restore(&mut self, _entry: Entry<'_>) -> Result<()> {
        anyhow::bail!("the checkpoint has keyed state for a bolt that keeps none")
    }
}
