//! Loads and evicts the keys of a bolt whose state is on disk.

use std::collections::{BTreeSet, VecDeque};

use anyhow::Result;
use bytes::Bytes;
use futures::FutureExt;
use gale_spi::{Instant, Output, Snapshot, SnapshotExtent, StateLayout, Validation};
use gale_tuple::{Batch, KeyFields, Tuple};
use xxhash_rust::xxh3::xxh3_64;

use super::pass::{PassKind, StartedPass};
use super::{CachedBolt, is_resend_item};
use crate::file::{KeyHash, compute_key_hash};
use crate::merge::run_blocking;
use crate::scan::Scan;
use crate::tier::DiskTier;
use crate::{FileSet, FileSettings};

/// The first value of the item that has a task's processed watermark, the number of tasks and a hash of the layout.
const PROGRESS_ITEM: &str = "disk";
/// The number of keys that are read from the files at a time.
pub(super) const KEYS_PER_READ: usize = 1024;
/// Writing more changes than this takes long enough to delay the tasks that share the thread.
const MIN_BLOCKING_SIZE: usize = 64 << 20;

fn hash_layout(layout: &StateLayout) -> i64 {
    xxh3_64(layout.fingerprint.as_bytes()) as i64
}

/// Returns the time up to which all tasks that saved `items` had processed their due entries. It is
/// known only if all of them had their state on disk, with the same `layout`.
pub(super) fn read_processed_watermark(items: &[Bytes], layout: &StateLayout) -> i64 {
    let items = items.iter().map(|item| Tuple::new(item));
    let items: Vec<_> = items.filter(|item| item.get(0).as_str() == Some(PROGRESS_ITEM)).collect();
    let get_time = |item: &Tuple<'_>| {
        let expected = [items.len() as i64, hash_layout(layout)].map(Some);
        item.get(1).as_int().filter(|_| [2, 3].map(|index| item.get(index).as_int()) == expected)
    };
    items.iter().map(get_time).min().flatten().unwrap_or(i64::MIN)
}

pub(super) struct KeyCache {
    pub tier: DiskTier,
    keys: Vec<KeyFields>,
    aliases: Vec<Option<KeyFields>>,
    /// The hashes of the resident keys, whether they have entries or not, and of the aliases whose
    /// keys are all resident.
    resident: foldhash::HashSet<KeyHash>,
    /// Twice the size that the first batch after an eviction has loaded. A smaller state is not evicted,
    /// so a key that exceeds the budget is not reloaded for each batch.
    min_eviction_size: Option<usize>,
    /// An evicted entry may have output pending.
    pub has_cold_output: bool,
    /// The bolt's own rate limit does not survive an eviction.
    pub next_flush_time: Instant,
    /// Ticks are skipped for as long as the last one took, so that they leave half of the time for input.
    pub next_tick_time: Instant,
    pub queued_passes: VecDeque<PassKind>,
    pub started_pass: Option<StartedPass>,
    /// It is set once the bolt has finished. It has the progress items of the evicted chunks.
    pub final_items: Option<BTreeSet<Bytes>>,
}

impl KeyCache {
    pub fn new(settings: FileSettings, files: FileSet, processed_watermark: i64) -> Result<Self> {
        let tier = DiskTier::new(settings, files, processed_watermark)?;
        Ok(KeyCache {
            keys: tier.layout().keys.clone(),
            aliases: tier.layout().aliases.clone(),
            resident: Default::default(),
            min_eviction_size: None,
            has_cold_output: tier.has_pending_files(),
            next_flush_time: Instant::now() + tier.layout().flush_interval.unwrap_or_default(),
            next_tick_time: Instant::now(),
            queued_passes: VecDeque::new(),
            started_pass: None,
            final_items: None,
            tier,
        })
    }

    pub fn has_cold_output(&self) -> bool {
        self.has_cold_output
    }

    /// Returns the bytes of memory that the cache uses besides the bolt's state.
    pub fn get_overhead(&self) -> usize {
        10 * self.resident.capacity() + self.tier.get_index_size()
    }

    /// Updates the estimate, and returns whether the bolt's state should be evicted.
    pub fn check_budget_exceeded(&mut self, bolt: &mut CachedBolt) -> bool {
        let is_over_budget = bolt.update_estimate(self.get_overhead());
        let size = bolt.estimated_size + 10 * self.resident.capacity();
        if self.resident.is_empty() {
            bolt.size_until_estimate = 0;
            return false;
        }
        let min_size = *self.min_eviction_size.get_or_insert(2 * size);
        // The indexes of the files cannot be evicted, and must leave memory for the cache.
        is_over_budget && size >= min_size.max(bolt.share.get_fair_size() / 4)
    }

    /// Makes the keys resident that the tuples in `batch` of the input `input_index` need.
    pub fn load_batch_keys(
        &mut self,
        bolt: &mut CachedBolt,
        input_index: usize,
        batch: &Batch,
    ) -> Result<()> {
        let mut hashes = Vec::new();
        for tuple in batch.iter() {
            let hash = compute_key_hash(self.keys[input_index].key(tuple));
            if !self.resident.contains(&hash) {
                hashes.push(hash);
            }
        }
        if let Some(Some(fields)) = self.aliases.get_mut(input_index) {
            for tuple in batch.iter() {
                let alias = compute_key_hash(fields.key(tuple));
                // An alias can equal a key, and must not mark that as resident.
                if self.resident.insert(!alias) {
                    self.tier.resolve_alias(alias, &mut hashes)?;
                }
            }
        }
        let miss_count = self.load_keys(bolt, &mut hashes)?;
        bolt.settings.metrics.lookups.inc_by(batch.len() as u64);
        bolt.settings.metrics.misses.inc_by(miss_count.min(batch.len()) as u64);
        Ok(())
    }

