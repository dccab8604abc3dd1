//! State with one row of columns for each key.

mod columns;
mod key_timers;
mod row_column;
mod snapshot;

pub use self::columns::{KeyMetadata, KeyedColumns, StateColumns, retain_slots};
pub use self::row_column::RowColumn;
use crate::key_table::{KeyBatch, KeyTable};
use crate::slot_set::SlotSet;
use crate::ttl::Ttl;

/// The optional features of a [`TableState`].
#[derive(Clone, Copy, Debug, Default)]
pub struct TableOptions {
    /// The time after its last update at which a key expires.
    pub ttl: Option<Ttl>,
    /// Whether each update marks its key as having output pending.
    pub tracks_pending_output: bool,
    /// Whether keys have timers. If not, stored timers are dropped.
    pub has_key_timers: bool,
}

/// A row that has been updated since it was last emitted.
pub struct PendingRow<'a, C> {
    /// The encoded key.
    pub key: &'a [u8],
    /// The columns that contain the row.
    pub columns: &'a C,
    /// The row's index in `columns`.
    pub slot: usize,
    /// See [`KeyMetadata::update_time`].
    pub update_time: Option<i64>,
}

/// Keyed state with one row of the columns `C` for each key.
///
/// Keys are numbered by dense *slots*. Unless rows are optional, a new key must be updated before the
/// next snapshot.
pub struct TableState<C> {
    rows: KeyedColumns<C>,
    options: TableOptions,
    /// The slots that have changed since the last snapshot.
    dirty_slots: SlotSet,
    /// Stored entries have become obsolete, and no removal will be written for them.
    needs_full_snapshot: bool,
    append_only_columns: Vec<usize>,
    /// For each slot and then each append-only column, the length that is already stored.
    stored_lengths: Vec<usize>,
    /// With optional rows: whether each slot was in use when it was last saved or restored.
    occupancy: Vec<bool>,
    occupied_count: usize,
    pending_slots: SlotSet,
    /// A key without an update time gets the watermark of the next sweep.
    update_times: SlotTimes,
    timers: SlotTimes,
    /// `timers` has been compacted, so the backend must rebuild its queue.
    is_timer_queue_stale: bool,
    /// The slots whose timers have been restored, and are not in the queue yet.
    restored_timer_slots: Vec<u32>,
}

/// An optional time for each slot, which takes no memory while none is set.
#[derive(Default)]
struct SlotTimes(Vec<Option<i64>>);

impl SlotTimes {
    #[inline]
    fn get(&self, slot: usize) -> Option<i64> {
        self.0.get(slot).copied().flatten()
    }

    #[inline]
    fn set(&mut self, slot: usize, time: Option<i64>) {
        if let Some(current) = self.0.get_mut(slot) {
            *current = time;
        } else if time.is_some() {
            self.0.resize(slot, None);
            self.0.push(time);
        }
    }
}

impl<C: StateColumns> TableState<C> {
    /// Creates an empty table. `columns` must have no rows.
    pub fn new(columns: C, options: TableOptions) -> Self {
        Self::with_key_table(KeyTable::default(), columns, options)
    }

    /// `keys` must be empty. It only supplies capacity.
    pub(crate) fn with_key_table(keys: KeyTable, columns: C, options: TableOptions) -> Self {
        TableState {
            append_only_columns: columns.list_append_only_columns(),
            rows: KeyedColumns { keys, columns },
            options,
            dirty_slots: SlotSet::default(),
            needs_full_snapshot: false,
            stored_lengths: Vec::new(),
            occupancy: Vec::new(),
            occupied_count: 0,
            pending_slots: SlotSet::default(),
            update_times: SlotTimes::default(),
            timers: SlotTimes::default(),
            is_timer_queue_stale: false,
            restored_timer_slots: Vec::new(),
        }
    }

    /// Returns the keys and columns for reading.
    #[inline]
    pub fn rows(&self) -> &KeyedColumns<C> {
        &self.rows
    }

    /// Returns the options that the table was created with.
    #[inline]
    pub fn options(&self) -> &TableOptions {
        &self.options
    }

