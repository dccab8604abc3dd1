//! State with an ordered map for each key, whose entries are inserted and removed one at a time.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::ops::{Deref, RangeInclusive};
use std::sync::Arc;

use anyhow::{Context as _, Result};
use foldhash::fast::RandomState;
use gale_spi::Snapshot;
use gale_tuple::{Entry, Tuple, Value, Writer, short};
use hashbrown::HashTable;

use crate::backend::{KeyedState, SnapshotMode};
use crate::estimate_total_size;
use crate::small_map::SmallMap;
use crate::ttl::Ttl;

/// The identifier of a key in a [`MapState`]. It may be reused once that key has no entry.
pub type KeyId = u32;

/// A value of a [`MapState`], with its stored encoding.
pub trait MapValue: Sized {
    /// Data outside the value that its encoding needs, such as a pool that it has indexes into.
    type Context;

    /// A name that starts each stored part, to separate the entries from those of another state.
    const NAMESPACE: Option<&'static str> = None;

    /// Encodes the value as at least one field.
    fn write(&self, context: &Self::Context, out: &mut Writer<'_>);

    /// Decodes what [`MapValue::write`] wrote.
    fn read(context: &mut Self::Context, value: Tuple<'_>) -> Result<Self>;

    /// Returns the bytes that the value has allocated outside its context.
    fn get_heap_size(&self) -> usize {
        0
    }

    /// Returns whether `entry` is in this type's [`MapValue::NAMESPACE`].
    fn is_in_namespace(entry: Entry<'_>) -> bool {
        Self::NAMESPACE.is_some_and(|name| entry.part.get(0).as_bytes() == Some(name.as_bytes()))
    }
}

/// A value of a [`MapState`] that a TTL applies to.
pub trait ExpiringValue {
    /// Returns the greatest event time of the value's updates.
    fn update_time(&self) -> Option<i64>;

    /// Sets the update time of a value that has none.
    fn set_update_time(&mut self, time: i64);
}

/// Keyed state that maps each key and *part* of `N` integers to a value. A key's parts are ordered.
pub struct MapState<const N: usize, V> {
    /// Each id is paired with its key's hash, so that resizing does not read the keys.
    ids: HashTable<(u32, KeyId)>,
    hasher: RandomState,
    /// Indexed by [`KeyId`].
    keys: Vec<KeyState<N, V>>,
    free_ids: Vec<KeyId>,
    entry_count: usize,
    /// A superset of the entries that are dirty.
    dirty_entries: Vec<(KeyId, [i64; N])>,
    /// The entries that have been removed, but are still stored.
    tombstones: BTreeSet<(KeyId, [i64; N])>,
}

/// An encoded key that is cheap to clone.
#[derive(Clone)]
pub struct SharedKey(KeyBytes);

/// Most keys are short, and then cost no allocation and no further cache miss.
#[derive(Clone)]
enum KeyBytes {
    Inline(u8, [u8; 16]),
    Heap(Arc<[u8]>),
}

impl SharedKey {
    #[inline]
    fn new(key: &[u8]) -> Self {
        let mut bytes = [0; 16];
        if short::copy_padded(key, &mut bytes) || key.is_empty() {
            SharedKey(KeyBytes::Inline(key.len() as u8, bytes))
        } else {
            SharedKey(KeyBytes::Heap(key.into()))
        }
    }
}

impl Deref for SharedKey {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.0 {
            KeyBytes::Inline(length, bytes) => &bytes[..usize::from(*length)],
            KeyBytes::Heap(key) => key,
        }
    }
}

/// Spreads `hash` over 64 bits, since the hash table uses both the high and the low ones.
#[inline]
pub(crate) fn widen_hash(hash: u32) -> u64 {
    u64::from(hash).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

struct KeyState<const N: usize, V> {
    key: SharedKey,
    hash: u32,
    /// The number of the key's entries and tombstones.
    reference_count: u32,
    entries: SmallMap<[i64; N], TrackedValue<V>>,
}

impl<const N: usize, V> KeyState<N, V> {
    fn new(key: &[u8], hash: u32) -> Self {
        let key = SharedKey::new(key);
        KeyState { key, hash, reference_count: 0, entries: SmallMap::default() }
    }
}

struct TrackedValue<V> {
    value: V,
    is_stored: bool,
    is_dirty: bool,
}

impl<const N: usize, V> Default for MapState<N, V> {
    fn default() -> Self {
        MapState {
            ids: HashTable::new(),
            hasher: RandomState::default(),
            keys: Vec::new(),
            free_ids: Vec::new(),
            entry_count: 0,
            dirty_entries: Vec::new(),
            tombstones: BTreeSet::new(),
        }
    }
}

impl<const N: usize, V> MapState<N, V> {
    /// Returns the id of `key`, if it has one. A key whose last entry was removed may still have one.
    pub fn find_key(&self, key: &[u8]) -> Option<KeyId> {
        self.find_hashed_key(self.hasher.hash_one(key) as u32, key)
    }

    fn find_hashed_key(&self, hash: u32, key: &[u8]) -> Option<KeyId> {
        let is_match = |&(candidate_hash, id): &_| {
            candidate_hash == hash && *self.keys[id as usize].key == *key
        };
        self.ids.find(widen_hash(hash), is_match).map(|&(_, id)| id)
    }

    /// Returns the key with the id `id`.
    pub fn get_key(&self, id: KeyId) -> SharedKey {
        self.keys[id as usize].key.clone()
    }

    /// Returns the value of one entry.
    pub fn get(&self, id: KeyId, part: [i64; N]) -> Option<&V> {
        self.keys[id as usize].entries.get(part).map(|tracked| &tracked.value)
    }

    /// Returns the value of one entry, and marks the entry as changed.
    pub fn get_mut(&mut self, id: KeyId, part: [i64; N]) -> Option<&mut V> {
        let tracked = self.keys[id as usize].entries.get_mut(part)?;
        if !std::mem::replace(&mut tracked.is_dirty, true) {
            self.dirty_entries.push((id, part));
        }
        Some(&mut tracked.value)
    }

    /// Returns the entries of one key whose parts are in `parts`, in ascending order.
    pub fn range(
        &self,
        id: KeyId,
        parts: RangeInclusive<[i64; N]>,
    ) -> impl DoubleEndedIterator<Item = ([i64; N], &V)> {
        self.keys[id as usize].entries.range(parts).map(|(part, tracked)| (part, &tracked.value))
    }

    /// Returns the key id and the part of each entry whose value satisfies `predicate`.
    pub fn find_entries(&self, predicate: impl Fn(&V) -> bool) -> Vec<(KeyId, [i64; N])> {
        self.find_tracked(|tracked| predicate(&tracked.value))
    }

    fn find_tracked(&self, predicate: impl Fn(&TrackedValue<V>) -> bool) -> Vec<(KeyId, [i64; N])> {
        let mut matches = Vec::new();
        for (state, id) in self.keys.iter().zip(0..) {
            let entries = state.entries.range([i64::MIN; N]..=[i64::MAX; N]);
            matches.extend(entries.filter(|entry| predicate(entry.1)).map(|(part, _)| (id, part)));
        }
        matches
    }

    /// Inserts an entry and returns the id of `key`, which must not have an entry with this `part`.
    pub fn insert(&mut self, key: &[u8], part: [i64; N], value: V) -> KeyId {
        let id = self.resolve_key(key);
        let state = &mut self.keys[id as usize];
        // A new key has no tombstones.
        let is_stored = state.reference_count > 0 && self.tombstones.remove(&(id, part));
        state.reference_count += u32::from(!is_stored);
        state.entries.insert(part, TrackedValue { value, is_stored, is_dirty: true });
        self.entry_count += 1;
        self.dirty_entries.push((id, part));
        id
    }

    /// Removes one entry and returns its value.
    pub fn remove(&mut self, id: KeyId, part: [i64; N]) -> Option<V> {
        let tracked = self.keys[id as usize].entries.remove(part)?;
        self.entry_count -= 1;
        if tracked.is_stored {
            self.tombstones.insert((id, part));
        } else {
            self.release_key(id);
        }
        // Without snapshots, short-lived entries would grow the list without bound.
        if self.dirty_entries.len() > 2 * (self.entry_count + self.keys.len()) + 1024 {
            self.dirty_entries = self.find_tracked(|tracked| tracked.is_dirty);
        }
        Some(tracked.value)
    }

    /// The caller must add a reference to a new key.
    fn resolve_key(&mut self, key: &[u8]) -> KeyId {
        let hash = self.hasher.hash_one(key) as u32;
        self.find_hashed_key(hash, key).unwrap_or_else(|| {
            let id = self.free_ids.pop().unwrap_or(self.keys.len() as KeyId);
            self.ids.insert_unique(widen_hash(hash), (hash, id), |&(hash, _)| widen_hash(hash));
            match self.keys.get_mut(id as usize) {
                Some(unused) => *unused = KeyState::new(key, hash),
                None => self.keys.push(KeyState::new(key, hash)),
            }
            id
        })
    }

    /// Drops one reference to a key, and frees its id with the last.
    fn release_key(&mut self, id: KeyId) {
        let state = &mut self.keys[id as usize];
        state.reference_count -= 1;
        if state.reference_count == 0 {
            let KeyState { hash, .. } = std::mem::replace(state, KeyState::new(&[], 0));
            if let Ok(entry) = self.ids.find_entry(widen_hash(hash), |&(_, other)| other == id) {
                entry.remove();
            }
            self.free_ids.push(id);
        }
    }
}

impl<const N: usize, V: ExpiringValue> MapState<N, V> {
    /// Returns the entries that have expired at `watermark`, if a sweep is due. The caller removes them.
    ///
    /// An entry without an update time, such as one from before there was a TTL, gets `watermark`.
    pub fn find_expired(&mut self, ttl: &mut Ttl, watermark: i64) -> Vec<(KeyId, [i64; N])> {
        if !ttl.start_sweep(watermark) {
            return Vec::new();
        }
        for (id, part) in self.find_entries(|value| value.update_time().is_none()) {
            if let Some(value) = self.get_mut(id, part) {
                value.set_update_time(watermark);
            }
        }
        self.find_entries(|value| {
            value.update_time().is_some_and(|time| ttl.get_expiry_time(time) <= watermark)
        })
    }
}

impl<const N: usize, V: MapValue> MapState<N, V> {
    fn put_entry(
        snapshot: &mut Snapshot,
        key: &[u8],
        part: [i64; N],
        write_value: impl FnOnce(&mut Writer<'_>),
    ) {
        let part = part.map(Value::Int);
        match V::NAMESPACE {
            Some(name) => snapshot.put(key, &[&[name.into()], &part[..]].concat(), write_value),
            None => snapshot.put(key, &part, write_value),
        }
    }
}

impl<const N: usize, V: MapValue> KeyedState for MapState<N, V> {
    type Context = V::Context;
    /// The key id and the part of the entry, or `None` for a removal.
    type Restored = Option<(KeyId, [i64; N])>;

    fn estimate_size(&self) -> usize {
        const ALLOCATION_OVERHEAD: usize = 24;
        let heap_size = estimate_total_size(self.keys.len(), |id| {
            let KeyState { key, entries, reference_count, .. } = &self.keys[id];
            let first = entries.range([i64::MIN; N]..=[i64::MAX; N]).next();
            let value_size = first.map_or(0, |(_, tracked)| tracked.value.get_heap_size());
            let key_size = if key.len() > 16 { ALLOCATION_OVERHEAD + key.len() } else { 0 };
            key_size + value_size * *reference_count as usize
        });
        // A key's first entry is inline.
        let key_count = self.keys.len() - self.free_ids.len();
        let entry_size = size_of::<([i64; N], TrackedValue<V>)>() * 3 / 2;
        heap_size
            + self.ids.allocation_size()
            + size_of_val(&self.keys[..])
            + (self.entry_count + self.tombstones.len()).saturating_sub(key_count) * entry_size
            + size_of_val(&self.dirty_entries[..])
    }

    fn write_snapshot(
        &mut self,
        mode: SnapshotMode,
        context: &V::Context,
        snapshot: &mut Snapshot,
    ) -> Result<()> {
        let is_full = mode == SnapshotMode::Full;
        if is_full {
            self.dirty_entries = self.find_tracked(|_| true);
        }
        for (id, part) in self.dirty_entries.drain(..) {
            let KeyState { key, entries, .. } = &mut self.keys[id as usize];
            if let Some(tracked) = entries.get_mut(part)
                && (tracked.is_dirty || is_full)
            {
                tracked.is_stored = true;
                tracked.is_dirty = false;
                Self::put_entry(snapshot, key, part, |out| tracked.value.write(context, out));
            }
        }
        for (id, part) in std::mem::take(&mut self.tombstones) {
            if !is_full {
                // An entry with no value is a removal.
                Self::put_entry(snapshot, &self.keys[id as usize].key, part, |_| {});
            }
            self.release_key(id);
        }
        Ok(())
    }

    #[inline]
    fn owns_entry(&self, entry: Entry<'_>) -> bool {
        match V::NAMESPACE {
            Some(_) => V::is_in_namespace(entry),
            None => entry.part.values().count() == N,
        }
    }

    fn restore_entry(
        &mut self,
        context: &mut V::Context,
        entry: Entry<'_>,
    ) -> Result<Self::Restored> {
        let integers: Vec<_> = entry.part.values().filter_map(|value| value.as_int()).collect();
        let part: [i64; N] = integers.try_into().ok().with_context(|| {
            format!("the part {:?} of a stored entry does not have {N} integers", entry.part)
        })?;
        let value = (!entry.is_removal()).then(|| V::read(context, entry.value)).transpose()?;
        let id = self.resolve_key(entry.key.encoded());
        let state = &mut self.keys[id as usize];
        // The reference of a replaced entry passes to the new one.
        if state.entries.remove(part).is_some() {
            self.entry_count -= 1;
        } else {
            state.reference_count += 1;
        }
        let Some(value) = value else {
            self.release_key(id);
            return Ok(None);
        };
        state.entries.insert(part, TrackedValue { value, is_stored: true, is_dirty: false });
        self.entry_count += 1;
        Ok(Some((id, part)))
    }
}
