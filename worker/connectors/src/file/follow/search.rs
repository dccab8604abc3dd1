//! Finds the files that rotation has made, whether the spout's `path` matches them or not.
//!
//! A missing log is searched for among the unread logs, and in the neighboring directories. A *generation*
//! is a file that was written and rotated between two checks, and is identified by its name and its mtime.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use gale_spi::Instant;

use super::log::{Log, STABLE_TIME};
use super::names::{
    get_file_name, list_names_before_infix, list_names_before_suffix, parse_archive_name,
};
use super::tracker::Tracker;
use crate::file::content::{Content, get_file_id, get_modified};

/// A search lists directories, so the next waits this many times as long as it took.
const SEARCH_DELAY_FACTOR: u32 = 10;
/// A directory with more subdirectories than this has no single one for rotated files.
const MAX_SUBDIRECTORIES: usize = 256;

/// The `since` of a request at the first start, at which no generation counts as unread.
const FIRST_START: i64 = i64::MAX;

/// A request to search for the generations of one origin.
pub(super) struct Request {
    /// Generations with this modification time or a later one are unread.
    pub since: i64,
    /// The origin's log has changed in a way that a rotation would explain.
    pub may_have_rotated: bool,
}

/// A rotated file. Generations sort by their modification time.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Generation {
    pub modified: i64,
    pub path: PathBuf,
    pub origin: PathBuf,
}

pub(super) struct Search {
    /// The pending requests, by origin.
    generations: BTreeMap<PathBuf, Request>,
    /// The origins that rotation has left without a file, each with the `since` of its request.
    pub vacant_origins: HashMap<PathBuf, i64>,
    /// The files that have been logged as possible generations.
    pub reported_paths: HashSet<PathBuf>,
    /// Files that have changed, and that the spout's `path` does not match.
    pub candidates: Vec<PathBuf>,
    /// Until the first poll after a restore: the latest mtime in the checkpoint.
    stopped_at: Option<Option<i64>>,
    /// Until the first search after a restore: the logs that were live files at the checkpoint.
    pub restored_live_ids: Vec<usize>,
    next_search: Option<Instant>,
}

/// Returns `directory`, its parent, its siblings and its children, where rotated files usually are.
fn list_neighbors(directory: &Path) -> Vec<PathBuf> {
    let list_subdirectories = |directory: &Path| {
        let entries = directory.read_dir().into_iter().flatten().flatten();
        let found: Vec<_> = entries
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
            .map(|entry| entry.path())
            .take(MAX_SUBDIRECTORIES + 1)
            .collect();
        let subdirectories = if found.len() > MAX_SUBDIRECTORIES { Vec::new() } else { found };
        subdirectories.into_iter().chain([directory.to_path_buf()])
    };
    directory.ancestors().take(2).flat_map(list_subdirectories).collect()
}

impl Search {
    pub fn after_restore<'l>(logs: impl Iterator<Item = &'l Log> + Clone) -> Self {
        let stopped_at = Some(logs.clone().map(|log| log.modified).max());
        let mut search = Search {
            generations: BTreeMap::new(),
            vacant_origins: HashMap::new(),
            reported_paths: HashSet::new(),
            candidates: Vec::new(),
            stopped_at,
            restored_live_ids: Vec::new(),
            next_search: None,
        };
        for log in logs {
            search.request_generations(&log.origin, log.modified);
        }
        search
    }

    pub fn is_restoring(&self) -> bool {
        self.stopped_at.is_some()
    }

    pub fn is_requested(&self, origin: &Path) -> bool {
        self.generations.contains_key(origin)
    }

    pub fn request_generations(&mut self, origin: &Path, since: i64) -> &mut Request {
        let request = self
            .generations
            .entry(origin.into())
            .or_insert(Request { since, may_have_rotated: false });
        request.since = request.since.min(since);
        request
    }

    /// Before a file appeared at `path`, after a stop or a rotation, others may have been there and been rotated.
    /// At the first start they matter only to a container log, whose first record may begin in one.
    pub fn record_match(&mut self, path: &Path, is_container_log: bool) {
        if let Some(since) = self.vacant_origins.remove(path) {
            self.request_generations(path, since);
        }
        if let Some(Some(since)) = self.stopped_at {
            self.generations
                .entry(path.into())
                .or_insert(Request { since, may_have_rotated: true });
        } else if is_container_log && self.is_restoring() {
            self.request_generations(path, FIRST_START);
        }
    }
}

