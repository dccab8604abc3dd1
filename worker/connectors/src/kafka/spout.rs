//! The `kafka` spout. Each partition is a split, with a queue of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use gale_formats::{Decoder, SchemaLoader};
use gale_spi::{
    DataLoss, DataLossPolicy, Flow, Lag, Output, Snapshot, SourceOperator, Splits, TaskContext,
    Validation, async_trait,
};
use gale_topology::spec::{Decode, Format, KafkaAttribute, KafkaSpout};
use gale_tuple::Value;
use rdkafka::Offset;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::JoinSet;

use super::consumer::{Client, Subscription, create_client};
use super::native::{fetch_topic_id, get_list_epoch};
use super::partitions::{Bounds, DiscoveryEvent, Offsets, PartitionDiscoverer, get_owner_task};
use super::position::{PartitionId, Position, SpoutState};
use super::queue::MessageQueue;
use super::run::MessageRun;
use crate::expand_setting;

/// Brokers that are down delay a checkpoint for this long, once.
const VALIDATION_TIMEOUT: Duration = Duration::from_secs(2);

struct Partition {
    id: PartitionId,
    /// The position and the queue, or `None` until the partition's leader has responded.
    reader: Option<(Position, MessageQueue)>,
    is_at_end: bool,
    /// The offset at which the end was last reached. Unlike the position, it is past transaction markers.
    eof_offset: i64,
}

/// Wakes the spout when a schema has been fetched.
struct SpoutWaker(Arc<Notify>);

impl Wake for SpoutWaker {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

pub(super) struct TopicSpout {
    decoder: Decoder,
    schema_loader: Option<(SchemaLoader, Waker)>,
    /// The JSON messages that are read and not yet decoded. It is `None` if each needs its own call.
    run: Option<MessageRun>,
    /// The topics that match `topicPattern`, once they are known.
    matched_topics: Option<BTreeSet<String>>,
    metadata: Vec<KafkaAttribute>,
    /// With `decode.changelog`, a tombstone is a row of this many nulls, the metadata and the key.
    tombstone_field_count: Option<usize>,
    policy: DataLossPolicy,
    partitions: Vec<Partition>,
    /// The partition that is read next, unless event time determines the order.
    round_robin_index: usize,
    /// The saved state, which includes partitions that are not being read now.
    state: SpoutState,
    has_discovered: bool,
    unavailable: BTreeSet<PartitionId>,
    bounds: Bounds,
    loss: Option<DataLoss>,
    events: mpsc::UnboundedReceiver<DiscoveryEvent>,
    notify: Arc<Notify>,
    /// The offsets of the checkpoint that is in progress.
    saved: Offsets,
    /// Dropping this sender stops the discoverer.
    committed: Option<watch::Sender<Offsets>>,
    discoverer: JoinSet<Result<()>>,
    /// This is dropped last, since the queues also hold the client and must not be the ones to close it.
    client: Client,
}

impl TopicSpout {
    pub fn new(context: TaskContext<'_>, settings: &KafkaSpout, decode: &Decode) -> Result<Self> {
        let topology = &context.run.topology;
        let component = &context.component().name;
        let task = context.task;
        let task_count = context.task_count();
        let mut state = SpoutState::restore(context.items());
        state.positions.retain(|id, _| get_owner_task(id, task_count) == task);
        let subscription = Subscription::new(settings)?;
        // A topic that an edited `topicPattern` excludes is not a loss.
        state.end_offsets.retain(|(topic, _), _| subscription.matches_pattern(topic));
        let group = settings.group.as_deref().map_or(
            Ok(format!("gale.{}.{}.{component}", topology.namespace, topology.name)),
            expand_setting,
        )?;
        let client = create_client(settings, &group, context.component().on_data_loss)?;
        let notify = Arc::new(Notify::new());
        let (event_sender, events) = mpsc::unbounded_channel();
        let (committed, committed_receiver) = watch::channel(Offsets::new());
        let discoverer = PartitionDiscoverer {
            client: client.clone(),
            subscription,
            start: settings.parse_start().map_err(|error| anyhow!(error))?,
            task,
            task_count,
            policy: context.get_data_loss_policy(),
            state: state.clone(),
            assigned: BTreeSet::new(),
            events: event_sender,
            notify: notify.clone(),
        };
        Ok(TopicSpout {
            decoder: Decoder::new(decode)?,
            schema_loader: SchemaLoader::new(context, decode)?
                .map(|loader| (loader, Arc::new(SpoutWaker(notify.clone())).into())),
            run: (decode.format == Format::Json
                && decode.encoding.is_none()
                && settings.metadata.is_empty())
            .then(MessageRun::default),
            matched_topics: None,
            metadata: settings.metadata.values().copied().collect(),
            tombstone_field_count: decode
                .changelog
                .as_ref()
                .map(|_| decode.get_output_fields().len()),
            policy: context.get_data_loss_policy(),
            partitions: Vec::new(),
            round_robin_index: 0,
            state,
            has_discovered: false,
            unavailable: BTreeSet::new(),
            bounds: Bounds::new(),
            loss: None,
            events,
            notify,
            saved: Offsets::new(),
            committed: Some(committed),
            discoverer: JoinSet::from_iter([discoverer.run(
                committed_receiver,
                context.health.clone(),
                component.clone(),
            )]),
            client,
        })
    }

