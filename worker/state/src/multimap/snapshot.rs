//! The stored entries of a multimap. An entry's value is the row's time or null, and then its fields.

use anyhow::{Context as _, Result};
use gale_spi::Snapshot;
use gale_tuple::{Entry, Value, Writer};

use super::{MultimapState, RowId, RowSetKind, StoredRow};
use crate::backend::{EntryCounts, KeyedState, SnapshotMode};
use crate::retain_slots;

impl KeyedState for MultimapState {
    type Context = ();
    type Restored = ();

    fn estimate_size(&self) -> usize {
        self.keys.estimate_size()
            + size_of_val(&self.lists[..])
            + size_of_val(&self.nodes[..])
            + self.rows.estimate_size()
            + self.index.allocation_size()
    }

    fn count_entries(&self) -> EntryCounts {
        EntryCounts { live: self.nodes.len(), expired: 0 }
    }

    fn write_snapshot(
        &mut self,
        mode: SnapshotMode,
        (): &(),
        snapshot: &mut Snapshot,
    ) -> Result<()> {
        let mut dirty_rows = std::mem::take(&mut self.dirty_rows);
        if mode == SnapshotMode::Full {
            dirty_rows.fill(self.nodes.len());
        }
        dirty_rows.drain(|index| {
            let node = self.nodes[index];
            if !node.is_live && !node.is_stored {
                return;
            }
            let StoredRow { set, slot, identity, tuple } = self.get_row(index as RowId);
            let part = [Value::Int(set as i64), Value::Bytes(identity)];
            if node.is_live {
                snapshot.put(self.keys.get_key(slot), &part, |out| {
                    out.value(tuple.time().map_or(Value::Null, Value::Time));
                    out.encoded(tuple.encoded());
                });
                self.nodes[index].is_stored = true;
            } else {
                if mode == SnapshotMode::Incremental {
                    snapshot.remove(self.keys.get_key(slot), &part);
                }
                self.free_node(index as RowId);
            }
        });
        self.dirty_rows = dirty_rows;
        self.compact_keys_if_sparse();
        Ok(())
    }

    #[inline]
    fn owns_entry(&self, entry: Entry<'_>) -> bool {
        matches!(entry.part.get(1), Value::Bytes(_))
    }

    /// A row that has moved may be under two keys until the removal of the old entry is restored.
    fn restore_entry(&mut self, (): &mut (), entry: Entry<'_>) -> Result<()> {
        let set = entry.part.get(0).as_int().map(|set| set as usize);
        let (set, identity) = (set.filter(|&set| set < self.set_kinds.len()))
            .zip(entry.part.get(1).as_bytes())
            .with_context(|| {
                format!("the part {:?} of a stored row is not a set and an identity", entry.part)
            })?;
        let slot = self.resolve_key(entry.key.encoded());
        if entry.is_removal() {
            if let Some(id) = self.find_node(set, identity, |node| node.slot as usize == slot) {
                self.unlink_node(id);
                self.free_node(id);
            }
            return Ok(());
        }
        let id = match self.set_kinds[set] {
            RowSetKind::Updating => self.resolve_node(set, slot, identity),
            RowSetKind::AppendOnly => {
                let id = self.allocate_node(set, slot);
                self.link_node(id);
                id
            }
        };
        let (time, fields) = (entry.value.get(0).as_time(), entry.value.around(0).2);
        let write_identity = |out: &mut Writer<'_>| out.encoded(identity);
        self.write_row(id, write_identity, time, |out| out.encoded(fields));
        self.nodes[id as usize].is_stored = true;
        Ok(())
    }
}

impl MultimapState {
    /// Frees the keys without rows once they are enough to pay for visiting each node. There must be
    /// no tombstones.
    fn compact_keys_if_sparse(&mut self) {
        if self.keys.len() <= 2 * self.nonempty_list_count + self.nodes.len() / 8 {
            return;
        }
        let set_count = self.set_kinds.len();
        let keep_mask: Vec<_> = (self.lists.chunks(set_count))
            .map(|lists| lists.iter().any(|list| list.length > 0))
            .collect();
        let new_slots: Vec<_> = (keep_mask.iter())
            .scan(0, |next, &is_kept| Some(std::mem::replace(next, *next + u32::from(is_kept))))
            .collect();
        for node in self.nodes.iter_mut().filter(|node| node.is_live) {
            node.slot = new_slots[node.slot as usize];
        }
        self.keys.retain(&keep_mask);
        let list_mask: Vec<_> =
            keep_mask.iter().flat_map(|&is_kept| std::iter::repeat_n(is_kept, set_count)).collect();
        retain_slots(&mut self.lists, &list_mask);
    }
}
