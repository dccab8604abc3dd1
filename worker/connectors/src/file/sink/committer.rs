//! Publishes the batches of a `file` sink, and closes the files that earlier runs have left open.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, Error, Result};
use gale_checkpoint::store::ObjectStoreBackend;
use gale_spi::{PendingBatch, PendingBatchId, RejectedRow, SinkCommitter, async_trait};
use gale_topology::spec::FileStorage;
use reqwest::Url;

use super::OpenPaths;
use super::directory::DirectoryCommitter;
use super::journal::{Journal, JournalId, Position, delete_old_journals, list_unfinished_journals};
use super::merge::encode_part;
use super::schema::ColumnTypes;
use super::section::{is_line, split_segments};

/// Files are closed at this many parts, since merging them needs a buffer for each.
const MAX_PART_COUNT: usize = 8192;

#[derive(Default)]
pub(super) struct FileCommitter {
    /// The entry of `path` in `open_paths`. See [`resolve_stored_path`].
    pub stored_path: String,
    /// The `path` with its variables expanded.
    pub path: String,
    /// The start of each file's name.
    pub prefix: String,
    pub token: u64,
    pub task: usize,
    pub task_count: usize,
    pub keeps_files_open: bool,
    pub open_paths: OpenPaths,
    pub column_types: ColumnTypes,
    /// The client of an object store. A directory is opened for each batch, since its mount can change.
    pub cloud_store: Option<Arc<ObjectStoreBackend>>,
    pub journal: Option<Journal>,
    pub part_count: usize,
}

fn open_store(path: &str) -> Result<Arc<ObjectStoreBackend>> {
    Ok(Arc::new(match FileStorage::from_path(path).map_err(Error::msg)? {
        FileStorage::Local => ObjectStoreBackend::open_directory(path.as_ref())?,
        FileStorage::ObjectStore => ObjectStoreBackend::open_cloud(path)?,
    }))
}

/// Returns the expanded `path` in a form that depends on neither the environment nor the working
/// directory. Checkpoints store it, so it has no credentials.
pub(super) fn resolve_stored_path(path: &str, storage: FileStorage) -> Result<String> {
    if storage == FileStorage::Local {
        return Ok(std::path::absolute(Path::new(".").join(path))?.to_string_lossy().into());
    }
    let mut url = Url::parse(path).context("`path` is not a valid URL")?;
    // These fail only without a host, and then there are no credentials.
    let _ = url.set_password(None);
    // In an Azure URL, the user name is the container.
    if matches!(url.scheme(), "s3" | "s3a" | "gs") {
        let _ = url.set_username("");
    }
    url.set_query(None);
    url.set_fragment(None);
    Ok(url.into())
}

impl FileCommitter {
    fn get_local_directory(&self) -> Option<DirectoryCommitter> {
        (FileStorage::from_path(&self.path) == Ok(FileStorage::Local)).then(|| DirectoryCommitter {
            path: self.path.clone().into(),
            prefix: self.prefix.clone(),
            token: self.token,
        })
    }

    fn get_store(&mut self) -> Result<Arc<ObjectStoreBackend>> {
        let store = self.cloud_store.clone().map_or_else(|| open_store(&self.path), Ok)?;
        self.cloud_store = self.get_local_directory().is_none().then(|| store.clone());
        Ok(store)
    }

    fn describe_failure(&self) -> String {
        format!("cannot write to {}", self.path)
    }

    /// Closes the files in `store` of the earlier runs' tasks whose batches this task inherits.
    async fn close_inherited_files(&mut self, store: &ObjectStoreBackend) -> Result<()> {
        for (id, last) in list_unfinished_journals(store, &self.prefix).await? {
            if id.run < self.token && id.origin as usize % self.task_count == self.task {
                let mut journal = Journal::new(&self.prefix, id);
                journal.close_files(store, last, None, &mut self.column_types).await?;
            }
        }
        Ok(())
    }

    async fn recover_destination(&mut self) -> Result<()> {
        if let Some(directory) = self.get_local_directory() {
            directory.run_blocking(DirectoryCommitter::prepare_directory).await?;
        }
        let store = self.get_store()?;
        self.close_inherited_files(&store).await?;
        self.open_paths.lock().remove(&self.stored_path);
        Ok(())
    }

    async fn recover_previous_path(&mut self, path: &str) -> Result<()> {
        // Opening a directory would create it, and an unmounted one would then appear to have no files.
        if FileStorage::from_path(path) == Ok(FileStorage::Local) {
            std::fs::metadata(path)?;
        }
        self.close_inherited_files(&*open_store(path)?).await?;
        self.open_paths.lock().remove(path);
        Ok(())
    }

    async fn write_batch(&mut self, batch: &PendingBatch) -> Result<Vec<RejectedRow>> {
        // The rows select the protocol, so a batch that is published again finds its commit marker.
        if let Some(directory) = self.get_local_directory()
            && batch.rows.iter().all(is_line)
        {
            let batch = batch.clone();
            directory.run_blocking(move |directory| directory.write_batch(&batch)).await?;
            return Ok(Vec::new());
        }
        let mut segments = split_segments(&batch.rows);
        let rejected_rows = self.column_types.reject_mismatches(&mut segments).await?;
        let store = self.get_store()?;
        let PendingBatchId { run, sequence, origin } = batch.id;
        let id = JournalId { run, origin };
        let journal = self.journal.take().filter(|journal| journal.id == id);
        let journal =
            self.journal.insert(journal.unwrap_or_else(|| Journal::new(&self.prefix, id)));
        // A replayed dead letter bypasses the encoder, which would therefore never close its file.
        let may_stay_open = self.keeps_files_open
            && run == self.token
            && self.part_count < MAX_PART_COUNT
            && !segments.iter().flatten().any(|section| section.is_replayed);
        let segment_count = segments.len();
        for (index, sections) in segments.into_iter().enumerate() {
            let position = Position { sequence, segment: index as u32 };
            let part = encode_part(sections);
            if index + 1 < segment_count || !may_stay_open {
                journal.close_files(&store, position, part, &mut self.column_types).await?;
                self.open_paths.lock().remove(&self.stored_path);
                self.part_count = 0;
            } else if let Some(part) = part {
                self.open_paths.lock().insert(self.stored_path.clone());
                journal.append_part(&store, position, part).await?;
                self.part_count += 1;
            }
        }
        Ok(rejected_rows)
    }
}

#[async_trait]
impl SinkCommitter for FileCommitter {
    async fn connect(&mut self) -> Result<()> {
        self.recover_destination().await.with_context(|| self.describe_failure())?;
        let previous_paths = self.open_paths.lock().clone();
        for path in previous_paths {
            if let Err(error) = self.recover_previous_path(&path).await {
                tracing::warn!(
                    "cannot close the open files at the previous `path` {path}; the next run tries again: {error:#}"
                );
            }
        }
        Ok(())
    }

    async fn commit(
        &mut self,
        batch: &PendingBatch,
        _: &[PendingBatchId],
    ) -> Result<Vec<RejectedRow>> {
        self.write_batch(batch).await.with_context(|| self.describe_failure())
    }

    async fn prune_markers(&mut self) -> Result<()> {
        let directory = self.get_local_directory();
        if let Some(directory) = &directory {
            directory.run_blocking(DirectoryCommitter::delete_old_markers).await?;
        }
        let local_path = directory.map(|directory| directory.path);
        let store = self.get_store()?;
        delete_old_journals(&store, local_path.as_deref(), &self.prefix, self.token).await
    }
}
