//! The `gale` command, and the SDK. A binary of your own adds components and gets the whole command:
//!
//! ```no_run
//! use gale::prelude::*;
//!
//! struct Shout;
//!
//! impl Bolt for Shout {
//!     fn execute(&mut self, input: Input, tuple: Tuple, out: &mut Output) -> Result<(), BadTuple> {
//!         out.emit([input.text(tuple, "line")?.to_uppercase().as_str().into()]);
//!         Ok(())
//!     }
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     gale::main(Registry::default().bolt("shout", |_| Ok(Shout)))
//! }
//! ```
//!
//! | To write | Implement |
//! |---|---|
//! | a source | [`api::Spout`] |
//! | a step | [`api::Bolt`] |
//! | a step with state or timers | [`api::KeyedBolt`] |
//! | a step over the tuples of a window | [`api::WindowBolt`] |
//! | a step that awaits a server | [`api::AsyncBolt`] |
//! | an exactly-once sink | [`api::Sink`] |
//! | a partitioner | [`api::Grouping`] |
//!
//! [`testing`] runs them in a unit test.

#![deny(missing_docs)]

mod allocator;
mod args;
mod artifacts;
mod backend;
mod commands;
mod controller;
mod error;
mod format;
mod logging;
mod monitor;
mod signals;
mod storm;
mod ui;

pub use gale_api as api;
pub use gale_tuple as tuple;
pub use gale_worker::{Registry, testing};

/// The names that most components need.
pub mod prelude {
    pub use gale_api::{
        AsyncBolt, BadTuple, Bolt, Context, Flow, Grouping, Input, Key, KeyedBolt, Output,
        Rejection, Result, Sink, SinkBatch, Snapshot, Spout, Window, WindowBolt, async_trait,
    };
    pub use gale_tuple::{Tuple, Value};
    pub use gale_worker::Registry;
}

/// Runs the `gale` command line with the built-in components and those in `registry`.
pub fn main(registry: Registry) -> std::process::ExitCode {
    allocator::set_thresholds();
    let cli = args::parse_command_line();
    logging::install_subscriber(cli.log_level, cli.command.is_daemon());
    let _ = gale_tls::create_crypto_provider().install_default();
    commands::run_command(cli.command, registry).unwrap_or_else(error::report_error)
}
