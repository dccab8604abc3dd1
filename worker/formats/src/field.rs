//! Converts a decoded field to its stated type.

use gale_spi::BadTuple;
use gale_topology::spec::{Decode, FieldType};
use gale_tuple::decimal::parse_decimal;
use gale_tuple::{Text, Value, Writer};

/// An output field, with its entries in the `types` and `optional` settings.
pub struct Field {
    pub(crate) name: String,
    /// The stated type, which defaults to a string.
    pub field_type: FieldType,
    pub(crate) is_optional: bool,
}

impl Field {
    /// Creates the field `name` of `settings`.
    pub fn new(settings: &Decode, name: &String) -> Self {
        Field {
            name: name.clone(),
            field_type: settings.types.get(name).copied().unwrap_or(FieldType::String),
            is_optional: settings.optional.contains(name),
        }
    }

    /// Returns `bytes` as text, or fails if they are not valid UTF-8.
    #[inline]
    pub fn check_text<'b>(&self, bytes: &'b [u8]) -> Result<Text<'b>, BadTuple> {
        let describe =
            || format!("`{}` is not UTF-8, or not in the stated `encoding`", self.name).into();
        Text::from_utf8(bytes).ok_or_else(describe)
    }

    /// Works like [`Field::write_text`], and is faster for a string or a number in its plain form.
    #[inline(always)]
    pub fn write_str(&self, text: &str, row: &mut Writer<'_>) -> Result<(), BadTuple> {
        match self.field_type {
            FieldType::String => row.value(text),
            FieldType::Int if let Ok(number) = text.parse() => row.value(Value::Int(number)),
            FieldType::Double if let Ok(number) = text.parse() => row.value(Value::Double(number)),
            _ => return self.write_text(Text::from_utf8(text.as_bytes()), row),
        }
        Ok(())
    }

    /// Parses `text` as the field's type and writes the value. `None` is a missing field.
    #[inline]
    pub fn write_text(&self, text: Option<Text<'_>>, row: &mut Writer<'_>) -> Result<(), BadTuple> {
        let value = match (self.field_type, text) {
            (_, None) => None,
            (FieldType::String, Some(text)) => Some(Value::Text(text)),
            (FieldType::Int, Some(text)) => {
                // Tools often save an integer column that has missing values as doubles.
                let digits = text.as_str().trim();
                digits.strip_suffix(".0").unwrap_or(digits).parse().ok().map(Value::Int)
            }
            (FieldType::Double, Some(text)) => text.as_str().trim().parse().ok().map(Value::Double),
            (FieldType::Decimal, Some(text)) => match parse_decimal(text.as_str().trim()) {
                Some(number) => return Ok(row.decimal(&number)?),
                None => None,
            },
            (FieldType::Bool, Some(text)) => {
                text.as_str().trim().to_ascii_lowercase().parse().ok().map(Value::Bool)
            }
        };
        // `-` and `n/a` mean null, but text with a digit, such as `1,5`, is a value that would be lost.
        let is_absent = || {
            self.is_optional
                && !text.is_some_and(|text| text.as_bytes().iter().any(u8::is_ascii_digit))
        };
        let value = value.or_else(|| is_absent().then_some(Value::Null));
        row.value(value.ok_or_else(|| self.describe_mismatch(text.map(Value::Text)))?);
        Ok(())
    }

    /// Converts a typed `value` to the field's type and writes it. Null stays null.
    pub fn convert_value(&self, value: Value<'_>, row: &mut Writer<'_>) -> Result<(), BadTuple> {
        let converted = match (self.field_type, value) {
            (_, Value::Text(text)) => return self.write_text(Some(text), row),
            (_, Value::Null)
            | (FieldType::Int, Value::Int(_))
            | (FieldType::Bool, Value::Bool(_))
            | (FieldType::Decimal, Value::Decimal(_)) => Some(value),
            (FieldType::String, Value::Bytes(bytes)) => Some(Value::Text(self.check_text(bytes)?)),
            (FieldType::String, Value::Time(_) | Value::Duration(_)) => {
                row.value(value.to_string().trim_matches('"'));
                return Ok(());
            }
            (FieldType::String, _) => {
                return self.write_text(Text::from_utf8(value.to_string().as_bytes()), row);
            }
            (FieldType::Int, _) => value
                .to_decimal()
                .filter(|number| number.is_integer())
                .and_then(|number| number.with_scale(0).to_plain_string().parse().ok())
                .map(Value::Int),
            (FieldType::Double, _) => value.as_double().map(Value::Double),
            (FieldType::Decimal, _) => match value.to_decimal() {
                Some(number) => return Ok(row.decimal(&number)?),
                None => None,
            },
            (FieldType::Bool, _) => None,
        };
        row.value(converted.ok_or_else(|| self.describe_mismatch(Some(value)))?);
        Ok(())
    }

    #[cold]
    fn describe_mismatch(&self, value: Option<Value<'_>>) -> String {
        let type_name = format!("{:?}", self.field_type).to_lowercase();
        let found = value.map_or("missing".into(), |value| {
            format!("{}, which is not a valid {type_name}", value.describe())
        });
        format!("`{}` is {found}", self.name)
    }
}
