//! An aggregate with tumbling or sliding time windows. It keeps accumulators for each pane, never tuples.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;

use anyhow::Result;
use either::Either;
use gale_spi::{BadTuple, Input, Instant, Operator, Output, Snapshot, TaskContext};
use gale_state::{KeyBatch, KeyedStateBackend, WindowState, read_saved_progress};
use gale_topology::spec;
use gale_tuple::{Batch, Entry, Tuple, Value, Values, Writer};

use super::accumulators::{AccumulatorTable, Accumulators, describe_conflict, merge_tables};
use super::deferred::{DeferredIndex, DeferredState};
use super::partial_row::PartialRow;
use super::sliding_sums::SlidingSums;
use crate::throttle::Throttle;
use crate::window::PaneAssigner;

pub(super) struct TimeWindowAggregate {
    key_names: Vec<String>,
    assigner: PaneAssigner,
    backend: KeyedStateBackend<(WindowState<Accumulators>, DeferredState)>,
    deferred_index: DeferredIndex,
    key_batch: KeyBatch,
    sliding_sums: Option<SlidingSums>,
    /// The rate limit of early results, if the aggregate emits any.
    early_throttle: Option<Throttle>,
}

/// Creates the state of a time window aggregate whose tasks have saved `items`.
pub(super) fn create_window_state<'a>(
    accumulators: Accumulators,
    assigner: &PaneAssigner,
    has_early_results: bool,
    items: impl Iterator<Item = Tuple<'a>>,
) -> WindowState<Accumulators> {
    let mut state = WindowState::new(accumulators, has_early_results);
    if let Some(end) = read_saved_progress(items) {
        state.close_window(end, assigner.get_first_live_pane(end));
    }
    state
}

/// Returns the merged panes of `window`. Successive calls with one `sliding_sums` must have ascending windows.
fn sum_window<'a>(
    state: &'a WindowState<Accumulators>,
    sliding_sums: &mut Option<SlidingSums>,
    window: Range<i64>,
) -> Cow<'a, AccumulatorTable> {
    if window.end - window.start == 1
        && let Some(table) = state.panes().get(&window.start)
    {
        return Cow::Borrowed(table.rows());
    }
    // Undo records of append-only accumulators would hold each element once for every pane.
    if !state.empty_columns().has_append_only_column() {
        return Cow::Owned(SlidingSums::sum_window(sliding_sums, state, window));
    }
    let mut totals = AccumulatorTable::new(state.empty_columns().clone());
    state.panes().range(window).for_each(|(_, table)| merge_tables(&mut totals, table.rows()));
    Cow::Owned(totals)
}

impl TimeWindowAggregate {
    pub fn new(
        context: TaskContext<'_>,
        settings: &spec::Aggregate,
        window: &spec::Window,
        accumulators: Accumulators,
    ) -> Result<Self> {
        let assigner = PaneAssigner::new(window)?;
        let state =
            create_window_state(accumulators, &assigner, settings.every.is_some(), context.items());
        Ok(TimeWindowAggregate {
            key_names: settings.by.clone(),
            assigner,
            backend: KeyedStateBackend::new((state, DeferredState::default())),
            deferred_index: DeferredIndex::default(),
            key_batch: KeyBatch::default(),
            sliding_sums: None,
            early_throttle: settings.every.map(|every| Throttle::new(Some(every))),
        })
    }

