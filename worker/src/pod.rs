//! A worker in a pod. It watches its topology's ConfigMap, and reports through its own Lease.
//!
//! While the API server is unreachable, the worker continues with the last desired state that it received.

mod rates;

use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::routing::get;
use backon::{ConstantBuilder, Retryable};
use futures::StreamExt;
use futures::stream::BoxStream;
use gale_runtime::HANDOVER_TIMEOUT;
use gale_runtime::transport::GrpcTransport;
use gale_spi::{Host, WorkerHealth};
use gale_tls::Credentials;
use gale_topology::protocol::assignment::{CONFIG_MAP_KEY, DesiredState, PROTOCOL_VERSION};
use gale_topology::protocol::heartbeat::{
    Activity, HEARTBEAT_ANNOTATION, Heartbeat, RATES_ANNOTATION, RENEW_INTERVAL,
};
use gale_topology::protocol::pod::{DISK_DIRECTORY, METRICS_PORT, PEER_PORT};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::Registry;
use crate::inspect::InspectServer;

/// How long a terminating worker waits to be replaced before it stops the run itself.
const REPLACEMENT_TIMEOUT: Duration = Duration::from_secs(10);
/// The delay is constant and short, because the operator replaces a worker whose Lease expires.
const LEASE_RETRY_DELAY: Duration = Duration::from_millis(300);
const WATCH_RETRY_DELAY: Duration = Duration::from_millis(900);

/// The configuration of a worker in a pod. The operator passes it in environment variables.
pub struct Settings {
    /// The name of the pod, which is also the name of its Lease.
    pub pod_name: String,
    /// The UID of the pod, which is the worker's id.
    pub pod_uid: String,
    /// The address on which the worker accepts links and serves metrics.
    pub pod_ip: std::net::IpAddr,
    /// The name of the ConfigMap that holds the desired state.
    pub config_map: String,
    /// The URL of the checkpoint store. It may refer to environment variables.
    pub state_location: String,
    /// The function that sets the process's log level. `None` selects the initial level.
    pub set_log_level: fn(Option<&str>),
}

/// Runs a worker until the pod is terminated.
pub async fn serve(client: Client, settings: Settings, registry: Arc<Registry>) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    // Components listen on all addresses, because `kubectl port-forward` connects through loopback.
    let address = if settings.pod_ip.is_ipv4() {
        Ipv4Addr::UNSPECIFIED.into()
    } else {
        Ipv6Addr::UNSPECIFIED.into()
    };
    let transport = Arc::new(GrpcTransport::new(Credentials::Mounted));
    let disk_directory = Path::new(DISK_DIRECTORY).join(&settings.pod_name);
    let worker = crate::create_worker(
        &settings.pod_uid,
        registry,
        gale_checkpoint::store::open(&gale_spi::expand_variables(
            &settings.state_location,
            |value| value,
        )?)?,
        disk_directory.clone(),
        Host { address, shared: false },
        transport.clone(),
    )?;
    let health = worker.health.clone();
    let metrics = worker.metrics.clone();
    let incoming_links = transport.listen(TcpListener::bind((settings.pod_ip, PEER_PORT)).await?);
    let router = axum::Router::new()
        .route("/healthz", get("ok"))
        .route("/metrics", get(async move || metrics.render_text()));
    let metrics_listener = TcpListener::bind((settings.pod_ip, METRICS_PORT)).await?;
    tokio::spawn(axum::serve(metrics_listener, router).into_future());
    let inspect_listener = TcpListener::bind((Ipv4Addr::LOCALHOST, METRICS_PORT)).await?;
    let mut inspect_server = InspectServer::new(&worker);
    inspect_server.cgroup_directory = Some(Path::new("/sys/fs/cgroup"));
    tokio::spawn(inspect_server.clone().serve(inspect_listener));

    let mut updates =
        watch_desired_state(Api::default_namespaced(client.clone()), &settings.config_map);
    let initial_state = tokio::select! {
        update = updates.next() => {
            update.with_context(|| format!("the watch of ConfigMap {} has ended", settings.config_map))??
        }
        _ = terminate.recv() => return Ok(()),
    };
    tracing::info!("starting as a worker of topology {}", initial_state.topology.name);
    (settings.set_log_level)(initial_state.log_level.as_deref());
    let (state_sender, desired_state) = watch::channel(initial_state);
    let forward_updates = async {
        while let Some(update) = updates.next().await {
            let update = update?;
            // After a deletion, another topology may reuse the name.
            if update.topology.uid == state_sender.borrow().topology.uid {
                (settings.set_log_level)(update.log_level.as_deref());
                state_sender.send_replace(update);
            }
        }
        Ok(())
    };
    let handle_termination = async {
        terminate.recv().await;
        drain_worker(&health, &state_sender).await;
        // A user's volume may outlive the pod.
        let _ = std::fs::remove_dir_all(&disk_directory);
    };
    let latest_rates = watch::Sender::new(None);
    tokio::select! {
        () = rates::measure_rates(&inspect_server, &health, state_sender.subscribe(), &latest_rates) => Ok(()),
        () = worker.serve(desired_state, incoming_links) => Ok(()),
        () = send_heartbeats(Api::default_namespaced(client), &settings.pod_name, &health, &latest_rates) => Ok(()),
        result = forward_updates => result,
        () = handle_termination => Ok(()),
    }
}