    fn apply_events(&mut self) {
        while let Ok(event) = self.events.try_recv() {
            match event {
                DiscoveryEvent::Unavailable(ids) => self.unavailable = ids,
                DiscoveryEvent::Matched(topics) => {
                    for topic in
                        self.matched_topics.iter().flat_map(|previous| previous.difference(&topics))
                    {
                        tracing::warn!(
                            "Kafka: the topic `{topic}` is no longer listed, so it is not read"
                        );
                    }
                    // `read_split` checks the open partitions, after their fetched records.
                    let deleted: Vec<_> = (self.state.positions.iter())
                        .filter(|(id, _)| !topics.contains(&id.0))
                        .filter(|(id, _)| {
                            !self
                                .partitions
                                .iter()
                                .any(|partition| partition.id == **id && partition.reader.is_some())
                        })
                        .map(|(id, position)| (id.clone(), position.next))
                        .collect();
                    for (id, next) in deleted {
                        if let Err(loss) = self.check_deleted_partition(&id, next) {
                            self.loss = Some(loss);
                        }
                    }
                    self.matched_topics = Some(topics);
                }
                DiscoveryEvent::Bounds(bounds) => {
                    let ends = bounds.iter().map(|(id, bounds)| (id.clone(), *bounds.end()));
                    self.state.end_offsets.extend(ends);
                    self.bounds.extend(bounds);
                }
                DiscoveryEvent::DataLoss(loss) => self.loss = Some(loss),
                DiscoveryEvent::Discovered(initial_partition_counts, mut ids) => {
                    self.state.initial_partition_counts = initial_partition_counts;
                    self.has_discovered = true;
                    for partition in &self.partitions {
                        ids.remove(&partition.id);
                    }
                    self.partitions.extend(ids.into_iter().map(|id| Partition {
                        id,
                        reader: None,
                        is_at_end: false,
                        eof_offset: 0,
                    }));
                }
                DiscoveryEvent::Opened(id, position, mut queue) => {
                    let existing_index =
                        self.partitions.iter().position(|partition| partition.id == id);
                    let notify = self.notify.clone();
                    queue.set_nonempty_callback(move || notify.notify_one());
                    let partition = Partition {
                        id,
                        reader: Some((position, queue)),
                        is_at_end: false,
                        eof_offset: 0,
                    };
                    match existing_index {
                        Some(index) => self.partitions[index] = partition,
                        None => self.partitions.push(partition),
                    }
                    self.notify.notify_one();
                }
            }
        }
    }

    /// Applies `onDataLoss` if the partition `id` of a deleted topic had records from `next` on.
    fn check_deleted_partition(&mut self, id: &PartitionId, next: i64) -> Result<(), DataLoss> {
        if let Some(loss) = self.state.find_deletion_loss(id, next) {
            self.policy.handle_loss(loss)?;
        }
        self.state.end_offsets.remove(id);
        Ok(())
    }

    fn process_events(&mut self) -> Result<()> {
        self.apply_events();
        self.loss.take().map_or(Ok(()), |loss| Err(self.policy.create_rewind_error(loss)))
    }

