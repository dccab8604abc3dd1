//! The coordinator's part in a replay of dead letters, which takes effect exactly once.
//!
//! A checkpoint's trigger carries the dead letters of a *chunk* of files, and tasks process them
//! before its barrier. That checkpoint lists the files as consumed. Only after its commit are they
//! deleted, and the next chunk is read. A dead letter that fails again is stored under a later run
//! than any that is being replayed.
//!
//! Between replays, the same steps compact small files: all lines of such a chunk go back to the store,
//! unchanged and as one batch.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use futures::future::try_join_all;
use gale_checkpoint::{Manifest, State, Store, dead_letters};
use gale_topology::Graph;
use gale_tuple::{BatchBuilder, Tuple, Value, Writer};
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

use super::encoding::{EntryKind, EntryPoint, decode_replay_record};
use crate::ids::{ComponentIndex, FencingToken, TaskIndex};
use crate::plan::ExecutionPlan;
use crate::proto::{ReplayBatch, ReplayTarget};

/// A chunk ends with the file that takes it to this many bytes.
const CHUNK_SIZE: u64 = 4 << 20;
const MAX_FILES_PER_CHUNK: usize = 256;
/// A compaction starts after this many new files, and takes those below the size.
const COMPACTION_FILE_COUNT: usize = 100;
const SMALL_FILE_SIZE: u64 = 256 << 10;

/// The numbers of dead letters that a replay has consumed.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct ReplayCounts {
    /// The number that were sent to their components again.
    pub retried: u64,
    /// The number that cannot be replayed, and were stored again unchanged.
    pub skipped: u64,
}

impl ReplayCounts {
    /// Returns the counts of the latest replay, as of the checkpoint `manifest`.
    pub fn from_manifest(manifest: &Manifest) -> Self {
        ReplayProgress::read_saved(manifest).counts
    }
}

/// The progress of the latest replay. It is the only item in the state of the dead letters.
#[derive(Clone, Default)]
struct ReplayProgress {
    /// The value of `deadLetters.replay` that requested the replay. It is `None` before the first.
    number: Option<u32>,
    /// The files of runs with a lower token are to be replayed. It is `None` once all have been.
    cutoff: Option<FencingToken>,
    counts: ReplayCounts,
    consumed_paths: Vec<String>,
}

impl ReplayProgress {
    /// Returns the progress at the start of the run whose first manifest is `manifest`.
    fn from_manifest(manifest: &Manifest, graph: &Graph) -> Self {
        let mut progress = Self::read_saved(manifest);
        if progress.number < graph.spec.dead_letters.replay {
            progress.number = graph.spec.dead_letters.replay;
            progress.cutoff = Some(FencingToken(manifest.get_token()));
            progress.counts = ReplayCounts::default();
        }
        progress
    }

    fn read_saved(manifest: &Manifest) -> Self {
        let state = manifest.components.get(dead_letters::COMPONENT);
        let item = state.and_then(|state| state.items.first());
        item.map(|item| Self::decode(Tuple::new(item))).unwrap_or_default()
    }

    fn decode(item: Tuple<'_>) -> Self {
        let get_count = |index| item.get(index).as_int().unwrap_or(0) as u64;
        ReplayProgress {
            number: item.get(0).as_int().map(|number| number as u32),
            cutoff: item.get(1).as_int().map(|token| FencingToken(token as u64)),
            counts: ReplayCounts { retried: get_count(2), skipped: get_count(3) },
            consumed_paths: item
                .values()
                .filter_map(|path| path.as_str().map(String::from))
                .collect(),
        }
    }

    fn encode(&self) -> Bytes {
        let mut item = Vec::new();
        let mut writer = Writer::new(&mut item);
        writer.value(self.number.map_or(Value::Null, |number| Value::Int(number.into())));
        writer.value(self.cutoff.map_or(Value::Null, |token| Value::Int(token.0 as i64)));
        writer.value(Value::Int(self.counts.retried as i64));
        writer.value(Value::Int(self.counts.skipped as i64));
        for path in &self.consumed_paths {
            writer.value(path.as_str());
        }
        item.into()
    }
}

