//! Describes the stored entries of each kind of `top` for the disk tier.

use gale_spi::{EntrySchedule, StateLayout, TaskContext};
use gale_state::Ttl;
use gale_topology::spec;
use gale_tuple::Value;

use crate::layout::{MultimapIndexer, create_layout, describe_flagged_row, schedule_removal};
use crate::row_updates::find_alias_fields;

/// Returns `None` for a `top` that keeps only its limit of rows.
pub(crate) fn describe_layout(
    context: TaskContext<'_>,
    settings: &spec::Top,
) -> Option<StateLayout> {
    let input = context.inputs().next()?;
    let (ttl, every) = (input.ttl().map(Ttl::from), settings.every.map(|every| every.0));
    if !settings.is_grouped() {
        let key = input.get_rank_key(settings).filter(|_| !input.is_windowed)?;
        let update_time_index = input.fields.len();
        let layout = create_layout(context, key, move |entry| {
            schedule_removal(ttl, ttl.map_or(Value::Null, |_| entry.value.get(update_time_index)))
        });
        // With an interval, an eviction does not flush, which could emit the ranking of only some keys.
        return Some(StateLayout { flush_interval: Some(every.unwrap_or_default()), ..layout });
    }
    if input.is_windowed {
        let layout = create_layout(context, &settings.by, |entry| {
            let due_time = entry.part.get(0).as_int().map(|time| time + 1);
            EntrySchedule { due_time, expiry_time: due_time, ..EntrySchedule::default() }
        });
        return Some(StateLayout { reports_due_times: true, ..layout });
    }
    let mut layout = create_layout(context, &settings.by, describe_flagged_row);
    if let Some(row_key) = input.get_rank_key(settings) {
        let alias = find_alias_fields(input, row_key, &settings.by);
        layout.indexer = Box::new(MultimapIndexer(vec![(ttl, alias.is_some())]));
        layout.aliases = vec![alias];
    }
    Some(StateLayout { flush_interval: every, ..layout })
}
