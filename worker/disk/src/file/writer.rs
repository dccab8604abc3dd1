//! Writes a [`SortedFile`].

use std::fs::File;
use std::io::{BufWriter, Write};
use std::sync::Arc;

use anyhow::{Context as _, Result};
use gale_spi::EntrySchedule;
use gale_tuple::{Entry, Tuple};
use prost::Message;
use xxhash_rust::xxh3::xxh3_64;

use super::filter::BloomFilter;
use super::pairs::PairSorter;
use super::{
    BlockReader, CHECKSUM_SIZE, FileIndex, FileSettings, KeyHash, SortedFile, compute_key_hash,
    get_group,
};
use crate::{DiskDirectory, FileName};

/// A block ends at the first key after this many bytes. A lookup reads and scans one block, and each
/// takes 20 bytes of memory.
const TARGET_BLOCK_SIZE: usize = 2000;
const WRITE_BUFFER_SIZE: usize = 256 << 10;

/// Appends checksummed blocks to a new file.
pub(super) struct BlockWriter {
    file: BufWriter<File>,
    name: Arc<FileName>,
    directory: Arc<DiskDirectory>,
    offset: u64,
}

/// Adds the context to a failed write. It frees the files of earlier runs, which may have filled the disk.
fn handle_write_error(directory: &DiskDirectory, error: std::io::Error) -> anyhow::Error {
    directory.remove_unused_files();
    anyhow::Error::new(error).context(format!(
        "cannot write the state that exceeds `state.memoryBudget` to {}; provide more local disk, add workers, or raise the budget",
        directory.path().display()
    ))
}

impl BlockWriter {
    fn new(directory: Arc<DiskDirectory>) -> Result<Self> {
        let (file, name) =
            directory.create_file().map_err(|error| handle_write_error(&directory, error))?;
        let file = BufWriter::with_capacity(WRITE_BUFFER_SIZE, file);
        Ok(BlockWriter { file, name, directory, offset: 0 })
    }

    pub fn offset(&self) -> u64 {
        self.offset
    }

    fn write_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        self.offset += bytes.len() as u64;
        self.file.write_all(bytes).map_err(|error| handle_write_error(&self.directory, error))
    }

    pub fn write_block(&mut self, content: &[u8]) -> Result<()> {
        self.write_bytes(content)?;
        self.write_bytes(&xxh3_64(content).to_le_bytes())
    }

    /// Returns a reader of the blocks that have been written so far.
    pub fn create_reader(&mut self) -> Result<BlockReader> {
        let file = self.file.flush().and_then(|()| self.file.get_ref().try_clone());
        let file = file.map_err(|error| handle_write_error(&self.directory, error))?;
        Ok(BlockReader { file, name: self.name.clone() })
    }
}

pub(crate) struct FileWriter<'a> {
    settings: &'a FileSettings,
    out: BlockWriter,
    index: FileIndex,
    block: Vec<u8>,
    last_hash: Option<KeyHash>,
    due_times: PairSorter,
    aliases: PairSorter,
}

impl<'a> FileWriter<'a> {
    /// Creates a file for about `element_count` keys and aliases.
    pub fn new(settings: &'a FileSettings, element_count: usize) -> Result<Self> {
        let filter = BloomFilter::new(element_count, settings.max_filter_size);
        Ok(FileWriter {
            settings,
            out: BlockWriter::new(settings.directory.clone())?,
            index: FileIndex { filter, ..FileIndex::default() },
            block: Vec::new(),
            last_hash: None,
            due_times: PairSorter::default(),
            aliases: PairSorter::default(),
        })
    }

    /// Appends `rows`, which are in any order but follow all earlier ones. `inspect` gets their schedules.
    pub fn write_unsorted_rows<'r>(
        &mut self,
        rows: impl Iterator<Item = Tuple<'r>>,
        mut inspect: impl FnMut(KeyHash, &EntrySchedule<'_>),
    ) -> Result<()> {
        let mut rows: Vec<_> =
            rows.map(|row| (compute_key_hash(Entry::read(row).key.encoded()), row)).collect();
        rows.sort_unstable_by_key(|&(hash, _)| hash);
        rows.into_iter().try_for_each(|(hash, row)| {
            let schedule = self.settings.layout.describe_entry(Entry::read(row));
            inspect(hash, &schedule);
            self.write_row(hash, row, schedule)
        })
    }

    /// Appends `row`. KeyHashs must not decrease.
    #[inline]
    pub fn write_row(
        &mut self,
        hash: KeyHash,
        row: Tuple<'_>,
        schedule: EntrySchedule<'_>,
    ) -> Result<()> {
        let last_hash = self.last_hash.replace(hash);
        if last_hash != Some(hash) {
            if self.block.len() >= TARGET_BLOCK_SIZE
                || last_hash.map(get_group) != Some(get_group(hash))
            {
                self.finish_block()?;
                self.index.block_hashes.push(hash);
            }
            self.insert_into_filter(hash);
        }
        self.block.extend_from_slice(&(row.encoded().len() as u32).to_le_bytes());
        self.block.extend_from_slice(row.encoded());
        self.index.has_pending_output |= schedule.has_pending_output;
        if let Some(time) = schedule.due_time {
            self.due_times.push_pair((time, hash), &mut self.out)?;
        }
        if let Some(alias) = schedule.alias.map(compute_key_hash) {
            self.insert_into_filter(alias);
            self.aliases.push_pair((alias as i64, hash), &mut self.out)?;
        }
        Ok(())
    }

    #[inline]
    fn insert_into_filter(&mut self, hash: KeyHash) {
        self.index.filter.insert(hash);
        self.index.filter_element_count += 1;
    }

    fn finish_block(&mut self) -> Result<()> {
        if !self.block.is_empty() {
            let size = u32::try_from(self.block.len() + CHECKSUM_SIZE);
            self.index.block_sizes.push(size.context("the state of one key exceeds 4 GiB")?);
            self.index.block_offsets.push(self.out.offset());
            self.out.write_block(&self.block)?;
            self.block.clear();
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<SortedFile> {
        self.finish_block()?;
        let FileWriter { mut out, mut index, due_times, aliases, .. } = self;
        index.due_times = due_times.finish(&mut out)?;
        index.aliases = aliases.finish(&mut out)?;
        let index_offset = out.offset();
        out.write_block(&index.encode_to_vec())?;
        out.write_bytes(&index_offset.to_le_bytes())?;
        Ok(SortedFile { reader: out.create_reader()?, index, size: out.offset() })
    }
}
