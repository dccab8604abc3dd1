//! The description of a task that a component's constructor receives.

use anyhow::Context as _;
use bytes::Bytes;
use gale_tuple::Tuple;

use crate::{Health, Result, UserMetrics};

/// The name and the fields of a stream.
#[derive(Clone, Debug, PartialEq)]
pub struct Stream {
    /// The name of the stream in its component's `outputs`.
    pub name: String,
    /// The names of the fields of its tuples.
    pub fields: Vec<String>,
}

impl Stream {
    /// Returns the index of `field` in the stream's tuples.
    pub fn slot(&self, field: &str) -> Option<usize> {
        self.fields.iter().position(|name| name == field)
    }
}

/// The description of a component that its own code receives.
#[derive(Clone, Debug)]
pub struct Component {
    /// The component's name in the manifest.
    pub name: String,
    /// The number of its tasks.
    pub task_count: usize,
    /// The streams that it subscribes to, in the order of [`crate::Input::index`].
    pub inputs: Vec<Stream>,
    /// The streams that it emits, including `errors`.
    pub streams: Vec<Stream>,
    /// The ids of the tasks that subscribe to each of `streams`.
    pub subscribers: Vec<Vec<u32>>,
    /// The topology's `config`, overridden by the component's own.
    pub config: serde_json::Map<String, serde_json::Value>,
}

/// The settings, saved items and metrics from which one task is created.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// The index of this task among the component's tasks.
    pub task: usize,
    /// The handle that reports problems in the topology's status.
    pub health: &'a Health,
    component: &'a Component,
    saved_items: &'a [Bytes],
    metrics: &'a UserMetrics,
}

impl<'a> Context<'a> {
    #[doc(hidden)]
    pub fn new(
        component: &'a Component,
        task: usize,
        saved_items: &'a [Bytes],
        health: &'a Health,
        metrics: &'a UserMetrics,
    ) -> Self {
        Context { task, health, component, saved_items, metrics }
    }

    /// Returns the task's component.
    pub fn component(&self) -> &'a Component {
        self.component
    }

    /// Returns the number of the component's tasks.
    pub fn tasks(&self) -> usize {
        self.component.task_count
    }

    /// Returns the streams that the component subscribes to, in the order of [`crate::Input::index`].
    pub fn inputs(&self) -> impl Iterator<Item = &'a Stream> + use<'a> {
        self.component.inputs.iter()
    }

    /// Returns the items that all of the component's tasks saved in the restored checkpoint.
    pub fn items(&self) -> impl Iterator<Item = Tuple<'a>> + use<'a> {
        self.saved_items.iter().map(|item| Tuple::new(item))
    }

    /// Returns the index by which [`crate::Output`] identifies the stream `name`.
    pub fn stream(&self, name: &str) -> Result<usize> {
        let index = self.component.streams.iter().position(|stream| stream.name == name);
        index
            .filter(|_| name != "errors")
            .with_context(|| format!("`outputs` does not declare the stream `{name}`"))
    }

    /// Returns the ids of the tasks that subscribe to the stream with this index.
    pub fn subscribers(&self, stream: usize) -> Vec<u32> {
        self.component.subscribers.get(stream).cloned().unwrap_or_default()
    }

    /// Returns the series of `gale_user_total` with this `name`. Call it once, not for each tuple.
    pub fn counter(&self, name: &str) -> prometheus::Counter {
        self.metrics.get_counter(&self.component.name, name)
    }

    /// Returns this task's series of `gale_user_value` with this `name`.
    pub fn gauge(&self, name: &str) -> prometheus::Gauge {
        self.metrics.get_gauge(&self.component.name, name, self.task)
    }

    /// Deserializes the topology's `config`, overridden by the component's own.
    pub fn config<T: serde::de::DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_value(self.component.config.clone().into()).context("in `config`")
    }
}
