//! Converts between Gale's values and the scalar types of binary formats.

use gale_spi::BadTuple;
use gale_tuple::decimal::{BigDecimal, BigInt, MAX_DIGITS};
use gale_tuple::time::parse_rfc3339;
use gale_tuple::{Text, Value, Writer};

pub(crate) const MICROS_PER_SECOND: i64 = 1_000_000;
pub(crate) const MICROS_PER_DAY: i64 = 86_400 * MICROS_PER_SECOND;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum TimeUnit {
    Days,
    Millis,
    Micros,
    Nanos,
}

impl TimeUnit {
    #[inline]
    pub fn convert_to_micros(self, count: i64) -> Option<i64> {
        match self {
            TimeUnit::Days => count.checked_mul(MICROS_PER_DAY),
            TimeUnit::Millis => count.checked_mul(1000),
            TimeUnit::Micros => Some(count),
            TimeUnit::Nanos => Some(count.div_euclid(1000)),
        }
    }

    pub fn convert_from_micros(self, micros: i64) -> Option<i64> {
        match self {
            TimeUnit::Days => Some(micros.div_euclid(MICROS_PER_DAY)),
            TimeUnit::Millis => Some(micros.div_euclid(1000)),
            TimeUnit::Micros => Some(micros),
            TimeUnit::Nanos => micros.checked_mul(1000),
        }
    }
}

#[inline(always)]
pub(crate) fn check_utf8(bytes: &[u8]) -> Result<Value<'_>, BadTuple> {
    Text::from_utf8(bytes).map(Value::Text).ok_or_else(|| "a string is not UTF-8".into())
}

/// Writes the decimal whose unscaled value is `bytes`, in big-endian two's complement.
pub(crate) fn write_unscaled_decimal(
    bytes: &[u8],
    scale: i64,
    row: &mut Writer<'_>,
) -> Result<(), BadTuple> {
    // Counting the digits of a huge number would take quadratic time.
    if bytes.len() > 2 * MAX_DIGITS || scale.unsigned_abs() > MAX_DIGITS as u64 {
        return Err(format!("a decimal has over {MAX_DIGITS} digits").into());
    }
    Ok(row.decimal(&BigDecimal::new(BigInt::from_signed_bytes_be(bytes), scale))?)
}

/// Returns the unscaled value of `number` at `scale`, in big-endian two's complement, or `None` if
/// that would round it or need more than `precision` digits.
pub(crate) fn convert_to_unscaled(
    number: &BigDecimal,
    scale: i64,
    precision: u64,
) -> Option<Vec<u8>> {
    let scaled = number.with_scale(scale);
    (scaled == *number && scaled.digits() <= precision)
        .then(|| scaled.into_bigint_and_scale().0.to_signed_bytes_be())
}

/// Writes a UUID as text.
pub(crate) fn write_uuid(bytes: &[u8; 16], row: &mut Writer<'_>) {
    let mut text = [b'-'; 36];
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    for (index, digit) in (0..36).filter(|index| ![8, 13, 18, 23].contains(index)).zip(digits) {
        text[index] = b"0123456789abcdef"[usize::from(digit)];
    }
    row.value(Value::text_or_bytes(&text));
}

pub(crate) fn parse_uuid(text: &str) -> Option<[u8; 16]> {
    let digits = text.replace('-', "");
    let is_valid = digits.len() == 32 && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
    u128::from_str_radix(&digits, 16).ok().filter(|_| is_valid).map(u128::to_be_bytes)
}

/// Returns a number without a fraction as an integer, if `T` can represent it.
#[inline(always)]
pub(crate) fn convert_to_integer<T: TryFrom<i128>>(value: Value<'_>) -> Option<T> {
    value.as_whole().or_else(|| convert_fractional_to_integer(value))?.try_into().ok()
}

#[cold]
fn convert_fractional_to_integer(value: Value<'_>) -> Option<i128> {
    let number = value.to_decimal().filter(BigDecimal::is_integer)?;
    number.with_scale(0).to_plain_string().parse().ok()
}

/// Returns the nearest `f32`, unless the number is beyond its range.
pub(crate) fn convert_to_float(value: Value<'_>) -> Option<f32> {
    let number = value.as_double()?;
    Some(number as f32).filter(|float| float.is_finite() == number.is_finite())
}

/// Returns a timestamp or RFC 3339 text as microseconds since the Unix epoch.
pub(crate) fn convert_to_micros(value: Value<'_>) -> Option<i64> {
    value.as_time().or_else(|| parse_rfc3339(value.as_str()?))
}

/// Returns a string unchanged, and a timestamp or a decimal as its text.
pub(crate) fn convert_to_text(value: Value<'_>) -> Option<std::borrow::Cow<'_, [u8]>> {
    match value {
        Value::Text(text) => Some(text.as_bytes().into()),
        Value::Time(_) | Value::Decimal(_) => {
            Some(value.to_string().trim_matches('"').as_bytes().to_vec().into())
        }
        _ => None,
    }
}
