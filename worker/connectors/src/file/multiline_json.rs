//! Converts a JSON array of records, or a series of indented objects, to one record per line.

use std::io::{self, ErrorKind, Read};

/// Returns whether `head` starts an array of objects or an indented object. `[INFO]` starts neither.
pub(super) fn is_multiline_json(head: &[u8]) -> bool {
    match head.strip_prefix("\u{feff}".as_bytes()).unwrap_or(head).trim_ascii_start() {
        [b'[', rest @ ..] => matches!(rest.trim_ascii_start(), [b'{' | b']', ..]),
        [b'{', b'\r' | b'\n', ..] => true,
        _ => false,
    }
}

/// Puts each record on one line. It only replaces bytes, so offsets equal those in the file.
pub(super) struct JsonLineSplitter<R> {
    text: R,
    is_in_array: bool,
    /// The nesting depth within the current record.
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
}

impl<R> JsonLineSplitter<R> {
    pub fn new(text: R) -> Self {
        JsonLineSplitter {
            text,
            is_in_array: false,
            depth: 0,
            is_in_string: false,
            is_escaped: false,
        }
    }
}

impl<R: Read> Read for JsonLineSplitter<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.text.read(buffer)?;
        if length == 0 && !buffer.is_empty() && (self.is_in_array || self.depth > 0) {
            let cause = "the file's JSON is truncated, or has an unclosed bracket or quote";
            return Err(io::Error::new(ErrorKind::InvalidData, cause));
        }
        for byte in &mut buffer[..length] {
            match (*byte, self.depth, self.is_in_array) {
                _ if self.is_in_string => {
                    self.is_in_string = self.is_escaped || *byte != b'"';
                    self.is_escaped = !self.is_escaped && *byte == b'\\';
                }
                (b'"', ..) => self.is_in_string = true,
                (b'[', 0, false) | (b']' | b',', 0, true) => {
                    self.is_in_array = *byte != b']';
                    *byte = b'\n';
                }
                (b'{' | b'[', ..) => self.depth += 1,
                (b'}' | b']', 1.., _) => self.depth -= 1,
                (b'\n', 1.., _) => *byte = b' ',
                _ => {}
            }
        }
        Ok(length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_record_is_one_line_for_any_read_boundary() {
        let text = "[{\"a\":\n[1,{}]},\n{\"b\":\"\\\"],\\\\\"}]\n{\n}".as_bytes();
        for split_index in 0..text.len() {
            let (front, back) = text.split_at(split_index);
            let lines = io::read_to_string(JsonLineSplitter::new(front.chain(back))).unwrap();
            assert_eq!(lines, "\n{\"a\": [1,{}]}\n\n{\"b\":\"\\\"],\\\\\"}\n\n{ }");
        }
    }
}
