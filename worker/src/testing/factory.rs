//! Creates the components of a test: fixtures and recorders where it has those, and otherwise the real ones.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context as _, Result};
use gale_spi::{
    BadTuple, ComponentFactory, Grouping, Input, Instance, Migration, Operator, Output,
    StateLayout, TaskContext,
};
use gale_topology::Graph;
use gale_topology::graph::{Component, DeleteCodec, Stream, write_json_line};
use gale_topology::spec::Kind;
use gale_tuple::Tuple;
use parking_lot::Mutex;
use serde_json::Value;

use super::fixture::{Feed, create_fixture_spout};
use crate::Registry;

/// The components that a test replaces, by name.
#[derive(Default)]
pub struct Substitutes {
    /// The spouts whose records the test provides.
    pub spouts: BTreeSet<String>,
    /// The content of each `lookup` bolt's server: a map of keys for Redis, or a list of rows for PostgreSQL.
    pub lookups: BTreeMap<String, Value>,
    /// The bolts whose input is recorded.
    pub sinks: BTreeSet<String>,
}

/// Returns whether `component` is a sink that runs none of the user's code.
pub fn is_built_in_sink(component: &Component) -> bool {
    // `errors` is its only stream.
    component.streams.len() == 1 && !component.kind.is_user_code()
}

/// The tuples that each recorded bolt has received, as JSON objects.
pub(super) type Received = Arc<Mutex<BTreeMap<String, Vec<Value>>>>;

pub(super) struct TestFactory {
    pub registry: Arc<Registry>,
    pub substitutes: Substitutes,
    pub feeds: BTreeMap<String, Arc<Feed>>,
    pub received: Received,
}

impl TestFactory {
    fn is_substituted(&self, component: &Component) -> bool {
        let Substitutes { spouts, lookups, sinks } = &self.substitutes;
        let name = &component.name;
        spouts.contains(name) || lookups.contains_key(name) || sinks.contains(name)
    }
}

impl ComponentFactory for TestFactory {
    fn validate_graph(&self, graph: &Graph) -> Result<()> {
        let mut real = graph.components.iter().filter(|component| !self.is_substituted(component));
        real.try_for_each(|component| {
            self.registry.validate_component(component).with_context(|| component.field_path())
        })
    }

    fn create(&self, context: TaskContext<'_>) -> Result<Instance> {
        let Component { name, kind, .. } = context.component();
        if let Some(feed) = self.feeds.get(name) {
            create_fixture_spout(context, feed.clone())
        } else if let (Kind::Lookup(settings), Some(content)) =
            (kind, self.substitutes.lookups.get(name))
        {
            gale_connectors::create_fixture_lookup(context, settings, content)
        } else if self.substitutes.sinks.contains(name) {
            Ok(Instance::Bolt(Box::new(Recorder {
                component: name.clone(),
                deletes: context.inputs().map(DeleteCodec::new).collect(),
                received: self.received.clone(),
            })))
        } else {
            self.registry.create(context)
        }
    }

    fn create_combiner(
        &self,
        bolt: TaskContext<'_>,
        input: &Stream,
    ) -> Result<Option<Box<dyn Operator>>> {
        self.registry.create_combiner(bolt, input)
    }

    fn create_replay_decoder(&self, spout: TaskContext<'_>) -> Result<Box<dyn Operator>> {
        self.registry.create_replay_decoder(spout)
    }

    fn create_grouping(&self, name: &str, input: &Stream) -> Result<Box<dyn Grouping>> {
        self.registry.create_grouping(name, input)
    }

    fn describe_state_layout(&self, bolt: TaskContext<'_>) -> Result<Option<StateLayout>> {
        self.registry.describe_state_layout(bolt)
    }

    fn create_migration(&self, bolt: TaskContext<'_>, stored_signature: &str) -> Result<Migration> {
        self.registry.create_migration(bolt, stored_signature)
    }

    fn may_block(&self, component: &Component) -> bool {
        !self.is_substituted(component) && self.registry.may_block(component)
    }
}

/// Records its input in the form that `print` writes.
struct Recorder {
    component: String,
    /// The codec of each input that has deletes.
    deletes: Vec<Option<DeleteCodec>>,
    received: Received,
}

impl Operator for Recorder {
    fn execute(
        &mut self,
        input: Input<'_>,
        tuple: Tuple<'_>,
        _: &mut Output,
    ) -> Result<(), BadTuple> {
        let mut line = Vec::new();
        write_json_line(self.deletes[input.index].as_ref(), input.fields, tuple, &mut line);
        let row = serde_json::from_slice(&line).map_err(|error| error.to_string())?;
        self.received.lock().entry(self.component.clone()).or_default().push(row);
        Ok(())
    }
}