    /// Makes the keys at `hashes` resident, and returns how many were not.
    pub fn load_keys(&mut self, bolt: &mut CachedBolt, hashes: &mut Vec<KeyHash>) -> Result<usize> {
        hashes.retain(|&hash| self.resident.insert(hash));
        hashes.sort_unstable();
        for hashes in hashes.chunks(KEYS_PER_READ) {
            let mut scan = self.tier.scan_keys(hashes)?;
            while scan.advance()?.is_some() {
                restore_key(bolt, &self.tier, &scan, self.tier.processed_watermark())?;
            }
        }
        Ok(hashes.len())
    }

    /// Marks the key at `hash` as resident. Returns false if it already was.
    pub fn mark_resident(&mut self, hash: KeyHash) -> bool {
        self.resident.insert(hash)
    }

    pub fn evict(&mut self, bolt: &mut CachedBolt, out: &mut Output) -> Result<()> {
        self.evict_with_extent(SnapshotExtent::Partial, bolt, out)
    }

    /// Moves the bolt's state to disk. `extent` is `Full` if no earlier state is there.
    pub fn evict_with_extent(
        &mut self,
        extent: SnapshotExtent,
        bolt: &mut CachedBolt,
        out: &mut Output,
    ) -> Result<()> {
        if self.tier.layout().flush_interval.is_none() {
            // Otherwise the next flush would have to load the same keys again.
            bolt.inner.flush(out);
        }
        let mut snapshot = Snapshot { extent, ..Snapshot::default() };
        bolt.inner.save_keyed_state(&mut snapshot);
        if let Some(Validation(validation)) = snapshot.validation.take() {
            // The backend reports a value that it cannot encode by a validation that is ready.
            validation.now_or_never().transpose()?;
        }
        self.replace_complete_snapshot(&mut snapshot)?;
        if let Some(items) = &mut self.final_items {
            items.extend(std::mem::take(&mut snapshot.items));
        }
        let is_resending = self.started_pass.as_ref().is_some_and(StartedPass::is_resend);
        let items = bolt.settings.items.iter().filter(|item| is_resending || !is_resend_item(item));
        let retained_keys =
            (bolt.settings.reset_bolt)(&mut bolt.inner, &Vec::from_iter(items.cloned()))?;
        if let Some(watermark) = bolt.watermark {
            bolt.inner.process_watermark(watermark, out);
        }
        self.resident = retained_keys.iter().map(|key| compute_key_hash(key)).collect();
        self.min_eviction_size = None;
        bolt.size_until_estimate = 0;
        self.write_changes(bolt, &mut snapshot)?;
        self.has_cold_output = self.tier.has_pending_files();
        bolt.share.set_size(self.get_overhead());
        Ok(())
    }

    /// Turns a snapshot that replaces all resident keys into one of changes.
    fn replace_complete_snapshot(&self, snapshot: &mut Snapshot) -> Result<()> {
        if !std::mem::take(&mut snapshot.complete) {
            return Ok(());
        }
        let mut hashes = Vec::from_iter(self.resident.iter().copied());
        hashes.sort_unstable();
        self.tier.append_removals(&hashes, &mut snapshot.changes)
    }

    fn write_changes(&mut self, bolt: &CachedBolt, snapshot: &mut Snapshot) -> Result<()> {
        let changes = std::mem::take(&mut snapshot.changes);
        if changes.size() < MIN_BLOCKING_SIZE {
            self.tier.add_changes(&changes)?;
        } else {
            run_blocking(|| self.tier.add_changes(&changes))?;
        }
        bolt.settings.metrics.disk_size.set(self.tier.get_disk_size() as f64);
        Ok(())
    }

    /// Takes the snapshot of a checkpoint. The resident keys stay.
    pub fn save(&mut self, bolt: &mut CachedBolt, snapshot: &mut Snapshot) -> Result<()> {
        anyhow::ensure!(
            !self.has_pending_pass(),
            "a checkpoint has interrupted a pass over the state on disk"
        );
        snapshot.extent = SnapshotExtent::Partial;
        bolt.inner.save(snapshot);
        self.replace_complete_snapshot(snapshot)?;
        self.write_changes(bolt, snapshot)?;
        snapshot.items.extend(self.final_items.iter().flatten().cloned());
        snapshot.item(|item| {
            item.value(PROGRESS_ITEM);
            item.value(self.tier.get_restart_watermark());
            item.value(bolt.settings.task_count as i64);
            item.value(hash_layout(self.tier.layout()));
        });
        snapshot.local_files = Some(Box::new(self.tier.save_files()));
        Ok(())
    }
}

/// Restores the entries of the current key of `scan` that are live at `watermark`. Returns their size.
pub(super) fn restore_key(
    bolt: &mut CachedBolt,
    tier: &DiskTier,
    scan: &Scan,
    watermark: i64,
) -> Result<usize> {
    let mut size = 0;
    scan.visit_entries(|row, entry| {
        if tier.layout().describe_entry(entry).has_expired(watermark) {
            return Ok(());
        }
        size += row.encoded().len();
        bolt.inner.restore(entry)
    })?;
    bolt.record_growth(size);
    Ok(size)
}
