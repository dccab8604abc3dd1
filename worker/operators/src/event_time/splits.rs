//! Tracks event time for the splits of one task. It reads the split with the lowest time first, and the
//! task's watermark is that of the slowest split that is not idle.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::time::Duration;

use anyhow::Result;
use gale_spi::{
    Flow, Instant, Output, Snapshot, SourceOperator, Splits, TaskContext, WatermarkStatus,
    WorkerHealth,
};
use gale_topology::spec::{EventTime, Kind};
use gale_tuple::time::now;

use super::drift::{LocalAlignment, WatermarkDrift};
use super::progress::{JumpLimits, SplitProgress};
use super::timestamps::{SplitContext, TimestampAssigner, report_unconfirmed};

const DEFAULT_UNBOUNDED_LAG: i64 = 5_000_000;
const DEFAULT_IDLE_AFTER: Duration = Duration::from_secs(60);

/// An idle task polls for input at this interval. Without a recent poll, it may only be backpressured.
const IDLE_POLL_INTERVAL: Duration = Duration::from_millis(100);
/// A task that waits for another one in its worker checks again at this interval.
const ALIGNMENT_POLL_INTERVAL: Duration = Duration::from_millis(2);

pub(super) struct SplitScheduler {
    assigner: TimestampAssigner,
    /// The allowed out-of-orderness. `None` allows any order, and splits are then read sequentially.
    lag: Option<i64>,
    /// The step of the watermark, or `None` if no bolt uses it.
    watermark_step: Option<i64>,
    idle_after: Duration,
    advances_when_idle: bool,
    start_time: Instant,
    is_unbounded: bool,
    /// The time since which the task has had no split. Unless other tasks own them, one may appear soon.
    empty_since: Option<Instant>,
    expects_splits: bool,
    name: String,
    health: WorkerHealth,
    /// The restored progress by split name, until that split is discovered.
    restored: BTreeMap<String, SplitProgress>,
    splits: Vec<Split>,
    /// The latest time and the index of each split that has not ended.
    open_splits: BTreeSet<(i64, usize)>,
    watermark: i64,
    slowest_split: Option<usize>,
    local_alignment: LocalAlignment,
    /// The time of the last poll that found all splits idle.
    idle_confirmed_at: Option<Instant>,
    /// The time of the next read, even if the spout does not become ready.
    pub next_read_deadline: Option<Instant>,
}

#[derive(Default)]
struct Split {
    /// The time since which the split has had no unread input.
    inactive_since: Option<Instant>,
    drift: WatermarkDrift,
    progress: SplitProgress,
}

impl SplitScheduler {
    pub fn new(
        context: TaskContext<'_>,
        settings: &EventTime,
        watermark_step: Option<i64>,
        is_unbounded: bool,
    ) -> Result<Self> {
        // Tasks share some splits, and the lowest time applies.
        let mut saved: Vec<_> = context.items().filter_map(SplitProgress::restore).collect();
        saved.sort_by_key(|(_, progress)| std::cmp::Reverse(progress.latest));
        // A task may now read an earlier part of a finite split that it shares.
        let is_valid = is_unbounded || context.component().is_ordered;
        let restored = saved
            .into_iter()
            .filter(|_| is_valid)
            .map(|(name, progress)| (name.to_string(), progress))
            .collect();
        Ok(SplitScheduler {
            assigner: TimestampAssigner::new(context, settings)?,
            lag: settings
                .lag
                .map(|lag| lag.as_micros())
                .or(is_unbounded.then_some(DEFAULT_UNBOUNDED_LAG)),
            watermark_step,
            idle_after: settings.idle_after.map_or(DEFAULT_IDLE_AFTER, |after| after.0),
            advances_when_idle: settings.advance_when_idle,
            start_time: Instant::now(),
            is_unbounded,
            empty_since: Some(Instant::now()),
            expects_splits: !matches!(context.component().kind, Kind::KafkaSpout(..)),
            name: context.component().name.clone(),
            health: context.health.clone(),
            restored,
            splits: Vec::new(),
            open_splits: BTreeSet::new(),
            watermark: i64::MIN,
            slowest_split: None,
            local_alignment: LocalAlignment::new(context),
            idle_confirmed_at: None,
            next_read_deadline: None,
        })
    }

