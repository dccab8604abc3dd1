//! An immutable file of entries, sorted by the [`KeyHash`]s of their keys.
//!
//! A file is a sequence of blocks, each followed by its XXH3-64. The last block is a [`FileIndex`], whose
//! offset ends the file. The rows of a block have the checkpoint's format and one key group, and a block
//! has all rows of each of its keys.

mod filter;
mod pairs;
mod writer;

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use anyhow::{Context as _, Result, anyhow, ensure};
use gale_spi::StateLayout;
use gale_tuple::{Entry, KEY_GROUP_COUNT, Tuple, hash_key};
use prost::Message;
use xxhash_rust::xxh3::xxh3_64;

use self::filter::BloomFilter;
pub(crate) use self::pairs::PairIndex;
pub(crate) use self::writer::FileWriter;
use crate::{DiskDirectory, FileName};

/// It is part of each file's digest, so a change of the format invalidates all files.
pub(crate) const FORMAT_VERSION: u32 = 1;

const CHECKSUM_SIZE: usize = 8;
const GROUP_BITS: u32 = KEY_GROUP_COUNT.ilog2();

/// The hash of a key, with its key group in the high bits. Keys with equal hashes are loaded together.
pub(crate) type KeyHash = u64;

#[inline]
pub(crate) fn compute_key_hash(key: &[u8]) -> KeyHash {
    hash_key(key).rotate_right(GROUP_BITS)
}

pub(crate) fn get_group(hash: KeyHash) -> usize {
    (hash >> (KeyHash::BITS - GROUP_BITS)) as usize
}

/// Returns the first of the encoded `rows`, its key's hash, and its size with the length prefix.
#[inline]
pub(crate) fn read_first_row(rows: &[u8]) -> Option<(Tuple<'_>, KeyHash, usize)> {
    let row = gale_tuple::Rows::new(rows).next()?;
    Some((row, compute_key_hash(Entry::read(row).key.encoded()), 4 + row.encoded().len()))
}

/// The error for a local file that cannot be read. It has been removed, so a new run can succeed.
#[derive(Debug, thiserror::Error)]
#[error(
    "the local disk has returned damaged state, which is rebuilt from the last checkpoint: {0}"
)]
pub struct DamagedFile(String);

/// What the files of one task have in common.
#[derive(Clone)]
pub struct FileSettings {
    /// The directory that holds the files.
    pub directory: Arc<DiskDirectory>,
    /// The meaning of the entries.
    pub layout: Arc<StateLayout>,
    /// The maximum size in bytes of one file's Bloom filter.
    pub max_filter_size: usize,
}

/// The part of a file that stays in memory.
#[derive(Message)]
struct FileIndex {
    /// For each block of rows, the hash of its first key.
    #[prost(fixed64, repeated, tag = "1")]
    block_hashes: Vec<KeyHash>,
    #[prost(fixed64, repeated, tag = "2")]
    block_offsets: Vec<u64>,
    /// The sizes include the checksums.
    #[prost(fixed32, repeated, tag = "3")]
    block_sizes: Vec<u32>,
    /// It has the hashes of the keys and of the aliases.
    #[prost(message, required, tag = "4")]
    filter: BloomFilter,
    #[prost(message, required, tag = "5")]
    due_times: PairIndex,
    #[prost(message, required, tag = "6")]
    aliases: PairIndex,
    #[prost(uint64, tag = "7")]
    filter_element_count: u64,
    #[prost(bool, tag = "8")]
    has_pending_output: bool,
}

/// An open file of checksummed blocks.
struct BlockReader {
    file: File,
    name: Arc<FileName>,
}

impl BlockReader {
    /// Appends the contents of the consecutive blocks of `sizes` at `offset` to `buffer`. After a failure
    /// it removes the file, so that the next run rebuilds it.
    fn read_blocks(&self, offset: u64, sizes: &[u32], buffer: &mut Vec<u8>) -> Result<()> {
        self.try_read_blocks(offset, sizes, buffer).map_err(|error| {
            let path = self.name.get_path();
            let _ = std::fs::remove_file(&path);
            DamagedFile(format!("{}: {error:#}", path.display())).into()
        })
    }

    fn try_read_blocks(&self, offset: u64, sizes: &[u32], buffer: &mut Vec<u8>) -> Result<()> {
        let (mut source, mut target) = (buffer.len(), buffer.len());
        buffer.resize(source + sizes.iter().map(|&size| size as usize).sum::<usize>(), 0);
        self.file.read_exact_at(&mut buffer[source..], offset)?;
        for &size in sizes {
            let (content, _) = (buffer[source..][..size as usize].split_last_chunk())
                .filter(|(content, checksum)| xxh3_64(content) == u64::from_le_bytes(**checksum))
                .ok_or_else(|| anyhow!("a block from offset {offset} on has a wrong checksum"))?;
            let length = content.len();
            if source != target {
                buffer.copy_within(source..source + length, target);
            }
            (source, target) = (source + size as usize, target + length);
        }
        buffer.truncate(target);
        Ok(())
    }

    /// Starts to read a range in the background, so that the disk serves a batch concurrently.
    fn prefetch_range(&self, _offset: u64, _size: u32) {
        #[cfg(target_os = "linux")]
        let _ = rustix::fs::fadvise(
            &self.file,
            _offset,
            std::num::NonZeroU64::new(_size.into()),
            rustix::fs::Advice::WillNeed,
        );
    }
}

