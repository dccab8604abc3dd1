//! The metrics of one run.

use std::collections::BTreeSet;
use std::sync::Arc;

use gale_disk::StateMetrics;
use gale_topology::graph::Component;
use parking_lot::Mutex;
use prometheus::core::Collector;
use prometheus::proto::MetricFamily;
use prometheus::{
    CounterVec, GaugeVec, HistogramOpts, HistogramVec, IntCounterVec, Opts, Registry,
    exponential_buckets,
};

use super::names::*;
use super::{Stopwatch, TimeCounterId, flatten_families, register_collector};
use crate::ids::TaskIndex;

const TASK_LABELS: &[&str] = &["component", "task"];

pub(crate) struct RunMetrics {
    /// The number of the run's first manifest, or 0 outside a run.
    pub run_number: u64,
    registry: Registry,
    stopwatches: Mutex<Vec<Arc<Stopwatch>>>,
    pub emitted: IntCounterVec,
    pub failed: IntCounterVec,
    pub received: IntCounterVec,
    pub busy: CounterVec,
    pub waiting: CounterVec,
    publishing: CounterVec,
    pub backpressured: CounterVec,
    pub runnable: CounterVec,
    pub queue_fill: GaugeVec,
    pub hottest_key: GaugeVec,
    pub lag_records: GaugeVec,
    pub lag_bytes: GaugeVec,
    pub lag_seconds: GaugeVec,
    pub partitions: GaugeVec,
    pub watermark: GaugeVec,
    pub input_done: GaugeVec,
    pub input_size: GaugeVec,
    pub latency: HistogramVec,
    state_memory: GaugeVec,
    state_disk: GaugeVec,
    state_lookups: IntCounterVec,
    state_misses: IntCounterVec,
    // The remaining metrics have series only on the coordinator.
    pub state_size: GaugeVec,
    pub checkpoint_duration: HistogramVec,
    pub checkpoint_time: GaugeVec,
    pub checkpoint_size: GaugeVec,
    pub checkpoint_written: IntCounterVec,
}

impl Default for RunMetrics {
    fn default() -> Self {
        RunMetrics::new(0)
    }
}

