//! The columns that an operator keeps in a table.

use anyhow::{Result, bail};
use gale_tuple::{Tuple, Writer};

use crate::estimate_total_size;
use crate::key_table::{KeyBatch, KeyTable};

/// What the backend knows about a key besides its row. It is stored in the row's entry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KeyMetadata {
    /// Whether the row has been updated since it was last emitted.
    pub has_pending_output: bool,
    /// The greatest event time of the key's updates, if the table has a TTL.
    pub update_time: Option<i64>,
    /// The time of the key's timer.
    pub timer: Option<i64>,
}

/// An operator's values in columnar form, with one row for each slot, and their stored encoding.
///
/// A row is stored as one entry. An *append-only* column, such as a set or a list, is left out of that
/// entry: each snapshot stores only what was appended to it, as a *chunk* in an entry of its own.
pub trait StateColumns {
    /// Whether a row can be absent. If so, [`StateColumns::is_row_absent`] says when.
    const HAS_OPTIONAL_ROWS: bool = false;

    /// Appends empty rows, or drops rows at the end, so that there are `row_count`.
    fn resize(&mut self, row_count: usize);

    /// Drops the rows for which `keep_mask` is false. The others keep their order.
    fn retain(&mut self, keep_mask: &[bool]);

    /// Makes the row at `slot` empty.
    fn reset_row(&mut self, slot: usize);

    /// Returns whether the row at `slot` is absent. The backend removes its key unless that has a timer.
    fn is_row_absent(&self, _slot: usize) -> bool {
        false
    }

    /// Encodes the row at `slot`, with the fields of `metadata` that the table uses, as at least one value.
    fn write_row(&self, slot: usize, metadata: KeyMetadata, out: &mut Writer<'_>) -> Result<()>;

    /// Replaces the row at `slot` by what [`StateColumns::write_row`] wrote, and returns its metadata.
    fn read_row(&mut self, slot: usize, value: Tuple<'_>) -> Result<KeyMetadata>;

    /// Returns the approximate bytes of memory of all `row_count` rows. By default it derives them from
    /// the encoded size of a sample.
    fn estimate_size(&self, row_count: usize) -> usize {
        const ALLOCATION_OVERHEAD: usize = 32;
        let mut encoded = Vec::new();
        estimate_total_size(row_count, |slot| {
            encoded.clear();
            let _ = self.write_row(slot, KeyMetadata::default(), &mut Writer::new(&mut encoded));
            ALLOCATION_OVERHEAD + 2 * encoded.len()
        })
    }

    /// Returns the indexes of the append-only columns.
    fn list_append_only_columns(&self) -> Vec<usize> {
        Vec::new()
    }

    /// Returns the length of an append-only value, in the unit of its chunks' offsets.
    fn get_value_length(&self, _column: usize, _slot: usize) -> usize {
        0
    }

    /// Encodes an append-only value from `offset` to its end.
    fn write_chunk(&self, _column: usize, _slot: usize, _offset: usize, _out: &mut Writer<'_>) {}

    /// Adds what [`StateColumns::write_chunk`] wrote. A value's chunks arrive in any order.
    fn read_chunk(
        &mut self,
        column: usize,
        _slot: usize,
        _offset: usize,
        _chunk: Tuple<'_>,
    ) -> Result<()> {
        bail!("column {column} is append-only, but has no decoder for its chunks")
    }
}

/// Keys with their columns and no change tracking. An operator uses one directly only for data that
/// is never checkpointed.
#[derive(Clone)]
pub struct KeyedColumns<C> {
    /// The keys, by slot.
    pub keys: KeyTable,
    /// The values, with one row for each key.
    pub columns: C,
}

impl<C: StateColumns> KeyedColumns<C> {
    /// Creates a table with no keys. `columns` must have no rows.
    pub fn new(columns: C) -> Self {
        KeyedColumns { keys: KeyTable::default(), columns }
    }

    /// Returns the slot of `key`. A new key gets an empty row.
    #[inline]
    pub fn resolve_key(&mut self, key: &[u8]) -> usize {
        let key_count = self.keys.len();
        let slot = self.keys.resolve_key(key);
        if slot == key_count {
            self.columns.resize(key_count + 1);
        }
        slot
    }

    /// Resolves all keys in `batch` to its [`KeyBatch::slots`]. Each new key gets an empty row.
    pub fn resolve_batch(&mut self, batch: &mut KeyBatch) {
        self.keys.resolve_batch(batch);
        self.columns.resize(self.keys.len());
    }

    /// Removes all keys and rows.
    pub fn clear(&mut self) {
        self.keys.clear();
        self.columns.resize(0);
    }
}

/// Implements [`StateColumns::retain`] for a vector that is indexed by slot.
pub fn retain_slots<T>(values: &mut Vec<T>, keep_mask: &[bool]) {
    let mut keep_mask = keep_mask.iter();
    values.retain(|_| keep_mask.next() == Some(&true));
    values.shrink_to(2 * values.len());
}
