//! Reads one leaf column of a row group, and converts its logical type to a value.

use std::sync::Arc;

use anyhow::{Context as _, Result, bail, ensure};
use bytes::Bytes;
use gale_spi::BadTuple;
use gale_tuple::json::ObjectReader;
use gale_tuple::{Value, Writer};
use parquet::basic::{ConvertedType, LogicalType, TimeUnit as ParquetTimeUnit};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl, get_column_reader};
use parquet::data_type::{
    BoolType, ByteArrayType, DataType, DoubleType, FixedLenByteArrayType, FloatType, Int32Type,
    Int64Type, Int96, Int96Type,
};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::ColumnDescriptor;

use crate::container::BufferedSource;
use crate::scalars::{MICROS_PER_DAY, TimeUnit, write_unscaled_decimal, write_uuid};

impl Length for BufferedSource {
    fn len(&self) -> u64 {
        self.end
    }
}

impl ChunkReader for BufferedSource {
    type T = Self;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self> {
        let mut reader = self.clone();
        reader.offset = start;
        Ok(reader)
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        Ok(self.read_bytes(start, length as u64)?)
    }
}

/// The meaning of a column's integers or byte strings.
enum Conversion {
    None,
    Unsigned,
    Decimal { scale: i64 },
    Timestamp(TimeUnit),
    TimeOfDay(TimeUnit),
    Text,
    Json(Box<ObjectReader>),
    Uuid,
    Float16,
}

impl Conversion {
    fn new(column: &ColumnDescriptor) -> Self {
        use ConvertedType as Legacy;
        let convert_unit = |unit| match unit {
            ParquetTimeUnit::MILLIS => TimeUnit::Millis,
            ParquetTimeUnit::MICROS => TimeUnit::Micros,
            ParquetTimeUnit::NANOS => TimeUnit::Nanos,
        };
        match (column.logical_type_ref(), column.converted_type()) {
            (Some(LogicalType::Timestamp(time)), _) => {
                Conversion::Timestamp(convert_unit(time.unit))
            }
            (Some(LogicalType::Time(time)), _) => Conversion::TimeOfDay(convert_unit(time.unit)),
            (Some(LogicalType::Uuid), _) => Conversion::Uuid,
            (Some(LogicalType::Float16), _) => Conversion::Float16,
            (_, Legacy::TIMESTAMP_MILLIS) => Conversion::Timestamp(TimeUnit::Millis),
            (_, Legacy::TIMESTAMP_MICROS) => Conversion::Timestamp(TimeUnit::Micros),
            (_, Legacy::TIME_MILLIS) => Conversion::TimeOfDay(TimeUnit::Millis),
            (_, Legacy::TIME_MICROS) => Conversion::TimeOfDay(TimeUnit::Micros),
            (_, Legacy::DATE) => Conversion::Timestamp(TimeUnit::Days),
            (_, Legacy::DECIMAL) => Conversion::Decimal { scale: column.type_scale().into() },
            (_, Legacy::UINT_32 | Legacy::UINT_64) => Conversion::Unsigned,
            (_, Legacy::UTF8 | Legacy::ENUM) => Conversion::Text,
            (_, Legacy::JSON) => Conversion::Json(ObjectReader::new(&["v".into()], &[]).into()),
            _ => Conversion::None,
        }
    }

    /// `unsigned` has the same bits as `number`, without the extension of its sign.
    #[inline]
    fn write_integer(
        &self,
        number: i64,
        unsigned: u64,
        row: &mut Writer<'_>,
        problem: &mut Option<BadTuple>,
    ) -> Result<()> {
        row.value(match self {
            Conversion::Decimal { scale } => {
                return write_decimal(&number.to_be_bytes(), *scale, row);
            }
            Conversion::Unsigned => Value::whole(unsigned.into()).unwrap_or(Value::Null),
            Conversion::Timestamp(unit) => (unit.convert_to_micros(number))
                .map_or_else(|| reject_time(number, problem), Value::Time),
            Conversion::TimeOfDay(unit) => (unit.convert_to_micros(number))
                .map_or_else(|| reject_time(number, problem), Value::Duration),
            _ => Value::Int(number),
        });
        Ok(())
    }

