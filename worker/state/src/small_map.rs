//! An ordered map for one key's entries. Most keys have one or two, and a B-tree node has capacity for eleven.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use either::Either;
use smallvec::SmallVec;

/// Beyond this length, shifting the entries of a vector costs more than a tree does.
const MAX_VECTOR_LENGTH: usize = 32;

pub(crate) enum SmallMap<K, V> {
    Vector(SmallVec<[(K, V); 1]>),
    Tree(BTreeMap<K, V>),
}

impl<K, V> Default for SmallMap<K, V> {
    fn default() -> Self {
        SmallMap::Vector(SmallVec::new())
    }
}

impl<K: Ord + Copy, V> SmallMap<K, V> {
    pub fn get(&self, key: K) -> Option<&V> {
        match self {
            SmallMap::Vector(entries) => {
                entries.iter().find(|entry| entry.0 == key).map(|entry| &entry.1)
            }
            SmallMap::Tree(entries) => entries.get(&key),
        }
    }

    pub fn get_mut(&mut self, key: K) -> Option<&mut V> {
        match self {
            SmallMap::Vector(entries) => {
                entries.iter_mut().find(|entry| entry.0 == key).map(|entry| &mut entry.1)
            }
            SmallMap::Tree(entries) => entries.get_mut(&key),
        }
    }

    pub fn range(&self, keys: RangeInclusive<K>) -> impl DoubleEndedIterator<Item = (K, &V)> {
        match self {
            SmallMap::Vector(entries) => {
                let matches = entries.iter().filter(move |(key, _)| keys.contains(key));
                Either::Left(matches.map(|(key, value)| (*key, value)))
            }
            SmallMap::Tree(entries) => {
                Either::Right(entries.range(keys).map(|(key, value)| (*key, value)))
            }
        }
    }

    /// The map must not contain `key`.
    pub fn insert(&mut self, key: K, value: V) {
        match self {
            SmallMap::Vector(entries) if entries.len() < MAX_VECTOR_LENGTH => {
                entries.insert(entries.partition_point(|entry| entry.0 < key), (key, value))
            }
            SmallMap::Vector(entries) => {
                *self = SmallMap::Tree(entries.drain(..).chain([(key, value)]).collect())
            }
            SmallMap::Tree(entries) => _ = entries.insert(key, value),
        }
    }

    pub fn remove(&mut self, key: K) -> Option<V> {
        match self {
            SmallMap::Vector(entries) => {
                Some(entries.remove(entries.iter().position(|entry| entry.0 == key)?).1)
            }
            SmallMap::Tree(entries) => entries.remove(&key),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_map_matches_btree_map_at_every_size() {
        let mut rng = fastrand::Rng::with_seed(4);
        for key_count in [2, MAX_VECTOR_LENGTH, 4 * MAX_VECTOR_LENGTH] {
            let (mut map, mut model) = (SmallMap::default(), BTreeMap::new());
            for value in 0..2000 {
                let key = rng.usize(..key_count);
                assert_eq!(map.get(key), model.get(&key));
                assert_eq!(map.get_mut(key), model.get_mut(&key));
                assert_eq!(map.remove(key), model.remove(&key));
                if rng.bool() {
                    map.insert(key, value);
                    model.insert(key, value);
                }
                let range = key / 2..=key + 3;
                let expected = model.range(range.clone()).map(|(key, value)| (*key, value));
                assert!(map.range(range).rev().eq(expected.rev()));
            }
        }
    }
}
