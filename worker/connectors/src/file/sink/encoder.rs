//! The operators that encode a `file` sink's tuples as [staged rows](super::section).

use std::collections::HashMap;

use anyhow::Result;
use bytes::Bytes;
use gale_spi::{BadTuple, Input, Instant, Operator, Output, Snapshot, TaskContext};
use gale_topology::graph::{DELETED_FIELD, DeleteCodec, Stream, write_json_line};
use gale_topology::spec::{FileFormat, FileSink, Roll};
use gale_tuple::{Batch, Tuple, Value, Writer};

use super::OpenPaths;
use super::csv::write_csv_line;
use super::partition::Partitioner;
use super::schema::ColumnTypes;
use super::section::{Layout, write_section};

/// A task closes its files when it has this many, which bounds its memory.
const MAX_OPEN_FILES: usize = 10_000;
/// It also does so at this total size, which bounds the time that closing takes.
const MAX_TOTAL_SIZE: u64 = 2 * Roll::MAX_SIZE.0;

/// Stages each tuple as a line of JSON.
pub(super) struct LineEncoder {
    /// The codec of each input.
    deletes: Vec<Option<DeleteCodec>>,
}

impl LineEncoder {
    pub fn new(context: TaskContext<'_>) -> Self {
        LineEncoder { deletes: context.inputs().map(DeleteCodec::new).collect() }
    }
}

impl Operator for LineEncoder {
    fn execute(
        &mut self,
        input: Input<'_>,
        tuple: Tuple<'_>,
        out: &mut Output,
    ) -> Result<(), BadTuple> {
        let deletes = self.deletes[input.index].as_ref();
        out.rows().row(|row| row.bytes(|line| write_json_line(deletes, input.fields, tuple, line)));
        Ok(())
    }
}

/// Encodes the tuples of one input.
struct RowEncoder {
    format: FileFormat,
    layout: Bytes,
    partitioner: Partitioner,
    deletes: Option<DeleteCodec>,
    /// Whether each field is a column of the files.
    is_column: Vec<bool>,
    /// Whether the columns are exactly the fields.
    is_identity: bool,
    escapes_formulas: bool,
    scratch: Vec<u8>,
}

impl RowEncoder {
    fn new(settings: &FileSink, input: &Stream, column_types: &ColumnTypes) -> Result<Self> {
        let format = settings.format.unwrap_or_default();
        let escapes_formulas = settings.escape_formulas.unwrap_or(true);
        let deletes = DeleteCodec::new(input);
        let is_column = |field: &&String| !settings.is_partition_column(field);
        let mut names: Vec<_> = input.fields.iter().filter(is_column).cloned().collect();
        names.extend(deletes.as_ref().map(|_| DELETED_FIELD.to_string()));
        let is_identity = names == input.fields;
        let layout = match format {
            FileFormat::Json => Layout::Json,
            FileFormat::Csv => {
                let mut header = Vec::new();
                let cells = names.iter().map(|name| name.as_str().into());
                write_csv_line(cells, escapes_formulas, &mut Vec::new(), &mut header);
                Layout::Csv { header }
            }
            FileFormat::Parquet => {
                Layout::Parquet { declared_types: Some(column_types.list_declared(&names)), names }
            }
        };
        Ok(RowEncoder {
            format,
            layout: layout.encode(),
            partitioner: Partitioner::new(settings, input)?,
            deletes,
            is_column: input.fields.iter().map(|field| is_column(&field)).collect(),
            is_identity,
            escapes_formulas,
            scratch: Vec::new(),
        })
    }

    fn write_row(&mut self, fields: &[String], tuple: Tuple<'_>, body: &mut Vec<u8>) {
        let deletes = self.deletes.as_ref();
        let cells = || iter_cells(&self.is_column, deletes, tuple);
        match self.format {
            FileFormat::Json => write_json_line(deletes, fields, tuple, body),
            FileFormat::Csv => {
                write_csv_line(cells(), self.escapes_formulas, &mut self.scratch, body)
            }
            FileFormat::Parquet => {
                let mut values = tuple.encoded();
                if !self.is_identity {
                    self.scratch.clear();
                    cells().for_each(|cell| Writer::new(&mut self.scratch).value(cell));
                    values = &self.scratch;
                }
                body.extend_from_slice(&(values.len() as u32).to_le_bytes());
                body.extend_from_slice(values);
            }
        }
    }
}

