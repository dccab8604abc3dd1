//! Aggregates the workers' rates by task and by component.
//!
//! Rates are per second, and ratios are between 0 and 1. The serialized names are keys of
//! `gale status -o json`.

use gale_topology::Plan;
use gale_topology::graph::{Edge, Route};
use gale_topology::status::WorkerStatus;
use serde::Serialize;

use crate::{Lag, LagUnit, Measurement, RATE_WINDOW_SECONDS, StateValues};

/// A key with a smaller share cannot be told from the random variation of the senders' samples.
const MIN_HOT_KEY_RATIO: f64 = 0.1;
/// A lag of fewer records is never a backlog, however slow the source is.
const MIN_BACKLOG_RECORDS: f64 = 10.0;

/// The measurements of one component.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ComponentView {
    /// The component's name.
    pub name: String,
    /// The key of the component's kind in the manifest.
    pub kind: &'static str,
    /// The name of the first component of this component's chain.
    pub chain: String,
    /// The number of executors.
    pub replicas: usize,
    /// The maximum number of replicas that the current spec allows.
    #[serde(rename = "mostReplicas")]
    pub max_replicas: usize,
    /// The names of the output streams.
    pub streams: Vec<String>,
    /// The subscriptions of a bolt.
    pub inputs: Vec<InputView>,
    /// The rates are sums over all tasks, and the ratios are those of the most loaded executor.
    #[serde(flatten)]
    pub metrics: TaskMetrics,
    /// The load of the most loaded executor of the chain.
    pub chain_load: f64,
    /// The mean load of the executors of the chain.
    pub mean_chain_load: f64,
    /// The fraction of the input that has the most frequent key.
    #[serde(rename = "hottestKey")]
    pub hottest_key_ratio: Option<f64>,
    /// The index of the task that receives the most frequent key, if that key is hot.
    pub hot_key_task: Option<usize>,
    /// The backlog in a spout's source.
    pub lag: Option<LagView>,
    /// The number of partitions of a spout's source. Only one task reads each.
    pub partitions: Option<usize>,
    /// The stored size of the component's state, in bytes.
    pub state_size: Option<f64>,
    /// The memory that the component's keyed state uses, in bytes.
    pub state_memory: f64,
    /// The size of the component's state files on the workers' local disks, in bytes.
    pub state_disk: f64,
    /// The fraction of lookups that find their key in memory, in the tasks that have spilled.
    pub state_hit_ratio: Option<f64>,
    /// The measurements of each task.
    pub tasks: Vec<TaskView>,
}

/// The tuple rates and time ratios of a task, or their aggregates for a component.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskMetrics {
    /// The tuples that a bolt receives, or the records that a spout reads, including bad ones.
    pub received: f64,
    /// The tuples that are emitted on the streams other than `errors`.
    pub emitted: f64,
    /// The tuples that are sent to the `errors` stream.
    pub failed: f64,
    /// The fraction of time spent in the component's own code.
    pub busy: f64,
    /// The fraction of time spent waiting for the component's server or child process.
    pub waiting: f64,
    /// The fraction of time that the chain is runnable but has no CPU.
    pub runnable: f64,
    /// The fraction of time that the chain is blocked by a downstream bolt.
    pub backpressured: f64,
    /// The fill ratio of the chain's input queue.
    pub queue_fill: f64,
}

impl TaskMetrics {
    /// Returns the fraction of time that the component is busy or waiting.
    pub fn get_load(&self) -> f64 {
        self.busy + self.waiting
    }
}

/// The measurements of one task.
#[derive(Clone, Debug, Default, Serialize)]
pub struct TaskView {
    /// The name of the task's worker.
    pub worker: Option<String>,
    /// The task's rates and ratios.
    #[serde(flatten)]
    pub metrics: TaskMetrics,
}

/// One subscription of a bolt.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct InputView {
    /// The name of the upstream component.
    pub from: String,
    /// The name of the stream.
    pub stream: String,
    /// The description of the grouping, as in `gale explain`.
    pub grouping: String,
    /// The name of the grouping without its fields. It is empty if each task sends only to its counterpart.
    pub grouping_label: String,
    /// The tuples of the stream.
    pub rate: f64,
}

/// The backlog of all tasks of a spout.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct LagView {
    /// The sum over the tasks.
    #[serde(flatten)]
    pub total: Lag,
    /// The direction in which the backlog changes.
    pub trend: LagTrend,
}

/// The direction in which a backlog changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum LagTrend {
    /// The backlog grows, or is not being read.
    Growing,
    /// The backlog shrinks.
    Shrinking,
    /// The lag is constant, or too small to be a backlog.
    Steady,
}

