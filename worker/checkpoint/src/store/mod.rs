//! The storage for a topology's files: a directory, an object store, or a `gale store` pod.

mod objects;
pub(crate) mod remote;
mod server;

mod proto {
    tonic::include_proto!("gale.store");
}

use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use bytes::Bytes;
pub use objects::{ObjectStoreBackend, remove_partial_files};
pub use proto::Entry;
pub use server::serve;

/// A store of write-once files. The effect of a call is durable, and visible to every later call.
#[async_trait]
pub trait Store: Send + Sync {
    /// Writes a whole file, unless it exists. Returns whether the file was created.
    async fn create(&self, path: &str, content: Bytes) -> Result<bool>;

    /// Returns the content of a file, or `None` if it does not exist.
    async fn get(&self, path: &str) -> Result<Option<Bytes>>;

    /// Returns the files in `directory`, sorted by path.
    async fn list(&self, directory: &str) -> Result<Vec<Entry>>;

    /// Deletes a file. It succeeds if the file does not exist.
    async fn delete(&self, path: &str) -> Result<()>;
}

/// Creates a file. Returns whether it now has `content`: a create whose response was lost finds its own
/// file when it is retried.
pub(crate) async fn create_or_compare(
    store: &dyn Store,
    path: &str,
    content: Bytes,
) -> Result<bool> {
    Ok(store.create(path, content.clone()).await? || store.get(path).await? == Some(content))
}

/// Creates a file, and fails if a file with that path has other content.
pub async fn write_once(store: &dyn Store, path: &str, content: Bytes) -> Result<()> {
    let is_written = create_or_compare(store, path, content).await?;
    anyhow::ensure!(is_written, "cannot write {path}: the store has a different file of that name");
    Ok(())
}

/// Opens `location` as [`open`] does, but fails for a directory that does not exist.
pub fn open_existing(location: &str) -> Result<Arc<dyn Store>> {
    let directory = match url::Url::parse(location) {
        Ok(url) if location.contains("://") => {
            url.to_file_path().ok().filter(|_| url.scheme() == "file")
        }
        _ => Some(location.into()),
    };
    anyhow::ensure!(directory.is_none_or(|path| path.is_dir()), "{location} is not a directory");
    open(location)
}

/// Opens `gale://HOST:PORT`, any URL of `object_store`, or a directory's path.
pub fn open(location: &str) -> Result<Arc<dyn Store>> {
    if !location.contains("://") {
        return Ok(Arc::new(ObjectStoreBackend::open_directory(location.as_ref())?));
    }
    let url = url::Url::parse(location).context("the state's URL is not valid")?;
    Ok(match url.scheme() {
        "gale" => Arc::new(remote::RemoteStore::new(&url, &gale_tls::Credentials::Mounted)?),
        "file" => Arc::new(ObjectStoreBackend::open_directory(
            &url.to_file_path().ok().context("a file URL starts with file:///")?,
        )?),
        _ => Arc::new(ObjectStoreBackend::from_cloud_url(&url)?),
    })
}
