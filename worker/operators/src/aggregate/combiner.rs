//! The pre-aggregation phase of an aggregate, which runs in each upstream task.

use std::collections::BTreeMap;

use anyhow::Result;
use gale_spi::{BadTuple, Input, Instant, Operator, Origin, Output, TaskContext};
use gale_state::{KeyBatch, Ttl};
use gale_topology::graph::{FunctionKind, Stream};
use gale_topology::spec;
use gale_tuple::{Batch, BatchBuilder, Tuple, Value};

use super::accumulators::{AccumulatorTable, Accumulators, describe_conflict};
use super::arguments::ArgumentEvaluator;
use super::functions::Column;
use super::pane_keys::PaneKeyEncoder;
use super::partial_row::{write_bad_tuple, write_time_range};
use crate::window::describe_partly_late;

/// The combiner sends its partials once its keys and retained arguments reach this many bytes.
const MAX_BUFFER_BYTES: usize = 6 << 20;

/// When combining proves ineffective, it is bypassed for this many times the number of tuples that
/// the measurement took.
const BYPASS_FACTOR: usize = 16;

pub(crate) struct Combiner {
    key_field_count: usize,
    evaluator: ArgumentEvaluator,
    key_batch: KeyBatch,
    /// With a window, each key here ends with its pane.
    table: AccumulatorTable,
    pane_encoder: Option<PaneKeyEncoder>,
    /// With a `ttl`, each key here ends with the number of the interval of that length that contains
    /// its event times. So a key cannot expire between two tuples that are combined.
    ttl: Option<Ttl>,
    /// With a `ttl`, the first and last event time of each slot.
    time_ranges: Vec<Option<[i64; 2]>>,
    buffered_tuple_count: usize,
    buffered_argument_bytes: usize,
    /// The number of tuples for which the combiner still sends after every batch.
    bypass_tuple_count: usize,
    adaptive_columns: Vec<AdaptiveColumn>,
}

struct Evaluation {
    /// The errors by tuple index.
    errors: BTreeMap<usize, BadTuple>,
    has_partly_late: bool,
}

/// A column whose function has a cheaper fallback for arguments that rarely repeat.
struct AdaptiveColumn {
    index: usize,
    function: FunctionKind,
    fallback: FunctionKind,
    /// The number of tuples for which the column still uses `fallback`.
    fallback_tuple_count: usize,
}

impl AdaptiveColumn {
    /// Replaces `column`, which has combined `tuple_count` tuples, by an empty one for the next tuples.
    fn reset_column(&mut self, column: &mut Column, tuple_count: usize) {
        self.fallback_tuple_count = match self.fallback_tuple_count {
            0 if 5 * column.sum_lengths() > 4 * tuple_count => BYPASS_FACTOR * tuple_count,
            remaining => remaining.saturating_sub(tuple_count),
        };
        let uses_fallback = self.fallback_tuple_count > 0;
        *column = Column::new(if uses_fallback { self.fallback } else { self.function });
    }
}

impl Combiner {
    pub fn new(bolt: TaskContext<'_>, settings: &spec::Aggregate, input: &Stream) -> Result<Self> {
        let evaluator = ArgumentEvaluator::new(settings, input)?.with_order_of(bolt);
        let functions = evaluator.list_functions();
        let accumulators = Accumulators::new(&functions);
        let adaptive_columns = (functions.iter().enumerate())
            .filter_map(|(index, &function)| {
                let fallback = accumulators.columns[index].get_combiner_fallback()?;
                Some(AdaptiveColumn { index, function, fallback, fallback_tuple_count: 0 })
            })
            .collect();
        let window = settings.window.as_ref();
        Ok(Combiner {
            key_field_count: settings.by.len(),
            evaluator,
            key_batch: KeyBatch::default(),
            table: AccumulatorTable::new(accumulators),
            pane_encoder: window.map(|window| PaneKeyEncoder::new(bolt, window)).transpose()?,
            ttl: settings.ttl.map(Ttl::from),
            time_ranges: Vec::new(),
            buffered_tuple_count: 0,
            buffered_argument_bytes: 0,
            bypass_tuple_count: 0,
            adaptive_columns,
        })
    }

