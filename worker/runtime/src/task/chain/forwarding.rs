//! Forwards the output of each node to later nodes, record writers and outboxes.

use anyhow::{Result, bail, ensure};
use gale_spi::Backlog;
use gale_tuple::Batch;

use super::{Chain, Node, NodeOperator, Target};
use crate::dead_letters::encoding;
use crate::ids::{NodeIndex, OutboxIndex, StreamIndex, TaskId};
use crate::metrics::SamplePoint;

impl Chain {
    /// Carries all pending output through the chain.
    pub fn forward_outputs(&mut self) -> Result<()> {
        self.visit_nodes(|_| {})
    }

    /// Calls `visit` on each node, after that has processed the output of the earlier nodes.
    pub(super) fn visit_nodes(&mut self, mut visit: impl FnMut(&mut Node)) -> Result<()> {
        (0..self.nodes.len()).map(NodeIndex).try_for_each(|index| {
            visit(&mut self.nodes[index]);
            self.forward_output(index)
        })
    }

    pub(super) fn forward_output(&mut self, index: NodeIndex) -> Result<()> {
        let node = &self.nodes[index];
        if node.latency_marker_time.is_some() && (node.output.size() > 0 || node.is_terminal()) {
            self.forward_latency_marker(index);
        }
        while let Some(((stream, direct_task), batch)) = self.nodes[index].output.take_next() {
            self.emit_batch(index, StreamIndex(stream), direct_task.map(TaskId), &batch)?;
        }
        let node = &mut self.nodes[index];
        if !node.output.errors().is_empty() {
            let rows = node.output.errors().take();
            let error_stream = node.get_error_stream();
            self.emit_batch(index, error_stream, None, &encoding::strip_origins(&rows))?;
            let node = &self.nodes[index];
            if node.targets[error_stream.0].is_empty() {
                let lines = encoding::encode_lines(&self.plan, node.component, &rows);
                self.outboxes[OutboxIndex::DEAD_LETTERS].stage_rows(&lines);
            }
        }
        let node = &mut self.nodes[index];
        if node.output.source_watermark().is_some() && node.get_backlog() == Backlog::None {
            node.output.set_source_watermark(None);
        }
        Ok(())
    }

    fn emit_batch(
        &mut self,
        index: NodeIndex,
        stream: StreamIndex,
        direct_task: Option<TaskId>,
        batch: &Batch,
    ) -> Result<()> {
        let node = &mut self.nodes[index];
        let component = self.plan.get_component(node.component);
        let target_count = node.targets.get(stream.0).map_or(0, Vec::len);
        if let Some(metrics) = &mut node.metrics {
            // `targets` may have one more stream than is declared, and both end with `errors`.
            let declared = stream.0.checked_sub(node.targets.len() - component.streams.len());
            if let Some(declared) = declared.and_then(|stream| component.streams.get(stream)) {
                // The first row is enough to detect a spec that does not match the code.
                if component.kind.is_user_code() && target_count > 0 {
                    let value_count = batch.iter().next().map_or(0, |row| row.values().count());
                    ensure!(
                        value_count == declared.fields.len(),
                        "{}: the component emitted {value_count} values on `{}`, whose `outputs` are [{}]",
                        component.field_path(),
                        declared.name,
                        declared.fields.join(", ")
                    );
                }
                metrics.sample_tuples(component, SamplePoint::Output, declared, batch);
            }
            metrics.record_emitted(stream, batch);
            if component.is_spout() {
                metrics.record_received(batch.len());
            }
        }
        let mut is_delivered = target_count == 0;
        for target_index in 0..target_count {
            let target = self.nodes[index].targets[stream.0][target_index];
            is_delivered |= self.deliver_batch(index, target, direct_task, batch);
        }
        if !is_delivered {
            let path = self.plan.get_component(self.nodes[index].component).field_path();
            match direct_task {
                Some(task) => bail!(
                    "{path}: the component emitted to task {task}, which has no `direct` \
                     subscription to that stream"
                ),
                None => bail!(
                    "{path}: the component emitted without a task id to a stream whose grouping \
                     is `direct`"
                ),
            }
        }
        Ok(())
    }

    /// Passes `batch` from the node `source` to `target`. Returns false if `direct_task`, the task
    /// that the emit named, does not match the target.
    pub fn deliver_batch(
        &mut self,
        source: NodeIndex,
        target: Target,
        direct_task: Option<TaskId>,
        batch: &Batch,
    ) -> bool {
        let source_watermark = match self.nodes[source].operator {
            NodeOperator::Spout(_) | NodeOperator::Bolt(_) => {
                self.nodes[source].output.source_watermark()
            }
            // A combiner has already decided which of its tuples are late.
            NodeOperator::Combiner(_) => None,
        };
        match (target, direct_task) {
            (Target::Writer(writer), _) => {
                return self.writers[writer].write_batch(batch, direct_task, source_watermark);
            }
            (Target::Reply, Some(task)) => self.replies.push((task, batch.clone())),
            (Target::Reply, None) | (Target::Node(..) | Target::Outbox(_), Some(_)) => {
                return false;
            }
            (Target::Node(next, input), None) => {
                let sender = self.nodes[source].task_id;
                self.nodes[next].process_batch(&self.plan, input, sender, batch, source_watermark);
            }
            (Target::Outbox(outbox), None) => self.outboxes[outbox].stage_rows(batch),
        }
        true
    }

    /// Passes a node's latency marker to the targets of the rows that it is about to forward.
    pub(super) fn forward_latency_marker(&mut self, index: NodeIndex) {
        let first_later = index.0 + 1;
        let (earlier_nodes, later_nodes) = self.nodes.split_at_mut(first_later);
        let node = &mut earlier_nodes[index.0];
        let Some(time) = node.latency_marker_time.take() else { return };
        if let Some(outbox) = node.outbox.filter(|_| node.output.size() > 0) {
            self.outboxes[outbox].latency_marker_time.get_or_insert(time);
        } else if let Some(metrics) = &node.metrics {
            metrics.observe_latency(time);
        }
        for target in node.targets[..node.get_error_stream().0].iter().flatten() {
            let marker = match *target {
                Target::Node(next, _) => &mut later_nodes[next.0 - first_later].latency_marker_time,
                Target::Writer(writer) => &mut self.writers[writer].latency_marker_time,
                Target::Outbox(_) | Target::Reply => continue,
            };
            marker.get_or_insert(time);
        }
    }
}
