//! `min(x)` and `max(x)`. The partial form is the current extremum, or null.

use std::cmp::Ordering;

use gale_topology::graph::FunctionKind;
use gale_tuple::{Tuple, Value, Values, Writer};
use smallvec::SmallVec;

use super::Accumulator;
use super::column::add_encoded;

pub(in crate::aggregate) type Min = Extremum<false>;
pub(in crate::aggregate) type Max = Extremum<true>;

/// The encoded extremum, or no bytes before the first argument. A number is stored inline.
#[derive(Clone, Default)]
pub(in crate::aggregate) struct Extremum<const IS_MAX: bool>(SmallVec<[u8; 16]>);

impl<const IS_MAX: bool> Accumulator for Extremum<IS_MAX> {
    type Scratch = ();

    #[inline(always)]
    fn accepts(argument: Value<'_>) -> bool {
        !matches!(argument, Value::List(_) | Value::Map(_))
    }

    /// NaN takes precedence over every number, as it does in a sum.
    #[inline(always)]
    fn add(&mut self, argument: Value<'_>, encoded: &[u8]) -> Result<(), String> {
        let current = Tuple::new(&self.0).get(0);
        let direction = if IS_MAX { Ordering::Greater } else { Ordering::Less };
        let (replaces, result) = match argument.compare(&current) {
            Some(order) => (argument.is_nan() || (order == direction && !current.is_nan()), Ok(())),
            None if current.is_null() => (true, Ok(())),
            None => resolve_type_conflict(current, argument),
        };
        if replaces {
            self.0 = SmallVec::from_slice(encoded);
        }
        result
    }

    #[inline]
    fn merge_partial(&mut self, partial: &mut Values<'_>, (): &mut ()) -> Result<(), String> {
        add_encoded(self, partial.next_encoded().unwrap_or_default())
    }

    #[inline]
    fn write_partial(&self, out: &mut Writer<'_>) {
        out.value(Tuple::new(&self.0).get(0));
    }

    #[inline]
    fn write_result(&self, _: FunctionKind, out: &mut Writer<'_>) -> Result<(), String> {
        self.write_partial(out);
        Ok(())
    }
}

/// Returns whether `argument` replaces `current`, which has an incomparable type, and the conflict.
#[cold]
pub(super) fn resolve_type_conflict(
    current: Value<'_>,
    argument: Value<'_>,
) -> (bool, Result<(), String>) {
    // The result must not depend on the input order, so types are ranked. Text is ranked last.
    let rank_type = |value: Value<'_>| {
        let type_name = if value.is_number() { "double" } else { value.type_name() };
        (matches!(value, Value::Text(_)), type_name)
    };
    let replaces = rank_type(argument) < rank_type(current);
    let (retained, skipped) = if replaces { (argument, current) } else { (current, argument) };
    let reason = format!("{} cannot be compared with {}", skipped.describe(), retained.describe());
    (replaces, Err(reason))
}
