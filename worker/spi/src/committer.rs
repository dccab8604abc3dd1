//! The second phase of a sink's two-phase commit.

use std::time::Duration;

use gale_tuple::Batch;

use crate::{Result, async_trait};

/// A sink deletes the commit marker of an earlier run when that has not changed for this long.
pub const MARKER_RETENTION: Duration = Duration::from_secs(7 * 24 * 3600);

/// The permanent id of a [`PendingBatch`]. The batches of one origin are committed in id order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PendingBatchId {
    /// The token of the run that staged the batch.
    pub run: u64,
    /// The number of the batch, from 1 in each run and origin.
    pub sequence: u64,
    /// The index of the task that staged the batch. After a rebalance, another task may commit it.
    pub origin: u32,
}

impl PendingBatchId {
    /// Returns whether the id is from a checkpoint of format 1, in which tokens are small counters and
    /// each origin has one commit marker for all runs.
    pub fn is_format_1(&self) -> bool {
        self.run < 1 << 40
    }
}

/// The rows that a sink's operator has staged for one commit.
#[derive(Clone, Debug)]
pub struct PendingBatch {
    /// The id of the batch.
    pub id: PendingBatchId,
    /// The rows, in the order in which they were staged.
    pub rows: Batch,
}

/// A row that the destination has rejected permanently.
#[derive(Clone, Debug, PartialEq)]
pub struct RejectedRow {
    /// The destination's error message.
    pub reason: String,
    /// The text of the field `tuple` on the `errors` stream.
    pub display_text: String,
    /// The encoded staged row, if a replay of it can succeed.
    pub row: Option<Vec<u8>>,
}

/// Writes a sink's output to an external system.
///
/// To write each batch once, a destination keeps a *commit marker* for each run and origin, with the
/// sequence of the last batch. Runs never share a marker, so a restored or cloned state is never
/// mistaken for the state that it was copied from.
#[async_trait]
pub trait SinkCommitter: Send {
    /// Returns the destination without credentials, if its commit markers can show data loss.
    /// Acknowledgements are valid only for the target that returned them.
    fn describe_target(&self) -> Option<String> {
        None
    }

    /// Connects to the destination, so that an error shows before there is any output.
    async fn connect(&mut self) -> Result<()> {
        Ok(())
    }

    /// Fails with [`crate::DataLoss`] if the commit markers lack one of the `acknowledged` batches.
    async fn verify_markers(&mut self, _acknowledged: &[PendingBatchId]) -> Result<()> {
        Ok(())
    }

    /// Shows a batch that is released, and waits behind the one that is committed next. A destination
    /// whose writes have a high fixed cost may write them together. `commit` is still called for each.
    fn preview_batch(&mut self, _batch: &PendingBatch) {}

    /// Writes `batch`, which can be passed again after an error or a crash, even to two workers at once.
    /// It must take effect once, and return the same rejections each time. The same transaction makes
    /// the check of [`SinkCommitter::verify_markers`]. All other errors are retried indefinitely.
    async fn commit(
        &mut self,
        batch: &PendingBatch,
        acknowledged: &[PendingBatchId],
    ) -> Result<Vec<RejectedRow>>;

    /// Deletes the commit markers of earlier runs that are older than [`MARKER_RETENTION`]. It is
    /// called once in a run, when all batches of earlier runs are committed.
    async fn prune_markers(&mut self) -> Result<()> {
        Ok(())
    }
}

/// Write-once values, stored with the topology's state.
#[async_trait]
pub trait Registers: std::fmt::Debug + Send + Sync {
    /// Returns the first value that any task has proposed for `name`.
    async fn get_or_insert(&self, name: &str, proposal: &str) -> Result<String>;
}
