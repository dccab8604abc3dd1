//! Aligns the watermarks of the spout tasks that feed the same windows.
//!
//! The aligned watermark is the minimum of the active tasks, or the maximum if all are idle. An idle
//! task advances to it, and a task that is far ahead of it waits. Deciding this centrally, and not in
//! each receiver, preserves an invariant that combiners rely on: the watermark of a task never
//! exceeds that of any of its senders.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use gale_topology::status::EventTimeStatus;

use crate::ids::{ComponentIndex, TaskId};
use crate::plan::ExecutionPlan;
use crate::proto::{AlignedWatermark, CheckpointAck};

pub(super) struct WatermarkAligner {
    /// For each spout with event time, the tasks that it is aligned with.
    groups: BTreeMap<ComponentIndex, BTreeSet<TaskId>>,
    /// The latest report of each task in any group.
    tasks: BTreeMap<TaskId, TaskWatermark>,
}

struct TaskWatermark {
    spout_name: String,
    watermark: i64,
    is_active: bool,
    slowest_split: String,
}

impl WatermarkAligner {
    pub fn new(plan: &ExecutionPlan) -> Self {
        let mut aligner = WatermarkAligner { groups: BTreeMap::new(), tasks: BTreeMap::new() };
        let has_event_time = |&head: &_| plan.get_component(head).event_time.is_some();
        for spout in plan.iter_chain_heads().filter(has_event_time) {
            for peer in plan.iter_aligned_spouts(spout) {
                for id in plan.get_task_ids(peer).iter() {
                    aligner.groups.entry(spout).or_default().insert(id);
                    let initial = TaskWatermark {
                        spout_name: plan.get_component(peer).name.clone(),
                        watermark: i64::MIN,
                        is_active: true,
                        slowest_split: String::new(),
                    };
                    aligner.tasks.insert(id, initial);
                }
            }
        }
        aligner
    }

    pub fn record_ack(&mut self, ack: &CheckpointAck) {
        if let Some(task) = self.tasks.get_mut(&TaskId(ack.task)) {
            task.watermark = ack.watermark;
            task.is_active = !ack.idle && !ack.ended;
            task.slowest_split.clone_from(&ack.slowest_split);
        }
    }

    /// Returns the aligned watermark of each spout, by component index, for a trigger.
    pub fn compute_watermarks(&self) -> HashMap<u32, AlignedWatermark> {
        let watermarks = self.groups.iter().filter_map(|(spout, group)| {
            let task = find_reference_task(group.iter().map(|id| &self.tasks[id]))?;
            let aligned = AlignedWatermark { watermark: task.watermark, idle: !task.is_active };
            Some((spout.0 as u32, aligned))
        });
        watermarks.collect()
    }

    pub fn get_status(&self) -> Option<EventTimeStatus> {
        let task = find_reference_task(self.tasks.values())?;
        let split = format!("{} {}", task.spout_name, task.slowest_split).trim_end().to_string();
        Some(EventTimeStatus::new(task.watermark, task.is_active.then_some(split)))
    }
}

/// Returns the task that determines the aligned watermark of `tasks`.
fn find_reference_task<'a>(
    tasks: impl Iterator<Item = &'a TaskWatermark> + Clone,
) -> Option<&'a TaskWatermark> {
    let slowest = tasks.clone().filter(|task| task.is_active).min_by_key(|task| task.watermark);
    slowest.or(tasks.max_by_key(|task| task.watermark))
}
