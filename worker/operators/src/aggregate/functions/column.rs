//! The batch loops over one function's accumulators.

use gale_state::{estimate_total_size, retain_slots};
use gale_topology::graph::FunctionKind;
use gale_tuple::{Value, Values, Writer};

use super::Accumulator;

/// One accumulator for each slot.
#[derive(Clone)]
pub(in crate::aggregate) struct AccumulatorColumn<A: Accumulator> {
    pub accumulators: Vec<A>,
    function: FunctionKind,
    scratch: A::Scratch,
}

impl<A: Accumulator> AccumulatorColumn<A> {
    pub fn new(function: FunctionKind) -> Self {
        AccumulatorColumn { accumulators: Vec::new(), function, scratch: A::Scratch::default() }
    }

    /// Appends empty accumulators, or drops those at the end.
    pub fn resize(&mut self, slot_count: usize) {
        self.accumulators.resize_with(slot_count, A::default);
    }

    pub fn retain(&mut self, keep_mask: &[bool]) {
        retain_slots(&mut self.accumulators, keep_mask);
    }

    pub fn reset(&mut self, slot: usize) {
        self.accumulators[slot] = A::default();
    }

    /// Adds each of `arguments` to the accumulator at the corresponding element of `slots`.
    /// `on_conflict` gets the index of a skipped argument and the reason.
    pub fn add_batch(
        &mut self,
        slots: &[u32],
        mut arguments: Values<'_>,
        on_conflict: &mut impl FnMut(usize, String),
    ) {
        let accumulators = self.accumulators.as_mut_slice();
        for (index, &slot) in slots.iter().enumerate() {
            let accumulator = &mut accumulators[slot as usize];
            let result = if A::HAS_ARGUMENT {
                add_encoded(accumulator, arguments.next_encoded().unwrap_or_default())
            } else {
                accumulator.add(Value::Null, &[])
            };
            if let Err(reason) = result {
                on_conflict(index, reason);
            }
        }
    }

    #[inline]
    pub fn merge_partial(&mut self, slot: usize, partial: &mut Values<'_>) -> Result<(), String> {
        self.accumulators[slot].merge_partial(partial, &mut self.scratch)
    }

    pub fn merge_column(&mut self, slots: &[u32], source: &Self, conflicts: &mut Vec<String>) {
        let mut buffer = Vec::new();
        for (&slot, other) in slots.iter().zip(&source.accumulators) {
            let accumulator = &mut self.accumulators[slot as usize];
            if let Err(reason) = accumulator.merge(other, &mut buffer, &mut self.scratch) {
                conflicts.push(reason);
            }
        }
    }

    #[inline]
    pub fn write_result(&self, slot: usize, out: &mut Writer<'_>) -> Result<(), String> {
        self.accumulators[slot].write_result(self.function, out)
    }

    #[inline]
    pub fn is_append_only(&self) -> bool {
        A::IS_APPEND_ONLY
    }

    pub fn get_combiner_fallback(&self) -> Option<FunctionKind> {
        A::COMBINER_FALLBACK
    }

    pub fn estimate_size(&self) -> usize {
        let get_heap_size = |slot: usize| self.accumulators[slot].estimate_heap_size();
        size_of_val(&self.accumulators[..])
            + estimate_total_size(self.accumulators.len(), get_heap_size)
    }

    pub fn sum_lengths(&self) -> usize {
        self.accumulators.iter().map(A::get_length).sum()
    }
}

/// Adds the argument in `encoded` to `accumulator`, unless it is null.
#[inline(always)]
pub(super) fn add_encoded(
    accumulator: &mut impl Accumulator,
    encoded: &[u8],
) -> Result<(), String> {
    match Values::new(encoded).next() {
        None | Some(Value::Null) => Ok(()),
        Some(argument) => accumulator.add(argument, encoded),
    }
}
