//! The `file` spout, on files that are complete. Each is partitioned among all tasks, so one large file
//! is read in parallel: text by blocks of bytes, and Avro and Parquet by row groups. A single task reads a
//! file that is sequential, is CSV, has joined lines, or must keep its order for a keyed sink or event time.

use std::collections::btree_map::{BTreeMap, Entry};
use std::ops::Range;

use anyhow::{Context as _, Result, ensure};
use gale_formats::{ContainerReader, RowLimit, RowPosition};
use gale_operators::BlockAssignment;
use gale_spi::{FileTimes, Flow, Lag, Output, Snapshot, SourceOperator, Splits, TaskContext};
use gale_topology::spec::{self, Decode, Format};
use gale_tuple::{Tuple, Value};
use xxhash_rust::xxh3::xxh3_64;

use super::inputs::{FoundFile, Location, find_inputs, is_container};
use super::partition_values::PartitionValues;
use super::records::{Limit, RecordReader};
use super::resume::{FINISHED, ROW_GROUP_SPAN, read_positions, read_row_group_count};

pub(super) const BLOCK_SIZE: u64 = 2 << 20;
/// With a watermark, that moves after this many rows of a container, whatever the budget.
const WATERMARK_ROW_COUNT: u64 = 256;

/// The limits on open readers when files are read alternately. A sequential reader holds no descriptor,
/// and reopening it decodes the file from the start, so its limit is higher. A container's reader is
/// also slow to reopen, but has a page of each column.
const MAX_OPEN_FILES: usize = 16;
const MAX_CONTAINER_READERS: usize = 64;
const MAX_SEQUENTIAL_READERS: usize = 1024;

/// The meaning of a file's offsets.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Addressing {
    /// They are bytes, and tasks take turns.
    Blocks,
    /// They are bytes of text that one task reads, to an end that may not be known.
    Whole,
    /// They are multiples of [`ROW_GROUP_SPAN`] plus a row's index. The count is known once the file is open.
    RowGroups { count: Option<u64>, reader_count: u64 },
}

struct InputFile {
    found: FoundFile,
    addressing: Addressing,
    blocks: BlockAssignment,
}

enum Reader {
    Text(Box<RecordReader>),
    Container(Box<dyn ContainerReader>, PartitionValues),
}

impl Reader {
    /// Returns the number of open readers from which this one may be closed.
    fn get_eviction_threshold(&self) -> usize {
        match self {
            Reader::Text(records) if records.lines.content.is_sequential() => {
                MAX_SEQUENTIAL_READERS
            }
            Reader::Text(_) => MAX_OPEN_FILES,
            Reader::Container(..) => MAX_CONTAINER_READERS,
        }
    }
}

pub(crate) struct FileSpout {
    settings: spec::FileSpout,
    decode: Decode,
    has_lag: bool,
    files: Vec<InputFile>,
    current_index: usize,
    readers: BTreeMap<usize, Reader>,
    /// The progress through this task's share of the files.
    bytes_read: u64,
    bytes_total: u64,
}

impl FileSpout {
    pub fn new(
        context: TaskContext<'_>,
        settings: &spec::FileSpout,
        decode: &Decode,
    ) -> Result<Self> {
        let mut files = Vec::new();
        for (found, saved) in find_inputs(context, settings, decode)? {
            let display_name = found.display_name.clone();
            let file = InputFile::new(context, settings, decode, found, &saved);
            files.extend(file.context(display_name)?);
        }
        let bytes_read = files.iter().map(|file| file.get_progress().0).sum();
        let bytes_total = files.iter().map(|file| file.get_progress().1).sum();
        Ok(FileSpout {
            settings: settings.clone(),
            decode: decode.clone(),
            has_lag: context.component().event_time.as_ref().is_some_and(|time| time.lag.is_some()),
            files,
            current_index: 0,
            readers: BTreeMap::new(),
            bytes_read,
            bytes_total,
        })
    }
}

