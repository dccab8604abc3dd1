//! A worker's Prometheus metrics. Counters are updated once per batch.
//!
//! Labels name only components, tasks and streams. A run's series are dropped when the next begins.

pub mod names;
mod run;
mod stopwatch;
mod tap;

use std::collections::BTreeMap;
use std::sync::Arc;

use gale_spi::{UserMetrics, WorkerHealth};
use parking_lot::Mutex;
use prometheus::core::Collector;
use prometheus::proto::{MetricFamily, MetricType};
use prometheus::{IntCounter, IntGauge, Registry};
use serde::{Deserialize, Serialize};

pub(crate) use self::run::RunMetrics;
pub(crate) use self::stopwatch::{Stopwatch, TimeCounterId};
pub(crate) use self::tap::SamplePoint;
pub use self::tap::{SampledTuple, Taps};
use crate::MemoryUsage;

/// A shared handle to all metrics of one worker.
#[derive(Clone)]
pub struct Metrics {
    /// The registry of the metrics that outlive a run.
    registry: Registry,
    health: WorkerHealth,
    current_run: Arc<Mutex<CurrentRun>>,
    pub(crate) restarts: IntCounter,
    pub(crate) user_metrics: UserMetrics,
}

#[derive(Clone, Default)]
struct CurrentRun {
    metrics: Arc<RunMetrics>,
    /// The totals of all earlier runs.
    earlier_totals: Progress,
}

/// The totals of one worker, for a progress display.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct Progress {
    /// The number of tuples that spouts have emitted.
    pub records: u64,
    /// The number of tuples that were sent to an `errors` stream.
    pub failed: u64,
    /// The amount of finite input that has been read, in each spout's own unit.
    pub done: u64,
    /// The total amount of finite input, in the same units.
    pub total: u64,
}

/// The current value of one time series.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Series {
    /// The name of the metric.
    pub name: String,
    /// The label values by label name.
    pub labels: BTreeMap<String, String>,
    /// The value of a counter or gauge, or the sum of a histogram.
    pub value: f64,
    /// The upper bound and cumulative count of each bucket of a histogram. The last counts all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub buckets: Vec<(f64, u64)>,
}

/// Registers a new collector. Names are constants and are registered once, so this cannot fail.
fn register_collector<C>(registry: &Registry, collector: prometheus::Result<C>) -> C
where
    C: Collector + Clone + 'static,
{
    collector
        .and_then(|collector| registry.register(Box::new(collector.clone())).map(|()| collector))
        .expect("metric names are valid and unique")
}

impl Metrics {
    /// Creates the metrics of a worker whose heartbeat is `health`.
    pub fn new(health: &WorkerHealth) -> prometheus::Result<Self> {
        let registry = Registry::new();
        let user_metrics = UserMetrics::default();
        for collector in user_metrics.collectors() {
            registry.register(collector)?;
        }
        #[cfg(target_os = "linux")]
        registry.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;
        let help = "Runs that have failed and restarted from a checkpoint.";
        let restarts = register_collector(&registry, IntCounter::new(names::RESTARTS, help));
        let health = health.clone();
        Ok(Metrics { registry, health, current_run: Arc::default(), restarts, user_metrics })
    }

    pub(crate) fn get_run_metrics(&self) -> Arc<RunMetrics> {
        self.current_run.lock().metrics.clone()
    }

    /// Replaces the series of the previous run, whose tasks may have moved to other workers.
    pub(crate) fn begin_run(&self, run_number: u64) -> Arc<RunMetrics> {
        let earlier_totals = self.get_progress();
        let metrics = Arc::new(RunMetrics::new(run_number));
        *self.current_run.lock() = CurrentRun { metrics: metrics.clone(), earlier_totals };
        metrics
    }

    /// Returns all series in the Prometheus text format.
    pub fn render_text(&self) -> String {
        let families = self.gather_families(&self.get_run_metrics());
        prometheus::TextEncoder::new().encode_to_string(&families).unwrap_or_default()
    }

    /// Returns the number of the current run, and all series.
    pub fn gather_series(&self) -> (u64, Vec<Series>) {
        let run = self.get_run_metrics();
        (run.run_number, flatten_families(self.gather_families(&run)).collect())
    }

    /// Returns the worker's totals over all of its runs.
    pub fn get_progress(&self) -> Progress {
        let CurrentRun { metrics, earlier_totals } = self.current_run.lock().clone();
        let sum_values = |collector: &dyn Collector| -> u64 {
            flatten_families(collector.collect())
                .filter(|sample| sample.name != names::EMITTED || sample.labels["role"] == "spout")
                .map(|sample| sample.value as u64)
                .sum()
        };
        Progress {
            records: earlier_totals.records + sum_values(&metrics.emitted),
            failed: earlier_totals.failed + sum_values(&metrics.failed),
            done: sum_values(&metrics.input_done),
            total: sum_values(&metrics.input_size),
        }
    }

    fn gather_families(&self, run: &RunMetrics) -> Vec<MetricFamily> {
        [self.registry.gather(), self.gather_status_gauges(), run.gather_families()].concat()
    }

    /// Returns the gauges that are computed at the time of the scrape.
    fn gather_status_gauges(&self) -> Vec<MetricFamily> {
        let heartbeat = self.health.0.borrow().clone();
        let dead_letters = heartbeat.dead_letters.as_ref();
        let memory = MemoryUsage::from_cgroup();
        let gauges = [
            (
                "gale_problems",
                "Operations that are failing and being retried.",
                Some(
                    heartbeat.transient_errors.len() as u64
                        + u64::from(heartbeat.failure.is_some()),
                ),
            ),
            (
                "gale_dead_letters",
                "The number of dead letters in the store.",
                dead_letters.map(|totals| totals.count),
            ),
            (
                "gale_dead_letters_size_bytes",
                "The size of the dead letters.",
                dead_letters.map(|totals| totals.size),
            ),
            (
                "gale_memory_used_bytes",
                "The container's memory usage, excluding its page cache.",
                memory.map(|memory| memory.used),
            ),
            (
                "gale_memory_limit_bytes",
                "The container's memory limit.",
                memory.map(|memory| memory.limit),
            ),
        ];
        let registry = Registry::new();
        for (name, help, value) in gauges {
            if let Some(value) = value {
                register_collector(&registry, IntGauge::new(name, help)).set(value as i64);
            }
        }
        registry.gather()
    }
}

fn flatten_families(families: Vec<MetricFamily>) -> impl Iterator<Item = Series> {
    families.into_iter().flat_map(|mut family| {
        family.take_metric().into_iter().map(move |metric| {
            let (value, buckets) = match family.get_field_type() {
                MetricType::COUNTER => (metric.get_counter().get_value(), Vec::new()),
                MetricType::HISTOGRAM => {
                    let histogram = metric.get_histogram();
                    let buckets = histogram
                        .get_bucket()
                        .iter()
                        .map(|bucket| (bucket.upper_bound(), bucket.cumulative_count()));
                    (
                        histogram.get_sample_sum(),
                        buckets.chain([(f64::MAX, histogram.get_sample_count())]).collect(),
                    )
                }
                _ => (metric.get_gauge().get_value(), Vec::new()),
            };
            let labels = metric
                .get_label()
                .iter()
                .map(|label| (label.name().into(), label.value().into()))
                .collect();
            Series { name: family.name().into(), labels, value, buckets }
        })
    })
}
