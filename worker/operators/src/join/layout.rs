//! Describes the stored entries of each kind of join for the disk tier.

use anyhow::Result;
use gale_spi::{EntryIndexer, EntrySchedule, StateLayout, TaskContext};
use gale_state::{TimelineState, Ttl};
use gale_topology::spec::{self, JoinType};
use gale_tuple::{Entry, Value};

use super::bounds::JoinBounds;
use super::{LEFT, as_of, create_key_fields, get_join_key};
use crate::layout::MultimapIndexer;
use crate::row_updates::find_alias_fields;

pub(crate) fn describe_layout(
    context: TaskContext<'_>,
    settings: &spec::Join,
    inputs: &[spec::Input],
) -> Result<StateLayout> {
    let keys = create_key_fields(context, inputs);
    if settings.find_versioned_input(inputs).is_some() {
        return Ok(StateLayout {
            reports_due_times: true,
            ..StateLayout::new(keys, describe_as_of_entry)
        });
    }
    if !settings.is_unbounded() {
        let is_left_join = settings.r#type == JoinType::Left;
        let indexer = TimeBoundedIndexer { bounds: JoinBounds::new(settings)?, is_left_join };
        return Ok(StateLayout { reports_due_times: true, ..StateLayout::new(keys, indexer) });
    }
    let aliases: Vec<_> = (context.inputs().zip(inputs))
        .map(|(stream, input)| {
            find_alias_fields(stream, stream.get_row_key()?, get_join_key(input))
        })
        .collect();
    let sets = context.inputs().zip(&aliases);
    let sets = sets.map(|(stream, alias)| (stream.ttl().map(Ttl::from), alias.is_some()));
    Ok(StateLayout {
        aliases: aliases.clone(),
        ..StateLayout::new(keys, MultimapIndexer(sets.collect()))
    })
}

fn describe_as_of_entry(entry: Entry<'_>) -> EntrySchedule<'_> {
    let due_time = TimelineState::read_address(entry).map(|(_, time)| as_of::get_due_time(time));
    EntrySchedule { due_time, expiry_time: due_time, ..EntrySchedule::default() }
}

struct TimeBoundedIndexer {
    bounds: JoinBounds,
    is_left_join: bool,
}

impl EntryIndexer for TimeBoundedIndexer {
    fn describe_entry<'e>(&self, entry: Entry<'e>) -> EntrySchedule<'e> {
        let Some((side, time)) = TimelineState::read_address(entry) else {
            return EntrySchedule::default();
        };
        let schedule = match &self.bounds {
            JoinBounds::Interval(within) => {
                let close_time = time + within + 1;
                EntrySchedule { due_time: Some(close_time), ..EntrySchedule::expire_at(close_time) }
            }
            JoinBounds::Windows(assigner) => assigner.describe_pane(assigner.find_pane(time)),
        };
        let has_timer =
            self.is_left_join && side == LEFT && !matches!(entry.value.get(0), Value::Bool(true));
        EntrySchedule { due_time: schedule.due_time.filter(|_| has_timer), ..schedule }
    }

    fn find_next_due(&self, due_time: i64, watermark: i64) -> Option<i64> {
        match &self.bounds {
            JoinBounds::Interval(_) => (due_time > watermark).then_some(due_time),
            JoinBounds::Windows(assigner) => assigner.find_next_close_time(due_time, watermark),
        }
    }
}
