//! Applies a watermark, a flush, a tick or the end of the input to keys that are not resident.
//!
//! If those keys do not fit in memory, a *pass* streams them through the bolt in chunks. Each chunk
//! starts from an empty bolt at the previous watermark, as if it were a task of its own, and backpressure
//! applies between chunks. A pass visits each key at most once, and no input or checkpoint interrupts it.

use anyhow::{Result, ensure};
use gale_spi::{Backlog, Instant, Output};

use super::CachedBolt;
use super::cache::{KEYS_PER_READ, KeyCache, restore_key};
use crate::file::KeyHash;
use crate::scan::Scan;

/// The stored entries of one chunk take this fraction of the task's memory. The rest is for their
/// decoded form and for the output.
const CHUNKS_PER_BUDGET: usize = 32;
/// A chunk also ends after this many keys have been skipped, so that the task yields.
const MAX_SCANNED_KEYS: usize = 1 << 20;
/// The least memory that a resident key takes.
const MIN_KEY_SIZE: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum PassKind {
    Watermark(i64),
    /// Emits the pending output.
    Flush,
    /// Emits every key, for a downstream bolt that has no state.
    Resend,
    /// Only loads every key, after [`Operator::request_all_keys`](gale_spi::Operator::request_all_keys).
    Rescan,
    Tick,
    Finish,
}

pub(super) struct StartedPass {
    kind: PassKind,
    /// It is `None` once all keys have been visited.
    scan: Option<Scan>,
    /// The processed watermark before the pass.
    start_time: i64,
    /// The keys that the pass must load for their overdue entries.
    overdue_keys: foldhash::HashSet<KeyHash>,
    start_instant: Instant,
}

impl StartedPass {
    pub fn is_resend(&self) -> bool {
        self.kind == PassKind::Resend && self.scan.is_some()
    }
}

impl KeyCache {
    pub fn has_pending_pass(&self) -> bool {
        self.started_pass.is_some() || !self.queued_passes.is_empty()
    }

    /// Ticks and flushes that are due during a pass of their own kind are coalesced.
    pub fn queue_pass(&mut self, kind: PassKind) {
        let started_kind = self.started_pass.as_ref().map(|pass| pass.kind);
        if started_kind != Some(kind) && !self.queued_passes.contains(&kind) {
            self.queued_passes.push_back(kind);
        }
    }

    pub fn queue_tick(&mut self) {
        if Instant::now() >= self.next_tick_time {
            self.queue_pass(PassKind::Tick);
        }
    }

    pub fn queue_finish(&mut self, bolt: &mut CachedBolt) {
        if bolt.inner.request_all_keys() {
            self.queue_pass(PassKind::Rescan);
        }
        self.queue_pass(PassKind::Finish);
    }

    /// Returns the due time of a stored entry at which the runtime must stop the watermark.
    pub fn get_reported_due_time(&self) -> Option<i64> {
        let is_reported = self.tier.layout().reports_due_times && self.final_items.is_none();
        self.tier.next_due_time().filter(|_| is_reported)
    }

    pub fn flush(
        &mut self,
        bolt: &mut CachedBolt,
        must_resend: bool,
        out: &mut Output,
    ) -> Option<Instant> {
        if must_resend {
            self.queue_pass(PassKind::Resend);
        }
        // The runtime flushes again after a pass.
        if self.has_pending_pass() {
            return None;
        }
        if Instant::now() < self.next_flush_time {
            return Some(self.next_flush_time);
        }
        if self.has_cold_output {
            self.queue_pass(PassKind::Flush);
            return None;
        }
        if bolt.inner.request_all_keys() {
            self.queue_pass(PassKind::Rescan);
            return None;
        }
        bolt.inner.flush(out).or_else(|| {
            // These files are from checkpoints, so their keys are resident, and have now been emitted.
            self.tier.take_pending_files();
            self.delay_next_flush();
            None
        })
    }

    fn delay_next_flush(&mut self) {
        self.next_flush_time =
            Instant::now() + self.tier.layout().flush_interval.unwrap_or_default();
    }

    pub fn process_watermark(
        &mut self,
        bolt: &mut CachedBolt,
        time: i64,
        out: &mut Output,
    ) -> Result<()> {
        if self.final_items.is_some() {
            return Ok(());
        }
        if self.has_pending_pass() || !self.load_due_keys(bolt, time, out)? {
            self.queue_pass(PassKind::Watermark(time));
            return Ok(());
        }
        bolt.inner.process_watermark(time, out);
        bolt.watermark = Some(time);
        self.tier.advance_watermark(time)
    }

