//! The hidden files from which one task of one run publishes its output exactly once.
//!
//! | Name in `.PREFIX.open/RUN-ORIGIN/` | Content |
//! |---|---|
//! | `POSITION.part` | committed rows of the open files |
//! | `START.ATTEMPT-INDEX.ready` | a complete file, with rows from after the position `START` |
//! | `START.record` | the position that those files end at, and the name that each of them gets |
//!
//! Several workers may use a journal at once, and each may pause or crash at any step. Any of them can
//! write ready files, but creating the record selects one attempt.
//!
//! # Invariants
//!
//! 1. Only the record with the highest start counts, and it is never deleted. So a record that a paused
//!    worker creates again after its deletion has no effect.
//! 2. A record's ready files are renamed before the next record is created. They are written only once, so
//!    each is published once, even if a reader has removed the result. In an object store a rename is a copy
//!    and a delete, so a crash between those repeats the copy, under the same name.
//! 3. A part is deleted only when a record covers it, and a covered part is never read.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::hash::{BuildHasher, RandomState};

use anyhow::{Context as _, Result};
use bytes::Bytes;
use futures::{TryStreamExt, stream};
use gale_checkpoint::Store;
use gale_checkpoint::store::{Entry, ObjectStoreBackend};
use gale_spi::MARKER_RETENTION;
use object_store::path::Path;
use object_store::{Error, ObjectStoreExt};

use super::merge::{MAX_CONCURRENT_REQUESTS, merge_parts};
use super::schema::ColumnTypes;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct JournalId {
    pub run: u64,
    pub origin: u32,
}

/// A segment of a batch. The default precedes all of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Position {
    pub sequence: u64,
    pub segment: u32,
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.sequence, self.segment)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum FileKind {
    Part,
    Ready,
    Record,
}

struct JournalFile {
    id: JournalId,
    position: Position,
    kind: FileKind,
    entry: Entry,
}

impl JournalFile {
    fn parse(entry: Entry) -> Option<Self> {
        let parse_pair = |text: &str| {
            let (first, second) = text.split_once('-')?;
            Some((first.parse().ok()?, second.parse().ok()?))
        };
        let (directory, name) = entry.path.split_once('/')?.1.split_once('/')?;
        let (run, origin) = parse_pair(directory)?;
        let (sequence, segment) = parse_pair(name.split_once('.')?.0)?;
        let kind = match name.rsplit_once('.')?.1 {
            "part" => FileKind::Part,
            "ready" => FileKind::Ready,
            "record" => FileKind::Record,
            _ => return None,
        };
        let id = JournalId { run, origin };
        Some(JournalFile { id, position: Position { sequence, segment }, kind, entry })
    }
}

/// The content of a record, as JSON: the end's sequence and segment, and each rename's source and target.
type Record = (u64, u32, Vec<(String, String)>);

fn format_root(prefix: &str) -> String {
    format!(".{prefix}.open")
}

/// Returns the files below `directory`, sorted by position.
async fn list_files(store: &ObjectStoreBackend, directory: &str) -> Result<Vec<JournalFile>> {
    let entries = store.list(directory).await?;
    let mut files: Vec<_> = entries.into_iter().filter_map(JournalFile::parse).collect();
    files.sort_by_key(|file| file.position);
    Ok(files)
}

/// Returns the journals that have more than records, each with the position of its last part.
pub(super) async fn list_unfinished_journals(
    store: &ObjectStoreBackend,
    prefix: &str,
) -> Result<BTreeMap<JournalId, Position>> {
    let mut journals = BTreeMap::new();
    for file in list_files(store, &format_root(prefix)).await? {
        match file.kind {
            FileKind::Part => _ = journals.insert(file.id, file.position),
            FileKind::Ready => _ = journals.entry(file.id).or_default(),
            FileKind::Record => {}
        }
    }
    Ok(journals)
}

/// Deletes the finished journals of the runs before `token` that have not changed for [`MARKER_RETENTION`].
pub(super) async fn delete_old_journals(
    store: &ObjectStoreBackend,
    local_path: Option<&std::path::Path>,
    prefix: &str,
    token: u64,
) -> Result<()> {
    let cutoff = gale_tuple::time::now() - MARKER_RETENTION.as_micros() as i64;
    let root = Path::parse(format_root(prefix))?;
    let mut journals = BTreeMap::<_, Vec<_>>::new();
    for object in store.get_objects().list(Some(&root)).try_collect::<Vec<_>>().await? {
        let is_old = object.last_modified.timestamp_micros() < cutoff;
        if let Some(file) = JournalFile::parse(Entry { path: object.location.into(), size: 0 }) {
            let is_expired = is_old && file.kind == FileKind::Record && file.id.run < token;
            journals.entry(file.id).or_default().push(is_expired.then_some(file.entry.path));
        }
    }
    for (id, paths) in journals {
        let Some(paths) = paths.into_iter().collect::<Option<Vec<_>>>() else { continue };
        delete_files(store, paths).await?;
        if let Some(path) = local_path {
            // This includes the temporary files of interrupted writes, which listings omit.
            let _ = std::fs::remove_dir_all(path.join(Journal::new(prefix, id).directory));
        }
    }
    Ok(())
}

