//! Encodes rows as the JSON parameter of a statement.

use std::fmt::Write;

use gale_spi::TaskContext;
use gale_topology::graph::WINDOW_FIELDS;
use gale_topology::spec::{Format, Kind};
use gale_tuple::Value;
use gale_tuple::time::{TimeZone, parse_zone};
use jiff::Timestamp;

use super::Column;

/// The time zone in which a component's times denote dates.
pub(super) struct DayZone {
    zone: TimeZone,
    /// The topology decodes Avro or Parquet, whose dates are midnight in UTC and belong to no zone.
    may_have_utc_dates: bool,
    /// The columns that are computed from the bounds of a window, and so are never such dates.
    pub window_columns: Vec<String>,
}

impl DayZone {
    /// See [`gale_topology::Graph::find_day_zone`].
    pub fn find(context: TaskContext<'_>) -> Option<Self> {
        let graph = &context.plan.graph;
        let mut decodes = graph.components.iter().filter_map(|component| match &component.kind {
            Kind::Parse(parse) => Some(&parse.decode),
            kind => kind.decode(),
        });
        Some(DayZone {
            zone: parse_zone(Some(graph.find_day_zone(context.component())?)).ok()?,
            may_have_utc_dates: decodes
                .any(|decode| matches!(decode.format, Format::Avro | Format::Parquet)),
            window_columns: WINDOW_FIELDS.map(String::from).into(),
        })
    }
}

/// `day_zone` is the zone in which a time becomes a date. The error is the reason to reject one of `rows`.
pub(super) fn encode_rows<'v>(
    columns: &[&Column],
    day_zone: Option<&DayZone>,
    rows: impl Iterator<Item = impl Iterator<Item = Value<'v>>>,
) -> Result<String, String> {
    let mut json = String::from("[");
    for (row_index, row) in rows.enumerate() {
        json += if row_index == 0 { "{" } else { ",{" };
        for (index, (value, column)) in row.zip(columns).enumerate() {
            let _ = write!(json, "{}\"c{index}\":", if index == 0 { "" } else { "," });
            write_value(&mut json, value, column, day_zone)?;
        }
        json += "}";
    }
    Ok(json + "]")
}

/// Writes `value` as JSON, except where the column's type would reject or misread that.
fn write_value(
    json: &mut String,
    value: Value<'_>,
    column: &Column,
    day_zone: Option<&DayZone>,
) -> Result<(), String> {
    let is_integer =
        || matches!(column.sql_type.trim_end_matches("[]"), "smallint" | "integer" | "bigint");
    // Writing to a string does not fail.
    let _ = match value {
        Value::Bytes(bytes) => {
            json.push_str(r#""\\x"#);
            bytes
                .iter()
                .try_for_each(|byte| write!(json, "{byte:02x}"))
                .and_then(|()| json.write_char('"'))
        }
        // PostgreSQL does not accept `2.0` as an integer.
        Value::Double(n) if n.fract() == 0.0 && is_integer() => write!(json, "{n:.0}"),
        Value::Decimal(decimal) if is_integer() && decimal.to_big_decimal().is_integer() => {
            json.write_str(decimal.as_str().split('.').next().unwrap_or_default())
        }
        // PostgreSQL would take the date in UTC, which at a local midnight is the day before.
        Value::Time(micros) if column.is_date => {
            let date = convert_to_date(micros, &column.name, day_zone).ok_or_else(|| {
                format!(
                    "`{}` is a date, and the day of {value} depends on the time zone; write formatTime(TIME, '%Y-%m-%d', ZONE)",
                    column.name
                )
            })?;
            write!(json, "\"{date}\"")
        }
        // JSON has bytes in Base64, which `bytea` would store without decoding.
        Value::List(list) if is_integer() || column.is_date || column.sql_type == "bytea[]" => {
            json.push('[');
            for (index, item) in list.iter().enumerate() {
                json.push_str(if index == 0 { "" } else { "," });
                write_value(json, item, column, day_zone)?;
            }
            json.write_char(']')
        }
        other => write!(json, "{other}"),
    };
    Ok(())
}

/// Without a `day_zone`, only midnight in UTC converts to a date. With one, that may be a date or an instant.
fn convert_to_date(
    micros: i64,
    column_name: &str,
    day_zone: Option<&DayZone>,
) -> Option<jiff::civil::Date> {
    let time = Timestamp::from_microsecond(micros).ok()?;
    let utc = TimeZone::UTC.to_datetime(time);
    let is_utc_midnight = utc.time() == jiff::civil::Time::midnight();
    let Some(day_zone) = day_zone else { return is_utc_midnight.then(|| utc.date()) };
    let date = day_zone.zone.to_datetime(time).date();
    let is_window_bound = day_zone.window_columns.iter().any(|name| name == column_name);
    let is_ambiguous =
        day_zone.may_have_utc_dates && !is_window_bound && is_utc_midnight && date != utc.date();
    (!is_ambiguous).then_some(date)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn midnight_in_utc_has_no_date_if_it_may_be_a_decoded_date_of_another_day() {
        for (zone, may_have_utc_dates, micros, expected) in [
            ("-05:00", false, 0, Some("1969-12-31")),
            ("-05:00", true, 0, None),
            ("-05:00", true, 1, Some("1969-12-31")),
            ("+08:00", true, 0, Some("1970-01-01")),
        ] {
            let day_zone = DayZone {
                zone: parse_zone(Some(zone)).unwrap(),
                may_have_utc_dates,
                window_columns: vec!["start".into()],
            };
            assert!(convert_to_date(micros, "start", Some(&day_zone)).is_some());
            let date = convert_to_date(micros, "day", Some(&day_zone)).map(|date| date.to_string());
            assert_eq!(date.as_deref(), expected, "{zone} {may_have_utc_dates} {micros}");
        }
    }
}
