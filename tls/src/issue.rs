//! Generates and rotates a topology's keys.
//!
//! Each *generation* is one identity with its own authority, whose private key is discarded. A pod trusts
//! the previous, current and next generation, so two pods that are one rotation apart accept each other.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

/// The validity period of a certificate. It spans many rotations, so that a topology keeps running
/// while its operator is down.
pub const CERTIFICATE_LIFETIME: Duration = Duration::from_secs(2 * 365 * 86_400);

const PEM_FOOTER: &str = "-----END CERTIFICATE-----\n";

/// The keys and certificates of one topology, in PEM format.
#[derive(Clone, Debug, PartialEq)]
pub struct Keys {
    /// The current certificate and its private key.
    pub identity: String,
    /// The certificate and private key that the next rotation makes current.
    pub next_identity: String,
    /// The certificates of the trusted authorities, oldest first.
    pub authorities: String,
}

impl Keys {
    /// Generates the keys of a new topology.
    pub fn new() -> Result<Self> {
        let (next_identity, authorities) = issue_generation()?;
        Keys { identity: String::new(), next_identity, authorities }.rotate()
    }

    /// Makes the next generation current, and generates a new next one.
    pub fn rotate(self) -> Result<Self> {
        let (next_identity, authority) = issue_generation()?;
        let trusted: Vec<_> = self.authorities.split_inclusive(PEM_FOOTER).collect();
        let authorities = trusted[trusted.len().saturating_sub(2)..].concat() + &authority;
        Ok(Keys { identity: self.next_identity, next_identity, authorities })
    }

    /// Returns the PEM text for [`crate::Credentials::Fixed`].
    pub fn to_pem(&self) -> String {
        self.identity.clone() + &self.authorities
    }
}

/// Returns a new identity and the certificate of its authority.
fn issue_generation() -> Result<(String, String)> {
    let mut params = CertificateParams::new([crate::SERVER_NAME.to_string()])?;
    params.not_after = (SystemTime::now() + CERTIFICATE_LIFETIME).into();
    // The default curve, P-384, makes each handshake many times slower.
    let generate_key = || KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256);
    let key = generate_key()?;
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.distinguished_name.push(DnType::CommonName, "Gale topology");
    let authority = CertifiedIssuer::self_signed(authority, generate_key()?)?;
    Ok((params.signed_by(&key, &authority)?.pem() + &key.serialize_pem(), authority.pem()))
}