    /// Returns the number of slots, including those of absent rows.
    #[inline]
    pub fn slot_count(&self) -> usize {
        self.rows.keys.len()
    }

    /// Returns the slot of `key`, if it has one.
    #[inline]
    pub fn find_slot(&mut self, key: &[u8]) -> Option<usize> {
        self.rows.keys.find_slot(key)
    }

    /// Returns the slot of `key`. A new key gets an empty row.
    #[inline]
    pub fn resolve_key(&mut self, key: &[u8]) -> usize {
        self.rows.resolve_key(key)
    }

    /// Resolves all keys in `batch` to its [`KeyBatch::slots`]. Each new key gets an empty row.
    #[inline]
    pub fn resolve_batch(&mut self, batch: &mut KeyBatch) {
        self.rows.resolve_batch(batch);
    }

    /// Returns the columns for changing only the row at `slot`. `time` is the event time of the update.
    #[inline(always)]
    pub fn update_row(&mut self, slot: usize, time: Option<i64>) -> &mut C {
        if self.options.ttl.is_some() && time > self.update_times.get(slot) {
            self.update_times.set(slot, time);
        }
        if self.options.tracks_pending_output {
            self.pending_slots.insert(slot);
        }
        self.dirty_slots.insert(slot);
        &mut self.rows.columns
    }

    /// Returns the columns for changing only the rows at `slots`, whose update times stay as they are.
    #[inline]
    pub fn update_rows(&mut self, slots: &[u32]) -> &mut C {
        if self.options.tracks_pending_output {
            self.pending_slots.extend(slots);
        }
        self.dirty_slots.extend(slots);
        &mut self.rows.columns
    }

    /// Returns the columns for changing data that is derived and not stored. If the stored form of a row
    /// changes too, the caller must then pass its slot to [`TableState::update_row`].
    #[inline]
    pub fn get_derived_columns(&mut self) -> &mut C {
        &mut self.rows.columns
    }

    /// Makes the row at `slot` empty, which is the only way to shorten an append-only value.
    pub fn reset_row(&mut self, slot: usize) {
        self.rows.columns.reset_row(slot);
        self.dirty_slots.insert(slot);
        // The offsets of the stored chunks are not known, so they cannot be removed one by one.
        self.needs_full_snapshot |= !self.append_only_columns.is_empty();
    }

    /// Returns the metadata of the key at `slot`.
    #[inline]
    pub fn get_metadata(&self, slot: usize) -> KeyMetadata {
        KeyMetadata {
            has_pending_output: self.pending_slots.contains(slot),
            update_time: self.update_times.get(slot),
            timer: self.timers.get(slot),
        }
    }

    /// Returns whether any key may have output pending.
    #[inline]
    pub fn has_pending_output(&self) -> bool {
        !self.pending_slots.is_empty()
    }

    /// Returns the keys that have output pending.
    pub fn iter_pending_keys(&self) -> impl Iterator<Item = &[u8]> {
        self.pending_slots.iter().map(|slot| self.rows.keys.get_key(slot))
    }

