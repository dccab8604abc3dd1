//! A sink's output, from when it is staged until it is published. It performs no I/O.
//!
//! Rows pass through three queues, in order:
//!
//! ```text
//! stage_rows ─▶ staged ──barrier──▶ sealed ──commit──▶ released ──published──▶ (removed)
//! ```
//!
//! With `immediate` delivery, staged rows are also sealed and released whenever the committer is idle,
//! and [`Outbox::min_batch_interval`] has passed.
//! [`CommitState`] tracks the checkpoint that the sealed batches wait for.
//!
//! # Invariants
//!
//! 1. Batches are released in the order of their ids, and published in the order of their release.
//! 2. Every checkpoint contains all batches that are sealed or released at its barrier.
//! 3. With `exactlyOnce` delivery, a batch is released only after a checkpoint that contains it is
//!    committed.
//! 4. If any task of the sink has inherited batches, no task releases a batch of its own before the
//!    run's first commit. A task with inherited batches is [full](Outbox::is_full), so that commit
//!    proves that all of them are published. This preserves the order of each key across a rescale.
//! 5. An outbox is full only while a publish or a commit is outstanding, so it never blocks the
//!    barrier that it needs in order to drain.
//!
//! The limit on its size follows the duration of each publish, so that it drains in about a second.

#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use gale_spi::{Instant, PendingBatch, PendingBatchId, RequestSizeLimit};
use gale_topology::spec::{Delivery, Kind};
use gale_tuple::Batch;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::throughput::InputRatio;
use crate::ids::{Epoch, FencingToken};

/// The maximum number of staged bytes at which a task requests a checkpoint.
const MAX_BATCH_LIMIT: usize = 4 << 20;
/// The minimum for a built-in sink. Those write in bulk, so a slow publish is more likely an outage.
const MIN_BUILT_IN_BATCH_LIMIT: usize = 1 << 20;
/// A task stops consuming input when this many batches of the limit's size are unpublished.
const MAX_BATCH_COUNT: usize = 4;
/// The number of unpublished bytes up to which a task goes on in order to reach a handover's barrier.
const MAX_HANDOVER_SIZE: usize = 2 * MAX_BATCH_COUNT * MAX_BATCH_LIMIT;

/// Each batch of a `file` sink is a file, so small ones are at least this far apart.
const MIN_FILE_INTERVAL: Duration = Duration::from_millis(250);

/// Returns the [`Outbox::min_batch_interval`] of a `sink`.
pub(super) fn get_min_batch_interval(sink: Option<&Kind>) -> Option<Duration> {
    matches!(sink, Some(Kind::FileSink(_))).then_some(MIN_FILE_INTERVAL)
}

/// Returns the limit on the batches of a `sink`, or on those of the dead letters for `None`.
pub(super) fn create_batch_limit(sink: Option<&Kind>) -> RequestSizeLimit {
    let (initial_limit, min_limit) = match sink {
        // User code, or a user's endpoint, can take any time for a row.
        Some(Kind::CustomSink(_) | Kind::HttpSink(_)) => (1, 1),
        Some(_) => (MAX_BATCH_LIMIT, MIN_BUILT_IN_BATCH_LIMIT),
        None => (MAX_BATCH_LIMIT, MAX_BATCH_LIMIT),
    };
    RequestSizeLimit::new(initial_limit, min_limit..=MAX_BATCH_LIMIT)
}

/// The position of an outbox in the checkpoint protocol.
///
/// ```text
/// Recovering ──barrier──▶ AwaitingFirstCommit ──commit──▶ Idle ──barrier──▶ AwaitingCommit
///                                                          ▲──────commit───────┘
/// ```
///
/// An outbox starts in `Idle` unless the sink has inherited batches. A barrier in one of the awaiting
/// states replaces the epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum CommitState {
    /// Some task of the sink has inherited batches, and no barrier has passed.
    Recovering,
    /// As `Recovering`, but the barrier of this epoch has passed.
    AwaitingFirstCommit(Epoch),
    /// No checkpoint is outstanding, so no batch is sealed.
    Idle,
    /// The barrier of this epoch has passed, and its commit is outstanding.
    AwaitingCommit(Epoch),
}

impl CommitState {
    fn get_awaited_epoch(self) -> Option<Epoch> {
        match self {
            CommitState::AwaitingFirstCommit(epoch) | CommitState::AwaitingCommit(epoch) => {
                Some(epoch)
            }
            CommitState::Recovering | CommitState::Idle => None,
        }
    }