impl Measurement {
    /// Returns the view of each component of `plan`, whose tasks run on `workers`.
    pub fn build_component_views(
        &self,
        plan: &Plan,
        workers: &[WorkerStatus],
    ) -> Vec<ComponentView> {
        let mut components: Vec<_> = (0..plan.layouts.len())
            .map(|index| self.build_component_view(plan, workers, index))
            .collect();
        for head in plan.iter_chain_heads() {
            let layout = &plan.layouts[head];
            let loads = (0..layout.executor_count).map(|executor| {
                let list_metrics = |index: usize| {
                    components[index].tasks[layout.get_executor_tasks(executor)]
                        .iter()
                        .map(|task| task.metrics)
                };
                let load: f64 = plan
                    .iter_chain(head)
                    .flat_map(list_metrics)
                    .map(|metrics| metrics.get_load())
                    .sum();
                let runnable =
                    list_metrics(head).map(|metrics| metrics.runnable).fold(0.0, f64::max);
                (load + runnable).min(1.0)
            });
            let (max_load, total_load) =
                loads.fold((0.0, 0.0), |(max, sum), load| (load.max(max), sum + load));
            for index in plan.iter_chain(head) {
                components[index].chain_load = max_load;
                components[index].mean_chain_load = total_load / layout.executor_count as f64;
            }
        }
        components
    }

    /// Leaves the chain loads at 0, because they depend on other components.
    fn build_component_view(
        &self,
        plan: &Plan,
        workers: &[WorkerStatus],
        index: usize,
    ) -> ComponentView {
        let component = &plan.graph.components[index];
        let layout = &plan.layouts[index];
        let name = &component.name;
        let inputs: Vec<_> =
            component.inputs.iter().map(|edge| self.build_input_view(plan, edge)).collect();
        let input_rate = inputs.iter().fold(0.0, |sum, input| sum + input.rate);
        let mut tasks = self.build_task_views(plan, workers, index);
        // A combiner's tuples are attributed to tasks by sampling, so only their proportions count.
        let attributed_rate: f64 = tasks.iter().map(|task| task.metrics.received).sum();
        if component.is_pre_aggregated() {
            let even_share = 1.0 / tasks.len() as f64;
            for TaskView { metrics, .. } in &mut tasks {
                let share = if attributed_rate > 0.0 {
                    metrics.received / attributed_rate
                } else {
                    even_share
                };
                metrics.received = share * input_rate;
            }
        }
        let metrics = aggregate_metrics(plan, index, &tasks);
        let busiest_task = (tasks.iter().map(|task| task.metrics.received).enumerate())
            .max_by(|(_, a), (_, b)| a.total_cmp(b))
            .filter(|(_, rate)| *rate > 0.0);
        // The senders' most frequent keys may differ, but one key is at most one task's input.
        let hottest_key_ratio = (self.compute_hottest_key_rate(plan, index).zip(busiest_task))
            .filter(|_| input_rate > 0.0)
            .map(|(key_rate, (_, task_rate))| {
                (key_rate / input_rate).min(task_rate / metrics.received)
            });
        let sum_state = |select: fn(StateValues) -> f64| {
            self.iter_tasks(name).fold(0.0, |sum, (_, task)| sum + select(task.state))
        };
        let lookup_rate = sum_state(|state| state.lookups);
        ComponentView {
            name: name.clone(),
            kind: component.kind.name(),
            chain: plan.graph.components[layout.chain_head].name.clone(),
            replicas: layout.executor_count,
            max_replicas: match component.kind.get_single_task_reason() {
                Some(_) => 1,
                None => component
                    .scale
                    .tasks
                    .map_or(gale_tuple::KEY_GROUP_COUNT, |tasks| tasks as usize),
            },
            streams: component.streams.iter().map(|stream| stream.name.clone()).collect(),
            metrics,
            inputs,
            hottest_key_ratio,
            hot_key_task: (busiest_task.map(|(task, _)| task))
                .filter(|_| hottest_key_ratio >= Some(MIN_HOT_KEY_RATIO)),
            lag: self.build_lag_view(name, metrics.received),
            partitions: (self.iter_tasks(name).map(|(_, task)| task.partitions))
                .sum::<Option<usize>>()
                .filter(|count| *count > 0),
            state_size: self
                .0
                .values()
                .find_map(|worker| worker.details.state_sizes.get(name).copied()),
            state_memory: sum_state(|state| state.memory),
            state_disk: sum_state(|state| state.disk),
            state_hit_ratio: (lookup_rate > 0.0)
                .then(|| (1.0 - sum_state(|state| state.misses) / lookup_rate).max(0.0)),
            tasks,
            ..ComponentView::default()
        }
    }

