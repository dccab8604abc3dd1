//! A `top` with `by`. One task owns each group, so its ranking needs no merge.

mod append_only;
mod ranking_column;
mod updating;
mod windowed;

use anyhow::Result;
use gale_spi::{Instant, Operator, Output, TaskContext};
use gale_state::{StateColumns, TableOptions, TableState};
use gale_topology::graph::Stream;
use gale_topology::spec;
use gale_tuple::Tuple;

use self::append_only::AppendOnlyGroups;
use self::updating::UpdatingGroups;
use self::windowed::WindowedGroups;
use super::RankOrder;
use crate::join::MAX_OUTPUT_SIZE;
use crate::throttle::Throttle;

pub(super) fn create_grouped_top(
    context: TaskContext<'_>,
    settings: &spec::Top,
    input: &Stream,
) -> Result<Box<dyn Operator>> {
    let order = RankOrder::new(settings, input)?;
    Ok(match input.get_rank_key(settings) {
        _ if input.is_windowed => Box::new(WindowedGroups::new(context, settings, input, order)?),
        Some(key) => Box::new(UpdatingGroups::new(context, settings, input, key, order)?),
        None => Box::new(AppendOnlyGroups::new(settings, input, order)),
    })
}

/// Creates a table in which a group has output pending if its ranking may have changed.
fn create_group_table<C: StateColumns>(columns: C) -> TableState<C> {
    TableState::new(columns, TableOptions { tracks_pending_output: true, ..Default::default() })
}

/// Emits the encoded fields of `prefix`, followed by the ranking of `rows`.
#[inline]
fn emit_ranking<'r>(
    order: &RankOrder,
    prefix: &[&[u8]],
    rows: impl Iterator<Item = Tuple<'r>>,
    out: &mut Output,
) {
    out.rows().row(|row| {
        prefix.iter().for_each(|fields| row.encoded(fields));
        order.write_ranking(rows, row);
    });
}

/// Spreads the pending rankings over flushes. One tuple can change a ranking of many rows, so a flush
/// stops when its output is full, and the next waits for backpressure.
struct FlushScheduler {
    throttle: Throttle,
    /// The number of pending groups that the throttle has already admitted.
    admitted_count: usize,
}

impl FlushScheduler {
    fn new(settings: &spec::Top) -> Self {
        FlushScheduler { throttle: Throttle::new(settings.every), admitted_count: 0 }
    }

    /// Passes the groups that are due to `emit`, or all pending groups if `is_last`. Returns the time
    /// of the next flush.
    fn flush_groups<C: StateColumns>(
        &mut self,
        groups: &mut TableState<C>,
        is_last: bool,
        out: &mut Output,
        mut emit: impl FnMut(&[u8], &mut C, usize, &mut Output),
    ) -> Option<Instant> {
        if !groups.has_pending_output() {
            self.admitted_count = 0;
            return None;
        }
        if self.admitted_count == 0 && !is_last {
            if let Some(next_emit_time) = self.throttle.try_acquire() {
                return Some(next_emit_time);
            }
            self.admitted_count = groups.count_pending();
        }
        out.set_time(None);
        groups.drain_pending_while(|key, columns, slot| {
            emit(key, columns, slot, out);
            self.admitted_count = self.admitted_count.saturating_sub(1);
            is_last || (self.admitted_count > 0 && out.size() < MAX_OUTPUT_SIZE)
        });
        groups.has_pending_output().then(Instant::now)
    }
}
