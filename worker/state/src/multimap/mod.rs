//! State with sets of rows for each key, whose rows are inserted, replaced and removed one at a time.

mod snapshot;

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use gale_tuple::{Tuple, Writer};
use hashbrown::HashTable;

use crate::map::widen_hash;
use crate::slot_set::SlotSet;
use crate::{BytesColumn, KeyTable, Ttl};

/// The address of a row in a [`MultimapState`]. It is valid until the row is removed.
pub type RowId = u32;

const NO_ROW: RowId = RowId::MAX;

/// The way in which the rows of a set are identified.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowSetKind {
    /// Rows are only appended. A row's identity is its index among the rows of its key.
    AppendOnly,
    /// A row has an identity that is unique in the set, by which it is found without its key.
    Updating,
}

/// Keyed state with numbered *sets*, each of which has any number of rows for each key.
///
/// Each operation on a row takes constant time and allocates nothing, however many rows its key has.
/// A row is one stored entry, whose part is its set and its identity.
pub struct MultimapState {
    set_kinds: Vec<RowSetKind>,
    keys: KeyTable,
    /// By slot, and then by set.
    lists: Vec<RowList>,
    nonempty_list_count: usize,
    /// By [`RowId`].
    nodes: Vec<RowNode>,
    /// By [`RowId`]: the identity, and then the tuple with its time.
    rows: BytesColumn,
    /// The rows of updating sets with the hashes of their identities. It includes the tombstones.
    index: HashTable<(u32, RowId)>,
    hasher: RandomState,
    /// A superset of the rows and tombstones that the next snapshot must write.
    dirty_rows: SlotSet,
}

/// The ends of the doubly linked list of one key's rows in one set.
#[derive(Clone, Copy)]
struct RowList {
    first: RowId,
    last: RowId,
    length: u32,
}

#[derive(Clone, Copy, Default)]
struct RowNode {
    slot: u32,
    previous: RowId,
    next: RowId,
    identity_length: u32,
    set: u8,
    /// A node that is stored but not live is a *tombstone*, and one that is neither is unused.
    is_live: bool,
    is_stored: bool,
}

/// A view of a row in a [`MultimapState`].
#[derive(Clone, Copy, Debug)]
pub struct StoredRow<'a> {
    /// The row's set.
    pub set: usize,
    /// The slot of the row's key.
    pub slot: usize,
    /// The encoded values that identify the row.
    pub identity: &'a [u8],
    /// The row's fields and time.
    pub tuple: Tuple<'a>,
}

impl MultimapState {
    /// Creates an empty state with one set for each of `set_kinds`, of which there are at most 256.
    pub fn new(set_kinds: Vec<RowSetKind>) -> Self {
        MultimapState {
            set_kinds,
            keys: KeyTable::default(),
            lists: Vec::new(),
            nonempty_list_count: 0,
            nodes: Vec::new(),
            rows: BytesColumn::default(),
            index: HashTable::new(),
            hasher: RandomState::default(),
            dirty_rows: SlotSet::default(),
        }
    }

    /// Returns the keys, by slot.
    #[inline]
    pub fn keys(&self) -> &KeyTable {
        &self.keys
    }

    /// Returns the slot of `key`. A new key has no rows.
    #[inline]
    pub fn resolve_key(&mut self, key: &[u8]) -> usize {
        let slot = self.keys.resolve_key(key);
        let empty = RowList { first: NO_ROW, last: NO_ROW, length: 0 };
        self.lists.resize(self.keys.len() * self.set_kinds.len(), empty);
        slot
    }

    #[inline]
    fn get_list_index(&self, set: usize, slot: usize) -> usize {
        slot * self.set_kinds.len() + set
    }

    /// Returns the number of rows that the key at `slot` has in `set`.
    #[inline]
    pub fn count_rows(&self, set: usize, slot: usize) -> usize {
        self.lists[self.get_list_index(set, slot)].length as usize
    }

    /// Returns the rows that the key at `slot` has in `set`. A restore may change their order.
    #[inline]
    pub fn iter_rows(&self, set: usize, slot: usize) -> impl Iterator<Item = RowId> {
        let to_row = |id| (id != NO_ROW).then_some(id);
        let first = to_row(self.lists[self.get_list_index(set, slot)].first);
        std::iter::successors(first, move |&id| to_row(self.nodes[id as usize].next))
    }

