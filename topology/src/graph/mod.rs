//! A valid topology with every name resolved. [`Graph::from_json`] builds one from a spec.

mod aggregate;
mod changelog;
mod deletes;
mod java;
mod keyed_rows;
mod state;
mod time;
mod types;

use std::collections::BTreeSet;

pub use aggregate::{AggregateCall, FunctionKind};
pub use changelog::Changelog;
pub use deletes::{DELETED_FIELD, DeleteCodec, write_json_line};
pub use state::{AggregateSignature, StateDescriptor};
pub use time::WINDOW_FIELDS;
pub(crate) use time::iter_time_based_bolts;
pub(crate) use types::StaticTypes;

use crate::spec::{Duration, EventTime, HttpSpout, Kind, OnDataLoss, Scale, TopologySpec};

/// The fields of every component's `errors` stream.
pub const ERROR_FIELDS: [&str; 4] = ["component", "reason", "time", "tuple"];

/// A validated topology, as a directed acyclic graph of components.
#[derive(Clone, Debug, PartialEq)]
pub struct Graph {
    /// The spec that the graph was built from.
    pub spec: TopologySpec,
    /// The components, in topological order.
    pub components: Vec<Component>,
}

/// A spout or a bolt.
#[derive(Clone, Debug, PartialEq)]
pub struct Component {
    /// The component's name, which is unique in the topology.
    pub name: String,
    /// The component's kind, with its settings.
    pub kind: Kind,
    /// The settings for parallelism, placement and state version.
    pub scale: Scale,
    /// The interval between the ticks of a `python`, `shell` or `custom` bolt.
    pub tick: Option<Duration>,
    /// The settings by which a spout assigns event time.
    pub event_time: Option<EventTime>,
    /// Whether the component gets the default parallelism, and not one executor, if `replicas` is
    /// omitted.
    pub is_parallel_by_default: bool,
    /// Whether a keyed sink, `first`, `last`, or the component's changelog or `eventTime` depends
    /// on the order of its output. A spout then reads each split in one task.
    pub is_ordered: bool,
    /// Whether any input is an updating stream.
    pub reads_changelog: bool,
    /// The policy for data that the external system has lost.
    pub on_data_loss: OnDataLoss,
    /// The subscriptions of a bolt. A spout has none.
    pub inputs: Vec<Edge>,
    /// The output streams. `default` is first if it exists, and `errors` is last.
    pub streams: Vec<Stream>,
}

/// An output stream of a component.
#[derive(Clone, Debug, PartialEq)]
pub struct Stream {
    /// The stream's name, which is unique in the component.
    pub name: String,
    /// The field names. A field's index is its *slot*.
    pub fields: Vec<String>,
    /// The changelog semantics, if a tuple replaces the earlier tuples with its key.
    pub changelog: Option<Changelog>,
    /// Whether each tuple derives from the result of one window, and all keys have the same
    /// windows.
    pub is_windowed: bool,
}

/// A bolt's subscription to a stream.
#[derive(Clone, Debug, PartialEq)]
pub struct Edge {
    /// The index of the upstream component in [`Graph::components`].
    pub from: usize,
    /// The index of the stream in the upstream component's [`Component::streams`].
    pub stream: usize,
    /// The partitioning of the stream over the bolt's tasks.
    pub route: Route,
    /// The stream as the bolt sees it, if the bolt does not apply the stream's deletes. See
    /// [`Edge::convert_batch`].
    pub view: Option<Stream>,
}

impl Edge {
    /// Returns the stream as the bolt sees it. `components` must include the upstream component.
    pub(crate) fn get_stream<'g>(&'g self, components: &'g [Component]) -> &'g Stream {
        self.view.as_ref().unwrap_or(&components[self.from].streams[self.stream])
    }
}

