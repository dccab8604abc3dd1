//! The measurements of a running topology, which the operator, the command line and the web UI
//! share. It does no I/O and reads no clock.
//!
//! | Type | Content |
//! |---|---|
//! | [`WorkerMetrics`] | The counters and gauges of one worker |
//! | [`SampleWindow`] | Converts consecutive samples of those to rates |
//! | [`Measurement`] | The rates of all workers |
//! | [`ComponentView`] | The rates of one component and of its tasks |
//! | [`Diagnosis`] | Whether the topology keeps up, and what limits it |

#![deny(missing_docs)]

mod component;
mod diagnosis;
pub mod format;
mod histogram;
mod measurement;
#[cfg(test)]
mod tests;
mod window;
mod worker;

pub use component::{ComponentView, InputView, LagTrend, LagView, TaskMetrics, TaskView};
pub use diagnosis::{Cause, Diagnosis, SATURATION_THRESHOLD, ThroughputStatus, diagnose_topology};
pub use histogram::Histogram;
pub use measurement::Measurement;
pub use window::{MIN_RATE_WINDOW, RATE_WINDOW_SECONDS, Sample, SampleWindow};
pub use worker::{Cpu, Lag, LagUnit, StateValues, TaskValues, WorkerDetails, WorkerMetrics};
