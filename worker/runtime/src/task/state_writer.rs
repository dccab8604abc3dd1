//! Writes a task's snapshots to the store, and acknowledges them to the coordinator.
//!
//! At a barrier, the event loop only takes a [`TaskSnapshot`] and queues it. The state writer is a
//! separate tokio task that partitions the changes by key group, encodes the files and writes them. It
//! handles one snapshot at a time, in the order of their epochs.
//!
//! Encoding has no await point, and would stall the tasks that share its thread. So a large snapshot
//! gets a dedicated thread, unless the runtime is single-threaded: the simulation uses such a runtime,
//! and a second thread would make it nondeterministic.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use futures::future::try_join_all;
use gale_checkpoint::{Acknowledgement, DataFiles, Layers, Manifest, State, Unpublished};
use gale_disk::{FileMirror, FileSet};
use gale_spi::{PendingBatch, PendingBatchId, Snapshot, Validation, WatermarkStatus};
use gale_tuple::Batch;
use prost::Message;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::mpsc::UnboundedReceiver;

use super::spawn_on_thread;
use crate::ids::{Epoch, TaskId};
use crate::member::RunContext;
use crate::proto::{Body, CheckpointAck};

/// A snapshot of fewer bytes takes about one time slice of a task to encode, and needs no thread.
const MIN_SIZE_FOR_THREAD: usize = 256 << 10;
/// The tasks of a run share this many inline bytes, because each manifest repeats all of them.
const MAX_TOTAL_INLINE_SIZE: usize = 1 << 20;
const THREAD_NAME: &str = "state-writer";

/// The state of a chain's task at a barrier.
pub(super) struct TaskSnapshot {
    pub epoch: Epoch,
    /// One snapshot for each [`TaskStateWriter`], in the same order.
    pub components: Vec<ComponentSnapshot>,
    pub has_ended: bool,
    pub watermark_status: WatermarkStatus,
    pub slowest_split: String,
}

/// The state of one component's task, or of the task's dead letters, at a barrier.
#[derive(Default)]
pub(super) struct ComponentSnapshot {
    pub operator: Snapshot,
    pub unpublished: Vec<PendingBatch>,
    pub acknowledgements: Vec<Acknowledgement>,
}

impl ComponentSnapshot {
    /// Returns an upper bound on the bytes that go into data files.
    fn get_data_size(&self) -> usize {
        let unpublished_size: usize = self.unpublished.iter().map(|batch| batch.rows.size()).sum();
        self.operator.changes.size() + unpublished_size
    }
}

/// Maintains the files of one component's task in the store.
pub(super) struct TaskStateWriter {
    pub component_name: String,
    pub files: DataFiles,
    pub layers: Layers,
    /// It replaces `layers` once the task's state is on disk, if that can happen.
    pub mirror: Option<FileMirror>,
    /// The unpublished batches that are already stored.
    pub stored_batches: BTreeMap<PendingBatchId, Unpublished>,
}

/// Writes and acknowledges `snapshots` one at a time, until the task drops their sender.
pub(super) async fn write_snapshots(
    run: Arc<RunContext>,
    task: TaskId,
    mut writers: Vec<TaskStateWriter>,
    mut snapshots: UnboundedReceiver<TaskSnapshot>,
) -> Result<()> {
    let inline_share = MAX_TOTAL_INLINE_SIZE / run.plan.count_chain_tasks();
    for writer in &mut writers {
        writer.layers.max_inline_size = inline_share.min(run.worker.max_inline_size);
    }
    while let Some(snapshot) = snapshots.recv().await {
        // A merge would delete files that the next run is preloading, and force it to read the result.
        let may_merge = !run.is_superseded();
        for writer in &mut writers {
            writer.layers.is_merge_enabled = may_merge;
        }
        let states = schedule_write(&mut writers, snapshot.epoch, snapshot.components).await?;
        run.coordinator.send(Body::CheckpointAck(CheckpointAck {
            task: task.0,
            epoch: snapshot.epoch.0,
            states,
            ended: snapshot.has_ended,
            watermark: snapshot.watermark_status.watermark,
            idle: snapshot.watermark_status.idle,
            slowest_split: snapshot.slowest_split,
        }));
    }
    Ok(())
}

/// Runs [`write_components`], on a dedicated thread if `snapshots` are large.
async fn schedule_write(
    writers: &mut Vec<TaskStateWriter>,
    epoch: Epoch,
    snapshots: Vec<ComponentSnapshot>,
) -> Result<Bytes> {
    let size: usize = snapshots.iter().map(ComponentSnapshot::get_data_size).sum();
    let is_single_threaded = Handle::current().runtime_flavor() == RuntimeFlavor::CurrentThread;
    if size < MIN_SIZE_FOR_THREAD || is_single_threaded {
        return write_components(writers, epoch, snapshots).await;
    }
    // An error or a cancellation ends the run, so the writers need to return only on success.
    let mut moved_writers = std::mem::take(writers);
    let writing = async move {
        let states = write_components(&mut moved_writers, epoch, snapshots).await?;
        Ok((moved_writers, states))
    };
    let (returned_writers, states) = spawn_on_thread(THREAD_NAME.into(), writing)?.await?;
    *writers = returned_writers;
    Ok(states)
}

