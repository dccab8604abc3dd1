//! The `top` and `mergeTop` bolts.

mod grouped;
mod keyed;
mod layout;
mod leaders;
mod merge;
mod order;
mod unkeyed;
mod windowed;

use anyhow::{Context as _, Result};
use gale_spi::{BadTuple, Input, Instant, Operator, Output, Snapshot, TaskContext};
use gale_topology::graph::DeleteCodec;
use gale_topology::spec::{self, Kind};
use gale_tuple::{Entry, Tuple, Value};
pub(crate) use layout::describe_layout;
pub(crate) use merge::create_merge_top;

use self::keyed::KeyedTopN;
use self::order::RankOrder;
use self::unkeyed::UnkeyedTopN;
use self::windowed::{WindowTop, WindowTopInput};
use crate::throttle::Throttle;

/// The rows that a `top` task ranks.
trait TopNState: Send {
    /// Applies one tuple of the input, and returns whether the ranking may have changed.
    fn apply_tuple(
        &mut self,
        order: &RankOrder,
        input: Input<'_>,
        tuple: Tuple<'_>,
        out: &mut Output,
    ) -> Result<bool, BadTuple>;

    /// Returns the top rows in rank order. There may be more than the limit.
    fn iter_top_rows(&mut self, order: &RankOrder) -> impl Iterator<Item = Tuple<'_>>;

    /// Removes the rows whose `ttl` has elapsed, and returns whether there were any.
    fn remove_expired(&mut self, watermark: i64) -> bool;

    fn save(&mut self, snapshot: &mut Snapshot);

    fn restore(&mut self, order: &RankOrder, entry: Entry<'_>) -> Result<()>;

    /// Implements [`Operator::estimate_state_size`].
    fn estimate_size(&self) -> Option<usize> {
        None
    }

    /// Drops all rows but the first of the ranking from memory, and returns the keys of those.
    fn retain_leaders(&mut self) -> Vec<Vec<u8>> {
        Vec::new()
    }

    /// Ranks all rows in memory if the known top rows are too few, and returns whether it has.
    fn rescan_if_needed(&mut self, _order: &RankOrder) -> bool {
        false
    }
}

pub(crate) fn create_top(
    context: TaskContext<'_>,
    settings: &spec::Top,
) -> Result<Box<dyn Operator>> {
    let input = context.inputs().next().context("the `top` has no input")?;
    if settings.is_grouped() {
        return grouped::create_grouped_top(context, settings, input);
    }
    if input.is_windowed {
        return Ok(Box::new(WindowTop::new(context, settings, input, WindowTopInput::Rows)?));
    }
    let order = RankOrder::new(settings, input)?;
    Ok(match input.get_rank_key(settings) {
        Some(key) if DeleteCodec::new(input).is_some() => {
            Box::new(Top::new(context, settings, KeyedTopN::<true>::new(input, key), order))
        }
        Some(key) => {
            Box::new(Top::new(context, settings, KeyedTopN::<false>::new(input, key), order))
        }
        None => {
            let mut unkeyed = UnkeyedTopN::default();
            for item in context.items().skip(context.task).step_by(context.task_count()) {
                if let Value::List(row) = item.get(0) {
                    unkeyed.add_row(&order, row.as_tuple());
                }
            }
            Box::new(Top::new(context, settings, unkeyed, order))
        }
    })
}

struct Top<S> {
    state: S,
    order: RankOrder,
    is_changed: bool,
    /// The rankings that would be duplicates: the last one emitted, or after a restore the last of any
    /// task. A downstream `mergeTop` waits for a ranking from every task, so then this starts empty.
    emitted_rankings: Vec<Vec<u8>>,
    throttle: Throttle,
}

impl<S: TopNState> Top<S> {
    fn new(context: TaskContext<'_>, settings: &spec::Top, state: S, order: RankOrder) -> Self {
        let mut top = Top {
            state,
            order,
            is_changed: true,
            emitted_rankings: Vec::new(),
            throttle: Throttle::new(settings.every),
        };
        top.catch_up(context);
        top
    }

    fn emit_ranking(&mut self, out: &mut Output) {
        if std::mem::take(&mut self.is_changed) {
            let ranking = self.order.encode_ranking(self.state.iter_top_rows(&self.order));
            if !self.emitted_rankings.contains(&ranking) {
                out.rows().push_tuple(Tuple::new(&ranking));
            }
            self.emitted_rankings = vec![ranking];
        }
    }
}

impl<S: TopNState> Operator for Top<S> {
    #[inline]
    fn execute(
        &mut self,
        input: Input<'_>,
        tuple: Tuple<'_>,
        out: &mut Output,
    ) -> Result<(), BadTuple> {
        self.is_changed |= self.state.apply_tuple(&self.order, input, tuple, out)?;
        Ok(())
    }

    fn flush(&mut self, out: &mut Output) -> Option<Instant> {
        // An empty ranking bypasses the throttle, so that it does not delay the first non-empty one.
        if self.is_changed
            && self.state.iter_top_rows(&self.order).next().is_some()
            && let Some(next_emit_time) = self.throttle.try_acquire()
        {
            return Some(next_emit_time);
        }
        self.emit_ranking(out);
        None
    }

    fn process_watermark(&mut self, time: i64, _: &mut Output) {
        self.is_changed |= self.state.remove_expired(time);
    }

    fn finish(&mut self, out: &mut Output) {
        self.emit_ranking(out);
    }

    fn save(&mut self, snapshot: &mut Snapshot) {
        self.state.save(snapshot);
        self.emitted_rankings
            .iter()
            .for_each(|ranking| snapshot.item(|item| item.value(Value::Bytes(ranking))));
    }

    fn catch_up(&mut self, context: TaskContext<'_>) {
        let mut subscribers = context.plan.iter_subscribers(context.component_index, 0);
        let is_merged =
            subscribers.any(|(bolt, _)| context.plan.graph.components[bolt].kind == Kind::MergeTop);
        let saved = context.items().filter_map(|item| match item.get(0) {
            Value::Bytes(ranking) => Some(ranking.to_vec()),
            _ => None,
        });
        self.emitted_rankings = saved
            .chain([self.order.encode_ranking(std::iter::empty())])
            .filter(|_| !is_merged)
            .collect();
    }

    fn restore(&mut self, entry: Entry<'_>) -> Result<()> {
        self.state.restore(&self.order, entry)
    }

    fn estimate_state_size(&self) -> Option<usize> {
        self.state.estimate_size()
    }

    fn clear_keyed_state(&mut self, _: TaskContext<'_>) -> Result<Option<Vec<Vec<u8>>>> {
        Ok(Some(self.state.retain_leaders()))
    }

    fn request_all_keys(&mut self) -> bool {
        self.state.rescan_if_needed(&self.order)
    }
}