    #[inline]
    fn write_bytes(&mut self, bytes: &[u8], row: &mut Writer<'_>) -> Result<()> {
        match self {
            Conversion::Text => row.value(Value::text_or_bytes(bytes)),
            Conversion::Decimal { scale } => write_decimal(bytes, *scale, row)?,
            Conversion::Uuid => write_uuid(bytes.try_into()?, row),
            Conversion::Float16 => row.value(convert_half(u16::from_le_bytes(bytes.try_into()?))),
            Conversion::Json(reader) => {
                let mut value = Vec::new();
                match reader.read(&[b"{\"v\":", bytes, b"}"].concat(), &mut Writer::new(&mut value))
                {
                    Ok(()) => row.encoded(&value),
                    Err(_) => row.value(Value::text_or_bytes(bytes)),
                }
            }
            _ => row.value(Value::Bytes(bytes)),
        }
        Ok(())
    }
}

/// Converts the nanoseconds of a day and a Julian day. The library's conversion wraps around.
fn convert_int96(time: &Int96, problem: &mut Option<BadTuple>) -> Value<'static> {
    const JULIAN_DAY_OF_EPOCH: i64 = 2_440_588;
    let [low, high, day] = [0, 1, 2].map(|index| time.data()[index]);
    let nanos = (u64::from(high) << 32 | u64::from(low)).cast_signed();
    let days = i64::from(day.cast_signed()) - JULIAN_DAY_OF_EPOCH;
    let micros = i128::from(days) * i128::from(MICROS_PER_DAY) + i128::from(nanos.div_euclid(1000));
    i64::try_from(micros).map_or_else(|_| reject_time(days, problem), Value::Time)
}

/// Sets `problem`, and returns the value for the dead letter.
#[cold]
fn reject_time(number: i64, problem: &mut Option<BadTuple>) -> Value<'static> {
    problem.get_or_insert_with(|| format!("the time {number} is out of range").into());
    Value::Int(number)
}

fn write_decimal(unscaled: &[u8], scale: i64, row: &mut Writer<'_>) -> Result<()> {
    write_unscaled_decimal(unscaled, scale, row).map_err(|error| anyhow::Error::msg(error.0))
}

/// Converts the bits of an IEEE 754 half-precision number.
fn convert_half(bits: u16) -> f64 {
    let fraction = f64::from(bits & 0x3ff);
    let magnitude = match i32::from((bits >> 10) & 0x1f) {
        0 => fraction * 2_f64.powi(-24),
        31 if fraction == 0.0 => f64::INFINITY,
        31 => f64::NAN,
        exponent => (1024.0 + fraction) * 2_f64.powi(exponent - 25),
    };
    if bits >> 15 == 1 { -magnitude } else { magnitude }
}

/// A column's decoder, with its buffer of the values that are not null.
struct Typed<T: DataType>(ColumnReaderImpl<T>, Vec<T::T>);

enum TypedReader {
    Bool(Typed<BoolType>),
    Int32(Typed<Int32Type>),
    Int64(Typed<Int64Type>),
    Int96(Typed<Int96Type>),
    Float(Typed<FloatType>),
    Double(Typed<DoubleType>),
    Bytes(Typed<ByteArrayType>),
    FixedBytes(Typed<FixedLenByteArrayType>),
}

#[derive(Default)]
struct LevelBuffers {
    definition: Vec<i16>,
    repetition: Vec<i16>,
}

impl<T: DataType> Typed<T> {
    fn load_rows(&mut self, rows: RowRange, levels: &mut LevelBuffers) -> Result<()> {
        let Typed(reader, values) = self;
        values.clear();
        levels.definition.clear();
        levels.repetition.clear();
        let skipped_count = reader.skip_records(rows.skipped_count)?;
        let LevelBuffers { definition, repetition } = levels;
        let (count, ..) =
            reader.read_records(rows.count, Some(definition), Some(repetition), values)?;
        ensure!(
            (skipped_count, count) == (rows.skipped_count, rows.count),
            "a column has fewer rows than its row group"
        );
        Ok(())
    }

    #[inline]
    fn get_value(&self, index: usize) -> Result<&T::T> {
        self.1.get(index).context("a column has fewer values than its levels require")
    }
}

/// The next rows to load.
#[derive(Clone, Copy)]
pub(super) struct RowRange {
    pub skipped_count: usize,
    pub count: usize,
}

pub(super) struct LeafReader {
    reader: TypedReader,
    conversion: Conversion,
    levels: LevelBuffers,
    max_definition_level: i16,
    level_index: usize,
    value_index: usize,
}

