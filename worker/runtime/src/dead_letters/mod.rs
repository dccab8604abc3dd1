//! Dead letters: the bad tuples on an `errors` stream that has no subscriber.
//!
//! Each is [encoded](encoding) as one line, and reaches the store through an outbox, like the output
//! of a sink. The coordinator enforces their [`quota`], and can [`replay`] them.

pub(crate) mod encoding;
mod quota;
mod replay;

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use gale_checkpoint::store::write_once;
use gale_checkpoint::{Store, dead_letters};
use gale_spi::{PendingBatch, PendingBatchId, RejectedRow, SinkCommitter};

pub(crate) use self::quota::{DeadLetterQuota, compute_budget};
pub use self::replay::ReplayCounts;
pub(crate) use self::replay::{ReplayCoordinator, is_replay_pending};

/// The committer that writes each batch of dead letters to a file in the store.
pub(crate) struct DeadLetterWriter {
    pub store: Arc<dyn Store>,
    pub lineage: String,
}

#[async_trait]
impl SinkCommitter for DeadLetterWriter {
    /// A savepoint uses the acknowledgements to determine which files its checkpoint covers.
    fn describe_target(&self) -> Option<String> {
        Some("store".into())
    }

    async fn commit(
        &mut self,
        batch: &PendingBatch,
        _: &[PendingBatchId],
    ) -> Result<Vec<RejectedRow>> {
        let mut lines = Vec::new();
        for row in batch.rows.iter() {
            encoding::write_line(row, &mut lines);
        }
        let id = batch.id;
        let path = dead_letters::format_dead_letter_path(
            &self.lineage,
            id.run,
            id.sequence,
            id.origin,
            batch.rows.len(),
        );
        write_once(&*self.store, &path, lines.into()).await?;
        Ok(Vec::new())
    }
}
