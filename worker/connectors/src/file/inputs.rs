//! Finds the files of a finite `file` spout, and the saved items of each.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, Error, Result, ensure};
use gale_formats::{AvroFileReader, ByteSource, ContainerReader, parquet::ParquetReader};
use gale_spi::{FileTimes, TaskContext};
use gale_topology::spec::{self, Decode, FileStorage, Format};
use gale_tuple::Tuple;
use xxhash_rust::xxh3::xxh3_64;

use super::content::{Content, ReopeningReader, get_created, get_modified};
use super::identity::FileIdentity;
use super::objects::find_objects;
use super::resume::{MissingFiles, take_previous_name};

const START_OVER: &str = "restore it, or start over (`--fresh`, or a new `stateVersion`)";

type SavedItems<'a> = BTreeMap<&'a str, Vec<Tuple<'a>>>;

pub(super) enum Location {
    Local(PathBuf),
    Object(Arc<dyn ByteSource>),
}

/// A file as it was when the spout first found it.
pub(super) struct FoundFile {
    pub location: Location,
    /// The canonical path or the URL, under which the position is saved.
    pub name: String,
    /// The path as the spout's `path` spells it.
    pub display_name: String,
    pub identity: FileIdentity,
    pub times: FileTimes,
}

pub(super) fn is_container(decode: &Decode) -> bool {
    matches!(decode.format, Format::Avro | Format::Parquet)
}

/// Returns the files that `settings` match, in order, each with its saved items.
pub(super) fn find_inputs<'a>(
    context: TaskContext<'a>,
    settings: &spec::FileSpout,
    decode: &Decode,
) -> Result<Vec<(FoundFile, Vec<Tuple<'a>>)>> {
    let mut saved = SavedItems::new();
    for item in context.items() {
        saved.entry(item.get(0).as_str().unwrap_or_default()).or_default().push(item);
    }
    let path = crate::expand_setting(&settings.path)?;
    let mut inputs = match FileStorage::from_path(&path).map_err(Error::msg)? {
        FileStorage::Local => find_local_inputs(&path, &saved)?,
        FileStorage::ObjectStore => find_object_inputs(context, &path, &saved)?,
    };
    if is_container(decode) {
        // Hadoop and Spark put `_SUCCESS`, `_metadata` and `_temporary/` beside their output.
        let is_auxiliary =
            |name: &str| name.starts_with('_') && !name.contains('=') && !path.contains(name);
        let is_data = |file: &FoundFile| {
            file.identity.size > 0 && !file.display_name.split('/').any(is_auxiliary)
        };
        inputs.retain(|(file, _)| is_data(file));
    }
    Ok(inputs)
}

/// Returns the canonical path. In a ConfigMap's volume that has a directory whose name differs in each
/// pod, so the link `..data` to that directory is kept.
fn resolve_path(path: &Path) -> std::io::Result<PathBuf> {
    let mut resolved = PathBuf::new();
    for name in &path.canonicalize()? {
        let is_linked = name.as_encoded_bytes().starts_with(b"..")
            && resolved.join("..data").read_link().is_ok_and(|target| target == name);
        resolved.push(if is_linked { "..data".as_ref() } else { name });
    }
    Ok(resolved)
}

