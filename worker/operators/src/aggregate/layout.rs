//! Describes the stored entries of each kind of aggregate for the disk tier.

use anyhow::{Context as _, Result, anyhow};
use gale_spi::{EntryIndexer, EntrySchedule, OverduePolicy, StateLayout, TaskContext};
use gale_state::{KeyMetadata, StateColumns as _, Ttl, read_saved_progress};
use gale_topology::spec::{self, WindowKind};
use gale_tuple::{Entry, KeyFields, Value, Values, Writer};

use super::accumulators::Accumulators;
use super::arguments::ArgumentEvaluator;
use super::deferred::read_first_time;
use crate::layout::{create_layout, describe_flagged_row, schedule_settled_removal};
use crate::window::{PaneAssigner, describe_buffered_entry};

pub(crate) fn describe_layout(
    context: TaskContext<'_>,
    settings: &spec::Aggregate,
) -> Result<Option<StateLayout>> {
    if context.component().reads_changelog {
        return Ok(Some(super::changelog::describe_layout(context, settings)));
    }
    let Some(window) = &settings.window else {
        let indexer = RunningIndexer::new(context, settings)?;
        return Ok(Some(create_combined_layout(context, settings, indexer)));
    };
    Ok(match window.resolve_kind().map_err(|error| anyhow!(error))? {
        WindowKind::Time { .. } => {
            let indexer = TimeWindowIndexer(PaneAssigner::new(window)?);
            let layout = create_combined_layout(context, settings, indexer);
            Some(StateLayout { reports_due_times: true, ..layout })
        }
        WindowKind::Count(_) => describe_count_windows(context, settings),
        WindowKind::Session { gap } => Some(describe_sessions(context, settings, gap.as_micros())),
    })
}

/// Creates the layout of an aggregate that receives the rows of combiners, which start with the key.
fn create_combined_layout(
    context: TaskContext<'_>,
    settings: &spec::Aggregate,
    indexer: impl EntryIndexer + 'static,
) -> StateLayout {
    let keys = context.inputs().map(|_| KeyFields::new((0..settings.by.len()).collect()));
    let flush_interval = settings.every.map(|every| every.0);
    StateLayout { flush_interval, ..StateLayout::new(keys.collect(), indexer) }
}

struct RunningIndexer {
    ttl: Option<Ttl>,
    /// The index of the update time in a stored row.
    update_time_index: usize,
}

impl RunningIndexer {
    fn new(context: TaskContext<'_>, settings: &spec::Aggregate) -> Result<Self> {
        let input = context.inputs().next().context("the aggregate has no input")?;
        let mut columns =
            Accumulators::new(&ArgumentEvaluator::new(settings, input)?.list_functions());
        columns.resize(1);
        let mut row = Vec::new();
        columns.write_row(0, KeyMetadata::default(), &mut Writer::new(&mut row))?;
        let update_time_index = Values::new(&row).count();
        Ok(RunningIndexer { ttl: settings.ttl.map(Ttl::from), update_time_index })
    }
}

impl EntryIndexer for RunningIndexer {
    fn describe_entry<'e>(&self, entry: Entry<'e>) -> EntrySchedule<'e> {
        if entry.part.encoded().is_empty() {
            let update_time =
                self.ttl.map_or(Value::Null, |_| entry.value.get(self.update_time_index));
            let has_pending_output = describe_flagged_row(entry).has_pending_output;
            return EntrySchedule {
                has_pending_output,
                ..schedule_settled_removal(self.ttl, update_time)
            };
        }
        match (read_first_time(entry), self.ttl) {
            // After this time it waits only for its key's row, which has a due time of its own.
            (Some(time), Some(ttl)) => EntrySchedule {
                due_time: Some(ttl.get_settling_watermark(time - ttl.duration() + 1)),
                overdue_policy: OverduePolicy::Skip,
                ..EntrySchedule::default()
            },
            (time, _) => {
                EntrySchedule { has_pending_output: time.is_some(), ..EntrySchedule::default() }
            }
        }
    }
}

struct TimeWindowIndexer(PaneAssigner);

impl EntryIndexer for TimeWindowIndexer {
    fn describe_entry<'e>(&self, entry: Entry<'e>) -> EntrySchedule<'e> {
        if let Some(omitted_until) = read_first_time(entry) {
            return EntrySchedule::fire_at(self.0.describe_pane(omitted_until - 1).due_time);
        }
        let mut part = entry.part.values();
        let pane = part.next().and_then(|pane| pane.as_int()).unwrap_or_default();
        let is_chunk = part.next().is_some();
        let has_pending_output = !is_chunk && describe_flagged_row(entry).has_pending_output;
        EntrySchedule { has_pending_output, ..self.0.describe_pane(pane) }
    }

    fn find_next_due(&self, due_time: i64, watermark: i64) -> Option<i64> {
        self.0.find_next_close_time(due_time, watermark)
    }
}

fn describe_sessions(
    context: TaskContext<'_>,
    settings: &spec::Aggregate,
    gap: i64,
) -> StateLayout {
    let layout = create_layout(context, &settings.by, move |entry| {
        if let Some(source_watermark) = read_first_time(entry) {
            return EntrySchedule::fire_at(Some(source_watermark + 1));
        }
        let mut values = entry.value.values();
        let end = values.next().and_then(|end| end.as_int()).unwrap_or_default();
        let is_closed = values.remaining_bytes().is_empty();
        if is_closed {
            EntrySchedule::expire_at(end + gap)
        } else {
            EntrySchedule::fire_at(Some(end))
        }
    });
    StateLayout { reports_due_times: true, ..layout }
}

fn describe_count_windows(
    context: TaskContext<'_>,
    settings: &spec::Aggregate,
) -> Option<StateLayout> {
    // The first batch releases all tuples that were buffered before `eventTime` was removed from the spec.
    if context.plan.graph.get_sort_step(context.component()).is_none()
        && read_saved_progress(context.items()).is_some()
    {
        return None;
    }
    let ttl = settings.ttl.map(Ttl::from);
    let layout = create_layout(context, &settings.by, move |entry| {
        if entry.part.encoded().is_empty() {
            return schedule_settled_removal(ttl, entry.value.get(2));
        }
        describe_buffered_entry(entry).unwrap_or_default()
    });
    Some(StateLayout { finishes_all_keys: true, ..layout })
}
