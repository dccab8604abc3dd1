//! The settings of HTTP clients, and occasional requests to a service such as a schema registry.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, ensure};
use gale_tls::CaFile;
use gale_tuple::MAX_RECORD_SIZE;
use reqwest::{Certificate, Client, ClientBuilder, RequestBuilder, StatusCode, Url};
use serde_json::Value as Json;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const CA_PARAMETER: &str = "sslrootcert";

/// Configures a client for `url`. It trusts only the authorities in `ca_path`, which the user has given
/// as `ca_setting`, or else those of the system.
pub fn create_client_builder(
    url: &Url,
    ca_setting: &str,
    ca_path: Option<&Path>,
) -> Result<ClientBuilder> {
    let builder = Client::builder()
        .user_agent(concat!("gale/", env!("CARGO_PKG_VERSION")))
        // A redirect would pass credentials to another server, or turn a POST into a GET.
        .redirect(reqwest::redirect::Policy::none());
    Ok(match ca_path {
        Some(path) => builder
            .tls_certs_only(Certificate::from_pem_bundle(&CaFile::read(ca_setting, path)?.pem)?),
        // The system may have no certificates, which would be an error.
        None if url.scheme() == "http" => builder.tls_certs_only([]),
        None => builder,
    })
}

/// The URL of a service, with the private CA that its parameter `sslrootcert` has named.
#[derive(Clone, PartialEq)]
pub struct Endpoint {
    /// The URL without `sslrootcert`. It may have a password.
    pub url: Url,
    ca_path: Option<PathBuf>,
}

impl Endpoint {
    /// Parses `url`. An error does not quote it, since it may have a password.
    pub fn parse(url: &str) -> Result<Self> {
        let mut url = Url::parse(url)?;
        ensure!(
            matches!(url.scheme(), "http" | "https"),
            "the URL must start with http:// or https://"
        );
        let (ca_paths, others): (Vec<_>, Vec<_>) =
            url.query_pairs().into_owned().partition(|(name, _)| name == CA_PARAMETER);
        url.set_query(None);
        for (name, value) in others {
            url.query_pairs_mut().append_pair(&name, &value);
        }
        let ca_path = ca_paths.into_iter().next().map(|(_, path)| PathBuf::from(path));
        ensure!(
            ca_path.is_none() || url.scheme() == "https",
            "`{CA_PARAMETER}` needs an https:// URL"
        );
        Ok(Endpoint { url, ca_path })
    }

    /// Sends the request that `build` creates. Returns the status, and the body as JSON or else null.
    /// Each request has its own client, so it can run on any runtime and finds a renewed CA file.
    pub async fn send_request(
        &self,
        build: impl FnOnce(&Client) -> RequestBuilder,
    ) -> Result<(StatusCode, Json)> {
        let builder = create_client_builder(&self.url, CA_PARAMETER, self.ca_path.as_deref())?
            .timeout(REQUEST_TIMEOUT);
        let mut response =
            build(&builder.build()?).send().await.map_err(reqwest::Error::without_url)?;
        let status = response.status();
        ensure!(
            !status.is_redirection(),
            "it responded with {status}, and redirects are not followed; set the URL to the final address"
        );
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
            body.extend_from_slice(&chunk);
            ensure!(body.len() <= MAX_RECORD_SIZE, "the response is larger than 16 MiB");
        }
        Ok((status, serde_json::from_slice(&body).unwrap_or_default()))
    }
}

/// Formats the host and the port, without credentials.
impl std::fmt::Display for Endpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.url.origin().ascii_serialization())
    }
}

/// Runs `future` on a thread of its own and waits for it, for a caller that cannot await.
pub fn run_blocking<T: Send>(future: impl Future<Output = Result<T>> + Send) -> Result<T> {
    let run =
        || tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(future);
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new()
            .spawn_scoped(scope, run)
            .context("cannot start a thread")?;
        thread.join().map_err(|_| anyhow!("the request has panicked"))?
    })
}