    fn merge_rows<'r>(&mut self, rows: impl Iterator<Item = Tuple<'r>>, out: &mut Output) {
        let read_row = |row| {
            let row = PartialRow::read(row, self.key_names.len(), out)?;
            if let Value::Int(pane) = row.time {
                return Some((pane, row.key, row.partials));
            }
            let range @ [omitted_until, pane] = row.get_time_range()?;
            let (windows, deferred) = &mut self.backend.state;
            if Some(omitted_until) <= windows.closed_until() {
                return Some((pane, row.key, row.partials));
            }
            self.deferred_index.defer_partials(deferred, row.key, range, row.partials);
            None
        };
        let rows: Vec<_> = rows.filter_map(read_row).collect();
        self.merge_partials(&rows, out);
    }

    /// Each of `rows` is a pane, a key and its partials.
    fn merge_partials(&mut self, rows: &[(i64, &[u8], &[u8])], out: &mut Output) {
        for pane_rows in rows.chunk_by(|a, b| a.0 == b.0) {
            let pane = pane_rows[0].0;
            self.sliding_sums.take_if(|sums| sums.includes_pane(pane));
            let table = self.backend.state.0.get_or_create_pane(pane);
            pane_rows.iter().for_each(|(_, key, _)| self.key_batch.push(key));
            table.resolve_batch(&mut self.key_batch);
            let accumulators = table.update_rows(self.key_batch.slots());
            for (&(_, key, partials), &slot) in pane_rows.iter().zip(self.key_batch.slots()) {
                if let Err(reason) =
                    accumulators.merge_partials(slot as usize, Values::new(partials))
                {
                    out.reject_tuple(&describe_conflict(&reason), &self.key_names, Tuple::new(key));
                }
            }
        }
    }

    /// Returns the end of the first open window that ends after `pane` starts.
    fn get_first_open_end(&self, pane: i64) -> i64 {
        let closed_until = self.backend.state.0.closed_until();
        self.assigner.get_first_window_end(pane.max(closed_until.unwrap_or(pane)))
    }

    /// Returns the end of the next window that has any rows.
    fn get_next_window_end(&self) -> Option<i64> {
        Some(self.get_first_open_end(*self.backend.state.0.panes().keys().next()?))
    }

    /// Closes the windows that end at or before `pane`, and merges each deferred partial after the last
    /// window that omits it.
    fn advance_to(&mut self, pane: i64, out: &mut Output) {
        while let Some(end) = self.deferred_index.get_earliest_time().filter(|&end| end <= pane) {
            self.close_windows(end, out);
            let taken = self.deferred_index.take_earliest(&mut self.backend.state.1, end);
            let rows: Vec<_> = taken
                .iter()
                .map(|(pane, key, partials)| (*pane, &key[..], &partials[..]))
                .collect();
            self.merge_partials(&rows, out);
        }
        self.close_windows(pane, out);
    }

    /// Emits and closes the windows that end at or before `last_end`.
    fn close_windows(&mut self, last_end: i64, out: &mut Output) {
        while let Some(end) = self.get_next_window_end().filter(|&end| end <= last_end) {
            let window = end - self.assigner.length..end;
            let totals = sum_window(&self.backend.state.0, &mut self.sliding_sums, window);
            self.emit_window(&totals, 0..totals.keys.len(), end, true, out);
            self.backend.state.0.close_window(end, self.assigner.get_first_live_pane(end));
        }
        self.backend.state.0.advance_to(last_end);
    }

    fn emit_window(
        &self,
        totals: &AccumulatorTable,
        slots: impl Iterator<Item = usize>,
        end: i64,
        is_final: bool,
        out: &mut Output,
    ) {
        let start_time = self.assigner.get_start_time(end - self.assigner.length);
        let end_time = self.assigner.get_start_time(end);
        out.set_time(Some(end_time - 1));
        for reason in totals.columns.conflicts.iter().filter(|_| is_final) {
            out.reject(&describe_conflict(reason), |tuple| tuple.value(Value::Time(start_time)));
        }
        let mut encoded_bounds = Vec::new();
        for time in [start_time, end_time] {
            Writer::new(&mut encoded_bounds).value(Value::Time(time));
        }
        for slot in slots {
            let key = totals.keys.get_key(slot);
            let result = out.rows().try_row(|row| {
                row.encoded(key);
                row.encoded(&encoded_bounds);
                totals.columns.write_results(slot, row)?;
                if self.early_throttle.is_some() {
                    row.value(is_final);
                }
                Ok::<_, String>(())
            });
            if let Err(reason) = result {
                out.reject_tuple(&reason, &self.key_names, Tuple::new(key));
            }
        }
    }

    /// Emits each open window's results for the keys that have changed in it.
    fn emit_early_results(&mut self, out: &mut Output) {
        let state = &self.backend.state.0;
        let mut changed_panes_by_key = HashMap::<_, Vec<_>>::new();
        let mut window_ends = Vec::new();
        for (pane, table) in state.iter_pending_panes() {
            for key in table.iter_pending_keys() {
                changed_panes_by_key.entry(key).or_default().push(pane);
            }
            // The windows of consecutive panes overlap, and each is listed once.
            let first_end =
                self.get_first_open_end(pane.max(window_ends.last().copied().unwrap_or(pane)));
            let ends = first_end..=self.assigner.get_last_window_end(pane);
            window_ends.extend(ends.step_by(self.assigner.slide as usize));
        }
        let mut sliding_sums = None;
        for end in window_ends {
            let window = end - self.assigner.length..end;
            let totals = sum_window(state, &mut sliding_sums, window.clone());
            let has_changed = |&slot: &usize| {
                changed_panes_by_key.get(totals.keys.get_key(slot)).is_some_and(|panes| {
                    let first_index = panes.partition_point(|&pane| pane < window.start);
                    panes.get(first_index).is_some_and(|&pane| pane < window.end)
                })
            };
            self.emit_window(&totals, (0..totals.keys.len()).filter(has_changed), end, false, out);
        }
        self.backend.state.0.clear_pending_output();
    }
}

impl Operator for TimeWindowAggregate {
    fn execute(&mut self, _: Input<'_>, row: Tuple<'_>, out: &mut Output) -> Result<(), BadTuple> {
        self.merge_rows(std::iter::once(row), out);
        Ok(())
    }

    fn execute_batch(&mut self, _: Input<'_>, batch: &Batch, out: &mut Output) {
        self.merge_rows(batch.iter(), out);
    }

    fn process_watermark(&mut self, time: i64, out: &mut Output) {
        let pane = self.assigner.assign_pane(time);
        self.advance_to(pane, out);
    }

    fn get_next_due(&self) -> Option<i64> {
        let panes = self.get_next_window_end().into_iter();
        Some(
            self.assigner
                .get_start_time(panes.chain(self.deferred_index.get_earliest_time()).min()?),
        )
    }

    fn flush(&mut self, out: &mut Output) -> Option<Instant> {
        let throttle = self.early_throttle.as_mut()?;
        self.backend.state.0.iter_pending_panes().next()?;
        throttle.try_acquire().or_else(|| {
            self.emit_early_results(out);
            None
        })
    }

    fn finish(&mut self, out: &mut Output) {
        self.advance_to(i64::MAX, out);
    }

    fn estimate_state_size(&self) -> Option<usize> {
        Some(self.backend.estimate_size())
    }

    fn save(&mut self, snapshot: &mut Snapshot) {
        self.backend.save(snapshot);
    }

    fn restore(&mut self, entry: Entry<'_>) -> Result<()> {
        // The entry may come from disk, for a pane that has been summed.
        self.sliding_sums = None;
        if let Either::Right(Some((id, part))) = self.backend.restore(entry)? {
            self.deferred_index.insert(id, part);
        }
        Ok(())
    }
}
