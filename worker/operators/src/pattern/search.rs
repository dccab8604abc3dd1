//! Finds the match that starts at one tuple.
//!
//! A key's tuples are listed under each step whose predicate they satisfy. So the search skips to the next
//! tuple that matters, and its cost depends on the pattern and not on the number of stored tuples.

use std::ops::Range;

use anyhow::{Context as _, Result};
use gale_state::{KeyId, MapState, MapValue};
use gale_topology::spec::{self, Contiguity};
use gale_tuple::{Tuple, Writer};

/// The part of an event is the index of its list and its sequence number.
pub(super) type EventLists = MapState<2, Event>;

/// A tuple that may become part of a match, or prevent one.
pub(super) struct Event {
    pub time: i64,
    /// The tuple as an encoded object. It is empty if no match can emit it.
    pub object: Box<[u8]>,
}

impl MapValue for Event {
    type Context = ();

    fn write(&self, (): &(), out: &mut Writer<'_>) {
        out.value(self.time);
        out.encoded(&self.object);
    }

    fn get_heap_size(&self) -> usize {
        self.object.len()
    }

    fn read((): &mut (), value: Tuple<'_>) -> Result<Self> {
        let time = value.get(0).as_int().context("a stored tuple of a `match` has no time")?;
        Ok(Event { time, object: value.around(0).2.into() })
    }
}

/// Returns the sequence number and the first event of `list` from the sequence number `start` on.
pub(super) fn find_first_event(
    lists: &EventLists,
    id: KeyId,
    list: usize,
    start: i64,
) -> Option<(i64, &Event)> {
    let mut events = lists.range(id, [list as i64, start]..=[list as i64, i64::MAX]);
    events.next().map(|([_, number], event)| (number, event))
}

/// The result of a search among the tuples so far.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Outcome {
    Matched,
    /// It is a match unless a tuple of a final `absent` step arrives by the deadline.
    AwaitsDeadline,
    /// A required step lacks tuples.
    Incomplete,
    Failed,
}

pub(super) struct Pattern {
    pub steps: Vec<spec::MatchStep>,
    pub is_strict: bool,
    pub last_required_step: usize,
}

impl Pattern {
    pub fn new(settings: &spec::Match) -> Self {
        Pattern {
            steps: settings.steps.clone(),
            is_strict: settings.contiguity == Contiguity::Strict,
            last_required_step: settings
                .steps
                .iter()
                .rposition(spec::MatchStep::is_required)
                .unwrap_or(0),
        }
    }

    /// Returns the indexes of all lists. The last has the tuples that satisfy no step, if contiguity is strict.
    pub fn get_lists(&self) -> Range<usize> {
        0..self.steps.len() + usize::from(self.is_strict)
    }

    /// Returns whether the last step is `absent`.
    fn ends_with_absence(&self) -> bool {
        self.last_required_step + 1 < self.steps.len()
    }

    /// Searches from the event of the first step with the sequence number `start`, among the events up to
    /// the time `deadline`. Replaces `taken` by the parts of the events that the steps take, in order.
    pub fn search(
        &self,
        lists: &EventLists,
        id: KeyId,
        start: i64,
        deadline: i64,
        taken: &mut Vec<[i64; 2]>,
    ) -> Outcome {
        taken.clear();
        let (mut index, mut count, mut number) = (0, 1, start);
        loop {
            taken.push([index as i64, number]);
            let step = &self.steps[index];
            let has_min_count = count >= step.get_min_count();
            let is_satisfied = has_min_count && index >= self.last_required_step;
            if is_satisfied && !self.ends_with_absence() {
                return Outcome::Matched;
            }
            // The next tuple can repeat this step, or start any step up to the next required one.
            let next_required =
                (index + 1..self.steps.len()).find(|&next| self.steps[next].is_required());
            let last_candidate =
                if has_min_count { next_required.unwrap_or(self.steps.len() - 1) } else { index };
            let candidates = index + usize::from(count == step.get_max_count())..last_candidate + 1;
            let watched =
                if self.is_strict && !is_satisfied { self.get_lists() } else { candidates.clone() };
            // A tuple that is in several lists counts for an `absent` step, or else for the furthest.
            let next = watched
                .filter_map(|list| {
                    let (number, event) = find_first_event(lists, id, list, number + 1)?;
                    let priority =
                        candidates.contains(&list).then(|| (self.steps[list].absent, list));
                    (event.time <= deadline).then_some((number, std::cmp::Reverse(priority)))
                })
                .min();
            match next.map(|(number, priority)| (number, priority.0)) {
                Some((next_number, Some((false, next_index)))) => {
                    count = if next_index == index { count + 1 } else { 1 };
                    (index, number) = (next_index, next_number);
                }
                Some(_) => return Outcome::Failed,
                None if is_satisfied => return Outcome::AwaitsDeadline,
                None => return Outcome::Incomplete,
            }
        }
    }
}
