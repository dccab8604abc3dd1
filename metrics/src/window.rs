//! Computes the rates of one worker from consecutive samples.

use std::collections::VecDeque;
use std::time::Duration;

use crate::{Cpu, LagUnit, TaskValues, WorkerMetrics};

/// Rates are averaged over about this many seconds, once the samples span that long.
pub const RATE_WINDOW_SECONDS: f64 = 4.0;
/// The shortest interval between two samples that gives a meaningful rate.
pub const MIN_RATE_WINDOW: Duration = Duration::from_secs(1);
/// A counter that advances in bursts is averaged over up to this many seconds.
const HISTORY_SECONDS: f64 = 30.0;
/// After a longer gap in polling, an old sample would average the rates over the whole gap.
const MAX_GAP_SECONDS: f64 = 15.0;

/// The metrics of a worker at one instant.
#[derive(Clone, Debug, Default)]
pub struct Sample {
    /// The number of the worker's run. Counters are reset when it changes.
    pub run_number: u64,
    /// The time by the worker's monotonic clock.
    pub seconds: f64,
    /// The totals of the counters, and the values of the gauges.
    pub totals: WorkerMetrics,
}

/// The recent samples of one run of one worker, oldest first.
#[derive(Default)]
pub struct SampleWindow(VecDeque<Sample>);

/// The times and the values of one counter or gauge, oldest first.
struct TimeSeries(Vec<(f64, f64)>);

impl SampleWindow {
    /// Appends `latest`, and removes the samples that are no longer needed.
    pub fn push_sample(&mut self, latest: Sample) {
        let continues_window = self.0.back().is_some_and(|previous| {
            previous.run_number == latest.run_number
                && (0.0..MAX_GAP_SECONDS).contains(&(latest.seconds - previous.seconds))
        });
        self.0.retain(|old| continues_window && latest.seconds - old.seconds <= HISTORY_SECONDS);
        self.0.push_back(latest);
    }

    /// Returns the time from the oldest sample to the latest.
    pub fn get_span_seconds(&self) -> f64 {
        self.0
            .front()
            .zip(self.0.back())
            .map_or(0.0, |(oldest, latest)| latest.seconds - oldest.seconds)
    }

    /// Returns whether the samples are far enough apart to give rates.
    pub fn has_rates(&self) -> bool {
        self.get_span_seconds() >= MIN_RATE_WINDOW.as_secs_f64() / 2.0
    }

    /// Returns the rate of each counter and the latest value of each gauge. The rates are 0 unless
    /// the window [has rates](Self::has_rates).
    pub fn compute_rates(&self) -> WorkerMetrics {
        let Some(latest) = self.0.back() else { return WorkerMetrics::default() };
        let mut rates = latest.totals.clone();
        for (component, tasks) in &mut rates.tasks {
            for (index, task) in tasks {
                let history = self.0.iter().filter_map(|sample| {
                    Some((sample.seconds, sample.totals.tasks.get(component)?.get(index)?))
                });
                convert_task_to_rates(task, &history.collect::<Vec<_>>());
            }
        }
        if let Some(cpu) = &mut rates.cpu {
            let compute_rate = |get_value: fn(Cpu) -> f64| {
                let points =
                    self.0.iter().filter_map(|old| Some((old.seconds, get_value(old.totals.cpu?))));
                TimeSeries(points.collect()).compute_recent_rate()
            };
            cpu.used = compute_rate(|cpu| cpu.used);
            cpu.throttled = compute_rate(|cpu| cpu.throttled);
        }
        let is_outside_window = |old: &&Sample| latest.seconds - old.seconds >= RATE_WINDOW_SECONDS;
        let baseline = &self.0.iter().rfind(is_outside_window).unwrap_or(&self.0[0]).totals.details;
        rates.details.latency.subtract_counts(&baseline.latency);
        rates.details.checkpoint_duration.subtract_counts(&baseline.checkpoint_duration);
        rates
    }
}

