//! The order of a ranking: by score, then ascending by key.

use std::cmp::Ordering;

use anyhow::Result;
use gale_spi::{BadTuple, Input, Output};
use gale_topology::graph::Stream;
use gale_topology::spec;
use gale_tuple::{Tuple, Value, Writer};

pub(super) struct RankOrder {
    pub limit: usize,
    field_names: Vec<String>,
    score_index: usize,
    is_ascending: bool,
    tiebreak_indexes: Vec<usize>,
}

impl RankOrder {
    pub fn new(settings: &spec::Top, input: &Stream) -> Result<Self> {
        Ok(RankOrder {
            limit: settings.limit as usize,
            field_names: input.fields.clone(),
            score_index: crate::transform::find_field_index(input, &settings.order_by)?,
            is_ascending: settings.is_ascending(),
            tiebreak_indexes: input
                .find_slots(input.get_rank_key(settings).unwrap_or(&input.fields)),
        })
    }

    /// Returns an error if the score of `row` has a type that cannot be ranked.
    #[inline]
    pub fn check_score(&self, row: Tuple<'_>) -> Result<(), BadTuple> {
        match row.get(self.score_index) {
            Value::Int(_)
            | Value::Uint(_)
            | Value::Double(_)
            | Value::Decimal(_)
            | Value::Time(_)
            | Value::Duration(_)
            | Value::Null => Ok(()),
            other => {
                let name = &self.field_names[self.score_index];
                Err(format!(
                    "cannot rank by {}: `{name}` must be a number, a timestamp or a duration",
                    other.describe()
                )
                .into())
            }
        }
    }

    /// Returns whether the upsert `row` is ranked. One with a bad score is reported, and like one without
    /// a score it still replaces its key's row, so that coalescing does not affect the ranking.
    #[inline]
    pub fn accept_update(&self, input: Input<'_>, row: Tuple<'_>, out: &mut Output) -> bool {
        let result = self.check_score(row);
        if let Err(BadTuple(reason)) = &result {
            out.reject_tuple(reason, input.fields, row);
        }
        result.is_ok() && self.has_score(row)
    }

    #[inline]
    pub fn get_score<'r>(&self, row: Tuple<'r>) -> Value<'r> {
        row.get(self.score_index)
    }

    /// Returns whether the score of `row` is not null. A row without a score is not ranked.
    #[inline]
    pub fn has_score(&self, row: Tuple<'_>) -> bool {
        !self.get_score(row).is_null()
    }

    /// Returns `Less` if `a` ranks before `b`.
    #[inline]
    pub fn compare(&self, a: Tuple<'_>, b: Tuple<'_>) -> Ordering {
        self.compare_with_score(a, b, self.get_score(b))
    }

    /// Works as [`RankOrder::compare`], where the score of `b` is known.
    #[inline(always)]
    pub fn compare_with_score(&self, a: Tuple<'_>, b: Tuple<'_>, b_score: Value<'_>) -> Ordering {
        let ascending = self.get_score(a).total_cmp(&b_score);
        (if self.is_ascending { ascending } else { ascending.reverse() })
            .then_with(|| self.compare_keys(a, b))
    }

    #[inline(never)]
    fn compare_keys(&self, a: Tuple<'_>, b: Tuple<'_>) -> Ordering {
        let key = |row| self.tiebreak_indexes.iter().map(move |&index| Tuple::get(&row, index));
        Value::total_cmp_all(key(a), key(b))
    }

    /// Writes the `ranking` field from `rows`, which are in rank order.
    #[inline]
    pub fn write_ranking<'a>(&self, rows: impl Iterator<Item = Tuple<'a>>, out: &mut Writer<'_>) {
        out.list(|list| rows.take(self.limit).for_each(|row| list.object(&self.field_names, row)));
    }

    /// Returns what [`RankOrder::write_ranking`] writes.
    pub fn encode_ranking<'a>(&self, rows: impl Iterator<Item = Tuple<'a>>) -> Vec<u8> {
        let mut ranking = Vec::new();
        self.write_ranking(rows, &mut Writer::new(&mut ranking));
        ranking
    }
}
