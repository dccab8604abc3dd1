//! Processes the dead letters that the coordinator replays.

use anyhow::{Context as _, Result};
use gale_spi::{Input, Instant};
use gale_tuple::Batch;

use super::Task;
use crate::ids::{ComponentIndex, InputIndex, NodeIndex, OutboxIndex, TaskId, TaskIndex};
use crate::plan::Subscription;
use crate::proto::ReplayTarget;
use crate::task::chain::Target;

impl Task<'_> {
    pub(super) fn replay_next_batch(&mut self, now: Instant) -> Result<()> {
        let Some(batch) = self.replay_batches.pop() else { return Ok(()) };
        let rows = Batch::from(batch.rows.clone());
        let task = TaskId(batch.task);
        let index = self.chain.find_node(task).unwrap_or(NodeIndex::HEAD);
        let node = &self.chain.nodes[index];
        let target = match batch.target() {
            ReplayTarget::Spout => return self.decode_records(index, &rows, now),
            ReplayTarget::Store => Some(Target::Outbox(OutboxIndex::DEAD_LETTERS)),
            ReplayTarget::Outbox => node.outbox.map(Target::Outbox),
            ReplayTarget::Input => {
                let expected = Subscription {
                    bolt: ComponentIndex(batch.bolt as usize),
                    input: InputIndex(batch.input as usize),
                };
                let mut subscriptions = node.subscriptions.iter();
                subscriptions.find_map(|&(subscription, target)| {
                    (subscription == expected).then_some(target)
                })
            }
        };
        let target = target.with_context(|| {
            format!("task {task} has no {:?} target for replayed dead letters", batch.target())
        })?;
        self.chain.deliver_batch(index, target, None, &rows);
        self.flush_timer.mark_dirty(now);
        self.chain.forward_outputs()
    }

    /// Decodes `records` with the current settings of the spout at `index`, and emits the results.
    fn decode_records(&mut self, index: NodeIndex, records: &Batch, now: Instant) -> Result<()> {
        let node = &mut self.chain.nodes[index];
        let context = self.run.create_task_context(node.component, TaskIndex::FIRST, &[]);
        let mut decoder = self.run.worker.component_factory.create_replay_decoder(context)?;
        let input = Input { index: 0, task: node.task_id.0, fields: &[] };
        decoder.execute_batch(input, records, &mut node.output);
        self.flush_timer.mark_dirty(now);
        self.chain.forward_outputs()
    }
}
