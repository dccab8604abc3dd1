//! The workers of a local run: one in this process, or each in a child process.

use std::io::{BufRead, BufReader};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Arc;
use std::thread::JoinHandle;

use anyhow::{Context, Result, bail};
use futures::future::select_all;
use futures::{SinkExt, StreamExt};
use gale_topology::protocol::assignment::{DesiredState, Member};
use gale_worker::json_lines::{Receiver, Sender, create_channel};
use gale_worker::local::{self, Settings, WorkerReport};
use gale_worker::{DiskRoot, Registry};

use super::progress::ProgressLine;
use super::state::LocalState;
use crate::backend::local::generate_uid;
use crate::signals::ShutdownSignals;

/// The maximum number of restarts of killed workers in one run.
const MAX_RESTARTS: u32 = 10;

pub struct WorkerPool {
    workers: Vec<WorkerHandle>,
    /// The settings of every worker, except for `id` and `disk_directory`.
    settings_template: Settings,
    disk_root: DiskRoot,
    threads_per_worker: usize,
    progress: ProgressLine,
    restart_count: u32,
}

struct WorkerHandle {
    id: String,
    updates: Sender<DesiredState>,
    reports: Receiver<WorkerReport>,
    latest_report: Option<WorkerReport>,
    /// This is `None` for a worker in this process.
    process: Option<WorkerProcess>,
}

struct WorkerProcess {
    child: Child,
    /// The thread that runs [`forward_output`].
    output_thread: JoinHandle<()>,
}

pub fn get_core_count() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Runs the worker of a child process, whose standard input is the socket to its parent.
pub async fn run_child_worker(settings: Settings, registry: Arc<Registry>) -> Result<()> {
    // Ctrl-C signals the whole process group, but only the parent must react to it.
    let _ignored_signals = ShutdownSignals::new()?;
    let socket = into_async_socket(std::io::stdin().as_fd().try_clone_to_owned()?.into())?;
    local::serve(socket, settings, registry).await
}

fn into_async_socket(socket: UnixStream) -> Result<tokio::net::UnixStream> {
    socket.set_nonblocking(true)?;
    Ok(tokio::net::UnixStream::from_std(socket)?)
}

impl WorkerPool {
    pub fn start(
        worker_count: usize,
        registry: Arc<Registry>,
        state: &LocalState,
        socket_directory: Option<&Path>,
        progress: &ProgressLine,
    ) -> Result<Self> {
        let tls_keys =
            (worker_count > 1).then(gale_tls::Keys::new).transpose()?.map(|keys| keys.to_pem());
        state.disk_root.retain_workers(worker_count);
        let mut pool = WorkerPool {
            workers: Vec::new(),
            settings_template: Settings {
                id: String::new(),
                state_location: state.location.clone(),
                disk_directory: PathBuf::new(),
                tls_keys,
                socket_directory: socket_directory.map(Into::into),
            },
            disk_root: state.disk_root.clone(),
            // A busy worker can use twice its share of the cores. More threads would only contend.
            threads_per_worker: (2 * get_core_count()).div_ceil(worker_count).min(get_core_count()),
            progress: progress.clone(),
            restart_count: 0,
        };
        // Output to the terminal of the progress line must be piped, so that the line can be cleared first.
        if worker_count == 1 && !progress.shares_terminal() {
            let (worker, socket) = WorkerHandle::new()?;
            let settings = pool.build_settings(&worker, 0);
            tokio::spawn(local::serve(into_async_socket(socket)?, settings, registry));
            pool.workers.push(worker);
        } else {
            pool.workers =
                (0..worker_count).map(|index| pool.spawn_worker(index)).collect::<Result<_>>()?;
        }
        Ok(pool)
    }

    fn build_settings(&self, worker: &WorkerHandle, index: usize) -> Settings {
        let disk_directory = self.disk_root.get_worker_directory(index);
        Settings { id: worker.id.clone(), disk_directory, ..self.settings_template.clone() }
    }

