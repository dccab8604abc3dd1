//! The worker's task of a `java` bolt.
//!
//! For a row from a component of another kind, the task has the role of a spout: it retries the row if
//! its tuple tree fails, and saves it in checkpoints until that tree is complete.

use std::collections::HashMap;
use std::pin::Pin;
use std::task::{self, Poll, ready};
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use gale_spi::{
    Backlog, Input, InputRows, JavaFieldsGrouping, Operator, Output, Snapshot, SyncPoint,
    TaskContext,
};
use gale_topology::graph::Route;
use gale_tuple::{
    Batch, BatchBuilder, Entry, Tuple, Value, Writer, get_group_owner, get_key_group,
};
use tokio::time::Sleep;

use super::frame::{self, Frame};
use super::link::{TaskLink, TimeDomain};
use super::pending::PendingInput;

/// A row whose tree has failed this often goes to `errors`.
const MAX_ATTEMPTS: u32 = 3;
const MAX_PENDING_ROWS: usize = 100_000;
/// The JVM executes one batch while the next is on its way.
const MAX_QUEUED_BATCHES: usize = 2;
/// The time for which a handover waits for pending trees, which the next run would repeat.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

struct InputSchema {
    /// The source and the stream, which identify the input in checkpoints.
    name: String,
    fields: Vec<String>,
}

pub(super) struct JavaBolt {
    link: TaskLink,
    task: usize,
    inputs: Vec<InputSchema>,
    pending: PendingInput,
    /// The batches that the JVM has not executed yet.
    queued_count: usize,
    /// The saved rows that this task inherits, until its first poll.
    restored_items: Vec<Bytes>,
    /// For a stateful bolt, a key that this task owns. Each key of the Java state is a part of it.
    state_key: Option<Vec<u8>>,
    /// The values, or `None` for a removal, that have changed since the last snapshot.
    state_changes: HashMap<Bytes, Option<Bytes>>,
    drain_timer: Option<Pin<Box<Sleep>>>,
}

/// A pending row in a checkpoint.
struct SavedRow<'a> {
    input_name: &'a str,
    saved_by: usize,
    sender: u32,
    time: Option<i64>,
    tuple: Tuple<'a>,
}

impl<'a> SavedRow<'a> {
    fn read(item: &'a [u8]) -> Option<Self> {
        let item = Tuple::new(item);
        Some(SavedRow {
            input_name: item.get(0).as_str()?,
            saved_by: item.get(1).as_int()? as usize,
            sender: item.get(2).as_int()? as u32,
            time: item.get(3).as_time(),
            tuple: Tuple::new(item.get(4).as_bytes()?),
        })
    }

    fn write(&self, item: &mut Writer<'_>) {
        item.value(self.input_name);
        item.value(self.saved_by as i64);
        item.value(i64::from(self.sender));
        item.value(self.time.map_or(Value::Null, Value::Time));
        item.value(Value::Bytes(self.tuple.encoded()));
    }

    fn find_input(&self, inputs: &[InputSchema]) -> Option<usize> {
        inputs.iter().position(|input| input.name == self.input_name)
    }

    fn is_inherited(&self, context: TaskContext<'_>, inputs: &[InputSchema]) -> bool {
        let input = self.find_input(inputs).unwrap_or(usize::MAX);
        match context.component().inputs.get(input).map(|edge| &edge.route) {
            Some(Route::Fields(slots)) => {
                let grouping = JavaFieldsGrouping(slots.clone());
                grouping.find_task(self.tuple, context.task_count()) == context.task
            }
            _ => context.inherits_tuple(input, self.saved_by, self.tuple),
        }
    }
}

/// Returns the first integer, encoded as a key, that the task owns. Checkpoints depend on this choice.
fn find_owned_key(context: TaskContext<'_>) -> Option<Vec<u8>> {
    let encode_key = |number: i64| {
        let mut key = Vec::new();
        Writer::new(&mut key).value(number);
        key
    };
    let mut keys = (0..).map(encode_key);
    keys.find(|key| get_group_owner(get_key_group(key), context.task_count()) == context.task)
}

impl JavaBolt {
    pub fn new(context: TaskContext<'_>, link: TaskLink) -> Self {
        let component = context.component();
        let inputs = component.inputs.iter().zip(context.inputs()).map(|(edge, stream)| {
            let source = &context.plan.graph.components[edge.from].name;
            let name = format!("{source}.{} [{}]", stream.name, stream.fields.join(", "));
            InputSchema { name, fields: stream.fields.clone() }
        });
        let inputs: Vec<_> = inputs.collect();
        let is_inherited = |item: &&Bytes| {
            SavedRow::read(item).is_some_and(|row| row.is_inherited(context, &inputs))
        };
        let is_stateful = component.kind.as_java().is_some_and(|java| java.stateful);
        JavaBolt {
            link,
            task: context.task,
            restored_items: context.saved_items.iter().filter(is_inherited).cloned().collect(),
            inputs,
            pending: PendingInput::default(),
            queued_count: 0,
            state_key: if is_stateful { find_owned_key(context) } else { None },
            state_changes: HashMap::new(),
            drain_timer: None,
        }
    }

    fn send_input(&mut self, input: InputRows, failure_count: u32) {
        let rows = Bytes::from(input.rows.clone());
        let (index, sender) = (input.input as i64, i64::from(input.sender));
        let first_id = self.pending.add_rows(input, failure_count);
        let header = frame::encode_row(&[index.into(), sender.into(), first_id.into()]);
        self.link.send_frame(frame::INPUT, &[&header, &rows]);
        self.queued_count += 1;
    }

