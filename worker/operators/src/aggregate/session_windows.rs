//! Session windows. Each tuple covers `gap` from its time, and overlapping intervals form one session.
//!
//! A session is stored under its key, with its start time as the part. It is retained for another `gap`
//! after it closes, since until then a late tuple of it could be mistaken for the start of a new session.
//!
//! Whether a tuple behind its source watermark is late depends on its key's other tuples before that
//! watermark. It is [deferred](super::deferred) until those have all arrived.

use std::ops::Range;

use anyhow::{Context as _, Result};
use either::Either;
use gale_spi::{BadTuple, Input, Operator, Origin, Output, Snapshot, TaskContext};
use gale_state::{KeyId, KeyedStateBackend, MapState, MapValue, TimerQueue};
use gale_topology::spec::{self, Duration};
use gale_tuple::{Entry, Tuple, Value, Values, Writer};

use super::accumulators::Accumulators;
use super::arguments::ArgumentEvaluator;
use super::deferred::{DeferredIndex, DeferredState};
use super::pool::AccumulatorPool;
use crate::window::{build_late_error, get_event_time};

#[derive(Clone, Copy)]
struct Session {
    end: i64,
    /// The slot of its accumulators, or `None` once it has closed.
    slot: Option<usize>,
}

impl MapValue for Session {
    type Context = AccumulatorPool;

    fn write(&self, pool: &AccumulatorPool, out: &mut Writer<'_>) {
        out.value(self.end);
        if let Some(slot) = self.slot {
            pool.accumulators.write_partials(slot, out);
        }
    }

    fn read(pool: &mut AccumulatorPool, value: Tuple<'_>) -> Result<Self> {
        let mut values = value.values();
        let end = values.next().and_then(|end| end.as_int());
        let end = end.context("a stored session has no end time")?;
        let slot = (!values.remaining_bytes().is_empty())
            .then(|| pool.restore_slot(values))
            .transpose()?;
        Ok(Session { end, slot })
    }
}

/// A timer has a session's key and start time. It may fire before the session ends, or after that has
/// been merged into another.
type SessionBackend =
    KeyedStateBackend<(MapState<1, Session>, DeferredState<AccumulatorPool>), (KeyId, i64)>;

pub(super) struct SessionWindowAggregate {
    gap: i64,
    evaluators: Vec<ArgumentEvaluator>,
    pool: AccumulatorPool,
    backend: SessionBackend,
    /// A deferred value is the tuple's partials, then the tuple as an object, and then its origin.
    deferred_index: DeferredIndex,
}

impl SessionWindowAggregate {
    pub fn new(
        context: TaskContext<'_>,
        settings: &spec::Aggregate,
        gap: Duration,
        accumulators: Accumulators,
    ) -> Result<Self> {
        let timers = TimerQueue::from_context(context);
        Ok(SessionWindowAggregate {
            gap: gap.as_micros(),
            evaluators: ArgumentEvaluator::create_for_inputs(context, settings)?,
            pool: AccumulatorPool::new(settings.by.clone(), accumulators),
            backend: KeyedStateBackend::with_timers(Default::default(), timers),
            deferred_index: DeferredIndex::default(),
        })
    }

    /// Closes the sessions that end at or before `watermark`.
    fn close_sessions(&mut self, watermark: i64, out: &mut Output) {
        let KeyedStateBackend { state: (sessions, _), timers } = &mut self.backend;
        while let Some((_, (id, start))) = timers.pop_due(watermark) {
            let Some(&Session { end, slot }) = sessions.get(id, [start]) else { continue };
            if let Some(slot) = slot.filter(|_| end <= watermark) {
                out.set_time(Some(end - 1));
                let bounds = [start, end].map(Value::Time);
                self.pool.emit_window(&sessions.get_key(id), bounds, slot, out);
                self.pool.release_slot(slot);
                if let Some(session) = sessions.get_mut(id, [start]) {
                    session.slot = None;
                }
            }
            match [end, end + self.gap].into_iter().find(|&due_time| due_time > watermark) {
                Some(due_time) => timers.register(due_time, (id, start)),
                None => _ = sessions.remove(id, [start]),
            }
        }
    }

    /// Adds the tuples that were deferred until `watermark` in the order of their times, or rejects them.
    fn add_deferred_tuples(&mut self, watermark: i64, out: &mut Output) {
        for (time, key, value) in
            self.deferred_index.take_earliest(&mut self.backend.state.1, watermark)
        {
            let add_partials = |pool: &mut AccumulatorPool, slot| pool.merge_partials(slot, &value);
            if let Err(BadTuple(reason)) = add_to_session(
                &mut self.backend,
                &mut self.pool,
                &key,
                time..time + self.gap,
                add_partials,
                out,
            ) && let [.., tuple, origin] = Vec::from_iter(Values::new(&value))[..]
            {
                out.reject_from(Origin::read(origin), &reason, |row| row.value(tuple));
            }
        }
    }
}

