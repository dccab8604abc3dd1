//! Runs a user's [`Spout`].

use anyhow::Result;
use gale_api::Spout;
use gale_spi::{Flow, Lag, Output, Snapshot, SourceOperator, Splits, async_trait};

/// Returns the source operator that runs `spout`.
pub fn adapt_spout<S: Spout + 'static>(spout: S) -> Box<dyn SourceOperator> {
    Box::new(SpoutOperator(spout))
}

struct SpoutOperator<S>(S);

#[async_trait]
impl<S: Spout> SourceOperator for SpoutOperator<S> {
    fn next(&mut self, out: &mut Output, budget: usize) -> Result<Flow> {
        self.0.next(out, budget)
    }

    fn discover_splits(&mut self) -> Result<Splits> {
        self.0.splits()
    }

    fn get_split_name(&self, split: usize) -> String {
        self.0.split_name(split)
    }

    fn read_split(&mut self, split: usize, out: &mut Output, budget: usize) -> Result<Flow> {
        self.0.next_of(split, out, budget)
    }

    async fn ready(&mut self) {
        self.0.ready().await;
    }

    fn save(&mut self, epoch: u64, snapshot: &mut Snapshot) {
        self.0.save(epoch, snapshot);
    }

    fn notify_committed(&mut self, epoch: u64) {
        self.0.committed(epoch);
    }

    async fn close(&mut self) {
        self.0.close().await;
    }

    fn get_lag(&mut self) -> Option<Lag> {
        self.0.lag()
    }

    fn get_progress(&self) -> Option<(u64, u64)> {
        self.0.progress()
    }
}
