//! The service provider interface: the traits through which the runtime drives every component.
//!
//! - A [`SourceOperator`] reads input, and saves its position at each checkpoint.
//! - An [`Operator`] processes batches, and saves the state that has changed.
//! - A sink is an operator that stages rows, with a [`SinkCommitter`] that writes them after a checkpoint.
//! - A [`ComponentFactory`] creates them from a [`TaskContext`].
//!
//! Built-in components implement these traits directly. Users implement the smaller traits of
//! `gale-api`, which `gale_operators::custom` adapts. The types that both share are re-exported here.

#![deny(missing_docs)]

mod bisect;
mod committer;
mod context;
mod data_loss;
mod factory;
mod health;
mod host_channel;
mod input_queue;
mod java_hash;
mod local_watermarks;
mod operator;
mod request_size;
mod source;
mod state_layout;
mod variables;

pub use bisect::Bisector;
pub use committer::{
    MARKER_RETENTION, PendingBatch, PendingBatchId, Registers, RejectedRow, SinkCommitter,
};
pub use context::{Host, Run, TaskContext};
pub use data_loss::{DataLoss, DataLossPolicy, Interrupted};
pub use factory::{ComponentFactory, Instance, Migration};
pub use gale_api::{
    AsyncBolt, BadTuple, Error, FailedTuple, Flow, Grouping, Input, Instant, Key, KeyedBolt, Lag,
    Origin, Output, RESEND_ITEM, Result, Retry, Snapshot, SnapshotExtent, Splits, UserMetrics,
    Validation, Window, WindowBolt, async_trait,
};
pub use health::WorkerHealth;
pub use host_channel::{HostChannel, HostServices, HostedActivity, SyncPoint};
pub use input_queue::{InputQueue, InputRows};
pub use java_hash::JavaFieldsGrouping;
pub use local_watermarks::LocalWatermarks;
pub use operator::{Backlog, Operator, create_output};
pub use request_size::RequestSizeLimit;
pub use source::{FileTimes, SourceOperator, WatermarkStatus};
pub use state_layout::{EntryIndexer, EntrySchedule, OverduePolicy, StateLayout};
pub use variables::{expand_url, expand_url_component, expand_variables};

/// Sleeps until `deadline`, or forever if that is `None`.
pub async fn sleep_until(deadline: Option<Instant>) {
    match deadline {
        // A timer would round an expired deadline up to its next millisecond.
        Some(deadline) if deadline <= Instant::now() => {}
        Some(deadline) => tokio::time::sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}
