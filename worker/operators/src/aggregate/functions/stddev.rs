//! `stddev(x)`. Its partial form is the count, and the exact sums of the values and of their squares.

use gale_topology::graph::FunctionKind;
use gale_tuple::{Value, Values, Writer};

use super::Accumulator;
use crate::aggregate::exact_sum::ExactSum;

#[derive(Clone, Default)]
pub(in crate::aggregate) struct Stddev {
    count: i64,
    sum: ExactSum,
    squares: ExactSum,
}

impl Accumulator for Stddev {
    type Scratch = ();

    #[inline(always)]
    fn accepts(argument: Value<'_>) -> bool {
        argument.is_number()
    }

    #[inline]
    fn add(&mut self, argument: Value<'_>, _: &[u8]) -> Result<(), String> {
        let value = argument.as_double().unwrap_or(f64::NAN);
        self.count += 1;
        self.sum.add(value);
        self.squares.add_square(value);
        Ok(())
    }

    fn merge_partial(&mut self, partial: &mut Values<'_>, (): &mut ()) -> Result<(), String> {
        let [count, sum, squares] = [(); 3].map(|()| partial.next().unwrap_or(Value::Null));
        self.count += count.as_int().unwrap_or(0);
        self.sum.merge_written(sum);
        self.squares.merge_written(squares);
        Ok(())
    }

    fn merge(&mut self, other: &Self, _: &mut Vec<u8>, (): &mut ()) -> Result<(), String> {
        self.count += other.count;
        self.sum.merge(&other.sum);
        self.squares.merge(&other.squares);
        Ok(())
    }

    fn write_partial(&self, out: &mut Writer<'_>) {
        out.value(self.count);
        self.sum.write(out);
        self.squares.write(out);
    }

    fn write_result(&self, _: FunctionKind, out: &mut Writer<'_>) -> Result<(), String> {
        match self.count {
            ..2 => out.value(Value::Null),
            count => out.value(ExactSum::compute_stddev(count, &self.sum, &self.squares)),
        }
        Ok(())
    }
}
