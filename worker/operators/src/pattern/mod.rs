//! The `match` bolt.
//!
//! The predicates are evaluated as a tuple arrives, so a bad tuple has no effect and can be replayed. With
//! event time the tuple then waits in a [`ReorderBuffer`]. The [`matcher`] stores it until no match can
//! include it, which is at most `within` later.

mod matcher;
mod search;

use anyhow::Result;
use either::Either;
use gale_expression::Expression;
use gale_spi::{
    BadTuple, EntrySchedule, Input, Operator, Output, Snapshot, StateLayout, TaskContext,
};
use gale_state::{KeyId, KeyedStateBackend, TimerQueue};
use gale_topology::spec;
use gale_tuple::{Entry, KeyFields, Tuple, Value, Writer};

use self::matcher::{ClassifiedTuple, Matcher, StepMask};
use self::search::EventLists;
use crate::layout::create_layout;
use crate::window::{ReorderBuffer, check_order, describe_buffered_entry, get_event_time};

pub(crate) struct Match {
    /// Indexed by input.
    classifiers: Vec<Classifier>,
    matcher: Matcher,
    is_time_ordered: bool,
    /// A buffered value is the tuple's [`StepMask`] and its object. A timer's key may no longer have a
    /// match that is due.
    backend: KeyedStateBackend<(EventLists, ReorderBuffer), KeyId>,
    object_buffer: Vec<u8>,
}

/// The key and the predicates of the steps, compiled for one input.
struct Classifier {
    key_fields: KeyFields,
    predicates: Vec<(String, Expression)>,
}

impl Classifier {
    fn find_steps(&mut self, tuple: Tuple<'_>) -> Result<StepMask, BadTuple> {
        let mut steps = 0;
        for (index, (name, predicate)) in self.predicates.iter_mut().enumerate() {
            match predicate.eval(tuple).map_err(|error| format!("{name}: {error}"))? {
                Value::Bool(is_satisfied) => steps |= StepMask::from(is_satisfied) << index,
                other => {
                    let value = other.describe();
                    return Err(format!("{name}: `where` gave {value}, not true or false").into());
                }
            }
        }
        Ok(steps)
    }
}

pub(crate) fn describe_layout(context: TaskContext<'_>, settings: &spec::Match) -> StateLayout {
    let within = settings.within.as_micros();
    let layout = create_layout(context, &settings.by, move |entry| {
        describe_buffered_entry(entry).unwrap_or_else(|| {
            let is_first_step = entry.part.get(0).as_int() == Some(0);
            let time = entry.value.get(0).as_int().filter(|_| is_first_step);
            EntrySchedule::fire_at(time.map(|time| time + within + 1))
        })
    });
    StateLayout { finishes_all_keys: true, ..layout }
}

impl Match {
    pub fn new(context: TaskContext<'_>, settings: &spec::Match) -> Result<Self> {
        let classifiers = context.inputs().map(|input| {
            let predicates = (settings.steps.iter()).map(|step| {
                Ok((step.name.clone(), Expression::compile(&step.r#where, &input.fields)?))
            });
            let key_fields = KeyFields::new(input.find_slots(&settings.by));
            Ok(Classifier { key_fields, predicates: predicates.collect::<Result<_>>()? })
        });
        let state = (EventLists::default(), ReorderBuffer::new(context));
        Ok(Match {
            classifiers: classifiers.collect::<Result<_>>()?,
            matcher: Matcher::new(settings),
            is_time_ordered: context.plan.graph.get_sort_step(context.component()).is_some(),
            backend: KeyedStateBackend::with_timers(state, TimerQueue::from_context(context)),
            object_buffer: Vec::new(),
        })
    }

    /// Passes the buffered tuples before `watermark` to the matcher.
    fn release_tuples(&mut self, watermark: i64, out: &mut Output) {
        let KeyedStateBackend { state: (lists, buffer), timers } = &mut self.backend;
        buffer.release(watermark, |key, time, value| {
            let (steps, object) = (value.get(0).as_int().unwrap_or(0), value.around(0).2);
            self.matcher.add_tuple(
                lists,
                timers,
                ClassifiedTuple { key, time, steps, object },
                out,
            );
        });
    }
}

impl Operator for Match {
    fn execute(
        &mut self,
        input: Input<'_>,
        tuple: Tuple<'_>,
        out: &mut Output,
    ) -> Result<(), BadTuple> {
        let KeyedStateBackend { state: (lists, buffer), timers } = &mut self.backend;
        let watermark = buffer.watermark();
        let time = get_event_time(tuple, watermark)?;
        if self.is_time_ordered {
            check_order(time, watermark.max(out.source_watermark()), out)?;
        }
        let classifier = &mut self.classifiers[input.index];
        let steps = classifier.find_steps(tuple)?;
        if steps == 0 && !self.matcher.pattern.is_strict {
            return Ok(());
        }
        self.object_buffer.clear();
        if steps & self.matcher.emitted_steps != 0 {
            Writer::new(&mut self.object_buffer).object(input.fields, tuple);
        }
        let (key, object) = (classifier.key_fields.key(tuple), &self.object_buffer[..]);
        if self.is_time_ordered {
            buffer.insert(key, time, |value| {
                value.value(steps);
                value.encoded(object);
            });
        } else {
            let time = time.max(watermark.unwrap_or(time));
            self.matcher.add_tuple(
                lists,
                timers,
                ClassifiedTuple { key, time, steps, object },
                out,
            );
        }
        Ok(())
    }

    fn process_watermark(&mut self, time: i64, out: &mut Output) {
        self.release_tuples(time, out);
        let KeyedStateBackend { state: (lists, _), timers } = &mut self.backend;
        while let Some((_, id)) = timers.pop_due(time) {
            self.matcher.decide_matches(lists, id, time, out);
        }
        self.matcher.watermark = Some(time);
    }

    /// Deadlines emit at most one row for each stored tuple, so a jump need not stop at each of them.
    fn get_next_due(&self) -> Option<i64> {
        self.backend.state.1.get_next_due()
    }

    fn finish(&mut self, out: &mut Output) {
        if let Some(end_time) = self.backend.state.1.get_end_time() {
            self.release_tuples(end_time, out);
        }
        let (lists, _) = &mut self.backend.state;
        let mut ids = Vec::from_iter(lists.find_entries(|_| true).into_iter().map(|(id, _)| id));
        ids.dedup();
        for id in ids {
            self.matcher.decide_matches(lists, id, i64::MAX, out);
        }
    }

    fn estimate_state_size(&self) -> Option<usize> {
        Some(self.backend.estimate_size())
    }

    fn save(&mut self, snapshot: &mut Snapshot) {
        self.backend.save(snapshot);
    }

    fn restore(&mut self, entry: Entry<'_>) -> Result<()> {
        if let Either::Left(Some((id, part))) = self.backend.restore(entry)?
            && let Some(event) = self.backend.state.0.get(id, part)
        {
            self.matcher.register_event(&mut self.backend.timers, id, part, event.time);
        }
        Ok(())
    }
}