pub(crate) struct SortedFile {
    reader: BlockReader,
    index: FileIndex,
    size: u64,
}

impl SortedFile {
    /// Opens the file of the layer with `digest`.
    pub fn open(directory: &DiskDirectory, digest: u128) -> Result<Self> {
        let (file, name) = directory.open_file(digest)?;
        let size = file.metadata()?.len();
        let index_end = size.checked_sub(8).context("the file is truncated")?;
        let mut index_offset = [0; 8];
        file.read_exact_at(&mut index_offset, index_end)?;
        let index_offset = u64::from_le_bytes(index_offset);
        ensure!(index_offset < index_end, "the file does not end with the offset of its index");
        let (reader, mut index) = (BlockReader { file, name }, Vec::new());
        reader.read_blocks(index_offset, &[(index_end - index_offset).try_into()?], &mut index)?;
        Ok(SortedFile { reader, index: FileIndex::decode(&index[..])?, size })
    }

    pub fn name(&self) -> &Arc<FileName> {
        &self.reader.name
    }

    /// Returns the bytes that the file has on disk.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Returns the bytes that the file has in memory.
    pub fn get_index_size(&self) -> usize {
        20 * self.count_blocks() + self.index.filter.get_size()
    }

    /// Returns the number of keys and aliases.
    pub fn count_filter_elements(&self) -> usize {
        self.index.filter_element_count as usize
    }

    /// Returns whether any entry has output pending.
    pub fn has_pending_output(&self) -> bool {
        self.index.has_pending_output
    }

    pub fn count_blocks(&self) -> usize {
        self.index.block_hashes.len()
    }

    /// Returns the key group of the rows of `block`.
    pub fn get_block_group(&self, block: usize) -> usize {
        get_group(self.index.block_hashes[block])
    }

    /// Appends the rows of the first of `blocks` to `buffer`, and of as many more as one read returns
    /// efficiently. Returns the first block that remains.
    pub fn read_next_blocks(&self, blocks: Range<usize>, buffer: &mut Vec<u8>) -> Result<usize> {
        const MAX_READ_SIZE: u64 = 64 << 10;
        let FileIndex { block_offsets: offsets, block_sizes: sizes, .. } = &self.index;
        let start = blocks.start;
        let is_separate = |&block: &usize| {
            offsets[block] != offsets[block - 1] + u64::from(sizes[block - 1])
                || offsets[block] - offsets[start] >= MAX_READ_SIZE
        };
        let end = (start + 1..blocks.end).find(is_separate).unwrap_or(blocks.end);
        self.reader.read_blocks(offsets[start], &sizes[start..end], buffer)?;
        Ok(end)
    }

    /// Returns the blocks that may have the ascending `hashes`, each with a hash. It starts to
    /// read them.
    pub fn find_blocks(&self, hashes: &[KeyHash]) -> Vec<(usize, KeyHash)> {
        let index = &self.index;
        let mut candidates = Vec::new();
        // Without a branch between them, the cache misses in the filter overlap.
        let matches = Vec::from_iter(hashes.iter().map(|&hash| index.filter.may_contain(hash)));
        for (&hash, _) in hashes.iter().zip(matches).filter(|(_, is_match)| *is_match) {
            let end = index.block_hashes.partition_point(|&first| first <= hash);
            if end > 0 && self.get_block_group(end - 1) == get_group(hash) {
                candidates.push((end - 1, hash));
            }
        }
        for candidates in candidates.chunk_by(|a, b| a.0 == b.0).skip(1) {
            let block = candidates[0].0;
            self.reader.prefetch_range(index.block_offsets[block], index.block_sizes[block]);
        }
        candidates
    }

    /// Returns the rows of the `candidates` from [`SortedFile::find_blocks`].
    pub fn read_keys(&self, candidates: &[(usize, KeyHash)]) -> Result<Vec<u8>> {
        let (mut found, mut buffer) = (Vec::new(), Vec::new());
        for candidates in candidates.chunk_by(|a, b| a.0 == b.0) {
            let block = candidates[0].0;
            buffer.clear();
            self.read_next_blocks(block..block + 1, &mut buffer)?;
            let mut rows = &buffer[..];
            for &(_, expected) in candidates {
                while let Some((_, hash, size)) = read_first_row(rows)
                    && hash <= expected
                {
                    if hash == expected {
                        found.extend_from_slice(&rows[..size]);
                    }
                    rows = &rows[size..];
                }
            }
        }
        Ok(found)
    }

    /// Calls `visit` with the due time and hash of each entry in time order, from the first time for
    /// which `has_passed` is false, until `visit` returns false.
    pub fn visit_due_times(
        &self,
        has_passed: impl Fn(i64) -> bool,
        visit: impl FnMut(i64, KeyHash) -> bool,
    ) -> Result<()> {
        self.index.due_times.visit_from(&self.reader, has_passed, visit)
    }

    /// Appends the hashes of the keys that have an entry with `alias` to `hashes`.
    pub fn resolve_alias(&self, alias: KeyHash, hashes: &mut Vec<KeyHash>) -> Result<()> {
        if !self.index.filter.may_contain(alias) {
            return Ok(());
        }
        let expected = alias as i64;
        let precedes = |value| value < expected;
        self.index.aliases.visit_from(&self.reader, precedes, |value, hash| {
            hashes.extend((value == expected).then_some(hash));
            value == expected
        })
    }
}
