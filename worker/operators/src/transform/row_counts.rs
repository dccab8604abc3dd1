//! The number of rows that a bolt has emitted for each key of an updating stream.

use anyhow::{Context as _, Result};
use gale_spi::{StateLayout, TaskContext};
use gale_state::{ExpiringValue, KeyedStateBackend, MapState, MapValue, Ttl};
use gale_topology::graph::Stream;
use gale_tuple::{KeyFields, Tuple, Value, Writer};

use crate::layout::{create_layout, schedule_settled_removal};

/// The microseconds of event time between sweeps for closed windows.
const WINDOW_SWEEP_INTERVAL: i64 = 1_000_000;

/// An entry's part is the start of its window, or else 0.
pub(super) struct RowCounts {
    key_fields: KeyFields,
    window_slot: Option<usize>,
    /// The time after which the input has no further update of a row.
    ttl: Option<Ttl>,
    /// The count of a key that has no entry. It is 1 if a keyed sink may still have the row of an
    /// expired key. A key without rows then has an entry too, so that it is deleted only once.
    default_count: usize,
    pub backend: KeyedStateBackend<MapState<1, RowCount>>,
}

#[derive(PartialEq)]
pub(super) struct RowCount {
    count: usize,
    update_time: Option<i64>,
}

pub(crate) fn describe_layout(context: TaskContext<'_>) -> Option<StateLayout> {
    let input = context.inputs().next()?;
    let (key, ttl) = (context.component().find_row_count_key(input)?, find_ttl(input));
    Some(create_layout(context, &key, move |entry| {
        schedule_settled_removal(ttl, entry.value.get(1))
    }))
}

fn find_ttl(input: &Stream) -> Option<Ttl> {
    // Each result of a window has the window's last microsecond as its time.
    let window_ttl = input.find_window_key_slot().map(|_| Ttl::new(1, WINDOW_SWEEP_INTERVAL));
    input.ttl().map(Ttl::from).or(window_ttl)
}

impl RowCounts {
    /// `key` is the key of `input` without its window.
    pub fn new(input: &Stream, key: &[String], feeds_keyed_sink: bool) -> Self {
        RowCounts {
            key_fields: KeyFields::new(input.find_slots(key)),
            window_slot: input.find_window_key_slot(),
            ttl: find_ttl(input),
            default_count: usize::from(feeds_keyed_sink && input.ttl().is_some()),
            backend: KeyedStateBackend::new(MapState::default()),
        }
    }

    /// Sets the `count` of the key of `tuple`, and returns its previous count.
    pub fn replace_count(&mut self, tuple: Tuple<'_>, time: Option<i64>, count: usize) -> usize {
        let part = [self.window_slot.and_then(|slot| tuple.get(slot).as_time()).unwrap_or(0)];
        let (key, state) = (self.key_fields.key(tuple), &mut self.backend.state);
        let new = RowCount { count, update_time: self.ttl.and(time) };
        let Some((id, old)) = state.find_key(key).and_then(|id| Some((id, state.get(id, part)?)))
        else {
            if count > 0 || self.default_count > 0 {
                state.insert(key, part, new);
            }
            return self.default_count;
        };
        let previous_count = old.count;
        if count == 0 && self.default_count == 0 {
            state.remove(id, part);
        } else if *old != new
            && let Some(old) = state.get_mut(id, part)
        {
            *old = new;
        }
        previous_count
    }

    pub fn remove_expired(&mut self, watermark: i64) {
        let Some(ttl) = &mut self.ttl else { return };
        let settled_time = ttl.get_settled_time(watermark);
        for (id, part) in self.backend.state.find_expired(ttl, settled_time) {
            self.backend.state.remove(id, part);
        }
    }
}

impl MapValue for RowCount {
    type Context = ();

    fn write(&self, (): &(), out: &mut Writer<'_>) {
        out.value(self.count as i64);
        out.value(self.update_time.map_or(Value::Null, Value::Time));
    }

    fn read((): &mut (), value: Tuple<'_>) -> Result<Self> {
        let count = value.get(0).as_int().context("a stored row count is not an integer")?;
        Ok(RowCount { count: count as usize, update_time: value.get(1).as_time() })
    }
}

impl ExpiringValue for RowCount {
    fn update_time(&self) -> Option<i64> {
        self.update_time
    }

    fn set_update_time(&mut self, time: i64) {
        self.update_time = Some(time);
    }
}

#[cfg(test)]
mod tests {
    use gale_topology::graph::Changelog;
    use gale_topology::spec::Duration;

    use super::*;

    #[test]
    fn a_key_that_fails_after_expiry_is_deleted_once_and_only_for_a_keyed_sink() {
        const HOUR: i64 = 3_600_000_000;
        let key = vec!["id".to_string()];
        let ttl = Some(Duration(std::time::Duration::from_secs(60)));
        let changelog = Some(Changelog { key: key.clone(), ttl, ..Changelog::default() });
        let input = Stream { changelog, ..Stream::new("default", key.clone()) };
        let mut row = Vec::new();
        Writer::new(&mut row).value(7_i64);
        for (feeds_keyed_sink, expected) in [(true, [1, 0]), (false, [0, 0])] {
            let mut counts = RowCounts::new(&input, &key, feeds_keyed_sink);
            counts.replace_count(Tuple::new(&row), Some(0), 1);
            // The second iteration shows that the entry of a key without rows expires too.
            for time in [HOUR, 3 * HOUR] {
                counts.remove_expired(time);
                counts.remove_expired(time + HOUR);
                let time = Some(time + HOUR);
                let actual = [(); 2].map(|()| counts.replace_count(Tuple::new(&row), time, 0));
                assert_eq!(actual, expected);
            }
        }
    }
}
