//! The stored entries of a table.
//!
//! A row is one entry with an empty part. A chunk is one entry whose part is its column index and its
//! offset, and it is never rewritten. In a [`crate::WindowState`] the pane precedes either part.

use anyhow::{Context as _, Result};
use gale_spi::Snapshot;
use gale_tuple::{Entry, Value, Values};

use super::{KeyMetadata, StateColumns, TableState};
use crate::backend::{EntryCounts, KeyedState, SnapshotMode};

impl<C: StateColumns> KeyedState for TableState<C> {
    type Context = ();
    type Restored = ();

    fn prepare_snapshot(&mut self) -> SnapshotMode {
        if C::HAS_OPTIONAL_ROWS {
            self.compact_if_sparse();
        }
        if self.needs_full_snapshot { SnapshotMode::Full } else { SnapshotMode::Incremental }
    }

    /// It is not for append-only values, nor for optional rows, which are users' values of any size.
    fn is_full_snapshot_cheap(&self) -> bool {
        !C::HAS_OPTIONAL_ROWS
            && self.append_only_columns.is_empty()
            && self.dirty_slots.is_majority_of(self.slot_count())
    }

    fn estimate_size(&self) -> usize {
        let times = [&self.update_times, &self.timers].map(|times| size_of_val(&times.0[..]));
        self.rows.keys.estimate_size()
            + self.rows.columns.estimate_size(self.slot_count())
            + size_of_val(&self.stored_lengths[..])
            + 4 * (self.dirty_slots.len() + self.pending_slots.len())
            + times.iter().sum::<usize>()
    }

    fn count_entries(&self) -> EntryCounts {
        EntryCounts { live: self.slot_count(), expired: 0 }
    }

    fn write_snapshot(
        &mut self,
        mode: SnapshotMode,
        (): &(),
        snapshot: &mut Snapshot,
    ) -> Result<()> {
        self.write_entries(mode, None, snapshot)
    }

    #[inline]
    fn restore_entry(&mut self, (): &mut (), entry: Entry<'_>) -> Result<()> {
        self.read_entry(entry, entry.part.values())
    }
}

impl<C: StateColumns> TableState<C> {
    pub(crate) fn needs_full_snapshot(&self) -> bool {
        self.needs_full_snapshot
    }

    /// Frees the vacant slots once they are the majority.
    fn compact_if_sparse(&mut self) {
        let dirty_slots = std::mem::take(&mut self.dirty_slots);
        dirty_slots.iter().for_each(|slot| self.refresh_occupancy(slot));
        self.dirty_slots = dirty_slots;
        if self.slot_count() > 2 * self.occupied_count {
            let mut keep_mask = std::mem::take(&mut self.occupancy);
            keep_mask.resize(self.slot_count(), false);
            self.compact(&keep_mask);
        }
    }

    pub(crate) fn write_entries(
        &mut self,
        mode: SnapshotMode,
        pane: Option<i64>,
        snapshot: &mut Snapshot,
    ) -> Result<()> {
        if mode == SnapshotMode::Full {
            self.dirty_slots.fill(self.slot_count());
            self.stored_lengths.clear();
            self.needs_full_snapshot = false;
        }
        self.resize_stored_lengths();
        let pane = pane.map(Value::Int);
        let mut result = Ok(());
        let mut dirty_slots = std::mem::take(&mut self.dirty_slots);
        dirty_slots.drain(|slot| {
            let key = self.rows.keys.get_key(slot);
            if !self.is_vacant(slot) {
                snapshot.put(key, pane.as_slice(), |out| {
                    let metadata = self.get_metadata(slot);
                    if let Err(error) = self.rows.columns.write_row(slot, metadata, out) {
                        result = Err(error);
                    }
                });
                self.write_new_chunks(slot, pane.as_slice(), snapshot);
            } else if mode == SnapshotMode::Incremental {
                snapshot.remove(key, pane.as_slice());
            }
        });
        self.dirty_slots = dirty_slots;
        result
    }

    #[inline]
    fn write_new_chunks(&mut self, slot: usize, prefix: &[Value<'_>], snapshot: &mut Snapshot) {
        let first_index = slot * self.append_only_columns.len();
        for (index, &column) in (first_index..).zip(&self.append_only_columns) {
            let length = self.rows.columns.get_value_length(column, slot);
            let offset = std::mem::replace(&mut self.stored_lengths[index], length);
            if offset < length {
                let part = [prefix, &[column, offset].map(|n| Value::Int(n as i64))].concat();
                snapshot.put(self.rows.keys.get_key(slot), &part, |out| {
                    self.rows.columns.write_chunk(column, slot, offset, out)
                });
            }
        }
    }

    fn resize_stored_lengths(&mut self) {
        self.stored_lengths.resize(self.slot_count() * self.append_only_columns.len(), 0);
    }

    /// `part` is the rest of the entry's part after any pane.
    #[inline]
    pub(crate) fn read_entry(&mut self, entry: Entry<'_>, mut part: Values<'_>) -> Result<()> {
        let slot = self.rows.resolve_key(entry.key.encoded());
        let mut read_index = || part.next()?.as_whole().map(|index| index as usize);
        if let Some((column, offset)) = read_index().zip(read_index()) {
            self.read_chunk(slot, column, offset, entry)?;
        } else if entry.is_removal() {
            self.rows.columns.reset_row(slot);
            self.restore_metadata(slot, KeyMetadata::default());
        } else {
            let metadata = self.rows.columns.read_row(slot, entry.value)?;
            self.restore_metadata(slot, metadata);
        }
        if C::HAS_OPTIONAL_ROWS {
            self.refresh_occupancy(slot);
        }
        Ok(())
    }

    fn read_chunk(
        &mut self,
        slot: usize,
        column: usize,
        offset: usize,
        entry: Entry<'_>,
    ) -> Result<()> {
        let columns = &self.append_only_columns;
        let position = columns.iter().position(|&index| index == column).with_context(|| {
            format!(
                "the checkpoint has a chunk of column {column}, but the append-only columns are {columns:?}"
            )
        })?;
        let index = slot * columns.len() + position;
        self.rows.columns.read_chunk(column, slot, offset, entry.value)?;
        self.resize_stored_lengths();
        self.stored_lengths[index] = self.rows.columns.get_value_length(column, slot);
        Ok(())
    }

    #[inline]
    fn restore_metadata(&mut self, slot: usize, metadata: KeyMetadata) {
        if metadata.has_pending_output {
            self.pending_slots.insert(slot);
        } else {
            self.pending_slots.remove(slot);
        }
        if self.options.ttl.is_some() {
            self.update_times.set(slot, metadata.update_time);
        }
        if self.options.has_key_timers {
            self.timers.set(slot, metadata.timer);
            self.restored_timer_slots.extend(metadata.timer.map(|_| slot as u32));
        }
    }
}
