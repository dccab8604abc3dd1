//! A server's address and credentials, and the timeouts of a connection to it.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use gale_tls::CaFile;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, LoadBalanceHosts};

use super::errors::is_certificate_error;
use super::url::{CA_PARAMETER, parse_url};

/// The timeout for each address, unless the URL has `connect_timeout`.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// A connection is closed when the server has acknowledged nothing for this long.
const TCP_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Server {
    pub config: Config,
    /// The file of the server's private CA.
    ca_path: Option<PathBuf>,
    /// Whether the last connection attempt timed out.
    has_timed_out: bool,
}

impl std::fmt::Display for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let host = match self.config.get_hosts().first() {
            Some(Host::Tcp(host)) => host.as_str(),
            Some(Host::Unix(_)) | None => "its Unix socket",
        };
        write!(f, "PostgreSQL at {host}:{}", self.config.get_ports().first().unwrap_or(&5432))
    }
}

impl Server {
    pub fn new(url: &str) -> Result<Self> {
        let (mut config, ca_path) = parse_url(&crate::expand_url(url)?)?;
        if let Some(path) = &ca_path {
            CaFile::read(CA_PARAMETER, path)?;
        }
        config
            .application_name("gale")
            .tcp_user_timeout(TCP_TIMEOUT)
            .keepalives_idle(TCP_TIMEOUT / 2)
            .keepalives_interval(TCP_TIMEOUT / 10);
        Ok(Server { config, ca_path, has_timed_out: false })
    }

    /// Calls `open` with the configuration and the file of the private CA, under a timeout.
    pub async fn connect<T, F: Future<Output = Result<T>>>(
        &mut self,
        open: impl FnOnce(Config, Option<PathBuf>) -> F,
    ) -> Result<T> {
        // The client's own timeout moves on to the next address, but does not cover the handshake.
        let mut config = self.config.clone();
        let address_timeout = config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT);
        config.connect_timeout(address_timeout);
        let total_timeout = address_timeout.saturating_mul(config.get_hosts().len() as u32 + 1);
        // The kernel of a frozen server still accepts connections, so in a fixed order no later host is tried.
        if self.has_timed_out {
            config.load_balance_hosts(LoadBalanceHosts::Random);
        }
        let connected =
            tokio::time::timeout(total_timeout, open(config, self.ca_path.clone())).await;
        self.has_timed_out = connected.is_err();
        let connected = connected
            .with_context(|| format!("the connection timed out after {total_timeout:?}"))?;
        connected.map_err(|error| match error {
            error if is_certificate_error(&error) => anyhow!(
                "{error:#}; add ?{CA_PARAMETER}=FILE with the certificate of its CA to the URL, or ?sslmode=disable"
            ),
            error => error,
        })
    }
}
