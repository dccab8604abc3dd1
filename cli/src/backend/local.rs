//! The backend for `gale run`. It takes the role of the API server: it stores one topology, passes changes
//! of the spec to the local controller, and receives the status from it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use gale_topology::Graph;
use gale_topology::protocol::assignment::{Assignment, TopologyIdentity};
use gale_topology::status::{Phase, TopologyStatus};
use gale_worker::inspect::InspectClient;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::watch;

use super::Backend;
use super::model::{Event, Node, Topology, TopologyId};
use crate::error::create_input_error;

/// The namespace of every local topology.
pub const NAMESPACE: &str = "local";

/// A request from the web UI, or from the `main` of a Storm jar, to the local controller.
pub enum ControlRequest {
    UpdateSpec { generation: i64, graph: Box<Graph> },
    Stop,
}

pub struct LocalBackend {
    objects: watch::Sender<StoredObjects>,
    requests: UnboundedSender<ControlRequest>,
    /// The directory of the workers' inspection sockets, if the UI is enabled.
    socket_directory: Option<PathBuf>,
}

struct StoredObjects {
    topology: Topology,
    assignment: Option<Assignment>,
    /// The events, newest first.
    events: Vec<Event>,
}

/// Returns a random id for a local topology or worker, in place of a Kubernetes UID.
pub fn generate_uid() -> String {
    use std::hash::{BuildHasher, RandomState};
    format!("{:016x}{:016x}", RandomState::new().hash_one(0), RandomState::new().hash_one(1))
}

impl Topology {
    /// Returns a new topology that is not on a cluster.
    pub fn new_local(name: String, graph: &Graph) -> Self {
        Topology {
            id: TopologyId { namespace: NAMESPACE.into(), name },
            uid: generate_uid(),
            creation_time: Timestamp::now(),
            generation: 1,
            spec: json!(graph.spec),
            status: TopologyStatus::default(),
        }
    }
}

impl LocalBackend {
    /// Returns the backend, and the receiver of its requests to the controller.
    pub fn new(
        name: String,
        graph: &Graph,
        worker_count: u16,
        socket_directory: Option<&Path>,
    ) -> (Self, UnboundedReceiver<ControlRequest>) {
        let mut topology = Topology::new_local(name, graph);
        topology.spec["workers"]["replicas"] = worker_count.into();
        let objects =
            watch::Sender::new(StoredObjects { topology, assignment: None, events: Vec::new() });
        let (requests, receiver) = unbounded_channel();
        (
            LocalBackend { objects, requests, socket_directory: socket_directory.map(Into::into) },
            receiver,
        )
    }

    pub fn get_current_topology(&self) -> Topology {
        self.objects.borrow().topology.clone()
    }

    /// Makes the controller stop the run at a checkpoint.
    pub fn request_stop(&self) {
        let _ = self.requests.send(ControlRequest::Stop);
    }

    pub fn get_identity(&self) -> TopologyIdentity {
        let Topology { id, uid, creation_time, .. } = self.get_current_topology();
        TopologyIdentity {
            namespace: id.namespace,
            name: id.name,
            uid,
            creation_time: creation_time.as_second(),
        }
    }

    /// Stores `status` and `assignment`, and records an event if the run has reached another stable phase.
    pub fn update_status(&self, status: TopologyStatus, assignment: &Assignment) {
        let previous_phase = self.objects.borrow().topology.status.phase;
        if let Some(phase) = status.phase.filter(|_| status.phase != previous_phase)
            && let Some(message) = describe_phase(phase)
        {
            self.record_event(false, &format!("{phase:?}"), message);
        }
        self.objects.send_modify(|objects| {
            objects.topology.status = status;
            objects.assignment = Some(assignment.clone());
        });
    }

    pub fn record_warning(&self, reason: &str, message: &str) {
        self.record_event(true, reason, message);
    }

