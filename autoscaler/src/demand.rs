//! Derives from one measurement the executor time and the CPU that each component needs for its input.

use gale_metrics::{
    ComponentView, LagTrend, LagUnit, Measurement, SATURATION_THRESHOLD, WorkerMetrics,
};
use gale_topology::Plan;
use gale_topology::graph::Route;
use gale_topology::spec::parse_quantity;
use gale_topology::status::WorkerStatus;

use crate::model::{ReplicaRule, ScalingModel};
use crate::sizing::predict_worker_load;

/// A backlog should be processed within this many seconds.
const CATCH_UP_SECONDS: f64 = 30.0;
/// The assumed ratio of the input rate to the read rate, if a source cannot report it. It also bounds
/// the capacity that one decision adds for a backlog.
const UNKNOWN_RATE_FACTOR: f64 = 2.0;
/// A measurement is not extrapolated further than this.
const MAX_RATE_FACTOR: f64 = 10.0;
/// A smaller imbalance between executors is treated as random variation.
const MIN_SKEW: f64 = 0.1;
/// Above this [`Demand::excess_load`], more workers hardly relieve the busiest one.
const MAX_EXCESS_LOAD: f64 = 0.6;
/// The limit for the executors of one component in one worker. Each may have a child process.
pub(crate) const MAX_EXECUTORS_PER_WORKER: usize = 16;

/// A running topology, with the rates of all its workers.
pub struct Observation<'a> {
    /// The plan that the workers run. It is of the same spec as the model.
    pub plan: &'a Plan,
    /// The tasks of each worker.
    pub workers: &'a [WorkerStatus],
    /// The rates of the workers.
    pub measurement: &'a Measurement,
    /// The problems that the workers report.
    pub health: Health,
}

/// How a topology's problems restrict its scaling.
#[derive(Clone, Debug, PartialEq)]
pub enum Health {
    /// There is no problem.
    Healthy,
    /// A problem may be lowering the load, so no capacity is removed.
    Degraded,
    /// The named component or store is failing, so the measurement says nothing about capacity.
    Failing(String),
}

/// What prevents more capacity from raising the throughput.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Limit {
    MaxWorkers,
    /// One worker's CPU goes mostly to work that no component accounts for.
    ExcessLoad,
    /// The component with this index has a hot key or partition.
    Skew(usize),
    /// The component with this index has its maximum number of useful replicas.
    Replicas(usize),
}

pub(crate) struct Demand {
    /// The demand of each component, at the highest throughput up to the input rate that is attainable.
    pub components: Vec<ComponentDemand>,
    pub views: Vec<ComponentView>,
    /// The cores that one worker can use.
    pub worker_cores: f64,
    /// The load of the most loaded executor or worker.
    pub max_load: f64,
    /// By how much a saturated worker's load exceeds its components' share, as with the coordinator's work.
    /// More workers would not divide that.
    pub excess_load: f64,
    /// Whether a lack of capacity can be what keeps a spout from reading more.
    pub is_saturated: bool,
    /// The reason why the input rate is not attainable, if it is not.
    pub limit: Option<Limit>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct ComponentDemand {
    /// The number of fully loaded executors.
    pub time: f64,
    /// The number of cores.
    pub cpu: f64,
    /// The share of the load that stays on one executor, however many there are.
    pub skew: f64,
    /// The highest number of replicas that is allowed and can have work.
    pub max_replicas: usize,
}

impl ComponentDemand {
    /// Returns the share of the load that the busiest of `count` executors or workers has.
    pub fn get_busiest_share(&self, count: usize) -> f64 {
        self.skew + (1.0 - self.skew) / count as f64
    }
}

impl Demand {
    pub fn new(model: &ScalingModel, observation: &Observation<'_>) -> Self {
        let Observation { plan, workers, measurement, .. } = observation;
        let views = measurement.build_component_views(plan, workers);
        let worker_cores = find_worker_cores(model, measurement);
        let worker_loads =
            measurement.0.values().filter_map(|worker| Some(worker.cpu?.used / worker_cores));
        let max_worker_load = worker_loads.fold(0.0, f64::max);
        let max_load = views.iter().map(|view| view.chain_load).fold(max_worker_load, f64::max);
        let is_saturated = max_load >= SATURATION_THRESHOLD
            || views.iter().any(|view| view.metrics.backpressured >= 0.5);

        let mut components = vec![ComponentDemand::default(); views.len()];
        for worker in measurement.0.values() {
            add_worker_usage(model, worker, &mut components);
        }
        for (index, view) in views.iter().enumerate() {
            components[index].max_replicas = find_max_replicas(model, index, view, &components);
            components[index].skew = match model.group_heads[index] {
                head if head == index => {
                    measure_skew(plan, index, view, components[index].max_replicas)
                }
                head => components[head].skew,
            };
        }
        let mut demand = Demand {
            components,
            views,
            worker_cores,
            max_load,
            excess_load: 0.0,
            is_saturated,
            limit: None,
        };
        if max_worker_load >= SATURATION_THRESHOLD {
            let predicted_load = predict_worker_load(model, &demand, workers.len().max(1));
            demand.excess_load = (max_worker_load - predicted_load).max(0.0);
        }
        if is_saturated {
            demand.extrapolate_to_input(model);
        }
        demand
    }

