//! `gale run`

use std::os::unix::fs::PermissionsExt;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};
use gale_checkpoint::{dead_letters, read_newest_checkpoint, store};
use gale_spi::ComponentFactory;
use gale_topology::Graph;
use gale_topology::protocol::assignment::TopologyIdentity;
use gale_worker::Registry;
use percent_encoding::{AsciiSet, utf8_percent_encode};
use tempfile::TempDir;

use super::dead_letters::read_dead_letters;
use super::manifest::load_manifest;
use crate::backend::local::{self, LocalBackend};
use crate::controller::pool::WorkerPool;
use crate::controller::progress::ProgressLine;
use crate::controller::state::LocalState;
use crate::controller::{LocalController, RunOutcome, get_default_parallelism};
use crate::error::create_input_error;
use crate::signals::ShutdownSignals;
use crate::{args, ui};

const EXIT_DEAD_LETTERS: u8 = 3;
/// The characters to escape in a file URL, where `$(` would start a variable reference.
const VARIABLE_PREFIX: &AsciiSet = &AsciiSet::EMPTY.add(b'$');

pub async fn run_topology(args: args::Run, registry: Arc<Registry>) -> Result<ExitCode> {
    let (name, mut graph) = load_manifest(&args.manifest)?;
    if let Some(location) = &args.restore_from {
        let url = build_savepoint_url(location)
            .await
            .map_err(|error| create_input_error(format!("--restore-from {location}: {error:#}")))?;
        graph.spec.state.restore_from = Some(url);
    }
    match LocalRun::start(name, graph, args.options, registry).await?.wait_for_end().await? {
        (RunOutcome::Completed, state) => report_dead_letters(&state).await,
        (RunOutcome::Stopped, _) => {
            eprintln!("stopped; the same command resumes from this checkpoint");
            Ok(ExitCode::SUCCESS)
        }
    }
}

/// A topology whose workers have been started on this machine.
pub struct LocalRun {
    controller: LocalController,
    pool: WorkerPool,
    signals: ShutdownSignals,
    progress: ProgressLine,
    state: LocalState,
    /// The directory of the workers' inspection sockets, which is deleted with the run.
    _socket_directory: Option<TempDir>,
}

impl LocalRun {
    pub async fn start(
        name: String,
        graph: Graph,
        options: args::RunOptions,
        registry: Arc<Registry>,
    ) -> Result<Self> {
        registry
            .validate_graph(&graph)
            .map_err(|error| create_input_error(format!("{error:#}")))?;
        let state = LocalState::open(options.state.unwrap_or_else(|| format!(".gale/{name}")))?;
        let identity = TopologyIdentity {
            namespace: local::NAMESPACE.into(),
            name: name.clone(),
            ..TopologyIdentity::default()
        };
        state.prepare_start(&graph, options.fresh, &registry, &identity).await?;
        if graph.spec.suspended {
            eprintln!(
                "{name} is suspended, so its spouts will emit nothing; `--set suspended=false` starts them"
            );
        }

        if graph.spec.autoscaling.is_some() {
            eprintln!(
                "`autoscaling` has no effect under `gale run`; use `--workers` and `replicas`"
            );
        }

        let signals = ShutdownSignals::new()?;
        let progress = ProgressLine::new(&name);
        let temporary_directory = options.ui.then(create_private_directory).transpose()?;
        let socket_directory = temporary_directory.as_ref().map(TempDir::path);
        let (backend, requests) =
            LocalBackend::new(name, &graph, options.workers, socket_directory);
        let backend = Arc::new(backend);
        if options.ui {
            let state_source = ui::StateSource::Local(state.location.clone());
            ui::spawn_server(backend.clone(), state_source, options.port).await?;
        }
        let pool = WorkerPool::start(
            options.workers.into(),
            registry,
            &state,
            socket_directory,
            &progress,
        )?;
        let default_parallelism = get_default_parallelism(options.workers);
        let controller =
            LocalController { backend, requests, graph, default_parallelism, has_ui: options.ui };
        Ok(LocalRun {
            controller,
            pool,
            signals,
            progress,
            state,
            _socket_directory: temporary_directory,
        })
    }

    pub fn get_backend(&self) -> Arc<LocalBackend> {
        self.controller.backend.clone()
    }

    /// Controls the workers until the run ends, and returns how it has ended and its state.
    pub async fn wait_for_end(mut self) -> Result<(RunOutcome, LocalState)> {
        let outcome = self.controller.run(&mut self.pool, self.signals, &self.progress).await;
        self.pool.shut_down();
        self.progress.finish();
        // After any other outcome, the next run reuses the files.
        if matches!(outcome, Ok(RunOutcome::Completed)) {
            self.state.disk_root.remove_all();
        }
        Ok((outcome?, self.state))
    }
}

/// Creates a temporary directory that only the current user can access.
pub fn create_private_directory() -> std::io::Result<TempDir> {
    tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o700)).tempdir()
}

/// Returns a URL for `state.restoreFrom` that differs for each savepoint, even for a later one at the
/// same `location`.
async fn build_savepoint_url(location: &str) -> Result<String> {
    let url = if location.contains("://") {
        location.into()
    } else {
        let path = std::fs::canonicalize(location)?;
        let url = url::Url::from_file_path(&path)
            .ok()
            .with_context(|| format!("cannot convert {} to a URL", path.display()))?;
        utf8_percent_encode(url.as_str(), VARIABLE_PREFIX).to_string()
    };
    let store = store::open_existing(&gale_spi::expand_variables(&url, |value| value)?)?;
    let manifest = read_newest_checkpoint(&*store).await?.context("there is no savepoint")?;
    Ok(format!("{url}#{}", manifest.time))
}

/// Prints a summary of the dead letters of a completed run, and returns the run's exit code.
async fn report_dead_letters(state: &LocalState) -> Result<ExitCode> {
    let lineage = read_newest_checkpoint(&*state.store).await?.unwrap_or_default().lineage;
    let files = dead_letters::list_files(&*state.store, Some(&lineage)).await?;
    let Some(first_file) = files.first() else { return Ok(ExitCode::SUCCESS) };
    let count = dead_letters::compute_totals(&files).count;
    eprintln!("done, with {count} dead letter{}", if count == 1 { "" } else { "s" });
    if let Some(dead_letter) = read_dead_letters(&*state.store, first_file).await?.next() {
        eprintln!("the first is from {}", dead_letter.describe_cause());
    }
    eprintln!("list them with: gale dead-letters --state {}", state.location);
    Ok(ExitCode::from(EXIT_DEAD_LETTERS))
}
