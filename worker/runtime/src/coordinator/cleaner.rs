//! Deletes unreferenced files in the background. The next run finds any that this one leaves behind.

use std::sync::Arc;

use futures::stream::{self, StreamExt};
use gale_checkpoint::Store;
use tokio::task::JoinSet;

const MAX_CONCURRENT_DELETES: usize = 8;

pub(super) struct FileCleaner {
    store: Arc<dyn Store>,
    deletions: JoinSet<()>,
}

impl FileCleaner {
    pub fn new(store: Arc<dyn Store>) -> Self {
        FileCleaner { store, deletions: JoinSet::new() }
    }

    /// Starts to delete the files that `paths` resolves to.
    pub fn delete_files(&mut self, paths: impl Future<Output = Vec<String>> + Send + 'static) {
        while self.deletions.try_join_next().is_some() {}
        let store = self.store.clone();
        self.deletions.spawn(async move {
            stream::iter(&paths.await)
                .for_each_concurrent(MAX_CONCURRENT_DELETES, |path| async {
                    let _ = store.delete(path).await;
                })
                .await;
        });
    }

    pub async fn wait_for_deletions(&mut self) {
        while self.deletions.join_next().await.is_some() {}
    }
}
