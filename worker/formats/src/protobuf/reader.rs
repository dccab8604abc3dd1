//! Decodes the declared fields of a message.

use gale_spi::BadTuple;
use gale_tuple::{Value, Writer};

use super::scan::{Frame, Occurrence, Scanner, read_number};
use super::schema::{
    Field, FieldType, GROUP_START, LENGTH_DELIMITED, Label, Message, MessageId, Representation,
    Schema, convert_enum, convert_unsigned,
};
use crate::projection::{Projection, split_path};
use crate::scalars::{MICROS_PER_SECOND, check_utf8, write_unscaled_decimal};
use crate::wire::{
    Malformed, MapEntries, check_decoded_size, decode_zigzag, increment_depth, retain_last_entries,
};

/// The field from which an output field is decoded.
struct Target {
    /// The index of each field that leads to it from the root, with that field's type.
    parents: Vec<(usize, MessageId)>,
    index: usize,
    /// The path within the field's value, if that is a map.
    path: Option<String>,
}

/// A reader for the messages of one type.
pub(super) struct MessageReader {
    schema: Schema,
    /// For each slot, its target, or `None` if the schema lacks it.
    targets: Vec<Option<Target>>,
    scanner: Scanner,
}

fn find_target(schema: &Schema, mut path: &str) -> Option<Target> {
    let mut parents = Vec::new();
    let mut message = &schema[0];
    loop {
        let (name, rest) = split_path(path);
        let index = message.fields.iter().position(|field| field.name == name)?;
        let field = &message.fields[index];
        match (rest, &field.field_type, field.label) {
            (Some(rest), &FieldType::Message(id), Label::Optional | Label::Required)
                if schema[id].representation == Representation::Fields =>
            {
                parents.push((index, id));
                message = &schema[id];
                path = rest;
            }
            _ => return Some(Target { parents, index, path: rest.map(String::from) }),
        }
    }
}

impl MessageReader {
    pub fn new(schema: Schema, projection: &Projection) -> Self {
        let targets = projection.iter_names().map(|(_, name)| find_target(&schema, name)).collect();
        MessageReader { schema, targets, scanner: Scanner::default() }
    }

    pub fn has_field(&self, slot: usize) -> bool {
        self.targets[slot].is_some()
    }

    pub fn write_fields(
        &mut self,
        record: &[u8],
        projection: &mut Projection,
        row: &mut Writer<'_>,
    ) -> Result<(), BadTuple> {
        let schema = &self.schema;
        self.scanner.pop_frame(Frame::default());
        let root = self.scanner.push_frame(&schema[0]);
        self.scanner.scan_fields(root, &schema[0], record, record)?;
        let mut decoder = ValueDecoder { schema, record, scanner: &mut self.scanner };
        for (slot, target) in self.targets.iter().enumerate() {
            let parent = target
                .as_ref()
                .map(|target| decoder.scan_parents(root, &target.parents))
                .transpose()?;
            match target.as_ref().zip(parent.flatten()) {
                Some((target, (message, frame))) => {
                    projection.write_field(slot, target.path.as_deref(), row, |row| {
                        decoder.decode_field(message, frame, target.index, 0, row)
                    })?
                }
                None => projection.write_missing(slot, row)?,
            }
        }
        Ok(())
    }
}

struct ValueDecoder<'a> {
    schema: &'a Schema,
    record: &'a [u8],
    scanner: &'a mut Scanner,
}

#[inline]
fn check_wire_type(field: &Field, occurrence: Occurrence) -> Result<(), Malformed> {
    match occurrence.wire_type == field.wire_type {
        true => Ok(()),
        false => Err(Malformed(&"a field has the wire type of another type")),
    }
}

impl<'a> ValueDecoder<'a> {
    /// Returns the innermost of `parents` with its frame, or `None` if one of them is not set.
    #[inline]
    fn scan_parents(
        &mut self,
        root: Frame,
        parents: &[(usize, MessageId)],
    ) -> Result<Option<(&'a Message, Frame)>, Malformed> {
        let schema = self.schema;
        let (mut message, mut frame) = (&schema[0], root);
        for &(index, id) in parents {
            let Some(first) = self.scanner.get_first(frame, index) else { return Ok(None) };
            frame = self.scan_message(&message.fields[index], &schema[id], first)?;
            message = &schema[id];
        }
        Ok(Some((message, frame)))
    }

