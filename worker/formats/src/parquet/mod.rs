//! Reads and writes Apache Parquet files, without Arrow.

mod cells;
mod leaf;
mod reader;
mod shape;
#[cfg(test)]
mod tests;
mod writer;

pub use cells::{fits_column, infer_column_type};
pub use reader::ParquetReader;
pub use writer::ParquetWriter;
