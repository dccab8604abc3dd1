//! Collects JSON messages as lines, since a run of lines decodes faster than its records one at a time.

use gale_formats::Decoder;
use gale_spi::Output;

#[derive(Default)]
pub(super) struct MessageRun {
    lines: Vec<u8>,
    /// The start of each line in `lines`, and the offset of its message.
    offsets: Vec<(usize, i64)>,
}

impl MessageRun {
    pub fn size(&self) -> usize {
        self.lines.len()
    }

    /// Appends `record` unless it would not be one line. Returns whether it has done so.
    #[inline]
    pub fn try_push(&mut self, record: &[u8], offset: i64) -> bool {
        let is_line = record.first() == Some(&b'{')
            && record.last() == Some(&b'}')
            && memchr::memchr(b'\n', record).is_none();
        if is_line {
            self.offsets.push((self.lines.len(), offset));
            self.lines.extend_from_slice(record);
            self.lines.push(b'\n');
        }
        is_line
    }

    /// Emits and removes the records. `locate` describes the message at an offset.
    #[inline]
    pub fn emit_records(
        &mut self,
        decoder: &mut Decoder,
        out: &mut Output,
        locate: impl Fn(i64) -> String,
    ) {
        if !self.lines.is_empty() {
            decoder.emit_lines(&self.lines, out, |start| {
                locate(self.offsets[self.offsets.partition_point(|(other, _)| *other < start)].1)
            });
            self.lines.clear();
            self.offsets.clear();
        }
    }
}
