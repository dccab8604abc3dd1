//! The operators of one chain's task, and the calls that the event loop makes on all of them.

mod forwarding;
mod key_sample;
mod metrics;
mod node;
mod routed_counters;

use std::sync::Arc;
use std::task::{self, Poll};

use anyhow::{Context, Result};
use gale_spi::{Backlog, Flow, Instant, Origin, SourceOperator, SyncPoint};
use gale_topology::graph::Component;
use gale_tuple::Batch;

pub(super) use self::key_sample::KeySample;
pub(super) use self::metrics::NodeMetrics;
pub(super) use self::node::{Node, NodeOperator, Target};
pub(super) use self::routed_counters::RoutedCounters;
use super::PublishResult;
use super::committer::Acknowledgements;
use super::outbox::Outbox;
use super::record_writer::RecordWriter;
use super::state_writer::ComponentSnapshot;
use crate::ids::{Epoch, InputIndex, NodeIndex, OutboxIndex, TaskId, WriterIndex, impl_index};
use crate::plan::ExecutionPlan;

impl_index!(NodeIndex => Node);
impl_index!(WriterIndex => RecordWriter);
impl_index!(OutboxIndex => Outbox);
impl_index!(OutboxIndex => Acknowledgements);

pub(super) struct Chain {
    plan: Arc<ExecutionPlan>,
    /// The nodes in topological order, so that one traversal carries a batch through the whole chain.
    pub nodes: Vec<Node>,
    pub writers: Vec<RecordWriter>,
    pub outboxes: Vec<Outbox>,
    /// For each outbox, the batches that its target has acknowledged.
    acknowledgements: Vec<Acknowledgements>,
    /// The unsent rows of `reply` bolts, each with the spout task that it is for.
    pub replies: Vec<(TaskId, Batch)>,
}

impl Chain {
    pub fn new(plan: Arc<ExecutionPlan>) -> Self {
        Chain {
            plan,
            nodes: Vec::new(),
            writers: Vec::new(),
            outboxes: Vec::new(),
            acknowledgements: Vec::new(),
            replies: Vec::new(),
        }
    }

    pub fn add_writer(&mut self, writer: RecordWriter) -> WriterIndex {
        self.writers.push(writer);
        WriterIndex(self.writers.len() - 1)
    }

    pub fn add_outbox(
        &mut self,
        outbox: Outbox,
        acknowledgements: Acknowledgements,
    ) -> OutboxIndex {
        self.outboxes.push(outbox);
        self.acknowledgements.push(acknowledgements);
        OutboxIndex(self.outboxes.len() - 1)
    }

    /// Returns the node of `task`. A combiner has the id of its upstream node, but comes after it.
    pub fn find_node(&self, task: TaskId) -> Option<NodeIndex> {
        self.nodes.iter().position(|node| node.task_id == task).map(NodeIndex)
    }

    pub fn get_head(&self) -> &Node {
        &self.nodes[NodeIndex::HEAD]
    }

    pub fn get_head_component(&self) -> &Component {
        self.plan.get_component(self.get_head().component)
    }

    pub fn get_spout(&mut self) -> Option<&mut dyn SourceOperator> {
        match &mut self.nodes[NodeIndex::HEAD].operator {
            NodeOperator::Spout(spout) => Some(&mut **spout),
            NodeOperator::Bolt(_) | NodeOperator::Combiner(_) => None,
        }
    }

    /// Returns the backlog of the head, which is the only node that can work in the background.
    pub fn get_backlog(&self) -> Backlog {
        self.get_head().get_backlog()
    }

    /// Returns whether any rows are waiting for credit.
    pub fn is_backpressured(&self) -> bool {
        self.writers.iter().any(RecordWriter::is_backpressured)
    }

    pub fn has_full_outbox(&self) -> bool {
        self.outboxes.iter().any(Outbox::is_full)
    }

