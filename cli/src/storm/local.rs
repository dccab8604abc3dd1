//! The topologies that a `main` runs on this machine. As in Storm's local mode, each starts with empty state.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Error, Result};
use gale_topology::Graph;
use gale_worker::Registry;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::{JoinHandle, spawn_local};

use crate::args::RunOptions;
use crate::backend::Backend;
use crate::backend::change::SpecChange;
use crate::backend::local::LocalBackend;
use crate::backend::model::Topology;
use crate::commands::{LocalRun, create_private_directory};

pub struct LocalRuns {
    registry: Arc<Registry>,
    worker_count: u16,
    runs: RefCell<BTreeMap<String, RunHandle>>,
    failures: UnboundedSender<Error>,
}

struct RunHandle {
    backend: Arc<LocalBackend>,
    task: JoinHandle<()>,
}

impl RunHandle {
    async fn stop(self) {
        self.backend.request_stop();
        let _ = self.task.await;
    }
}

impl LocalRuns {
    /// Returns an empty set of runs, and the receiver of the errors with which they end.
    pub fn new(registry: Arc<Registry>, worker_count: u16) -> (Self, UnboundedReceiver<Error>) {
        let (failures, receiver) = unbounded_channel();
        (LocalRuns { registry, worker_count, runs: RefCell::default(), failures }, receiver)
    }

    /// Starts a topology, in place of any running one of that name.
    pub async fn start_topology(&self, name: String, graph: Graph) -> Result<()> {
        self.stop_topology(&name).await;
        let state_directory = create_private_directory()?;
        let options = RunOptions {
            workers: self.worker_count,
            state: Some(state_directory.path().display().to_string()),
            ..RunOptions::default()
        };
        let run = LocalRun::start(name.clone(), graph, options, self.registry.clone()).await?;
        let backend = run.get_backend();
        let (failures, context) = (self.failures.clone(), name.clone());
        let task = spawn_local(async move {
            if let Err(error) = run.wait_for_end().await {
                let _ = failures.send(error.context(context));
            }
            drop(state_directory);
        });
        self.runs.borrow_mut().insert(name, RunHandle { backend, task });
        Ok(())
    }

    pub fn list_topologies(&self) -> Vec<Topology> {
        self.runs.borrow().values().map(|run| run.backend.get_current_topology()).collect()
    }

    pub async fn apply_change(&self, name: &str, mut change: SpecChange) -> Result<()> {
        let backend = self.runs.borrow().get(name).map(|run| run.backend.clone());
        let backend = backend.with_context(|| format!("the topology `{name}` is not running"))?;
        // As with `topology.workers`, the number of local workers is that of `--workers`.
        if let SpecChange::Rebalance(counts) = &mut change {
            counts.workers = None;
        }
        let topology = backend.get_current_topology();
        backend.patch_spec(&topology, change.build_patch(&topology)?).await.map(drop)
    }

    /// Stops a topology. As in Storm, it is first deactivated for `delay`.
    pub async fn kill_topology(&self, name: &str, delay: Duration) -> Result<()> {
        if !delay.is_zero() {
            self.apply_change(name, SpecChange::Deactivate).await?;
            tokio::time::sleep(delay).await;
        }
        self.stop_topology(name).await;
        Ok(())
    }

    async fn stop_topology(&self, name: &str) {
        let run = self.runs.borrow_mut().remove(name);
        futures::future::join_all(run.map(RunHandle::stop)).await;
    }

    pub async fn stop_all(&self) {
        futures::future::join_all(self.runs.take().into_values().map(RunHandle::stop)).await;
    }
}