    /// Returns the records per second that all spouts read.
    pub fn get_read_rate(&self) -> f64 {
        let spouts = self.views.iter().filter(|view| view.inputs.is_empty());
        spouts.map(|spout| spout.metrics.received).sum()
    }

    /// Scales the measured usage to the input rate. If a limit makes that rate unattainable, the spouts
    /// upstream of it are scaled only as far as it allows, so that no capacity is added in vain.
    fn extrapolate_to_input(&mut self, model: &ScalingModel) {
        let target_load = model.get_target_load();
        let mut factors: Vec<_> =
            self.views.iter().map(|view| estimate_rate_factor(view, target_load)).collect();
        let unlimited = self.scale_components(model, &factors);
        let max_workers = model.settings.max_workers as usize;
        let total_cpu: f64 = unlimited.iter().map(|component| component.cpu).sum();
        let mut worst = (total_cpu / (max_workers as f64 * self.worker_cores), Limit::MaxWorkers);
        let mut spout_overloads = vec![worst.0.max(1.0); factors.len()];
        for (index, component) in unlimited.iter().enumerate() {
            let max_replicas = component.max_replicas;
            let (time, cpu) = (model.iter_group(index).map(|member| &unlimited[member]))
                .filter(|member| member.max_replicas <= max_replicas)
                .fold((0.0, 0.0), |(time, cpu), member| (time + member.time, cpu + member.cpu));
            let share = component.get_busiest_share(max_replicas);
            let overload = share * f64::max(time, cpu / self.worker_cores);
            if overload <= 1.0 {
                continue;
            }
            for upstream in
                model.graph.find_upstream(&model.graph.components[index]).into_iter().chain([index])
            {
                spout_overloads[upstream] = spout_overloads[upstream].max(overload);
            }
            if overload > worst.0 {
                let limit = if component.skew >= share / 2.0 {
                    Limit::Skew(model.group_heads[index])
                } else if max_replicas == max_workers * MAX_EXECUTORS_PER_WORKER {
                    Limit::MaxWorkers
                } else {
                    Limit::Replicas(index)
                };
                worst = (overload, limit);
            }
        }
        for (factor, overload) in factors.iter_mut().zip(spout_overloads) {
            *factor /= overload;
        }
        self.components = self.scale_components(model, &factors);
        self.limit = (worst.0 > 1.0)
            .then_some(worst.1)
            .or((self.excess_load > MAX_EXCESS_LOAD).then_some(Limit::ExcessLoad));
    }

