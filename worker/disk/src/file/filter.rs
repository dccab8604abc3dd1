//! A Bloom filter whose lookup reads one word.

use super::{GROUP_BITS, KeyHash};

const BITS_PER_ELEMENT: usize = 12;
/// With fewer bits, most lookups would pass, and the filter would only waste memory.
const MIN_BITS_PER_ELEMENT: usize = 3;

/// A filter with no words contains every hash.
#[derive(prost::Message)]
pub(super) struct BloomFilter {
    #[prost(fixed64, repeated, tag = "1")]
    words: Vec<u64>,
}

impl BloomFilter {
    /// Creates a filter of at most `max_size` bytes for about `element_count` hashes.
    pub fn new(element_count: usize, max_size: usize) -> Self {
        let word_count = (element_count * BITS_PER_ELEMENT).div_ceil(64).min(max_size / 8);
        let is_useful = 64 * word_count >= element_count * MIN_BITS_PER_ELEMENT;
        BloomFilter { words: vec![0; if is_useful { word_count } else { 0 }] }
    }

    pub fn get_size(&self) -> usize {
        8 * self.words.len()
    }

    /// Returns the index of a word and a mask of its bits. The index ascends within a key group, so that
    /// writing a file accesses the words sequentially.
    #[inline]
    fn locate_bits(&self, hash: KeyHash) -> (usize, u64) {
        let index = (u128::from(hash << GROUP_BITS) * self.words.len() as u128) >> 64;
        let mask = (0..4).fold(0, |mask, field| mask | 1 << (hash >> (6 * field) & 63));
        (index as usize, mask)
    }

    #[inline]
    pub fn insert(&mut self, hash: KeyHash) {
        let (index, mask) = self.locate_bits(hash);
        if let Some(word) = self.words.get_mut(index) {
            *word |= mask;
        }
    }

    #[inline]
    pub fn may_contain(&self, hash: KeyHash) -> bool {
        let (index, mask) = self.locate_bits(hash);
        self.words.get(index).is_none_or(|word| word & mask == mask)
    }
}
