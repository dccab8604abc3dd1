//! An exact sum from which terms can be retracted.

use std::collections::BTreeMap;

use gale_tuple::decimal::BigDecimal;
use gale_tuple::{Value, Writer};

use super::retractable::update_count;
use crate::aggregate::exact_sum::ExactSum;

/// A retracted term leaves no trace in the value, the type or the scale of the result.
#[derive(Default)]
pub(super) struct RetractableSum {
    count: i64,
    integer: i128,
    double_count: i64,
    double: ExactSum,
    decimal: Option<Box<DecimalSum>>,
}

#[derive(Default)]
struct DecimalSum {
    sum: BigDecimal,
    /// The number of terms with each scale.
    scale_counts: BTreeMap<i64, i64>,
}

impl RetractableSum {
    /// Adds the number `term` if `sign` is 1, and retracts it if `sign` is -1.
    #[inline]
    pub fn update(&mut self, term: Value<'_>, sign: i64) {
        self.count += sign;
        match term {
            Value::Double(term) => {
                self.double_count += sign;
                if sign > 0 { self.double.add(term) } else { self.double.subtract(term) }
            }
            Value::Decimal(term) => {
                let (term, decimal) = (term.to_big_decimal(), self.decimal.get_or_insert_default());
                update_count(&mut decimal.scale_counts, term.fractional_digit_count(), sign);
                decimal.sum += if sign > 0 { term } else { -term };
            }
            integer => self.integer += integer.as_whole().unwrap_or(0) * i128::from(sign),
        }
    }

    /// Writes the partial form of `sum` and `avg`.
    pub fn write_partial(&self, out: &mut Writer<'_>) {
        out.value(self.count);
        out.value((self.integer >> 64) as i64);
        out.value(Value::Uint(self.integer as u64));
        let write_doubles = |out: &mut Writer<'_>| match self.double_count {
            0 => out.value(Value::Null),
            _ => self.double.write(out),
        };
        let decimal = self.decimal.as_ref().and_then(|decimal| {
            Some(decimal.sum.with_scale(*decimal.scale_counts.keys().next_back()?))
        });
        match decimal {
            Some(decimal) => out.list(|sums| {
                write_doubles(sums);
                sums.value(&*decimal.to_plain_string());
            }),
            None => write_doubles(out),
        }
    }
}
