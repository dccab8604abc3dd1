//! The `mergeTop` bolt. Its `top` tasks own disjoint keys, so merging their rankings is exact.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result, bail};
use gale_spi::{BadTuple, Input, Instant, Operator, Output, Snapshot, TaskContext};
use gale_topology::spec::Kind;
use gale_tuple::{BatchBuilder, Tuple, Value};

use super::RankOrder;
use super::windowed::{WindowTop, WindowTopInput};

struct MergeTop {
    order: RankOrder,
    sender_count: usize,
    /// The latest ranking of each sender. They are not saved, since each resends its own after a restore.
    rankings: BTreeMap<u32, BatchBuilder>,
    is_changed: bool,
    /// This is saved, so that a rebalance does not emit it again.
    emitted_ranking: Vec<u8>,
}

/// Follows a `top` with `by`, whose rankings are already complete.
struct ForwardRankings;

impl Operator for ForwardRankings {
    fn execute(&mut self, _: Input<'_>, row: Tuple<'_>, out: &mut Output) -> Result<(), BadTuple> {
        out.rows().push_tuple(row);
        Ok(())
    }
}

pub(crate) fn create_merge_top(context: TaskContext<'_>) -> Result<Box<dyn Operator>> {
    let plan = context.plan;
    let source_index =
        context.component().inputs.first().context("the `mergeTop` has no input")?.from;
    let top = &plan.graph.components[source_index];
    let Kind::Top(settings) = &top.kind else {
        bail!("the input of a `mergeTop` must be a `top`, but `{}` is not", top.name)
    };
    if settings.is_grouped() {
        return Ok(Box::new(ForwardRankings));
    }
    let rows = plan.graph.get_source_stream(&top.inputs[0]);
    if rows.is_windowed {
        return Ok(Box::new(WindowTop::new(context, settings, rows, WindowTopInput::Rankings)?));
    }
    let order = RankOrder::new(settings, rows)?;
    let sender_count = plan.layouts[source_index].task_count;
    let emitted_ranking = context
        .items()
        .next()
        .map_or_else(|| order.encode_ranking(std::iter::empty()), |saved| saved.encoded().to_vec());
    Ok(Box::new(MergeTop {
        order,
        sender_count,
        rankings: BTreeMap::new(),
        is_changed: false,
        emitted_ranking,
    }))
}

/// Converts the objects in `ranking` back to rows.
pub(super) fn decode_ranking(ranking: Value<'_>) -> Result<BatchBuilder, BadTuple> {
    let Value::List(ranking) = ranking else {
        return Err(format!("`ranking` must be a list, but is {}", ranking.describe()).into());
    };
    let mut rows = BatchBuilder::default();
    for object in ranking.iter() {
        if let Value::Map(fields) = object {
            rows.row(|row| fields.iter().for_each(|(_, value)| row.value(value)));
        }
    }
    Ok(rows)
}

impl Operator for MergeTop {
    fn execute(
        &mut self,
        input: Input<'_>,
        tuple: Tuple<'_>,
        _: &mut Output,
    ) -> Result<(), BadTuple> {
        self.rankings.insert(input.task, decode_ranking(tuple.get(0))?);
        self.is_changed = true;
        Ok(())
    }

    fn flush(&mut self, out: &mut Output) -> Option<Instant> {
        if self.rankings.len() == self.sender_count && std::mem::take(&mut self.is_changed) {
            let mut rows: Vec<_> = self.rankings.values().flat_map(BatchBuilder::iter).collect();
            rows.sort_by(|a, b| self.order.compare(*a, *b));
            let ranking = self.order.encode_ranking(rows.into_iter());
            if ranking != self.emitted_ranking {
                out.rows().push_tuple(Tuple::new(&ranking));
                self.emitted_ranking = ranking;
            }
        }
        None
    }

    fn save(&mut self, snapshot: &mut Snapshot) {
        snapshot.item(|item| item.encoded(&self.emitted_ranking));
    }
}
