//! Joins a container log's record that a rotation has split over two files.
//!
//! A container runtime writes to one file at a time, so a file is complete once its successor has a line.
//! The successor is not read before its predecessors have been. The predecessor's last lines that are in no
//! finished record then become the successor's [`Log::carried_lines`], which checkpoints include.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context as _, Result};
use gale_spi::{Flow, Output};

use super::log::Log;
use super::names::{get_file_name, list_names_before_suffix};
use super::tracker::Tracker;
use crate::file::content::{Content, get_file_id};
use crate::file::joiner::Joiner;
use crate::file::lines::LineReader;

/// A file's last bytes of this length show whether it ends within a message, whose parts have 16 KiB.
const PARTIAL_SEARCH_SIZE: u64 = 128 << 10;

/// Returns the time of the CRI line that `head` starts with, in nanoseconds.
pub(super) fn parse_first_time(head: &[u8]) -> Option<i64> {
    let end = head.iter().take(40).position(|&byte| byte == b' ')?;
    let time: jiff::Timestamp = str::from_utf8(&head[..end]).ok()?.parse().ok()?;
    time.as_nanosecond().try_into().ok()
}

/// Returns whether `log` only awaits its removal, as does a copy that was deleted while the spout was stopped.
fn is_discarded(log: &Log) -> bool {
    log.missing.as_ref().is_some_and(|missing| missing.is_searched)
        && log.reader.is_none()
        && log.get_size_if_unread().is_none()
}

impl Tracker {
    /// Passes the unfinished messages of the file `predecessor`, which is not read, to the unread log at
    /// `origin`. Their last parts would otherwise be taken for whole messages.
    pub fn prepend_partial_lines(&mut self, predecessor: &Path, origin: &Path) {
        // Errors are ignored, since the spout's `path` does not match the file.
        let read_lines = |size| self.read_partial_lines(predecessor, size).unwrap_or_default();
        if read_lines(PARTIAL_SEARCH_SIZE).is_empty() {
            return;
        }
        let lines = read_lines(u64::MAX);
        let log = self.by_path.get(origin).and_then(|&id| self.logs[id].as_mut());
        if let Some(log) = log.filter(|log| log.is_unread() && !log.is_unidentified()) {
            log.carried_lines = lines.into();
        }
    }

    /// Returns the lines of the messages that are unfinished in the last `size` bytes of `path`.
    fn read_partial_lines(&self, path: &Path, size: u64) -> Result<Vec<u8>> {
        let content = Content::open_growing(path, &self.decode)?;
        let start = if content.is_sequential() { 0 } else { content.size.saturating_sub(size) };
        let mut joiner = Joiner::new(&self.settings)?.context("`containerLog` is not set")?;
        LineReader::new(content).read_lines(start..u64::MAX, |line, _, offset| {
            joiner.push_line(line, offset);
            true
        })?;
        Ok(joiner.take_pending().into_iter().flat_map(|record| record.partial_lines).collect())
    }

    fn iter_origins_with_prefix(&self, prefix: &Path) -> impl Iterator<Item = &(OsString, usize)> {
        let start = (prefix.as_os_str().to_owned(), 0);
        self.by_origin.range(start..).take_while(|(origin, _)| {
            origin.as_encoded_bytes().starts_with(prefix.as_os_str().as_encoded_bytes())
        })
    }

    /// Returns the logs that have been written at the same path as `log`, oldest first.
    fn list_generations(&self, log: &Log) -> Vec<usize> {
        // A rotated file that the spout's `path` matches has its rotated name as its origin.
        let live_path = list_names_before_suffix(get_file_name(&log.origin))
            .map(|name| log.origin.with_file_name(name))
            .find(|path| {
                self.iter_origins_with_prefix(path).next().is_some_and(|(origin, _)| origin == path)
            })
            .unwrap_or_else(|| log.origin.clone());
        let is_generation = |other: &Log| {
            other.origin == live_path
                || (other.origin.parent() == live_path.parent()
                    && list_names_before_suffix(get_file_name(&other.origin))
                        .any(|name| name == get_file_name(&live_path)))
        };
        let mut generations = Vec::new();
        for &(_, id) in self.iter_origins_with_prefix(&live_path) {
            if let Some(other) = self.logs[id].as_deref()
                && other.pattern_hash == self.pattern_hash
                && !other.is_possible_copy()
                && !is_discarded(other)
                && !other.is_unidentified()
                && is_generation(other)
            {
                let is_live = other.path == live_path && other.missing.is_none();
                // The kubelet's gzip does not preserve the mtime, so the first line's time is preferred.
                let time = other.first_line_time.unwrap_or(other.modified);
                generations.push((is_live, time, other.modified, id));
            }
        }
        generations.sort_unstable();
        generations.into_iter().map(|(.., id)| id).collect()
    }

    /// Reads the log `id`, or a predecessor that must be read before it.
    pub fn read_container_log(
        &mut self,
        id: usize,
        out: &mut Output,
        budget: usize,
    ) -> Result<Flow> {
        let Some(log) = self.logs[id].as_deref().filter(|log| !log.is_fully_read()) else {
            return self.read_single_log(id, None, out, budget);
        };
        let generations = self.list_generations(log);
        let Some(index) = generations.iter().position(|&other| other == id) else {
            return self.read_single_log(id, None, out, budget);
        };
        // A pending search may find another generation in between.
        if generations.len() > 1 && self.search.is_requested(&log.origin) {
            self.blocked_ids.insert(id);
            return Ok(Flow::Waiting);
        }
        if log.is_unread() && index > 0 {
            self.refresh_log(generations[index - 1]);
            if let Some(pending) =
                generations[..index].iter().position(|&other| self.is_pending(other))
            {
                let flow = self.read_generation(&generations[pending..], out, budget)?;
                if flow == Flow::More || !self.is_pending(generations[pending]) {
                    return Ok(Flow::More);
                }
                self.blocked_ids.insert(id);
                return Ok(Flow::Waiting);
            }
        }
        self.read_generation(&generations[index..], out, budget)
    }

    /// Returns whether the log `id` has lines to read, or may have once it is found.
    fn is_pending(&self, id: usize) -> bool {
        self.logs[id].as_ref().is_some_and(|log| match &log.missing {
            Some(missing) if log.reader.is_none() => !missing.is_searched,
            _ => !log.is_fully_read(),
        })
    }

    /// Reads the first of `generations`.
    fn read_generation(
        &mut self,
        generations: &[usize],
        out: &mut Output,
        budget: usize,
    ) -> Result<Flow> {
        let is_unread = |&id: &usize| self.logs[id].as_ref().is_some_and(|log| log.is_unread());
        let successor_id = generations.get(1).copied().filter(is_unread);
        if successor_id.is_some() {
            self.refresh_log(generations[0]);
        }
        self.read_single_log(generations[0], successor_id, out, budget)
    }

    /// Updates a log's size, since its last write may have come after the poll that found its successor.
    fn refresh_log(&mut self, id: usize) {
        let Some(log) = &mut self.logs[id] else { return };
        if log.missing.is_some() {
            log.refresh_missing_size();
        } else if !log
            .path
            .metadata()
            .is_ok_and(|metadata| (get_file_id(&metadata), metadata.len()) == (log.file, log.size))
        {
            self.check_log(id, &HashMap::new());
            self.schedule_log(id);
        }
    }
}
