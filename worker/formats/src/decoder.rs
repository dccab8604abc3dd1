//! The part of decoding that all formats share.

use anyhow::Result;
use encoding_rs::Encoding;
use gale_spi::{BadTuple, Origin, Output};
use gale_topology::spec::Decode;
use gale_tuple::{MAX_RECORD_SIZE, Value, Writer};

use crate::encoding::convert_to_utf8;
use crate::format::{RecordFormat, SkipRule};
use crate::registry::create_format;

/// A decoder for the records of one input, in the format that a component's `decode` settings name.
pub struct Decoder {
    format: Box<dyn RecordFormat>,
    /// Cached, so that a record costs one call into the format and not two.
    skip_rule: SkipRule,
    /// The header in the input's own encoding, which is stored with each dead letter.
    raw_header: Vec<u8>,
    /// The character encoding of the records, or `None` for UTF-8.
    pub encoding: Option<&'static Encoding>,
}

/// Returns the first line without its terminator and byte order mark, and its length including both.
#[inline]
pub fn split_first_line(lines: &[u8]) -> Option<(&[u8], usize)> {
    let line = memchr::memchr(b'\n', lines).map_or(lines, |end| &lines[..end]);
    let length = lines.len().min(line.len() + 1);
    let line = line.strip_suffix(b"\r").unwrap_or(line);
    (length > 0).then(|| (line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line), length))
}

impl Decoder {
    /// Creates a decoder, or fails if the pattern or the encoding in `settings` is invalid.
    pub fn new(settings: &Decode) -> Result<Self> {
        let format = create_format(settings)?;
        Ok(Decoder {
            skip_rule: format.skip_rule(),
            format,
            raw_header: Vec::new(),
            encoding: settings.get_encoding().map_err(anyhow::Error::msg)?,
        })
    }

    /// Emits the tuple of `record`, unless the record is skipped. A record that cannot be decoded is
    /// rejected, with a reason that starts with `location`.
    #[inline]
    pub fn emit(&mut self, record: &[u8], out: &mut Output, location: impl FnOnce() -> String) {
        self.emit_with_metadata(record, out, location, |_| {});
    }

    /// Calls [`Decoder::emit`] for each line of `lines`. `location` receives the offset of a line.
    pub fn emit_lines(
        &mut self,
        lines: &[u8],
        out: &mut Output,
        location: impl Fn(usize) -> String,
    ) {
        let mut offset = 0;
        loop {
            offset = self.emit_line_run(lines, offset, out);
            let Some((line, length)) = split_first_line(&lines[offset..]) else { return };
            self.emit(line, out, || location(offset));
            offset += length;
        }
    }

    /// Emits the tuples of some consecutive lines from `offset`, which is faster than one at a time. Each
    /// is a complete, valid record that ends with a newline. Returns the offset of the first other line.
    #[inline]
    pub fn emit_line_run(&mut self, lines: &[u8], offset: usize, out: &mut Output) -> usize {
        match self.encoding {
            None => self.format.decode_lines(lines, offset, out.rows()),
            Some(_) => offset,
        }
    }

    /// Removes one Avro datum from the start of `block`, and emits or rejects it as [`Decoder::emit`] does.
    /// [`Decoder::read_header`] sets the writer's schema. Fails if the datum's end cannot be found.
    #[inline]
    pub fn emit_datum(
        &mut self,
        block: &mut &[u8],
        out: &mut Output,
        location: impl FnOnce() -> String,
    ) -> Result<(), BadTuple> {
        let mut length = None;
        let result = out.rows().try_row(|row| self.format.decode_prefix(block, &mut length, row));
        let Some(datum) = length.and_then(|length| block.split_off(..length)) else {
            return result;
        };
        if let Err(BadTuple(reason)) = result {
            self.reject_record(datum, &format!("{}: {reason}", location()), out, &|_| {});
        }
        Ok(())
    }

