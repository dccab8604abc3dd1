//! The first rows of a ranking whose rows can be replaced and removed.
//!
//! Scores can decrease, so every row is kept. A short list of *leaders* is always an exact prefix of the
//! full ranking. An update costs one comparison unless it affects a leader. All rows are scanned only
//! when decreases and removals have left fewer leaders than the limit.

use gale_tuple::{Tuple, Value};
use smallvec::SmallVec;

use super::RankOrder;

/// The leaders of one ranking. They are derived from the rows, and the default is valid for any rows.
/// Each method takes `get_row`, which returns the row with an id.
#[derive(Default)]
pub(super) struct Leaders {
    /// In rank order.
    ids: SmallVec<[u32; 4]>,
    /// Whether all rows with a score are leaders.
    is_complete: bool,
}

/// Returns `row` with its score, or `None` if it is not ranked.
#[inline(always)]
fn attach_score<'r>(order: &RankOrder, row: Tuple<'r>) -> Option<(Tuple<'r>, Value<'r>)> {
    let score = order.get_score(row);
    (!score.is_null()).then_some((row, score))
}

impl Leaders {
    /// Returns the index that `row` has or would have, or `None` if it ranks after all leaders.
    #[inline]
    fn find_rank<'r>(
        &self,
        order: &RankOrder,
        (row, score): (Tuple<'_>, Value<'_>),
        get_row: impl Fn(u32) -> Tuple<'r>,
    ) -> Option<usize> {
        let precedes_row =
            |&leader: &u32| order.compare_with_score(get_row(leader), row, score).is_lt();
        (!precedes_row(self.ids.last()?)).then(|| self.ids.partition_point(precedes_row))
    }

    /// Call this before the row `id` changes. Returns whether the ranking may have changed.
    #[inline]
    pub fn remove_row<'r>(
        &mut self,
        order: &RankOrder,
        id: u32,
        get_row: impl Fn(u32) -> Tuple<'r>,
    ) -> bool {
        let Some(row) = attach_score(order, get_row(id)) else { return false };
        let rank = self.find_rank(order, row, get_row).filter(|&rank| self.ids[rank] == id);
        if let Some(rank) = rank {
            self.ids.remove(rank);
        }
        rank.unwrap_or(self.ids.len()) < order.limit
    }

    /// Call this after the row `id` has changed. Returns whether the ranking may have changed.
    #[inline]
    pub fn insert_row<'r>(
        &mut self,
        order: &RankOrder,
        id: u32,
        get_row: impl Fn(u32) -> Tuple<'r>,
    ) -> bool {
        let Some(row) = attach_score(order, get_row(id)) else { return false };
        // In an incomplete list, a missing row may rank between the last leader and this row.
        let last_rank = self.is_complete.then_some(self.ids.len());
        let rank = self.find_rank(order, row, get_row).or(last_rank);
        if let Some(rank) = rank {
            self.ids.insert(rank, id);
        }
        // The leaders beyond the limit make scans rare.
        let max_leader_count = 2 * order.limit + 64;
        if self.ids.len() > max_leader_count {
            self.ids.truncate(max_leader_count);
            self.is_complete = false;
        }
        rank.unwrap_or(self.ids.len()) < order.limit
    }

    /// Returns whether a row that is no leader may be in the ranking.
    pub fn needs_rescan(&self, order: &RankOrder) -> bool {
        !self.is_complete && self.ids.len() < order.limit
    }

    /// Returns the ids in rank order, for renumbering.
    pub fn ids_mut(&mut self) -> &mut [u32] {
        &mut self.ids
    }

    /// Renumbers the leaders as if all other ids below `id_count` were dropped. Returns which ids remain.
    pub fn compact_ids(&mut self, id_count: usize) -> Vec<bool> {
        let mut old_ids = self.ids.clone();
        old_ids.sort_unstable();
        let mut keep_mask = vec![false; id_count];
        for id in &mut self.ids {
            keep_mask[*id as usize] = true;
            *id = old_ids.partition_point(|other| other < id) as u32;
        }
        keep_mask
    }

    /// Returns the top rows in rank order, and scans `all_ids` if the leaders are too few.
    pub fn iter_top_rows<'r>(
        &mut self,
        order: &RankOrder,
        all_ids: impl Iterator<Item = u32>,
        get_row: impl Fn(u32) -> Tuple<'r> + Copy,
    ) -> impl Iterator<Item = Tuple<'r>> {
        if self.needs_rescan(order) {
            self.ids.clear();
            self.is_complete = true;
            all_ids.for_each(|id| _ = self.insert_row(order, id, get_row));
        }
        self.ids.iter().map(move |&id| get_row(id))
    }
}
