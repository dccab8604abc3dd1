//! Builds the graph component by component, in topological order.
//!
//! A component is *unresolved* if an error prevents deriving its outputs. Its subscribers are
//! skipped, so that one error produces one message, but the rest of the graph is still validated.

use std::collections::{BTreeMap, BTreeSet};

use gale_tuple::format_suggestion;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::deletes::InputContext;
use super::validator::{Validator, check_name};
use super::{ValidationErrors, routes, schema, transforms};
use crate::crd;
use crate::graph::{Component, ERROR_FIELDS, Edge, Graph, Route, Stream};
use crate::spec::category::{Category, Sink, Source, Stateful};
use crate::spec::{BoltSpec, Deletes, Kind, OnDataLoss, Scale, SpoutSpec, TopologySpec};

/// Builds the graph. The errors of [`super::order`], and deletes that a bolt cannot apply, do not
/// prevent that, and are returned with it.
pub(super) fn build_graph(spec: &Value) -> Result<(Graph, ValidationErrors), ValidationErrors> {
    let mut spec = spec.clone();
    let mut errors = ValidationErrors::default();
    schema::check_value(&mut spec, crd::get_spec_schema(), "spec", &mut errors);
    let spouts = deserialize_components::<SpoutSpec>(&spec, "spouts", &errors);
    let bolts = deserialize_components::<BoltSpec>(&spec, "bolts", &errors);
    let mut builder = GraphBuilder {
        indexes: BTreeMap::new(),
        components: Vec::new(),
        aggregate_feeders: find_aggregate_feeders(&bolts),
        errors,
        delete_errors: ValidationErrors::default(),
    };
    for (name, spout) in &spouts {
        let component = spout.as_ref().and_then(|spout| builder.build_spout(name, spout));
        builder.record_component(name, component);
    }
    for name in bolts.keys().filter(|name| spouts.contains_key(*name)) {
        builder.errors.add(
            format!("spec.bolts.{name}"),
            format!("the name `{name}` is already used by a spout"),
        );
    }
    for name in bolts.keys() {
        builder.visit_bolt(name, &bolts, &mut Vec::new());
    }
    let GraphBuilder { mut components, mut errors, mut delete_errors, .. } = builder;
    limit_unmerged_top_parallelism(&mut components);
    super::time::check_time_domains(&components, &mut errors);
    super::join::check_versioned_inputs(&components, &mut errors);
    routes::check_direct_streams(&components, &mut errors);
    super::connectors::check_http_spouts(&components, &mut errors);
    match serde_json::from_value::<TopologySpec>(spec) {
        Ok(spec) => {
            super::state::check_state_settings(&spec, &mut errors);
            super::scheduling::check_scheduling(&spec, &components, &mut errors);
            super::java::check_java_components(&spec, &components, &mut errors);
            errors.into_result(())?;
            delete_errors.0.extend(super::order::preserve_order(&mut components).0);
            return Ok((Graph { spec, components }, delete_errors));
        }
        Err(error) if errors.error_count() == 0 => errors.add("spec", error),
        Err(_) => {}
    }
    Err(errors)
}

/// Returns whether a component that omits `replicas` gets the default parallelism.
fn is_parallel_by_default(kind: &Kind, sources: &[(&Component, &Stream)]) -> bool {
    // All the tuples of a changelog with an empty key go to one task.
    let has_partitionable_input = sources.iter().any(|(_, stream)| {
        stream.changelog.as_ref().is_none_or(|changelog| !changelog.key.is_empty())
    });
    let can_run_in_parallel = match kind.as_category() {
        Category::Source(source, decode) => match source {
            Source::Redis(_) | Source::Postgres(_) => false,
            // The changes of one key can be in several files.
            Source::File(_) if decode.changelog.is_some() => false,
            Source::Generate(_) | Source::File(_) | Source::Kafka(_) | Source::Http(_) => true,
        },
        // If a row can move to another group, each task would have to receive all rows.
        Category::Stateful(Stateful::Aggregate(aggregate)) => {
            let mut changelogs = sources.iter().filter_map(|(_, stream)| stream.changelog.as_ref());
            !aggregate.by.is_empty() && changelogs.all(|input| input.determines(&aggregate.by))
        }
        Category::Stateful(Stateful::Dedupe(_)) => true,
        Category::Stateful(Stateful::Match(settings)) => !settings.by.is_empty(),
        Category::Sink(sink) => match sink {
            Sink::Print | Sink::Custom(_) => false,
            Sink::Discard
            | Sink::File(_)
            | Sink::Redis(_)
            | Sink::Kafka(_)
            | Sink::Hbase(_)
            | Sink::Postgres(_)
            | Sink::Http(_)
            | Sink::Reply(_) => has_partitionable_input,
        },
        Category::UserCode(_) => false,
        Category::Stateful(Stateful::Top(_) | Stateful::MergeTop | Stateful::Join(..))
        | Category::Stateless(_) => has_partitionable_input,
    };
    can_run_in_parallel && kind.get_single_task_reason().is_none()
}