    pub fn read(
        &mut self,
        spout: &mut dyn SourceOperator,
        out: &mut Output,
        budget: usize,
    ) -> Result<Flow> {
        (self.idle_confirmed_at, self.next_read_deadline) = (None, None);
        if self.local_alignment.update_pause() {
            self.next_read_deadline = Some(Instant::now() + ALIGNMENT_POLL_INTERVAL);
            return Ok(Flow::Waiting);
        }
        let flow = self.read_slowest_split(spout, out, budget)?;
        self.local_alignment.record_read(self.watermark, out.size(), flow == Flow::More);
        Ok(flow)
    }

    fn read_slowest_split(
        &mut self,
        spout: &mut dyn SourceOperator,
        out: &mut Output,
        budget: usize,
    ) -> Result<Flow> {
        let split_count = spout.discover_splits()?;
        let (Splits::SoFar(count) | Splits::All(count)) = split_count else {
            return Ok(Flow::Waiting);
        };
        for split in self.splits.len()..count {
            let progress = self.restored.remove(&spout.get_split_name(split)).unwrap_or_default();
            self.open_splits.insert((self.lag.map_or(i64::MIN, |_| progress.latest), split));
            self.splits.push(Split { progress, ..Split::default() });
        }

        // Only a split that this call has found idle is skipped, since any other may have input.
        let (mut flow, mut last_tried, mut last_idle, mut all_idle) =
            (Flow::CaughtUp, Unbounded, Unbounded, true);
        while flow != Flow::More
            && out.size() == 0
            && let Some(&entry) = self.open_splits.range((last_tried, Unbounded)).next()
        {
            flow = self.read_split(entry, spout, out, budget)?;
            last_tried = Excluded(entry);
            all_idle &= self.is_idle(entry.1);
            last_idle = if all_idle { last_tried } else { last_idle };
            // So a finite split is always read at its own watermark, whichever others this task has.
            if !self.is_unbounded && self.splits[entry.1].drift.is_paused {
                break;
            }
        }
        if self.open_splits.is_empty() && split_count == Splits::All(count) {
            return Ok(Flow::Ended);
        }
        self.empty_since =
            self.open_splits.is_empty().then(|| self.empty_since.unwrap_or_else(Instant::now));
        let idle_at =
            self.empty_since.filter(|_| self.expects_splits).map(|since| since + self.idle_after);
        if idle_at > Some(Instant::now()) {
            (self.next_read_deadline, self.slowest_split) = (idle_at, None);
            return Ok(Flow::CaughtUp);
        }
        let slowest = self.open_splits.range((last_idle, Unbounded)).next().copied();
        self.slowest_split = slowest.map(|(_, split)| split).filter(|_| self.lag.is_some());
        let new_latest =
            slowest.or(self.open_splits.last().copied()).map_or(i64::MIN, |(latest, _)| latest);
        self.watermark = self.watermark.max(self.compute_watermark(new_latest));
        if slowest.is_none() {
            (self.idle_confirmed_at, self.next_read_deadline) =
                (Some(Instant::now()), Some(Instant::now() + IDLE_POLL_INTERVAL));
        }
        Ok(if out.size() > 0 && self.open_splits.len() > 1 { Flow::More } else { flow })
    }

