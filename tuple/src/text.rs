//! Validated UTF-8 text, and splitting it at whitespace.

use std::fmt;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x64};

/// UTF-8 text that was validated when it entered the topology. Hashing, comparing and copying use
/// the bytes without validating them again.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Text<'a>(pub(crate) &'a [u8]);

impl<'a> Text<'a> {
    /// Appends `other`. `concat` must return its two arguments, joined in that order.
    pub fn concat_with<E>(
        self,
        other: Self,
        concat: impl FnOnce(&'a [u8], &'a [u8]) -> Result<&'a [u8], E>,
    ) -> Result<Self, E> {
        concat(self.0, other.0).map(Text)
    }

    /// Validates `bytes`. Returns `None` if they are not UTF-8.
    #[inline]
    pub fn from_utf8(bytes: &'a [u8]) -> Option<Self> {
        (bytes.is_ascii() || simdutf8::basic::from_utf8(bytes).is_ok()).then_some(Text(bytes))
    }

    /// Calls `on_word` with each substring that [`str::split_whitespace`] would return.
    #[inline(always)]
    pub fn for_each_word(&self, mut on_word: impl FnMut(Text<'a>)) {
        // A whitespace bitmask per 64-byte block avoids a branch per byte.
        let mut start = 0;
        for block_start in (0..=self.0.len()).step_by(64) {
            let mut spaces = self.find_whitespace(block_start);
            while spaces != 0 {
                let end = block_start + spaces.trailing_zeros() as usize;
                if end > start {
                    on_word(Text(&self.0[start..end]));
                }
                (start, spaces) = (end + 1, spaces & (spaces - 1));
            }
        }
    }

    /// Returns a bitmask of the whitespace in the 64 bytes at `block_start`. The end of the text is
    /// also set.
    fn find_whitespace(&self, block_start: usize) -> u64 {
        let (rest, mut padded) = (&self.0[block_start..], [0; 64]);
        let bytes = rest.first_chunk::<64>().unwrap_or_else(|| {
            padded[..rest.len()].copy_from_slice(rest);
            &padded
        });
        let (ascii_spaces, non_ascii) = dispatch!(Level::new(), simd => {
            let bytes = u8x64::from_slice(simd, bytes);
            let is_space = bytes.simd_eq(b' ') | (bytes - b'\t').simd_le(b'\r' - b'\t');
            (is_space.to_bitmask(), bytes.simd_ge(0x80).to_bitmask())
        });
        let spaces = ascii_spaces | 1u64.unbounded_shl(rest.len().min(64) as u32);
        if non_ascii == 0 { spaces } else { spaces | self.find_unicode_whitespace(block_start) }
    }

    /// Returns a bitmask of the non-ASCII whitespace, which has one of four leading bytes.
    fn find_unicode_whitespace(&self, block_start: usize) -> u64 {
        let mut spaces = 0;
        for offset in block_start.saturating_sub(2)..self.0.len().min(block_start + 64) {
            let width = match self.0[offset] {
                0xc2 => 2,
                0xe1..=0xe3 => 3,
                _ => continue,
            };
            if self
                .0
                .get(offset..offset + width)
                .and_then(|bytes| str::from_utf8(bytes).ok())
                .is_some_and(|character| character.starts_with(char::is_whitespace))
            {
                spaces |= (((1u128 << width) - 1) << (offset + 2 - block_start) >> 2) as u64;
            }
        }
        spaces
    }

    /// Returns the bytes without validating them.
    #[inline]
    pub fn as_bytes(&self) -> &'a [u8] {
        self.0
    }

    /// Returns the text as a `str`. This validates it again, so prefer [`Text::as_bytes`].
    #[inline]
    pub fn as_str(&self) -> &'a str {
        simdutf8::basic::from_utf8(self.0).unwrap_or("\u{fffd}")
    }
}

impl fmt::Debug for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_match_split_whitespace() {
        let mut rng = fastrand::Rng::with_seed(5);
        for _ in 0..2000 {
            let alphabet = &[
                'a', 'b', ' ', '\t', '\x0b', '\r', '\x0e', '\x1f', '\u{a0}', '\u{3000}', 'あ',
                '\u{2028}', '\u{85}',
            ][..rng.usize(3..=13)];
            let text: String = (0..rng.usize(..200)).filter_map(|_| rng.choice(alphabet)).collect();
            let mut words = Vec::new();
            Text(text.as_bytes()).for_each_word(|word| words.push(word.as_str()));
            assert_eq!(words, text.split_whitespace().collect::<Vec<_>>());
        }
    }
}