/// Merges the sessions of `key` that overlap `interval`, and calls `add` with the slot of the result.
/// Fails, and changes nothing, if a tuple with that interval is late.
fn add_to_session(
    backend: &mut SessionBackend,
    pool: &mut AccumulatorPool,
    key: &[u8],
    interval: Range<i64>,
    add: impl FnOnce(&mut AccumulatorPool, usize),
    out: &mut Output,
) -> Result<(), BadTuple> {
    let KeyedStateBackend { state: (sessions, _), timers } = backend;
    let id = sessions.find_key(key);
    let Range { start: time, mut end } = interval;
    let mut start = time;

    let overlapping: Vec<_> = (id.into_iter())
        .flat_map(|id| sessions.range(id, [i64::MIN]..=[end - 1]).rev())
        .take_while(|(_, session)| session.end > time)
        .map(|([start], session)| (start, *session))
        .collect();
    let is_inside_session = overlapping.iter().any(|(start, _)| *start <= time);
    let overlaps_closed = overlapping.iter().any(|(_, session)| session.slot.is_none());
    if overlaps_closed || (Some(end) <= timers.watermark() && !is_inside_session) {
        // With its own time, the dead letter would also be late for a window on `errors`.
        out.set_time(None);
        return Err(build_late_error(time));
    }

    for (other_start, session) in &overlapping {
        start = start.min(*other_start);
        end = end.max(session.end);
    }
    let slots = overlapping.iter().filter_map(|(_, session)| session.slot);
    // Merging into the largest accumulators bounds how often each element is copied.
    let slot = (slots.clone())
        .max_by_key(|&slot| pool.accumulators.sum_lengths(slot))
        .unwrap_or_else(|| pool.allocate_slot());
    add(pool, slot);
    for other_slot in slots.filter(|&other_slot| other_slot != slot) {
        pool.merge_slots(slot, other_slot);
        pool.release_slot(other_slot);
    }

    let merged = Session { end, slot: Some(slot) };
    let id = if let Some(id) = id
        && let Some(session) = sessions.get_mut(id, [start])
    {
        *session = merged;
        id
    } else {
        let id = sessions.insert(key, [start], merged);
        timers.register(end, (id, start));
        id
    };
    for (other_start, _) in overlapping {
        if other_start != start {
            sessions.remove(id, [other_start]);
        }
    }
    pool.report_conflicts(key, out);
    Ok(())
}

impl Operator for SessionWindowAggregate {
    fn execute(
        &mut self,
        input: Input<'_>,
        tuple: Tuple<'_>,
        out: &mut Output,
    ) -> Result<(), BadTuple> {
        let evaluator = &mut self.evaluators[input.index];
        evaluator.evaluate_tuple(tuple)?;
        let key = evaluator.key_fields.key(tuple);
        let time = get_event_time(tuple, self.backend.timers.watermark())?;
        let add_tuple =
            |pool: &mut AccumulatorPool, slot| pool.add_tuple(slot, &evaluator.arguments);
        let Some(watermark) = out.source_watermark().filter(|&watermark| time < watermark) else {
            return add_to_session(
                &mut self.backend,
                &mut self.pool,
                key,
                time..time + self.gap,
                add_tuple,
                out,
            );
        };
        let mut value = Vec::new();
        let mut writer = Writer::new(&mut value);
        self.pool.write_tuple_partials(&evaluator.arguments, &mut writer);
        writer.object(input.fields, tuple);
        Origin::Input { index: input.index, time: Some(time) }.write(&mut writer);
        self.deferred_index.defer_partials(
            &mut self.backend.state.1,
            key,
            [watermark, time],
            &value,
        );
        Ok(())
    }

    fn process_watermark(&mut self, time: i64, out: &mut Output) {
        // Until the watermark is past a source watermark, more tuples with that one may arrive.
        while let Some(earlier) =
            self.deferred_index.get_earliest_time().filter(|&earlier| earlier < time)
        {
            self.close_sessions(earlier, out);
            self.add_deferred_tuples(earlier, out);
        }
        self.close_sessions(time, out);
    }

    fn get_next_due(&self) -> Option<i64> {
        let deferred_due_time = self.deferred_index.get_earliest_time().map(|time| time + 1);
        self.backend.timers.get_next_due_time().into_iter().chain(deferred_due_time).min()
    }

    fn estimate_state_size(&self) -> Option<usize> {
        Some(self.backend.estimate_size() + self.pool.estimate_size())
    }

    fn save(&mut self, snapshot: &mut Snapshot) {
        self.backend.save_with(&self.pool, snapshot);
    }

    fn restore(&mut self, entry: Entry<'_>) -> Result<()> {
        match self.backend.restore_with(&mut self.pool, entry)? {
            Either::Left(Some((id, [start]))) => {
                if let Some(session) = self.backend.state.0.get(id, [start]) {
                    self.backend.timers.register(session.end, (id, start));
                }
            }
            Either::Right(Some((id, part))) => self.deferred_index.insert(id, part),
            Either::Left(None) | Either::Right(None) => {}
        }
        Ok(())
    }
}
