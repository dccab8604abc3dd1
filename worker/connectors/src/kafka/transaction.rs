//! Writes the batches of a sink in transactions, exactly once.
//!
//! librdkafka cannot resume a transaction after a crash. So a transaction starts only when a checkpoint
//! has its batch, and it includes a commit marker: the batch's sequence, as the offset of a consumer group.
//!
//! The batches of one run and origin have one transactional id, which also names the group. Whichever
//! worker writes one of them first takes that id. The broker then fences the previous holder, and ends its
//! transaction. The marker that is read next is therefore final, and only the id's holder can advance it.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, ensure};
use gale_spi::{
    Bisector, PendingBatch, PendingBatchId, RejectedRow, SinkCommitter, TaskContext, async_trait,
};
use gale_topology::spec::KafkaSink;
use gale_tuple::{Batch, BatchBuilder};
use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerGroupMetadata};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::Producer as _;
use rdkafka::{Offset, TopicPartitionList};
use tokio::task::spawn_blocking;
use xxhash_rust::xxh3::xxh3_64;

use super::BackgroundDrop;
use super::config::ClientSettings;
use super::consumer::serve_events;
use super::diagnosis::{Remedy, diagnose_failures};
use super::producer::{Failures, SharedProducer, TopicProducer, is_message_error, reject_row};

const CONTROL_TIMEOUT: Duration = Duration::from_secs(10);
const KEYLESS_SAMPLE_COUNT: usize = 3;

/// Adjusts a producer's `settings` for transactions, or fails if its properties rule them out.
pub(super) fn enable_transactions(settings: &mut ClientSettings) -> Result<()> {
    let native = settings.config.create_native_config()?;
    ensure!(
        native.get("enable.idempotence")? == "true",
        "the property `enable.idempotence: false` needs `delivery: immediate`"
    );
    // A message's timeout cannot exceed that of its transaction, which brokers limit to 15 minutes.
    let message_timeout: u64 = native.get("message.timeout.ms")?.parse()?;
    let config = &mut settings.config;
    if config.get("transaction.timeout.ms").is_none() {
        config.set("transaction.timeout.ms", message_timeout.clamp(60_000, 900_000).to_string());
    }
    // A transaction often has to wait a few milliseconds for the end of the previous one.
    if config.get("retry.backoff.ms").is_none() {
        config.set("retry.backoff.ms", "10");
    }
    // librdkafka refuses a transactional producer if one of these exceeds the transaction's timeout.
    let limit = config.create_native_config()?.get("transaction.timeout.ms")?.parse()?;
    settings.limit_property("message.timeout.ms", limit)?;
    settings.limit_property("socket.timeout.ms", limit)
}

#[derive(Clone, Copy, Default)]
struct Marker {
    /// The sequence of the last batch that is written.
    sequence: u64,
    /// The sequence of the last batch that has had a rejected row.
    rejecting_sequence: u64,
}

/// The holder of one transactional id.
struct Session {
    producer: SharedProducer,
    group: ConsumerGroupMetadata,
    marker: Marker,
}

impl Session {
    /// Takes the transactional id `id`, and reads its marker. It blocks.
    fn open(settings: &ClientSettings, topic: &str, id: &str, prefix: &str) -> Result<Self> {
        let mut producer_settings = settings.clone();
        producer_settings.config.set("transactional.id", id);
        let mut consumer_settings = settings.clone();
        // With `read_committed`, the broker does not return an offset while a transaction may change it.
        consumer_settings
            .config
            .set("group.id", id)
            .set("isolation.level", "read_committed")
            .set("enable.auto.commit", "false");
        let consumer: BaseConsumer<_> =
            consumer_settings.create_client(settings.create_error_tracker())?;
        let consumer = BackgroundDrop(Some(consumer));
        serve_events(&consumer);
        let producer = TopicProducer::connect(&producer_settings, topic)?;
        let read_marker = || {
            producer.client.init_transactions(CONTROL_TIMEOUT)?;
            let mut request = TopicPartitionList::new();
            request.add_partition(topic, 0);
            let response = consumer.committed_offsets(request, CONTROL_TIMEOUT)?;
            let element = response
                .find_partition(topic, 0)
                .ok_or(KafkaError::OffsetFetch(RDKafkaErrorCode::UnknownPartition))?;
            element.error()?;
            let Offset::Offset(sequence) = element.offset() else { return Ok(Marker::default()) };
            Ok::<_, KafkaError>(Marker {
                sequence: sequence as u64,
                rejecting_sequence: element.metadata().parse().unwrap_or(0),
            })
        };
        let marker = read_marker().map_err(|error| {
            anyhow!(
                "Kafka: {error}; exactly-once delivery needs brokers that support transactions, and the rights Read on the topic, Write on the transactional ids and Read on the groups that start with `{prefix}`; grant them, or set `delivery: immediate`"
            )
        })?;
        Ok(Session {
            producer,
            group: consumer.group_metadata().context("the consumer has no group")?,
            marker,
        })
    }