    /// Returns the row at `slot` if it has output pending.
    pub fn get_pending_row(&self, slot: usize) -> Option<PendingRow<'_, C>> {
        self.pending_slots.contains(slot).then(|| self.view_row(slot))
    }

    /// Marks every key as having output pending.
    pub fn mark_all_pending(&mut self) {
        self.pending_slots.fill(self.slot_count());
        self.dirty_slots.fill(self.slot_count());
    }

    /// Passes each row with pending output to `emit`, and clears its mark.
    #[inline]
    pub fn drain_pending(&mut self, mut emit: impl FnMut(PendingRow<'_, C>)) {
        let mut pending_slots = std::mem::take(&mut self.pending_slots);
        pending_slots.drain(|slot| {
            emit(self.view_row(slot));
            // The stored entry may have the mark.
            self.dirty_slots.insert(slot);
        });
        self.pending_slots = pending_slots;
    }

    /// Returns the number of keys that may have output pending.
    pub fn count_pending(&self) -> usize {
        self.pending_slots.len()
    }

    /// Passes the key, columns and slot of the rows with pending output to `emit`, oldest first, and
    /// clears their marks. It stops after the row for which `emit` returns false.
    #[inline]
    pub fn drain_pending_while(&mut self, mut emit: impl FnMut(&[u8], &mut C, usize) -> bool) {
        self.pending_slots.drain_while(|slot| {
            self.dirty_slots.insert(slot);
            emit(self.rows.keys.get_key(slot), &mut self.rows.columns, slot)
        });
    }

    #[inline]
    fn view_row(&self, slot: usize) -> PendingRow<'_, C> {
        PendingRow {
            key: self.rows.keys.get_key(slot),
            columns: &self.rows.columns,
            slot,
            update_time: self.update_times.get(slot),
        }
    }

    /// Removes the keys that have expired at `watermark`, if a sweep is due. Returns whether there were
    /// any, in which case the other keys have new slots.
    ///
    /// If an expired key has output pending, all pending rows are first drained to `emit`.
    pub fn remove_expired(&mut self, watermark: i64, emit: impl FnMut(PendingRow<'_, C>)) -> bool {
        let Some(ttl) = &mut self.options.ttl else { return false };
        if !ttl.start_sweep(watermark) {
            return false;
        }
        self.update_times.0.resize(self.rows.keys.len(), None);
        let keep_mask: Vec<_> = (self.update_times.0.iter_mut().enumerate())
            .map(|(slot, time)| {
                let time = *time.get_or_insert_with(|| {
                    self.dirty_slots.insert(slot);
                    watermark
                });
                ttl.get_expiry_time(time) > watermark
            })
            .collect();
        if !keep_mask.contains(&false) {
            return false;
        }
        if self.pending_slots.iter().any(|slot| !keep_mask[slot]) {
            self.drain_pending(emit);
        }
        self.compact(&keep_mask);
        true
    }

    /// Drops the keys for which `keep_mask` is false from memory, without removing their stored entries.
    /// The others are renumbered. The table must have no changes since its last snapshot.
    pub fn evict_keys(&mut self, keep_mask: &[bool]) {
        self.compact(keep_mask);
        self.needs_full_snapshot = false;
        // The keys that are restored next have missed the last sweep.
        self.options.ttl =
            self.options.ttl.map(|ttl| Ttl::new(ttl.duration(), ttl.sweep_interval()));
    }

    /// Drops the keys for which `keep_mask` is false, and renumbers the others.
    fn compact(&mut self, keep_mask: &[bool]) {
        self.rows.keys.retain(keep_mask);
        self.rows.columns.retain(keep_mask);
        self.pending_slots.retain(keep_mask);
        retain_slots(&mut self.update_times.0, keep_mask);
        retain_slots(&mut self.timers.0, keep_mask);
        self.is_timer_queue_stale = true;
        // The full snapshot makes all tracked changes irrelevant.
        self.needs_full_snapshot = true;
        self.dirty_slots = SlotSet::default();
        self.stored_lengths = Vec::new();
        self.occupancy = Vec::new();
        self.occupied_count = 0;
        if C::HAS_OPTIONAL_ROWS {
            (0..self.slot_count()).for_each(|slot| self.refresh_occupancy(slot));
        }
    }

    /// Returns whether the key at `slot` has nothing to store.
    #[inline]
    fn is_vacant(&self, slot: usize) -> bool {
        C::HAS_OPTIONAL_ROWS
            && self.rows.columns.is_row_absent(slot)
            && self.timers.get(slot).is_none()
            && !self.pending_slots.contains(slot)
    }

    fn refresh_occupancy(&mut self, slot: usize) {
        self.occupancy.resize(self.slot_count(), false);
        let is_occupied = !self.is_vacant(slot);
        let was_occupied = std::mem::replace(&mut self.occupancy[slot], is_occupied);
        self.occupied_count += usize::from(is_occupied);
        self.occupied_count -= usize::from(was_occupied);
    }
}
