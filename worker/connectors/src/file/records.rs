//! Decodes the records of one file. A record is a line, unless lines are [joined](super::joiner), or it is
//! CSV, which has a header and may have line ends between quotes.

use std::ops::Range;

use anyhow::{Result, bail};
use bytes::Bytes;
use gale_formats::{Decoder, split_first_line};
use gale_spi::Output;
use gale_topology::spec::{Decode, FileSpout, Format};
use gale_tuple::MAX_RECORD_SIZE;

use super::content::Content;
use super::joiner::{Joiner, Record};
use super::lines::LineReader;
use super::partition_values::PartitionValues;

/// The header must be within this many non-blank lines, since a title may precede it.
const MAX_HEADER_SEARCH_LINES: usize = 50;

/// A title that has a field's name parses as a header, so this many more lines are checked for another.
const SECOND_HEADER_SEARCH_LINES: usize = 5;

/// The joiner's positions are offsets plus this, so that carried lines can precede offset 0.
const POSITION_BIAS: u64 = 1 << 32;

/// Beyond this size, an unfinished record ends with its file.
const MAX_CARRIED_SIZE: u64 = 2 * MAX_RECORD_SIZE as u64;

/// With a watermark, that moves after each block of this size. So which records are late depends only on
/// the file.
const WATERMARK_BLOCK_SIZE: u64 = 32 << 10;

/// What happens to an unfinished record of joined lines at the end of the file.
#[derive(Clone, Copy)]
pub(super) enum EndOfFile {
    /// The record waits for more lines.
    KeepOpen,
    /// The record is emitted, but a container message without its last part stays in
    /// [`RecordReader::carried_lines`], since the rest may follow at any time.
    Suspend,
    /// The record is emitted, and a container message without its last part is rejected.
    Flush,
    /// The record's lines move to [`RecordReader::carried_lines`], for the next file.
    Carry,
}

/// The condition that ends a read.
#[derive(Clone, Copy)]
pub(super) enum Limit {
    /// At about this many bytes of output.
    Output(usize),
    /// After the record that reaches this offset, so at the same record in every run.
    Offset(u64),
}

impl Limit {
    /// Returns the limit of a read that begins at `offset`, and may emit `budget` bytes.
    pub fn new(has_watermark: bool, offset: u64, budget: usize) -> Self {
        if has_watermark {
            Limit::Offset((offset / WATERMARK_BLOCK_SIZE + 1) * WATERMARK_BLOCK_SIZE)
        } else {
            Limit::Output(budget)
        }
    }

    /// Returns the size of the blocks to decode at once, and the offset at which they must stop.
    fn get_block_bounds(self, range_end: u64) -> (usize, u64) {
        match self {
            Limit::Output(budget) => (budget / 4, range_end),
            Limit::Offset(end) => (usize::MAX, end.min(range_end)),
        }
    }

    /// `start` is the offset where the read began, and `offset` is that of the next line.
    fn is_reached(self, out: &Output, start: u64, offset: u64) -> bool {
        match self {
            // Blank lines emit nothing, so the input must count too.
            Limit::Output(budget) => {
                out.size() + budget / 8 >= budget
                    || offset > start.saturating_add(MAX_RECORD_SIZE as u64)
            }
            Limit::Offset(end) => offset >= end,
        }
    }
}

pub(super) struct RecordReader {
    pub lines: LineReader,
    pub end_of_file: EndOfFile,
    /// Lines of an unfinished record that precede the next range. A read removes those that it emits.
    pub carried_lines: Bytes,
    decoder: Decoder,
    joiner: Option<Joiner>,
    partition: PartitionValues,
    is_csv: bool,
    /// The offset of the first record, once the header has been found.
    body_offset: Option<u64>,
}

impl RecordReader {
    /// The directories of `path` may have the values of fields.
    pub fn new(
        content: Content,
        path: &str,
        settings: &FileSpout,
        decode: &Decode,
    ) -> Result<Self> {
        let is_csv = decode.format == Format::Csv;
        let body_offset = (!is_csv || decode.header == Some(false)).then_some(0);
        let partition = PartitionValues::new(path, decode)?;
        let mut decoder = Decoder::new(&partition.adapt_settings(decode))?;
        decoder.encoding = content.record_encoding;
        Ok(RecordReader {
            lines: LineReader::new(content),
            end_of_file: EndOfFile::Flush,
            carried_lines: Bytes::new(),
            decoder,
            joiner: Joiner::new(settings)?,
            partition,
            is_csv,
            body_offset,
        })
    }

    /// Emits records that start in `range`, and returns the offset up to which `range` has been read.
    pub fn emit_records(
        &mut self,
        name: &str,
        range: Range<u64>,
        out: &mut Output,
        limit: Limit,
    ) -> Result<u64> {
        let Some(body_offset) = self.find_body_offset()? else { return Ok(range.start) };
        let range = range.start.max(body_offset)..range.end;
        let end = if self.is_csv {
            let partition = std::mem::take(&mut self.partition);
            let end = partition.fill_emitted(out, |out| self.emit_csv(name, range, out, limit));
            self.partition = partition;
            end
        } else if let Some(mut joiner) = self.joiner.take() {
            let end = self.emit_joined(&mut joiner, name, range, out, limit);
            self.joiner = Some(joiner);
            end
        } else {
            self.emit_lines(name, range, out, limit)
        };
        Ok(end?)
    }

