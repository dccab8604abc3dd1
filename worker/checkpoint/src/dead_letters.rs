//! Dead letters that no bolt subscribes to, stored as plain JSON lines beside the checkpoints.
//!
//! A file's name contains its lineage and its number of lines, so that one listing gives the totals.

use anyhow::Result;
use gale_topology::status::DeadLetterStatus;

pub use crate::names::format_dead_letter_path;
use crate::names::{self, DEAD_LETTERS};
use crate::{Manifest, Store};

/// The reserved component name under which a manifest lists the dead letters that are not yet in a file.
pub const COMPONENT: &str = "$dead-letters";

/// The metadata of one file of dead letters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeadLetterFile {
    /// The file's path in the store.
    pub path: String,
    /// The token of the run that produced the dead letters.
    pub run: u64,
    /// The number of dead letters in the file.
    pub count: u64,
    /// The file's size in bytes.
    pub size: u64,
}

impl DeadLetterFile {
    /// Returns whether the file was written before the checkpoint `manifest`, so that no run that starts
    /// from there writes it again.
    pub fn is_settled(&self, manifest: &Manifest) -> bool {
        let id = names::parse_dead_letter_batch_id(&self.path);
        let state = manifest.components.get(COMPONENT);
        let mut pending = state.iter().flat_map(|state| &state.pending_batches);
        self.is_covered(manifest)
            && pending.all(|batch| Some([batch.run, batch.sequence, batch.origin.into()]) != id)
    }

    /// Returns whether a run that starts from `manifest` does not produce the file's dead letters again.
    pub(crate) fn is_covered(&self, manifest: &Manifest) -> bool {
        let Some([run, sequence, origin]) = names::parse_dead_letter_batch_id(&self.path) else {
            return false;
        };
        let batch = gale_spi::PendingBatchId { run, sequence, origin: origin as u32 };
        let state = manifest.components.get(COMPONENT);
        batch.is_format_1()
            || run < manifest.get_token()
            || (state.iter().flat_map(|state| &state.acknowledgements)).any(|last| {
                (last.run, last.origin) == (run, batch.origin) && sequence <= last.sequence
            })
    }
}

/// Returns the files of `lineage`, or of all lineages if it is `None`.
pub async fn list_files(store: &dyn Store, lineage: Option<&str>) -> Result<Vec<DeadLetterFile>> {
    let files = store.list(DEAD_LETTERS).await?.into_iter().filter_map(|entry| {
        let (_, run, count) = names::parse_dead_letter_path(&entry.path)
            .filter(|(actual, ..)| lineage.is_none_or(|expected| expected == *actual))?;
        Some(DeadLetterFile { run, count, size: entry.size, path: entry.path })
    });
    Ok(files.collect())
}

/// Returns the total count and size of the dead letters in `files`.
pub fn compute_totals(files: &[DeadLetterFile]) -> DeadLetterStatus {
    DeadLetterStatus {
        count: files.iter().map(|file| file.count).sum(),
        size: files.iter().map(|file| file.size).sum(),
        replayed: None,
    }
}

/// The text that starts the last key of a stored line, whose value is the data for a replay.
pub const REPLAY_KEY: &str = ",\"replay\":\"";

/// Splits a file into its dead letters. Each item is the user-visible JSON without its closing brace,
/// and the value of [`REPLAY_KEY`] if the line has one.
pub fn split_lines(content: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    content.lines().map(|line| {
        let unclosed = line.strip_suffix('}').unwrap_or(line);
        // Inside the tuple, such a key is followed by one more brace.
        let parts =
            unclosed.strip_suffix('"').and_then(|unclosed| unclosed.rsplit_once(REPLAY_KEY));
        parts
            .filter(|(_, replay)| !replay.contains('"'))
            .map_or((unclosed, None), |(visible, replay)| (visible, Some(replay)))
    })
}

/// Fails if one of `files` is gone, so that reading them may have missed dead letters.
pub async fn ensure_unchanged(store: &dyn Store, files: &[DeadLetterFile]) -> Result<()> {
    let current = list_files(store, None).await?;
    anyhow::ensure!(
        files
            .iter()
            .all(|file| current.binary_search_by(|other| other.path.cmp(&file.path)).is_ok()),
        "dead letters were compacted, replayed or purged meanwhile, so some may be missing; run the command again"
    );
    Ok(())
}

/// Returns the user-visible JSON of each dead letter in `file`, or nothing if the file has been deleted.
pub async fn read_file(store: &dyn Store, file: &DeadLetterFile) -> Result<Vec<String>> {
    let content = store.get(&file.path).await?.unwrap_or_default();
    Ok(split_lines(&String::from_utf8_lossy(&content))
        .map(|(visible, _)| format!("{visible}}}"))
        .collect())
}
