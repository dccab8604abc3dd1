//! One worker's part in one run: it joins the coordinator, connects to its peers and runs its tasks.

mod context;
mod executors;
mod handover;
mod host_services;
mod peers;
mod router;

use std::pin::pin;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures::StreamExt;
use futures::stream::BoxStream;
use gale_checkpoint::Manifest;
use gale_spi::{HostChannel, Interrupted, Run};
use gale_topology::protocol::assignment::Assignment;
use prost::Message;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

pub(crate) use self::context::RunContext;
pub(crate) use self::handover::FallbackDetector;
use self::host_services::RunServices;
pub(crate) use self::router::{LocalTask, TaskRouter};
use crate::ids::{Epoch, FencingToken, WorkerIndex};
use crate::plan::ExecutionPlan;
use crate::proto::{Body, Envelope, Purpose};
use crate::task::TaskMessage;
use crate::transport::Link;
use crate::worker::{DISK_PROBLEM, RunOutcome, StatePlacement, WorkerContext};

/// The time limit for spouts to report the last commit to their sources.
pub(crate) const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

/// The time limit for the components in a shared host to release their resources.
const HOST_CLOSE_TIMEOUT: Duration = Duration::from_secs(5);
const STATUS_INTERVAL: Duration = Duration::from_secs(1);
const JOIN_RETRY_INTERVAL: Duration = Duration::from_millis(50);

/// The shared host of a run. It outlives a failed or cancelled attempt, so that the spouts in it can
/// return their pending tuples to their sources.
#[derive(Default)]
pub(crate) struct SharedHost(OnceLock<Arc<HostChannel>>);

impl SharedHost {
    /// Stops the host if it is running, and waits for up to [`HOST_CLOSE_TIMEOUT`].
    pub async fn close(&self) {
        if let Some(channel) = self.0.get() {
            let _ = timeout(HOST_CLOSE_TIMEOUT, channel.close()).await;
        }
    }
}

