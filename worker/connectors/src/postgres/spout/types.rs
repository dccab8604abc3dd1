//! Converts values from PostgreSQL's text format. A value that no other type holds exactly stays text.

use gale_tuple::decimal::parse_decimal;
use gale_tuple::json::ObjectReader;
use gale_tuple::{Value, Writer};
use jiff::civil::DateTime;
use jiff::tz::Offset;

/// The settings that fix the text format of a session.
pub(super) const FORMAT_SETTINGS: &str = "SET DateStyle = ISO; SET TimeZone = UTC; SET IntervalStyle = postgres; \
    SET bytea_output = hex; SET extra_float_digits = 3";
/// PostgreSQL's limit on the dimensions of an array.
const MAX_DIMENSIONS: usize = 6;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum ColumnType {
    Bool,
    Int,
    Double,
    Decimal,
    Bytes,
    Time,
    Json,
    Text,
    Array(Box<ColumnType>),
}

impl ColumnType {
    /// Identifies a type by its output function, which a domain shares with its base type.
    pub fn from_output_function(function: &str, element_function: Option<&str>) -> Self {
        match (function, element_function) {
            ("boolout", _) => ColumnType::Bool,
            ("int2out" | "int4out" | "int8out" | "oidout", _) => ColumnType::Int,
            ("float4out" | "float8out", _) => ColumnType::Double,
            ("numeric_out", _) => ColumnType::Decimal,
            ("byteaout", _) => ColumnType::Bytes,
            ("timestamp_out" | "timestamptz_out", _) => ColumnType::Time,
            ("json_out" | "jsonb_out", _) => ColumnType::Json,
            ("array_out", Some(element)) => {
                ColumnType::Array(Box::new(Self::from_output_function(element, None)))
            }
            _ => ColumnType::Text,
        }
    }
}

pub(super) struct Converter {
    json_reader: ObjectReader,
    json_record: Vec<u8>,
    /// A value is encoded here first, so that a failed conversion writes nothing.
    encoded: Vec<u8>,
}

impl Converter {
    pub fn new() -> Self {
        Converter {
            json_reader: ObjectReader::new(&["v".into()], &[]),
            json_record: Vec::new(),
            encoded: Vec::new(),
        }
    }

    pub fn write_value(
        &mut self,
        column_type: &ColumnType,
        text: Option<&[u8]>,
        out: &mut Writer<'_>,
    ) {
        let Some(text) = text else { return out.value(Value::Null) };
        let mut encoded = std::mem::take(&mut self.encoded);
        encoded.clear();
        match self.convert_value(column_type, text, &mut Writer::new(&mut encoded)) {
            Some(()) => out.encoded(&encoded),
            None => out.value(Value::text_or_bytes(text)),
        }
        self.encoded = encoded;
    }

    fn convert_value(
        &mut self,
        column_type: &ColumnType,
        bytes: &[u8],
        out: &mut Writer<'_>,
    ) -> Option<()> {
        let text = || str::from_utf8(bytes).ok();
        match column_type {
            ColumnType::Text => return None,
            ColumnType::Bool => out.value(bytes == b"t"),
            ColumnType::Int => out.value(text()?.parse::<i64>().ok()?),
            ColumnType::Double => out.value(text()?.parse::<f64>().ok()?),
            ColumnType::Decimal => match text()? {
                special @ ("NaN" | "Infinity" | "-Infinity") => {
                    out.value(special.parse::<f64>().ok()?)
                }
                digits => out.decimal(&parse_decimal(digits)?).ok()?,
            },
            ColumnType::Bytes => out.bytes(|buffer| {
                for digits in bytes.strip_prefix(b"\\x")?.chunks(2) {
                    buffer.push(u8::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()?);
                }
                Some(())
            })?,
            ColumnType::Time => {
                let time: DateTime = text()?.trim_end_matches("+00").parse().ok()?;
                out.value(Value::Time(Offset::UTC.to_timestamp(time).ok()?.as_microsecond()));
            }
            ColumnType::Json => {
                self.json_record.clear();
                for part in [br#"{"v":"#, bytes, b"}"] {
                    self.json_record.extend_from_slice(part);
                }
                self.json_reader.read(&self.json_record, out).ok()?;
            }
            ColumnType::Array(element_type) => {
                let mut remaining = bytes;
                self.convert_array(element_type, &mut remaining, MAX_DIMENSIONS, out)?;
            }
        }
        Some(())
    }

