//! Converts dynamically typed values to the types of columns. No conversion rounds or truncates.

use gale_topology::spec::ColumnType;
use gale_tuple::Value;
use gale_tuple::decimal::parse_decimal;

use crate::scalars::{convert_to_integer, convert_to_micros};

/// The type of decimals that have no declared one. Spark has the same default.
const DEFAULT_DECIMAL: ColumnType =
    ColumnType::Decimal { precision: ColumnType::MAX_PRECISION, scale: 18 };

/// Returns the type for a column that starts with `values`, or `None` if all of them are null.
pub fn infer_column_type<'a>(
    values: impl Iterator<Item = Value<'a>> + Clone,
) -> Option<ColumnType> {
    let values = values.filter(|value| !value.is_null());
    let first = values.clone().next()?;
    if values.clone().all(|value| value.is_number()) {
        let has_type = |name| values.clone().any(|value| value.type_name() == name);
        let candidates = [
            (DEFAULT_DECIMAL, has_type("decimal")),
            (ColumnType::Double, has_type("double")),
            (ColumnType::Uint, has_type("uint")),
            (ColumnType::Int, true),
            (DEFAULT_DECIMAL, true),
        ];
        let fitting = candidates.into_iter().find(|&(column_type, is_candidate)| {
            is_candidate && values.clone().all(|value| fits_column(column_type, value))
        });
        return Some(fitting.map_or(ColumnType::Json, |(column_type, _)| column_type));
    }
    Some(match first {
        _ if values.clone().any(|value| value.type_name() != first.type_name()) => ColumnType::Json,
        Value::Bool(_) => ColumnType::Bool,
        Value::Time(_) => ColumnType::Timestamp,
        Value::Bytes(_) => ColumnType::Bytes,
        Value::List(_) | Value::Map(_) => ColumnType::Json,
        _ => ColumnType::String,
    })
}

/// Returns whether a column of `column_type` can hold `value` exactly.
#[inline(always)]
pub fn fits_column(column_type: ColumnType, value: Value<'_>) -> bool {
    match (column_type, value) {
        (ColumnType::String, _)
        | (ColumnType::Int, Value::Int(_))
        | (ColumnType::Double, Value::Double(_)) => true,
        _ => is_convertible(column_type, value) || value.is_null(),
    }
}

fn is_convertible(column_type: ColumnType, value: Value<'_>) -> bool {
    match column_type {
        ColumnType::String | ColumnType::Json => true,
        ColumnType::Int => convert_to_integer::<i64>(value).is_some(),
        ColumnType::Uint => convert_to_uint(value).is_some(),
        ColumnType::Double => convert_to_double(value).is_some(),
        ColumnType::Bool => convert_to_bool(value).is_some(),
        ColumnType::Timestamp => convert_to_micros(value).is_some(),
        ColumnType::Bytes => value.as_bytes().is_some(),
        ColumnType::Decimal { precision, scale } => {
            scale_to_i128(value, precision, scale).is_some()
        }
    }
}

/// Parquet stores an unsigned integer in the bits of a signed one.
#[inline]
pub(super) fn convert_to_uint(value: Value<'_>) -> Option<i64> {
    convert_to_integer(value).map(u64::cast_signed)
}

#[inline]
pub(super) fn convert_to_double(value: Value<'_>) -> Option<f64> {
    match value {
        Value::Double(number) => Some(number),
        _ => value.as_double().filter(|&number| Value::Double(number) == value),
    }
}

#[inline]
pub(super) fn convert_to_bool(value: Value<'_>) -> Option<bool> {
    if let Value::Bool(flag) = value { Some(flag) } else { None }
}

/// Returns `value` times ten to the power of `scale`, if that is an integer of `precision` digits.
pub(super) fn scale_to_i128(value: Value<'_>, precision: u8, scale: u8) -> Option<i128> {
    let scale_text = |text: &str| {
        let (integer, fraction) = text.split_once('.').unwrap_or((text, ""));
        let fraction = fraction.trim_end_matches('0');
        let shift = u32::from(scale).checked_sub(fraction.len() as u32)?;
        let mut digits = integer.bytes().chain(fraction.bytes()).filter(u8::is_ascii_digit);
        let magnitude = digits.try_fold(0_i128, |number, digit| {
            number.checked_mul(10)?.checked_add((digit - b'0').into())
        })?;
        magnitude.checked_mul(10_i128.pow(shift) * if text.starts_with('-') { -1 } else { 1 })
    };
    let unscaled = match value {
        Value::Decimal(decimal) => scale_text(decimal.as_str()),
        Value::Int(number) => i128::from(number).checked_mul(10_i128.pow(scale.into())),
        Value::Text(text) => scale_text(&parse_decimal(text.as_str())?.to_plain_string()),
        _ => scale_text(&value.to_decimal()?.to_plain_string()),
    };
    unscaled.filter(|number| number.unsigned_abs() < 10_u128.pow(precision.into()))
}
