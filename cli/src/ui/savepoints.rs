//! Takes savepoints for the web UI, and lists them. Gale keeps no other record of a topology's savepoints.
//!
//! Each runs `gale savepoint` as a child process, whose standard error includes that of the command in a pod.

use std::process::Command;
use std::sync::Arc;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;

use crate::args::ClusterOptions;
use crate::backend::model::TopologyId;

/// The source from which `gale savepoint` reads the state.
pub enum StateSource {
    /// The location of the state of a local run.
    Local(String),
    Cluster(ClusterOptions),
}

#[derive(Clone, Serialize)]
#[serde(tag = "phase", content = "error")]
enum Progress {
    Copying,
    Saved,
    Failed(String),
}

#[derive(Clone, Serialize)]
pub(super) struct Savepoint {
    #[serde(skip)]
    topology: TopologyId,
    time: Timestamp,
    destination: String,
    #[serde(flatten)]
    progress: Progress,
}

pub(super) struct Savepoints {
    source: StateSource,
    /// The savepoints of all topologies, oldest first. None is ever removed, so an index stays valid.
    entries: Arc<Mutex<Vec<Savepoint>>>,
}

impl Savepoints {
    pub fn new(source: StateSource) -> Self {
        Savepoints { source, entries: Arc::default() }
    }

    /// Returns the savepoints of the topology `id`, newest first.
    pub fn list(&self, id: &TopologyId) -> Vec<Savepoint> {
        self.entries.lock().iter().rev().filter(|entry| entry.topology == *id).cloned().collect()
    }

    /// Starts a savepoint in the background, since a large state takes longer than a request may.
    pub fn start_copy(&self, topology: TopologyId, destination: String) {
        let arguments = self.build_arguments(&topology, &destination);
        let mut entries = self.entries.lock();
        let index = entries.len();
        let time = Timestamp::now();
        entries.push(Savepoint { topology, time, destination, progress: Progress::Copying });
        let entries = self.entries.clone();
        tokio::task::spawn_blocking(move || {
            let progress = match run_gale(&arguments) {
                Ok(()) => Progress::Saved,
                Err(error) => Progress::Failed(format!("{error:#}")),
            };
            entries.lock()[index].progress = progress;
        });
    }

    fn build_arguments(&self, id: &TopologyId, destination: &str) -> Vec<String> {
        let mut arguments = vec!["savepoint".into(), format!("--to={destination}")];
        match &self.source {
            StateSource::Local(location) => arguments.push(format!("--state={location}")),
            StateSource::Cluster(ClusterOptions { context, kubeconfig, r#as: user }) => {
                arguments.extend(context.iter().map(|context| format!("--context={context}")));
                arguments.extend(
                    kubeconfig.iter().map(|path| format!("--kubeconfig={}", path.display())),
                );
                arguments.extend(user.iter().map(|user| format!("--as={user}")));
                arguments.extend([format!("--namespace={}", id.namespace), id.name.clone()]);
            }
        }
        arguments
    }
}

fn run_gale(arguments: &[String]) -> Result<()> {
    let output = Command::new(std::env::current_exe()?).args(arguments).output()?;
    let message = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{} ({})", message.trim(), output.status);
    Ok(())
}
