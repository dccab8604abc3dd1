//! Preserves the order in which a source emitted the updates of one key, up to each keyed sink and
//! each `first` or `last` without event time.
//!
//! A channel is FIFO, so it suffices that all tuples of one key and one split use the same
//! channels. The requirement starts at such a bolt and propagates upstream, to a spout or to the
//! bolt that computes the key's value. It carries the fields in which two tuples of one key are
//! equal.

use std::collections::BTreeSet;

use gale_expression::Expression;

use super::ValidationErrors;
use crate::graph::{Component, Edge, FunctionKind, Route, Stream, WINDOW_FIELDS, collect_upstream};
use crate::spec::category::{Category, Sink, Stateful, Stateless};
use crate::spec::{EventTime, Kind, RedisCommand};

#[derive(Clone)]
struct OrderRequirement {
    /// The effect of losing the order, for an error message.
    consequence: String,
    /// Tuples of one key are equal in these fields. Grouping by any subset keeps a key's order.
    fields: BTreeSet<String>,
    /// False upstream of a bolt that may aggregate its input, where order may not matter. A default
    /// grouping still preserves the order, but an explicit one is not rejected.
    is_strict: bool,
}

/// Sets the default routes, and returns an error for each explicit grouping that breaks the order.
pub(super) fn preserve_order(components: &mut [Component]) -> ValidationErrors {
    let mut errors = ValidationErrors::default();
    let mut output_requirements: Vec<Option<OrderRequirement>> = vec![None; components.len()];
    for index in (0..components.len()).rev() {
        let (upstream, rest) = components.split_at_mut(index);
        let component = &mut rest[0];
        let output_requirement = output_requirements[index].take();
        let has_ordered_times = matches!(component.kind, Kind::FileSpout(..))
            && component.event_time.as_ref().is_some_and(EventTime::depends_on_order);
        component.is_ordered = output_requirement.is_some()
            || has_ordered_times
            || (component.is_spout() && component.streams[0].changelog.is_some());
        for input in 0..component.inputs.len() {
            let edge = &component.inputs[input];
            let from = edge.from;
            let stream = &upstream[edge.from].streams[edge.stream];
            let Some(requirement) = find_arrival_requirement(component, upstream)
                .or_else(|| derive_requirement(component, input, stream, &output_requirement))
            else {
                continue;
            };
            match choose_route(component, input, stream, &requirement) {
                Some(route) => component.inputs[input].route = route,
                None => {
                    if requirement.is_strict {
                        errors.add(format!("{}.inputs[{input}].grouping", component.field_path()), format!(
                            "this grouping can reorder the updates of one key, so {}; omit `grouping`{}",
                            requirement.consequence,
                            if component.kind.is_user_code() { " and use one replica, or group by `fields` of the key" } else { "" }
                        ));
                    }
                    continue;
                }
            }
            // The routes of an updating stream keep each key's order already.
            if stream.name != "errors" && (stream.changelog.is_none() || stream.is_windowed) {
                let merged = output_requirements[from].get_or_insert_with(|| requirement.clone());
                // A non-strict requirement must not narrow the groupings that a strict one accepts.
                if requirement.is_strict == merged.is_strict {
                    merged.fields.retain(|field| requirement.fields.contains(field));
                } else if requirement.is_strict {
                    *merged = requirement;
                }
            }
        }
    }
    check_single_paths(components, &mut errors);
    errors
}

/// Derives the requirement on one input of `component` from the one on its output.
fn derive_requirement(
    component: &Component,
    input: usize,
    stream: &Stream,
    output_requirement: &Option<OrderRequirement>,
) -> Option<OrderRequirement> {
    if let Some(fields) = find_key_fields(&component.kind, stream) {
        let consequence = format!("the sink `{}` would keep outdated values", component.name);
        return Some(OrderRequirement { consequence, fields, is_strict: true });
    }
    if let Some(key) = component.kind.find_replacement_key(input) {
        let consequence = format!("`{}` would keep outdated rows", component.name);
        return Some(OrderRequirement {
            consequence,
            fields: key.iter().cloned().collect(),
            // An as-of join needs the order only for versions with equal times. A `top` without `by`
            // accepts any upstream grouping, so that deployed manifests stay valid.
            is_strict: matches!(&component.kind, Kind::Top(top) if top.is_grouped()),
        });
    }
    if let Some(key) = component.kind.get_sequence_key() {
        let consequence = format!("the results of `{}` would depend on timing", component.name);
        let fields = key.into_iter().collect();
        return Some(OrderRequirement { consequence, fields, is_strict: false });
    }
    let OrderRequirement { consequence, fields, is_strict } = output_requirement.clone()?;
    let emits_per_tuple = match component.kind.as_category() {
        Category::Stateless(bolt) => {
            let fields = fields.iter().filter_map(|field| trace_field(bolt, field, stream));
            return Some(OrderRequirement { consequence, fields: fields.collect(), is_strict });
        }
        Category::Stateful(Stateful::Join(..)) => true,
        Category::Stateful(Stateful::Dedupe(_) | Stateful::Match(_)) => true,
        Category::UserCode(_) => component.kind.to_aggregate().is_none(),
        Category::Stateful(Stateful::Aggregate(_) | Stateful::Top(_) | Stateful::MergeTop)
        | Category::Source(..)
        | Category::Sink(_) => false,
    };
    emits_per_tuple.then(|| match &component.inputs[input].route {
        Route::Fields(slots) => {
            let fields = slots.iter().map(|&slot| stream.fields[slot].clone()).collect();
            OrderRequirement { consequence, fields, is_strict: false }
        }
        // Tasks that get arbitrary tuples cannot combine those of one key.
        route => {
            let is_strict = is_strict && !component.has_single_task() && *route != Route::Global;
            OrderRequirement { consequence, fields: BTreeSet::new(), is_strict }
        }
    })
}

