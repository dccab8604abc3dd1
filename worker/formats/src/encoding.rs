//! Converts records to UTF-8.

use std::borrow::Cow;
use std::io::Read;

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;

/// Converts `record` from `encoding`. A malformed sequence becomes a byte that is invalid in UTF-8, so
/// that it fails only a field that contains it.
#[inline]
pub(super) fn convert_to_utf8<'r>(
    encoding: Option<&'static Encoding>,
    record: &'r [u8],
) -> Cow<'r, [u8]> {
    match encoding {
        Some(encoding) if !(encoding.is_ascii_compatible() && record.is_ascii()) => {
            transcode_record(encoding, record).into()
        }
        _ => record.into(),
    }
}

fn transcode_record(encoding: &'static Encoding, record: &[u8]) -> Vec<u8> {
    let mut text = String::new();
    let buffer = [0; 256];
    let reader =
        DecodeReaderBytesBuilder::new().encoding(Some(encoding)).build_with_buffer(record, buffer);
    // Reading from memory does not fail.
    let _ = reader.and_then(|mut reader| reader.read_to_string(&mut text));
    text.split(char::REPLACEMENT_CHARACTER).map(str::as_bytes).collect::<Vec<_>>().join(&0xff)
}
