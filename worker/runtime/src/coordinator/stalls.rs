//! Identifies the tasks that prevent a checkpoint from completing within `state.timeout`.
//!
//! A task that is blocked in user code cannot report that. Instead, each task that is only waiting
//! for other tasks reports so once a second. The cause is the tasks that have neither acknowledged
//! the checkpoint nor reported.

use std::collections::BTreeMap;
use std::time::Duration;

use gale_spi::WorkerHealth;
use tokio::time::Instant;

use crate::ids::TaskId;
use crate::plan::ExecutionPlan;

const PROBLEM_SUBJECT: &str = "checkpoint";
/// A waiting task reports at least once in this period.
const REPORT_LIFETIME: Duration = Duration::from_secs(2);
const MAX_LISTED_TASKS: usize = 5;

pub(super) struct StallDetector<'a> {
    plan: &'a ExecutionPlan,
    health: &'a WorkerHealth,
    /// The tasks that have not acknowledged the checkpoint, with the time of their latest report.
    pending: BTreeMap<TaskId, Option<Instant>>,
    deadline: Option<Instant>,
}

impl<'a> StallDetector<'a> {
    pub fn new(plan: &'a ExecutionPlan, health: &'a WorkerHealth) -> Self {
        StallDetector { plan, health, pending: BTreeMap::new(), deadline: None }
    }

    /// Returns when to call [`Self::report_stall`].
    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    pub fn begin_checkpoint(&mut self) {
        let ids = self.plan.iter_chain_heads().flat_map(|head| self.plan.get_task_ids(head).iter());
        self.pending = ids.map(|id| (id, None)).collect();
        let timeout = self.plan.graph().spec.state.get_timeout();
        self.deadline = Some(Instant::now() + timeout.max(REPORT_LIFETIME));
    }

    pub fn record_waiting(&mut self, task: TaskId) {
        self.pending.entry(task).and_modify(|report_time| *report_time = Some(Instant::now()));
    }

    pub fn record_ack(&mut self, task: TaskId) {
        self.pending.remove(&task);
        if self.pending.is_empty() {
            self.deadline = None;
            self.health.report(PROBLEM_SUBJECT, None);
        }
    }

    pub fn report_stall(&mut self) {
        self.deadline = Some(Instant::now() + REPORT_LIFETIME);
        let blocking = self.pending.iter().filter(|(_, report_time)| {
            report_time.is_none_or(|time| time.elapsed() >= REPORT_LIFETIME)
        });
        let names: Vec<_> =
            blocking.take(MAX_LISTED_TASKS).filter_map(|(&id, _)| self.describe_task(id)).collect();
        let cause = match &names[..] {
            [] => "the tasks are backpressured".to_string(),
            names => format!("it is blocked by {}", names.join(", ")),
        };
        let timeout = self.plan.graph().spec.state.get_timeout();
        let problem = format!(
            "the checkpoint has taken longer than state.timeout ({timeout:?}), so exactly-once \
             sinks publish nothing; {cause}"
        );
        self.health.report(PROBLEM_SUBJECT, Some(problem));
    }

    /// Names the task with all components of its chain, because any of them may be the cause.
    fn describe_task(&self, id: TaskId) -> Option<String> {
        let (head, task) = self.plan.resolve_task_id(id)?;
        let components = self.plan.iter_chain(head);
        let names: Vec<_> = components.map(|index| &*self.plan.get_component(index).name).collect();
        Some(format!("task {task} of `{}`", names.join("` → `")))
    }
}

impl Drop for StallDetector<'_> {
    fn drop(&mut self) {
        self.health.report(PROBLEM_SUBJECT, None);
    }
}
