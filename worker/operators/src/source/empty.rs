use gale_spi::{Flow, Output, Result, Snapshot, SourceOperator};

/// A task of a spout that has no input for it, because one other task reads all of it in order.
pub struct EmptySpout;

impl SourceOperator for EmptySpout {
    fn next(&mut self, _: &mut Output, _: usize) -> Result<Flow> {
        Ok(Flow::Ended)
    }

    fn save(&mut self, _: u64, _: &mut Snapshot) {}

    fn get_progress(&self) -> Option<(u64, u64)> {
        Some((0, 0))
    }
}
