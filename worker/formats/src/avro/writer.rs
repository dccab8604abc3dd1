//! Encodes values as datums.

use gale_tuple::{Map, Value};

use super::default::write_default;
use super::schema::{RecordField, Schema, Type, TypeId};
use crate::encoder::EncodeError;
use crate::scalars::{
    convert_to_float, convert_to_integer, convert_to_micros, convert_to_text, convert_to_unscaled,
    parse_uuid,
};
use crate::wire::{MapEntries, increment_depth, write_zigzag};

/// Appends `bytes` after their length, or alone for a `fixed`. Returns `None` if they do not have its `size`.
#[inline]
pub(super) fn write_bytes(bytes: &[u8], size: Option<u64>, buffer: &mut Vec<u8>) -> Option<()> {
    match size {
        None => write_zigzag(bytes.len() as i64, buffer),
        Some(size) if size == bytes.len() as u64 => {}
        Some(_) => return None,
    }
    buffer.extend_from_slice(bytes);
    Some(())
}

/// Appends `value` to `buffer` as a datum of the type `id`.
pub(super) fn write_value(
    schema: &Schema,
    id: TypeId,
    value: Value<'_>,
    depth: usize,
    buffer: &mut Vec<u8>,
) -> Result<(), EncodeError> {
    let depth = increment_depth(depth)?;
    match (&schema[id], value) {
        (Type::Record { fields, .. }, Value::Map(map)) => {
            write_record(schema, fields, map, depth, buffer)
        }
        (Type::Array(item_type), Value::List(list)) => {
            write_block(list.iter().count(), buffer, |buffer| {
                list.iter()
                    .try_for_each(|item| write_value(schema, *item_type, item, depth, buffer))
            })
        }
        (Type::Map(value_type), Value::Map(map)) => {
            write_block(map.iter().count(), buffer, |buffer| {
                map.iter().try_for_each(|(key, value)| {
                    write_scalar(&Type::String, key, buffer)
                        .ok_or_else(|| EncodeError::mismatch(key, "the key of a map"))?;
                    write_value(schema, *value_type, value, depth, buffer)
                })
            })
        }
        (Type::Union(branches), _) => {
            let index = select_branch(schema, branches, value, buffer)
                .ok_or_else(|| EncodeError::mismatch(value, &describe_type(schema, id)))?;
            write_zigzag(index as i64, buffer);
            write_value(schema, branches[index], value, depth, buffer)
        }
        (scalar, _) => write_scalar(scalar, value, buffer)
            .ok_or_else(|| EncodeError::mismatch(value, &describe_type(schema, id))),
    }
}

fn write_block(
    count: usize,
    buffer: &mut Vec<u8>,
    write_items: impl FnOnce(&mut Vec<u8>) -> Result<(), EncodeError>,
) -> Result<(), EncodeError> {
    if count > 0 {
        write_zigzag(count as i64, buffer);
        write_items(buffer)?;
    }
    buffer.push(0);
    Ok(())
}

fn write_record(
    schema: &Schema,
    fields: &[RecordField],
    map: Map<'_>,
    depth: usize,
    buffer: &mut Vec<u8>,
) -> Result<(), EncodeError> {
    let entries: MapEntries<_, _> = map.iter().collect();
    let mut used_count = 0;
    for field in fields {
        // Entries are usually in the schema's order, so the search starts after those that are used.
        let (used, unused) = entries.split_at(used_count);
        let entry = unused.iter().chain(used).find(|(key, _)| has_name(*key, field));
        used_count += usize::from(entry.is_some());
        let start = buffer.len();
        let result = match entry {
            Some((_, value)) => write_value(schema, field.type_id, *value, depth, buffer),
            None if write_default(schema, field, buffer).is_some() => Ok(()),
            None => {
                buffer.truncate(start);
                write_value(schema, field.type_id, Value::Null, depth, buffer)
                    .map_err(|_| EncodeError::new("it is missing, and has no default".into()))
            }
        };
        result.map_err(|error| error.add_parent(&field.name))?;
    }
    let is_unknown = |key: &Value<'_>| !fields.iter().any(|field| has_name(*key, field));
    match used_count < entries.len() {
        true => Err(EncodeError::unknown_field(
            entries.iter().map(|(key, _)| *key).find(is_unknown).unwrap_or(Value::Null),
        )),
        false => Ok(()),
    }
}

#[inline]
fn has_name(key: Value<'_>, field: &RecordField) -> bool {
    matches!(key, Value::Text(text) if text.as_bytes() == field.name.as_bytes())
}

