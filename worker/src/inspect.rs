//! The protocol by which the command line and the web UI inspect a worker.
//!
//! Responses contain users' tuples, so a pod serves them only on its loopback address. Clients connect
//! through a port-forward, which Kubernetes authorizes against their own permissions.
//!
//! A client and a worker may be of different releases, so the serialized names must not change.

mod cpu;
mod dead_letter_index;
mod sample;

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use futures::{SinkExt, StreamExt, TryStreamExt};
use gale_checkpoint::{Store, read_newest_checkpoint};
use gale_metrics::Cpu;
use gale_runtime::{Metrics, Taps, Worker};
pub use gale_runtime::{ReplayCounts, SampledTuple, Series, names};
use gale_spi::WorkerHealth;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite};

use self::dead_letter_index::DeadLetterIndex;
use crate::json_lines::{Receiver, Sender, create_channel};

/// The maximum number of tuples or dead letters in one response.
const MAX_ITEM_COUNT: usize = 1000;
/// How long a worker samples tuples for one request.
const SAMPLE_DURATION: Duration = Duration::from_secs(1);
/// How long a client waits for a response.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Deserialize, Serialize)]
enum InspectRequest {
    Metrics,
    Tuples {
        component: String,
        stream: Option<String>,
        #[serde(rename = "most")]
        limit: usize,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        subscription: Option<String>,
    },
    #[serde(rename = "Letters")]
    DeadLetters {
        component: String,
        #[serde(rename = "most")]
        limit: usize,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        offset: Option<usize>,
    },
    DeadLetterCount {
        component: String,
    },
    ReplayCounts,
}

/// The requested value, or an error message.
type InspectResponse = Result<Value, String>;

/// The values of a worker's metrics at one instant.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct MetricsSnapshot {
    /// The number of the worker's current run. Counters are reset when it changes.
    #[serde(rename = "run")]
    pub run_number: u64,
    /// The time by the worker's monotonic clock, so that rates do not depend on response latency.
    #[serde(rename = "seconds")]
    pub uptime_seconds: f64,
    /// The list of all time series.
    pub series: Vec<Series>,
    /// The CPU totals of the worker's container, if it is a pod.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpu: Option<Cpu>,
}

/// A connection to one worker's inspection server.
pub struct InspectClient {
    requests: Sender<InspectRequest>,
    responses: Receiver<InspectResponse>,
}

impl InspectClient {
    /// Creates a client on a connected `socket`.
    pub fn new(socket: impl AsyncRead + AsyncWrite + Send + 'static) -> Self {
        let (requests, responses) = create_channel(socket);
        InspectClient { requests, responses }
    }

    /// Returns the worker's current metrics.
    pub async fn fetch_metrics(&mut self) -> Result<MetricsSnapshot> {
        self.send_request(InspectRequest::Metrics).await
    }

    /// Returns up to `limit` of the tuples that `component` emits in the next second. A request with the
    /// `subscription` id of the previous one also gets the tuples in between.
    pub async fn sample_tuples(
        &mut self,
        component: &str,
        stream: Option<&str>,
        subscription: Option<&str>,
        limit: usize,
    ) -> Result<Vec<SampledTuple>> {
        self.send_request(InspectRequest::Tuples {
            component: component.into(),
            stream: stream.map(String::from),
            limit,
            subscription: subscription.map(String::from),
        })
        .await
    }

    /// Returns up to `limit` of the dead letters of `component` as JSON, newest first, after skipping
    /// `offset`. Only the first worker of a topology can serve this request.
    pub async fn fetch_dead_letters(
        &mut self,
        component: &str,
        offset: usize,
        limit: usize,
    ) -> Result<Vec<String>> {
        let offset = Some(offset).filter(|&offset| offset > 0);
        self.send_request(InspectRequest::DeadLetters {
            component: component.into(),
            limit,
            offset,
        })
        .await
    }

    /// Returns the number of the dead letters of `component`. Only the first worker can serve this request.
    pub async fn count_dead_letters(&mut self, component: &str) -> Result<usize> {
        self.send_request(InspectRequest::DeadLetterCount { component: component.into() }).await
    }

    /// Returns the counts of the latest replay of dead letters.
    pub async fn fetch_replay_counts(&mut self) -> Result<ReplayCounts> {
        self.send_request(InspectRequest::ReplayCounts).await
    }

    async fn send_request<T: DeserializeOwned>(&mut self, request: InspectRequest) -> Result<T> {
        let exchange = async {
            self.requests.send(request).await?;
            self.responses.try_next().await?.context("the worker has closed the connection")
        };
        let response = tokio::time::timeout(RESPONSE_TIMEOUT, exchange)
            .await
            .map_err(|_| anyhow!("no response from the worker within {RESPONSE_TIMEOUT:?}"))??;
        Ok(serde_json::from_value(response.map_err(|message| anyhow!(message))?)?)
    }
}

