//! Keeps a layer in the checkpoint store for each local file, and rebuilds files from layers.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use gale_checkpoint::{DataFiles, LayerReader, LayerWriter, Segment};
use prost::Message;
use tokio::task::JoinSet;
use xxhash_rust::xxh3::Xxh3;

use crate::FileName;
use crate::file::{FORMAT_VERSION, FileSettings, FileWriter, SortedFile};
use crate::merge::NumberedFile;

/// The files that hold a task's state, oldest first.
#[derive(Clone, Default)]
pub struct FileSet(pub(crate) Vec<NumberedFile>);

impl FileSet {
    /// Returns the handles that keep the files on disk.
    pub fn list_names(&self) -> Vec<Arc<FileName>> {
        self.0.iter().map(|numbered| numbered.file.name().clone()).collect()
    }
}

struct StoredFile {
    local: NumberedFile,
    /// The layer's run, epoch and sequence, which order it among the others.
    layer_id: (u64, u64, u32),
    segments: Vec<Segment>,
}

/// The layers of a task whose state is on disk.
///
/// A checkpoint uploads only the files with its changes. The output of a merge is uploaded in the
/// background, and until then checkpoints go on referencing the layers of its inputs.
pub struct FileMirror {
    store: DataFiles,
    settings: FileSettings,
    /// Oldest first.
    stored: Vec<StoredFile>,
    merged_upload: JoinSet<Result<StoredFile>>,
}

impl FileMirror {
    /// Creates a mirror with no layers.
    pub fn new(store: DataFiles, settings: FileSettings) -> Self {
        FileMirror { store, settings, stored: Vec::new(), merged_upload: JoinSet::new() }
    }

    /// Opens or downloads the file of each of `layers`. The mirror must have no layers.
    pub async fn restore_files(&mut self, layers: &[Vec<Segment>]) -> Result<FileSet> {
        for (segments, number) in layers.iter().zip(0..) {
            let digest = compute_digest(&self.settings, segments);
            let file = match SortedFile::open(&self.settings.directory, digest) {
                Ok(file) => file,
                Err(_) => self.download_layer(segments).await?,
            };
            self.settings.directory.rename_file(file.name(), digest);
            self.stored.push(StoredFile {
                local: NumberedFile { numbers: number..number + 1, file: Arc::new(file) },
                layer_id: segments.first().map(Segment::get_layer_id).unwrap_or_default(),
                segments: segments.clone(),
            });
        }
        Ok(FileSet(self.stored.iter().map(|stored| stored.local.clone()).collect()))
    }

    async fn download_layer(&self, segments: &[Segment]) -> Result<SortedFile> {
        let mut reader = LayerReader::new(&self.store, segments);
        reader.advance().await?;
        let layer_size: u64 = segments.iter().map(|segment| segment.size).sum();
        let row_size = reader.next.as_ref().map_or(1, |(_, rows)| rows.size() / rows.len().max(1));
        let row_count = layer_size as usize / row_size.max(1);
        let mut writer =
            FileWriter::new(&self.settings, self.settings.layout.count_hashes(row_count))?;
        while let Some((_, rows)) = reader.next.take() {
            writer.write_unsorted_rows(rows.iter(), |_, _| {})?;
            if reader.has_large_remainder() {
                tokio::task::yield_now().await;
            }
            reader.advance().await?;
        }
        writer.finish()
    }

    /// Uploads the new ones of the `files` of the checkpoint `epoch`, and returns all of its segments.
    /// Merged files replace their inputs only if `is_merge_enabled`.
    pub async fn store_files(
        &mut self,
        epoch: u64,
        FileSet(files): FileSet,
        is_merge_enabled: bool,
    ) -> Result<Vec<Segment>> {
        if is_merge_enabled && let Some(merged) = self.merged_upload.try_join_next() {
            let merged = merged??;
            self.stored.splice(self.find_inputs(&merged.local.numbers), [merged]);
        }
        let next_number = self.stored.last().map_or(0, |last| last.local.numbers.end);
        let (old_files, new_files) =
            files.split_at(files.partition_point(|file| file.numbers.start < next_number));
        for (file, sequence) in new_files.iter().zip(0..) {
            let layer_id = (self.store.token, epoch, sequence);
            let upload = self.upload_file(file.clone(), format!("{epoch}s{sequence}"), layer_id);
            self.stored.push(upload.await?);
        }
        if is_merge_enabled && self.merged_upload.is_empty() {
            let mut merged = old_files.iter().map(|file| (file, self.find_inputs(&file.numbers)));
            if let Some((file, inputs)) = merged.find(|(_, inputs)| inputs.len() > 1) {
                let layer_id = self.stored[inputs.end - 1].layer_id;
                let upload = self.upload_file(file.clone(), format!("{epoch}m"), layer_id);
                self.merged_upload.spawn(upload);
            }
        }
        Ok(self.stored.iter().flat_map(|stored| stored.segments.clone()).collect())
    }

    /// Returns the indexes of the stored files whose numbers are within `numbers`.
    fn find_inputs(&self, numbers: &Range<u64>) -> Range<usize> {
        let find = |number| self.stored.partition_point(|file| file.local.numbers.start < number);
        find(numbers.start)..find(numbers.end)
    }

    fn upload_file(
        &self,
        local: NumberedFile,
        label: String,
        layer_id: (u64, u64, u32),
    ) -> impl Future<Output = Result<StoredFile>> + use<> {
        let (store, settings) = (self.store.clone(), self.settings.clone());
        async move {
            let (file, mut layer) = (&local.file, LayerWriter::new(&store, label, layer_id));
            let mut block = 0;
            while block < file.count_blocks() {
                let group = file.get_block_group(block);
                let is_other_group = |&block: &usize| file.get_block_group(block) != group;
                let end = (block..file.count_blocks()).find(is_other_group);
                let (end, mut rows) = (end.unwrap_or(file.count_blocks()), Vec::new());
                while block < end {
                    block = file.read_next_blocks(block..end, &mut rows)?;
                }
                layer.write_section(group, Bytes::from(rows).into()).await?;
            }
            let segments = layer.finish(0).await?;
            settings.directory.rename_file(file.name(), compute_digest(&settings, &segments));
            Ok(StoredFile { local, layer_id, segments })
        }
    }
}

/// Returns a hash of everything that a file's content depends on. Files in the store are write-once, and
/// their names have the token of their run.
fn compute_digest(settings: &FileSettings, segments: &[Segment]) -> u128 {
    let mut hasher = Xxh3::new();
    hasher.update(&FORMAT_VERSION.to_le_bytes());
    hasher.update(settings.layout.fingerprint.as_bytes());
    segments.iter().for_each(|segment| hasher.update(&segment.encode_length_delimited_to_vec()));
    hasher.digest128()
}
