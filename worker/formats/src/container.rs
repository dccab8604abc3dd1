//! Binary files that hold their own schema, and are read by offset.

use std::io::{self, ErrorKind, Read};
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use gale_spi::Output;
use parking_lot::Mutex;

/// A file or an object of a fixed size.
pub trait ByteSource: Send + Sync {
    /// Returns the size in bytes.
    fn get_size(&self) -> u64;

    /// Returns all bytes of `range`, which is not empty and is within the size.
    fn read_range(&self, range: Range<u64>) -> io::Result<Bytes>;
}

impl ByteSource for Bytes {
    fn get_size(&self) -> u64 {
        self.len() as u64
    }

    fn read_range(&self, range: Range<u64>) -> io::Result<Bytes> {
        Ok(self.slice(range.start as usize..range.end as usize))
    }
}

/// A cursor in a [`ByteSource`] that reads ahead, since each read may be a request. Clones share the buffer.
#[derive(Clone)]
pub struct BufferedSource {
    source: Arc<dyn ByteSource>,
    /// The offset at which [`Read`] continues.
    pub offset: u64,
    /// The offset before which all reads end.
    pub end: u64,
    read_ahead: u64,
    /// The offset and the bytes of the latest read.
    window: Arc<Mutex<(u64, Bytes)>>,
}

impl BufferedSource {
    /// Creates a cursor at offset 0 that reads at least `read_ahead` bytes at once.
    pub fn new(source: Arc<dyn ByteSource>, read_ahead: u64) -> Self {
        let end = source.get_size();
        BufferedSource { source, offset: 0, end, read_ahead, window: Arc::default() }
    }

    /// Returns at least `min_length` bytes from `offset` on.
    fn fill_window(&self, offset: u64, min_length: u64) -> io::Result<Bytes> {
        let Some(min_end) = offset.checked_add(min_length).filter(|&end| end <= self.end) else {
            return Err(io::Error::new(
                ErrorKind::UnexpectedEof,
                "the file is truncated or corrupt",
            ));
        };
        if min_length == 0 {
            return Ok(Bytes::new());
        }
        let (start, bytes) = &mut *self.window.lock();
        if offset < *start || min_end > *start + bytes.len() as u64 {
            let end = self.end.min(offset + min_length.max(self.read_ahead));
            *bytes = self.source.read_range(offset..end)?;
            *start = offset;
        }
        Ok(bytes.slice((offset - *start) as usize..))
    }

    /// Returns exactly `length` bytes from `offset` on.
    pub fn read_bytes(&self, offset: u64, length: u64) -> io::Result<Bytes> {
        Ok(self.fill_window(offset, length)?.slice(..length as usize))
    }

    /// Reads into `buffer` from `offset` on. Returns 0 only at the end.
    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let bytes = self.fill_window(offset.min(self.end), u64::from(offset < self.end))?;
        (&bytes[..]).read(buffer)
    }
}

impl Read for BufferedSource {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.read_at(buffer, self.offset).inspect(|&length| self.offset += length as u64)
    }
}

/// The position of a row in a container.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RowPosition {
    /// The index of the row group.
    pub group: u64,
    /// The index of the row in its group.
    pub row: u64,
}

/// The amount of output after which a read returns.
#[derive(Clone, Copy)]
pub struct RowLimit {
    /// The number of rows.
    pub count: u64,
    /// The value of [`Output::size`].
    pub size: usize,
}

impl RowLimit {
    pub(crate) fn is_reached(self, count: u64, out: &Output) -> bool {
        count > 0 && (count >= self.count || out.size() >= self.size)
    }
}

/// A reader of a file that consists of row groups, which can be read independently.
pub trait ContainerReader: Send {
    /// Returns the number of row groups, some of which may be empty.
    fn count_row_groups(&self) -> u64;

    /// Emits a tuple or a bad tuple for each row from `start` on, up to `limit` or the end of the group.
    /// Returns the number of rows, which is 0 only at that end. `name` is the file's, for bad tuples.
    fn emit_rows(
        &mut self,
        name: &str,
        start: RowPosition,
        limit: RowLimit,
        out: &mut Output,
    ) -> Result<u64>;
}
