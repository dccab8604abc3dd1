//! Sends a savepoint from a pod to the client, over the standard output of the command in the pod.
//!
//! Each change is a line of JSON with a path and a size, followed by that many bytes. With a size of
//! null, the file is to be deleted.

use std::io::Write;

use anyhow::Result;
use async_trait::async_trait;
use bytes::Bytes;
use gale_checkpoint::store::{Entry, Store, write_once};
use tokio::io::{AsyncBufReadExt, AsyncReadExt};

use crate::commands::pod_exec::PodOutput;

/// The value of `--to` that selects [`StdoutStore`].
pub const STANDARD_OUTPUT: &str = "-";

/// A store that is always empty, and writes each change to standard output.
pub struct StdoutStore;

fn send_change(path: &str, content: Option<&[u8]>) -> Result<()> {
    let mut output = std::io::stdout().lock();
    writeln!(output, "{}", serde_json::json!([path, content.map(<[u8]>::len)]))?;
    output.write_all(content.unwrap_or_default())?;
    Ok(output.flush()?)
}

#[async_trait]
impl Store for StdoutStore {
    async fn create(&self, path: &str, content: Bytes) -> Result<bool> {
        send_change(path, Some(&content)).map(|()| true)
    }

    async fn get(&self, _: &str) -> Result<Option<Bytes>> {
        Ok(None)
    }

    async fn list(&self, _: &str) -> Result<Vec<Entry>> {
        Ok(Vec::new())
    }

    async fn delete(&self, path: &str) -> Result<()> {
        send_change(path, None)
    }
}

/// Applies the changes that a [`StdoutStore`] has written to `destination`.
pub async fn receive_files(output: PodOutput<'_>, destination: &dyn Store) -> Result<()> {
    let mut line = String::new();
    while output.read_line(&mut line).await? > 0 {
        match serde_json::from_str::<(String, Option<u64>)>(&std::mem::take(&mut line))? {
            (path, None) => destination.delete(&path).await?,
            (path, Some(size)) => {
                let mut content = Vec::new();
                let received = (&mut *output).take(size).read_to_end(&mut content).await?;
                anyhow::ensure!(
                    received as u64 == size,
                    "the transfer of {path} ended after {received} of {size} bytes"
                );
                write_once(destination, &path, content.into()).await?;
            }
        }
    }
    Ok(())
}
