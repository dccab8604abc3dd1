//! Detects lines that were in a followed file and can no longer be read.
//!
//! A loss with evidence goes to the component's `onDataLoss`. The evidence is a known size beyond a log's
//! offset, or an archive in an unsupported format that is newer than what was read. Lines that were
//! written and deleted unobserved leave no evidence, so their possibility is logged and counted.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use gale_spi::{DataLoss, DataLossPolicy, TaskContext};
use prometheus::Counter;

use super::log::Log;
use super::names::{get_file_name, may_derive_from, parse_archive_name};
use crate::file::content::get_modified;

/// A compressor may keep only the seconds of a modification time.
const MTIME_TOLERANCE: i64 = 1_000_000_000;

/// Where the unsupported archives of one origin are.
#[derive(Default)]
struct Archives {
    directories: BTreeSet<PathBuf>,
    /// The latest modification time among the archives that have been checked.
    checked_until: i64,
}

/// A log that has been removed, and whose content may be in an archive now.
struct RemovedLog {
    modified: i64,
    /// Nothing can have been appended to the log unnoticed.
    is_size_final: bool,
}

pub(super) struct LossDetector {
    component: String,
    policy: DataLossPolicy,
    pub possible_losses: Counter,
    /// The cause of the first loss that must end the run.
    failure: Option<String>,
    /// By origin.
    archives: HashMap<PathBuf, Archives>,
    /// By origin, the logs that have been removed since its archives were checked.
    removed_logs: HashMap<PathBuf, Vec<RemovedLog>>,
}

impl LossDetector {
    pub fn new(context: TaskContext<'_>) -> Self {
        let component = &context.component().name;
        LossDetector {
            component: component.clone(),
            policy: context.get_data_loss_policy(),
            possible_losses: context.run.metrics.get_possible_loss_counter(component),
            failure: None,
            archives: HashMap::new(),
            removed_logs: HashMap::new(),
        }
    }

    pub fn check_failure(&self) -> Result<(), DataLoss> {
        self.failure.clone().map_or(Ok(()), |cause| Err(DataLoss(cause)))
    }

    pub fn report_loss(&mut self, cause: String) {
        if let Err(DataLoss(cause)) = self.policy.handle_loss(DataLoss(cause)) {
            self.failure.get_or_insert(cause);
        }
    }

    /// Logs and counts a loss that is possible, but has no evidence.
    pub fn warn_of_possible_loss(&self, description: &str) {
        self.possible_losses.inc();
        let component = &self.component;
        tracing::warn!(component, "{component}: possible data loss: {description}");
    }

    /// Records that `directory` has an unsupported archive of `origin`.
    pub fn record_archive(&mut self, origin: &Path, directory: &Path) {
        self.archives.entry(origin.into()).or_default().directories.insert(directory.into());
    }

    /// Handles a log that is removed because no file contains it.
    pub fn handle_removal(&mut self, log: &Log) {
        let path = log.path.display();
        let offset = log.offset;
        let mut is_size_final = log.reader.is_some() || log.path != log.origin;
        if log.is_unidentified() {
            is_size_final = false;
            if log.size > offset && !log.is_gzip {
                self.warn_of_possible_loss(&format!(
                    "{path} was deleted before its first line ended"
                ));
            }
        } else if let Some(size) = log.get_size_if_unread() {
            self.report_loss(format!(
                "{path} was deleted, truncated or moved away when it had at least {size} bytes and had been read up to offset {offset}"
            ));
        } else if log.missing.as_ref().is_some_and(|missing| {
            missing.is_restored
                || missing.is_truncated
                || missing.was_closed
                || missing.was_deferred
        }) && log.path == log.origin
        {
            self.warn_of_possible_loss(&format!(
                "{path} was deleted, truncated or moved away; any lines after offset {offset} were not read"
            ));
        }
        let removed = RemovedLog { modified: log.modified, is_size_final };
        self.removed_logs.entry(log.origin.clone()).or_default().push(removed);
    }

    pub fn has_removed_logs(&self) -> bool {
        !self.removed_logs.is_empty()
    }

    /// Compares the removed logs with the archives of their origins, except where `is_undecided` holds.
    pub fn check_archives(&mut self, is_undecided: impl Fn(&Path) -> bool) {
        let decided: Vec<_> =
            self.removed_logs.extract_if(|origin, _| !is_undecided(origin)).collect();
        for (origin, removed_logs) in decided {
            let Some(archives) = self.archives.get_mut(&origin) else { continue };
            let mut found = list_archives(&origin, &archives.directories);
            found.retain(|(modified, _)| *modified > archives.checked_until);
            archives.checked_until =
                found.last().map_or(archives.checked_until, |(modified, _)| *modified);
            for path in find_unread_archives(found, removed_logs) {
                self.report_loss(format!(
                    "{} was written after {} was last read, and only gzip can be decompressed (compress with gzip, or use logrotate's `delaycompress`)",
                    path.display(),
                    origin.display()
                ));
            }
        }
    }
}

/// Returns the non-empty unsupported archives of `origin` with their modification times, oldest first.
fn list_archives(origin: &Path, directories: &BTreeSet<PathBuf>) -> Vec<(i64, PathBuf)> {
    let entries = directories.iter().flat_map(|directory| directory.read_dir()).flatten().flatten();
    let mut archives = Vec::new();
    for path in entries.map(|entry| entry.path()) {
        // While the uncompressed file exists, that file is read instead.
        if let Some((plain_name, empty_size)) = parse_archive_name(get_file_name(&path))
            && may_derive_from(plain_name, get_file_name(origin))
            && !path.with_file_name(plain_name).exists()
            && let Ok(metadata) = path.metadata()
            && metadata.len() > empty_size
        {
            archives.push((get_modified(&metadata), path));
        }
    }
    archives.sort_unstable();
    archives
}

/// Returns the `archives` that are neither older than all `logs` nor the compressed form of one.
fn find_unread_archives(
    mut archives: Vec<(i64, PathBuf)>,
    mut logs: Vec<RemovedLog>,
) -> Vec<PathBuf> {
    let earliest = logs.iter().map(|log| log.modified).min().unwrap_or(i64::MAX);
    logs.retain(|log| {
        let has_same_mtime = |(modified, _): &(i64, PathBuf)| {
            *modified == log.modified || *modified == log.modified - log.modified % MTIME_TOLERANCE
        };
        archives.iter().position(has_same_mtime).map(|index| archives.remove(index)).is_none()
    });
    // A compressor may not preserve the time, so each remaining complete log accounts for one archive.
    let complete_count = logs.iter().filter(|log| log.is_size_final).count();
    let newer = archives.into_iter().filter(|(modified, _)| *modified > earliest);
    newer.skip(complete_count).map(|(_, path)| path).collect()
}
