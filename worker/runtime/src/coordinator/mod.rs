//! The role of a run's first member: it claims the state, then triggers and commits each checkpoint.

mod cleaner;
mod commit;
mod stalls;
mod start;
mod tracker;
mod watermarks;

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use anyhow::Result;
use futures::FutureExt;
use futures::future::join_all;
use futures::stream::{self, StreamExt};
use gale_checkpoint::{Claim, Manifest, ManifestLog, State, dead_letters};
use gale_spi::{Interrupted, sleep_until};
use gale_topology::Graph;
use gale_topology::protocol::assignment::Assignment;
use prost::Message;
use tokio::time::{Instant, timeout};

use self::cleaner::FileCleaner;
use self::stalls::StallDetector;
use self::tracker::{CheckpointTracker, ComponentStates};
use self::watermarks::WatermarkAligner;
use crate::dead_letters::{DeadLetterQuota, ReplayCoordinator, compute_budget};
use crate::ids::{Epoch, FencingToken, TaskId, WorkerIndex};
use crate::member::CLOSE_TIMEOUT;
use crate::plan::ExecutionPlan;
use crate::proto::{Body, CheckpointAck, Purpose, ReplayBatch, Stop, Trigger};
use crate::transport::{Link, LinkSender};
use crate::worker::{HANDOVER_TIMEOUT, RunOutcome, WorkerContext, sleep_for_preload};

/// Coordinates one run of `assignment`, from the claim to the last checkpoint.
pub(crate) async fn coordinate_run(
    worker: &WorkerContext,
    assignment: &Assignment,
    plan: &Arc<ExecutionPlan>,
) -> Result<()> {
    let links = wait_for_members(worker, assignment).await;
    let log = claim_state(worker, assignment, plan.graph()).await?;
    let (members, receivers): (Vec<_>, Vec<_>) =
        links.into_iter().map(|link| (link.sender, link.receiver)).unzip();
    let streams = receivers.into_iter().zip(&assignment.members).map(|(receiver, member)| {
        let failure = Body::LinkFailure(format!("the link to {} has closed", member.name));
        let bodies = receiver.filter_map(|envelope| std::future::ready(envelope.body));
        bodies.chain(stream::iter([failure]))
    });
    let mut messages = stream::select_all(streams);

    let mut coordinator = Coordinator::start(worker, plan, members, log);
    let outcome = loop {
        tokio::select! {
            biased;
            Some(message) = messages.next() => {
                if let Some(outcome) = coordinator.handle_message(message).await? {
                    break outcome;
                }
            }
            () = sleep_until(coordinator.tracker.get_trigger_time()) => {
                coordinator.trigger_checkpoint();
            }
            () = sleep_until(coordinator.stalls.deadline()) => coordinator.stalls.report_stall(),
            result = coordinator.replay.wait_for_chunk() => {
                result?;
                coordinator.tracker.request_checkpoint(Instant::now());
            }
        }
    };
    let _ = timeout(CLOSE_TIMEOUT, coordinator.replay.wait_for_deletions()).await;
    if outcome == RunOutcome::Completed {
        coordinator.quota.report_final_totals().await;
        coordinator.cleaner.wait_for_deletions().await;
    }
    coordinator.broadcast(Body::Stop(Stop { completed: outcome == RunOutcome::Completed }));
    let _ = timeout(2 * CLOSE_TIMEOUT, messages.count()).await;
    Ok(())
}

struct Coordinator<'a> {
    worker: &'a WorkerContext,
    plan: &'a ExecutionPlan,
    /// The control link to each member, by worker index.
    members: Vec<LinkSender>,
    log: ManifestLog,
    tracker: CheckpointTracker,
    stalls: StallDetector<'a>,
    watermarks: WatermarkAligner,
    replay: ReplayCoordinator,
    quota: DeadLetterQuota<'a>,
    /// A task has exceeded its dead letter budget since the last trigger.
    is_over_budget: bool,
    cleaner: FileCleaner,
}

