//! Restores the keyed state of a new assignment while the previous run is still processing.
//!
//! The previous run hands over only after the new members have preloaded. They then read only the
//! layers written since, so the downtime does not grow with the state. Preloading is only an
//! optimization: state that is missing or outdated is restored normally.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use gale_checkpoint::{
    Layers, StartingPoint, State, UnreadableFile, derive_initial_states, read_newest_checkpoint,
};
use gale_disk::{FileMirror, FileName};
use gale_spi::{Instance, Operator, TaskContext};
use gale_topology::protocol::assignment::Assignment;
use gale_tuple::get_owned_groups;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::disk::MEMORY_EXPANSION_FACTOR;
use super::{MemoryUsage, StatePlacement, WorkerContext};
use crate::ids::{Epoch, FencingToken, TaskId};
use crate::plan::ExecutionPlan;

/// The time for which the previous run waits for the new members to preload a small state.
const MIN_PRELOAD_TIMEOUT: Duration = Duration::from_secs(8);
/// The bytes a second at which a large state is expected to preload at least.
const MIN_PRELOAD_RATE: u64 = 10 << 20;
/// Files are preloaded again while the previous round took longer than this, since newer checkpoints then have large layers.
const MAX_FINAL_ROUND_DURATION: Duration = Duration::from_millis(500);
const MAX_ROUND_COUNT: usize = 8;

/// Sleeps for as long as the previous run waits for the new members to preload.
pub(crate) async fn sleep_for_preload(worker: &WorkerContext) {
    sleep(MIN_PRELOAD_TIMEOUT).await;
    // An unresponsive store must not delay a handover.
    let reading = timeout(Duration::from_secs(1), read_newest_checkpoint(&*worker.store));
    if let Ok(Ok(Some(manifest))) = reading.await {
        let size: u64 = manifest.list_files().values().sum();
        sleep(Duration::from_secs(size / MIN_PRELOAD_RATE)).await;
    }
}

/// The checkpoint that wrote a layer of keyed state. Newer layers compare greater.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LayerId {
    pub token: FencingToken,
    pub epoch: Epoch,
}

/// The bolt of one task, with its state as of an earlier checkpoint.
pub(crate) struct PreloadedBolt {
    pub bolt: Box<dyn Operator>,
    /// The bolt has restored all layers up to and including this one.
    pub newest_layer: LayerId,
    /// See [`State::append_only_since`].
    append_only_since: u64,
}

/// Preloaded bolts by assignment number and task.
type PreloadedBolts = BTreeMap<(u64, TaskId), PreloadedBolt>;

#[derive(Default)]
pub(crate) struct PreloadCache {
    bolts: Mutex<PreloadedBolts>,
    /// The local files that have been built for an assignment, which must not be removed before its run.
    files: Mutex<Vec<(u64, Arc<FileName>)>>,
}

impl PreloadCache {
    /// Removes a task's bolt, and returns it if applying newer layers to it yields `target`. That
    /// requires that `target` descends from the preloaded state, and that no entry was removed since.
    pub fn take_bolt(
        &self,
        assignment_number: u64,
        task: TaskId,
        target: &State,
    ) -> Option<PreloadedBolt> {
        let preloaded = self.bolts.lock().remove(&(assignment_number, task))?;
        let is_ancestor = preloaded.append_only_since == target.append_only_since
            && find_newest_layer(target) >= Some(preloaded.newest_layer);
        is_ancestor.then_some(preloaded)
    }

    /// Lets the files be removed that were preloaded for assignments up to `assignment_number`.
    pub fn release_files(&self, assignment_number: u64) {
        self.files.lock().retain(|(number, _)| *number > assignment_number);
    }

    fn replace_bolts(&self, bolts: PreloadedBolts) {
        *self.bolts.lock() = bolts;
    }
}

fn find_newest_layer(state: &State) -> Option<LayerId> {
    let segments = state.segments.iter();
    segments
        .map(|segment| LayerId { token: FencingToken(segment.run), epoch: Epoch(segment.epoch) })
        .max()
}

