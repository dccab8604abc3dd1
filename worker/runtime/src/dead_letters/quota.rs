//! Keeps the total size of the dead letters within `deadLetters.maxSize`.

use std::time::Duration;

use gale_checkpoint::{Manifest, dead_letters};
use gale_topology::spec::Size;
use gale_topology::status::DeadLetterStatus;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::worker::WorkerContext;

const PROBLEM_SUBJECT: &str = "dead letters";

/// The interval between listings is this multiple of the duration of the last, within the bounds below.
const LISTING_INTERVAL_FACTOR: u32 = 50;
const MIN_LISTING_INTERVAL: Duration = Duration::from_secs(2);
const MAX_LISTING_INTERVAL: Duration = Duration::from_secs(60);

/// Returns the bytes of dead letters that each of `task_count` tasks may produce between two triggers,
/// if `capacity` bytes remain. A trigger is sent before the dead letters of the previous interval are
/// known, so two intervals share the capacity.
pub(crate) fn compute_budget(capacity: u64, task_count: usize) -> u64 {
    capacity / (2 * task_count as u64)
}

/// The result of listing the dead letter files.
struct Listing {
    totals: DeadLetterStatus,
    duration: Duration,
}

/// The coordinator's estimate of the total size. It lists the files rarely, because there may be many.
pub(crate) struct DeadLetterQuota<'a> {
    worker: &'a WorkerContext,
    lineage: String,
    limit: Size,
    /// The total size in the latest listing.
    listed_size: u64,
    /// The size of the dead letters that were committed since that listing, and may be missing from it.
    unlisted_size: u64,
    /// The size of the dead letters that were unpublished in the latest checkpoint.
    unpublished_size: u64,
    /// The time at which the latest listing becomes stale. `None` forces a listing.
    next_listing_time: Option<Instant>,
    /// The number of the latest completed replay. It is reported only with a listing made after it.
    completed_replay: Option<u32>,
    /// The listing in progress, if any.
    pending_listing: JoinSet<Listing>,
}

impl<'a> DeadLetterQuota<'a> {
    pub fn new(
        worker: &'a WorkerContext,
        lineage: &str,
        limit: Size,
        completed_replay: Option<u32>,
    ) -> Self {
        DeadLetterQuota {
            worker,
            lineage: lineage.into(),
            limit,
            listed_size: 0,
            unlisted_size: 0,
            unpublished_size: 0,
            next_listing_time: None,
            completed_replay,
            pending_listing: JoinSet::new(),
        }
    }

    pub fn record_commit(&mut self, manifest: &Manifest, completed_replay: Option<u32>) {
        if std::mem::replace(&mut self.completed_replay, completed_replay) != completed_replay {
            self.next_listing_time = None;
        }
        let state = manifest.components.get(dead_letters::COMPONENT);
        self.unpublished_size =
            state.map_or(0, |state| state.pending_batches.iter().map(|batch| batch.size).sum());
        self.unlisted_size += self.unpublished_size;
    }

    /// Returns the estimated number of bytes below the limit, and starts a listing if one is due.
    pub fn estimate_capacity(&mut self) -> u64 {
        if let Some(Ok(listing)) = self.pending_listing.try_join_next() {
            self.record_listing(listing);
        }
        let estimated_size = self.listed_size + self.unlisted_size;
        // Only a listing detects that a user has purged the dead letters.
        let is_stale =
            self.next_listing_time.is_none_or(|time| estimated_size > 0 && Instant::now() >= time);
        let may_be_full = self.listed_size < self.limit.0 && estimated_size >= self.limit.0;
        if self.pending_listing.is_empty() && (is_stale || may_be_full) {
            self.unlisted_size = self.unpublished_size;
            self.pending_listing.spawn(self.list_files());
        }
        self.limit.0.saturating_sub(estimated_size)
    }

    pub async fn report_final_totals(&mut self) {
        self.record_listing(self.list_files().await);
    }

    fn list_files(&self) -> impl Future<Output = Listing> + use<> {
        let store = self.worker.store.clone();
        let lineage = self.lineage.clone();
        let completed_replay = self.completed_replay;
        let start_time = Instant::now();
        async move {
            let files = dead_letters::list_files(&*store, Some(&lineage)).await.unwrap_or_default();
            let totals = DeadLetterStatus {
                replayed: completed_replay,
                ..dead_letters::compute_totals(&files)
            };
            Listing { totals, duration: start_time.elapsed() }
        }
    }

    fn record_listing(&mut self, Listing { totals, duration }: Listing) {
        let interval =
            (LISTING_INTERVAL_FACTOR * duration).clamp(MIN_LISTING_INTERVAL, MAX_LISTING_INTERVAL);
        let is_current = totals.replayed == self.completed_replay;
        self.listed_size = totals.size;
        self.next_listing_time = is_current.then(|| Instant::now() + interval);
        self.worker.health.update(|heartbeat| {
            heartbeat.dead_letters = Some(totals);
            if self.listed_size < self.limit.0 {
                heartbeat.transient_errors.remove(PROBLEM_SUBJECT);
                return;
            }
            let problem = format!(
                "the total size has reached deadLetters.maxSize ({}), so the spouts are paused; \
                 export and purge the dead letters with `gale dead-letters`, or raise the limit",
                self.limit
            );
            if heartbeat.transient_errors.insert(PROBLEM_SUBJECT.into(), problem.clone()).is_none()
            {
                tracing::warn!("{PROBLEM_SUBJECT}: {problem}");
            }
        });
    }
}

impl Drop for DeadLetterQuota<'_> {
    fn drop(&mut self) {
        self.worker
            .health
            .update(|heartbeat| drop(heartbeat.transient_errors.remove(PROBLEM_SUBJECT)));
    }
}
