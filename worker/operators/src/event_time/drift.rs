//! Watermark alignment: measures how far a split is ahead of the slowest one, and pauses it.
//!
//! The unit is bytes, since open windows must buffer those. A limit in event time would not work: the
//! slowest watermark arrives once per checkpoint, in which a split that is catching up covers days.
//!
//! That allows a drift of several checkpoint intervals. [`LocalAlignment`] keeps the tasks of one worker
//! closer, since they see each other's watermarks at once.

use std::collections::{BTreeSet, VecDeque};

use gale_spi::{LocalWatermarks, TaskContext};

/// A smaller drift never pauses a split.
const MIN_PAUSE_BYTES: u64 = 1 << 20;
/// A task that is this far ahead of another one in its worker waits. That takes much longer than one wait.
const MAX_LOCAL_DRIFT_BYTES: u64 = 4 << 20;

#[derive(Default)]
pub(super) struct WatermarkDrift {
    bytes_read: u64,
    /// Each watermark that this split has reached and the slowest has not, with `bytes_read` before it.
    steps: VecDeque<(i64, u64)>,
    bytes_read_at_barrier: u64,
    /// The maximum number of bytes read between two barriers.
    max_bytes_per_epoch: u64,
    pub is_paused: bool,
}

impl WatermarkDrift {
    pub fn record_read(&mut self, watermark: i64, byte_count: usize) {
        if self.steps.back().is_none_or(|&(last, _)| last < watermark) {
            self.steps.push_back((watermark, self.bytes_read));
        }
        self.bytes_read += byte_count as u64;
    }

    pub fn record_barrier(&mut self) {
        self.max_bytes_per_epoch =
            self.max_bytes_per_epoch.max(self.bytes_read - self.bytes_read_at_barrier);
        self.bytes_read_at_barrier = self.bytes_read;
    }

    /// `group_watermark` is the slowest watermark at the last barrier.
    pub fn update_pause(&mut self, group_watermark: i64) {
        let drift = self.measure_drift(group_watermark, self.bytes_read_at_barrier);
        // A pause takes effect after two checkpoints. With a lower threshold, equal splits would alternate.
        self.is_paused = drift > MIN_PAUSE_BYTES.max(2 * self.max_bytes_per_epoch);
    }

    /// Returns how many of the first `byte_count` bytes are ahead of the watermark `slowest`.
    fn measure_drift(&mut self, slowest: i64, byte_count: u64) -> u64 {
        while self.steps.pop_front_if(|(watermark, _)| *watermark <= slowest).is_some() {}
        // Input within one step opens no window. Pausing for it would stall a split for as long as
        // another one keeps delivering records with a constant time.
        let ends = self.steps.front().zip(self.steps.back());
        ends.map_or(0, |((_, first), (_, last))| byte_count.min(*last).saturating_sub(*first))
    }
}

/// Pauses a task for the tasks of its worker that have a lower watermark and unread input. The task with
/// the lowest watermark has no drift, so it never waits.
pub(super) struct LocalAlignment {
    watermarks: LocalWatermarks,
    /// The indexes of the component and of the task.
    task: (usize, usize),
    aligned_spouts: BTreeSet<usize>,
    drift: WatermarkDrift,
}

impl LocalAlignment {
    pub fn new(context: TaskContext<'_>) -> Self {
        LocalAlignment {
            watermarks: context.run.local_watermarks.clone(),
            task: (context.component_index, context.task),
            aligned_spouts: context.plan.graph.find_aligned_spouts(context.component_index),
            drift: WatermarkDrift::default(),
        }
    }

    pub fn record_read(&mut self, watermark: i64, byte_count: usize, has_more_input: bool) {
        self.drift.record_read(watermark, byte_count);
        self.watermarks.publish(self.task, has_more_input.then_some(watermark));
    }

    /// Returns whether the task must wait before its next read.
    pub fn update_pause(&mut self) -> bool {
        let slowest = self.watermarks.find_lowest(&self.aligned_spouts);
        self.drift.is_paused = self.drift.measure_drift(slowest, u64::MAX) > MAX_LOCAL_DRIFT_BYTES;
        self.drift.is_paused
    }

    pub fn is_paused(&self) -> bool {
        self.drift.is_paused
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn task_waits_only_for_a_slower_local_task_that_has_unread_input() {
        let watermarks = LocalWatermarks::default();
        let [mut fast, mut slow] = [0, 1].map(|task| LocalAlignment {
            watermarks: watermarks.clone(),
            task: (0, task),
            aligned_spouts: [0].into(),
            drift: WatermarkDrift::default(),
        });
        (1..=10).for_each(|watermark| fast.record_read(watermark, 1 << 20, true));
        for (slow_watermark, has_more_input, expected) in
            [(0, true, true), (1, true, true), (8, true, false), (8, false, false)]
        {
            slow.record_read(slow_watermark, 10 << 20, has_more_input);
            assert_eq!((fast.update_pause(), slow.update_pause()), (expected, false));
        }
        (11..=20).for_each(|watermark| fast.record_read(watermark, 1 << 20, true));
        assert!(!fast.update_pause());
    }

    #[test]
    fn split_is_paused_only_while_its_time_moves_away() {
        for (step, expected) in [(0, false), (1, true)] {
            let mut drift = WatermarkDrift::default();
            for index in 0..100 {
                drift.record_read(1 + index * step, 100_000);
                drift.record_barrier();
            }
            drift.update_pause(0);
            assert_eq!(drift.is_paused, expected, "step {step}");
        }
    }
}
