//! The settings of the `kafka` spout and sink.

use std::collections::BTreeMap;

use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Delivery;

/// The settings of a `kafka` spout.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KafkaSpout {
    /// The bootstrap brokers, as a comma-separated list of `HOST:PORT`.
    #[schemars(length(min = 1))]
    pub brokers: String,
    /// The topics to read. All their partitions are read, including new ones.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 256))]
    pub topics: Vec<String>,
    /// Instead of `topics`: a regular expression that matches the whole name of each topic to read.
    /// A topic that is created later is read from its beginning.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    pub topic_pattern: Option<String>,
    /// The consumer group that offsets are committed to. Defaults to
    /// `gale.NAMESPACE.TOPOLOGY.COMPONENT`.
    pub group: Option<String>,
    /// The start position when the checkpoint has none: `earliest`, `latest` or an RFC 3339 time.
    /// Defaults to the offsets of an explicit `group`, or else to `earliest`.
    pub start: Option<String>,
    /// The fields to append, in name order, each with an attribute of the message.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub metadata: BTreeMap<String, KafkaAttribute>,
    /// The librdkafka properties, such as `security.protocol` and `sasl.password`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub properties: BTreeMap<String, String>,
}

impl KafkaSpout {
    /// Compiles `topicPattern` to a regular expression that matches only whole names.
    pub fn compile_topic_pattern(&self) -> Result<Option<Regex>, regex::Error> {
        // The pattern is first compiled alone, so that it cannot close the enclosing group.
        let compile =
            |pattern| Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$")));
        self.topic_pattern.as_deref().map(compile).transpose()
    }
}

/// An attribute of a Kafka message that can be emitted as a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum KafkaAttribute {
    /// The message's key.
    Key,
    /// The message's topic.
    Topic,
    /// The message's partition.
    Partition,
    /// The message's offset in its partition.
    Offset,
    /// The message's timestamp.
    Timestamp,
    /// The message's headers, as a map.
    Headers,
}

/// The settings of a `kafka` sink.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KafkaSink {
    /// The bootstrap brokers, as for the `kafka` spout.
    #[schemars(length(min = 1))]
    pub brokers: String,
    /// The topic, which must exist.
    #[schemars(length(min = 1))]
    pub topic: String,
    /// The CEL expression for the key, which selects the partition as Java's producer does. By
    /// default, a message has no key.
    pub key: Option<String>,
    /// The CEL expression for the value; null produces a tombstone. Defaults to the tuple as JSON.
    pub value: Option<String>,
    /// The header names, each with a CEL expression. Null omits the header.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
    /// The format of the value. By default, text and bytes are unchanged, and other values are JSON.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub encode: Option<Encode>,
    /// `exactlyOnce`, the default, writes a transaction after each checkpoint. `immediate` does not
    /// wait, and may repeat tuples after a crash.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delivery: Option<Delivery>,
    /// The prefix of the transactional ids and of the consumer groups that `exactlyOnce` uses.
    /// Defaults to `gale.`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 100))]
    pub transactional_id_prefix: Option<String>,
    /// The librdkafka properties, as for the `kafka` spout.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub properties: BTreeMap<String, String>,
}

/// The settings for encoding a tuple as a record.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Encode {
    /// `avro` and `protobuf` need a `schema`, a `registry`, or both.
    pub format: EncodeFormat,
    /// The path of an `.avsc` or `.proto` file, or the text of one. With `registry`, it is
    /// registered, and defaults to the latest version of `subject`.
    #[schemars(length(min = 1))]
    pub schema: Option<String>,
    /// For `protobuf`: the name of the message type. Defaults to the first one in the schema.
    #[schemars(length(min = 1))]
    pub message: Option<String>,
    /// The URL of a schema registry, as for `decode`. Each record then starts with its schema's id.
    pub registry: Option<String>,
    /// The subject in the registry. Defaults to `TOPIC-value`.
    #[schemars(length(min = 1))]
    pub subject: Option<String>,
}

/// The format in which a record is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum EncodeFormat {
    /// The record is JSON, even if it is a string.
    #[default]
    Json,
    /// The record is an Avro datum.
    Avro,
    /// The record is a Protobuf message.
    Protobuf,
}
