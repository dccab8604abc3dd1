//! The metrics of one component's task.

use gale_topology::graph::{Component, Stream};
use gale_tuple::Batch;
use prometheus::{Histogram, IntCounter};
use tracing::Span;

use super::KeySample;
use crate::Taps;
use crate::ids::{ComponentIndex, StreamIndex, TaskIndex};
use crate::member::RunContext;
use crate::metrics::SamplePoint;
use crate::metrics::{Stopwatch, TimeCounterId};
use crate::plan::ERROR_STREAM;

pub(in crate::task) struct NodeMetrics {
    task: TaskIndex,
    /// Counts the time in which the task is blocked on this component's server or child process.
    pub waiting_counter: TimeCounterId,
    taps: Taps,
    /// It is `None` for a pre-aggregated bolt, whose senders count its input.
    received: Option<IntCounter>,
    /// One counter for each stream. The last counts the failed tuples.
    emitted: Vec<IntCounter>,
    pub key_samples: Vec<KeySample>,
    /// Only a component without subscribers measures latency.
    latency: Option<Histogram>,
    /// Identifies the component and the task in the logs of user code.
    pub span: Span,
}

impl NodeMetrics {
    pub fn new(
        run: &RunContext,
        stopwatch: &Stopwatch,
        index: ComponentIndex,
        task: TaskIndex,
    ) -> Self {
        let RunContext { metrics, plan, .. } = run;
        let component = plan.get_component(index);
        let name = &*component.name;
        let task_label = &*task.to_string();
        let role = if component.is_spout() { "spout" } else { "bolt" };
        let mut stream_names: Vec<_> =
            component.streams.iter().map(|stream| &*stream.name).collect();
        stream_names.retain(|stream| *stream != ERROR_STREAM);
        let has_subscribers = (0..stream_names.len())
            .any(|stream| plan.iter_subscriptions(index, StreamIndex(stream)).next().is_some());
        if stream_names.is_empty() {
            stream_names.push("default");
        }
        let emitted = stream_names
            .into_iter()
            .map(|stream| metrics.emitted.with_label_values(&[name, task_label, role, stream]))
            .chain([metrics.failed.with_label_values(&[name, task_label, role])]);
        NodeMetrics {
            task,
            waiting_counter: stopwatch
                .add_counter(metrics.waiting.with_label_values(&[name, task_label])),
            taps: run.worker.taps.clone(),
            received: (!component.is_pre_aggregated())
                .then(|| metrics.received.with_label_values(&[name, task_label])),
            emitted: emitted.collect(),
            key_samples: Vec::new(),
            latency: (!has_subscribers).then(|| metrics.latency.with_label_values(&[name])),
            span: if component.kind.is_user_code() {
                tracing::error_span!("task", component = name, task = task.0)
            } else {
                Span::none()
            },
        }
    }

    pub fn record_received(&self, row_count: usize) {
        if let Some(received) = &self.received {
            received.inc_by(row_count as u64);
        }
    }

    pub fn record_emitted(&mut self, stream: StreamIndex, batch: &Batch) {
        if let Some(emitted) = self.emitted.get(stream.0) {
            emitted.inc_by(batch.len() as u64);
        }
        for sample in self.key_samples.iter_mut().filter(|sample| sample.stream == stream) {
            sample.record_batch(batch);
        }
    }

    pub fn sample_tuples(
        &self,
        component: &Component,
        point: SamplePoint,
        stream: &Stream,
        batch: &Batch,
    ) {
        self.taps.offer_batch(&component.name, self.task, point, stream, batch);
    }

    pub fn measures_latency(&self) -> bool {
        self.latency.is_some()
    }

    pub fn observe_latency(&self, latency_marker_time: i64) {
        if let Some(latency) = &self.latency {
            // The clock of the spout's machine may be ahead.
            let microseconds = (gale_tuple::time::now() - latency_marker_time).max(0);
            latency.observe(microseconds as f64 / 1e6);
        }
    }
}