    fn is_recovering(self) -> bool {
        match self {
            CommitState::Recovering | CommitState::AwaitingFirstCommit(_) => true,
            CommitState::Idle | CommitState::AwaitingCommit(_) => false,
        }
    }
}

/// The rows of the next batch.
#[derive(Default)]
struct StagedRows {
    buffer: Vec<u8>,
    row_count: usize,
    /// The size of the previous batch, which predicts that of this one.
    previous_size: usize,
}

impl StagedRows {
    fn append_rows(&mut self, rows: &Batch) {
        let size = self.buffer.len() + rows.size();
        if size > self.buffer.capacity() {
            // Doubling would reach the size at which the allocator maps new pages for each batch.
            let capacity = size.max(self.previous_size) * 5 / 4;
            self.buffer.reserve_exact(capacity - self.buffer.len());
        }
        self.buffer.extend_from_slice(&Bytes::from(rows.clone()));
        self.row_count += rows.len();
    }

    fn take_batch(&mut self) -> Batch {
        let next = StagedRows { previous_size: self.buffer.len(), ..StagedRows::default() };
        let StagedRows { mut buffer, row_count, .. } = std::mem::replace(self, next);
        // The limits count a batch's size, so a small one must not pin a large buffer.
        buffer.shrink_to(2 * buffer.len());
        Batch::with_row_count(buffer.into(), row_count)
    }
}

struct QueuedBatch {
    batch: PendingBatch,
    latency_marker_time: Option<i64>,
}

pub(super) struct Outbox {
    delivery: Delivery,
    state: CommitState,
    /// The id of the latest batch that it has sealed. The sequence number is 0 before the first.
    last_id: PendingBatchId,
    staged: StagedRows,
    /// The latency marker of the staged rows.
    pub latency_marker_time: Option<i64>,
    sealed: VecDeque<QueuedBatch>,
    released: VecDeque<QueuedBatch>,
    committer: UnboundedSender<PendingBatch>,
    /// The number of staged bytes at which the task requests a checkpoint.
    batch_limit: RequestSizeLimit,
    input_ratio: InputRatio,
    /// The run is superseded and its checkpoint is overdue, so the limit is [`MAX_HANDOVER_SIZE`].
    pub is_handover_overdue: bool,
    /// The time after a batch for which `immediate` delivery lets a small one grow. Barriers ignore it.
    pub min_batch_interval: Option<Duration>,
    /// The end of that interval.
    next_batch_time: Option<Instant>,
}

impl Outbox {
    /// Creates an outbox, and the queue from which its committer receives the released batches.
    pub fn new(
        delivery: Delivery,
        token: FencingToken,
        origin: u32,
        batch_limit: RequestSizeLimit,
    ) -> (Self, UnboundedReceiver<PendingBatch>) {
        let (committer, released_batches) = unbounded_channel();
        let outbox = Outbox {
            delivery,
            state: CommitState::Idle,
            last_id: PendingBatchId { run: token.0, sequence: 0, origin },
            staged: StagedRows::default(),
            latency_marker_time: None,
            sealed: VecDeque::new(),
            released: VecDeque::new(),
            committer,
            batch_limit,
            input_ratio: InputRatio::default(),
            is_handover_overdue: false,
            min_batch_interval: None,
            next_batch_time: None,
        };
        (outbox, released_batches)
    }

    /// Releases this task's share of the batches that earlier runs committed but did not publish. If
    /// there are any, every task of the sink must call this, even with an empty share.
    pub fn begin_recovery(&mut self, inherited: Vec<PendingBatch>) {
        self.state = CommitState::Recovering;
        self.sealed.extend(
            inherited.into_iter().map(|batch| QueuedBatch { batch, latency_marker_time: None }),
        );
        self.release_sealed();
    }

    /// Applies [`InputRatio::limit_input`] to a part of a batch, since a barrier follows all input in flight.
    pub fn limit_input(&mut self, input_size: usize) -> usize {
        self.input_ratio.limit_input(input_size, self.batch_limit.get() / MAX_BATCH_COUNT)
    }

    pub fn stage_rows(&mut self, rows: &Batch) {
        self.input_ratio.record_written(rows.size());
        self.staged.append_rows(rows);
        self.release_if_immediate();
    }

