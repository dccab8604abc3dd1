//! `list(x)`. Its partial form is the list, and a chunk's offset is a number of bytes.

use gale_topology::graph::FunctionKind;
use gale_tuple::{MAX_RECORD_SIZE, Tuple, Value, Values, Writer};

use super::Accumulator;

/// The encoded arguments, in arrival order.
#[derive(Clone, Default)]
pub(in crate::aggregate) struct List(Vec<u8>);

impl List {
    #[inline(always)]
    fn append(&mut self, encoded: &[u8]) {
        if self.0.capacity() == 0 {
            self.0.reserve(encoded.len() + 32);
        }
        Writer::new(&mut self.0).encoded(encoded);
    }
}

impl Accumulator for List {
    type Scratch = ();

    const IS_APPEND_ONLY: bool = true;

    #[inline(always)]
    fn add(&mut self, _: Value<'_>, encoded: &[u8]) -> Result<(), String> {
        self.append(encoded);
        Ok(())
    }

    #[inline]
    fn merge_partial(&mut self, partial: &mut Values<'_>, (): &mut ()) -> Result<(), String> {
        if let Some(Value::List(elements)) = partial.next() {
            self.append(elements.as_tuple().encoded());
        }
        Ok(())
    }

    #[inline]
    fn write_partial(&self, out: &mut Writer<'_>) {
        out.list(|list| self.write_chunk(0, list));
    }

    fn write_result(&self, _: FunctionKind, out: &mut Writer<'_>) -> Result<(), String> {
        if self.0.len() > MAX_RECORD_SIZE {
            return Err(format!(
                "the list is longer than {} MiB: it has {} bytes",
                MAX_RECORD_SIZE >> 20,
                self.0.len()
            ));
        }
        self.write_partial(out);
        Ok(())
    }

    fn estimate_heap_size(&self) -> usize {
        self.0.capacity()
    }

    #[inline]
    fn get_length(&self) -> usize {
        self.0.len()
    }

    #[inline]
    fn write_chunk(&self, offset: usize, out: &mut Writer<'_>) {
        out.encoded(&self.0[offset..]);
    }

    fn read_chunk(&mut self, offset: usize, chunk: Tuple<'_>) {
        let end = offset + chunk.encoded().len();
        self.0.resize(end.max(self.0.len()), 0);
        self.0[offset..end].copy_from_slice(chunk.encoded());
    }
}
