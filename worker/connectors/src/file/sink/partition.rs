//! Computes the Hive-style directories of a tuple.

use anyhow::Result;
use gale_spi::BadTuple;
use gale_topology::graph::{DeleteCodec, Stream};
use gale_topology::spec::FileSink;
use gale_tuple::{Tuple, Value};
use percent_encoding::percent_encode_byte;

use crate::file::partition_values::DEFAULT_PARTITION;
use crate::values::{NamedExpression, format_plain_text};

/// The limit of common file systems on one name.
const MAX_NAME_LENGTH: usize = 255;
/// An object's key has at most 1,024 bytes, which must also hold `path` and the file's name.
const MAX_TOTAL_LENGTH: usize = 512;

pub(super) struct Partitioner {
    expressions: Vec<NamedExpression>,
    deletes: Option<DeleteCodec>,
    scratch: Vec<u8>,
}

impl Partitioner {
    pub fn new(settings: &FileSink, input: &Stream) -> Result<Self> {
        let expressions = NamedExpression::compile_all(&settings.partition_by, input)?;
        Ok(Partitioner { expressions, deletes: DeleteCodec::new(input), scratch: Vec::new() })
    }

    /// Replaces `directory` with `NAME=VALUE/` for each expression.
    pub fn write_directory(
        &mut self,
        tuple: Tuple<'_>,
        directory: &mut Vec<u8>,
    ) -> Result<(), BadTuple> {
        directory.clear();
        for expression in &mut self.expressions {
            let start = directory.len();
            directory.extend_from_slice(expression.name.as_bytes());
            directory.push(b'=');
            let value = match expression.eval(tuple) {
                // A delete has only the fields of its key, and must be recorded all the same.
                Err(_) if self.deletes.as_ref().is_some_and(|codec| codec.is_delete(tuple)) => {
                    Value::Null
                }
                result => result?,
            };
            match format_plain_text(value, &mut self.scratch) {
                text if text.is_empty() || value.is_null() => {
                    directory.extend(DEFAULT_PARTITION.bytes())
                }
                text => write_escaped(&text[..text.len().min(MAX_NAME_LENGTH)], directory),
            }
            if directory.len() - start > MAX_NAME_LENGTH || directory.len() >= MAX_TOTAL_LENGTH {
                return Err(format!(
                    "the value of `partitionBy.{}` is too long: a directory's name has at most {MAX_NAME_LENGTH} bytes, and all of them {MAX_TOTAL_LENGTH}",
                    expression.name
                )
                .into());
            }
            directory.push(b'/');
        }
        Ok(())
    }
}

/// Percent-encodes all ASCII characters that could have a meaning in a path. Other characters stay as they
/// are, since Hive decodes each escape as a character of its own.
fn write_escaped(text: &[u8], directory: &mut Vec<u8>) {
    for (index, &byte) in text.iter().enumerate() {
        let is_plain = !byte.is_ascii() || byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        if is_plain && (index > 0 || text != DEFAULT_PARTITION.as_bytes()) {
            directory.push(byte);
        } else {
            directory.extend_from_slice(percent_encode_byte(byte).as_bytes());
        }
    }
}