    /// Seals the staged rows, and returns the batches that the checkpoint must contain.
    pub fn handle_barrier(&mut self, epoch: Epoch) -> Vec<PendingBatch> {
        // A checkpoint starts only after the previous one is committed, and its barrier can arrive
        // before the notification of that commit.
        self.release_sealed();
        self.seal_staged();
        self.state = match self.state.is_recovering() {
            true => CommitState::AwaitingFirstCommit(epoch),
            false => CommitState::AwaitingCommit(epoch),
        };
        self.iter_unpublished().cloned().collect()
    }

    pub fn handle_commit(&mut self, epoch: Epoch) {
        if self.state.get_awaited_epoch() == Some(epoch) {
            self.state = CommitState::Idle;
            self.release_sealed();
            self.release_if_immediate();
        }
    }

    /// Removes the oldest released batch, whose publish has taken `duration`. Returns its latency marker.
    pub fn handle_published(&mut self, duration: Duration) -> Option<i64> {
        let QueuedBatch { batch, latency_marker_time } = self.released.pop_front()?;
        self.batch_limit.record_request(batch.rows.size(), batch.rows.len(), duration);
        self.release_if_immediate();
        latency_marker_time
    }

    pub fn get_staged_size(&self) -> usize {
        self.staged.buffer.len()
    }

    pub fn is_empty(&self) -> bool {
        self.staged.buffer.is_empty() && !self.has_unpublished_batches()
    }

    /// Returns whether only another checkpoint can make its output progress.
    pub fn is_waiting_for_barrier(&self) -> bool {
        !self.staged.buffer.is_empty() && !self.has_unpublished_batches()
    }

    /// Returns whether the task should request a checkpoint before the interval has elapsed.
    pub fn needs_early_checkpoint(&self) -> bool {
        match self.delivery {
            Delivery::ExactlyOnce => self.staged.buffer.len() >= self.batch_limit.get(),
            Delivery::Immediate => {
                self.staged.buffer.len() >= MAX_BATCH_LIMIT || self.state == CommitState::Recovering
            }
        }
    }

    /// Returns whether it has as many unpublished bytes as it may.
    pub fn is_at_limit(&self) -> bool {
        let size = self.staged.buffer.len()
            + self.iter_unpublished().map(|batch| batch.rows.size()).sum::<usize>();
        match self.is_handover_overdue {
            true => size >= MAX_HANDOVER_SIZE,
            false => size >= MAX_BATCH_COUNT * self.batch_limit.get(),
        }
    }

    /// Returns whether the task must stop consuming input. See invariants 4 and 5.
    pub fn is_full(&self) -> bool {
        let has_inherited =
            self.released.front().is_some_and(|oldest| oldest.batch.id.run < self.last_id.run);
        let can_drain = self.state.get_awaited_epoch().is_some() || self.has_unpublished_batches();
        has_inherited || (can_drain && self.is_at_limit())
    }

    fn has_unpublished_batches(&self) -> bool {
        !self.released.is_empty() || !self.sealed.is_empty()
    }

    fn iter_unpublished(&self) -> impl Iterator<Item = &PendingBatch> {
        self.released.iter().chain(&self.sealed).map(|queued| &queued.batch)
    }

    fn may_release_without_commit(&self) -> bool {
        self.delivery == Delivery::Immediate
            && self.released.is_empty()
            && !self.state.is_recovering()
    }

    /// Returns when to call [`Outbox::release_if_immediate`], if rows are waiting only for that time.
    pub fn get_release_time(&self) -> Option<Instant> {
        self.next_batch_time
            .filter(|_| !self.staged.buffer.is_empty() && self.may_release_without_commit())
    }

    pub fn release_if_immediate(&mut self) {
        if self.may_release_without_commit() {
            if self.staged.buffer.len() >= MIN_BUILT_IN_BATCH_LIMIT
                || self.next_batch_time.is_none_or(|time| time <= Instant::now())
            {
                self.seal_staged();
            }
            self.release_sealed();
        }
    }

    fn seal_staged(&mut self) {
        if !self.staged.buffer.is_empty() {
            self.next_batch_time =
                self.min_batch_interval.map(|interval| Instant::now() + interval);
            self.last_id.sequence += 1;
            self.sealed.push_back(QueuedBatch {
                batch: PendingBatch { id: self.last_id, rows: self.staged.take_batch() },
                latency_marker_time: self.latency_marker_time.take(),
            });
        }
    }

    fn release_sealed(&mut self) {
        for queued in self.sealed.drain(..) {
            let _ = self.committer.send(queued.batch.clone());
            self.released.push_back(queued);
        }
    }
}
