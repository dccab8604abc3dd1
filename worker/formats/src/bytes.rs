//! The `bytes` format: the whole record is one field of bytes.

use gale_spi::BadTuple;
use gale_tuple::{Value, Writer};

use crate::format::{RecordFormat, SkipRule};

pub(crate) struct BytesFormat;

impl RecordFormat for BytesFormat {
    fn decode(&mut self, record: &[u8], row: &mut Writer<'_>) -> Result<(), BadTuple> {
        row.value(Value::Bytes(record));
        Ok(())
    }

    fn skip_rule(&self) -> SkipRule {
        SkipRule::Never
    }
}
