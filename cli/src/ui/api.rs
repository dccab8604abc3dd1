//! The HTTP API that the web UI calls. A successful response is JSON, and an error is plain text for display.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use axum::Router;
use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use gale_metrics::MIN_RATE_WINDOW;
use gale_worker::inspect::InspectClient;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};

use super::savepoints::{Savepoints, StateSource};
use crate::backend::change::SpecChange;
use crate::backend::model::{Topology, TopologyId};
use crate::backend::{self, Backend};
use crate::commands::DeadLetter;
use crate::error::{InputError, create_input_error};
use crate::format::truncate_text;
use crate::monitor::{Monitor, TopologyView};

/// The maximum number of points in a chart.
const MAX_HISTORY_LENGTH: usize = 600;
/// The time after the last request at which a topology's monitor and history are evicted.
const MONITOR_TTL: Duration = Duration::from_secs(600);
/// The maximum number of tuples or dead letters in a response.
const SAMPLE_SIZE: usize = 20;
/// The maximum number of characters of a tuple in a response.
const MAX_TUPLE_LENGTH: usize = 100_000;
/// The path segment that selects no particular stream.
const ANY_STREAM: &str = "-";

struct ApiState {
    backend: Arc<dyn Backend>,
    /// The monitor of each topology, with the time of its last use.
    monitors: Mutex<HashMap<TopologyId, (Instant, SharedMonitor)>>,
    savepoints: Savepoints,
}

/// All browser tabs share one monitor per topology, so that more tabs cause no more requests to workers.
type SharedMonitor = Arc<tokio::sync::Mutex<CachingMonitor>>;

struct CachingMonitor {
    monitor: Monitor,
    /// The latest view, with the time at which it was collected.
    latest: Option<(Instant, TopologyView)>,
    /// The points of the charts, oldest first.
    history: VecDeque<Value>,
}

struct JsonBody(Value);

impl IntoResponse for JsonBody {
    fn into_response(self) -> Response {
        ([(header::CONTENT_TYPE, "application/json")], self.0.to_string()).into_response()
    }
}

struct ApiError(anyhow::Error);

impl From<anyhow::Error> for ApiError {
    fn from(error: anyhow::Error) -> Self {
        ApiError(error)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let response = match self.0.downcast::<InputError>() {
            Ok(error) => (StatusCode::BAD_REQUEST, error.to_string()),
            Err(error) => (StatusCode::BAD_GATEWAY, format!("{error:#}")),
        };
        response.into_response()
    }
}

type ApiResult = Result<JsonBody, ApiError>;

pub fn build_router(backend: Arc<dyn Backend>, state_source: StateSource) -> Router {
    let savepoints = Savepoints::new(state_source);
    Router::new()
        .route("/cluster", get(get_cluster))
        .route("/{namespace}/{name}", get(get_view))
        .route("/{namespace}/{name}/events", get(list_events))
        .route("/{namespace}/{name}/tuples/{component}/{stream}/{subscription}", get(sample_tuples))
        .route("/{namespace}/{name}/dead-letters/{component}/{page}", get(list_dead_letters))
        .route("/{namespace}/{name}/replay", get(get_replay_counts))
        .route("/{namespace}/{name}/savepoints", get(list_savepoints).post(take_savepoint))
        .route("/{namespace}/{name}/do/{action}", post(perform_action))
        .with_state(Arc::new(ApiState { backend, monitors: Mutex::default(), savepoints }))
}

impl ApiState {
    /// Returns the monitor of the topology `id`, which is created on first use.
    fn get_monitor(&self, id: TopologyId) -> SharedMonitor {
        let mut monitors = self.monitors.lock();
        monitors.retain(|_, (last_used, _)| last_used.elapsed() < MONITOR_TTL);
        let (last_used, monitor) = monitors.entry(id).or_insert_with_key(|id| {
            let monitor = CachingMonitor {
                monitor: Monitor::new(id.clone()),
                latest: None,
                history: VecDeque::new(),
            };
            (Instant::now(), Arc::new(monitor.into()))
        });
        *last_used = Instant::now();
        monitor.clone()
    }

    /// Connects to the first worker of the topology `id`, which serves its dead letters.
    async fn connect_to_coordinator(&self, id: &TopologyId) -> anyhow::Result<InspectClient> {
        let workers = self.backend.get_topology(id).await?.status.workers.unwrap_or_default();
        let worker = workers
            .first()
            .with_context(|| format!("{} has no worker to read its dead letters.", id.name))?;
        self.backend.connect_to_worker(id, &worker.name).await
    }
}

impl CachingMonitor {
    async fn refresh_if_stale(&mut self, backend: &dyn Backend) -> anyhow::Result<()> {
        // The maximum age is less than the page's polling interval, to tolerate jitter.
        let max_age = MIN_RATE_WINDOW.mul_f64(0.8);
        if self.latest.as_ref().is_some_and(|(time, _)| time.elapsed() < max_age) {
            return Ok(());
        }
        let view = self.monitor.collect_view(backend).await?;
        if view.is_measured {
            if self.history.len() == MAX_HISTORY_LENGTH {
                self.history.pop_front();
            }
            self.history.push_back(build_chart_point(&view));
        }
        self.latest = Some((Instant::now(), view));
        Ok(())
    }
}

