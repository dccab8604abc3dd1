//! The worker's task of a `java` spout. It has no state, since the spout replays what is not acked.

use std::task::{self, Poll, Waker, ready};

use anyhow::Result;
use gale_spi::{Flow, Output, Snapshot, SourceOperator, SyncPoint, async_trait};

use super::frame;
use super::link::TaskLink;

pub(super) struct JavaSpout(pub TaskLink);

#[async_trait]
impl SourceOperator for JavaSpout {
    fn next(&mut self, out: &mut Output, budget: usize) -> Result<Flow> {
        let mut waker = task::Context::from_waker(Waker::noop());
        while self.0.poll_frame(&mut waker, out)?.is_ready() {
            if out.size() >= budget {
                return Ok(Flow::More);
            }
        }
        Ok(Flow::CaughtUp)
    }

    async fn ready(&mut self) {
        self.0.wait_for_event().await;
    }

    fn poll_sync(
        &mut self,
        point: SyncPoint,
        waker: &mut task::Context<'_>,
        out: &mut Output,
    ) -> Poll<Result<()>> {
        while !self.0.request_sync(point) {
            ready!(self.0.poll_frame(waker, out))?;
        }
        Poll::Ready(Ok(()))
    }

    fn save(&mut self, _epoch: u64, _snapshot: &mut Snapshot) {
        self.0.complete_snapshot();
    }

    fn notify_committed(&mut self, epoch: u64) {
        self.0.send_row(frame::COMMITTED, &[(epoch as i64).into()]);
    }

    fn needs_checkpoint(&self) -> bool {
        self.0.needs_checkpoint
    }
}