    /// Returns the usage of each component if each spout's rate is multiplied by its entry in
    /// `spout_factors`. A bolt's ratio of output to input is assumed to stay the same.
    fn scale_components(
        &self,
        model: &ScalingModel,
        spout_factors: &[f64],
    ) -> Vec<ComponentDemand> {
        let mut factors = spout_factors.to_vec();
        for (index, bolt) in
            model.graph.components.iter().enumerate().filter(|(_, component)| !component.is_spout())
        {
            let (scaled_rate, rate) = (bolt.inputs.iter().zip(&self.views[index].inputs)).fold(
                (0.0, 0.0),
                |(scaled, sum), (edge, input)| {
                    (scaled + factors[edge.from] * input.rate, sum + input.rate)
                },
            );
            factors[index] = if rate > 0.0 { scaled_rate / rate } else { 1.0 };
        }
        (self.components.iter().zip(factors))
            .map(|(usage, factor)| ComponentDemand {
                time: factor * usage.time,
                cpu: factor * usage.cpu,
                ..*usage
            })
            .collect()
    }
}

/// Returns a worker's CPU limit, or else its stated request, or else the cores of the smallest node.
fn find_worker_cores(model: &ScalingModel, measurement: &Measurement) -> f64 {
    let cpus = || measurement.0.values().filter_map(|worker| worker.cpu);
    let resources = model.graph.spec.workers.resources.as_ref();
    let request =
        resources.and_then(|resources| parse_quantity(resources.requests.as_ref()?.get("cpu")?));
    (cpus().filter_map(|cpu| cpu.limit).reduce(f64::min))
        .or(request.filter(|cores| *cores > 0.0))
        .or(cpus().map(|cpu| cpu.cores).reduce(f64::min))
        .unwrap_or(1.0)
}

/// Adds the executor time and the CPU of one worker's tasks to `components`.
fn add_worker_usage(
    model: &ScalingModel,
    worker: &WorkerMetrics,
    components: &mut [ComponentDemand],
) {
    let times: Vec<_> = (model.graph.components.iter())
        .map(|component| {
            let tasks =
                worker.tasks.get(&component.name).into_iter().flat_map(|tasks| tasks.values());
            let (busy, waiting) = tasks.fold((0.0, 0.0), |(busy, waiting), task| {
                (busy + task.busy, waiting + task.waiting)
            });
            // A child process uses the container's CPU while its task waits for it.
            (busy, waiting, if component.kind.is_user_code() { waiting } else { 0.0 })
        })
        .collect();
    let (total_busy, total_child) = times
        .iter()
        .fold((0.0, 0.0), |(sum, child_sum), (busy, _, child)| (sum + busy, child_sum + child));
    let (used, throttled) =
        worker.cpu.map_or((total_busy, 0.0), |cpu| (cpu.used, cpu.throttled.min(1.0)));
    // A task that the kernel has paused still counts as busy, but more executors would not help it. In
    // the throttled periods, the tasks' times are therefore reduced to the CPU time.
    let time_factor =
        1.0 - throttled * (1.0 - divide_or_zero(used, total_busy + total_child).min(1.0));
    let own_cpu = if total_child > 0.0 { used.min(time_factor * total_busy) } else { used };
    for (component, (busy, waiting, child)) in components.iter_mut().zip(times) {
        component.time += time_factor * (busy + child) + (waiting - child);
        component.cpu += own_cpu * divide_or_zero(busy, total_busy)
            + (used - own_cpu) * divide_or_zero(child, total_child);
    }
}

fn divide_or_zero(dividend: f64, divisor: f64) -> f64 {
    if divisor > 0.0 { dividend / divisor } else { 0.0 }
}

/// `components` must have the maximum replicas of the components upstream of `index`.
fn find_max_replicas(
    model: &ScalingModel,
    index: usize,
    view: &ComponentView,
    components: &[ComponentDemand],
) -> usize {
    let max_workers = model.settings.max_workers as usize;
    let allowed = match model.rules[index] {
        ReplicaRule::Stated(count) => count,
        ReplicaRule::Single => 1,
        ReplicaRule::PerWorker => max_workers,
        ReplicaRule::Scalable => {
            model.get_max_tasks(index).min(max_workers * MAX_EXECUTORS_PER_WORKER)
        }
    };
    let reachable_tasks =
        model.graph.components[index].inputs.iter().map(|edge| match &edge.route {
            Route::Global | Route::All => 1,
            Route::Fields(slots) if slots.is_empty() => 1,
            Route::Ordered | Route::Modulo => {
                let sender_tasks = model.graph.components[edge.from].scale.tasks;
                sender_tasks.map_or(components[edge.from].max_replicas, |tasks| tasks as usize)
            }
            _ => allowed,
        });
    reachable_tasks.max().or(view.partitions).map_or(allowed, |count| count.min(allowed))
}

/// Returns the share of the tuples of the component `index` that has one key or one partition.
fn measure_skew(plan: &Plan, index: usize, view: &ComponentView, max_replicas: usize) -> f64 {
    let component = &plan.graph.components[index];
    let is_balanced = |route: &Route| matches!(route, Route::Shuffle | Route::LocalOrShuffle);
    // A combiner reduces a hot key to one row for each flush.
    if component.is_pre_aggregated()
        || (!component.is_spout() && component.inputs.iter().all(|edge| is_balanced(&edge.route)))
    {
        return 0.0;
    }
    let executor_rates = (0..view.replicas).map(|executor| {
        let tasks = &view.tasks[plan.layouts[index].get_executor_tasks(executor)];
        tasks.iter().map(|task| task.metrics.received).sum::<f64>()
    });
    let busiest_share = divide_or_zero(executor_rates.fold(0.0, f64::max), view.metrics.received);
    let even_share = 1.0 / view.replicas.min(max_replicas) as f64;
    let skew = divide_or_zero(busiest_share - even_share, 1.0 - even_share)
        .max(view.hottest_key_ratio.unwrap_or(0.0));
    if skew >= MIN_SKEW { skew.min(1.0) } else { 0.0 }
}

/// Returns the factor by which a spout of a saturated topology must multiply its read rate. A backlog may
/// use all of the capacity, so its part is multiplied by `target_load`.
fn estimate_rate_factor(spout: &ComponentView, target_load: f64) -> f64 {
    let read_rate = spout.metrics.received;
    let is_blocked = spout.chain_load + spout.metrics.backpressured >= SATURATION_THRESHOLD;
    let Some(view) = spout.lag.filter(|_| read_rate > 0.0) else {
        return if is_blocked && read_rate > 0.0 { UNKNOWN_RATE_FACTOR } else { 1.0 };
    };
    let lag = view.total;
    // Both are relative to the read rate, so `backlog` is in seconds of reading.
    let (arrival, backlog) = match lag.unit {
        LagUnit::Records => (1.0 + lag.growth / read_rate, lag.amount / read_rate),
        LagUnit::Seconds => {
            let arrival = 1.0 / (1.0 - lag.growth).max(1.0 / MAX_RATE_FACTOR);
            (arrival, arrival * lag.amount)
        }
        // The read rate in bytes is not known.
        LagUnit::Bytes => {
            return match view.trend {
                LagTrend::Shrinking if lag.amount < -lag.growth * CATCH_UP_SECONDS => target_load,
                LagTrend::Growing | LagTrend::Shrinking => UNKNOWN_RATE_FACTOR,
                LagTrend::Steady => 1.0,
            };
        }
    };
    let arrival = arrival.max(0.0);
    let catch_up =
        (arrival + backlog / CATCH_UP_SECONDS).min(UNKNOWN_RATE_FACTOR * arrival.max(1.0));
    arrival.max(catch_up * target_load).min(MAX_RATE_FACTOR)
}
