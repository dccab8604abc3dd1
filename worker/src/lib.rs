//! A worker process: the runtime, the registry of components, and a source of the desired state.
//!
//! In a [`pod`] the desired state comes from the Kubernetes API, and under `gale run` from the [`local`]
//! controller. Both kinds of worker serve the requests of [`inspect`].

mod disk_directory;
pub mod inspect;
pub mod json_lines;
pub mod local;
pub mod pod;
mod registry;
pub mod testing;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
pub use disk_directory::DiskRoot;
use gale_checkpoint::Store;
pub use gale_connectors::describe_positions;
pub use gale_operators::{StoredAggregate, write_stdout};
use gale_runtime::transport::GrpcTransport;
use gale_runtime::{Metrics, Taps, Worker};
use gale_spi::{ComponentFactory, Host, WorkerHealth};
pub use registry::Registry;

fn create_worker(
    id: &str,
    component_factory: Arc<dyn ComponentFactory>,
    store: Arc<dyn Store>,
    disk_directory: PathBuf,
    host: Host,
    transport: Arc<GrpcTransport>,
) -> Result<Worker> {
    let health = WorkerHealth::default();
    Ok(Worker {
        id: id.into(),
        component_factory,
        store,
        max_inline_size: gale_runtime::MAX_INLINE_SIZE,
        default_memory_budget: gale_runtime::get_default_memory_budget(),
        disk_directory,
        transport,
        metrics: Metrics::new(&health)?,
        health,
        taps: Taps::default(),
        host,
    })
}
