//! The settings of `java` components, and of the JVM that runs them.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Duration, FreeForm, Kind};

/// The settings of the JVM in which each worker runs its `java` components.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Jvm {
    /// The path of the topology's jar, or `sha256:DIGEST` for one that `gale jar` has uploaded.
    /// Its `resources` directory is the working directory of
    /// multilang components.
    pub jar: String,
    /// The locations of the other jars: Storm's, Gale's Java host and the topology's
    /// dependencies. They precede `jar` on the class path. `DIRECTORY/*` means all jars in a directory.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub libraries: Vec<String>,
    /// The path or name of the Java launcher. Defaults to the one in `JAVA_HOME`, or else to `java`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// The options of the JVM. By default, the heap may use half of the container's memory limit.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub options: Vec<String>,
    /// The environment variables to set in addition to the worker's.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    /// The topology's worker hooks, each serialized like a component's `object`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub worker_hooks: Vec<String>,
    /// A JVM that is unresponsive for this long, or in which one call of a bolt takes this long, is
    /// replaced. Defaults to 2m.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Duration>,
}

impl Jvm {
    /// Returns `timeout`, or its default.
    pub fn get_timeout(&self) -> std::time::Duration {
        self.timeout.map_or(std::time::Duration::from_secs(120), |timeout| timeout.0)
    }
}

/// The settings of a `java` component, which is a spout or bolt of Storm's Java API.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Java {
    /// The binary name of the class. Without `object`, its constructor without parameters is called.
    pub class: String,
    /// The component in Java's serialization format, optionally compressed with gzip, in Base64.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<String>,
    /// The component id that Java code sees. Defaults to the component's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// The output streams, each with its fields.
    #[serde(default)]
    pub outputs: BTreeMap<String, Vec<String>>,
    /// The stream ids that Java code sees, for the streams in `outputs` that have another name there.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub stream_ids: BTreeMap<String, String>,
    /// The component's settings, which override the topology's `config`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config: Option<FreeForm>,
    /// For a bolt: the `CustomStreamGrouping` of each input with `grouping: custom`, by the input's
    /// `name`. Each is serialized like `object`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub groupings: BTreeMap<String, String>,
    /// Must be true for a stateful bolt. Each task has its own state, so the number of tasks cannot
    /// change while there is any.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stateful: bool,
}

impl Java {
    /// Returns the stream id that Java code sees for the stream `name`.
    pub fn get_stream_id<'a>(&'a self, name: &'a str) -> &'a str {
        self.stream_ids.get(name).map_or(name, String::as_str)
    }
}

impl Kind {
    /// Returns the settings of a `java` spout or bolt.
    pub fn as_java(&self) -> Option<&Java> {
        if let Kind::JavaSpout(java) | Kind::JavaBolt(java) = self { Some(java) } else { None }
    }
}
