//! One component's task within a chain: its operator, its output, and the targets of that output.

use std::sync::Arc;

use gale_spi::{Backlog, Input, Instant, Operator, Output, SourceOperator};
use gale_tuple::Batch;

use super::{NodeMetrics, RoutedCounters};
use crate::ids::{
    ComponentIndex, InputIndex, NodeIndex, OutboxIndex, StreamIndex, TaskId, WriterIndex,
};
use crate::metrics::SamplePoint;
use crate::metrics::{Stopwatch, TimeCounterId};
use crate::plan::{ExecutionPlan, Subscription};

pub(in crate::task) enum NodeOperator {
    Spout(Box<dyn SourceOperator>),
    Bolt(Box<dyn Operator>),
    /// Pre-aggregates for a downstream bolt. It is flushed before each barrier, and has no snapshot.
    Combiner(Box<dyn Operator>),
}

/// A destination of a node's output.
#[derive(Clone, Copy)]
pub(in crate::task) enum Target {
    /// An input of a later node.
    Node(NodeIndex, InputIndex),
    Writer(WriterIndex),
    Outbox(OutboxIndex),
    /// The spout task that each direct emit of a `reply` bolt names.
    Reply,
}

pub(in crate::task) struct Node {
    pub component: ComponentIndex,
    /// The id under which its rows are sent.
    pub task_id: TaskId,
    pub operator: NodeOperator,
    pub output: Output,
    /// The targets of each stream. The last stream is `errors`.
    pub targets: Vec<Vec<Target>>,
    /// The same targets, each with the subscription that it serves.
    pub subscriptions: Vec<(Subscription, Target)>,
    /// The outbox, if the node is a sink.
    pub outbox: Option<OutboxIndex>,
    pub next_tick: Option<Instant>,
    pub is_finished: bool,
    /// The time at which a spout read the oldest sampled input whose results are still in this node.
    pub latency_marker_time: Option<i64>,
    pub stopwatch: Arc<Stopwatch>,
    /// A combiner shares the counter of its upstream node, whose replicas determine its parallelism.
    pub busy_counter: TimeCounterId,
    /// A combiner has no metrics.
    pub metrics: Option<NodeMetrics>,
    /// Only a combiner has these.
    pub routed_counters: Option<RoutedCounters>,
    /// The tuples that the bolt has accepted or restored, and that do not count as received yet.
    pub uncounted_count: usize,
    /// The tuples that the bolt has started since [`Self::take_started_count`].
    pub started_count: usize,
}

impl Node {
    /// Creates a node without targets, ticks or metrics.
    pub fn new(
        plan: &ExecutionPlan,
        component: ComponentIndex,
        task_id: TaskId,
        operator: NodeOperator,
        stopwatch: Arc<Stopwatch>,
        busy_counter: TimeCounterId,
    ) -> Self {
        let mut node = Node {
            component,
            task_id,
            operator,
            output: gale_spi::create_output(plan.get_component(component)),
            targets: Vec::new(),
            subscriptions: Vec::new(),
            outbox: None,
            next_tick: None,
            is_finished: false,
            latency_marker_time: None,
            stopwatch,
            busy_counter,
            metrics: None,
            routed_counters: None,
            uncounted_count: 0,
            started_count: 0,
        };
        node.uncounted_count = node.count_queued_tuples();
        node
    }

    /// Returns the bolt for a cheap query, whose time is not measured.
    pub fn get_bolt(&self) -> Option<&dyn Operator> {
        match &self.operator {
            NodeOperator::Bolt(bolt) | NodeOperator::Combiner(bolt) => Some(&**bolt),
            NodeOperator::Spout(_) => None,
        }
    }

    pub fn get_backlog(&self) -> Backlog {
        self.get_bolt().map_or(Backlog::None, |bolt| bolt.get_backlog())
    }

    pub fn has_pending_pass(&self) -> bool {
        self.get_bolt().is_some_and(Operator::has_pending_pass)
    }

    pub fn count_queued_tuples(&self) -> usize {
        self.get_bolt().map_or(0, Operator::count_queued_tuples)
    }

    /// Counts the tuples that have left the bolt's queue as received.
    pub fn count_started_tuples(&mut self) {
        let started_count = self.uncounted_count.saturating_sub(self.count_queued_tuples());
        self.uncounted_count -= started_count;
        self.started_count += started_count;
        if let Some(metrics) = &self.metrics {
            metrics.record_received(started_count);
        }
    }

    pub fn take_started_count(&mut self) -> usize {
        std::mem::take(&mut self.started_count)
    }

    pub fn get_error_stream(&self) -> StreamIndex {
        StreamIndex(self.targets.len() - 1)
    }

    /// Returns whether its results go neither to an outbox nor to a subscriber.
    pub fn is_terminal(&self) -> bool {
        self.outbox.is_none() && self.metrics.as_ref().is_some_and(NodeMetrics::measures_latency)
    }

    /// Runs `call`. The task's time counts for this node until another is called or the task waits.
    #[inline]
    pub fn call_operator<T>(
        &mut self,
        call: impl FnOnce(&mut NodeOperator, &mut Output) -> T,
    ) -> T {
        self.stopwatch.switch_to(self.busy_counter);
        let _span = self.metrics.as_ref().map(|metrics| metrics.span.enter());
        call(&mut self.operator, &mut self.output)
    }

    /// Runs `call` as [`Self::call_operator`] does. Returns `None` if the node is a spout.
    #[inline]
    pub fn call_bolt<T>(
        &mut self,
        call: impl FnOnce(&mut dyn Operator, &mut Output) -> T,
    ) -> Option<T> {
        self.call_operator(|operator, output| match operator {
            NodeOperator::Bolt(bolt) | NodeOperator::Combiner(bolt) => {
                Some(call(&mut **bolt, output))
            }
            NodeOperator::Spout(_) => None,
        })
    }

    pub fn process_batch(
        &mut self,
        plan: &ExecutionPlan,
        input: InputIndex,
        sender: TaskId,
        batch: &Batch,
        source_watermark: Option<i64>,
    ) {
        if self.output.source_watermark() != source_watermark {
            // The results of earlier batches must not inherit it, or they could be taken for late.
            let is_idle = self.output.size() == 0 && self.get_backlog() == Backlog::None;
            self.output.set_source_watermark(source_watermark.filter(|_| is_idle));
        }
        let component = plan.get_component(self.component);
        let subscription = Subscription { bolt: self.component, input };
        let stream = plan.get_upstream_stream(subscription);
        let converted = plan.get_edge(subscription).convert_batch(plan.graph(), batch);
        let batch = match &converted {
            Some(converted) if converted.is_empty() => return,
            converted => converted.as_ref().unwrap_or(batch),
        };
        if let Some(counters) = &mut self.routed_counters {
            counters.record_batch(batch);
        }
        if let Some(metrics) = &self.metrics {
            // A component whose only stream is `errors` is sampled at its input.
            if component.streams.len() == 1 && !component.is_pre_aggregated() {
                metrics.sample_tuples(component, SamplePoint::Input, stream, batch);
            }
        }
        let input = Input { index: input.0, task: sender.0, fields: &stream.fields };
        self.call_bolt(|bolt, output| bolt.execute_batch(input, batch, output));
        self.uncounted_count += batch.len();
        self.count_started_tuples();
    }
}
