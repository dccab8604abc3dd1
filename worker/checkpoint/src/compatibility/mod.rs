//! Checks that a spec is compatible with a checkpoint, and derives the state that it starts with.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use bytes::Bytes;
use gale_spi::Snapshot;
use gale_topology::graph::{AggregateSignature, Component, StateDescriptor};
use gale_topology::spec::Kind;
use gale_topology::{Graph, ValidationErrors};
use gale_tuple::Tuple;

use crate::{Manifest, State, dead_letters};

/// The error for a spec that would orphan or misread stored state.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct IncompatibleState(pub ValidationErrors);

impl State {
    /// Returns the empty state of a component with `descriptor`.
    pub fn from_descriptor(descriptor: StateDescriptor) -> Self {
        let StateDescriptor { version, signature, inputs, settings, .. } = descriptor;
        State { version, signature, inputs, settings, ..State::default() }
    }
}

/// The action to take on a component's stored state.
enum Transition {
    Keep,
    /// An aggregate has gained results. Its tasks convert the entries when they restore them.
    Migrate,
    Discard,
}

/// Returns the state that each of `graph`'s components starts with.
pub fn derive_initial_states(
    stored: &Manifest,
    graph: &Graph,
) -> Result<BTreeMap<String, State>, IncompatibleState> {
    let stored = &stored.components;
    let mut errors = ValidationErrors::default();
    let dead_letter_state = stored.get(dead_letters::COMPONENT).cloned().unwrap_or_default();
    let mut states = BTreeMap::from([(dead_letters::COMPONENT.to_string(), dead_letter_state)]);
    for component in &graph.components {
        let descriptor = graph.describe_state(component);
        let old = stored.get(&component.name).cloned().unwrap_or_default();
        let transition = choose_transition(graph, component, &descriptor, &old, stored)
            .unwrap_or_else(|message| {
                errors.add(component.field_path(), message);
                Transition::Keep
            });
        let retained_input = match transition {
            Transition::Discard => {
                list_retained_input(graph, component, &descriptor, stored, &states)
            }
            Transition::Keep | Transition::Migrate => Vec::new(),
        };
        let is_rebuilt =
            component.is_changelog_aggregate() && matches!(transition, Transition::Discard);
        let mut state = match transition {
            Transition::Keep => State {
                append_only_since: if descriptor.is_append_only {
                    old.append_only_since
                } else {
                    0
                },
                segments: old.segments,
                items: old.items,
                pending_batches: old.pending_batches,
                acknowledgements: old.acknowledgements,
                ..State::from_descriptor(descriptor)
            },
            Transition::Migrate => State { append_only_since: 0, ..old },
            // A sink's committed output is not produced again, so it must still be published.
            Transition::Discard if old.signature == descriptor.signature => {
                State { pending_batches: old.pending_batches, ..State::from_descriptor(descriptor) }
            }
            Transition::Discard => State::from_descriptor(descriptor),
        };
        state.items.extend(retained_input);
        if is_rebuilt || (state.is_empty() && matches!(component.kind, Kind::Top(_))) {
            request_resend(graph, component, &mut states);
        }
        states.insert(component.name.clone(), state);
    }
    for (name, state) in stored.iter().filter(|(name, _)| !states.contains_key(*name)) {
        if !state.is_empty() && !graph.spec.state.discard.contains(name) {
            errors.add("spec.state.discard", format!(
                "`{name}` is gone from the spec but has stored state; put it back, or list it here to discard that state"
            ));
        }
    }
    check_spout_resets(graph, stored, &states, &mut errors);
    errors.into_result(states).map_err(IncompatibleState)
}

/// Returns the stored items of a user's bolt that are unprocessed input, unless a spout reads that again.
/// They are not the bolt's state, so they outlive a new `stateVersion`.
fn list_retained_input(
    graph: &Graph,
    bolt: &Component,
    descriptor: &StateDescriptor,
    stored: &BTreeMap<String, State>,
    states: &BTreeMap<String, State>,
) -> Vec<Bytes> {
    let Some(old) = stored.get(&bolt.name).filter(|_| bolt.kind.retains_input()) else {
        return Vec::new();
    };
    let is_reset = |spout: &Component| {
        let has_state = |states: &BTreeMap<String, State>| {
            states.get(&spout.name).is_some_and(|state| !state.is_empty())
        };
        spout.is_spout() && has_state(stored) && !has_state(states)
    };
    if graph.find_upstream(bolt).into_iter().any(|index| is_reset(&graph.components[index])) {
        return Vec::new();
    }
    // All items of a `shell` bolt are input, but only those with a time name their stream.
    let keeps_all = matches!(bolt.kind, Kind::ShellBolt(_))
        && (&old.signature, &old.inputs) == (&descriptor.signature, &descriptor.inputs);
    old.items
        .iter()
        .filter(|item| keeps_all || Tuple::new(item).time().is_some())
        .cloned()
        .collect()
}

