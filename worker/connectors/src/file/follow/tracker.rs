//! Maps each log to the file that contains it, and creates a log for each new file.
//!
//! [`super::search`] relocates the logs whose files are missing, and [`super::scheduler`] reads the logs.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use gale_spi::{Instant, TaskContext};
use gale_topology::spec::{Decode, FileSpout};

use super::discovery::Changes;
use super::fingerprint::Fingerprint;
use super::log::{Log, Match, Missing, is_transient};
use super::loss::LossDetector;
use super::names::{get_file_name, may_derive_from};
use super::readers::OpenReaders;
use super::search::Search;
use super::uncommitted::UncommittedReads;
use crate::file::content::{Content, FileId, HEAD_SIZE, get_file_id, get_modified};

pub(super) struct Tracker {
    pub settings: FileSpout,
    pub decode: Decode,
    pub has_event_time: bool,
    pub pattern_hash: u64,
    /// The logs by id, which is also the split's index. A removed log leaves `None`.
    pub logs: Vec<Option<Box<Log>>>,
    /// Indexes of the logs that are not missing.
    pub by_path: HashMap<PathBuf, usize>,
    pub by_file: HashMap<FileId, usize>,
    /// Each log's origin, if the files are container logs.
    pub by_origin: BTreeSet<(OsString, usize)>,
    /// Each hash of each log's fingerprint.
    by_hash: BTreeSet<(u64, usize)>,
    /// By origin, the logs that the spout's `path` no longer matches.
    inactive_ids: HashMap<PathBuf, Vec<usize>>,
    pub missing_ids: BTreeSet<usize>,
    pub deferred_ids: BTreeSet<usize>,
    /// The logs that wait for a predecessor, and are queued again at the next poll.
    pub blocked_ids: BTreeSet<usize>,
    pub search: Search,
    /// The times at which logs become stable.
    pub timers: BTreeSet<(Instant, usize)>,
    /// The logs to read in turn, each with its size when it was queued.
    pub queue: VecDeque<(usize, u64)>,
    pub readers: OpenReaders,
    pub losses: LossDetector,
    pub uncommitted: UncommittedReads,
    /// A missing log has emitted lines since the last snapshot, which a crash would lose.
    pub needs_checkpoint: bool,
    problems: BTreeMap<PathBuf, String>,
    /// The logs that the previous poll examined. It may have seen a write whose event the next one gets.
    last_checked_ids: BTreeSet<usize>,
}

/// A regular file that may have changed. Files sort by their modification time.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ChangedFile {
    modified: i64,
    path: PathBuf,
    id: FileId,
    is_matched: bool,
}

impl Tracker {
    pub fn restore(
        context: TaskContext<'_>,
        settings: &FileSpout,
        decode: &Decode,
        pattern_hash: u64,
    ) -> Self {
        let component = &context.component().name;
        let key = format!("{}/{component}/{pattern_hash}", context.run.lineage);
        let logs: Vec<_> =
            context.items().filter_map(|item| Log::decode_item(item, pattern_hash)).collect();
        let mut tracker = Tracker {
            settings: settings.clone(),
            decode: decode.clone(),
            has_event_time: context.component().event_time.is_some(),
            pattern_hash,
            logs: Vec::new(),
            by_path: HashMap::new(),
            by_file: HashMap::new(),
            by_origin: BTreeSet::new(),
            blocked_ids: BTreeSet::new(),
            by_hash: BTreeSet::new(),
            inactive_ids: HashMap::new(),
            missing_ids: BTreeSet::new(),
            deferred_ids: BTreeSet::new(),
            search: Search::after_restore(
                logs.iter().filter(|log| log.pattern_hash == pattern_hash),
            ),
            timers: BTreeSet::new(),
            queue: VecDeque::new(),
            readers: OpenReaders::default(),
            losses: LossDetector::new(context),
            uncommitted: UncommittedReads::restore(
                key,
                context.saved_items.iter().map(|item| &item[..]),
            ),
            needs_checkpoint: false,
            problems: BTreeMap::new(),
            last_checked_ids: BTreeSet::new(),
        };
        for mut log in logs {
            let id = tracker.logs.len();
            if log.pattern_hash != pattern_hash {
                tracker.inactive_ids.entry(log.origin.clone()).or_default().push(id);
            } else if log.path == log.origin {
                tracker.search.restored_live_ids.push(id);
            }
            // The log's current path is unknown until `check_log` runs.
            log.missing = Some(Missing { is_restored: true, ..Missing::new() });
            tracker.insert_log(id, Box::new(log));
        }
        tracker
    }

