//! Decodes the declared fields of a Parquet file. It reads no other column.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use gale_spi::{BadTuple, Origin, Output};
use gale_topology::spec::Decode;
use gale_tuple::{MAX_RECORD_SIZE, Tuple, Value, Writer, format_suggestion};
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};

use super::leaf::{LeafReader, RowRange};
use super::shape::{Levels, Shape};
use crate::container::{BufferedSource, ByteSource, ContainerReader, RowLimit, RowPosition};
use crate::field::Field;

/// The number of rows that each column decodes at once.
const ROWS_PER_LOAD: usize = 512;
/// The columns share this many bytes of buffers, beyond their current pages.
const TOTAL_READ_AHEAD: u64 = 8 << 20;
const MIN_READ_AHEAD: u64 = 32 << 10;

/// The source of one output field.
struct Selection {
    field: Field,
    has_declared_type: bool,
    /// It is `None` if the file lacks the field.
    shape: Option<Shape>,
    /// The definition level from which the structs around the field are not null.
    parent_level: i16,
    /// The part of the field's name that is within a map or JSON.
    inner_path: Option<String>,
    leaves: Vec<LeafReader>,
}

impl Selection {
    /// Writes the next value. If that is missing or does not convert, it sets `problem`, and writes what
    /// the file has.
    #[inline]
    fn write_value(
        &mut self,
        row: &mut Writer<'_>,
        size_limit: usize,
        scratch: &mut Vec<u8>,
        problem: &mut Option<BadTuple>,
    ) -> Result<()> {
        let Some(shape) = &self.shape else {
            row.value(Value::Null);
            return Ok(());
        };
        let has_parent = self.leaves[0].get_definition_level() >= self.parent_level;
        if has_parent && !self.has_declared_type && self.inner_path.is_none() {
            return shape.write_value(&mut self.leaves, row, size_limit, problem);
        }
        scratch.clear();
        let remaining_size = size_limit.saturating_sub(row.size());
        shape.write_value(&mut self.leaves, &mut Writer::new(scratch), remaining_size, problem)?;
        if scratch.len() > remaining_size {
            *problem = Some(describe_oversized_row());
            row.value(Value::Null);
            return Ok(());
        }
        let value = Some(Tuple::new(scratch).get(0)).filter(|_| has_parent);
        let value = match &self.inner_path {
            Some(path) => value.and_then(|outer| outer.find_nested(path)),
            None => value,
        };
        let result = match value {
            Some(value) if self.has_declared_type => self.field.convert_value(value, row),
            Some(value) => {
                row.value(value);
                Ok(())
            }
            None => self.field.write_text(None, row),
        };
        if let Err(error) = result {
            problem.get_or_insert(error);
            row.value(value.unwrap_or(Value::Null));
        }
        Ok(())
    }
}

fn describe_oversized_row() -> BadTuple {
    format!("the row is larger than {} MiB", MAX_RECORD_SIZE >> 20).into()
}

/// Runs `operation`, in which the library may panic on a corrupt file.
fn catch_corruption<T>(operation: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(operation)).map_err(|_| anyhow!("the file is corrupt"))?
}

/// A reader of one Parquet file.
pub struct ParquetReader {
    source: Arc<dyn ByteSource>,
    metadata: ParquetMetaData,
    names: Vec<String>,
    selections: Vec<Selection>,
    /// The position of the next row, or `None` before the first read.
    position: Option<RowPosition>,
    /// The number of rows that the leaves have loaded and not yet written.
    loaded_count: usize,
    scratch: Vec<u8>,
}

impl ParquetReader {
    /// Reads the footer of `source`. Fails if the file lacks a field that is not optional.
    pub fn new(source: Arc<dyn ByteSource>, settings: &Decode) -> Result<Self> {
        let footer = BufferedSource::new(source.clone(), MIN_READ_AHEAD);
        ensure!(
            footer.end >= 4 && footer.read_bytes(footer.end - 4, 4)? == b"PAR1"[..],
            "the file is not Parquet, or is truncated or encrypted"
        );
        let metadata =
            catch_corruption(|| Ok(ParquetMetaDataReader::new().parse_and_finish(&footer)?))?;
        let schema = metadata.file_metadata().schema();
        let root = Shape::from_type(schema, Levels::default(), 0);
        let names = settings.get_output_fields();
        let mut selections = Vec::new();
        for name in &names {
            let field = Field::new(settings, name);
            let found = root.find_field(name);
            if found.is_none() && !field.is_optional {
                let hint = format_suggestion(name, schema.get_fields().iter().map(|f| f.name()));
                bail!("the file has no column `{name}`, which is not `optional`; {hint}");
            }
            selections.push(Selection {
                field,
                has_declared_type: settings.types.contains_key(name),
                shape: found.map(|(_, shape, _)| shape.clone()),
                parent_level: found.map_or(0, |(parent, ..)| parent.definition_level),
                inner_path: found.and_then(|(.., path)| path.map(String::from)),
                leaves: Vec::new(),
            });
        }
        let scratch = Vec::new();
        Ok(Self { source, metadata, names, selections, position: None, loaded_count: 0, scratch })
    }

