//! The keyed state of a hosted bolt, and the requests that carry it.

use anyhow::Result;
use gale_spi::{BadTuple, Input, Output, TaskContext};
use gale_state::{
    KeyBatch, KeyMetadata, KeyedStateBackend, StateColumns, TableOptions, TableState, TimerQueue,
    retain_slots,
};
use gale_tuple::{Batch, BatchBuilder, KeyFields, Tuple, Value, Writer};

use super::Settings;
use super::session::{Completion, RequestError, Session};
use crate::protocol::{Call, Callback, Request, Table};

/// The state of each slot as one encoded value, or empty. Only the host interprets it. A stored row is
/// the state, the timer and the update time, each of which may be null.
pub(super) struct HostStates(Vec<Vec<u8>>);

impl HostStates {
    fn get_state(&self, slot: usize) -> Value<'_> {
        Tuple::new(&self.0[slot]).get(0)
    }
}

/// Replaces `encoded` by `state`, or by nothing if that is null.
fn encode_state(state: Value<'_>, encoded: &mut Vec<u8>) {
    encoded.clear();
    if !state.is_null() {
        Writer::new(encoded).value(state);
    }
}

impl StateColumns for HostStates {
    const HAS_OPTIONAL_ROWS: bool = true;

    fn resize(&mut self, row_count: usize) {
        self.0.resize_with(row_count, Vec::new);
    }

    fn retain(&mut self, keep_mask: &[bool]) {
        retain_slots(&mut self.0, keep_mask);
    }

    fn reset_row(&mut self, slot: usize) {
        self.0[slot] = Vec::new();
    }

    fn is_row_absent(&self, slot: usize) -> bool {
        self.0[slot].is_empty()
    }

    fn write_row(&self, slot: usize, metadata: KeyMetadata, out: &mut Writer<'_>) -> Result<()> {
        out.value(self.get_state(slot));
        for time in [metadata.timer, metadata.update_time] {
            out.value(time.map_or(Value::Null, Value::Time));
        }
        Ok(())
    }

    fn read_row(&mut self, slot: usize, value: Tuple<'_>) -> Result<KeyMetadata> {
        encode_state(value.get(0), &mut self.0[slot]);
        let [timer, update_time] = [1, 2].map(|index| value.get(index).as_time());
        Ok(KeyMetadata { timer, update_time, ..KeyMetadata::default() })
    }
}

/// One row of a request's keys and states.
#[derive(Clone, Copy, Default)]
struct RequestKey {
    slot: usize,
    /// The key has expired by the time of its tuple, so the host gets no state. An earlier row of the
    /// request may have the same slot.
    is_expired: bool,
    /// With a TTL, the key's update time after the request.
    update_time: Option<i64>,
}

pub(super) struct KeyedCalls {
    pub backend: KeyedStateBackend<TableState<HostStates>>,
    key_names: Vec<String>,
    /// Indexed by input.
    key_fields: Vec<KeyFields>,
    key_batch: KeyBatch,
    /// The index of each slot among the keys of the request that is being built. Otherwise all `None`.
    key_indexes: Vec<Option<u32>>,
}

fn create_backend(
    context: TaskContext<'_>,
    options: TableOptions,
) -> KeyedStateBackend<TableState<HostStates>> {
    let table = TableState::new(HostStates(Vec::new()), options);
    KeyedStateBackend::with_timers(table, TimerQueue::from_context(context))
}

impl KeyedCalls {
    pub fn new(context: TaskContext<'_>, key_names: &[String], settings: &Settings) -> Self {
        let options = TableOptions {
            ttl: settings.ttl.map(Into::into),
            has_key_timers: settings.has_timers,
            ..TableOptions::default()
        };
        let key_fields = context.inputs().map(|input| KeyFields::new(input.find_slots(key_names)));
        KeyedCalls {
            backend: create_backend(context, options),
            key_names: key_names.into(),
            key_fields: key_fields.collect(),
            key_batch: KeyBatch::default(),
            key_indexes: Vec::new(),
        }
    }

    /// Drops all keys, and returns to the progress of `context`.
    pub fn clear_state(&mut self, context: TaskContext<'_>) {
        self.backend = create_backend(context, *self.backend.state.options());
        self.key_indexes = Vec::new();
    }

    /// Returns `batch` without the tuples that are late for the TTL, which are rejected.
    pub fn reject_late_tuples(&self, input: Input<'_>, batch: &Batch, out: &mut Output) -> Batch {
        let ttl = self.backend.state.options().ttl;
        let Some(ttl) = ttl.filter(|_| out.source_watermark().is_some()) else {
            return batch.clone();
        };
        let mut on_time = BatchBuilder::default();
        for tuple in batch.iter() {
            match ttl.check_lateness(tuple, out.source_watermark()) {
                Ok(()) => on_time.push_tuple(tuple),
                Err(BadTuple(reason)) => out.reject_input(&reason, input, tuple),
            }
        }
        on_time.into()
    }

