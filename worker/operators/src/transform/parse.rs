//! The `parse` bolt.

use anyhow::Result;
use gale_formats::Decoder;
use gale_spi::{BadTuple, Input, Operator, Output};
use gale_topology::graph::Stream;
use gale_topology::spec;
use gale_tuple::Tuple;

use super::find_field_index;

pub(crate) struct Parse {
    field_index: usize,
    kept_indices: Vec<usize>,
    decoder: Decoder,
}

impl Parse {
    pub fn new(settings: &spec::Parse, input: &Stream) -> Result<Self> {
        Ok(Parse {
            field_index: find_field_index(input, &settings.field)?,
            kept_indices: settings.get_kept_slots(&input.fields),
            decoder: Decoder::new(&settings.decode)?,
        })
    }
}

impl Operator for Parse {
    #[inline]
    fn execute(
        &mut self,
        _: Input<'_>,
        tuple: Tuple<'_>,
        out: &mut Output,
    ) -> Result<(), BadTuple> {
        let field = tuple.get(self.field_index);
        let record =
            field.as_bytes().ok_or_else(|| format!("cannot decode {}", field.describe()))?;
        if self.decoder.is_skipped(record) {
            return Ok(());
        }
        out.rows().row(|row| {
            self.kept_indices.iter().for_each(|&index| row.encoded(tuple.field(index)));
            self.decoder.decode(record, row)
        })
    }
}
