//! Exact decimal numbers.
//!
//! A decimal is stored as its JSON text, so it is parsed only for arithmetic and comparison. A
//! double operand is converted to the shortest decimal that round-trips: `0.1` is one tenth.

use std::num::NonZeroU64;

pub use bigdecimal::num_bigint::BigInt;
pub use bigdecimal::{BigDecimal, RoundingMode};
use bigdecimal::{ToPrimitive, Zero};

use crate::{Value, Writer};

/// A decimal has at most this many digits before its point, and as many after it. Any double fits.
pub const MAX_DIGITS: usize = 400;
/// The significant digits of a quotient that does not terminate, unless the dividend has more.
const QUOTIENT_DIGITS: u64 = 38;

/// A decimal number, stored as the text of a JSON number without an exponent.
#[derive(Clone, Copy)]
pub struct Decimal<'a>(pub(crate) &'a [u8]);

impl<'a> Decimal<'a> {
    /// Returns the text of the number, such as `-12.50`.
    pub fn as_str(&self) -> &'a str {
        str::from_utf8(self.0).unwrap_or_default()
    }

    /// Parses the number for arithmetic.
    pub fn to_big_decimal(self) -> BigDecimal {
        parse_decimal(self.as_str()).unwrap_or_default()
    }

    /// Returns the nearest double.
    pub fn to_double(self) -> f64 {
        self.as_str().parse().unwrap_or(f64::NAN)
    }
}

impl std::fmt::Debug for Decimal<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.as_str())
    }
}

fn is_in_range(number: &BigDecimal) -> bool {
    let scale = i128::from(number.fractional_digit_count());
    scale.max(i128::from(number.digits()) - scale) <= MAX_DIGITS as i128
}

/// Parses a number with an optional exponent. Returns `None` if `text` is invalid or exceeds
/// [`MAX_DIGITS`].
pub fn parse_decimal(text: &str) -> Option<BigDecimal> {
    // The library takes quadratic time, and also accepts `1_0` and `1.-5`.
    let is_valid = text.len() <= 2 * MAX_DIGITS + 2 && text.parse::<f64>().is_ok();
    is_valid.then(|| text.parse().ok()).flatten().filter(is_in_range)
}

/// Divides `dividend` by `divisor`, rounding half to even. Returns `None` if `divisor` is zero.
pub fn divide_decimals(dividend: &BigDecimal, divisor: &BigDecimal) -> Option<BigDecimal> {
    let quotient = (!divisor.is_zero()).then(|| dividend / divisor)?;
    let precision = NonZeroU64::new(QUOTIENT_DIGITS.max(dividend.digits()))?;
    Some(match quotient.digits() > precision.get() {
        true => quotient.with_precision_round(precision, RoundingMode::HalfEven),
        false => quotient,
    })
}

/// Returns the `int`, `uint` or `double` that equals `number`, if there is one.
pub fn narrow_decimal(number: &BigDecimal) -> Option<Value<'static>> {
    let integer = number.to_i128().filter(|_| number.is_integer()).and_then(Value::whole);
    integer.or_else(|| {
        let double = Value::Double(number.to_scientific_notation().parse().ok()?);
        (double.to_decimal()? == *number).then_some(double)
    })
}

impl Value<'_> {
    /// Converts a finite number to a decimal. Returns `None` for any other value.
    pub fn to_decimal(&self) -> Option<BigDecimal> {
        match *self {
            Value::Decimal(decimal) => Some(decimal.to_big_decimal()),
            // As a key, such a double is the integer that it equals exactly.
            Value::Double(n) if n.fract() == 0.0 && Value::whole(n as i128).is_some() => {
                Some((n as i128).into())
            }
            Value::Double(n) => parse_decimal(&format!("{n:e}")),
            _ => self.as_whole().map(BigDecimal::from),
        }
    }
}

impl Writer<'_> {
    /// Writes one decimal. Fails if `number` exceeds [`MAX_DIGITS`].
    pub fn decimal(&mut self, number: &BigDecimal) -> Result<(), String> {
        if !is_in_range(number) {
            return Err(format!(
                "the decimal has over {MAX_DIGITS} digits before or after its point"
            ));
        }
        // A zero with an exponent would be written as several zeros.
        let text = number.with_scale(number.fractional_digit_count().max(0)).to_plain_string();
        self.value(Value::Decimal(Decimal(text.as_bytes())));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{KeyFields, Tuple};

    fn encode_decimal(text: &str) -> Vec<u8> {
        let mut encoded = Vec::new();
        Writer::new(&mut encoded).decimal(&parse_decimal(text).unwrap()).unwrap();
        encoded
    }

    #[test]
    fn a_decimal_is_written_as_plain_json_with_its_scale() {
        for (text, expected) in [
            ("12.50", "12.50"),
            ("+.5", "0.5"),
            ("-1e3", "-1000"),
            ("0e5", "0"),
            ("007", "7"),
            ("1e-3", "0.001"),
        ] {
            assert_eq!(Tuple::new(&encode_decimal(text)).get(0).to_string(), expected);
        }
        for text in ["", "1_0", "1.-5", "NaN", "inf", "1e400", "1e-401", "1e99999999999999999999"] {
            assert_eq!(parse_decimal(text), None, "{text}");
        }
    }

    #[test]
    fn numbers_have_equal_keys_iff_they_are_equal() {
        let decimals = [
            "1",
            "1.00",
            "0.1",
            "0.10",
            "0.10000000000000001",
            "9e19",
            "90000000000000000001",
            "90000000000000000001.0",
            "9223372036854778000",
        ];
        let mut numbers: Vec<_> = decimals.map(encode_decimal).into();
        for value in [
            Value::Int(1),
            0.1.into(),
            9e19.into(),
            9.223372036854778e18.into(),
            f64::INFINITY.into(),
            f64::NAN.into(),
        ] {
            numbers.push(Vec::new());
            Writer::new(numbers.last_mut().unwrap()).value(value);
        }
        let mut equal_count = 0;
        for (a, b) in numbers.iter().flat_map(|a| numbers.iter().map(move |b| (a, b))) {
            let (x, y) = (Tuple::new(a).get(0), Tuple::new(b).get(0));
            assert_eq!(KeyFields::of_value(a) == KeyFields::of_value(b), x == y, "{x:?} and {y:?}");
            assert_eq!(x.compare(&y).unwrap(), y.compare(&x).unwrap().reverse());
            equal_count += usize::from(x == y);
        }
        assert_eq!(equal_count, numbers.len() + 2 * (3 + 3 + 1 + 1));
    }
}
