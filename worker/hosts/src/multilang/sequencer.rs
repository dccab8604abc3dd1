//! Keeps a bolt's output in the order of its input, although tuples are retried.
//!
//! Each input tuple has a *sequence number*. An emit is buffered while an earlier tuple is incomplete, since
//! that tuple may still be retried. Successes and failures are reported in the same order, because the
//! engine retries a failed tuple again unless a success follows it.

use std::collections::VecDeque;

use gale_spi::Output;
use gale_topology::graph::Component;

use super::pending::{PendingTuple, TupleTotals};

/// A tuple that the child has acked, or has failed with no retry left.
pub(super) struct Completion {
    pub id: u64,
    pub tuple: PendingTuple,
    pub failure_reason: Option<String>,
}

#[derive(Default)]
struct Slot {
    output: Option<Box<Output>>,
    completion: Option<Completion>,
}

pub(super) struct OutputSequencer {
    component: Component,
    /// The slots of consecutive sequence numbers, from `first_sequence` on.
    slots: VecDeque<Slot>,
    /// The earliest tuple that has not been released. Its emits are not buffered.
    first_sequence: u64,
    /// The totals of the tuples in `slots`.
    totals: TupleTotals,
    output_size: usize,
    /// The child has read all ids below this.
    pub synced_until_id: u64,
}

impl OutputSequencer {
    pub fn new(component: &Component) -> Self {
        OutputSequencer {
            component: component.clone(),
            slots: VecDeque::new(),
            first_sequence: 0,
            totals: TupleTotals::default(),
            output_size: 0,
            synced_until_id: 0,
        }
    }

    pub fn first_sequence(&self) -> u64 {
        self.first_sequence
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    /// Returns the estimated bytes of the buffered tuples and output.
    pub fn estimate_size(&self) -> usize {
        self.totals.size + self.output_size
    }

    pub fn get_earliest_time(&self) -> Option<i64> {
        self.totals.get_earliest_time()
    }

    /// Returns the complete tuples that have not been released. They must be replayed after a crash.
    pub fn iter_tuples(&self) -> impl Iterator<Item = &PendingTuple> {
        self.slots.iter().filter_map(|slot| Some(&slot.completion.as_ref()?.tuple))
    }

    fn ensure_slot(&mut self, sequence: u64) -> usize {
        let index = (sequence - self.first_sequence) as usize;
        self.slots.resize_with(self.slots.len().max(index + 1), Slot::default);
        index
    }

    /// Calls `emit` with `out`, or with a buffer if a tuple before `sequence` has not been released.
    pub fn route_emit(&mut self, sequence: u64, out: &mut Output, emit: impl FnOnce(&mut Output)) {
        if sequence <= self.first_sequence {
            return emit(out);
        }
        let index = self.ensure_slot(sequence);
        let buffer = self.slots[index]
            .output
            .get_or_insert_with(|| Box::new(gale_spi::create_output(&self.component)));
        self.output_size -= buffer.size();
        emit(buffer);
        self.output_size += buffer.size();
    }

    /// Returns `completion` if it can be released at once, and buffers it otherwise.
    pub fn push_completion(&mut self, completion: Completion) -> Option<Completion> {
        let sequence = completion.tuple.sequence;
        if sequence == self.first_sequence && self.is_empty() && completion.tuple.send_count == 1 {
            self.first_sequence += 1;
            return Some(completion);
        }
        self.totals.add_tuple(&completion.tuple);
        let index = self.ensure_slot(sequence);
        self.slots[index].completion = Some(completion);
        None
    }

    /// Moves the first slot's output to `out`, and releases its tuple if that is complete.
    pub fn pop_completion(&mut self, out: &mut Output) -> Option<Completion> {
        let slot = self.slots.front_mut()?;
        if let Some(mut buffer) = slot.output.take() {
            self.output_size -= buffer.size();
            out.append(&mut buffer);
        }
        // A child may emit after its ack, so a retried tuple also waits for the sync of its round.
        let completion = slot.completion.take_if(|completion| {
            completion.tuple.send_count == 1 || completion.id < self.synced_until_id
        })?;
        self.slots.pop_front();
        self.first_sequence += 1;
        self.totals.remove_tuple(&completion.tuple);
        Some(completion)
    }
}
