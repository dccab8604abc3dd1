//! Reads Avro object container files.
//!
//! A file has a header and then blocks, each followed by the file's random sync marker. Row group *n* has the
//! blocks that follow the markers which start in the *n*th range of [`GROUP_SIZE`] bytes.

use std::io::Read;
use std::sync::Arc;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use bytes::{Buf, Bytes};
use gale_spi::Output;
use gale_topology::spec::Decode;
use gale_tuple::MAX_RECORD_SIZE;

use crate::Decoder;
use crate::container::{BufferedSource, ByteSource, ContainerReader, RowLimit, RowPosition};
use crate::wire::{MAX_VARINT_SIZE, Malformed, read_zigzag};

const GROUP_SIZE: u64 = 4 << 20;
const READ_AHEAD: u64 = 1 << 20;
const MARKER_SIZE: u64 = 16;
/// The limit on a block's size, before and after decompression, and on its number of rows.
const MAX_BLOCK_SIZE: u64 = 16 * MAX_RECORD_SIZE as u64;

#[derive(Clone, Copy)]
enum Codec {
    Null,
    Deflate,
    Snappy,
    Zstandard,
}

impl Codec {
    fn from_name(name: &[u8]) -> Result<Self> {
        Ok(match name {
            b"null" => Codec::Null,
            b"deflate" => Codec::Deflate,
            b"snappy" => Codec::Snappy,
            b"zstandard" => Codec::Zstandard,
            _ => bail!(
                "the codec `{}` is not supported; write the file with deflate, snappy or zstandard",
                String::from_utf8_lossy(name)
            ),
        })
    }

    fn decompress(self, block: Bytes) -> Result<Bytes> {
        let check_size = |size: usize| {
            let limit = MAX_BLOCK_SIZE >> 20;
            ensure!(size as u64 <= MAX_BLOCK_SIZE, "it decompresses to over {limit} MiB");
            Ok(())
        };
        let read_all = |decoder: &mut dyn Read| {
            let mut data = Vec::new();
            check_size(decoder.take(MAX_BLOCK_SIZE + 1).read_to_end(&mut data)?)?;
            Ok(data.into())
        };
        match self {
            Codec::Null => Ok(block),
            Codec::Deflate => read_all(&mut flate2::bufread::DeflateDecoder::new(&block[..])),
            Codec::Zstandard => read_all(&mut zstd::Decoder::with_buffer(&block[..])?),
            Codec::Snappy => {
                let (compressed, checksum) = block.split_last_chunk().context("it is empty")?;
                check_size(snap::raw::decompress_len(compressed)?)?;
                let data = snap::raw::Decoder::new().decompress_vec(compressed)?;
                let mut crc = flate2::Crc::new();
                crc.update(&data);
                ensure!(crc.sum() == u32::from_be_bytes(*checksum), "its checksum does not match");
                Ok(data.into())
            }
        }
    }
}

fn read_long(input: &mut BufferedSource) -> Result<i64> {
    let length = input.end.saturating_sub(input.offset).min(MAX_VARINT_SIZE as u64);
    let bytes = input.read_bytes(input.offset, length)?;
    let mut unread = &bytes[..];
    let number = read_zigzag(&mut unread).map_err(|Malformed(cause)| anyhow!(*cause))?;
    input.offset += length - unread.len() as u64;
    Ok(number)
}

fn read_length(input: &mut BufferedSource) -> Result<u64> {
    let length = read_long(input)?;
    let valid = u64::try_from(length).ok().filter(|&length| length <= MAX_BLOCK_SIZE);
    valid.with_context(|| format!("the length {length} is not between 0 and {MAX_BLOCK_SIZE}"))
}

fn read_fixed(input: &mut BufferedSource, length: u64) -> Result<Bytes> {
    let bytes = input.read_bytes(input.offset, length)?;
    input.offset += length;
    Ok(bytes)
}

fn read_sized(input: &mut BufferedSource) -> Result<Bytes> {
    let length = read_length(input)?;
    read_fixed(input, length)
}

/// A reader of one Avro file, with the schema in its header.
pub struct AvroFileReader {
    /// Its offset is that of the next block.
    input: BufferedSource,
    decoder: Decoder,
    codec: Codec,
    marker: Vec<u8>,
    /// The offset of the header's marker.
    first_marker_offset: u64,
    /// The position of the next row, or `None` before the first read.
    position: Option<RowPosition>,
    block_offset: u64,
    /// The unread rows of the current block, and their number.
    block: Bytes,
    remaining_count: u64,
}

impl AvroFileReader {
    /// Reads the header of `source`.
    pub fn new(source: Arc<dyn ByteSource>, settings: &Decode) -> Result<Self> {
        let mut input = BufferedSource::new(source, READ_AHEAD);
        let has_signature = input.end >= 4 && read_fixed(&mut input, 4)? == b"Obj\x01"[..];
        ensure!(has_signature, "the file is not an Avro container file");
        let mut schema = None;
        let mut codec = Codec::Null;
        while let count = read_long(&mut input)?
            && count != 0
        {
            // A negative count is followed by a size.
            if count < 0 {
                read_long(&mut input)?;
            }
            for _ in 0..count.unsigned_abs() {
                match (&read_sized(&mut input)?[..], read_sized(&mut input)?) {
                    (b"avro.schema", json) => schema = Some(json),
                    (b"avro.codec", name) => codec = Codec::from_name(&name)?,
                    _ => {}
                }
            }
        }
        let mut decoder = Decoder::new(settings)?;
        let schema = schema.context("the header has no schema")?;
        decoder.read_header(&schema).map_err(anyhow::Error::msg)?;
        Ok(AvroFileReader {
            first_marker_offset: input.offset,
            marker: read_fixed(&mut input, MARKER_SIZE)?.into(),
            input,
            decoder,
            codec,
            position: None,
            block_offset: 0,
            block: Bytes::new(),
            remaining_count: 0,
        })
    }

