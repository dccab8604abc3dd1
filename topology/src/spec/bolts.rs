//! The settings of decoding, and of the bolts that transform tuples.

use std::collections::BTreeMap;

use encoding_rs::Encoding;
use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Duration, Size, Window};

/// The settings for decoding a record into a tuple.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Decode {
    /// `lines` emits the entire record as the field `line`, and `bytes` as the field `bytes`.
    /// `json` decodes one object per record, and `csv` one row. `regex` emits the named groups of
    /// `pattern`. `avro` and `protobuf` need a `schema` or a `registry`, except for Avro files.
    /// `parquet` is only for files.
    #[serde(default)]
    pub format: Format,
    /// The fields to decode. A record that lacks one is a bad tuple. For `regex`, defaults to all
    /// groups. For `lines` and `bytes`, the name of the only field. For `json`, `avro`,
    /// `protobuf` and `parquet`, `user.id` is a nested field.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<String>,
    /// The fields that are null when a record lacks them. They need not be repeated in `fields`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub optional: Vec<String>,
    /// For `regex`: the pattern, such as `^(?<ip>\S+) (?<status>\d+)`. A record that it does not
    /// match is a bad tuple.
    pub pattern: Option<String>,
    /// For `csv`: the column separator. Defaults to the one in the header, or else to a comma.
    #[schemars(length(min = 1, max = 1))]
    pub separator: Option<String>,
    /// For `csv`: whether a header names the columns. Without one, `fields` lists all the columns,
    /// in order. Defaults to true for files; other records cannot have a header.
    pub header: Option<bool>,
    /// For `avro` and `protobuf`: the path of an `.avsc` or `.proto` file, or the text of one. With
    /// `registry`, or for an Avro file, it is the reader's schema.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    pub schema: Option<String>,
    /// For `protobuf`: the name of the message type. Defaults to the one that a record names with
    /// `registry`, or else to the first one in `schema`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    pub message: Option<String>,
    /// For `avro` and `protobuf`: the URL of a Confluent-compatible schema registry. Specify a
    /// password as `https://USER:$(NAME)@HOST`, and a private CA as `?sslrootcert=FILE`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub registry: Option<String>,
    /// The type that each of these fields is converted to. Other fields are strings, or have their
    /// JSON type. An `optional` field that does not convert and has no digit, such as `-`, is null.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub types: BTreeMap<String, FieldType>,
    /// The character encoding as a WHATWG label, such as `gbk` or `windows-1252`. Defaults to
    /// UTF-8, or to the encoding of a file's BOM.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub encoding: Option<String>,
    /// On a spout: reads the records as changes to the rows of a table, and emits an updating stream.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changelog: Option<super::ChangelogDecode>,
}

/// A type that a decoded field is converted to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum FieldType {
    /// The field is a UTF-8 string.
    String,
    /// The field is a 64-bit integer.
    Int,
    /// The field is a 64-bit floating-point number.
    Double,
    /// The field is an exact decimal number.
    Decimal,
    /// The field is a boolean.
    Bool,
}

impl Decode {
    /// Resolves the `encoding` label. Returns `None` for UTF-8.
    pub fn get_encoding(&self) -> Result<Option<&'static Encoding>, String> {
        let Some(label) = &self.encoding else { return Ok(None) };
        match Encoding::for_label_no_replacement(label.as_bytes()) {
            Some(encoding) => Ok(Some(encoding).filter(|&encoding| encoding != encoding_rs::UTF_8)),
            None => Err(format!(
                "unknown `encoding` `{label}`; write a WHATWG label such as gbk, shift_jis or windows-1252"
            )),
        }
    }

    /// Compiles `pattern`.
    pub fn compile_regex(&self) -> Result<Regex, regex::Error> {
        Regex::new(self.pattern.as_deref().unwrap_or_default())
    }

    /// Returns the field names of a decoded tuple.
    pub fn get_output_fields(&self) -> Vec<String> {
        match self.format {
            _ if !self.fields.is_empty() => {}
            Format::Lines => return vec!["line".into()],
            Format::Bytes => return vec!["bytes".into()],
            Format::Regex => {
                return self
                    .compile_regex()
                    .iter()
                    .flat_map(Regex::capture_names)
                    .flatten()
                    .map(String::from)
                    .collect();
            }
            Format::Json | Format::Csv | Format::Avro | Format::Protobuf | Format::Parquet => {}
        }
        let optional_only = self.optional.iter().filter(|name| !self.fields.contains(name));
        self.fields.iter().chain(optional_only).cloned().collect()
    }
}

/// The format of a record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Format {
    /// The record is one string field.
    #[default]
    Lines,
    /// The record is a JSON object.
    Json,
    /// The record is a CSV row.
    Csv,
    /// The record's fields are the named groups of a regular expression.
    Regex,
    /// The record is one field of raw bytes.
    Bytes,
    /// The record is an Avro datum.
    Avro,
    /// The record is a Protobuf message.
    Protobuf,
    /// The record is a row of a Parquet file.
    Parquet,
}

impl Format {
    /// Returns whether a record may contain any byte, so that a newline does not end it.
    pub fn is_binary(self) -> bool {
        matches!(self, Format::Bytes | Format::Avro | Format::Protobuf | Format::Parquet)
    }
}