    /// Converts the array that `text` starts with, and removes it from `text`.
    fn convert_array(
        &mut self,
        element_type: &ColumnType,
        text: &mut &[u8],
        max_depth: usize,
        out: &mut Writer<'_>,
    ) -> Option<()> {
        *text = text.strip_prefix(b"{")?;
        let max_depth = max_depth.checked_sub(1)?;
        let mut element = Vec::new();
        out.list(|list| {
            while *text.first()? != b'}' {
                if text.starts_with(b"{") {
                    self.convert_array(element_type, text, max_depth, list)?;
                } else {
                    let is_null = read_element(text, &mut element)?;
                    self.write_value(element_type, (!is_null).then_some(&element), list);
                }
                *text = text.strip_prefix(b",").unwrap_or(text);
            }
            *text = &text[1..];
            Some(())
        })
    }
}

/// Moves the array element that `text` starts with into `element`, and returns whether it is null.
fn read_element(text: &mut &[u8], element: &mut Vec<u8>) -> Option<bool> {
    element.clear();
    let Some(quoted) = text.strip_prefix(b"\"") else {
        element.extend_from_slice(text.split_off(..memchr::memchr2(b',', b'}', text)?)?);
        return Some(element == b"NULL");
    };
    *text = quoted;
    loop {
        match *text.split_off_first()? {
            b'"' => return Some(false),
            b'\\' => element.push(*text.split_off_first()?),
            byte => element.push(byte),
        }
    }
}

#[cfg(test)]
mod tests {
    use gale_tuple::Tuple;

    use super::*;

    /// An output function, that of an array's elements, a value, and its conversion as JSON.
    const CASES: [(&str, &str, &str, &str); 11] = [
        ("int8out", "", "-9223372036854775808", "-9223372036854775808"),
        ("numeric_out", "", "12345678901234567890.10", "12345678901234567890.10"),
        ("numeric_out", "", "NaN", r#""NaN""#),
        ("byteaout", "", r"\x00ff", r#""AP8=""#),
        ("timestamptz_out", "", "2024-05-06 07:08:09.5+00", r#""2024-05-06T07:08:09.5Z""#),
        ("timestamp_out", "", "0044-03-15 00:00:00 BC", r#""0044-03-15 00:00:00 BC""#),
        ("jsonb_out", "", r#"{"a": [1, null]}"#, r#"{"a":[1,null]}"#),
        ("array_out", "int4out", "{{1,2},{NULL,4}}", "[[1,2],[null,4]]"),
        ("array_out", "int4out", "[0:0]={1}", r#""[0:0]={1}""#),
        ("array_out", "textout", r#"{a,"NULL","\"},\\",""}"#, r#"["a","NULL","\"},\\",""]"#),
        ("array_out", "textout", "{}", "[]"),
    ];

    fn convert_text(function: &str, element_function: &str, text: &[u8]) -> Vec<u8> {
        let mut encoded = Vec::new();
        let column_type = ColumnType::from_output_function(function, Some(element_function));
        Converter::new().write_value(&column_type, Some(text), &mut Writer::new(&mut encoded));
        encoded
    }

    #[test]
    fn values_convert_exactly_or_stay_text() {
        for (function, element_function, text, expected) in CASES {
            let encoded = convert_text(function, element_function, text.as_bytes());
            assert_eq!(Tuple::new(&encoded).get(0).to_string(), expected);
        }
    }

    #[test]
    fn a_damaged_text_converts_to_one_value() {
        let samples = CASES.map(|(_, _, text, _)| text.as_bytes().to_vec());
        let mut rng = fastrand::Rng::with_seed(1);
        for (function, element_function, ..) in CASES.iter().cycle().take(20_000) {
            let encoded =
                convert_text(function, element_function, &gale_fuzz::mutate(&mut rng, &samples));
            assert_eq!(Tuple::new(&encoded).values().count(), 1);
        }
    }
}