impl InputFile {
    /// Each item of `saved` has the file's name, size and hash, then one task's block positions.
    /// Returns `None` if only other tasks read the file.
    fn new(
        context: TaskContext<'_>,
        settings: &spec::FileSpout,
        decode: &Decode,
        found: FoundFile,
        saved: &[Tuple<'_>],
    ) -> Result<Option<Self>> {
        // Small files have one block, and must not all be assigned to the first task.
        let reader_index =
            (xxh3_64(found.name.as_bytes()) as u32 as usize + context.task) % context.task_count();
        let max_reader_count = context.count_readers_per_split();
        // Sharing a small object would cost each task requests for it.
        let is_small_object =
            matches!(found.location, Location::Object(_)) && found.identity.size <= 8 * BLOCK_SIZE;
        let (addressing, block_size, reader_count) = if is_container(decode) {
            let reader_count = if is_small_object { 1 } else { max_reader_count };
            let count = read_row_group_count(saved);
            let addressing = Addressing::RowGroups { count, reader_count: reader_count as u64 };
            (addressing, ROW_GROUP_SPAN, reader_count)
        } else if is_small_object
            || found.open_content(decode)?.is_sequential()
            || decode.format == Format::Csv
            || settings.multiline.is_some()
            || settings.container_log == Some(true)
        {
            (Addressing::Whole, FINISHED, 1)
        } else {
            (Addressing::Blocks, BLOCK_SIZE, max_reader_count)
        };
        Ok((reader_index < reader_count).then(|| {
            let positions = read_positions(saved);
            let blocks = BlockAssignment::new(block_size, reader_count, reader_index, &positions);
            InputFile { found, addressing, blocks }
        }))
    }

    fn find_next_range(&self) -> Option<Range<u64>> {
        self.blocks.find_next_range(match self.addressing {
            Addressing::Blocks => self.found.identity.size,
            Addressing::RowGroups { count: Some(count), .. } => count * ROW_GROUP_SPAN,
            Addressing::Whole | Addressing::RowGroups { count: None, .. } => FINISHED,
        })
    }

    /// Returns the read and the total bytes of this task's share. For row groups they are estimates.
    fn get_progress(&self) -> (u64, u64) {
        let Addressing::RowGroups { count, reader_count } = self.addressing else {
            return self.blocks.get_progress(self.found.identity.size);
        };
        let share = self.found.identity.size / reader_count;
        let read = match (self.find_next_range(), count) {
            (None, _) => share,
            (Some(range), Some(count)) => share / count * (range.start / ROW_GROUP_SPAN),
            (Some(_), None) => 0,
        };
        (read, share)
    }

    fn open_reader(&mut self, settings: &spec::FileSpout, decode: &Decode) -> Result<Reader> {
        if let Addressing::RowGroups { count, .. } = &mut self.addressing {
            let partition = PartitionValues::new(&self.found.display_name, decode)?;
            let container = self.found.open_container(&partition.adapt_settings(decode))?;
            *count = Some(container.count_row_groups());
            return Ok(Reader::Container(container, partition));
        }
        let mut content = self.found.open_content(decode)?;
        let start = if decode.format == Format::Bytes { None } else { content.find_start()? };
        let mut records = RecordReader::new(content, &self.found.display_name, settings, decode)?;
        records.lines.start = start.unwrap_or(0);
        Ok(Reader::Text(records.into()))
    }
}

/// Emits rows from `offset` on, and returns the offset up to which `container` has then been read.
fn emit_container_rows(
    container: &mut dyn ContainerReader,
    name: &str,
    offset: u64,
    limit: RowLimit,
    out: &mut Output,
) -> Result<u64> {
    let start = RowPosition { group: offset / ROW_GROUP_SPAN, row: offset % ROW_GROUP_SPAN };
    if start.group >= container.count_row_groups() {
        return Ok(offset);
    }
    let count = container.emit_rows(name, start, limit, out)?;
    ensure!(start.row + count < ROW_GROUP_SPAN, "a row group has {ROW_GROUP_SPAN} rows or more");
    Ok(if count == 0 { (start.group + 1) * ROW_GROUP_SPAN } else { offset + count })
}

impl SourceOperator for FileSpout {
    fn next(&mut self, out: &mut Output, budget: usize) -> Result<Flow> {
        while self.current_index < self.files.len() {
            match self.read_split(self.current_index, out, budget)? {
                Flow::Ended => self.current_index += 1,
                flow => return Ok(flow),
            }
        }
        Ok(Flow::Ended)
    }

    fn discover_splits(&mut self) -> Result<Splits> {
        Ok(Splits::All(self.files.len()))
    }

    fn get_split_name(&self, split: usize) -> String {
        self.files.get(split).map(|file| file.found.name.clone()).unwrap_or_default()
    }

    fn get_split_times(&self, split: usize) -> Option<FileTimes> {
        Some(self.files[split].found.times)
    }

    fn read_split(&mut self, split: usize, out: &mut Output, budget: usize) -> Result<Flow> {
        let file = &mut self.files[split];
        let Some(range) = file.find_next_range() else {
            self.readers.remove(&split);
            return Ok(Flow::Ended);
        };
        let reader_count = self.readers.len();
        if reader_count >= MAX_OPEN_FILES && !self.readers.contains_key(&split) {
            let mut readers = self.readers.iter();
            if let Some((&other, _)) =
                readers.rfind(|(_, reader)| reader_count >= reader.get_eviction_threshold())
            {
                self.readers.remove(&other);
            }
        }
        let before = file.get_progress().0;
        let describe_error = |file: &InputFile| format!("cannot read {}", file.found.display_name);
        let reader = match self.readers.entry(split) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let reader = file.open_reader(&self.settings, &self.decode);
                entry.insert(reader.with_context(|| describe_error(file))?)
            }
        };
        let name = &file.found.display_name;
        let read_until = match reader {
            Reader::Text(records) => {
                let limit = Limit::new(self.has_lag, range.start, budget);
                let end = records.emit_records(name, range, out, limit);
                let is_finished =
                    file.addressing == Addressing::Whole && records.lines.is_exhausted;
                end.map(|end| if is_finished { FINISHED } else { end })
            }
            Reader::Container(container, partition) => {
                let limit = match self.has_lag {
                    true => RowLimit { count: WATERMARK_ROW_COUNT, size: usize::MAX },
                    false => RowLimit { count: u64::MAX, size: budget },
                };
                partition.fill_emitted(out, |out| {
                    emit_container_rows(&mut **container, name, range.start, limit, out)
                })
            }
        };
        file.blocks.advance(read_until.with_context(|| describe_error(file))?);
        self.bytes_read += file.get_progress().0 - before;
        Ok(Flow::More)
    }

    fn save(&mut self, _: u64, snapshot: &mut Snapshot) {
        for file in self.files.iter().filter(|file| file.blocks.get_positions().next().is_some()) {
            snapshot.item(|item| {
                item.value(file.found.name.as_str());
                file.found.identity.write(item);
                file.blocks.get_positions().for_each(|position| position.write(item));
                if let Addressing::RowGroups { count: Some(count), .. } = file.addressing {
                    item.value(Value::Uint(count));
                }
            });
        }
    }

    fn get_lag(&mut self) -> Option<Lag> {
        Some(Lag::Bytes(self.bytes_total.saturating_sub(self.bytes_read)))
    }

    fn get_progress(&self) -> Option<(u64, u64)> {
        Some((self.bytes_read, self.bytes_total))
    }
}
