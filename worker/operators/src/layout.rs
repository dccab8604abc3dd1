//! Describes the keyed state of each kind of bolt for the disk tier.

use anyhow::Result;
use gale_spi::{EntryIndexer, EntrySchedule, OverduePolicy, StateLayout, TaskContext};
use gale_state::Ttl;
use gale_topology::spec::Kind;
use gale_tuple::{Entry, KeyFields, Value};

use crate::{aggregate, custom, dedupe, join, pattern, top, transform};

/// Implements [`gale_spi::ComponentFactory::describe_state_layout`].
pub fn describe_state_layout(context: TaskContext<'_>) -> Result<Option<StateLayout>> {
    let kind = &context.component().kind;
    let layout = match kind {
        _ if let Some(settings) = kind.to_aggregate() => {
            aggregate::describe_layout(context, &settings)?
        }
        Kind::Join(settings, inputs) => Some(join::describe_layout(context, settings, inputs)?),
        Kind::Top(settings) => top::describe_layout(context, settings),
        Kind::Dedupe(settings) => Some(dedupe::describe_layout(context, settings)),
        Kind::Match(settings) => Some(pattern::describe_layout(context, settings)),
        Kind::Filter(_) | Kind::Split(_) => transform::describe_layout(context),
        Kind::CustomBolt(custom) => {
            custom.key.as_ref().map(|key| custom::describe_keyed_layout(context, key, None))
        }
        Kind::PythonBolt(python) => (python.key.as_ref())
            .map(|key| custom::describe_keyed_layout(context, key, python.ttl.map(Ttl::from))),
        _ => None,
    };
    let inputs = Vec::from_iter(context.inputs().map(|input| (&input.fields, &input.changelog)));
    Ok(layout.map(|layout| StateLayout { fingerprint: format!("{kind:?} {inputs:?}"), ..layout }))
}

/// Creates the layout of a bolt whose key is the fields `key_names` of each input.
pub(crate) fn create_layout(
    context: TaskContext<'_>,
    key_names: &[String],
    describe_entry: impl Fn(Entry<'_>) -> EntrySchedule<'_> + Send + Sync + 'static,
) -> StateLayout {
    let keys = context.inputs().map(|input| KeyFields::new(input.find_slots(key_names)));
    StateLayout::new(keys.collect(), describe_entry)
}

/// Returns the schedule of a row whose first value is whether it has output pending.
#[inline]
pub(crate) fn describe_flagged_row(entry: Entry<'_>) -> EntrySchedule<'_> {
    let has_pending_output = matches!(entry.value.get(0), Value::Bool(true));
    EntrySchedule { has_pending_output, ..EntrySchedule::default() }
}

/// Returns the schedule of a row with `update_time`, in a bolt that sweeps by the watermark.
#[inline]
pub(crate) fn schedule_removal<'e>(ttl: Option<Ttl>, update_time: Value<'_>) -> EntrySchedule<'e> {
    let Some(ttl) = ttl else { return EntrySchedule::default() };
    // The next sweep gives a row without an update time one.
    let expiry_time = update_time.as_time().map_or(i64::MIN + 1, |time| ttl.get_expiry_time(time));
    EntrySchedule {
        overdue_policy: OverduePolicy::NextMultiple(ttl.sweep_interval()),
        ..EntrySchedule::fire_at(Some(ttl.get_sweep_watermark(expiry_time)))
    }
}

/// Works as [`schedule_removal`] for a bolt that sweeps by the [settled time](Ttl::get_settled_time).
#[inline]
pub(crate) fn schedule_settled_removal<'e>(
    ttl: Option<Ttl>,
    update_time: Value<'_>,
) -> EntrySchedule<'e> {
    let schedule = schedule_removal(ttl, update_time);
    let due_time = ttl.zip(schedule.due_time).map(|(ttl, time)| ttl.get_settling_watermark(time));
    EntrySchedule { due_time, ..schedule }
}

/// Describes the rows of a [`gale_state::MultimapState`], given each set's TTL and whether its rows have
/// aliases. Any other entry is a [flagged row](describe_flagged_row).
pub(crate) struct MultimapIndexer(pub Vec<(Option<Ttl>, bool)>);

impl EntryIndexer for MultimapIndexer {
    fn describe_entry<'e>(&self, entry: Entry<'e>) -> EntrySchedule<'e> {
        let set = entry.part.get(0).as_int().and_then(|set| self.0.get(set as usize));
        let Some(&(ttl, has_alias)) = set else { return describe_flagged_row(entry) };
        let alias = has_alias.then(|| entry.part.get(1).as_bytes()).flatten();
        EntrySchedule { alias, ..schedule_removal(ttl, entry.value.get(0)) }
    }
}
