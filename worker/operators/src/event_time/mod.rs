//! Assigns timestamps to the tuples of any spout, and generates its watermark.
//!
//! With `eventTime`, the timestamp comes from the record. Otherwise it is the system time at ingestion.
//! The watermark is a lower bound on the timestamps of all further tuples that are not late.

mod drift;
mod progress;
mod replay;
mod splits;
mod timestamps;

use std::time::Duration;

use anyhow::Result;
use gale_spi::{
    Flow, Instance, Instant, Lag, Output, Snapshot, SourceOperator, TaskContext, WatermarkStatus,
    async_trait,
};
use gale_tuple::time::now;
use gale_tuple::{Batch, Tuple};

pub use self::replay::create_replay_decoder;
use self::splits::SplitScheduler;

/// Calls `create`, and wraps the result if it is a spout whose tuples need timestamps, or whose
/// records are change events.
pub fn with_timestamps(
    context: TaskContext<'_>,
    create: impl FnOnce(TaskContext<'_>) -> Result<Instance>,
) -> Result<Instance> {
    // Only the items of this wrapper have a timestamp.
    let (progress_items, source_items): (Vec<_>, Vec<_>) =
        context.saved_items.iter().cloned().partition(|item| Tuple::new(item).time().is_some());
    let inner = match create(TaskContext { saved_items: &source_items, ..context })? {
        Instance::Spout(inner) => crate::source::with_changelog(context, inner),
        bolt => return Ok(bolt),
    };
    let watermark_step = context.plan.graph.get_watermark_step(context.component_index);
    let time = match (&context.component().event_time, watermark_step) {
        (Some(settings), _) => {
            let is_unbounded = inner.get_progress().is_none();
            TimeSource::Event(Box::new(SplitScheduler::new(
                TaskContext { saved_items: &progress_items, ..context },
                settings,
                watermark_step,
                is_unbounded,
            )?))
        }
        (None, Some(watermark_step)) => {
            TimeSource::Ingestion { watermark_step, watermark: i64::MIN }
        }
        (None, None) => return Ok(Instance::Spout(inner)),
    };
    Ok(Instance::Spout(Box::new(TimestampedSource { inner, time })))
}

struct TimestampedSource {
    inner: Box<dyn SourceOperator>,
    time: TimeSource,
}

enum TimeSource {
    Ingestion { watermark_step: i64, watermark: i64 },
    Event(Box<SplitScheduler>),
}

/// The watermark moves in steps of `watermark_step`, since no window or timer fires between them.
fn round_down(time: i64, watermark_step: i64) -> i64 {
    time.saturating_sub(time.rem_euclid(watermark_step))
}

#[async_trait]
impl SourceOperator for TimestampedSource {
    fn next(&mut self, out: &mut Output, budget: usize) -> Result<Flow> {
        match &mut self.time {
            TimeSource::Event(scheduler) => scheduler.read(&mut *self.inner, out, budget),
            TimeSource::Ingestion { watermark_step, watermark } => {
                let time = now().max(*watermark);
                out.set_time(Some(time));
                *watermark = round_down(time, *watermark_step);
                self.inner.next(out, budget)
            }
        }
    }

    /// This future is often cancelled and recreated, so its deadline must not depend on its start.
    async fn ready(&mut self) {
        let (deadline, is_paused) = match &self.time {
            TimeSource::Event(scheduler) => (scheduler.next_read_deadline, scheduler.is_paused()),
            TimeSource::Ingestion { watermark_step, watermark } => {
                let remaining = watermark.saturating_add(*watermark_step).saturating_sub(now());
                (
                    Some(Instant::now() + Duration::from_micros(remaining.max(0).unsigned_abs())),
                    false,
                )
            }
        };
        tokio::select! {
            biased;
            () = self.inner.ready(), if !is_paused => {}
            () = gale_spi::sleep_until(deadline) => {}
        }
    }

    fn get_watermark_status(&self) -> WatermarkStatus {
        match &self.time {
            TimeSource::Event(scheduler) => scheduler.get_status(),
            TimeSource::Ingestion { watermark, .. } => WatermarkStatus::at(*watermark),
        }
    }

    fn align_watermark(&mut self, group: WatermarkStatus) {
        if let TimeSource::Event(scheduler) = &mut self.time {
            scheduler.align(group);
        }
    }

    fn poll_sync(
        &mut self,
        point: gale_spi::SyncPoint,
        waker: &mut std::task::Context<'_>,
        out: &mut Output,
    ) -> std::task::Poll<Result<()>> {
        self.inner.poll_sync(point, waker, out)
    }

    fn save(&mut self, epoch: u64, snapshot: &mut Snapshot) {
        self.inner.save(epoch, snapshot);
        if let TimeSource::Event(scheduler) = &mut self.time {
            scheduler.save(&*self.inner, snapshot);
        }
    }

    fn get_split_name(&self, split: usize) -> String {
        self.inner.get_split_name(split)
    }

    fn notify_committed(&mut self, epoch: u64) {
        self.inner.notify_committed(epoch);
    }

    fn is_child_working(&self) -> bool {
        self.inner.is_child_working()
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
