//! Executes the requests of one `main`, on the cluster or on this machine.

use std::cell::RefCell;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Error, Result, bail};
use gale_manifest::{Manifest, to_yaml};
use gale_topology::{Graph, Plan};
use serde_json::{Value, json};

use super::class_path::ClassPath;
use super::cluster::ClusterDestination;
use super::local::LocalRuns;
use super::name::derive_resource_name;
use super::request::{Call, Request, Submission};
use super::update::merge_specs;
use crate::artifacts::import_file;
use crate::backend::change::SpecChange;
use crate::backend::model::Topology;
use crate::commands::apply_overrides;
use crate::error::{InputError, create_input_error};

/// The receiver of the topologies that `main` gives to `StormSubmitter`.
pub enum Destination {
    Cluster(ClusterDestination),
    Local {
        worker_count: u16,
        ttl: Duration,
    },
    /// Each manifest is printed, and no topology is running.
    StandardOutput,
}

pub struct Session {
    destination: Destination,
    class_path: ClassPath,
    overrides: Vec<String>,
    pub local_runs: LocalRuns,
    /// The topologies that have been printed and not killed, so that `main` can query them.
    printed_topologies: RefCell<Vec<Topology>>,
    first_error: RefCell<Option<Error>>,
}

impl Session {
    pub fn new(
        destination: Destination,
        class_path: ClassPath,
        overrides: Vec<String>,
        local_runs: LocalRuns,
    ) -> Self {
        let (printed_topologies, first_error) = Default::default();
        Session { destination, class_path, overrides, local_runs, printed_topologies, first_error }
    }

    pub async fn execute(&self, Request { is_local, call }: Request) -> Result<Value> {
        let route = match &self.destination {
            Destination::StandardOutput => Route::StandardOutput,
            Destination::Cluster(cluster) if !is_local => Route::Cluster(cluster),
            _ => Route::Local,
        };
        match call {
            Call::Submit(submission) => self.submit_topology(route, submission).await?,
            Call::List => return self.list_topologies(route).await,
            Call::Kill { name, wait_seconds } => {
                let name = derive_resource_name(&name);
                self.kill_topology(route, &name, Duration::from_secs(wait_seconds)).await?
            }
            Call::Activate { name } => {
                self.apply_change(route, &name, SpecChange::Activate).await?
            }
            Call::Deactivate { name } => {
                self.apply_change(route, &name, SpecChange::Deactivate).await?
            }
            Call::Rebalance { name, counts } => {
                self.apply_change(route, &name, SpecChange::Rebalance(counts)).await?
            }
            Call::Refuse { message } => return Err(create_input_error(message)),
            Call::WaitForTtl => {
                if let Destination::Local { ttl, .. } = self.destination
                    && !self.local_runs.list_topologies().is_empty()
                {
                    tokio::time::sleep(ttl).await;
                }
            }
        }
        Ok(Value::Null)
    }

    /// Keeps `error` for the command's result if it is the first, and returns its message.
    pub fn record_error(&self, error: Error) -> String {
        let message = format!("{error:#}");
        self.first_error.borrow_mut().get_or_insert(error);
        message
    }

    pub fn take_error(&self) -> Option<Error> {
        self.first_error.take()
    }

    /// Returns the command's result after a signal, which is the usual way to end `gale local`.
    pub fn handle_interruption(&self) -> Result<ExitCode> {
        match self.destination {
            Destination::Local { .. } => Ok(ExitCode::SUCCESS),
            _ => bail!("interrupted before `main` had finished"),
        }
    }

