//! The files of one task, and the progress of their due times.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use gale_checkpoint::find_merge_start;
use gale_spi::StateLayout;
use gale_tuple::{BatchBuilder, Entry};

use crate::file::{FileSettings, FileWriter, KeyHash, SortedFile};
use crate::merge::{MergeJob, NumberedFile};
use crate::mirror::FileSet;
use crate::scan::Scan;

/// A merge has at least this many inputs.
const MIN_MERGED_FILES: usize = 4;
/// A second merge keeps the number of new files low while a long one runs.
const MAX_MERGE_JOBS: usize = 2;
/// With more files, the task waits for a merge, which is backpressure.
const MAX_FILE_COUNT: usize = 40;

struct OverdueKeys {
    hashes: foldhash::HashSet<KeyHash>,
    earliest_due_time: i64,
}

pub(crate) struct DiskTier {
    settings: FileSettings,
    /// Oldest first.
    files: Vec<NumberedFile>,
    /// No file below this number is merged with one from it on, so that a checkpoint uploads only changes.
    first_unsaved_number: u64,
    /// Oldest first.
    merge_jobs: Vec<MergeJob>,
    /// The bolt has processed every stored entry that is due at this watermark.
    processed_watermark: i64,
    /// The earliest due time after `processed_watermark`. It is early if an entry has been replaced.
    next_due_time: Option<i64>,
    /// The keys with entries that were written after their due time, by the time at which they are due
    /// instead. Lowering `processed_watermark` for them would make all replaced entries since then due again.
    overdue_keys: BTreeMap<i64, OverdueKeys>,
    /// The files that may have entries with pending output.
    pending_files: Vec<Arc<SortedFile>>,
}

impl DiskTier {
    pub fn new(settings: FileSettings, files: FileSet, processed_watermark: i64) -> Result<Self> {
        let mut tier = DiskTier {
            settings,
            files: files.0,
            first_unsaved_number: 0,
            merge_jobs: Vec::new(),
            processed_watermark,
            next_due_time: None,
            overdue_keys: BTreeMap::new(),
            pending_files: Vec::new(),
        };
        tier.first_unsaved_number = tier.get_next_number();
        tier.pending_files =
            tier.iter_files().filter(|file| file.has_pending_output()).cloned().collect();
        tier.next_due_time = tier.find_next_due_time(0)?;
        Ok(tier)
    }

    pub fn layout(&self) -> &Arc<StateLayout> {
        &self.settings.layout
    }

    pub fn processed_watermark(&self) -> i64 {
        self.processed_watermark
    }

    pub fn next_due_time(&self) -> Option<i64> {
        self.next_due_time.into_iter().chain(self.overdue_keys.keys().next().copied()).min()
    }

    /// Returns the processed watermark for a restored tier, which must find the overdue entries in the files.
    pub fn get_restart_watermark(&self) -> i64 {
        let times = self.overdue_keys.values().map(|keys| keys.earliest_due_time.saturating_sub(1));
        times.fold(self.processed_watermark, i64::min)
    }

    /// Returns the hashes of the keys that are due at `watermark` for an overdue entry.
    pub fn iter_overdue_keys(&self, watermark: i64) -> impl Iterator<Item = KeyHash> {
        self.overdue_keys.range(..=watermark).flat_map(|(_, keys)| keys.hashes.iter().copied())
    }

    fn iter_files(&self) -> impl DoubleEndedIterator<Item = &Arc<SortedFile>> {
        self.files.iter().map(|numbered| &numbered.file)
    }

    fn get_next_number(&self) -> u64 {
        self.files.last().map_or(0, |last| last.numbers.end)
    }

    pub fn get_disk_size(&self) -> u64 {
        self.iter_files().map(|file| file.size()).sum()
    }

    pub fn get_index_size(&self) -> usize {
        self.iter_files().map(|file| file.get_index_size()).sum()
    }

    pub fn scan_all_keys(&self) -> Scan {
        Scan::of_files(self.iter_files())
    }

    /// Returns a scan of the keys at the ascending `hashes`.
    pub fn scan_keys(&self, hashes: &[KeyHash]) -> Result<Scan> {
        Scan::of_keys(self.iter_files(), hashes)
    }

    pub fn has_pending_files(&self) -> bool {
        !self.pending_files.is_empty()
    }

    /// Returns a scan of the files that have gained pending output since the last call. A newer file
    /// may override its entries.
    pub fn take_pending_files(&mut self) -> Scan {
        Scan::of_files(std::mem::take(&mut self.pending_files).iter()).into_partial()
    }

    /// Appends the hashes of the keys that may have an entry with `alias` to `hashes`.
    pub fn resolve_alias(&self, alias: KeyHash, hashes: &mut Vec<KeyHash>) -> Result<()> {
        self.iter_files().try_for_each(|file| file.resolve_alias(alias, hashes))
    }

    /// Returns the hashes of the keys that may be due at `watermark`, or `None` if there are more
    /// than `max_count`.
    pub fn find_due_keys(&self, watermark: i64, max_count: usize) -> Result<Option<Vec<KeyHash>>> {
        let mut hashes = Vec::from_iter(self.iter_overdue_keys(watermark));
        for file in self.iter_files() {
            self.visit_due_times(file, |time, hash| {
                hashes.extend((time <= watermark).then_some(hash));
                time <= watermark && hashes.len() <= max_count
            })?;
        }
        Ok((hashes.len() <= max_count).then_some(hashes))
    }

