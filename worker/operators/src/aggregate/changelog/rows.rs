//! The stored form of an input row.

use anyhow::{Result, bail};
use gale_state::{ExpiringValue, MapState, MapValue};
use gale_tuple::{Tuple, Value, Writer};
use smallvec::SmallVec;

/// Maps the key of a group, and a number that is unique in that group, to a row.
pub(super) type RowState = MapState<1, Row>;

/// A stored row is its identity as bytes, its update time or null, and its arguments.
pub(super) struct Row {
    /// The identity, and then one encoded argument for each result.
    data: SmallVec<[u8; 40]>,
    identity_length: u32,
    /// It is set only if the input has a TTL.
    pub update_time: Option<i64>,
}

impl Row {
    #[inline]
    pub fn new(data: &[u8], identity_length: usize, update_time: Option<i64>) -> Self {
        Row {
            data: SmallVec::from_slice(data),
            identity_length: identity_length as u32,
            update_time,
        }
    }

    /// Replaces the content of `buffer` by the identity of the row with `key` in the input `input_index`.
    #[inline]
    pub fn write_identity(input_index: usize, key: &[u8], buffer: &mut Vec<u8>) {
        buffer.clear();
        buffer.extend_from_slice(&(input_index as u16).to_le_bytes());
        Writer::new(buffer).encoded(key);
    }

    #[inline]
    pub fn identity(&self) -> &[u8] {
        &self.data[..self.identity_length as usize]
    }

    /// Returns the index of the input of the row with `identity`, and its encoded key in that input.
    pub fn split_identity(identity: &[u8]) -> (usize, &[u8]) {
        let (index, key) = identity.split_first_chunk().unwrap_or((&[0; 2], &[]));
        (u16::from_le_bytes(*index).into(), key)
    }

    #[inline]
    pub fn arguments(&self) -> &[u8] {
        &self.data[self.identity_length as usize..]
    }
}

impl MapValue for Row {
    type Context = ();

    const NAMESPACE: Option<&'static str> = Some("row");

    fn write(&self, (): &(), out: &mut Writer<'_>) {
        out.value(Value::Bytes(self.identity()));
        out.value(self.update_time.map_or(Value::Null, Value::Time));
        out.encoded(self.arguments());
    }

    fn get_heap_size(&self) -> usize {
        if self.data.spilled() { self.data.len() } else { 0 }
    }

    fn read((): &mut (), value: Tuple<'_>) -> Result<Self> {
        let Value::Bytes(identity) = value.get(0) else { bail!("a stored row has no identity") };
        let data = [identity, value.around(1).2].concat();
        Ok(Row::new(&data, identity.len(), value.get(1).as_time()))
    }
}

impl ExpiringValue for Row {
    fn update_time(&self) -> Option<i64> {
        self.update_time
    }

    fn set_update_time(&mut self, time: i64) {
        self.update_time = Some(time);
    }
}