/// Replaces each counter of `task` with its rate in `history`.
fn convert_task_to_rates(task: &mut TaskValues, history: &[(f64, &TaskValues)]) {
    let select = |get_value: &dyn Fn(&TaskValues) -> Option<f64>| {
        let points = history.iter().filter_map(|&(time, old)| Some((time, get_value(old)?)));
        TimeSeries(points.collect())
    };
    task.received = select(&|old| Some(old.received)).compute_tuple_rate();
    task.failed = select(&|old| Some(old.failed)).compute_tuple_rate();
    for (stream, tuples) in &mut task.emitted {
        *tuples = select(&|old| old.emitted.get(stream).copied()).compute_tuple_rate();
    }
    task.busy = select(&|old| Some(old.busy)).compute_recent_rate();
    task.waiting = select(&|old| Some(old.waiting)).compute_recent_rate();
    task.runnable = select(&|old| Some(old.runnable)).compute_recent_rate();
    task.backpressured = select(&|old| Some(old.backpressured)).compute_recent_rate();
    task.state.lookups = select(&|old| Some(old.state.lookups)).compute_recent_rate();
    task.state.misses = select(&|old| Some(old.state.misses)).compute_recent_rate();
    let read_rate = task.sum_output();
    if let Some(lag) = &mut task.lag {
        let amounts = select(&|old| Some(old.lag?.amount));
        lag.growth = match lag.unit {
            // Each burst of reads lowers the lag, whereas records arrive steadily.
            LagUnit::Records if amounts.0.len() > 1 => {
                let arrived = select(&|old| Some(old.lag?.amount + old.sum_output()));
                arrived.compute_recent_rate() - read_rate
            }
            LagUnit::Records | LagUnit::Bytes | LagUnit::Seconds => amounts.compute_recent_rate(),
        };
    }
}

impl TimeSeries {
    /// Returns the shortest suffix that spans [`RATE_WINDOW_SECONDS`], or else all points.
    fn get_recent_points(&self) -> &[(f64, f64)] {
        let now = self.0.last().map_or(0.0, |&(time, _)| time);
        let start = self.0.iter().rposition(|(time, _)| now - time >= RATE_WINDOW_SECONDS);
        &self.0[start.unwrap_or(0)..]
    }

    fn compute_recent_rate(&self) -> f64 {
        match *self.get_recent_points() {
            [(start, first), .., (end, last)]
                if end - start >= MIN_RATE_WINDOW.as_secs_f64() / 2.0 =>
            {
                round_rate((last - first) / (end - start))
            }
            _ => 0.0,
        }
    }

    /// Returns the rate of a counter that may advance in bursts, as it does upstream of a slow bolt
    /// and downstream of a window. A fixed window would contain a varying number of bursts, so this
    /// averages from the first burst in the history to the last.
    fn compute_tuple_rate(&self) -> f64 {
        let has_advanced = |pair: &&[(f64, f64)]| pair[1].1 > pair[0].1;
        let bursts: Vec<_> = self.0.windows(2).filter(has_advanced).map(|pair| pair[1]).collect();
        let is_continuous = self.get_recent_points().windows(2).all(|pair| has_advanced(&pair));
        let (&[(first_time, first), .., (last_time, last)], Some((now, _)), false) =
            (&bursts[..], self.0.last(), is_continuous)
        else {
            return self.compute_recent_rate();
        };
        let max_interval = bursts.windows(2).map(|pair| pair[1].0 - pair[0].0).fold(0.0, f64::max);
        let has_stopped = now - last_time > 2.0 * max_interval;
        if has_stopped {
            self.compute_recent_rate()
        } else {
            round_rate((last - first) / (last_time - first_time))
        }
    }
}

/// Rounds to six decimals, which keeps the serialized form short.
fn round_rate(rate: f64) -> f64 {
    (rate * 1e6).round() / 1e6
}