    /// Works like [`Decoder::emit`], and appends the fields that `write_metadata` writes.
    #[inline]
    pub fn emit_with_metadata(
        &mut self,
        record: &[u8],
        out: &mut Output,
        location: impl FnOnce() -> String,
        write_metadata: impl Fn(&mut Writer<'_>),
    ) {
        if self.is_skipped(record) {
            return;
        }
        if let Err(BadTuple(reason)) =
            out.rows().try_row(|row| self.decode(record, row).map(|()| write_metadata(row)))
        {
            self.reject_record(record, &format!("{}: {reason}", location()), out, &write_metadata);
        }
    }

    /// Returns whether `record` produces neither a tuple nor an error, as a blank line does.
    #[inline]
    pub fn is_skipped(&self, record: &[u8]) -> bool {
        match self.skip_rule {
            SkipRule::Never => false,
            SkipRule::Blank => {
                record.first().is_none_or(|&first| first <= b' ')
                    && record.iter().all(u8::is_ascii_whitespace)
            }
            SkipRule::Custom => self.format.is_skipped(&convert_to_utf8(self.encoding, record)),
        }
    }

    /// Uses `line` as the header of the records that follow, or returns why it is not a header. A
    /// format without headers ignores it.
    pub fn read_header(&mut self, line: &[u8]) -> Result<(), String> {
        self.format.read_header(&convert_to_utf8(self.encoding, line))?;
        if self.format.has_header() {
            self.raw_header = line.to_vec();
        }
        Ok(())
    }

    /// Returns whether `line`, which follows the header, is as plausible a header as that one.
    pub fn is_alternative_header(&self, line: &[u8]) -> bool {
        self.format.is_alternative_header(&convert_to_utf8(self.encoding, line))
    }

    /// Returns whether the record that starts with `line` continues on the next line.
    pub fn is_unfinished(&mut self, line: &[u8]) -> bool {
        self.format.is_unfinished(&convert_to_utf8(self.encoding, line))
    }

    /// Writes the fields of `record` to `row`. After an error, the caller must discard the row.
    #[inline]
    pub fn decode(&mut self, record: &[u8], row: &mut Writer<'_>) -> Result<(), BadTuple> {
        if self.encoding.is_none() && record.len() <= MAX_RECORD_SIZE {
            self.format.decode(record, row)
        } else {
            self.check_and_transcode(record, row)
        }
    }

    /// The slow path of [`Decoder::decode`], which is kept out of its callers' loops.
    fn check_and_transcode(&mut self, record: &[u8], row: &mut Writer<'_>) -> Result<(), BadTuple> {
        if record.len() > MAX_RECORD_SIZE {
            return Err(format!("the record is longer than {} MiB", MAX_RECORD_SIZE >> 20).into());
        }
        self.format.decode(&convert_to_utf8(self.encoding, record), row)
    }

    /// Emits `record` on `errors`. A replay decodes it, and appends the fields that `write_metadata` writes.
    #[cold]
    pub fn reject_record(
        &self,
        record: &[u8],
        reason: &str,
        out: &mut Output,
        write_metadata: &dyn Fn(&mut Writer<'_>),
    ) {
        let mut metadata = Vec::new();
        write_metadata(&mut Writer::new(&mut metadata));
        // An oversized record has been truncated, so it cannot be replayed.
        let origin = if record.len() > MAX_RECORD_SIZE {
            Origin::NotReplayable
        } else {
            Origin::Record { header: &self.raw_header, more: &metadata }
        };
        out.reject_from(origin, reason, |raw| raw.value(Value::text_or_bytes(record)));
    }
}

#[cfg(test)]
mod tests {
    use gale_tuple::Tuple;
    use serde_json::json;

    use super::*;

    fn create_decoder(settings: serde_json::Value) -> Decoder {
        Decoder::new(&serde_json::from_value(settings).unwrap()).unwrap()
    }

    fn decode_to_json(decoder: &mut Decoder, record: &[u8]) -> Result<serde_json::Value, String> {
        let mut row = Vec::new();
        decoder.decode(record, &mut Writer::new(&mut row)).map_err(|error| error.0)?;
        Ok(json!(Tuple::new(&row).values().collect::<Vec<_>>()))
    }

    #[test]
    fn each_format_decodes_its_record_and_only_bytes_keeps_a_blank_one() {
        for (settings, record, expected) in [
            (json!({"format": "lines"}), "a b", json!(["a b"])),
            (json!({"format": "bytes"}), "abc", json!(["YWJj"])),
            (json!({"format": "json", "fields": ["n"]}), r#"{"n":"7"}"#, json!(["7"])),
            (
                json!({"format": "json", "fields": ["n"], "types": {"n": "int"}}),
                r#"{"n":"7"}"#,
                json!([7]),
            ),
            (json!({"format": "csv", "fields": ["a", "b"]}), "1,2", json!(["1", "2"])),
            (json!({"format": "regex", "pattern": r"n=(?<n>\d+)"}), "n=7", json!(["7"])),
        ] {
            let mut decoder = create_decoder(settings.clone());
            assert_eq!(decode_to_json(&mut decoder, record.as_bytes()), Ok(expected), "{settings}");
            assert_eq!(decoder.is_skipped(b" "), settings["format"] != "bytes", "{settings}");
            let error = decode_to_json(&mut decoder, &vec![b'x'; MAX_RECORD_SIZE + 1]).unwrap_err();
            assert!(error.starts_with("the record is longer than"), "{settings}: {error}");
        }
    }

    #[test]
    fn header_is_transcoded_for_the_format_and_kept_raw_for_dead_letters() {
        let mut decoder =
            create_decoder(json!({"format": "csv", "fields": ["é", "b"], "encoding": "latin1"}));
        decoder.read_header(b"b;\xe9").unwrap();
        assert_eq!(decoder.raw_header, b"b;\xe9");
        assert!(decoder.is_skipped(b"b;\xe9"));
        assert_eq!(decode_to_json(&mut decoder, b"1;\xe8"), Ok(json!(["è", "1"])));
    }
}
