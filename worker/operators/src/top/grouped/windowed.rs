//! Ranks the results of each group in each window, when the window has closed.
//!
//! A result's event time is the last instant of its window, and serves as the pane number.

use anyhow::Result;
use gale_spi::{BadTuple, Input, Operator, Output, Snapshot, TaskContext};
use gale_state::{KeyedStateBackend, WindowState, read_saved_progress};
use gale_topology::graph::Stream;
use gale_topology::spec;
use gale_tuple::{Entry, KeyFields, Tuple};

use super::ranking_column::RankingColumn;
use super::{RankOrder, emit_ranking};
use crate::top::windowed::{find_bound_indexes, get_window_time};
use crate::window::build_late_error;

pub(super) struct WindowedGroups {
    order: RankOrder,
    group_fields: KeyFields,
    bound_indexes: [usize; 2],
    backend: KeyedStateBackend<WindowState<RankingColumn>>,
}

impl WindowedGroups {
    pub fn new(
        context: TaskContext<'_>,
        settings: &spec::Top,
        input: &Stream,
        order: RankOrder,
    ) -> Result<Self> {
        let mut windows = WindowState::new(RankingColumn::default(), false);
        if let Some(time) = read_saved_progress(context.items()) {
            windows.close_window(time, time + 1);
        }
        Ok(WindowedGroups {
            order,
            group_fields: KeyFields::new(input.find_slots(&settings.by)),
            bound_indexes: find_bound_indexes(input)?,
            backend: KeyedStateBackend::new(windows),
        })
    }
}

impl Operator for WindowedGroups {
    fn execute(&mut self, _: Input<'_>, row: Tuple<'_>, _: &mut Output) -> Result<(), BadTuple> {
        let time = get_window_time(row)?;
        self.order.check_score(row)?;
        if Some(time) <= self.backend.state.closed_until() {
            return Err(build_late_error(time));
        }
        let groups = self.backend.state.get_or_create_pane(time);
        let slot = groups.resolve_key(self.group_fields.key(row));
        if let Some(rank) = groups.rows().columns.find_rank(&self.order, slot, row) {
            groups.update_row(slot, None).insert_row(&self.order, slot, rank, row);
        }
        Ok(())
    }

    fn process_watermark(&mut self, watermark: i64, out: &mut Output) {
        let windows = &mut self.backend.state;
        while let Some((&time, groups)) = windows.panes().range(..watermark).next() {
            out.set_time(Some(time));
            for slot in 0..groups.slot_count() {
                let mut rows = groups.rows().columns.iter_rows(slot).peekable();
                let Some(first) = rows.peek() else { continue };
                let [start, end] = self.bound_indexes.map(|index| first.field(index));
                emit_ranking(
                    &self.order,
                    &[groups.rows().keys.get_key(slot), start, end],
                    rows,
                    out,
                );
            }
            windows.close_window(time, time + 1);
        }
    }

    fn get_next_due(&self) -> Option<i64> {
        self.backend.state.panes().keys().next().map(|time| time + 1)
    }

    fn estimate_state_size(&self) -> Option<usize> {
        Some(self.backend.estimate_size())
    }

    fn save(&mut self, snapshot: &mut Snapshot) {
        self.backend.save(snapshot);
    }

    fn restore(&mut self, entry: Entry<'_>) -> Result<()> {
        self.backend.restore(entry)
    }
}
