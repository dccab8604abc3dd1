//! Holds a bolt's input until the schema that it needs is available.

use std::collections::VecDeque;
use std::task::{Context, Poll, Waker};

use anyhow::Result;
use gale_spi::{Backlog, Input, Operator, Output, TaskContext};
use gale_topology::spec::Parse;
use gale_tuple::{Batch, Tuple};

use super::SchemaLoader;

/// Is ready when the tuple, from the input with this index, can be processed.
type PollSchema = Box<dyn FnMut(usize, Tuple<'_>, &mut Context<'_>) -> Poll<()> + Send>;

/// Wraps a stateless operator that buffers no output. Checkpoints wait for the tuples that it holds.
pub struct SchemaGate {
    operator: Box<dyn Operator>,
    poll_schema: PollSchema,
    /// The field names of each input.
    fields: Vec<Vec<String>>,
    /// Each held batch, after the index of its input and the id of its sender.
    held: VecDeque<(usize, u32, Batch)>,
}

impl SchemaGate {
    pub(crate) fn new(
        context: TaskContext<'_>,
        operator: Box<dyn Operator>,
        poll_schema: PollSchema,
    ) -> Self {
        let fields = context.inputs().map(|input| input.fields.clone()).collect();
        SchemaGate { operator, poll_schema, fields, held: VecDeque::new() }
    }

    /// Wraps the operator of a `parse` bolt, if `settings` have a `registry`.
    pub fn wrap_parse(
        context: TaskContext<'_>,
        settings: &Parse,
        operator: Box<dyn Operator>,
    ) -> Result<Box<dyn Operator>> {
        let Some(mut loader) = SchemaLoader::new(context, &settings.decode)? else {
            return Ok(operator);
        };
        let slots: Vec<_> =
            context.inputs().map(|input| input.find_slot(&settings.field)).collect();
        let poll_schema: PollSchema = Box::new(move |input, tuple, waker| {
            let record = slots[input].and_then(|slot| tuple.get(slot).as_bytes());
            loader.poll_schema(record.unwrap_or_default(), waker)
        });
        Ok(Box::new(SchemaGate::new(context, operator, poll_schema)))
    }

    /// Processes the held tuples up to the first that must wait. Returns whether there was any.
    fn release_tuples(&mut self, waker: &mut Context<'_>, out: &mut Output) -> bool {
        let mut has_released = false;
        while let Some((index, task, batch)) = self.held.front_mut() {
            let input = Input { index: *index, task: *task, fields: &self.fields[*index] };
            // Each tuple is processed right after its poll, since an unknown id is cached only briefly.
            let blocked_index = batch.iter().position(|tuple| {
                let is_pending = (self.poll_schema)(input.index, tuple, waker).is_pending();
                if !is_pending {
                    self.operator.execute_or_reject(input, tuple, out);
                }
                is_pending
            });
            let Some(blocked_index) = blocked_index else {
                self.held.pop_front();
                has_released = true;
                continue;
            };
            (0..blocked_index).for_each(|_| _ = batch.split_front(0));
            return has_released || blocked_index > 0;
        }
        has_released
    }
}

impl Operator for SchemaGate {
    fn execute_batch(&mut self, input: Input<'_>, batch: &Batch, out: &mut Output) {
        self.held.push_back((input.index, input.task, batch.clone()));
        // If a tuple must wait, the runtime calls `poll_work` with its own waker.
        self.release_tuples(&mut Context::from_waker(Waker::noop()), out);
    }

    fn get_backlog(&self) -> Backlog {
        if self.held.is_empty() { Backlog::None } else { Backlog::Full }
    }

    fn poll_work(&mut self, waker: &mut Context<'_>, out: &mut Output) -> Poll<Result<()>> {
        if self.release_tuples(waker, out) { Poll::Ready(Ok(())) } else { Poll::Pending }
    }
}
