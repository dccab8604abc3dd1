//! The built-in components that read from or write to external systems.
//!
//! Each system is one directory, which implements the `Connector` trait for its spout, sink or lookup.
//! `registry` maps the spec to those implementations.

#![deny(missing_docs)]

mod connector;
mod file;
mod hbase;
mod http;
mod kafka;
mod lookup;
mod positions;
mod postgres;
mod redis;
mod registry;
mod tls;
mod values;

use anyhow::Result;
use gale_spi::{Instance, TaskContext};
use gale_spi::{expand_url, expand_url_component};
use gale_topology::spec::Kind;
pub use lookup::create_fixture_lookup;
pub use positions::{describe_positions, verify_positions};

use crate::registry::find_connector;

/// Creates one task of a connector, or returns `None` if the component is not a connector.
pub fn create(context: TaskContext<'_>) -> Result<Option<Instance>> {
    let connector = find_connector(&context.component().kind);
    connector.map(|connector| connector.create_task(context)).transpose()
}

/// Fails if `kind` is a connector whose settings cannot work in this process's environment.
pub fn validate_settings(kind: &Kind) -> Result<()> {
    find_connector(kind).map_or(Ok(()), |connector| connector.validate_settings())
}

/// Returns whether `kind` is a connector whose tasks may block their thread.
pub fn may_block(kind: &Kind) -> bool {
    find_connector(kind).is_some_and(|connector| connector.may_block())
}

/// Replaces each `$(NAME)` in `text` with that environment variable.
fn expand_setting(text: &str) -> Result<String> {
    gale_spi::expand_variables(text, |value| value)
}