    /// Sends the rows at the ascending `indexes` in one transaction. It commits with `marker` if there is one
    /// and no row has failed, and otherwise aborts. It blocks.
    fn run_transaction(
        &mut self,
        rows: &Batch,
        indexes: &[usize],
        marker: Option<Marker>,
    ) -> Result<Failures> {
        let client = &self.producer.client;
        client.begin_transaction()?;
        let mut indexes = indexes.iter().peekable();
        let selected =
            rows.iter().enumerate().filter(|(index, _)| indexes.next_if_eq(&index).is_some());
        let mut failures = self.producer.send_rows(selected);
        // The failure of one message fails those that are queued too, with other codes.
        if let Some(&code) = failures
            .values()
            .next()
            .filter(|_| !failures.values().any(|&code| is_message_error(code)))
        {
            return Err(self.producer.describe_outage(code));
        }
        failures.retain(|_, code| is_message_error(*code));
        let Some(marker) = marker.filter(|_| failures.is_empty()) else {
            client.abort_transaction(CONTROL_TIMEOUT)?;
            return Ok(failures);
        };
        let mut offsets = TopicPartitionList::new();
        let mut element = offsets.add_partition(&self.producer.topic, 0);
        element.set_offset(Offset::Offset(marker.sequence as i64))?;
        element.set_metadata(marker.rejecting_sequence.to_string());
        client.send_offsets_to_transaction(&offsets, &self.group, CONTROL_TIMEOUT)?;
        client.commit_transaction(CONTROL_TIMEOUT)?;
        self.marker = marker;
        Ok(failures)
    }
}

/// The run and the origin of a batch.
type SessionKey = (u64, u32);

pub(super) struct TransactionalCommitter {
    settings: ClientSettings,
    topic: String,
    prefix: String,
    /// The part of each transactional id that identifies the sink, its lineage and its topic.
    sink_id: String,
    own_key: SessionKey,
    /// A session is dropped after an error. The next one ends its transaction, and finds the outcome.
    sessions: BTreeMap<SessionKey, Session>,
    /// The producer's `batch.size`, which is lowered if the topic accepts only smaller record batches.
    batch_size: usize,
    /// The rows that are rejected so far in the batch with this id. A retry after an outage keeps them.
    rejected: Option<(PendingBatchId, Failures)>,
    /// The batches that wait behind the current one, in the order in which they are committed.
    waiting: Vec<PendingBatch>,
}

impl TransactionalCommitter {
    pub fn new(
        context: TaskContext<'_>,
        sink: &KafkaSink,
        mut settings: ClientSettings,
        topic: String,
    ) -> Result<Self> {
        enable_transactions(&mut settings)?;
        let hash = xxh3_64(format!("{}:{topic}", context.run.lineage).as_bytes());
        Ok(TransactionalCommitter {
            batch_size: settings.config.create_native_config()?.get("batch.size")?.parse()?,
            settings,
            topic,
            prefix: crate::expand_setting(
                sink.transactional_id_prefix.as_deref().unwrap_or("gale."),
            )?,
            sink_id: format!("{}.{hash:016x}", context.component().name),
            own_key: (context.run.token, context.task as u32),
            sessions: BTreeMap::new(),
            rejected: None,
            waiting: Vec::new(),
        })
    }

    async fn take_session(&mut self, key @ (run, origin): SessionKey) -> Result<Session> {
        self.sessions.retain(|other, _| [key, self.own_key].contains(other));
        if let Some(session) = self.sessions.remove(&key) {
            return Ok(session);
        }
        let mut settings = self.settings.clone();
        settings.config.set("batch.size", self.batch_size.to_string());
        let id = format!("{}{}.{run}.{origin}", self.prefix, self.sink_id);
        let topic = self.topic.clone();
        let prefix = self.prefix.clone();
        spawn_blocking(move || Session::open(&settings, &topic, &id, &prefix)).await?
    }

    async fn get_marker(&mut self, key: SessionKey) -> Result<Marker> {
        let session = self.take_session(key).await?;
        Ok(self.sessions.entry(key).or_insert(session).marker)
    }

    /// Calls [`Session::run_transaction`] on the session of `batch`.
    async fn run_transaction(
        &mut self,
        batch: &PendingBatch,
        indexes: Vec<usize>,
        marker: Option<Marker>,
    ) -> Result<Failures> {
        let key = (batch.id.run, batch.id.origin);
        let mut session = self.take_session(key).await?;
        let rows = batch.rows.clone();
        let (result, session) =
            spawn_blocking(move || (session.run_transaction(&rows, &indexes, marker), session))
                .await?;
        let failures = result.map_err(|error| match error.is::<KafkaError>() {
            true => anyhow!("Kafka: {error}"),
            false => error,
        })?;
        self.sessions.insert(key, session);
        Ok(failures)
    }