    /// Adds the states of the keys of `tuples` to `request`, and sends it.
    pub fn process_tuples(
        &mut self,
        session: &mut Session,
        mut request: Request<'_>,
        tuples: &[Tuple<'_>],
        out: &mut Output,
    ) -> Result<Completion, RequestError> {
        let table = &mut self.backend.state;
        for &tuple in tuples {
            self.key_batch.push(self.key_fields[request.input].key(tuple));
        }
        table.resolve_batch(&mut self.key_batch);
        self.key_indexes.resize(table.slot_count(), None);
        let mut keys = Vec::<RequestKey>::new();
        for (call, &slot) in request.calls.iter_mut().zip(self.key_batch.slots()) {
            let slot = slot as usize;
            let known_index = self.key_indexes[slot].map(|index| index as usize);
            let mut key = RequestKey { slot, ..RequestKey::default() };
            if let Some(ttl) = table.options().ttl {
                let previous_time = match known_index {
                    Some(index) => keys[index].update_time,
                    None => table.get_metadata(slot).update_time,
                };
                // A sweep is not enough, because its timing would decide the result.
                key.is_expired =
                    previous_time.is_some_and(|time| Some(ttl.get_expiry_time(time)) <= call.time);
                key.update_time = previous_time.max(call.time);
            }
            let index = known_index.filter(|_| !key.is_expired).unwrap_or_else(|| {
                keys.push(key);
                keys.len() - 1
            });
            keys[index].update_time = key.update_time;
            self.key_indexes[slot] = Some(index as u32);
            call.argument = index as i64;
        }
        keys.iter().for_each(|key| self.key_indexes[key.slot] = None);
        self.send_with_states(session, Callback::Process, request, &keys, out)
    }

    fn send_with_states(
        &mut self,
        session: &mut Session,
        callback: Callback,
        request: Request<'_>,
        keys: &[RequestKey],
        out: &mut Output,
    ) -> Result<Completion, RequestError> {
        let rows = self.backend.state.rows();
        let key_rows = keys.iter().map(|key| Tuple::new(rows.keys.get_key(key.slot)).values());
        let state_rows = keys.iter().map(|key| {
            let timer = self.backend.get_key_timer(key.slot).map_or(Value::Null, Value::Time);
            if key.is_expired {
                [Value::Null; 2]
            } else {
                [rows.columns.get_state(key.slot), timer]
            }
        });
        let request = Request {
            keys: Table::from_rows(self.key_names.len(), key_rows),
            states: Table::from_rows(2, state_rows),
            ..request
        };
        let request = request.encode(callback, session.watermark);
        session.send_request(&request, out, |states| {
            let mut encoded = Vec::new();
            for (key, [state, timer]) in keys.iter().zip(states) {
                let table = &mut self.backend.state;
                encode_state(*state, &mut encoded);
                if key.update_time.is_some() || encoded != table.rows().columns.0[key.slot] {
                    let stored = &mut table.update_row(key.slot, key.update_time).0[key.slot];
                    stored.clone_from(&encoded);
                    stored.shrink_to(2 * encoded.len() + 16);
                }
                if table.options().has_key_timers {
                    self.backend.set_key_timer(key.slot, timer.as_time());
                }
            }
        })
    }

    /// Makes each call for the key at its slot. The key of a call that fails is emitted on `errors`.
    fn call_keys(
        &mut self,
        session: &mut Session,
        callback: Callback,
        calls: &[(usize, Call)],
        out: &mut Output,
    ) {
        let failures = session.complete_calls(calls.len(), |session, range| {
            let create_key = |&(slot, call)| (RequestKey { slot, ..RequestKey::default() }, call);
            let (keys, calls): (Vec<_>, Vec<_>) = calls[range].iter().map(create_key).unzip();
            let request = Request { calls, ..Request::default() };
            self.send_with_states(session, callback, request, &keys, out)
        });
        for (index, reason) in failures {
            let (slot, call) = calls[index];
            out.set_time(call.time);
            let key = Tuple::new(self.backend.state.rows().keys.get_key(slot));
            out.reject_tuple(&reason, &self.key_names, key);
        }
    }

    /// Fires the timers that are due, including those that they set, and then drops the expired keys.
    pub fn process_watermark(&mut self, session: &mut Session, watermark: i64, out: &mut Output) {
        let previous_watermark = self.backend.timers.watermark();
        let is_end = watermark == i64::MAX;
        while let due_timers @ [_, ..] = &self.backend.take_due_key_timers(watermark)[..] {
            let create_call = |&(time, slot): &(i64, usize)| {
                let output_time = previous_watermark.max(Some(time.saturating_sub(1)));
                (slot, Call { time: output_time, argument: time })
            };
            let calls: Vec<_> = due_timers.iter().map(create_call).collect();
            self.call_keys(session, Callback::Timer, &calls, out);
            // The loop ends because each key's timer only moves forward, and not past the input's end.
            for &(time, slot) in due_timers {
                let timer = self.backend.get_key_timer(slot).filter(|&next| next > time && !is_end);
                self.backend.set_key_timer(slot, timer);
            }
        }
        if let Some(ttl) = self.backend.state.options().ttl.filter(|_| !is_end) {
            self.backend.state.remove_expired(ttl.get_settled_time(watermark), |_| {});
        }
    }

    /// Calls `callback` for each key that has a state. After [`Callback::Finish`] the state is dropped, so
    /// that a later run does not emit it again.
    pub fn notify_keys(&mut self, session: &mut Session, callback: Callback, out: &mut Output) {
        if !session.implements(callback) {
            return;
        }
        let table = &self.backend.state;
        let slots =
            (0..table.slot_count()).filter(|&slot| !table.rows().columns.is_row_absent(slot));
        let calls: Vec<_> = slots.map(|slot| (slot, Call::default())).collect();
        self.call_keys(session, callback, &calls, out);
        if callback == Callback::Finish {
            for (slot, _) in calls {
                self.backend.state.reset_row(slot);
                self.backend.set_key_timer(slot, None);
            }
        }
    }
}
