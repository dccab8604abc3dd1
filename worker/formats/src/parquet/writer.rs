//! Encodes rows as a Parquet file, one row group at a time.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Context as _, Result, bail};
use bytes::{BufMut, Bytes, BytesMut};
use gale_topology::spec::ColumnType;
use gale_tuple::{Batch, Value, Values};
use parquet::basic::{Compression, LogicalType, Repetition, TimeUnit, Type as PhysicalType};
use parquet::data_type::{
    BoolType, ByteArray, ByteArrayType, DataType, DoubleType, FixedLenByteArrayType, Int64Type,
};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::types::{ColumnPath, Type};

use super::cells::{convert_to_bool, convert_to_double, convert_to_uint, scale_to_i128};
use crate::scalars::{convert_to_integer, convert_to_micros};

/// The number of values that are converted at once, so that they stay in the cache.
const VALUES_PER_CALL: usize = 1024;
/// The number of leading rows by which a file's encodings are chosen.
const SAMPLE_ROW_COUNT: usize = 4096;

/// Consecutive rows: their buffer, and the unwritten values of each.
type RowCursors<'a> = (Bytes, Vec<Values<'a>>);

/// An encoder of one file whose columns are all nullable. It performs no I/O: the file is the
/// concatenation of the bytes that its methods return.
pub struct ParquetWriter {
    schema: Arc<Type>,
    /// This is created with the first row group, which determines its encodings.
    file: Option<SerializedFileWriter<Vec<u8>>>,
    columns: Vec<(String, ColumnType)>,
}

impl ParquetWriter {
    /// Starts a file with the names and types in `columns`.
    pub fn new(columns: Vec<(String, ColumnType)>) -> Result<Self> {
        let fields = columns.iter().map(|(name, column_type)| build_field(name, *column_type));
        let schema = Type::group_type_builder("schema")
            .with_fields(fields.collect::<Result<_>>()?)
            .build()?;
        Ok(ParquetWriter { schema: schema.into(), file: None, columns })
    }

    /// Returns the file, or else creates it with the encodings that suit `batches`.
    fn take_file(&mut self, batches: &[Batch]) -> Result<SerializedFileWriter<Vec<u8>>> {
        if let Some(file) = self.file.take() {
            return Ok(file);
        }
        let mut properties = WriterProperties::builder().set_compression(Compression::SNAPPY);
        let rows = batches.iter().flat_map(Batch::iter).take(SAMPLE_ROW_COUNT);
        let mut cursors: Vec<_> = rows.map(|row| row.values()).collect();
        for (name, column_type) in &self.columns {
            let distinct: HashSet<_> = cursors.iter_mut().map(Values::next_encoded).collect();
            let is_number = matches!(
                column_type,
                ColumnType::Int | ColumnType::Uint | ColumnType::Double | ColumnType::Timestamp
            );
            // A dictionary of numbers that rarely repeat is slow to build, and saves no space.
            if is_number && distinct.len() * 10 > cursors.len() * 9 {
                let path = ColumnPath::new(vec![name.clone()]);
                properties = properties.set_column_dictionary_enabled(path, false);
            }
        }
        Ok(SerializedFileWriter::new(Vec::new(), self.schema.clone(), properties.build().into())?)
    }

    /// Encodes the rows of `batches` as one row group. Fails unless each value [fits](super::fits_column) its
    /// column.
    pub fn encode_row_group(&mut self, batches: &[Batch]) -> Result<Vec<u8>> {
        let mut cursors: Vec<RowCursors<'_>> = (batches.iter())
            .map(|rows| (rows.clone().into(), rows.iter().map(|row| row.values()).collect()))
            .collect();
        let file = self.take_file(batches)?;
        let file = self.file.insert(file);
        let mut group = file.next_row_group()?;
        for (name, column_type) in &self.columns {
            let mut column = group.next_column()?.context("the schema has too few columns")?;
            write_column(&mut column, *column_type, &mut cursors)
                .with_context(|| format!("cannot write the column `{name}`"))?;
            column.close()?;
        }
        group.close()?;
        Ok(std::mem::take(file.inner_mut()))
    }

    /// Returns the rest of the file.
    pub fn finish(mut self) -> Result<Vec<u8>> {
        Ok(self.take_file(&[])?.into_inner()?)
    }
}

