//! Rows packed into one buffer. A row is a four-byte length, an optional timestamp, and its values.

use bytes::Bytes;

use crate::encoding::{ROW_TIME, SHORT_TEXT};
use crate::{Text, Value, Values, Writer, short};

/// A view of one row. The stream defines the field names, so fields are accessed by slot.
#[derive(Clone, Copy, Debug)]
pub struct Tuple<'a>(&'a [u8]);

impl<'a> Tuple<'a> {
    /// Creates a view of values that a [`Writer`] encoded.
    #[inline]
    pub fn new(encoded: &'a [u8]) -> Self {
        Tuple(encoded)
    }

    /// Returns the field at `slot`, or null if `slot` is out of range.
    #[inline(always)]
    pub fn get(&self, slot: usize) -> Value<'a> {
        self.values().nth(slot).unwrap_or(Value::Null)
    }

    /// Returns an iterator over the fields.
    #[inline]
    pub fn values(&self) -> Values<'a> {
        Values::new(self.encoded())
    }

    /// Returns the encoded fields without the timestamp, for copying with [`Writer::encoded`].
    #[inline]
    pub fn encoded(&self) -> &'a [u8] {
        // Checking the length first would add a branch that short rows make hard to predict.
        if self.0.first() == Some(&ROW_TIME) { self.0.get(9..).unwrap_or_default() } else { self.0 }
    }

    /// Returns the time of the source record, if its spout assigns timestamps.
    #[inline]
    pub fn time(&self) -> Option<i64> {
        Some(i64::from_le_bytes(*self.0.strip_prefix(&[ROW_TIME])?.first_chunk()?))
    }

    /// Returns the encoded fields before `slot`, the field at `slot`, and the fields after it.
    #[inline(always)]
    pub fn around(&self, slot: usize) -> (&'a [u8], &'a [u8], &'a [u8]) {
        let mut values = self.values();
        for _ in 0..slot {
            values.next_encoded();
        }
        let all = self.encoded();
        let before = &all[..all.len() - values.remaining_bytes().len()];
        let field = values.next_encoded().unwrap_or_default();
        (before, field, values.remaining_bytes())
    }

    /// Returns the encoded fields at `slots`.
    #[inline(always)]
    pub fn fields(&self, slots: std::ops::Range<usize>) -> &'a [u8] {
        let mut values = self.values();
        (0..slots.start).for_each(|_| _ = values.next_encoded());
        let source = values.remaining_bytes();
        slots.for_each(|_| _ = values.next_encoded());
        &source[..source.len() - values.remaining_bytes().len()]
    }

    /// Returns the encoded field at `slot`.
    #[inline(always)]
    pub fn field(&self, slot: usize) -> &'a [u8] {
        let mut values = self.values();
        (0..slot).for_each(|_| _ = values.next_encoded());
        values.next_encoded().unwrap_or_default()
    }
}

/// An iterator over the rows of a [`Batch`] or a [`BatchBuilder`].
#[derive(Clone, Debug)]
pub struct Rows<'a>(&'a [u8]);

impl<'a> Rows<'a> {
    /// Creates an iterator over rows that have their length prefixes.
    #[inline]
    pub fn new(encoded: &'a [u8]) -> Self {
        Rows(encoded)
    }
}

impl<'a> Iterator for Rows<'a> {
    type Item = Tuple<'a>;

    #[inline]
    fn next(&mut self) -> Option<Tuple<'a>> {
        let (length, rest) = self.0.split_first_chunk()?;
        let (row, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        self.0 = rest;
        Some(Tuple(row))
    }
}

/// An immutable sequence of rows. Cloning and splitting share the buffer.
#[derive(Clone, Debug, Default)]
pub struct Batch(Bytes, Option<usize>);

impl Batch {
    /// Creates a batch from `bytes` that are known to contain `rows` rows.
    pub fn with_row_count(bytes: Bytes, rows: usize) -> Self {
        Batch(bytes, Some(rows))
    }

    /// Returns the number of rows. This is O(n) only for a batch that was created from raw bytes.
    pub fn len(&self) -> usize {
        self.1.unwrap_or_else(|| self.iter().count())
    }

