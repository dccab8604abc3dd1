//! The primitives and the limits that Avro and Protobuf share.

use std::collections::HashMap;
use std::hash::Hash;

use gale_spi::BadTuple;
use gale_tuple::{MAX_RECORD_SIZE, Writer};
use smallvec::SmallVec;

pub(crate) const MAX_VARINT_SIZE: usize = 10;
/// The maximum nesting of values, which bounds the recursion.
const MAX_DEPTH: usize = 100;
/// The maximum size of a decoded field. Field names and defaults make it larger than its record.
const MAX_DECODED_SIZE: usize = 4 * MAX_RECORD_SIZE;

/// The cause of a malformed record. It is one word, so that results are returned in registers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Malformed(pub &'static &'static str);

pub(crate) const TRUNCATED: Malformed = Malformed(&"it ends within a value");

impl From<Malformed> for BadTuple {
    #[cold]
    fn from(Malformed(cause): Malformed) -> Self {
        format!("the record does not match its schema: {cause}").into()
    }
}

/// Removes a base-128 varint from the start of `input`.
#[inline(always)]
pub(crate) fn read_varint(input: &mut &[u8]) -> Result<u64, Malformed> {
    let mut number = 0;
    for index in 0..MAX_VARINT_SIZE {
        let byte = *input.get(index).ok_or(TRUNCATED)?;
        number |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            *input = &input[index + 1..];
            return Ok(number);
        }
    }
    Err(Malformed(&"a varint is longer than 10 bytes"))
}

/// Works like [`read_varint`] without its result. Up to 8 bytes, it does not branch on the varint's size.
#[inline(always)]
pub(crate) fn skip_varint(input: &mut &[u8]) -> Result<(), Malformed> {
    let word = input.first_chunk().map_or(u64::MAX, |bytes| u64::from_le_bytes(*bytes));
    match !word & 0x8080_8080_8080_8080 {
        0 => _ = read_varint(input)?,
        last_bytes => *input = &input[last_bytes.trailing_zeros() as usize / 8 + 1..],
    }
    Ok(())
}

#[inline(always)]
pub(crate) fn decode_zigzag(number: u64) -> i64 {
    (number >> 1) as i64 ^ -((number & 1) as i64)
}

#[inline(always)]
pub(crate) fn read_zigzag(input: &mut &[u8]) -> Result<i64, Malformed> {
    read_varint(input).map(decode_zigzag)
}

#[inline]
pub(crate) fn encode_zigzag(number: i64) -> u64 {
    ((number << 1) ^ (number >> 63)) as u64
}

#[inline]
pub(crate) fn write_zigzag(number: i64, buffer: &mut Vec<u8>) {
    write_varint(encode_zigzag(number), buffer);
}

#[inline]
pub(crate) fn write_varint(number: u64, buffer: &mut Vec<u8>) {
    prost::encoding::encode_varint(number, buffer);
}

#[inline(always)]
pub(crate) fn read_slice<'a>(input: &mut &'a [u8], length: u64) -> Result<&'a [u8], Malformed> {
    input.split_off(..usize::try_from(length).map_err(|_| TRUNCATED)?).ok_or(TRUNCATED)
}

#[inline(always)]
pub(crate) fn read_array<const N: usize>(input: &mut &[u8]) -> Result<[u8; N], Malformed> {
    let (array, rest) = input.split_first_chunk().ok_or(TRUNCATED)?;
    *input = rest;
    Ok(*array)
}

/// Returns the depth of a value that is nested in one at `depth`.
#[inline(always)]
pub(crate) fn increment_depth(depth: usize) -> Result<usize, Malformed> {
    if depth < MAX_DEPTH {
        Ok(depth + 1)
    } else {
        Err(Malformed(&"values are nested over 100 deep"))
    }
}

/// Fails if more than [`MAX_DECODED_SIZE`] bytes were written to `row` since it had `initial_size`.
#[inline]
pub(crate) fn check_decoded_size(row: &Writer<'_>, initial_size: usize) -> Result<(), Malformed> {
    match row.size() - initial_size > MAX_DECODED_SIZE {
        true => Err(Malformed(&"a field is larger than 64 MiB when decoded")),
        false => Ok(()),
    }
}

/// The entries of a map, before they are written.
pub(crate) type MapEntries<K, V> = SmallVec<[(K, V); 16]>;

/// Keeps only the last entry of each key, since the keys of a Gale map are unique.
pub(crate) fn retain_last_entries<K: Copy + Eq + Hash, V>(entries: &mut MapEntries<K, V>) {
    let is_repeated =
        |index: usize| entries[..index].iter().any(|(key, _)| *key == entries[index].0);
    if !entries.spilled() && !(1..entries.len()).any(is_repeated) {
        return;
    }
    let last_indexes: HashMap<K, usize> = entries.iter().map(|(key, _)| *key).zip(0..).collect();
    let mut indexes = 0..;
    entries.retain(|(key, _)| Some(last_indexes[key]) == indexes.next());
}
