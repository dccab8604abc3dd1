//! Conversions between types.

use super::{CallResult, Function, return_error, return_value};
use crate::scope::Scope;
use gale_tuple::Value;
use gale_tuple::decimal::{MAX_DIGITS, RoundingMode, parse_decimal};

pub(super) const FUNCTIONS: &[Function] = &[
    Function("dyn", 1..=1, |_, args| return_value(args[0])),
    // Null stands for CEL's empty optional.
    Function("hasValue", 1..=1, |_, args| return_value(!args[0].is_null())),
    Function("orValue", 2..=2, |_, args| return_value(args[usize::from(args[0].is_null())])),
    Function("value", 1..=1, |_, args| (!args[0].is_null()).then_some(Ok(args[0]))),
    Function("int", 1..=1, |_, args| {
        check_conversion(
            args[0],
            "int",
            convert_to_integer(args[0])?.and_then(|n| n.try_into().ok()).map(Value::Int),
        )
    }),
    Function("uint", 1..=1, |_, args| {
        check_conversion(
            args[0],
            "uint",
            convert_to_integer(args[0])?.and_then(|n| n.try_into().ok()).map(Value::Uint),
        )
    }),
    Function("double", 1..=1, |_, args| match args[0].as_str() {
        Some(text) => check_conversion(args[0], "double", text.parse().ok().map(Value::Double)),
        None => return_value(args[0].as_double()?),
    }),
    Function("decimal", 1..=2, convert_to_decimal),
    Function("bool", 1..=1, |_, args| match (args[0], args[0].as_str()) {
        (Value::Bool(_), _) => return_value(args[0]),
        (_, Some("1" | "t" | "T" | "true" | "True" | "TRUE")) => return_value(true),
        (_, Some("0" | "f" | "F" | "false" | "False" | "FALSE")) => return_value(false),
        _ => check_conversion(args[0], "bool", None),
    }),
    Function("bytes", 1..=1, |_, args| match args[0] {
        Value::Bytes(_) => return_value(args[0]),
        Value::Text(text) => return_value(Value::Bytes(text.as_bytes())),
        _ => None,
    }),
    Function("string", 1..=1, |scope, args| convert_to_string(scope, args[0])),
];

/// A second argument is the number of digits after the point, to which it rounds half away from zero.
fn convert_to_decimal<'a>(scope: &Scope<'a>, args: &[Value<'a>]) -> CallResult<'a> {
    let Some(number) = args[0].to_decimal().or_else(|| parse_decimal(args[0].as_str()?)) else {
        return check_conversion(args[0], "decimal", None);
    };
    let Some(scale) = args.get(1) else { return Some(scope.alloc_decimal(&number)) };
    match scale.as_int()? {
        scale if scale.unsigned_abs() <= MAX_DIGITS as u64 => {
            Some(scope.alloc_decimal(&number.with_scale_round(scale, RoundingMode::HalfUp)))
        }
        scale => return_error(format!("a decimal cannot have the scale {scale}")),
    }
}

fn check_conversion<'a>(
    source: Value<'_>,
    type_name: &str,
    result: Option<Value<'a>>,
) -> CallResult<'a> {
    result.map_or_else(
        || return_error(format!("cannot convert {} to {type_name}", source.describe())),
        return_value,
    )
}

/// The outer `None` is for a type that never converts; the inner, for a value that does not.
fn convert_to_integer(value: Value<'_>) -> Option<Option<i128>> {
    Some(match value {
        Value::Double(n) => n.is_finite().then_some(n as i128),
        Value::Decimal(decimal) => decimal.as_str().split('.').next()?.parse().ok(),
        Value::Text(text) => text.as_str().parse().ok(),
        Value::Time(micros) => Some(micros.div_euclid(1_000_000).into()),
        _ => Some(value.as_whole()?),
    })
}

pub(super) fn convert_to_string<'a>(scope: &Scope<'a>, value: Value<'a>) -> CallResult<'a> {
    match value {
        Value::Text(_) => return_value(value),
        Value::Bytes(bytes) => {
            check_conversion(value, "string", str::from_utf8(bytes).ok().map(Value::from))
        }
        Value::Double(n) if n.is_finite() => Some(scope.alloc_text(&n.to_string())),
        Value::Null | Value::List(_) | Value::Map(_) => None,
        _ => Some(scope.alloc_text(value.to_string().trim_matches('"'))),
    }
}
