//! The groups of one task, with their rows.

use anyhow::Result;
use gale_spi::Snapshot;
use gale_state::{KeyBatch, KeyId, KeyedStateBackend, TableOptions, TableState, Ttl};
use gale_topology::graph::FunctionKind;
use gale_tuple::{Entry, Values};
use smallvec::SmallVec;

use super::groups::Groups;
use super::retractable::Retractable;
use super::rows::{Row, RowState};

pub(super) struct GroupTable {
    functions: Vec<FunctionKind>,
    backend: KeyedStateBackend<(TableState<Groups>, RowState)>,
    /// Maps the identity of each row to its entry.
    locations: foldhash::HashMap<SmallVec<[u8; 24]>, (KeyId, [i64; 1])>,
    /// It is greater than the number of every row.
    next_row_number: i64,
    /// Entries are restored in any order, and a later checkpoint can replace them. So `locations` and
    /// the groups' states are derived from them only at the next use.
    unindexed_rows: Vec<(KeyId, [i64; 1])>,
}

/// A group whose results have to be emitted.
pub(super) struct PendingGroup<'a> {
    pub key: &'a [u8],
    pub row_count: i64,
    pub states: &'a [Retractable],
    rows: &'a RowState,
}

impl PendingGroup<'_> {
    pub fn iter_rows(&self) -> impl Iterator<Item = &Row> {
        let id = self.rows.find_key(self.key).into_iter();
        id.flat_map(|id| self.rows.range(id, [i64::MIN]..=[i64::MAX])).map(|(_, row)| row)
    }
}

/// Adds the `arguments` of one row to `states` if `sign` is 1, and retracts them if it is -1.
#[inline]
fn update_states(states: &mut [Retractable], arguments: &[u8], sign: i64) {
    let mut arguments = Values::new(arguments);
    for state in states {
        state.update(arguments.next_encoded().unwrap_or_default(), sign);
    }
}

fn add_arguments(states: &mut Box<[Retractable]>, functions: &[FunctionKind], arguments: &[u8]) {
    if states.is_empty() {
        *states = functions.iter().copied().map(Retractable::new).collect();
    }
    update_states(states, arguments, 1);
}

impl GroupTable {
    pub fn new(functions: &[FunctionKind]) -> Self {
        let options = TableOptions { tracks_pending_output: true, ..TableOptions::default() };
        let groups = TableState::new(Groups::default(), options);
        GroupTable {
            functions: functions.to_vec(),
            backend: KeyedStateBackend::new((groups, RowState::default())),
            locations: Default::default(),
            next_row_number: 0,
            unindexed_rows: Vec::new(),
        }
    }

    fn index_restored_rows(&mut self) {
        let mut unindexed_rows = std::mem::take(&mut self.unindexed_rows);
        unindexed_rows.sort_unstable();
        unindexed_rows.dedup();
        let (groups, rows) = &mut self.backend.state;
        for (id, part) in unindexed_rows {
            let Some(row) = rows.get(id, part) else { continue };
            self.locations.insert(SmallVec::from_slice(row.identity()), (id, part));
            self.next_row_number = self.next_row_number.max(part[0] + 1);
            let slot = groups.resolve_key(&rows.get_key(id));
            let states = &mut groups.get_derived_columns().states[slot];
            add_arguments(states, &self.functions, row.arguments());
        }
    }

    /// Resolves the keys of groups to their slots. It must precede the updates of each batch.
    pub fn resolve_batch(&mut self, keys: &mut KeyBatch) {
        self.index_restored_rows();
        self.backend.state.0.resolve_batch(keys);
    }

    /// Puts `row` in the group at `slot`, and removes the previous row with its identity.
    pub fn upsert_row(&mut self, slot: usize, row: Row) {
        let (groups, rows) = &mut self.backend.state;
        if let Some(&(id, part)) = self.locations.get(row.identity()) {
            if *rows.get_key(id) == *groups.rows().keys.get_key(slot)
                && let Some(stored) = rows.get_mut(id, part)
            {
                if stored.arguments() != row.arguments() {
                    let states = &mut groups.update_row(slot, None).states[slot];
                    update_states(states, row.arguments(), 1);
                    update_states(states, stored.arguments(), -1);
                }
                *stored = row;
                return;
            }
            self.remove_entry(id, part);
        }
        let (groups, rows) = &mut self.backend.state;
        let columns = groups.update_row(slot, None);
        columns.row_counts[slot] += 1;
        add_arguments(&mut columns.states[slot], &self.functions, row.arguments());
        let (identity, part) = (SmallVec::from_slice(row.identity()), [self.next_row_number]);
        self.next_row_number += 1;
        let id = rows.insert(groups.rows().keys.get_key(slot), part, row);
        self.locations.insert(identity, (id, part));
    }

    /// Removes the row with `identity`, if this task has it.
    #[inline]
    pub fn remove_row(&mut self, identity: &[u8]) {
        if let Some(&(id, part)) = self.locations.get(identity) {
            self.remove_entry(id, part);
        }
    }

    fn remove_entry(&mut self, id: KeyId, part: [i64; 1]) {
        let (groups, rows) = &mut self.backend.state;
        let slot = groups.resolve_key(&rows.get_key(id));
        let Some(row) = rows.remove(id, part) else { return };
        self.locations.remove(row.identity());
        let columns = groups.update_row(slot, None);
        columns.row_counts[slot] -= 1;
        update_states(&mut columns.states[slot], row.arguments(), -1);
    }

    /// Removes the rows of the input `input_index` whose keys have expired upstream at `watermark`.
    pub fn remove_expired(&mut self, input_index: usize, ttl: &mut Ttl, watermark: i64) {
        self.index_restored_rows();
        let settled_time = ttl.get_settled_time(watermark);
        for (id, part) in self.backend.state.1.find_expired(ttl, settled_time) {
            let row = self.backend.state.1.get(id, part);
            if row.is_some_and(|row| Row::split_identity(row.identity()).0 == input_index) {
                self.remove_entry(id, part);
            }
        }
    }

    pub fn has_pending_output(&self) -> bool {
        self.backend.state.0.has_pending_output()
    }

    /// Marks each group that has rows as having output pending.
    pub fn mark_all_pending(&mut self) {
        let groups = &mut self.backend.state.0;
        for slot in 0..groups.slot_count() {
            if groups.rows().columns.row_counts[slot] > 0 {
                groups.update_row(slot, None);
            }
        }
    }

    /// Passes each group that has changed since the last call to `emit`.
    pub fn drain_pending(&mut self, mut emit: impl FnMut(PendingGroup<'_>)) {
        self.index_restored_rows();
        let (groups, rows) = &mut self.backend.state;
        groups.drain_pending(|group| {
            emit(PendingGroup {
                key: group.key,
                row_count: group.columns.row_counts[group.slot],
                states: &group.columns.states[group.slot],
                rows,
            })
        });
    }

    pub fn estimate_size(&self) -> usize {
        self.backend.estimate_size() + 64 * (self.locations.len() + self.unindexed_rows.len())
    }

    pub fn save(&mut self, snapshot: &mut Snapshot) {
        self.backend.save(snapshot);
    }

    pub fn restore(&mut self, entry: Entry<'_>) -> Result<()> {
        self.unindexed_rows.extend(self.backend.restore(entry)?.right().flatten());
        Ok(())
    }
}