    pub fn is_empty(&self) -> bool {
        self.by_path.is_empty() && self.missing_ids.is_empty()
    }

    pub fn describe_problem(&self) -> Option<String> {
        self.problems
            .first_key_value()
            .map(|(path, cause)| format!("cannot read {}: {cause}", path.display()))
    }

    pub fn list_paths(&self) -> Vec<PathBuf> {
        let log_paths = self.logs.iter().flatten().map(|log| &log.path);
        log_paths.chain(self.problems.keys()).cloned().collect()
    }

    /// Removes a log from all indexes. [`Tracker::insert_log`] can put it back under the same id.
    pub fn remove_log(&mut self, id: usize) -> Option<Box<Log>> {
        let log = self.logs[id].take()?;
        if self.by_path.get(&log.path) == Some(&id) {
            self.by_path.remove(&log.path);
        }
        if self.by_file.get(&log.file) == Some(&id) {
            self.by_file.remove(&log.file);
        }
        for &hash in &log.fingerprint.0 {
            self.by_hash.remove(&(hash, id));
        }
        if !self.by_origin.is_empty() {
            self.by_origin.remove(&(log.origin.clone().into(), id));
        }
        self.missing_ids.remove(&id);
        self.deferred_ids.remove(&id);
        Some(log)
    }

    pub fn insert_log(&mut self, id: usize, log: Box<Log>) {
        if log.missing.is_some() {
            self.missing_ids.insert(id);
        } else {
            self.by_path.insert(log.path.clone(), id);
            self.by_file.insert(log.file, id);
        }
        if log.deferred_since.is_some() {
            self.deferred_ids.insert(id);
        }
        if self.settings.container_log == Some(true) {
            self.by_origin.insert((log.origin.clone().into(), id));
        }
        self.by_hash.extend(log.fingerprint.0.iter().map(|&hash| (hash, id)));
        if id == self.logs.len() {
            self.logs.push(None);
        }
        self.logs[id] = Some(log);
    }

    /// Returns the logs whose fingerprints are compatible with `fingerprint`: up to `limit` for each of
    /// its hashes, the longest match and the newest first.
    pub fn find_similar(&self, fingerprint: &Fingerprint, limit: usize) -> Vec<usize> {
        let mut seen = BTreeSet::new();
        let ids =
            fingerprint.0.iter().rev().flat_map(|&hash| {
                self.by_hash.range((hash, 0)..=(hash, usize::MAX)).rev().take(limit)
            });
        let is_compatible = |&id: &usize| {
            self.logs[id].as_ref().is_some_and(|log| log.fingerprint.is_compatible(fingerprint))
        };
        ids.map(|&(_, id)| id).filter(is_compatible).filter(|&id| seen.insert(id)).collect()
    }

    pub fn apply_changes(&mut self, changes: Changes) {
        let mut changed_ids = self.take_expired_timers();
        let files = self.stat_changes(changes, &mut changed_ids);
        if self.search.is_restoring() {
            changed_ids.extend(&self.missing_ids);
        }
        let current_paths = files.iter().map(|file| (file.id, file.path.as_path())).collect();
        for &id in &changed_ids {
            self.check_log(id, &current_paths);
        }
        let first_new_id = self.logs.len();
        for file in files {
            if file.is_matched {
                self.activate_logs(&file.path, file.id, &mut changed_ids);
            }
            if self.by_file.contains_key(&file.id) {
                continue;
            } else if file.is_matched {
                self.register_file(&file.path, &file.path);
            } else if !self.missing_ids.is_empty() {
                self.search.candidates.push(file.path);
            }
        }
        let has_changes = !changed_ids.is_empty()
            || self.logs.len() > first_new_id
            || !self.search.candidates.is_empty();
        changed_ids.extend(self.relocate_missing(has_changes));
        changed_ids.append(&mut self.blocked_ids);
        self.check_archives();
        self.check_expected_logs();
        changed_ids.extend(first_new_id..self.logs.len());
        for &id in &changed_ids {
            self.schedule_log(id);
        }
        self.last_checked_ids = changed_ids;
    }

