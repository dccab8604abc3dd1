//! `countDistinct(x)`. Its partial form is the list of the distinct values, and a chunk's offset is a
//! number of values.

use gale_state::{KeyBatch, KeyTable};
use gale_topology::graph::FunctionKind;
use gale_tuple::{KeyFields, Tuple, Value, Values, Writer};
use smallvec::SmallVec;

use super::Accumulator;

/// Eight integers fit in this many bytes, which is about the size of an empty [`KeyTable`].
const INLINE_SIZE: usize = 72;

/// The canonical encodings of the distinct values, in insertion order.
#[derive(Clone)]
pub(in crate::aggregate) enum CountDistinct {
    /// In a combiner most keys have only a few values, which then need no allocation.
    Inline(SmallVec<[u8; INLINE_SIZE]>),
    Table(KeyTable),
}

impl Default for CountDistinct {
    fn default() -> Self {
        CountDistinct::Inline(SmallVec::new())
    }
}

#[inline]
fn iter_members(encoded: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut values = Values::new(encoded);
    std::iter::from_fn(move || values.next_encoded())
}

impl CountDistinct {
    #[inline]
    fn insert_member(&mut self, member: &[u8]) {
        match self {
            Self::Table(table) => _ = table.resolve_key(member),
            Self::Inline(members) if iter_members(members).any(|other| other == member) => {}
            Self::Inline(members) if members.len() + member.len() <= INLINE_SIZE => {
                members.extend_from_slice(member)
            }
            Self::Inline(_) => _ = self.get_or_create_table().resolve_key(member),
        }
    }

    fn get_or_create_table(&mut self) -> &mut KeyTable {
        if let Self::Inline(members) = self {
            let mut table = KeyTable::default();
            iter_members(members).for_each(|member| _ = table.resolve_key(member));
            *self = Self::Table(table);
        }
        let Self::Table(table) = self else { unreachable!("the inline set has been replaced") };
        table
    }
}

impl Accumulator for CountDistinct {
    type Scratch = KeyBatch;

    const IS_APPEND_ONLY: bool = true;

    /// If values rarely repeat, deduplicating them in the combiner only doubles the work.
    const COMBINER_FALLBACK: Option<FunctionKind> = Some(FunctionKind::List);

    #[inline]
    fn add(&mut self, _: Value<'_>, encoded: &[u8]) -> Result<(), String> {
        self.insert_member(&KeyFields::of_value(encoded));
        Ok(())
    }

    fn merge_partial(
        &mut self,
        partial: &mut Values<'_>,
        batch: &mut KeyBatch,
    ) -> Result<(), String> {
        let Some(Value::List(members)) = partial.next() else { return Ok(()) };
        let encoded = members.as_tuple().encoded();
        let members = iter_members(encoded).map(KeyFields::of_value);
        if encoded.len() <= INLINE_SIZE {
            members.for_each(|member| self.insert_member(&member));
        } else {
            members.for_each(|member| batch.push(&member));
            self.get_or_create_table().insert_batch(batch);
        }
        Ok(())
    }

    fn write_partial(&self, out: &mut Writer<'_>) {
        out.list(|list| self.write_chunk(0, list));
    }

    #[inline]
    fn write_result(&self, _: FunctionKind, out: &mut Writer<'_>) -> Result<(), String> {
        out.value(self.get_length() as i64);
        Ok(())
    }

    fn estimate_heap_size(&self) -> usize {
        match self {
            Self::Inline(_) => 0,
            // A small table has spare capacity.
            Self::Table(table) => table.estimate_size() * 3 / 2,
        }
    }

    #[inline]
    fn get_length(&self) -> usize {
        match self {
            Self::Inline(members) => iter_members(members).count(),
            Self::Table(table) => table.len(),
        }
    }

    fn write_chunk(&self, offset: usize, out: &mut Writer<'_>) {
        match self {
            Self::Inline(members) => {
                iter_members(members).skip(offset).for_each(|member| out.encoded(member))
            }
            Self::Table(table) => {
                (offset..table.len()).for_each(|slot| out.encoded(table.get_key(slot)))
            }
        }
    }

    fn read_chunk(&mut self, _: usize, chunk: Tuple<'_>) {
        iter_members(chunk.encoded()).for_each(|member| self.insert_member(member));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunks_continue_across_the_change_of_representation() {
        let (mut set, mut restored) = (CountDistinct::default(), CountDistinct::default());
        for number in 0..20 {
            let (mut encoded, mut chunk, offset) = (Vec::new(), Vec::new(), set.get_length());
            for value in [Value::Int(number), Value::Double(number as f64), Value::Int(0)] {
                encoded.clear();
                Writer::new(&mut encoded).value(value);
                set.add(value, &encoded).unwrap();
            }
            set.write_chunk(offset, &mut Writer::new(&mut chunk));
            assert_eq!(Vec::from_iter(Values::new(&chunk)), [Value::Int(number)]);
            restored.read_chunk(offset, Tuple::new(&chunk));
            assert_eq!(matches!(set, CountDistinct::Inline(_)), number < 8);
        }
        assert_eq!([set.get_length(), restored.get_length()], [20; 2]);
    }
}