    fn emit_lines(
        &mut self,
        name: &str,
        range: Range<u64>,
        out: &mut Output,
        limit: Limit,
    ) -> std::io::Result<u64> {
        let start = range.start;
        let (size, end) = limit.get_block_bounds(range.end);
        let read_until = self.lines.read_blocks(start..end, size, |lines, offset| {
            self.decoder.emit_lines(lines, out, |index| {
                format!("{name}, at byte {}", offset + index as u64)
            });
            (lines.len(), !limit.is_reached(out, start, offset + lines.len() as u64))
        })?;
        // Resuming at a line boundary avoids decompressing the file again.
        Ok(read_until.max(self.lines.offset).min(range.end))
    }

    fn emit_joined(
        &mut self,
        joiner: &mut Joiner,
        name: &str,
        range: Range<u64>,
        out: &mut Output,
        limit: Limit,
    ) -> std::io::Result<u64> {
        let RecordReader { lines, decoder, carried_lines, .. } = self;
        let carried_end = range.start + POSITION_BIAS;
        let carried_start = carried_end - carried_lines.len() as u64;
        let first_position = lines.start + POSITION_BIAS;
        let mut emit_all = |records: Vec<Record>, out: &mut Output| {
            for record in records {
                let location =
                    || format!("{name}, at byte {}", record.offset.saturating_sub(POSITION_BIAS));
                let is_cut_off = record.lacks_start
                    && record.offset > first_position
                    && !decoder.is_skipped(&record.text);
                let problem = match (record.partial_lines.is_empty(), is_cut_off) {
                    (true, false) => {
                        decoder.emit(&record.text, out, location);
                        continue;
                    }
                    (true, true) => {
                        "these lines continue a record that was emitted after 5 s of silence"
                    }
                    (false, _) => "a partial container log line has no continuation",
                };
                decoder.reject_record(
                    &record.text,
                    &format!("{}: {problem}", location()),
                    out,
                    &|_| {},
                );
            }
        };
        let start = if joiner.get_pending_offset() == Some(carried_start) {
            lines.offset
        } else {
            joiner.take_pending();
            let mut index = 0;
            while let Some((line, length)) = split_first_line(&carried_lines[index..]) {
                emit_all(joiner.push_line(line, carried_start + index as u64), out);
                index += length;
            }
            range.start
        };
        let read_until = lines.read_lines(start..range.end, |line, _, offset| {
            let finished = joiner.push_line(line, offset + POSITION_BIAS);
            let is_unfinished = finished.is_empty();
            emit_all(finished, out);
            is_unfinished || !limit.is_reached(out, start, offset)
        })?;
        let end_position = read_until + POSITION_BIAS;
        let pending_position = joiner.get_pending_offset().unwrap_or(end_position);
        let pending_offset = pending_position.max(carried_end) - POSITION_BIAS;
        let carried_size = carried_end.saturating_sub(pending_position) as usize;
        *carried_lines = carried_lines.slice(carried_lines.len() - carried_size..);
        match self.end_of_file {
            _ if !lines.is_exhausted => return Ok(pending_offset),
            EndOfFile::KeepOpen => return Ok(pending_offset),
            EndOfFile::Carry if end_position - pending_position <= MAX_CARRIED_SIZE => {
                let mut pending_lines = carried_lines.to_vec();
                pending_lines
                    .extend(lines.content.read_range(pending_offset, read_until - pending_offset)?);
                if pending_lines.last().is_some_and(|&byte| byte != b'\n') {
                    pending_lines.push(b'\n');
                }
                *carried_lines = pending_lines.into();
                joiner.take_pending();
            }
            EndOfFile::Suspend => {
                let mut records = joiner.take_pending();
                let can_resume = |record: &mut Record| {
                    (1..=MAX_RECORD_SIZE).contains(&record.partial_lines.len())
                };
                let partial = records.extract_if(.., can_resume);
                *carried_lines = partial.flat_map(|record| record.partial_lines).collect();
                emit_all(records, out);
            }
            EndOfFile::Carry | EndOfFile::Flush => {
                carried_lines.clear();
                emit_all(joiner.take_pending(), out);
            }
        }
        Ok(read_until)
    }

