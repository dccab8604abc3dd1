//! Matches the saved positions of a finite `file` spout with the files that exist now.
//!
//! Each saved item has a file's name, its [`FileIdentity`] in two values, and one task's positions.
//! That of an Avro or Parquet file ends with its number of row groups.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use gale_operators::{BlockAssignment, BlockPosition};
use gale_tuple::{Tuple, Value};

use super::identity::FileIdentity;

/// The position of a file that a single task has finished. A sequential file's length is not known.
pub(super) const FINISHED: u64 = 1 << 62;

/// Each row group of an Avro or Parquet file has this many offsets, of which its rows take the first.
pub(super) const ROW_GROUP_SPAN: u64 = 1 << 32;

/// Returns the number of row groups, if the saved `items` are those of an Avro or Parquet file.
pub(super) fn read_row_group_count(items: &[Tuple<'_>]) -> Option<u64> {
    // It follows the positions, which have four values each.
    let (index, last) = items.first()?.values().skip(3).enumerate().last()?;
    last.as_whole().filter(|_| index % 4 == 0)?.try_into().ok()
}

/// Returns the index of the candidate that has been moved or copied to `path`. Fails if the hashes
/// of one match and its times do not, since either guess could lose or repeat records.
/// `compute_identity` returns the identity of `path` to compare with a saved one, if there is any.
fn find_moved_file(
    path: &Path,
    candidates: &[&str],
    saved: &BTreeMap<&str, Vec<Tuple<'_>>>,
    compute_identity: impl Fn(&str, &FileIdentity) -> Option<FileIdentity>,
) -> Result<Option<usize>> {
    let mut ambiguous = None;
    for (index, &name) in candidates.iter().enumerate().rev() {
        let previous = FileIdentity::read(&saved[name]).unwrap_or_default();
        match compute_identity(name, &previous).filter(|found| previous.has_same_hashes(found)) {
            Some(found) if previous.has_same_times(&found) => return Ok(Some(index)),
            Some(_) => ambiguous = previous.details.map(|details| (name, details.modified)),
            None => {}
        }
    }
    let Some((name, modified)) = ambiguous else { return Ok(None) };
    bail!(
        "{} may be a copy of {name}: it has the same size and first and last bytes, but another modification time; if it is, set that time with `touch -d {}`; otherwise make `path` match {name} again, or start over (`--fresh`, or a new `stateVersion`)",
        path.display(),
        Value::Time(modified)
    )
}

/// Removes and returns the candidate that `path` was saved as before its directory moved. Format 1 also
/// has names that are relative, or lead through links.
pub(super) fn take_previous_name<'n>(
    path: &Path,
    candidates: &mut Vec<&'n str>,
    saved: &BTreeMap<&str, Vec<Tuple<'_>>>,
) -> Result<Option<&'n str>> {
    let (size, target) = (path.metadata()?.len(), path.canonicalize()?);
    let count_common_components = |name: &str| {
        Path::new(name).iter().rev().zip(path.iter().rev()).take_while(|(a, b)| a == b).count()
    };
    candidates.sort_by_cached_key(|name| count_common_components(name));
    let is_same_path = |name: &&str| Path::new(name).canonicalize().is_ok_and(|p| p == target);
    let index = match candidates.iter().rposition(is_same_path) {
        None => find_moved_file(path, candidates, saved, |name, previous| {
            let found = FileIdentity::compute(path, previous.size).ok()?;
            // If the original exists, a file of another size is another file.
            (previous.size == size || !Path::new(name).exists()).then_some(found)
        })?,
        index => index,
    };
    Ok(index.map(|index| candidates.remove(index)))
}

pub(super) fn read_positions(items: &[Tuple<'_>]) -> Vec<BlockPosition> {
    items
        .iter()
        .flat_map(|item| BlockPosition::read_all(Tuple::new(item.around(2).2).values()))
        .collect()
}

/// The saved files that no longer exist under their names, by size and hash of their first bytes.
pub(super) struct MissingFiles<'n>(BTreeMap<[u64; 2], Vec<&'n str>>);

impl<'n> MissingFiles<'n> {
    /// A file in `unmatched` that still exists is one that a changed `path` excludes.
    pub fn new(
        unmatched: impl Iterator<Item = &'n str>,
        saved: &BTreeMap<&str, Vec<Tuple<'_>>>,
    ) -> Self {
        let mut missing = BTreeMap::<_, Vec<_>>::new();
        for name in unmatched.filter(|name| !Path::new(name).exists()) {
            let identity = FileIdentity::read(&saved[name]).unwrap_or_default();
            missing.entry([identity.size, identity.head_hash]).or_default().push(name);
        }
        MissingFiles(missing)
    }

    /// Removes and returns the missing file that has been renamed to `path`.
    pub fn take_renamed(
        &mut self,
        path: &Path,
        saved: &BTreeMap<&str, Vec<Tuple<'_>>>,
    ) -> Result<Option<&'n str>> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let found = FileIdentity::compute(path, path.metadata()?.len())?;
        let Some(names) = self.0.get_mut(&[found.size, found.head_hash]) else { return Ok(None) };
        let index = find_moved_file(path, names, saved, |_, _| Some(found))?;
        Ok(index.map(|index| names.remove(index)).inspect(|name| {
            tracing::warn!("{name} is gone, and {} matches it; resuming that file", path.display())
        }))
    }

    /// Fails if a missing file had unread bytes.
    pub fn check_all_finished(self, saved: &BTreeMap<&str, Vec<Tuple<'_>>>) -> Result<()> {
        for ([size, _], names) in self.0 {
            for name in names {
                let end = match read_row_group_count(&saved[name]) {
                    Some(count) => count * ROW_GROUP_SPAN,
                    // The offsets of a compressed file are not limited by its size.
                    None if name.ends_with(".gz") => FINISHED,
                    None => size,
                };
                let unread = BlockAssignment::new(FINISHED, 1, 0, &read_positions(&saved[name]))
                    .find_next_range(end);
                ensure!(
                    unread.is_none(),
                    "{name} was partly read at the checkpoint, and is gone; restore it, or start over (`--fresh`, or a new `stateVersion`)"
                );
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use gale_tuple::{Value, Writer};

    use super::*;

    fn check_deleted_file(name: &str, offsets: &[u64]) -> Result<()> {
        let encode_item = |(reader, &offset)| {
            let mut blocks = BlockAssignment::new(10, offsets.len(), reader, &[]);
            blocks.advance(offset);
            let mut item = Vec::new();
            let writer = &mut Writer::new(&mut item);
            [name.into(), Value::Uint(25), Value::Uint(0)]
                .into_iter()
                .for_each(|value| writer.value(value));
            blocks.get_positions().for_each(|position| position.write(writer));
            item
        };
        let items: Vec<_> = offsets.iter().enumerate().map(encode_item).collect();
        let saved = BTreeMap::from([(name, items.iter().map(|item| Tuple::new(item)).collect())]);
        MissingFiles::new([name].into_iter(), &saved).check_all_finished(&saved)
    }

    #[test]
    fn deleted_file_is_an_error_only_if_some_task_had_not_finished_it() {
        for (name, offsets, is_finished) in [
            ("/missing/a", &[25][..], true),
            ("/missing/a", &[24], false),
            ("/missing/a", &[25, 20], true),
            ("/missing/a", &[25, 15], false),
            ("/missing/a.gz", &[100], false),
            ("/missing/a.gz", &[FINISHED], true),
        ] {
            assert_eq!(
                check_deleted_file(name, offsets).is_ok(),
                is_finished,
                "{name} {offsets:?}"
            );
        }
    }
}
