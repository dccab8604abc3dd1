//! Maps each `decode.format` to its implementation.

use anyhow::Result;
use gale_spi::BadTuple;
use gale_topology::spec::{Decode, Format};
use gale_tuple::Writer;

use crate::format::RecordFormat;
use crate::{avro, bytes, csv, json, lines, protobuf, regex};

/// Creates the format that `settings` names. The match is exhaustive, so a format without an entry
/// does not compile.
pub(crate) fn create_format(settings: &Decode) -> Result<Box<dyn RecordFormat>> {
    Ok(match settings.format {
        Format::Avro => Box::new(avro::AvroFormat::new(settings)?),
        Format::Bytes => Box::new(bytes::BytesFormat),
        Format::Csv => Box::new(csv::CsvFormat::new(settings)),
        Format::Json => json::create_format(settings),
        Format::Lines => Box::new(lines::LinesFormat::new(settings)?),
        Format::Parquet => Box::new(ParquetFormat),
        Format::Protobuf => Box::new(protobuf::ProtobufFormat::new(settings)?),
        Format::Regex => Box::new(regex::RegexFormat::new(settings)?),
    })
}

/// Parquet stores columns, so the `file` spout reads its rows without a [`crate::Decoder`].
struct ParquetFormat;

impl RecordFormat for ParquetFormat {
    fn decode(&mut self, _: &[u8], _: &mut Writer<'_>) -> Result<(), BadTuple> {
        Err("a single record cannot be decoded as Parquet".into())
    }
}
