//! The position at which a `kafka` spout starts without a checkpoint.

use super::KafkaSpout;

/// The parsed `start` setting of a [`KafkaSpout`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KafkaStart {
    /// The spout starts at the committed offsets of the consumer group.
    Group,
    /// The spout starts at the first retained offset.
    Earliest,
    /// The spout starts at the end of each partition.
    Latest,
    /// The spout starts at this time, in milliseconds since the Unix epoch.
    At(i64),
}

impl KafkaSpout {
    /// Parses the `start` setting, or returns its default.
    pub fn parse_start(&self) -> Result<KafkaStart, String> {
        match self.start.as_deref() {
            // The default group has only Gale's own offsets, which belong to discarded state.
            None if self.group.is_some() => Ok(KafkaStart::Group),
            None | Some("earliest") => Ok(KafkaStart::Earliest),
            Some("latest") => Ok(KafkaStart::Latest),
            Some(text) => match text.parse::<jiff::Timestamp>() {
                Ok(time) => Ok(KafkaStart::At(time.as_millisecond().max(0))),
                Err(_) => Err(format!(
                    "`start` must be earliest, latest or a time like 2017-08-22T13:20:00Z, not `{text}`"
                )),
            },
        }
    }
}
