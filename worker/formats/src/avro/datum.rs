//! Skips and decodes the values of a datum.

use gale_spi::BadTuple;
use gale_tuple::{Value, Writer};

use super::schema::{Schema, Type, TypeId};
use super::writer::describe_type;
use crate::scalars::{check_utf8, write_unscaled_decimal, write_uuid};
use crate::wire::{
    Malformed, MapEntries, check_decoded_size, increment_depth, read_array, read_slice,
    read_zigzag, retain_last_entries, skip_varint,
};

/// The encoding of a value that has no nested values.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ScalarLayout {
    Varint,
    /// A length, and that many bytes.
    Prefixed,
    Fixed(u64),
}

impl ScalarLayout {
    #[inline(always)]
    pub fn from_type(value_type: &Type) -> Option<Self> {
        Some(match value_type {
            Type::Null | Type::Constant(_) => ScalarLayout::Fixed(0),
            Type::Int
            | Type::Long
            | Type::PromotedLong
            | Type::Timestamp(_)
            | Type::TimeOfDay(_)
            | Type::Enum { .. } => ScalarLayout::Varint,
            Type::String | Type::BigDecimal => ScalarLayout::Prefixed,
            Type::Bytes(size) | Type::Decimal { size, .. } => {
                size.map_or(ScalarLayout::Prefixed, ScalarLayout::Fixed)
            }
            Type::Boolean => ScalarLayout::Fixed(1),
            Type::Float => ScalarLayout::Fixed(4),
            Type::Double => ScalarLayout::Fixed(8),
            Type::Uuid => ScalarLayout::Fixed(16),
            Type::Array(_)
            | Type::Map(_)
            | Type::Union(_)
            | Type::Record { .. }
            | Type::Incompatible(_) => return None,
        })
    }

    #[inline(always)]
    pub fn skip_value(self, input: &mut &[u8]) -> Result<(), Malformed> {
        match self {
            ScalarLayout::Varint => skip_varint(input),
            ScalarLayout::Prefixed => read_bytes(input, None).map(drop),
            ScalarLayout::Fixed(size) => read_slice(input, size).map(drop),
        }
    }
}

/// Reads `size` bytes, or else a length and that many bytes.
#[inline(always)]
fn read_bytes<'a>(input: &mut &'a [u8], size: Option<u64>) -> Result<&'a [u8], Malformed> {
    let length = match size {
        Some(size) => size,
        None => read_zigzag(input)? as u64,
    };
    read_slice(input, length)
}

/// Reads the index of a union's branch or of an enum's symbol, and returns that one of `choices`.
#[inline(always)]
pub(super) fn read_choice<'c, T>(input: &mut &[u8], choices: &'c [T]) -> Result<&'c T, Malformed> {
    let index = usize::try_from(read_zigzag(input)?).ok();
    let error = Malformed(&"the index of a union or an enum is out of range");
    index.and_then(|index| choices.get(index)).ok_or(error)
}

/// Reads the start of a block of an array or a map, and returns its number of items. The last block has none.
#[inline(always)]
pub(super) fn read_item_count(input: &mut &[u8]) -> Result<u64, Malformed> {
    let count = read_zigzag(input)?;
    if count < 0 {
        // The size of the block follows.
        read_zigzag(input)?;
    }
    Ok(count.unsigned_abs())
}

/// A position in a datum.
pub(super) struct Cursor<'a> {
    schema: &'a Schema,
    pub input: &'a [u8],
    /// The number of items and nested fields that may still be visited. They can have no bytes, so
    /// the length of the input does not bound them.
    budget: usize,
}

impl<'a> Cursor<'a> {
    #[inline(always)]
    pub fn new(schema: &'a Schema, input: &'a [u8]) -> Self {
        Cursor { schema, input, budget: 16 * input.len() + (1 << 16) }
    }

    #[inline(always)]
    fn spend_budget(&mut self, count: usize) -> Result<(), Malformed> {
        let error = Malformed(&"it has too many values for its size");
        self.budget = self.budget.checked_sub(count).ok_or(error)?;
        Ok(())
    }

