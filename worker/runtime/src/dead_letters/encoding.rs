//! Encodes dead letters for the store, and decodes them for a replay.
//!
//! JSON loses types, so a replayable dead letter also has a binary *replay record*. Its values are
//! the component's name and kind, the names of the upstream component and stream, the tuple, and its
//! origin. A staged row is one encoded line. In format 1, it may instead be the fields of `errors`
//! followed by the values of the replay record.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use gale_checkpoint::dead_letters::REPLAY_KEY;
use gale_spi::Origin;
use gale_topology::graph::{ERROR_FIELDS, Route};
use gale_tuple::json::Object;
use gale_tuple::{Batch, BatchBuilder, Tuple, Value};

use crate::ids::{ComponentIndex, InputIndex};
use crate::plan::{ExecutionPlan, Subscription};

static FIELD_NAMES: LazyLock<[String; 4]> = LazyLock::new(|| ERROR_FIELDS.map(String::from));

/// Converts the rows of [`gale_spi::Output::errors`] to tuples of the `errors` stream.
pub(crate) fn strip_origins(rows: &Batch) -> Batch {
    let mut errors = BatchBuilder::default();
    for row in rows.iter() {
        errors.time = row.time();
        errors.push_tuple(Tuple::new(row.around(FIELD_NAMES.len()).0));
    }
    errors.into()
}

/// Converts the rows of [`gale_spi::Output::errors`] to rows for the outbox. Each holds the stored
/// line, so that the staged size equals the size that counts towards `deadLetters.maxSize`.
pub(crate) fn encode_lines(plan: &ExecutionPlan, component: ComponentIndex, rows: &Batch) -> Batch {
    let mut lines = BatchBuilder::default();
    for dead_letter in add_replay_records(plan, component, rows).iter() {
        lines.row(|row| row.bytes(|line| encode_letter(dead_letter, line)));
    }
    lines.into()
}

fn add_replay_records(plan: &ExecutionPlan, index: ComponentIndex, rows: &Batch) -> Batch {
    let component = plan.get_component(index);
    let mut dead_letters = BatchBuilder::default();
    for row in rows.iter() {
        let (fields, origin, _) = row.around(FIELD_NAMES.len());
        dead_letters.row(|dead_letter| {
            dead_letter.encoded(fields);
            let subscription = match Origin::read(Tuple::new(origin).get(0)) {
                Origin::NotReplayable => return,
                Origin::Input { index: input, .. } => plan.iter_inputs(index).nth(input),
                Origin::Record { .. } | Origin::Decoded | Origin::Staged(_) => None,
            };
            let [upstream, stream] = subscription
                .map_or(["", ""], |subscription| get_upstream_names(plan, subscription));
            for name in [&component.name, component.kind.name(), upstream, stream] {
                dead_letter.value(name);
            }
            dead_letter.encoded(row.field(FIELD_NAMES.len() - 1));
            dead_letter.encoded(origin);
        });
    }
    dead_letters.into()
}

/// Returns the names of the component and the stream that `subscription` reads.
fn get_upstream_names(plan: &ExecutionPlan, subscription: Subscription) -> [&str; 2] {
    let component = plan.get_component(plan.get_upstream_component(subscription));
    [&component.name, &plan.get_upstream_stream(subscription).name]
}

pub(super) fn write_line(row: Tuple<'_>, lines: &mut Vec<u8>) {
    match row.get(0) {
        Value::Bytes(line) => lines.extend_from_slice(line),
        _ => encode_letter(row, lines),
    }
    lines.push(b'\n');
}

fn encode_letter(dead_letter: Tuple<'_>, line: &mut Vec<u8>) {
    Object { names: &*FIELD_NAMES, tuple: dead_letter }.write_to(line);
    let replay_record = dead_letter.around(FIELD_NAMES.len() - 1).2;
    if !replay_record.is_empty() {
        line.pop();
        line.extend(format!("{REPLAY_KEY}{}\"}}", BASE64_STANDARD.encode(replay_record)).bytes());
    }
}

/// The point at which a dead letter re-enters the topology.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct EntryPoint {
    /// The component whose first task receives the dead letter.
    pub component: ComponentIndex,
    pub kind: EntryKind,
}

/// The typed form of [`crate::proto::ReplayTarget`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum EntryKind {
    Store,
    Spout,
    Input(Subscription),
    Outbox,
}

/// Decodes a base64 replay record into its entry point and its row. Returns `None` if a replay could
/// give a wrong result, or if the graph no longer has the component or input at which it failed.
pub(super) fn decode_replay_record(
    plan: &ExecutionPlan,
    encoded: &str,
) -> Option<(EntryPoint, Batch)> {
    let record = BASE64_STANDARD.decode(encoded).ok()?;
    let record = Tuple::new(&record);
    let [name, kind_name, upstream, stream] =
        [0, 1, 2, 3].map(|field| record.get(field).as_str().unwrap_or_default());
    let (index, component) =
        plan.iter_components().find(|(_, component)| component.name == name)?;
    let mut row = BatchBuilder::default();
    // In a changelog, a replayed value of a key would overwrite a newer one.
    let is_changelog = |subscription| plan.get_upstream_stream(subscription).changelog.is_some();
    let entry_point = match Origin::read(record.get(5)) {
        Origin::NotReplayable => return None,
        Origin::Record { .. } | Origin::Decoded => {
            if !component.is_spout() || component.streams[0].changelog.is_some() {
                return None;
            }
            row.push_tuple(Tuple::new(record.around(3).2));
            EntryPoint { component: index, kind: EntryKind::Spout }
        }
        Origin::Staged(staged) => {
            if component.kind.name() != kind_name
                || component.is_spout()
                || plan.iter_inputs(index).any(is_changelog)
            {
                return None;
            }
            row.push_tuple(Tuple::new(staged));
            EntryPoint { component: index, kind: EntryKind::Outbox }
        }
        Origin::Input { index: input, time } => {
            let Value::Map(tuple) = record.get(4) else { return None };
            // Both sides of a join can read the same stream, so the original input is preferred.
            let subscription = plan
                .iter_inputs(index)
                .filter(|&candidate| get_upstream_names(plan, candidate) == [upstream, stream])
                .min_by_key(|candidate| candidate.input != InputIndex(input))?;
            let route = &plan.get_edge(subscription).route;
            let may_duplicate =
                matches!(route, Route::All | Route::Custom(_)) && plan.count_tasks(index) > 1;
            if is_changelog(subscription) || may_duplicate || *route == Route::Direct {
                return None;
            }
            let fields = plan.get_upstream_stream(subscription).fields.iter();
            let values: Option<Vec<_>> =
                fields.map(|field| tuple.get(field.as_str().into())).collect();
            row.time = time;
            row.push(&values?);
            let component = plan.get_upstream_component(subscription);
            EntryPoint { component, kind: EntryKind::Input(subscription) }
        }
    };
    Some((entry_point, row.into()))
}
