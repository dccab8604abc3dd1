//! The web UI's server: the static files from `cli/web` and the [`api`], behind [`auth`].

mod api;
mod auth;
mod savepoints;

use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use tokio::net::TcpListener;

use self::auth::{AccessToken, authorize_request};
pub use self::savepoints::StateSource;
use crate::backend::Backend;

macro_rules! embed_files {
    ($($path:literal),* $(,)?) => { &[$(($path, include_str!(concat!("../../web/", $path)))),*] };
}

/// The path and the content of each static file.
const STATIC_FILES: &[(&str, &str)] = embed_files![
    "index.html",
    "icon.svg",
    "style.css",
    "src/actions.js",
    "src/api.js",
    "src/app.js",
    "src/chart.js",
    "src/cluster.js",
    "src/component.js",
    "src/dead-letters.js",
    "src/format.js",
    "src/graph.js",
    "src/savepoints.js",
    "src/scroll.js",
    "src/stack-traces.js",
    "src/topology.js",
    "src/tuples.js",
    "src/widgets.js",
    "vendor/dagre.js",
    "vendor/preact.js",
    "vendor/uplot.css",
    "vendor/uplot.js",
];

/// Serves the UI on the loopback address in a background task, and prints its URL.
pub async fn spawn_server(
    backend: Arc<dyn Backend>,
    state_source: StateSource,
    port: Option<u16>,
) -> Result<()> {
    let port = port.unwrap_or(0);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .await
        .with_context(|| format!("cannot bind port {port} for the UI"))?;
    let token = AccessToken::generate()?;
    // A browser does not send the fragment, so the token reaches no log and no other site.
    eprintln!("the UI is at http://{}/#token={}", listener.local_addr()?, token.as_str());
    let mut router = axum::Router::new().nest("/api", api::build_router(backend, state_source));
    for &(path, content) in STATIC_FILES {
        router = router.route(
            &format!("/{}", path.trim_end_matches("index.html")),
            get(([(CONTENT_TYPE, get_content_type(path))], content)),
        );
    }
    let router = router.layer(axum::middleware::from_fn_with_state(token, authorize_request));
    tokio::spawn(axum::serve(listener, router).into_future());
    Ok(())
}

fn get_content_type(path: &str) -> &'static str {
    match path.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    }
}
