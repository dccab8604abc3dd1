//! Runs a [`WindowBolt`] on the results of an aggregate that lists whole tuples.

use anyhow::{Context as _, Result};
use gale_spi::{BadTuple, Input, Operator, Output, Snapshot, TaskContext, Window, WindowBolt};
use gale_tuple::{Batch, Entry, Tuple, Value};

/// Creates the operator that calls `bolt` with the tuples of each window of its `custom.window`.
pub fn create_window_operator<B: WindowBolt + 'static>(
    context: TaskContext<'_>,
    bolt: B,
) -> Result<Box<dyn Operator>> {
    let settings = context
        .component()
        .kind
        .to_aggregate()
        .context("a `WindowBolt` requires `custom.window`")?;
    let input = context.inputs().next().context("the `WindowBolt` has no input")?;
    let window_field_names =
        settings.by.iter().map(String::as_str).chain(["window_start", "window_end", "tuples"]);
    Ok(Box::new(WindowOperator {
        bolt,
        aggregate: crate::aggregate::create(context, &settings)?,
        closed_windows: gale_spi::create_output(context.component()),
        input_field_names: input.fields.clone(),
        window_field_names: window_field_names.map(String::from).collect(),
    }))
}

struct WindowOperator<B> {
    bolt: B,
    /// This owns the keyed state.
    aggregate: Box<dyn Operator>,
    /// The windows that `aggregate` has emitted, with the fields `window_field_names`.
    closed_windows: Output,
    window_field_names: Vec<String>,
    input_field_names: Vec<String>,
}

impl<B: WindowBolt> WindowOperator<B> {
    /// Calls the bolt with each window that `aggregate` has emitted.
    fn process_closed_windows(&mut self, out: &mut Output) {
        let input = Input { index: 0, task: 0, fields: &self.input_field_names };
        for row in self.closed_windows.rows().take().iter() {
            let (key, start, rest) = row.around(self.window_field_names.len() - 3);
            let Value::List(rows) = Tuple::new(rest).get(1) else { continue };
            let window = Window {
                key: Tuple::new(key),
                start: Tuple::new(start).get(0),
                end: Tuple::new(rest).get(0),
                rows,
            };
            if let Err(BadTuple(reason)) =
                out.attempt(row.time(), |out| self.bolt.execute(input, window, out))
            {
                out.reject_tuple(&reason, &self.window_field_names, row);
            }
        }
        out.append(&mut self.closed_windows);
    }
}

impl<B: WindowBolt> Operator for WindowOperator<B> {
    fn execute(
        &mut self,
        input: Input<'_>,
        tuple: Tuple<'_>,
        out: &mut Output,
    ) -> Result<(), BadTuple> {
        self.closed_windows.set_source_watermark(out.source_watermark());
        self.aggregate
            .execute(input, tuple, &mut self.closed_windows)
            .map(|()| self.process_closed_windows(out))
    }

    fn execute_batch(&mut self, input: Input<'_>, batch: &Batch, out: &mut Output) {
        self.closed_windows.set_source_watermark(out.source_watermark());
        self.aggregate.execute_batch(input, batch, &mut self.closed_windows);
        self.process_closed_windows(out);
    }

    fn process_watermark(&mut self, time: i64, out: &mut Output) {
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
    }

    fn clear_keyed_state(&mut self, context: TaskContext<'_>) -> Result<Option<Vec<Vec<u8>>>> {
        let settings = context.component().kind.to_aggregate().context("the bolt has no window")?;
        self.aggregate = crate::aggregate::create(context, &settings)?;
        Ok(Some(Vec::new()))
    }

    fn restore(&mut self, entry: Entry<'_>) -> Result<()> {
        self.aggregate.restore(entry)
    }
}
