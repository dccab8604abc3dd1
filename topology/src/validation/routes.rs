//! Resolves the route of each input, and rejects an explicit grouping that would give a wrong
//! result.

use super::ValidationErrors;
use super::validator::Validator;
use crate::graph::{Component, Route, Stream};
use crate::spec::category::{Category, Stateful, UserCode};
use crate::spec::{Deletes, Grouping, Input, Kind};

pub(super) fn resolve_routes(
    bolt: &mut Component,
    inputs: &[Input],
    upstream: &[Component],
    errors: &mut ValidationErrors,
) {
    let field_path = bolt.field_path();
    for (index, input) in inputs.iter().enumerate() {
        let edge = &bolt.inputs[index];
        let source = &upstream[edge.from];
        let stream = edge.get_stream(upstream);
        let mut validator = Validator {
            name: &bolt.name,
            field_path: &format!("{field_path}.inputs[{index}]"),
            errors,
        };
        let is_join = matches!(bolt.kind, Kind::Join(..));
        if !is_join && (input.r#as.is_some() || input.key.is_some()) {
            validator.add_error("from", "`as` and `key` are valid only on the inputs of a `join`");
        }
        if !is_join
            && bolt.inputs[..index]
                .iter()
                .any(|other| (other.from, other.stream) == (edge.from, edge.stream))
        {
            validator.add_error(
                "from",
                format!(
                    "the bolt already subscribes to `{}.{}`, and would receive each tuple twice",
                    source.name, stream.name
                ),
            );
        }
        let Ok(explicit) = resolve_explicit_route(input, source, stream, &mut validator) else {
            continue;
        };
        let route = choose_route(bolt, explicit, input, stream, &mut validator);
        if input.deletes == Some(Deletes::Field) {
            check_delete_route(&route, stream, &mut validator);
        }
        let input_key_length = stream.changelog.as_ref().map(|changelog| changelog.key.len());
        let is_grouped_by_key = stream
            .changelog
            .as_ref()
            .is_some_and(|changelog| route == Route::Fields(stream.find_slots(&changelog.key)));
        let has_own_key = matches!(bolt.kind, Kind::Aggregate(_)) || bolt.kind.has_partition_key();
        if let (Some(updates), false) = (&mut bolt.streams[0].changelog, has_own_key) {
            updates.is_partitioned = is_grouped_by_key
                && !updates.key.is_empty()
                // A `split` extends the key.
                && input_key_length == Some(updates.key.len())
                && (index == 0 || updates.is_partitioned);
        }
        bolt.inputs[index].route = route;
    }
}

/// A delete must reach the task that has received its key's updates.
fn check_delete_route(route: &Route, stream: &Stream, validator: &mut Validator<'_>) {
    if let (Route::Fields(slots) | Route::PartialKey(slots), Some(changelog)) =
        (route, &stream.changelog)
        && !changelog.determines(slots.iter().map(|&slot| &stream.fields[slot]))
    {
        validator.add_error("deletes", format!(
            "a delete has only the key [{}], so it cannot be routed by other fields; group by fields of that key",
            changelog.key.join(", ")
        ));
    }
}

struct InvalidGrouping;

fn resolve_explicit_route(
    input: &Input,
    source: &Component,
    stream: &Stream,
    validator: &mut Validator<'_>,
) -> Result<Option<Route>, InvalidGrouping> {
    let grouping = input.grouping.or(input.fields.as_ref().map(|_| Grouping::Fields));
    let needs_fields = matches!(grouping, Some(Grouping::Fields | Grouping::PartialKey));
    let is_custom = grouping == Some(Grouping::Custom);
    let emits_directly = source.kind.is_user_code() && stream.name != "errors";
    let error = match (&input.fields, &input.name) {
        (None, _) if needs_fields => {
            Some(("grouping", "the groupings `fields` and `partialKey` need `fields`"))
        }
        (Some(_), _) if !needs_fields => {
            Some(("fields", "`fields` is valid only with the groupings `fields` and `partialKey`"))
        }
        (_, None) if is_custom => Some(("grouping", "a `custom` grouping needs a `name`")),
        (_, Some(_)) if !is_custom => {
            Some(("name", "`name` is valid only with `grouping: custom`"))
        }
        _ if grouping == Some(Grouping::Direct) && !emits_directly => Some((
            "grouping",
            "`direct` needs a `python`, `shell` or `custom` component to choose the task for each tuple",
        )),
        _ => None,
    };
    if let Some((key, message)) = error {
        validator.add_error(key, message);
        return Err(InvalidGrouping);
    }
    validator
        .check_fields_exist("fields", input.fields.iter().flatten(), stream)
        .ok_or(InvalidGrouping)?;
    let slots = stream.find_slots(input.fields.as_deref().unwrap_or_default());
    Ok(grouping.map(|grouping| match grouping {
        Grouping::Shuffle => Route::Shuffle,
        Grouping::LocalOrShuffle => Route::LocalOrShuffle,
        Grouping::Fields => Route::Fields(slots),
        Grouping::PartialKey => Route::PartialKey(slots),
        Grouping::All => Route::All,
        Grouping::Global => Route::Global,
        Grouping::Direct => Route::Direct,
        Grouping::None => Route::Any,
        Grouping::Custom => Route::Custom(input.name.clone().unwrap_or_default()),
    }))
}

