//! The HTTP server of one port. It stays open between runs, so that requests wait during a rebalance.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::body::HttpBody;
use axum::extract::State;
use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::serve::ListenerExt;
use futures::StreamExt;
use gale_spi::Host;
use gale_tuple::MAX_RECORD_SIZE;
use parking_lot::Mutex;
use subtle::ConstantTimeEq;
use tokio::net::TcpSocket;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

/// The limit on the total size of requests that are being read or are waiting for a response. Each counts
/// as at least [`MIN_REQUEST_BYTES`].
const MAX_BUFFERED_BYTES: usize = 8 * MAX_RECORD_SIZE;
const MIN_REQUEST_BYTES: usize = 8 << 10;

static LISTENERS: Mutex<BTreeMap<u16, Arc<HttpListener>>> = Mutex::new(BTreeMap::new());

pub(super) struct Request {
    pub body: Vec<u8>,
    pub responder: Responder,
}

/// The handle for responding to one request. Dropping it responds with 503.
pub(super) struct Responder {
    response: oneshot::Sender<Response>,
    _permit: OwnedSemaphorePermit,
}

impl Responder {
    pub fn respond(self, status: StatusCode, json: String) {
        let _ = self.response.send(build_response(status, json));
    }

    pub fn is_disconnected(&self) -> bool {
        self.response.is_closed()
    }
}

#[derive(Clone)]
pub(super) struct RequestPolicy {
    pub token: Option<String>,
    pub timeout: Duration,
}

pub(super) struct HttpListener {
    policy: Mutex<RequestPolicy>,
    capacity: Arc<Semaphore>,
    sender: mpsc::UnboundedSender<Request>,
    /// The requests, which all tasks of the worker receive from.
    pub queue: tokio::sync::Mutex<mpsc::UnboundedReceiver<Request>>,
}

impl HttpListener {
    /// Returns the listener of `port` with `policy` applied, and binds the port on first use.
    pub fn open(host: Host, port: u16, policy: RequestPolicy) -> Result<Arc<HttpListener>> {
        let mut listeners = LISTENERS.lock();
        if let Some(listener) = listeners.get(&port) {
            *listener.policy.lock() = policy;
            return Ok(listener.clone());
        }
        let socket =
            if host.address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.set_reuseport(host.shared)?;
        let tcp_listener =
            socket.bind(SocketAddr::new(host.address, port)).and_then(|()| socket.listen(1024));
        let tcp_listener = tcp_listener
            .with_context(|| format!("cannot listen on port {port}"))?
            .tap_io(|stream| drop(stream.set_nodelay(true)));
        let (sender, queue) = mpsc::unbounded_channel();
        let listener = Arc::new(HttpListener {
            policy: policy.into(),
            capacity: Arc::new(Semaphore::new(MAX_BUFFERED_BYTES)),
            sender,
            queue: queue.into(),
        });
        tokio::spawn(
            axum::serve(
                tcp_listener,
                axum::Router::new().fallback(handle_request).with_state(listener.clone()),
            )
            .into_future(),
        );
        Ok(listeners.entry(port).or_insert(listener).clone())
    }

    async fn submit_request(&self, body: axum::body::Body) -> Response {
        let too_large = || {
            build_error_response(
                StatusCode::PAYLOAD_TOO_LARGE,
                &format!("a body can have at most {} MiB", MAX_RECORD_SIZE >> 20),
            )
        };
        let busy = || {
            build_error_response(
                StatusCode::SERVICE_UNAVAILABLE,
                "the topology is busy or restarting; send it again",
            )
        };
        let content_length = body.size_hint().lower() as usize;
        if content_length > MAX_RECORD_SIZE {
            return too_large();
        }
        let Ok(mut permit) = self
            .capacity
            .clone()
            .acquire_many_owned(content_length.max(MIN_REQUEST_BYTES) as u32)
            .await
        else {
            return busy();
        };
        let mut chunks = body.into_data_stream();
        let mut body = Vec::new();
        while let Some(chunk) = chunks.next().await {
            let Ok(chunk) = chunk else {
                return build_error_response(
                    StatusCode::BAD_REQUEST,
                    "the request body is truncated",
                );
            };
            body.extend_from_slice(&chunk);
            // Waiting for more permits while holding some could deadlock the requests.
            match self
                .capacity
                .clone()
                .try_acquire_many_owned(body.len().saturating_sub(permit.num_permits()) as u32)
            {
                _ if body.len() > MAX_RECORD_SIZE => return too_large(),
                Ok(extra_permit) => permit.merge(extra_permit),
                Err(_) => return busy(),
            }
        }
        let (response, response_future) = oneshot::channel();
        let _ =
            self.sender.send(Request { body, responder: Responder { response, _permit: permit } });
        response_future.await.unwrap_or_else(|_| busy())
    }
}

async fn handle_request(
    State(listener): State<Arc<HttpListener>>,
    request: axum::extract::Request,
) -> Response {
    let RequestPolicy { token, timeout } = listener.policy.lock().clone();
    let bearer_token = request
        .headers()
        .get(header::AUTHORIZATION)
        .and_then(|value| value.to_str().ok()?.split_once(' '));
    let bearer_token = bearer_token
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map_or("", |(_, token)| token);
    if token.is_some_and(|token| !bool::from(token.as_bytes().ct_eq(bearer_token.as_bytes()))) {
        let rejection = build_error_response(
            StatusCode::UNAUTHORIZED,
            "send the topology's token as `Authorization: Bearer TOKEN`",
        );
        return ([(header::WWW_AUTHENTICATE, "Bearer")], rejection).into_response();
    } else if request.method() != Method::POST {
        return (
            [(header::ALLOW, "POST")],
            build_error_response(StatusCode::METHOD_NOT_ALLOWED, "use POST"),
        )
            .into_response();
    } else if request.headers().get(header::CONTENT_ENCODING).is_some_and(|name| name != "identity")
    {
        let rejection =
            build_error_response(StatusCode::UNSUPPORTED_MEDIA_TYPE, "send the body uncompressed");
        return ([(header::ACCEPT_ENCODING, "identity")], rejection).into_response();
    }
    let response =
        tokio::time::timeout(timeout, listener.submit_request(request.into_body())).await;
    response.unwrap_or_else(|_| {
        build_error_response(
            StatusCode::GATEWAY_TIMEOUT,
            &format!("the topology has not responded within {timeout:?}"),
        )
    })
}

pub(super) fn format_error(message: &str) -> String {
    serde_json::json!({"error": message}).to_string()
}

fn build_error_response(status: StatusCode, message: &str) -> Response {
    build_response(status, format_error(message))
}

fn build_response(status: StatusCode, json: String) -> Response {
    (status, [(header::CONTENT_TYPE, "application/json")], json + "\n").into_response()
}
