//! The components that a binary has: the built-in kinds, and the users' by name.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result, anyhow, ensure};
use bytes::Bytes;
use gale_api::{Bolt, Context, Sink, Spout, Stream as UserStream};
use gale_operators::custom::{self, with_user_context};
use gale_spi::{
    AsyncBolt, ComponentFactory, DataLoss, Grouping, Instance, KeyedBolt, Migration, Operator,
    StateLayout, TaskContext, WindowBolt, async_trait,
};
use gale_topology::Graph;
use gale_topology::graph::{Component, Route, Stream};
use gale_topology::protocol::assignment::TopologyIdentity;
use gale_topology::spec::Kind;
use gale_tuple::Tuple;

type Factory = Box<dyn Fn(TaskContext<'_>) -> Result<Instance> + Send + Sync>;
type GroupingFactory = Box<dyn Fn(&UserStream) -> Result<Box<dyn Grouping>> + Send + Sync>;

/// The trait that a registered bolt implements, which determines the settings that it requires.
#[derive(Clone, Copy, PartialEq)]
enum BoltKind {
    Plain,
    Keyed,
    Windowed,
    Async,
    Sink,
}

/// The `custom` components of a binary, by the names that manifests use. A component's `create`
/// function is called for each task of each run, and an error from it ends the run.
#[derive(Default)]
pub struct Registry {
    spouts: BTreeMap<String, Factory>,
    bolts: BTreeMap<String, (BoltKind, Factory)>,
    groupings: BTreeMap<String, GroupingFactory>,
}

impl Registry {
    /// Adds a spout, for `custom: {name: NAME}`.
    pub fn spout<S: Spout + 'static>(
        mut self,
        name: &str,
        create: impl Fn(Context<'_>) -> Result<S> + Send + Sync + 'static,
    ) -> Self {
        self.spouts.insert(
            name.into(),
            Box::new(move |context| {
                Ok(Instance::Spout(custom::adapt_spout(with_user_context(context, &create)?)))
            }),
        );
        self
    }

    /// Adds a bolt, for `custom: {name: NAME}`.
    pub fn bolt<B: Bolt + 'static>(
        self,
        name: &str,
        create: impl Fn(Context<'_>) -> Result<B> + Send + Sync + 'static,
    ) -> Self {
        self.add_bolt(name, BoltKind::Plain, move |context| {
            Ok(Instance::Bolt(custom::adapt_bolt(with_user_context(context, &create)?)))
        })
    }

    /// Adds a bolt with state, for `custom: {name: NAME, key: [FIELD]}`.
    pub fn keyed_bolt<B: KeyedBolt + 'static>(
        self,
        name: &str,
        create: impl Fn(Context<'_>) -> Result<B> + Send + Sync + 'static,
    ) -> Self {
        self.add_bolt(name, BoltKind::Keyed, move |context| {
            custom::create_keyed_operator(context, with_user_context(context, &create)?)
                .map(Instance::Bolt)
        })
    }

    /// Adds a bolt that receives whole windows, for `custom: {name: NAME, window: {length: 1m}}`.
    pub fn window_bolt<B: WindowBolt + 'static>(
        self,
        name: &str,
        create: impl Fn(Context<'_>) -> Result<B> + Send + Sync + 'static,
    ) -> Self {
        self.add_bolt(name, BoltKind::Windowed, move |context| {
            custom::create_window_operator(context, with_user_context(context, &create)?)
                .map(Instance::Bolt)
        })
    }

    /// Adds an asynchronous bolt, for `custom: {name: NAME, concurrency: 16}`.
    pub fn async_bolt<B: AsyncBolt + 'static>(
        self,
        name: &str,
        create: impl Fn(Context<'_>) -> Result<B> + Send + Sync + 'static,
    ) -> Self {
        self.add_bolt(name, BoltKind::Async, move |context| {
            custom::adapt_async_bolt(context, with_user_context(context, &create)?)
                .map(Instance::Bolt)
        })
    }

    /// Adds a sink, for `custom: {name: NAME, delivery: exactlyOnce}`.
    pub fn sink<S: Sink + 'static>(
        self,
        name: &str,
        create: impl Fn(Context<'_>) -> Result<S> + Send + Sync + 'static,
    ) -> Self {
        self.add_bolt(name, BoltKind::Sink, move |context| {
            Ok(custom::adapt_sink(context, with_user_context(context, &create)?))
        })
    }

    fn add_bolt(
        mut self,
        name: &str,
        bolt_kind: BoltKind,
        create: impl Fn(TaskContext<'_>) -> Result<Instance> + Send + Sync + 'static,
    ) -> Self {
        self.bolts.insert(name.into(), (bolt_kind, Box::new(create)));
        self
    }

    /// Adds a grouping, for `{grouping: custom, name: NAME}`. `create` is called for each sender.
    pub fn grouping<G: Grouping + 'static>(
        mut self,
        name: &str,
        create: impl Fn(&UserStream) -> Result<G> + Send + Sync + 'static,
    ) -> Self {
        self.groupings.insert(name.into(), Box::new(move |stream| Ok(Box::new(create(stream)?))));
        self
    }

    fn find_factory(&self, kind: &Kind) -> Result<Option<&Factory>> {
        match kind {
            Kind::CustomSpout(custom) => {
                find_registered(&self.spouts, "spout", &custom.name).map(Some)
            }
            Kind::CustomBolt(custom) | Kind::CustomSink(custom) => {
                let (bolt_kind, factory) = find_registered(&self.bolts, "bolt", &custom.name)?;
                for (setting, is_set, is_required) in [
                    ("delivery", custom.delivery.is_some(), *bolt_kind == BoltKind::Sink),
                    ("window", custom.window.is_some(), *bolt_kind == BoltKind::Windowed),
                    ("concurrency", custom.concurrency.is_some(), *bolt_kind == BoltKind::Async),
                    (
                        "key",
                        custom.key.is_some() && *bolt_kind == BoltKind::Keyed,
                        *bolt_kind == BoltKind::Keyed,
                    ),
                ] {
                    ensure!(
                        is_set == is_required,
                        "the bolt `{}` {} `custom.{setting}`",
                        custom.name,
                        if is_required { "needs" } else { "takes no" }
                    );
                }
                Ok(Some(factory))
            }
            _ => Ok(None),
        }
    }

    fn create_instance(&self, context: TaskContext<'_>) -> Result<Instance> {
        if let Some(create) = self.find_factory(&context.component().kind)? {
            return create(context);
        }
        if let Some(instance) = gale_hosts::create(context)? {
            return Ok(instance);
        }
        match gale_operators::create(context)? {
            Some(instance) => Ok(instance),
            None => gale_connectors::create(context)?
                .context("this binary has no implementation of the component's kind"),
        }
    }

    pub(crate) fn validate_component(&self, component: &Component) -> Result<()> {
        for edge in &component.inputs {
            if let Route::Custom(name) = &edge.route
                && !component.kind.as_java().is_some_and(|java| java.groupings.contains_key(name))
            {
                find_registered(&self.groupings, "grouping", name)?;
            }
        }
        self.find_factory(&component.kind)?;
        gale_hosts::validate(&component.kind)?;
        gale_connectors::validate_settings(&component.kind)
    }
}

fn find_registered<'a, T>(
    registered: &'a BTreeMap<String, T>,
    kind: &str,
    name: &str,
) -> Result<&'a T> {
    registered.get(name).ok_or_else(|| {
        let hint = gale_tuple::format_suggestion(name, registered.keys().map(String::as_str));
        anyhow!("this binary has no custom {kind} `{name}`; {hint}")
    })
}

