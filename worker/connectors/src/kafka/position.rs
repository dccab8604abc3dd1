//! A position in a partition, and whether the partition's log still continues from it. It does no I/O.
//!
//! The spout's items are a topic, a partition, the next offset, the topic's id, the leader epoch and, if records
//! are unread, the end offset; or a topic, null and the number of partitions that it first had. Format 1 has
//! no id and no epoch.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use gale_spi::{DataLoss, Snapshot};
use gale_tuple::{Tuple, Value};

/// A topic and a partition number.
pub(super) type PartitionId = (String, i32);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Position {
    /// The next offset to read.
    pub next: i64,
    /// The id that distinguishes the topic from another of the same name.
    pub topic_id: Option<String>,
    /// The leader epoch of the record before `next`. librdkafka detects a truncation by it, even if the
    /// log has since grown past `next` again.
    pub epoch: Option<i32>,
}

impl Position {
    /// Fails if the topic with `topic_id` is not the one that this position is in.
    pub fn verify_topic_id(
        &self,
        (topic, _): &PartitionId,
        topic_id: Option<&str>,
    ) -> Result<(), DataLoss> {
        match self.topic_id.as_deref().zip(topic_id) {
            Some((expected, actual)) if expected != actual => Err(DataLoss(format!(
                "the topic `{topic}` has another id than the one that was read, so it was recreated or is on another cluster"
            ))),
            _ => Ok(()),
        }
    }

    /// Returns what the log has lost, if anything. Afterwards the position is one to continue from.
    /// `bounds` are the log's first offset and its end.
    pub fn verify(
        &mut self,
        id @ (topic, number): &PartitionId,
        topic_id: Option<&str>,
        bounds: RangeInclusive<i64>,
    ) -> Option<DataLoss> {
        let next = self.next;
        let first = *bounds.start();
        let end = *bounds.end();
        let replaced = self.verify_topic_id(id, topic_id);
        self.topic_id = topic_id.map(String::from).or(self.topic_id.take());
        let cause = if replaced.is_err() {
            self.next = first;
            self.epoch = None;
            return replaced.err();
        } else if next < first {
            self.next = first;
            self.epoch = None;
            format!("offsets {next} to {} were deleted before they were read", first - 1)
        } else if next > end {
            self.next = end;
            format!("the log ends at offset {end}, and was read up to {next}")
        } else {
            return None;
        };
        Some(DataLoss(format!("partition {number} of `{topic}`: {cause}")))
    }
}

#[derive(Clone, Default)]
pub(super) struct SpoutState {
    pub positions: BTreeMap<PartitionId, Position>,
    /// The last known end offset of each partition, by which a deleted topic is found to have unread records.
    pub end_offsets: BTreeMap<PartitionId, i64>,
    /// The number of partitions that each topic had when it was first read. Later ones are read from their start.
    /// A `topicPattern` has an entry too, which is not a valid topic name. Topics that match it later have 0.
    pub initial_partition_counts: BTreeMap<String, i32>,
}

impl SpoutState {
    pub fn restore<'a>(items: impl Iterator<Item = Tuple<'a>>) -> Self {
        let mut state = SpoutState::default();
        for item in items {
            let Some((topic, value)) = item.get(0).as_str().zip(item.get(2).as_int()) else {
                continue;
            };
            if let Some(number) = item.get(1).as_int() {
                let topic_id = item.get(3).as_str().map(String::from);
                let epoch = item.get(4).as_int().map(|epoch| epoch as i32);
                if let Some(end) = item.get(5).as_int() {
                    state.end_offsets.insert((topic.into(), number as i32), end);
                }
                state.positions.insert(
                    (topic.into(), number as i32),
                    Position { next: value, topic_id, epoch },
                );
            } else {
                let count = state.initial_partition_counts.entry(topic.into()).or_insert(i32::MAX);
                *count = (value as i32).min(*count);
            }
        }
        state
    }

    /// Returns the loss if the topic of `id` has been deleted, and `next` is before the last known end offset.
    pub fn find_deletion_loss(
        &self,
        id @ (topic, number): &PartitionId,
        next: i64,
    ) -> Option<DataLoss> {
        let last = self.end_offsets.get(id).filter(|&&end| end > next)? - 1;
        Some(DataLoss(format!(
            "partition {number} of `{topic}`: the topic is no longer listed, and offsets {next} to {last} were not read"
        )))
    }

    pub fn save(&self, snapshot: &mut Snapshot) {
        for (id @ (topic, number), Position { next, topic_id, epoch }) in &self.positions {
            snapshot.item(|item| {
                item.value(topic.as_str());
                item.value(i64::from(*number));
                item.value(*next);
                item.value(topic_id.as_deref().map_or(Value::Null, Value::from));
                item.value(epoch.map_or(Value::Null, |epoch| Value::Int(epoch.into())));
                let end = self.end_offsets.get(id).filter(|end| *end > next);
                item.value(end.map_or(Value::Null, |&end| Value::Int(end)));
            });
        }
        for (topic, &count) in &self.initial_partition_counts {
            snapshot.item(|item| {
                item.value(topic.as_str());
                item.value(Value::Null);
                item.value(i64::from(count));
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use gale_tuple::BatchBuilder;

    use super::*;

    #[test]
    fn deleted_topic_is_a_loss_only_with_unread_records() {
        let mut items = BatchBuilder::default();
        items.push(&["logs".into(), 0.into(), 3.into(), Value::Null, Value::Null, 5.into()]);
        items.push(&["logs".into(), 1.into(), 3.into()]);
        let state = SpoutState::restore(items.iter());
        let find_loss = |number, next| state.find_deletion_loss(&("logs".into(), number), next);
        assert!(find_loss(0, 3).unwrap().0.ends_with("offsets 3 to 4 were not read"));
        assert!(find_loss(0, 5).is_none() && find_loss(1, 3).is_none());
    }
}
