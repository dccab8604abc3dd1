//! Creates the operator of one component's task, and restores its keyed state to memory or to disk.

use std::sync::Arc;

use anyhow::{Result, bail};
use bytes::Bytes;
use gale_checkpoint::State;
use gale_disk::{FileMirror, FileSet, FileSettings, SpillingBolt, SpillingSettings};
use gale_spi::{Instance, Operator, TaskContext};

use super::outage::OutageGuardBuilder;
use super::state_writer::TaskStateWriter;
use crate::ids::{ComponentIndex, TaskIndex};
use crate::member::RunContext;

/// Returns the task of the component `index` with the state `stored`, whose layers `writer` has.
pub(super) async fn restore_instance(
    run: &Arc<RunContext>,
    index: ComponentIndex,
    task: TaskIndex,
    stored: &State,
    writer: &mut TaskStateWriter,
) -> Result<Instance> {
    let (worker, id) = (&run.worker, run.plan.get_task_id(index, task));
    let context = run.create_task_context(index, task, &stored.items);
    if stored.signature != run.plan.graph().describe_state(context.component()).signature {
        writer
            .layers
            .migrate(worker.component_factory.create_migration(context, &stored.signature)?)
            .await?;
    }
    let guard = OutageGuardBuilder::new(context);
    let context = TaskContext { saved_items: guard.get_bolt_items(), ..context };
    let (mut instance, preloaded_layer) =
        match worker.preload_cache.take_bolt(run.assignment_number, id, stored) {
            Some(mut preloaded) => {
                preloaded.bolt.catch_up(context);
                let layer = preloaded.newest_layer;
                (Instance::Bolt(preloaded.bolt), Some((layer.token.0, layer.epoch.0)))
            }
            None => (worker.component_factory.create(context)?, None),
        };
    let mut is_on_disk = false;
    instance = match instance {
        Instance::Bolt(bolt) if bolt.estimate_state_size().is_some() => {
            let settings = run.state_placement.create_file_settings(worker, context)?;
            writer.mirror =
                settings.clone().map(|settings| FileMirror::new(writer.files.clone(), settings));
            let is_oversized = preloaded_layer.is_none()
                && run.state_placement.is_oversized(id)
                && worker.disk_directory.create_directory().is_ok();
            let restored_files = match writer.mirror.as_mut().filter(|_| is_oversized) {
                Some(mirror) => Some(mirror.restore_files(writer.layers.layers()).await?),
                None => None,
            };
            is_on_disk = restored_files.is_some();
            Instance::Bolt(wrap_bolt(run, context, bolt, settings, restored_files)?)
        }
        instance => instance,
    };
    if let Instance::Bolt(bolt) | Instance::Sink(bolt, _) = &mut instance
        && !is_on_disk
    {
        writer.layers.restore(preloaded_layer, |entry| bolt.restore(entry)).await?;
    }
    guard.wrap_instance(instance)
}

fn wrap_bolt(
    run: &Arc<RunContext>,
    context: TaskContext<'_>,
    bolt: Box<dyn Operator>,
    files: Option<FileSettings>,
    restored_files: Option<FileSet>,
) -> Result<Box<dyn Operator>> {
    let (index, task) = (ComponentIndex(context.component_index), TaskIndex(context.task));
    let owned_run = run.clone();
    let reset_bolt = move |bolt: &mut Box<dyn Operator>, items: &[Bytes]| {
        let context = owned_run.create_task_context(index, task, items);
        if let Some(retained_keys) = bolt.clear_keyed_state(context)? {
            return Ok(retained_keys);
        }
        let Instance::Bolt(empty) = owned_run.worker.component_factory.create(context)? else {
            bail!("the new instance of `{}` is not a bolt", context.component().name)
        };
        *bolt = empty;
        Ok(Vec::new())
    };
    let settings = SpillingSettings {
        budget: run.state_placement.budget.clone(),
        files,
        items: context.saved_items.to_vec(),
        watermark_step: context.component().kind.get_watermark_step().unwrap_or(1),
        task_count: context.task_count(),
        reset_bolt: Box::new(reset_bolt),
        health: context.health.clone(),
        metrics: run.metrics.create_state_metrics(context.component(), task),
    };
    Ok(Box::new(SpillingBolt::new(bolt, settings, restored_files)?))
}
