//! Emits the deletes of a bolt that transforms the rows of an updating stream one at a time.

use anyhow::{Context as _, Result};
use gale_expression::Expression;
use gale_spi::{Input, Operator, Output, Snapshot, TaskContext};
use gale_topology::graph::DeleteCodec;
use gale_topology::spec::Kind;
use gale_tuple::{Batch, Entry, Tuple, Value};

use super::find_field_index;
use super::row_counts::RowCounts;

/// Deletes the output rows of a key that its latest tuple has not replaced, whether that tuple is a
/// delete, is dropped, is a bad tuple, or has fewer items.
pub struct DeleteEmitter {
    input_codec: Option<DeleteCodec>,
    fields: Vec<DeleteField>,
    /// It is `None` for a bolt that emits one row for each key.
    row_counts: Option<RowCounts>,
}

/// The source of one field of an emitted delete.
enum DeleteField {
    Null,
    Copied(usize),
    Computed(Expression),
    ItemIndex,
}

impl DeleteEmitter {
    /// Returns `None` if the output of the task's bolt has no deletes.
    pub fn new(context: TaskContext<'_>) -> Result<Option<Self>> {
        let bolt = context.component();
        let output = &bolt.streams[0];
        let Some(changelog) = output.changelog.as_ref().filter(|output| output.has_deletes) else {
            return Ok(None);
        };
        // The output of a bolt with several inputs has no deletes.
        let input = context.inputs().next().context("the bolt has no input")?;
        let compile_field = |name: &String| {
            Ok(match &bolt.kind {
                _ if !changelog.determines([name]) => DeleteField::Null,
                Kind::Split(split) if split.index.as_ref() == Some(name) => DeleteField::ItemIndex,
                Kind::Map(map) if let Some(source) = map.set.get(name) => {
                    DeleteField::Computed(Expression::compile(source, &input.fields)?)
                }
                _ => DeleteField::Copied(find_field_index(input, name)?),
            })
        };
        Ok(Some(DeleteEmitter {
            input_codec: DeleteCodec::new(input),
            fields: output.fields.iter().map(compile_field).collect::<Result<_>>()?,
            row_counts: bolt
                .find_row_count_key(input)
                .map(|key| RowCounts::new(input, &key, context.plan.graph.feeds_keyed_sink(bolt))),
        }))
    }

    /// Returns whether the input `tuple` is a delete, which the bolt must not evaluate.
    #[inline]
    pub fn is_delete(&self, tuple: Tuple<'_>) -> bool {
        self.input_codec.as_ref().is_some_and(|codec| codec.is_delete(tuple))
    }

    /// Emits the deletes that follow the `row_count` rows that the bolt has emitted for `tuple`,
    /// whose event time is `time`.
    #[inline]
    pub fn emit_deletes(
        &mut self,
        tuple: Tuple<'_>,
        time: Option<i64>,
        row_count: usize,
        out: &mut Output,
    ) {
        let previous_count = self
            .row_counts
            .as_mut()
            .map_or(1, |counts| counts.replace_count(tuple, time, row_count));
        for index in row_count..previous_count {
            out.set_time(time);
            // An expression that fails on this key has failed on each of its rows, so none exists.
            _ = out.rows().try_row(|row| {
                for field in &mut self.fields {
                    match field {
                        DeleteField::Null => row.value(Value::Null),
                        DeleteField::Copied(slot) => row.encoded(tuple.field(*slot)),
                        DeleteField::Computed(expression) => row.value(expression.eval(tuple)?),
                        DeleteField::ItemIndex => row.value(index as i64),
                    }
                }
                row.value(true);
                anyhow::Ok(())
            });
        }
    }

    /// Implements [`Operator::process_watermark`].
    pub fn process_watermark(&mut self, time: i64) {
        self.row_counts.iter_mut().for_each(|counts| counts.remove_expired(time));
    }

    /// Implements [`Operator::save`].
    pub fn save(&mut self, snapshot: &mut Snapshot) {
        self.row_counts.iter_mut().for_each(|counts| counts.backend.save(snapshot));
    }

    /// Implements [`Operator::restore`].
    pub fn restore(&mut self, entry: Entry<'_>) -> Result<()> {
        let counts = self.row_counts.as_mut().context("the bolt keeps no keyed state")?;
        counts.backend.restore(entry).map(drop)
    }
}

/// Runs the stateless operator `transform` on the upserts of an updating stream.
pub(super) struct ChangelogTransform<B> {
    pub transform: B,
    pub deletes: DeleteEmitter,
}

impl<B: Operator> Operator for ChangelogTransform<B> {
    fn execute_batch(&mut self, input: Input<'_>, batch: &Batch, out: &mut Output) {
        for tuple in batch.iter() {
            let initial_count = out.rows().len();
            if !self.deletes.is_delete(tuple) {
                self.transform.execute_or_reject(input, tuple, out);
            }
            self.deletes.emit_deletes(tuple, tuple.time(), out.rows().len() - initial_count, out);
        }
    }

    fn process_watermark(&mut self, time: i64, _: &mut Output) {
        self.deletes.process_watermark(time);
    }

    fn estimate_state_size(&self) -> Option<usize> {
        Some(self.deletes.row_counts.as_ref()?.backend.estimate_size())
    }

    fn save(&mut self, snapshot: &mut Snapshot) {
        self.deletes.save(snapshot);
    }

    fn restore(&mut self, entry: Entry<'_>) -> Result<()> {
        self.deletes.restore(entry)
    }
}