    /// Returns an iterator over the rows.
    #[inline]
    pub fn iter(&self) -> Rows<'_> {
        Rows(&self.0)
    }

    /// Returns whether the buffer is empty.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the size of the buffer in bytes.
    pub fn size(&self) -> usize {
        self.0.len()
    }

    /// Loads the buffer into this core's cache. Iterating would stall on one cache line at a time.
    pub fn prefetch(&self) {
        std::hint::black_box(self.0.chunks(64).fold(0, |all, line| all | line[0]));
    }

    /// Returns `part` as a little-endian number, if it is in the buffer, has at most 16 bytes, and does not
    /// start in the last 15. One load then replaces a copy of variable length.
    #[inline(always)]
    pub fn read_padded(&self, part: &[u8]) -> Option<u128> {
        short::read_padded(&self.0, part)
    }

    /// Distributes the rows over `partition_count` batches, preserving their order. Returns the
    /// non-empty batches with their indexes; they share one new buffer.
    pub fn partition<'a>(
        &'a self,
        partition_count: usize,
        get_partition: impl Fn(Tuple<'a>) -> usize,
    ) -> Vec<(usize, Batch)> {
        let (mut starts, mut row_partitions) = (vec![0; partition_count + 1], Vec::new());
        for row in self.iter() {
            let partition = get_partition(row);
            starts[partition + 1] += 4 + row.0.len();
            row_partitions.push(partition as u32);
        }
        (0..partition_count).for_each(|partition| starts[partition + 1] += starts[partition]);
        let (mut buffer, mut ends, mut source) = (vec![0; self.size()], starts.clone(), 0);
        for (row, partition) in self.iter().zip(row_partitions) {
            let (end, length) = (&mut ends[partition as usize], 4 + row.0.len());
            buffer[*end..*end + length].copy_from_slice(&self.0[source..source + length]);
            (*end, source) = (*end + length, source + length);
        }
        let buffer = Bytes::from(buffer);
        let non_empty =
            (0..partition_count).filter(|&partition| starts[partition] < ends[partition]);
        non_empty
            .map(|partition| (partition, buffer.slice(starts[partition]..ends[partition]).into()))
            .collect()
    }

    /// Removes and returns the leading rows that fit in `size` bytes, and always at least one.
    pub fn split_front(&mut self, size: usize) -> Batch {
        if self.size() <= size {
            return std::mem::take(self);
        }
        let (mut rows, mut end, mut row_count) = (self.iter(), 0, 0);
        while rows.next().is_some() && (row_count == 0 || self.size() - rows.0.len() <= size) {
            (end, row_count) = (self.size() - rows.0.len(), row_count + 1);
        }
        self.1 = self.1.map(|rows| rows.saturating_sub(row_count));
        // Malformed bytes are removed entirely, so that the caller's loop terminates.
        Batch::with_row_count(self.0.split_to(if end == 0 { self.size() } else { end }), row_count)
    }
}

impl PartialEq for Batch {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl Eq for Batch {}

impl From<Tuple<'_>> for Batch {
    fn from(tuple: Tuple<'_>) -> Self {
        let mut rows = BatchBuilder::default();
        rows.push_tuple(tuple);
        rows.into()
    }
}

impl From<Bytes> for Batch {
    fn from(bytes: Bytes) -> Self {
        Batch(bytes, None)
    }
}

impl From<BatchBuilder> for Batch {
    fn from(rows: BatchBuilder) -> Self {
        Batch::with_row_count(rows.buffer.into(), rows.rows)
    }
}

impl From<Batch> for Bytes {
    fn from(batch: Batch) -> Self {
        batch.0
    }
}

/// A position in a [`BatchBuilder`], for [`BatchBuilder::rewind`].
#[derive(Clone, Copy, Debug, Default)]
pub struct BuilderPosition {
    byte_offset: usize,
    row_count: usize,
}

/// A buffer to which rows are appended.
#[derive(Debug, Default)]
pub struct BatchBuilder {
    buffer: Vec<u8>,
    rows: usize,
    /// The timestamp of the rows that are appended next.
    pub time: Option<i64>,
}

