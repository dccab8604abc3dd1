//! Pauses a join within a batch, so that backpressure applies to its output.

use std::task::{self, Poll};

use anyhow::Result;
use gale_spi::{Backlog, Input, InputQueue, InputRows, Operator, Output, Snapshot, TaskContext};
use gale_tuple::{Batch, Entry};

/// A bolt pauses once its output has this many bytes. The pairs of one tuple are bounded by the state,
/// but those of a batch are quadratic.
pub(crate) const MAX_OUTPUT_SIZE: usize = 1 << 20;

/// Passes tuples to `join` one at a time, while the output is not full.
pub(super) struct PausingJoin<J> {
    join: J,
    /// The field names of each input.
    input_fields: Vec<Vec<String>>,
    /// The input that waits until the output has been sent.
    queue: InputQueue,
}

impl<J: Operator> PausingJoin<J> {
    pub fn new(context: TaskContext<'_>, join: J) -> Self {
        let input_fields = context.inputs().map(|stream| stream.fields.clone()).collect();
        PausingJoin { join, input_fields, queue: InputQueue::default() }
    }

    /// Joins queued tuples until there are none, or the output is full.
    fn process_queue(&mut self, out: &mut Output) {
        while out.size() < MAX_OUTPUT_SIZE
            && let Some(mut queued) = self.queue.pop_batch()
        {
            let index = queued.input;
            let input = Input { index, task: queued.sender, fields: &self.input_fields[index] };
            let mut processed_count = 0;
            for tuple in queued.rows.iter() {
                self.join.execute_or_reject(input, tuple, out);
                processed_count += 1;
                if out.size() >= MAX_OUTPUT_SIZE {
                    break;
                }
            }
            if processed_count < queued.rows.len() {
                (0..processed_count).for_each(|_| _ = queued.rows.split_front(0));
                self.queue.push_front(queued);
            }
        }
    }
}

impl<J: Operator> Operator for PausingJoin<J> {
    fn execute_batch(&mut self, input: Input<'_>, batch: &Batch, out: &mut Output) {
        self.queue.push_back(InputRows {
            input: input.index,
            sender: input.task,
            rows: batch.clone(),
        });
        if self.join.get_backlog() == Backlog::None {
            self.process_queue(out);
        }
    }

    fn get_backlog(&self) -> Backlog {
        if self.queue.is_empty() { self.join.get_backlog() } else { Backlog::Full }
    }

    fn poll_work(&mut self, waker: &mut task::Context<'_>, out: &mut Output) -> Poll<Result<()>> {
        if self.queue.is_empty() || self.join.get_backlog() != Backlog::None {
            return self.join.poll_work(waker, out);
        }
        self.process_queue(out);
        Poll::Ready(Ok(()))
    }

    fn process_watermark(&mut self, watermark: i64, out: &mut Output) {
        self.join.process_watermark(watermark, out);
    }

    fn get_next_due(&self) -> Option<i64> {
        self.join.get_next_due()
    }

    fn finish(&mut self, out: &mut Output) {
        self.join.finish(out);
    }

    fn estimate_state_size(&self) -> Option<usize> {
        self.join.estimate_state_size()
    }

    fn save(&mut self, snapshot: &mut Snapshot) {
        self.join.save(snapshot);
    }

    fn restore(&mut self, entry: Entry<'_>) -> Result<()> {
        self.join.restore(entry)
    }
}