/// Writes each component's files, and returns the encoded manifest that references them.
async fn write_components(
    writers: &mut [TaskStateWriter],
    epoch: Epoch,
    snapshots: Vec<ComponentSnapshot>,
) -> Result<Bytes> {
    let writes = writers.iter_mut().zip(snapshots).map(|(writer, snapshot)| async move {
        let state = writer.write_snapshot(epoch, snapshot).await?;
        anyhow::Ok((writer.component_name.clone(), state))
    });
    let components = try_join_all(writes)
        .await?
        .into_iter()
        .filter(|(_, state)| !state.is_empty() || !state.acknowledgements.is_empty())
        .collect();
    Ok(Manifest { components, ..Manifest::default() }.encode_to_vec().into())
}

impl TaskStateWriter {
    async fn write_snapshot(&mut self, epoch: Epoch, snapshot: ComponentSnapshot) -> Result<State> {
        let ComponentSnapshot { operator, unpublished, acknowledgements } = snapshot;
        let appending = async {
            if let Some(Validation(validation)) = operator.validation {
                validation.await?;
            }
            let local_files =
                operator.local_files.and_then(|files| files.downcast::<FileSet>().ok());
            let Some((files, mirror)) = local_files.zip(self.mirror.as_mut()) else {
                return self
                    .layers
                    .append(epoch.0, operator.changes.into(), operator.complete)
                    .await;
            };
            // This drops the layers that were written from memory.
            self.layers.append(epoch.0, Batch::default(), true).await?;
            mirror.store_files(epoch.0, *files, self.layers.is_merge_enabled).await
        };
        let segments = appending.await;
        let segments =
            segments.with_context(|| format!("cannot save `{}`", self.component_name))?;
        let mut previous_batches = std::mem::take(&mut self.stored_batches);
        for batch in unpublished {
            let id = batch.id;
            let stored = match previous_batches.remove(&id) {
                Some(stored) => stored,
                None => self.write_batch(batch).await?,
            };
            self.stored_batches.insert(id, stored);
        }
        Ok(State {
            segments,
            items: operator.items,
            pending_batches: self.stored_batches.values().cloned().collect(),
            acknowledgements,
            ..State::default()
        })
    }

    /// Stores `batch` inline if it fits beside the older batches, and otherwise in a file.
    async fn write_batch(&mut self, batch: PendingBatch) -> Result<Unpublished> {
        let PendingBatchId { run, sequence, origin } = batch.id;
        let stored = Unpublished { run, sequence, origin, ..Unpublished::default() };
        let rows = Bytes::from(batch.rows);
        let inline_size: usize =
            self.stored_batches.values().map(|older| older.inline_body.len()).sum();
        if inline_size + rows.len() <= self.layers.max_inline_size {
            return Ok(Unpublished { size: rows.len() as u64, inline_body: rows, ..stored });
        }
        let (file, size) = self.files.write(&format!("p{sequence}"), &rows).await?;
        Ok(Unpublished { file, size, ..stored })
    }
}

#[cfg(test)]
mod tests {
    use gale_checkpoint::store::ObjectStoreBackend;
    use gale_tuple::{KEY_GROUP_COUNT, Value};
    use tokio::sync::oneshot;

    use super::*;

    fn create_writers() -> Vec<TaskStateWriter> {
        let files = DataFiles {
            store: Arc::new(ObjectStoreBackend::in_memory()),
            token: 1,
            writer: "1".into(),
        };
        vec![TaskStateWriter {
            component_name: "count".into(),
            layers: Layers::new(files.clone(), 0..KEY_GROUP_COUNT, &[]),
            files,
            mirror: None,
            stored_batches: BTreeMap::new(),
        }]
    }

    /// Writes an entry of `size` bytes. Returns whether that ran on a dedicated thread, and the
    /// number of segments in the resulting state.
    async fn write_entry(
        writers: &mut Vec<TaskStateWriter>,
        epoch: Epoch,
        size: usize,
    ) -> (bool, usize) {
        let mut snapshot = ComponentSnapshot::default();
        let mut key = Vec::new();
        gale_tuple::Writer::new(&mut key).value("key");
        snapshot.operator.put(&key, &[], |entry| entry.value(Value::Bytes(&vec![0; size])));
        let (sender, is_dedicated) = oneshot::channel();
        snapshot.operator.validation = Some(Validation(Box::pin(async move {
            let _ = sender.send(std::thread::current().name() == Some(THREAD_NAME));
            Ok(())
        })));
        let states = schedule_write(writers, epoch, vec![snapshot]).await.unwrap();
        let segment_count = Manifest::decode(states).unwrap().components["count"].segments.len();
        (is_dedicated.await.unwrap(), segment_count)
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
    async fn only_a_large_snapshot_is_written_on_a_dedicated_thread() {
        let writers = &mut create_writers();
        assert_eq!(write_entry(writers, Epoch(1), MIN_SIZE_FOR_THREAD).await, (true, 1));
        assert_eq!(write_entry(writers, Epoch(2), 1).await, (false, 2));
    }

    #[tokio::test]
    async fn a_single_threaded_runtime_starts_no_thread() {
        let writers = &mut create_writers();
        assert_eq!(write_entry(writers, Epoch(1), MIN_SIZE_FOR_THREAD).await, (false, 1));
    }
}
