//! A position in a Redis stream, and whether the stream still continues from it. It does no I/O.
//!
//! A stream has no identity, so the position has digests of two of its entries. Trimming leaves no
//! trace but the count of entries that the stream has had, so the position has its own count.

use gale_tuple::{Tuple, Value, Writer};

/// Milliseconds, and a sequence number.
pub(super) type EntryId = (u64, u64);

pub(super) fn parse_id(id: &str) -> EntryId {
    id.split_once('-')
        .and_then(|(time, sequence)| time.parse().ok().zip(sequence.parse().ok()))
        .unwrap_or_default()
}

pub(super) fn format_id((time, sequence): EntryId) -> String {
    format!("{time}-{sequence}")
}

/// The reply of `inspect_stream.lua`.
pub(super) type InspectReply =
    (u64, String, Option<u64>, Option<String>, Option<String>, Option<String>, Option<String>);

/// The state of a stream at one moment.
pub(super) struct StreamInfo {
    length: u64,
    last_generated: EntryId,
    added_count: Option<u64>,
    max_deleted: EntryId,
    first: Option<EntryId>,
    first_digest: Option<u64>,
    /// The digest of the entry at the position, if the stream has that entry.
    entry_digest: Option<u64>,
}

impl From<InspectReply> for StreamInfo {
    fn from(
        (length, last, added_count, deleted, first, first_digest, entry_digest): InspectReply,
    ) -> Self {
        let shorten = |digest: Option<String>| u64::from_str_radix(digest?.get(..16)?, 16).ok();
        StreamInfo {
            length,
            last_generated: parse_id(&last),
            added_count,
            max_deleted: deleted.as_deref().map(parse_id).unwrap_or_default(),
            first: first.as_deref().map(parse_id),
            first_digest: shorten(first_digest),
            entry_digest: shorten(entry_digest),
        }
    }
}

impl StreamInfo {
    fn count_removed(&self) -> Option<u64> {
        Some(self.added_count?.saturating_sub(self.length))
    }
}

/// A position, which is stored as one item of these fields. Format 1 has only the first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct StreamPosition {
    /// The last entry that was read, or zeros.
    pub last: EntryId,
    /// The number of entries that the stream has had up to `last`, if that is known.
    count: Option<u64>,
    /// The digests of the stream's first entry at the latest check, and of `last`, if they are known.
    first_digest: Option<u64>,
    last_digest: Option<u64>,
    /// Whether `last`, but no later entry, had been removed at the latest check.
    is_trimmed: bool,
}

impl StreamPosition {
    pub fn restore(item: Tuple<'_>) -> Self {
        let [count, first_digest, last_digest] =
            [1, 2, 3].map(|slot| item.get(slot).as_whole().map(|n| n as u64));
        let last = item.get(0).as_str().map(parse_id).unwrap_or_default();
        StreamPosition {
            last,
            count,
            first_digest,
            last_digest,
            is_trimmed: item.get(4) == Value::Bool(true),
        }
    }

    pub fn save(&self, item: &mut Writer<'_>) {
        item.value(format_id(self.last).as_str());
        for number in [self.count, self.first_digest, self.last_digest] {
            item.value(number.map_or(Value::Null, Value::Uint));
        }
        item.value(self.is_trimmed);
    }

    /// Moves past the entry that follows.
    pub fn advance(&mut self, id: EntryId) {
        *self = StreamPosition {
            last: id,
            count: self.count.map(|count| count + 1),
            last_digest: None,
            is_trimmed: false,
            ..*self
        };
    }

