//! The requests of `CommandClient` in `sdk/java`. A connection carries one line of JSON each way.

use std::rc::Rc;

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use super::session::Session;
use crate::backend::change::Rebalance;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    /// Whether the request is for this machine: under `gale local`, or from a `LocalCluster`.
    #[serde(default)]
    pub is_local: bool,
    #[serde(flatten)]
    pub call: Call,
}

/// Each `name` is the one that `main` has given to the topology.
#[derive(Deserialize)]
#[serde(tag = "method", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Call {
    Submit(Submission),
    List,
    Kill {
        name: String,
        wait_seconds: u64,
    },
    Activate {
        name: String,
    },
    Deactivate {
        name: String,
    },
    Rebalance {
        name: String,
        counts: Rebalance,
    },
    /// `main` has called a method of Nimbus that Gale does not support.
    Refuse {
        message: String,
    },
    /// `main` has returned under `gale local`. The reply follows after the TTL.
    WaitForTtl,
}

#[derive(Deserialize)]
pub struct Submission {
    pub name: String,
    /// The spec without `java.jar`, and with only those `java.libraries` that are already on the workers.
    pub spec: Value,
    /// The features of the topology that Gale cannot run.
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
}

/// Answers the request on `socket`. It fails only if the JVM has exited, which the caller detects.
pub async fn serve_connection(socket: UnixStream, session: Rc<Session>) -> Result<()> {
    let mut socket = BufReader::new(socket);
    let mut line = String::new();
    socket.read_line(&mut line).await?;
    let result = match serde_json::from_str(&line) {
        Ok(request) => session.execute(request).await,
        Err(error) => Err(error.into()),
    };
    let reply = match result {
        Ok(result) => json!({"result": result}),
        Err(error) => json!({"error": session.record_error(error)}),
    };
    Ok(socket.write_all(format!("{reply}\n").as_bytes()).await?)
}