/// The settings of a `parse` bolt.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Parse {
    /// The field to decode. It is dropped, and the decoded fields follow the other input fields.
    pub field: String,
    /// The settings for decoding `field`.
    #[serde(flatten)]
    pub decode: Decode,
}

impl Parse {
    /// Returns the slots of the `input` fields that are copied to the output.
    pub fn get_kept_slots(&self, input: &[String]) -> Vec<usize> {
        let decoded = self.decode.get_output_fields();
        (0..input.len())
            .filter(|&slot| input[slot] != self.field && !decoded.contains(&input[slot]))
            .collect()
    }
}

/// The settings of a `filter` bolt.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Filter {
    /// The CEL predicate that a tuple must satisfy.
    pub r#where: String,
}

/// The settings of a `map` bolt.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Map {
    /// The fields to compute, each with a CEL expression over the input. Each replaces the field of
    /// that name, or is appended in name order.
    #[serde(default)]
    pub set: BTreeMap<String, String>,
    /// The input fields to keep. Defaults to all.
    pub keep: Option<Vec<String>>,
}

impl Map {
    /// Returns the output field names for the fields `input`.
    pub fn get_output_fields(&self, input: &[String]) -> Vec<String> {
        let kept = self.keep.as_deref().unwrap_or(input);
        kept.iter().chain(self.set.keys().filter(|name| !kept.contains(name))).cloned().collect()
    }
}

/// The settings of a `split` bolt.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Split {
    /// The field to split. Null produces no tuples.
    pub field: String,
    /// The name of the field that replaces `field`.
    pub into: String,
    /// `whitespace` splits a string at whitespace; `words` finds Unicode words, including Chinese,
    /// and drops punctuation; `items` splits a list.
    #[serde(default)]
    pub mode: SplitMode,
    /// The name of a field to append, with the item's index from 0. It becomes part of the key of an
    /// updating stream, so that items that disappear are deleted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub index: Option<String>,
}

/// The rule by which a `split` bolt divides a field.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum SplitMode {
    /// A string is split at whitespace.
    #[default]
    Whitespace,
    /// A string is segmented into Unicode words, without punctuation.
    Words,
    /// A list is split into its items.
    Items,
}

/// The settings of an `aggregate` bolt.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Aggregate {
    /// The fields of the key. By default, all tuples are one group.
    #[serde(default)]
    pub by: Vec<String>,
    /// The results by name, each one of `count()`, `sum(e)`, `min(e)`, `max(e)`, `avg(e)`,
    /// `stddev(e)`, `approxPercentile(e, 0.95)`, `first(e)`, `last(e)`, `minBy(e, order)`,
    /// `maxBy(e, order)`, `countDistinct(e)`, `approxDistinct(e)` or `list(e)`, where `e` and
    /// `order` are CEL expressions. Nulls are skipped.
    #[schemars(extend("minProperties" = 1))]
    pub compute: BTreeMap<String, String>,
    /// Emits each key's results once per window, after the fields `window_start` and `window_end`.
    pub window: Option<Window>,
    /// The minimum interval between results for a key. By default, results are emitted as soon as
    /// the load allows. With a window, it enables early results, as an updating stream with a field
    /// `final`.
    pub every: Option<Duration>,
    /// Expires a key that has had no tuple for this long. Valid without a window, or with a count
    /// window.
    pub ttl: Option<Duration>,
}

/// The settings of a `lookup` bolt.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Lookup {
    /// Looks up a key in Redis.
    pub redis: Option<RedisLookup>,
    /// Looks up a row in PostgreSQL.
    pub postgres: Option<PostgresLookup>,
    /// The name of the field that is added for the result.
    pub into: String,
    /// The action when there is no result: `keep` the tuple with null, `drop` it, or make it a bad
    /// tuple with `error`.
    #[serde(default)]
    pub missing: OnMissing,
    /// Caches results, including negative ones. By default, each batch queries the server.
    pub cache: Option<Cache>,
}

/// The settings of a lookup in Redis.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RedisLookup {
    /// The server's URL, as for the `redis` spout.
    pub url: String,
    /// The CEL expression for the key. A string value is returned as a string, and a hash as an
    /// object.
    pub key: String,
}

/// The settings of a lookup in PostgreSQL.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PostgresLookup {
    /// The server's URL, as for the `postgres` sink.
    pub url: String,
    /// The table or view. The row is returned as an object.
    #[schemars(length(min = 1))]
    pub table: String,
    /// The column names, each with a CEL expression for the value to match. At most one row may
    /// match.
    #[schemars(extend("minProperties" = 1, "maxProperties" = 32))]
    pub key: BTreeMap<String, String>,
}

/// The action of a `lookup` bolt when there is no result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum OnMissing {
    /// The tuple is emitted with a null result.
    #[default]
    Keep,
    /// The tuple is dropped.
    Drop,
    /// The tuple is a bad tuple.
    Error,
}

/// The settings of a lookup's cache.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Cache {
    /// The time for which a cached result is valid.
    pub ttl: Duration,
    /// The approximate maximum memory per task. Defaults to 16Mi.
    pub size: Option<Size>,
}
