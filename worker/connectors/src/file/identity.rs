//! Recognizes a complete file in a later run, without reading all of it.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use gale_tuple::{Tuple, Value, Writer};
use xxhash_rust::xxh3::xxh3_64;

use super::content::{HEAD_SIZE, get_created, get_modified};

const MICROS_PER_SECOND: i64 = 1_000_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct FileIdentity {
    pub size: u64,
    /// The hash of a file's first bytes, as they are stored, or of an object's ETag.
    pub head_hash: u64,
    /// It is `None` if `head_hash` covers the whole content, and in format 1.
    pub details: Option<FileDetails>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct FileDetails {
    /// The hash of the last bytes below the size.
    tail_hash: u64,
    /// The times of modification and creation, in microseconds.
    pub modified: i64,
    created: Option<i64>,
}

impl FileIdentity {
    /// Returns the identity of the first `size` bytes of `path`.
    pub fn compute(path: &Path, size: u64) -> io::Result<Self> {
        let file = File::open(path)?;
        let length = size.min(HEAD_SIZE);
        let hash_from = |offset| {
            let mut bytes = vec![0; length as usize];
            file.read_exact_at(&mut bytes, offset).map(|()| xxh3_64(&bytes))
        };
        let mut identity = FileIdentity { size, head_hash: hash_from(0)?, details: None };
        if size > length {
            let metadata = file.metadata()?;
            identity.details = Some(FileDetails {
                tail_hash: hash_from(size - length)?,
                modified: get_modified(&metadata) / 1000,
                created: get_created(&metadata),
            });
        }
        Ok(identity)
    }

    /// Returns the identity in the saved `items` of one file.
    pub fn read(items: &[Tuple<'_>]) -> Option<Self> {
        let read_number = |value: Value<'_>| value.as_whole().unwrap_or_default() as u64;
        let read_item = |item: &Tuple<'_>| {
            let size = read_number(item.get(1));
            let Value::List(list) = item.get(2) else {
                return FileIdentity { size, head_hash: read_number(item.get(2)), details: None };
            };
            let [head, tail, modified, created] = [0, 1, 2, 3].map(|i| list.as_tuple().get(i));
            let details = FileDetails {
                tail_hash: read_number(tail),
                modified: modified.as_int().unwrap_or_default(),
                created: created.as_int(),
            };
            FileIdentity { size, head_hash: read_number(head), details: Some(details) }
        };
        items.iter().map(read_item).max()
    }

    /// Writes the second and the third value of an item.
    pub fn write(&self, item: &mut Writer<'_>) {
        item.value(Value::Uint(self.size));
        let Some(details) = self.details else { return item.value(Value::Uint(self.head_hash)) };
        item.list(|list| {
            list.value(Value::Uint(self.head_hash));
            list.value(Value::Uint(details.tail_hash));
            list.value(details.modified);
            list.value(details.created.map_or(Value::Null, Value::Int));
        });
    }

    /// Returns whether `found` has the same size, and the same bytes wherever both have a hash.
    pub fn has_same_hashes(&self, found: &FileIdentity) -> bool {
        (self.size, self.head_hash) == (found.size, found.head_hash)
            && (self.details.zip(found.details))
                .is_none_or(|(saved, found)| saved.tail_hash == found.tail_hash)
    }

    /// Returns whether the times show that `found` is this file after a rename, or a copy of it. Equal
    /// hashes do not, since two exports of a table may differ only in between.
    pub fn has_same_times(&self, found: &FileIdentity) -> bool {
        self.details.zip(found.details).is_none_or(|(saved, found)| {
            // An archive may keep only the seconds.
            let truncated = saved.modified - saved.modified.rem_euclid(MICROS_PER_SECOND);
            [saved.modified, truncated].contains(&found.modified)
                || saved.created.is_some_and(|created| found.created == Some(created))
        })
    }
}