/// Returns whether the run whose first manifest is `manifest` has dead letters to replay.
pub(crate) fn is_replay_pending(manifest: &Manifest, graph: &Graph) -> bool {
    ReplayProgress::from_manifest(manifest, graph).cutoff.is_some()
}

/// The files that one checkpoint consumes, and their dead letters.
struct Chunk {
    paths: Vec<String>,
    batches: Vec<ReplayBatch>,
    /// These are zero for a compaction.
    counts: ReplayCounts,
}

/// The files from which a chunk is taken.
enum Selection {
    /// Those of the runs before this one, to be replayed.
    Replay(FencingToken),
    /// The small ones that this committed checkpoint will not publish again, to be compacted.
    Compaction(Box<Manifest>),
}

pub(crate) struct ReplayCoordinator {
    store: Arc<dyn Store>,
    plan: Arc<ExecutionPlan>,
    lineage: String,
    progress: ReplayProgress,
    /// The deletion of the consumed files and the read of the next chunk, if those are in progress.
    pending_read: JoinSet<Result<Option<Chunk>>>,
    next_chunk: Option<Chunk>,
    /// Whether some of the consumed files may still exist.
    has_undeleted_files: bool,
    /// The approximate number of files since the last compaction.
    new_file_count: usize,
}

impl ReplayCoordinator {
    pub fn new(store: Arc<dyn Store>, plan: Arc<ExecutionPlan>, manifest: &Manifest) -> Self {
        let progress = ReplayProgress::from_manifest(manifest, plan.graph());
        ReplayCoordinator {
            store,
            has_undeleted_files: !progress.consumed_paths.is_empty(),
            progress,
            plan,
            lineage: manifest.lineage.clone(),
            pending_read: JoinSet::new(),
            next_chunk: None,
            new_file_count: 0,
        }
    }

    pub fn is_pending(&self) -> bool {
        self.progress.cutoff.is_some()
    }

    /// Returns the number of the latest replay, if that has completed.
    pub fn get_completed_number(&self) -> Option<u32> {
        self.progress.number.filter(|_| !self.is_pending())
    }

    /// Waits until there is progress for the next checkpoint. It is cancel safe.
    pub async fn wait_for_chunk(&mut self) -> Result<()> {
        let Some(chunk) = self.pending_read.join_next().await else {
            return std::future::pending().await;
        };
        self.next_chunk = chunk??;
        // One path stays, so that a savepoint sees a different item after any deletion.
        self.progress.consumed_paths.truncate(1);
        self.has_undeleted_files = false;
        Ok(())
    }

    /// Returns the dead letters for the checkpoint that begins now, and marks their files consumed.
    pub fn take_batches(&mut self) -> Vec<ReplayBatch> {
        let Some(chunk) = self.next_chunk.take() else { return Vec::new() };
        if chunk.paths.is_empty() {
            self.progress.cutoff = None;
        }
        self.has_undeleted_files = !chunk.paths.is_empty();
        self.progress.consumed_paths = chunk.paths;
        self.progress.counts.retried += chunk.counts.retried;
        self.progress.counts.skipped += chunk.counts.skipped;
        chunk.batches
    }

    pub fn save_progress(&self, states: &mut BTreeMap<String, State>) {
        if self.progress.number.is_some() || !self.progress.consumed_paths.is_empty() {
            let state = states.entry(dead_letters::COMPONENT.into()).or_default();
            state.items.push(self.progress.encode());
        }
    }

