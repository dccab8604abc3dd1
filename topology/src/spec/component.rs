//! The settings that spouts and bolts share.

use gale_tuple::KEY_GROUP_COUNT;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::*;

/// The parallelism, placement and state version of a component.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Scale {
    /// The number of executors. Defaults to one per worker (under `gale run`, one per core) for a
    /// kind that can run in parallel, and to 1 otherwise.
    #[schemars(range(min = 1, max = KEY_GROUP_COUNT))]
    pub replicas: Option<u32>,
    /// The number of tasks, which are distributed over the executors. Defaults to `replicas`.
    #[schemars(range(min = 1, max = KEY_GROUP_COUNT))]
    pub tasks: Option<u32>,
    /// Runs all the component's executors on this node, to which one of the workers is then pinned.
    #[schemars(length(min = 1, max = 253))]
    pub node: Option<String>,
    /// The CPU weight of one executor, such as `500m` or `2`. Heavy executors are placed on
    /// different workers.
    pub cpu: Option<Quantity>,
    /// Increasing this discards the component's state, once. A value below that of the stored state
    /// is rejected.
    pub state_version: Option<u32>,
}

/// The policy for data that an external system has lost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum OnDataLoss {
    /// The topology stops.
    #[default]
    Fail,
    /// The loss is logged, and processing continues.
    Continue,
}

/// A source of tuples. It has exactly one kind.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = build_validation_rules(SpoutSpec::KINDS)))]
pub struct SpoutSpec {
    /// The spout's parallelism, placement and state version.
    #[serde(flatten)]
    pub scale: Scale,
    /// The settings for decoding a record into a tuple. Defaults to `lines`.
    pub decode: Option<Decode>,
    /// Takes each tuple's timestamp from a field. By default, windows use the time at which it was
    /// read.
    pub event_time: Option<EventTime>,
    /// For `kafka`, `postgres`, `redis` and a followed `file`: the action when the source has lost records.
    /// `fail`, the default, stops the topology. `continue` logs the loss and reads the remaining records.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_data_loss: Option<OnDataLoss>,
    /// Allows this spout to lose its position while the downstream bolts keep their state. Those
    /// bolts then count the records that it reads again a second time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keep_downstream_state: Option<bool>,
    /// Emits numbers or sample records.
    pub generate: Option<Generate>,
    /// Reads lines from files.
    pub file: Option<FileSpout>,
    /// Reads records from a Redis list or stream.
    pub redis: Option<RedisSpout>,
    /// Reads Kafka topics.
    pub kafka: Option<KafkaSpout>,
    /// Receives records or calls as POST requests.
    pub http: Option<HttpSpout>,
    /// Reads PostgreSQL tables and then their changes, as updating streams.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub postgres: Option<PostgresSpout>,
    /// Runs a Python class.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub python: Option<Python>,
    /// Runs a program that implements Storm's multilang protocol.
    pub shell: Option<Shell>,
    /// Runs a spout of Storm's Java API.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub java: Option<Java>,
    /// Runs a Rust spout that the worker's binary has registered.
    pub custom: Option<Custom>,
}

