//! A column with one replaceable tuple for each key.

use anyhow::Result;
use gale_tuple::{Tuple, Value, Writer};

use super::{KeyMetadata, StateColumns};
use crate::BytesColumn;

/// One encoded tuple for each slot, which is empty until it is set. If `IS_OPTIONAL`, the backend
/// removes a key whose tuple is empty.
pub struct RowColumn<const IS_OPTIONAL: bool> {
    field_count: usize,
    rows: BytesColumn,
}

impl<const IS_OPTIONAL: bool> RowColumn<IS_OPTIONAL> {
    /// Creates a column for tuples of `field_count` fields.
    pub fn new(field_count: usize) -> Self {
        RowColumn { field_count, rows: BytesColumn::default() }
    }

    /// Returns the tuple at `slot`.
    #[inline]
    pub fn get(&self, slot: usize) -> Tuple<'_> {
        Tuple::new(self.rows.get(slot))
    }

    /// Replaces the tuple at `slot` by the fields of `row`.
    #[inline]
    pub fn set(&mut self, slot: usize, row: Tuple<'_>) {
        self.rows.set(slot, row.encoded());
    }
}

/// A stored row is the fields, then any update time.
impl<const IS_OPTIONAL: bool> StateColumns for RowColumn<IS_OPTIONAL> {
    const HAS_OPTIONAL_ROWS: bool = IS_OPTIONAL;

    #[inline]
    fn resize(&mut self, row_count: usize) {
        self.rows.resize(row_count);
    }

    fn retain(&mut self, keep_mask: &[bool]) {
        self.rows.retain(keep_mask);
    }

    fn reset_row(&mut self, slot: usize) {
        self.rows.set(slot, &[]);
    }

    fn estimate_size(&self, _: usize) -> usize {
        self.rows.estimate_size()
    }

    fn is_row_absent(&self, slot: usize) -> bool {
        self.rows.get(slot).is_empty()
    }

    #[inline]
    fn write_row(&self, slot: usize, metadata: KeyMetadata, out: &mut Writer<'_>) -> Result<()> {
        out.encoded(self.rows.get(slot));
        if let Some(time) = metadata.update_time {
            out.value(Value::Time(time));
        }
        Ok(())
    }

    fn read_row(&mut self, slot: usize, value: Tuple<'_>) -> Result<KeyMetadata> {
        let (row, update_time, _) = value.around(self.field_count);
        self.rows.set(slot, row);
        let update_time = Tuple::new(update_time).get(0).as_time();
        Ok(KeyMetadata { update_time, ..KeyMetadata::default() })
    }
}
