//! The engine of a worker.
//!
//! A [`Worker`] follows the desired state that the operator publishes. For each assignment it takes
//! part in *runs*: the first member's coordinator claims the state, every member restores its tasks
//! from it, and tuples flow until a handover or a failure ends the run. The next run starts from the
//! last checkpoint.
//!
//! | Module | Scope | Responsibility |
//! |---|---|---|
//! | `worker` | process | follows assignments, validates specs, preloads state and reports health |
//! | `coordinator` | run, first member | triggers and commits checkpoints |
//! | `member` | run, each member | connects to its peers, routes messages and runs the executors |
//! | `task` | run, each task | moves batches through a chain of operators, and snapshots them |
//! | `dead_letters` | run | stores, limits and replays bad tuples |
//! | [`transport`] | process | provides the links between workers |
//! | `metrics` | process | provides Prometheus metrics and samples of live tuples |
//! | `ids`, `plan` | | define typed identifiers, and the plan in terms of them |
//!
//! The store, the transport and the clock (tokio's) are replaceable, so the simulation tests run
//! this code unchanged under injected faults.

mod coordinator;
mod dead_letters;
mod ids;
mod member;
mod metrics;
mod plan;
mod task;
pub mod transport;
mod worker;

pub use dead_letters::ReplayCounts;
pub use metrics::{Metrics, Progress, SampledTuple, Series, Taps, names};
pub use worker::{
    HANDOVER_TIMEOUT, MAX_INLINE_SIZE, MemoryUsage, Worker, get_default_memory_budget,
};

/// The messages of a [`transport::Link`].
pub mod proto {
    tonic::include_proto!("gale.link");
    pub use envelope::Body;
    pub use frame::Payload;
}
