//! The `Topology` resource, and everything that is derived from it without I/O.
//!
//! | Module | Content |
//! |---|---|
//! | [`spec`], [`status`], [`crd`] | The resource's types, and its CustomResourceDefinition |
//! | [`validation`] | Validates a spec and resolves it to a [`Graph`] |
//! | [`graph`] | The resolved components, streams and edges |
//! | [`plan`] | The tasks, executors and chains of a graph |
//! | [`placement`] | The assignment of executors to workers |
//! | [`protocol`] | The messages between the operator and the workers |
//! | [`artifact`] | The files that a spec names by their content |

#![deny(missing_docs)]

pub mod artifact;
pub mod crd;
pub mod graph;
pub mod placement;
pub mod plan;
pub mod protocol;
pub mod spec;
pub mod status;
pub mod validation;

pub use graph::Graph;
pub use placement::Placement;
pub use plan::Plan;
pub use validation::{ValidationError, ValidationErrors};
