//! A [`Store`] on the `object_store` crate.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use bytes::Bytes;
use futures::TryStreamExt;
use gale_tls::CaFile;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{
    Certificate, ClientConfigKey, ClientOptions, Error, ObjectStore, ObjectStoreExt,
    ObjectStoreScheme, PutMode, RetryConfig,
};

use super::{Entry, Store};
use crate::names;

/// The variable in which AWS's own tools take the file of a private CA.
const CA_BUNDLE_VARIABLE: &str = "AWS_CA_BUNDLE";

/// A [`Store`] in a local directory, in memory, or in a cloud object store.
pub struct ObjectStoreBackend {
    store: Arc<dyn ObjectStore>,
    /// Whether the server is known to enforce conditional writes. Some S3-compatible servers do not, and
    /// two runs could then both commit.
    enforces_create_only: AtomicBool,
}

impl ObjectStoreBackend {
    fn from_local(store: impl ObjectStore) -> Self {
        ObjectStoreBackend { store: Arc::new(store), enforces_create_only: true.into() }
    }

    /// Opens the directory `path` as a store, and creates it if it does not exist.
    pub fn open_directory(path: &std::path::Path) -> Result<Self> {
        std::fs::create_dir_all(path)
            .with_context(|| format!("cannot create {}", path.display()))?;
        Ok(ObjectStoreBackend::from_local(LocalFileSystem::new_with_prefix(path)?.with_fsync(true)))
    }

    /// Creates an empty store in memory.
    pub fn in_memory() -> Self {
        ObjectStoreBackend::from_local(object_store::memory::InMemory::new())
    }

    /// Opens the `url` of a cloud object store. It does not contact the server.
    pub fn open_cloud(url: &str) -> Result<Self> {
        Self::from_cloud_url(&url::Url::parse(url).context("the URL is not valid")?)
    }

    /// Returns the underlying store, for the operations that [`Store`] lacks.
    pub fn get_objects(&self) -> &Arc<dyn ObjectStore> {
        &self.store
    }

    /// Credentials and endpoints come from each cloud's standard environment variables.
    pub(super) fn from_cloud_url(url: &url::Url) -> Result<Self> {
        let (scheme, prefix) = ObjectStoreScheme::parse(url)?;
        // Callers retry forever, and show the error meanwhile. The default would hide it for minutes.
        let retry = RetryConfig {
            max_retries: 2,
            retry_timeout: Duration::from_secs(5),
            ..Default::default()
        };
        let url = url.as_str();
        let store: Box<dyn ObjectStore> = match scheme {
            ObjectStoreScheme::AmazonS3 => {
                let mut s3 = AmazonS3Builder::from_env().with_url(url).with_retry(retry);
                if let Some(path) =
                    std::env::var_os(CA_BUNDLE_VARIABLE).filter(|path| !path.is_empty())
                {
                    s3 = s3.with_client_options(build_private_ca_options(path.as_ref())?);
                }
                // An image without certificates would otherwise fail even where there is no TLS.
                let endpoint = s3
                    .get_config_value(&AmazonS3ConfigKey::S3Endpoint)
                    .or_else(|| s3.get_config_value(&AmazonS3ConfigKey::Endpoint));
                let has_key = s3.get_config_value(&AmazonS3ConfigKey::AccessKeyId).is_some();
                if has_key && endpoint.is_some_and(|endpoint| endpoint.starts_with("http://")) {
                    s3 = s3.with_config(
                        AmazonS3ConfigKey::Client(ClientConfigKey::NoSystemCertificates),
                        "true",
                    );
                }
                Box::new(s3.build()?)
            }
            ObjectStoreScheme::GoogleCloudStorage => Box::new(
                GoogleCloudStorageBuilder::from_env().with_url(url).with_retry(retry).build()?,
            ),
            ObjectStoreScheme::MicrosoftAzure => {
                Box::new(MicrosoftAzureBuilder::from_env().with_url(url).with_retry(retry).build()?)
            }
            other => bail!("{other:?} cannot hold checkpoints"),
        };
        let store = Arc::new(PrefixStore::new(store, prefix));
        Ok(ObjectStoreBackend { store, enforces_create_only: false.into() })
    }

    async fn put_if_absent(&self, path: &Path, content: Bytes) -> Result<bool> {
        match self.store.put_opts(path, content.into(), PutMode::Create.into()).await {
            Ok(_) => Ok(true),
            // S3 also returns this while another write of the key is in progress, which may still fail.
            Err(Error::AlreadyExists { .. }) => {
                self.store.head(path).await?;
                self.enforces_create_only.store(true, Relaxed);
                Ok(false)
            }
            Err(error) => Err(error.into()),
        }
    }
}

/// Returns the client options of the `AWS_` variables, with only the authorities in the file `ca_path`.
fn build_private_ca_options(ca_path: &std::path::Path) -> Result<ClientOptions> {
    // The builder takes certificates only with a whole set of options, which replaces those that it has read.
    let variables = std::env::vars_os().filter_map(|(name, value)| {
        let key = name.to_str()?.strip_prefix("AWS_")?.to_ascii_lowercase().parse().ok()?;
        Some((key, value.into_string().ok()?))
    });
    let options = variables
        .fold(ClientOptions::new(), |options, (key, value)| options.with_config(key, value));
    let certificates =
        Certificate::from_pem_bundle(&CaFile::read(CA_BUNDLE_VARIABLE, ca_path)?.pem)?;
    Ok(certificates
        .into_iter()
        .fold(options.with_no_system_certificates(true), ClientOptions::with_root_certificate))
}

#[async_trait]
impl Store for ObjectStoreBackend {
    async fn create(&self, path: &str, content: Bytes) -> Result<bool> {
        let path = Path::parse(path)?;
        let is_new = self.put_if_absent(&path, content.clone()).await?;
        if !self.enforces_create_only.load(Relaxed) && self.put_if_absent(&path, content).await? {
            bail!(
                "the server ignores `If-None-Match`, without which results could repeat; upgrade it, or use another store"
            );
        }
        Ok(is_new)
    }

    async fn get(&self, path: &str) -> Result<Option<Bytes>> {
        match self.store.get(&Path::parse(path)?).await {
            Err(Error::NotFound { .. }) => Ok(None),
            found => Ok(Some(found?.bytes().await?)),
        }
    }

    async fn list(&self, directory: &str) -> Result<Vec<Entry>> {
        let listing = self.store.list(Some(&Path::parse(directory)?));
        let entries = listing.map_ok(|meta| Entry { path: meta.location.into(), size: meta.size });
        let mut entries: Vec<_> = entries.try_collect().await?;
        entries.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(entries)
    }

    async fn delete(&self, path: &str) -> Result<()> {
        match self.store.delete(&Path::parse(path)?).await {
            Ok(()) | Err(Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}

/// Deletes the temporary files of interrupted writes in a directory store, which listings omit.
/// Nothing else may be using the directory.
pub fn remove_partial_files(root: &std::path::Path) {
    let list_entries =
        |directory: &std::path::Path| std::fs::read_dir(directory).into_iter().flatten().flatten();
    for directory in [names::DATA, names::MANIFESTS, names::DEAD_LETTERS, names::REGISTERS] {
        for file in list_entries(&root.join(directory)) {
            let path = format!("{directory}/{}", file.file_name().display());
            if path.rsplit_once('#').is_some_and(|(final_path, _)| names::is_gale_file(final_path))
            {
                let _ = std::fs::remove_file(file.path());
            }
        }
    }
}
