//! Savepoints: complete copies of a store's newest checkpoint, in the layout of a store.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};

use crate::file::{self, UnreadableFile};
use crate::manifests::encode_manifest;
use crate::names::{self, DATA, DEAD_LETTERS, MANIFESTS, REGISTERS};
use crate::store::{self, write_once};
use crate::{Manifest, State, Store, dead_letters, read_newest_checkpoint};

/// An interrupted copy delays the deletion of files for at most this long.
const PIN_LIFETIME: Duration = Duration::from_secs(120);
const CONCURRENT_COPIES: usize = 4;
const MAX_ATTEMPTS: usize = 20;

/// Copies the newest checkpoint of `source` to the empty `destination`, also while a topology runs on
/// `source`. The manifest is written last, so an incomplete copy is never mistaken for a savepoint.
pub async fn write_savepoint(source: &dyn Store, destination: &dyn Store) -> Result<Manifest> {
    ensure_empty(destination).await?;
    run_pinned(source, copy_newest(source, destination)).await
}

/// Fails if `destination` has any of Gale's manifests, data files or dead letters.
pub async fn ensure_empty(destination: &dyn Store) -> Result<()> {
    for directory in [MANIFESTS, DATA, DEAD_LETTERS] {
        let is_empty = destination
            .list(directory)
            .await?
            .iter()
            .all(|entry| !names::is_gale_file(&entry.path));
        ensure!(
            is_empty,
            "the destination has Gale's files in `{directory}` already; choose an empty one"
        );
    }
    Ok(())
}

/// Runs `read` while a pin keeps the topology on `store` from deleting any checkpoint file that it can find.
pub async fn run_pinned<T>(store: &dyn Store, read: impl Future<Output = Result<T>>) -> Result<T> {
    // Without write permission, `read` can still succeed, and fails if it misses a file.
    let Ok(mut pin) = create_pin(store).await else { return read.await };
    let renew_pin = async {
        loop {
            tokio::time::sleep(PIN_LIFETIME / 4).await;
            let renewed = create_pin(store).await?;
            store.delete(&std::mem::replace(&mut pin, renewed)).await?;
        }
    };
    let result = tokio::select! {
        biased;
        result = read => result,
        error = renew_pin => error,
    };
    store.delete(&pin).await?;
    result
}

async fn create_pin(store: &dyn Store) -> Result<String> {
    loop {
        let expiry = gale_tuple::time::now() as u64 + PIN_LIFETIME.as_micros() as u64;
        let path = names::format_pin(expiry);
        if store.create(&path, Default::default()).await? {
            return Ok(path);
        }
    }
}

/// A pin does not protect dead letters, which a user may purge or replay meanwhile. Files never change, so
/// another attempt copies only those that are new.
async fn copy_newest(source: &dyn Store, destination: &dyn Store) -> Result<Manifest> {
    let mut copied = BTreeSet::new();
    let mut missing = None;
    for _ in 0..MAX_ATTEMPTS {
        let manifest =
            read_newest_checkpoint(source).await?.context("the store has no checkpoint")?;
        let Some(paths) = list_files(source, &manifest).await? else { continue };
        let uncopied: Vec<_> = paths.difference(&copied).cloned().collect();
        let copies = stream::iter(uncopied).map(|path| async move {
            let Some(content) = source.get(&path).await? else { return Ok(Err(path)) };
            if names::parse_data_token(&path).is_some() {
                file::verify_frame(&path, content.clone())?;
            }
            write_once(destination, &path, content).await.map(|()| Ok(path))
        });
        for result in copies.buffer_unordered(CONCURRENT_COPIES).try_collect::<Vec<_>>().await? {
            match result {
                Ok(path) => drop(copied.insert(path)),
                Err(path) => missing = Some(path),
            }
        }
        if paths.is_subset(&copied) {
            for path in copied.difference(&paths) {
                destination.delete(path).await?;
            }
            let path = names::format_manifest(manifest.number);
            write_once(destination, &path, encode_manifest(&manifest)?).await?;
            return Ok(manifest);
        }
    }
    let path = missing.context("dead letters are being replayed; try again when that is done")?;
    Err(UnreadableFile::new(&path, "is missing").into())
}