/// An operator that processes tuples. It has exactly one kind.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = build_validation_rules(BoltSpec::KINDS)))]
pub struct BoltSpec {
    /// The bolt's parallelism, placement and state version.
    #[serde(flatten)]
    pub scale: Scale,
    /// The streams that the bolt subscribes to.
    #[schemars(length(min = 1, max = 64))]
    pub inputs: Vec<Input>,
    /// The interval between the ticks of a `java`, `python`, `shell` or `custom` bolt.
    pub tick: Option<Duration>,
    /// For `postgres` and `redis`: the action when the server has lost writes that it acknowledged.
    /// `fail`, the default, stops the topology. `continue` logs the loss and writes the next rows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_data_loss: Option<OnDataLoss>,
    /// Decodes a field, as a spout decodes a record.
    pub parse: Option<Parse>,
    /// Emits the tuples that satisfy a predicate.
    pub filter: Option<Filter>,
    /// Computes fields.
    pub map: Option<Map>,
    /// Splits a field, and emits one tuple for each element.
    pub split: Option<Split>,
    /// Computes results for each key: per window, or else as an updating stream.
    pub aggregate: Option<Aggregate>,
    /// Emits `ranking`: the top rows of each group, or else of this task, with ties ordered by key.
    pub top: Option<Top>,
    /// Emits the overall `ranking` from the tasks of a `top`.
    pub merge_top: Option<NoSettings>,
    /// Joins the tuples of two inputs that have equal keys.
    pub join: Option<Join>,
    /// Emits the first tuple of each key at once, and drops its duplicates.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dedupe: Option<Dedupe>,
    /// Emits each sequence of a key's tuples that satisfies the steps, in event-time order.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub r#match: Option<Match>,
    /// Adds a field with the result of a Redis or PostgreSQL query for the tuple.
    pub lookup: Option<Lookup>,
    /// Writes each tuple to standard output, as one line of JSON.
    pub print: Option<NoSettings>,
    /// Drops each tuple.
    pub discard: Option<NoSettings>,
    /// Writes JSON lines into a directory.
    pub file: Option<FileSink>,
    /// Runs a Redis command for each tuple.
    pub redis: Option<RedisSink>,
    /// Produces a message for each tuple, at least once.
    pub kafka: Option<KafkaSink>,
    /// Puts cells into an HBase table.
    pub hbase: Option<HbaseSink>,
    /// Inserts or upserts a row for each tuple.
    pub postgres: Option<PostgresSink>,
    /// Sends tuples as POST requests, at least once, with an idempotency key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http: Option<HttpSink>,
    /// Responds to the `http` call that the tuple derives from.
    pub reply: Option<Reply>,
    /// Runs a Python class.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub python: Option<Python>,
    /// Runs a program that implements Storm's multilang protocol.
    pub shell: Option<Shell>,
    /// Runs a bolt of Storm's Java API.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub java: Option<Java>,
    /// Runs a Rust bolt that the worker's binary has registered.
    pub custom: Option<Custom>,
}

fn build_validation_rules(kinds: &[&str]) -> serde_json::Value {
    let count: Vec<_> = kinds.iter().map(|kind| format!("(has(self.{kind}) ? 1 : 0)")).collect();
    json!([
        {
            "rule": format!("{} == 1", count.join(" + ")),
            "message": format!("give exactly one of {}", kinds.join(", ")),
        },
        {
            "rule": "!has(self.tasks) || !has(self.replicas) || self.tasks >= self.replicas",
            "message": "tasks cannot be fewer than replicas",
        },
    ])
}

/// A bolt's subscription to a stream.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.grouping) || !(self.grouping in ['fields', 'partialKey']) || has(self.fields)",
    "message": "this grouping needs fields",
}]))]
pub struct Input {
    /// The component that emits the stream.
    pub from: String,
    /// The name of the stream. Defaults to `default`. Every component has an `errors` stream.
    pub stream: Option<String>,
    /// The rule that selects the tasks that receive each tuple. Defaults to the cheapest one that
    /// gives a correct result.
    pub grouping: Option<Grouping>,
    /// The fields of the key, for `fields` and `partialKey`.
    #[schemars(length(min = 1))]
    pub fields: Option<Vec<String>>,
    /// For `custom`: the name under which the worker's binary has registered the grouping, or its
    /// name in `java.groupings`.
    pub name: Option<String>,
    /// For a `join`: the output field that holds this input's tuple, as an object.
    pub r#as: Option<String>,
    /// For a `join`: the fields that must equal those of the other input.
    #[schemars(length(min = 1))]
    pub key: Option<Vec<String>>,
    /// For an updating stream: `ignore` drops its deletes. `field` gives each tuple a last field
    /// `_deleted`, for user code or a sink. By default, built-in bolts apply deletes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletes: Option<super::Deletes>,
}

/// The rule that selects which tasks of a bolt receive a tuple.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Grouping {
    /// Tuples are distributed evenly over all tasks.
    Shuffle,
    /// Tuples are distributed over the tasks in the sender's worker, or over all tasks if it has
    /// none.
    LocalOrShuffle,
    /// Tuples with equal `fields` go to the same task.
    Fields,
    /// The key in `fields` selects two tasks, and the less loaded one receives the tuple.
    PartialKey,
    /// Every task receives the tuple.
    All,
    /// The first task receives the tuple.
    Global,
    /// The sender selects the task.
    Direct,
    /// Any task may receive the tuple.
    None,
    /// A registered Rust grouping selects the tasks.
    Custom,
}

/// The settings of a kind that has none, written as `{}`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct NoSettings {}
