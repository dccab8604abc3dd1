//! The traits that users' components implement, and the types that those receive.
//!
//! - A [`Spout`] emits tuples, and saves its position at each checkpoint.
//! - A [`Bolt`] transforms tuples.
//! - [`KeyedBolt`], [`WindowBolt`] and [`AsyncBolt`] are bolts whose state or concurrency Gale manages.
//! - A [`Sink`] writes each tuple to an external system exactly once.
//! - A [`Grouping`] selects the tasks that receive a tuple.
//!
//! This crate depends on neither Kubernetes nor the execution plan. Items that are hidden from the
//! documentation are for the engine, and may change in any release.

#![deny(missing_docs)]

mod async_bolt;
mod bolt;
mod context;
mod grouping;
mod health;
mod keyed;
mod metrics;
mod origin;
mod output;
mod sink;
mod snapshot;
mod spout;
mod window;

pub use anyhow::{Error, Result};
pub use async_bolt::AsyncBolt;
pub use async_trait::async_trait;
pub use bolt::{BadTuple, Bolt, Input};
pub use context::{Component, Context, Stream};
pub use grouping::Grouping;
pub use health::{Health, ProblemReporter, Retry};
pub use keyed::{Key, KeyedBolt};
pub use metrics::UserMetrics;
pub use origin::Origin;
pub use output::{FailedTuple, Output};
pub use sink::{Rejection, Sink, SinkBatch, SinkRow};
pub use snapshot::{RESEND_ITEM, Snapshot, SnapshotExtent, Validation};
pub use spout::{Flow, Lag, Splits, Spout};
pub use tokio::time::Instant;
pub use window::{Window, WindowBolt};