/// Returns the index of the first branch of `value`'s own type, or else of the first that it converts
/// to. It does not look into nested values, so the time is linear in their size.
fn select_branch(
    schema: &Schema,
    branches: &[TypeId],
    value: Value<'_>,
    buffer: &mut Vec<u8>,
) -> Option<usize> {
    let mut best = None;
    for (index, &branch) in branches.iter().enumerate() {
        let rank = match (&schema[branch], value) {
            (Type::Array(_), Value::List(_)) => 0,
            (Type::Record { fields, .. }, Value::Map(map)) => {
                let is_known = |(key, _)| fields.iter().any(|field| has_name(key, field));
                let is_present = |field: &RecordField| {
                    field.default.is_some() || map.get(field.name.as_str().into()).is_some()
                };
                // A record that does not match is the last resort, whose error names the field.
                if !map.iter().all(is_known) {
                    3
                } else if fields.iter().all(is_present) {
                    0
                } else {
                    2
                }
            }
            (Type::Map(_), Value::Map(_)) => 1,
            (scalar, _) => {
                let start = buffer.len();
                let is_valid = write_scalar(scalar, value, buffer).is_some();
                buffer.truncate(start);
                if !is_valid {
                    continue;
                }
                u8::from(!is_natural_type(scalar, value))
            }
        };
        if rank == 0 {
            return Some(index);
        }
        best = best.filter(|&(best_rank, _)| best_rank <= rank).or(Some((rank, index)));
    }
    best.map(|(_, index)| index)
}

/// Returns whether decoding `scalar` gives a value of the same type as `value`, and loses no precision.
fn is_natural_type(scalar: &Type, value: Value<'_>) -> bool {
    matches!(
        (scalar, value),
        (Type::Null | Type::Boolean, _)
            | (Type::Int | Type::Long, Value::Int(_) | Value::Uint(_))
            | (Type::Double, Value::Double(_))
            | (Type::Decimal { .. } | Type::BigDecimal, Value::Decimal(_))
            | (Type::String | Type::Enum { .. } | Type::Uuid, Value::Text(_))
            | (Type::Bytes(_), Value::Bytes(_))
            | (Type::Timestamp(_), Value::Time(_))
            | (Type::TimeOfDay(_), Value::Duration(_))
    )
}

/// Returns `None` if `value` does not convert to `scalar` without a loss.
#[inline]
fn write_scalar(scalar: &Type, value: Value<'_>, buffer: &mut Vec<u8>) -> Option<()> {
    match (scalar, value) {
        (Type::String, _) => write_bytes(&convert_to_text(value)?, None, buffer)?,
        (Type::Long, _) | (Type::Timestamp(_) | Type::TimeOfDay(_), Value::Int(_)) => {
            write_zigzag(convert_to_integer(value)?, buffer);
        }
        (Type::Int, _) => write_zigzag(convert_to_integer::<i32>(value)?.into(), buffer),
        (Type::Null, Value::Null) => {}
        (Type::Boolean, Value::Bool(boolean)) => buffer.push(boolean.into()),
        (Type::Float, _) => buffer.extend(convert_to_float(value)?.to_le_bytes()),
        (Type::Double, _) => buffer.extend(value.as_double()?.to_le_bytes()),
        (Type::Bytes(size), _) => write_bytes(value.as_bytes()?, *size, buffer)?,
        (Type::Timestamp(unit), _) => {
            write_zigzag(unit.convert_from_micros(convert_to_micros(value)?)?, buffer)
        }
        (Type::TimeOfDay(unit), Value::Duration(micros @ 0..crate::scalars::MICROS_PER_DAY)) => {
            write_zigzag(unit.convert_from_micros(micros)?, buffer);
        }
        (Type::Uuid, _) => buffer.extend(parse_uuid(value.as_str()?)?),
        (Type::Enum { symbols, .. }, Value::Text(text)) => {
            let index = symbols.iter().position(|symbol| symbol.as_bytes() == text.as_bytes())?;
            write_zigzag(index as i64, buffer);
        }
        (Type::Decimal { size, precision, scale }, _) => {
            let mut bytes = convert_to_unscaled(&value.to_decimal()?, *scale, *precision)?;
            let padding =
                size.map_or(0, |size| (size.min(1024) as usize).saturating_sub(bytes.len()));
            let sign = if *bytes.first()? < 0x80 { 0 } else { 0xff };
            bytes.splice(..0, std::iter::repeat_n(sign, padding));
            write_bytes(&bytes, *size, buffer)?;
        }
        (Type::BigDecimal, _) => {
            let (unscaled, scale) = value.to_decimal()?.into_bigint_and_scale();
            let mut content = Vec::new();
            write_bytes(&unscaled.to_signed_bytes_be(), None, &mut content)?;
            write_zigzag(scale, &mut content);
            write_bytes(&content, None, buffer)?;
        }
        _ => return None,
    }
    Some(())
}

pub(super) fn describe_type(schema: &Schema, id: TypeId) -> String {
    match &schema[id] {
        Type::Union(branches) => {
            Vec::from_iter(branches.iter().map(|&branch| describe_type(schema, branch)))
                .join(" or ")
        }
        Type::Record { name, .. } => format!("the record {name}"),
        Type::Enum { symbols, .. } => format!("an enum of {}", symbols.join(", ")),
        Type::Decimal { precision, scale, .. } => format!("decimal({precision}, {scale})"),
        Type::Bytes(Some(size)) => format!("fixed({size})"),
        Type::Bytes(None) => "bytes".into(),
        Type::Array(_) => "array".into(),
        Type::Map(_) => "map".into(),
        other => format!("{other:?}").to_lowercase(),
    }
}