    fn build_task_views(
        &self,
        plan: &Plan,
        workers: &[WorkerStatus],
        index: usize,
    ) -> Vec<TaskView> {
        let layout = &plan.layouts[index];
        let component = &plan.graph.components[index];
        let mut tasks = vec![TaskView::default(); layout.task_count];
        for worker in workers {
            for &task_index in worker.tasks.get(&component.name).into_iter().flatten() {
                if let Some(task) = tasks.get_mut(task_index as usize) {
                    task.worker = Some(worker.name.clone());
                }
            }
        }
        for (task_index, values) in self.iter_tasks(&component.name) {
            if let Some(TaskView { metrics, .. }) = tasks.get_mut(task_index) {
                metrics.received +=
                    if component.is_spout() { values.sum_output() } else { values.received };
                metrics.emitted += values.emitted.values().sum::<f64>();
                metrics.failed += values.failed;
                metrics.busy += values.busy;
                metrics.waiting += values.waiting;
            }
        }
        for (task_index, values) in self.iter_tasks(&plan.graph.components[layout.chain_head].name)
        {
            if let Some(TaskView { metrics, .. }) = tasks.get_mut(task_index) {
                metrics.runnable += values.runnable;
                metrics.backpressured += values.backpressured;
                metrics.queue_fill += values.queue_fill;
            }
        }
        tasks
    }

    fn build_input_view(&self, plan: &Plan, edge: &Edge) -> InputView {
        InputView {
            from: plan.graph.components[edge.from].name.clone(),
            stream: plan.graph.get_source_stream(edge).name.clone(),
            grouping: plan.describe_grouping(edge),
            grouping_label: get_grouping_label(plan, edge),
            rate: self.compute_input_rate(&plan.graph, edge),
        }
    }

    /// Returns the total rate at which the senders of the bolt `index` send their most frequent keys.
    fn compute_hottest_key_rate(&self, plan: &Plan, index: usize) -> Option<f64> {
        let bolt = &plan.graph.components[index];
        let rates = bolt.inputs.iter().flat_map(|edge| {
            let stream = &plan.graph.get_source_stream(edge).name;
            self.iter_tasks(&plan.graph.components[edge.from].name).filter_map(|(_, sender)| {
                Some(sender.hottest_key_ratios.get(&bolt.name)? * sender.get_stream_output(stream))
            })
        });
        rates.reduce(|sum, rate| sum + rate).filter(|rate| *rate > 0.0)
    }

    fn build_lag_view(&self, spout: &str, read_rate: f64) -> Option<LagView> {
        // Tasks may share a source whose lag only one of them reports. What the others read is
        // missing from that task's arrivals and from its reads alike, so the growth is right.
        let total =
            self.iter_tasks(spout).filter_map(|(_, task)| task.lag).reduce(|sum, lag| Lag {
                amount: sum.amount + lag.amount,
                growth: sum.growth + lag.growth,
                ..sum
            })?;
        Some(LagView { total, trend: classify_lag(total, read_rate) })
    }
}

fn classify_lag(Lag { amount, unit, growth }: Lag, read_rate: f64) -> LagTrend {
    // Less than one second of input is not a backlog.
    let is_backlog = match unit {
        LagUnit::Records => amount > read_rate.max(MIN_BACKLOG_RECORDS),
        LagUnit::Bytes => amount > read_rate,
        LagUnit::Seconds => amount > 1.0,
    };
    // A lag that has only just appeared may be one batch of the producer.
    let is_persistent = amount > 2.0 * RATE_WINDOW_SECONDS * growth;
    if !is_backlog {
        LagTrend::Steady
    } else if growth < 0.0 {
        LagTrend::Shrinking
    } else if is_persistent && (growth > 0.0 || read_rate == 0.0) {
        LagTrend::Growing
    } else {
        LagTrend::Steady
    }
}

fn aggregate_metrics(plan: &Plan, index: usize, tasks: &[TaskView]) -> TaskMetrics {
    type Selector = fn(&TaskMetrics) -> f64;
    let layout = &plan.layouts[index];
    let sum_by = |tasks: &[TaskView], select: Selector| {
        tasks.iter().fold(0.0, |sum, task| sum + select(&task.metrics))
    };
    let max_by_task = |select: Selector| {
        tasks.iter().map(|task| select(&task.metrics)).fold(0.0, f64::max).min(1.0)
    };
    let max_by_executor = |select: Selector| {
        (0..layout.executor_count)
            .map(|executor| sum_by(&tasks[layout.get_executor_tasks(executor)], select))
            .fold(0.0, f64::max)
            .min(1.0)
    };
    TaskMetrics {
        received: sum_by(tasks, |metrics| metrics.received),
        emitted: sum_by(tasks, |metrics| metrics.emitted),
        failed: sum_by(tasks, |metrics| metrics.failed),
        busy: max_by_executor(|metrics| metrics.busy),
        waiting: max_by_executor(|metrics| metrics.waiting),
        runnable: max_by_task(|metrics| metrics.runnable),
        backpressured: max_by_task(|metrics| metrics.backpressured),
        queue_fill: max_by_task(|metrics| metrics.queue_fill),
    }
}

fn get_grouping_label(plan: &Plan, edge: &Edge) -> String {
    match edge.route {
        Route::Any | Route::Ordered | Route::Forward => String::new(),
        Route::Fields(_) => "fields".into(),
        Route::PartialKey(_) => "partialKey".into(),
        Route::Modulo
        | Route::Shuffle
        | Route::LocalOrShuffle
        | Route::All
        | Route::Global
        | Route::Direct
        | Route::Custom(_) => plan.describe_grouping(edge),
    }
}
