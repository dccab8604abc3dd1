//! Converts the time series of a worker, which are identified by names and labels, to typed values.

use gale_metrics::{Lag, LagUnit, Sample, TaskValues, WorkerDetails, WorkerMetrics};

use super::{MetricsSnapshot, Series, names};

impl MetricsSnapshot {
    /// Returns the typed values of the series. It ignores those that it does not know.
    pub fn to_sample(&self) -> Sample {
        let mut totals = WorkerMetrics { cpu: self.cpu, ..WorkerMetrics::default() };
        for series in &self.series {
            match get_label(series, "task").parse() {
                Ok(task) => {
                    // The hottest key's series has the receiving component and the sending task.
                    let label =
                        if series.name == names::HOTTEST_KEY { "from" } else { "component" };
                    add_task_series(totals.get_task_mut(get_label(series, label), task), series);
                }
                Err(_) => add_worker_series(&mut totals.details, series),
            }
        }
        Sample { run_number: self.run_number, seconds: self.uptime_seconds, totals }
    }
}

fn get_label<'a>(series: &'a Series, name: &str) -> &'a str {
    series.labels.get(name).map_or("", String::as_str)
}

fn add_task_series(task: &mut TaskValues, series: &Series) {
    let value = series.value;
    let build_lag = |unit| Some(Lag { amount: value, unit, growth: 0.0 });
    match series.name.as_str() {
        names::RECEIVED => task.received = value,
        names::EMITTED => {
            task.emitted.insert(get_label(series, "stream").into(), value);
        }
        names::FAILED => task.failed = value,
        names::BUSY => task.busy = value,
        names::WAITING => task.waiting = value,
        names::RUNNABLE => task.runnable = value,
        names::BACKPRESSURED => task.backpressured = value,
        names::QUEUE_FILL => task.queue_fill = value,
        names::STATE_MEMORY => task.state.memory = value,
        names::STATE_DISK => task.state.disk = value,
        names::STATE_LOOKUPS => task.state.lookups = value,
        names::STATE_MISSES => task.state.misses = value,
        names::LAG_RECORDS => task.lag = build_lag(LagUnit::Records),
        names::LAG_BYTES => task.lag = build_lag(LagUnit::Bytes),
        names::LAG_SECONDS => task.lag = build_lag(LagUnit::Seconds),
        names::PARTITIONS => task.partitions = Some(value as usize),
        // The gauge is 0 until its sample is large enough.
        names::HOTTEST_KEY if value > 0.0 => {
            task.hottest_key_ratios.insert(get_label(series, "component").into(), value);
        }
        _ => {}
    }
}

fn add_worker_series(details: &mut WorkerDetails, series: &Series) {
    let value = series.value;
    match series.name.as_str() {
        names::LATENCY => details.latency.add_buckets(&series.buckets),
        names::CHECKPOINT_DURATION => details.checkpoint_duration.add_buckets(&series.buckets),
        names::CHECKPOINT_TIME => details.checkpoint_time = Some(value),
        names::RESTARTS => details.restarts = value,
        names::RESIDENT_MEMORY => details.resident_memory = Some(value),
        names::STATE_SIZE => {
            details.state_sizes.insert(get_label(series, "component").into(), value);
        }
        _ => {}
    }
}
