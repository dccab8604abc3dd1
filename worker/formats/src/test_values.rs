//! Converts between JSON and the records of a format, for tests.

use gale_spi::BadTuple;
use gale_tuple::json::ObjectReader;
use gale_tuple::{Tuple, Writer};
use serde_json::{Value as Json, json};

use crate::encoder::ValueEncoder;
use crate::format::RecordFormat;

pub(crate) fn encode_json(encoder: &dyn ValueEncoder, value: &Json) -> Result<Vec<u8>, String> {
    let mut row = Vec::new();
    let mut reader = ObjectReader::new(&["value".to_string()], &[]);
    reader
        .read(json!({"value": value}).to_string().as_bytes(), &mut Writer::new(&mut row))
        .unwrap();
    let mut record = Vec::new();
    encoder
        .encode_value(Tuple::new(&row).get(0), &mut record)
        .map_err(|error| BadTuple::from(error).0.to_string())?;
    Ok(record)
}

/// Returns the list of the decoded fields.
pub(crate) fn decode_to_json(format: &mut dyn RecordFormat, record: &[u8]) -> Result<Json, String> {
    let mut row = Vec::new();
    format.decode(record, &mut Writer::new(&mut row)).map_err(|error| error.0.to_string())?;
    Ok(Tuple::new(&row)
        .values()
        .map(|value| serde_json::from_str::<Json>(&value.to_string()).unwrap())
        .collect())
}
