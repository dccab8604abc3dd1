//! Partitions a sequence of offsets (bytes of a file, or numbers) among any number of readers.
//!
//! The sequence is split into blocks, which are assigned to the readers round-robin. A reader's progress
//! is one [`BlockPosition`]. When the number of readers changes, the previous positions mask the offsets that are
//! already read, so readers need no coordination and no offset is repeated or missed.

use std::ops::Range;

use gale_tuple::{Value, Values, Writer};

/// The progress of one reader: all offsets below `offset` in its blocks are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockPosition {
    block_size: u64,
    reader_count: u64,
    reader: u64,
    offset: u64,
}

impl BlockPosition {
    /// Encodes the position as four integers.
    pub fn write(&self, out: &mut Writer<'_>) {
        [self.block_size, self.reader_count, self.reader, self.offset]
            .into_iter()
            .for_each(|n| out.value(Value::Uint(n)));
    }

    /// Decodes consecutive positions that [`BlockPosition::write`] has encoded.
    pub fn read_all(mut values: Values<'_>) -> impl Iterator<Item = BlockPosition> {
        let mut read_integer = move || values.next()?.as_whole()?.try_into().ok();
        std::iter::from_fn(move || {
            Some(BlockPosition {
                block_size: read_integer()?,
                reader_count: read_integer()?,
                reader: read_integer()?,
                offset: read_integer()?,
            })
        })
    }

    /// Returns this reader's first offset at or after `index`.
    #[inline]
    fn find_first_from(&self, index: u64) -> u64 {
        let block = index / self.block_size;
        match (self.reader + self.reader_count - block % self.reader_count) % self.reader_count {
            0 => index,
            ahead => (block + ahead).saturating_mul(self.block_size),
        }
    }

    #[inline]
    fn find_block_end(&self, index: u64) -> u64 {
        (index / self.block_size + 1).saturating_mul(self.block_size)
    }

    /// Returns the number of this reader's offsets below `end`.
    fn count_share_below(&self, end: u64) -> u64 {
        let cycle_size = self.block_size * self.reader_count;
        end / cycle_size * self.block_size
            + (end % cycle_size).saturating_sub(self.reader * self.block_size).min(self.block_size)
    }

    fn has_same_partitioning(&self, other: &BlockPosition) -> bool {
        (self.block_size, self.reader_count) == (other.block_size, other.reader_count)
    }
}

/// The unread offsets of one reader.
pub struct BlockAssignment {
    own: BlockPosition,
    /// All offsets below this are read.
    completed_offset: u64,
    /// The positions of other partitionings that are above `completed_offset`.
    previous_positions: Vec<BlockPosition>,
}

impl BlockAssignment {
    /// Creates the assignment of `reader`. `saved_positions` has the positions of all readers.
    pub fn new(
        block_size: u64,
        reader_count: usize,
        reader: usize,
        saved_positions: &[BlockPosition],
    ) -> Self {
        let find_furthest = |reader: BlockPosition| {
            let own = saved_positions.iter().filter(|position| {
                position.has_same_partitioning(&reader) && position.reader == reader.reader
            });
            BlockPosition {
                offset: own.map(|position| position.offset).max().unwrap_or(0),
                ..reader
            }
        };
        let find_first_unread = |partitioning: &BlockPosition| {
            (0..partitioning.reader_count)
                .map(|reader| find_furthest(BlockPosition { reader, ..*partitioning }))
                .map(|position| position.find_first_from(position.offset))
                .min()
        };
        let completed_offset = saved_positions
            .iter()
            .filter(|position| position.reader == 0)
            .filter_map(find_first_unread)
            .max()
            .unwrap_or(0);
        let own = find_furthest(BlockPosition {
            block_size,
            reader_count: reader_count as u64,
            reader: reader as u64,
            offset: 0,
        });
        let previous_positions = saved_positions
            .iter()
            .filter(|position| {
                position.offset > completed_offset && !position.has_same_partitioning(&own)
            })
            .copied()
            .collect();
        BlockAssignment { own, completed_offset, previous_positions }
    }

    /// Returns this reader's next unread range below `end`.
    #[inline]
    pub fn find_next_range(&self, end: u64) -> Option<Range<u64>> {
        let mut index = self.own.offset.max(self.completed_offset);
        loop {
            index = self.own.find_first_from(index);
            if index >= end {
                return None;
            }
            let ahead =
                || self.previous_positions.iter().filter(move |previous| previous.offset > index);
            match ahead().find(|previous| previous.find_first_from(index) == index) {
                Some(previous) => index = previous.find_block_end(index).min(previous.offset),
                None => {
                    return Some(
                        index
                            ..ahead()
                                .map(|position| position.find_first_from(index))
                                .fold(self.own.find_block_end(index).min(end), u64::min),
                    );
                }
            }
        }
    }

    /// Records that this reader has read all of its offsets below `offset`.
    #[inline]
    pub fn advance(&mut self, offset: u64) {
        self.own.offset = offset;
    }

    /// Returns the positions to save. Reader 0 also saves those of previous partitionings.
    pub fn get_positions(&self) -> impl Iterator<Item = BlockPosition> {
        let completed_offset = BlockPosition {
            block_size: 1,
            reader_count: 1,
            reader: 0,
            offset: self.completed_offset,
        };
        let inherited = [completed_offset]
            .into_iter()
            .chain(self.previous_positions.iter().copied())
            .filter(|_| self.own.reader == 0);
        inherited.chain([self.own]).filter(|position| position.offset > 0)
    }

    /// Returns the read and the total number of this reader's offsets below `end`.
    pub fn get_progress(&self, end: u64) -> (u64, u64) {
        (
            self.own.count_share_below(self.own.offset.max(self.completed_offset).min(end)),
            self.own.count_share_below(end),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_offset_is_read_once_through_any_rescales() {
        for seed in 0..500 {
            let (mut rng, mut saved_positions, mut read_counts) =
                (fastrand::Rng::with_seed(seed), Vec::new(), [0; 300]);
            for run in 0..8 {
                let (block_size, reader_count) =
                    (*rng.choice(&[1, 7, 7]).unwrap(), rng.usize(1..6));
                let mut positions = Vec::new();
                for reader in 0..reader_count {
                    let mut assignment =
                        BlockAssignment::new(block_size, reader_count, reader, &saved_positions);
                    for _ in 0..if run == 7 { 300 } else { rng.usize(..25) } {
                        let Some(range) = assignment.find_next_range(300) else { break };
                        let end = rng.u64(range.start + 1..=range.end);
                        (range.start..end).for_each(|index| read_counts[index as usize] += 1);
                        assignment.advance(end);
                    }
                    positions.extend(assignment.get_positions());
                }
                saved_positions = positions;
            }
            assert_eq!(read_counts, [1; 300], "seed {seed}");
        }
    }
}
