//! Writes a sink's rows without transactions, at least once.

use anyhow::Result;
use gale_spi::{PendingBatch, PendingBatchId, RejectedRow, SinkCommitter, async_trait};
use gale_tuple::Batch;
use tokio::task::spawn_blocking;

use super::config::ClientSettings;
use super::delivery::{DeliveryQueue, select_retries};
use super::producer::{SharedProducer, TopicProducer, is_message_error, reject_row};

pub(super) struct ImmediateCommitter {
    settings: ClientSettings,
    topic: String,
    /// The producer is recreated after an error, since some errors leave it unusable.
    producer: Option<SharedProducer>,
    /// The batch that an outage has interrupted.
    unfinished: Option<BatchProgress>,
}

struct BatchProgress {
    id: PendingBatchId,
    queue: DeliveryQueue,
    rejected: Vec<RejectedRow>,
}

impl BatchProgress {
    /// Sends the rows of `batch` that are neither delivered nor rejected. It blocks.
    fn send_remaining(&mut self, producer: &TopicProducer, batch: &Batch) -> Result<()> {
        let rows: Vec<_> = batch.iter().collect();
        while let Some(group) = self.queue.next_group() {
            let failures = producer.send_rows(group.iter().map(|&index| (index, rows[index])));
            let Some(&first_error) = failures.values().next() else {
                self.queue.record_success();
                continue;
            };
            let retries = select_retries(
                group,
                |index| failures.contains_key(&index),
                |index| rows[index].get(0).as_bytes(),
            );
            if let Some(&outage) = failures.values().find(|&&code| !is_message_error(code)) {
                self.queue.retain_rows(&retries);
                return Err(producer.describe_outage(outage));
            }
            if let Some(index) = self.queue.record_rejection(&retries) {
                self.rejected.push(reject_row(rows[index], first_error));
            }
        }
        Ok(())
    }
}

impl ImmediateCommitter {
    pub fn new(settings: ClientSettings, topic: String) -> Self {
        ImmediateCommitter { settings, topic, producer: None, unfinished: None }
    }

    async fn take_producer(&mut self) -> Result<SharedProducer> {
        if let Some(producer) = self.producer.take() {
            return Ok(producer);
        }
        let settings = self.settings.clone();
        let topic = self.topic.clone();
        spawn_blocking(move || TopicProducer::connect(&settings, &topic)).await?
    }
}

#[async_trait]
impl SinkCommitter for ImmediateCommitter {
    async fn connect(&mut self) -> Result<()> {
        self.producer = Some(self.take_producer().await?);
        Ok(())
    }

    async fn commit(
        &mut self,
        batch: &PendingBatch,
        _: &[PendingBatchId],
    ) -> Result<Vec<RejectedRow>> {
        let producer = self.take_producer().await?;
        let resumed = self.unfinished.take().filter(|progress| progress.id == batch.id);
        let mut progress = resumed.unwrap_or_else(|| BatchProgress {
            id: batch.id,
            queue: DeliveryQueue::new(batch.rows.len()),
            rejected: Vec::new(),
        });
        let rows = batch.rows.clone();
        let (result, progress, producer) =
            spawn_blocking(move || (progress.send_remaining(&producer, &rows), progress, producer))
                .await?;
        if let Err(outage) = result {
            self.unfinished = Some(progress);
            return Err(outage);
        }
        self.producer = Some(producer);
        Ok(progress.rejected)
    }
}