    /// Returns the ids of the logs whose timers have expired.
    fn take_expired_timers(&mut self) -> BTreeSet<usize> {
        let mut ids = BTreeSet::new();
        while let Some(&(deadline, id)) = self.timers.first()
            && deadline <= Instant::now()
        {
            self.timers.pop_first();
            if let Some(log) = &mut self.logs[id] {
                log.has_timer = false;
            }
            ids.insert(id);
        }
        ids
    }

    /// Adds the logs that `changes` affect to `changed_ids`. Returns the files oldest first, so that a
    /// new log gets a lower id than its successor.
    fn stat_changes(
        &mut self,
        changes: Changes,
        changed_ids: &mut BTreeSet<usize>,
    ) -> Vec<ChangedFile> {
        let mut files = Vec::new();
        for (path, change) in changes {
            self.problems.remove(&path);
            let known_id = self.by_path.get(&path);
            if let Some(&id) =
                known_id.filter(|id| change.was_written && !self.last_checked_ids.contains(id))
                && let Some(log) = &mut self.logs[id]
            {
                log.has_unseen_write = true;
            }
            let Some(metadata) = path.metadata().ok().filter(|metadata| metadata.is_file()) else {
                changed_ids.extend(known_id);
                continue;
            };
            let id = get_file_id(&metadata);
            let modified = get_modified(&metadata);
            let is_unchanged =
                known_id.and_then(|&known_id| self.logs[known_id].as_ref()).is_some_and(|log| {
                    (log.file, log.size, log.modified) == (id, metadata.len(), modified)
                });
            if change.is_certain || !is_unchanged {
                changed_ids.extend(known_id);
                changed_ids.extend(self.by_file.get(&id));
            }
            files.push(ChangedFile { modified, path, id, is_matched: change.is_matched });
        }
        files.sort_unstable();
        files
    }

    /// Activates the logs of `file` and of the origin `path`, which the spout's `path` matches.
    fn activate_logs(&mut self, path: &Path, file: FileId, changed_ids: &mut BTreeSet<usize>) {
        self.search.record_match(path, self.settings.container_log == Some(true));
        let inactive_ids = self.inactive_ids.remove(path).into_iter().flatten();
        for id in inactive_ids.chain(self.by_file.get(&file).copied()) {
            let Some(log) = &mut self.logs[id] else { continue };
            let has_directory_moved = log.path == path
                && log.origin != path
                && log.origin.file_name() == path.file_name();
            if log.pattern_hash != self.pattern_hash || has_directory_moved {
                log.pattern_hash = self.pattern_hash;
                log.item = None;
                changed_ids.insert(id);
            }
            if has_directory_moved {
                self.set_origin(id, path.into());
            }
        }
    }

    pub fn set_origin(&mut self, id: usize, origin: PathBuf) {
        if let Some(mut log) = self.remove_log(id) {
            log.origin = origin;
            self.insert_log(id, log);
        }
    }

    /// Creates a log for the file at `path`, which the spout's `path` matched at `origin`.
    pub fn register_file(&mut self, path: &Path, origin: &Path) {
        let mut log = Box::new(Log::new(path.into(), self.pattern_hash));
        log.origin = origin.into();
        let result = Content::open_growing(path, &self.decode).and_then(|mut content| {
            content.reject_binary_format(&self.decode)?;
            log.attach_file(path, &mut content)
        });
        match result {
            Ok(()) if !self.by_file.contains_key(&log.file) => {
                self.insert_log(self.logs.len(), log)
            }
            result => self.record_problem(path, result),
        }
    }

    fn record_problem(&mut self, path: &Path, result: io::Result<()>) {
        if let Some(error) = result.err().filter(|error| !is_transient(error)) {
            self.problems.insert(path.into(), error.to_string());
        }
    }

