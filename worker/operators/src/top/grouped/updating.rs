//! Ranks the latest row of each key within its group. A row can move to another group.

use anyhow::{Context as _, Result};
use gale_spi::{BadTuple, Input, Instant, Operator, Output, Snapshot, TaskContext};
use gale_state::{
    KeyMetadata, KeyedStateBackend, MultimapState, RowId, RowSetKind, StateColumns, TableState,
    Ttl, retain_slots,
};
use gale_topology::graph::{DeleteCodec, Stream};
use gale_topology::spec;
use gale_tuple::{Entry, Tuple, Value, Writer};

use super::{FlushScheduler, RankOrder, create_group_table, emit_ranking};
use crate::row_updates::{RowUpdate, UpdateResolver};
use crate::top::leaders::Leaders;

/// The index of the only set of rows.
const ROWS: usize = 0;

/// The groups, and the rows with a score in each.
type GroupState = (TableState<GroupColumn>, MultimapState);

pub(super) struct UpdatingGroups {
    order: RankOrder,
    resolver: UpdateResolver,
    output_deletes: DeleteCodec,
    ttl: Option<Ttl>,
    backend: KeyedStateBackend<GroupState>,
    scheduler: FlushScheduler,
}

/// The leaders of each group, or `None` for a group without rows.
#[derive(Default)]
struct GroupColumn(Vec<Option<Leaders>>);

/// A stored row is whether the ranking is yet to be emitted, and whether the group has rows.
impl StateColumns for GroupColumn {
    const HAS_OPTIONAL_ROWS: bool = true;

    fn resize(&mut self, row_count: usize) {
        self.0.resize_with(row_count, || None);
    }

    fn retain(&mut self, keep_mask: &[bool]) {
        retain_slots(&mut self.0, keep_mask);
    }

    fn reset_row(&mut self, slot: usize) {
        self.0[slot] = None;
    }

    fn is_row_absent(&self, slot: usize) -> bool {
        self.0[slot].is_none()
    }

    fn write_row(&self, slot: usize, metadata: KeyMetadata, out: &mut Writer<'_>) -> Result<()> {
        out.value(metadata.has_pending_output);
        out.value(self.0[slot].is_some());
        Ok(())
    }

    fn read_row(&mut self, slot: usize, value: Tuple<'_>) -> Result<KeyMetadata> {
        let is_true = |index| matches!(value.get(index), Value::Bool(true));
        self.0[slot] = is_true(1).then(Leaders::default);
        Ok(KeyMetadata { has_pending_output: is_true(0), ..KeyMetadata::default() })
    }
}

/// Applies `change` to the leaders of the group `key`. If that returns true, the group has output pending.
#[inline]
fn update_leaders(
    groups: &mut TableState<GroupColumn>,
    key: &[u8],
    change: impl FnOnce(&mut Option<Leaders>) -> bool,
) {
    let slot = groups.resolve_key(key);
    if change(&mut groups.get_derived_columns().0[slot]) {
        groups.update_row(slot, None);
    }
}

fn remove_row((groups, rows): &mut GroupState, order: &RankOrder, id: RowId) {
    let slot = rows.get_row(id).slot;
    update_leaders(groups, rows.keys().get_key(slot), |leaders| {
        if rows.count_rows(ROWS, slot) == 1 {
            *leaders = None;
            return true;
        }
        leaders.get_or_insert_default().remove_row(order, id, |id| rows.get_row(id).tuple)
    });
    rows.remove_row(id);
}

impl UpdatingGroups {
    pub fn new(
        context: TaskContext<'_>,
        settings: &spec::Top,
        input: &Stream,
        row_key: &[String],
        order: RankOrder,
    ) -> Result<Self> {
        let rows = MultimapState::new(vec![RowSetKind::Updating]);
        Ok(UpdatingGroups {
            order,
            resolver: UpdateResolver::new(context, 0, input, row_key, &settings.by),
            output_deletes: DeleteCodec::new(&context.component().streams[0])
                .context("the output of a `top` of updates must have deletes")?,
            ttl: input.ttl().map(Ttl::from),
            backend: KeyedStateBackend::new((create_group_table(GroupColumn::default()), rows)),
            scheduler: FlushScheduler::new(settings),
        })
    }

    fn emit_pending(&mut self, is_last: bool, out: &mut Output) -> Option<Instant> {
        let (groups, rows) = (&mut self.backend.state.0, &self.backend.state.1);
        self.scheduler.flush_groups(groups, is_last, out, |key, groups, slot, out| {
            let Some((leaders, slot)) = groups.0[slot].as_mut().zip(rows.keys().find_slot(key))
            else {
                return self.output_deletes.push_delete(out.rows(), Tuple::new(key));
            };
            let get_row = |id| rows.get_row(id).tuple;
            let top_rows = leaders.iter_top_rows(&self.order, rows.iter_rows(ROWS, slot), get_row);
            emit_ranking(&self.order, &[key], top_rows, out);
        })
    }
}

impl Operator for UpdatingGroups {
    fn execute(
        &mut self,
        input: Input<'_>,
        row: Tuple<'_>,
        out: &mut Output,
    ) -> Result<(), BadTuple> {
        let (order, state) = (&self.order, &mut self.backend.state);
        let RowUpdate { row_key, partition_key } = self.resolver.resolve_update(row);
        let group = partition_key.filter(|_| order.accept_update(input, row, out));
        if let Some(id) = state.1.find_row(ROWS, row_key) {
            let old_row = state.1.get_row(id);
            if group.is_some() && old_row.tuple.encoded() == row.encoded() {
                // Only the time changes, by which the row expires.
                state.1.put_row(ROWS, old_row.slot, row_key, row);
                return Ok(());
            }
            remove_row(state, order, id);
        }
        if let Some(group) = group {
            let (groups, rows) = state;
            let slot = rows.resolve_key(group);
            let id = rows.put_row(ROWS, slot, row_key, row);
            update_leaders(groups, group, |leaders| {
                leaders.get_or_insert_default().insert_row(order, id, |id| rows.get_row(id).tuple)
            });
        }
        Ok(())
    }

    fn process_watermark(&mut self, watermark: i64, _: &mut Output) {
        let Some(ttl) = &mut self.ttl else { return };
        for id in self.backend.state.1.find_expired(ROWS, ttl, watermark) {
            remove_row(&mut self.backend.state, &self.order, id);
        }
    }

    fn flush(&mut self, out: &mut Output) -> Option<Instant> {
        self.emit_pending(false, out)
    }

    fn finish(&mut self, out: &mut Output) {
        self.emit_pending(true, out);
    }

    fn estimate_state_size(&self) -> Option<usize> {
        Some(self.backend.estimate_size())
    }

    fn save(&mut self, snapshot: &mut Snapshot) {
        self.backend.save(snapshot);
    }

    fn restore(&mut self, entry: Entry<'_>) -> Result<()> {
        self.backend.restore(entry).map(drop)
    }
}
