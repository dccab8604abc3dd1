//! Finds the fields of a message on the wire, without decoding them.

use super::schema::{
    FIXED_32, FIXED_64, Field, FieldType, GROUP_END, GROUP_START, LENGTH_DELIMITED, Label, Message,
    VARINT,
};
use crate::wire::{Malformed, increment_depth, read_array, read_slice, read_varint};

/// One value of a field on the wire.
#[derive(Clone, Copy)]
pub(super) struct Occurrence {
    pub wire_type: u8,
    /// A number's bits, or the offset of a payload in the record in the high half and its length in the low.
    pub bits: u64,
    /// The index of the field's next occurrence.
    pub next: Option<u32>,
}

impl Occurrence {
    #[inline]
    pub fn get_payload(self, record: &[u8]) -> &[u8] {
        let start = (self.bits >> 32) as usize;
        record.get(start..start + self.bits as u32 as usize).unwrap_or_default()
    }
}

/// The state of a [`Scanner`] before a message was pushed.
#[derive(Clone, Copy, Default)]
pub(super) struct Frame {
    list_count: usize,
    occurrence_count: usize,
}

/// A stack with the occurrences of each field of the messages that are being decoded. It is reused, so a
/// record allocates nothing.
#[derive(Default)]
pub(super) struct Scanner {
    /// For each field of each frame, the indexes of its first and last occurrence.
    lists: Vec<Option<(u32, u32)>>,
    occurrences: Vec<Occurrence>,
}

impl Scanner {
    pub fn push_frame(&mut self, message: &Message) -> Frame {
        let frame =
            Frame { list_count: self.lists.len(), occurrence_count: self.occurrences.len() };
        self.lists.resize(frame.list_count + message.fields.len(), None);
        frame
    }

    /// Removes `frame` and all frames above it.
    pub fn pop_frame(&mut self, frame: Frame) {
        self.lists.truncate(frame.list_count);
        self.occurrences.truncate(frame.occurrence_count);
    }

    /// Returns the first occurrence of the field at `index`. A singular scalar has only its last.
    #[inline]
    pub fn get_first(&self, frame: Frame, index: usize) -> Option<Occurrence> {
        self.lists[frame.list_count + index].map(|(first, _)| self.occurrences[first as usize])
    }

    #[inline]
    pub fn get_next(&self, occurrence: Occurrence) -> Option<Occurrence> {
        occurrence.next.map(|index| self.occurrences[index as usize])
    }

    /// Adds the fields in `input`, which is a part of `record`, to the top `frame`. Several calls merge.
    pub fn scan_fields(
        &mut self,
        frame: Frame,
        message: &Message,
        record: &[u8],
        mut input: &[u8],
    ) -> Result<(), Malformed> {
        while !input.is_empty() {
            let (number, occurrence) = read_field(record, &mut input, 0)?;
            if occurrence.wire_type == GROUP_END {
                return Err(Malformed(&"a group ends that has not started"));
            }
            let Some(index) = message.find_by_number(number) else { continue };
            let field = &message.fields[index];
            let lists = &mut self.lists[frame.list_count..];
            if field.oneof.is_some() && lists[index].is_none() {
                let siblings = lists
                    .iter_mut()
                    .zip(&message.fields)
                    .filter(|(_, other)| other.oneof == field.oneof);
                siblings.for_each(|(list, _)| *list = None);
            }
            let new_index = self.occurrences.len() as u32;
            self.occurrences.push(occurrence);
            match &mut lists[index] {
                Some((_, last)) if accumulates_values(field) => {
                    self.occurrences[*last as usize].next = Some(new_index);
                    *last = new_index;
                }
                list => *list = Some((new_index, new_index)),
            }
        }
        Ok(())
    }
}

/// Returns whether a later occurrence of `field` adds to the earlier ones, and does not replace them.
fn accumulates_values(field: &Field) -> bool {
    matches!(field.label, Label::Repeated | Label::Packed)
        || matches!(field.field_type, FieldType::Message(_))
}

/// Reads the bits of a number of `wire_type`.
#[inline(always)]
pub(super) fn read_number(wire_type: u8, input: &mut &[u8]) -> Result<u64, Malformed> {
    match wire_type {
        VARINT => read_varint(input),
        FIXED_64 => read_array(input).map(u64::from_le_bytes),
        FIXED_32 => read_array(input).map(|bytes| u32::from_le_bytes(bytes).into()),
        _ => Err(Malformed(&"a field has an unknown wire type")),
    }
}

/// Reads a tag and its value, and returns the field's number.
#[inline(always)]
fn read_field(
    record: &[u8],
    input: &mut &[u8],
    depth: usize,
) -> Result<(u64, Occurrence), Malformed> {
    let tag = read_varint(input)?;
    let (number, wire_type) = (tag >> 3, (tag & 7) as u8);
    if number == 0 {
        return Err(Malformed(
            &"a field has the number 0; if the record starts with a schema id, set `registry`",
        ));
    }
    let locate = |payload: &[u8]| {
        ((payload.as_ptr().addr() - record.as_ptr().addr()) << 32 | payload.len()) as u64
    };
    let bits = match wire_type {
        LENGTH_DELIMITED => {
            let length = read_varint(input)?;
            locate(read_slice(input, length)?)
        }
        GROUP_START => locate(read_group(record, input, number, increment_depth(depth)?)?),
        GROUP_END => 0,
        _ => read_number(wire_type, input)?,
    };
    Ok((number, Occurrence { wire_type, bits, next: None }))
}

/// Reads up to the end of the group `number`, and returns its fields.
#[cold]
fn read_group<'a>(
    record: &[u8],
    input: &mut &'a [u8],
    number: u64,
    depth: usize,
) -> Result<&'a [u8], Malformed> {
    let start = *input;
    loop {
        let length = start.len() - input.len();
        match read_field(record, input, depth)? {
            (other, Occurrence { wire_type: GROUP_END, .. }) if other == number => {
                return Ok(&start[..length]);
            }
            (_, Occurrence { wire_type: GROUP_END, .. }) => {
                return Err(Malformed(&"a group has the end of another"));
            }
            _ => {}
        }
    }
}