/// Serves the requests of [`InspectClient`]s.
#[derive(Clone)]
pub(crate) struct InspectServer {
    metrics: Metrics,
    taps: Taps,
    store: Arc<dyn Store>,
    dead_letters: Arc<DeadLetterIndex>,
    health: WorkerHealth,
    start_time: Instant,
    /// The directory of the worker's own cgroup. A local worker shares its cgroup with other processes.
    pub cgroup_directory: Option<&'static Path>,
}

impl InspectServer {
    pub fn new(worker: &Worker) -> Self {
        InspectServer {
            metrics: worker.metrics.clone(),
            taps: worker.taps.clone(),
            store: worker.store.clone(),
            dead_letters: Arc::new(DeadLetterIndex::new(worker.store.clone())),
            health: worker.health.clone(),
            start_time: Instant::now(),
            cgroup_directory: None,
        }
    }

    pub fn take_snapshot(&self) -> MetricsSnapshot {
        let (run_number, series) = self.metrics.gather_series();
        let cpu = self.cgroup_directory.and_then(cpu::read_cpu_totals);
        let uptime_seconds = self.start_time.elapsed().as_secs_f64();
        MetricsSnapshot { run_number, uptime_seconds, series, cpu }
    }

    pub async fn serve(self, mut listener: impl axum::serve::Listener) {
        loop {
            let (socket, _) = listener.accept().await;
            tokio::spawn(self.clone().serve_connection(socket));
        }
    }

    async fn serve_connection(self, socket: impl AsyncRead + AsyncWrite + Send + 'static) {
        let (mut responses, mut requests) = create_channel::<InspectResponse, _>(socket);
        while let Some(Ok(request)) = requests.next().await {
            let response = self.handle_request(request).await.map_err(|error| format!("{error:#}"));
            if responses.send(response).await.is_err() {
                break;
            }
        }
    }

    async fn handle_request(&self, request: InspectRequest) -> Result<Value> {
        Ok(match request {
            InspectRequest::Metrics => json!(self.take_snapshot()),
            InspectRequest::Tuples { component, stream, limit, subscription } => {
                let limit = limit.min(MAX_ITEM_COUNT);
                let tuples = self
                    .taps
                    .sample_tuples(
                        &component,
                        stream.as_deref(),
                        subscription.as_deref(),
                        limit,
                        SAMPLE_DURATION,
                    )
                    .await;
                json!(tuples)
            }
            InspectRequest::DeadLetters { component, limit, offset } => {
                let (lineage, offset) = (self.get_lineage()?, offset.unwrap_or(0));
                json!(
                    self.dead_letters
                        .read_page(&lineage, &component, offset, limit.min(MAX_ITEM_COUNT))
                        .await?
                )
            }
            InspectRequest::DeadLetterCount { component } => {
                json!(self.dead_letters.count_letters(&self.get_lineage()?, &component).await?)
            }
            InspectRequest::ReplayCounts => {
                let manifest = read_newest_checkpoint(&*self.store).await?.unwrap_or_default();
                json!(ReplayCounts::from_manifest(&manifest))
            }
        })
    }

    fn get_lineage(&self) -> Result<String> {
        self.health.0.borrow().lineage.clone().context("the topology is starting")
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn the_wire_format_is_that_of_the_previous_release() {
        let (client_socket, mut server_socket) = tokio::io::duplex(4096);
        let responses = [
            r#"{"Ok":{"run":2,"seconds":1.5,"series":[{"labels":{},"name":"n","value":3.0}]}}"#,
            r#"{"Ok":[{"stream":"default","task":1,"tuple":"{}"}]}"#,
            r#"{"Err":"the topology is starting"}"#,
        ];
        server_socket.write_all((responses.join("\n") + "\n").as_bytes()).await.unwrap();

        let mut client = InspectClient::new(client_socket);
        let snapshot = client.fetch_metrics().await.unwrap();
        assert_eq!(
            (snapshot.run_number, snapshot.uptime_seconds, snapshot.series.len()),
            (2, 1.5, 1)
        );
        assert_eq!(client.sample_tuples("count", None, None, 5).await.unwrap().len(), 1);
        let error = client.fetch_dead_letters("count", 0, 7).await.unwrap_err();
        assert_eq!(error.to_string(), "the topology is starting");
        drop(client);

        let mut requests = String::new();
        server_socket.read_to_string(&mut requests).await.unwrap();
        let expected = [
            r#""Metrics""#,
            r#"{"Tuples":{"component":"count","stream":null,"most":5}}"#,
            r#"{"Letters":{"component":"count","most":7}}"#,
        ];
        assert_eq!(requests, expected.join("\n") + "\n");
    }

    #[tokio::test]
    async fn a_closed_connection_is_an_error() {
        let (client_socket, mut server_socket) = tokio::io::duplex(4096);
        server_socket.shutdown().await.unwrap();
        let error = InspectClient::new(client_socket).fetch_metrics().await.unwrap_err();
        assert_eq!(error.to_string(), "the worker has closed the connection");
    }
}