async fn delete_files(store: &ObjectStoreBackend, paths: Vec<String>) -> Result<()> {
    stream::iter(paths.into_iter().map(Ok))
        .try_for_each_concurrent(MAX_CONCURRENT_REQUESTS, |path| async move {
            store.delete(&path).await
        })
        .await
}

pub(super) struct Journal {
    pub id: JournalId,
    prefix: String,
    directory: String,
    /// The start and the end of the latest record whose files are known to be renamed.
    published: Option<(Position, Position)>,
}

impl Journal {
    pub fn new(prefix: &str, id: JournalId) -> Self {
        let directory = format!("{}/{}-{}", format_root(prefix), id.run, id.origin);
        Journal { id, prefix: prefix.into(), directory, published: None }
    }

    pub async fn append_part(
        &self,
        store: &ObjectStoreBackend,
        position: Position,
        part: Bytes,
    ) -> Result<()> {
        store.create(&format!("{}/{position}.part", self.directory), part).await.map(drop)
    }

    /// Publishes all rows up to `end`. The parts before it must have been appended before this call, and
    /// its own is either appended or is `last_part`.
    pub async fn close_files(
        &mut self,
        store: &ObjectStoreBackend,
        end: Position,
        last_part: Option<Bytes>,
        column_types: &mut ColumnTypes,
    ) -> Result<()> {
        loop {
            let files = list_files(store, &self.directory).await?;
            let start = self.complete_latest_record(store, &files).await?;
            let is_needed = |file: &JournalFile| {
                file.kind == FileKind::Part
                    && file.position > start
                    && (file.position < end || (file.position == end && last_part.is_none()))
            };
            let parts: Vec<_> =
                files.into_iter().filter(is_needed).map(|file| file.entry).collect();
            if start >= end || (parts.is_empty() && last_part.is_none()) {
                return Ok(());
            }
            let attempt = RandomState::new().hash_one(0);
            let ready_prefix = format!("{}/{start}.{attempt:x}", self.directory);
            let JournalId { run, origin } = self.id;
            // The padding makes names sort in the order of their rows.
            let stem = format!(
                "{}-{run:010}-{:010}-{origin}-{:05}",
                self.prefix, end.sequence, end.segment
            );
            let objects = store.get_objects();
            let renames =
                merge_parts(objects, parts, last_part.clone(), &ready_prefix, &stem, column_types)
                    .await?;
            let record: Record = (end.sequence, end.segment, renames);
            let path = format!("{}/{start}.record", self.directory);
            store.create(&path, serde_json::to_vec(&record)?.into()).await?;
        }
    }

    /// Publishes the files of the latest record in `files`, and deletes what that makes obsolete. Returns
    /// the record's end.
    async fn complete_latest_record(
        &mut self,
        store: &ObjectStoreBackend,
        files: &[JournalFile],
    ) -> Result<Position> {
        let mut records: Vec<_> =
            files.iter().filter(|file| file.kind == FileKind::Record).collect();
        let Some(latest) = records.pop() else { return Ok(Position::default()) };
        let mut renamed = HashSet::new();
        let end = match self.published {
            Some((start, end)) if start == latest.position => end,
            _ => {
                let path = &latest.entry.path;
                let content =
                    store.get(path).await?.with_context(|| format!("{path} is missing"))?;
                let (sequence, segment, renames): Record =
                    serde_json::from_slice(&content).with_context(|| path.clone())?;
                renamed.extend(renames.iter().map(|(source, _)| source.clone()));
                rename_files(store, renames).await?;
                Position { sequence, segment }
            }
        };
        self.published = Some((latest.position, end));
        // The previous record stays, so that a listing that overlaps a new one still finds a recent one.
        let previous_start = records.pop().map(|record| record.position).unwrap_or_default();
        let is_obsolete = |file: &&JournalFile| match file.kind {
            FileKind::Part => file.position <= end,
            FileKind::Ready => {
                file.position <= latest.position && !renamed.contains(&file.entry.path)
            }
            FileKind::Record => file.position < previous_start,
        };
        let paths = files.iter().filter(is_obsolete).map(|file| file.entry.path.clone()).collect();
        delete_files(store, paths).await?;
        Ok(end)
    }
}

/// Skips each source that is gone, since another worker has renamed it.
async fn rename_files(store: &ObjectStoreBackend, renames: Vec<(String, String)>) -> Result<()> {
    stream::iter(renames.into_iter().map(Ok))
        .try_for_each_concurrent(MAX_CONCURRENT_REQUESTS, |(source, target)| async move {
            let source = Path::parse(source)?;
            match store.get_objects().rename(&source, &Path::parse(target)?).await {
                Ok(()) | Err(Error::NotFound { .. }) => anyhow::Ok(()),
                Err(error) => Err(error.into()),
            }
        })
        .await
}
