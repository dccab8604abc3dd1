//! `sum(x)`.
//!
//! Integers, doubles and decimals are summed separately and exactly, so the result does not depend on the
//! input order. The partial form is the count, the high and low 64 bits of the integer sum, and the
//! [`ExactSum`] of doubles or null. With any decimal, the last value is a list of that and the decimal sum as text.

use gale_topology::graph::FunctionKind;
use gale_tuple::decimal::BigDecimal;
use gale_tuple::{Value, Values, Writer};

use super::Accumulator;
use crate::aggregate::exact_sum::ExactSum;

#[derive(Clone, Default)]
pub(in crate::aggregate) struct Sum {
    pub(super) count: i64,
    /// A sum of 64-bit integers cannot overflow this.
    integer: i128,
    fractional: FractionalSums,
}

/// The sums of the arguments that are not integers. As an enum, they take no more space than one of them.
#[derive(Clone)]
enum FractionalSums {
    Doubles(Option<ExactSum>),
    DoublesAndDecimals(Box<(Option<ExactSum>, BigDecimal)>),
}

impl Default for FractionalSums {
    fn default() -> Self {
        FractionalSums::Doubles(None)
    }
}

impl FractionalSums {
    #[inline]
    fn get_sums(&self) -> (Option<&ExactSum>, Option<&BigDecimal>) {
        match self {
            Self::Doubles(doubles) => (doubles.as_ref(), None),
            Self::DoublesAndDecimals(sums) => (sums.0.as_ref(), Some(&sums.1)),
        }
    }

    #[inline]
    fn get_or_create_doubles(&mut self) -> &mut ExactSum {
        match self {
            Self::Doubles(doubles) => doubles.get_or_insert_default(),
            Self::DoublesAndDecimals(sums) => sums.0.get_or_insert_default(),
        }
    }

    #[inline]
    fn merge_doubles(&mut self, written: Value<'_>) {
        if !written.is_null() {
            self.get_or_create_doubles().merge_written(written);
        }
    }

    fn add_decimal(&mut self, decimal: BigDecimal) {
        match self {
            Self::Doubles(doubles) => {
                *self = Self::DoublesAndDecimals(Box::new((
                    doubles.take(),
                    BigDecimal::default() + decimal,
                )))
            }
            Self::DoublesAndDecimals(sums) => sums.1 += decimal,
        }
    }
}

impl Sum {
    /// Returns `None` if no argument was a decimal, or the sum of doubles is not finite.
    #[inline]
    pub(super) fn to_decimal(&self) -> Option<BigDecimal> {
        let (doubles, decimals) = self.fractional.get_sums();
        Some(
            decimals?
                + self.integer
                + Value::Double(doubles.map_or(0.0, ExactSum::to_double)).to_decimal()?,
        )
    }

    pub(super) fn to_double(&self) -> f64 {
        let integer = self.integer as f64;
        match self.fractional.get_sums().0 {
            None => integer,
            Some(doubles) if self.integer == 0 => doubles.to_double(),
            // JSON prints some doubles as integers, and their sum must still be rounded only once.
            Some(doubles) => {
                let mut sum = doubles.clone();
                sum.add(integer);
                sum.add(self.integer.wrapping_sub(integer as i128) as f64);
                sum.to_double()
            }
        }
    }
}

impl Accumulator for Sum {
    type Scratch = ();

    #[inline(always)]
    fn accepts(argument: Value<'_>) -> bool {
        argument.is_number()
    }

    #[inline]
    fn add(&mut self, argument: Value<'_>, _: &[u8]) -> Result<(), String> {
        self.count += 1;
        match argument {
            Value::Double(double) => self.fractional.get_or_create_doubles().add(double),
            Value::Decimal(decimal) => self.fractional.add_decimal(decimal.to_big_decimal()),
            integer => self.integer = self.integer.wrapping_add(integer.as_whole().unwrap_or(0)),
        }
        Ok(())
    }

    #[inline]
    fn merge_partial(&mut self, partial: &mut Values<'_>, (): &mut ()) -> Result<(), String> {
        let [count, high, low] =
            [(); 3].map(|()| partial.next().and_then(|value| value.as_whole()).unwrap_or(0));
        self.count += count as i64;
        self.integer = self.integer.wrapping_add(high << 64 | low);
        match partial.next() {
            Some(Value::List(sums)) => {
                let sums = sums.as_tuple();
                self.fractional.merge_doubles(sums.get(0));
                let decimal = sums.get(1).as_str().and_then(|text| text.parse::<BigDecimal>().ok());
                self.fractional.add_decimal(decimal.unwrap_or_default());
            }
            doubles => self.fractional.merge_doubles(doubles.unwrap_or(Value::Null)),
        }
        Ok(())
    }

    #[inline]
    fn write_partial(&self, out: &mut Writer<'_>) {
        out.value(self.count);
        out.value((self.integer >> 64) as i64);
        out.value(Value::Uint(self.integer as u64));
        let (doubles, decimals) = self.fractional.get_sums();
        let write_doubles = |out: &mut Writer<'_>| match doubles {
            Some(doubles) => doubles.write(out),
            None => out.value(Value::Null),
        };
        match decimals {
            // It is written as text, since a partial sum may exceed the range of a decimal value.
            Some(decimal) => out.list(|sums| {
                write_doubles(sums);
                sums.value(&*decimal.to_plain_string());
            }),
            None => write_doubles(out),
        }
    }

    #[inline]
    fn write_result(&self, _: FunctionKind, out: &mut Writer<'_>) -> Result<(), String> {
        match (self.to_decimal(), Value::whole(self.integer)) {
            _ if self.count == 0 => out.value(Value::Null),
            (Some(sum), _) => out.decimal(&sum)?,
            _ if self.fractional.get_sums().0.is_some() => out.value(self.to_double()),
            (None, Some(integer)) => out.value(integer),
            (None, None) => out.decimal(&self.integer.into())?,
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use gale_tuple::Tuple;

    use super::*;

    #[test]
    fn stored_double_is_continued_exactly() {
        let mut stored = Vec::new();
        for value in [2.into(), 0.into(), Value::Uint(1), 1e16.into()] {
            Writer::new(&mut stored).value(value);
        }
        let mut sum = Sum::default();
        sum.merge_partial(&mut Values::new(&stored), &mut ()).unwrap();
        [0.5, -1e16].into_iter().for_each(|term| sum.add(term.into(), &[]).unwrap());
        let mut result = Vec::new();
        sum.write_result(FunctionKind::Sum, &mut Writer::new(&mut result)).unwrap();
        assert_eq!(Tuple::new(&result).get(0), Value::Double(1.5));
    }

    #[test]
    fn accumulator_has_48_bytes() {
        assert_eq!(size_of::<Sum>(), 48);
    }
}