    #[inline(always)]
    fn read_bytes(&mut self, size: Option<u64>) -> Result<&'a [u8], Malformed> {
        read_bytes(&mut self.input, size)
    }

    /// Calls `visit` at each item of an array or a map.
    fn visit_items<E: From<Malformed>>(
        &mut self,
        mut visit: impl FnMut(&mut Self) -> Result<(), E>,
    ) -> Result<(), E> {
        while let count @ 1.. = read_item_count(&mut self.input)? {
            self.spend_budget(count as usize)?;
            (0..count).try_for_each(|_| visit(self))?;
        }
        Ok(())
    }

    #[inline(always)]
    pub fn skip_value(&mut self, id: TypeId, depth: usize) -> Result<(), Malformed> {
        match ScalarLayout::from_type(&self.schema[id]) {
            Some(layout) => layout.skip_value(&mut self.input),
            None => self.skip_nested(id, increment_depth(depth)?),
        }
    }

    fn skip_nested(&mut self, id: TypeId, depth: usize) -> Result<(), Malformed> {
        let schema = self.schema;
        match &schema[id] {
            Type::Array(item) => self.visit_items(|cursor| cursor.skip_value(*item, depth)),
            Type::Map(value) => self.visit_items(|cursor| {
                cursor.read_bytes(None)?;
                cursor.skip_value(*value, depth)
            }),
            Type::Union(branches) => {
                let branch = *read_choice(&mut self.input, branches)?;
                self.skip_value(branch, depth)
            }
            Type::Record { fields, .. } => {
                self.spend_budget(fields.len())?;
                fields.iter().try_for_each(|field| self.skip_value(field.type_id, depth))
            }
            Type::Incompatible(written) => self.skip_value(*written, depth),
            _ => self.skip_value(id, depth),
        }
    }

    /// Decodes one value of the type `id` to `row`.
    #[inline(always)]
    pub fn decode_value(
        &mut self,
        id: TypeId,
        depth: usize,
        row: &mut Writer<'_>,
    ) -> Result<(), BadTuple> {
        match self.schema[id] {
            Type::String => row.value(check_utf8(self.read_bytes(None)?)?),
            Type::Int | Type::Long => row.value(read_zigzag(&mut self.input)?),
            _ => return self.decode_other(id, increment_depth(depth)?, row),
        }
        Ok(())
    }

    fn decode_other(
        &mut self,
        id: TypeId,
        depth: usize,
        row: &mut Writer<'_>,
    ) -> Result<(), BadTuple> {
        const OUT_OF_RANGE: Malformed = Malformed(&"a time is out of range");
        let schema = self.schema;
        let input = &mut self.input;
        let initial_size = row.size();
        match &schema[id] {
            Type::String | Type::Int | Type::Long => self.decode_value(id, depth, row)?,
            Type::Null => row.value(Value::Null),
            Type::Constant(encoded) => row.encoded(encoded),
            Type::Incompatible(written) => {
                let name = describe_type(schema, *written);
                return Err(format!(
                    "the writer's type {name} does not match the type in `schema`"
                )
                .into());
            }
            Type::Boolean => match read_array(input)? {
                [byte @ (0 | 1)] => row.value(byte == 1),
                _ => return Err(Malformed(&"a boolean is neither 0 nor 1").into()),
            },
            Type::PromotedLong => row.value(read_zigzag(input)? as f64),
            Type::Float => row.value(f64::from(f32::from_le_bytes(read_array(input)?))),
            Type::Double => row.value(f64::from_le_bytes(read_array(input)?)),
            Type::Timestamp(unit) => {
                row.value(Value::Time(
                    unit.convert_to_micros(read_zigzag(input)?).ok_or(OUT_OF_RANGE)?,
                ));
            }
            Type::TimeOfDay(unit) => {
                let micros = unit.convert_to_micros(read_zigzag(input)?).ok_or(OUT_OF_RANGE)?;
                row.value(Value::Duration(micros));
            }
            Type::Uuid => write_uuid(&read_array(input)?, row),
            Type::Bytes(size) => row.value(Value::Bytes(self.read_bytes(*size)?)),
            Type::Decimal { size, scale, .. } => {
                write_unscaled_decimal(self.read_bytes(*size)?, *scale, row)?
            }
            Type::BigDecimal => {
                let mut content = Cursor::new(schema, self.read_bytes(None)?);
                let unscaled = content.read_bytes(None)?;
                write_unscaled_decimal(unscaled, read_zigzag(&mut content.input)?, row)?;
            }
            Type::Enum { symbols, .. } => {
                row.value(read_choice(&mut self.input, symbols)?.as_str())
            }
            Type::Union(branches) => {
                let branch = *read_choice(&mut self.input, branches)?;
                self.decode_value(branch, depth, row)?;
            }
            Type::Array(item) => row.list(|list| {
                self.visit_items(|cursor| {
                    check_decoded_size(list, initial_size)?;
                    cursor.decode_value(*item, depth, list)
                })
            })?,
            Type::Map(value) => row.map(|map| self.decode_entries(*value, depth, map))?,
            Type::Record { fields, .. } => row.map(|map| {
                self.spend_budget(fields.len())?;
                for field in fields {
                    check_decoded_size(map, initial_size)?;
                    if field.is_dropped {
                        self.skip_value(field.type_id, depth)?;
                    } else {
                        map.value(field.name.as_str());
                        self.decode_value(field.type_id, depth, map)?;
                    }
                }
                Ok::<_, BadTuple>(())
            })?,
        }
        Ok(())
    }

    fn decode_entries(
        &mut self,
        value_type: TypeId,
        depth: usize,
        map: &mut Writer<'_>,
    ) -> Result<(), BadTuple> {
        let initial_size = map.size();
        let mut entries = MapEntries::new();
        self.visit_items(|cursor| {
            entries.push((cursor.read_bytes(None)?, cursor.input));
            cursor.skip_value(value_type, depth)
        })?;
        retain_last_entries(&mut entries);
        let rest = self.input;
        for (key, value) in entries {
            check_decoded_size(map, initial_size)?;
            map.value(check_utf8(key)?);
            self.input = value;
            self.decode_value(value_type, depth, map)?;
        }
        self.input = rest;
        Ok(())
    }
}
