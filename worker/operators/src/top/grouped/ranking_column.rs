//! The top rows of each group, where no row is ever replaced.

use anyhow::{Result, bail};
use gale_state::{BytesColumn, KeyMetadata, StateColumns, retain_slots};
use gale_tuple::{Tuple, Value, Writer};
use smallvec::SmallVec;

use crate::top::RankOrder;

#[derive(Clone, Default)]
pub(super) struct RankingColumn {
    rows: BytesColumn,
    /// For each slot, the indexes in `rows` in rank order. There are at most `limit`.
    rankings: Vec<SmallVec<[u32; 4]>>,
}

impl RankingColumn {
    #[inline]
    pub fn iter_rows(&self, slot: usize) -> impl Iterator<Item = Tuple<'_>> {
        self.rankings[slot].iter().map(|&index| Tuple::new(self.rows.get(index as usize)))
    }

    /// Returns the index at which `row` belongs in the ranking at `slot`, if it is among the top rows.
    #[inline]
    pub fn find_rank(&self, order: &RankOrder, slot: usize, row: Tuple<'_>) -> Option<usize> {
        let ranking = &self.rankings[slot];
        let score = Some(order.get_score(row)).filter(|score| !score.is_null())?;
        let precedes_row = |&index: &u32| {
            order.compare_with_score(Tuple::new(self.rows.get(index as usize)), row, score).is_le()
        };
        let is_excluded = ranking.get(order.limit - 1).is_some_and(precedes_row);
        (!is_excluded).then(|| ranking.partition_point(precedes_row))
    }

    /// Inserts `row` at the `rank` from [`RankingColumn::find_rank`], and drops the row beyond the limit.
    #[inline]
    pub fn insert_row(&mut self, order: &RankOrder, slot: usize, rank: usize, row: Tuple<'_>) {
        let ranking = &mut self.rankings[slot];
        let evicted = if ranking.len() < order.limit { None } else { ranking.pop() };
        let index = evicted.map_or_else(|| self.rows.allocate_index(), |index| index as usize);
        self.rows.set(index, row.encoded());
        ranking.insert(rank, index as u32);
    }
}

/// A stored row is whether the ranking is yet to be emitted, and then each of its rows as a list.
impl StateColumns for RankingColumn {
    const HAS_OPTIONAL_ROWS: bool = true;

    #[inline]
    fn resize(&mut self, row_count: usize) {
        (row_count..self.rankings.len()).for_each(|slot| self.reset_row(slot));
        self.rankings.resize_with(row_count, SmallVec::new);
    }

    fn retain(&mut self, keep_mask: &[bool]) {
        (0..keep_mask.len()).filter(|&slot| !keep_mask[slot]).for_each(|slot| self.reset_row(slot));
        retain_slots(&mut self.rankings, keep_mask);
    }

    fn reset_row(&mut self, slot: usize) {
        self.rankings[slot].drain(..).for_each(|index| self.rows.free_index(index as usize));
    }

    fn estimate_size(&self, _: usize) -> usize {
        self.rows.estimate_size() + size_of_val(&self.rankings[..])
    }

    fn is_row_absent(&self, slot: usize) -> bool {
        self.rankings[slot].is_empty()
    }

    fn write_row(&self, slot: usize, metadata: KeyMetadata, out: &mut Writer<'_>) -> Result<()> {
        out.value(metadata.has_pending_output);
        self.iter_rows(slot).for_each(|row| out.list(|list| list.encoded(row.encoded())));
        Ok(())
    }

    fn read_row(&mut self, slot: usize, value: Tuple<'_>) -> Result<KeyMetadata> {
        self.reset_row(slot);
        for row in value.values().skip(1) {
            let Value::List(row) = row else {
                bail!("a row of a stored ranking must be a list, but is {}", row.describe())
            };
            let index = self.rows.allocate_index();
            self.rows.set(index, row.as_tuple().encoded());
            self.rankings[slot].push(index as u32);
        }
        let has_pending_output = matches!(value.get(0), Value::Bool(true));
        Ok(KeyMetadata { has_pending_output, ..KeyMetadata::default() })
    }
}
