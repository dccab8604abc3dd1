//! All accumulators of an aggregate, as one column for each result.

use anyhow::Result;
use gale_state::{KeyMetadata, KeyedColumns, StateColumns};
use gale_topology::graph::FunctionKind;
use gale_tuple::{Tuple, Value, Values, Writer};

use super::functions::Column;

/// One column for each result, with one accumulator for each slot.
#[derive(Clone)]
pub(super) struct Accumulators {
    pub columns: Vec<Column>,
    /// The reasons why [`merge_tables`] has skipped values.
    pub conflicts: Vec<String>,
}

/// Keys with their accumulators, outside the checkpointed state.
pub(super) type AccumulatorTable = KeyedColumns<Accumulators>;

/// Merges the accumulators of each key in `source` into those of that key in `target`.
pub(super) fn merge_tables(target: &mut AccumulatorTable, source: &AccumulatorTable) {
    let slots = target.keys.resolve_table(&source.keys);
    target.columns.resize(target.keys.len());
    target.columns.merge_rows(&slots, &source.columns);
}

/// Returns the dead letter reason for a value that an accumulator has skipped.
pub(super) fn describe_conflict(reason: &str) -> String {
    format!("{reason}, so the minimum or maximum omits it")
}

impl Accumulators {
    pub fn new(functions: &[FunctionKind]) -> Self {
        let columns = functions.iter().copied().map(Column::new).collect();
        Accumulators { columns, conflicts: Vec::new() }
    }

    /// Adds one tuple to each of `slots`. `arguments` has the encoded arguments of each column.
    /// `on_conflict` gets the index of a tuple that a column has skipped, and the reason.
    pub fn add_batch(
        &mut self,
        slots: &[u32],
        arguments: &[Vec<u8>],
        mut on_conflict: impl FnMut(usize, String),
    ) {
        for (column, arguments) in self.columns.iter_mut().zip(arguments) {
            column.add_batch(slots, Values::new(arguments), &mut on_conflict);
        }
    }

    /// Merges each row of `source` into the row at the corresponding element of `slots`.
    pub fn merge_rows(&mut self, slots: &[u32], source: &Accumulators) {
        for (column, source_column) in self.columns.iter_mut().zip(&source.columns) {
            column.merge_column(slots, source_column, &mut self.conflicts);
        }
        self.conflicts.extend_from_slice(&source.conflicts);
    }

    /// Replaces the row at `slot` by the next that [`Accumulators::write_partials`] wrote to `partials`.
    pub fn replace_row(&mut self, slot: usize, partials: &mut Values<'_>) {
        for column in &mut self.columns {
            column.reset(slot);
            // An empty accumulator has no value to conflict with.
            let _ = column.merge_partial(slot, partials);
        }
    }

    /// Merges what [`Accumulators::write_partials`] wrote. A conflict in one column does not affect the others.
    #[inline]
    pub fn merge_partials(&mut self, slot: usize, mut partials: Values<'_>) -> Result<(), String> {
        let mut result = Ok(());
        for column in &mut self.columns {
            if let Err(reason) = column.merge_partial(slot, &mut partials) {
                result = Err(reason);
            }
        }
        result
    }

    #[inline]
    pub fn write_partials(&self, slot: usize, out: &mut Writer<'_>) {
        self.columns.iter().for_each(|column| column.write_partial(slot, out));
    }

    #[inline]
    pub fn write_results(&self, slot: usize, out: &mut Writer<'_>) -> Result<(), String> {
        self.columns.iter().try_for_each(|column| column.write_result(slot, out))
    }

    /// Returns the total length of the append-only accumulators at `slot`.
    pub fn sum_lengths(&self, slot: usize) -> usize {
        self.columns.iter().map(|column| column.get_length(slot)).sum()
    }

    /// Returns whether any accumulator grows with its input.
    pub fn has_append_only_column(&self) -> bool {
        self.columns.iter().any(Column::is_append_only)
    }
}

/// A stored row is the pending-output flag, the partials that are not append-only, and any update time.
impl StateColumns for Accumulators {
    #[inline]
    fn resize(&mut self, row_count: usize) {
        self.columns.iter_mut().for_each(|column| column.resize(row_count));
    }

    fn retain(&mut self, keep_mask: &[bool]) {
        self.columns.iter_mut().for_each(|column| column.retain(keep_mask));
    }

    fn reset_row(&mut self, slot: usize) {
        self.columns.iter_mut().for_each(|column| column.reset(slot));
    }

    #[inline]
    fn write_row(&self, slot: usize, metadata: KeyMetadata, out: &mut Writer<'_>) -> Result<()> {
        out.value(metadata.has_pending_output);
        for column in self.columns.iter().filter(|column| !column.is_append_only()) {
            column.write_partial(slot, out);
        }
        if let Some(time) = metadata.update_time {
            out.value(Value::Time(time));
        }
        Ok(())
    }

    #[inline]
    fn read_row(&mut self, slot: usize, value: Tuple<'_>) -> Result<KeyMetadata> {
        let mut values = value.values();
        let has_pending_output = matches!(values.next(), Some(Value::Bool(true)));
        for column in self.columns.iter_mut().filter(|column| !column.is_append_only()) {
            column.reset(slot);
            column.merge_partial(slot, &mut values).map_err(anyhow::Error::msg)?;
        }
        let update_time = values.next().and_then(|time| time.as_time());
        Ok(KeyMetadata { has_pending_output, update_time, timer: None })
    }

    fn estimate_size(&self, _: usize) -> usize {
        self.columns.iter().map(Column::estimate_size).sum()
    }

    fn list_append_only_columns(&self) -> Vec<usize> {
        (0..self.columns.len()).filter(|&index| self.columns[index].is_append_only()).collect()
    }

    #[inline]
    fn get_value_length(&self, column: usize, slot: usize) -> usize {
        self.columns[column].get_length(slot)
    }

    fn write_chunk(&self, column: usize, slot: usize, offset: usize, out: &mut Writer<'_>) {
        self.columns[column].write_chunk(slot, offset, out);
    }

    fn read_chunk(
        &mut self,
        column: usize,
        slot: usize,
        offset: usize,
        chunk: Tuple<'_>,
    ) -> Result<()> {
        self.columns[column].read_chunk(slot, offset, chunk);
        Ok(())
    }
}
