//! The `dedupe` bolt. It decides on each tuple as that arrives, so it delays none.

use anyhow::Result;
use gale_spi::{
    BadTuple, EntrySchedule, Input, Operator, Output, Snapshot, StateLayout, TaskContext,
};
use gale_state::{
    KeyBatch, KeyMetadata, KeyedStateBackend, StateColumns, TableOptions, TableState, TimelineState,
};
use gale_topology::spec;
use gale_tuple::{Batch, Entry, KeyFields, Tuple, Value, Writer};

use crate::layout::create_layout;
use crate::window::get_event_time;

/// See [`TimedDedupe`].
const RETENTION_FACTOR: i64 = 2;

/// Creates one task of the `dedupe` bolt with these `settings`.
pub(crate) fn create(context: TaskContext<'_>, settings: &spec::Dedupe) -> Box<dyn Operator> {
    let key_fields = context.inputs().map(|input| KeyFields::new(input.find_slots(&settings.by)));
    match settings.within.map(spec::Duration::as_micros) {
        None => Box::new(UnboundedDedupe {
            key_fields: key_fields.collect(),
            key_batch: KeyBatch::default(),
            backend: KeyedStateBackend::new(TableState::new(NoColumns, TableOptions::default())),
        }),
        Some(within) => Box::new(TimedDedupe {
            key_fields: key_fields.collect(),
            within,
            backend: KeyedStateBackend::new(TimelineState::new(1, within, context.items())),
        }),
    }
}

pub(crate) fn describe_layout(context: TaskContext<'_>, settings: &spec::Dedupe) -> StateLayout {
    let within = settings.within.map(spec::Duration::as_micros);
    create_layout(context, &settings.by, move |entry| {
        let times = TimelineState::read_address(entry).zip(within);
        let expiry_time = times.map(|((_, time), within)| time + RETENTION_FACTOR * within + 1);
        EntrySchedule { expiry_time, ..EntrySchedule::default() }
    })
}

/// The columns of a table that is only a set of keys.
struct NoColumns;

impl StateColumns for NoColumns {
    fn resize(&mut self, _: usize) {}

    fn retain(&mut self, _: &[bool]) {}

    fn reset_row(&mut self, _: usize) {}

    fn estimate_size(&self, _: usize) -> usize {
        0
    }

    /// An entry with no value would be a removal.
    fn write_row(&self, _: usize, _: KeyMetadata, out: &mut Writer<'_>) -> Result<()> {
        out.value(true);
        Ok(())
    }

    fn read_row(&mut self, _: usize, _: Tuple<'_>) -> Result<KeyMetadata> {
        Ok(KeyMetadata::default())
    }
}

/// Emits each key once.
struct UnboundedDedupe {
    /// Indexed by input.
    key_fields: Vec<KeyFields>,
    key_batch: KeyBatch,
    backend: KeyedStateBackend<TableState<NoColumns>>,
}

impl Operator for UnboundedDedupe {
    fn execute_batch(&mut self, input: Input<'_>, batch: &Batch, out: &mut Output) {
        let table = &mut self.backend.state;
        // New keys get consecutive slots, in the order of their first tuples.
        let mut next_new_slot = table.slot_count();
        self.key_batch.push_keys(&mut self.key_fields[input.index], batch);
        table.resolve_batch(&mut self.key_batch);
        for (tuple, &slot) in batch.iter().zip(self.key_batch.slots()) {
            if slot as usize == next_new_slot {
                table.update_row(next_new_slot, None);
                out.rows().push_tuple(tuple);
                next_new_slot += 1;
            }
        }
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

/// Emits a tuple unless an emitted one of its key is less than `within` before or after it.
///
/// A producer's retry can be far behind the watermark. So a tuple is accepted up to `within` behind it,
/// and the times of emitted tuples are retained for twice as long.
struct TimedDedupe {
    /// Indexed by input.
    key_fields: Vec<KeyFields>,
    within: i64,
    backend: KeyedStateBackend<TimelineState>,
}

impl TimedDedupe {
    fn get_expired_until(&self, watermark: i64) -> i64 {
        watermark.saturating_sub(RETENTION_FACTOR * self.within)
    }
}

impl Operator for TimedDedupe {
    fn execute(
        &mut self,
        input: Input<'_>,
        tuple: Tuple<'_>,
        out: &mut Output,
    ) -> Result<(), BadTuple> {
        let watermark = self.backend.state.watermark();
        let time = get_event_time(tuple, watermark)?;
        if Some(time + self.within) < out.source_watermark() {
            out.set_time(None);
            return Err(format!(
                "the tuple is late: its duplicates around {} may have expired; increase `within` or `eventTime.lag` to accept later tuples, or replay it to emit it",
                Value::Time(time)
            )
            .into());
        }
        let has_expired =
            watermark.is_some_and(|watermark| time < self.get_expired_until(watermark));
        let (emitted, key) = (&mut self.backend.state, self.key_fields[input.index].key(tuple));
        let mut is_duplicate = false;
        emitted.visit_range(0, key, time - self.within + 1..=time + self.within - 1, |_, _| {
            is_duplicate = true;
            false
        });
        if !is_duplicate {
            out.rows().push_tuple(tuple);
            if !has_expired {
                emitted.insert(0, key, time, |value| value.value(true));
            }
        }
        Ok(())
    }

    fn process_watermark(&mut self, time: i64, _: &mut Output) {
        let expired_until = self.get_expired_until(time);
        self.backend.state.advance_to(time, expired_until);
    }

    fn estimate_state_size(&self) -> Option<usize> {
        Some(self.backend.estimate_size())
    }

    fn save(&mut self, snapshot: &mut Snapshot) {
        self.backend.save(snapshot);
    }

    fn restore(&mut self, entry: Entry<'_>) -> Result<()> {
        self.backend.restore(entry).map(drop)
    }
}
