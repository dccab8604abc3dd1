//! Discovers a task's partitions and their start offsets, and commits their offsets to the consumer group.
//!
//! Gale assigns partitions to tasks itself. It commits to the group only for tools that monitor lag.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow, bail};
use gale_spi::{DataLoss, DataLossPolicy, WorkerHealth};
use gale_topology::spec::KafkaStart;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};
use tokio::sync::{Notify, mpsc, watch};
use xxhash_rust::xxh3::xxh3_64;

use super::consumer::{Client, Subscription, serve_events};
use super::native::{fetch_topic_id, set_list_epoch};
use super::position::{PartitionId, Position, SpoutState};
use super::queue::MessageQueue;
use super::{ErrorTracker, REQUEST_TIMEOUT, fetch_leaders};

const REFRESH_INTERVAL: Duration = Duration::from_secs(2);

/// The next offset to read in each partition.
pub(super) type Offsets = BTreeMap<PartitionId, i64>;

/// Each partition's first offset, and its end.
pub(super) type Bounds = BTreeMap<PartitionId, RangeInclusive<i64>>;

/// A message from the [`PartitionDiscoverer`] to its spout.
pub(super) enum DiscoveryEvent {
    /// The [`SpoutState::initial_partition_counts`], and all partitions of the task, including unreadable ones.
    Discovered(BTreeMap<String, i32>, BTreeSet<PartitionId>),
    /// A partition is now fetched from this position.
    Opened(PartitionId, Position, MessageQueue),
    /// The partitions that cannot be fetched from.
    Unavailable(BTreeSet<PartitionId>),
    /// The topics that match `topicPattern` now.
    Matched(BTreeSet<String>),
    Bounds(Bounds),
    DataLoss(DataLoss),
}

pub(super) fn get_owner_task((topic, number): &PartitionId, task_count: usize) -> usize {
    (xxh3_64(topic.as_bytes()) as u32 as usize + *number as usize) % task_count
}

/// The background task that refreshes metadata, opens new partitions and commits offsets.
pub(super) struct PartitionDiscoverer {
    pub client: Client,
    pub subscription: Subscription,
    pub start: KafkaStart,
    pub task: usize,
    pub task_count: usize,
    pub policy: DataLossPolicy,
    /// The restored state, with the position at which each assigned partition was opened.
    pub state: SpoutState,
    pub assigned: BTreeSet<PartitionId>,
    pub events: mpsc::UnboundedSender<DiscoveryEvent>,
    pub notify: Arc<Notify>,
}

impl PartitionDiscoverer {
    /// Returns once `committed` is closed, and its last offsets are sent.
    pub async fn run(
        mut self,
        mut committed: watch::Receiver<Offsets>,
        health: WorkerHealth,
        component_name: String,
    ) -> Result<()> {
        loop {
            let mut retry = health.retry(&component_name);
            let mut result = None;
            while result.is_none() {
                let offsets = committed.borrow().clone();
                let refreshed;
                (refreshed, self) =
                    tokio::task::spawn_blocking(move || (self.refresh(offsets), self)).await?;
                result = match retry.check_transient(refreshed).await {
                    Ok(result) => result,
                    Err(loss) => {
                        self.send_event(DiscoveryEvent::DataLoss(loss));
                        return Ok(());
                    }
                };
            }
            drop(retry);
            let refresh_time = tokio::time::Instant::now() + REFRESH_INTERVAL;
            while let Ok(changed) = tokio::time::timeout_at(refresh_time, committed.changed()).await
            {
                let offsets = committed.borrow_and_update().clone();
                if changed.is_err() {
                    return Ok(tokio::task::spawn_blocking(move || {
                        self.commit(&offsets, CommitMode::Sync)
                    })
                    .await?);
                }
                self.commit(&offsets, CommitMode::Async);
            }
            // This is delayed, since fetching resumes some time after the brokers respond again.
            self.send_event(DiscoveryEvent::Unavailable(BTreeSet::new()));
        }
    }

    fn send_event(&self, event: DiscoveryEvent) {
        let _ = self.events.send(event);
        self.notify.notify_one();
    }

    /// Also repeats a commit that has failed, and keeps the group's offsets from expiring.
    fn refresh(&mut self, committed: Offsets) -> Result<()> {
        let mut unavailable = self.assigned.clone();
        serve_events(&self.client);
        let result = self.refresh_partitions(&mut unavailable);
        self.commit(&committed, CommitMode::Async);
        serve_events(&self.client);
        result.map_err(|error| {
            self.send_event(DiscoveryEvent::Unavailable(unavailable));
            if error.is::<DataLoss>() { error } else { self.client.context().explain_error(error) }
        })
    }

