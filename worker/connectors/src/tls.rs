//! The TLS settings of a client of an external server.

use std::path::Path;

use anyhow::Result;
use gale_tls::CaFile;
use rustls::{ClientConfig, RootCertStore};

/// Trusts only the authorities in `ca_path`, which the user has given as `setting`, or else those of
/// the system.
pub(crate) fn create_client_config(setting: &str, ca_path: Option<&Path>) -> Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    if let Some(path) = ca_path {
        roots = CaFile::read(setting, path)?.roots;
    } else {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    }
    Ok(ClientConfig::builder_with_provider(gale_tls::create_crypto_provider().into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth())
}