/// Returns all files of `manifest`, or `None` if a replay may have deleted some of its dead letters.
async fn list_files(store: &dyn Store, manifest: &Manifest) -> Result<Option<BTreeSet<String>>> {
    let get_dead_letter_state = |manifest: &Manifest| {
        manifest.components.get(dead_letters::COMPONENT).cloned().unwrap_or_default()
    };
    let state = get_dead_letter_state(manifest);
    let mut dead_letter_files = dead_letters::list_files(store, Some(&manifest.lineage)).await?;
    // A later checkpoint's dead letters are excluded, since a restored topology produces them again.
    dead_letter_files.retain(|file| file.is_covered(manifest));
    let dead_letter_paths = dead_letter_files.into_iter().map(|file| file.path);
    let data = manifest.list_files().into_keys().map(String::from);
    let paths = data
        .chain(dead_letter_paths)
        .chain(list_registers(store, &manifest.lineage).await?)
        .collect();
    let current = read_newest_checkpoint(store).await?.unwrap_or_default();
    Ok((get_dead_letter_state(&current).items == state.items).then_some(paths))
}

async fn list_registers(store: &dyn Store, lineage: &str) -> Result<Vec<String>> {
    let paths = store.list(REGISTERS).await?.into_iter().map(|entry| entry.path);
    Ok(paths.filter(|path| names::parse_register_lineage(path) == Some(lineage)).collect())
}

/// A savepoint that a topology is to start from. It is only read.
pub(crate) struct Savepoint {
    store: Arc<dyn Store>,
    pub manifest: Manifest,
}

impl Savepoint {
    pub async fn open(url: &str) -> Result<Self> {
        let store = store::open_existing(&gale_spi::expand_variables(url, |value| value)?)?;
        let manifest = read_newest_checkpoint(&*store)
            .await?
            .with_context(|| format!("there is no savepoint at {url}"))?;
        let stored: BTreeSet<_> =
            store.list(DATA).await?.into_iter().map(|entry| entry.path).collect();
        if let Some(missing) =
            manifest.list_files().into_keys().find(|file| !stored.contains(*file))
        {
            return Err(UnreadableFile::new(missing, "is missing").into());
        }
        Ok(Savepoint { store, manifest })
    }

    /// Copies the files of `components` into `store`, and renames them in `components` as files of the
    /// run `token`. A run that is being replaced may still delete files under their old names.
    pub async fn import(
        &self,
        store: &dyn Store,
        token: u64,
        components: &mut BTreeMap<String, State>,
    ) -> Result<()> {
        let mut new_names = BTreeMap::new();
        for State { segments, pending_batches, .. } in components.values_mut() {
            let segment_files = segments.iter_mut().map(|segment| &mut segment.file);
            let batch_files = pending_batches.iter_mut().map(|batch| &mut batch.file);
            for file in segment_files.chain(batch_files).filter(|file| !file.is_empty()) {
                // No task has the id 0.
                let new_name = format!("{DATA}/{token}.0.0-{}", new_names.len());
                *file = new_names.entry(file.clone()).or_insert(new_name).clone();
            }
        }
        let copies = stream::iter(new_names).map(|(old_name, new_name)| async move {
            let content = self.read_file(&old_name).await?;
            file::verify_frame(&old_name, content.clone())?;
            write_once(store, &new_name, content).await
        });
        copies.buffer_unordered(CONCURRENT_COPIES).try_collect::<()>().await?;
        for path in list_registers(&*self.store, &self.manifest.lineage).await? {
            store.create(&path, self.read_file(&path).await?).await?;
        }
        self.import_dead_letters(store, token).await
    }

    async fn import_dead_letters(&self, store: &dyn Store, token: u64) -> Result<()> {
        let lineage = &self.manifest.lineage;
        let mut uncopied: BTreeSet<_> = dead_letters::list_files(&*self.store, Some(lineage))
            .await?
            .into_iter()
            .map(|file| file.path)
            .collect();
        for file in dead_letters::list_files(store, Some(lineage)).await? {
            // A dead letter from after the savepoint is produced again, and a replay must not find both.
            // It is moved to another lineage, from which it can still be exported.
            if !uncopied.remove(&file.path)
                && let Some(content) = store.get(&file.path).await?
            {
                let archived = file.path.replacen(lineage, &format!("{token:016x}"), 1);
                write_once(store, &archived, content).await?;
                store.delete(&file.path).await?;
            }
        }
        for path in uncopied {
            write_once(store, &path, self.read_file(&path).await?).await?;
        }
        Ok(())
    }

    async fn read_file(&self, path: &str) -> Result<bytes::Bytes> {
        Ok(self.store.get(path).await?.ok_or_else(|| UnreadableFile::new(path, "is missing"))?)
    }
}