    /// Tries to write `batch` and its waiting successors in one transaction, unless it is written.
    /// Otherwise the output would fall behind if checkpoints were more frequent than transactions.
    async fn write_with_successors(&mut self, batch: &PendingBatch) -> Result<()> {
        let PendingBatchId { run, origin, sequence } = batch.id;
        if let Some(index) = self.waiting.iter().position(|waiting| waiting.id == batch.id) {
            self.waiting.drain(..=index);
        }
        let stored = self.get_marker((run, origin)).await?;
        let successors = (self.waiting.iter().zip(sequence + 1..))
            .take_while(|&(next, sequence)| next.id == PendingBatchId { sequence, ..batch.id });
        let count = successors.count();
        if count == 0 || sequence <= stored.sequence {
            return Ok(());
        }
        let mut rows = BatchBuilder::default();
        for part in std::iter::once(batch).chain(&self.waiting[..count]) {
            part.rows.iter().for_each(|row| rows.push_tuple(row));
        }
        let indexes = (0..rows.len()).collect();
        let marker = Marker { sequence: sequence + count as u64, ..stored };
        let combined = PendingBatch { id: batch.id, rows: rows.into() };
        if !self.run_transaction(&combined, indexes, Some(marker)).await?.is_empty() {
            // Rows are refused, so these batches are written one at a time.
            self.waiting.drain(..count);
        }
        Ok(())
    }

    /// Returns those of `suspects` that the broker refuses alone. All of its transactions abort.
    async fn isolate_invalid_rows(
        &mut self,
        batch: &PendingBatch,
        suspects: &[usize],
    ) -> Result<Failures> {
        // A compacted topic refuses each row without a key. That is sampled, since there may be very many.
        let keyless: Vec<_> = batch
            .rows
            .iter()
            .enumerate()
            .filter(|(_, row)| row.get(0).is_null())
            .map(|(index, _)| index)
            .collect();
        let mut needs_keys = suspects.iter().any(|index| keyless.binary_search(index).is_ok());
        for &index in keyless.iter().step_by(keyless.len().div_ceil(KEYLESS_SAMPLE_COUNT).max(1)) {
            needs_keys = needs_keys
                && self.run_transaction(batch, vec![index], None).await?.get(&index)
                    == Some(&RDKafkaErrorCode::InvalidRecord);
        }
        if needs_keys {
            return Ok(keyless
                .into_iter()
                .map(|index| (index, RDKafkaErrorCode::InvalidRecord))
                .collect());
        }
        let mut rejected = Failures::new();
        let mut bisector = Bisector::new(suspects.len());
        while let Some(range) = bisector.next_range() {
            let failures =
                self.run_transaction(batch, suspects[range.clone()].to_vec(), None).await?;
            if failures.is_empty() {
                bisector.record_success(range.len());
            } else if bisector.record_failure(range.len()) {
                rejected.extend(failures);
                bisector.skip_items(1);
            }
        }
        Ok(rejected)
    }
}

#[async_trait]
impl SinkCommitter for TransactionalCommitter {
    async fn connect(&mut self) -> Result<()> {
        self.get_marker(self.own_key).await.map(drop)
    }

    fn preview_batch(&mut self, batch: &PendingBatch) {
        self.waiting.push(batch.clone());
    }

    async fn commit(
        &mut self,
        batch: &PendingBatch,
        _: &[PendingBatchId],
    ) -> Result<Vec<RejectedRow>> {
        let PendingBatchId { run, sequence, origin } = batch.id;
        self.write_with_successors(batch).await?;
        let resumed = self.rejected.take().filter(|(id, _)| *id == batch.id);
        let mut rejected = resumed.map(|(_, rejected)| rejected).unwrap_or_default();
        loop {
            self.rejected = Some((batch.id, rejected.clone()));
            // The session that has this marker also runs the next transaction.
            let stored = self.get_marker((run, origin)).await?;
            let is_written = sequence <= stored.sequence;
            if is_written && sequence > stored.rejecting_sequence {
                return Ok(Vec::new());
            }
            // The rejections of a written batch are found again by transactions that all abort.
            let rejecting_sequence =
                if rejected.is_empty() { stored.rejecting_sequence } else { sequence };
            let marker = (!is_written).then_some(Marker { sequence, rejecting_sequence });
            let indexes =
                (0..batch.rows.len()).filter(|index| !rejected.contains_key(index)).collect();
            let failures = self.run_transaction(batch, indexes, marker).await?;
            if failures.is_empty() {
                let rows = batch.rows.iter().enumerate().take_while(|_| !rejected.is_empty());
                return Ok(rows
                    .filter_map(|(index, row)| Some(reject_row(row, *rejected.get(&index)?)))
                    .collect());
            }
            let sizes: Vec<_> = batch.rows.iter().map(|row| row.encoded().len()).collect();
            match diagnose_failures(&failures, &sizes, self.batch_size) {
                Remedy::Reject(rows) => rejected.extend(rows),
                Remedy::LowerBatchSize(size) => {
                    self.batch_size = size;
                    self.sessions.clear();
                }
                Remedy::Isolate(suspects) => {
                    let invalid = self.isolate_invalid_rows(batch, &suspects).await?;
                    ensure!(
                        !invalid.is_empty(),
                        "Kafka: the topic `{}` has refused a record batch, but none of its records",
                        self.topic
                    );
                    rejected.extend(invalid);
                }
            }
        }
    }
}
