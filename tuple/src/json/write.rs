//! Encodes values as JSON. A value whose type JSON lacks is encoded as a string.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

use crate::{Tuple, Value};

/// A tuple with its field names, which serializes as a JSON object.
pub struct Object<'a> {
    /// The field names, one for each value.
    pub names: &'a [String],
    /// The field values.
    pub tuple: Tuple<'a>,
}

impl Object<'_> {
    /// Appends the object to `buffer` as JSON.
    pub fn write_to(&self, buffer: &mut Vec<u8>) {
        // Neither a `Vec` nor these `Serialize` implementations can fail.
        let _ = serde_json::to_writer(buffer, self);
    }

    /// Appends the object to `buffer` as JSON, followed by a newline.
    pub fn write_line(&self, buffer: &mut Vec<u8>) {
        self.write_to(buffer);
        buffer.push(b'\n');
    }
}

impl Serialize for Object<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.names.iter().zip(self.tuple.values()))
    }
}

impl Serialize for Value<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match *self {
            Value::Null => serializer.serialize_unit(),
            Value::Bool(b) => serializer.serialize_bool(b),
            Value::Int(n) => serializer.serialize_i64(n),
            Value::Uint(n) => serializer.serialize_u64(n),
            Value::Double(n) if n.is_nan() => serializer.serialize_str("NaN"),
            Value::Double(f64::INFINITY) => serializer.serialize_str("Infinity"),
            Value::Double(f64::NEG_INFINITY) => serializer.serialize_str("-Infinity"),
            // An id beyond 64 bits that ends in zeros is a double as a key, and must not get an exponent.
            // JavaScript has the same limit.
            Value::Double(n) if (1e19..1e21).contains(&n) => {
                serialize_number(&n.to_string(), serializer)
            }
            Value::Double(n) => serializer.serialize_f64(n),
            Value::Decimal(decimal) => serialize_number(decimal.as_str(), serializer),
            Value::Text(text) => serializer.serialize_str(text.as_str()),
            Value::Bytes(bytes) => serializer.serialize_str(&BASE64_STANDARD.encode(bytes)),
            Value::Time(micros) => match crate::time::convert_to_civil(micros) {
                Some(time) => serializer.collect_str(&format_args!("{time}Z")),
                None => serializer.serialize_i64(micros),
            },
            Value::Duration(micros) => {
                serializer.collect_str(&format_args!("{}s", micros as f64 / 1e6))
            }
            Value::List(list) => serializer.collect_seq(list.iter()),
            Value::Map(map) => {
                serializer.collect_map(map.iter().map(|(key, value)| (MapKey(key), value)))
            }
        }
    }
}

/// Only a corrupt decimal is invalid JSON; it is serialized as a string.
fn serialize_number<S: Serializer>(digits: &str, serializer: S) -> Result<S::Ok, S::Error> {
    match serde_json::from_str::<&RawValue>(digits) {
        Ok(number) => number.serialize(serializer),
        Err(_) => serializer.serialize_str(digits),
    }
}

/// A map's key, which in JSON must be a string.
struct MapKey<'a>(Value<'a>);

impl Serialize for MapKey<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Text(text) => serializer.serialize_str(text.as_str()),
            other => serializer.collect_str(&other),
        }
    }
}
