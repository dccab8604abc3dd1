//! Encodes values as messages.

use gale_tuple::{Map, Value};
use smallvec::SmallVec;

use super::schema::{
    FIXED_32, FIXED_64, Field, FieldType, GROUP_END, GROUP_START, LENGTH_DELIMITED, Label, Message,
    Representation, Schema,
};
use crate::encoder::EncodeError;
use crate::scalars::{
    MICROS_PER_SECOND, convert_to_float, convert_to_integer, convert_to_micros, convert_to_text,
};
use crate::wire::{encode_zigzag, increment_depth, write_varint};

type Result<T = ()> = std::result::Result<T, EncodeError>;

pub(super) struct MessageWriter<'a> {
    pub schema: &'a Schema,
    pub buffer: &'a mut Vec<u8>,
}

impl MessageWriter<'_> {
    /// Appends the fields of `message`.
    pub fn write_message(&mut self, message: &Message, value: Value<'_>, depth: usize) -> Result {
        let depth = increment_depth(depth)?;
        let describe_mismatch = || EncodeError::mismatch(value, &message.name);
        let mut write_fields = |values: &[Value<'_>]| {
            message
                .fields
                .iter()
                .zip(values)
                .try_for_each(|(field, value)| self.write_field(field, *value, depth))
        };
        match (message.representation, value) {
            (Representation::Fields, Value::Map(map)) => {
                self.write_named_fields(message, map, depth)
            }
            (Representation::Timestamp, _) => {
                let micros = convert_to_micros(value).ok_or_else(describe_mismatch)?;
                let nanos = micros.rem_euclid(MICROS_PER_SECOND) * 1000;
                write_fields(&[micros.div_euclid(MICROS_PER_SECOND).into(), nanos.into()])
            }
            (Representation::Duration, Value::Duration(micros)) => write_fields(&[
                (micros / MICROS_PER_SECOND).into(),
                (micros % MICROS_PER_SECOND * 1000).into(),
            ]),
            (Representation::Decimal, _) => {
                let number = value.to_decimal().ok_or_else(describe_mismatch)?;
                let precision = Value::Uint(number.digits());
                let (unscaled, scale) = number.into_bigint_and_scale();
                write_fields(&[
                    Value::Bytes(&unscaled.to_signed_bytes_be()),
                    precision,
                    scale.into(),
                ])
            }
            (Representation::Wrapper, _) => write_fields(&[value]),
            (Representation::Dynamic, _) => {
                let (index, value) = match value {
                    Value::Null => (0, Value::Int(0)),
                    _ if value.is_number() => (1, value),
                    Value::Bool(_) => (3, value),
                    Value::Map(_) => (4, value),
                    Value::List(_) => (5, value),
                    _ => (2, value),
                };
                self.write_field(&message.fields[index], value, depth)
            }
            (Representation::Fields | Representation::Duration, _) => Err(describe_mismatch()),
        }
    }

    fn write_named_fields(&mut self, message: &Message, map: Map<'_>, depth: usize) -> Result {
        let mut values: SmallVec<[Value<'_>; 16]> =
            SmallVec::from_elem(Value::Null, message.fields.len());
        let mut next_index = 0;
        for (key, value) in map.iter() {
            // Entries are usually in the schema's order, so the search starts after the previous one.
            let index = (next_index..values.len())
                .chain(0..next_index)
                .find(|&index| key.as_bytes() == Some(message.fields[index].name.as_bytes()))
                .ok_or_else(|| EncodeError::unknown_field(key))?;
            values[index] = value;
            next_index = index + 1;
        }
        let mut used_oneofs: SmallVec<[usize; 4]> = SmallVec::new();
        for (field, value) in message.fields.iter().zip(values) {
            let oneof = field.oneof.filter(|_| !value.is_null());
            let result = match value {
                Value::Null if field.label == Label::Required => {
                    Err(EncodeError::new("it is required".into()))
                }
                Value::Null => Ok(()),
                _ if oneof.is_some_and(|oneof| used_oneofs.contains(&oneof)) => {
                    Err(EncodeError::new("another field of its `oneof` is also set".into()))
                }
                _ => self.write_field(field, value, depth),
            };
            result.map_err(|error| error.add_parent(&field.name))?;
            used_oneofs.extend(oneof);
        }
        Ok(())
    }

    fn write_field(&mut self, field: &Field, value: Value<'_>, depth: usize) -> Result {
        let schema = self.schema;
        match (field.label, value, &field.field_type) {
            (Label::Map, Value::Map(map), &FieldType::Message(entry)) => {
                map.iter().try_for_each(|(key, value)| {
                    self.write_delimited(field, |writer| {
                        let mut parts = schema[entry].fields.iter().zip([key, value]);
                        parts
                            .try_for_each(|(field, value)| writer.write_tagged(field, value, depth))
                    })
                })
            }
            (Label::Packed, Value::List(list), _) if list.iter().next().is_some() => self
                .write_delimited(field, |writer| {
                    list.iter().try_for_each(|item| writer.write_scalar(field, item))
                }),
            (Label::Packed | Label::Repeated, Value::List(list), _) => {
                list.iter().try_for_each(|item| self.write_tagged(field, item, depth))
            }
            (Label::Map, ..) => Err(EncodeError::mismatch(value, "a map")),
            (Label::Packed | Label::Repeated, ..) => Err(EncodeError::mismatch(value, "a list")),
            (Label::Optional | Label::Required, ..) => self.write_tagged(field, value, depth),
            (Label::Implicit, ..) => {
                let start = self.buffer.len();
                self.write_tag(field, field.wire_type);
                let value_start = self.buffer.len();
                self.write_scalar(field, value)?;
                // Each type's default, and no other value, has only zero bytes.
                if self.buffer[value_start..].iter().all(|&byte| byte == 0) {
                    self.buffer.truncate(start);
                }
                Ok(())
            }
        }
    }

    fn write_tag(&mut self, field: &Field, wire_type: u8) {
        write_varint(u64::from(field.number) << 3 | u64::from(wire_type), self.buffer);
    }

    /// Appends one value after its tag.
    fn write_tagged(&mut self, field: &Field, value: Value<'_>, depth: usize) -> Result {
        let schema = self.schema;
        match field.field_type {
            FieldType::Message(id) if field.wire_type == GROUP_START => {
                self.write_tag(field, GROUP_START);
                self.write_message(&schema[id], value, depth)?;
                self.write_tag(field, GROUP_END);
                Ok(())
            }
            FieldType::Message(id) => self
                .write_delimited(field, |writer| writer.write_message(&schema[id], value, depth)),
            _ => {
                self.write_tag(field, field.wire_type);
                self.write_scalar(field, value)
            }
        }
    }

    fn write_delimited(
        &mut self,
        field: &Field,
        write_payload: impl FnOnce(&mut Self) -> Result,
    ) -> Result {
        self.write_tag(field, LENGTH_DELIMITED);
        let start = self.buffer.len();
        write_payload(self)?;
        // The length is known only now, so it is appended and then moved before the payload.
        let end = self.buffer.len();
        write_varint((end - start) as u64, self.buffer);
        let length_size = self.buffer.len() - end;
        self.buffer[start..].rotate_right(length_size);
        Ok(())
    }

    fn write_scalar(&mut self, field: &Field, value: Value<'_>) -> Result {
        write_scalar(field, value, self.buffer).ok_or_else(|| {
            let expected = match &field.field_type {
                FieldType::Enum(values) => {
                    format!(
                        "an enum of {}",
                        Vec::from_iter(values.iter().map(|(_, name)| name.as_str())).join(", ")
                    )
                }
                other => format!("{other:?}").to_lowercase(),
            };
            EncodeError::mismatch(value, &expected)
        })
    }
}

