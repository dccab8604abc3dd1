//! Event time and windows.

use gale_tuple::time::TimeFormat;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Duration, WindowLength};

/// The settings by which a spout assigns event time.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EventTime {
    /// The field that contains the record's timestamp, or a path into one, such as `meta.time`.
    pub field: String,
    /// The timestamp format: a strftime pattern, `unix`, `unixMillis`, `unixMicros` or `unixNanos`.
    /// Defaults to RFC 3339.
    pub format: Option<String>,
    /// The time zone of timestamps that have none. Defaults to UTC.
    pub time_zone: Option<String>,
    /// For a pattern without a year: the year of each file's first record. By default, a timestamp
    /// is the latest one before the file's modification time.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1900, max = 9999))]
    pub year: Option<i32>,
    /// The maximum duration by which a record may be behind the latest one of its file or
    /// partition. By default, a bounded input may be in any order, and an unbounded one gets 5s.
    pub lag: Option<Duration>,
    /// A file or partition that is caught up and has had no record for this long is idle, and no
    /// longer limits the watermark. Defaults to 1m.
    pub idle_after: Option<Duration>,
    /// Advances the watermark with the system clock while all input is idle. Otherwise it does not
    /// advance.
    #[serde(default)]
    pub advance_when_idle: bool,
    /// A record whose timestamp is further than this ahead of the system clock is a bad tuple.
    /// Defaults to 1h.
    pub max_ahead: Option<Duration>,
}

impl EventTime {
    /// Compiles `format` and `time_zone` to a timestamp parser.
    pub fn parse_format(&self) -> Result<TimeFormat, String> {
        TimeFormat::new(self.format.as_deref(), self.time_zone.as_deref())
    }

    /// Returns the slot in `fields` that contains the timestamp, and the path within that field if
    /// it is nested.
    pub fn find_field(&self, fields: &[String]) -> Option<(usize, Option<&str>)> {
        let find_slot = |name: &str| fields.iter().position(|field| field == name);
        let find_parent =
            |(dot, _)| Some((find_slot(&self.field[..dot])?, Some(&self.field[dot + 1..])));
        find_slot(&self.field)
            .map(|slot| (slot, None))
            .or_else(|| self.field.rmatch_indices('.').find_map(find_parent))
    }

    /// Returns whether a record's timestamp or its lateness depends on the preceding records.
    pub fn depends_on_order(&self) -> bool {
        self.lag.is_some()
            || self.year.is_some()
            || self.parse_format().is_ok_and(|format| format.repeats_hours())
    }
}

/// The settings of a time, count or session window.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Window {
    /// The length of each window: a duration, or a count such as `100 tuples`.
    pub length: Option<WindowLength>,
    /// The distance between the starts of consecutive windows, in the same unit. Defaults to
    /// `length`.
    pub slide: Option<WindowLength>,
    /// The time zone in which time windows are aligned to the Unix epoch. Defaults to UTC.
    pub time_zone: Option<String>,
    /// Instead of `length`: a key's window is a session, which ends after this long without a
    /// tuple.
    pub gap: Option<Duration>,
}

/// The resolved kind of a [`Window`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WindowKind<'a> {
    /// Tumbling or sliding windows of time.
    Time {
        /// The length and the slide, in microseconds.
        extent: WindowExtent,
        /// The time zone in which the windows are aligned, or `None` for UTC.
        zone: Option<&'a str>,
    },
    /// Tumbling or sliding windows of a number of tuples.
    Count(WindowExtent),
    /// Session windows, which each key has separately.
    Session {
        /// The inactivity after which a session ends.
        gap: Duration,
    },
}

/// The length and the slide of a window, in microseconds or in tuples.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WindowExtent {
    /// The length of each window.
    pub length: i64,
    /// The distance between the starts of consecutive windows.
    pub slide: i64,
}

impl WindowExtent {
    /// Returns the length of a pane: the largest interval of which every window is an integer
    /// multiple.
    pub fn get_pane_length(self) -> i64 {
        gcd(self.length, self.slide)
    }
}

impl Window {
    /// Resolves the settings to a kind of window. Fails if they are inconsistent.
    pub fn resolve_kind(&self) -> Result<WindowKind<'_>, &'static str> {
        let zone = self.time_zone.as_deref();
        match (self.length, self.slide.or(self.length), self.gap) {
            (None, None, Some(gap)) if zone.is_none() => Ok(WindowKind::Session { gap }),
            (_, _, Some(_)) => Err("`gap` cannot be combined with `length`, `slide` or `timeZone`"),
            (Some(WindowLength::Time(length)), Some(WindowLength::Time(slide)), _) => {
                let extent = WindowExtent { length: length.as_micros(), slide: slide.as_micros() };
                Ok(WindowKind::Time { extent, zone })
            }
            (Some(WindowLength::Tuples(length)), Some(WindowLength::Tuples(slide)), _)
                if zone.is_none() =>
            {
                Ok(WindowKind::Count(WindowExtent { length: length.into(), slide: slide.into() }))
            }
            (Some(WindowLength::Tuples(_)), Some(WindowLength::Tuples(_)), _) => {
                Err("`timeZone` is valid only if `length` is a duration")
            }
            (Some(_), ..) => Err("`length` and `slide` must both be durations, or both tuples"),
            (None, ..) => Err("set `length`, or `gap` for a session window"),
        }
    }

    /// Returns whether this is a time window, so that all keys have the same windows.
    pub fn is_time_based(&self) -> bool {
        matches!(self.resolve_kind(), Ok(WindowKind::Time { .. }))
    }

    /// Returns the watermark step of the window. See [`super::Kind::get_watermark_step`].
    pub fn get_watermark_step(&self) -> Option<i64> {
        const ZONE_STEP: i64 = 15 * 60_000_000;
        match self.resolve_kind().ok()? {
            WindowKind::Time { extent, zone } => {
                Some(gcd(extent.get_pane_length(), zone.map_or(0, |_| ZONE_STEP)))
            }
            WindowKind::Session { gap } => Some(gap.get_watermark_step()),
            WindowKind::Count(_) => None,
        }
    }
}

/// Formats the window for a state signature, so the text is part of the stored format.
impl std::fmt::Display for Window {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Some(length) = self.length else { return f.write_str("sessions") };
        write!(f, "{length} every {}", self.slide.unwrap_or(length))?;
        match length {
            WindowLength::Time(_) => {
                write!(f, " in {}", self.time_zone.as_deref().unwrap_or("UTC"))
            }
            WindowLength::Tuples(_) => Ok(()),
        }
    }
}

impl Duration {
    /// Returns the watermark step, in microseconds, for a timer that fires this long after an
    /// arbitrary instant: a power of ten of at most a tenth of the duration, from 1ms to 1s.
    pub fn get_watermark_step(self) -> i64 {
        10_i64.pow((self.as_micros() / 10).ilog10()).clamp(1000, 1_000_000)
    }

    /// Returns the interval at which a `ttl` of this duration is enforced, in microseconds.
    pub fn get_ttl_check_interval(self) -> i64 {
        (self.as_micros() / 10_000).max(1) * 1000
    }
}

/// Returns the greatest common divisor of `a` and `b`.
pub fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { gcd(b, a % b) }
}