impl Tracker {
    /// Returns the logs that may have changed, other than new ones.
    /// `has_changes` is whether any file has changed since the last call.
    pub fn relocate_missing(&mut self, has_changes: bool) -> Vec<usize> {
        let missing_ids: Vec<_> = self.missing_ids.iter().copied().collect();
        let get_missing = |id: usize| self.logs[id].as_ref()?.missing.as_ref();
        let unsearched: Vec<_> = missing_ids
            .iter()
            .copied()
            .filter(|&id| get_missing(id).is_some_and(|missing| !missing.is_searched))
            .collect();
        let is_due = !(unsearched.is_empty() && self.search.generations.is_empty())
            && self.search.next_search <= Some(Instant::now());
        let started_at = Instant::now();
        let first_candidate = self.logs.len();
        let mut candidates = std::mem::take(&mut self.search.candidates);
        let mut generations = Vec::new();
        let mut ambiguous = Vec::new();
        let mut requests = BTreeMap::new();
        let mut changed = Vec::new();
        if is_due {
            // A copy that was found empty may be in a directory that is not watched.
            let is_empty_copy = |&id: &usize| {
                self.logs[id]
                    .as_ref()
                    .is_some_and(|log| log.is_unidentified() && log.path != log.origin)
            };
            changed.extend((0..self.logs.len()).filter(is_empty_copy));
            for &id in &changed {
                self.check_log(id, &HashMap::new());
            }
            requests = std::mem::take(&mut self.search.generations);
            (generations, ambiguous) =
                self.list_candidates(&requests, &unsearched, &mut candidates);
        }
        self.search.stopped_at = None;
        self.register_candidates(&missing_ids, candidates);
        let first_generation = self.logs.len();
        let mut generation_paths = HashSet::new();
        // By origin, the latest generation before the first start, unless it has a log.
        let mut unread_predecessors = BTreeMap::new();
        for Generation { path, origin, .. } in generations {
            // The file may have a log already.
            match self.by_path.get(&path) {
                Some(&id) => {
                    unread_predecessors.remove(&origin);
                    self.set_origin(id, origin)
                }
                None if requests[&origin].since == FIRST_START => {
                    unread_predecessors.insert(origin, path.clone());
                }
                None => self.register_file(&path, &origin),
            }
            generation_paths.insert(path);
        }
        for (origin, path) in unread_predecessors {
            self.prepend_partial_lines(&path, &origin);
        }
        for id in missing_ids {
            let Some(missing) = self.logs[id].as_mut().and_then(|log| log.missing.as_mut()) else {
                continue;
            };
            // Unless a file has changed, another attempt would have the same result.
            let is_first = is_due && !std::mem::replace(&mut missing.is_searched, true);
            let is_searched = missing.is_searched;
            let is_moved = is_searched
                && (is_first || has_changes)
                && self.relocate_log(id, first_candidate..first_generation);
            if is_moved || is_first || (is_searched && self.remove_if_deleted(id)) {
                changed.push(id);
            }
        }
        for id in first_candidate..first_generation {
            if self.logs[id].as_ref().is_some_and(|log| !generation_paths.contains(&log.path)) {
                self.remove_log(id);
            }
        }
        if is_due {
            // The relocations may have revealed a naming scheme, and its files may contain other missing logs.
            if self.register_by_scheme(&requests, ambiguous) {
                let missing_ids = self.missing_ids.clone();
                changed.extend(missing_ids.into_iter().filter(|&id| self.relocate_log(id, 0..0)));
            }
            let live_ids = std::mem::take(&mut self.search.restored_live_ids);
            self.check_generation_numbers(&live_ids);
            self.search.next_search =
                Some(Instant::now() + SEARCH_DELAY_FACTOR * started_at.elapsed());
        }
        changed.extend(self.deferred_ids.iter().filter(|_| is_due));
        changed
    }