impl BatchBuilder {
    /// Appends the row that `fields` writes.
    #[inline(always)]
    pub fn row<T>(&mut self, fields: impl FnOnce(&mut Writer<'_>) -> T) -> T {
        self.rows += 1;
        Writer::new(&mut self.buffer).write_length_prefixed(
            #[inline(always)]
            |row| {
                if let Some(time) = self.time {
                    row.stamp(time);
                }
                fields(row)
            },
        )
    }

    /// Appends the row that `fields` writes, or rolls it back if `fields` fails.
    #[inline(always)]
    pub fn try_row<E>(
        &mut self,
        fields: impl FnOnce(&mut Writer<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let position = self.mark();
        self.row(fields).inspect_err(|_| self.rewind(position))
    }

    /// Appends a row that consists of `values`.
    #[inline(always)]
    pub fn push(&mut self, values: &[Value<'_>]) {
        self.row(
            #[inline(always)]
            |row| {
                for value in values {
                    row.value(*value)
                }
            },
        );
    }

    /// Appends a row for each whitespace-separated word of `text`, which should be part of `source`.
    #[inline]
    pub fn push_words(&mut self, source: &Batch, text: Text<'_>) {
        let has_time = self.time.is_some();
        text.for_each_word(
            #[inline(always)]
            |word| match source.read_padded(word.0).filter(|_| !has_time) {
                Some(bytes) => {
                    let length = word.0.len();
                    let end = self.buffer.len() + 5 + length;
                    self.buffer.extend_from_slice(&[0; 21]);
                    if let Some(row) = self.buffer.last_chunk_mut::<21>() {
                        (row[0], row[4]) = (length as u8 + 1, SHORT_TEXT + length as u8);
                        row[5..].copy_from_slice(&bytes.to_le_bytes());
                    }
                    self.buffer.truncate(end);
                    self.rows += 1;
                }
                None => self.push(&[Value::Text(word)]),
            },
        );
    }

    /// Appends a copy of `tuple`, preserving its timestamp if it has one.
    #[inline(always)]
    pub fn push_tuple(&mut self, tuple: Tuple<'_>) {
        self.push_encoded(self.time.filter(|_| tuple.time().is_none()), tuple.0);
    }

    /// Appends a copy of `tuple` with the timestamp `time`.
    #[inline]
    pub fn push_at(&mut self, time: i64, tuple: Tuple<'_>) {
        self.push_encoded(Some(time), tuple.encoded());
    }

    /// Appends a row of fields that are already `encoded`, with the timestamp `time`.
    #[inline(always)]
    pub fn push_encoded(&mut self, time: Option<i64>, encoded: &[u8]) {
        self.rows += 1;
        let length = encoded.len() + if time.is_some() { 9 } else { 0 };
        self.buffer.extend_from_slice(&(length as u32).to_le_bytes());
        let mut row = Writer::new(&mut self.buffer);
        if let Some(time) = time {
            row.stamp(time);
        }
        row.encoded(encoded);
    }

    /// Appends `count` rows that already have their length prefixes.
    pub(crate) fn push_encoded_rows(&mut self, rows: &[u8], count: usize) {
        self.buffer.extend_from_slice(rows);
        self.rows += count;
    }

    /// Returns the current end position, for [`BatchBuilder::rewind`].
    #[inline]
    pub fn mark(&self) -> BuilderPosition {
        BuilderPosition { byte_offset: self.buffer.len(), row_count: self.rows }
    }

    /// Removes the rows that were appended after `position`.
    pub fn rewind(&mut self, position: BuilderPosition) {
        self.buffer.truncate(position.byte_offset);
        self.rows = position.row_count;
    }

    /// Returns an iterator over the appended rows.
    pub fn iter(&self) -> Rows<'_> {
        Rows(&self.buffer)
    }

    /// Returns the number of rows.
    pub fn len(&self) -> usize {
        self.rows
    }

    /// Returns whether the builder has no rows.
    pub fn is_empty(&self) -> bool {
        self.rows == 0
    }

    /// Returns the size of the rows in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.buffer.len()
    }

    /// Returns the rows as a batch, and leaves an empty builder with a similar capacity.
    pub fn take(&mut self) -> Batch {
        const MAX_RETAINED_CAPACITY: usize = 256 << 10;
        let (size, rows) = (self.buffer.len(), std::mem::take(&mut self.rows));
        if size < self.buffer.capacity() / 4 && self.buffer.capacity() <= MAX_RETAINED_CAPACITY {
            // Queues count a batch's size, so a small one must not pin a large buffer.
            let copy = Bytes::copy_from_slice(&self.buffer);
            self.buffer.clear();
            return Batch::with_row_count(copy, rows);
        }
        let next = Vec::with_capacity((size + size / 8).min(MAX_RETAINED_CAPACITY));
        Batch::with_row_count(std::mem::replace(&mut self.buffer, next).into(), rows)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_integer_batch(count: i64) -> Batch {
        let mut rows = BatchBuilder::default();
        (0..count).for_each(|n| rows.push(&[n.into()]));
        rows.take()
    }

    #[test]
    fn splitting_preserves_rows_and_their_order() {
        for size in [0, 13, 14, 30, 1000] {
            let (mut batch, mut seen) = (build_integer_batch(10), Vec::new());
            while !batch.is_empty() {
                let front = batch.split_front(size);
                assert!(front.size() <= size.max(13));
                seen.extend(front.iter().filter_map(|tuple| tuple.get(0).as_whole()));
            }
            assert_eq!(seen, (0..10).collect::<Vec<_>>());
        }
    }

    #[test]
    fn words_of_any_length_and_position_give_the_rows_of_their_values() {
        let words: Vec<_> = (1..20)
            .rev()
            .chain(1..20)
            .map(|length| "é".repeat(length / 2) + &"a".repeat(length % 2))
            .collect();
        let mut source = BatchBuilder::default();
        source.push(&[words.join(" ").as_str().into()]);
        let source = source.take();
        let Some(Value::Text(text)) = source.iter().next().map(|tuple| tuple.get(0)) else {
            panic!("no text")
        };
        for time in [None, Some(7)] {
            let [mut rows, mut expected] =
                [0; 2].map(|_| BatchBuilder { time, ..BatchBuilder::default() });
            rows.push_words(&source, text);
            words.iter().for_each(|word| expected.push(&[word.as_str().into()]));
            assert_eq!((rows.len(), rows.take()), (words.len(), expected.take()));
        }
    }

    #[test]
    fn a_failed_row_is_rolled_back() {
        let mut rows = BatchBuilder::default();
        rows.push(&[0.into()]);
        let failed = rows.try_row(|row| {
            row.value("half");
            Err(())
        });
        assert_eq!((failed, rows.len()), (Err(()), 1));
        assert_eq!(rows.take(), build_integer_batch(1));
    }
}