impl RunMetrics {
    pub fn new(run_number: u64) -> Self {
        let registry = Registry::new();
        let create_counter = |name, help, labels| {
            register_collector(&registry, IntCounterVec::new(Opts::new(name, help), labels))
        };
        let create_timer = |name, help| {
            register_collector(&registry, CounterVec::new(Opts::new(name, help), TASK_LABELS))
        };
        let create_gauge = |name, help, labels| {
            register_collector(&registry, GaugeVec::new(Opts::new(name, help), labels))
        };
        // The buckets range from 32 microseconds to over a minute.
        let create_histogram = |name, help, labels| {
            let histogram = exponential_buckets(32e-6, 2.0, 22).and_then(|bounds| {
                HistogramVec::new(HistogramOpts::new(name, help).buckets(bounds), labels)
            });
            register_collector(&registry, histogram)
        };
        RunMetrics {
            run_number,
            stopwatches: Mutex::default(),
            emitted: create_counter(
                EMITTED,
                "Tuples emitted, or staged by a sink.",
                &["component", "task", "role", "stream"],
            ),
            failed: create_counter(
                FAILED,
                "Tuples sent to the errors stream.",
                &["component", "task", "role"],
            ),
            received: create_counter(
                RECEIVED,
                "Tuples that a bolt has started, or records that a spout has read.",
                TASK_LABELS,
            ),
            busy: create_timer(BUSY, "Time spent in a component's code."),
            waiting: create_timer(
                WAITING,
                "Time in which a component's server or child process worked for an otherwise idle task.",
            ),
            publishing: create_timer(PUBLISHING, "Time in which a sink was writing to its server."),
            backpressured: create_timer(
                BACKPRESSURED,
                "Time in which a chain was blocked by a downstream bolt.",
            ),
            runnable: create_timer(
                RUNNABLE,
                "Time in which a chain was runnable, but had yielded the CPU.",
            ),
            queue_fill: create_gauge(
                QUEUE_FILL,
                "The fill ratio of a chain's input queue.",
                TASK_LABELS,
            ),
            hottest_key: create_gauge(
                HOTTEST_KEY,
                "The share of the most frequent key in a sample of what one task sends to a component.",
                &["component", "from", "task"],
            ),
            lag_records: create_gauge(
                LAG_RECORDS,
                "Unread records in a spout's source.",
                TASK_LABELS,
            ),
            lag_bytes: create_gauge(LAG_BYTES, "Unread bytes in a spout's files.", TASK_LABELS),
            lag_seconds: create_gauge(
                LAG_SECONDS,
                "The time span of the unread entries in a spout's stream.",
                TASK_LABELS,
            ),
            partitions: create_gauge(PARTITIONS, "Partitions that a task reads.", TASK_LABELS),
            watermark: create_gauge(
                WATERMARK,
                "The event time up to which a chain has closed its windows.",
                TASK_LABELS,
            ),
            input_done: create_gauge(
                "gale_input_done",
                "The amount of finite input that a spout task has read.",
                TASK_LABELS,
            ),
            input_size: create_gauge(
                "gale_input_size",
                "The size of a spout task's finite input.",
                TASK_LABELS,
            ),
            state_memory: create_gauge(
                STATE_MEMORY,
                "The estimated size of a task's keyed state in memory.",
                TASK_LABELS,
            ),
            state_disk: create_gauge(
                STATE_DISK,
                "The size of a task's keyed state on the local disk.",
                TASK_LABELS,
            ),
            state_lookups: create_counter(
                STATE_LOOKUPS,
                "Tuples that a task has received since its state went to disk.",
                TASK_LABELS,
            ),
            state_misses: create_counter(
                STATE_MISSES,
                "Lookups of keys that were not in memory.",
                TASK_LABELS,
            ),
            latency: create_histogram(
                LATENCY,
                "Sampled time from a spout's read until a sink has written the results.",
                &["component"],
            ),
            state_size: create_gauge(
                STATE_SIZE,
                "The stored size of a component's state.",
                &["component"],
            ),
            checkpoint_duration: create_histogram(
                CHECKPOINT_DURATION,
                "Time from a checkpoint's barrier to its commit.",
                &[],
            ),
            checkpoint_time: create_gauge(
                CHECKPOINT_TIME,
                "The completion time of the latest checkpoint, even if it had no changes.",
                &[],
            ),
            checkpoint_size: create_gauge(
                CHECKPOINT_SIZE,
                "The bytes that a restore would read.",
                &[],
            ),
            checkpoint_written: create_counter(
                "gale_checkpoint_written_bytes_total",
                "Bytes that checkpoints have added to the store.",
                &[],
            ),
            registry,
        }
    }

    pub fn create_state_metrics(&self, component: &Component, task: TaskIndex) -> StateMetrics {
        let labels = [&component.name, &task.to_string()];
        StateMetrics {
            memory_size: self.state_memory.with_label_values(&labels),
            disk_size: self.state_disk.with_label_values(&labels),
            lookups: self.state_lookups.with_label_values(&labels),
            misses: self.state_misses.with_label_values(&labels),
        }
    }

    /// Creates the stopwatch of one chain's task.
    pub fn create_stopwatch(&self) -> Arc<Stopwatch> {
        let stopwatch = Arc::<Stopwatch>::default();
        self.stopwatches.lock().push(stopwatch.clone());
        stopwatch
    }

    /// Creates the stopwatch and the counter of a committer. Without a `sink`, no time is counted.
    pub fn create_publish_timer(
        &self,
        sink: Option<&Component>,
        task: TaskIndex,
    ) -> (Arc<Stopwatch>, TimeCounterId) {
        let stopwatch = self.create_stopwatch();
        let counter = sink.map_or(TimeCounterId::IDLE, |sink| {
            stopwatch
                .add_counter(self.publishing.with_label_values(&[&sink.name, &task.to_string()]))
        });
        (stopwatch, counter)
    }

    /// Returns the names of the components that are working now, and not waiting for other tasks.
    pub fn list_working_components(&self) -> BTreeSet<String> {
        let stopwatches = self.stopwatches.lock();
        let counters = stopwatches.iter().filter_map(|stopwatch| stopwatch.get_active_counter());
        counters
            .flat_map(|counter| flatten_families(counter.collect()))
            .filter(|series| [BUSY, WAITING, PUBLISHING].contains(&&*series.name))
            .filter_map(|mut series| series.labels.remove("component"))
            .collect()
    }

    pub(super) fn gather_families(&self) -> Vec<MetricFamily> {
        for stopwatch in self.stopwatches.lock().iter() {
            stopwatch.record_elapsed();
        }
        self.registry.gather()
    }
}