fn build_field(name: &str, column_type: ColumnType) -> Result<Arc<Type>> {
    let start = |physical_type, logical_type| {
        Type::primitive_type_builder(name, physical_type).with_logical_type(logical_type)
    };
    let builder = match column_type {
        ColumnType::String => start(PhysicalType::BYTE_ARRAY, Some(LogicalType::String)),
        ColumnType::Json => start(PhysicalType::BYTE_ARRAY, Some(LogicalType::Json)),
        ColumnType::Bytes => start(PhysicalType::BYTE_ARRAY, None),
        ColumnType::Int => start(PhysicalType::INT64, None),
        ColumnType::Uint => start(PhysicalType::INT64, Some(LogicalType::integer(64, false))),
        ColumnType::Double => start(PhysicalType::DOUBLE, None),
        ColumnType::Bool => start(PhysicalType::BOOLEAN, None),
        ColumnType::Timestamp => {
            start(PhysicalType::INT64, Some(LogicalType::timestamp(true, TimeUnit::MICROS)))
        }
        ColumnType::Decimal { precision, scale } => {
            let logical_type = LogicalType::decimal(scale.into(), precision.into());
            start(PhysicalType::FIXED_LEN_BYTE_ARRAY, Some(logical_type))
                .with_length(size_of::<i128>() as i32)
                .with_precision(precision.into())
                .with_scale(scale.into())
        }
    };
    Ok(builder.with_repetition(Repetition::OPTIONAL).build()?.into())
}

/// Writes the next value of each row in `cursors`.
fn write_column(
    column: &mut SerializedColumnWriter<'_>,
    column_type: ColumnType,
    cursors: &mut [RowCursors<'_>],
) -> Result<()> {
    // Converted values are slices of this, so they need no allocation of their own.
    let mut arena = BytesMut::with_capacity(32 << 10);
    match column_type {
        ColumnType::Int => {
            write_values::<Int64Type>(column, cursors, |value, _| convert_to_integer(value))
        }
        ColumnType::Uint => {
            write_values::<Int64Type>(column, cursors, |value, _| convert_to_uint(value))
        }
        ColumnType::Timestamp => {
            write_values::<Int64Type>(column, cursors, |value, _| convert_to_micros(value))
        }
        ColumnType::Double => {
            write_values::<DoubleType>(column, cursors, |value, _| convert_to_double(value))
        }
        ColumnType::Bool => {
            write_values::<BoolType>(column, cursors, |value, _| convert_to_bool(value))
        }
        ColumnType::Decimal { precision, scale } => {
            write_values::<FixedLenByteArrayType>(column, cursors, |value, _| {
                arena.put_i128(scale_to_i128(value, precision, scale)?);
                Some(ByteArray::from(arena.split().freeze()).into())
            })
        }
        ColumnType::Bytes | ColumnType::String | ColumnType::Json => {
            write_values::<ByteArrayType>(column, cursors, |value, buffer| {
                let bytes = match (column_type, value) {
                    (ColumnType::Bytes, _) | (ColumnType::String, Value::Text(_)) => {
                        buffer.slice_ref(value.as_bytes()?)
                    }
                    _ => {
                        serde_json::to_writer((&mut arena).writer(), &value).ok()?;
                        let json = arena.split().freeze();
                        let is_quoted = column_type == ColumnType::String && json[0] == b'"';
                        if is_quoted { json.slice(1..json.len() - 1) } else { json }
                    }
                };
                Some(bytes.into())
            })
        }
    }
}

fn write_values<T: DataType>(
    column: &mut SerializedColumnWriter<'_>,
    cursors: &mut [RowCursors<'_>],
    mut convert: impl FnMut(Value<'_>, &Bytes) -> Option<T::T>,
) -> Result<()> {
    let mut values = Vec::new();
    let mut definition_levels = Vec::new();
    for (buffer, rows) in cursors {
        for chunk in rows.chunks_mut(VALUES_PER_CALL) {
            for cursor in chunk {
                let value = cursor.next().unwrap_or(Value::Null);
                definition_levels.push(i16::from(!value.is_null()));
                if !value.is_null() {
                    let Some(converted) = convert(value, buffer) else {
                        bail!("{} does not fit its type", value.describe())
                    };
                    values.push(converted);
                }
            }
            column.typed::<T>().write_batch(&values, Some(&definition_levels), None)?;
            values.clear();
            definition_levels.clear();
        }
    }
    Ok(())
}
