//! Converts the value of a table's column to the value of its field.

use base64::prelude::{BASE64_STANDARD, Engine};
use gale_formats::Field;
use gale_spi::BadTuple;
use gale_topology::spec::{Decode, FieldType};
use gale_tuple::decimal::{BigDecimal, BigInt};
use gale_tuple::time::{convert_to_civil, parse_rfc3339};
use gale_tuple::{Tuple, Value, Writer};

/// Debezium's default for a large PostgreSQL value that an update has not changed.
const UNAVAILABLE_VALUE: &[u8] = b"__debezium_unavailable_value";
const FIXED_SCALE_DECIMAL: &str = "org.apache.kafka.connect.data.Decimal";
const VARIABLE_SCALE_DECIMAL: &str = "io.debezium.data.VariableScaleDecimal";
/// The limit for the Base64 form of a decimal, whose conversion takes quadratic time.
const MAX_DECIMAL_LENGTH: usize = 4096;
const NANOS_PER_DAY: i64 = 86_400_000_000_000;

pub(super) struct Column {
    pub name: String,
    is_optional: bool,
    /// It is `None` unless `decode.types` names the column.
    typed_field: Option<Field>,
}

/// Returns the element of the `fields` of a Kafka Connect `schema` that describes `name`, or null.
pub(super) fn find_field_schema<'v>(schema: Value<'v>, name: &str) -> Value<'v> {
    let Some(Value::List(fields)) = schema.find_nested("fields") else { return Value::Null };
    fields
        .iter()
        .find(|field| field.find_nested("field") == Some(name.into()))
        .unwrap_or(Value::Null)
}

impl Column {
    pub fn new(settings: &Decode, name: String) -> Self {
        Column {
            is_optional: settings.optional.contains(&name),
            typed_field: settings.types.contains_key(&name).then(|| Field::new(settings, &name)),
            name,
        }
    }

    pub fn has_type(&self) -> bool {
        self.typed_field.is_some()
    }

    /// Writes `value`, converted to the column's stated type.
    pub fn write_value(&self, value: Value<'_>, row: &mut Writer<'_>) -> Result<(), BadTuple> {
        match &self.typed_field {
            Some(field) => field.convert_value(value, row),
            None => {
                row.value(value);
                Ok(())
            }
        }
    }

    /// Writes the column's value in the object `image`, which `schema` describes unless that is null.
    pub fn write_from_image(
        &self,
        image: Value<'_>,
        schema: Value<'_>,
        row: &mut Writer<'_>,
    ) -> Result<(), BadTuple> {
        let name = &self.name;
        let value = (image.find_nested(name).or(self.is_optional.then_some(Value::Null)))
            .ok_or_else(|| format!("the row has no column `{name}`"))?;
        if value.as_bytes() == Some(UNAVAILABLE_VALUE) {
            return Err(format!(
                "the event omits the unchanged value of `{name}`; set the table's REPLICA IDENTITY to FULL"
            )
            .into());
        }
        let is_decimal =
            self.typed_field.as_ref().is_some_and(|field| field.field_type == FieldType::Decimal);
        let schema = find_field_schema(schema, name);
        let type_name = schema.find_nested("name").and_then(|name| name.as_str());
        if let Some(temporal_type) = type_name.and_then(TemporalType::from_name)
            && self.typed_field.as_ref().is_none_or(|field| field.field_type == FieldType::String)
        {
            return self.write_temporal(value, temporal_type, row);
        }
        let (unscaled, scale) = match (value, type_name) {
            (Value::Text(_), Some(FIXED_SCALE_DECIMAL)) => {
                (Some(value), schema.find_nested("parameters.scale"))
            }
            (Value::Map(_), type_name)
                if is_decimal || type_name == Some(VARIABLE_SCALE_DECIMAL) =>
            {
                (value.find_nested("value"), value.find_nested("scale"))
            }
            (Value::Text(_), _) if is_decimal => {
                return self.write_value(value, row).map_err(|BadTuple(reason)| {
                    format!("{reason}; a Base64 decimal needs the event's `schema`, or else set `decimal.handling.mode` to `string` in Debezium").into()
                });
            }
            _ => return self.write_value(value, row),
        };
        let number = (unscaled
            .zip(scale)
            .and_then(|(unscaled, scale)| decode_decimal(unscaled, scale)))
        .ok_or_else(|| format!("`{name}` is {}, which is not a valid decimal", value.describe()))?;
        let mut decimal = Vec::new();
        Writer::new(&mut decimal)
            .decimal(&number)
            .map_err(|reason| format!("`{name}`: {reason}"))?;
        self.write_value(Tuple::new(&decimal).get(0), row)
    }

