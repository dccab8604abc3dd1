//! Detects whether two files have the same first lines, even if one has fewer lines than the other.

use xxhash_rust::xxh3::xxh3_64;

use crate::file::content::HEAD_SIZE;

const MAX_LINES: usize = 8;

/// The hashes of a file's first line, its first two lines, and so on, within [`HEAD_SIZE`] bytes.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Fingerprint(pub Vec<u64>);

impl Fingerprint {
    /// The result is empty until the first line is complete, or fills `head`.
    pub fn compute(head: &[u8]) -> Self {
        let ends = memchr::memchr_iter(b'\n', head).map(|end| end + 1);
        let full = (head.len() as u64 == HEAD_SIZE && !head.ends_with(b"\n")).then_some(head.len());
        Fingerprint(ends.chain(full).take(MAX_LINES).map(|end| xxh3_64(&head[..end])).collect())
    }

    /// Returns whether one is a prefix of the other, and neither is empty.
    pub fn is_compatible(&self, other: &Fingerprint) -> bool {
        !self.0.is_empty()
            && !other.0.is_empty()
            && self.0.iter().zip(&other.0).all(|(a, b)| a == b)
    }

    pub fn encode(&self) -> Vec<u8> {
        self.0.iter().flat_map(|hash| hash.to_le_bytes()).collect()
    }

    pub fn decode(bytes: &[u8]) -> Self {
        Fingerprint(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect())
    }
}