/// Returns the route that preserves the order, or `None` if the explicit grouping breaks it.
fn choose_route(
    component: &Component,
    input: usize,
    stream: &Stream,
    requirement: &OrderRequirement,
) -> Option<Route> {
    let key_slots = stream.find_slots(&Vec::from_iter(requirement.fields.iter().cloned()));
    match &component.inputs[input].route {
        // Grouping by the key's fields is not enough: a sink may map two values to one key, as it
        // maps two timestamps to one date.
        Route::Any => Some(Route::Ordered),
        Route::All if component.kind.has_partition_key() => Some(Route::All),
        route if component.has_single_task() || component.find_row_count_key(stream).is_some() => {
            Some(route.clone())
        }
        // The sink's key may omit the window, and a later window must then replace an earlier one.
        Route::Fields(slots) if stream.changelog.is_some() && stream.is_windowed => {
            let is_common = |slot: &usize| {
                key_slots.contains(slot) && !WINDOW_FIELDS.contains(&&*stream.fields[*slot])
            };
            let common: Vec<_> = slots.iter().copied().filter(is_common).collect();
            Some(if common.is_empty() { Route::Modulo } else { Route::Fields(common) })
        }
        route @ Route::Fields(slots) => (stream.changelog.is_some()
            || slots.iter().all(|slot| key_slots.contains(slot)))
        .then(|| route.clone()),
        Route::Shuffle | Route::LocalOrShuffle | Route::PartialKey(_) | Route::All => None,
        // With `direct` and `custom`, user code chooses the task.
        route @ (Route::Global
        | Route::Direct
        | Route::Custom(_)
        | Route::Forward
        | Route::Modulo
        | Route::Ordered) => Some(route.clone()),
    }
}

/// The settings from which a keyed sink computes the key of a row.
pub(super) enum SinkKey<'k> {
    Fields(&'k [String]),
    Expressions(Vec<&'k String>),
}

/// Returns the key of a keyed sink, or `None` for any other component.
pub(super) fn find_sink_key(kind: &Kind) -> Option<SinkKey<'_>> {
    let Category::Sink(sink) = kind.as_category() else { return None };
    Some(SinkKey::Expressions(match sink {
        Sink::Postgres(sink) if !sink.key.is_empty() => match &sink.columns {
            Some(columns) => sink.key.iter().filter_map(|column| columns.get(column)).collect(),
            None => return Some(SinkKey::Fields(&sink.key)),
        },
        Sink::Redis(sink) => match sink.command {
            RedisCommand::Set | RedisCommand::Hset => vec![&sink.key],
            RedisCommand::Zadd => sink.value.iter().chain([&sink.key]).collect(),
            RedisCommand::Incrby
            | RedisCommand::Lpush
            | RedisCommand::Rpush
            | RedisCommand::Xadd
            | RedisCommand::Publish => return None,
        },
        Sink::Custom(sink) => return Some(SinkKey::Fields(sink.key.as_ref()?)),
        Sink::Http(sink) => return Some(SinkKey::Fields(sink.key.as_ref()?)),
        Sink::Hbase(sink) => vec![&sink.row_key],
        Sink::Kafka(sink) => vec![sink.key.as_ref()?],
        Sink::Postgres(_) | Sink::Print | Sink::Discard | Sink::File(_) | Sink::Reply(_) => {
            return None;
        }
    }))
}

