//! Converts the JSON default of a field to a datum.

use serde_json::Value as Json;

use super::schema::{RecordField, Schema, Type, TypeId};
use super::writer::write_bytes;
use crate::wire::write_zigzag;

/// The defaults of a record's fields may refer to each other, so the number of values is bounded.
const MAX_VALUE_COUNT: usize = 10_000;

/// Appends the default of `field` to `buffer`. Returns `None` if it has none, or an invalid one.
pub(super) fn write_default(
    schema: &Schema,
    field: &RecordField,
    buffer: &mut Vec<u8>,
) -> Option<()> {
    let mut writer = DefaultWriter { schema, buffer, value_count: 0 };
    writer.write_value(field.type_id, field.default.as_ref()?, 0)
}

struct DefaultWriter<'a> {
    schema: &'a Schema,
    buffer: &'a mut Vec<u8>,
    value_count: usize,
}

impl DefaultWriter<'_> {
    fn write_value(&mut self, id: TypeId, json: &Json, depth: usize) -> Option<()> {
        let depth = crate::wire::increment_depth(depth).ok()?;
        self.value_count += 1;
        if self.value_count > MAX_VALUE_COUNT {
            return None;
        }
        // Each character of the string is one byte.
        let parse_bytes = || -> Option<Vec<u8>> {
            json.as_str()?.chars().map(|character| u8::try_from(character).ok()).collect()
        };
        let schema = self.schema;
        match &schema[id] {
            Type::Null => json.as_null()?,
            Type::Boolean => self.buffer.push(json.as_bool()?.into()),
            Type::Int | Type::Long | Type::Timestamp(_) | Type::TimeOfDay(_) => {
                write_zigzag(json.as_i64()?, self.buffer);
            }
            Type::Float => self.buffer.extend((json.as_f64()? as f32).to_le_bytes()),
            Type::Double => self.buffer.extend(json.as_f64()?.to_le_bytes()),
            Type::String => write_bytes(json.as_str()?.as_bytes(), None, self.buffer)?,
            Type::Bytes(size) | Type::Decimal { size, .. } => {
                write_bytes(&parse_bytes()?, *size, self.buffer)?;
            }
            Type::BigDecimal => write_bytes(&parse_bytes()?, None, self.buffer)?,
            Type::Uuid => write_bytes(&parse_bytes()?, Some(16), self.buffer)?,
            Type::Enum { symbols, .. } => {
                write_zigzag(symbols.iter().position(|symbol| json == symbol)? as i64, self.buffer);
            }
            Type::Array(item_type) => {
                for item in json.as_array()? {
                    write_zigzag(1, self.buffer);
                    self.write_value(*item_type, item, depth)?;
                }
                self.buffer.push(0);
            }
            Type::Map(value_type) => {
                for (key, value) in json.as_object()? {
                    write_zigzag(1, self.buffer);
                    write_bytes(key.as_bytes(), None, self.buffer)?;
                    self.write_value(*value_type, value, depth)?;
                }
                self.buffer.push(0);
            }
            Type::Union(branches) => {
                let start = self.buffer.len();
                (0..).zip(branches).find_map(|(index, &branch)| {
                    self.buffer.truncate(start);
                    write_zigzag(index, self.buffer);
                    self.write_value(branch, json, depth)
                })?;
            }
            Type::Record { fields, .. } => {
                let object = json.as_object()?;
                for field in fields {
                    let value = object.get(&field.name).or(field.default.as_ref())?;
                    self.write_value(field.type_id, value, depth)?;
                }
            }
            Type::PromotedLong | Type::Constant(_) | Type::Incompatible(_) => return None,
        }
        Some(())
    }
}
