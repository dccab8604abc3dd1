//! Bounds the number of logs that have an open reader.

use std::collections::VecDeque;

use super::log::Log;

/// Plain files stay open, so that they can be read to the end after a deletion or a move.
const MAX_OPEN_FILES: usize = 128;
/// A partially decompressed file holds memory, but no descriptor.
const MAX_GZIP_READERS: usize = 1024;

/// The ids of the logs that may have a reader, oldest reader first.
#[derive(Default)]
pub(super) struct OpenReaders {
    plain_ids: VecDeque<usize>,
    gzip_ids: VecDeque<usize>,
}

/// Returns the eviction rank of a log's reader, where the lowest is closed first. A deleted file can be
/// read only through its descriptor, so it is closed last.
fn rank_reader(log: &Log) -> (bool, bool) {
    (log.missing.is_some(), log.get_size_if_unread().is_some())
}

fn remove_closed(ids: &mut VecDeque<usize>, logs: &[Option<Box<Log>>]) {
    ids.retain(|&id| logs[id].as_ref().is_some_and(|log| log.reader.is_some()));
}

impl OpenReaders {
    /// Returns whether the plain file of `log` can be opened without closing one that is as important.
    pub fn has_capacity_for(&mut self, log: &Log, logs: &[Option<Box<Log>>]) -> bool {
        remove_closed(&mut self.plain_ids, logs);
        let mut open_logs = self.plain_ids.iter().filter_map(|&id| logs[id].as_deref());
        self.plain_ids.len() < MAX_OPEN_FILES
            || open_logs.any(|other| rank_reader(other) < rank_reader(log))
    }

    /// Registers the new reader of the log `id`, and closes another if the limit is exceeded.
    pub fn register_reader(&mut self, id: usize, logs: &mut [Option<Box<Log>>]) {
        let Some(reader) = logs[id].as_ref().and_then(|log| log.reader.as_ref()) else { return };
        let (ids, limit) = if reader.lines.content.is_sequential() {
            (&mut self.gzip_ids, MAX_GZIP_READERS)
        } else {
            (&mut self.plain_ids, MAX_OPEN_FILES)
        };
        ids.retain(|&other| other != id);
        remove_closed(ids, logs);
        if ids.len() >= limit
            && let Some(index) =
                (0..ids.len()).min_by_key(|&index| logs[ids[index]].as_deref().map(rank_reader))
            && let Some(evicted_id) = ids.remove(index)
            && let Some(log) = &mut logs[evicted_id]
        {
            log.reader = None;
        }
        ids.push_back(id);
    }
}
