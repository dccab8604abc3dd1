//! Decodes the bytes of a record into the fields of a tuple, and encodes tuples with an [`Encoder`].
//!
//! Components use a [`Decoder`], which handles what all formats share: the size limit, the character
//! encoding, skipped records and dead letters. Each format is one module that implements
//! `RecordFormat`, and one entry in `registry::create_format`.

#![deny(missing_docs)]

mod avro;
mod avro_file;
mod bytes;
mod chunks;
mod container;
mod csv;
mod decoder;
mod encoder;
mod encoding;
mod field;
mod format;
pub mod http;
mod json;
mod lines;
pub mod parquet;
mod projection;
mod protobuf;
mod regex;
mod registry;
mod scalars;
mod schema_registry;
mod schema_text;
#[cfg(test)]
mod test_values;
mod wire;

pub use avro_file::AvroFileReader;
pub use container::{BufferedSource, ByteSource, ContainerReader, RowLimit, RowPosition};
pub use decoder::{Decoder, split_first_line};
pub use encoder::Encoder;
pub use field::Field;
pub use schema_registry::{SchemaGate, SchemaLoader};
