//! Groups a worker's tasks into executors, each of which polls one of its tasks at a time.

use std::sync::Arc;

use anyhow::Result;
use futures::TryStreamExt;
use futures::stream::FuturesUnordered;
use tokio::task::JoinSet;

use super::{LocalTask, RunContext};
use crate::task::{run_task, spawn_on_thread};

/// Spawns the executors of `tasks`, which must be sorted by task id. An executor runs on the shared
/// thread pool, or on a dedicated thread if one of its components may block.
pub(super) fn spawn_executors(
    run: &Arc<RunContext>,
    tasks: Vec<LocalTask>,
) -> Result<JoinSet<Result<()>>> {
    let plan = &run.plan;
    let get_executor = |task: &LocalTask| (task.head, plan.get_executor(task.head, task.index));
    let mut executors = JoinSet::new();
    let mut tasks = tasks.into_iter().peekable();
    while let Some(key @ (head, _)) = tasks.peek().map(get_executor) {
        let executor = std::iter::from_fn(|| tasks.next_if(|task| get_executor(task) == key))
            .map(|task| run_task(run.clone(), task))
            .collect::<FuturesUnordered<_>>()
            .try_collect::<()>();
        let may_block = plan
            .iter_chain(head)
            .any(|component| run.worker.component_factory.may_block(plan.get_component(component)));
        if may_block {
            executors.spawn(spawn_on_thread(plan.get_component(head).name.clone(), executor)?);
        } else {
            executors.spawn(executor);
        }
    }
    Ok(executors)
}
