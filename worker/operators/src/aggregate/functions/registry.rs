//! The registry of aggregate functions.
//!
//! [`Column`] is an enum of monomorphized columns, so no call to an accumulator is dynamic. The matches
//! on [`FunctionKind`] are exhaustive, so a function without an entry does not compile.

use gale_topology::graph::FunctionKind;
use gale_tuple::{Tuple, Value, Values, Writer};

use super::column::AccumulatorColumn;
use super::{
    Accumulator, approx_distinct, approx_percentile, avg, count, count_distinct, list, min_max,
    min_max_by, stddev, sum,
};

/// Defines [`Column`] with one variant for each [`FunctionKind`] variant, and `dispatch!`, which evaluates
/// an expression with the [`AccumulatorColumn`] inside a [`Column`].
macro_rules! register_functions {
    ($($variant:ident => $accumulator:ty,)*) => {
        /// The accumulators of one result, with one for each slot.
        #[derive(Clone)]
        pub(in crate::aggregate) enum Column {
            $($variant(AccumulatorColumn<$accumulator>),)*
        }

        impl Column {
            pub fn new(function: FunctionKind) -> Self {
                match function {
                    $(FunctionKind::$variant { .. } => {
                        Column::$variant(AccumulatorColumn::new(function))
                    })*
                }
            }

            /// Merges each accumulator of `source` into the one at the corresponding element of `slots`.
            pub fn merge_column(
                &mut self,
                slots: &[u32],
                source: &Column,
                conflicts: &mut Vec<String>,
            ) {
                match self {
                    $(Column::$variant(target) => {
                        let Column::$variant(source) = source else {
                            unreachable!("merged columns have the same function")
                        };
                        target.merge_column(slots, source, conflicts)
                    })*
                }
            }
        }

        #[inline(always)]
        fn accepts_argument(function: FunctionKind, argument: Value<'_>) -> bool {
            match function {
                $(FunctionKind::$variant { .. } => <$accumulator>::accepts(argument),)*
            }
        }

        macro_rules! dispatch {
            ($column:expr, $inner:ident => $body:expr) => {
                match $column {
                    $(Column::$variant($inner) => $body,)*
                }
            };
        }
    };
}

register_functions! {
    Count => count::Count,
    Sum => sum::Sum,
    Avg => avg::Avg,
    Min => min_max::Min,
    Max => min_max::Max,
    CountDistinct => count_distinct::CountDistinct,
    ApproxDistinct => approx_distinct::ApproxDistinct,
    List => list::List,
    First => min_max_by::MinBy,
    Last => min_max_by::MaxBy,
    MinBy => min_max_by::MinBy,
    MaxBy => min_max_by::MaxBy,
    Stddev => stddev::Stddev,
    ApproxPercentile => approx_percentile::ApproxPercentile,
}

/// Returns an error if `function` does not accept `argument`.
#[inline(always)]
pub(in crate::aggregate) fn check_argument(
    function: FunctionKind,
    argument: Value<'_>,
) -> Result<(), String> {
    if argument.is_null() || accepts_argument(function, argument) {
        Ok(())
    } else {
        Err(format!("`{}` cannot take {}", function.name(), argument.describe()))
    }
}

/// Each method forwards to the [`AccumulatorColumn`] or [`Accumulator`] item of the same name.
impl Column {
    pub fn resize(&mut self, slot_count: usize) {
        dispatch!(self, column => column.resize(slot_count))
    }

    pub fn retain(&mut self, keep_mask: &[bool]) {
        dispatch!(self, column => column.retain(keep_mask))
    }

    pub fn reset(&mut self, slot: usize) {
        dispatch!(self, column => column.reset(slot))
    }

    pub fn add_batch(
        &mut self,
        slots: &[u32],
        arguments: Values<'_>,
        on_conflict: &mut impl FnMut(usize, String),
    ) {
        dispatch!(self, column => column.add_batch(slots, arguments, on_conflict))
    }

    #[inline]
    pub fn merge_partial(&mut self, slot: usize, partial: &mut Values<'_>) -> Result<(), String> {
        dispatch!(self, column => column.merge_partial(slot, partial))
    }

    #[inline]
    pub fn write_partial(&self, slot: usize, out: &mut Writer<'_>) {
        dispatch!(self, column => column.accumulators[slot].write_partial(out))
    }

    #[inline]
    pub fn write_result(&self, slot: usize, out: &mut Writer<'_>) -> Result<(), String> {
        dispatch!(self, column => column.write_result(slot, out))
    }

    #[inline]
    pub fn is_append_only(&self) -> bool {
        dispatch!(self, column => column.is_append_only())
    }

    pub fn get_combiner_fallback(&self) -> Option<FunctionKind> {
        dispatch!(self, column => column.get_combiner_fallback())
    }

    #[inline]
    pub fn get_length(&self, slot: usize) -> usize {
        dispatch!(self, column => column.accumulators[slot].get_length())
    }

    pub fn estimate_size(&self) -> usize {
        dispatch!(self, column => column.estimate_size())
    }

    pub fn sum_lengths(&self) -> usize {
        dispatch!(self, column => column.sum_lengths())
    }

    pub fn write_chunk(&self, slot: usize, offset: usize, out: &mut Writer<'_>) {
        dispatch!(self, column => column.accumulators[slot].write_chunk(offset, out))
    }

    pub fn read_chunk(&mut self, slot: usize, offset: usize, chunk: Tuple<'_>) {
        dispatch!(self, column => column.accumulators[slot].read_chunk(offset, chunk))
    }
}