impl LeafReader {
    pub fn new(
        mut source: BufferedSource,
        chunk: &ColumnChunkMetaData,
        row_count: usize,
    ) -> Result<Self> {
        let start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset());
        let (Ok(start), Ok(size)) = (u64::try_from(start), u64::try_from(chunk.compressed_size()))
        else {
            bail!("a column has a negative offset or size")
        };
        source.end = source.end.min(start + size);
        let pages = SerializedPageReader::new(Arc::new(source), chunk, row_count, None)?;
        let reader = match get_column_reader(chunk.column_descr_ptr(), Box::new(pages)) {
            ColumnReader::BoolColumnReader(r) => TypedReader::Bool(Typed(r, Vec::new())),
            ColumnReader::Int32ColumnReader(r) => TypedReader::Int32(Typed(r, Vec::new())),
            ColumnReader::Int64ColumnReader(r) => TypedReader::Int64(Typed(r, Vec::new())),
            ColumnReader::Int96ColumnReader(r) => TypedReader::Int96(Typed(r, Vec::new())),
            ColumnReader::FloatColumnReader(r) => TypedReader::Float(Typed(r, Vec::new())),
            ColumnReader::DoubleColumnReader(r) => TypedReader::Double(Typed(r, Vec::new())),
            ColumnReader::ByteArrayColumnReader(r) => TypedReader::Bytes(Typed(r, Vec::new())),
            ColumnReader::FixedLenByteArrayColumnReader(r) => {
                TypedReader::FixedBytes(Typed(r, Vec::new()))
            }
        };
        Ok(LeafReader {
            reader,
            conversion: Conversion::new(chunk.column_descr()),
            levels: LevelBuffers::default(),
            max_definition_level: chunk.column_descr().max_def_level(),
            level_index: 0,
            value_index: 0,
        })
    }

    pub fn load_rows(&mut self, rows: RowRange) -> Result<()> {
        (self.level_index, self.value_index) = (0, 0);
        let levels = &mut self.levels;
        match &mut self.reader {
            TypedReader::Bool(typed) => typed.load_rows(rows, levels),
            TypedReader::Int32(typed) => typed.load_rows(rows, levels),
            TypedReader::Int64(typed) => typed.load_rows(rows, levels),
            TypedReader::Int96(typed) => typed.load_rows(rows, levels),
            TypedReader::Float(typed) => typed.load_rows(rows, levels),
            TypedReader::Double(typed) => typed.load_rows(rows, levels),
            TypedReader::Bytes(typed) => typed.load_rows(rows, levels),
            TypedReader::FixedBytes(typed) => typed.load_rows(rows, levels),
        }
    }

    /// Returns the level of the next entry. A required column stores no levels.
    #[inline]
    pub fn get_definition_level(&self) -> i16 {
        self.levels.definition.get(self.level_index).copied().unwrap_or(0)
    }

    /// Returns the level of the next entry, which is 0 at the start of a row.
    #[inline]
    pub fn get_repetition_level(&self) -> i16 {
        self.levels.repetition.get(self.level_index).copied().unwrap_or(0)
    }

    /// Moves past an entry that has no value.
    #[inline]
    pub fn skip_level(&mut self) {
        self.level_index += 1;
    }

    /// Moves past the remaining items of the list or map that has `repetition_level`.
    pub fn skip_items(&mut self, repetition_level: i16) {
        while self.get_repetition_level() >= repetition_level {
            self.value_index +=
                usize::from(self.get_definition_level() == self.max_definition_level);
            self.level_index += 1;
        }
    }

    /// Writes the next value, and sets `problem` if that is out of range.
    #[inline]
    pub fn write_value(
        &mut self,
        row: &mut Writer<'_>,
        problem: &mut Option<BadTuple>,
    ) -> Result<()> {
        let index = self.value_index;
        self.level_index += 1;
        self.value_index += 1;
        let conversion = &mut self.conversion;
        match &self.reader {
            TypedReader::Bool(typed) => row.value(*typed.get_value(index)?),
            TypedReader::Float(typed) => row.value(f64::from(*typed.get_value(index)?)),
            TypedReader::Double(typed) => row.value(*typed.get_value(index)?),
            TypedReader::Int96(typed) => row.value(convert_int96(typed.get_value(index)?, problem)),
            TypedReader::Int32(typed) => {
                let number = *typed.get_value(index)?;
                conversion.write_integer(
                    number.into(),
                    number.cast_unsigned().into(),
                    row,
                    problem,
                )?;
            }
            TypedReader::Int64(typed) => {
                let number = *typed.get_value(index)?;
                conversion.write_integer(number, number.cast_unsigned(), row, problem)?;
            }
            TypedReader::Bytes(typed) => {
                conversion.write_bytes(typed.get_value(index)?.data(), row)?
            }
            TypedReader::FixedBytes(typed) => {
                conversion.write_bytes(typed.get_value(index)?.data(), row)?;
            }
        }
        Ok(())
    }
}