/// Returns the value of each column. A delete has null in all but those of its key.
fn iter_cells<'a>(
    is_column: &'a [bool],
    deletes: Option<&'a DeleteCodec>,
    tuple: Tuple<'a>,
) -> impl Iterator<Item = Value<'a>> {
    let key_slots = deletes.filter(|codec| codec.is_delete(tuple)).map(DeleteCodec::key_slots);
    let fields = tuple.values().zip(is_column).enumerate();
    let cells = fields.filter(|(_, (_, is_column))| **is_column).map(move |(slot, (value, _))| {
        if key_slots.is_none_or(|slots| slots.contains(&slot)) { value } else { Value::Null }
    });
    cells.chain(deletes.map(|_| Value::Bool(key_slots.is_some())))
}

struct OpenFile {
    directory: Vec<u8>,
    size: u64,
    /// The rows of the current input batch.
    body: Vec<u8>,
}

/// Stages a section for each partition in an input batch, and requests that the files be closed.
pub(super) struct SectionEncoder {
    inputs: Vec<RowEncoder>,
    roll: Option<Roll>,
    open_paths: OpenPaths,
    files: Vec<OpenFile>,
    file_indexes: HashMap<Vec<u8>, usize>,
    /// The indexes of the files that have a `body`. The previous tuple's is often the last.
    changed_indexes: Vec<usize>,
    total_size: u64,
    /// The time at which the files reach their age. It is `None` if none is open.
    close_time: Option<Instant>,
    directory: Vec<u8>,
}

impl SectionEncoder {
    pub fn new(
        context: TaskContext<'_>,
        settings: &FileSink,
        roll: Option<Roll>,
        column_types: &ColumnTypes,
        open_paths: &OpenPaths,
    ) -> Result<Self> {
        let inputs = context.inputs().map(|input| RowEncoder::new(settings, input, column_types));
        Ok(SectionEncoder {
            inputs: inputs.collect::<Result<_>>()?,
            roll,
            // The staged request keeps the run from ending before earlier runs' files are closed.
            close_time: (!open_paths.lock().is_empty()).then(Instant::now),
            open_paths: open_paths.clone(),
            files: Vec::new(),
            file_indexes: HashMap::new(),
            changed_indexes: Vec::new(),
            total_size: 0,
            directory: Vec::new(),
        })
    }

    /// Returns the index of the file for `self.directory`, and opens that if necessary.
    fn find_file(&mut self) -> usize {
        let is_match = |index: &&usize| self.files[**index].directory == self.directory;
        if let Some(&index) = self.changed_indexes.last().filter(is_match) {
            return index;
        }
        let index = self.file_indexes.get(&self.directory).copied().unwrap_or(self.files.len());
        if index == self.files.len() {
            let directory = self.directory.clone();
            self.file_indexes.insert(directory.clone(), index);
            self.files.push(OpenFile { directory, size: 0, body: Vec::new() });
            let deadline = self.roll.map(|roll| Instant::now() + roll.get_age());
            self.close_time = self.close_time.or(deadline);
        }
        if self.files[index].body.is_empty() {
            self.changed_indexes.push(index);
        }
        index
    }

    fn stage_sections(&mut self, input: usize, out: &mut Output) {
        let layout = &self.inputs[input].layout;
        let is_single_file = self.files.len() == 1;
        for index in self.changed_indexes.drain(..) {
            let file = &mut self.files[index];
            out.rows().row(|row| write_section(row, &file.directory, layout, &file.body));
            file.body.clear();
            if !is_single_file {
                file.body.shrink_to_fit();
            }
        }
    }

    fn close_files(&mut self, out: &mut Output) {
        if self.close_time.take().is_some() {
            out.rows().push(&[Value::Null]);
        }
        self.files.clear();
        self.file_indexes.clear();
        self.total_size = 0;
    }
}

