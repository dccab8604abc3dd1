//! The row format of keyed state.

use crate::{BatchBuilder, Tuple, Value, Writer};

/// A stored part of a key's state. The row contains the optional `part` as `bytes`, the `key` as
/// a list, and the `value`. A row without a value is a tombstone.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    /// The key, which determines the task that owns the entry.
    pub key: Tuple<'a>,
    /// The sub-key within the key's state, so that a large state can be updated incrementally.
    pub part: Tuple<'a>,
    /// The stored value. It is empty in a tombstone.
    pub value: Tuple<'a>,
    /// The encoded `part` and `key`. An entry replaces an earlier one with the same identity.
    pub identity: &'a [u8],
}

impl<'a> Entry<'a> {
    /// Decodes a row that [`Entry::write`] wrote.
    #[inline]
    pub fn read(row: Tuple<'a>) -> Self {
        let (mut values, mut key, mut part) = (row.values(), Tuple::new(&[]), Tuple::new(&[]));
        let mut next = values.next();
        if let Some(Value::Bytes(bytes)) = next {
            (part, next) = (Tuple::new(bytes), values.next());
        }
        if let Some(Value::List(fields)) = next {
            key = fields.as_tuple();
        }
        let (identity, value) =
            row.encoded().split_at(row.encoded().len() - values.remaining_bytes().len());
        Entry { key, part, value: Tuple::new(value), identity }
    }

    /// Adds an entry to `rows`. `key` is encoded fields, and `part` may be empty.
    #[inline]
    pub fn write(
        rows: &mut BatchBuilder,
        key: &[u8],
        part: &[Value<'_>],
        value: impl FnOnce(&mut Writer<'_>),
    ) {
        rows.row(|row| {
            if !part.is_empty() {
                row.bytes(|bytes| part.iter().for_each(|value| Writer::new(bytes).value(*value)));
            }
            row.list(|fields| fields.encoded(key));
            value(row);
        });
    }

    /// Returns whether the entry is a tombstone.
    pub fn is_removal(&self) -> bool {
        self.value.encoded().is_empty()
    }
}
