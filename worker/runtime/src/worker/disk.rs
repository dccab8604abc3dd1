//! Decides how much keyed state a worker keeps in memory, and which tasks restore theirs to disk.

use std::collections::BTreeMap;
use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use gale_checkpoint::{DataFiles, Layers, State};
use gale_disk::{FileSettings, MemoryBudget};
use gale_spi::TaskContext;
use gale_tuple::get_owned_groups;

use super::WorkerContext;
use crate::ids::{FencingToken, TaskId, WorkerIndex};
use crate::plan::ExecutionPlan;

/// The typical ratio of the size of state in memory to its size in files.
pub(super) const MEMORY_EXPANSION_FACTOR: u64 = 3;
/// The Bloom filter of one file takes at most this fraction of the memory for state.
const FILTERS_PER_BUDGET: usize = 10;

/// The division of one run's keyed state on one worker between memory and disk.
pub(crate) struct StatePlacement {
    pub budget: Arc<MemoryBudget>,
    /// The local tasks whose stored state does not fit in memory beside that of the smaller ones.
    oversized_tasks: BTreeSet<TaskId>,
}

impl StatePlacement {
    pub fn new(
        worker: &WorkerContext,
        plan: &ExecutionPlan,
        own_index: WorkerIndex,
        states: &BTreeMap<String, State>,
    ) -> Self {
        let sharing_count = if worker.host.shared { plan.count_workers() } else { 1 };
        // A JVM's heap takes half of the memory limit by default.
        let sharing_count = sharing_count * (1 + usize::from(plan.graph().spec.java.is_some()));
        let size = plan.graph().spec.state.get_memory_budget();
        let budget = MemoryBudget::new(
            size.map_or(worker.default_memory_budget / sharing_count, |size| size as usize),
        );
        let files = worker.create_file_reader();
        let mut sizes = Vec::new();
        for (index, component) in plan.iter_components() {
            let Some(state) =
                states.get(&component.name).filter(|state| !state.segments.is_empty())
            else {
                continue;
            };
            for task in plan
                .iter_tasks(index)
                .filter(|&task| plan.find_worker(index, task) == Some(own_index))
            {
                let groups = get_owned_groups(task.0, plan.count_tasks(index));
                let size = Layers::new(files.clone(), groups, &state.segments).get_size();
                sizes.push((MEMORY_EXPANSION_FACTOR * size, plan.get_task_id(index, task)));
            }
        }
        sizes.sort_unstable();
        let mut total_size = 0;
        sizes.retain(|&(size, _)| {
            total_size += size;
            total_size > budget.limit() as u64
        });
        StatePlacement {
            budget,
            oversized_tasks: sizes.into_iter().map(|(_, task)| task).collect(),
        }
    }

    /// Returns whether `task` is restored to disk, if its bolt can be.
    pub fn is_oversized(&self, task: TaskId) -> bool {
        self.oversized_tasks.contains(&task)
    }

    /// Returns the settings of the local files of `bolt`, or `None` if its state must stay in memory.
    pub fn create_file_settings(
        &self,
        worker: &WorkerContext,
        bolt: TaskContext<'_>,
    ) -> Result<Option<FileSettings>> {
        Ok(worker.component_factory.describe_state_layout(bolt)?.map(|layout| FileSettings {
            directory: worker.disk_directory.clone(),
            layout: Arc::new(layout),
            max_filter_size: self.budget.limit() / FILTERS_PER_BUDGET,
        }))
    }
}

impl WorkerContext {
    /// Returns access to the data files of the store, for a caller that writes none.
    pub(super) fn create_file_reader(&self) -> DataFiles {
        let token = FencingToken::UNCLAIMED.0;
        DataFiles { store: self.store.clone(), token, writer: String::new() }
    }
}