    fn spawn_worker(&self, index: usize) -> Result<WorkerHandle> {
        let (mut worker, socket) = WorkerHandle::new()?;
        let settings = self.build_settings(&worker, index);
        let mut child = Command::new(std::env::current_exe()?)
            .args(["local-worker", "--threads", &self.threads_per_worker.to_string()])
            .env("GALE_WORKER", serde_json::to_string(&settings)?)
            .env("GALE_LOG", crate::logging::get_level().to_string())
            .stdin(OwnedFd::from(socket))
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot start a worker process")?;
        let output = child.stdout.take().context("the worker process has no standard output")?;
        let progress = self.progress.clone();
        let output_thread = std::thread::spawn(move || forward_output(output, &progress));
        worker.process = Some(WorkerProcess { child, output_thread });
        Ok(worker)
    }

    /// Waits for the next report of any worker, or restarts a worker that a signal has killed and
    /// returns a description of that.
    pub async fn receive_report(&mut self) -> Result<Option<String>> {
        let (report, index, _) =
            select_all(self.workers.iter_mut().map(|worker| worker.reports.next())).await;
        let worker = &mut self.workers[index];
        worker.latest_report = report.and_then(Result::ok);
        if worker.latest_report.is_some() {
            return Ok(None);
        }
        let status = worker.process.as_mut().context("the worker has stopped")?.child.wait()?;
        if status.signal().is_none() || self.restart_count == MAX_RESTARTS {
            bail!("worker {} has exited ({status})", index + 1);
        }
        let restart = format!("worker {} has exited ({status}); restarting it", index + 1);
        tracing::warn!("{restart}");
        self.restart_count += 1;
        self.workers[index] = self.spawn_worker(index)?;
        Ok(Some(restart))
    }

    /// Returns the workers as assignment members with their latest reports, or `None` until all have reported.
    pub fn collect_reports(&self) -> Option<(Vec<Member>, Vec<&WorkerReport>)> {
        let entries = self.workers.iter().enumerate().map(|(index, worker)| {
            let report = worker.latest_report.as_ref()?;
            let member = Member {
                name: format!("worker {}", index + 1),
                id: worker.id.clone(),
                address: report.address.clone(),
                node: None,
            };
            Some((member, report))
        });
        entries.collect()
    }

    pub async fn broadcast_desired_state(&mut self, desired_state: &DesiredState) {
        for worker in &mut self.workers {
            // A send fails if the worker has exited, which `receive_report` handles.
            let _ = worker.updates.send(desired_state.clone()).await;
        }
    }

    /// Terminates the workers, and waits until all their output has been forwarded.
    pub fn shut_down(self) {
        // Dropping a handle closes its socket, which makes the worker exit.
        let processes: Vec<_> =
            self.workers.into_iter().filter_map(|worker| worker.process).collect();
        for mut process in processes {
            let _ = process.child.wait();
            let _ = process.output_thread.join();
        }
    }
}

impl WorkerHandle {
    /// Returns a handle, and the worker's end of its socket.
    fn new() -> Result<(Self, UnixStream)> {
        let (controller_socket, worker_socket) = UnixStream::pair()?;
        let (updates, reports) = create_channel(into_async_socket(controller_socket)?);
        let handle = WorkerHandle {
            id: generate_uid(),
            updates,
            reports,
            latest_report: None,
            process: None,
        };
        Ok((handle, worker_socket))
    }
}

/// Copies only complete lines to standard output, so that two workers never interleave within a line.
fn forward_output(output: ChildStdout, progress: &ProgressLine) {
    let mut reader = BufReader::with_capacity(64 << 10, output);
    let mut lines = Vec::new();
    while reader.read_until(b'\n', &mut lines).is_ok() && lines.ends_with(b"\n") {
        let buffered = reader.buffer();
        let complete_length =
            buffered.iter().rposition(|&byte| byte == b'\n').map_or(0, |index| index + 1);
        lines.extend_from_slice(&buffered[..complete_length]);
        reader.consume(complete_length);
        progress.suspend(|| gale_worker::write_stdout(&lines));
        lines.clear();
    }
}
