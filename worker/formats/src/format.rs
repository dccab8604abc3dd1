//! The trait that each format implements.

use gale_spi::BadTuple;
use gale_tuple::{BatchBuilder, Writer};

/// The records that produce neither a tuple nor an error.
#[derive(Clone, Copy)]
pub(crate) enum SkipRule {
    /// Every record is decoded.
    Never,
    /// Records of only ASCII whitespace are skipped.
    Blank,
    /// [`RecordFormat::is_skipped`] decides, at the cost of a call for each record.
    Custom,
}

/// A record format. Only [`RecordFormat::decode`] is required.
///
/// The [`crate::Decoder`] converts each record and line from the stated `encoding` to UTF-8 before it
/// passes it on. The result may still contain invalid bytes.
pub(crate) trait RecordFormat: Send {
    /// Writes one value to `row` for each output field. After an error, the caller discards the row.
    fn decode(&mut self, record: &[u8], row: &mut Writer<'_>) -> Result<(), BadTuple>;

    /// Decodes the record at the start of `input`, in a format whose records mark their own end. It sets
    /// `length` to the record's length unless that is malformed, even if a field then fails.
    fn decode_prefix(
        &mut self,
        _input: &[u8],
        _length: &mut Option<usize>,
        _row: &mut Writer<'_>,
    ) -> Result<(), BadTuple> {
        Err("a record of this format does not mark its end".into())
    }

    /// Returns which records are skipped. It is called once.
    fn skip_rule(&self) -> SkipRule {
        SkipRule::Blank
    }

    /// Returns whether `record` is skipped under [`SkipRule::Custom`].
    fn is_skipped(&self, _record: &[u8]) -> bool {
        false
    }

    /// Decodes consecutive lines from `offset` in one call, and returns the offset of the first line
    /// that it leaves to [`RecordFormat::decode`].
    fn decode_lines(&mut self, _lines: &[u8], offset: usize, _rows: &mut BatchBuilder) -> usize {
        offset
    }

    /// Uses `line` as the header of the records that follow, or returns why it is not a header.
    fn read_header(&mut self, _line: &[u8]) -> Result<(), String> {
        Ok(())
    }

    /// Returns whether `line`, which follows the header, is as plausible a header as that one.
    fn is_alternative_header(&self, _line: &[u8]) -> bool {
        false
    }

    /// Returns whether the record that starts with `line` continues on the next line.
    fn is_unfinished(&mut self, _line: &[u8]) -> bool {
        false
    }

    /// Returns whether the format has read a header, without which a dead letter could not be replayed.
    fn has_header(&self) -> bool {
        false
    }
}
