//! Converts the change events that a spout decodes to an updating stream, for `decode.changelog`.
//!
//! The planner gives the spout the settings that decode an event, so this works with every spout and
//! format. A decoded row has the event's fields and then the spout's metadata. The row of a Kafka
//! tombstone has null fields, the metadata, and then the message's key and timestamp.

mod columns;
mod converter;
#[cfg(test)]
mod tests;

use anyhow::Result;
use gale_spi::{
    FileTimes, Flow, Lag, Output, Snapshot, SourceOperator, Splits, TaskContext, async_trait,
};
use gale_tuple::Batch;

use self::converter::EventConverter;

/// Returns `spout`, wrapped if its component has `decode.changelog`.
pub(crate) fn with_changelog(
    context: TaskContext<'_>,
    spout: Box<dyn SourceOperator>,
) -> Box<dyn SourceOperator> {
    match EventConverter::new(&context.plan.graph, context.component()) {
        Some(converter) => Box::new(ChangelogSource { inner: spout, converter }),
        None => spout,
    }
}

struct ChangelogSource {
    inner: Box<dyn SourceOperator>,
    converter: EventConverter,
}

#[async_trait]
impl SourceOperator for ChangelogSource {
    fn next(&mut self, out: &mut Output, budget: usize) -> Result<Flow> {
        let flow = self.inner.next(out, budget)?;
        self.converter.convert_output(out).map(|()| flow)
    }

    fn read_split(&mut self, split: usize, out: &mut Output, budget: usize) -> Result<Flow> {
        let flow = self.inner.read_split(split, out, budget)?;
        self.converter.convert_output(out).map(|()| flow)
    }

    fn discover_splits(&mut self) -> Result<Splits> {
        self.inner.discover_splits()
    }

    fn get_split_name(&self, split: usize) -> String {
        self.inner.get_split_name(split)
    }

    fn get_split_times(&self, split: usize) -> Option<FileTimes> {
        self.inner.get_split_times(split)
    }

    fn is_in_order(&self) -> bool {
        self.inner.is_in_order()
    }

    async fn ready(&mut self) {
        self.inner.ready().await;
    }

    fn save(&mut self, epoch: u64, snapshot: &mut Snapshot) {
        self.inner.save(epoch, snapshot);
    }

    fn notify_committed(&mut self, epoch: u64) {
        self.inner.notify_committed(epoch);
    }

    fn needs_checkpoint(&self) -> bool {
        self.inner.needs_checkpoint()
    }

    fn accept_replies(&mut self, replies: &Batch) {
        self.inner.accept_replies(replies);
    }

    async fn close(&mut self) {
        self.inner.close().await;
    }

    fn get_lag(&mut self) -> Option<Lag> {
        self.inner.get_lag()
    }

    fn count_partitions(&self) -> Option<usize> {
        self.inner.count_partitions()
    }

    fn get_progress(&self) -> Option<(u64, u64)> {
        self.inner.get_progress()
    }
}
