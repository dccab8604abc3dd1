//! An aggregate without a window, whose results are an updating stream.

use anyhow::Result;
use either::Either;
use gale_spi::{BadTuple, Input, Instant, Operator, Output, Snapshot, TaskContext};
use gale_state::{KeyBatch, KeyedStateBackend, PendingRow, TableOptions, TableState, Ttl};
use gale_topology::spec;
use gale_tuple::{Batch, Entry, Tuple, Values};

use super::accumulators::{Accumulators, describe_conflict};
use super::deferred::{DeferredIndex, DeferredState};
use super::partial_row::PartialRow;
use crate::throttle::Throttle;

pub(super) struct RunningAggregate {
    key_names: Vec<String>,
    backend: KeyedStateBackend<(TableState<Accumulators>, DeferredState)>,
    deferred_index: DeferredIndex,
    key_batch: KeyBatch,
    throttle: Throttle,
    ttl: Option<Ttl>,
    /// See [`Ttl::get_settled_time`].
    settled_time: i64,
    /// A downstream bolt has no state, so the first flush must emit every restored key.
    must_resend: bool,
}

pub(super) fn is_resend_requested(context: TaskContext<'_>) -> bool {
    context.items().any(|item| item.get(0).as_str() == Some(gale_spi::RESEND_ITEM))
}

impl RunningAggregate {
    pub fn new(
        context: TaskContext<'_>,
        settings: &spec::Aggregate,
        accumulators: Accumulators,
    ) -> Self {
        let ttl = settings.ttl.map(Ttl::from);
        let options = TableOptions { ttl, tracks_pending_output: true, has_key_timers: false };
        let table = TableState::new(accumulators, options);
        RunningAggregate {
            key_names: settings.by.clone(),
            backend: KeyedStateBackend::new((table, DeferredState::default())),
            deferred_index: DeferredIndex::default(),
            key_batch: KeyBatch::default(),
            throttle: Throttle::new(settings.every),
            ttl,
            settled_time: i64::MIN,
            must_resend: is_resend_requested(context),
        }
    }

    fn merge_rows<'r>(&mut self, rows: impl Iterator<Item = Tuple<'r>>, out: &mut Output) {
        let rows: Vec<_> =
            rows.filter_map(|row| PartialRow::read(row, self.key_names.len(), out)).collect();
        let (table, deferred) = &mut self.backend.state;
        if self.ttl.is_some() {
            let mut merger = TtlMerger {
                table,
                key_names: &self.key_names,
                settled_time: self.settled_time,
                out,
            };
            for row in rows {
                let Some(time_range) = row.get_time_range() else {
                    merger.merge(row.key, None, row.partials);
                    continue;
                };
                if !merger.try_merge(row.key, time_range, row.partials) {
                    self.deferred_index.defer_partials(deferred, row.key, time_range, row.partials);
                }
            }
            return;
        }
        rows.iter().for_each(|row| self.key_batch.push(row.key));
        table.resolve_batch(&mut self.key_batch);
        let accumulators = table.update_rows(self.key_batch.slots());
        for (row, &slot) in rows.iter().zip(self.key_batch.slots()) {
            if let Err(reason) =
                accumulators.merge_partials(slot as usize, Values::new(row.partials))
            {
                out.reject_tuple(&describe_conflict(&reason), &self.key_names, Tuple::new(row.key));
            }
        }
    }

    fn merge_deferred(&mut self, out: &mut Output) {
        let end_time = self.ttl.map_or(i64::MAX, |ttl| ttl.get_expiry_time(self.settled_time));
        let (table, deferred) = &mut self.backend.state;
        let mut merger =
            TtlMerger { table, key_names: &self.key_names, settled_time: self.settled_time, out };
        self.deferred_index.drain_before(deferred, end_time, |key, time_range, partials| {
            merger.try_merge(key, time_range, partials)
        });
    }

    fn emit_pending(&mut self, out: &mut Output) {
        let (table, _) = &mut self.backend.state;
        table.drain_pending(|row| emit_row(row, &self.key_names, out));
    }
}

