//! `count()`. Its partial form is the count.

use gale_topology::graph::FunctionKind;
use gale_tuple::{Value, Values, Writer};

use super::Accumulator;

#[derive(Clone, Default)]
pub(in crate::aggregate) struct Count(i64);

impl Accumulator for Count {
    type Scratch = ();

    const HAS_ARGUMENT: bool = false;

    #[inline(always)]
    fn add(&mut self, _: Value<'_>, _: &[u8]) -> Result<(), String> {
        self.0 += 1;
        Ok(())
    }

    #[inline]
    fn merge_partial(&mut self, partial: &mut Values<'_>, (): &mut ()) -> Result<(), String> {
        self.0 += partial.next().and_then(|count| count.as_int()).unwrap_or(0);
        Ok(())
    }

    #[inline]
    fn merge(&mut self, other: &Self, _: &mut Vec<u8>, (): &mut ()) -> Result<(), String> {
        self.0 += other.0;
        Ok(())
    }

    #[inline]
    fn write_partial(&self, out: &mut Writer<'_>) {
        out.value(self.0);
    }

    #[inline]
    fn write_result(&self, _: FunctionKind, out: &mut Writer<'_>) -> Result<(), String> {
        out.value(self.0);
        Ok(())
    }
}