    /// Moves to the first block of `group`, or to the end of the file if it has none.
    fn seek_group(&mut self, group: u64) -> Result<()> {
        let mut offset = self.first_marker_offset.max(group * GROUP_SIZE);
        self.remaining_count = 0;
        self.input.offset = self.input.end;
        while offset + MARKER_SIZE <= self.input.end && offset < (group + 1) * GROUP_SIZE {
            let bytes = self.input.read_bytes(offset, (self.input.end - offset).min(64 << 10))?;
            if let Some(index) = memchr::memmem::find(&bytes, &self.marker) {
                self.input.offset = offset + index as u64 + MARKER_SIZE;
                break;
            }
            offset += bytes.len() as u64 + 1 - MARKER_SIZE;
        }
        Ok(())
    }

    /// Loads the next block. Returns false if that is not part of `group`.
    fn load_block(&mut self, group: u64) -> Result<bool> {
        let offset = self.input.offset;
        if offset == self.input.end || (offset - MARKER_SIZE) / GROUP_SIZE > group {
            return Ok(false);
        }
        self.block_offset = offset;
        self.remaining_count = read_length(&mut self.input)?;
        let stored = read_sized(&mut self.input)?;
        let marker = read_fixed(&mut self.input, MARKER_SIZE)?;
        ensure!(marker == self.marker, "it does not end with the sync marker");
        self.block = self.codec.decompress(stored)?;
        Ok(true)
    }

    fn emit_next_rows(
        &mut self,
        name: &str,
        group: u64,
        limit: RowLimit,
        out: &mut Output,
    ) -> Result<u64> {
        let mut count = 0;
        while !limit.is_reached(count, out) {
            if self.remaining_count == 0 {
                match self.load_block(group)? {
                    true => continue,
                    false => break,
                }
            }
            let mut unread = &self.block[..];
            let location = || format!("{name}, in the block at byte {}", self.block_offset);
            self.decoder
                .emit_datum(&mut unread, out, location)
                .map_err(|error| anyhow!(error.0))?;
            self.block.advance(self.block.len() - unread.len());
            self.remaining_count -= 1;
            ensure!(self.remaining_count > 0 || self.block.is_empty(), "bytes follow its last row");
            count += 1;
        }
        Ok(count)
    }

    fn seek_row(&mut self, start: RowPosition) -> Result<()> {
        self.seek_group(start.group)?;
        let mut remaining_count = start.row;
        while remaining_count > 0 {
            let limit = RowLimit { count: remaining_count, size: 1 << 20 };
            let count = self.emit_next_rows("", start.group, limit, &mut Output::new("", 0))?;
            ensure!(count > 0, "the file has fewer rows than at the checkpoint");
            remaining_count -= count;
        }
        Ok(())
    }
}

impl ContainerReader for AvroFileReader {
    fn count_row_groups(&self) -> u64 {
        self.input.end.div_ceil(GROUP_SIZE)
    }

    fn emit_rows(
        &mut self,
        name: &str,
        start: RowPosition,
        limit: RowLimit,
        out: &mut Output,
    ) -> Result<u64> {
        let sought =
            if self.position.take() == Some(start) { Ok(()) } else { self.seek_row(start) };
        let count = sought
            .and_then(|()| self.emit_next_rows(name, start.group, limit, out))
            .with_context(|| format!("in the block at byte {}", self.block_offset))?;
        self.position = Some(RowPosition { row: start.row + count, ..start });
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    const MARKER: &[u8] = b"0123456789abcdef";
    const SCHEMA: &str = r#"{"type":"record","name":"R","fields":[{"name":"n","type":"long"}]}"#;

    /// Returns a file with the numbers from 0 to 5, in blocks of two.
    fn encode_file() -> Vec<u8> {
        let schema_length = [(2 * SCHEMA.len()) as u8 | 0x80, (SCHEMA.len() >> 6) as u8];
        let mut file =
            [b"Obj\x01\x02\x16avro.schema", &schema_length[..], SCHEMA.as_bytes(), &[0], MARKER]
                .concat();
        for first in [0, 2, 4] {
            file.extend([&[4, 4, 2 * first, 2 * first + 2], MARKER].concat());
        }
        file
    }

    fn read_numbers(file: Vec<u8>, row: u64) -> Result<Vec<i64>> {
        let settings = from_value(json!({"format": "avro", "fields": ["n"]}))?;
        let mut reader = AvroFileReader::new(Arc::new(Bytes::from(file)), &settings)?;
        let mut out = Output::new("test", 0);
        let limit = RowLimit { count: 100, size: usize::MAX };
        reader.emit_rows("", RowPosition { group: 0, row }, limit, &mut out)?;
        Ok(out.rows().iter().filter_map(|row| row.get(0).as_int()).collect())
    }

    #[test]
    fn reading_resumes_at_any_row() {
        for start in 0..=6 {
            assert_eq!(
                read_numbers(encode_file(), start as u64).unwrap(),
                Vec::from_iter(start..6)
            );
        }
    }

    #[test]
    fn mutated_file_does_not_panic() {
        let (mut rng, samples) = (fastrand::Rng::with_seed(1), [encode_file()]);
        let results = (0..5000).map(|_| read_numbers(gale_fuzz::mutate(&mut rng, &samples), 0));
        assert!((1..5000).contains(&results.filter(Result::is_err).count()));
    }
}
