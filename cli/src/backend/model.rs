//! The objects that a backend returns. Their serialized names are keys of `-o json` and of the UI's API.

use anyhow::Result;
use gale_topology::Graph;
use gale_topology::graph::Component;
use gale_topology::status::{Phase, TopologyStatus};
use gale_tuple::format_suggestion;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use crate::error::create_input_error;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct TopologyId {
    pub namespace: String,
    pub name: String,
}

/// A Topology object.
#[derive(Clone)]
pub struct Topology {
    pub id: TopologyId,
    pub uid: String,
    pub creation_time: Timestamp,
    pub generation: i64,
    /// The spec as JSON, because it may be invalid.
    pub spec: Value,
    pub status: TopologyStatus,
}

/// The information about a topology that needs no request to its workers.
#[derive(Clone, Serialize)]
pub struct TopologySummary {
    #[serde(flatten)]
    pub id: TopologyId,
    #[serde(rename = "created")]
    pub creation_time: Timestamp,
    pub phase: Phase,
    pub suspended: bool,
    #[serde(rename = "wantedWorkers")]
    pub desired_worker_count: u64,
    /// The current failures, and the reasons why the spec is rejected.
    pub problems: Vec<String>,
    pub status: TopologyStatus,
}

/// The scheduling state of a Kubernetes node.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Node {
    pub slots: Option<i64>,
    pub unschedulable_reason: Option<&'static str>,
}

/// An event of a topology.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Event {
    pub time: Timestamp,
    pub is_warning: bool,
    pub reason: String,
    pub message: String,
}

impl Topology {
    pub fn get_desired_worker_count(&self) -> u64 {
        self.status.get_desired_workers(&self.spec)
    }

    /// Returns the names of the workers that run tasks of `component`.
    pub fn list_workers_of(&self, component: &str) -> impl Iterator<Item = &str> {
        let workers = self.status.workers.iter().flatten();
        workers
            .filter(move |worker| worker.tasks.contains_key(component))
            .map(|worker| &*worker.name)
    }

    pub fn to_summary(&self) -> TopologySummary {
        let abnormal_conditions = [("Accepted", "False"), ("Degraded", "True")]
            .into_iter()
            .filter_map(|(condition_type, abnormal_status)| {
                self.status
                    .find_condition(condition_type)
                    .filter(|condition| condition.status == abnormal_status)
            });
        TopologySummary {
            id: self.id.clone(),
            creation_time: self.creation_time,
            phase: self.status.phase.unwrap_or(Phase::Pending),
            suspended: self.spec["suspended"] == true,
            desired_worker_count: self.get_desired_worker_count(),
            problems: abnormal_conditions
                .flat_map(|condition| condition.message.lines().map(String::from))
                .collect(),
            status: self.status.clone(),
        }
    }
}

/// Returns the component of `graph` whose name or Storm id is `name`, or an input error that suggests a
/// similar name.
pub fn find_component<'a>(graph: &'a Graph, name: &str) -> Result<&'a Component> {
    let has_storm_id = |component: &&Component| {
        component.kind.as_java().is_some_and(|java| java.id.as_deref() == Some(name))
    };
    let component = graph.components.iter().find(|component| component.name == name);
    component.or_else(|| graph.components.iter().find(has_storm_id)).ok_or_else(|| {
        let hint =
            format_suggestion(name, graph.components.iter().map(|component| &*component.name));
        create_input_error(format!("there is no component `{name}`; {hint}"))
    })
}
