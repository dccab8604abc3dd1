//! Quantities that are written as an integer and a unit.

use std::borrow::Cow;
use std::fmt;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// The units of a quantity, largest first, and a description of its syntax for error messages.
struct UnitSystem {
    units: &'static [(&'static str, u64)],
    description: &'static str,
}

const MILLISECONDS: UnitSystem = UnitSystem {
    units: &[("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)],
    description: "a duration; write one like 500ms, 2s, 10m, 1h or 1d",
};

const BYTES: UnitSystem = UnitSystem {
    units: &[("Ti", 1 << 40), ("Gi", 1 << 30), ("Mi", 1 << 20), ("Ki", 1 << 10)],
    description: "a size; write one like 512Ki, 100Mi, 10Gi or 1Ti",
};

const TUPLES: UnitSystem = UnitSystem {
    units: &[(" tuples", 1), (" tuple", 1)],
    description: "a length; write one like 10m, 1h or 100 tuples",
};

impl UnitSystem {
    /// Parses the syntax of the schema's pattern. Six digits cannot overflow.
    fn parse(&self, text: &str) -> Result<u64, String> {
        let scaled = self.units.iter().find_map(|(unit, size)| {
            let digits = text.strip_suffix(unit)?;
            let is_valid = digits.len() <= 6 && digits.starts_with(|c| ('1'..='9').contains(&c));
            Some(digits.parse::<u64>().ok().filter(|_| is_valid)? * size)
        });
        scaled.ok_or_else(|| format!("`{text}` is not {}", self.description))
    }

    fn format_value(&self, value: u64, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let exact = self.units.iter().find(|(_, size)| value.is_multiple_of(*size));
        let (unit, size) = exact.unwrap_or(&("", 1));
        write!(f, "{}{unit}", value / size)
    }
}

fn build_schema(systems: &[UnitSystem]) -> Schema {
    let units: Vec<_> =
        systems.iter().flat_map(|system| system.units).map(|(unit, _)| *unit).collect();
    json_schema!({"type": "string", "pattern": format!("^[1-9][0-9]{{0,5}}({})$", units.join("|"))})
}

/// Validates `text` if `pattern` is the schema pattern of one of this module's types.
pub(crate) fn check_pattern(pattern: &serde_json::Value, text: &str) -> Result<(), String> {
    let all: [&[UnitSystem]; 3] = [&[MILLISECONDS], &[BYTES], &[MILLISECONDS, TUPLES]];
    let systems =
        all.into_iter().find(|systems| build_schema(systems).get("pattern") == Some(pattern));
    let attempts = systems.into_iter().flatten().map(|system| system.parse(text).map(drop));
    attempts.reduce(Result::or).unwrap_or(Ok(()))
}

/// A window's length or slide.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub enum WindowLength {
    /// A duration.
    Time(Duration),
    /// A number of tuples.
    Tuples(u32),
}

/// A duration, written as `500ms`, `2s`, `10m`, `1h` or `1d`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct Duration(pub std::time::Duration);

/// A number of bytes, written as `512Ki`, `100Mi`, `10Gi` or `1Ti`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct Size(pub u64);

impl Duration {
    /// Returns the duration in microseconds. The maximum of 999,999 days fits in an `i64`.
    pub fn as_micros(self) -> i64 {
        self.0.as_micros() as i64
    }
}

impl TryFrom<String> for Duration {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        MILLISECONDS.parse(&text).map(std::time::Duration::from_millis).map(Duration)
    }
}

impl TryFrom<String> for Size {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        BYTES.parse(&text).map(Size)
    }
}

impl fmt::Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        MILLISECONDS.format_value(self.0.as_millis() as u64, f)
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        BYTES.format_value(self.0, f)
    }
}

impl From<Duration> for String {
    fn from(duration: Duration) -> String {
        duration.to_string()
    }
}

impl From<Size> for String {
    fn from(size: Size) -> String {
        size.to_string()
    }
}

impl JsonSchema for Duration {
    fn schema_name() -> Cow<'static, str> {
        "Duration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        build_schema(&[MILLISECONDS])
    }
}

impl JsonSchema for Size {
    fn schema_name() -> Cow<'static, str> {
        "Size".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        build_schema(&[BYTES])
    }
}

impl TryFrom<String> for WindowLength {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let tuples = TUPLES.parse(&text).map(|count| WindowLength::Tuples(count as u32));
        text.try_into().map(WindowLength::Time).or(tuples)
    }
}

impl fmt::Display for WindowLength {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            WindowLength::Time(duration) => duration.fmt(f),
            WindowLength::Tuples(count) => TUPLES.format_value((*count).into(), f),
        }
    }
}

impl From<WindowLength> for String {
    fn from(span: WindowLength) -> String {
        span.to_string()
    }
}

impl JsonSchema for WindowLength {
    fn schema_name() -> Cow<'static, str> {
        "Span".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        build_schema(&[MILLISECONDS, TUPLES])
    }
}

/// Parses a Kubernetes quantity, such as `500m`, `64Mi` or `1e3`.
pub fn parse_quantity(Quantity(text): &Quantity) -> Option<f64> {
    let decimal = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]
        .into_iter()
        .zip(-3..)
        .map(|(unit, power)| (unit, 1000_f64.powi(power)));
    let binary = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]
        .into_iter()
        .zip(1..)
        .map(|(unit, power)| (unit, 1024_f64.powi(power)));
    let scaled = decimal
        .chain(binary)
        .find_map(|(unit, size)| Some(text.strip_suffix(unit)?.parse::<f64>().ok()? * size));
    scaled.filter(|value| value.is_finite() && *value >= 0.0)
}
