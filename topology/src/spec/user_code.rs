//! The settings of `custom`, `python` and `shell` components.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Delivery, Duration, FreeForm, Window};

/// The settings of a `custom` component, which is Rust code in the worker's binary.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Custom {
    /// The name under which the component is registered.
    pub name: String,
    /// The component's settings, which override the topology's `config`.
    pub config: Option<FreeForm>,
    /// The output streams, each with its fields.
    #[serde(default)]
    pub outputs: BTreeMap<String, Vec<String>>,
    /// For a bolt with keyed state or windows: the fields of the key, by which its input is
    /// grouped. For a sink: the fields that identify a row, whose updates then arrive in order.
    pub key: Option<Vec<String>>,
    /// For a window bolt: the window, as for an `aggregate`.
    pub window: Option<Window>,
    /// For a bolt with keyed state that sets timers: the maximum delay with which a timer may fire.
    pub timers: Option<Duration>,
    /// For an async bolt: the number of tuples that each task processes concurrently.
    #[schemars(range(min = 1, max = 10_000))]
    pub concurrency: Option<u32>,
    /// For a bolt: the number of immediate retries of a tuple that it fails on. Defaults to 2. With
    /// 0, a series of failures is not treated as an outage.
    #[schemars(range(max = 100))]
    pub retries: Option<u32>,
    /// For a sink, which must state it: `exactlyOnce` writes after each checkpoint, and `immediate`
    /// writes at once and may repeat rows after a crash.
    pub delivery: Option<Delivery>,
}

/// The settings of a `python` component, which is a class that extends one from the `gale` package.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Python {
    /// The class, as `MODULE:NAME`. The module is imported from the working directory, `PYTHONPATH`
    /// or the installed packages.
    pub class: String,
    /// The output streams, each with its fields.
    #[serde(default)]
    pub outputs: BTreeMap<String, Vec<String>>,
    /// The component's settings, which override the topology's `config`.
    pub config: Option<FreeForm>,
    /// For a `KeyedBolt` or `WindowBolt`: the fields of the key, by which its input is grouped.
    pub key: Option<Vec<String>>,
    /// For a `WindowBolt`: the window, as for an `aggregate`.
    pub window: Option<Window>,
    /// For a `KeyedBolt` that sets timers: the maximum delay with which a timer may fire.
    pub timers: Option<Duration>,
    /// For a `KeyedBolt`: a key's state and timer are dropped this long after its latest tuple.
    pub ttl: Option<Duration>,
    /// For an `AsyncBolt`: the number of tuples that each task processes concurrently. Defaults to
    /// 16.
    #[schemars(range(min = 1, max = 10_000))]
    pub concurrency: Option<u32>,
    /// For a bolt: the number of immediate retries of a tuple that it fails or crashes on. Defaults
    /// to 2. With 0, a series of failures is not treated as an outage.
    #[schemars(range(max = 100))]
    pub retries: Option<u32>,
    /// The path or name of the Python interpreter. Defaults to `python3`.
    pub interpreter: Option<String>,
    /// The working directory. Defaults to that of the worker.
    pub working_dir: Option<String>,
    /// The environment variables to set in addition to the worker's.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    /// A process that takes longer than this for one batch is replaced. Defaults to 30s.
    pub timeout: Option<Duration>,
}

/// The settings of a `shell` component, which is a program that implements Storm's multilang
/// protocol.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Shell {
    /// The program and its arguments. They are not interpreted by a shell.
    #[schemars(length(min = 1))]
    pub command: Vec<String>,
    /// The output streams, each with its fields.
    #[serde(default)]
    pub outputs: BTreeMap<String, Vec<String>>,
    /// The working directory. Defaults to that of the worker.
    pub working_dir: Option<String>,
    /// The environment variables to set in addition to the worker's.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    /// The component's settings, which override the topology's `config`.
    pub config: Option<FreeForm>,
    /// A process that has a pending request and sends nothing for this long is restarted. Defaults
    /// to 30s.
    pub timeout: Option<Duration>,
    /// For a bolt: the number of immediate retries of a tuple that it fails or crashes on. Defaults
    /// to 2. With 0, a series of failures is not treated as an outage.
    #[schemars(range(max = 100))]
    pub retries: Option<u32>,
    /// For a bolt: `false` if it never acks, so that a tuple is complete once it has been read.
    pub acks: Option<bool>,
    /// For a spout: the maximum number of tuples with ids that may await their ack. Defaults to
    /// 10,000.
    #[schemars(range(min = 1))]
    pub max_pending: Option<u32>,
}

impl Shell {
    /// Returns whether `command` names a Python interpreter or script.
    pub fn runs_python(&self) -> bool {
        let mut words = self.command.iter().flat_map(|argument| argument.split([' ', '/']));
        words.any(|word| {
            let program = word.trim_end_matches(|last: char| last.is_ascii_digit() || last == '.');
            word.ends_with(".py") || ["python", "pypy", "streamparse_run"].contains(&program)
        })
    }
}