    /// Evaluates the keys and arguments of `batch`. They are valid only if there are no errors.
    fn evaluate_batch(&mut self, batch: &Batch, source_watermark: Option<i64>) -> Evaluation {
        let mut errors = BTreeMap::new();
        let mut on_error = |index, error| _ = errors.entry(index).or_insert(error);
        let mut has_partly_late = false;
        let key_fields = &mut self.evaluator.key_fields;
        self.key_batch.clear();
        if let Some(encoder) = &mut self.pane_encoder {
            let closed_until = encoder.get_closed_until(source_watermark);
            let keys = &mut self.key_batch;
            has_partly_late =
                encoder.push_keys(key_fields, batch.iter(), closed_until, keys, &mut on_error);
        } else if let Some(ttl) = self.ttl {
            for (index, tuple) in batch.iter().enumerate() {
                if let Err(error) = ttl.check_lateness(tuple, source_watermark) {
                    on_error(index, error);
                }
                let interval =
                    tuple.time().map_or(i64::MIN, |time| time.div_euclid(ttl.duration()));
                self.key_batch.push_concatenated(key_fields.key(tuple), &interval.to_le_bytes());
            }
        } else if self.key_field_count > 0 {
            self.key_batch.push_keys(key_fields, batch);
        }
        self.evaluator.evaluate_batch(batch.iter(), &mut on_error);
        Evaluation { errors, has_partly_late }
    }

    fn add_batch(&mut self, input: Input<'_>, batch: &Batch, out: &mut Output) {
        let Evaluation { errors, has_partly_late } =
            self.evaluate_batch(batch, out.source_watermark());
        if !errors.is_empty() {
            let mut valid_tuples = BatchBuilder::default();
            for (index, tuple) in batch.iter().enumerate() {
                match errors.get(&index) {
                    Some(BadTuple(reason)) => self.reject(reason, input, tuple, out),
                    None => valid_tuples.push_tuple(tuple),
                }
            }
            self.add_batch(input, &valid_tuples.into(), out);
        } else if has_partly_late {
            self.add_partly_late_batch(input, batch, out);
        } else {
            self.accumulate_batch(input, batch, out);
        }
    }

    /// Sends the tuples that are in both closed and open windows apart, since the aggregate may not have
    /// closed the former yet.
    #[cold]
    fn add_partly_late_batch(&mut self, input: Input<'_>, batch: &Batch, out: &mut Output) {
        let Some(encoder) = &mut self.pane_encoder else { return };
        let closed_until = encoder.get_closed_until(out.source_watermark());
        let (mut on_time, mut partly_late) = (BatchBuilder::default(), BatchBuilder::default());
        for tuple in batch.iter() {
            match tuple.time().filter(|&time| encoder.is_partly_late(time, closed_until)) {
                Some(time) => {
                    let reason = describe_partly_late(time);
                    let origin = Origin::NotReplayable;
                    write_bad_tuple(self.key_field_count, &reason, origin, input, tuple, out);
                    partly_late.push_tuple(tuple);
                }
                None => on_time.push_tuple(tuple),
            }
        }
        let (on_time, partly_late) = (Batch::from(on_time), Batch::from(partly_late));
        self.evaluate_batch(&on_time, out.source_watermark());
        self.accumulate_batch(input, &on_time, out);

        let empty = AccumulatorTable::new(Accumulators::new(&self.evaluator.list_functions()));
        let on_time_table = std::mem::replace(&mut self.table, empty);
        self.evaluate_batch(&partly_late, out.source_watermark());
        self.accumulate_batch(input, &partly_late, out);
        self.write_partials(closed_until, out);
        self.table = on_time_table;
    }