/// The rule that selects which tasks of a bolt receive a tuple.
#[derive(Clone, Debug, PartialEq)]
pub enum Route {
    /// Any task may receive it. A [`crate::Plan`] resolves this to `Forward` or `Shuffle`.
    Any,
    /// The task with the sender's index receives it. This occurs only in a [`crate::Plan`].
    Forward,
    /// Each sender's order must be preserved. A [`crate::Plan`] resolves this to `Forward` or
    /// `Modulo`.
    Ordered,
    /// The task whose index is the sender's index modulo the task count receives it.
    Modulo,
    /// Tuples are distributed evenly over all tasks.
    Shuffle,
    /// Tuples are distributed over the tasks in the sender's worker, or over all tasks if it has
    /// none.
    LocalOrShuffle,
    /// The task that owns the key in these slots receives it.
    Fields(Vec<usize>),
    /// The key in these slots selects two tasks, and the less loaded one receives it.
    PartialKey(Vec<usize>),
    /// Every task receives it.
    All,
    /// The first task receives it.
    Global,
    /// The sender selects the task.
    Direct,
    /// The custom grouping that is registered under this name selects the tasks.
    Custom(String),
}

impl Graph {
    /// Returns the stream that `edge` subscribes to, as its bolt sees it.
    pub fn get_source_stream<'g>(&'g self, edge: &'g Edge) -> &'g Stream {
        edge.get_stream(&self.components)
    }

    /// Returns the indexes of the direct and transitive inputs of `component`.
    pub fn find_upstream(&self, component: &Component) -> BTreeSet<usize> {
        collect_upstream(&self.components, component)
    }

    /// Returns the first component that limits the topology to at-least-once delivery.
    pub fn find_at_least_once_component(&self) -> Option<&Component> {
        self.components.iter().find(|component| component.kind.is_at_least_once())
    }

    /// Returns the nodes that components are pinned to. Each needs a worker.
    pub fn get_pinned_nodes(&self) -> BTreeSet<&str> {
        collect_pinned_nodes(&self.components)
    }

    /// Returns the settings of all `http` spouts.
    pub fn iter_http_spouts(&self) -> impl Iterator<Item = &HttpSpout> {
        self.components.iter().filter_map(|component| {
            if let Kind::HttpSpout(spout, _) = &component.kind { Some(spout) } else { None }
        })
    }
}

pub(crate) fn collect_upstream(components: &[Component], bolt: &Component) -> BTreeSet<usize> {
    let mut upstream: BTreeSet<_> = bolt.inputs.iter().map(|edge| edge.from).collect();
    for index in (0..components.len()).rev() {
        if upstream.contains(&index) {
            upstream.extend(components[index].inputs.iter().map(|edge| edge.from));
        }
    }
    upstream
}

pub(crate) fn collect_pinned_nodes(components: &[Component]) -> BTreeSet<&str> {
    components.iter().filter_map(|component| component.scale.node.as_deref()).collect()
}

impl Component {
    /// Returns whether the component is a spout.
    pub fn is_spout(&self) -> bool {
        self.inputs.is_empty()
    }

    /// Returns the component's path in the manifest, such as `spec.bolts.count`.
    pub fn field_path(&self) -> String {
        format!("spec.{}.{}", if self.is_spout() { "spouts" } else { "bolts" }, self.name)
    }

    /// Returns whether the component has one task, regardless of the number of workers.
    pub(crate) fn has_single_task(&self) -> bool {
        match self.scale.tasks.or(self.scale.replicas) {
            Some(tasks) => tasks == 1,
            None => !self.is_parallel_by_default,
        }
    }
}

impl Stream {
    /// Creates an append-only stream without windows.
    pub fn new(name: &str, fields: Vec<String>) -> Self {
        Stream { name: name.into(), fields, changelog: None, is_windowed: false }
    }

    /// Returns the time after which a key of an updating stream expires.
    pub fn ttl(&self) -> Option<Duration> {
        self.changelog.as_ref()?.ttl
    }

    /// Returns the slot of `field`.
    pub fn find_slot(&self, field: &str) -> Option<usize> {
        self.fields.iter().position(|name| name == field)
    }

    /// Returns the slots of `fields`, skipping those that the stream does not have.
    pub fn find_slots(&self, fields: &[String]) -> Vec<usize> {
        fields.iter().filter_map(|field| self.find_slot(field)).collect()
    }

    /// Returns the key that identifies a row for a `top` that subscribes to this stream.
    pub fn get_rank_key<'a>(&'a self, top: &'a crate::spec::Top) -> Option<&'a [String]> {
        self.changelog.as_ref().map(|changelog| &changelog.key[..]).or(top.key.as_deref())
    }
}
