//! Commits a completed checkpoint, and reports it in the metrics and the heartbeat.

use anyhow::Result;
use gale_checkpoint::{Fenced, Manifest, ManifestLog, dead_letters};
use gale_spi::Interrupted;
use gale_topology::status::CheckpointStatus;
use prost::Message;

use super::tracker::CompletedCheckpoint;
use crate::worker::{RunOutcome, WorkerContext};

const NO_LABELS: &[&str] = &[];

/// Appends `checkpoint` to `log`. Returns the paths of the files that are no longer referenced.
pub(super) async fn commit_checkpoint(
    worker: &WorkerContext,
    log: &mut ManifestLog,
    checkpoint: CompletedCheckpoint,
) -> Result<Vec<String>> {
    let previous = log.head().clone();
    let is_completed = checkpoint.outcome == Some(RunOutcome::Completed);
    let unreferenced = match log.commit(checkpoint.states, is_completed).await {
        Err(error) if error.is::<Fenced>() => return Err(Interrupted(error.to_string()).into()),
        result => result?,
    };
    let manifest = log.head();
    let status = compute_status(manifest, &previous);
    // A checkpoint without changes writes no manifest.
    let written_size = if manifest.number == previous.number { 0 } else { status.written };

    let metrics = worker.metrics.get_run_metrics();
    let duration = checkpoint.start_time.elapsed();
    metrics.checkpoint_duration.with_label_values(NO_LABELS).observe(duration.as_secs_f64());
    metrics.checkpoint_time.with_label_values(NO_LABELS).set(gale_tuple::time::now() as f64 / 1e6);
    metrics.checkpoint_size.with_label_values(NO_LABELS).set(status.size as f64);
    metrics.checkpoint_written.with_label_values(NO_LABELS).inc_by(written_size);
    for (name, state) in &manifest.components {
        if name != dead_letters::COMPONENT {
            metrics.state_size.with_label_values(&[name]).set(state.compute_size() as f64);
        }
    }
    worker.health.update(|heartbeat| {
        if heartbeat.checkpoint.as_ref().is_none_or(|last| last.number != status.number) {
            heartbeat.checkpoint = Some(status);
        }
    });
    Ok(unreferenced)
}

fn compute_status(manifest: &Manifest, previous: &Manifest) -> CheckpointStatus {
    let files = manifest.list_files();
    let previous_files = previous.list_files();
    let new_files = files.iter().filter(|(path, _)| !previous_files.contains_key(*path));
    let manifest_size = manifest.encoded_len() as u64;
    let total_size = manifest_size + files.values().sum::<u64>();
    let written_size = manifest_size + new_files.map(|(_, size)| size).sum::<u64>();
    CheckpointStatus::new(manifest.number, manifest.time, total_size, written_size)
}
