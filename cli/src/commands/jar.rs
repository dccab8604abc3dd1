//! `gale jar` and `gale local`, and `gale import flux --jar`

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use gale_worker::Registry;

use crate::args::{self, JarInvocation};
use crate::storm::{ClusterDestination, Destination, run_main};

const FLUX_MAIN_CLASS: &str = "org.apache.storm.flux.Flux";

pub async fn submit_jar(args: args::Jar, registry: Arc<Registry>) -> Result<ExitCode> {
    let args::Jar { dry_run, namespace, invocation, wait_options, cluster: options } = args;
    let destination = if dry_run {
        Destination::StandardOutput
    } else {
        Destination::Cluster(ClusterDestination { options, namespace, wait_options })
    };
    run_main(invocation, destination, registry).await
}

pub async fn run_jar(args: args::Local, registry: Arc<Registry>) -> Result<ExitCode> {
    let ttl = Duration::from_secs(args.local_ttl);
    run_main(args.invocation, Destination::Local { worker_count: args.workers, ttl }, registry)
        .await
}

/// Prints the topology that Flux's own `main` builds from the classes in `jar`.
pub async fn import_flux_with_jar(
    jar: String,
    args: args::Flux,
    registry: Arc<Registry>,
) -> Result<ExitCode> {
    let mut command = vec![jar];
    command.extend([FLUX_MAIN_CLASS, "--no-splash", "--no-detail"].map(String::from));
    command.extend(args.env_filter.then(|| "--env-filter".into()));
    if let Some(path) = args.filter {
        command.extend(["--filter".into(), path.display().to_string()]);
    }
    command.push(args.file.display().to_string());
    let invocation =
        JarInvocation { jars: args.jars, settings: Vec::new(), overrides: Vec::new(), command };
    run_main(invocation, Destination::StandardOutput, registry).await
}
