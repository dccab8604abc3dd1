//! Validates the storage and the format of the `file` spout, and the settings of the `file` sink.

use super::validator::Validator;
use crate::graph::{DELETED_FIELD, DeleteCodec, Stream};
use crate::spec::{
    ColumnType, Decode, Delivery, FileFormat, FileSink, FileSpout, FileStorage, Format, Roll,
};

impl Validator<'_> {
    pub fn check_file_input(&mut self, spout: &FileSpout, decode: &Decode) {
        if let Err(message) = spout.check_storage(&spout.path) {
            self.add_error("file.path", message);
        }
        let reads_lines =
            spout.follow || spout.multiline.is_some() || spout.container_log == Some(true);
        if reads_lines && matches!(decode.format, Format::Avro | Format::Parquet) {
            self.add_error(
                "file",
                "`follow`, `multiline` and `containerLog` cannot be combined with Avro or Parquet files",
            );
        }
    }

    pub fn check_file_sink(&mut self, sink: &FileSink, input: &Stream) {
        if let Err(message) = FileStorage::from_path(&sink.path) {
            self.add_error("file.path", message);
        }
        if sink.roll.is_some() && sink.delivery == Delivery::Immediate {
            self.add_error("file.roll", "`roll` cannot be combined with `delivery: immediate`");
        }
        if sink.roll.is_some_and(|roll| roll.get_size() > Roll::MAX_SIZE.0) {
            self.add_error("file.roll.size", format!("`size` must be at most {}", Roll::MAX_SIZE));
        }
        if sink.escape_formulas.is_some() && sink.format != Some(FileFormat::Csv) {
            self.add_error("file.escapeFormulas", "`escapeFormulas` needs `format: csv`");
        }
        if DeleteCodec::new(input).is_some() && input.find_slot(DELETED_FIELD).is_some() {
            self.add_error(
                "inputs",
                format!("the field `{DELETED_FIELD}` would be mistaken for the marker of a delete; rename it"),
            );
        }
        self.check_column_types(sink, input);
        self.check_partitions(sink, input);
    }

    fn check_column_types(&mut self, sink: &FileSink, input: &Stream) {
        if !sink.types.is_empty() && sink.format != Some(FileFormat::Parquet) {
            self.add_error("file.types", "`types` needs `format: parquet`");
        }
        self.check_fields_exist("file.types", sink.types.keys(), input);
        for (name, text) in &sink.types {
            let key = format!("file.types.{name}");
            if let Err(message) = text.parse::<ColumnType>() {
                self.add_error(&key, message);
            } else if sink.is_partition_column(name) {
                self.add_error(&key, format!("`{name}` is a partition directory, not a column"));
            }
        }
    }

    fn check_partitions(&mut self, sink: &FileSink, input: &Stream) {
        for (name, source) in &sink.partition_by {
            let key = format!("file.partitionBy.{name}");
            // Readers skip a directory that starts with `_` or `.`.
            if !name.starts_with(char::is_alphabetic)
                || !name.chars().all(|c| c.is_alphanumeric() || c == '_')
            {
                self.add_error(
                    &key,
                    "the name must start with a letter, and have only letters, digits and `_`",
                );
            }
            if input.find_slot(name).is_some() && source.trim() != name {
                self.add_error(&key, format!("the directory would hide the field `{name}`, which has another value; choose another name"));
            }
            self.check_expression(&key, source, input);
        }
        if !input.fields.is_empty()
            && input.fields.iter().all(|field| sink.is_partition_column(field))
        {
            self.add_error(
                "file.partitionBy",
                "all fields are directories, so the files would have no column",
            );
        }
    }
}
