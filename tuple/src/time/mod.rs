//! Times, which are microseconds since the Unix epoch everywhere in Gale.
//!
//! jiff's timestamps end a day before the year 9999 does, so conversions go through civil times in UTC.

mod format;

pub use format::{TimeContext, TimeFormat};
use jiff::civil::{self, DateTime};
use jiff::fmt::temporal::{DateTimeParser, Pieces};
use jiff::tz::Offset;
pub use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

const UNIX_EPOCH: DateTime = civil::datetime(1970, 1, 1, 0, 0, 0, 0);

/// Returns the system time in microseconds since the Unix epoch.
pub fn now() -> i64 {
    Timestamp::now().as_microsecond()
}

/// Parses an IANA time zone name or a UTC offset. Returns UTC if `name` is `None`.
pub fn parse_zone(name: Option<&str>) -> Result<TimeZone, String> {
    name.map_or(Ok(TimeZone::UTC), |name| {
        let unknown =
            |_| format!("unknown time zone `{name}`; write one like Asia/Shanghai or +08:00");
        DateTimeParser::new().parse_time_zone(name).map_err(unknown)
    })
}

/// Returns the date and time in UTC, or `None` after the year 9999.
pub fn convert_to_civil(micros: i64) -> Option<DateTime> {
    UNIX_EPOCH.checked_add(SignedDuration::from_micros(micros)).ok()
}

/// Returns the date and time in `zone`, with the zone's offset at that instant.
pub fn convert_to_local(micros: i64, zone: &TimeZone) -> Option<(DateTime, Offset)> {
    let offset = zone.to_offset(Timestamp::from_microsecond(micros).unwrap_or(Timestamp::MAX));
    Some((convert_to_civil(micros.checked_add(i64::from(offset.seconds()) * 1_000_000)?)?, offset))
}

/// Converts `local` to microseconds since the Unix epoch, rounding down.
fn convert_from_local(local: DateTime, offset: Offset) -> i64 {
    local.duration_since(UNIX_EPOCH).as_nanos().div_euclid(1000) as i64
        - i64::from(offset.seconds()) * 1_000_000
}

/// Parses an RFC 3339 timestamp. Returns `None` unless `text` has a date, a time and an offset.
pub fn parse_rfc3339(text: &str) -> Option<i64> {
    let pieces = Pieces::parse(text).ok()?;
    Some(convert_from_local(pieces.date().to_datetime(pieces.time()?), pieces.to_numeric_offset()?))
}
