//! Decides the possible matches of each key in the order of their first tuples, and emits them.

use gale_spi::Output;
use gale_state::{KeyId, TimerQueue};
use gale_topology::spec;
use gale_tuple::Value;

use super::search::{Event, EventLists, Outcome, Pattern, find_first_event};

/// A set of steps, with one bit for each.
pub(super) type StepMask = i64;

pub(super) struct Matcher {
    pub pattern: Pattern,
    within: i64,
    allows_overlap: bool,
    emits_partial: bool,
    /// The steps whose tuples can complete or prevent a match. Other tuples are stored without a search.
    deciding_steps: StepMask,
    /// The steps whose tuples are emitted.
    pub emitted_steps: StepMask,
    /// It exceeds the sequence numbers of all stored events.
    next_number: i64,
    /// The last watermark that was passed downstream. Output with an earlier time would be late there.
    pub watermark: Option<i64>,
    taken: Vec<[i64; 2]>,
}

impl Matcher {
    pub fn new(settings: &spec::Match) -> Self {
        let pattern = Pattern::new(settings);
        let steps = settings.steps.iter().enumerate();
        let absent_steps: StepMask =
            steps.map(|(index, step)| i64::from(step.absent) << index).sum();
        Matcher {
            within: settings.within.as_micros(),
            allows_overlap: settings.overlap,
            emits_partial: settings.partial,
            deciding_steps: absent_steps | 1 << pattern.last_required_step,
            emitted_steps: !absent_steps,
            next_number: 0,
            watermark: None,
            taken: Vec::new(),
            pattern,
        }
    }

    /// Records that the event at `part` is stored. One of the first step gets a timer after its deadline.
    pub fn register_event(
        &mut self,
        timers: &mut TimerQueue<KeyId>,
        id: KeyId,
        [list, number]: [i64; 2],
        time: i64,
    ) {
        self.next_number = self.next_number.max(number + 1);
        if list == 0 {
            timers.register(time + self.within + 1, id);
        }
    }

    /// Adds the next tuple of `key`, and emits the matches that it decides.
    pub fn add_tuple(
        &mut self,
        lists: &mut EventLists,
        timers: &mut TimerQueue<KeyId>,
        ClassifiedTuple { key, time, steps, object }: ClassifiedTuple<'_>,
        out: &mut Output,
    ) {
        let has_start = |id| find_first_event(lists, id, 0, 0).is_some();
        if steps & 1 == 0 && !lists.find_key(key).is_some_and(has_start) {
            return;
        }
        let list_mask = if steps == 0 { 1 << self.pattern.steps.len() } else { steps };
        let (number, mut key_id) = (self.next_number, None);
        for list in self.pattern.get_lists().filter(|list| list_mask >> list & 1 == 1) {
            let part = [list as i64, number];
            let id = lists.insert(key, part, Event { time, object: object.into() });
            self.register_event(timers, id, part, time);
            key_id = Some(id);
        }
        if let Some(id) = key_id.filter(|_| steps == 0 || steps & self.deciding_steps != 0) {
            self.decide_matches(lists, id, time, out);
        }
    }

    /// Emits or discards the possible matches of one key, up to the first that depends on tuples from
    /// `time` on. Removes the events before that one.
    pub fn decide_matches(
        &mut self,
        lists: &mut EventLists,
        id: KeyId,
        time: i64,
        out: &mut Output,
    ) {
        let mut start = 0;
        let first_retained = loop {
            let Some((number, first)) = find_first_event(lists, id, 0, start) else {
                break i64::MAX;
            };
            let deadline = first.time + self.within;
            let outcome = self.pattern.search(lists, id, number, deadline, &mut self.taken);
            if matches!(outcome, Outcome::AwaitsDeadline | Outcome::Incomplete) && time <= deadline
            {
                break number;
            }
            let is_match = matches!(outcome, Outcome::Matched | Outcome::AwaitsDeadline);
            let last_part @ [_, last_number] = self.taken[self.taken.len() - 1];
            if is_match || self.emits_partial {
                let last = lists.get(id, last_part).filter(|_| outcome == Outcome::Matched);
                let times = [first.time, last.map_or(deadline, |last| last.time)];
                self.emit_sequence(lists, id, times, is_match, out);
            }
            start = 1 + if is_match && !self.allows_overlap { last_number } else { number };
        };
        for list in self.pattern.get_lists() {
            while let Some((number, _)) = find_first_event(lists, id, list, 0)
                && number < first_retained
            {
                lists.remove(id, [list as i64, number]);
            }
        }
    }

    fn emit_sequence(
        &self,
        lists: &EventLists,
        id: KeyId,
        times: [i64; 2],
        is_match: bool,
        out: &mut Output,
    ) {
        out.set_time(Some(times[1]).max(self.watermark));
        out.rows().row(|row| {
            row.encoded(&lists.get_key(id));
            times.into_iter().for_each(|time| row.value(Value::Time(time)));
            for (step, index) in self.pattern.steps.iter().zip(0..).filter(|(step, _)| !step.absent)
            {
                let parts = self.taken.iter().filter(|[list, _]| *list == index);
                let mut events = parts.filter_map(|&part| lists.get(id, part));
                if step.get_max_count() > 1 {
                    row.list(|objects| events.for_each(|event| objects.encoded(&event.object)));
                } else if let Some(event) = events.next() {
                    row.encoded(&event.object);
                } else {
                    row.value(Value::Null);
                }
            }
            if self.emits_partial {
                row.value(is_match);
            }
        });
    }
}

/// A tuple whose predicates have been evaluated.
pub(super) struct ClassifiedTuple<'a> {
    pub key: &'a [u8],
    pub time: i64,
    /// The steps whose predicates it satisfies.
    pub steps: StepMask,
    /// See [`Event::object`].
    pub object: &'a [u8],
}