/// Each task of a `top` ranks only its own keys, and only a `mergeTop` merges those partial
/// rankings. A `top` with any other subscriber therefore defaults to one task.
fn limit_unmerged_top_parallelism(components: &mut [Component]) {
    let subscribers = components.iter().filter(|subscriber| subscriber.kind != Kind::MergeTop);
    let sources: Vec<_> = subscribers
        .flat_map(|subscriber| &subscriber.inputs)
        .filter(|edge| edge.stream == 0)
        .map(|edge| edge.from)
        .collect();
    for source in sources {
        components[source].is_parallel_by_default &=
            !matches!(&components[source].kind, Kind::Top(top) if !top.is_grouped());
    }
}

/// Returns the names of the stateless bolts whose output reaches only aggregates, either directly
/// or through other such bolts.
fn find_aggregate_feeders(bolts: &BTreeMap<String, Option<BoltSpec>>) -> BTreeSet<String> {
    let bolts = || bolts.iter().filter_map(|(name, bolt)| Some((name, bolt.as_ref()?)));
    let mut subscribers: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (name, bolt) in bolts() {
        for input in bolt.inputs.iter().filter(|input| input.stream.as_deref() != Some("errors")) {
            subscribers.entry(&input.from).or_default().push((name, bolt.aggregate.is_some()));
        }
    }
    let is_stateless = |kind: &Kind| matches!(kind.as_category(), Category::Stateless(_));
    let mut candidates: Vec<_> = bolts()
        .filter(|(_, bolt)| bolt.inputs.len() == 1 && bolt.list_kinds().iter().any(is_stateless))
        .filter_map(|(name, _)| subscribers.get_key_value(name))
        .collect();
    let mut feeders = BTreeSet::new();
    while let Some(index) = candidates.iter().position(|(_, subscribers)| {
        subscribers.iter().all(|(name, is_aggregate)| *is_aggregate || feeders.contains(*name))
    }) {
        feeders.insert(candidates.swap_remove(index).0.to_string());
    }
    feeders
}

/// Deserializes the components under `key`. A component with a schema error is `None`.
fn deserialize_components<T: DeserializeOwned>(
    spec: &Value,
    key: &str,
    schema_errors: &ValidationErrors,
) -> BTreeMap<String, Option<T>> {
    let invalid_paths: BTreeSet<_> = schema_errors
        .0
        .iter()
        .map(|error| error.field_path.splitn(4, '.').take(3).collect::<Vec<_>>())
        .collect();
    let deserialize_entry = |(name, value): (&String, &Value)| {
        let is_valid = !invalid_paths.contains(&vec!["spec", key, name]);
        (name.clone(), T::deserialize(value).ok().filter(|_| is_valid))
    };
    spec[key].as_object().into_iter().flatten().map(deserialize_entry).collect()
}

struct GraphBuilder {
    /// The index of each visited component, or `None` if it is unresolved.
    indexes: BTreeMap<String, Option<usize>>,
    components: Vec<Component>,
    /// See [`find_aggregate_feeders`].
    aggregate_feeders: BTreeSet<String>,
    errors: ValidationErrors,
    /// The inputs whose deletes are ignored only because the bolt cannot apply them.
    delete_errors: ValidationErrors,
}

impl GraphBuilder {
    fn record_component(&mut self, name: &str, component: Option<Component>) {
        self.indexes.insert(name.into(), component.as_ref().map(|_| self.components.len()));
        self.components.extend(component);
    }

