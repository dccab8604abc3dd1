//! One followed *log*: some content, and an offset in it.
//!
//! Rotation moves a log from file to file. A file contains the log if it has the log's fingerprint, and
//! the same bytes before the offset. The inode and the path are only hints for the search.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use gale_spi::{Flow, Instant, Output};
use gale_topology::spec::{Decode, FileSpout};
use xxhash_rust::xxh3::xxh3_64;

use super::container::parse_first_time;
use super::fingerprint::Fingerprint;
use crate::file::content::{Content, FileId, HEAD_SIZE, get_modified};
use crate::file::records::{EndOfFile, Limit, RecordReader};

/// After this long, an unchanged file counts as complete, and a missing file counts as deleted.
pub(super) const STABLE_TIME: Duration = Duration::from_secs(5);
/// How many bytes before the offset are compared.
pub(super) const TAIL_SIZE: u64 = 1024;

/// How much of a log a file contains.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Match {
    /// All bytes up to the offset.
    Full,
    /// Only a prefix, as in a copy that was made before the last lines were written.
    Prefix,
    Different,
}

/// The state of a log that no known file contains.
pub(super) struct Missing {
    pub since: Instant,
    /// The log's file still exists, with other content.
    pub is_truncated: bool,
    pub is_searched: bool,
    /// The file has not been seen since the restore.
    pub is_restored: bool,
    /// The file may have been only a copy of another log.
    pub was_deferred: bool,
    /// The file was not open, so bytes that were appended since its last check cannot be seen.
    pub was_closed: bool,
}

impl Missing {
    pub fn new() -> Self {
        Missing {
            since: Instant::now(),
            is_truncated: false,
            is_searched: false,
            is_restored: false,
            was_deferred: false,
            was_closed: false,
        }
    }
}

pub(super) struct Log {
    /// The current path of the log's file.
    pub path: PathBuf,
    /// The path that the spout's `path` matched, before any rotation.
    pub origin: PathBuf,
    pub file: FileId,
    /// The hash of the `path` that matched the log. Under another `path`, the log is kept but not read.
    pub pattern_hash: u64,
    /// The offset of the first line.
    pub start: u64,
    pub offset: u64,
    /// The lines of an unfinished record that precede `offset`, and may be from the previous file.
    pub carried_lines: Bytes,
    /// The time of the first line in nanoseconds, if that is a CRI line.
    pub first_line_time: Option<i64>,
    pub fingerprint: Fingerprint,
    /// The hash of the bytes before `offset`, unless those were read from a gzip file.
    pub tail: Option<u64>,
    /// Replaces `fingerprint` and `tail` in format 1: the hash of the first bytes, up to `offset`.
    pub format_1_head: Option<u64>,
    /// The size of the file when all of it had been read.
    pub read_size: Option<u64>,
    /// The file's size at the latest check.
    pub size: u64,
    /// The file's modification time at the latest check, in nanoseconds.
    pub modified: i64,
    /// The file's creation time, in microseconds.
    pub created: Option<i64>,
    /// A size that the file is known to have reached with unread bytes, if it has not been found since.
    pub unverified_size: Option<u64>,
    /// An event has reported a write since the latest check.
    pub has_unseen_write: bool,
    pub is_gzip: bool,
    /// The number of the first snapshot that covers all emitted lines.
    pub covering_snapshot: u64,
    pub changed_at: Instant,
    pub missing: Option<Missing>,
    /// Set while the file may be a copy that another log is about to move to, and so is not read.
    pub deferred_since: Option<Instant>,
    pub is_queued: bool,
    pub has_timer: bool,
    pub reader: Option<Box<RecordReader>>,
    /// The cached checkpoint item, unless the log has changed since it was encoded.
    pub item: Option<Bytes>,
}

/// A file that is being truncated, moved or compressed gives such an error, and an event follows.
pub(super) fn is_transient(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::NotFound)
}

fn hash_tail(content: &mut Content, start: u64, offset: u64) -> io::Result<Option<u64>> {
    let length = TAIL_SIZE.min(offset - start);
    let tail = content.read_range(offset - length, length)?;
    Ok((tail.len() as u64 == length).then(|| xxh3_64(&tail)))
}

impl Log {
    pub fn new(path: PathBuf, pattern_hash: u64) -> Self {
        Log {
            origin: path.clone(),
            path,
            file: (0, 0),
            pattern_hash,
            start: 0,
            offset: 0,
            fingerprint: Fingerprint::default(),
            carried_lines: Bytes::new(),
            first_line_time: None,
            tail: None,
            format_1_head: None,
            read_size: None,
            size: 0,
            modified: 0,
            created: None,
            unverified_size: None,
            has_unseen_write: false,
            is_gzip: false,
            covering_snapshot: 0,
            changed_at: Instant::now(),
            missing: None,
            deferred_since: None,
            is_queued: false,
            has_timer: false,
            reader: None,
            item: None,
        }
    }