    /// Verifies that a log's own inode still contains the log, at whichever path that inode is now.
    pub fn check_log(&mut self, id: usize, current_paths: &HashMap<FileId, &Path>) {
        let Some(mut log) = self.remove_log(id) else { return };
        let paths = [
            Some(log.path.clone()),
            current_paths.get(&log.file).map(|&path| path.into()),
            log.get_descriptor_path().and_then(|link| link.read_link().ok()),
        ];
        let was_unidentified = log.is_unidentified();
        let previous_modified = log.modified;
        let previous_path = log.path.clone();
        let is_restoring = self.search.is_restoring();
        let mut is_truncated = false;
        let mut try_attach = |path: &Path| -> io::Result<bool> {
            // The inode is compared before the open, so that another file's errors are not reported.
            if get_file_id(&path.metadata()?).1 != log.file.1 {
                return Ok(false);
            }
            // While the spout was stopped, an unrelated file may have reused the inode of an empty one.
            if was_unidentified
                && is_restoring
                && path != previous_path
                && !may_derive_from(get_file_name(path), get_file_name(&log.origin))
            {
                return Ok(false);
            }
            let mut content = Content::open_growing(path, &self.decode)?;
            let file = content.status.id;
            if file.1 != log.file.1 || self.by_file.contains_key(&file) {
                return Ok(false);
            }
            log.file = file;
            is_truncated = log.match_content(&mut content)? != Match::Full;
            if was_unidentified {
                content.reject_binary_format(&self.decode)?;
            }
            Ok(!is_truncated && log.attach_file(path, &mut content).is_ok())
        };
        let result = paths.iter().flatten().map(|path| try_attach(path)).find(|result| {
            result.as_ref().map_or_else(|error| !is_transient(error), |&is_found| is_found)
        });
        // A replacement with the same first lines is undetectable unless the offset is past them.
        let may_be_replaced = log.offset - log.start <= if is_restoring { HEAD_SIZE } else { 0 };
        // If the log is missing, has moved or may have been replaced, several rotations may have passed.
        if log.pattern_hash == self.pattern_hash
            && (result.is_none()
                || log.path != previous_path
                || (may_be_replaced && log.modified != previous_modified))
        {
            self.search.request_generations(&log.origin, previous_modified).may_have_rotated = true;
            if (result.is_none() || log.path != log.origin)
                && !self.by_path.contains_key(&log.origin)
            {
                self.search.vacant_origins.entry(log.origin.clone()).or_insert(previous_modified);
            }
        }
        let has_unseen_write = std::mem::take(&mut log.has_unseen_write);
        match result {
            // A log that is unreadable now keeps its offset.
            Some(result) => {
                log.missing = None;
                self.record_problem(&previous_path, result.map(drop));
            }
            None if was_unidentified && !self.identify_deleted_log(&mut log) => {
                return self.handle_removal(&log);
            }
            None => {
                // With no descriptor, the event is the only evidence of those bytes.
                if has_unseen_write
                    && log.reader.is_none()
                    && !is_truncated
                    && !log.is_possible_copy()
                {
                    log.unverified_size = Some(log.size + 1);
                    log.item = None;
                }
                let missing = log.missing.get_or_insert_with(Missing::new);
                missing.is_truncated |= is_truncated;
                missing.was_closed |= log.reader.is_none();
                missing.was_deferred |= log.deferred_since.is_some();
                self.needs_checkpoint |=
                    log.covering_snapshot == self.uncommitted.get_next_snapshot_number();
                log.reader.take_if(|reader| is_truncated || reader.lines.content.is_sequential());
            }
        }
        self.insert_log(id, log);
    }

    /// Computes the fingerprint of a file that was written and deleted since the last check, through its
    /// descriptor. Returns whether the file has a line, and is not a possible copy of another log.
    fn identify_deleted_log(&self, log: &mut Log) -> bool {
        let Some(descriptor_path) = log.get_descriptor_path() else { return false };
        let Ok(mut content) = Content::open_growing(&descriptor_path, &self.decode) else {
            return false;
        };
        let path = log.path.clone();
        if !content.is_sequential()
            && content.reject_binary_format(&self.decode).is_ok()
            && log.attach_file(&path, &mut content).is_ok()
            && !log.is_unidentified()
        {
            if self.find_similar(&log.fingerprint, 1).is_empty() {
                log.reader = log.create_reader(content, &self.settings, &self.decode).ok();
                return true;
            }
            log.missing = Some(Missing { was_deferred: true, ..Missing::new() });
        }
        false
    }

    /// Handles the removal of a log that no file contains.
    pub fn handle_removal(&mut self, log: &Log) {
        self.search.vacant_origins.remove(&log.origin);
        if log.pattern_hash == self.pattern_hash {
            self.uncommitted.record_log(log);
            self.losses.handle_removal(log);
        }
    }

    /// An origin's archives are checked once it has no missing log and no pending search.
    fn check_archives(&mut self) {
        if self.losses.has_removed_logs() {
            let missing_logs = self.missing_ids.iter().filter_map(|&id| self.logs[id].as_ref());
            let origins: HashSet<_> = missing_logs.map(|log| log.origin.as_path()).collect();
            self.losses.check_archives(|origin| {
                origins.contains(origin) || self.search.is_requested(origin)
            });
        }
    }
}
