//! Runs a [`KeyedBolt`] on the keyed state backend.

use anyhow::{Context as _, Result, anyhow};
use gale_spi::{
    BadTuple, EntrySchedule, Input, Key, KeyedBolt, Operator, Output, Snapshot, StateLayout,
    TaskContext,
};
use gale_state::{
    KeyBatch, KeyMetadata, KeyedStateBackend, StateColumns, TableOptions, TableState, TimerQueue,
    Ttl, retain_slots,
};
use gale_tuple::{Batch, Entry, KeyFields, Tuple, Value, Writer};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::time_slice::TimeSlice;
use crate::layout::{create_layout, schedule_settled_removal};

/// Creates the operator that runs `bolt` with one state for each value of its `custom.key`.
pub fn create_keyed_operator<B: KeyedBolt + 'static>(
    context: TaskContext<'_>,
    bolt: B,
) -> Result<Box<dyn Operator>> {
    let settings = super::get_settings(context)?;
    let key_names = settings.key.clone().unwrap_or_default();
    let key_fields =
        context.inputs().map(|input| KeyFields::new(input.find_slots(&key_names))).collect();
    let backend = create_backend(context, settings.timers.is_some());
    Ok(Box::new(KeyedOperator {
        bolt,
        key_names,
        key_fields,
        key_batch: KeyBatch::default(),
        backend,
        default_state: B::State::default(),
    }))
}

fn create_backend<S: Serialize + DeserializeOwned>(
    context: TaskContext<'_>,
    has_key_timers: bool,
) -> KeyedStateBackend<TableState<UserStates<S>>> {
    let options = TableOptions { has_key_timers, ..TableOptions::default() };
    let table = TableState::new(UserStates(Vec::new()), options);
    if has_key_timers {
        KeyedStateBackend::with_timers(table, TimerQueue::from_context(context))
    } else {
        KeyedStateBackend::new(table)
    }
}

/// Describes the state of a keyed bolt in Rust or in a host. Its stored row is the state and the timer,
/// and with a `ttl` the update time.
pub(crate) fn describe_keyed_layout(
    context: TaskContext<'_>,
    key: &[String],
    ttl: Option<Ttl>,
) -> StateLayout {
    let layout = create_layout(context, key, move |entry| {
        let removal = schedule_settled_removal(ttl, entry.value.get(2));
        match entry.value.get(1).as_time() {
            Some(timer) if removal.due_time.is_none_or(|time| timer <= time) => {
                EntrySchedule::fire_at(Some(timer))
            }
            _ => removal,
        }
    });
    StateLayout { finishes_all_keys: true, ..layout }
}

/// The state of each slot. A stored row is the state as MessagePack or null, then the timer or null.
struct UserStates<S>(Vec<Option<S>>);

impl<S: Serialize + DeserializeOwned> StateColumns for UserStates<S> {
    const HAS_OPTIONAL_ROWS: bool = true;

    fn resize(&mut self, row_count: usize) {
        self.0.resize_with(row_count, || None);
    }

    fn retain(&mut self, keep_mask: &[bool]) {
        retain_slots(&mut self.0, keep_mask);
    }

    fn reset_row(&mut self, slot: usize) {
        self.0[slot] = None;
    }

    fn is_row_absent(&self, slot: usize) -> bool {
        self.0[slot].is_none()
    }

    fn write_row(&self, slot: usize, metadata: KeyMetadata, out: &mut Writer<'_>) -> Result<()> {
        let mut result = Ok(());
        match &self.0[slot] {
            Some(state) => out.bytes(|bytes| result = rmp_serde::encode::write_named(bytes, state)),
            None => out.value(Value::Null),
        }
        out.value(metadata.timer.map_or(Value::Null, Value::Time));
        result.context("a key's state cannot be serialized")
    }

    fn read_row(&mut self, slot: usize, value: Tuple<'_>) -> Result<KeyMetadata> {
        let state = value.get(0).as_bytes().map(rmp_serde::from_slice).transpose();
        self.0[slot] = state.map_err(|error| {
            anyhow!(
                "a stored state cannot be deserialized as `{}` ({error}); revert the change to the bolt's state type, or set a new `stateVersion`",
                std::any::type_name::<S>()
            )
        })?;
        Ok(KeyMetadata { timer: value.get(1).as_time(), ..KeyMetadata::default() })
    }
}

struct KeyedOperator<B: KeyedBolt> {
    bolt: B,
    key_names: Vec<String>,
    /// Indexed by input.
    key_fields: Vec<KeyFields>,
    key_batch: KeyBatch,
    backend: KeyedStateBackend<TableState<UserStates<B::State>>>,
    default_state: B::State,
}

