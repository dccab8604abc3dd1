//! The staged rows of a `file` sink. Checkpoints and journals store them, so each describes itself, and
//! can be published by a run with other settings.
//!
//! | Values | Meaning |
//! |---|---|
//! | bytes | one line of JSON, for the top directory |
//! | text, bytes, bytes | a [`Section`] |
//! | null | the open files are to be closed |

use anyhow::{Context as _, Result, bail};
use bytes::Bytes;
use gale_topology::spec::ColumnType;
use gale_tuple::{Batch, Tuple, Value, Writer};

/// Consecutive rows of one file.
#[derive(Clone, Default)]
pub(super) struct Section {
    /// The partition directories, each followed by `/`.
    pub directory: Bytes,
    /// An encoded [`Layout`].
    pub layout: Bytes,
    /// Lines of text, or for Parquet the bytes of a [`Batch`].
    pub body: Bytes,
    /// Whether the section is a dead letter, and not from the encoder. The check of its types sets this.
    pub is_replayed: bool,
}

/// Writes the values of a section.
pub(super) fn write_section(row: &mut Writer<'_>, directory: &[u8], layout: &[u8], body: &[u8]) {
    row.value(Value::text_or_bytes(directory));
    row.value(Value::Bytes(layout));
    row.value(Value::Bytes(body));
}

pub(super) fn is_line(row: Tuple<'_>) -> bool {
    matches!(row.get(0), Value::Bytes(_))
}

/// Returns the sections of `rows`, in segments. The files are closed between two segments.
pub(super) fn split_segments(rows: &Batch) -> Vec<Vec<Section>> {
    let buffer = Bytes::from(rows.clone());
    let json_layout = Layout::Json.encode();
    let mut segments = Vec::new();
    let mut sections = Vec::new();
    for row in rows.iter() {
        let slice = |slot| buffer.slice_ref(row.get(slot).as_bytes().unwrap_or_default());
        if row.get(0).is_null() {
            segments.push(std::mem::take(&mut sections));
        } else if is_line(row) {
            let layout = json_layout.clone();
            sections.push(Section { layout, body: slice(0), ..Section::default() });
        } else {
            let [directory, layout, body] = [0, 1, 2].map(slice);
            sections.push(Section { directory, layout, body, is_replayed: false });
        }
    }
    segments.push(sections);
    segments
}

/// The format of a file, and what precedes its rows.
pub(super) enum Layout {
    Json,
    Csv { header: Vec<u8> },
    Parquet { names: Vec<String>, declared_types: DeclaredTypes },
}

/// The entry in `types` of each column. It is `None` in a dead letter, whose replay uses the current ones.
pub(super) type DeclaredTypes = Option<Vec<Option<ColumnType>>>;

impl Layout {
    pub fn get_extension(&self) -> &'static str {
        match self {
            Layout::Json => "jsonl",
            Layout::Csv { .. } => "csv",
            Layout::Parquet { .. } => "parquet",
        }
    }

    pub fn encode(&self) -> Bytes {
        let mut encoded = Vec::new();
        let mut writer = Writer::new(&mut encoded);
        writer.value(self.get_extension());
        match self {
            Layout::Json => {}
            Layout::Csv { header } => writer.value(Value::Bytes(header)),
            Layout::Parquet { names, declared_types } => {
                writer.list(|list| names.iter().for_each(|name| list.value(name.as_str())));
                if let Some(types) = declared_types {
                    writer.list(|list| {
                        for column_type in types {
                            let text = column_type.map(|column_type| column_type.to_string());
                            list.value(text.as_deref().map_or(Value::Null, Value::from));
                        }
                    });
                }
            }
        }
        encoded.into()
    }

    pub fn decode(encoded: &[u8]) -> Result<Self> {
        let tuple = Tuple::new(encoded);
        Ok(match (tuple.get(0).as_str(), tuple.get(1)) {
            (Some("jsonl"), _) => Layout::Json,
            (Some("csv"), Value::Bytes(header)) => Layout::Csv { header: header.into() },
            (Some("parquet"), Value::List(names)) => {
                let names = names.iter().map(|name| name.as_str().map(String::from));
                let parse_type = |text: Value<'_>| text.as_str()?.parse().ok();
                Layout::Parquet {
                    names: names.collect::<Option<_>>().context("a column's name is not text")?,
                    declared_types: match tuple.get(2) {
                        Value::List(types) => Some(types.iter().map(parse_type).collect()),
                        _ => None,
                    },
                }
            }
            _ => bail!("the staged rows have the unknown format {}", tuple.get(0)),
        })
    }
}
