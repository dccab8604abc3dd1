//! The watermarks that the spout tasks of one worker share between checkpoints.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;

/// The watermark of each spout task of this worker that has unread input, by component and task index.
#[derive(Clone, Debug, Default)]
pub struct LocalWatermarks(Arc<Mutex<BTreeMap<(usize, usize), i64>>>);

impl LocalWatermarks {
    /// Records the watermark of `task`, or with `None` that it has nothing to read.
    pub fn publish(&self, task: (usize, usize), watermark: Option<i64>) {
        match watermark {
            Some(watermark) => self.0.lock().insert(task, watermark),
            None => self.0.lock().remove(&task),
        };
    }

    /// Returns the lowest watermark among the tasks of `spouts`, or `i64::MAX` if none has unread input.
    pub fn find_lowest(&self, spouts: &BTreeSet<usize>) -> i64 {
        let watermarks = self.0.lock();
        let aligned = watermarks.iter().filter(|((spout, _), _)| spouts.contains(spout));
        aligned.map(|(_, &watermark)| watermark).min().unwrap_or(i64::MAX)
    }
}