impl Operator for SectionEncoder {
    fn execute(
        &mut self,
        input: Input<'_>,
        tuple: Tuple<'_>,
        out: &mut Output,
    ) -> Result<(), BadTuple> {
        self.inputs[input.index].partitioner.write_directory(tuple, &mut self.directory)?;
        let index = self.find_file();
        let file = &mut self.files[index];
        let start = file.body.len();
        self.inputs[input.index].write_row(input.fields, tuple, &mut file.body);
        let row_size = (file.body.len() - start) as u64;
        file.size += row_size;
        self.total_size += row_size;
        if self.roll.is_some_and(|roll| file.size >= roll.get_size())
            || self.total_size >= MAX_TOTAL_SIZE
            || self.files.len() >= MAX_OPEN_FILES
        {
            self.stage_sections(input.index, out);
            self.close_files(out);
        }
        Ok(())
    }

    fn execute_batch(&mut self, input: Input<'_>, batch: &Batch, out: &mut Output) {
        for tuple in batch.iter() {
            self.execute_or_reject(input, tuple, out);
        }
        self.stage_sections(input.index, out);
    }

    fn flush(&mut self, out: &mut Output) -> Option<Instant> {
        if self.close_time.is_some_and(|time| time <= Instant::now()) {
            self.close_files(out);
        }
        self.close_time
    }

    fn finish(&mut self, out: &mut Output) {
        self.close_files(out);
    }

    fn prepare_halt(&mut self, out: &mut Output) {
        self.close_files(out);
    }

    fn save(&mut self, snapshot: &mut Snapshot) {
        for path in self.open_paths.lock().iter() {
            snapshot.item(|item| item.value(path.as_str()));
        }
    }
}

#[cfg(test)]
mod tests {
    use gale_topology::graph::Changelog;
    use gale_tuple::BatchBuilder;
    use serde_json::{from_value, json};

    use super::*;

    /// Returns the encoder, and the directories and body of an upsert and a delete.
    fn encode_changes(format: &str) -> (RowEncoder, String, Vec<u8>) {
        let fields = vec!["count".into(), "word".into()];
        let changelog =
            Changelog { key: vec!["word".into()], has_deletes: true, ..Changelog::default() };
        let input = Stream { changelog: Some(changelog), ..Stream::new("default", fields) };
        let settings =
            json!({"path": "out", "format": format, "partitionBy": {"next": "count + 1"}});
        let mut encoder =
            RowEncoder::new(&from_value(settings).unwrap(), &input, &ColumnTypes::default())
                .unwrap();
        let mut rows = BatchBuilder::default();
        rows.push(&[1.into(), "a".into()]);
        rows.push(&["stale".into(), "a".into(), true.into()]);
        let (mut directories, mut directory, mut body) = (Vec::new(), Vec::new(), Vec::new());
        for tuple in rows.iter() {
            encoder.partitioner.write_directory(tuple, &mut directory).unwrap();
            directories.extend(&directory);
            encoder.write_row(&input.fields, tuple, &mut body);
        }
        (encoder, String::from_utf8(directories).unwrap(), body)
    }

    #[test]
    fn each_format_records_a_delete_with_only_its_key() {
        let (_, directories, lines) = encode_changes("json");
        assert_eq!(directories, "next=2/next=__HIVE_DEFAULT_PARTITION__/");
        assert_eq!(lines, b"{\"count\":1,\"word\":\"a\"}\n{\"word\":\"a\",\"_deleted\":true}\n");

        let (encoder, _, lines) = encode_changes("csv");
        let Ok(Layout::Csv { header }) = Layout::decode(&encoder.layout) else { panic!("not CSV") };
        assert_eq!([header, lines].concat(), b"count,word,_deleted\n1,a,false\n,a,true\n");

        let (encoder, _, body) = encode_changes("parquet");
        let Ok(Layout::Parquet { names, .. }) = Layout::decode(&encoder.layout) else {
            panic!("not Parquet")
        };
        let rows = Batch::from(Bytes::from(body));
        let values: Vec<Vec<_>> = rows.iter().map(|row| row.values().collect()).collect();
        assert_eq!(
            json!([names, values]),
            json!([["count", "word", "_deleted"], [[1, "a", false], [null, "a", true]]])
        );
    }
}
