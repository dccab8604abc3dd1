//! The settings of the `http` sink.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Duration;

/// The settings of an `http` sink.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HttpSink {
    /// The `http://` or `https://` URL that receives the POST requests. Redirects are not followed.
    pub url: String,
    /// The headers of each request. Specify a secret as `$(NAME)`. `Content-Type` defaults to
    /// `application/json`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
    /// The CEL expression for a tuple's body. Defaults to the tuple as JSON.
    pub body: Option<String>,
    /// The maximum number of tuples in a request. Above 1, each request is a JSON array of bodies.
    /// Defaults to 1.
    #[schemars(range(min = 1, max = 100_000))]
    pub batch_size: Option<u32>,
    /// The maximum number of requests that each task has in flight. Defaults to 8.
    #[schemars(range(min = 1, max = 1024))]
    pub concurrency: Option<u32>,
    /// Tuples that are equal in these fields are delivered in order. Defaults to the key of an
    /// updating input.
    #[schemars(length(min = 1))]
    pub key: Option<Vec<String>>,
    /// The time after which a request without a complete response is sent again. Defaults to 30s.
    pub timeout: Option<Duration>,
    /// The file of a private CA, which is then the only one that is trusted.
    #[schemars(length(min = 1))]
    pub ca_file: Option<String>,
}
