//! Reads a file as text: decompresses gzip, transcodes UTF-16, and puts multi-line JSON into lines.
//! All offsets refer to that text.

use std::fs::{File, Metadata};
use std::io::{self, BufReader, ErrorKind, Read};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use gale_formats::{BufferedSource, ByteSource};
use gale_topology::spec::{Decode, Format};
use gale_tuple::MAX_RECORD_SIZE;

use super::multiline_json::{JsonLineSplitter, is_multiline_json};
use super::spout::BLOCK_SIZE;

/// A file is recognised by up to this many of its first bytes.
pub(super) const HEAD_SIZE: u64 = 4096;

/// An oversized line is decompressed only to find its end, which may be gigabytes away in a small gzip.
const MAX_DECOMPRESSED_LINE: usize = 16 * MAX_RECORD_SIZE;

/// One request covers a block of an object, and the end of its last line.
const BLOCK_READ_AHEAD: u64 = BLOCK_SIZE + (256 << 10);
/// Many sequential objects may be open at once.
const STREAM_READ_AHEAD: u64 = 512 << 10;

/// Formats that have no lines: a description, the offset of the signature, and the signature.
const BINARY_FORMATS: [(&str, usize, &[u8]); 9] = [
    ("a Parquet file, which needs `decode.format: parquet`", 0, b"PAR1\x15"),
    ("an Avro file, which needs `decode.format: avro`", 0, b"Obj\x01"),
    ("a tar archive", 257, b"ustar\0"),
    ("a tar archive", 257, b"ustar  \0"),
    ("a zip archive", 0, b"PK\x03\x04"),
    ("compressed with bzip2", 4, b"1AY&SY"),
    ("compressed with lz4", 0, b"\x04\x22\x4d\x18"),
    ("compressed with zstd", 0, b"\x28\xb5\x2f\xfd"),
    ("compressed with xz", 0, b"\xfd7zXZ\0"),
];

/// A device and an inode.
pub(super) type FileId = (u64, u64);

/// Returns the modification time in nanoseconds.
pub(super) fn get_modified(metadata: &Metadata) -> i64 {
    metadata.mtime().saturating_mul(1_000_000_000).saturating_add(metadata.mtime_nsec())
}

/// Returns the creation time in microseconds, if the file system records it.
pub(super) fn get_created(metadata: &Metadata) -> Option<i64> {
    Some(jiff::Timestamp::try_from(metadata.created().ok()?).ok()?.as_microsecond())
}

pub(super) fn get_file_id(metadata: &Metadata) -> FileId {
    (metadata.dev(), metadata.ino())
}

type TextStream = Box<dyn Read + Send + Sync>;

/// Reads a file with no descriptor between reads, so that any number can be partially decoded.
#[derive(Clone)]
pub(super) struct ReopeningReader {
    path: PathBuf,
    id: FileId,
    offset: u64,
    /// The size as a [`ByteSource`].
    size: u64,
}

impl ReopeningReader {
    pub fn new(path: &Path, size: u64) -> io::Result<Self> {
        Ok(ReopeningReader {
            path: path.into(),
            id: get_file_id(&path.metadata()?),
            offset: 0,
            size,
        })
    }

    fn reopen_file(&self) -> io::Result<File> {
        let file = File::open(&self.path)?;
        if get_file_id(&file.metadata()?) != self.id {
            return Err(io::Error::new(ErrorKind::NotFound, "the file was replaced during a read"));
        }
        Ok(file)
    }
}

impl Read for ReopeningReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.reopen_file()?.read_at(buffer, self.offset)?;
        self.offset += length as u64;
        Ok(length)
    }
}

impl ByteSource for ReopeningReader {
    fn get_size(&self) -> u64 {
        self.size
    }

    fn read_range(&self, range: Range<u64>) -> io::Result<Bytes> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        self.reopen_file()?.read_exact_at(&mut bytes, range.start)?;
        Ok(bytes.into())
    }
}

enum Source {
    File(ReopeningReader),
    Object(Arc<dyn ByteSource>),
}

/// The metadata of a local file at the time of opening. An object has the default.
#[derive(Default)]
pub(super) struct FileStatus {
    pub id: FileId,
    /// The results of [`get_modified`] and [`get_created`].
    pub modified: i64,
    pub created: Option<i64>,
    /// The time of the inode's last change, in seconds.
    pub changed: i64,
}