pub(super) async fn preload_assignments(worker: &WorkerContext) {
    let mut assignment = worker.wait_for_assignment_after(0).await;
    loop {
        worker.preload_cache.replace_bolts(BTreeMap::new());
        let number = assignment.number;
        let preloading = async {
            let result = preload_state(worker, &assignment).await;
            if let Err(error) = &result {
                tracing::debug!("not preloading assignment {number}: {error:#}");
            }
            worker.preload_cache.replace_bolts(result.unwrap_or_default());
            worker.connections.set_preloaded_assignment(number);
            std::future::pending().await
        };
        assignment = tokio::select! {
            biased;
            next = worker.wait_for_assignment_after(number) => next,
            never = preloading => never,
        };
    }
}

async fn preload_state(worker: &WorkerContext, assignment: &Assignment) -> Result<PreloadedBolts> {
    let mut round = 0;
    loop {
        round += 1;
        let start_time = Instant::now();
        let has_files = || {
            worker.preload_cache.files.lock().iter().any(|(number, _)| *number == assignment.number)
        };
        let result = preload_checkpoint(worker, assignment).await;
        let is_outdated = match &result {
            Ok(_) => has_files() && start_time.elapsed() > MAX_FINAL_ROUND_DURATION,
            // A concurrent checkpoint may have deleted a file.
            Err(error) => error.is::<UnreadableFile>() && (round == 1 || has_files()),
        };
        if !is_outdated || round == MAX_ROUND_COUNT {
            return result;
        }
    }
}

/// Restores the newest checkpoint to the local disk for oversized tasks, and to memory for the others.
async fn preload_checkpoint(
    worker: &WorkerContext,
    assignment: &Assignment,
) -> Result<PreloadedBolts> {
    let Some(own_index) = worker.find_own_index(assignment) else { return Ok(BTreeMap::new()) };
    let plan = ExecutionPlan::new(assignment)?;
    let start = StartingPoint::find(&*worker.store, plan.graph(), None).await?;
    ensure!(!start.is_savepoint(), "a savepoint replaces the state");
    let manifest = start.into_checkpoint();
    let states = derive_initial_states(&manifest, plan.graph())?;
    let run = worker.describe_run(&manifest.lineage, FencingToken::UNCLAIMED);
    let placement = StatePlacement::new(worker, &plan, own_index, &states);
    let mut restores = Vec::new();
    let mut stored_size = 0;
    for (index, component) in plan.iter_components() {
        let state = &states[&component.name];
        let append_only_since = state.append_only_since;
        let needs_migration = state.signature != plan.graph().describe_state(component).signature;
        let Some(newest_layer) = find_newest_layer(state).filter(|_| !needs_migration) else {
            continue;
        };
        let is_local = |&task: &_| plan.find_worker(index, task) == Some(own_index);
        for task in plan.iter_tasks(index).filter(is_local) {
            let context = TaskContext {
                plan: plan.as_plan(),
                component_index: index.0,
                task: task.0,
                run: &run,
                health: &worker.health,
                saved_items: &state.items,
            };
            let (id, groups) =
                (plan.get_task_id(index, task), get_owned_groups(task.0, plan.count_tasks(index)));
            let layers = Layers::new(worker.create_file_reader(), groups, &state.segments);
            if placement.is_oversized(id)
                && let Some(settings) = placement.create_file_settings(worker, context)?
            {
                for layer in layers.layers().chunks(1) {
                    let mut mirror = FileMirror::new(worker.create_file_reader(), settings.clone());
                    let names = mirror.restore_files(layer).await?.list_names();
                    let numbered = names.into_iter().map(|name| (assignment.number, name));
                    worker.preload_cache.files.lock().extend(numbered);
                }
            } else if append_only_since > 0
                && let Instance::Bolt(bolt) = worker.component_factory.create(context)?
            {
                let mut preloaded = PreloadedBolt { bolt, newest_layer, append_only_since };
                let key = (assignment.number, id);
                stored_size += layers.get_size();
                restores.push(async move {
                    layers.restore(None, |entry| preloaded.bolt.restore(entry)).await?;
                    Ok((key, preloaded))
                });
            }
        }
    }
    // The state of the previous run is still in memory.
    if worker.connections.has_running_assignment()
        && let Some(MemoryUsage { used, limit }) = MemoryUsage::from_cgroup()
    {
        let required = MEMORY_EXPANSION_FACTOR * stored_size;
        ensure!(
            used + required < limit,
            "the state needs up to {required} bytes of memory, and {used} of {limit} are in use"
        );
    }
    JoinSet::from_iter(restores).join_all().await.into_iter().collect()
}