    /// Calls `visit` with the next due time of each entry of `file` that has one, until it returns false.
    fn visit_due_times(
        &self,
        file: &SortedFile,
        mut visit: impl FnMut(i64, KeyHash) -> bool,
    ) -> Result<()> {
        let find_next = |time| self.layout().indexer.find_next_due(time, self.processed_watermark);
        file.visit_due_times(
            |time| find_next(time).is_none(),
            |time, hash| find_next(time).is_none_or(|time| visit(time, hash)),
        )
    }

    /// Returns the earliest due time in the files from the index `first_file` on.
    fn find_next_due_time(&self, first_file: usize) -> Result<Option<i64>> {
        let mut earliest = None;
        for file in self.iter_files().skip(first_file) {
            self.visit_due_times(file, |time, _| {
                earliest = Some(time.min(earliest.unwrap_or(time)));
                false
            })?;
        }
        Ok(earliest)
    }

    /// Records that the bolt has processed `watermark` for every key that was due.
    pub fn advance_watermark(&mut self, watermark: i64) -> Result<()> {
        self.processed_watermark = self.processed_watermark.max(watermark);
        self.overdue_keys.retain(|&time, _| time > watermark);
        if self.next_due_time.is_some_and(|time| time <= watermark) {
            self.next_due_time = self.find_next_due_time(0)?;
        }
        Ok(())
    }

    /// Appends a removal to `changes` for each stored entry of the keys at `hashes` that it lacks.
    pub fn append_removals(&self, hashes: &[KeyHash], changes: &mut BatchBuilder) -> Result<()> {
        let identities: foldhash::HashSet<_> =
            changes.iter().map(|row| Entry::read(row).identity).collect();
        let mut removals = BatchBuilder::default();
        for hashes in hashes.chunks(1024) {
            let mut scan = self.scan_keys(hashes)?;
            while scan.advance()?.is_some() {
                scan.visit_entries(|_, entry| {
                    if !entry.is_removal() && !identities.contains(entry.identity) {
                        removals.push_encoded(None, entry.identity);
                    }
                    Ok(())
                })?;
            }
        }
        drop(identities);
        removals.iter().for_each(|row| changes.push_tuple(row));
        Ok(())
    }

    /// Writes `changes` as the newest file.
    pub fn add_changes(&mut self, changes: &BatchBuilder) -> Result<()> {
        if !changes.is_empty() {
            let (layout, processed_watermark) = (&self.settings.layout, self.processed_watermark);
            let mut writer = FileWriter::new(&self.settings, layout.count_hashes(changes.len()))?;
            writer.write_unsorted_rows(changes.iter(), |hash, schedule| {
                if let Some(time) = schedule.due_time.filter(|&time| time <= processed_watermark)
                    && layout.indexer.find_next_due(time, processed_watermark).is_none()
                    && let Some(new_time) =
                        schedule.overdue_policy.get_due_time(processed_watermark)
                {
                    let create_keys =
                        || OverdueKeys { hashes: Default::default(), earliest_due_time: time };
                    let keys = self.overdue_keys.entry(new_time).or_insert_with(create_keys);
                    keys.hashes.insert(hash);
                    keys.earliest_due_time = keys.earliest_due_time.min(time);
                }
            })?;
            let (number, file) = (self.get_next_number(), Arc::new(writer.finish()?));
            self.pending_files.extend(file.has_pending_output().then(|| file.clone()));
            self.files.push(NumberedFile { numbers: number..number + 1, file });
            let due_time = self.find_next_due_time(self.files.len() - 1)?;
            self.next_due_time = self.next_due_time.into_iter().chain(due_time).min();
        }
        self.update_merges()
    }

    /// Returns the files that a checkpoint consists of.
    pub fn save_files(&mut self) -> FileSet {
        self.first_unsaved_number = self.get_next_number();
        FileSet(self.files.clone())
    }

    /// Replaces the inputs of the merges that have finished, and starts one if it is due.
    fn update_merges(&mut self) -> Result<()> {
        for index in (0..self.merge_jobs.len()).rev() {
            if self.merge_jobs[index].is_finished() || self.files.len() > MAX_FILE_COUNT {
                let output = self.merge_jobs.remove(index).wait_for_output()?;
                let inputs =
                    self.find_file(output.numbers.start)..self.find_file(output.numbers.end);
                self.files.splice(inputs, [output]);
            }
        }
        let first_idle = self.merge_jobs.last().map_or(0, |job| self.find_file(job.numbers.end));
        let first_unsaved = self.find_file(self.first_unsaved_number).max(first_idle);
        for range in [first_idle..first_unsaved, first_unsaved..self.files.len()] {
            let sizes: Vec<_> =
                self.files[range.clone()].iter().map(|file| file.file.size()).collect();
            if self.merge_jobs.len() < MAX_MERGE_JOBS
                && let Some(first) = find_merge_start(&sizes, range.start == 0, MIN_MERGED_FILES)
            {
                let inputs = &self.files[range.start + first..range.end];
                self.merge_jobs.push(MergeJob::start(
                    &self.settings,
                    inputs,
                    self.processed_watermark,
                )?);
            }
        }
        Ok(())
    }

    /// Returns the index of the first file whose numbers are at least `number`.
    fn find_file(&self, number: u64) -> usize {
        self.files.partition_point(|file| file.numbers.start < number)
    }
}