    /// Pushes a frame with the merged fields of `first` and of the occurrences that follow it.
    fn scan_message(
        &mut self,
        field: &Field,
        message: &Message,
        first: Occurrence,
    ) -> Result<Frame, Malformed> {
        let frame = self.scanner.push_frame(message);
        let mut next = Some(first);
        while let Some(occurrence) = next {
            check_wire_type(field, occurrence)?;
            self.scanner.scan_fields(
                frame,
                message,
                self.record,
                occurrence.get_payload(self.record),
            )?;
            next = self.scanner.get_next(occurrence);
        }
        Ok(frame)
    }

    /// Decodes the field at `index` of `message`, which has been scanned into `frame`.
    fn decode_field(
        &mut self,
        message: &Message,
        frame: Frame,
        index: usize,
        depth: usize,
        row: &mut Writer<'_>,
    ) -> Result<(), BadTuple> {
        let field = &message.fields[index];
        match (field.label, self.scanner.get_first(frame, index), &field.field_type) {
            (Label::Map, first, &FieldType::Message(entry)) => {
                row.map(|map| self.decode_entries(field, entry, first, depth, map))
            }
            (Label::Repeated | Label::Packed, first, _) => {
                row.list(|list| self.decode_items(field, first, depth, list))
            }
            (_, Some(occurrence), _) => self.decode_value(field, occurrence, depth, row),
            (Label::Required, None, _) => {
                Err(format!("the required field `{}` is not set", field.name).into())
            }
            (_, None, _) => {
                row.encoded(&field.default);
                Ok(())
            }
        }
    }

    fn decode_items(
        &mut self,
        field: &Field,
        mut next: Option<Occurrence>,
        depth: usize,
        list: &mut Writer<'_>,
    ) -> Result<(), BadTuple> {
        let initial_size = list.size();
        let is_number = !matches!(field.wire_type, LENGTH_DELIMITED | GROUP_START);
        while let Some(occurrence) = next {
            next = self.scanner.get_next(occurrence);
            if is_number && occurrence.wire_type == LENGTH_DELIMITED {
                let mut packed = occurrence.get_payload(self.record);
                while !packed.is_empty() {
                    let bits = read_number(field.wire_type, &mut packed)?;
                    self.decode_value(
                        field,
                        Occurrence { wire_type: field.wire_type, bits, next: None },
                        depth,
                        list,
                    )?;
                    check_decoded_size(list, initial_size)?;
                }
            } else {
                self.decode_value(field, Occurrence { next: None, ..occurrence }, depth, list)?;
                check_decoded_size(list, initial_size)?;
            }
        }
        Ok(())
    }

    fn decode_entries(
        &mut self,
        field: &Field,
        entry_id: MessageId,
        mut next: Option<Occurrence>,
        depth: usize,
        map: &mut Writer<'_>,
    ) -> Result<(), BadTuple> {
        let initial_size = map.size();
        let entry = &self.schema[entry_id];
        let mut entries = MapEntries::new();
        while let Some(occurrence) = next {
            next = self.scanner.get_next(occurrence);
            let occurrence = Occurrence { next: None, ..occurrence };
            let frame = self.scan_message(field, entry, occurrence)?;
            let key = self.read_scalar_field(entry, frame, 0)?;
            // Keys have one type, so one of the parts identifies them.
            let identity = (key.as_bytes(), key.as_whole(), matches!(key, Value::Bool(true)));
            entries.push((identity, occurrence));
            self.scanner.pop_frame(frame);
        }
        retain_last_entries(&mut entries);
        for (_, occurrence) in entries {
            let frame = self.scan_message(field, entry, occurrence)?;
            (0..2).try_for_each(|index| self.decode_field(entry, frame, index, depth, map))?;
            self.scanner.pop_frame(frame);
            check_decoded_size(map, initial_size)?;
        }
        Ok(())
    }