/// Takes part in one run of `assignment`, until the coordinator stops it or it fails. After a failure,
/// the caller must close `shared_host`.
pub(crate) async fn run_attempt(
    worker: &Arc<WorkerContext>,
    assignment: &Assignment,
    plan: &Arc<ExecutionPlan>,
    own_index: WorkerIndex,
    shared_host: &SharedHost,
) -> Result<RunOutcome> {
    let (mut control, manifest) = tokio::select! {
        biased;
        _ = worker.wait_for_assignment_after(assignment.number) => {
            return Ok(RunOutcome::HandedOver);
        }
        joined = join_coordinator(worker, assignment) => joined?,
    };
    worker.connections.set_running_assignment(Some(assignment.number));
    let coordinator = control.sender.clone();
    let mut handover_timeout =
        pin!(handover::request_when_superseded(worker, assignment, plan.graph(), &coordinator));

    // The coordinator's messages are buffered until there are tasks to receive them.
    let run_number = manifest.number;
    let mut buffered = Vec::new();
    let mut connecting = pin!(peers::connect_peers(worker, assignment, own_index, run_number));
    let links = loop {
        tokio::select! {
            biased;
            links = &mut connecting => break links?,
            message = control.receiver.next() => {
                buffered.push(message.ok_or_else(create_disconnect_error)?);
            }
            error = &mut handover_timeout => return Err(error),
        }
    };
    let mut control_messages = futures::stream::iter(buffered).chain(control.receiver);

    // A link closes with its last sender, so these must outlive the run even if no task has one.
    let senders: Vec<_> =
        links.iter().map(|link| link.as_ref().map(|link| link.sender.clone())).collect();
    let (router, local_tasks) = TaskRouter::new(plan, &senders)?;
    let metrics = worker.metrics.begin_run(run_number);
    let description = worker.describe_run(&manifest.lineage, FencingToken(manifest.get_token()));
    let host_channel = plan.graph().spec.java.is_some().then(|| {
        let services = Arc::new(RunServices {
            plan: plan.clone(),
            metrics: metrics.clone(),
            own_index,
            links: senders.clone(),
            shares_container: description.host.shared,
        });
        shared_host.0.get_or_init(|| Arc::new(HostChannel::new(services))).clone()
    });
    let run = Arc::new(RunContext {
        worker: worker.clone(),
        assignment_number: assignment.number,
        plan: plan.clone(),
        description: Run { host_channel, ..description },
        metrics,
        state_placement: StatePlacement::new(worker, plan, own_index, &manifest.components),
        manifest,
        router,
        coordinator: coordinator.clone(),
        // The member counts too, so that one without tasks is reported as running.
        pending_restores: AtomicUsize::new(local_tasks.len() + 1),
    });
    run.finish_restore();
    let mut link_readers = JoinSet::new();
    for (link, peer) in links.into_iter().zip(&assignment.members) {
        if let Some(link) = link {
            link_readers.spawn(forward_frames(link.receiver, peer.name.clone(), run.clone()));
        }
    }
    let mut executors = executors::spawn_executors(&run, local_tasks)?;
    let mut next_status_time = Instant::now() + STATUS_INTERVAL;

    let stop = loop {
        let message = tokio::select! {
            biased;
            Some(result) = executors.join_next() => {
                result??;
                return Err(anyhow!("an executor stopped before the end of the run"));
            }
            message = control_messages.next() => message.ok_or_else(create_disconnect_error)?,
            () = sleep_until(next_status_time) => {
                run.router.broadcast_locally(|| TaskMessage::ReportStatus);
                next_status_time = Instant::now() + STATUS_INTERVAL;
                continue;
            }
            error = &mut handover_timeout => return Err(error),
        };
        match message.body {
            Some(Body::Trigger(trigger)) => {
                run.router.broadcast_locally(|| TaskMessage::Trigger(trigger.clone()))
            }
            Some(Body::Committed(epoch)) => {
                run.router.broadcast_locally(|| TaskMessage::Committed(Epoch(epoch)));
                // Every task has now opened the local files that it needs.
                worker.preload_cache.release_files(assignment.number);
                worker.disk_directory.remove_unused_files();
                worker.health.report(DISK_PROBLEM, None);
            }
            Some(Body::Pause(_)) => run.router.broadcast_locally(|| TaskMessage::Pause),
            Some(Body::Stop(stop)) => break stop,
            // A coordinator does not send these during a run.
            Some(
                Body::Hello(_)
                | Body::Frame(_)
                | Body::Start(_)
                | Body::CheckpointAck(_)
                | Body::CheckpointRequest(_)
                | Body::Handover(_)
                | Body::LinkFailure(_)
                | Body::HostMessage(_)
                | Body::Waiting(_),
            )
            | None => {}
        }
    };
    run.router.broadcast_locally(|| TaskMessage::Close);
    let _ = timeout(CLOSE_TIMEOUT, async { while executors.join_next().await.is_some() {} }).await;
    shared_host.close().await;
    Ok(if stop.completed { RunOutcome::Completed } else { RunOutcome::HandedOver })
}

fn create_disconnect_error() -> anyhow::Error {
    Interrupted("the link to the coordinator has closed".into()).into()
}

/// Returns the link to the coordinator, and the manifest that the run starts from.
async fn join_coordinator(
    worker: &WorkerContext,
    assignment: &Assignment,
) -> Result<(Link, Manifest)> {
    worker.connections.wait_for_preload(assignment.number).await;
    let coordinator = &assignment.members[WorkerIndex::COORDINATOR.0];
    loop {
        match worker.connections.open_link(coordinator, Purpose::Control, assignment.number).await {
            Ok(mut control) => {
                if let Some(Body::Start(manifest)) = control.receive().await {
                    return Ok((control, Manifest::decode(manifest)?));
                }
            }
            Err(error) => tracing::debug!("{error:#}"),
        }
        sleep(JOIN_RETRY_INTERVAL).await;
    }
}

/// Routes a peer's frames to local tasks. It never waits for a task, so a slow one blocks no other.
async fn forward_frames(
    mut messages: BoxStream<'static, Envelope>,
    peer_name: String,
    run: Arc<RunContext>,
) {
    while let Some(Envelope { body: Some(body) }) = messages.next().await {
        match (body, &run.description.host_channel) {
            (Body::Frame(frame), _) => run.router.send_frame(frame),
            (Body::HostMessage(message), Some(channel)) => channel.send(message),
            _ => break,
        }
    }
    // Only the coordinator knows whether the run had already ended.
    run.coordinator.send(Body::LinkFailure(format!("the link to {peer_name} has closed")));
}
