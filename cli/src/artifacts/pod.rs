//! The commands that read and write the artifacts in a topology's store, from within one of its pods.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use backon::{ConstantBuilder, Retryable};
use gale_checkpoint::{Store, artifacts, store};
use tokio::io::AsyncReadExt;

use super::{save_artifact, verify_digest};
use crate::args::Artifacts;
use crate::commands::pod_exec::get_state_location;
use crate::signals::ShutdownSignals;

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// The store pod starts at the same time as the workers, and may first need a volume.
const STORE_RETRIES: ConstantBuilder =
    ConstantBuilder::new().with_delay(POLL_INTERVAL).with_max_times(240);

fn open_store() -> Result<Arc<dyn Store>> {
    store::open(&get_state_location()?)
}

/// Waits until the store has each artifact, and copies it to the artifact directory.
pub async fn download_artifacts(digests: &[String]) -> Result<()> {
    if digests.is_empty() {
        return Ok(());
    }
    let store = open_store()?;
    let downloading = async {
        for digest in digests {
            let content = wait_for_artifact(&*store, digest).await?;
            verify_digest(digest, &content)?;
            save_artifact(digest, &content)?;
        }
        Ok(())
    };
    // Process 1 ignores the signals for which it has no handler.
    let mut signals = ShutdownSignals::new()?;
    tokio::select! {
        result = downloading => result,
        () = signals.recv() => bail!("terminated before the artifacts were complete"),
    }
}

async fn wait_for_artifact(store: &dyn Store, digest: &str) -> Result<Vec<u8>> {
    let mut has_logged = false;
    loop {
        let read = || artifacts::read_artifact(store, digest);
        if let Some(content) = read.retry(STORE_RETRIES).await? {
            return Ok(content);
        }
        if !std::mem::replace(&mut has_logged, true) {
            tracing::info!(
                "waiting for the artifact {digest}; `gale jar` or `gale upload` sends it"
            );
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

pub async fn run_store_command(command: Artifacts) -> Result<()> {
    let store = open_store()?;
    match command {
        Artifacts::Receive { digests } => receive_artifacts(&*store, digests).await,
        Artifacts::Prune { kept_digests } => {
            artifacts::delete_artifacts(&*store, &kept_digests).await
        }
    }
}

/// Prints the missing digests as a line of JSON, and reads each of those artifacts after its 64-bit size.
async fn receive_artifacts(store: &dyn Store, mut digests: Vec<String>) -> Result<()> {
    let stored_digests = (|| artifacts::list_digests(store)).retry(STORE_RETRIES).await?;
    digests.retain(|digest| !stored_digests.contains(digest));
    println!("{}", serde_json::json!(digests));
    let mut input = tokio::io::stdin();
    for digest in &digests {
        let size = input.read_u64().await.context("the upload was interrupted")?;
        let mut content = Vec::new();
        (&mut input).take(size).read_to_end(&mut content).await?;
        verify_digest(digest, &content)?;
        artifacts::write_artifact(store, digest, content.into()).await?;
    }
    Ok(())
}
