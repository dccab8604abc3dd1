//! Reads fields from the `NAME=VALUE` directories of a file, whose writer omits those columns.

use std::borrow::Cow;

use anyhow::{Result, bail};
use gale_formats::Field;
use gale_spi::{BadTuple, Origin, Output};
use gale_topology::graph::ERROR_FIELDS;
use gale_topology::spec::{Decode, Format};
use gale_tuple::{BatchBuilder, BuilderPosition, Tuple, Value, Writer};
use percent_encoding::percent_decode_str;

/// Hive's name for the partition of null and of empty text.
pub(super) const DEFAULT_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";

/// The values that one file's directories give to fields that are null or missing in its records.
#[derive(Default)]
pub(super) struct PartitionValues {
    /// The slot, the name and the encoded value of each such field, in the order of the slots.
    values: Vec<(usize, String, Vec<u8>)>,
    /// A replay has only the record, and would silently give an optional field null.
    prevents_replay: bool,
}

impl PartitionValues {
    /// Fails if the value of an optional field in `path` does not convert to its entry in `decode.types`.
    pub fn new(path: &str, decode: &Decode) -> Result<Self> {
        let mut partition = PartitionValues::default();
        let has_named_columns =
            matches!(decode.format, Format::Csv | Format::Avro | Format::Parquet)
                && decode.header != Some(false);
        if !has_named_columns || !path.contains('=') {
            return Ok(partition);
        }
        for (slot, name) in decode.get_output_fields().into_iter().enumerate() {
            let mut entries = path.rsplit('/').skip(1).filter_map(|entry| entry.split_once('='));
            let Some((_, text)) = entries.find(|(key, _)| *key == name) else { continue };
            let bytes = Cow::from(percent_decode_str(text));
            let value = match text {
                DEFAULT_PARTITION => Value::Null,
                _ => Value::text_or_bytes(&bytes),
            };
            let mut encoded = Vec::new();
            match Field::new(decode, &name).convert_value(value, &mut Writer::new(&mut encoded)) {
                Ok(()) => {}
                // The file may have a column of that name. If not, each record is a bad tuple.
                Err(_) if !decode.optional.contains(&name) => continue,
                Err(BadTuple(reason)) => bail!("in the directory {name}={text}: {reason}"),
            }
            partition.prevents_replay |= decode.optional.contains(&name);
            partition.values.push((slot, name, encoded));
        }
        Ok(partition)
    }

    /// Returns the settings to decode the file with, in which the directories' fields are optional.
    pub fn adapt_settings<'d>(&self, decode: &'d Decode) -> Cow<'d, Decode> {
        let mut settings = Cow::Borrowed(decode);
        for (_, name, _) in
            self.values.iter().filter(|(_, name, _)| !decode.optional.contains(name))
        {
            settings.to_mut().optional.push(name.clone());
        }
        settings
    }

    /// Calls `emit`, and completes the tuples that it adds to `out`.
    pub fn fill_emitted<T>(&self, out: &mut Output, emit: impl FnOnce(&mut Output) -> T) -> T {
        if self.values.is_empty() {
            return emit(out);
        }
        let (rows_start, errors_start) = (find_end(out.rows()), find_end(out.errors()));
        let result = emit(out);
        rewrite_rows(out.rows(), rows_start, |tuple, row| {
            let mut values = self.values.iter().peekable();
            for (slot, value) in tuple.values().enumerate() {
                match values.next_if(|(other, ..)| *other == slot) {
                    Some((.., encoded)) if value.is_null() => row.encoded(encoded),
                    _ => row.value(value),
                }
            }
        });
        if self.prevents_replay {
            rewrite_rows(out.errors(), errors_start, |error, row| {
                row.encoded(error.fields(0..ERROR_FIELDS.len()));
                Origin::NotReplayable.write(row);
            });
        }
        result
    }
}

/// Returns the index and the position of the next row of `rows`.
fn find_end(rows: &BatchBuilder) -> (usize, BuilderPosition) {
    (rows.len(), rows.mark())
}

/// Replaces each of the `rows` from `index` and `position` on with the values that `rewrite` writes.
fn rewrite_rows(
    rows: &mut BatchBuilder,
    (index, position): (usize, BuilderPosition),
    rewrite: impl Fn(Tuple<'_>, &mut Writer<'_>),
) {
    let (mut rewritten, mut row) = (BatchBuilder::default(), Vec::new());
    for tuple in rows.iter().skip(index) {
        row.clear();
        rewrite(tuple, &mut Writer::new(&mut row));
        rewritten.push_encoded(tuple.time(), &row);
    }
    rows.rewind(position);
    rewritten.iter().for_each(|tuple| rows.push_encoded(tuple.time(), tuple.encoded()));
}