    /// Returns the value of a singular field that is not a message.
    fn read_scalar_field(
        &self,
        message: &'a Message,
        frame: Frame,
        index: usize,
    ) -> Result<Value<'a>, BadTuple> {
        let field = &message.fields[index];
        match self.scanner.get_first(frame, index) {
            Some(occurrence) => read_scalar(field, occurrence, self.record),
            None => Ok(gale_tuple::Tuple::new(&field.default).get(0)),
        }
    }

    #[inline]
    fn decode_value(
        &mut self,
        field: &Field,
        occurrence: Occurrence,
        depth: usize,
        row: &mut Writer<'_>,
    ) -> Result<(), BadTuple> {
        let FieldType::Message(id) = field.field_type else {
            row.value(read_scalar(field, occurrence, self.record)?);
            return Ok(());
        };
        let message = &self.schema[id];
        let frame = self.scan_message(field, message, occurrence)?;
        self.decode_message(message, frame, increment_depth(depth)?, row)?;
        self.scanner.pop_frame(frame);
        Ok(())
    }

    fn decode_message(
        &mut self,
        message: &'a Message,
        frame: Frame,
        depth: usize,
        row: &mut Writer<'_>,
    ) -> Result<(), BadTuple> {
        let read_integer = |index| {
            Ok::<_, BadTuple>(self.read_scalar_field(message, frame, index)?.as_int().unwrap_or(0))
        };
        let read_micros = || {
            let nanos = read_integer(1)?;
            let micros = read_integer(0)?
                .checked_mul(MICROS_PER_SECOND)
                .and_then(|micros| micros.checked_add(nanos / 1000));
            Ok::<_, BadTuple>(micros.ok_or(Malformed(&"a time is out of range"))?)
        };
        match message.representation {
            Representation::Timestamp => row.value(Value::Time(read_micros()?)),
            Representation::Duration => row.value(Value::Duration(read_micros()?)),
            Representation::Decimal => {
                let unscaled =
                    self.read_scalar_field(message, frame, 0)?.as_bytes().unwrap_or_default();
                write_unscaled_decimal(unscaled, read_integer(2)?, row)?;
            }
            Representation::Wrapper => self.decode_field(message, frame, 0, depth, row)?,
            // The first field is `null_value`.
            Representation::Dynamic => match (1..message.fields.len())
                .find(|&index| self.scanner.get_first(frame, index).is_some())
            {
                Some(index) => self.decode_field(message, frame, index, depth, row)?,
                None => row.value(Value::Null),
            },
            Representation::Fields => row.map(|map| {
                let initial_size = map.size();
                for (index, field) in message.fields.iter().enumerate() {
                    map.value(field.name.as_str());
                    self.decode_field(message, frame, index, depth, map)?;
                    check_decoded_size(map, initial_size)?;
                }
                Ok::<_, BadTuple>(())
            })?,
        }
        Ok(())
    }
}

#[inline(always)]
fn read_scalar<'a>(
    field: &'a Field,
    occurrence: Occurrence,
    record: &'a [u8],
) -> Result<Value<'a>, BadTuple> {
    check_wire_type(field, occurrence)?;
    let bits = occurrence.bits;
    Ok(match &field.field_type {
        FieldType::String => check_utf8(occurrence.get_payload(record))?,
        FieldType::Bytes | FieldType::Message(_) => Value::Bytes(occurrence.get_payload(record)),
        FieldType::Double => Value::Double(f64::from_bits(bits)),
        FieldType::Float => Value::Double(f32::from_bits(bits as u32).into()),
        FieldType::Int32 => Value::Int((bits as i32).into()),
        FieldType::Int64 => Value::Int(bits as i64),
        FieldType::Uint32 => Value::Int((bits as u32).into()),
        FieldType::Uint64 => convert_unsigned(bits),
        FieldType::Sint32 => Value::Int(decode_zigzag((bits as u32).into())),
        FieldType::Sint64 => Value::Int(decode_zigzag(bits)),
        FieldType::Bool => Value::Bool(bits != 0),
        FieldType::Enum(values) => convert_enum(bits as i32, values),
    })
}
