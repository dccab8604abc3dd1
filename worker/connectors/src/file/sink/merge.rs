//! Merges the parts of a journal into files, within a fixed amount of memory.
//!
//! A part has one *entry* for each file, sorted by key: the lengths of the key and the body in 4 bytes each,
//! the key, and the body. A key has the values of a section's directory and layout. So one pass over all
//! parts yields the files one after another, however many there are.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use bytes::{Buf, Bytes};
use futures::{StreamExt, TryStreamExt, stream};
use gale_checkpoint::store::Entry;
use gale_formats::parquet::ParquetWriter;
use gale_tuple::{Batch, Tuple, Value, Writer};
use object_store::buffered::BufWriter;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use tokio::io::AsyncWriteExt;
use tokio::task::{JoinSet, spawn_blocking};

use super::schema::ColumnTypes;
use super::section::{Layout, Section};

pub(super) const MAX_CONCURRENT_REQUESTS: usize = 16;
/// The parts share this many bytes of buffers.
const TOTAL_READ_AHEAD: usize = 16 << 20;
const MAX_READ_AHEAD: usize = 256 << 10;
/// The size of a row group's rows before they are encoded.
const ROW_GROUP_SIZE: usize = 16 << 20;
/// The smallest part of a multipart upload that S3 accepts.
const UPLOAD_CHUNK_SIZE: usize = 5 << 20;
const MAX_CONCURRENT_UPLOADS: usize = 4;
const ENTRY_HEADER_SIZE: usize = 8;

/// Returns the part with the rows of `sections`, or `None` if they have none.
pub(super) fn encode_part(sections: Vec<Section>) -> Option<Bytes> {
    let encode_key = |section: Section| {
        let mut key = Vec::new();
        let mut writer = Writer::new(&mut key);
        writer.value(Value::Bytes(&section.directory));
        writer.value(Value::Bytes(&section.layout));
        (key, section.body)
    };
    let mut entries: Vec<_> =
        sections.into_iter().filter(|section| !section.body.is_empty()).map(encode_key).collect();
    entries.sort_by(|a, b| a.0.cmp(&b.0));
    let max_size = entries.iter().map(|(key, body)| ENTRY_HEADER_SIZE + key.len() + body.len());
    let mut part = Vec::with_capacity(max_size.sum());
    for group in entries.chunk_by(|a, b| a.0 == b.0) {
        let key = &group[0].0;
        for length in [key.len(), group.iter().map(|(_, body)| body.len()).sum()] {
            part.extend_from_slice(&(length as u32).to_le_bytes());
        }
        part.extend_from_slice(key);
        group.iter().for_each(|(_, body)| part.extend_from_slice(body));
    }
    (!part.is_empty()).then(|| part.into())
}

struct PartReader {
    objects: Arc<dyn ObjectStore>,
    path: Path,
    /// The bytes of the part that follow `buffer`.
    unfetched: Range<u64>,
    buffer: Bytes,
    read_ahead: usize,
    /// The size of the body whose key was read last.
    body_size: usize,
}

impl PartReader {
    async fn read_bytes(&mut self, length: usize) -> Result<Bytes> {
        if length <= self.buffer.len() {
            return Ok(self.buffer.split_to(length));
        }
        let missing = length - self.buffer.len();
        let Range { start, end } = self.unfetched;
        ensure!(start + missing as u64 <= end, "{} is truncated", self.path);
        // For a large body, fetching the buffered bytes again costs less than joining them to the rest.
        let is_large = length > 4 * MAX_READ_AHEAD;
        let range = match is_large {
            true => start - self.buffer.len() as u64..start + missing as u64,
            false => start..end.min(start + (missing + self.read_ahead) as u64),
        };
        let fetched = self.objects.get_range(&self.path, range.clone()).await?;
        ensure!(fetched.len() as u64 == range.end - range.start, "{} has changed", self.path);
        self.unfetched.start = range.end;
        if is_large {
            self.buffer = Bytes::new();
            return Ok(fetched);
        }
        let bytes = [&self.buffer[..], &fetched[..missing]].concat();
        // A slice would keep a large body in memory.
        self.buffer = Bytes::copy_from_slice(&fetched[missing..]);
        Ok(bytes.into())
    }

    async fn read_key(&mut self) -> Result<Option<Bytes>> {
        if self.buffer.is_empty() && self.unfetched.is_empty() {
            self.buffer = Bytes::new();
            return Ok(None);
        }
        let mut header = self.read_bytes(ENTRY_HEADER_SIZE).await?;
        let key_size = header.get_u32_le() as usize;
        self.body_size = header.get_u32_le() as usize;
        self.read_bytes(key_size).await.map(Some)
    }
}

struct OutputFile {
    upload: BufWriter,
    parquet: Option<ParquetWriter>,
    /// A part adds at most one body, so their slices keep at most [`TOTAL_READ_AHEAD`] other bytes in memory.
    row_group: Vec<Batch>,
    row_group_size: usize,
}

