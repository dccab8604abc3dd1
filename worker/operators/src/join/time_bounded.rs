//! A join with `within` or `window`.
//!
//! A pair is emitted when the second of its tuples arrives. Each tuple is buffered under its key until
//! no on-time tuple can match it.

use anyhow::{Context as _, Result};
use gale_spi::{BadTuple, Input, Operator, Output, Snapshot, TaskContext};
use gale_state::{KeyedStateBackend, TimelineState, TimerQueue, ValueId};
use gale_topology::spec::{self, JoinType};
use gale_tuple::{Entry, KeyFields, Tuple, Value, Writer};

use super::bounds::{JoinBounds, MatchRange};
use super::{LEFT, RIGHT, can_match, create_key_fields};
use crate::window::{build_late_error, describe_partly_late, get_event_time};

/// A view of a tuple in the state.
#[derive(Clone, Copy)]
struct BufferedTuple<'a> {
    /// Only an interval join sets this, since there the match may expire first.
    has_match: bool,
    object: &'a [u8],
    /// The windows that close by this time had closed when the tuple was read, so they omit it.
    omitted_until: Option<i64>,
}

impl<'a> BufferedTuple<'a> {
    #[inline]
    fn read(value: Tuple<'a>) -> Self {
        let (has_match, object, rest) = value.around(1);
        BufferedTuple {
            has_match: matches!(Tuple::new(has_match).get(0), Value::Bool(true)),
            object,
            omitted_until: Tuple::new(rest).get(0).as_int(),
        }
    }

    #[inline]
    fn write(self, out: &mut Writer<'_>) {
        out.value(self.has_match);
        out.encoded(self.object);
        if let Some(time) = self.omitted_until {
            out.value(time);
        }
    }

    fn is_in_range(self, range: &MatchRange) -> bool {
        self.omitted_until < Some(range.get_close_time())
    }
}

pub(super) struct TimeBoundedJoin {
    bounds: JoinBounds,
    is_left_join: bool,
    /// Indexed by input.
    key_fields: Vec<KeyFields>,
    /// Each input is one timeline. In a left join, each left tuple that may have no match has a timer
    /// at the close of its next range.
    backend: KeyedStateBackend<TimelineState, ValueId>,
    object_buffer: Vec<u8>,
}

impl TimeBoundedJoin {
    pub fn new(
        context: TaskContext<'_>,
        settings: &spec::Join,
        inputs: &[spec::Input],
    ) -> Result<Self> {
        let bounds = JoinBounds::new(settings)?;
        let state = TimelineState::new(2, bounds.get_length(), context.items());
        Ok(TimeBoundedJoin {
            bounds,
            is_left_join: settings.r#type == JoinType::Left,
            key_fields: create_key_fields(context, inputs),
            backend: KeyedStateBackend::with_timers(state, TimerQueue::from_context(context)),
            object_buffer: Vec::new(),
        })
    }
}

/// Emits the pairs of `arrival` from its `first_range` on. If it has a match in an interval join, returns
/// the ids of the left tuples whose first match it is.
#[inline]
fn emit_pairs(
    tuples: &TimelineState,
    bounds: &mut JoinBounds,
    arrival: Arrival<'_>,
    first_range: MatchRange,
    out: &mut Output,
) -> Option<Vec<ValueId>> {
    let Arrival { side, key, time, object } = arrival;
    let (last_close_time, is_window) = (bounds.get_last_close_time(time), first_range.is_window);
    let mut newly_matched = None;
    tuples.visit_range(
        RIGHT - side,
        key,
        *first_range.times.start()..=last_close_time - 1,
        |id, other| {
            let other = BufferedTuple::read(other);
            let (left, right) =
                if side == LEFT { (object, other.object) } else { (other.object, object) };
            let pair_time = time.max(id.time);
            if !is_window {
                first_range.emit_pair(pair_time, left, Some(right), out);
                newly_matched
                    .get_or_insert_with(Vec::new)
                    .extend((side == RIGHT && !other.has_match).then_some(id));
                return true;
            }
            // The windows of both are those of the earlier one that close after the later one.
            let mut closed_until =
                Some(pair_time).max(other.omitted_until).max(Some(*first_range.times.end()));
            while closed_until < Some(last_close_time)
                && let Some(range) = bounds.find_open_range(time.min(id.time), closed_until)
            {
                range.emit_pair(pair_time, left, Some(right), out);
                closed_until = Some(range.get_close_time());
            }
            true
        },
    );
    newly_matched
}

/// A tuple that is being joined.
#[derive(Clone, Copy)]
struct Arrival<'a> {
    side: usize,
    key: &'a [u8],
    time: i64,
    object: &'a [u8],
}

