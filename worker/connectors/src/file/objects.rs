//! Lists and reads the input files in an object store, for a spout that runs on a thread of its own.

use std::io;
use std::ops::Range;
use std::sync::{Arc, LazyLock, mpsc};
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, ensure};
use bytes::Bytes;
use futures::TryStreamExt;
use gale_checkpoint::store::ObjectStoreBackend;
use gale_formats::ByteSource;
use gale_spi::WorkerHealth;
use object_store::path::Path;
use object_store::{Error, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt};
use tokio::runtime::{Builder, Handle};

/// An outage that lasts longer ends the run, since the waiting task cannot take part in a checkpoint.
const RETRY_TIMEOUT: Duration = Duration::from_secs(60);

/// Requests run on a runtime of their own, so a blocked task never holds the thread that they need.
static RUNTIME: LazyLock<io::Result<Handle>> = LazyLock::new(|| {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    let thread = std::thread::Builder::new().name("object-reader".into());
    thread.spawn(move || runtime.block_on(std::future::pending::<()>())).map(|_| handle)
});

#[derive(Clone)]
struct Client {
    objects: Arc<dyn ObjectStore>,
    health: WorkerHealth,
    component_name: String,
}

impl Client {
    /// Waits for the result of `request`. It repeats one that fails without a definite answer.
    fn send_request<T, F>(
        &self,
        request: impl Fn(Arc<dyn ObjectStore>) -> F + Send + 'static,
    ) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = object_store::Result<T>> + Send + 'static,
    {
        let runtime =
            RUNTIME.as_ref().map_err(|error| anyhow!("cannot start a thread: {error}"))?;
        let Client { objects, health, component_name } = self.clone();
        let (sender, receiver) = mpsc::channel();
        runtime.spawn(async move {
            let start_time = tokio::time::Instant::now();
            let mut retry = health.retry(&component_name);
            let result = loop {
                match request(objects.clone()).await {
                    Err(error @ Error::Generic { .. }) if start_time.elapsed() < RETRY_TIMEOUT => {
                        retry.check::<()>(Err(error.into())).await;
                    }
                    result => break result,
                }
            };
            let _ = sender.send(result);
        });
        Ok(receiver.recv()??)
    }
}

/// One version of an object.
pub(super) struct InputObject {
    client: Client,
    pub url: String,
    pub metadata: ObjectMeta,
}

impl ByteSource for InputObject {
    fn get_size(&self) -> u64 {
        self.metadata.size
    }

    fn read_range(&self, range: Range<u64>) -> io::Result<Bytes> {
        let ObjectMeta { location, e_tag, .. } = self.metadata.clone();
        let length = range.end - range.start;
        let options = GetOptions::new().with_range(Some(range)).with_if_match(e_tag);
        let result = self.client.send_request(move |objects| {
            let (location, options) = (location.clone(), options.clone());
            async move { objects.get_opts(&location, options).await?.bytes().await }
        });
        let result = result.and_then(|bytes| {
            ensure!(bytes.len() as u64 == length, "the object has shrunk");
            Ok(bytes)
        });
        result.map_err(|error| match error.downcast_ref() {
            Some(Error::Precondition { .. }) => {
                io::Error::other("the object was replaced during a read")
            }
            _ => io::Error::other(error.to_string()),
        })
    }
}

/// Splits `url` into that of its bucket, and the key or pattern. The latter is not percent-encoded.
pub(super) fn split_url(url: &str) -> (&str, &str) {
    let bucket_end = url.match_indices('/').nth(2).map_or(url.len(), |(index, _)| index);
    (&url[..bucket_end], url[bucket_end..].trim_matches('/'))
}

/// Returns the objects that a key, a directory or a glob matches, in order. A hidden one matches only if
/// `url` has its leading dot.
pub(super) fn find_objects(
    url: &str,
    health: &WorkerHealth,
    component_name: &str,
) -> Result<Vec<InputObject>> {
    let (bucket_url, key) = split_url(url);
    let client = Client {
        objects: ObjectStoreBackend::open_cloud(bucket_url)?.get_objects().clone(),
        health: health.clone(),
        component_name: component_name.into(),
    };
    let (directory, pattern) = match key.find(['*', '?', '[']) {
        Some(index) => key.split_at(key[..index].rfind('/').map_or(0, |slash| slash + 1)),
        None => (key, "**/*"),
    };
    let may_be_object = !key.is_empty() && directory == key;
    let pattern = glob::Pattern::new(pattern)?;
    let directory = Path::parse(directory)?;
    let listing = client.send_request(move |objects| {
        let (directory, pattern) = (directory.clone(), pattern.clone());
        async move {
            if may_be_object {
                match objects.head(&directory).await {
                    Ok(object) if object.size > 0 => return Ok(vec![object]),
                    Ok(_) | Err(Error::NotFound { .. }) => {}
                    Err(error) => return Err(error),
                }
            }
            let options = glob::MatchOptions {
                require_literal_separator: true,
                require_literal_leading_dot: true,
                ..glob::MatchOptions::new()
            };
            let is_match = |object: &ObjectMeta| {
                let relative = object.location.as_ref().strip_prefix(directory.as_ref());
                let relative = relative.unwrap_or_default().trim_start_matches('/');
                std::future::ready(pattern.matches_with(relative, options))
            };
            objects.list(Some(&directory)).try_filter(is_match).try_collect().await
        }
    });
    let mut listing = listing.with_context(|| format!("cannot read {url}"))?;
    ensure!(!listing.is_empty(), "cannot read {url}: no object matches");
    // Some tools create an empty object for each directory.
    listing.retain(|object| object.size > 0);
    listing.sort_by(|a, b| a.location.cmp(&b.location));
    let create_object = |metadata: ObjectMeta| InputObject {
        client: client.clone(),
        url: format!("{bucket_url}/{}", metadata.location),
        metadata,
    };
    Ok(listing.into_iter().map(create_object).collect())
}