    /// Adds the unknown files near the `unsearched` logs to `candidates`. Returns the `requested` generations,
    /// oldest first, and the files whose names leave open whether they are generations.
    fn list_candidates(
        &mut self,
        requested: &BTreeMap<PathBuf, Request>,
        unsearched: &[usize],
        candidates: &mut Vec<PathBuf>,
    ) -> (Vec<Generation>, Vec<Generation>) {
        let missing_logs = unsearched.iter().filter_map(|&id| self.logs[id].as_ref());
        let log_directories: BTreeSet<_> = missing_logs
            .flat_map(|log| [log.path.parent(), log.origin.parent()])
            .flatten()
            .collect();
        let mut neighbors = HashMap::new();
        for log_directory in log_directories
            .iter()
            .copied()
            .chain(requested.keys().filter_map(|origin| origin.parent()))
        {
            neighbors.entry(log_directory).or_insert_with(|| list_neighbors(log_directory));
        }
        // Each directory, with those that it is a neighbor of.
        let mut directories = BTreeMap::<_, Vec<_>>::new();
        for (&log_directory, adjacent) in &neighbors {
            for directory in adjacent {
                directories.entry(directory).or_default().push(log_directory);
            }
        }
        let mut generations = Vec::new();
        let mut ambiguous = Vec::new();
        for (directory, adjacent) in directories {
            let is_near_missing_log =
                adjacent.iter().any(|log_directory| log_directories.contains(log_directory));
            let find_request = |name: &str| {
                // A directory that has a file of the original name has its own rotated files.
                let is_own = requested.contains_key(&directory.join(name));
                let log_directories = if is_own || directory.join(name).exists() {
                    &[directory.as_path()]
                } else {
                    &adjacent[..]
                };
                log_directories
                    .iter()
                    .find_map(|log_directory| requested.get_key_value(&log_directory.join(name)))
            };
            let entries = directory.read_dir().into_iter().flatten().flatten();
            for path in entries
                .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file()))
                .map(|entry| entry.path())
            {
                let name = get_file_name(&path);
                if let Some((plain_name, _)) = parse_archive_name(name) {
                    let request = find_request(plain_name)
                        .or_else(|| list_names_before_suffix(plain_name).find_map(find_request))
                        .or_else(|| {
                            list_names_before_infix(plain_name).find_map(|name| find_request(&name))
                        });
                    if let Some((origin, _)) = request {
                        self.losses.record_archive(origin, directory);
                    }
                }
                let known_log = self.by_path.get(&path).and_then(|&id| self.logs[id].as_deref());
                // A container log that the spout's `path` has matched under its rotated name needs its
                // true origin, which orders it among the other generations.
                let needs_origin = |log: &Log| {
                    self.settings.container_log == Some(true)
                        && log.is_unread()
                        && log.path == log.origin
                };
                if known_log.is_some_and(|log| !needs_origin(log)) {
                    continue;
                }
                let (request, found) = match list_names_before_suffix(name).find_map(find_request) {
                    Some(request) => (Some(request), &mut generations),
                    None => (
                        list_names_before_infix(name).find_map(|name| find_request(&name)),
                        &mut ambiguous,
                    ),
                };
                if let Some((origin, request)) = request
                    && let Ok(modified) = path.metadata().map(|metadata| get_modified(&metadata))
                    && (modified >= request.since || request.since == FIRST_START)
                {
                    found.push(Generation { modified, path: path.clone(), origin: origin.clone() });
                }
                if is_near_missing_log && known_log.is_none() {
                    candidates.push(path);
                }
            }
        }
        generations.sort_unstable();
        (generations, ambiguous)
    }

    /// Creates temporary logs for the `candidates` that may contain a missing log.
    fn register_candidates(&mut self, missing_ids: &[usize], candidates: Vec<PathBuf>) {
        let iter_missing = || missing_ids.iter().filter_map(|&id| self.logs[id].as_ref());
        let since = iter_missing().map(|log| log.modified).min();
        let has_format_1 = iter_missing().any(|log| log.format_1_head.is_some());
        let inodes: HashSet<_> = iter_missing().map(|log| log.file.1).collect();
        for path in candidates {
            // A compressor may keep only the seconds of a time.
            let is_recent = |metadata: &std::fs::Metadata| {
                since.is_some_and(|since| metadata.ctime() >= since / 1_000_000_000)
            };
            let Some(metadata) = path.metadata().ok().filter(is_recent) else { continue };
            let mut log = Box::new(Log::new(path.clone(), self.pattern_hash));
            // Errors are ignored, since unrelated files may be unreadable.
            if !self.by_file.contains_key(&get_file_id(&metadata))
                && Content::open_growing(&path, &self.decode)
                    .and_then(|mut content| log.attach_file(&path, &mut content))
                    .is_ok()
                && (has_format_1
                    || inodes.contains(&metadata.ino())
                    || self
                        .find_similar(&log.fingerprint, usize::MAX)
                        .iter()
                        .any(|id| self.missing_ids.contains(id)))
            {
                self.insert_log(self.logs.len(), log);
            }
        }
    }

    /// Removes a log that has been missing for [`STABLE_TIME`], unless its descriptor has more to read.
    /// Returns whether the file has grown instead.
    fn remove_if_deleted(&mut self, id: usize) -> bool {
        let Some(log) = &mut self.logs[id] else { return false };
        let has_grown = log.refresh_missing_size();
        if log.missing.as_ref().is_some_and(|missing| missing.since.elapsed() >= STABLE_TIME)
            && (log.reader.is_none()
                || log.is_fully_read()
                || log.pattern_hash != self.pattern_hash)
            && let Some(log) = self.remove_log(id)
        {
            self.handle_removal(&log);
        }
        has_grown
    }
}