    /// Adds `batch`, which has just been evaluated without errors, to the table.
    fn accumulate_batch(&mut self, input: Input<'_>, batch: &Batch, out: &mut Output) {
        if self.key_field_count > 0 || self.pane_encoder.is_some() || self.ttl.is_some() {
            self.table.resolve_batch(&mut self.key_batch);
        } else {
            self.key_batch.resolve_to_first_slot(batch.len());
            if !batch.is_empty() {
                self.table.resolve_key(&[]);
            }
        }
        let slots = self.key_batch.slots();
        let arguments = &self.evaluator.arguments;
        // These tuples have partly taken effect, so their dead letters cannot be replayed.
        let mut partial_failures = Vec::new();
        self.table.columns.add_batch(slots, arguments, |index, reason| {
            partial_failures.push((index, describe_conflict(&reason)));
        });
        if self.ttl.is_some() {
            self.time_ranges.resize(self.table.keys.len(), None);
            for (time, &slot) in batch.iter().map(|tuple| tuple.time()).zip(slots) {
                let range = &mut self.time_ranges[slot as usize];
                *range = time.map(|time| {
                    range.map_or([time; 2], |[first, last]| [first.min(time), last.max(time)])
                });
            }
        }
        if !partial_failures.is_empty() {
            let tuples: Vec<_> = batch.iter().collect();
            for (index, reason) in partial_failures {
                let tuple = tuples[index];
                write_bad_tuple(
                    self.key_field_count,
                    &reason,
                    Origin::NotReplayable,
                    input,
                    tuple,
                    out,
                );
            }
        }
        self.buffered_tuple_count += slots.len();
        if self.table.columns.has_append_only_column() {
            self.buffered_argument_bytes += arguments.iter().map(Vec::len).sum::<usize>();
        }
    }

    /// Emits one row for each key. With `closed_until`, the windows that end by that pane must omit them.
    fn write_partials(&self, closed_until: Option<i64>, out: &mut Output) {
        let interval_size = self.ttl.map_or(0, |_| size_of::<i64>());
        for slot in 0..self.table.keys.len() {
            out.rows().row(|row| {
                let key = self.table.keys.get_key(slot);
                if let Some(encoder) = &self.pane_encoder
                    && let Some((key, pane)) = encoder.split_key(key)
                {
                    row.encoded(key);
                    match closed_until {
                        Some(closed_until) => write_time_range([closed_until, pane], row),
                        None => row.value(pane),
                    }
                } else {
                    row.encoded(&key[..key.len() - interval_size]);
                    match self.time_ranges.get(slot).copied().flatten() {
                        Some(range) => write_time_range(range, row),
                        None => row.value(Value::Null),
                    }
                }
                self.table.columns.write_partials(slot, row);
            });
        }
    }

    /// Emits the partials, and clears the table.
    fn send_partials(&mut self, out: &mut Output) {
        self.write_partials(None, out);
        for adaptive in &mut self.adaptive_columns {
            let column = &mut self.table.columns.columns[adaptive.index];
            adaptive.reset_column(column, self.buffered_tuple_count);
        }
        self.table.clear();
        if let Some(encoder) = &mut self.pane_encoder {
            encoder.reset_base_pane();
        }
        self.time_ranges.clear();
        self.buffered_tuple_count = 0;
        self.buffered_argument_bytes = 0;
    }
}

impl Operator for Combiner {
    fn execute(
        &mut self,
        input: Input<'_>,
        tuple: Tuple<'_>,
        out: &mut Output,
    ) -> Result<(), BadTuple> {
        self.add_batch(input, &tuple.into(), out);
        Ok(())
    }

    fn execute_batch(&mut self, input: Input<'_>, batch: &Batch, out: &mut Output) {
        self.add_batch(input, batch, out);
        let tuple_count = self.buffered_tuple_count;
        if self.bypass_tuple_count > 0 {
            // A table of one batch stays in the cache, and still combines a hot key.
            self.bypass_tuple_count = self.bypass_tuple_count.saturating_sub(tuple_count);
            self.send_partials(out);
        } else if self.table.keys.estimate_size() + self.buffered_argument_bytes >= MAX_BUFFER_BYTES
        {
            if 4 * tuple_count < 5 * self.table.keys.len() {
                self.bypass_tuple_count = BYPASS_FACTOR * tuple_count;
            }
            self.send_partials(out);
        }
    }

    fn reject(&mut self, reason: &str, input: Input<'_>, tuple: Tuple<'_>, out: &mut Output) {
        let origin = Origin::Input { index: input.index, time: tuple.time() };
        write_bad_tuple(self.key_field_count, reason, origin, input, tuple, out);
    }

    fn process_watermark(&mut self, time: i64, out: &mut Output) {
        if let Some(encoder) = &mut self.pane_encoder {
            encoder.advance_watermark(time);
            self.send_partials(out);
        }
    }

    fn flush(&mut self, out: &mut Output) -> Option<Instant> {
        self.send_partials(out);
        None
    }
}