    fn record_event(&self, is_warning: bool, reason: &str, message: &str) {
        let (reason, message) = (reason.into(), message.into());
        let event = Event { time: Timestamp::now(), is_warning, reason, message };
        self.objects.send_modify(|objects| objects.events.insert(0, event));
    }

    fn find_socket_path(&self, worker: &str) -> Option<PathBuf> {
        let objects = self.objects.borrow();
        let member =
            objects.assignment.as_ref()?.members.iter().find(|member| member.name == worker)?;
        Some(self.socket_directory.as_ref()?.join(&member.id))
    }
}

/// Returns `None` for a phase that only follows from an earlier event.
fn describe_phase(phase: Phase) -> Option<&'static str> {
    match phase {
        Phase::Running => Some("all tasks are running"),
        Phase::Suspended => Some("the spouts are paused"),
        Phase::Completed => Some("the input has ended, and all output is published"),
        Phase::Deleting => Some("the run takes a last checkpoint and stops"),
        _ => None,
    }
}

/// Returns the reason and the message of the event for a patch that a [`super::change::SpecChange`] built.
fn describe_patch(patch: &Value) -> (&'static str, String) {
    match patch["suspended"].as_bool() {
        Some(true) => return ("Deactivated", "a user paused the spouts".into()),
        Some(false) => return ("Activated", "a user resumed the spouts".into()),
        None => {}
    }
    if patch["deadLetters"].is_object() {
        return ("Replaying", "a user requested a replay of the dead letters".into());
    }
    let components = ["spouts", "bolts"].into_iter().filter_map(|role| patch[role].as_object());
    let counts = components.flatten().map(|(name, keys)| format!("{name} to {}", keys["replicas"]));
    ("Rebalancing", format!("a user set the replicas of {}", Vec::from_iter(counts).join(", ")))
}

#[async_trait]
impl Backend for LocalBackend {
    fn context(&self) -> Option<&str> {
        None
    }

    async fn list_topologies(&self) -> Result<Vec<Topology>> {
        Ok(vec![self.get_current_topology()])
    }

    async fn list_nodes(&self) -> Result<BTreeMap<String, Node>> {
        Ok(BTreeMap::new())
    }

    async fn get_topology(&self, id: &TopologyId) -> Result<Topology> {
        let topology = self.get_current_topology();
        ensure!(
            topology.id == *id,
            create_input_error(format!("there is no topology `{}` in this run", id.name))
        );
        Ok(topology)
    }

    async fn get_assignment(&self, _: &Topology) -> Option<Assignment> {
        self.objects.borrow().assignment.clone()
    }

    async fn list_events(&self, _: &Topology) -> Result<Vec<Event>> {
        Ok(self.objects.borrow().events.clone())
    }

    async fn connect_to_worker(&self, _: &TopologyId, worker: &str) -> Result<InspectClient> {
        let path = self
            .find_socket_path(worker)
            .with_context(|| format!("{worker} is not in the current assignment"))?;
        Ok(InspectClient::new(tokio::net::UnixStream::connect(path).await?))
    }

    async fn patch_spec(&self, topology: &Topology, patch: Value) -> Result<i64> {
        let mut spec = topology.spec.clone();
        json_patch::merge(&mut spec, &patch);
        ensure!(
            spec["workers"] == topology.spec["workers"],
            create_input_error("`--workers` cannot be changed during a local run")
        );
        let graph = Box::new(Graph::from_json(&spec)?);
        let (reason, message) = describe_patch(&patch);
        self.record_event(false, reason, &message);
        let generation = self.objects.borrow().topology.generation + 1;
        self.objects.send_modify(|objects| {
            objects.topology.spec = spec;
            objects.topology.generation = generation;
        });
        let _ = self.requests.send(ControlRequest::UpdateSpec { generation, graph });
        Ok(generation)
    }

    async fn delete_topology(&self, _: &Topology) -> Result<()> {
        self.request_stop();
        Ok(())
    }
}
