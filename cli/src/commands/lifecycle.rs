//! The commands that patch or delete a Topology, and wait until the operator has reconciled it.

use std::time::Duration;

use anyhow::{Result, bail};
use gale_topology::status::{
    FALLBACK_REASON, HANDED_OVER_CONDITION, Phase, UNPUBLISHED_REASON, describe_unpublished,
};
use tokio::time::sleep;

use crate::args::{self, Lifecycle, Target};
use crate::backend::Backend;
use crate::backend::change::{Rebalance, SpecChange};
use crate::backend::cluster::{ClusterBackend, resolve_target};
use crate::backend::model::{Event, Topology};
use crate::error::create_input_error;
use crate::format::truncate_text;

const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// The result of one check of a change's progress.
enum Progress<T> {
    Done(T),
    /// The change is incomplete. The text describes the current stage.
    Pending(String),
}

/// Changes the worker and executor counts, and waits until the change has taken effect.
pub async fn rebalance_topology(args: args::Rebalance) -> Result<()> {
    let change = SpecChange::Rebalance(Rebalance {
        workers: args.workers,
        executors: args.executors.into_iter().collect(),
    });
    let target = Target { name: args.name, namespace: args.namespace, cluster: args.cluster };
    apply_change(&target, change, args.wait_options.timeout).await.map(drop)
}

/// Resumes a suspended topology, and waits until the change has taken effect.
pub async fn activate_topology(args: Lifecycle) -> Result<()> {
    apply_change(&args.target, SpecChange::Activate, args.wait_options.timeout).await.map(drop)
}

/// Suspends the topology, and waits until the change has taken effect.
pub async fn deactivate_topology(args: Lifecycle) -> Result<()> {
    apply_change(&args.target, SpecChange::Deactivate, args.wait_options.timeout).await.map(drop)
}

/// Patches the spec, waits until the change has taken effect, and returns the updated topology.
pub async fn apply_change(
    target: &Target,
    change: SpecChange,
    timeout: Duration,
) -> Result<Topology> {
    let (cluster, topology) = resolve_target(target).await?;
    let patch = change.build_patch(&topology)?;
    let replay_number = patch["deadLetters"]["replay"].as_u64();
    if replay_number.is_some() && topology.get_desired_worker_count() == 0 {
        return Err(create_input_error(format!(
            "a replay needs workers, but `workers.replicas` of {} is 0",
            target.name
        )));
    }
    let generation = cluster.patch_spec(&topology, patch).await?;
    let needs_all_workers = matches!(change, SpecChange::Rebalance(_));
    let updated = wait_until_done(&cluster, &topology, timeout, |current| match current {
        Some(current) => check_change(current, needs_all_workers, generation, replay_number),
        None => bail!("the topology {} has been deleted", target.name),
    })
    .await?;
    if let Some(sinks) = &updated.status.unpublished {
        bail!("{}: {}", target.name, describe_unpublished(sinks));
    }
    if let Some(fallback) = updated.status.find_condition(HANDED_OVER_CONDITION)
        && generation > topology.generation
    {
        eprintln!("{}: warning: {}", target.name, fallback.message);
    }
    print_phase(&updated);
    Ok(updated)
}

/// Waits until all workers run the spec that `topology` has.
pub async fn wait_until_running(
    cluster: &ClusterBackend,
    topology: &Topology,
    timeout: Duration,
) -> Result<()> {
    let running = wait_until_done(cluster, topology, timeout, |current| match current {
        Some(current) => check_change(current, true, topology.generation, None),
        None => bail!("the topology {} has been deleted", topology.id.name),
    });
    print_phase(&running.await?);
    Ok(())
}

fn print_phase(topology: &Topology) {
    let worker_count = topology.status.replicas.unwrap_or(0);
    eprintln!(
        "{}: {:?}, with {worker_count} workers",
        topology.id.name,
        topology.to_summary().phase
    );
}

