//! Timestamps and durations.

use jiff::civil::DateTime;
use jiff::fmt::strtime::{self, BrokenDownTime};
use jiff::{SignedDuration, Timestamp};

use super::{CallResult, Function, return_value};
use crate::operators::{build_overflow_error, check_timestamp};
use crate::{ExpressionError, Result};
use gale_tuple::Value;
use gale_tuple::time::{convert_to_local, parse_rfc3339};

const MICROS_PER_SECOND: i64 = 1_000_000;

pub(super) const FUNCTIONS: &[Function] = &[
    Function("now", 0..=0, |_, _| return_value(Value::Time(gale_tuple::time::now()))),
    Function("timestamp", 1..=1, |_, args| match args[0] {
        Value::Time(_) => return_value(args[0]),
        Value::Int(seconds) => Some(check_timestamp(seconds.checked_mul(MICROS_PER_SECOND))),
        text => Some(match parse_rfc3339(text.as_str()?) {
            None => {
                Err(ExpressionError::new(format!("{} is not an RFC 3339 time", text.describe())))
            }
            micros => check_timestamp(micros),
        }),
    }),
    Function("duration", 1..=1, |_, args| match args[0] {
        Value::Duration(_) => return_value(args[0]),
        text => Some(match text.as_str()?.parse::<SignedDuration>() {
            Ok(span) => {
                span.as_micros().try_into().map(Value::Duration).map_err(|_| build_overflow_error())
            }
            Err(_) => Err(ExpressionError::new(format!(
                "{} is not a duration such as 1h30m",
                text.describe()
            ))),
        }),
    }),
    Function("formatTime", 2..=3, |scope, args| {
        let Value::Time(micros) = args[0] else { return None };
        Some(
            format_time(micros, args[1].as_str()?, get_zone_name(args.get(2))?)
                .and_then(|s| scope.alloc_text(&s)),
        )
    }),
    Function("getFullYear", 1..=2, |_, args| get_time_field(args, |t| t.year().into())),
    Function("getMonth", 1..=2, |_, args| get_time_field(args, |t| i64::from(t.month()) - 1)),
    Function("getDate", 1..=2, |_, args| get_time_field(args, |t| t.day().into())),
    Function("getDayOfMonth", 1..=2, |_, args| get_time_field(args, |t| i64::from(t.day()) - 1)),
    Function("getDayOfYear", 1..=2, |_, args| {
        get_time_field(args, |t| i64::from(t.day_of_year()) - 1)
    }),
    Function("getDayOfWeek", 1..=2, |_, args| {
        get_time_field(args, |t| t.weekday().to_sunday_zero_offset().into())
    }),
    Function("getHours", 1..=2, |_, args| {
        get_duration_in_units(args, 3600 * MICROS_PER_SECOND)
            .or_else(|| get_time_field(args, |t| t.hour().into()))
    }),
    Function("getMinutes", 1..=2, |_, args| {
        get_duration_in_units(args, 60 * MICROS_PER_SECOND)
            .or_else(|| get_time_field(args, |t| t.minute().into()))
    }),
    Function("getSeconds", 1..=2, |_, args| {
        get_duration_in_units(args, MICROS_PER_SECOND)
            .or_else(|| get_time_field(args, |t| t.second().into()))
    }),
    Function("getMilliseconds", 1..=2, |_, args| {
        get_duration_in_units(args, 1000)
            .or_else(|| get_time_field(args, |t| t.millisecond().into()))
    }),
];

pub(super) fn format_time(micros: i64, pattern: &str, zone: Option<&str>) -> Result<String> {
    let zone = gale_tuple::time::parse_zone(zone).map_err(ExpressionError::new)?;
    let text = match Timestamp::from_microsecond(micros) {
        Ok(time) => strtime::format(pattern, &time.to_zoned(zone)),
        // The last day of the year 9999.
        Err(_) => {
            let (local, offset) =
                convert_to_local(micros, &zone).ok_or_else(build_overflow_error)?;
            let mut parts = BrokenDownTime::from(local);
            parts.set_offset(Some(offset));
            parts.to_string(pattern)
        }
    };
    text.map_err(ExpressionError::new)
}

fn get_zone_name<'a>(argument: Option<&Value<'a>>) -> Option<Option<&'a str>> {
    argument.map_or(Some(None), |zone| zone.as_str().map(Some))
}

fn get_time_field<'a>(args: &[Value<'a>], get: fn(&DateTime) -> i64) -> CallResult<'a> {
    let Value::Time(micros) = args[0] else { return None };
    let zone =
        gale_tuple::time::parse_zone(get_zone_name(args.get(1))?).map_err(ExpressionError::new);
    let local =
        zone.and_then(|zone| convert_to_local(micros, &zone).ok_or_else(build_overflow_error));
    Some(local.map(|(time, _)| get(&time).into()))
}

fn get_duration_in_units<'a>(args: &[Value<'a>], unit: i64) -> CallResult<'a> {
    let [Value::Duration(micros)] = args else { return None };
    return_value(micros / unit)
}