    /// Returns the row `id`.
    #[inline]
    pub fn get_row(&self, id: RowId) -> StoredRow<'_> {
        let RowNode { set, slot, identity_length, .. } = self.nodes[id as usize];
        let (identity, tuple) = self.rows.get(id as usize).split_at(identity_length as usize);
        StoredRow { set: set.into(), slot: slot as usize, identity, tuple: Tuple::new(tuple) }
    }

    /// Returns the row of the updating `set` that has `identity`, under any key.
    #[inline]
    pub fn find_row(&self, set: usize, identity: &[u8]) -> Option<RowId> {
        self.find_node(set, identity, |node| node.is_live)
    }

    #[inline]
    fn hash_identity(&self, set: usize, identity: &[u8]) -> u32 {
        self.hasher.hash_one((set, identity)) as u32
    }

    #[inline]
    fn find_node(
        &self,
        set: usize,
        identity: &[u8],
        predicate: impl Fn(&RowNode) -> bool,
    ) -> Option<RowId> {
        let hash = self.hash_identity(set, identity);
        let is_match = |&(candidate_hash, id): &(u32, RowId)| {
            candidate_hash == hash && predicate(&self.nodes[id as usize]) && {
                let row = self.get_row(id);
                (row.set, row.identity) == (set, identity)
            }
        };
        self.index.find(widen_hash(hash), is_match).map(|&(_, id)| id)
    }

    /// Adds the row whose fields `write` encodes to the append-only `set` of the key at `slot`.
    #[inline]
    pub fn append_row(
        &mut self,
        set: usize,
        slot: usize,
        time: Option<i64>,
        write: impl FnOnce(&mut Writer<'_>),
    ) -> RowId {
        let index = self.count_rows(set, slot) as i64;
        let id = self.allocate_node(set, slot);
        self.write_row(id, |out| out.value(index), time, write);
        self.link_node(id);
        self.dirty_rows.insert(id as usize);
        id
    }

    /// Adds `tuple` to the updating `set` of the key at `slot`, or replaces the row that this key has
    /// with `identity`. No other key may have such a row.
    pub fn put_row(&mut self, set: usize, slot: usize, identity: &[u8], tuple: Tuple<'_>) -> RowId {
        let id = self.resolve_node(set, slot, identity);
        let write_identity = |out: &mut Writer<'_>| out.encoded(identity);
        self.write_row(id, write_identity, tuple.time(), |out| out.encoded(tuple.encoded()));
        self.dirty_rows.insert(id as usize);
        id
    }

    /// Removes the row `id` of an updating set.
    pub fn remove_row(&mut self, id: RowId) {
        self.unlink_node(id);
        if self.nodes[id as usize].is_stored {
            self.dirty_rows.insert(id as usize);
        } else {
            self.free_node(id);
        }
    }

    /// Returns the rows of the updating `set` that have expired at `watermark`, if a sweep is due. The
    /// caller removes them. A row without a time gets `watermark`.
    pub fn find_expired(&mut self, set: usize, ttl: &mut Ttl, watermark: i64) -> Vec<RowId> {
        let mut expired = Vec::new();
        let node_count = if ttl.start_sweep(watermark) { self.nodes.len() } else { 0 };
        for id in 0..node_count as RowId {
            let node = self.nodes[id as usize];
            if !node.is_live || usize::from(node.set) != set {
                continue;
            }
            let StoredRow { identity, tuple, .. } = self.get_row(id);
            if let Some(time) = tuple.time() {
                expired.extend((ttl.get_expiry_time(time) <= watermark).then_some(id));
            } else {
                let (identity, fields) = (identity.to_vec(), tuple.encoded().to_vec());
                let write_identity = |out: &mut Writer<'_>| out.encoded(&identity);
                self.write_row(id, write_identity, Some(watermark), |out| out.encoded(&fields));
                self.dirty_rows.insert(id as usize);
            }
        }
        expired
    }

    #[inline]
    fn write_row(
        &mut self,
        id: RowId,
        write_identity: impl FnOnce(&mut Writer<'_>),
        time: Option<i64>,
        write_fields: impl FnOnce(&mut Writer<'_>),
    ) {
        self.rows.write(id as usize, |out| {
            let start = out.size();
            write_identity(out);
            self.nodes[id as usize].identity_length = (out.size() - start) as u32;
            if let Some(time) = time {
                out.stamp(time);
            }
            write_fields(out);
        });
    }

    /// Returns the live node of a stored entry. It reuses a tombstone, so that a snapshot does not
    /// both remove and write the entry. The caller must write the row.
    fn resolve_node(&mut self, set: usize, slot: usize, identity: &[u8]) -> RowId {
        let id = self.find_node(set, identity, |node| node.slot as usize == slot);
        let id = id.unwrap_or_else(|| {
            let (hash, id) = (self.hash_identity(set, identity), self.allocate_node(set, slot));
            self.index.insert_unique(widen_hash(hash), (hash, id), |&(hash, _)| widen_hash(hash));
            id
        });
        if !self.nodes[id as usize].is_live {
            self.link_node(id);
        }
        id
    }

    #[inline]
    fn allocate_node(&mut self, set: usize, slot: usize) -> RowId {
        let index = self.rows.allocate_index();
        let node = RowNode { set: set as u8, slot: slot as u32, ..RowNode::default() };
        match self.nodes.get_mut(index) {
            Some(unused) => *unused = node,
            None => self.nodes.push(node),
        }
        index as RowId
    }

    fn free_node(&mut self, id: RowId) {
        let StoredRow { set, identity, .. } = self.get_row(id);
        let hash = widen_hash(self.hash_identity(set, identity));
        if let Ok(entry) = self.index.find_entry(hash, |&(_, other)| other == id) {
            entry.remove();
        }
        self.nodes[id as usize] = RowNode::default();
        self.rows.free_index(id as usize);
    }

    #[inline]
    fn link_node(&mut self, id: RowId) {
        let node = self.nodes[id as usize];
        let list_index = self.get_list_index(node.set.into(), node.slot as usize);
        let list = &mut self.lists[list_index];
        let previous = std::mem::replace(&mut list.last, id);
        match previous {
            NO_ROW => (list.first, self.nonempty_list_count) = (id, self.nonempty_list_count + 1),
            _ => self.nodes[previous as usize].next = id,
        }
        list.length += 1;
        self.nodes[id as usize] = RowNode { previous, next: NO_ROW, is_live: true, ..node };
    }

    fn unlink_node(&mut self, id: RowId) {
        let RowNode { set, slot, previous, next, .. } = self.nodes[id as usize];
        let list_index = self.get_list_index(set.into(), slot as usize);
        let list = &mut self.lists[list_index];
        match previous {
            NO_ROW => list.first = next,
            _ => self.nodes[previous as usize].next = next,
        }
        match next {
            NO_ROW => list.last = previous,
            _ => self.nodes[next as usize].previous = previous,
        }
        list.length -= 1;
        self.nonempty_list_count -= usize::from(list.length == 0);
        self.nodes[id as usize].is_live = false;
    }
}