/// Checks whether the change that created `generation` has taken effect. `replay_number` is set if the
/// change is a replay.
fn check_change(
    topology: Topology,
    needs_all_workers: bool,
    generation: i64,
    replay_number: Option<u64>,
) -> Result<Progress<Topology>> {
    let status = &topology.status;
    if status.observed_generation < Some(generation) {
        return Ok(Progress::Pending("waiting for the operator".into()));
    }
    if let Some(accepted) =
        status.find_condition("Accepted").filter(|accepted| accepted.status == "False")
    {
        bail!("the change is rejected, and the previous spec keeps running: {}", accepted.message);
    }
    let summary = topology.to_summary();
    let is_running = status.running_generation >= Some(generation)
        && (status.is_condition_true("Ready") || summary.phase == Phase::Stopped);
    let worker_count = u64::from(status.replicas.unwrap_or(0));
    let lacks_workers = needs_all_workers && worker_count < summary.desired_worker_count;
    if !is_running || lacks_workers {
        let problem =
            summary.problems.first().map(|problem| format!("; {}", truncate_text(problem, 300)));
        return Ok(Progress::Pending(format!(
            "{:?}, with {worker_count} of {} workers{}",
            summary.phase,
            summary.desired_worker_count,
            problem.unwrap_or_default()
        )));
    }
    let completed_replay =
        status.dead_letters.as_ref().and_then(|totals| totals.replayed).map(u64::from);
    if replay_number.is_some() && completed_replay != replay_number {
        return Ok(Progress::Pending("replaying".into()));
    }
    Ok(Progress::Done(topology))
}

/// Deletes the topology. As in Storm, it is first deactivated for `delay`.
pub async fn kill_topology(
    Lifecycle { target, wait_options }: Lifecycle,
    delay: Duration,
) -> Result<()> {
    let (cluster, topology) = resolve_target(&target).await?;
    if !delay.is_zero() {
        cluster.patch_spec(&topology, serde_json::json!({"suspended": true})).await?;
        eprintln!("{}: deactivated; waiting {} s", target.name, delay.as_secs());
        sleep(delay).await;
    }
    // The status is deleted with the Topology. The user may lack the permission to list events.
    let list_events = async || cluster.list_events(&topology).await.unwrap_or_default();
    let earlier_events = list_events().await;
    cluster.delete_topology(&topology).await?;
    wait_until_done(&cluster, &topology, wait_options.timeout, |current| match current {
        Some(_) => Ok(Progress::Pending("publishing its last output".into())),
        None => Ok(Progress::Done(())),
    })
    .await?;
    let events = list_events().await;
    if let Some(event) = events.iter().find(|event| event.reason == UNPUBLISHED_REASON) {
        bail!("{}: killed, and its state is kept: {}", target.name, event.message);
    }
    let is_new = |event: &Event| {
        !earlier_events
            .iter()
            .any(|earlier| (earlier.time, &earlier.message) == (event.time, &event.message))
    };
    if let Some(event) =
        events.iter().find(|event| event.reason == FALLBACK_REASON && is_new(event))
    {
        bail!("{}: killed, but {}", target.name, event.message);
    }
    let is_state_kept = topology.spec["state"]["retention"] != "Delete";
    let detail = if is_state_kept { "; its state is kept for a topology of that name" } else { "" };
    eprintln!("{}: killed{detail}", target.name);
    Ok(())
}

/// Polls the topology and prints each new stage, until `check_progress` returns [`Progress::Done`].
/// Its argument is `None` once the topology has been deleted.
async fn wait_until_done<T>(
    cluster: &ClusterBackend,
    topology: &Topology,
    timeout: Duration,
    check_progress: impl Fn(Option<Topology>) -> Result<Progress<T>>,
) -> Result<T> {
    let mut last_stage = String::new();
    let polling = async {
        loop {
            let current = cluster
                .find_topology(&topology.id)
                .await?
                .filter(|current| current.uid == topology.uid);
            match check_progress(current)? {
                Progress::Done(value) => return Ok(value),
                Progress::Pending(stage) if stage != last_stage => {
                    eprintln!("{}: {stage}", topology.id.name);
                    last_stage = stage;
                }
                Progress::Pending(_) => {}
            }
            sleep(POLL_INTERVAL).await;
        }
    };
    let result = tokio::time::timeout(timeout, polling).await;
    result.unwrap_or_else(|_| {
        bail!("timed out after {timeout:?} ({last_stage}); the change is not reverted, and the operator continues to apply it")
    })
}