    /// Lets the spout emit about `max_size` bytes, followed by the latency marker. Returns its flow
    /// and the number of bytes that it emitted.
    pub fn poll_spout(
        &mut self,
        max_size: usize,
        latency_marker_time: Option<i64>,
    ) -> Result<(Flow, usize)> {
        let result = self.nodes[NodeIndex::HEAD].call_operator(|operator, output| match operator {
            NodeOperator::Spout(spout) => spout.next(output, max_size),
            NodeOperator::Bolt(_) | NodeOperator::Combiner(_) => Ok(Flow::Ended),
        });
        let flow = result.with_context(|| self.get_head_component().field_path())?;
        let head = &mut self.nodes[NodeIndex::HEAD];
        let size = head.output.size();
        head.latency_marker_time = latency_marker_time.filter(|_| size > 0);
        self.forward_outputs()?;
        Ok((flow, size))
    }

    pub fn process_batch(
        &mut self,
        input: InputIndex,
        sender: TaskId,
        batch: &Batch,
        source_watermark: Option<i64>,
    ) -> Result<()> {
        batch.prefetch();
        self.nodes[NodeIndex::HEAD].process_batch(
            &self.plan,
            input,
            sender,
            batch,
            source_watermark,
        );
        self.forward_outputs()
    }

    /// Polls the background work of the head, and forwards its results.
    pub fn poll_background_work(&mut self, context: &mut task::Context<'_>) -> Poll<Result<()>> {
        if !self.get_head_component().kind.is_asynchronous() {
            return Poll::Pending;
        }
        let poll =
            self.nodes[NodeIndex::HEAD].call_bolt(|bolt, output| bolt.poll_work(context, output));
        poll.unwrap_or(Poll::Pending).map(|result| {
            result.with_context(|| self.get_head_component().field_path())?;
            self.nodes[NodeIndex::HEAD].count_started_tuples();
            self.forward_outputs()
        })
    }

    /// Polls the shared host of the head until it has reached `point`, and forwards its results.
    pub fn poll_sync(
        &mut self,
        point: SyncPoint,
        context: &mut task::Context<'_>,
    ) -> Poll<Result<()>> {
        let poll = self.nodes[NodeIndex::HEAD].call_operator(|operator, output| match operator {
            NodeOperator::Spout(spout) => spout.poll_sync(point, context, output),
            NodeOperator::Bolt(bolt) | NodeOperator::Combiner(bolt) => {
                bolt.poll_sync(point, context, output)
            }
        });
        self.forward_outputs()?;
        poll.map(|result| result.with_context(|| self.get_head_component().field_path()))
    }

    /// Makes the head keep the tuples that it has not started for its next snapshot.
    pub fn defer_input(&mut self) {
        self.nodes[NodeIndex::HEAD].call_bolt(|bolt, _| bolt.defer_input());
    }

    /// Flushes each bolt. Returns the earliest time at which one requests another flush.
    pub fn flush_operators(&mut self) -> Result<Option<Instant>> {
        let mut next_flush_time = None;
        for index in (0..self.nodes.len()).map(NodeIndex) {
            let node = &mut self.nodes[index];
            let requested_time = node.call_bolt(|bolt, output| bolt.flush(output)).flatten();
            next_flush_time = next_flush_time.into_iter().chain(requested_time).min();
            // Rows that remain after a flush, as in an open window, do not count towards latency.
            if node.get_backlog() == Backlog::None {
                self.forward_latency_marker(index);
            }
            self.forward_output(index)?;
        }
        Ok(next_flush_time)
    }

    /// Returns the earliest event time at which a bolt has a timer, such as the end of a window.
    pub fn get_next_event_timer(&self) -> Option<i64> {
        self.nodes.iter().filter_map(|node| node.get_bolt()?.get_next_due()).min()
    }

    /// Passes `watermark` to the nodes from `start` on, until one has a pending pass. Returns the node from which
    /// to continue after that pass, or `None` if all have processed the watermark.
    pub fn advance_watermark(
        &mut self,
        watermark: i64,
        start: NodeIndex,
    ) -> Result<Option<NodeIndex>> {
        for index in (start.0..self.nodes.len()).map(NodeIndex) {
            self.nodes[index].call_bolt(|bolt, output| bolt.process_watermark(watermark, output));
            self.forward_output(index)?;
            if self.has_pending_pass() {
                return Ok(Some(NodeIndex(index.0 + 1)));
            }
        }
        Ok(None)
    }

