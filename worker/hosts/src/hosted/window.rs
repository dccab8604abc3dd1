//! A hosted bolt that processes whole windows. An aggregate stores their tuples until they close.

use std::task::{self, Poll};

use anyhow::{Context as _, Result};
use gale_spi::{Backlog, Input, Operator, Output, Snapshot, TaskContext, Window};
use gale_topology::graph::WINDOW_FIELDS;
use gale_topology::spec::Aggregate;
use gale_tuple::{Batch, Entry, Tuple, Value};

use super::session::Session;
use crate::protocol::{Call, Callback, Request, Table};

pub(super) struct HostedWindowBolt {
    session: Session,
    aggregate: Box<dyn Operator>,
    /// The windows that `aggregate` has emitted, with the fields `window_fields`.
    closed_windows: Output,
    /// The key, the bounds, and last the list of tuples.
    window_fields: Vec<String>,
    input_field_count: usize,
}

impl HostedWindowBolt {
    pub fn new(context: TaskContext<'_>, settings: &Aggregate, session: Session) -> Result<Self> {
        let key_names = settings.by.iter().map(String::as_str);
        let window_fields = key_names.chain(WINDOW_FIELDS).chain(["tuples"]);
        Ok(HostedWindowBolt {
            session,
            aggregate: gale_operators::create_aggregate(context, settings)?,
            closed_windows: gale_spi::create_output(context.component()),
            window_fields: window_fields.map(String::from).collect(),
            input_field_count: context.inputs().next().map_or(0, |input| input.fields.len()),
        })
    }

    fn process_closed_windows(&mut self, out: &mut Output) {
        let batch = self.closed_windows.rows().take();
        let windows: Vec<_> = batch.iter().collect();
        let list_slot = self.window_fields.len() - 1;
        let failures = self.session.complete_calls(windows.len(), |session, range| {
            let (mut calls, mut tuples) = (Vec::new(), Vec::new());
            for row in &windows[range.clone()] {
                if let Value::List(rows) = row.get(list_slot) {
                    let window = Window { key: *row, start: Value::Null, end: Value::Null, rows };
                    tuples.extend(window.tuples());
                }
                calls.push(Call { time: row.time(), argument: tuples.len() as i64 });
            }
            let request = Request {
                calls,
                tuples: Table::from_rows(self.input_field_count, tuples.iter().map(Tuple::values)),
                keys: Table::from_rows(list_slot, windows[range].iter().map(Tuple::values)),
                ..Request::default()
            };
            session.send_request(&request.encode(Callback::Window, session.watermark), out, |_| {})
        });
        for (index, reason) in failures {
            out.set_time(windows[index].time());
            out.reject_tuple(&reason, &self.window_fields, windows[index]);
        }
        out.append(&mut self.closed_windows);
    }
}

impl Operator for HostedWindowBolt {
    fn execute_batch(&mut self, input: Input<'_>, batch: &Batch, out: &mut Output) {
        self.closed_windows.set_source_watermark(out.source_watermark());
        self.aggregate.execute_batch(input, batch, &mut self.closed_windows);
        self.process_closed_windows(out);
    }

    fn get_backlog(&self) -> Backlog {
        self.session.get_backlog()
    }

    fn poll_work(&mut self, _: &mut task::Context<'_>, _: &mut Output) -> Poll<Result<()>> {
        self.session.wait_until_ready()?;
        Poll::Pending
    }

    fn process_watermark(&mut self, time: i64, out: &mut Output) {
        self.session.watermark = Some(time);
        self.aggregate.process_watermark(time, &mut self.closed_windows);
        self.process_closed_windows(out);
    }

    fn get_next_due(&self) -> Option<i64> {
        self.aggregate.get_next_due()
    }

    fn finish(&mut self, out: &mut Output) {
        self.aggregate.finish(&mut self.closed_windows);
        self.process_closed_windows(out);
    }

    fn estimate_state_size(&self) -> Option<usize> {
        self.aggregate.estimate_state_size()
    }

    fn save(&mut self, snapshot: &mut Snapshot) {
        self.aggregate.save(snapshot);
        self.session.pass_barrier(snapshot);
    }

    fn save_keyed_state(&mut self, snapshot: &mut Snapshot) {
        self.aggregate.save(snapshot);
    }

    fn clear_keyed_state(&mut self, context: TaskContext<'_>) -> Result<Option<Vec<Vec<u8>>>> {
        let settings = context.component().kind.to_aggregate().context("the bolt has no window")?;
        self.aggregate = gale_operators::create_aggregate(context, &settings)?;
        Ok(Some(Vec::new()))
    }

    fn restore(&mut self, entry: Entry<'_>) -> Result<()> {
        self.aggregate.restore(entry)
    }
}
