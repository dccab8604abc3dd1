//! An aggregate of an updating stream.
//!
//! The task that owns a group stores the arguments of each of its [`rows`], so that it can retract
//! them when the row is replaced or deleted. The results are a function of the current rows, and so
//! do not depend on which updates were coalesced upstream.
//!
//! If the input's key determines the group, tuples are routed by group. Otherwise a row can move to
//! a group of another task, so each task receives every tuple: the group's owner stores the row, and
//! the others remove theirs. All tuples of a key have one sender, whose order each channel keeps, so
//! at a barrier each row is in exactly one task.

mod groups;
mod layout;
mod retractable;
mod rows;
mod sum;
mod table;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use gale_spi::{BadTuple, Input, Instant, Operator, Output, Snapshot, TaskContext};
use gale_state::{KeyBatch, Ttl};
use gale_topology::graph::DeleteCodec;
use gale_topology::spec;
use gale_tuple::{Batch, Entry, KeyFields, Tuple, Value, Values, Writer};

pub(super) use self::layout::describe_layout;
use self::retractable::ResultWriter;
use self::rows::Row;
use self::table::GroupTable;
use super::arguments::ArgumentEvaluator;
use super::running::is_resend_requested;
use crate::row_updates::PartitionResolver;
use crate::throttle::Throttle;

/// The delay of the next flush for each argument that a flush has scanned. It exceeds the time to scan
/// one, so scans take a bounded fraction of the run time, and the total cost is linear in the input.
/// The delay is for all groups, since one for each would not bound the scans of many large groups.
const DELAY_PER_SCANNED_ARGUMENT: Duration = Duration::from_micros(2);

pub(super) struct ChangelogAggregate {
    key_names: Vec<String>,
    inputs: Vec<InputReader>,
    table: GroupTable,
    result_writer: ResultWriter,
    output_codec: Option<DeleteCodec>,
    key_batch: KeyBatch,
    throttle: Throttle,
    /// The end of the delay after a flush that has scanned groups.
    next_scan_time: Option<Instant>,
    /// A downstream bolt has no state, so the first flush must emit every restored group.
    must_resend: bool,
}

struct InputReader {
    evaluator: ArgumentEvaluator,
    row_key_fields: KeyFields,
    partitions: PartitionResolver,
    /// The input's keys expire without a delete.
    ttl: Option<Ttl>,
}

impl InputReader {
    /// Evaluates the arguments of the tuples that this task stores, and returns which those are.
    /// Each of the others, including a bad tuple, removes its row.
    fn evaluate_batch<'b>(
        &mut self,
        input: Input<'_>,
        batch: &'b Batch,
        out: &mut Output,
    ) -> Vec<(Tuple<'b>, bool)> {
        let mut tuples: Vec<_> = batch
            .iter()
            .map(|tuple| (tuple, self.partitions.find_partition_key(tuple).is_some()))
            .collect();
        loop {
            let mut errors = BTreeMap::new();
            let stored = tuples.iter().filter(|(_, is_stored)| *is_stored).map(|(tuple, _)| *tuple);
            self.evaluator.evaluate_batch(stored, &mut |index, error| {
                _ = errors.entry(index).or_insert(error)
            });
            if errors.is_empty() {
                return tuples;
            }
            let stored = tuples.iter_mut().filter(|(_, is_stored)| *is_stored);
            for (index, (tuple, is_stored)) in stored.enumerate() {
                if let Some(BadTuple(reason)) = errors.get(&index) {
                    out.reject_input(reason, input, *tuple);
                    *is_stored = false;
                }
            }
        }
    }
}

impl ChangelogAggregate {
    pub fn new(context: TaskContext<'_>, settings: &spec::Aggregate) -> Result<Self> {
        let bolt = context.component();
        let mut inputs = Vec::new();
        for (index, stream) in context.inputs().enumerate() {
            let key = stream.get_row_key().unwrap_or_default();
            inputs.push(InputReader {
                evaluator: ArgumentEvaluator::new(settings, stream)?,
                row_key_fields: KeyFields::new(stream.find_slots(key)),
                partitions: PartitionResolver::new(context, index, stream, &settings.by),
                ttl: stream.ttl().map(Ttl::from),
            });
        }
        let functions =
            inputs.first().map(|input| input.evaluator.list_functions()).unwrap_or_default();
        Ok(ChangelogAggregate {
            key_names: settings.by.clone(),
            inputs,
            table: GroupTable::new(&functions),
            result_writer: ResultWriter::new(&functions),
            output_codec: DeleteCodec::new(&bolt.streams[0]),
            key_batch: KeyBatch::default(),
            throttle: Throttle::new(settings.every),
            next_scan_time: None,
            must_resend: is_resend_requested(context),
        })
    }

