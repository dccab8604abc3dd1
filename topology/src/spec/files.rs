//! The settings of the `file` spout and the `file` sink.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Delivery, Duration, Size};

const OBJECT_STORE_SCHEMES: [&str; 6] = ["s3", "s3a", "gs", "az", "abfs", "abfss"];

/// The settings of a `file` spout.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FileSpout {
    /// A file, a directory or a glob, as a path at which every worker sees the same files, or as an
    /// `s3://`, `gs://` or `az://` URL.
    #[schemars(length(min = 1))]
    pub path: String,
    /// Keeps reading appended data, across rotation and truncation, and never ends.
    #[serde(default)]
    pub follow: bool,
    /// Whether the files are container logs, as CRI runtimes or Docker write them. A line is then
    /// the message of one log entry, joined with its partial entries.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container_log: Option<bool>,
    /// Joins lines into one record, as for a stack trace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub multiline: Option<Multiline>,
}

/// The settings for joining lines into one record.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Multiline {
    /// A regular expression that matches the first line of a record. A record ends before the next
    /// line that matches.
    #[schemars(length(min = 1))]
    pub start: String,
}

/// The kind of storage that a `path` names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileStorage {
    /// The path is in the worker's file system.
    Local,
    /// The path is the URL of an object store.
    ObjectStore,
}

impl FileStorage {
    /// Fails for an unknown URL, which would otherwise name a local directory such as `hdfs:`.
    pub fn from_path(path: &str) -> Result<Self, String> {
        let is_scheme = |scheme: &&str| {
            !scheme.is_empty()
                && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
        };
        match path.split_once("://").map(|(scheme, _)| scheme).filter(is_scheme) {
            None => Ok(FileStorage::Local),
            Some(scheme) if OBJECT_STORE_SCHEMES.contains(&scheme) => Ok(FileStorage::ObjectStore),
            Some(scheme) => Err(format!(
                "`{scheme}://` is not supported; `path` takes a path of the worker's file system, or an `s3://`, `gs://` or `az://` URL"
            )),
        }
    }
}

impl FileSpout {
    /// Returns the storage of `path`, which is this spout's with or without its variables expanded.
    pub fn check_storage(&self, path: &str) -> Result<FileStorage, String> {
        match FileStorage::from_path(path)? {
            FileStorage::ObjectStore if self.follow => {
                Err("`follow` needs a path of the worker's file system, not a URL".into())
            }
            storage => Ok(storage),
        }
    }
}

/// The settings of a `file` sink.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FileSink {
    /// The output directory, as a path or as an `s3://`, `gs://` or `az://` URL. A file appears
    /// atomically, and never changes.
    #[schemars(length(min = 1))]
    pub path: String,
    /// The format of the files. Defaults to `json`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub format: Option<FileFormat>,
    /// Hive-style `NAME=VALUE` directories, nested in name order, each with a CEL expression for its
    /// value.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 16))]
    pub partition_by: BTreeMap<String, String>,
    /// Keeps files open across checkpoints, until they reach a size or an age. This is the default
    /// for Parquet and for object stores. Other files are closed at each checkpoint.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub roll: Option<Roll>,
    /// For `parquet`: the types of columns, each `string`, `int`, `uint`, `double`, `bool`,
    /// `timestamp`, `bytes`, `json` or `decimal(PRECISION,SCALE)`. By default, a column keeps the type
    /// of its first values.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub types: BTreeMap<String, String>,
    /// For `csv`: whether text that a spreadsheet would run as a formula gets a leading `'`. Defaults
    /// to true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub escape_formulas: Option<bool>,
    /// `exactlyOnce` writes after each checkpoint. `immediate` does not wait, and may repeat
    /// tuples after a crash.
    #[serde(default)]
    pub delivery: Delivery,
}

/// The format of the files that a sink writes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum FileFormat {
    /// Each line is a JSON object.
    #[default]
    Json,
    /// Comma-separated values, with a header.
    Csv,
    /// Apache Parquet, compressed with Snappy.
    Parquet,
}

/// The limits at which a task closes its open files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Roll {
    /// The size of a file's rows before compression, at most 1Gi. Defaults to 128Mi.
    pub size: Option<Size>,
    /// The time since the first row. Defaults to 5m.
    pub age: Option<Duration>,
}

impl Roll {
    /// The largest `size`. An object store must copy a file within the timeout of one request.
    pub const MAX_SIZE: Size = Size(1 << 30);

    /// Returns `size` in bytes, or its default.
    pub fn get_size(self) -> u64 {
        self.size.map_or(128 << 20, |size| size.0)
    }

    /// Returns `age`, or its default.
    pub fn get_age(self) -> std::time::Duration {
        self.age.map_or(std::time::Duration::from_secs(300), |age| age.0)
    }
}

impl FileSink {
    /// Returns the limits of the open files, or `None` if each commit closes its files.
    pub fn resolve_roll(&self, storage: FileStorage) -> Option<Roll> {
        let rolls_by_default = self.delivery == Delivery::ExactlyOnce
            && (storage == FileStorage::ObjectStore || self.format == Some(FileFormat::Parquet));
        self.roll.or(rolls_by_default.then(Roll::default))
    }

    /// Returns whether `field` is only in the directory's name. Readers of Hive-style tables reject a
    /// column that is also in the files.
    pub fn is_partition_column(&self, field: &str) -> bool {
        self.format.unwrap_or_default() != FileFormat::Json && self.partition_by.contains_key(field)
    }
}

/// The type of a Parquet column that a sink writes. Its text is part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnType {
    /// UTF-8 text.
    String,
    /// A signed 64-bit integer.
    Int,
    /// An unsigned 64-bit integer.
    Uint,
    /// A 64-bit floating-point number.
    Double,
    /// A boolean.
    Bool,
    /// An instant, in microseconds.
    Timestamp,
    /// A byte string.
    Bytes,
    /// The JSON text of any value.
    Json,
    /// An exact number.
    Decimal {
        /// The total number of digits.
        precision: u8,
        /// The number of digits after the point.
        scale: u8,
    },
}

impl ColumnType {
    /// The most digits of a decimal that common readers accept.
    pub const MAX_PRECISION: u8 = 38;
}

impl FromStr for ColumnType {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        use ColumnType::{Bool, Bytes, Double, Int, Json, Timestamp, Uint};
        let parse_decimal = || {
            let (precision, scale) =
                text.strip_prefix("decimal(")?.strip_suffix(')')?.split_once(',')?;
            let (precision, scale) = (precision.trim().parse().ok()?, scale.trim().parse().ok()?);
            ((1..=Self::MAX_PRECISION).contains(&precision) && scale <= precision)
                .then_some(ColumnType::Decimal { precision, scale })
        };
        [ColumnType::String, Int, Uint, Double, Bool, Timestamp, Bytes, Json]
            .into_iter()
            .find(|column_type| column_type.to_string() == text)
            .or_else(parse_decimal)
            .ok_or_else(|| format!(
                "`{text}` is not a column type; write string, int, uint, double, bool, timestamp, bytes, json, or one like \"decimal(12,2)\" with at most {} digits",
                Self::MAX_PRECISION
            ))
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            ColumnType::Decimal { precision, scale } => write!(f, "decimal({precision},{scale})"),
            other => f.write_str(&format!("{other:?}").to_lowercase()),
        }
    }
}