    /// Deletes the consumed files and reads the next chunk, in the background. Even the first read
    /// needs a commit, which proves that all dead letters of earlier runs are in the store.
    pub fn handle_commit(&mut self, manifest: &Manifest) {
        let state = manifest.components.get(dead_letters::COMPONENT);
        self.new_file_count += state.map_or(0, |state| state.pending_batches.len());
        if !self.pending_read.is_empty() || self.next_chunk.is_some() {
            return;
        }
        let consumed_paths = self.progress.consumed_paths.clone();
        let selection = match self.progress.cutoff {
            Some(cutoff) => Some(Selection::Replay(cutoff)),
            None if self.has_undeleted_files => None,
            None if self.new_file_count >= COMPACTION_FILE_COUNT => {
                // A full chunk leaves the rest of a backlog to the next.
                self.new_file_count = self.new_file_count.saturating_sub(MAX_FILES_PER_CHUNK);
                Some(Selection::Compaction(manifest.clone().into()))
            }
            None => return,
        };
        let store = self.store.clone();
        let plan = self.plan.clone();
        let lineage = self.lineage.clone();
        self.pending_read.spawn(async move {
            try_join_all(consumed_paths.iter().map(|path| store.delete(path))).await?;
            match selection {
                Some(selection) => read_chunk(&*store, &plan, &lineage, selection).await,
                None => Ok(None),
            }
        });
    }

    /// Waits for the deletion of compacted files, whose lines would otherwise be listed twice.
    pub async fn wait_for_deletions(&mut self) {
        if !self.is_pending() && self.has_undeleted_files {
            self.pending_read.join_next().await;
        }
    }
}

/// Returns `None` if there is nothing to compact.
async fn read_chunk(
    store: &dyn Store,
    plan: &ExecutionPlan,
    lineage: &str,
    selection: Selection,
) -> Result<Option<Chunk>> {
    const STORE: EntryPoint = EntryPoint { component: ComponentIndex(0), kind: EntryKind::Store };
    let mut paths = Vec::new();
    let mut size = 0;
    let mut counts = ReplayCounts::default();
    let mut rows = BTreeMap::<EntryPoint, BatchBuilder>::new();
    let mut files = dead_letters::list_files(store, Some(lineage)).await?;
    files.retain(|file| match &selection {
        Selection::Replay(cutoff) => FencingToken(file.run) < *cutoff,
        Selection::Compaction(manifest) => file.size < SMALL_FILE_SIZE && file.is_settled(manifest),
    });
    let is_replay = matches!(selection, Selection::Replay(_));
    if !is_replay && files.len() < 2 {
        return Ok(None);
    }
    for file in files.into_iter().take(MAX_FILES_PER_CHUNK) {
        let content = store.get(&file.path).await?.unwrap_or_default();
        let content = String::from_utf8_lossy(&content);
        for (line, (_, record)) in content.lines().zip(dead_letters::split_lines(&content)) {
            let record = record.filter(|_| is_replay);
            match record.and_then(|record| decode_replay_record(plan, record)) {
                Some((entry_point, decoded)) => {
                    counts.retried += 1;
                    for row in decoded.iter() {
                        rows.entry(entry_point).or_default().push_tuple(row);
                    }
                }
                None => {
                    counts.skipped += u64::from(is_replay);
                    rows.entry(STORE).or_default().push(&[Value::Bytes(line.as_bytes())]);
                }
            }
        }
        paths.push(file.path);
        size += file.size;
        if size >= CHUNK_SIZE {
            break;
        }
    }
    let batches = rows.into_iter().map(|(entry_point, rows)| create_batch(plan, entry_point, rows));
    Ok(Some(Chunk { paths, batches: batches.collect(), counts }))
}

fn create_batch(
    plan: &ExecutionPlan,
    entry_point: EntryPoint,
    mut rows: BatchBuilder,
) -> ReplayBatch {
    let mut batch = ReplayBatch {
        task: plan.get_task_id(entry_point.component, TaskIndex::FIRST).0,
        rows: rows.take().into(),
        ..ReplayBatch::default()
    };
    let target = match entry_point.kind {
        EntryKind::Store => ReplayTarget::Store,
        EntryKind::Spout => ReplayTarget::Spout,
        EntryKind::Outbox => ReplayTarget::Outbox,
        EntryKind::Input(subscription) => {
            batch.bolt = subscription.bolt.0 as u32;
            batch.input = subscription.input.0 as u32;
            ReplayTarget::Input
        }
    };
    batch.set_target(target);
    batch
}