fn find_local_inputs<'a>(
    pattern: &str,
    saved: &SavedItems<'a>,
) -> Result<Vec<(FoundFile, Vec<Tuple<'a>>)>> {
    // A file has one name, however the path is spelled and whichever link leads to it.
    let mut paths = Vec::new();
    let mut names = BTreeSet::new();
    for path in super::find_files(pattern)? {
        let display_name = path.display().to_string();
        let path = resolve_path(&path).with_context(|| display_name.clone())?;
        if names.insert(path.to_string_lossy().into_owned()) {
            paths.push((path, display_name));
        }
    }
    let mut unmatched: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for &name in saved.keys().filter(|name| !names.contains(**name)) {
        unmatched.entry(Path::new(name).file_name().unwrap_or_default()).or_default().push(name);
    }
    let mut saved_names = Vec::new();
    for (path, _) in &paths {
        let candidates = unmatched.get_mut(path.file_name().unwrap_or_default());
        saved_names.push(match (saved.get_key_value(&*path.to_string_lossy()), candidates) {
            (Some((&name, _)), _) => Some(name),
            (None, Some(candidates)) => take_previous_name(path, candidates, saved)?,
            (None, None) => None,
        });
    }
    let mut missing = MissingFiles::new(unmatched.into_values().flatten(), saved);
    let mut inputs = Vec::new();
    for ((path, display_name), saved_name) in paths.iter().zip(saved_names) {
        let saved_name = match saved_name {
            None => missing.take_renamed(path, saved)?,
            name => name,
        };
        let items = saved_name.map(|name| saved[name].clone()).unwrap_or_default();
        let file = FoundFile::from_path(path, display_name, &items);
        inputs.push((file.with_context(|| display_name.clone())?, items));
    }
    missing.check_all_finished(saved)?;
    Ok(inputs)
}

fn find_object_inputs<'a>(
    context: TaskContext<'a>,
    url: &str,
    saved: &SavedItems<'a>,
) -> Result<Vec<(FoundFile, Vec<Tuple<'a>>)>> {
    let mut unmatched = saved.clone();
    let mut inputs = Vec::new();
    for object in find_objects(url, context.health, &context.component().name)? {
        let metadata = &object.metadata;
        // A listing and a response header may differ in the quotes.
        let e_tag = metadata.e_tag.as_deref().unwrap_or_default().trim_matches('"');
        let file = FoundFile {
            name: object.url.clone(),
            display_name: object.url.clone(),
            identity: FileIdentity {
                size: metadata.size,
                head_hash: xxh3_64(e_tag.as_bytes()),
                details: None,
            },
            times: FileTimes { created: None, modified: metadata.last_modified.timestamp_micros() },
            location: Location::Object(Arc::new(object)),
        };
        let items = unmatched.remove(file.name.as_str()).unwrap_or_default();
        ensure!(
            FileIdentity::read(&items).is_none_or(|previous| previous == file.identity),
            "{} was replaced since the checkpoint; {START_OVER}",
            file.name
        );
        inputs.push((file, items));
    }
    MissingFiles::new(unmatched.into_keys(), saved).check_all_finished(saved)?;
    Ok(inputs)
}

impl FoundFile {
    fn from_path(path: &Path, display_name: &str, saved: &[Tuple<'_>]) -> Result<Self> {
        let metadata = path.metadata()?;
        let previous = FileIdentity::read(saved);
        // Bytes appended since the checkpoint may continue an emitted line, so they are not read.
        let size = previous.map_or(metadata.len(), |previous| previous.size.min(metadata.len()));
        let identity = FileIdentity::compute(path, size)?;
        ensure!(
            previous.is_none_or(|previous| previous.has_same_hashes(&identity)),
            "the file has shrunk or has different first bytes or last bytes since the checkpoint; {START_OVER}"
        );
        Ok(FoundFile {
            location: Location::Local(path.into()),
            name: path.to_string_lossy().into_owned(),
            display_name: display_name.into(),
            identity,
            times: FileTimes {
                created: get_created(&metadata),
                modified: get_modified(&metadata) / 1000,
            },
        })
    }

    pub fn open_content(&self, decode: &Decode) -> Result<Content> {
        Ok(match &self.location {
            Location::Local(path) => Content::open_complete(path, self.identity.size, decode)?,
            Location::Object(object) => Content::open_object(object.clone(), decode)?,
        })
    }

    pub fn open_container(&self, decode: &Decode) -> Result<Box<dyn ContainerReader>> {
        let source: Arc<dyn ByteSource> = match &self.location {
            Location::Local(path) => Arc::new(ReopeningReader::new(path, self.identity.size)?),
            Location::Object(object) => object.clone(),
        };
        Ok(match decode.format {
            Format::Avro => Box::new(AvroFileReader::new(source, decode)?),
            _ => Box::new(ParquetReader::new(source, decode)?),
        })
    }
}