    /// Returns whether any bolt has yet to apply a call to its keys on disk.
    pub fn has_pending_pass(&self) -> bool {
        self.nodes.iter().any(Node::has_pending_pass)
    }

    /// Processes one chunk of the last node that has a pending pass, so that its input does not interrupt it.
    /// Returns false if that node must wait for its backlog.
    pub fn continue_pass(&mut self) -> Result<bool> {
        let Some(index) = self.nodes.iter().rposition(Node::has_pending_pass).map(NodeIndex) else {
            return Ok(false);
        };
        let node = &mut self.nodes[index];
        let result = node.call_bolt(|bolt, output| bolt.continue_pass(output)).transpose();
        let has_progressed =
            result.with_context(|| self.plan.get_component(node.component).field_path())?;
        self.forward_outputs()?;
        Ok(has_progressed == Some(true))
    }

    /// After the end of the input, finishes the nodes up to the first that still has an event timer.
    /// Returns whether all nodes are finished.
    pub fn finish_operators(&mut self) -> Result<bool> {
        let mut are_all_finished = true;
        self.visit_nodes(|node| {
            are_all_finished &= node.get_bolt().is_none_or(|bolt| bolt.get_next_due().is_none());
            if are_all_finished && !std::mem::replace(&mut node.is_finished, true) {
                node.next_tick = None;
                node.call_bolt(|bolt, output| bolt.finish(output));
            }
            are_all_finished &= !node.has_pending_pass();
        })?;
        Ok(are_all_finished)
    }

    pub fn prepare_halt(&mut self) -> Result<()> {
        self.visit_nodes(|node| _ = node.call_bolt(|bolt, output| bolt.prepare_halt(output)))
    }

    pub fn get_next_tick(&self) -> Option<Instant> {
        self.nodes.iter().filter_map(|node| node.next_tick).min()
    }

    pub fn fire_ticks(&mut self, now: Instant) -> Result<()> {
        let plan = self.plan.clone();
        self.visit_nodes(|node| {
            if node.next_tick.is_some_and(|time| time <= now) {
                let interval = plan.get_component(node.component).tick;
                node.next_tick = interval.map(|interval| now + interval.0);
                node.call_bolt(|bolt, output| bolt.tick(output));
            }
        })
    }

    /// Removes the batch of `result` from its outbox, and emits its rejected rows as the sink's errors.
    pub fn handle_published(&mut self, result: &PublishResult) -> Result<()> {
        let PublishResult { outbox, ref rejected_rows, duration } = *result;
        let latency_marker_time = self.outboxes[outbox].handle_published(duration);
        self.visit_nodes(|node| {
            if node.outbox != Some(outbox) {
                return;
            }
            if let (Some(metrics), Some(time)) = (&node.metrics, latency_marker_time) {
                metrics.observe_latency(time);
            }
            for rejected in rejected_rows {
                let origin = rejected.row.as_deref().map_or(Origin::NotReplayable, Origin::Staged);
                node.output.reject_from(origin, &rejected.reason, |tuple| {
                    tuple.value(rejected.display_text.as_str())
                });
            }
        })
    }

    /// Returns the snapshot of the dead letters, followed by that of each component.
    pub fn take_snapshots(&mut self, epoch: Epoch) -> Vec<ComponentSnapshot> {
        let mut snapshot_outbox = |index: OutboxIndex| ComponentSnapshot {
            unpublished: self.outboxes[index].handle_barrier(epoch),
            acknowledgements: self.acknowledgements[index].to_stored(),
            ..ComponentSnapshot::default()
        };
        let mut snapshots = vec![snapshot_outbox(OutboxIndex::DEAD_LETTERS)];
        for node in &mut self.nodes {
            if let NodeOperator::Combiner(_) = node.operator {
                continue;
            }
            let mut snapshot = node.outbox.map(&mut snapshot_outbox).unwrap_or_default();
            node.call_operator(|operator, _| match operator {
                NodeOperator::Spout(spout) => spout.save(epoch.0, &mut snapshot.operator),
                NodeOperator::Bolt(bolt) | NodeOperator::Combiner(bolt) => {
                    bolt.save(&mut snapshot.operator)
                }
            });
            snapshots.push(snapshot);
        }
        snapshots
    }
}