#[async_trait]
impl ComponentFactory for Registry {
    fn validate_graph(&self, graph: &Graph) -> Result<()> {
        graph.spec.java.iter().try_for_each(gale_hosts::validate_jvm)?;
        graph.components.iter().try_for_each(|component| {
            self.validate_component(component).with_context(|| component.field_path())
        })
    }

    fn create(&self, context: TaskContext<'_>) -> Result<Instance> {
        gale_operators::with_timestamps(context, |context| self.create_instance(context))
    }

    fn create_combiner(
        &self,
        bolt: TaskContext<'_>,
        input: &Stream,
    ) -> Result<Option<Box<dyn Operator>>> {
        gale_operators::create_combiner(bolt, input)
    }

    fn create_replay_decoder(&self, spout: TaskContext<'_>) -> Result<Box<dyn Operator>> {
        gale_operators::create_replay_decoder(spout)
    }

    fn create_grouping(&self, name: &str, input: &Stream) -> Result<Box<dyn Grouping>> {
        find_registered(&self.groupings, "grouping", name)?(&custom::describe_stream(input))
    }

    fn describe_state_layout(&self, bolt: TaskContext<'_>) -> Result<Option<StateLayout>> {
        gale_operators::describe_state_layout(bolt)
    }

    fn create_migration(&self, bolt: TaskContext<'_>, stored_signature: &str) -> Result<Migration> {
        gale_operators::create_migration(bolt, stored_signature)
    }

    async fn verify_positions(
        &self,
        topology: &TopologyIdentity,
        spout: &Component,
        items: &[Bytes],
    ) -> Result<(), DataLoss> {
        // An item with a timestamp belongs to the engine.
        let items: Vec<_> = items
            .iter()
            .map(|item| Tuple::new(item))
            .filter(|item| item.time().is_none())
            .collect();
        gale_connectors::verify_positions(topology, spout, &items).await
    }

    fn may_block(&self, component: &Component) -> bool {
        let kind = &component.kind;
        gale_connectors::may_block(kind)
            || gale_hosts::may_block(kind)
            || matches!(
                kind,
                Kind::Print | Kind::CustomSpout(_) | Kind::CustomBolt(_) | Kind::CustomSink(_)
            )
    }
}
