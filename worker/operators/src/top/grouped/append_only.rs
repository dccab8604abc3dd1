//! Ranks the tuples of each group. No row is ever replaced, so only the top rows are kept.

use anyhow::Result;
use gale_spi::{BadTuple, Input, Instant, Operator, Output, Snapshot};
use gale_state::{KeyBatch, KeyedStateBackend, TableState};
use gale_topology::graph::Stream;
use gale_topology::spec;
use gale_tuple::{Batch, Entry, KeyFields};

use super::ranking_column::RankingColumn;
use super::{FlushScheduler, RankOrder, create_group_table, emit_ranking};

pub(super) struct AppendOnlyGroups {
    order: RankOrder,
    group_fields: KeyFields,
    key_batch: KeyBatch,
    backend: KeyedStateBackend<TableState<RankingColumn>>,
    scheduler: FlushScheduler,
}

impl AppendOnlyGroups {
    pub fn new(settings: &spec::Top, input: &Stream, order: RankOrder) -> Self {
        AppendOnlyGroups {
            order,
            group_fields: KeyFields::new(input.find_slots(&settings.by)),
            key_batch: KeyBatch::default(),
            backend: KeyedStateBackend::new(create_group_table(RankingColumn::default())),
            scheduler: FlushScheduler::new(settings),
        }
    }

    fn emit_pending(&mut self, is_last: bool, out: &mut Output) -> Option<Instant> {
        let groups = &mut self.backend.state;
        self.scheduler.flush_groups(groups, is_last, out, |key, rankings, slot, out| {
            emit_ranking(&self.order, &[key], rankings.iter_rows(slot), out)
        })
    }
}

impl Operator for AppendOnlyGroups {
    fn execute_batch(&mut self, input: Input<'_>, batch: &Batch, out: &mut Output) {
        let groups = &mut self.backend.state;
        self.key_batch.push_keys(&mut self.group_fields, batch);
        groups.resolve_batch(&mut self.key_batch);
        for (row, &slot) in batch.iter().zip(self.key_batch.slots()) {
            let slot = slot as usize;
            if let Err(BadTuple(reason)) = self.order.check_score(row) {
                out.set_time(row.time());
                out.reject_input(&reason, input, row);
            } else if let Some(rank) = groups.rows().columns.find_rank(&self.order, slot, row) {
                groups.update_row(slot, None).insert_row(&self.order, slot, rank, row);
            }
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
        self.backend.restore(entry)
    }
}