impl OutputFile {
    async fn create(
        objects: &Arc<dyn ObjectStore>,
        path: &str,
        layout: Layout,
        column_types: &mut ColumnTypes,
    ) -> Result<Self> {
        let mut upload =
            BufWriter::with_capacity(objects.clone(), Path::parse(path)?, UPLOAD_CHUNK_SIZE)
                .with_max_concurrency(2);
        let mut parquet = None;
        match layout {
            Layout::Json => {}
            Layout::Csv { header } => upload.put(header.into()).await?,
            Layout::Parquet { names, declared_types } => {
                let columns = column_types.resolve_columns(&names, &declared_types).await?;
                parquet = Some(ParquetWriter::new(columns)?);
            }
        }
        Ok(OutputFile { upload, parquet, row_group: Vec::new(), row_group_size: 0 })
    }

    async fn append_body(&mut self, body: Bytes) -> Result<()> {
        if self.parquet.is_none() {
            // This copies, since a slice of a part's buffer would keep all of that in memory.
            return Ok(self.upload.write_all(&body).await?);
        }
        if self.row_group_size + body.len() > ROW_GROUP_SIZE {
            self.write_row_group().await?;
        }
        self.row_group_size += body.len();
        self.row_group.push(body.into());
        Ok(())
    }

    async fn write_row_group(&mut self) -> Result<()> {
        let Some(mut writer) = self.parquet.take_if(|_| !self.row_group.is_empty()) else {
            return Ok(());
        };
        let batches = std::mem::take(&mut self.row_group);
        self.row_group_size = 0;
        let (encoded, writer) =
            spawn_blocking(move || (writer.encode_row_group(&batches), writer)).await?;
        self.parquet = Some(writer);
        Ok(self.upload.put(encoded?.into()).await?)
    }

    /// Returns the upload, which has all bytes and must still be completed.
    async fn finish(mut self) -> Result<BufWriter> {
        self.write_row_group().await?;
        if let Some(writer) = self.parquet {
            self.upload.put(writer.finish()?.into()).await?;
        }
        Ok(self.upload)
    }
}

/// Writes the rows of `parts`, and then of `last_part`, to files whose paths start with `ready_prefix`.
/// Returns each file's path, with the path at which to publish it: its directory, `stem` and an extension.
pub(super) async fn merge_parts(
    objects: &Arc<dyn ObjectStore>,
    parts: Vec<Entry>,
    last_part: Option<Bytes>,
    ready_prefix: &str,
    stem: &str,
    column_types: &mut ColumnTypes,
) -> Result<Vec<(String, String)>> {
    let read_ahead = (TOTAL_READ_AHEAD / parts.len().max(1)).min(MAX_READ_AHEAD);
    let create_reader = |path, size, buffer| {
        let objects = objects.clone();
        PartReader { objects, path, unfetched: 0..size, buffer, read_ahead, body_size: 0 }
    };
    let mut unopened = Vec::new();
    for part in parts {
        unopened.push(create_reader(Path::parse(part.path)?, part.size, Bytes::new()));
    }
    unopened.extend(last_part.map(|part| create_reader(Path::default(), 0, part)));
    let openings = stream::iter(unopened)
        .map(|mut reader| async move { anyhow::Ok((reader.read_key().await?, reader)) });
    let (keys, mut readers): (Vec<_>, Vec<_>) =
        openings.buffered(MAX_CONCURRENT_REQUESTS).try_collect().await?;
    // Equal keys are taken in the order of their parts.
    let mut heap: BinaryHeap<_> = keys
        .into_iter()
        .zip(0_usize..)
        .filter_map(|(key, index)| Some(Reverse((key?, index))))
        .collect();

    let mut renames = Vec::<(String, String)>::new();
    let mut uploads = JoinSet::new();
    while let Some(Reverse((key, _))) = heap.peek().cloned() {
        let [directory, layout] =
            [0, 1].map(|slot| Tuple::new(&key).get(slot).as_bytes().unwrap_or_default());
        let layout = Layout::decode(layout)?;
        let ready_path = format!("{ready_prefix}-{}.ready", renames.len());
        let mut name = format!("{}{stem}", str::from_utf8(directory).context("a part is corrupt")?);
        // Inputs with different fields have separate files in one directory.
        if renames.last().is_some_and(|(_, previous)| previous.starts_with(&name)) {
            name += &format!("_{}", renames.len());
        }
        name += &format!(".{}", layout.get_extension());
        let mut file = OutputFile::create(objects, &ready_path, layout, column_types).await?;
        while heap.peek().is_some_and(|Reverse((next, _))| *next == key)
            && let Some(Reverse((_, index))) = heap.pop()
        {
            let reader = &mut readers[index];
            let body_size = reader.body_size;
            file.append_body(reader.read_bytes(body_size).await?).await?;
            heap.extend(reader.read_key().await?.map(|key| Reverse((key, index))));
        }
        let mut upload = file.finish().await?;
        uploads.spawn(async move { upload.shutdown().await });
        if uploads.len() >= MAX_CONCURRENT_UPLOADS
            && let Some(result) = uploads.join_next().await
        {
            result??;
        }
        renames.push((ready_path, name));
    }
    while let Some(result) = uploads.join_next().await {
        result??;
    }
    Ok(renames)
}