    pub fn is_unread(&self) -> bool {
        self.offset == self.start && self.carried_lines.is_empty()
    }

    /// Returns whether no line of the log is known yet, so that only its inode identifies it.
    pub fn is_unidentified(&self) -> bool {
        self.is_unread() && self.fingerprint.0.is_empty()
    }

    pub fn is_stable(&self) -> bool {
        self.changed_at.elapsed() >= STABLE_TIME
    }

    pub fn has_deferral_expired(&self) -> bool {
        self.deferred_since.is_some_and(|since| since.elapsed() >= STABLE_TIME)
    }

    fn get_descriptor(&self) -> Option<&File> {
        self.reader.as_ref()?.lines.content.file.as_ref()
    }

    /// Returns the link in `/proc` to the log's open file.
    pub fn get_descriptor_path(&self) -> Option<PathBuf> {
        Some(format!("/proc/self/fd/{}", self.get_descriptor()?.as_raw_fd()).into())
    }

    pub fn count_unread(&self) -> u64 {
        if self.read_size == Some(self.size) { 0 } else { self.size.saturating_sub(self.offset) }
    }

    pub fn is_possible_copy(&self) -> bool {
        self.deferred_since.is_some()
            || self.missing.as_ref().is_some_and(|missing| missing.was_deferred)
    }

    /// Returns the file's last known size if it has bytes that are unread and in no other log.
    pub fn get_size_if_unread(&self) -> Option<u64> {
        let has_unread = !self.is_fully_read()
            && (self.is_gzip || self.size > self.offset || !self.carried_lines.is_empty());
        self.unverified_size.or((has_unread && !self.is_possible_copy()).then_some(self.size))
    }

    /// Updates the size of a missing log from its descriptor, since a writer may still append to a deleted
    /// file. Returns whether the file has grown.
    pub fn refresh_missing_size(&mut self) -> bool {
        let descriptor = self.get_descriptor().filter(|_| self.missing.is_some());
        let Some(Ok(metadata)) = descriptor.map(File::metadata) else { return false };
        let has_grown = metadata.len() > self.size;
        if has_grown && let Some(missing) = &mut self.missing {
            missing.since = Instant::now();
            self.changed_at = Instant::now();
            self.size = metadata.len();
            self.modified = get_modified(&metadata);
            self.item = None;
        }
        has_grown
    }

    pub fn is_fully_read(&self) -> bool {
        self.read_size == Some(self.size)
    }

    pub fn match_content(&self, content: &mut Content) -> io::Result<Match> {
        let is_same_file = content.status.id == self.file;
        let compare = |is_equal| if is_equal { Match::Full } else { Match::Different };
        if let Some(head) = self.format_1_head {
            let is_long_enough = content.is_sequential() || content.size >= self.offset;
            return Ok(compare(
                is_long_enough
                    && xxh3_64(&content.read_range(0, HEAD_SIZE.min(self.offset))?) == head,
            ));
        } else if self.is_unidentified() {
            return Ok(compare(is_same_file));
        }
        let found = Fingerprint::compute(&content.read_range(self.start, HEAD_SIZE)?);
        // With an empty fingerprint, the log has only one unterminated line.
        if !self.fingerprint.0.is_empty() && !self.fingerprint.is_compatible(&found) {
            return Ok(Match::Different);
        } else if is_same_file && content.is_sequential() && self.tail.is_none() {
            // With a `tail`, the log was in a plain file, whose inode another gzip may have reused.
            return Ok(Match::Full);
        }
        Ok(match hash_tail(content, self.start, self.offset)? {
            Some(tail) if self.tail.is_some_and(|expected| expected != tail) => Match::Different,
            Some(_) if found.0.len() >= self.fingerprint.0.len() => Match::Full,
            _ => Match::Prefix,
        })
    }

    /// Makes the file at `path` the log's file. `content` is that file, and must contain the log.
    pub fn attach_file(&mut self, path: &Path, content: &mut Content) -> io::Result<()> {
        let start = if self.is_unidentified() {
            content.find_start()?.unwrap_or(if content.is_sequential() { 0 } else { content.size })
        } else {
            self.start
        };
        let head = content.read_range(start, HEAD_SIZE)?;
        let fingerprint = Fingerprint::compute(&head);
        self.first_line_time = parse_first_time(&head);
        if self.is_unidentified() {
            (self.start, self.offset) = (start, start);
        }
        let file = content.status.id;
        let modified = content.status.modified;
        // A device's number can change with each mount.
        if file.1 != self.file.1 {
            self.read_size = None;
        }
        if file != self.file || content.is_sequential() || self.is_unread() {
            self.reader = None;
        }
        if !content.is_sequential() && (self.format_1_head.is_some() || self.offset > content.size)
        {
            self.offset = self.offset.min(content.size);
            self.tail = hash_tail(content, self.start, self.offset)?;
        }
        if (content.size, modified, path) != (self.size, self.modified, &self.path) {
            // A copy may keep the original's mtime, so its age comes from the ctime.
            let age = (gale_tuple::time::now() / 1_000_000 - content.status.changed - 1).max(0);
            self.changed_at = Instant::now() - STABLE_TIME.min(Duration::from_secs(age as u64));
        }
        self.path = path.into();
        self.file = file;
        self.size = content.size;
        self.modified = modified;
        self.created = content.status.created;
        self.fingerprint = fingerprint;
        self.is_gzip = content.is_sequential();
        self.unverified_size = None;
        self.format_1_head = None;
        self.missing = None;
        self.item = None;
        Ok(())
    }