    /// Makes the keys that are due at `watermark` resident. Returns false if they do not fit in memory.
    fn load_due_keys(
        &mut self,
        bolt: &mut CachedBolt,
        watermark: i64,
        out: &mut Output,
    ) -> Result<bool> {
        if self.tier.next_due_time().is_none_or(|time| time > watermark) {
            return Ok(true);
        }
        let max_count = bolt.share.get_fair_size() / MIN_KEY_SIZE;
        'attempts: for is_first_attempt in [true, false] {
            let Some(mut hashes) = self.tier.find_due_keys(watermark, max_count)? else { break };
            hashes.sort_unstable();
            for hashes in hashes.chunks(KEYS_PER_READ) {
                if bolt.size_until_estimate == 0 && self.check_budget_exceeded(bolt) {
                    if !is_first_attempt || !bolt.drain_for_eviction() {
                        return Ok(false);
                    }
                    self.evict(bolt, out)?;
                    continue 'attempts;
                }
                self.load_keys(bolt, &mut hashes.to_vec())?;
            }
            return Ok(true);
        }
        Ok(false)
    }

    /// Completes a pass without backpressure, because a bolt in the same chain has emitted meanwhile.
    pub fn complete_started_pass(&mut self, bolt: &mut CachedBolt, out: &mut Output) -> Result<()> {
        while self.started_pass.is_some() {
            ensure!(
                self.continue_pass(bolt, out)?,
                "input has interrupted a pass over the state on disk"
            );
        }
        Ok(())
    }

    /// Evicts the previous chunk, and processes the next. Returns false if the bolt has a backlog.
    pub fn continue_pass(&mut self, bolt: &mut CachedBolt, out: &mut Output) -> Result<bool> {
        if bolt.inner.get_backlog() != Backlog::None {
            return Ok(false);
        }
        if let Some(pass) = self.started_pass.as_ref().filter(|pass| pass.scan.is_none()) {
            match pass.kind {
                PassKind::Watermark(time) => bolt.watermark = Some(time),
                PassKind::Flush | PassKind::Resend => self.delay_next_flush(),
                PassKind::Tick => {
                    self.next_tick_time = Instant::now() + pass.start_instant.elapsed()
                }
                PassKind::Rescan | PassKind::Finish => {}
            }
        }
        self.evict(bolt, out)?;
        self.started_pass = match self.started_pass.take() {
            Some(StartedPass { scan: None, .. }) => None,
            Some(pass) => Some(self.process_chunk(pass, bolt, out)?),
            None => self.queued_passes.pop_front().map(|kind| self.start_pass(kind)).transpose()?,
        };
        Ok(true)
    }

    /// No key may have unsaved changes.
    fn start_pass(&mut self, kind: PassKind) -> Result<StartedPass> {
        let (start_time, tier) = (self.tier.processed_watermark(), &mut self.tier);
        let mut scan = tier.scan_all_keys();
        let due_until = match kind {
            PassKind::Watermark(time) => time,
            PassKind::Finish => i64::MAX,
            PassKind::Flush | PassKind::Resend | PassKind::Rescan | PassKind::Tick => i64::MIN,
        };
        let overdue_keys = tier.iter_overdue_keys(due_until).collect();
        match kind {
            // An entry that a chunk writes must count as overdue if `time` has reached it.
            PassKind::Watermark(time) => tier.advance_watermark(time)?,
            PassKind::Flush => scan = tier.take_pending_files(),
            PassKind::Finish => {
                self.final_items = Some(Default::default());
                if !tier.layout().finishes_all_keys && tier.next_due_time().is_none() {
                    scan = tier.take_pending_files();
                }
            }
            PassKind::Resend | PassKind::Rescan | PassKind::Tick => {}
        }
        Ok(StartedPass {
            kind,
            scan: Some(scan),
            start_time,
            overdue_keys,
            start_instant: Instant::now(),
        })
    }

    fn process_chunk(
        &mut self,
        mut pass: StartedPass,
        bolt: &mut CachedBolt,
        out: &mut Output,
    ) -> Result<StartedPass> {
        let max_size = bolt.share.get_fair_size() / CHUNKS_PER_BUDGET;
        let (mut size, mut pending_hashes) = (0, Vec::new());
        for _ in 0..MAX_SCANNED_KEYS {
            let Some(scan) = pass.scan.as_mut().filter(|_| size <= max_size) else { break };
            let Some(hash) = scan.advance()? else {
                pass.scan = None;
                break;
            };
            if !pass.overdue_keys.contains(&hash)
                && !self.is_affected(pass.kind, pass.start_time, scan)?
            {
                continue;
            }
            if !scan.has_all_files() {
                // A newer file may override the entries of this scan.
                pending_hashes.push(hash);
                size += scan.get_current_size();
            } else if self.mark_resident(hash) {
                size += restore_key(bolt, &self.tier, scan, pass.start_time)?;
            }
        }
        self.load_keys(bolt, &mut pending_hashes)?;
        match pass.kind {
            PassKind::Watermark(time) => bolt.inner.process_watermark(time, out),
            PassKind::Flush | PassKind::Resend => {
                while bolt.inner.flush(out).is_some_and(|time| time <= Instant::now()) {}
            }
            PassKind::Rescan => {}
            PassKind::Tick => bolt.inner.tick(out),
            PassKind::Finish => bolt.inner.finish(out),
        }
        Ok(pass)
    }

    /// Returns whether a pass of `kind` must load the current key of `scan`.
    fn is_affected(&self, kind: PassKind, start_time: i64, scan: &Scan) -> Result<bool> {
        let layout = self.tier.layout();
        let mut is_affected = false;
        scan.visit_entries(|_, entry| {
            let schedule = layout.describe_entry(entry);
            let due_time = schedule.due_time;
            let due_time = due_time.and_then(|time| layout.indexer.find_next_due(time, start_time));
            is_affected |= match kind {
                PassKind::Watermark(watermark) => due_time.is_some_and(|time| time <= watermark),
                PassKind::Flush => schedule.has_pending_output,
                PassKind::Finish if !layout.finishes_all_keys => {
                    schedule.has_pending_output || due_time.is_some()
                }
                PassKind::Resend | PassKind::Rescan | PassKind::Tick | PassKind::Finish => {
                    !schedule.has_expired(start_time)
                }
            };
            Ok(())
        })?;
        Ok(is_affected)
    }
}
