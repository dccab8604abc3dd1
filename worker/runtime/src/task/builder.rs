//! Builds a chain's task from the plan, and restores it from the run's first manifest.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use anyhow::{Context as _, Result, ensure};
use gale_checkpoint::{DataFiles, Layers, State, dead_letters};
use gale_spi::{
    Instance, Instant, JavaFieldsGrouping, PendingBatch, PendingBatchId, SinkCommitter, TaskContext,
};
use gale_topology::graph::Route;
use gale_topology::spec::{Delivery, Kind};
use gale_tuple::{KeyFields, get_owned_groups};

use super::chain::{Chain, KeySample, Node, NodeMetrics, NodeOperator, RoutedCounters, Target};
use super::committer::{Acknowledgements, CommitterDriver};
use super::event_loop::can_defer_input;
use super::outbox::{Outbox, create_batch_limit, get_min_batch_interval};
use super::pacer::SendPacer;
use super::record_writer::{Partitioner, RecordWriter};
use super::restore::restore_instance;
use super::state_writer::TaskStateWriter;
use crate::dead_letters::DeadLetterWriter;
use crate::ids::{
    ComponentIndex, InputIndex, NodeIndex, OutboxIndex, StreamIndex, TaskId, TaskIdRange, TaskIndex,
};
use crate::member::RunContext;
use crate::metrics::Stopwatch;
use crate::plan::{ERROR_STREAM, Subscription};

pub(super) struct TaskParts {
    pub chain: Chain,
    /// One writer for each result of [`Chain::take_snapshots`], in the same order.
    pub state_writers: Vec<TaskStateWriter>,
    /// One committer for each outbox.
    pub committers: Vec<CommitterDriver>,
}

pub(super) async fn build_task(
    run: &Arc<RunContext>,
    head: ComponentIndex,
    task: TaskIndex,
) -> Result<TaskParts> {
    let plan = &run.plan;
    let chain = Chain::new(plan.clone());
    let mut builder = TaskBuilder {
        run,
        task,
        stopwatch: run.metrics.create_stopwatch(),
        parts: TaskParts { chain, state_writers: Vec::new(), committers: Vec::new() },
    };
    builder.add_dead_letter_outbox(head).await?;
    for index in plan.iter_chain(head) {
        let component = plan.get_component(index);
        if index != head {
            let subscription = Subscription { bolt: index, input: InputIndex(0) };
            builder.add_subscription(subscription, Connection::Chained)?;
        }
        builder.add_component(index).await.with_context(|| component.field_path())?;
        for stream in (0..component.streams.len()).map(StreamIndex) {
            for subscription in plan.iter_subscriptions(index, stream) {
                if plan.get_chain_head(subscription.bolt) != head {
                    builder.add_subscription(subscription, Connection::Channels)?;
                }
            }
        }
    }
    Ok(builder.parts)
}

/// The means by which rows reach a subscriber.
enum Connection {
    /// The subscriber is called directly. Its node must be the next one that is added.
    Chained,
    Channels,
}

struct TaskBuilder<'a> {
    run: &'a Arc<RunContext>,
    task: TaskIndex,
    stopwatch: Arc<Stopwatch>,
    parts: TaskParts,
}

