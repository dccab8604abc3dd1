//! The `format` function, as in `'%s took %.1f ms'.format([url, millis])`.

use super::{CallResult, convert, return_error};
use crate::scope::Scope;
use gale_tuple::Value;
use gale_tuple::decimal::RoundingMode;

const MAX_PRECISION: usize = 100;

pub(super) fn format_string<'a>(scope: &Scope<'a>, args: &[Value<'a>]) -> CallResult<'a> {
    let (mut pattern, Value::List(values)) = (args[0].as_str()?, args[1]) else { return None };
    let mut values = values.iter();
    let mut text = String::new();
    while let Some((before, clause)) = pattern.split_once('%') {
        text.push_str(before);
        let Some(end) = clause.find(|c: char| c != '.' && !c.is_ascii_digit()) else {
            return return_error("the pattern ends inside a % clause");
        };
        let (precision, rest) = clause.split_at(end);
        let verb = rest.chars().next()?;
        pattern = &rest[verb.len_utf8()..];
        if verb == '%' {
            text.push('%');
            continue;
        }
        let digits = match precision.strip_prefix('.').map(str::parse) {
            None if precision.is_empty() => 6,
            Some(Ok(digits @ ..=MAX_PRECISION)) => digits,
            _ => return return_error(format!("`%{precision}{verb}` has no valid precision")),
        };
        let Some(value) = values.next() else {
            return return_error("the pattern has more clauses than there are values");
        };
        match format_value(scope, verb, digits, value) {
            Some(formatted) => text.push_str(&formatted),
            None => return return_error(format!("`%{verb}` cannot format {}", value.describe())),
        }
    }
    text.push_str(pattern);
    Some(scope.alloc_text(&text))
}

fn format_value<'a>(
    scope: &Scope<'a>,
    verb: char,
    digits: usize,
    value: Value<'a>,
) -> Option<String> {
    let format_default = |value| format_value(scope, 's', digits, value);
    let format_signed = |digits: fn(u128) -> String| {
        let n = value.as_whole()?;
        Some(format!("{}{}", if n < 0 { "-" } else { "" }, digits(n.unsigned_abs())))
    };
    let format_hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    match (verb, value) {
        ('s', Value::Null) => Some("null".into()),
        ('s', Value::List(list)) => Some(format!(
            "[{}]",
            list.iter().map(format_default).collect::<Option<Vec<_>>>()?.join(", ")
        )),
        ('s', Value::Map(map)) => {
            let mut entries: Vec<_> = map
                .iter()
                .map(|(key, value)| format_default(key).zip(format_default(value)))
                .collect::<Option<_>>()?;
            entries.sort_unstable();
            let entries: Vec<_> =
                entries.iter().map(|(key, value)| format!("{key}: {value}")).collect();
            Some(format!("{{{}}}", entries.join(", ")))
        }
        ('s', _) => Some(convert::convert_to_string(scope, value)?.ok()?.as_str()?.into()),
        ('d', _) => value.as_double().and(format_default(value)),
        ('f' | 'e', Value::Double(n)) if !n.is_finite() => format_default(value),
        ('f', Value::Decimal(decimal)) => Some(
            decimal
                .to_big_decimal()
                .with_scale_round(digits as i64, RoundingMode::HalfEven)
                .to_plain_string(),
        ),
        ('f', _) => Some(format!("{:.digits$}", value.as_double()?)),
        ('e', _) => {
            let formatted = format!("{:.digits$e}", value.as_double()?);
            let (mantissa, exponent) = formatted.split_once('e')?;
            Some(format!("{mantissa}e{:+03}", exponent.parse::<i32>().ok()?))
        }
        ('b', Value::Bool(b)) => Some(u8::from(b).to_string()),
        ('b', _) => format_signed(|n| format!("{n:b}")),
        ('o', _) => format_signed(|n| format!("{n:o}")),
        ('x', Value::Text(text)) => Some(format_hex(text.as_bytes())),
        ('x', Value::Bytes(bytes)) => Some(format_hex(bytes)),
        ('x', _) => format_signed(|n| format!("{n:x}")),
        ('X', _) => Some(format_value(scope, 'x', digits, value)?.to_uppercase()),
        _ => None,
    }
}
