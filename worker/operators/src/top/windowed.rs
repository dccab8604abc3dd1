//! `top` and `mergeTop` on a window's results: one ranking for each window, when it has closed.
//!
//! A result's event time is the last instant of its window, so it identifies the window.

use std::collections::BTreeMap;

use anyhow::Result;
use gale_spi::{BadTuple, Input, Operator, Output, Snapshot, TaskContext};
use gale_topology::graph::{Stream, WINDOW_FIELDS};
use gale_topology::spec;
use gale_tuple::{Tuple, Value};

use super::{RankOrder, TopNState, UnkeyedTopN};
use crate::transform::find_field_index;

/// The kind of tuples that a [`WindowTop`] receives.
pub(super) enum WindowTopInput {
    /// The results of windows, for a `top`.
    Rows,
    /// The rankings of `top` tasks, for a `mergeTop`.
    Rankings,
}

pub(super) struct WindowTop {
    order: RankOrder,
    bound_indexes: [usize; 2],
    input: WindowTopInput,
    /// The top rows of each open window, by its event time.
    windows: BTreeMap<i64, UnkeyedTopN>,
}

/// Returns the field indexes of the window's start and end in `rows`.
pub(super) fn find_bound_indexes(rows: &Stream) -> Result<[usize; 2]> {
    Ok([find_field_index(rows, WINDOW_FIELDS[0])?, find_field_index(rows, WINDOW_FIELDS[1])?])
}

pub(super) fn get_window_time(row: Tuple<'_>) -> Result<i64, BadTuple> {
    Ok(row.time().ok_or("the tuple has no event time to identify its window")?)
}

impl WindowTop {
    /// `rows` is the stream that the `top` reads.
    pub fn new(
        context: TaskContext<'_>,
        settings: &spec::Top,
        rows: &Stream,
        input: WindowTopInput,
    ) -> Result<Self> {
        let mut top = WindowTop {
            order: RankOrder::new(settings, rows)?,
            bound_indexes: find_bound_indexes(rows)?,
            input,
            windows: BTreeMap::new(),
        };
        for item in context.items().skip(context.task).step_by(context.task_count()) {
            if let (Value::Time(time), Value::List(row)) = (item.get(0), item.get(1)) {
                top.add_row(time, row.as_tuple());
            }
        }
        Ok(top)
    }

    fn add_row(&mut self, time: i64, row: Tuple<'_>) {
        self.windows.entry(time).or_default().add_row(&self.order, row);
    }
}

impl Operator for WindowTop {
    fn execute(&mut self, _: Input<'_>, tuple: Tuple<'_>, _: &mut Output) -> Result<(), BadTuple> {
        let time = get_window_time(tuple)?;
        match self.input {
            WindowTopInput::Rows => {
                self.order.check_score(tuple)?;
                self.add_row(time, tuple);
            }
            WindowTopInput::Rankings => {
                let rows = super::merge::decode_ranking(tuple.get(WINDOW_FIELDS.len()))?;
                rows.iter().for_each(|row| self.add_row(time, row));
            }
        }
        Ok(())
    }

    fn process_watermark(&mut self, time: i64, out: &mut Output) {
        while let Some(window) = self.windows.first_entry().filter(|window| *window.key() < time) {
            let (time, mut rows) = window.remove_entry();
            let top_rows: Vec<_> = rows.iter_top_rows(&self.order).collect();
            let Some(first) = top_rows.first() else { continue };
            out.set_time(Some(time));
            out.rows().row(|row| {
                self.bound_indexes.into_iter().for_each(|index| row.encoded(first.field(index)));
                row.encoded(&self.order.encode_ranking(top_rows.iter().copied()));
            });
        }
    }

    fn finish(&mut self, out: &mut Output) {
        self.process_watermark(i64::MAX, out);
    }

    fn save(&mut self, snapshot: &mut Snapshot) {
        for (&time, rows) in &mut self.windows {
            for row in rows.iter_top_rows(&self.order) {
                snapshot.item(|item| {
                    item.value(Value::Time(time));
                    item.list(|list| list.encoded(row.encoded()));
                });
            }
        }
    }
}