/// Returns the fields of `stream` by which a bolt partitions its state, if it has keyed state.
fn get_state_key<'a>(kind: &'a Kind, input: &'a Input, stream: &'a Stream) -> Option<&'a [String]> {
    match kind.as_category() {
        Category::Stateful(bolt) => match bolt {
            Stateful::Aggregate(aggregate) => Some(&aggregate.by),
            Stateful::Top(top) if top.is_grouped() => Some(&top.by),
            Stateful::Top(top) => stream.get_rank_key(top),
            Stateful::Join(..) => input.key.as_deref(),
            Stateful::MergeTop => None,
            Stateful::Dedupe(dedupe) => Some(&dedupe.by),
            Stateful::Match(settings) => Some(&settings.by),
        },
        Category::UserCode(user_code) => match user_code {
            UserCode::CustomBolt(custom) => {
                custom.key.as_deref().or(custom.window.as_ref().map(|_| &[][..]))
            }
            UserCode::PythonBolt(python) => {
                python.key.as_deref().or(python.window.as_ref().map(|_| &[][..]))
            }
            UserCode::PythonSpout(_)
            | UserCode::Java(_)
            | UserCode::ShellBolt(_)
            | UserCode::ShellSpout(_)
            | UserCode::CustomSpout(_) => None,
        },
        Category::Source(..) | Category::Stateless(_) | Category::Sink(_) => None,
    }
}

fn choose_route(
    bolt: &Component,
    explicit: Option<Route>,
    input: &Input,
    stream: &Stream,
    validator: &mut Validator<'_>,
) -> Route {
    let row_count_key = bolt.find_row_count_key(stream);
    let state_key = row_count_key.as_deref().or(get_state_key(&bolt.kind, input, stream));
    let is_user_code = bolt.kind.is_user_code();
    let stream_key = stream.changelog.as_ref().map(|changelog| &changelog.key[..]);
    // The state of a row count is partitioned by the stream's key or a part of it.
    let key =
        (state_key.filter(|_| row_count_key.is_none())).or(stream_key.filter(|_| !is_user_code));
    let key_slots = key.map(|key| stream.find_slots(key));
    let keeps_keys_together = match (&explicit, &key_slots) {
        (Some(Route::Fields(slots)), Some(key)) => slots.iter().all(|slot| key.contains(slot)),
        (None | Some(Route::Global), _) | (_, None) => true,
        _ => false,
    };
    if !bolt.has_single_task() {
        let name = serde_json::json!(input.grouping.unwrap_or(Grouping::Fields));
        let name = name.as_str().unwrap_or_default();
        if !keeps_keys_together {
            validator.add_error("grouping", format!(
                "`{name}` would spread the tuples of one key [{}] over several tasks, and give a wrong result; omit `grouping`",
                key.unwrap_or_default().join(", ")
            ));
        } else if matches!(bolt.kind, Kind::Top(_)) && explicit == Some(Route::All) {
            validator.add_error(
                "grouping",
                "`all` would rank each tuple once in every task; omit `grouping`",
            );
        } else if is_user_code && explicit.is_none() && state_key.is_none() {
            validator.add_error("from", "`grouping` is required for a `python`, `shell` or `custom` bolt with several tasks, because Gale cannot infer which tuples must reach the same task; add `grouping: shuffle` if any task may process any tuple, or else `fields` with the key");
        }
    }
    match (explicit, key_slots) {
        (Some(Route::Direct), _) if state_key.is_some() => {
            validator.add_error(
                "grouping",
                "`grouping: direct` is not valid for a bolt with keyed state, whose tuples must be routed by key",
            );
            Route::Any
        }
        _ if bolt.kind == Kind::MergeTop => Route::Global,
        _ if bolt.kind.needs_broadcast(input, stream) => Route::All,
        // State is partitioned by the full key, so tuples must be routed by it too. That also
        // colocates all the tuples of one result.
        _ if let Some(key) = state_key => Route::Fields(stream.find_slots(key)),
        (Some(route), _) => route,
        (None, key) => key.map_or(Route::Any, Route::Fields),
    }
}

/// A tuple is emitted either directly or by grouping, so a subscriber of the other type would miss
/// it.
pub(super) fn check_direct_streams(components: &[Component], errors: &mut ValidationErrors) {
    let edges =
        || components.iter().flat_map(|bolt| bolt.inputs.iter().map(move |edge| (bolt, edge)));
    for (bolt, direct) in edges().filter(|(_, edge)| edge.route == Route::Direct) {
        let other = edges().find(|(_, edge)| {
            (edge.from, edge.stream) == (direct.from, direct.stream) && edge.route != Route::Direct
        });
        if let Some((other, _)) = other {
            let message = format!(
                "`{}` subscribes to the same stream without `direct`; either all subscribers or none must use `direct`",
                other.name
            );
            errors.add(format!("{}.inputs", bolt.field_path()), message);
        }
    }
}
