//! The Kubernetes operator. It turns each Topology into pods and an assignment, and reports their status.
//!
//! The operator keeps nothing that it cannot read back from Kubernetes, so it can be killed at any
//! point. It is never on the data path.
//!
//! The imports form a DAG: a module imports only modules in the rows below its own.
//!
//! | Modules | Job |
//! |---|---|
//! | `controller`, `leader` | run the watches, the work queue and the leader election |
//! | `reconcile` | calls `observe`, `decide` and `apply` for one topology |
//! | `observe`, `apply` | read the cluster's state, and write a decision |
//! | `decide`, `context` | compute the decision without I/O; hold the client and the shared caches |
//! | `objects`, `cache`, `metrics` | build Kubernetes objects; index watched objects; export metrics |
//! | `model` | defines the observed state of a topology |
//! | [`schedule`], `settings` | choose nodes for pods without I/O; define the configuration |

mod apply;
mod cache;
mod context;
mod controller;
mod decide;
mod leader;
mod metrics;
mod model;
mod objects;
mod observe;
mod reconcile;
pub mod schedule;
mod settings;

use std::sync::Arc;

use anyhow::Result;
use axum::routing::get;
use gale_topology::protocol::pod::METRICS_PORT;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use self::leader::LeaderElection;
use self::metrics::Metrics;
pub use self::objects::INSTALLER_CONTAINER;
pub use self::settings::{Image, Settings, UserId};

/// Runs the operator until the process receives SIGTERM.
pub async fn run(client: kube::Client, settings: Settings) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;

    let metrics = Metrics::new()?;
    let served_metrics = metrics.clone();
    let router = axum::Router::new()
        .route("/healthz", get("ok"))
        .route("/metrics", get(async move || served_metrics.encode_text().unwrap_or_default()));
    let listener = TcpListener::bind((settings.listen_address, METRICS_PORT)).await?;
    tokio::spawn(axum::serve(listener, router).into_future());

    let mut election = LeaderElection::new(client.clone(), &settings);
    let settings = Arc::new(settings);
    let run_terms = async {
        loop {
            metrics.set_leader(false);
            election.acquire_lease().await;
            metrics.set_leader(true);
            tracing::info!("acquired the leader Lease");
            // Each term starts with empty caches. An operator that was partitioned therefore gives every
            // worker a full heartbeat timeout, and does not count the renewals that it missed as failures.
            tokio::select! {
                () = election.renew_lease_until_lost() => tracing::warn!("cannot renew the leader Lease; stopping the controller"),
                () = controller::run(client.clone(), settings.clone(), metrics.clone()) => {}
            }
        }
    };
    tokio::select! {
        () = run_terms => {}
        _ = terminate.recv() => {}
    }
    election.release_lease().await;
    Ok(())
}
