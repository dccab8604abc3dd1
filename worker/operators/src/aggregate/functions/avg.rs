//! `avg(x)`. Its partial form is that of `sum`, which includes the count.

use gale_topology::graph::FunctionKind;
use gale_tuple::decimal::divide_decimals;
use gale_tuple::{Value, Values, Writer};

use super::Accumulator;
use super::sum::Sum;

#[derive(Clone, Default)]
pub(in crate::aggregate) struct Avg(Sum);

impl Accumulator for Avg {
    type Scratch = ();

    #[inline(always)]
    fn accepts(argument: Value<'_>) -> bool {
        Sum::accepts(argument)
    }

    #[inline]
    fn add(&mut self, argument: Value<'_>, encoded: &[u8]) -> Result<(), String> {
        self.0.add(argument, encoded)
    }

    #[inline]
    fn merge_partial(&mut self, partial: &mut Values<'_>, scratch: &mut ()) -> Result<(), String> {
        self.0.merge_partial(partial, scratch)
    }

    #[inline]
    fn write_partial(&self, out: &mut Writer<'_>) {
        self.0.write_partial(out);
    }

    #[inline]
    fn write_result(&self, _: FunctionKind, out: &mut Writer<'_>) -> Result<(), String> {
        let count = self.0.count;
        match self.0.to_decimal().and_then(|sum| divide_decimals(&sum, &count.into())) {
            _ if count == 0 => out.value(Value::Null),
            Some(average) => out.decimal(&average)?,
            None => out.value(self.0.to_double() / count as f64),
        }
        Ok(())
    }
}
