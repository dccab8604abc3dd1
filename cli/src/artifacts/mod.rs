//! Moves artifacts, such as jars, from the user's machine to a topology's pods.
//!
//! Only pods can reach a topology's store. A worker's init container waits until its artifacts are there
//! ([`pod`]), and the user's command sends the missing ones through that container ([`upload`]). So the
//! same path serves a store pod and an object store, and later pods need only the store.

pub mod pod;
pub mod upload;

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use gale_topology::artifact;
use sha2::{Digest, Sha256};

/// Returns the SHA-256 of `content` in hexadecimal.
pub fn compute_digest(content: &[u8]) -> String {
    Sha256::digest(content).iter().map(|byte| format!("{byte:02x}")).collect()
}

fn verify_digest(digest: &str, content: &[u8]) -> Result<()> {
    let actual_digest = compute_digest(content);
    ensure!(
        actual_digest == digest,
        "the artifact {digest} is damaged: its SHA-256 is {actual_digest}"
    );
    Ok(())
}

/// Copies a file to the artifact directory, and returns its location for a spec.
pub fn import_file(path: &Path) -> Result<String> {
    let content = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let digest = compute_digest(&content);
    if !artifact::get_directory().join(&digest).is_file() {
        save_artifact(&digest, &content)?;
    }
    Ok(format!("{}{digest}", artifact::LOCATION_PREFIX))
}

/// Writes a file to the artifact directory, atomically.
fn save_artifact(digest: &str, content: &[u8]) -> Result<()> {
    let directory = artifact::get_directory();
    let write_file = || -> std::io::Result<()> {
        std::fs::create_dir_all(&directory)?;
        let mut file = tempfile::NamedTempFile::new_in(&directory)?;
        file.write_all(content)?;
        file.persist(directory.join(digest))?;
        Ok(())
    };
    write_file().with_context(|| format!("cannot write to {}", directory.display()))
}