impl<B: KeyedBolt> KeyedOperator<B> {
    /// Runs `callback` for the key at `slot`, and applies its changes only if it succeeds.
    #[inline]
    fn invoke_callback(
        &mut self,
        slot: usize,
        time: Option<i64>,
        out: &mut Output,
        callback: impl Fn(&mut B, &mut Key<'_, B::State>, &mut Output) -> Result<(), BadTuple>,
    ) -> Result<(), BadTuple> {
        let table = &self.backend.state;
        let fields = Tuple::new(table.rows().keys.get_key(slot));
        let state = table.rows().columns.0[slot].as_ref();
        let timer = self.backend.get_key_timer(slot);
        let mut new_timer = None;
        let mut state_change = None;
        out.attempt(time, |out| {
            let mut key = Key::new(fields, state, timer, &self.default_state);
            callback(&mut self.bolt, &mut key, out)?;
            if key.timer.is_some() && !table.options().has_key_timers {
                return Err("the bolt has set a timer, which requires `custom.timers`".into());
            }
            new_timer = key.timer;
            state_change = key.into_change();
            // At the checkpoint the call could no longer be undone. This check allocates nothing.
            if let Some(Some(state)) = &state_change {
                rmp_serde::encode::write_named(&mut std::io::sink(), state)
                    .map_err(|error| format!("the key's state cannot be serialized: {error}"))?;
            }
            Ok(())
        })?;
        if let Some(new_state) = state_change {
            self.backend.state.update_row(slot, time).0[slot] = new_state;
        }
        if new_timer != timer {
            self.backend.set_key_timer(slot, new_timer);
        }
        Ok(())
    }

    /// Runs a callback that has no input tuple. If it fails, the key is emitted on `errors`.
    fn invoke_without_input(
        &mut self,
        slot: usize,
        time: Option<i64>,
        out: &mut Output,
        callback: impl Fn(&mut B, &mut Key<'_, B::State>, &mut Output) -> Result<(), BadTuple>,
    ) {
        if let Err(BadTuple(reason)) = self.invoke_callback(slot, time, out, callback) {
            let key = Tuple::new(self.backend.state.rows().keys.get_key(slot));
            out.reject_tuple(&reason, &self.key_names, key);
        }
    }

    /// Stops before the first index for which `should_stop` is true, and returns that.
    fn execute_tuples(
        &mut self,
        input: Input<'_>,
        batch: &Batch,
        out: &mut Output,
        mut should_stop: impl FnMut(usize) -> bool,
    ) -> Option<usize> {
        let mut stop_index = None;
        let mut key_batch = std::mem::take(&mut self.key_batch);
        key_batch.push_keys(&mut self.key_fields[input.index], batch);
        self.backend.state.resolve_batch(&mut key_batch);
        for (index, (tuple, &slot)) in batch.iter().zip(key_batch.slots()).enumerate() {
            if should_stop(index) {
                stop_index = Some(index);
                break;
            }
            let result =
                self.invoke_callback(slot as usize, tuple.time(), out, |bolt, key, out| {
                    bolt.execute(key, input, tuple, out)
                });
            if let Err(BadTuple(reason)) = result {
                out.report_failure(&reason, input, tuple);
            }
        }
        self.key_batch = key_batch;
        stop_index
    }

    /// Runs `callback` for each key that has a state.
    fn invoke_for_each_key(
        &mut self,
        out: &mut Output,
        callback: impl Fn(&mut B, &mut Key<'_, B::State>, &mut Output) -> Result<(), BadTuple>,
    ) {
        for slot in 0..self.backend.state.slot_count() {
            if !self.backend.state.rows().columns.is_row_absent(slot) {
                self.invoke_without_input(slot, None, out, &callback);
            }
        }
    }
}

impl<B: KeyedBolt> Operator for KeyedOperator<B> {
    fn execute(
        &mut self,
        input: Input<'_>,
        tuple: Tuple<'_>,
        out: &mut Output,
    ) -> Result<(), BadTuple> {
        self.execute_tuples(input, &tuple.into(), out, |_| false);
        Ok(())
    }

    fn execute_batch(&mut self, input: Input<'_>, batch: &Batch, out: &mut Output) {
        self.execute_tuples(input, batch, out, |_| false);
    }

    fn execute_slice(
        &mut self,
        input: Input<'_>,
        batch: &Batch,
        out: &mut Output,
    ) -> Option<usize> {
        let mut slice = TimeSlice::begin();
        self.execute_tuples(input, batch, out, |index| slice.has_ended_before(index))
    }

    fn process_watermark(&mut self, watermark: i64, out: &mut Output) {
        let previous_watermark = self.backend.timers.watermark();
        // A timer that a callback sets waits for the next watermark, which rules out an infinite loop.
        for (time, slot) in self.backend.take_due_key_timers(watermark) {
            let output_time = previous_watermark.max(Some(time.saturating_sub(1)));
            self.invoke_without_input(slot, output_time, out, |bolt, key, out| {
                bolt.timer(key, time, out)
            });
        }
    }

    fn tick(&mut self, out: &mut Output) {
        self.invoke_for_each_key(out, B::tick);
    }

    fn finish(&mut self, out: &mut Output) {
        self.process_watermark(i64::MAX, out);
        self.invoke_for_each_key(out, |bolt, key, out| bolt.finish(key, out).map(|()| key.clear()));
    }

    fn estimate_state_size(&self) -> Option<usize> {
        Some(self.backend.estimate_size())
    }

    fn save(&mut self, snapshot: &mut Snapshot) {
        self.backend.save(snapshot);
    }

    fn clear_keyed_state(&mut self, context: TaskContext<'_>) -> Result<Option<Vec<Vec<u8>>>> {
        self.backend = create_backend(context, self.backend.state.options().has_key_timers);
        Ok(Some(Vec::new()))
    }

    fn restore(&mut self, entry: Entry<'_>) -> Result<()> {
        self.backend.restore(entry)
    }
}
