//! A store that retries each call until it succeeds, and shows the latest error in status meanwhile.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use bytes::Bytes;
use gale_checkpoint::store::{Entry, Store};
use gale_spi::WorkerHealth;

/// The key of the store's errors among the heartbeat's problems.
pub(super) const PROBLEM_SUBJECT: &str = "store";

pub(super) struct RetryingStore {
    inner: Arc<dyn Store>,
    health: WorkerHealth,
}

impl RetryingStore {
    pub fn new(inner: Arc<dyn Store>, health: WorkerHealth) -> Self {
        RetryingStore { inner, health }
    }

    async fn retry_forever<T, F>(&self, operation: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let mut retry = self.health.retry(PROBLEM_SUBJECT);
        loop {
            if let Some(value) = retry.check(operation().await).await {
                return Ok(value);
            }
        }
    }
}

#[async_trait]
impl Store for RetryingStore {
    async fn create(&self, path: &str, content: Bytes) -> Result<bool> {
        self.retry_forever(|| self.inner.create(path, content.clone())).await
    }

    async fn get(&self, path: &str) -> Result<Option<Bytes>> {
        self.retry_forever(|| self.inner.get(path)).await
    }

    async fn list(&self, directory: &str) -> Result<Vec<Entry>> {
        self.retry_forever(|| self.inner.list(directory)).await
    }

    async fn delete(&self, path: &str) -> Result<()> {
        self.retry_forever(|| self.inner.delete(path)).await
    }
}
