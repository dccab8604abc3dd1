//! `minBy(x, order)` and `maxBy(x, order)`, and `first(x)` and `last(x)`, whose order is a time.
//!
//! An argument is the list of the order, the value, and optionally a sequence number that breaks ties.
//! The partial form is the current argument, or null.

use std::cmp::Ordering;

use gale_topology::graph::FunctionKind;
use gale_tuple::{Tuple, Value, Values, Writer};
use smallvec::SmallVec;

use super::Accumulator;
use super::column::add_encoded;
use super::min_max::resolve_type_conflict;

pub(in crate::aggregate) type MinBy = ExtremumBy<false>;
pub(in crate::aggregate) type MaxBy = ExtremumBy<true>;

/// The encoded items of the current argument, or no bytes before the first.
#[derive(Clone, Default)]
pub(in crate::aggregate) struct ExtremumBy<const IS_MAX: bool>(SmallVec<[u8; 24]>);

impl<const IS_MAX: bool> Accumulator for ExtremumBy<IS_MAX> {
    type Scratch = ();

    /// As in `min` and `max`, an order that is NaN takes precedence over every number.
    #[inline]
    fn add(&mut self, argument: Value<'_>, _: &[u8]) -> Result<(), String> {
        let Value::List(items) = argument else { return Ok(()) };
        let (items, current) = (items.as_tuple(), Tuple::new(&self.0));
        let (order, current_order) = (items.get(0), current.get(0));
        let (replaces, result) = if current_order.is_null() {
            (true, Ok(()))
        } else if order.type_rank() != current_order.type_rank() {
            resolve_type_conflict(current_order, order)
        } else if order.is_nan() != current_order.is_nan() {
            (order.is_nan(), Ok(()))
        } else {
            // The order of merges must not decide a tie. The bytes distinguish `1` from `1.0`.
            let ordering = (order.total_cmp(&current_order))
                .then_with(|| items.get(2).total_cmp(&current.get(2)))
                .then_with(|| items.get(1).total_cmp(&current.get(1)))
                .then_with(|| items.encoded().cmp(current.encoded()));
            (ordering == if IS_MAX { Ordering::Greater } else { Ordering::Less }, Ok(()))
        };
        if replaces {
            self.0.clear();
            self.0.extend_from_slice(items.encoded());
        }
        result
    }

    #[inline]
    fn merge_partial(&mut self, partial: &mut Values<'_>, (): &mut ()) -> Result<(), String> {
        add_encoded(self, partial.next_encoded().unwrap_or_default())
    }

    #[inline]
    fn write_partial(&self, out: &mut Writer<'_>) {
        if self.0.is_empty() {
            out.value(Value::Null)
        } else {
            out.list(|items| items.encoded(&self.0))
        }
    }

    #[inline]
    fn write_result(&self, _: FunctionKind, out: &mut Writer<'_>) -> Result<(), String> {
        out.value(Tuple::new(&self.0).get(1));
        Ok(())
    }
}
