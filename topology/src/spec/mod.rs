//! The types of a Topology's `spec`. Their doc comments become the CRD's descriptions and
//! `docs/reference.md`.

mod autoscaling;
mod bolts;
pub(crate) mod category;
mod changelog;
mod component;
mod files;
mod http_sink;
mod java;
mod join;
mod kafka;
mod kind;
mod postgres_spout;
mod properties;
mod sequences;
mod sinks;
mod spouts;
mod start_position;
mod time;
mod top;
pub(crate) mod units;
mod user_code;
mod workers;

use std::collections::BTreeMap;

pub use autoscaling::{Autoscaling, AutoscalingMode};
pub use bolts::*;
pub use changelog::*;
pub use component::*;
pub use files::*;
pub use http_sink::HttpSink;
pub use java::{Java, Jvm};
pub use join::{Join, JoinType};
pub use kafka::*;
pub use kind::Kind;
use kube::CustomResource;
pub use postgres_spout::{PostgresSpout, PostgresTable};
use schemars::JsonSchema;
pub use sequences::{Contiguity, Dedupe, Match, MatchStep};
use serde::{Deserialize, Serialize};
pub use sinks::*;
pub use spouts::*;
pub use start_position::KafkaStart;
pub use time::{EventTime, Window, WindowExtent, WindowKind, gcd};
pub use top::{SortOrder, Top};
pub use units::{Duration, Size, WindowLength, parse_quantity};
pub use user_code::{Custom, Python, Shell};
pub use workers::{Scheduling, StorePod, Strategy, Workers};

use crate::status::TopologyStatus;

/// The maximum number of spouts, and of bolts, in one topology.
pub const MAX_COMPONENTS: usize = 256;

/// A graph of spouts and bolts, and the workers that run it.
#[derive(Clone, Debug, Default, PartialEq, CustomResource, Deserialize, Serialize, JsonSchema)]
#[kube(group = "gale.dev", version = "v1alpha1", kind = "Topology", namespaced)]
#[kube(shortname = "topo", status = "TopologyStatus", doc = "A stream-processing job.")]
#[serde(rename_all = "camelCase")]
pub struct TopologySpec {
    /// The pods that run the topology.
    #[serde(default)]
    pub workers: Workers,
    /// Lets the operator choose the number of workers, and the replicas of the components that omit
    /// `replicas`, from the measured load. It has no effect under `gale run`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub autoscaling: Option<Autoscaling>,
    /// Pauses the spouts. The workers and the bolts keep running.
    #[serde(default)]
    pub suspended: bool,
    /// The assignment of workers to nodes.
    #[serde(default)]
    pub scheduling: Scheduling,
    /// The location and the interval of checkpoints.
    #[serde(default)]
    pub state: State,
    /// The settings for dead letters: bad tuples that no bolt subscribes to.
    #[serde(default)]
    pub dead_letters: DeadLetters,
    /// Free-form settings that are passed to every `java`, `python`, `shell` and `custom` component.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub config: Option<FreeForm>,
    /// The JVM of the `java` components.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub java: Option<Jvm>,
    /// The sources of tuples, by name.
    #[schemars(extend("minProperties" = 1, "maxProperties" = MAX_COMPONENTS))]
    pub spouts: BTreeMap<String, SpoutSpec>,
    /// The operators that process tuples, by name.
    #[serde(default)]
    #[schemars(extend("maxProperties" = MAX_COMPONENTS))]
    pub bolts: BTreeMap<String, BoltSpec>,
}

/// The settings of checkpoints and of their store.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.url) == has(oldSelf.url) && (!has(self.url) || self.url == oldSelf.url)",
    "message": "state.url cannot change, since the checkpoints would stay behind: copy them, then create the Topology anew",
}]))]
pub struct State {
    /// An object store, such as `s3://bucket/prefix`; the topology's files are under
    /// `NAMESPACE/NAME` in it. Defaults to the chart's `stateUrl`, or else to a store pod with a
    /// volume.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 2048))]
    pub url: Option<String>,
    /// The interval between checkpoints.
    pub interval: Duration,
    /// A checkpoint that takes longer than this sets `Degraded`, which names the task that blocks
    /// it. Defaults to 30s.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Duration>,
    /// The memory that each worker may use for keyed state, at least 1Mi. The state that exceeds it
    /// is kept on the worker's local disk. Defaults to half of the worker's memory limit, or else to
    /// a quarter of the machine's memory; the workers of one `gale run` share that default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_budget: Option<Size>,
    /// The URL of a savepoint that replaces the topology's state. Each URL takes effect once.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 2048))]
    pub restore_from: Option<String>,
    /// Whether the checkpoints and dead letters are retained or deleted when the Topology is
    /// deleted.
    pub retention: Retention,
    /// The size of the store pod's volume.
    pub volume_size: Size,
    /// The storage class of the store pod's volume. Defaults to the cluster's default class.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage_class_name: Option<String>,
    /// The settings of the store pod, which a topology has unless it uses an object store.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub store_pod: Option<StorePod>,
    /// The components that were removed from the spec, and whose stored state may be discarded.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub discard: Vec<String>,
}

impl State {
    /// Returns the checkpoint timeout, or its default.
    pub fn get_timeout(&self) -> std::time::Duration {
        self.timeout.map_or(std::time::Duration::from_secs(30), |timeout| timeout.0)
    }

    /// Returns the memory budget of one worker in bytes, or `None` if the worker must derive it.
    pub fn get_memory_budget(&self) -> Option<u64> {
        self.memory_budget.map(|budget| budget.0)
    }
}

impl Default for State {
    fn default() -> Self {
        State {
            url: None,
            interval: Duration(std::time::Duration::from_secs(1)),
            timeout: None,
            memory_budget: None,
            restore_from: None,
            retention: Retention::Retain,
            volume_size: Size(10 << 30),
            storage_class_name: None,
            store_pod: None,
            discard: Vec::new(),
        }
    }
}

/// The policy for a topology's stored state when the Topology is deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum Retention {
    /// The state is kept.
    Retain,
    /// The state is deleted.
    Delete,
}

/// The settings of dead letters.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DeadLetters {
    /// When the dead letters reach this size, the spouts pause until some are purged.
    pub max_size: Size,
    /// Increasing this replays the existing dead letters to their components, once.
    /// `gale dead-letters --replay` increases it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replay: Option<u32>,
}

impl Default for DeadLetters {
    fn default() -> Self {
        DeadLetters { max_size: Size(1 << 30), replay: None }
    }
}

/// A JSON object with arbitrary keys.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct FreeForm(pub serde_json::Map<String, serde_json::Value>);

impl JsonSchema for FreeForm {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "FreeForm".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
    }
}
