//! The part of a worker that lives as long as the process: a set of independent, concurrent jobs.

mod assignments;
mod context;
mod disk;
mod memory;
mod preload;
mod probe;
mod purge;
mod retrying_store;
mod validation;

use std::sync::Arc;
use std::time::Duration;

use gale_checkpoint::Store;
use gale_disk::DiskDirectory;
use gale_spi::{ComponentFactory, Host, WorkerHealth};
use gale_topology::protocol::assignment::{DesiredState, PROTOCOL_VERSION};
use tokio::sync::watch;

pub(crate) use self::assignments::{DISK_PROBLEM, RunOutcome};
pub(crate) use self::context::WorkerContext;
pub(crate) use self::disk::StatePlacement;
pub use self::memory::{MemoryUsage, get_default_memory_budget};
use self::preload::PreloadCache;
pub(crate) use self::preload::sleep_for_preload;
use self::retrying_store::RetryingStore;
use crate::transport::{ConnectionManager, IncomingLinks, Transport};
use crate::{Metrics, Taps};

/// The time limit for a clean handover. After it, the next run starts from the last commit.
pub const HANDOVER_TIMEOUT: Duration = Duration::from_secs(10);

/// The value of [`Worker::max_inline_size`] in production. Storing this many bytes for a week costs a
/// few percent of the request that would write them as a file.
pub const MAX_INLINE_SIZE: usize = 32 << 10;

/// The configuration and the dependencies of one worker process.
pub struct Worker {
    /// The id under which assignments list this worker.
    pub id: String,
    /// The factory that creates the operators of its tasks.
    pub component_factory: Arc<dyn ComponentFactory>,
    /// The checkpoint store.
    pub store: Arc<dyn Store>,
    /// The bytes of keyed state, and of output, that a task may store in the manifest instead of in files.
    pub max_inline_size: usize,
    /// The directory for keyed state that exceeds the memory budget. It belongs to this worker alone,
    /// is the same after a restart, and need not exist.
    pub disk_directory: std::path::PathBuf,
    /// The bytes of keyed state that all workers on its host keep in memory, unless the spec says otherwise.
    pub default_memory_budget: usize,
    /// The transport that connects it to other workers.
    pub transport: Arc<dyn Transport>,
    /// The heartbeat in which it reports its status.
    pub health: WorkerHealth,
    /// The registry in which it records metrics.
    pub metrics: Metrics,
    /// The taps through which clients sample its tuples.
    pub taps: Taps,
    /// The machine on which its components may open ports.
    pub host: Host,
}

impl Worker {
    /// Follows `desired_state` and accepts `incoming` links. It never returns, and dropping the
    /// future is equivalent to a crash.
    pub async fn serve(
        self,
        desired_state: watch::Receiver<DesiredState>,
        incoming: IncomingLinks,
    ) {
        self.health.update(|heartbeat| {
            heartbeat.protocol = PROTOCOL_VERSION;
            heartbeat.id = self.id.clone();
        });
        let topology = desired_state.borrow().topology.clone();
        let worker = Arc::new(WorkerContext {
            connections: ConnectionManager::new(
                topology.uid.clone(),
                self.id.clone(),
                self.transport,
            ),
            store: Arc::new(RetryingStore::new(self.store.clone(), self.health.clone())),
            max_inline_size: self.max_inline_size,
            default_memory_budget: self.default_memory_budget,
            disk_directory: DiskDirectory::new(self.disk_directory),
            preload_cache: PreloadCache::default(),
            id: self.id,
            topology,
            desired_state,
            component_factory: self.component_factory,
            health: self.health,
            metrics: self.metrics,
            taps: self.taps,
            host: self.host,
        });
        tokio::join!(
            assignments::follow_assignments(&worker),
            preload::preload_assignments(&worker),
            worker.connections.accept_links(incoming),
            validation::validate_candidates(&worker),
            probe::probe_reachability(&worker, &*self.store),
            purge::purge_on_request(&worker),
            memory::monitor_memory(&worker.health),
        );
    }
}
