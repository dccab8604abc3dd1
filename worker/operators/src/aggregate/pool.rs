//! Rows of accumulators that are allocated and released one at a time, for windows that receive tuples.

use anyhow::Result;
use gale_spi::Output;
use gale_state::StateColumns as _;
use gale_tuple::{Tuple, Value, Values, Writer};

use super::accumulators::{Accumulators, describe_conflict};

pub(super) struct AccumulatorPool {
    key_names: Vec<String>,
    pub accumulators: Accumulators,
    slot_count: usize,
    free_slots: Vec<usize>,
    partials_buffer: Vec<u8>,
    /// The reasons why values have been skipped since the last [`AccumulatorPool::report_conflicts`].
    conflicts: Vec<String>,
}

impl AccumulatorPool {
    pub fn new(key_names: Vec<String>, accumulators: Accumulators) -> Self {
        AccumulatorPool {
            key_names,
            accumulators,
            slot_count: 0,
            free_slots: Vec::new(),
            partials_buffer: Vec::new(),
            conflicts: Vec::new(),
        }
    }

    pub fn estimate_size(&self) -> usize {
        self.accumulators.estimate_size(self.slot_count)
    }

    /// Returns a slot with empty accumulators.
    pub fn allocate_slot(&mut self) -> usize {
        self.free_slots.pop().unwrap_or_else(|| {
            self.slot_count += 1;
            self.accumulators.resize(self.slot_count);
            self.slot_count - 1
        })
    }

    pub fn release_slot(&mut self, slot: usize) {
        self.accumulators.reset_row(slot);
        self.free_slots.push(slot);
    }

    /// Returns a new slot with what [`Accumulators::write_partials`] wrote.
    pub fn restore_slot(&mut self, partials: Values<'_>) -> Result<usize> {
        let slot = self.allocate_slot();
        self.accumulators.merge_partials(slot, partials).map_err(anyhow::Error::msg)?;
        Ok(slot)
    }

    /// Adds one tuple, given the encoded argument of each column.
    pub fn add_tuple(&mut self, slot: usize, arguments: &[Vec<u8>]) {
        let on_conflict = |_, reason| self.conflicts.push(reason);
        self.accumulators.add_batch(&[slot as u32], arguments, on_conflict);
    }

    /// Writes the partials of one tuple, given the encoded argument of each column.
    pub fn write_tuple_partials(&mut self, arguments: &[Vec<u8>], out: &mut Writer<'_>) {
        let slot = self.allocate_slot();
        self.add_tuple(slot, arguments);
        self.accumulators.write_partials(slot, out);
        self.release_slot(slot);
    }

    /// Adds what [`Accumulators::write_partials`] wrote.
    pub fn merge_partials(&mut self, slot: usize, partials: &[u8]) {
        let result = self.accumulators.merge_partials(slot, Values::new(partials));
        self.conflicts.extend(result.err());
    }

    pub fn merge_slots(&mut self, target: usize, source: usize) {
        self.partials_buffer.clear();
        self.accumulators.write_partials(source, &mut Writer::new(&mut self.partials_buffer));
        let result = self.accumulators.merge_partials(target, Values::new(&self.partials_buffer));
        self.conflicts.extend(result.err());
    }

    pub fn report_conflicts(&mut self, key: &[u8], out: &mut Output) {
        for reason in self.conflicts.drain(..) {
            out.reject_tuple(&describe_conflict(&reason), &self.key_names, Tuple::new(key));
        }
    }

    /// Emits the results at `slot` for the window with `bounds`.
    pub fn emit_window(
        &mut self,
        key: &[u8],
        bounds: [Value<'_>; 2],
        slot: usize,
        out: &mut Output,
    ) {
        let result = out.rows().try_row(|row| {
            row.encoded(key);
            bounds.into_iter().for_each(|bound| row.value(bound));
            self.accumulators.write_results(slot, row)
        });
        if let Err(reason) = result {
            out.reject_tuple(&reason, &self.key_names, Tuple::new(key));
        }
        self.report_conflicts(key, out);
    }
}
