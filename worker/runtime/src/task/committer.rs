//! Drives a sink's [`SinkCommitter`]: publishes each released batch in order, and detects data loss in
//! the target.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use gale_checkpoint::Acknowledgement;
use gale_spi::{
    DataLoss, DataLossPolicy, PendingBatch, PendingBatchId, RejectedRow, SinkCommitter,
    WorkerHealth,
};
use parking_lot::Mutex;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, timeout};

use crate::ids::FencingToken;
use crate::metrics::{Stopwatch, TimeCounterId};

/// The interval at which an idle sink verifies that its target still has the earlier output.
const VERIFY_INTERVAL: Duration = Duration::from_secs(10);

/// The ids of the batches that the target must contain.
///
/// A target loses its latest writes first, so the task's last batch represents all earlier ones. After
/// a restore, there is one id for each task whose batches this task inherits.
#[derive(Clone, Default)]
pub(super) struct Acknowledgements {
    /// The identity of the target, or `None` if data loss cannot be detected in it.
    target: Option<String>,
    batch_ids: Arc<Mutex<Vec<PendingBatchId>>>,
}

impl Acknowledgements {
    /// Restores those of `stored` that refer to `target`.
    pub fn from_stored<'a>(
        target: Option<String>,
        stored: impl Iterator<Item = &'a Acknowledgement>,
    ) -> Self {
        let batch_ids = stored
            .filter(|ack| Some(&ack.target) == target.as_ref())
            .map(|ack| PendingBatchId { run: ack.run, sequence: ack.sequence, origin: ack.origin })
            .collect();
        Acknowledgements { batch_ids: Arc::new(Mutex::new(batch_ids)), target }
    }

    pub fn to_stored(&self) -> Vec<Acknowledgement> {
        let Some(target) = &self.target else { return Vec::new() };
        let convert_id = |id: &PendingBatchId| Acknowledgement {
            target: target.clone(),
            run: id.run,
            sequence: id.sequence,
            origin: id.origin,
        };
        self.batch_ids.lock().iter().map(convert_id).collect()
    }

    fn get_batch_ids(&self) -> Vec<PendingBatchId> {
        self.batch_ids.lock().clone()
    }

    fn set_last_batch(&self, id: Option<PendingBatchId>) {
        *self.batch_ids.lock() = Vec::from_iter(id.filter(|_| self.target.is_some()));
    }
}

pub(super) struct CommitterDriver {
    pub committer: Box<dyn SinkCommitter>,
    pub released_batches: UnboundedReceiver<PendingBatch>,
    pub acknowledgements: Acknowledgements,
    pub data_loss_policy: DataLossPolicy,
    pub sink_name: String,
    /// The path of the sink in the spec, for error messages.
    pub field_path: String,
    /// Counts the time in which a batch is being published.
    pub publish_timer: (Arc<Stopwatch>, TimeCounterId),
}

impl CommitterDriver {
    /// Publishes each batch, retrying without limit, and passes its rejected rows and the duration to
    /// `report_published`. `token` is that of the current run.
    pub async fn publish_batches(
        mut self,
        token: FencingToken,
        health: WorkerHealth,
        report_published: impl Fn(Vec<RejectedRow>, Duration),
    ) -> Result<()> {
        let mut retry = health.retry(&self.sink_name);
        while retry.check(self.committer.connect().await).await.is_none() {}
        drop(retry);
        let mut next_batch = self.released_batches.try_recv().ok();
        let mut waiting_batches = VecDeque::new();
        let mut has_pruned = false;
        let (stopwatch, publishing_counter) = self.publish_timer.clone();
        loop {
            let start_time = Instant::now();
            if next_batch.is_some() {
                stopwatch.switch_to(publishing_counter);
                while let Ok(batch) = self.released_batches.try_recv() {
                    self.committer.preview_batch(&batch);
                    waiting_batches.push_back(batch);
                }
            }
            let result = self.publish_or_verify(next_batch.as_ref(), &health).await;
            stopwatch.switch_to(TimeCounterId::IDLE);
            let rejected_rows = result.with_context(|| self.field_path.clone())?;
            if let Some(batch) = next_batch {
                self.acknowledgements.set_last_batch(Some(batch.id));
                report_published(rejected_rows, start_time.elapsed());
                // A run's own batches are released only after all inherited ones are published.
                if FencingToken(batch.id.run) == token && !has_pruned {
                    has_pruned = true;
                    if let Err(error) = self.committer.prune_markers().await {
                        let name = &self.sink_name;
                        tracing::warn!("{name}: cannot delete old commit markers: {error:#}");
                    }
                }
            }
            next_batch = waiting_batches.pop_front();
            if next_batch.is_some() {
                continue;
            }
            next_batch = match timeout(VERIFY_INTERVAL, self.released_batches.recv()).await {
                Ok(None) => return Ok(()),
                received => received.ok().flatten(),
            };
        }
    }

    /// Publishes `batch`, or only verifies the acknowledgements if it is `None`.
    async fn publish_or_verify(
        &mut self,
        batch: Option<&PendingBatch>,
        health: &WorkerHealth,
    ) -> Result<Vec<RejectedRow>, DataLoss> {
        let mut retry = health.retry(&self.sink_name);
        loop {
            let acknowledged = self.acknowledgements.get_batch_ids();
            let result = match batch {
                Some(batch) => self.committer.commit(batch, &acknowledged).await,
                None if acknowledged.is_empty() => Ok(Vec::new()),
                None => self.committer.verify_markers(&acknowledged).await.map(|()| Vec::new()),
            };
            match retry.check_transient(result).await {
                Ok(Some(rejected_rows)) => return Ok(rejected_rows),
                Ok(None) => {}
                Err(loss) => {
                    self.data_loss_policy.handle_loss(loss)?;
                    self.acknowledgements.set_last_batch(None);
                }
            }
        }
    }
}
