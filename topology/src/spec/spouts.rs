//! The settings of spouts.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Duration;

/// The settings of a `generate` spout.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Generate {
    /// The number of tuples, over all tasks. By default, the spout is unbounded.
    #[schemars(range(min = 0))]
    pub count: Option<i64>,
    /// The number of tuples per second, over all tasks. By default, only backpressure limits the
    /// rate.
    #[schemars(range(min = 1))]
    pub rate: Option<i64>,
    /// The records to emit cyclically through `decode`. By default, the spout emits `seq`, from 0
    /// to `count` - 1.
    #[schemars(length(min = 1))]
    pub records: Option<Vec<String>>,
}

/// The settings of a `redis` spout.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct RedisSpout {
    /// The server's URL, as `redis://HOST:PORT/DB`, or `rediss://` for TLS. Specify a password as
    /// `redis://:$(NAME)@HOST`, and a private CA as `?sslrootcert=FILE`.
    pub url: String,
    /// The list, which is read from its right end. Producers use `LPUSH`.
    #[schemars(length(min = 1))]
    pub list: Option<String>,
    /// Instead of `list`: a stream, which is read from its start and not modified.
    #[schemars(length(min = 1))]
    pub stream: Option<String>,
    /// The field of a stream's entries that contains the record. By default, an entry is decoded as
    /// a JSON object.
    pub field: Option<String>,
}

/// The settings of an `http` spout.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HttpSpout {
    /// The port that accepts POST requests. On a cluster, the Service `TOPOLOGY-http` exposes it.
    #[schemars(range(min = 1024, max = 65535))]
    pub port: u16,
    /// The token that clients must send as `Authorization: Bearer TOKEN`. Specify it as `$(NAME)`.
    #[schemars(length(min = 1))]
    pub token: Option<String>,
    /// Allows any client that can reach the port to call it without a token.
    #[serde(default)]
    pub open: bool,
    /// Makes each request one call, to which a `reply` bolt responds. Its tuple has a last field
    /// `call`.
    #[serde(default)]
    pub calls: bool,
    /// The maximum time that a request waits for its checkpoint or its reply. Defaults to 30s.
    pub timeout: Option<Duration>,
}

/// The name of the field that correlates a `reply` with its request.
pub const CALL_FIELD: &str = "call";