impl<'a> TaskBuilder<'a> {
    fn get_stored_state(&self, component_name: &str) -> &'a State {
        static EMPTY: LazyLock<State> = LazyLock::new(State::default);
        self.run.manifest.components.get(component_name).unwrap_or(&EMPTY)
    }

    fn create_state_writer(
        &self,
        component_name: &str,
        writer_name: String,
        key_groups: Range<usize>,
    ) -> TaskStateWriter {
        let files = DataFiles {
            store: self.run.worker.store.clone(),
            token: self.run.get_token().0,
            writer: writer_name,
        };
        let segments = &self.get_stored_state(component_name).segments;
        TaskStateWriter {
            component_name: component_name.into(),
            layers: Layers::new(files.clone(), key_groups, segments),
            files,
            mirror: None,
            stored_batches: BTreeMap::new(),
        }
    }

    async fn add_dead_letter_outbox(&mut self, head: ComponentIndex) -> Result<()> {
        let run = self.run;
        let id = run.plan.get_task_id(head, self.task);
        let mut writer = self.create_state_writer(dead_letters::COMPONENT, format!("{id}d"), 0..0);
        let committer = Box::new(DeadLetterWriter {
            store: run.worker.store.clone(),
            lineage: run.description.lineage.clone(),
        });
        let context = run.create_task_context(head, self.task, &[]);
        // Dead letters are unordered, so the topology's first task inherits all unpublished ones.
        let is_inherited = |_| id == TaskId::FIRST;
        self.add_outbox(&mut writer, context, committer, Delivery::ExactlyOnce, id.0, is_inherited)
            .await?;
        self.parts.state_writers.push(writer);
        Ok(())
    }

    /// Adds an outbox that seals batches under `origin`. It takes over the stored batches and
    /// acknowledgements of each origin that satisfies `is_inherited`.
    async fn add_outbox(
        &mut self,
        writer: &mut TaskStateWriter,
        context: TaskContext<'_>,
        committer: Box<dyn SinkCommitter>,
        delivery: Delivery,
        origin: u32,
        is_inherited: impl Fn(u32) -> bool,
    ) -> Result<OutboxIndex> {
        let stored = self.get_stored_state(&writer.component_name);
        for batch in stored.pending_batches.iter().filter(|batch| is_inherited(batch.origin)) {
            let id =
                PendingBatchId { run: batch.run, sequence: batch.sequence, origin: batch.origin };
            writer.stored_batches.insert(id, batch.clone());
        }
        let sink = Some(context.component()).filter(|sink| sink.name == writer.component_name);
        let batch_limit = create_batch_limit(sink.map(|sink| &sink.kind));
        let (mut outbox, released_batches) =
            Outbox::new(delivery, self.run.get_token(), origin, batch_limit);
        outbox.min_batch_interval = get_min_batch_interval(sink.map(|sink| &sink.kind));
        if !stored.pending_batches.is_empty() {
            let mut inherited = Vec::new();
            for (&id, batch) in &writer.stored_batches {
                let rows = writer.files.resolve_body(&batch.file, &batch.inline_body).await?;
                inherited.push(PendingBatch { id, rows: rows.into() });
            }
            outbox.begin_recovery(inherited);
        }
        let acknowledgements = Acknowledgements::from_stored(
            committer.describe_target(),
            stored.acknowledgements.iter().filter(|ack| is_inherited(ack.origin)),
        );
        self.parts.committers.push(CommitterDriver {
            committer,
            released_batches,
            acknowledgements: acknowledgements.clone(),
            data_loss_policy: context.get_data_loss_policy(),
            sink_name: writer.component_name.clone(),
            field_path: context.component().field_path(),
            publish_timer: self.run.metrics.create_publish_timer(sink, self.task),
        });
        Ok(self.parts.chain.add_outbox(outbox, acknowledgements))
    }

    async fn add_component(&mut self, index: ComponentIndex) -> Result<()> {
        let TaskBuilder { run, task, .. } = *self;
        let component = run.plan.get_component(index);
        let id = run.plan.get_task_id(index, task);
        let task_count = run.plan.count_tasks(index);
        let key_groups = get_owned_groups(task.0, task_count);
        let mut writer = self.create_state_writer(&component.name, id.to_string(), key_groups);
        let stored = self.get_stored_state(&component.name);
        let context = run.create_task_context(index, task, &stored.items);
        let instance = restore_instance(run, index, task, stored, &mut writer).await?;

        // A component that declares no stream can still emit to the first, with no effect.
        let mut targets = vec![Vec::new(); component.streams.len().max(2)];
        if let Kind::Reply(_) = component.kind {
            targets[0].push(Target::Reply);
        }
        let (operator, outbox) = match instance {
            Instance::Spout(spout) => (NodeOperator::Spout(spout), None),
            Instance::Bolt(bolt) => (NodeOperator::Bolt(bolt), None),
            Instance::Sink(bolt, committer) => {
                let delivery = component.kind.delivery().unwrap_or_default();
                let origin = task.0 as u32;
                let is_inherited = |origin| run.plan.get_inheriting_task(index, origin) == task;
                let outbox = self
                    .add_outbox(&mut writer, context, committer, delivery, origin, is_inherited)
                    .await?;
                targets[0].push(Target::Outbox(outbox));
                (NodeOperator::Bolt(bolt), Some(outbox))
            }
        };
        let [declared_role, created_role] =
            [component.is_spout(), matches!(operator, NodeOperator::Spout(_))]
                .map(|is_spout| if is_spout { "spout" } else { "bolt" });
        ensure!(
            declared_role == created_role,
            "`{}` is declared as a {declared_role}, but its implementation is a {created_role}",
            component.name
        );
        self.parts.state_writers.push(writer);

        let busy_seconds =
            run.metrics.busy.with_label_values(&[&component.name, &task.to_string()]);
        let busy_counter = self.stopwatch.add_counter(busy_seconds);
        self.parts.chain.nodes.push(Node {
            targets,
            outbox,
            next_tick: component.tick.map(|interval| Instant::now() + interval.0),
            metrics: Some(NodeMetrics::new(run, &self.stopwatch, index, task)),
            ..Node::new(&run.plan, index, id, operator, self.stopwatch.clone(), busy_counter)
        });
        Ok(())
    }

    /// Connects the upstream node of `subscription` to the bolt, through a combiner if it has one.
    fn add_subscription(
        &mut self,
        subscription: Subscription,
        connection: Connection,
    ) -> Result<()> {
        let TaskBuilder { run, task, .. } = *self;
        let plan = &run.plan;
        let Subscription { bolt, input } = subscription;
        let component = plan.get_component(bolt);
        let upstream = plan.get_upstream_component(subscription);
        let upstream_name = &plan.get_component(upstream).name;
        let stream = plan.get_upstream_stream(subscription);
        let sender = plan.get_task_id(upstream, task);
        let saved_items = &self.get_stored_state(&component.name).items;
        let context = run.create_task_context(bolt, TaskIndex::FIRST, saved_items);
        let combiner = run.worker.component_factory.create_combiner(context, stream)?;
        let next_node = NodeIndex(self.parts.chain.nodes.len());
        let bolt_target = match connection {
            Connection::Chained => {
                Target::Node(NodeIndex(next_node.0 + usize::from(combiner.is_some())), input)
            }
            Connection::Channels => {
                let receivers = plan.get_receivers(subscription, task);
                let partitioner = self
                    .create_partitioner(subscription, receivers, combiner.is_some())
                    .with_context(|| component.field_path())?;
                let mut writer = RecordWriter::new(sender, receivers, input, partitioner);
                if can_defer_input(component) {
                    writer.allow_overdraft(plan.count_tasks(upstream));
                }
                writer.pacer =
                    SendPacer::for_subscription(plan, subscription, task, combiner.is_some());
                Target::Writer(self.parts.chain.add_writer(writer))
            }
        };
        let target = if combiner.is_some() { Target::Node(next_node, input) } else { bolt_target };

        let chain = &mut self.parts.chain;
        let source_index = chain.find_node(sender).with_context(|| {
            format!("`{upstream_name}`, an input of `{}`, is not in the chain", component.name)
        })?;
        let source = &mut chain.nodes[source_index];
        let edge = plan.get_edge(subscription);
        let stream_index = match stream.name == ERROR_STREAM {
            true => source.get_error_stream(),
            false => StreamIndex(edge.stream),
        };
        if plan.graph().is_java_edge(component, edge) {
            return Ok(());
        }
        source.targets[stream_index.0].push(target);
        source.subscriptions.push((subscription, target));
        if let (Route::Fields(fields), Some(metrics)) = (&edge.route, &mut source.metrics) {
            let labels = [&component.name, upstream_name, &task.to_string()];
            let gauge = run.metrics.hottest_key.with_label_values(&labels);
            metrics.key_samples.push(KeySample::new(stream_index, fields.clone(), gauge));
        }
        if let Some(combiner) = combiner {
            let operator = NodeOperator::Combiner(combiner);
            let busy_counter = source.busy_counter;
            chain.nodes.push(Node {
                targets: vec![vec![bolt_target], Vec::new()],
                routed_counters: Some(RoutedCounters::new(run, subscription, task)),
                ..Node::new(plan, bolt, sender, operator, self.stopwatch.clone(), busy_counter)
            });
        }
        Ok(())
    }

    fn create_partitioner(
        &self,
        subscription: Subscription,
        receivers: TaskIdRange,
        has_combiner: bool,
    ) -> Result<Partitioner> {
        let RunContext { plan, worker, router, .. } = &**self.run;
        let all_offsets = 0..receivers.count;
        let (bolt, edge) = (plan.get_component(subscription.bolt), plan.get_edge(subscription));
        Ok(match &edge.route {
            // No row passes through the channels of this edge.
            _ if plan.graph().is_java_edge(bolt, edge) => Partitioner::Direct,
            Route::Fields(fields) if bolt.kind.as_java().is_some() => {
                Partitioner::Custom(Box::new(JavaFieldsGrouping(fields.clone())))
            }
            Route::Direct => Partitioner::Direct,
            Route::Custom(name) => {
                let stream = plan.get_upstream_stream(subscription);
                Partitioner::Custom(worker.component_factory.create_grouping(name, stream)?)
            }
            _ if receivers.count == 1 => Partitioner::Broadcast,
            Route::All | Route::Forward | Route::Modulo | Route::Global | Route::Ordered => {
                Partitioner::Broadcast
            }
            Route::Any | Route::Shuffle => Partitioner::Shuffle(all_offsets.collect()),
            Route::LocalOrShuffle => {
                let is_local = |&offset: &usize| router.is_local(receivers.get_id(offset));
                let local: Vec<_> = all_offsets.clone().filter(is_local).collect();
                Partitioner::Shuffle(if local.is_empty() { all_offsets.collect() } else { local })
            }
            // The rows of a combiner start with the key.
            Route::Fields(fields) if has_combiner => {
                Partitioner::Fields(KeyFields::new((0..fields.len()).collect()))
            }
            Route::Fields(fields) => Partitioner::Fields(KeyFields::new(fields.clone())),
            Route::PartialKey(fields) => Partitioner::PartialKey(KeyFields::new(fields.clone())),
        })
    }
}