pub(super) struct Content {
    /// `None` for an object, and if the text must be decoded, and so can only be read sequentially.
    pub file: Option<File>,
    /// The reader of an object that need not be decoded.
    object: Option<BufferedSource>,
    /// A plain file is read only up to this size.
    pub size: u64,
    pub status: FileStatus,
    /// The encoding from which each record must still be transcoded.
    pub record_encoding: Option<&'static Encoding>,
    /// An encoding in which a line end is not one byte, so that the whole file is converted.
    file_encoding: Option<&'static Encoding>,
    source: Source,
    is_gzip: bool,
    is_multiline_json: bool,
    /// The decoded stream, and the offset of its next byte.
    stream: Option<(TextStream, u64)>,
    /// The number of bytes that `stream` has returned since its last line end.
    line_length: usize,
}

impl Content {
    /// Opens a file that may grow. UTF-16 is rejected, since each append would need a read from the start.
    pub fn open_growing(path: &Path, decode: &Decode) -> io::Result<Self> {
        let content = Content::open(path, decode)?;
        if content.is_sequential() && !content.is_gzip {
            let cause = "the file is UTF-16, which cannot be followed; write it as UTF-8";
            return Err(io::Error::new(ErrorKind::InvalidData, cause));
        }
        Ok(content)
    }

    /// Opens the first `size` bytes of a file.
    pub fn open_complete(path: &Path, size: u64, decode: &Decode) -> io::Result<Self> {
        Content { size, ..Content::open(path, decode)? }.detect_format(decode)
    }

    pub fn open_object(object: Arc<dyn ByteSource>, decode: &Decode) -> io::Result<Self> {
        let size = object.get_size();
        let start = object.read_range(0..size.min(3))?;
        let mut content = Content::new(Source::Object(object.clone()), size, &start, decode)?;
        content.object =
            (!content.needs_decoding()).then(|| BufferedSource::new(object, BLOCK_READ_AHEAD));
        content.detect_format(decode)
    }

    fn detect_format(mut self, decode: &Decode) -> io::Result<Self> {
        self.reject_binary_format(decode)?;
        if decode.format == Format::Json && is_multiline_json(&self.read_range(0, HEAD_SIZE)?) {
            self.file = None;
            self.object = None;
            self.is_multiline_json = true;
            self.stream = None;
        }
        Ok(self)
    }

    fn open(path: &Path, decode: &Decode) -> io::Result<Self> {
        let file = File::open(path)?;
        let mut start = [0; 3];
        let metadata = file.metadata()?;
        file.read_at(&mut start, 0)?;
        let (id, size) = (get_file_id(&metadata), metadata.len());
        let source = Source::File(ReopeningReader { path: path.into(), id, offset: 0, size });
        let mut content = Content::new(source, size, &start, decode)?;
        content.file = (!content.needs_decoding()).then_some(file);
        content.status = FileStatus {
            id,
            modified: get_modified(&metadata),
            created: get_created(&metadata),
            changed: metadata.ctime(),
        };
        Ok(content)
    }

    /// Creates sequential content. `start` has its first three bytes.
    fn new(source: Source, size: u64, start: &[u8], decode: &Decode) -> io::Result<Self> {
        let is_gzip = start.starts_with(&[0x1f, 0x8b]);
        let bom = Encoding::for_bom(start);
        let configured = decode.get_encoding().map_err(io::Error::other)?;
        let encoding = bom
            .map(|(encoding, _)| encoding)
            .or(configured)
            .filter(|&encoding| encoding != encoding_rs::UTF_8);
        let file_encoding = encoding.filter(|encoding| !encoding.is_ascii_compatible());
        Ok(Content {
            file: None,
            object: None,
            size,
            status: FileStatus::default(),
            record_encoding: encoding.filter(|_| file_encoding.is_none()),
            file_encoding,
            source,
            is_gzip,
            is_multiline_json: false,
            stream: None,
            line_length: 0,
        })
    }

    fn needs_decoding(&self) -> bool {
        self.is_gzip || self.file_encoding.is_some()
    }