fn build_chart_point(view: &TopologyView) -> Value {
    let lags =
        view.components.iter().filter_map(|spout| Some((&spout.name, spout.lag?.total.amount)));
    json!({
        "time": view.time.as_millisecond() as f64 / 1e3,
        "throughput": view.throughput,
        "p50": view.latency_p50,
        "p99": view.latency_p99,
        "decision": view.summary.status.autoscaling.as_ref().and_then(|status| status.last_decision.as_ref()),
        "lags": lags.collect::<HashMap<_, _>>(),
    })
}

async fn get_cluster(State(api): State<Arc<ApiState>>) -> ApiResult {
    let (topologies, nodes) = tokio::join!(api.backend.list_topologies(), api.backend.list_nodes());
    Ok(JsonBody(json!({
        "context": api.backend.context(),
        "topologies": topologies?.iter().map(Topology::to_summary).collect::<Vec<_>>(),
        "nodes": nodes.as_ref().ok(),
        "nodesError": nodes.as_ref().err().map(ToString::to_string),
    })))
}

async fn get_view(
    State(api): State<Arc<ApiState>>,
    Path((namespace, name)): Path<(String, String)>,
) -> ApiResult {
    let mut monitor = api.get_monitor(TopologyId { namespace, name }).lock_owned().await;
    monitor.refresh_if_stale(&*api.backend).await?;
    let view = monitor.latest.as_ref().map(|(_, view)| view);
    Ok(JsonBody(json!({"view": view, "history": monitor.history})))
}

async fn list_events(
    State(api): State<Arc<ApiState>>,
    Path((namespace, name)): Path<(String, String)>,
) -> ApiResult {
    let topology = api.backend.get_topology(&TopologyId { namespace, name }).await?;
    Ok(JsonBody(json!(api.backend.list_events(&topology).await?)))
}

async fn sample_tuples(
    State(api): State<Arc<ApiState>>,
    Path([namespace, name, component, stream, subscription]): Path<[String; 5]>,
) -> ApiResult {
    let topology = api.backend.get_topology(&TopologyId { namespace, name }).await?;
    let stream = Some(&*stream).filter(|stream| *stream != ANY_STREAM);
    let mut samples = backend::sample_tuples(
        &*api.backend,
        &topology,
        &component,
        stream,
        Some(&subscription),
        SAMPLE_SIZE,
    )
    .await?;
    for sample in &mut samples {
        sample.tuple = truncate_text(&sample.tuple, MAX_TUPLE_LENGTH);
    }
    Ok(JsonBody(json!(samples)))
}

async fn list_dead_letters(
    State(api): State<Arc<ApiState>>,
    Path((namespace, name, component, page)): Path<(String, String, String, u32)>,
) -> ApiResult {
    let mut client = api.connect_to_coordinator(&TopologyId { namespace, name }).await?;
    let lines =
        client.fetch_dead_letters(&component, page as usize * SAMPLE_SIZE, SAMPLE_SIZE).await?;
    let letters =
        lines.iter().flat_map(|line| serde_json::from_str::<DeadLetter>(line)).map(|stored| {
            // The tuple is sent as text, because JavaScript would round large integers.
            let tuple = truncate_text(stored.tuple.get(), MAX_TUPLE_LENGTH);
            json!({"time": stored.time, "reason": stored.reason, "tuple": tuple})
        });
    // A worker of an earlier release cannot count them.
    let count = client.count_dead_letters(&component).await.ok();
    Ok(JsonBody(
        json!({"letters": Vec::from_iter(letters), "count": count, "pageSize": SAMPLE_SIZE}),
    ))
}

async fn get_replay_counts(
    State(api): State<Arc<ApiState>>,
    Path((namespace, name)): Path<(String, String)>,
) -> ApiResult {
    let mut client = api.connect_to_coordinator(&TopologyId { namespace, name }).await?;
    Ok(JsonBody(json!(client.fetch_replay_counts().await?)))
}

async fn list_savepoints(
    State(api): State<Arc<ApiState>>,
    Path((namespace, name)): Path<(String, String)>,
) -> JsonBody {
    JsonBody(json!(api.savepoints.list(&TopologyId { namespace, name })))
}

async fn take_savepoint(
    State(api): State<Arc<ApiState>>,
    Path((namespace, name)): Path<(String, String)>,
    body: String,
) -> ApiResult {
    #[derive(Deserialize)]
    struct Request {
        destination: String,
    }
    let request: Request = serde_json::from_str(&body).map_err(create_input_error)?;
    let destination = request.destination.trim();
    if destination.is_empty() {
        return Err(create_input_error("the destination is empty").into());
    }
    let topology = api.backend.get_topology(&TopologyId { namespace, name }).await?;
    api.savepoints.start_copy(topology.id, destination.into());
    Ok(JsonBody(Value::Null))
}

async fn perform_action(
    State(api): State<Arc<ApiState>>,
    Path((namespace, name, action)): Path<(String, String, String)>,
    body: String,
) -> ApiResult {
    let topology = api.backend.get_topology(&TopologyId { namespace, name }).await?;
    let change = match &*action {
        "rebalance" => {
            SpecChange::Rebalance(serde_json::from_str(&body).map_err(create_input_error)?)
        }
        "activate" => SpecChange::Activate,
        "deactivate" => SpecChange::Deactivate,
        "replay" => SpecChange::ReplayDeadLetters,
        "kill" => {
            api.backend.delete_topology(&topology).await?;
            return Ok(JsonBody(Value::Null));
        }
        _ => return Err(create_input_error(format!("there is no action `{action}`")).into()),
    };
    let generation = api.backend.patch_spec(&topology, change.build_patch(&topology)?).await?;
    Ok(JsonBody(generation.into()))
}