    fn send_restored_rows(&mut self, out: &mut Output) {
        for item in std::mem::take(&mut self.restored_items) {
            let Some(saved) = SavedRow::read(&item) else { continue };
            let Some(input) = saved.find_input(&self.inputs) else {
                let reason = format!("the bolt no longer has the input {}", saved.input_name);
                out.reject(&reason, |row| row.list(|items| items.encoded(saved.tuple.encoded())));
                continue;
            };
            let mut rows = BatchBuilder::default();
            rows.time = saved.time;
            rows.push_tuple(saved.tuple);
            self.send_input(InputRows { input, sender: saved.sender, rows: rows.into() }, 0);
        }
    }

    fn handle_frame(&mut self, frame: Frame, out: &mut Output) -> Result<()> {
        let rows = Batch::from(frame.payload.clone());
        match frame.message_type {
            frame::INPUT_CREDIT => self.queued_count = self.queued_count.saturating_sub(1),
            frame::OUTCOMES => {
                for row in rows.iter() {
                    let id =
                        row.get(0).as_int().context("the JVM sent an outcome without an id")?;
                    self.resolve_row(id, row.get(1).as_str(), out);
                }
            }
            frame::STATE => {
                for row in rows.iter() {
                    let [key, value] = [0, 1].map(|slot| {
                        row.get(slot).as_bytes().map(|bytes| frame.payload.slice_ref(bytes))
                    });
                    self.state_changes.insert(key.context("the JVM sent no key")?, value);
                }
            }
            other => anyhow::bail!("the JVM sent a message of the unknown type {other}"),
        }
        Ok(())
    }

    fn resolve_row(&mut self, id: i64, failure: Option<&str>, out: &mut Output) {
        let Some((row, failure_count)) = self.pending.resolve_row(id, failure.is_some()) else {
            return;
        };
        if failure_count < MAX_ATTEMPTS {
            return self.send_input(row, failure_count);
        }
        let fields = &self.inputs[row.input].fields;
        for tuple in row.rows.iter() {
            out.set_time(tuple.time());
            let input = Input { index: row.input, task: row.sender, fields };
            out.reject_input(failure.unwrap_or_default(), input, tuple);
        }
    }

    /// Returns whether a handover should wait for more trees to complete.
    fn is_draining(&mut self, waker: &mut task::Context<'_>) -> bool {
        if self.pending.row_count() == 0 || self.link.is_syncing() {
            return false;
        }
        let create_timer = || Box::pin(tokio::time::sleep(DRAIN_TIMEOUT));
        self.drain_timer.get_or_insert_with(create_timer).as_mut().poll(waker).is_pending()
    }
}

impl Operator for JavaBolt {
    fn execute_batch(&mut self, input: Input<'_>, batch: &Batch, _out: &mut Output) {
        if !batch.is_empty() {
            let rows = batch.clone();
            self.send_input(InputRows { input: input.index, sender: input.task, rows }, 0);
        }
    }

    fn get_backlog(&self) -> Backlog {
        // Neither input nor a watermark may overtake the restored rows.
        if !self.restored_items.is_empty() {
            return Backlog::Full;
        }
        let is_full =
            self.queued_count >= MAX_QUEUED_BATCHES || self.pending.row_count() >= MAX_PENDING_ROWS;
        let has_event_time = self.link.time_domain == TimeDomain::Event;
        match (self.pending.row_count(), self.link.is_syncing()) {
            (0, _) => Backlog::None,
            (_, false) if is_full => Backlog::Full,
            (_, false) if self.queued_count > 0 => Backlog::Some,
            _ => Backlog::Checkpointed(self.pending.get_oldest_time().filter(|_| has_event_time)),
        }
    }

    fn poll_work(&mut self, waker: &mut task::Context<'_>, out: &mut Output) -> Poll<Result<()>> {
        if !self.restored_items.is_empty() {
            self.send_restored_rows(out);
            return Poll::Ready(Ok(()));
        }
        let frame = ready!(self.link.poll_frame(waker, out))?;
        Poll::Ready(frame.map_or(Ok(()), |frame| self.handle_frame(frame, out)))
    }

    fn poll_sync(
        &mut self,
        point: SyncPoint,
        waker: &mut task::Context<'_>,
        _out: &mut Output,
    ) -> Poll<Result<()>> {
        // `poll_work` handles the frames up to `SYNCED`, so that backpressure still applies to them.
        if (point.is_final && self.is_draining(waker)) || !self.link.request_sync(point) {
            return Poll::Pending;
        }
        Poll::Ready(Ok(()))
    }

    fn process_watermark(&mut self, time: i64, _out: &mut Output) {
        self.link.watermark = time;
    }

    fn save(&mut self, snapshot: &mut Snapshot) {
        for (input, tuple) in self.pending.iter_rows() {
            let (input_name, sender) = (&*self.inputs[input.input].name, input.sender);
            let row =
                SavedRow { input_name, saved_by: self.task, sender, time: tuple.time(), tuple };
            snapshot.item(|item| row.write(item));
        }
        if let Some(state_key) = &self.state_key {
            // This pins the number of tasks even if the state is in another provider's store.
            snapshot.item(|item| item.value(self.task as i64));
            for (key, value) in std::mem::take(&mut self.state_changes) {
                let part = [Value::Bytes(&key)];
                match value {
                    Some(value) => {
                        snapshot.put(state_key, &part, |entry| entry.value(Value::Bytes(&value)));
                    }
                    None => snapshot.remove(state_key, &part),
                }
            }
        }
        self.link.complete_snapshot();
    }

    fn restore(&mut self, entry: Entry<'_>) -> Result<()> {
        self.link.send_row(frame::RESTORE, &[entry.part.get(0), entry.value.get(0)]);
        Ok(())
    }
}
