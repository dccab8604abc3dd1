//! Validates a spec and resolves it to a [`Graph`].
//!
//! The spec is first checked against the CRD's schema (`schema`). `builder` then resolves the
//! components in topological order: `outputs` validates each one's settings and derives its streams,
//! and `routes` resolves its groupings. The checks that span components run last. Validation
//! continues after an error, so that one run reports them all.

mod autoscaling;
mod builder;
#[cfg(test)]
mod changelog_tests;
mod connectors;
mod decode;
mod deletes;
mod error;
mod files;
mod java;
mod join;
mod kafka;
mod numbers;
mod order;
mod outputs;
mod postgres_spout;
mod resource;
mod routes;
mod scheduling;
mod schema;
mod sequences;
mod state;
mod time;
mod top;
mod transforms;
mod user_code;
mod validator;

use serde_json::Value;

use self::builder::build_graph;
pub use self::error::{ValidationError, ValidationErrors};
pub use self::resource::{RawTopology, SpecField};
use crate::Graph;

impl Graph {
    /// Validates the `spec` of a Topology and resolves it to a graph.
    pub fn from_json(spec: &Value) -> Result<Graph, ValidationErrors> {
        let (graph, mut errors) = build_graph(spec)?;
        autoscaling::check_autoscaling(&graph, &mut errors);
        numbers::check_divisions(&graph, &mut errors);
        numbers::check_shell_decimals(&graph, &mut errors);
        errors.into_result(graph)
    }

    /// Resolves a `spec` that workers have already accepted. Their release may have fewer rules, so
    /// a grouping that breaks a keyed sink's order, a delete that a sink cannot apply and an
    /// ambiguous division are not errors here.
    pub fn from_accepted_json(spec: &Value) -> Result<Graph, ValidationErrors> {
        build_graph(spec).map(|(graph, _)| graph)
    }
}
