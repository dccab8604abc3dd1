//! State with one table for each pane of time.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context as _, Result};
use gale_spi::Snapshot;
use gale_tuple::Entry;

use crate::backend::{EntryCounts, KeyedState, SnapshotMode};
use crate::estimate_total_size;
use crate::key_table::KeyTable;
use crate::table::{StateColumns, TableOptions, TableState};
use crate::timers::may_have_cold_keys;

/// Keyed state with one [`TableState`] for each numbered pane. Panes expire in ascending order.
///
/// Expiry writes no removals; see [`EntryCounts`]. A snapshot's item is the pane up to which windows
/// have closed.
pub struct WindowState<C> {
    panes: BTreeMap<i64, TableState<C>>,
    empty_columns: C,
    tracks_pending_output: bool,
    /// The panes that may have pending output, so that a flush does not visit every open pane.
    updated_panes: BTreeSet<i64>,
    closed_until: Option<i64>,
    /// The end of the last emitted window. An empty state saves this, so that an idle task's snapshot
    /// does not change.
    emitted_until: Option<i64>,
    first_live_pane: i64,
    /// The approximate number of stored entries of expired panes.
    expired_entry_count: usize,
}

impl<C: StateColumns + Clone> WindowState<C> {
    /// Creates a state with no panes. `empty_columns` must have no rows.
    pub fn new(empty_columns: C, tracks_pending_output: bool) -> Self {
        WindowState {
            panes: BTreeMap::new(),
            empty_columns,
            tracks_pending_output,
            updated_panes: BTreeSet::new(),
            closed_until: None,
            emitted_until: None,
            first_live_pane: i64::MIN,
            expired_entry_count: 0,
        }
    }

    /// Returns the tables by pane.
    #[inline]
    pub fn panes(&self) -> &BTreeMap<i64, TableState<C>> {
        &self.panes
    }

    /// Returns the columns with no rows that each pane starts from.
    pub fn empty_columns(&self) -> &C {
        &self.empty_columns
    }

    /// Returns the pane at or before which all windows that end there are closed.
    #[inline]
    pub fn closed_until(&self) -> Option<i64> {
        self.closed_until
    }

    /// Returns the table of `pane`. A new table reserves capacity for the keys of the pane before it.
    pub fn get_or_create_pane(&mut self, pane: i64) -> &mut TableState<C> {
        if self.tracks_pending_output {
            self.updated_panes.insert(pane);
        }
        let previous = self.panes.range(..=pane).next_back().filter(|(found, _)| **found < pane);
        let keys = previous.map(|(_, table)| KeyTable::with_capacity_of(&table.rows().keys));
        self.panes.entry(pane).or_insert_with(|| {
            let options = TableOptions {
                tracks_pending_output: self.tracks_pending_output,
                ..TableOptions::default()
            };
            TableState::with_key_table(
                keys.unwrap_or_default(),
                self.empty_columns.clone(),
                options,
            )
        })
    }

    /// Returns the panes in which some key has pending output, in ascending order.
    pub fn iter_pending_panes(&self) -> impl Iterator<Item = (i64, &TableState<C>)> {
        let updated =
            self.updated_panes.iter().filter_map(|&pane| Some((pane, self.panes.get(&pane)?)));
        updated.filter(|(_, table)| table.has_pending_output())
    }

    /// Clears the pending output of every key in every pane.
    pub fn clear_pending_output(&mut self) {
        for pane in std::mem::take(&mut self.updated_panes) {
            if let Some(table) = self.panes.get_mut(&pane) {
                table.drain_pending(|_| {});
            }
        }
    }

    /// Records that the window that ends at `end` has been emitted, and drops the panes before
    /// `first_live_pane`. Before a restore, call it with the saved progress.
    pub fn close_window(&mut self, end: i64, first_live_pane: i64) {
        self.closed_until = Some(end);
        self.emitted_until = Some(end);
        self.first_live_pane = first_live_pane;
        while let Some(oldest) = self.panes.first_entry()
            && *oldest.key() < first_live_pane
        {
            self.updated_panes.remove(oldest.key());
            self.expired_entry_count += oldest.remove().slot_count();
        }
    }

    /// Records that the watermark is in `pane`. All windows that have rows and end by then must be closed.
    pub fn advance_to(&mut self, pane: i64) {
        self.closed_until = self.closed_until.max(Some(pane));
    }
}

impl<C: StateColumns + Clone> KeyedState for WindowState<C> {
    type Context = ();
    type Restored = ();

    fn prepare_snapshot(&mut self) -> SnapshotMode {
        if self.panes.values().any(TableState::needs_full_snapshot) {
            SnapshotMode::Full
        } else {
            SnapshotMode::Incremental
        }
    }

    fn estimate_size(&self) -> usize {
        let tables: Vec<_> = self.panes.values().collect();
        let get_size = |index: usize| size_of::<TableState<C>>() + tables[index].estimate_size();
        estimate_total_size(tables.len(), get_size)
    }

    fn count_entries(&self) -> EntryCounts {
        let live = self.panes.values().map(TableState::slot_count).sum();
        EntryCounts { live, expired: self.expired_entry_count }
    }

    fn write_snapshot(
        &mut self,
        mode: SnapshotMode,
        (): &(),
        snapshot: &mut Snapshot,
    ) -> Result<()> {
        for (&pane, table) in &mut self.panes {
            table.write_entries(mode, Some(pane), snapshot)?;
        }
        if mode == SnapshotMode::Full {
            self.expired_entry_count = 0;
        }
        let is_empty = self.panes.is_empty() && !may_have_cold_keys(snapshot, self.closed_until);
        let progress = if is_empty { self.emitted_until } else { self.closed_until };
        if let Some(pane) = progress {
            snapshot.item(|item| item.value(pane));
        }
        Ok(())
    }

    fn restore_entry(&mut self, (): &mut (), entry: Entry<'_>) -> Result<()> {
        let mut part = entry.part.values();
        let pane = part.next().and_then(|pane| pane.as_whole()).with_context(|| {
            format!("the part {:?} of a stored window entry has no pane number", entry.part)
        })? as i64;
        if pane < self.first_live_pane {
            self.expired_entry_count += 1;
            return Ok(());
        }
        self.get_or_create_pane(pane).read_entry(entry, part)
    }
}