    pub fn open_reader(
        &self,
        settings: &FileSpout,
        decode: &Decode,
    ) -> Result<Option<Box<RecordReader>>> {
        let content = match Content::open_growing(&self.path, decode) {
            Ok(content) if content.status.id == self.file => content,
            Err(error) if !is_transient(&error) => return Err(error.into()),
            _ => return Ok(None),
        };
        self.create_reader(content, settings, decode).map(Some)
    }

    pub fn create_reader(
        &self,
        content: Content,
        settings: &FileSpout,
        decode: &Decode,
    ) -> Result<Box<RecordReader>> {
        let mut records =
            RecordReader::new(content, &self.origin.to_string_lossy(), settings, decode)?;
        records.lines.start = self.start;
        Ok(Box::new(records))
    }

    /// With `has_successor`, the file is complete, and an unfinished record is left in `carried_lines`.
    pub fn read_records(
        &mut self,
        has_successor: bool,
        settings: &FileSpout,
        decode: &Decode,
        out: &mut Output,
        limit: Limit,
    ) -> Result<Flow> {
        self.refresh_missing_size();
        let is_rotated = self.path != self.origin || self.missing.is_some();
        if self.is_fully_read() {
            return Ok(if self.missing.is_some() { Flow::Waiting } else { Flow::CaughtUp });
        } else if self.is_unidentified()
            && !(is_rotated && self.is_stable())
            && self.size == self.offset
        {
            return Ok(Flow::CaughtUp);
        }
        let reader = match self.reader.take() {
            None if self.missing.is_none() => self.open_reader(settings, decode)?,
            reader => reader,
        };
        let Some(mut records) = reader else { return Ok(Flow::Waiting) };
        let is_sequential = records.lines.content.is_sequential();
        records.lines.content.size = self.size;
        let is_complete = has_successor || is_sequential || self.is_stable();
        records.end_of_file = match (has_successor, is_complete) {
            (true, _) => EndOfFile::Carry,
            (false, true) if is_sequential || self.missing.is_some() => EndOfFile::Flush,
            (false, true) => EndOfFile::Suspend,
            (false, false) => EndOfFile::KeepOpen,
        };
        records.lines.is_growing = !(is_complete && (has_successor || is_sequential || is_rotated));
        records.carried_lines = self.carried_lines.clone();
        if self.is_unidentified() && records.lines.is_growing {
            self.reader = Some(records);
            return Ok(Flow::CaughtUp);
        }

        let rollback_positions = (out.rows().mark(), out.errors().mark());
        let result =
            records.emit_records(&self.path.to_string_lossy(), self.offset..u64::MAX, out, limit);
        let verify = |end| {
            let content = &mut records.lines.content;
            let tail = if is_sequential { None } else { hash_tail(content, self.start, end)? };
            // After a truncation since the last check, those were the bytes of another log.
            Ok((is_sequential || self.match_content(content)? == Match::Full)
                .then_some((end, tail)))
        };
        let is_retryable = |error: &io::Error| {
            is_transient(error)
                && !(is_sequential && self.is_stable() && error.kind() == ErrorKind::UnexpectedEof)
        };
        match result.and_then(verify) {
            Ok(Some(progress)) => ((self.offset, self.tail), self.item) = (progress, None),
            Err(error) if !error.downcast_ref().is_some_and(is_retryable) => return Err(error),
            _ => {
                out.rows().rewind(rollback_positions.0);
                out.errors().rewind(rollback_positions.1);
                return Ok(Flow::Waiting);
            }
        }
        self.carried_lines = std::mem::take(&mut records.carried_lines);
        let is_exhausted = records.lines.is_exhausted;
        // A last line without its end is read once the file is known to be complete.
        self.read_size = Some(self.size)
            .filter(|&size| is_exhausted && (!records.lines.is_growing || self.offset == size))
            .filter(|_| has_successor || self.carried_lines.is_empty());
        if is_exhausted && !is_sequential && self.is_stable() {
            records.lines.release_buffer();
        }
        self.reader = Some(records).filter(|_| !(is_exhausted && is_sequential));
        Ok(if is_exhausted { Flow::CaughtUp } else { Flow::More })
    }
}
