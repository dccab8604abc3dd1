//! The metrics of one worker.
//!
//! A worker publishes its rates in its Lease, and the operator may be of another release, so the
//! serialized names must not change.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Histogram;

/// The metrics of one worker. In a [`crate::Sample`] each counter has its total, and everywhere else
/// its rate per second.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkerMetrics {
    /// The number of the assignment that was measured. It is set only in a Lease.
    pub assignment: u64,
    /// The values by component name and task index.
    pub tasks: BTreeMap<String, BTreeMap<usize, TaskValues>>,
    /// The CPU usage of the worker's container, if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu: Option<Cpu>,
    /// The fraction of the container's memory limit that is used, or 0 without a limit.
    #[serde(skip_serializing_if = "is_default")]
    pub memory_ratio: f64,
    /// The values that are only displayed.
    #[serde(skip)]
    pub details: WorkerDetails,
}

/// The values that one worker has for one task.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TaskValues {
    /// The counter of the tuples that a bolt receives.
    #[serde(skip_serializing_if = "is_default")]
    pub received: f64,
    /// The counters of the emitted tuples, by stream.
    #[serde(skip_serializing_if = "is_default")]
    pub emitted: BTreeMap<String, f64>,
    /// The counter of the tuples that are sent to the `errors` stream.
    #[serde(skip_serializing_if = "is_default")]
    pub failed: f64,
    /// The counter of the seconds in the component's own code.
    #[serde(skip_serializing_if = "is_default")]
    pub busy: f64,
    /// The counter of the seconds of waiting for the component's server or child process.
    #[serde(skip_serializing_if = "is_default")]
    pub waiting: f64,
    /// For the head of a chain: the counter of the seconds in which it is runnable but has no CPU.
    #[serde(skip_serializing_if = "is_default")]
    pub runnable: f64,
    /// For the head of a chain: the counter of the seconds in which a downstream bolt blocks it.
    #[serde(skip_serializing_if = "is_default")]
    pub backpressured: f64,
    /// For the head of a chain: the fill ratio of its input queue.
    #[serde(skip)]
    pub queue_fill: f64,
    /// For a spout: the backlog in its source.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lag: Option<Lag>,
    /// For a spout: the number of its source's partitions that this task reads.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partitions: Option<usize>,
    /// The share of the most frequent key in what this task sends to each bolt, by the bolt's name.
    #[serde(skip_serializing_if = "is_default")]
    pub hottest_key_ratios: BTreeMap<String, f64>,
    /// For a keyed bolt: the location of its state, and how often it is found in memory.
    #[serde(skip)]
    pub state: StateValues,
}

/// The values of a task's keyed state.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct StateValues {
    /// The bytes in memory.
    pub memory: f64,
    /// The bytes on the local disk.
    pub disk: f64,
    /// The counter of the tuples whose key was looked up after the task began to spill.
    pub lookups: f64,
    /// The counter of those lookups whose key was not in memory.
    pub misses: f64,
}

/// The backlog in a spout's source.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub struct Lag {
    /// The size of the backlog.
    pub amount: f64,
    /// The unit of `amount`.
    pub unit: LagUnit,
    /// The change of `amount` per second.
    pub growth: f64,
}

/// The unit in which a source reports its backlog.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum LagUnit {
    /// The backlog is a number of records.
    Records,
    /// The backlog is a number of bytes.
    Bytes,
    /// The backlog is the time span of the unread records.
    Seconds,
}

/// The CPU usage of a container, including its child processes.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub struct Cpu {
    /// The counter of CPU seconds. Its rate is the number of cores in use.
    pub used: f64,
    /// The counter of the seconds of those scheduling periods in which the container was throttled.
    pub throttled: f64,
    /// The number of cores at which the kernel throttles the container.
    pub limit: Option<f64>,
    /// The number of cores that the container can run on.
    pub cores: f64,
}

/// The metrics of a worker that no decision depends on.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct WorkerDetails {
    /// The end-to-end latencies, in seconds.
    pub latency: Histogram,
    /// The durations of checkpoints, in seconds.
    pub checkpoint_duration: Histogram,
    /// The completion time of the latest checkpoint, in seconds since the Unix epoch.
    pub checkpoint_time: Option<f64>,
    /// The number of runs that have failed.
    pub restarts: f64,
    /// The resident memory of the process, in bytes.
    pub resident_memory: Option<f64>,
    /// The stored size of each component's state, in bytes.
    pub state_sizes: BTreeMap<String, f64>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl TaskValues {
    /// Returns the tuples of all streams, including `errors`. For a spout, those are the records
    /// that it reads.
    pub fn sum_output(&self) -> f64 {
        self.emitted.values().fold(self.failed, |sum, tuples| sum + tuples)
    }

    /// Returns the tuples of the stream `name`.
    pub fn get_stream_output(&self, name: &str) -> f64 {
        if name == "errors" { self.failed } else { self.emitted.get(name).copied().unwrap_or(0.0) }
    }
}

impl WorkerMetrics {
    /// Returns the values of `task` of `component`, which are inserted if they are missing.
    pub fn get_task_mut(&mut self, component: &str, task: usize) -> &mut TaskValues {
        self.tasks.entry(component.into()).or_default().entry(task).or_default()
    }

    /// Returns only what [`crate::Measurement::compute_traffic`] needs: the output of each stream,
    /// summed over the tasks.
    pub fn to_stream_totals(&self) -> WorkerMetrics {
        let mut totals = WorkerMetrics { assignment: self.assignment, ..WorkerMetrics::default() };
        for (component, tasks) in &self.tasks {
            for task in tasks.values().filter(|task| task.sum_output() > 0.0) {
                let total = totals.get_task_mut(component, 0);
                total.failed += task.failed;
                for (stream, tuples) in &task.emitted {
                    *total.emitted.entry(stream.clone()).or_default() += tuples;
                }
            }
        }
        totals
    }
}
