//! The implementations of the subcommands.

mod daemon;
mod dead_letters;
mod import;
mod jar;
pub mod lifecycle;
mod list;
mod logs;
mod manifest;
pub mod pod_exec;
mod run;
mod state;
mod status;
mod tap;
mod test;
mod ui;

use std::io::Write;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use clap::CommandFactory;
use gale_worker::Registry;

pub use self::dead_letters::DeadLetter;
pub use self::manifest::apply_overrides;
pub use self::run::{LocalRun, create_private_directory};
use crate::args::{Cli, Command, Import};
use crate::artifacts;
use crate::controller::pool::run_child_worker;

/// Runs `command` on a new async runtime.
pub fn run_command(command: Command, registry: Registry) -> Result<ExitCode> {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    if let Command::LocalWorker { threads, .. } = command {
        builder.worker_threads(threads.get());
    }
    let runtime = builder.enable_all().build()?;
    let result = runtime.block_on(dispatch_command(command, Arc::new(registry)));
    // Dropping the runtime would wait for threads that are blocked in user code.
    std::mem::forget(runtime);
    result
}

async fn dispatch_command(command: Command, registry: Arc<Registry>) -> Result<ExitCode> {
    match command {
        Command::Run(args) => return run::run_topology(args, registry).await,
        Command::Test { files } => return test::run_test_files(&files, registry).await,
        Command::Check(args) => manifest::check_manifest(&args)?,
        Command::Explain { manifest, workers } => manifest::print_plan(&manifest, workers)?,
        Command::Import(Import::Flux(mut args)) => match args.jar.take() {
            Some(jar) => return jar::import_flux_with_jar(jar, args, registry).await,
            None => import::import_flux(&args)?,
        },
        Command::Jar(args) => return jar::submit_jar(args, registry).await,
        Command::Local(args) => return jar::run_jar(args, registry).await,
        Command::Upload(args) => crate::storm::upload_artifacts(args).await?,
        Command::List(args) => list::print_topologies(args).await?,
        Command::Status(args) => status::print_status(args).await?,
        Command::Rebalance(args) => lifecycle::rebalance_topology(args).await?,
        Command::Activate(args) => lifecycle::activate_topology(args).await?,
        Command::Deactivate(args) => lifecycle::deactivate_topology(args).await?,
        Command::Kill { lifecycle, wait } => {
            lifecycle::kill_topology(lifecycle, Duration::from_secs(wait)).await?
        }
        Command::Logs(args) => logs::print_logs(args).await?,
        Command::LogLevel { target, level } => logs::set_log_level(&target, level).await?,
        Command::Tap(args) => tap::print_tuples(args).await?,
        Command::Ui(args) => ui::serve_cluster_ui(args).await?,
        Command::DeadLetters(args) => dead_letters::manage_dead_letters(args).await?,
        Command::Savepoint(args) => state::save_state(args).await?,
        Command::State(args) => state::inspect_state(args).await?,
        Command::Completions { shell } => print_completions(shell)?,
        Command::Crd => print_crd()?,
        Command::Schema => {
            writeln!(std::io::stdout(), "{:#}", gale_topology::crd::generate_editor_schema())?
        }
        Command::Operator(args) => daemon::run_operator(args).await?,
        Command::Worker(args) => daemon::run_worker(args, registry).await?,
        Command::Store(args) => daemon::run_store(args).await?,
        Command::Await { topology } => daemon::wait_for_completion(&topology).await?,
        Command::Install { path, digests } => {
            std::fs::copy(std::env::current_exe()?, path)?;
            artifacts::pod::download_artifacts(&digests).await?
        }
        Command::Artifacts(command) => artifacts::pod::run_store_command(command).await?,
        Command::LocalWorker { settings, .. } => {
            run_child_worker(serde_json::from_str(&settings)?, registry).await?
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn print_completions(shell: clap_complete::Shell) -> std::io::Result<()> {
    // The script is buffered, because `generate` panics on a write error such as a broken pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "gale", &mut script);
    std::io::stdout().write_all(&script)
}

fn print_crd() -> std::io::Result<()> {
    let yaml = gale_manifest::to_yaml(&gale_topology::crd::DEFINITION);
    std::io::stdout().write_all(yaml.as_bytes())
}
