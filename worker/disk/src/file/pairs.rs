//! A secondary index of a file: sorted pairs of a value and a key's hash.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use anyhow::Result;

use super::writer::BlockWriter;
use super::{BlockReader, CHECKSUM_SIZE, KeyHash};

type Pair = (i64, KeyHash);

const PAIR_SIZE: usize = 16;
const PAIRS_PER_BLOCK: usize = 128;
const BLOCK_SIZE: usize = PAIRS_PER_BLOCK * PAIR_SIZE + CHECKSUM_SIZE;
/// The number of pairs that are sorted in memory at a time.
const MAX_BUFFERED_PAIRS: usize = if cfg!(test) { 300 } else { 1 << 17 };

/// Consecutive blocks of sorted pairs.
#[derive(prost::Message)]
pub(crate) struct PairIndex {
    #[prost(uint64, tag = "1")]
    offset: u64,
    #[prost(uint64, tag = "2")]
    pair_count: u64,
    /// The last value of each block.
    #[prost(sfixed64, repeated, tag = "3")]
    last_values: Vec<i64>,
}

impl PairIndex {
    fn write(out: &mut BlockWriter, pairs: impl Iterator<Item = Result<Pair>>) -> Result<Self> {
        let mut index = PairIndex { offset: out.offset(), ..PairIndex::default() };
        let (mut pairs, mut block) = (pairs.peekable(), Vec::with_capacity(BLOCK_SIZE));
        while let Some(pair) = pairs.next() {
            let (value, hash) = pair?;
            block.extend_from_slice(&value.to_le_bytes());
            block.extend_from_slice(&hash.to_le_bytes());
            index.pair_count += 1;
            if block.len() == PAIRS_PER_BLOCK * PAIR_SIZE || pairs.peek().is_none() {
                out.write_block(&block)?;
                index.last_values.push(value);
                block.clear();
            }
        }
        Ok(index)
    }

    fn read_block(&self, reader: &BlockReader, block: usize) -> Result<Vec<Pair>> {
        let pair_count = (self.pair_count as usize - block * PAIRS_PER_BLOCK).min(PAIRS_PER_BLOCK);
        let (offset, mut buffer) = (self.offset + (block * BLOCK_SIZE) as u64, Vec::new());
        reader.read_blocks(
            offset,
            &[(pair_count * PAIR_SIZE + CHECKSUM_SIZE) as u32],
            &mut buffer,
        )?;
        let numbers =
            buffer.as_chunks::<PAIR_SIZE>().0.iter().map(|&pair| u128::from_le_bytes(pair));
        Ok(numbers.map(|pair| (pair as i64, (pair >> 64) as KeyHash)).collect())
    }

    /// Calls `visit` with each pair from the first whose value fails `is_skipped`, until it returns false.
    pub(super) fn visit_from(
        &self,
        reader: &BlockReader,
        is_skipped: impl Fn(i64) -> bool,
        mut visit: impl FnMut(i64, KeyHash) -> bool,
    ) -> Result<()> {
        for block in
            self.last_values.partition_point(|&last| is_skipped(last))..self.last_values.len()
        {
            let pairs = self.read_block(reader, block)?;
            let start = pairs.partition_point(|&(value, _)| is_skipped(value));
            if !pairs[start..].iter().all(|&(value, hash)| visit(value, hash)) {
                break;
            }
        }
        Ok(())
    }
}

/// Builds a [`PairIndex`] in bounded memory, by an external merge sort within the file.
#[derive(Default)]
pub(super) struct PairSorter {
    buffer: Vec<Pair>,
    sorted_parts: Vec<PairIndex>,
}

impl PairSorter {
    #[inline]
    pub fn push_pair(&mut self, pair: Pair, out: &mut BlockWriter) -> Result<()> {
        if self.buffer.last() != Some(&pair) {
            self.buffer.push(pair);
        }
        if self.buffer.len() == MAX_BUFFERED_PAIRS { self.write_part(out) } else { Ok(()) }
    }

    fn write_part(&mut self, out: &mut BlockWriter) -> Result<()> {
        self.buffer.sort_unstable();
        self.sorted_parts.push(PairIndex::write(out, self.buffer.drain(..).map(Ok))?);
        Ok(())
    }

    pub fn finish(mut self, out: &mut BlockWriter) -> Result<PairIndex> {
        self.write_part(out)?;
        if self.sorted_parts.len() == 1 {
            return Ok(self.sorted_parts.swap_remove(0));
        }
        let reader = &out.create_reader()?;
        let mut parts: Vec<_> = (self.sorted_parts.iter())
            .map(|index| PartReader { index, next_block: 0, pairs: Vec::new().into_iter() })
            .collect();
        let mut heap = BinaryHeap::new();
        for (number, part) in parts.iter_mut().enumerate() {
            heap.extend(part.read_pair(reader)?.map(|pair| Reverse((pair, number))));
        }
        let merged = std::iter::from_fn(|| {
            let Reverse((pair, number)) = heap.pop()?;
            Some(parts[number].read_pair(reader).map(|next| {
                heap.extend(next.map(|next| Reverse((next, number))));
                pair
            }))
        });
        PairIndex::write(out, merged)
    }
}

struct PartReader<'a> {
    index: &'a PairIndex,
    next_block: usize,
    pairs: std::vec::IntoIter<Pair>,
}

impl PartReader<'_> {
    fn read_pair(&mut self, reader: &BlockReader) -> Result<Option<Pair>> {
        if self.pairs.len() == 0 && self.next_block < self.index.last_values.len() {
            self.pairs = self.index.read_block(reader, self.next_block)?.into_iter();
            self.next_block += 1;
        }
        Ok(self.pairs.next())
    }
}