fn mark_as_matched(tuples: &mut TimelineState, id: ValueId, buffer: &mut Vec<u8>) {
    if let Some(value) = tuples.get_mut(id) {
        buffer.clear();
        BufferedTuple { has_match: true, ..BufferedTuple::read(Tuple::new(value)) }
            .write(&mut Writer::new(buffer));
        value.copy_from_slice(buffer);
    }
}

impl Operator for TimeBoundedJoin {
    fn execute(
        &mut self,
        input: Input<'_>,
        tuple: Tuple<'_>,
        out: &mut Output,
    ) -> Result<(), BadTuple> {
        let KeyedStateBackend { state: tuples, timers } = &mut self.backend;
        let side = input.index;
        let watermark = tuples.watermark().max(out.source_watermark());
        let key = self.key_fields[side].key(tuple);
        let time = get_event_time(tuple, watermark)?;
        // In an interval join, the matches of a tuple behind the watermark may have expired.
        let first_range = (self.bounds.find_open_range(time, watermark))
            .filter(|range| range.is_window || Some(time) >= watermark);
        let Some(first_range) = first_range else {
            out.set_time(None);
            return Err(build_late_error(time));
        };
        let mut omitted_until = None;
        if Some(time) < watermark
            && let Some(earliest_range) = self.bounds.find_open_range(time, None)
            && earliest_range.times != first_range.times
        {
            out.set_time(None);
            out.reject_tuple(&describe_partly_late(time), input.fields, tuple);
            omitted_until = Some(*first_range.times.end());
        }
        self.object_buffer.clear();
        Writer::new(&mut self.object_buffer).object(input.fields, tuple);
        let object = &self.object_buffer[..];
        let due_time = first_range.get_close_time();

        let arrival = Arrival { side, key, time, object };
        let newly_matched = can_match(key)
            .then(|| emit_pairs(tuples, &mut self.bounds, arrival, first_range, out))
            .flatten();
        let buffered = BufferedTuple { has_match: newly_matched.is_some(), object, omitted_until };
        let id = tuples.insert(side, key, time, |value| buffered.write(value));
        if self.is_left_join && side == LEFT && !buffered.has_match {
            timers.register(due_time, id);
        }
        for id in newly_matched.into_iter().flatten() {
            mark_as_matched(tuples, id, &mut self.object_buffer);
        }
        Ok(())
    }

    fn process_watermark(&mut self, watermark: i64, out: &mut Output) {
        let KeyedStateBackend { state: tuples, timers } = &mut self.backend;
        let previous_watermark = tuples.watermark().unwrap_or(i64::MIN);
        while let Some((due_time, id)) = timers.pop_due(watermark) {
            let Some((key, left)) = tuples.get(id) else { continue };
            let Some(range) = self.bounds.find_open_range(id.time, Some(due_time - 1)) else {
                continue;
            };
            let left = BufferedTuple::read(left);
            let mut has_match = left.has_match;
            if range.is_window && can_match(key) {
                tuples.visit_range(RIGHT, key, range.times.clone(), |_, right| {
                    has_match = BufferedTuple::read(right).is_in_range(&range);
                    !has_match
                });
            }
            if !has_match {
                range.emit_pair(previous_watermark.max(due_time - 1), left.object, None, out);
            }
            if let Some(next_range) = self.bounds.find_open_range(id.time, Some(due_time)) {
                timers.register(next_range.get_close_time(), id);
            }
        }
        tuples.advance_to(watermark, self.bounds.get_expired_until(watermark));
    }

    fn get_next_due(&self) -> Option<i64> {
        self.backend.timers.get_next_due_time()
    }

    fn finish(&mut self, out: &mut Output) {
        if let Some(time) = self.backend.state.latest_time() {
            let watermark = self.bounds.get_last_close_time(time);
            self.process_watermark(watermark, out);
        }
    }

    fn estimate_state_size(&self) -> Option<usize> {
        Some(self.backend.estimate_size())
    }

    fn save(&mut self, snapshot: &mut Snapshot) {
        self.backend.save(snapshot);
    }

    fn restore(&mut self, entry: Entry<'_>) -> Result<()> {
        let id = self.backend.restore(entry)?;
        let Some(id) = id.filter(|id| self.is_left_join && id.timeline == LEFT) else {
            return Ok(());
        };
        let closed_until =
            self.backend.state.watermark().max(BufferedTuple::read(entry.value).omitted_until);
        // If `within` has been reduced, the tuple may be overdue.
        let range = (self.bounds.find_open_range(id.time, closed_until))
            .or_else(|| self.bounds.find_open_range(id.time, None))
            .with_context(|| {
                format!("the stored tuple at {} is in no window of the join", Value::Time(id.time))
            })?;
        self.backend.timers.register(range.get_close_time(), id);
        Ok(())
    }
}