    /// Each topic and each leader is queried separately, so that one that fails blocks no other.
    /// Partitions whose leader has responded are removed from `unavailable`.
    fn refresh_partitions(&mut self, unavailable: &mut BTreeSet<PartitionId>) -> Result<()> {
        let mut by_leader = BTreeMap::<i32, Vec<PartitionId>>::new();
        let mut topic_ids = BTreeMap::new();
        let mut errors = Vec::new();
        let topics = self.subscription.list_topics(&self.client)?;
        // The state has an entry for a pattern once the topics that first matched it are known.
        let mut pattern_entry = None;
        if let Subscription::Pattern(pattern) = &self.subscription {
            self.send_event(DiscoveryEvent::Matched(topics.clone()));
            unavailable.retain(|(topic, _)| topics.contains(topic));
            pattern_entry = Some(pattern.to_string());
            if topics.is_empty() {
                errors.push(anyhow!("no topic matches `topicPattern`"));
            }
        }
        let counts = &mut self.state.initial_partition_counts;
        if pattern_entry.as_ref().is_some_and(|entry| counts.contains_key(entry)) {
            topics.iter().for_each(|topic| _ = counts.entry(topic.clone()).or_insert(0));
        }
        for topic in topics.iter().cloned() {
            let client = self.client.client();
            let described = fetch_leaders(client, self.client.context(), &topic)
                .and_then(|leaders| Ok((leaders, fetch_topic_id(client, &topic)?)));
            let Ok((leaders, topic_id)) = described.map_err(|error| errors.push(error)) else {
                continue;
            };
            self.state
                .initial_partition_counts
                .entry(topic.clone())
                .or_insert(leaders.len() as i32);
            for (number, leader) in leaders {
                let id = (topic.clone(), number);
                by_leader
                    .entry(leader)
                    .or_default()
                    .extend((get_owner_task(&id, self.task_count) == self.task).then_some(id));
            }
            topic_ids.insert(topic, topic_id);
        }
        // The partitions of a topic that was never found must hold event time back too.
        if topics.iter().all(|topic| self.state.initial_partition_counts.contains_key(topic)) {
            self.state.initial_partition_counts.extend(pattern_entry.map(|entry| (entry, 0)));
            let restored = self
                .state
                .positions
                .keys()
                .filter(|(topic, _)| topics.contains(topic) && !topic_ids.contains_key(topic));
            let ids = by_leader.values().flatten().chain(restored).cloned().collect();
            self.send_event(DiscoveryEvent::Discovered(
                self.state.initial_partition_counts.clone(),
                ids,
            ));
        }
        for (leader, ids) in by_leader.into_iter().filter(|(_, ids)| !ids.is_empty()) {
            let result = match leader {
                ..0 => Err(anyhow!("partition {} of `{}` has no leader", ids[0].1, ids[0].0)),
                _ => self.open_partitions(&ids, &topic_ids),
            };
            match result {
                Ok(()) => unavailable.retain(|id| !ids.contains(id)),
                Err(error) if error.is::<DataLoss>() => return Err(error),
                Err(error) => errors.push(error),
            }
        }
        errors.into_iter().next().map_or(Ok(()), Err)
    }

    /// Starts to fetch those of `ids` that are new, and verifies the topic ids of the others.
    fn open_partitions(
        &mut self,
        ids: &[PartitionId],
        topic_ids: &BTreeMap<String, Option<String>>,
    ) -> Result<()> {
        let bounds = fetch_bounds(&self.client, ids)?;
        self.send_event(DiscoveryEvent::Bounds(bounds.clone()));
        let new_ids: Vec<_> =
            ids.iter().filter(|id| !self.state.positions.contains_key(*id)).cloned().collect();
        for (id, next) in self.find_start_offsets(&new_ids)? {
            self.state.positions.insert(id, Position { next, ..Position::default() });
        }
        let mut opened = Vec::new();
        for id in ids {
            let mut position = self.state.positions[id].clone();
            let topic_id = topic_ids[&id.0].as_deref();
            if self.assigned.contains(id) {
                position.verify_topic_id(id, topic_id)?;
                continue;
            }
            // A start offset that was just resolved may be past the end offset that was fetched before it.
            let end = if new_ids.contains(id) && self.start != KafkaStart::Group {
                i64::MAX
            } else {
                *bounds[id].end()
            };
            if let Some(loss) = position.verify(id, topic_id, *bounds[id].start()..=end) {
                self.policy.handle_loss(loss)?;
            }
            // Split off before it is assigned, a partition never has a message in the main queue.
            let queue = MessageQueue::split_from(&self.client, id)?;
            opened.push((id, position, queue));
        }
        if opened.is_empty() {
            return Ok(());
        }
        let assignment = build_partition_list(
            opened.iter().map(|(id, position, _)| (*id, Offset::Offset(position.next))),
        )?;
        self.client.incremental_assign(&assignment)?;
        if let Err(error) =
            opened.iter().try_for_each(|(id, position, _)| self.validate_epoch(id, position))
        {
            self.client.incremental_unassign(&assignment)?;
            return Err(error);
        }
        for (id, position, queue) in opened {
            self.assigned.insert(id.clone());
            self.state.positions.insert(id.clone(), position.clone());
            self.send_event(DiscoveryEvent::Opened(id.clone(), position, queue));
        }
        Ok(())
    }

