//! Validates the settings for decoding records.

use super::validator::Validator;
use crate::graph::Stream;
use crate::spec::{Decode, FileSpout, Format};

impl Validator<'_> {
    /// Returns the decoded fields.
    pub fn check_file_spout(&mut self, spout: &FileSpout, decode: &Decode) -> Option<Vec<String>> {
        self.check_file_input(spout, decode);
        if let Some(Err(error)) =
            spout.multiline.as_ref().map(|multiline| regex::Regex::new(&multiline.start))
        {
            self.add_error("file.multiline.start", error);
        }
        if decode.format == Format::Csv
            && (spout.multiline.is_some() || spout.container_log == Some(true))
        {
            self.add_error("file", "`multiline` and `containerLog` cannot be combined with `format: csv`; read `lines`, and add a `parse` bolt");
        }
        if let Ok(Some(encoding)) = decode.get_encoding()
            && spout.follow
            && !encoding.is_ascii_compatible()
        {
            self.add_error(
                "decode.encoding",
                format!("the encoding {} cannot be combined with `file.follow`", encoding.name()),
            );
        }
        self.check_decode("decode", decode, true)
    }

    /// Returns the decoded fields.
    pub fn check_decode(
        &mut self,
        key: &str,
        decode: &Decode,
        is_file: bool,
    ) -> Option<Vec<String>> {
        if decode.registry.is_some() && key != "parse" {
            self.add_error(key, "`registry` is valid only on a `kafka` spout and a `parse` bolt; read `format: bytes`, and add a `parse` bolt");
        }
        self.check_decode_with_registry(key, decode, is_file)
    }

    pub fn check_registry_url(&mut self, key: &str, url: &Option<String>) {
        if url.as_ref().is_some_and(|url| {
            !["http://", "https://", "$("].iter().any(|start| url.starts_with(start))
        }) {
            let message = "`registry` must start with http:// or https://";
            self.add_error(&format!("{key}.registry"), message);
        }
    }

    /// Works like [`Validator::check_decode`], for a component that can wait for a schema registry.
    pub fn check_decode_with_registry(
        &mut self,
        key: &str,
        decode: &Decode,
        is_file: bool,
    ) -> Option<Vec<String>> {
        self.check_registry_url(key, &decode.registry);
        let fields = decode.get_output_fields();
        let result = check_schema_settings(decode, is_file)
            .map_err(String::from)
            .and_then(|()| check_format_settings(decode, &fields, is_file));
        if result.is_ok() && decode.format == Format::Regex {
            let regex = decode.compile_regex().ok()?;
            let groups = regex.capture_names().flatten().map(String::from).collect();
            let names = decode.fields.iter().chain(&decode.optional);
            self.check_fields_exist(key, names, &Stream::new("", groups))?;
        }
        if let Err(message) = result.and(decode.get_encoding()) {
            self.add_error(key, message);
            return None;
        }
        self.check_unique_fields(&format!("{key}.fields"), &fields);
        self.check_fields_exist(
            &format!("{key}.types"),
            decode.types.keys(),
            &Stream::new("", fields.clone()),
        );
        Some(fields)
    }
}

/// Returns the first setting of `decode` that is invalid for its format. `fields` are its output fields.
fn check_format_settings(decode: &Decode, fields: &[String], is_file: bool) -> Result<(), String> {
    if let Err(error) = decode.compile_regex() {
        return Err(format!("`pattern` is not a valid regular expression: {error}"));
    }
    if decode.format != Format::Csv && (decode.separator.is_some() || decode.header.is_some()) {
        return Err("`separator` and `header` need `format: csv`".into());
    }
    if decode.header == Some(true) && !is_file {
        return Err("`header: true` is valid only on a `file` spout; list all columns as `fields`, in order".into());
    }
    if let Some(separator) = &decode.separator
        && (separator.len() > 1 || "\"\r\n".contains(separator))
    {
        return Err(format!(
            "`separator` must be an ASCII character other than a quote or a newline, not {separator:?}"
        ));
    }
    if decode.format != Format::Regex && decode.pattern.is_some() {
        return Err("`pattern` needs `format: regex`".into());
    }
    let message = match decode.format {
        Format::Regex if fields.is_empty() => {
            "`format: regex` needs a `pattern` with named groups, such as (?<status>[0-9]+)"
        }
        Format::Json | Format::Csv | Format::Avro | Format::Protobuf | Format::Parquet
            if fields.is_empty() =>
        {
            "`fields` is missing; list the fields to decode from each record"
        }
        Format::Bytes if !decode.types.is_empty() || decode.encoding.is_some() => {
            "`types` and `encoding` cannot be combined with `format: bytes`"
        }
        Format::Lines | Format::Bytes if fields.len() > 1 || !decode.optional.is_empty() => {
            "the formats `lines` and `bytes` emit one field; did you mean to add `format: json`?"
        }
        Format::Regex
        | Format::Json
        | Format::Csv
        | Format::Lines
        | Format::Bytes
        | Format::Avro
        | Format::Protobuf
        | Format::Parquet => return Ok(()),
    };
    Err(message.into())
}

/// Returns the first setting of `decode` that is invalid for the way in which its format gets a schema.
fn check_schema_settings(decode: &Decode, is_file: bool) -> Result<(), &'static str> {
    let format = decode.format;
    let takes_schema = matches!(format, Format::Avro | Format::Protobuf);
    let has_schema = decode.schema.is_some() || decode.registry.is_some();
    Err(match format {
        Format::Parquet if !is_file => "`format: parquet` is valid only on a `file` spout",
        Format::Protobuf if is_file => {
            "`format: protobuf` is not valid on a `file` spout, since a message does not mark its end"
        }
        Format::Avro | Format::Protobuf | Format::Parquet if decode.encoding.is_some() => {
            "`encoding` is valid only for text formats"
        }
        _ if has_schema && !takes_schema => {
            "`schema` and `registry` need `format: avro` or `format: protobuf`"
        }
        _ if takes_schema && !has_schema && !is_file => {
            "the formats `avro` and `protobuf` need a `schema` or a `registry`"
        }
        _ if decode.message.is_some() && format != Format::Protobuf => {
            "`message` needs `format: protobuf`"
        }
        _ => return Ok(()),
    })
}
