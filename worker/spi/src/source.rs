//! The engine's interface to every kind of spout.

use std::task::{self, Poll};

use gale_tuple::Batch;

use crate::{Flow, Lag, Output, Result, Snapshot, Splits, SyncPoint, async_trait};

/// The event-time progress of one spout task.
#[derive(Clone, Copy, Debug)]
pub struct WatermarkStatus {
    /// Any further tuple with an earlier time is late. `i64::MIN` means that there is no watermark.
    pub watermark: i64,
    /// Whether the task has had no input for `idleAfter`, so that it must not delay other watermarks.
    pub idle: bool,
    /// The index of the split with the lowest watermark.
    pub slowest_split: Option<usize>,
}

impl WatermarkStatus {
    /// Returns the status of a task that is not idle.
    pub fn at(watermark: i64) -> Self {
        WatermarkStatus { watermark, idle: false, slowest_split: None }
    }
}

/// The times of a file, in microseconds since the Unix epoch.
#[derive(Clone, Copy, Debug)]
pub struct FileTimes {
    /// The time of its creation, if its file system records that.
    pub created: Option<i64>,
    /// The time of its last modification.
    pub modified: i64,
}

/// One task of a spout. The runtime drops it when its run ends, and recreates it from the last
/// checkpoint.
#[async_trait]
pub trait SourceOperator: Send {
    /// Emits the available tuples until [`Output::size`] reaches `budget`. An error ends the run.
    fn next(&mut self, out: &mut Output, budget: usize) -> Result<Flow>;

    /// Returns the number of this task's splits. With `eventTime`, it is called before each read.
    fn discover_splits(&mut self) -> Result<Splits> {
        Ok(Splits::All(1))
    }

    /// Returns the name that identifies `split` in the status and in checkpoints.
    fn get_split_name(&self, _split: usize) -> String {
        String::new()
    }

    /// Returns when `split` was written, if it is a file. That dates times that are ambiguous by themselves.
    fn get_split_times(&self, _split: usize) -> Option<FileTimes> {
        None
    }

    /// Reads one split as [`SourceOperator::next`] does. A split may end before the others.
    fn read_split(&mut self, _split: usize, out: &mut Output, budget: usize) -> Result<Flow> {
        self.next(out, budget)
    }

    /// Returns false if the last emitted tuples must not advance the watermark.
    fn is_in_order(&self) -> bool {
        true
    }

    /// Returns the task's watermark. Only the wrapper that assigns timestamps implements this.
    fn get_watermark_status(&self) -> WatermarkStatus {
        WatermarkStatus::at(i64::MIN)
    }

    /// Receives the lowest watermark of the task's alignment group at the last checkpoint, and
    /// whether all tasks of that group were idle.
    fn align_watermark(&mut self, _group: WatermarkStatus) {}

    /// Waits until more input may be available, by default for 10 ms. The future can be cancelled,
    /// and must then lose no input.
    async fn ready(&mut self) {
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    }

    /// Returns whether a child process is producing tuples, so that [`SourceOperator::ready`] waits
    /// for work and not for input.
    fn is_child_working(&self) -> bool {
        false
    }

    /// For a task in a shared host: emits the output that precedes `point`, and is ready when the host
    /// has reached it. It is polled before each snapshot.
    fn poll_sync(
        &mut self,
        _point: SyncPoint,
        _waker: &mut task::Context<'_>,
        _out: &mut Output,
    ) -> Poll<Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// Saves the read position as items. `epoch` numbers the checkpoints of this run.
    fn save(&mut self, epoch: u64, snapshot: &mut Snapshot);

    /// Confirms that the checkpoint `epoch` is committed, so earlier input is never read again.
    fn notify_committed(&mut self, _epoch: u64) {}

    /// Returns whether a client is waiting for the commit of input that was read since the last save.
    fn needs_checkpoint(&self) -> bool {
        false
    }

    /// Receives the rows that a `reply` bolt has sent to this task.
    fn accept_replies(&mut self, _replies: &Batch) {}

    /// Releases resources when the run ends cleanly. The runtime waits only briefly for this.
    async fn close(&mut self) {}

    /// Returns the amount of unread input. It is called each second, also while the spout is paused,
    /// and must not block.
    fn get_lag(&mut self) -> Option<Lag> {
        None
    }

    /// Returns the number of partitions that this task reads, if only one task can read a partition.
    fn count_partitions(&self) -> Option<usize> {
        None
    }

    /// Returns the completed and the total amount of this task's input, if that is finite.
    fn get_progress(&self) -> Option<(u64, u64)> {
        None
    }
}
