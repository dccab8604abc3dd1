//! The settings of sinks: the bolts that write to external systems.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Duration;

/// The point at which a sink writes its output.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Delivery {
    /// The sink writes after each checkpoint, so each tuple takes effect once.
    #[default]
    ExactlyOnce,
    /// The sink writes without waiting, and may repeat tuples after a crash.
    Immediate,
}

/// The settings of a `redis` sink.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct RedisSink {
    /// The server's URL, as for the `redis` spout.
    pub url: String,
    /// The command to run.
    pub command: RedisCommand,
    /// The CEL expression for the key, or for the channel of `publish`. A constant is quoted twice:
    /// `"'ranking'"`.
    pub key: String,
    /// The CEL expression for the value: an integer for `incrby`, and the member for `zadd`.
    /// Defaults to the tuple as JSON.
    pub value: Option<String>,
    /// The CEL expression for the score of `zadd`.
    pub score: Option<String>,
    /// For `hset` and `xadd`: the field names, each with a CEL expression. Defaults to the tuple's
    /// fields.
    #[schemars(extend("minProperties" = 1, "maxProperties" = 1000))]
    pub fields: Option<BTreeMap<String, String>>,
    /// Makes the key expire this long after its last write.
    pub ttl: Option<Duration>,
    /// The delivery mode, as for the `file` sink.
    #[serde(default)]
    pub delivery: Delivery,
}

/// A Redis command that a sink runs for each tuple.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum RedisCommand {
    /// `SET` stores a string.
    Set,
    /// `HSET` sets fields of a hash.
    Hset,
    /// `INCRBY` adds to an integer.
    Incrby,
    /// `ZADD` sets the score of a member of a sorted set.
    Zadd,
    /// `LPUSH` prepends to a list.
    Lpush,
    /// `RPUSH` appends to a list.
    Rpush,
    /// `XADD` appends an entry to a stream.
    Xadd,
    /// `PUBLISH` sends a message to a channel.
    Publish,
}

/// The settings of an `hbase` sink.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HbaseSink {
    /// The Thrift2 gateway, as `thrift://HOST:9090`.
    pub url: String,
    /// Whether the gateway runs with `--framed`, which `--hsha` and `--nonblocking` imply.
    #[serde(default)]
    pub framed: bool,
    /// Whether the gateway runs with `--compact`.
    #[serde(default)]
    pub compact: bool,
    /// The table, as `TABLE` or `NAMESPACE:TABLE`.
    #[schemars(length(min = 1))]
    pub table: String,
    /// The CEL expression for the row key.
    pub row_key: String,
    /// The columns as `family:qualifier`, each with a CEL expression for its value. Null leaves the
    /// cell unchanged.
    #[schemars(extend("minProperties" = 1, "maxProperties" = 1000))]
    pub columns: BTreeMap<String, String>,
    /// The delivery mode, as for the `file` sink.
    #[serde(default)]
    pub delivery: Delivery,
}

/// The settings of a `postgres` sink.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PostgresSink {
    /// The server's URL, as `postgres://USER:$(PASSWORD)@HOST:5432/DATABASE`. `?sslmode=require`
    /// makes TLS mandatory, and so does `?sslrootcert=FILE`, which names a private CA.
    pub url: String,
    /// The table, as `TABLE` or `SCHEMA.TABLE` in SQL syntax.
    #[schemars(length(min = 1))]
    pub table: String,
    /// The columns of a unique index. A row replaces the one with its key. By default, rows are
    /// inserted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub key: Vec<String>,
    /// The column names, each with a CEL expression. Defaults to the tuple's fields.
    #[schemars(extend("minProperties" = 1, "maxProperties" = 1000))]
    pub columns: Option<BTreeMap<String, String>>,
    /// The delivery mode, as for the `file` sink.
    #[serde(default)]
    pub delivery: Delivery,
}

/// The settings of a `reply` bolt.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Reply {
    /// The CEL expression for the response, which is sent as JSON. Defaults to the tuple without
    /// `call`.
    pub value: Option<String>,
}
