//! Runs a user's [`Sink`] behind the outbox, as the built-in sinks run.

use std::panic::AssertUnwindSafe;

use anyhow::{Context as _, Result, anyhow};
use futures::FutureExt;
use gale_api::{Rejection, Sink, SinkBatch};
use gale_spi::{
    BadTuple, Input, Instance, Operator, Output, PendingBatch, PendingBatchId, RejectedRow,
    SinkCommitter, TaskContext, async_trait,
};
use gale_tuple::Tuple;

/// Returns the operator that stages the input of `sink`, and the committer that calls it.
pub fn adapt_sink<S: Sink + 'static>(context: TaskContext<'_>, sink: S) -> Instance {
    let marker_prefix = format!("{}:{}", context.run.lineage, context.component().name);
    Instance::Sink(Box::new(RowStager), Box::new(CustomCommitter { sink, marker_prefix }))
}

/// Stages each tuple as one map, which is the stored form that [`SinkBatch`] reads.
struct RowStager;

impl Operator for RowStager {
    fn execute(
        &mut self,
        input: Input<'_>,
        tuple: Tuple<'_>,
        out: &mut Output,
    ) -> Result<(), BadTuple> {
        out.rows().row(|row| row.object(input.fields, tuple));
        Ok(())
    }
}

struct CustomCommitter<S> {
    sink: S,
    marker_prefix: String,
}

#[async_trait]
impl<S: Sink> SinkCommitter for CustomCommitter<S> {
    async fn commit(
        &mut self,
        batch: &PendingBatch,
        _: &[PendingBatchId],
    ) -> Result<Vec<RejectedRow>> {
        let PendingBatchId { run, sequence, origin } = batch.id;
        let marker = format!("{}:{run}:{origin}", self.marker_prefix);
        let commit = self.sink.commit(SinkBatch::new(&marker, sequence, &batch.rows));
        let outcome = AssertUnwindSafe(commit).catch_unwind().await;
        let rejections = outcome.map_err(|panic| anyhow!(BadTuple::from_panic(panic).0))??;
        if rejections.is_empty() {
            return Ok(Vec::new());
        }
        let rows: Vec<_> = batch.rows.iter().collect();
        let convert = |Rejection { row_index, reason }| {
            let row = rows.get(row_index).with_context(|| {
                format!("the sink rejected row {row_index} of a batch with {} rows", rows.len())
            })?;
            let display_text = serde_json::to_string(&row.get(0))?;
            Ok(RejectedRow { reason, display_text, row: Some(row.encoded().to_vec()) })
        };
        rejections.into_iter().map(convert).collect()
    }
}
