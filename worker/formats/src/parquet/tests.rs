//! Tests of the column types, and of reading from any row. tests/local compares with pyarrow.

use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use gale_spi::Output;
use gale_topology::spec::ColumnType;
use gale_tuple::decimal::parse_decimal;
use gale_tuple::{BatchBuilder, Tuple, Value, Writer};
use parquet::data_type::{ByteArray, ByteArrayType, Int64Type, Int96, Int96Type};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use serde_json::{from_value, json};

use super::*;
use crate::{ContainerReader, RowLimit, RowPosition};

const ROW_COUNT: i64 = 1200;

fn encode_file() -> Vec<u8> {
    let columns = [("id", ColumnType::Int), ("text", ColumnType::String)];
    let mut writer =
        ParquetWriter::new(columns.map(|(name, kind)| (name.into(), kind)).into()).unwrap();
    let mut rows = BatchBuilder::default();
    for id in 0..ROW_COUNT {
        rows.push(&[id.into(), if id % 3 == 0 { Value::Null } else { (id % 7).into() }]);
    }
    [writer.encode_row_group(&[rows.into()]).unwrap(), writer.finish().unwrap()].concat()
}

fn read_rows(file: Vec<u8>, mut row: u64) -> Result<Vec<serde_json::Value>> {
    let settings = from_value(json!({"format": "parquet", "fields": ["text", "id"]}))?;
    let mut reader = ParquetReader::new(Arc::new(Bytes::from(file)), &settings)?;
    let mut out = Output::new("test", 0);
    let limit = RowLimit { count: 100, size: usize::MAX };
    while let count @ 1.. = reader.emit_rows("", RowPosition { group: 0, row }, limit, &mut out)? {
        row += count;
    }
    Ok(out.rows().iter().map(|row| json!(row.values().collect::<Vec<_>>())).collect())
}

#[test]
fn reading_resumes_at_any_row() {
    for start in [0, 1, 511, 512, ROW_COUNT - 1, ROW_COUNT] {
        let create_row = |id: i64| json!([(id % 3 != 0).then(|| (id % 7).to_string()), id]);
        let expected: Vec<_> = (start..ROW_COUNT).map(create_row).collect();
        assert_eq!(read_rows(encode_file(), start as u64).unwrap(), expected);
    }
}

#[test]
fn mutated_file_is_an_error_or_has_no_more_rows() {
    let (mut rng, samples) = (fastrand::Rng::with_seed(1), [encode_file()]);
    let results = (0..300).map(|_| read_rows(gale_fuzz::mutate(&mut rng, &samples), 0));
    let row_counts: Vec<_> = results.flatten().map(|rows| rows.len()).collect();
    assert!(row_counts.len() < 300 && row_counts.iter().all(|&count| count <= ROW_COUNT as usize));
}

#[test]
fn a_value_fits_only_without_rounding() {
    let mut encoded = Vec::new();
    Writer::new(&mut encoded).decimal(&parse_decimal("-12.500").unwrap()).unwrap();
    let decimal = Tuple::new(&encoded).get(0);
    for (column_type, value, expected) in [
        ("int", 2.0.into(), true),
        ("int", 2.5.into(), false),
        ("int", Value::Uint(u64::MAX), false),
        ("uint", (-1).into(), false),
        ("double", (1 << 53).into(), true),
        ("double", ((1 << 53) + 1).into(), false),
        ("decimal(3,1)", decimal, true),
        ("decimal(3,2)", decimal, false),
        ("decimal(9,0)", decimal, false),
        ("decimal(38,38)", i64::MAX.into(), false),
        ("decimal(3,2)", 0.1.into(), true),
        ("decimal(3,2)", f64::NAN.into(), false),
        ("timestamp", "yesterday".into(), false),
        ("bool", Value::Null, true),
    ] {
        assert_eq!(
            fits_column(column_type.parse().unwrap(), value),
            expected,
            "{column_type} {value}"
        );
    }
}

#[test]
fn the_inferred_type_fits_all_first_values() {
    let large = Value::Uint(u64::MAX);
    for (values, expected) in [
        (&[Value::Null][..], None),
        (&[Value::Null, 1.into(), 0.5.into()], Some("double")),
        (&[1.into(), large], Some("uint")),
        (&[(-1).into(), large], Some("decimal(38,18)")),
        (&[f64::NAN.into(), large], Some("json")),
        (&[1.into(), "1".into()], Some("json")),
    ] {
        let inferred = infer_column_type(values.iter().copied());
        assert_eq!(inferred.map(|column_type| column_type.to_string()).as_deref(), expected);
    }
}

/// Returns three rows. The first has 64 MiB in `text`, and the second has an `id` that is out of range.
fn encode_file_with_bad_rows() -> Result<Vec<u8>> {
    let schema = "message m { repeated binary text (UTF8); required int64 id (TIMESTAMP_MILLIS); }";
    let schema = Arc::new(parse_message_type(schema)?);
    let mut file = SerializedFileWriter::new(Vec::new(), schema, Arc::default())?;
    let mut group = file.next_row_group()?;
    let mut texts = vec![ByteArray::from(vec![b'x'; 1 << 16]); 1024];
    texts.extend(["a", "b"].map(ByteArray::from));
    let repetition_levels = [&[0][..], &[1; 1023], &[0, 0]].concat();
    let mut column = group.next_column()?.unwrap();
    column.typed::<ByteArrayType>().write_batch(
        &texts,
        Some(&[1; 1026]),
        Some(&repetition_levels),
    )?;
    column.close()?;
    let mut column = group.next_column()?.unwrap();
    column.typed::<Int64Type>().write_batch(&[0, i64::MAX, 1000], None, None)?;
    column.close()?;
    group.close()?;
    Ok(file.into_inner()?)
}

#[test]
fn oversized_row_and_time_out_of_range_are_rejected_and_the_next_row_is_read() {
    let rows = read_rows(encode_file_with_bad_rows().unwrap(), 0).unwrap();
    assert_eq!(rows, [json!([["b"], Value::Time(1_000_000)])]);
}

#[test]
fn int96_beyond_64_bits_of_microseconds_is_rejected() -> Result<()> {
    let schema = parse_message_type("message m { required int96 text; required int96 id; }")?;
    let mut file = SerializedFileWriter::new(Vec::new(), Arc::new(schema), Arc::default())?;
    let mut group = file.next_row_group()?;
    let times = [[0, 0, i32::MAX as u32], [1999, 0, 2_440_589]].map(|t| Int96::from(t.to_vec()));
    while let Some(mut column) = group.next_column()? {
        column.typed::<Int96Type>().write_batch(&times, None, None)?;
        column.close()?;
    }
    group.close()?;
    let expected = Value::Time(86_400_000_001);
    assert_eq!(read_rows(file.into_inner()?, 0)?, [json!([expected, expected])]);
    Ok(())
}