fn watch_desired_state(
    config_maps: Api<ConfigMap>,
    name: &str,
) -> BoxStream<'static, Result<DesiredState>> {
    // The timeout is short, because a watch that a network partition has broken reports no error before it.
    let config = watcher::Config::default().fields(&format!("metadata.name={name}")).timeout(20);
    let documents = watcher(config_maps, config).applied_objects().filter_map(async |config_map| {
        if let Err(error) = &config_map {
            tracing::warn!("cannot watch the assignment: {error}");
            sleep(WATCH_RETRY_DELAY).await;
        }
        config_map.ok()?.data?.remove(CONFIG_MAP_KEY)
    });
    documents.map(|document| parse_desired_state(&document)).boxed()
}

fn parse_desired_state(document: &str) -> Result<DesiredState> {
    let document: serde_json::Value = serde_json::from_str(document)?;
    ensure!(
        document["protocol"] == PROTOCOL_VERSION,
        "the operator uses protocol version {}, but this image uses version {PROTOCOL_VERSION}",
        document["protocol"]
    );
    Ok(serde_json::from_value(document)?)
}

/// Renews the Lease `name` periodically, and at once after a significant change of the heartbeat.
async fn send_heartbeats(
    leases: Api<Lease>,
    name: &str,
    health: &WorkerHealth,
    rates: &watch::Sender<Option<String>>,
) {
    let mut heartbeats = health.0.subscribe();
    let mut logged_status = None;
    let backoff = ConstantBuilder::new().with_delay(LEASE_RETRY_DELAY).without_max_times();
    loop {
        // Each attempt sends the latest heartbeat.
        let attempt_renewal = || {
            let heartbeat = heartbeats.borrow_and_update().clone();
            let status =
                Some((heartbeat.assignment, heartbeat.activity, heartbeat.failure.clone()));
            if logged_status != status {
                logged_status = status;
                log_status(&heartbeat);
            }
            renew_lease(&leases, name, heartbeat, rates.borrow().clone())
        };
        let mut has_warned = false;
        let warn_once = |error: &anyhow::Error, _| {
            if !std::mem::replace(&mut has_warned, true) {
                tracing::warn!("cannot renew Lease {name}: {error}");
            }
        };
        if let Ok(sent) = attempt_renewal.retry(backoff).notify(warn_once).await {
            let _ = timeout(
                RENEW_INTERVAL,
                heartbeats.wait_for(|current| current.has_urgent_change(&sent)),
            )
            .await;
        }
    }
}

fn log_status(heartbeat: &Heartbeat) {
    match &heartbeat.failure {
        Some(failure) => tracing::error!("{failure}"),
        None => tracing::info!("assignment {}: {:?}", heartbeat.assignment, heartbeat.activity),
    }
}

/// Writes `heartbeat` and `rates` to the Lease `name`, and returns the heartbeat.
async fn renew_lease(
    leases: &Api<Lease>,
    name: &str,
    heartbeat: Heartbeat,
    rates: Option<String>,
) -> Result<Heartbeat> {
    let patch = Patch::Merge(json!({
        "metadata": {"annotations": {HEARTBEAT_ANNOTATION: heartbeat.to_annotation(), RATES_ANNOTATION: rates}},
        "spec": {"holderIdentity": heartbeat.id, "renewTime": MicroTime(Timestamp::now())},
    }));
    let request_timeout = RENEW_INTERVAL;
    timeout(request_timeout, leases.patch(name, &PatchParams::default(), &patch))
        .await
        .with_context(|| format!("no response within {request_timeout:?}"))??;
    Ok(heartbeat)
}

/// Waits until the pod can exit without causing reprocessing, or until both timeouts have expired.
async fn drain_worker(health: &WorkerHealth, state_sender: &watch::Sender<DesiredState>) {
    health.update(|heartbeat| heartbeat.terminating = true);
    let mut heartbeats = health.0.subscribe();
    let mut wait_until_stopped = async |duration| {
        timeout(duration, heartbeats.wait_for(|heartbeat| heartbeat.activity != Activity::Running))
            .await
            .is_ok()
    };
    if !wait_until_stopped(REPLACEMENT_TIMEOUT).await {
        state_sender.send_modify(|state| {
            state.assignment = state
                .assignment
                .as_ref()
                .map(|current| current.to_stop_assignment(current.number + 1))
        });
        wait_until_stopped(HANDOVER_TIMEOUT).await;
    }
}