    pub fn is_sequential(&self) -> bool {
        self.file.is_none() && self.object.is_none()
    }

    /// Returns one error for a binary file, which would otherwise give a bad tuple for each apparent line.
    pub fn reject_binary_format(&mut self, decode: &Decode) -> io::Result<()> {
        let head = self.read_range(0, 512)?;
        let has_signature = |(_, offset, signature): &&(_, usize, &[u8])| {
            head.get(*offset..).is_some_and(|rest| rest.starts_with(signature))
        };
        match BINARY_FORMATS.iter().find(has_signature).filter(|_| decode.format != Format::Bytes) {
            Some((name, ..)) => Err(io::Error::new(
                ErrorKind::InvalidData,
                format!("the file is {name}; lines are read only from text and gzip"),
            )),
            None => Ok(()),
        }
    }

    fn open_stream(&mut self) -> TextStream {
        self.line_length = 0;
        let stored: TextStream = match &self.source {
            Source::File(file) => Box::new(file.clone()),
            Source::Object(object) => {
                Box::new(BufferedSource::new(object.clone(), STREAM_READ_AHEAD))
            }
        };
        let bytes: TextStream = if self.is_gzip {
            Box::new(MultiGzDecoder::new(stored))
        } else {
            Box::new(BufReader::with_capacity(32 << 10, stored.take(self.size)))
        };
        // Stored offsets in a gzip file include its BOM.
        let text = DecodeReaderBytesBuilder::new()
            .encoding(self.file_encoding)
            .utf8_passthru(true)
            .strip_bom(!self.is_gzip)
            .build(bytes);
        if self.is_multiline_json { Box::new(JsonLineSplitter::new(text)) } else { Box::new(text) }
    }

    /// Returns 0 only at the end. In a sequential file, a backward seek decodes again from the start.
    pub fn read_at(&mut self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        if let Some(file) = &self.file {
            let length = self.size.saturating_sub(offset).min(buffer.len() as u64) as usize;
            return file.read_exact_at(&mut buffer[..length], offset).map(|()| length);
        }
        if let Some(object) = &self.object {
            return object.read_at(buffer, offset);
        }
        let (mut stream, mut position) =
            match self.stream.take().filter(|(_, position)| *position <= offset) {
                Some(current) => current,
                None => (self.open_stream(), 0),
            };
        position += io::copy(&mut stream.by_ref().take(offset - position), &mut io::sink())?;
        let length = stream.read(buffer)?;
        let end = memchr::memrchr(b'\n', &buffer[..length]);
        self.line_length = end.map_or(self.line_length + length, |end| length - end - 1);
        if self.is_gzip && self.line_length > MAX_DECOMPRESSED_LINE {
            let cause = format!(
                "the file decompresses to a line of over {} MiB",
                MAX_DECOMPRESSED_LINE >> 20
            );
            return Err(io::Error::new(ErrorKind::InvalidData, cause));
        }
        self.stream = Some((stream, position + length as u64));
        Ok(length)
    }

    /// Returns `length` bytes from `offset` on, or fewer at the end of the text.
    pub fn read_range(&mut self, offset: u64, length: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length as usize];
        let mut filled = 0;
        while filled < bytes.len()
            && let count @ 1.. = self.read_at(&mut bytes[filled..], offset + filled as u64)?
        {
            filled += count;
        }
        bytes.truncate(filled);
        Ok(bytes)
    }

    /// Returns the offset of the first byte that is not NUL. A writer that keeps its offset through a
    /// truncation leaves a hole of NUL bytes.
    pub fn find_start(&mut self) -> io::Result<Option<u64>> {
        let seek_data = |file| rustix::fs::seek(file, rustix::fs::SeekFrom::Data(0)).ok();
        let mut offset = self.file.as_ref().and_then(seek_data).unwrap_or(0);
        let mut length = 1;
        loop {
            let bytes = self.read_range(offset, length)?;
            // The limit on the length of a line does not apply to a hole.
            self.line_length = 0;
            match bytes.iter().position(|&byte| byte != 0) {
                None if !bytes.is_empty() => {
                    (offset, length) = (offset + bytes.len() as u64, 64 << 10)
                }
                found => return Ok(found.map(|index| offset + index as u64)),
            }
        }
    }
}