/// Returns the transition for `component`, or the reason to reject the spec.
fn choose_transition(
    graph: &Graph,
    component: &Component,
    descriptor: &StateDescriptor,
    old: &State,
    stored: &BTreeMap<String, State>,
) -> Result<Transition, String> {
    let version = component.scale.state_version.unwrap_or_default();
    let old_version = old.version.split('/').next().and_then(|text| text.parse().ok()).unwrap_or(0);
    if version < old_version && !old.is_empty() {
        return Err(format!(
            "`stateVersion` is {version}, but its stored state has version {old_version}; set {old_version} to keep that state, or {} to discard it",
            old_version + 1
        ));
    }
    let has_same_signature = old.signature == descriptor.signature;
    if old.version != descriptor.version || (old.is_empty() && !has_same_signature) {
        return Ok(Transition::Discard);
    }
    let has_same_inputs =
        old.is_empty() || old.inputs.is_empty() || old.inputs == descriptor.inputs;
    // A ranking of updates holds only copies of its source's rows, so it can be rebuilt.
    if matches!(component.kind, Kind::Top(_))
        && old.signature.starts_with("top ")
        && let Some(source) = graph.trace_updates(component).last()
    {
        let is_valid = has_same_signature && has_same_inputs && stored.contains_key(&source.name);
        return Ok(if is_valid { Transition::Keep } else { Transition::Discard });
    }
    let signatures = AggregateSignature::parse(&descriptor.signature)
        .zip(AggregateSignature::parse(&old.signature));
    let (expected, actual) = match (has_same_signature, has_same_inputs) {
        (true, true) => return Ok(Transition::Keep),
        (false, _) if signatures.is_some_and(|(new, old)| new.extends(&old)) => {
            return Ok(Transition::Migrate);
        }
        (false, _) => (old.signature.clone(), descriptor.signature.clone()),
        (true, false) => {
            (format!("inputs [{}]", old.inputs), format!("inputs [{}]", descriptor.inputs))
        }
    };
    Err(format!(
        "its stored state is that of `{expected}`, which `{actual}` would misread; undo the change, or set a new `stateVersion` on it to discard that state"
    ))
}

/// Makes the aggregates before an empty `top` or aggregate emit all of their keys, and not only those that change.
fn request_resend(graph: &Graph, bolt: &Component, states: &mut BTreeMap<String, State>) {
    for source in graph.trace_updates(bolt) {
        if matches!(source.kind, Kind::Aggregate(_))
            && let Some(state) = states.get_mut(&source.name)
            && !state.segments.is_empty()
        {
            let mut snapshot = Snapshot::default();
            snapshot.item(|item| item.value(gale_spi::RESEND_ITEM));
            state.items = snapshot.items;
        }
    }
}

/// A spout that loses its position reads its records again, and state that has them counts them twice.
fn check_spout_resets(
    graph: &Graph,
    stored: &BTreeMap<String, State>,
    states: &BTreeMap<String, State>,
    errors: &mut ValidationErrors,
) {
    for (index, spout) in
        graph.components.iter().enumerate().filter(|(_, spout)| spout.kind.rereads_input())
    {
        let state = &states[&spout.name];
        let had_position = match stored.get(&spout.name) {
            Some(old) => !old.is_empty(),
            // It may be a removed spout under a new name.
            None => (stored.iter()).any(|(name, old)| {
                !states.contains_key(name) && !old.is_empty() && old.signature == state.signature
            }),
        };
        if !had_position
            || !state.is_empty()
            || graph.spec.spouts[&spout.name].keep_downstream_state == Some(true)
        {
            continue;
        }
        let keeps_tuples = |bolt: &&Component| {
            let accumulates = match &bolt.kind {
                Kind::Top(_) => graph.trace_updates(bolt).next().is_none(),
                Kind::Match(_) => true,
                kind => matches!(
                    kind,
                    Kind::Aggregate(_) | Kind::Join(..) | Kind::CustomBolt(_) | Kind::PythonBolt(_)
                ),
            };
            accumulates
                && !states[&bolt.name].is_empty()
                && graph.find_upstream(bolt).contains(&index)
        };
        let bolts: Vec<_> =
            graph.components.iter().filter(keeps_tuples).map(|bolt| bolt.name.as_str()).collect();
        if !bolts.is_empty() {
            errors.add(spout.field_path(), format!(
                "it would read its input again while `{}` keeps its state, and count records twice; raise `stateVersion` there too, or set `keepDownstreamState: true` on this spout",
                bolts.join("`, `")
            ));
        }
    }
}
