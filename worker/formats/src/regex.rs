//! The `regex` format: each named group of a pattern is a field.

use anyhow::Result;
use gale_spi::BadTuple;
use gale_topology::spec::Decode;
use gale_tuple::{Text, Writer};
use regex::{CaptureLocations, Regex};

use crate::field::Field;
use crate::format::RecordFormat;

pub(crate) struct RegexFormat {
    regex: Regex,
    captures: CaptureLocations,
    /// Each output field, after the index of its capture group.
    fields: Vec<(usize, Field)>,
}

impl RegexFormat {
    pub fn new(settings: &Decode) -> Result<Self> {
        let regex = settings.compile_regex()?;
        let find_group = |name: &String| {
            let group_index = regex.capture_names().position(|group| group == Some(name))?;
            Some((group_index, Field::new(settings, name)))
        };
        let fields = settings.get_output_fields().iter().filter_map(find_group).collect();
        Ok(RegexFormat { captures: regex.capture_locations(), regex, fields })
    }
}

impl RecordFormat for RegexFormat {
    fn decode(&mut self, record: &[u8], row: &mut Writer<'_>) -> Result<(), BadTuple> {
        let masked;
        let text = match Text::from_utf8(record) {
            Some(text) => text.as_str(),
            None => {
                masked = mask_invalid_bytes(record);
                &masked
            }
        };
        self.regex
            .captures_read(&mut self.captures, text)
            .ok_or("the record does not match the pattern")?;
        for (group_index, field) in &self.fields {
            let bytes = self.captures.get(*group_index).map(|(start, end)| &record[start..end]);
            field.write_text(bytes.map(|bytes| field.check_text(bytes)).transpose()?, row)?;
        }
        Ok(())
    }
}

/// Returns text of the same length as `record`, so that a pattern can match around invalid bytes.
fn mask_invalid_bytes(record: &[u8]) -> String {
    let mask = |chunk: std::str::Utf8Chunk<'_>| {
        chunk.valid().to_string() + &"\x1a".repeat(chunk.invalid().len())
    };
    record.utf8_chunks().map(mask).collect()
}