    /// librdkafka asks the leader whether its log has a position's epoch only on a seek, not on an
    /// assignment. The seek also discards what has been fetched since the assignment.
    fn validate_epoch(&self, id: &PartitionId, position: &Position) -> Result<()> {
        let Some(epoch) = position.epoch else { return Ok(()) };
        let deadline = Instant::now() + REQUEST_TIMEOUT;
        loop {
            let mut target =
                build_partition_list([(id, Offset::Offset(position.next))].into_iter())?;
            set_list_epoch(&mut target, 0, epoch);
            match read_offsets(&self.client.seek_partitions(target, REQUEST_TIMEOUT)?) {
                // The assignment takes effect in the background.
                Err(_) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(2)),
                result => return result.map(drop),
            }
        }
    }

    /// Resolves `start` to concrete offsets, so that a checkpoint has them even if nothing has been read.
    fn find_start_offsets(&self, ids: &[PartitionId]) -> Result<Offsets> {
        let mut starts = Offsets::new();
        let find_unresolved = |starts: &Offsets, includes_added: bool| -> Vec<&PartitionId> {
            ids.iter()
                .filter(|id| {
                    !starts.contains_key(*id)
                        && (includes_added || id.1 < self.state.initial_partition_counts[&id.0])
                })
                .collect()
        };
        let initial = find_unresolved(&starts, false);
        match self.start {
            KafkaStart::Group if !initial.is_empty() => {
                let request =
                    build_partition_list(initial.into_iter().map(|id| (id, Offset::Invalid)))?;
                starts.extend(read_offsets(
                    &self.client.committed_offsets(request, REQUEST_TIMEOUT)?,
                )?);
            }
            KafkaStart::Latest => {
                starts.extend(resolve_offsets(&self.client, initial, Offset::End)?)
            }
            KafkaStart::At(time) => {
                // The end comes first: a partition has no offset for a time that is past its last record.
                let ends = resolve_offsets(&self.client, initial.clone(), Offset::End)?;
                starts.extend(ends.into_iter().chain(resolve_offsets(
                    &self.client,
                    initial,
                    Offset::Offset(time),
                )?));
            }
            KafkaStart::Group | KafkaStart::Earliest => {}
        }
        let beginnings =
            resolve_offsets(&self.client, find_unresolved(&starts, true), Offset::Beginning)?;
        starts.extend(beginnings);
        if let Some((topic, number)) = ids.iter().find(|id| !starts.contains_key(*id)) {
            bail!("partition {number} of `{topic}` has no start offset");
        }
        Ok(starts)
    }

    fn commit(&self, offsets: &Offsets, mode: CommitMode) {
        if let Ok(offsets) =
            build_partition_list(offsets.iter().map(|(id, &offset)| (id, Offset::Offset(offset))))
            && offsets.count() > 0
        {
            let _ = self.client.commit(&offsets, mode);
        }
    }
}

/// Returns each partition's offset at `target`, which is the beginning, the end, or a timestamp.
fn resolve_offsets(
    client: &BaseConsumer<ErrorTracker>,
    ids: Vec<&PartitionId>,
    target: Offset,
) -> Result<Offsets> {
    if ids.is_empty() {
        return Ok(Offsets::new());
    }
    read_offsets(&client.offsets_for_times(
        build_partition_list(ids.into_iter().map(|id| (id, target)))?,
        REQUEST_TIMEOUT,
    )?)
}

pub(super) fn fetch_bounds(
    client: &BaseConsumer<ErrorTracker>,
    ids: &[PartitionId],
) -> Result<Bounds> {
    let firsts = resolve_offsets(client, ids.iter().collect(), Offset::Beginning)?;
    let ends = resolve_offsets(client, ids.iter().collect(), Offset::End)?;
    let find_bounds = |id @ (topic, number): &PartitionId| match (firsts.get(id), ends.get(id)) {
        (Some(&first), Some(&end)) => Ok((id.clone(), first..=end)),
        _ => bail!("partition {number} of `{topic}` has no offsets"),
    };
    ids.iter().map(find_bounds).collect()
}

fn build_partition_list<'n>(
    entries: impl Iterator<Item = (&'n PartitionId, Offset)>,
) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for ((topic, number), offset) in entries {
        list.add_partition(topic, *number).set_offset(offset)?;
    }
    Ok(list)
}

/// Returns the offset of each partition in `list` that has one.
fn read_offsets(list: &TopicPartitionList) -> Result<Offsets> {
    let mut offsets = Offsets::new();
    for partition in list.elements() {
        partition.error().with_context(|| {
            format!("partition {} of `{}`", partition.partition(), partition.topic())
        })?;
        if let Offset::Offset(offset) = partition.offset() {
            offsets.insert((partition.topic().into(), partition.partition()), offset);
        }
    }
    Ok(offsets)
}