    /// A split's end counts as [`Flow::More`], since other splits may remain.
    fn read_split(
        &mut self,
        (latest, index): (i64, usize),
        spout: &mut dyn SourceOperator,
        out: &mut Output,
        budget: usize,
    ) -> Result<Flow> {
        let flow = match self.splits[index].drift.is_paused {
            true => Flow::Waiting,
            false => spout.read_split(index, out, budget)?,
        };
        // An unreachable source may have unread input, so it is not inactive.
        let is_inactive =
            flow == Flow::CaughtUp && out.size() == 0 && !self.health.has_problem(&self.name);
        let since = &mut self.splits[index].inactive_since;
        let was_caught_up = since.is_some();
        *since = is_inactive.then(|| since.unwrap_or_else(Instant::now));
        if flow == Flow::CaughtUp {
            let idle_at = since.unwrap_or_else(Instant::now) + self.idle_after;
            let poll_at = if is_inactive {
                idle_at
            } else {
                idle_at.min(Instant::now() + IDLE_POLL_INTERVAL)
            };
            self.next_read_deadline = self
                .next_read_deadline
                .into_iter()
                .chain(Some(poll_at).filter(|at| *at > Instant::now()))
                .min();
        }
        let (limits, is_idle, has_rows) =
            (JumpLimits::new(self.lag.unwrap_or(0), now()), self.is_idle(index), out.size() > 0);
        let split_watermark = self.watermark.max(self.compute_watermark(latest));
        let progress = &mut self.splits[index].progress;
        if has_rows {
            let split = SplitContext {
                // A split that has just replaced another continues its time.
                previous_time: (progress.previous)
                    .or(Some(self.watermark).filter(|&time| time > i64::MIN && self.is_unbounded)),
                has_known_time: progress.has_time(),
                was_caught_up,
                unconfirmed: progress.occurrences,
                file_times: spout.get_split_times(index),
                now: now(),
            };
            let is_in_order = spout.is_in_order();
            let mut earliest = i64::MAX;
            let next = self.assigner.assign(out, split, |time| {
                earliest = earliest.min(time);
                if is_in_order {
                    progress.observe_time(time, limits);
                }
            });
            progress.occurrences = next.unconfirmed;
            if is_in_order && next.previous_time != split.previous_time {
                progress.previous = next.previous_time;
            }
            out.set_source_watermark((earliest < split_watermark).then_some(split_watermark));
        }
        if let Some(occurrences) = progress.occurrences.take_if(|_| flow == Flow::Ended) {
            report_unconfirmed(occurrences, out);
        }
        if flow == Flow::CaughtUp {
            progress.confirm_when_caught_up(is_idle, limits);
        }
        let new_latest = self.lag.map_or(i64::MIN, |_| progress.latest);
        if has_rows {
            let watermark = self.compute_watermark(new_latest);
            self.splits[index].drift.record_read(watermark, out.size());
        }
        if new_latest != latest || flow == Flow::Ended {
            self.open_splits.remove(&(latest, index));
            self.open_splits.extend((flow != Flow::Ended).then_some((new_latest, index)));
        }
        Ok(if flow == Flow::Ended { Flow::More } else { flow })
    }

    fn is_idle(&self, split: usize) -> bool {
        self.splits[split].inactive_since.is_some_and(|since| since.elapsed() >= self.idle_after)
    }

    fn compute_watermark(&self, latest: i64) -> i64 {
        match self.lag.zip(self.watermark_step) {
            Some((lag, watermark_step)) => {
                super::round_down(latest.saturating_sub(lag), watermark_step)
            }
            None => i64::MIN,
        }
    }

    pub fn is_paused(&self) -> bool {
        let mut readable =
            self.open_splits.iter().take(if self.is_unbounded { usize::MAX } else { 1 });
        self.local_alignment.is_paused()
            || (!self.open_splits.is_empty()
                && readable.all(|&(_, split)| self.splits[split].drift.is_paused))
    }

    pub fn get_status(&self) -> WatermarkStatus {
        let idle = self
            .idle_confirmed_at
            .is_some_and(|confirmed| confirmed.elapsed() <= 4 * IDLE_POLL_INTERVAL);
        WatermarkStatus { watermark: self.watermark, idle, slowest_split: self.slowest_split }
    }

    pub fn align(&mut self, group: WatermarkStatus) {
        if self.get_status().idle {
            // A task with no splits is idle from its start.
            let advances_when_idle = self.advances_when_idle
                && group.idle
                && self.start_time.elapsed() >= self.idle_after;
            self.watermark = self
                .watermark
                .max(group.watermark)
                .max(self.compute_watermark(if advances_when_idle { now() } else { i64::MIN }));
        }
        for &(_, split) in &self.open_splits {
            let drift = &mut self.splits[split].drift;
            let was_paused = drift.is_paused;
            drift.update_pause(group.watermark);
            if was_paused && !drift.is_paused {
                self.next_read_deadline = Some(Instant::now());
            }
        }
    }

    pub fn save(&mut self, spout: &dyn SourceOperator, snapshot: &mut Snapshot) {
        for &(_, index) in &self.open_splits {
            let Split { drift, progress, .. } = &mut self.splits[index];
            drift.record_barrier();
            if progress.previous.is_some() || progress.latest > i64::MIN {
                snapshot.item(|item| progress.save(&spout.get_split_name(index), item));
            }
        }
        if self.splits.is_empty() {
            self.restored
                .iter()
                .for_each(|(name, progress)| snapshot.item(|item| progress.save(name, item)));
        }
    }
}
