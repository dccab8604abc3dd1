//! The spout trait, and the values that a spout reports.

use std::time::Duration;

use crate::{Output, Result, Snapshot, async_trait};

/// The interval at which a spout that does not implement [`Spout::ready`] is polled.
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// The availability of further input after a call to [`Spout::next`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// More input is available now, so bolts continue to coalesce their results.
    More,
    /// No input is available until [`Spout::ready`] returns, so bolts flush their results.
    CaughtUp,
    /// No input is available, but the source may have unread records, so the spout is not idle.
    Waiting,
    /// The input has ended.
    Ended,
}

/// The number of splits that a task reads. A split, such as a partition, has its own event time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Splits {
    /// The splits have not been discovered yet.
    Unknown,
    /// More splits may be added, so the spout never ends.
    SoFar(usize),
    /// The spout ends when all of these splits have ended.
    All(usize),
}

/// The amount of input that a spout's task has not read, in the unit that its source can measure.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lag {
    /// The number of unread records.
    Records(u64),
    /// The number of unread bytes.
    Bytes(u64),
    /// The time between the oldest and the newest unread record.
    Seconds(f64),
}

/// One task of a spout. Gale drops it when its run ends, and recreates it from the last checkpoint.
///
/// ```
/// use gale_api::{Context, Flow, Output, Result, Snapshot, Spout};
///
/// struct Countdown(i64);
///
/// fn create(context: Context) -> Result<Countdown> {
///     Ok(Countdown(context.items().find_map(|item| item.get(0).as_int()).unwrap_or(10)))
/// }
///
/// impl Spout for Countdown {
///     fn next(&mut self, out: &mut Output, budget: usize) -> Result<Flow> {
///         while self.0 > 0 && out.size() < budget {
///             out.emit([self.0.into()]);
///             self.0 -= 1;
///         }
///         Ok(if self.0 > 0 { Flow::More } else { Flow::Ended })
///     }
///
///     fn save(&mut self, _: u64, snapshot: &mut Snapshot) {
///         snapshot.item(|item| item.value(self.0));
///     }
/// }
/// ```
#[async_trait]
pub trait Spout: Send {
    /// Emits the available tuples until [`Output::size`] reaches `budget`. An error ends the run.
    fn next(&mut self, out: &mut Output, budget: usize) -> Result<Flow>;

    /// Saves the read position as items. `epoch` numbers the checkpoints of this run.
    fn save(&mut self, epoch: u64, snapshot: &mut Snapshot);

    /// Waits until more input may be available, by default for 10 ms. The future can be cancelled,
    /// and must then lose no input.
    async fn ready(&mut self) {
        tokio::time::sleep(POLL_INTERVAL).await;
    }

    /// Confirms that the checkpoint `epoch` is committed, so earlier input is never read again.
    fn committed(&mut self, _epoch: u64) {}

    /// Releases resources when the run ends cleanly. Gale waits only briefly for this.
    async fn close(&mut self) {}

    /// Returns the amount of unread input. Gale calls this each second, and it must not block.
    fn lag(&mut self) -> Option<Lag> {
        None
    }

    /// Returns the completed and the total amount of this task's input, if that is finite.
    fn progress(&self) -> Option<(u64, u64)> {
        None
    }

    /// Returns the number of this task's splits. With `eventTime`, Gale calls this before each read.
    fn splits(&mut self) -> Result<Splits> {
        Ok(Splits::All(1))
    }

    /// Returns the name that identifies `split` in the status and in checkpoints.
    fn split_name(&self, _split: usize) -> String {
        String::new()
    }

    /// Reads one split as [`Spout::next`] does. A split may end before the others.
    fn next_of(&mut self, _split: usize, out: &mut Output, budget: usize) -> Result<Flow> {
        self.next(out, budget)
    }
}
