//! Reads and deletes the numbered manifests. [`crate::ManifestLog`] adds them.

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures::future::try_join_all;
use prost::Message;

use crate::file::{self, UnreadableFile};
use crate::names::{self, DATA, DEAD_LETTERS, MANIFESTS, REGISTERS};
use crate::{Manifest, Store};

/// Each delete is a request to an object store, and the purge of a deleted topology times out after a minute.
const MAX_CONCURRENT_DELETES: usize = 64;

/// One listing of the manifest directory.
pub(crate) struct Listing {
    pub numbers: Vec<u64>,
    /// Whether a savepoint is being copied, in which case no file may be deleted.
    pub is_pinned: bool,
    /// The pins of savepoints that were interrupted.
    pub expired_pins: Vec<String>,
}

impl Listing {
    pub async fn read(store: &dyn Store) -> Result<Self> {
        let entries = store.list(MANIFESTS).await?;
        let now = gale_tuple::time::now() as u64;
        let expiries = || entries.iter().filter_map(|entry| names::parse_pin_expiry(&entry.path));
        Ok(Listing {
            numbers: entries
                .iter()
                .filter_map(|entry| names::parse_manifest_number(&entry.path))
                .collect(),
            is_pinned: expiries().any(|expiry| expiry > now),
            expired_pins: expiries()
                .filter(|&expiry| expiry <= now)
                .map(names::format_pin)
                .collect(),
        })
    }

    pub fn get_newest_number(&self) -> Option<u64> {
        self.numbers.iter().copied().max()
    }
}

pub(crate) fn encode_manifest(manifest: &Manifest) -> Result<Bytes> {
    let mut content = file::create_buffer(manifest.encoded_len());
    manifest.encode(&mut content)?;
    Ok(file::append_checksum(content))
}

/// Returns the manifest with the highest number, which may be a tombstone.
pub(crate) async fn read_last(store: &dyn Store) -> Result<Option<Manifest>> {
    loop {
        let Some(number) = Listing::read(store).await?.get_newest_number() else {
            let data = store.list(DATA).await?;
            let Some(orphan) =
                data.iter().find(|entry| names::parse_data_token(&entry.path).is_some())
            else {
                return Ok(None);
            };
            // A run may have claimed the store between the two listings.
            ensure!(
                !Listing::read(store).await?.numbers.is_empty(),
                "the store has data files such as {} but no manifests, as after an incomplete copy; restore `{MANIFESTS}`, or delete `{DATA}` to start with empty state",
                orphan.path
            );
            continue;
        };
        let path = names::format_manifest(number);
        // The manifest has been deleted if a running topology has since committed several more.
        if let Some(content) = store.get(&path).await? {
            let manifest = Manifest::decode(file::verify_frame(&path, content)?);
            return Ok(Some(
                manifest.map_err(|error| UnreadableFile::new(&path, error.to_string()))?,
            ));
        }
    }
}

/// Returns the newest checkpoint. Fails if it is unreadable, since an older one would repeat output.
pub async fn read_newest_checkpoint(store: &dyn Store) -> Result<Option<Manifest>> {
    Ok(read_last(store).await?.filter(|manifest| !manifest.lineage.is_empty()))
}

/// Deletes all checkpoints. No run may be active.
pub async fn delete_checkpoints(store: &dyn Store) -> Result<()> {
    delete_state(store, &[DATA, REGISTERS]).await
}

/// Deletes all checkpoints, dead letters and artifacts. No run may be active.
pub async fn purge_store(store: &dyn Store) -> Result<()> {
    delete_state(store, &[DATA, REGISTERS, DEAD_LETTERS]).await?;
    crate::artifacts::delete_artifacts(store, &[]).await
}

/// A tombstone is written first and deleted last, so an interruption leaves a store that is empty to
/// the next run, and not one that is corrupt or has an older checkpoint.
async fn delete_state(store: &dyn Store, directories: &[&str]) -> Result<()> {
    if let Some(last) = Listing::read(store).await?.get_newest_number() {
        let tombstone = Manifest { number: last + 1, ..Manifest::default() };
        store
            .create(&names::format_manifest(tombstone.number), encode_manifest(&tombstone)?)
            .await?;
    }
    for directory in directories {
        delete_directory(store, directory, MAX_CONCURRENT_DELETES).await?;
    }
    delete_directory(store, MANIFESTS, 1).await
}

async fn delete_directory(store: &dyn Store, directory: &str, concurrency: usize) -> Result<()> {
    let mut entries = store.list(directory).await?;
    entries.retain(|entry| names::is_gale_file(&entry.path));
    for chunk in entries.chunks(concurrency) {
        try_join_all(chunk.iter().map(|entry| store.delete(&entry.path))).await?;
    }
    Ok(())
}