    /// Returns what the stream has lost, if anything. Afterwards the position is one to continue from.
    /// `stream` is `None` if the key does not exist.
    pub fn verify(&mut self, stream: Option<&StreamInfo>) -> Option<String> {
        let last = format_id(self.last);
        let is_at_start = self.last == (0, 0);
        let Some(stream) = stream else {
            *self = StreamPosition::default();
            return (!is_at_start).then(|| format!("it does not exist, and was read up to {last}"));
        };
        let has_same_first =
            self.first_digest.is_none() || stream.first_digest == self.first_digest;
        let is_replaced = (!has_same_first && stream.count_removed() == Some(0))
            || stream
                .entry_digest
                .zip(self.last_digest)
                .is_some_and(|(actual, expected)| actual != expected);
        let has_earlier = stream.first.is_some_and(|first| first <= self.last);
        let loss = if is_at_start {
            None
        } else if is_replaced {
            *self = StreamPosition::default();
            Some(format!("it is not the stream that was read up to {last}"))
        } else if stream.last_generated < self.last {
            self.last = stream.last_generated;
            Some(format!(
                "it ends at {}, and was read up to {last}",
                format_id(stream.last_generated)
            ))
        } else if has_earlier {
            let is_missing =
                stream.entry_digest.is_none() && stream.max_deleted < self.last && !self.is_trimmed;
            is_missing.then(|| {
                format!("it has earlier entries but not {last}, which was the last to be read")
            })
        } else {
            match stream.count_removed().zip(self.count) {
                Some((removed, count)) if removed > count => Some(format!(
                    "{} entries after {last} were trimmed before they were read",
                    removed - count
                )),
                Some((removed, count)) if removed < count => {
                    Some(format!("it is not the stream that was read up to {last}"))
                }
                None if !self.is_trimmed && stream.last_generated > self.last => Some(format!(
                    "it was trimmed past {last}, so entries may have been removed before they were read"
                )),
                _ => None,
            }
        };
        self.count = if stream.max_deleted > self.last {
            // An entry that its producer has deleted is not data loss, but it cannot be counted.
            None
        } else if stream.last_generated == self.last {
            stream.added_count
        } else if stream.first.is_none_or(|first| first > self.last) {
            stream.count_removed()
        } else {
            self.count.filter(|_| loss.is_none())
        };
        self.first_digest = stream.first_digest;
        self.last_digest = stream.entry_digest.filter(|_| loss.is_none());
        self.is_trimmed = self.last != (0, 0) && self.last_digest.is_none();
        loss
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Describes a stream that has had the ids 1 to `added`, of which those from `first` on remain. `salt` stands
    /// for its contents.
    fn build_stream_info(
        first: u64,
        added: u64,
        salt: u64,
        has_counts: bool,
        position: &StreamPosition,
    ) -> StreamInfo {
        let digest = |id: u64| (first..=added).contains(&id).then_some(id + salt);
        StreamInfo {
            length: added + 1 - first,
            last_generated: (added, 0),
            added_count: has_counts.then_some(added),
            max_deleted: (0, 0),
            first: digest(first).map(|_| (first, 0)),
            first_digest: digest(first),
            entry_digest: digest(position.last.0),
        }
    }

    fn read_five_entries(has_counts: bool) -> StreamPosition {
        let mut position = StreamPosition::default();
        assert_eq!(position.verify(Some(&build_stream_info(1, 8, 0, has_counts, &position))), None);
        (1..=5).for_each(|id| position.advance((id, 0)));
        assert_eq!(position.verify(Some(&build_stream_info(1, 8, 0, has_counts, &position))), None);
        position
    }

    #[test]
    fn each_kind_of_loss_is_reported_once_and_gives_a_position_to_continue_from() {
        for (first, added, salt, expected_loss, expected_last) in [
            (5, 9, 0, "", 5),
            (6, 9, 0, "", 5),
            (8, 9, 0, "2 entries after 5-0 were trimmed", 5),
            (1, 3, 0, "it ends at 3-0", 3),
            (1, 3, 100, "it is not the stream", 0),
            (2, 9, 100, "it is not the stream", 0),
        ] {
            let mut position = read_five_entries(true);
            let loss = position
                .verify(Some(&build_stream_info(first, added, salt, true, &position)))
                .unwrap_or_default();
            assert!(
                loss.starts_with(expected_loss) && loss.is_empty() == expected_loss.is_empty(),
                "{loss}"
            );
            assert_eq!(position.last.0, expected_last);
            assert_eq!(
                position.verify(Some(&build_stream_info(first, added, salt, true, &position))),
                None
            );
        }
        assert!(read_five_entries(true).verify(None).unwrap().contains("does not exist"));
    }

    #[test]
    fn without_counts_only_a_trim_that_could_have_removed_unread_entries_is_a_loss() {
        let mut position = read_five_entries(false);
        assert_eq!(position.verify(Some(&build_stream_info(6, 5, 0, false, &position))), None);
        assert_eq!(position.verify(Some(&build_stream_info(6, 7, 0, false, &position))), None);
        let mut position = read_five_entries(false);
        assert!(position.verify(Some(&build_stream_info(7, 8, 0, false, &position))).is_some());
    }
}