    fn write_temporal(
        &self,
        value: Value<'_>,
        temporal_type: TemporalType,
        row: &mut Writer<'_>,
    ) -> Result<(), BadTuple> {
        let describe_range = || format!("`{}` is {value}, which is out of range", self.name);
        let convert_to_micros = |count: i64, nanos_per_unit: i64| {
            let micros = (i128::from(count) * i128::from(nanos_per_unit)).div_euclid(1000);
            i64::try_from(micros).map_err(|_| describe_range())
        };
        let date;
        let converted = match (temporal_type, value) {
            // As a timestamp, it would be the day before in a zone west of UTC.
            (TemporalType::Date, Value::Int(days)) => {
                let midnight = convert_to_civil(convert_to_micros(days, NANOS_PER_DAY)?);
                date = midnight.ok_or_else(describe_range)?.date().to_string();
                date.as_str().into()
            }
            (TemporalType::Timestamp(unit), Value::Int(count)) => {
                Value::Time(convert_to_micros(count, unit)?)
            }
            (TemporalType::Duration(unit), Value::Int(count)) => {
                Value::Duration(convert_to_micros(count, unit)?)
            }
            (TemporalType::ZonedTimestamp, Value::Text(text)) => {
                parse_rfc3339(text.as_str()).map_or(value, Value::Time)
            }
            _ => value,
        };
        self.write_value(converted, row)
    }
}

/// A logical type of Debezium or Kafka Connect. A number is the length of its unit, in nanoseconds.
#[derive(Clone, Copy)]
enum TemporalType {
    Date,
    Timestamp(i64),
    ZonedTimestamp,
    Duration(i64),
}

impl TemporalType {
    fn from_name(name: &str) -> Option<Self> {
        let prefixes = ["io.debezium.time.", "org.apache.kafka.connect.data."];
        Some(match prefixes.iter().find_map(|prefix| name.strip_prefix(prefix))? {
            "Date" => TemporalType::Date,
            "Timestamp" => TemporalType::Timestamp(1_000_000),
            "MicroTimestamp" => TemporalType::Timestamp(1000),
            "NanoTimestamp" => TemporalType::Timestamp(1),
            "ZonedTimestamp" => TemporalType::ZonedTimestamp,
            "Time" => TemporalType::Duration(1_000_000),
            "MicroTime" | "MicroDuration" => TemporalType::Duration(1000),
            "NanoTime" | "NanoDuration" => TemporalType::Duration(1),
            _ => return None,
        })
    }
}

/// `unscaled` is a big-endian integer in two's complement, which JSON has in Base64.
fn decode_decimal(unscaled: Value<'_>, scale: Value<'_>) -> Option<BigDecimal> {
    let encoded = unscaled.as_bytes().filter(|bytes| bytes.len() <= MAX_DECIMAL_LENGTH)?;
    let bytes = match unscaled {
        Value::Text(_) => BASE64_STANDARD.decode(encoded).ok()?,
        _ => encoded.to_vec(),
    };
    let scale: i16 = match scale {
        Value::Int(scale) => scale.try_into().ok()?,
        text => text.as_str()?.parse().ok()?,
    };
    Some(BigDecimal::new(BigInt::from_signed_bytes_be(&bytes), scale.into()))
}
