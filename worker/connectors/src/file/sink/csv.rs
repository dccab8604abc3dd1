//! Encodes rows as CSV, with the quoting of RFC 4180.

use gale_tuple::Value;

use crate::values::format_plain_text;

/// Appends one line. Null is an empty cell, and empty text is `""`.
pub(super) fn write_csv_line<'a>(
    values: impl Iterator<Item = Value<'a>>,
    escapes_formulas: bool,
    scratch: &mut Vec<u8>,
    output: &mut Vec<u8>,
) {
    let start = output.len();
    for (index, value) in values.enumerate() {
        if index > 0 {
            output.push(b',');
        }
        if !value.is_null() {
            let text = format_plain_text(value, scratch);
            // Base64 and durations can start with a sign, and are not formulas.
            let is_escaped =
                escapes_formulas && matches!(value, Value::Text(_)) && is_formula(text);
            write_cell(text, is_escaped, output);
        }
    }
    // Readers skip a blank line.
    if output.len() == start {
        output.extend_from_slice(b"\"\"");
    }
    output.push(b'\n');
}

/// Returns whether a spreadsheet may evaluate `text`. Leading apostrophes are ignored, so that removing
/// one from each such cell restores the original.
fn is_formula(text: &[u8]) -> bool {
    let is_number = || {
        text.last().is_some_and(u8::is_ascii_digit)
            && str::from_utf8(text).is_ok_and(|text| text.parse::<f64>().is_ok())
    };
    let first = text.iter().find(|&&byte| byte != b'\'' && byte != b' ');
    matches!(first, Some(b'=' | b'+' | b'-' | b'@' | b'\t' | b'\r' | b'\n')) && !is_number()
}

fn write_cell(text: &[u8], is_escaped: bool, output: &mut Vec<u8>) {
    // Spreadsheets in some locales split at `;` or a tab.
    let is_special = |byte: &u8| matches!(byte, b',' | b'"' | b'\n' | b'\r' | b';' | b'\t');
    if !is_escaped && !text.is_empty() && !text.iter().any(is_special) {
        return output.extend_from_slice(text);
    }
    output.extend_from_slice(if is_escaped { b"\"'" } else { b"\"" });
    for piece in text.split_inclusive(|&byte| byte == b'"') {
        output.extend_from_slice(piece);
        if piece.ends_with(b"\"") {
            output.push(b'"');
        }
    }
    output.push(b'"');
}