    fn emit_pending(&mut self, out: &mut Output) {
        out.set_time(None);
        self.table.drain_pending(|group| {
            let key = Tuple::new(group.key);
            let mut reasons = Vec::new();
            let is_emitted = group.row_count > 0
                && (out.rows())
                    .try_row(|row| {
                        row.encoded(group.key);
                        self.result_writer.write_results(&group, row, &mut reasons)
                    })
                    .map_err(|reason| reasons.push(reason))
                    .is_ok();
            reasons.iter().for_each(|reason| out.reject_tuple(reason, &self.key_names, key));
            if !is_emitted && let Some(codec) = &self.output_codec {
                codec.push_delete(out.rows(), key);
            }
        });
        let scanned_count = self.result_writer.take_scanned_count();
        self.next_scan_time = (scanned_count > 0)
            .then(|| Instant::now() + DELAY_PER_SCANNED_ARGUMENT * scanned_count);
    }
}

impl Operator for ChangelogAggregate {
    fn execute_batch(&mut self, input: Input<'_>, batch: &Batch, out: &mut Output) {
        let reader = &mut self.inputs[input.index];
        let tuples = reader.evaluate_batch(input, batch, out);
        for (tuple, _) in tuples.iter().filter(|(_, is_stored)| *is_stored) {
            self.key_batch.push(reader.evaluator.key_fields.key(*tuple));
        }
        self.table.resolve_batch(&mut self.key_batch);
        let mut slots = self.key_batch.slots().iter();
        let mut columns: Vec<_> =
            reader.evaluator.arguments.iter().map(|column| Values::new(column)).collect();
        let mut data = Vec::new();
        for (tuple, is_stored) in tuples {
            Row::write_identity(input.index, reader.row_key_fields.key(tuple), &mut data);
            let Some(&slot) = is_stored.then(|| slots.next()).flatten() else {
                self.table.remove_row(&data);
                continue;
            };
            let identity_length = data.len();
            let mut arguments = Writer::new(&mut data);
            for column in &mut columns {
                match column.next_encoded() {
                    Some(argument) => arguments.encoded(argument),
                    // The function has no argument.
                    None => arguments.value(Value::Null),
                }
            }
            let row = Row::new(&data, identity_length, reader.ttl.and(tuple.time()));
            self.table.upsert_row(slot as usize, row);
        }
    }

    fn flush(&mut self, out: &mut Output) -> Option<Instant> {
        if std::mem::take(&mut self.must_resend) {
            self.table.mark_all_pending();
        }
        if !self.table.has_pending_output() {
            return None;
        }
        if self.next_scan_time.is_some_and(|time| Instant::now() < time) {
            return self.next_scan_time;
        }
        self.throttle.try_acquire().or_else(|| {
            self.emit_pending(out);
            None
        })
    }

    fn finish(&mut self, out: &mut Output) {
        self.emit_pending(out);
    }

    fn process_watermark(&mut self, time: i64, _: &mut Output) {
        for (index, input) in self.inputs.iter_mut().enumerate() {
            if let Some(ttl) = &mut input.ttl {
                self.table.remove_expired(index, ttl, time);
            }
        }
    }

    fn estimate_state_size(&self) -> Option<usize> {
        Some(self.table.estimate_size())
    }

    fn save(&mut self, snapshot: &mut Snapshot) {
        self.table.save(snapshot);
    }

    fn catch_up(&mut self, context: TaskContext<'_>) {
        self.must_resend = is_resend_requested(context);
    }

    fn restore(&mut self, entry: Entry<'_>) -> Result<()> {
        self.table.restore(entry)
    }
}