    async fn submit_topology(&self, route: Route<'_>, submission: Submission) -> Result<()> {
        let Submission { name: storm_name, mut spec, errors, warnings } = submission;
        if !errors.is_empty() {
            return Err(create_submission_error(&storm_name, errors));
        }
        for warning in warnings {
            eprintln!("{storm_name}: warning: {warning}");
        }
        let name = derive_resource_name(&storm_name);
        self.insert_jars(route, &mut spec["java"])?;
        if let Route::Cluster(cluster) = route
            && let Some(existing) = cluster.find_topology(&name).await?
        {
            spec = merge_specs(existing.spec, spec);
        }
        let yaml = to_yaml(&gale_manifest::build_object(&name, spec));
        let mut manifest = Manifest::parse(&yaml)
            .map_err(|cause| create_submission_error(&storm_name, [cause]))?;
        apply_overrides(&mut manifest, &self.overrides)?;
        let graph =
            manifest.validate().map_err(|errors| create_submission_error(&storm_name, errors.0))?;
        match route {
            Route::Cluster(cluster) => cluster.apply_topology(&name, manifest.to_json()).await,
            Route::Local => self.local_runs.start_topology(name, graph).await,
            Route::StandardOutput => {
                write!(std::io::stdout(), "---\n{}", to_yaml(&manifest.to_json()))?;
                self.printed_topologies.borrow_mut().push(Topology::new_local(name, &graph));
                Ok(())
            }
        }
    }

    /// A local run reads the jars at their paths. Any other spec names them as artifacts.
    fn insert_jars(&self, route: Route<'_>, jvm: &mut Value) -> Result<()> {
        let format_location = |path: &Path| match route {
            Route::Local => Ok(json!(path.to_string_lossy())),
            _ => import_file(path).map(Value::String),
        };
        let libraries = self.class_path.libraries.iter().map(|path| format_location(path));
        let preinstalled = jvm["libraries"].as_array().into_iter().flatten().cloned().map(Ok);
        jvm["libraries"] = libraries.chain(preinstalled).collect::<Result<_>>()?;
        jvm["jar"] = format_location(&self.class_path.jar)?;
        Ok(())
    }

    async fn list_topologies(&self, route: Route<'_>) -> Result<Value> {
        let topologies = match route {
            Route::Cluster(cluster) => cluster.list_topologies().await?,
            Route::Local => self.local_runs.list_topologies(),
            Route::StandardOutput => self.printed_topologies.borrow().clone(),
        };
        Ok(topologies.iter().map(describe_topology).collect())
    }

    async fn kill_topology(&self, route: Route<'_>, name: &str, delay: Duration) -> Result<()> {
        match route {
            Route::Cluster(cluster) => cluster.kill_topology(name, delay).await,
            Route::Local => self.local_runs.kill_topology(name, delay).await,
            Route::StandardOutput => {
                self.printed_topologies.borrow_mut().retain(|topology| topology.id.name != name);
                Ok(())
            }
        }
    }

    async fn apply_change(&self, route: Route<'_>, name: &str, change: SpecChange) -> Result<()> {
        let name = derive_resource_name(name);
        match route {
            Route::Cluster(cluster) => cluster.apply_change(&name, change).await,
            Route::Local => self.local_runs.apply_change(&name, change).await,
            Route::StandardOutput => Ok(()),
        }
    }
}

/// The receiver of one request. A `LocalCluster` runs on this machine even under `gale jar`.
#[derive(Clone, Copy)]
enum Route<'a> {
    Cluster(&'a ClusterDestination),
    Local,
    StandardOutput,
}

fn create_submission_error(
    name: &str,
    causes: impl IntoIterator<Item = impl std::fmt::Display>,
) -> Error {
    let messages = causes.into_iter().map(|cause| format!("{name}: {cause}")).collect();
    InputError { messages, omitted_count: 0 }.into()
}

/// Returns the values from which `NimbusAdapter` builds a `TopologySummary`.
fn describe_topology(topology: &Topology) -> Value {
    let config = &topology.spec["config"];
    let storm_name = config["topology.name"].as_str();
    let storm_name = storm_name.filter(|name| derive_resource_name(name) == topology.id.name);
    let worker_count = topology.get_desired_worker_count();
    let layouts = Graph::from_json(&topology.spec)
        .map_or(Vec::new(), |graph| Plan::new(graph, worker_count.max(1) as usize).layouts);
    json!({
        "name": storm_name.unwrap_or(&topology.id.name),
        "config": config,
        "isSuspended": topology.spec["suspended"] == true,
        "uptimeSeconds": jiff::Timestamp::now().duration_since(topology.creation_time).as_secs(),
        "workerCount": worker_count,
        "executorCount": layouts.iter().map(|layout| layout.executor_count).sum::<usize>(),
        "taskCount": layouts.iter().map(|layout| layout.task_count).sum::<usize>(),
    })
}
