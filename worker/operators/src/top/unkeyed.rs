//! Ranks rows that have no key. No row is ever replaced, so only the top rows are kept.

use anyhow::{Result, bail};
use gale_spi::{BadTuple, Input, Output, Snapshot};
use gale_tuple::{Entry, Tuple};

use super::{RankOrder, TopNState};

/// The encoded top rows, in rank order. They are saved as items, not as keyed state.
#[derive(Default)]
pub(super) struct UnkeyedTopN(Vec<Vec<u8>>);

impl UnkeyedTopN {
    /// Adds `row`, and returns whether it is among the top rows.
    pub fn add_row(&mut self, order: &RankOrder, row: Tuple<'_>) -> bool {
        let rank = self.0.partition_point(|other| order.compare(Tuple::new(other), row).is_le());
        let is_in_top = rank < order.limit && order.has_score(row);
        if is_in_top {
            self.0.insert(rank, row.encoded().to_vec());
            self.0.truncate(order.limit);
        }
        is_in_top
    }
}

impl TopNState for UnkeyedTopN {
    #[inline]
    fn apply_tuple(
        &mut self,
        order: &RankOrder,
        _: Input<'_>,
        row: Tuple<'_>,
        _: &mut Output,
    ) -> Result<bool, BadTuple> {
        order.check_score(row)?;
        Ok(self.add_row(order, row))
    }

    fn iter_top_rows(&mut self, _: &RankOrder) -> impl Iterator<Item = Tuple<'_>> {
        self.0.iter().map(|row| Tuple::new(row))
    }

    fn remove_expired(&mut self, _: i64) -> bool {
        false
    }

    fn save(&mut self, snapshot: &mut Snapshot) {
        self.0.iter().for_each(|row| snapshot.item(|item| item.list(|list| list.encoded(row))));
    }

    fn restore(&mut self, _: &RankOrder, _: Entry<'_>) -> Result<()> {
        bail!("the checkpoint has keyed state for a `top` that has no key")
    }
}