impl<'a> Coordinator<'a> {
    /// Tells `members` to start from the head of `log`.
    fn start(
        worker: &'a WorkerContext,
        plan: &'a Arc<ExecutionPlan>,
        members: Vec<LinkSender>,
        log: ManifestLog,
    ) -> Self {
        let manifest = log.head();
        let spec = &plan.graph().spec;
        let now = Instant::now();
        let mut tracker = CheckpointTracker::new(
            plan.count_chain_tasks(),
            spec.state.interval.0,
            create_empty_states(plan.graph(), manifest),
            now,
        );
        let replay = ReplayCoordinator::new(worker.store.clone(), plan.clone(), manifest);
        if replay.is_pending() {
            tracker.request_checkpoint(now);
        }
        let quota = DeadLetterQuota::new(
            worker,
            &manifest.lineage,
            spec.dead_letters.max_size,
            replay.get_completed_number(),
        );
        for (member, part) in
            members.iter().zip(start::split_manifest(manifest, plan, members.len()))
        {
            member.send(Body::Start(part.encode_to_vec().into()));
        }
        let claimed_log = log.clone();
        let mut coordinator = Coordinator {
            worker,
            plan,
            members,
            log,
            tracker,
            stalls: StallDetector::new(plan, &worker.health),
            watermarks: WatermarkAligner::new(plan),
            replay,
            quota,
            is_over_budget: false,
            cleaner: FileCleaner::new(worker.store.clone()),
        };
        let orphaned_files =
            async move { claimed_log.list_orphaned_files().await.unwrap_or_default() };
        coordinator.cleaner.delete_files(orphaned_files);
        coordinator
    }

    fn broadcast(&self, body: Body) {
        for member in &self.members {
            member.send(body.clone());
        }
    }

    /// Starts a checkpoint. This must not wait for the store, because sinks apply backpressure only
    /// after a barrier has passed.
    fn trigger_checkpoint(&mut self) {
        let capacity = self.quota.estimate_capacity();
        let was_over_budget = std::mem::take(&mut self.is_over_budget);
        let mut barrier = self.tracker.begin_checkpoint(Instant::now());
        self.stalls.begin_checkpoint();
        // This checkpoint determines the size of the dead letters, and the next resumes the spouts.
        if was_over_budget {
            self.tracker.request_checkpoint(Instant::now());
        }
        // Tasks process nothing after a halting barrier, so replayed dead letters could be lost.
        let replay_batches = if barrier.halt { Vec::new() } else { self.replay.take_batches() };
        barrier.follows_replay = !replay_batches.is_empty();
        let trigger = Trigger {
            barrier: Some(barrier),
            paused: capacity == 0 || was_over_budget,
            watermarks: self.watermarks.compute_watermarks(),
            replay_pending: self.replay.is_pending(),
            replay_batches: Vec::new(),
            dead_letter_budget: compute_budget(capacity, self.plan.count_chain_tasks()),
        };
        for (index, member) in self.members.iter().enumerate() {
            let is_for_member = |batch: &&ReplayBatch| {
                self.find_worker(TaskId(batch.task)) == Some(WorkerIndex(index))
            };
            let replay_batches = replay_batches.iter().filter(is_for_member).cloned().collect();
            member.send(Body::Trigger(Trigger { replay_batches, ..trigger.clone() }));
        }
    }

    fn find_worker(&self, id: TaskId) -> Option<WorkerIndex> {
        let (component, task) = self.plan.resolve_task_id(id)?;
        self.plan.find_worker(component, task)
    }

