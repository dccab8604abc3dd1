//! Chooses the file that a missing log continues in, among those of the unread logs.

use super::log::Match;
use super::names::{get_file_name, may_derive_from};
use super::tracker::Tracker;
use crate::file::content::Content;

impl Tracker {
    /// Moves a missing log to the file of the unread log that matches best. Returns whether one matched.
    /// `unmatched` are the ids of temporary logs, whose files the spout's `path` does not match.
    pub fn relocate_log(&mut self, id: usize, unmatched: std::ops::Range<usize>) -> bool {
        let Some(log) = &self.logs[id] else { return false };
        let mut similar = if log.fingerprint.0.is_empty() {
            (0..self.logs.len()).collect()
        } else {
            self.find_similar(&log.fingerprint, usize::MAX)
        };
        let get_other = |other: usize| {
            self.logs[other].as_deref().filter(|other| other.is_unread() && other.missing.is_none())
        };
        similar.retain(|&other| get_other(other).is_some());
        // The log's own inode comes first, and then names that derive from its origin. A plain copy comes
        // before the gzip that is being made of it, and any copy before its successor. A file with the
        // log's name is likely in a directory that has moved.
        similar.sort_by_key(|&other| {
            get_other(other).map(|other| {
                (
                    other.file.1 != log.file.1,
                    !may_derive_from(get_file_name(&other.path), get_file_name(&log.origin)),
                    other.path.extension() == Some("gz".as_ref()),
                    other.path == log.origin,
                    other.path.file_name() != log.path.file_name(),
                    other.modified,
                )
            })
        });
        let is_truncated = log.missing.as_ref().is_some_and(|missing| missing.is_truncated);
        // A copy that is shorter than this lacks the lines that were written just before the truncation.
        let unread_size = log.get_size_if_unread().filter(|_| is_truncated);
        let mut best: Option<(Match, usize, Content)> = None;
        for (other_id, other) in
            similar.into_iter().filter_map(|other| Some((other, get_other(other)?)))
        {
            let Ok(mut content) = Content::open_growing(&other.path, &self.decode) else {
                continue;
            };
            let is_complete = content.is_sequential() || Some(content.size) >= unread_size;
            let best_match = best.as_ref().map(|(best_match, ..)| *best_match);
            match log.match_content(&mut content) {
                Ok(Match::Full) if is_complete => {
                    best = Some((Match::Full, other_id, content));
                    break;
                }
                Ok(Match::Full) if best_match != Some(Match::Full) => {
                    best = Some((Match::Full, other_id, content))
                }
                Ok(Match::Prefix) if is_truncated && other.file != log.file && best.is_none() => {
                    best = Some((Match::Prefix, other_id, content))
                }
                Ok(Match::Full | Match::Prefix | Match::Different) | Err(_) => {}
            }
        }
        let Some((_, other_id, mut content)) = best else { return false };
        let is_only_match = self
            .find_similar(&log.fingerprint, 3)
            .iter()
            .all(|other| [id, other_id].contains(other));
        let Some((mut log, other)) = self.remove_log(id).zip(self.remove_log(other_id)) else {
            return false;
        };
        let lost_from = log.offset.max(content.size);
        let is_attached = log.attach_file(&other.path, &mut content).is_ok();
        if let Some(size) = unread_size.filter(|&size| size > lost_from)
            && is_attached
            && !log.is_gzip
            && log.path != log.origin
            && log.pattern_hash == self.pattern_hash
            && may_derive_from(get_file_name(&log.path), get_file_name(&log.origin))
        {
            let cause = format!(
                "{} was truncated at {size} bytes, and its copy {} lacks the unread bytes from offset {lost_from} on",
                log.origin.display(),
                log.path.display()
            );
            // Among files with the same first lines, the copy may be that of another generation.
            if is_only_match {
                self.losses.report_loss(cause)
            } else {
                self.losses.warn_of_possible_loss(&cause)
            }
        }
        if is_attached && !unmatched.contains(&other_id) && other.origin == other.path {
            log.pattern_hash = other.pattern_hash;
            if log.origin.file_name() == other.path.file_name() {
                log.origin = other.origin;
            }
        } else if !is_attached {
            self.insert_log(other_id, other);
        }
        self.insert_log(id, log);
        is_attached
    }
}
