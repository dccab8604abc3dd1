//! `gale dead-letters` for a topology on the cluster.

use std::io::Write;

use anyhow::Result;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt};

use crate::args::{DeadLetters, Target};
use crate::backend::change::SpecChange;
use crate::backend::cluster::resolve_target;
use crate::commands::lifecycle::apply_change;
use crate::commands::pod_exec::{PodInput, PodOutput, list_running_pods, run_in_pod};

pub async fn run_on_cluster(name: &str, args: &DeadLetters) -> Result<()> {
    let target = Target {
        name: name.into(),
        namespace: args.namespace.clone(),
        cluster: args.cluster.clone(),
    };
    if args.replay {
        let topology =
            apply_change(&target, SpecChange::ReplayDeadLetters, args.wait_options.timeout).await?;
        let remaining_count = topology.status.dead_letters.unwrap_or_default().count;
        eprintln!("replayed; {remaining_count} dead letters are left");
        return Ok(());
    }
    let (cluster, topology) = resolve_target(&target).await?;
    let pods = list_running_pods(&cluster, &topology).await?;
    let flags = [("--export", args.export), ("--purge", args.purge), ("--all", args.all)];
    let flags = flags.into_iter().filter(|(_, is_set)| *is_set).map(|(flag, _)| flag);
    let arguments: Vec<_> = ["dead-letters", "--in-pod", name].into_iter().chain(flags).collect();
    run_in_pod(&cluster, &topology, &pods[0], &arguments, forward_and_confirm).await
}

/// Copies `output` to standard output. An empty line requests confirmation that all previous lines have
/// been written, and is answered with an empty line.
async fn forward_and_confirm(input: PodInput<'_>, output: PodOutput<'_>) -> std::io::Result<()> {
    let mut lines = output.split(b'\n');
    while let Some(mut line) = lines.next_segment().await? {
        if line.is_empty() {
            input.write_all(b"\n").await?;
        } else {
            line.push(b'\n');
            std::io::stdout().write_all(&line)?;
        }
    }
    Ok(())
}