    /// Emits the available messages of `split`, or adds them to the run.
    fn read_messages(&mut self, split: usize, out: &mut Output, budget: usize) -> Result<Flow> {
        let Partition { id, reader, is_at_end, eof_offset } = &mut self.partitions[split];
        let ((topic, number), Some((Position { next, epoch, .. }, queue))) = (&*id, reader) else {
            return Ok(Flow::Waiting);
        };
        // Records that are skipped emit nothing, so the budget must also bound their number.
        for _ in 0..budget {
            let message = match queue.poll_message() {
                None if *is_at_end && !self.unavailable.contains(id) => return Ok(Flow::CaughtUp),
                None => return Ok(Flow::Waiting),
                Some(message) => message,
            };
            match message.get_error() {
                None => {}
                Some(RDKafkaErrorCode::PartitionEOF) => {
                    *is_at_end = true;
                    *eof_offset = message.offset();
                    continue;
                }
                Some(code) if is_transient(code) => continue,
                Some(RDKafkaErrorCode::AutoOffsetReset) => {
                    bail!(DataLoss(format!(
                        "partition {number} of `{topic}`: the log no longer continues from offset {next}; records were deleted before they were read, or the log was truncated or recreated"
                    )))
                }
                // librdkafka might skip the records that it could not read.
                Some(code) => bail!(
                    "{topic}/{number}, at offset {next}: {}",
                    self.client
                        .context()
                        .explain_error(KafkaError::MessageConsumption(code).into())
                ),
            }
            if let Some((loader, waker)) = &mut self.schema_loader
                && loader
                    .poll_schema(
                        message.payload().unwrap_or_default(),
                        &mut Context::from_waker(waker),
                    )
                    .is_pending()
            {
                queue.push_back(message);
                *is_at_end = false;
                return Ok(Flow::Waiting);
            }
            let message_epoch = message.get_leader_epoch();
            // librdkafka has rewound in a truncated log. Only the records of a later leader epoch are new.
            if message.offset() < *next {
                if message_epoch <= *epoch || epoch.is_none() {
                    continue;
                }
                let cause = format!(
                    "partition {number} of `{topic}`: the log was truncated to offset {}, and was read up to {next}",
                    message.offset()
                );
                self.policy.handle_loss(DataLoss(cause))?;
            }
            *next = message.offset() + 1;
            *epoch = message_epoch;
            *is_at_end = false;
            if let Some(run) = &mut self.run {
                if message.payload().is_some_and(|record| run.try_push(record, message.offset())) {
                    if out.size() + run.size() >= budget {
                        break;
                    }
                    continue;
                }
                run.emit_records(&mut self.decoder, out, |offset| locate_message(id, offset));
            }
            let location = || locate_message(id, message.offset());
            let get_timestamp = || {
                let millis = message.get_timestamp_millis();
                millis.map_or(Value::Null, |millis| Value::Time(millis.saturating_mul(1000)))
            };
            let write_metadata = |row: &mut gale_tuple::Writer<'_>| {
                for part in &self.metadata {
                    row.value(match part {
                        KafkaAttribute::Key => {
                            message.key().map_or(Value::Null, Value::text_or_bytes)
                        }
                        KafkaAttribute::Headers => {
                            message.write_headers(row);
                            continue;
                        }
                        KafkaAttribute::Topic => topic.as_str().into(),
                        KafkaAttribute::Partition => Value::Int((*number).into()),
                        KafkaAttribute::Offset => Value::Int(message.offset()),
                        KafkaAttribute::Timestamp => get_timestamp(),
                    });
                }
            };
            match (message.payload(), self.tombstone_field_count) {
                (Some(record), _) => {
                    self.decoder.emit_with_metadata(record, out, location, write_metadata)
                }
                (None, Some(field_count)) => out.rows().row(|row| {
                    (0..field_count).for_each(|_| row.value(Value::Null));
                    write_metadata(row);
                    row.value(message.key().map_or(Value::Null, Value::Bytes));
                    row.value(get_timestamp());
                }),
                (None, None) => {}
            }
            if out.size() >= budget {
                break;
            }
        }
        Ok(Flow::More)
    }

    /// librdkafka continues at its offset in a topic that has been recreated. So a checkpoint has
    /// `positions` only if their topics still have the same ids after the records were read.
    fn validate_topic_ids(&self, positions: BTreeMap<PartitionId, Position>) -> Validation {
        let client = self.client.clone();
        let policy = self.policy.clone();
        let request = tokio::task::spawn_blocking(move || {
            let mut topic_ids = BTreeMap::new();
            positions.iter().try_for_each(|(id, position)| {
                let topic_id = topic_ids
                    .entry(&id.0)
                    .or_insert_with(|| fetch_topic_id(client.client(), &id.0).ok().flatten());
                position.verify_topic_id(id, topic_id.as_deref())
            })
        });
        Validation(Box::pin(async move {
            match tokio::time::timeout(VALIDATION_TIMEOUT, request).await {
                Ok(Ok(Err(loss))) => Err(policy.create_rewind_error(loss)),
                _ => Ok(()),
            }
        }))
    }
}

#[async_trait]
impl SourceOperator for TopicSpout {
    fn next(&mut self, out: &mut Output, budget: usize) -> Result<Flow> {
        self.process_events()?;
        for _ in 0..self.partitions.len() {
            self.round_robin_index = (self.round_robin_index + 1) % self.partitions.len();
            if self.read_split(self.round_robin_index, out, budget)? == Flow::More {
                return Ok(Flow::More);
            }
        }
        Ok(if self.partitions.iter().all(|partition| partition.is_at_end) {
            Flow::CaughtUp
        } else {
            Flow::Waiting
        })
    }