    /// Builds the bolt `name` after its inputs. `path` is the depth-first search stack, in which
    /// each bolt subscribes to the next.
    fn visit_bolt<'a>(
        &mut self,
        name: &'a str,
        bolts: &'a BTreeMap<String, Option<BoltSpec>>,
        path: &mut Vec<&'a str>,
    ) {
        if self.indexes.contains_key(name) || path.len() > crate::spec::MAX_COMPONENTS {
            return;
        }
        let Some(Some(bolt)) = bolts.get(name) else {
            return self.record_component(name, None);
        };
        path.push(name);
        let mut edges = Vec::new();
        for (index, input) in bolt.inputs.iter().enumerate() {
            let field_path = format!("spec.bolts.{name}.inputs[{index}]");
            let from = input.from.as_str();
            if let Some(start) = path.iter().position(|bolt| *bolt == from) {
                let cycle: Vec<_> =
                    [&from].into_iter().chain(path[start..].iter().rev()).copied().collect();
                let message = format!(
                    "this input forms the cycle: {}; a topology must be acyclic",
                    cycle.join(" → ")
                );
                self.errors.add(format!("{field_path}.from"), message);
            } else if self.indexes.contains_key(from) || bolts.contains_key(from) {
                self.visit_bolt(from, bolts, path);
                edges.extend(self.resolve_edge(
                    &field_path,
                    from,
                    input.stream.as_deref().unwrap_or("default"),
                ));
            } else {
                let known: BTreeSet<_> =
                    self.indexes.keys().chain(bolts.keys()).map(String::as_str).collect();
                let message =
                    format!("unknown component `{from}`; {}", format_suggestion(from, known));
                self.errors.add(format!("{field_path}.from"), message);
            }
        }
        path.pop();
        let component = self.build_bolt(name, bolt, edges);
        self.record_component(name, component);
    }

    fn resolve_edge(&mut self, field_path: &str, source: &str, name: &str) -> Option<Edge> {
        let from = (*self.indexes.get(source)?)?;
        let streams = &self.components[from].streams;
        let Some(stream) = streams.iter().position(|stream| stream.name == name) else {
            let hint = format_suggestion(name, streams.iter().map(|stream| stream.name.as_str()));
            self.errors.add(
                format!("{field_path}.stream"),
                format!("`{source}` has no stream `{name}`; {hint}"),
            );
            return None;
        };
        Some(Edge { from, stream, route: Route::Any, view: None })
    }

    fn build_spout(&mut self, name: &str, spout: &SpoutSpec) -> Option<Component> {
        let field_path = format!("spec.spouts.{name}");
        let kind = self.resolve_kind(
            &field_path,
            name,
            &spout.scale,
            spout.list_kinds(),
            SpoutSpec::KINDS,
        )?;
        let has_records = if let Kind::Generate(generate, _) = &kind {
            generate.records.is_some()
        } else {
            kind.decode().is_some() && !matches!(kind, Kind::PostgresSpout(..))
        };
        if spout.decode.is_some() && !has_records {
            self.errors.add(format!("{field_path}.decode"), "`decode` is not valid on a `postgres`, `python`, `shell` or `custom` spout, or on a `generate` spout without `records`");
        }
        let mut component =
            self.build_component(name, &field_path, kind, &spout.scale, Vec::new())?;
        if let Some(decode) = spout.decode.as_ref().filter(|decode| decode.changelog.is_some()) {
            let decode = Some(decode.to_event_settings(spout.kafka.is_some()));
            component.kind = SpoutSpec { decode, ..spout.clone() }.list_kinds().pop()?;
        }
        if let Some(settings) = &spout.event_time {
            Validator { name, field_path: &field_path, errors: &mut self.errors }
                .check_event_time(settings, &component.streams);
        }
        let on_data_loss = self.resolve_on_data_loss(&component, spout.on_data_loss);
        if spout.keep_downstream_state.is_some() && !component.kind.rereads_input() {
            let message = "`keepDownstreamState` has no effect, because this spout never reads a record again";
            self.errors.add(format!("{field_path}.keepDownstreamState"), message);
        }
        Some(Component { event_time: spout.event_time.clone(), on_data_loss, ..component })
    }

    fn build_bolt(
        &mut self,
        name: &str,
        bolt: &BoltSpec,
        mut edges: Vec<Edge>,
    ) -> Option<Component> {
        let field_path = format!("spec.bolts.{name}");
        let mut kind =
            self.resolve_kind(&field_path, name, &bolt.scale, bolt.list_kinds(), BoltSpec::KINDS)?;
        if bolt.tick.is_some() && !kind.is_user_code() {
            self.errors.add(
                format!("{field_path}.tick"),
                "`tick` is valid only on `python`, `shell` and `custom` bolts",
            );
        }
        if edges.len() < bolt.inputs.len() {
            return None;
        }
        let feeds_aggregates = self.aggregate_feeders.contains(name);
        if feeds_aggregates {
            transforms::add_hidden_key(name, &mut kind, edges[0].get_stream(&self.components));
        }
        self.resolve_views(&field_path, &kind, bolt, &mut edges);
        let mut component = self.build_component(name, &field_path, kind, &bolt.scale, edges)?;
        if let Some(changelog) = &mut component.streams[0].changelog {
            // A row whose update is a bad tuple must leave the aggregate. Otherwise the result would
            // depend on which earlier updates were coalesced.
            changelog.has_deletes |= feeds_aggregates && changelog.invalidated_by.is_none();
        }
        component.tick = bolt.tick;
        component.on_data_loss = self.resolve_on_data_loss(&component, bolt.on_data_loss);
        routes::resolve_routes(&mut component, &bolt.inputs, &self.components, &mut self.errors);
        super::order::check_row_times(&component, &self.components, &mut self.errors);
        Some(component)
    }

    /// Sets the view of each of `edges` whose deletes the bolt does not apply.
    fn resolve_views(
        &mut self,
        field_path: &str,
        kind: &Kind,
        bolt: &BoltSpec,
        edges: &mut [Edge],
    ) {
        let input_count = edges.len();
        for (index, (edge, input)) in edges.iter_mut().zip(&bolt.inputs).enumerate() {
            let field_path = format!("{field_path}.inputs[{index}]");
            let context = InputContext { kind, input_count, edge, upstream: &self.components };
            let deletes = match input.deletes {
                Some(deletes) => (context.check_setting(deletes).map(|()| deletes))
                    .map_err(|message| self.errors.add(format!("{field_path}.deletes"), message))
                    .ok(),
                None => context.choose_default().unwrap_or_else(|message| {
                    self.delete_errors.add(field_path, message);
                    Some(Deletes::Ignore)
                }),
            };
            edge.view = deletes.and_then(|deletes| context.create_view(deletes));
        }
    }

    fn resolve_on_data_loss(
        &mut self,
        component: &Component,
        explicit: Option<OnDataLoss>,
    ) -> OnDataLoss {
        if explicit.is_some() && !component.kind.detects_data_loss() {
            let message = "`onDataLoss` is valid only on `kafka`, `postgres` and `redis` spouts, on `file` spouts with `follow`, and on `postgres` and `redis` sinks";
            self.errors.add(format!("{}.onDataLoss", component.field_path()), message);
        }
        explicit.unwrap_or_default()
    }

    /// Validates the settings that do not depend on other components, and returns the component's
    /// only kind.
    fn resolve_kind(
        &mut self,
        field_path: &str,
        name: &str,
        scale: &Scale,
        mut kinds: Vec<Kind>,
        known: &[&str],
    ) -> Option<Kind> {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
        if !name.starts_with(|c: char| c.is_ascii_alphanumeric())
            || !name.chars().all(is_allowed)
            || name.len() > 63
        {
            self.errors.add(field_path, format!("the component name `{name}` must have 1 to 63 letters, digits, dashes and underscores, and start with a letter or digit"));
        }
        check_name(name, field_path, &mut self.errors);
        if let (Some(tasks), Some(replicas)) = (scale.tasks, scale.replicas)
            && tasks < replicas
        {
            self.errors.add(
                format!("{field_path}.tasks"),
                format!("`tasks` ({tasks}) must be at least `replicas` ({replicas})"),
            );
        }
        let kind_names: Vec<_> = kinds.iter().map(Kind::name).collect();
        match kind_names[..] {
            [_] => return kinds.pop(),
            [] => self.errors.add(
                field_path,
                format!(
                    "`{name}` has no kind; set one of {} (write `{{}}` for no settings)",
                    known.join(", ")
                ),
            ),
            _ => self.errors.add(
                field_path,
                format!("`{name}` has the kinds {}; set exactly one", kind_names.join(" and ")),
            ),
        }
        None
    }

    fn build_component(
        &mut self,
        name: &str,
        field_path: &str,
        kind: Kind,
        scale: &Scale,
        inputs: Vec<Edge>,
    ) -> Option<Component> {
        let sources: Vec<_> = (inputs.iter())
            .map(|edge| (&self.components[edge.from], edge.get_stream(&self.components)))
            .collect();
        let mut streams = Validator { name, field_path, errors: &mut self.errors }
            .resolve_outputs(&kind, &sources)?;
        streams.push(Stream::new("errors", ERROR_FIELDS.map(String::from).into()));
        let is_parallel_by_default = is_parallel_by_default(&kind, &sources);
        let component = Component {
            name: name.into(),
            kind,
            scale: scale.clone(),
            tick: None,
            event_time: None,
            is_parallel_by_default,
            is_ordered: false,
            reads_changelog: sources.iter().any(|(_, stream)| stream.changelog.is_some()),
            on_data_loss: OnDataLoss::default(),
            inputs,
            streams,
        };
        let fixed_reason = if let Kind::HttpSpout(..) = component.kind {
            scale.replicas.or(scale.tasks).map(|_| "an `http` spout has one task on each worker")
        } else {
            component.kind.get_single_task_reason().filter(|_| !component.has_single_task())
        };
        if let Some(reason) = fixed_reason {
            self.errors.add(
                format!("{field_path}.replicas"),
                format!("{reason}; omit `replicas` and `tasks`"),
            );
        }
        Some(component)
    }
}