    /// Handles a member's message. Returns the outcome if the run's last checkpoint is now committed.
    async fn handle_message(&mut self, message: Body) -> Result<Option<RunOutcome>> {
        match message {
            Body::CheckpointAck(ack) => return self.handle_ack(ack).await,
            Body::LinkFailure(reason) => return Err(Interrupted(reason).into()),
            Body::CheckpointRequest(_) => self.tracker.request_checkpoint(Instant::now()),
            Body::Pause(_) => {
                if !std::mem::replace(&mut self.is_over_budget, true) {
                    self.broadcast(Body::Pause(true));
                    self.tracker.request_checkpoint(Instant::now());
                }
            }
            Body::Waiting(task) => self.stalls.record_waiting(TaskId(task)),
            Body::Handover(handover) => {
                self.tracker.request_handover(handover.drain, Instant::now())
            }
            // A member does not send these on its control link.
            Body::Hello(_)
            | Body::Frame(_)
            | Body::HostMessage(_)
            | Body::Start(_)
            | Body::Trigger(_)
            | Body::Committed(_)
            | Body::Stop(_) => {}
        }
        Ok(None)
    }

    async fn handle_ack(&mut self, ack: CheckpointAck) -> Result<Option<RunOutcome>> {
        let task = TaskId(ack.task);
        self.watermarks.record_ack(&ack);
        self.stalls.record_ack(task);
        let states = Manifest::decode(ack.states)?.components;
        let Some(mut checkpoint) =
            self.tracker.record_ack(task, Epoch(ack.epoch), states, ack.ended)
        else {
            return Ok(None);
        };
        self.replay.save_progress(&mut checkpoint.states);
        let epoch = checkpoint.epoch;
        let outcome = checkpoint.outcome;
        let unreferenced =
            commit::commit_checkpoint(self.worker, &mut self.log, checkpoint).await?;
        self.cleaner.delete_files(std::future::ready(unreferenced));
        // Only now may the effects of this checkpoint become visible outside the topology.
        self.broadcast(Body::Committed(epoch.0));
        self.quota.record_commit(self.log.head(), self.replay.get_completed_number());
        self.replay.handle_commit(self.log.head());
        self.worker.health.update(|heartbeat| heartbeat.event_time = self.watermarks.get_status());
        Ok(outcome)
    }
}

/// Waits for every member to join, and for the draining workers to hand over.
async fn wait_for_members(worker: &WorkerContext, assignment: &Assignment) -> Vec<Link> {
    let connections = &worker.connections;
    let number = assignment.number;
    let handovers = assignment
        .draining_members
        .iter()
        .map(|peer| connections.wait_for_peer_handover(peer, number));
    let links = connections.take_links(&assignment.members, Purpose::Control, number);
    let handovers = async {
        tokio::select! {
            biased;
            _ = join_all(handovers) => {}
            () = sleep_for_preload(worker).then(|()| tokio::time::sleep(HANDOVER_TIMEOUT)) => {}
        }
    };
    tokio::join!(handovers, links).1
}

/// Writes the run's first manifest, which fences all earlier runs.
async fn claim_state(
    worker: &WorkerContext,
    assignment: &Assignment,
    graph: &Graph,
) -> Result<ManifestLog> {
    let claim = Claim {
        token: FencingToken::UNCLAIMED.0,
        owner: worker.topology.uid.clone(),
        created: worker.topology.creation_time,
        assignment: assignment.number,
        nonce: RandomState::new().hash_one(0),
    };
    let lineage = worker.desired_state.borrow().lineage.clone();
    let log = ManifestLog::claim(worker.store.clone(), claim, graph, lineage.as_deref()).await?;
    let manifest = log.head();
    let has_state = manifest.components.values().any(|state| !state.is_empty());
    worker.health.update(|heartbeat| {
        heartbeat.lineage = Some(manifest.lineage.clone());
        heartbeat.restored_from = has_state.then(|| manifest.number - 1);
    });
    Ok(log)
}

/// Creates the metadata of each component's state for this run's checkpoints. It differs from that
/// in `manifest` for state that the tasks migrate.
fn create_empty_states(graph: &Graph, manifest: &Manifest) -> ComponentStates {
    let states = graph.components.iter().map(|component| {
        let append_only_since = manifest.components[&component.name].append_only_since;
        let state =
            State { append_only_since, ..State::from_descriptor(graph.describe_state(component)) };
        (component.name.clone(), state)
    });
    states.chain([(dead_letters::COMPONENT.into(), State::default())]).collect()
}