    fn discover_splits(&mut self) -> Result<Splits> {
        self.process_events()?;
        Ok(if self.has_discovered { Splits::SoFar(self.partitions.len()) } else { Splits::Unknown })
    }

    fn get_split_name(&self, split: usize) -> String {
        let (topic, number) = &self.partitions[split].id;
        format!("{topic}/{number}")
    }

    fn read_split(&mut self, split: usize, out: &mut Output, budget: usize) -> Result<Flow> {
        let flow = self.read_messages(split, out, budget)?;
        let Partition { id, reader, is_at_end, eof_offset } = &mut self.partitions[split];
        if let Some(run) = &mut self.run {
            run.emit_records(&mut self.decoder, out, |offset| locate_message(id, offset));
        }
        // A deleted topic must not hold event time back.
        let is_deleted = self.matched_topics.as_ref().is_some_and(|topics| !topics.contains(&id.0));
        if !is_deleted || flow == Flow::More {
            return Ok(flow);
        }
        *is_at_end = true;
        // A record that waits for its schema is buffered, and is not lost.
        if let Some((position, queue)) = reader
            && !queue.has_buffered_messages()
            && self.state.end_offsets.contains_key(id)
        {
            let (id, next) = (id.clone(), position.next.max(*eof_offset));
            self.check_deleted_partition(&id, next)?;
        }
        Ok(Flow::CaughtUp)
    }

    async fn ready(&mut self) {
        self.notify.notified().await;
    }

    fn save(&mut self, _: u64, snapshot: &mut Snapshot) {
        self.apply_events();
        // Only the client's own position is past a transaction marker, which is not delivered as a record.
        let list = self.client.position().unwrap_or_default();
        let consumer_positions =
            list.elements().into_iter().enumerate().filter_map(|(index, element)| {
                let Offset::Offset(next) = element.offset() else { return None };
                Some((
                    (element.topic().to_string(), element.partition()),
                    (next, get_list_epoch(&list, index)),
                ))
            });
        let consumer_positions: BTreeMap<_, _> = consumer_positions.collect();
        let mut advanced = BTreeMap::new();
        for Partition { id, reader, is_at_end, eof_offset } in &mut self.partitions {
            let Some((position, queue)) = reader else { continue };
            let is_drained = *is_at_end && !queue.has_buffered_messages();
            if let Some(&(next, epoch)) =
                consumer_positions.get(id).filter(|(next, _)| is_drained && *next > position.next)
            {
                position.next = next;
                position.epoch = epoch;
            }
            if self.state.end_offsets.get(id).is_some_and(|end| *end <= *eof_offset) {
                self.state.end_offsets.remove(id);
            }
            self.saved.insert(id.clone(), position.next);
            if self.state.positions.insert(id.clone(), position.clone()).as_ref() != Some(position)
            {
                advanced.insert(id.clone(), position.clone());
            }
        }
        snapshot.validation = (!advanced.is_empty()).then(|| self.validate_topic_ids(advanced));
        self.state.save(snapshot);
    }

    fn notify_committed(&mut self, _: u64) {
        if let Some(committed) =
            self.committed.as_ref().filter(|committed| *committed.borrow() != self.saved)
        {
            committed.send_replace(self.saved.clone());
        }
    }

    fn get_lag(&mut self) -> Option<Lag> {
        self.apply_events();
        let count_unread = |Partition { id, reader, .. }: &Partition| {
            let bounds = self.bounds.get(id)?;
            u64::try_from(bounds.end() - reader.as_ref()?.0.next.max(*bounds.start())).ok()
        };
        self.has_discovered
            .then(|| Lag::Records(self.partitions.iter().filter_map(count_unread).sum()))
    }

    fn count_partitions(&self) -> Option<usize> {
        self.has_discovered.then_some(self.partitions.len())
    }

    async fn close(&mut self) {
        self.committed = None;
        self.discoverer.join_next().await;
    }
}

fn locate_message((topic, number): &PartitionId, offset: i64) -> String {
    format!("{topic}/{number}, at offset {offset}")
}

/// Returns whether the client retries from the same offset. The discoverer reports such an error if it persists.
fn is_transient(code: RDKafkaErrorCode) -> bool {
    use RDKafkaErrorCode::*;
    matches!(
        code,
        UnknownTopicOrPartition
            | UnknownPartition
            | UnknownTopic
            | UnknownTopicId
            | BrokerTransportFailure
            | NotLeaderForPartition
            | LeaderNotAvailable
    )
}
