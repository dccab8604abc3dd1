//! Detects that lines which an earlier run emitted after its last checkpoint cannot be read again.
//!
//! A checkpoint knows nothing of such lines. So a run that ends leaves a record of their files in this
//! process, and the next run looks for those files if it restores one of the same checkpoints.

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;

use gale_spi::Instant;
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::fingerprint::Fingerprint;
use super::log::{Log, STABLE_TIME};
use super::tracker::Tracker;

/// The record of each spout's last run, by [`UncommittedReads::key`].
static ENDED_RUNS: Mutex<BTreeMap<String, RunRecord>> = Mutex::new(BTreeMap::new());

struct SnapshotRecord {
    /// The number of snapshots that the run had taken, including this one.
    number: u64,
    /// `None` for the restored checkpoint.
    epoch: Option<u64>,
    digest: u64,
}

struct EmittedLog {
    /// The number of the first snapshot that covers the emitted lines.
    covering_snapshot: u64,
    path: PathBuf,
    fingerprint: Fingerprint,
}

#[derive(Default)]
struct RunRecord {
    /// The latest committed snapshot, and all later ones.
    snapshots: VecDeque<SnapshotRecord>,
    logs: Vec<EmittedLog>,
}

pub(super) struct UncommittedReads {
    /// Identifies the spout, its lineage and its `path`.
    key: String,
    record: RunRecord,
    /// The previous run's logs for which no file has been found yet.
    expected_logs: Vec<EmittedLog>,
    started_at: Instant,
}

fn hash_items<'a>(items: impl Iterator<Item = &'a [u8]>) -> u64 {
    items.fold(0, |digest, item| xxh3_64_with_seed(item, digest))
}

impl UncommittedReads {
    pub fn restore<'a>(key: String, items: impl Iterator<Item = &'a [u8]>) -> Self {
        let digest = hash_items(items);
        let RunRecord { snapshots, mut logs } = ENDED_RUNS.lock().remove(&key).unwrap_or_default();
        let restored = snapshots.iter().rfind(|snapshot| snapshot.digest == digest);
        logs.retain(|log| restored.is_some_and(|snapshot| snapshot.number < log.covering_snapshot));
        let snapshots = VecDeque::from([SnapshotRecord { number: 0, epoch: None, digest }]);
        UncommittedReads {
            key,
            record: RunRecord { snapshots, logs: Vec::new() },
            expected_logs: logs,
            started_at: Instant::now(),
        }
    }

    pub fn get_next_snapshot_number(&self) -> u64 {
        self.record.snapshots.back().map_or(0, |snapshot| snapshot.number) + 1
    }

    fn get_committed_number(&self) -> u64 {
        self.record.snapshots.front().map_or(0, |snapshot| snapshot.number)
    }

    pub fn record_snapshot<'a>(&mut self, epoch: u64, items: impl Iterator<Item = &'a [u8]>) {
        let number = self.get_next_snapshot_number();
        let digest = hash_items(items);
        self.record.snapshots.push_back(SnapshotRecord { number, epoch: Some(epoch), digest });
    }

    pub fn record_commit(&mut self, epoch: u64) {
        while self.record.snapshots.get(1).is_some_and(|snapshot| snapshot.epoch <= Some(epoch)) {
            self.record.snapshots.pop_front();
        }
        let committed_number = self.get_committed_number();
        self.record.logs.retain(|log| log.covering_snapshot > committed_number);
    }

    /// Records `log` if it has emitted lines that are not committed.
    pub fn record_log(&mut self, log: &Log) {
        if log.covering_snapshot > self.get_committed_number() && !log.fingerprint.0.is_empty() {
            self.record.logs.push(EmittedLog {
                covering_snapshot: log.covering_snapshot,
                path: log.path.clone(),
                fingerprint: log.fingerprint.clone(),
            });
        }
    }
}

impl Drop for UncommittedReads {
    fn drop(&mut self) {
        let mut record = std::mem::take(&mut self.record);
        let expected_logs = self.expected_logs.drain(..);
        record
            .logs
            .extend(expected_logs.map(|log| EmittedLog { covering_snapshot: u64::MAX, ..log }));
        if !record.logs.is_empty() {
            ENDED_RUNS.lock().insert(std::mem::take(&mut self.key), record);
        }
    }
}

impl Tracker {
    /// Reports the previous run's logs that no file is found for within [`STABLE_TIME`].
    pub fn check_expected_logs(&mut self) {
        let mut expected_logs = std::mem::take(&mut self.uncommitted.expected_logs);
        expected_logs.retain(|log| {
            self.find_similar(&log.fingerprint, usize::MAX)
                .iter()
                .all(|id| self.missing_ids.contains(id))
        });
        if self.uncommitted.started_at.elapsed() >= STABLE_TIME {
            for log in &expected_logs {
                self.losses.report_loss(format!(
                    "lines of {} were read after the last checkpoint, and the file was deleted, truncated or moved away before they could be read again",
                    log.path.display()
                ));
            }
            // After a failure, the next run must find the same loss.
            if self.losses.check_failure().is_ok() {
                expected_logs.clear();
            }
        }
        self.uncommitted.expected_logs = expected_logs;
    }
}