    fn open_columns(&mut self, group: usize, row_count: usize) -> Result<()> {
        let shapes = self.selections.iter().flat_map(|selection| &selection.shape);
        let leaf_count: usize = shapes.map(|shape| shape.leaves.len()).sum();
        let read_ahead = (TOTAL_READ_AHEAD / leaf_count.max(1) as u64).max(MIN_READ_AHEAD);
        let chunks = self.metadata.row_group(group).columns();
        let open_leaf = |index: usize| {
            let chunk = chunks.get(index).context("it has fewer columns than the schema")?;
            LeafReader::new(BufferedSource::new(self.source.clone(), read_ahead), chunk, row_count)
        };
        for selection in &mut self.selections {
            let indexes = selection.shape.iter().flat_map(|shape| shape.leaves.clone());
            selection.leaves = indexes.map(open_leaf).collect::<Result<_>>()?;
        }
        self.loaded_count = 0;
        Ok(())
    }

    fn emit_row(&mut self, out: &mut Output, location: impl FnOnce() -> String) -> Result<()> {
        let ParquetReader { selections, scratch, .. } = self;
        let mut problem = None;
        let mut rejected = Vec::new();
        let mark = out.rows().mark();
        let start_size = out.rows().size();
        out.rows().try_row(|row| {
            let size_limit = row.size() + MAX_RECORD_SIZE;
            selections
                .iter_mut()
                .try_for_each(|field| field.write_value(row, size_limit, scratch, &mut problem))
        })?;
        if out.rows().size() - start_size > MAX_RECORD_SIZE {
            problem = Some(describe_oversized_row());
        } else if problem.is_some() {
            rejected.extend(out.rows().iter().last().into_iter().flat_map(|row| row.encoded()));
        }
        if let Some(BadTuple(reason)) = problem {
            out.rows().rewind(mark);
            out.reject_from(Origin::NotReplayable, &format!("{}: {reason}", location()), |tuple| {
                tuple.object(&self.names, Tuple::new(&rejected))
            });
        }
        Ok(())
    }

    fn emit_group_rows(
        &mut self,
        name: &str,
        start: RowPosition,
        limit: RowLimit,
        out: &mut Output,
    ) -> Result<u64> {
        let group = start.group as usize;
        let row_count = u64::try_from(self.metadata.row_group(group).num_rows())?;
        let mut skipped_count = 0;
        if self.position.take() != Some(start) && start.row < row_count {
            self.open_columns(group, row_count as usize)?;
            skipped_count = start.row as usize;
        }
        let mut row = start.row;
        while row < row_count && !limit.is_reached(row - start.row, out) {
            if self.loaded_count == 0 {
                self.loaded_count = ROWS_PER_LOAD.min((row_count - row) as usize);
                let skipped_count = std::mem::take(&mut skipped_count);
                let rows = RowRange { skipped_count, count: self.loaded_count };
                let mut leaves = self.selections.iter_mut().flat_map(|field| &mut field.leaves);
                leaves.try_for_each(|leaf| leaf.load_rows(rows))?;
            }
            self.emit_row(out, || format!("{name}, at row {row} of row group {group}"))?;
            self.loaded_count -= 1;
            row += 1;
        }
        self.position = Some(RowPosition { row, ..start });
        Ok(row - start.row)
    }
}

impl ContainerReader for ParquetReader {
    fn count_row_groups(&self) -> u64 {
        self.metadata.num_row_groups() as u64
    }

    fn emit_rows(
        &mut self,
        name: &str,
        start: RowPosition,
        limit: RowLimit,
        out: &mut Output,
    ) -> Result<u64> {
        catch_corruption(|| self.emit_group_rows(name, start, limit, out))
            .with_context(|| format!("in row group {}", start.group))
    }
}
