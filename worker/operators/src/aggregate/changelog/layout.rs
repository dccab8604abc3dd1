//! Describes the stored entries of an aggregate of an updating stream for the disk tier.

use gale_spi::{EntrySchedule, StateLayout, TaskContext};
use gale_state::Ttl;
use gale_topology::spec;
use gale_tuple::{Entry, Value};

use super::rows::Row;
use crate::layout::{create_layout, describe_flagged_row, schedule_settled_removal};
use crate::row_updates::find_alias_fields;

pub(in crate::aggregate) fn describe_layout(
    context: TaskContext<'_>,
    settings: &spec::Aggregate,
) -> StateLayout {
    let aliases =
        context.inputs().map(|input| find_alias_fields(input, input.get_row_key()?, &settings.by));
    let aliases: Vec<_> = aliases.collect();
    let inputs = context.inputs().zip(&aliases);
    let inputs: Vec<_> =
        inputs.map(|(input, alias)| (input.ttl().map(Ttl::from), alias.is_some())).collect();
    let layout = create_layout(context, &settings.by, move |entry: Entry<'_>| {
        let Value::Bytes(identity) = entry.value.get(0) else { return describe_flagged_row(entry) };
        let (input_index, row_key) = Row::split_identity(identity);
        let (ttl, has_alias) = inputs.get(input_index).copied().unwrap_or_default();
        EntrySchedule {
            alias: has_alias.then_some(row_key),
            ..schedule_settled_removal(ttl, entry.value.get(1))
        }
    });
    StateLayout { aliases, flush_interval: settings.every.map(|every| every.0), ..layout }
}
