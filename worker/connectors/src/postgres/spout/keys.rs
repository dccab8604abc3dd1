//! A set of bounded size that contains a table's keys. It does no I/O.
//!
//! A truncation names no rows, so its deletes come from this set. The delete of an absent key has no
//! effect, so the set may contain more: integers are kept as ranges, and small gaps between those are
//! closed. A table with serial keys thus needs few ranges, whatever its size.

use std::collections::{BTreeMap, BTreeSet};

use gale_tuple::{Tuple, Value, Writer};

/// Gaps are closed only above this many ranges.
const MIN_RANGE_LIMIT: usize = 1024;
const MAX_RANGE_COUNT: usize = 8192;
/// A gap of more absent keys is never closed, which bounds the number of needless deletes.
const MAX_GAP: u64 = 64;
/// The limit for the keys that are not one integer. Each checkpoint stores the whole set.
const MAX_OTHER_BYTES: usize = 256 << 10;

#[derive(Debug, Default)]
pub(super) struct KeySet {
    /// The first and the last integer of each range.
    ranges: BTreeMap<i64, i64>,
    /// The number of ranges after gaps were last closed.
    compacted_count: usize,
    others: BTreeSet<Vec<u8>>,
    other_bytes: usize,
    has_overflowed: bool,
}

fn read_integer(key: &[u8]) -> Option<i64> {
    let key = Tuple::new(key);
    if let Value::Int(integer) = key.get(0) {
        key.field(1).is_empty().then_some(integer)
    } else {
        None
    }
}

impl KeySet {
    /// Returns whether the keys have exceeded the limits, and are no longer known.
    pub fn has_overflowed(&self) -> bool {
        self.has_overflowed
    }

    pub fn insert(&mut self, key: &[u8]) {
        if self.has_overflowed {
            return;
        }
        if let Some(integer) = read_integer(key) {
            self.insert_integer(integer);
        } else if !self.others.contains(key) {
            self.others.insert(key.into());
            self.other_bytes += key.len();
        }
        self.enforce_limits();
    }

    fn insert_integer(&mut self, integer: i64) {
        match self.ranges.range_mut(..=integer).next_back() {
            Some((_, last)) if *last >= integer => {}
            Some((_, last)) if *last + 1 == integer => *last = integer,
            _ => _ = self.ranges.insert(integer, integer),
        }
    }

    pub fn remove(&mut self, key: &[u8]) {
        let Some(integer) = read_integer(key) else {
            if self.others.remove(key) {
                self.other_bytes -= key.len();
            }
            return;
        };
        if let Some((&first, &last)) = self.ranges.range(..=integer).next_back()
            && integer <= last
        {
            self.ranges.remove(&first);
            self.ranges.extend((first < integer).then(|| (first, integer - 1)));
            self.ranges.extend((integer < last).then(|| (integer + 1, last)));
            self.enforce_limits();
        }
    }

    /// Moves any key into `key`. Returns false if the set is empty.
    pub fn pop_key(&mut self, key: &mut Vec<u8>) -> bool {
        if let Some(mut range) = self.ranges.last_entry() {
            key.clear();
            Writer::new(key).value(*range.get());
            if range.get() == range.key() { _ = range.remove() } else { *range.get_mut() -= 1 }
        } else if let Some(other) = self.others.pop_first() {
            self.other_bytes -= other.len();
            *key = other;
        } else {
            return false;
        }
        true
    }

    fn enforce_limits(&mut self) {
        if self.ranges.len() > MIN_RANGE_LIMIT.max(2 * self.compacted_count) {
            self.close_gaps();
        }
        if self.compacted_count > MAX_RANGE_COUNT || self.other_bytes > MAX_OTHER_BYTES {
            *self = KeySet { has_overflowed: true, ..KeySet::default() };
        }
    }

    /// Closes the smaller half of the gaps, except those above [`MAX_GAP`].
    fn close_gaps(&mut self) {
        let bounds = self.ranges.values().zip(self.ranges.keys().skip(1));
        let mut gaps: Vec<_> = bounds.map(|(last, first)| first.abs_diff(*last) - 1).collect();
        gaps.sort_unstable();
        let max_gap = gaps[gaps.len() / 2].min(MAX_GAP);
        for (first, last) in std::mem::take(&mut self.ranges) {
            match self.ranges.last_entry() {
                Some(mut previous) if first.abs_diff(*previous.get()) - 1 <= max_gap => {
                    *previous.get_mut() = last
                }
                _ => _ = self.ranges.insert(first, last),
            }
        }
        self.compacted_count = self.ranges.len();
    }

    /// Writes one value: null after an overflow, or else a list of the ranges' bounds and the other keys.
    pub fn save(&self, out: &mut Writer<'_>) {
        if self.has_overflowed {
            return out.value(Value::Null);
        }
        out.list(|list| {
            for (&first, &last) in &self.ranges {
                list.value(first);
                list.value(last);
            }
            self.others.iter().for_each(|key| list.value(Value::Bytes(key)));
        });
    }

    pub fn restore(saved: Value<'_>) -> Self {
        let Value::List(list) = saved else {
            return KeySet { has_overflowed: true, ..KeySet::default() };
        };
        let mut keys = KeySet::default();
        let mut values = list.iter();
        while let Some(value) = values.next() {
            match value {
                Value::Int(first) => {
                    keys.ranges.extend(values.next().and_then(|last| Some((first, last.as_int()?))))
                }
                other => {
                    let key = other.as_bytes().unwrap_or_default();
                    keys.other_bytes += key.len();
                    keys.others.insert(key.into());
                }
            }
        }
        keys
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encode_key<'a>(value: impl Into<Value<'a>>) -> Vec<u8> {
        let mut key = Vec::new();
        Writer::new(&mut key).value(value);
        key
    }

    #[test]
    fn a_restored_set_contains_every_key_that_was_not_removed() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut keys, mut expected) = (KeySet::default(), BTreeSet::new());
        for _ in 0..30_000 {
            let key = match rng.u8(..20) {
                0 => encode_key(&*rng.u8(..).to_string()),
                1 => encode_key([i64::MIN, i64::MAX][rng.usize(..2)]),
                _ => encode_key(rng.i64(-20_000..20_000)),
            };
            if rng.u8(..3) == 0 {
                keys.remove(&key);
                expected.remove(&key);
            } else {
                keys.insert(&key);
                expected.insert(key);
            }
        }
        assert!(keys.ranges.len() <= 2 * MIN_RANGE_LIMIT);
        let mut saved = Vec::new();
        keys.save(&mut Writer::new(&mut saved));
        let (mut keys, mut key) = (KeySet::restore(Tuple::new(&saved).get(0)), Vec::new());
        while keys.pop_key(&mut key) {
            expected.remove(&key);
        }
        assert!(expected.is_empty());
    }

    #[test]
    fn only_sparse_integers_overflow() {
        for (step, expected) in [(1, false), (50, false), (1000, true)] {
            let mut keys = KeySet::default();
            (0..40_000_i64).for_each(|index| keys.insert(&encode_key(index * step)));
            assert_eq!(keys.has_overflowed(), expected, "step {step}");
        }
    }
}