/// Returns the fields of `input` that the key of a keyed sink determines, or `None` for any other
/// component.
fn find_key_fields(kind: &Kind, input: &Stream) -> Option<BTreeSet<String>> {
    let sources = match find_sink_key(kind)? {
        SinkKey::Fields(fields) => return Some(fields.iter().cloned().collect()),
        SinkKey::Expressions(sources) => sources,
    };
    let fields = sources.into_iter().flat_map(|source| Expression::find_embedded_fields(source));
    Some(fields.filter(|field| input.find_slot(field).is_some()).collect())
}

/// Returns whether `kind` is an aggregate with `first` or `last`.
fn has_positional_result(kind: &Kind) -> bool {
    let is_positional = |source: &String| {
        FunctionKind::parse_call(source).is_ok_and(FunctionKind::needs_event_time)
    };
    matches!(kind, Kind::Aggregate(aggregate) if aggregate.compute.values().any(is_positional))
}

/// Rejects `first` and `last` over an updating stream whose rows lack the event times of a spout.
/// The order in which those rows arrive depends on how updates are coalesced.
pub(super) fn check_row_times(
    bolt: &Component,
    upstream: &[Component],
    errors: &mut ValidationErrors,
) {
    let has_event_time = |edge: &Edge| {
        let mut sources = std::iter::successors(Some(&upstream[edge.from]), |source| {
            Some(&upstream[source.inputs.first()?.from])
        });
        let origin =
            sources.find(|source| !matches!(source.kind.as_category(), Category::Stateless(_)));
        origin.is_some_and(|origin| origin.event_time.is_some())
    };
    if bolt.reads_changelog
        && has_positional_result(&bolt.kind)
        && !bolt.inputs.iter().all(has_event_time)
    {
        errors.add(
            format!("{}.aggregate.compute", bolt.field_path()),
            "the rows of this updating stream have no event time, so `first` and `last` have no order; use `minBy` or `maxBy` with the field that orders them",
        );
    }
}

/// Returns the requirement of an aggregate whose `first` or `last` takes tuples in their order of
/// arrival, as it does unless all its spouts have event time.
fn find_arrival_requirement(bolt: &Component, upstream: &[Component]) -> Option<OrderRequirement> {
    let Kind::Aggregate(aggregate) = &bolt.kind else { return None };
    let mut spouts = collect_upstream(upstream, bolt)
        .into_iter()
        .map(|index| &upstream[index])
        .filter(|source| source.is_spout());
    let depends_on_arrival = !bolt.reads_changelog
        && has_positional_result(&bolt.kind)
        && spouts.any(|spout| spout.event_time.is_none());
    depends_on_arrival.then(|| OrderRequirement {
        consequence: format!("`first` and `last` in `{}` would pick arbitrary values", bolt.name),
        fields: aggregate.by.iter().cloned().collect(),
        is_strict: true,
    })
}

/// Returns the field of `input` that a stateless bolt copies to its output `field`.
fn trace_field(bolt: Stateless<'_>, field: &String, input: &Stream) -> Option<String> {
    let slot = match bolt {
        Stateless::Map(map) if map.set.contains_key(field) => {
            Expression::compile(&map.set[field], &input.fields).ok()?.field_slot()
        }
        Stateless::Parse(parse) => {
            input.find_slot(field).filter(|slot| parse.get_kept_slots(&input.fields).contains(slot))
        }
        Stateless::Split(split) if *field == split.into || split.index.as_ref() == Some(field) => {
            None
        }
        Stateless::Filter(_) | Stateless::Map(_) | Stateless::Split(_) | Stateless::Lookup(_) => {
            input.find_slot(field)
        }
    };
    slot.map(|slot| input.fields[slot].clone())
}

/// Two paths from one stream to a keyed sink have no order between them, whatever their groupings.
fn check_single_paths(components: &[Component], errors: &mut ValidationErrors) {
    for sink in components {
        let Some(first) = sink.inputs.first() else { continue };
        if find_key_fields(&sink.kind, &components[first.from].streams[first.stream]).is_none() {
            continue;
        }
        let mut visited = BTreeSet::new();
        let mut unvisited = Vec::from_iter(&sink.inputs);
        while let Some(edge) = unvisited.pop() {
            let source = &components[edge.from];
            if !visited.insert((edge.from, edge.stream)) {
                errors.add(format!("{}.inputs", sink.field_path()), format!(
                    "the tuples of `{}` reach this sink by two paths, which can reorder the updates of one key; merge the paths into one, or if they have no key in common, give each its own sink",
                    source.name
                ));
                break;
            }
            let is_stateless = matches!(source.kind.as_category(), Category::Stateless(_));
            if is_stateless && source.streams[edge.stream].name != "errors" {
                unvisited.extend(&source.inputs);
            }
        }
    }
}