    fn emit_csv(
        &mut self,
        name: &str,
        range: Range<u64>,
        out: &mut Output,
        limit: Limit,
    ) -> std::io::Result<u64> {
        let decoder = &mut self.decoder;
        let start = range.start;
        // A row with its offset. Line ends between quotes stay as they are stored.
        let mut unfinished: Option<(Vec<u8>, u64)> = None;
        let (size, end) = limit.get_block_bounds(range.end);
        let read_until = self.lines.read_blocks(range, size, |lines, block_offset| {
            // The record that reaches `end` is not part of a run, so that the read stops after it.
            let run_end = end.saturating_sub(block_offset + 1).min(lines.len() as u64) as usize;
            let mut consumed = 0;
            loop {
                if unfinished.is_none() && consumed < run_end {
                    consumed = decoder.emit_line_run(&lines[..run_end], consumed, out);
                }
                let offset = block_offset + consumed as u64;
                let Some((line, length)) = split_first_line(&lines[consumed..]) else {
                    return (
                        consumed,
                        unfinished.is_some() || !limit.is_reached(out, start, offset),
                    );
                };
                let stored = &lines[consumed..consumed + length];
                consumed += length;
                if let Some((row, _)) = &mut unfinished {
                    row.extend_from_slice(stored);
                    // Quotes come in pairs unless one of them ends the cell.
                    if memchr::memchr_iter(b'"', line).count().is_multiple_of(2)
                        && row.len() <= MAX_RECORD_SIZE
                    {
                        continue;
                    }
                } else if decoder.is_unfinished(line) {
                    unfinished = Some((
                        stored.strip_prefix("\u{feff}".as_bytes()).unwrap_or(stored).to_vec(),
                        offset,
                    ));
                    continue;
                }
                let (row, first) =
                    unfinished.as_ref().map_or((line, offset), |(row, first)| (row, *first));
                decoder.emit(row, out, || format!("{name}, at byte {first}"));
                unfinished = None;
                if limit.is_reached(out, start, offset + length as u64) {
                    return (consumed, false);
                }
            }
        })?;
        match unfinished {
            Some((_, first)) if self.lines.is_growing => return Ok(first),
            Some((row, first)) => decoder.emit(&row, out, || format!("{name}, at byte {first}")),
            None => {}
        }
        Ok(read_until)
    }

    /// Returns `None` if the file is empty or has no header yet.
    fn find_body_offset(&mut self) -> Result<Option<u64>> {
        if self.body_offset.is_some() {
            return Ok(self.body_offset);
        }
        let decoder = &mut self.decoder;
        let mut errors = Vec::new();
        let mut is_found = false;
        let end = self.lines.read_lines(0..u64::MAX, |line, _, _| {
            if !decoder.is_skipped(line) {
                is_found = decoder.read_header(line).map_err(|error| errors.push(error)).is_ok();
            }
            !is_found && errors.len() < MAX_HEADER_SEARCH_LINES
        })?;
        match errors.last() {
            Some(error)
                if !is_found
                    && (!self.lines.is_growing || errors.len() == MAX_HEADER_SEARCH_LINES) =>
            {
                bail!(
                    "no line is a header with the `fields`; in the closest match, {error}; if the file has none, set `header: false`"
                )
            }
            _ if is_found => {
                self.body_offset = Some(self.reject_ambiguous_header(end).map(|()| end)?)
            }
            _ => {}
        }
        Ok(self.body_offset)
    }

    fn reject_ambiguous_header(&mut self, body_offset: u64) -> Result<()> {
        let mut remaining_count = SECOND_HEADER_SEARCH_LINES;
        let mut second_header = None;
        self.lines.read_lines(body_offset..u64::MAX, |line, _, offset| {
            remaining_count -= usize::from(!self.decoder.is_skipped(line));
            second_header = self.decoder.is_alternative_header(line).then_some(offset);
            second_header.is_none() && remaining_count > 0
        })?;
        let Some(offset) = second_header else { return Ok(()) };
        bail!(
            "the line at byte {offset} and one before it could each be the header; add another column to `fields`, or remove the title"
        )
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_csv_read_stops_after_the_record_that_reaches_the_offset() {
        let records =
            ["1,a\n", "2,\"b\"\r\n", "3,\"c\nd\"\n", "4,5\" disk\n", "5,e\n", "6,f\n", "7,g"];
        let (file, text) = (tempfile::NamedTempFile::new().unwrap(), records.concat());
        std::fs::write(&file, &text).unwrap();
        let decode =
            from_value(json!({"format": "csv", "header": false, "fields": ["n", "text"]})).unwrap();
        let settings = from_value(json!({"path": "unused"})).unwrap();
        for end in 1..=text.len() {
            let content = Content::open_complete(file.path(), text.len() as u64, &decode).unwrap();
            let mut reader = RecordReader::new(content, "", &settings, &decode).unwrap();
            let mut out = Output::new("test", 0);
            let offset = reader
                .emit_records("test", 0..u64::MAX, &mut out, Limit::Offset(end as u64))
                .unwrap();
            let count = (1..).find(|&count| records[..count].concat().len() >= end).unwrap();
            assert_eq!(
                (offset as usize, out.rows().len()),
                (records[..count].concat().len(), count)
            );
            reader
                .emit_records("test", offset..u64::MAX, &mut out, Limit::Output(1 << 20))
                .unwrap();
            let texts: Vec<_> =
                out.rows().iter().filter_map(|tuple| tuple.get(1).as_str()).collect();
            assert_eq!(texts, ["a", "b", "c\nd", "5\" disk", "e", "f", "g"]);
        }
    }
}
