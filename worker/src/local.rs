//! A worker of `gale run`. It receives the desired state and sends its reports over a Unix socket.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::{SinkExt, StreamExt};
use gale_runtime::Progress;
use gale_runtime::transport::GrpcTransport;
use gale_spi::Host;
use gale_tls::Credentials;
use gale_topology::protocol::heartbeat::Heartbeat;
use serde::{Deserialize, Serialize};
use tokio::net::{TcpListener, UnixListener, UnixStream};
use tokio::sync::{mpsc, watch};

use crate::Registry;
use crate::inspect::InspectServer;
use crate::json_lines::create_channel;

/// The maximum time between two reports. A change of the heartbeat is reported at once.
const REPORT_INTERVAL: Duration = Duration::from_millis(250);

/// The status that a local worker sends to its controller.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct WorkerReport {
    /// The address on which the worker accepts links. It is empty if the worker has no peers.
    pub address: String,
    /// The heartbeat that a pod would write to its Lease.
    pub heartbeat: Heartbeat,
    /// The totals for the progress line.
    pub progress: Progress,
}

/// The configuration of a local worker.
#[derive(Clone, Deserialize, Serialize)]
pub struct Settings {
    /// The unique id of the worker.
    pub id: String,
    /// The directory or URL of the checkpoint store.
    pub state_location: String,
    /// The directory for keyed state that exceeds the memory budget.
    pub disk_directory: PathBuf,
    /// The TLS keys for links to other workers, as PEM. A worker without keys has no peers and opens no port.
    pub tls_keys: Option<String>,
    /// The directory in which the worker binds a socket, named by its id, for [`crate::inspect`].
    pub socket_directory: Option<PathBuf>,
}

/// Runs a worker until the controller closes `socket`.
pub async fn serve(socket: UnixStream, settings: Settings, registry: Arc<Registry>) -> Result<()> {
    let Settings { id, state_location, disk_directory, tls_keys, socket_directory } = settings;
    let has_peers = tls_keys.is_some();
    let transport = Arc::new(GrpcTransport::new(Credentials::Fixed(tls_keys.unwrap_or_default())));
    let worker = crate::create_worker(
        &id,
        registry,
        gale_checkpoint::store::open(&state_location)?,
        disk_directory,
        Host { shared: has_peers, ..Host::default() },
        transport.clone(),
    )?;
    if let Some(directory) = socket_directory {
        tokio::spawn(InspectServer::new(&worker).serve(UnixListener::bind(directory.join(id))?));
    }
    let (address, incoming_links) = if has_peers {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        (listener.local_addr()?.to_string(), transport.listen(listener))
    } else {
        (String::new(), mpsc::unbounded_channel().1)
    };
    let (mut reports, mut updates) = create_channel(socket);
    let mut heartbeats = worker.health.0.subscribe();
    let metrics = worker.metrics.clone();
    let send_reports = async {
        loop {
            let heartbeat = heartbeats.borrow_and_update().clone();
            let report = WorkerReport {
                address: address.clone(),
                heartbeat,
                progress: metrics.get_progress(),
            };
            if reports.send(report).await.is_err() {
                break;
            }
            let _ = tokio::time::timeout(REPORT_INTERVAL, heartbeats.changed()).await;
        }
    };
    let run_worker = async {
        let Some(Ok(initial_state)) = updates.next().await else { return };
        let (state_sender, desired_state) = watch::channel(initial_state);
        let forward_updates = async {
            while let Some(Ok(update)) = updates.next().await {
                state_sender.send_replace(update);
            }
        };
        tokio::select! {
            () = worker.serve(desired_state, incoming_links) => {}
            () = forward_updates => {}
        }
    };
    tokio::select! {
        () = send_reports => Ok(()),
        () = run_worker => Ok(()),
    }
}