#[inline]
fn emit_row(pending: PendingRow<'_, Accumulators>, key_names: &[String], out: &mut Output) {
    // With this time, a downstream bolt expires the row when the key expires here.
    out.set_time(pending.update_time);
    let result = out.rows().try_row(|row| {
        row.encoded(pending.key);
        pending.columns.write_results(pending.slot, row)
    });
    if let Err(reason) = result {
        out.reject_tuple(&reason, key_names, Tuple::new(pending.key));
    }
}

/// Merges partials one at a time, since each may reset a key that has expired by its event time.
struct TtlMerger<'a> {
    table: &'a mut TableState<Accumulators>,
    key_names: &'a [String],
    settled_time: i64,
    out: &'a mut Output,
}

impl TtlMerger<'_> {
    #[inline]
    fn merge(&mut self, key: &[u8], time: Option<i64>, partials: &[u8]) {
        let slot = self.table.resolve_key(key);
        let accumulators = self.table.update_row(slot, time);
        if let Err(reason) = accumulators.merge_partials(slot, Values::new(partials)) {
            self.out.reject_tuple(&describe_conflict(&reason), self.key_names, Tuple::new(key));
        }
    }

    /// Returns false, and merges nothing, if tuples that have yet to arrive decide whether the key
    /// expires before `first_time`.
    fn try_merge(
        &mut self,
        key: &[u8],
        [first_time, last_time]: [i64; 2],
        partials: &[u8],
    ) -> bool {
        if let Some(ttl) = self.table.options().ttl {
            let slot = self.table.find_slot(key);
            let expiry_time = slot.map(|slot| {
                let update_time = self.table.get_metadata(slot).update_time;
                update_time.map_or(i64::MAX, |time| ttl.get_expiry_time(time))
            });
            if expiry_time <= Some(first_time) {
                if expiry_time > Some(self.settled_time)
                    || first_time - ttl.duration() >= self.settled_time
                {
                    return false;
                }
                if let Some(slot) = slot {
                    self.reset_key(slot);
                }
            }
        }
        self.merge(key, Some(last_time), partials);
        true
    }

    fn reset_key(&mut self, slot: usize) {
        if let Some(row) = self.table.get_pending_row(slot) {
            emit_row(row, self.key_names, self.out);
        }
        self.table.reset_row(slot);
    }
}

impl Operator for RunningAggregate {
    fn execute(&mut self, _: Input<'_>, row: Tuple<'_>, out: &mut Output) -> Result<(), BadTuple> {
        self.merge_rows(std::iter::once(row), out);
        Ok(())
    }

    fn execute_batch(&mut self, _: Input<'_>, batch: &Batch, out: &mut Output) {
        self.merge_rows(batch.iter(), out);
    }

    fn flush(&mut self, out: &mut Output) -> Option<Instant> {
        if self.ttl.is_none() {
            // Any deferred partials are from before the `ttl` was removed from the spec.
            self.merge_deferred(out);
        }
        let (table, _) = &mut self.backend.state;
        if std::mem::take(&mut self.must_resend) {
            table.mark_all_pending();
        }
        if !table.has_pending_output() {
            return None;
        }
        self.throttle.try_acquire().or_else(|| {
            self.emit_pending(out);
            None
        })
    }

    fn finish(&mut self, out: &mut Output) {
        self.settled_time = i64::MAX;
        self.merge_deferred(out);
        self.emit_pending(out);
    }

    fn process_watermark(&mut self, time: i64, out: &mut Output) {
        self.settled_time = self.ttl.map_or(time, |ttl| ttl.get_settled_time(time));
        self.merge_deferred(out);
        let (table, _) = &mut self.backend.state;
        table.remove_expired(self.settled_time, |row| emit_row(row, &self.key_names, out));
    }

    fn estimate_state_size(&self) -> Option<usize> {
        Some(self.backend.estimate_size())
    }

    fn save(&mut self, snapshot: &mut Snapshot) {
        self.backend.save(snapshot);
    }

    fn catch_up(&mut self, context: TaskContext<'_>) {
        self.must_resend = is_resend_requested(context);
    }

    fn restore(&mut self, entry: Entry<'_>) -> Result<()> {
        if let Either::Right(Some((id, part))) = self.backend.restore(entry)? {
            self.deferred_index.insert(id, part);
        }
        Ok(())
    }
}