/// Returns `None` if `value` does not convert to the type of `field` without a loss.
fn write_scalar(field: &Field, value: Value<'_>, buffer: &mut Vec<u8>) -> Option<()> {
    let mut write_bytes = |bytes: &[u8]| {
        write_varint(bytes.len() as u64, buffer);
        buffer.extend_from_slice(bytes);
    };
    let bits = match (&field.field_type, value) {
        (FieldType::String, _) => return convert_to_text(value).map(|text| write_bytes(&text)),
        (FieldType::Bytes, _) => return value.as_bytes().map(write_bytes),
        (FieldType::Double, _) => value.as_double()?.to_bits(),
        (FieldType::Float, _) => convert_to_float(value)?.to_bits().into(),
        (FieldType::Enum(values), Value::Text(text)) => {
            values.iter().find(|(_, name)| name.as_bytes() == text.as_bytes())?.0 as u64
        }
        (FieldType::Int32 | FieldType::Enum(_), _) => convert_to_integer::<i32>(value)? as u64,
        (FieldType::Int64, _) => convert_to_integer::<i64>(value)? as u64,
        (FieldType::Uint32, _) => convert_to_integer::<u32>(value)?.into(),
        (FieldType::Uint64, _) => convert_to_integer(value)?,
        (FieldType::Sint32, _) => encode_zigzag(convert_to_integer::<i32>(value)?.into()),
        (FieldType::Sint64, _) => encode_zigzag(convert_to_integer(value)?),
        (FieldType::Bool, Value::Bool(boolean)) => boolean.into(),
        (FieldType::Bool | FieldType::Message(_), _) => return None,
    };
    match field.wire_type {
        FIXED_64 => buffer.extend(bits.to_le_bytes()),
        FIXED_32 => buffer.extend((bits as u32).to_le_bytes()),
        _ => write_varint(bits, buffer),
    }
    Some(())
}
