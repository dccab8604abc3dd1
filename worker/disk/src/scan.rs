//! Merges sorted rows from several files, so that each entry has its latest value.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use gale_tuple::{Entry, Rows, Tuple};

use crate::file::{KeyHash, SortedFile, read_first_row};

/// Up to this many bytes of one key's rows are compared pairwise, and more through a hash set.
const MAX_SIZE_FOR_LINEAR_SEARCH: usize = 1024;

/// The unread rows of one file.
struct Cursor {
    buffer: Vec<u8>,
    /// The rows in `buffer` of the key that is being visited. The unread ones follow.
    current: Range<usize>,
    /// The hash and size of the first unread row.
    next: Option<(KeyHash, usize)>,
    /// The file and the block that follow `buffer`.
    remainder: Option<(Arc<SortedFile>, usize)>,
}

impl Cursor {
    fn new(buffer: Vec<u8>, remainder: Option<(Arc<SortedFile>, usize)>) -> Self {
        let mut cursor = Cursor { buffer, current: 0..0, next: None, remainder };
        cursor.read_next_row();
        cursor
    }

    #[inline]
    fn read_next_row(&mut self) {
        let row = read_first_row(&self.buffer[self.current.end..]);
        self.next = row.map(|(_, hash, size)| (hash, size));
    }

    fn refill_buffer(&mut self) -> Result<()> {
        if let Some((file, block)) = &mut self.remainder
            && *block < file.count_blocks()
        {
            self.buffer.clear();
            *block = file.read_next_blocks(*block..file.count_blocks(), &mut self.buffer)?;
            self.current = 0..0;
            self.read_next_row();
        }
        Ok(())
    }

    /// Makes the rows at `hash` the current ones, and returns their size.
    #[inline]
    fn advance_to(&mut self, hash: KeyHash) -> usize {
        self.current.start = self.current.end;
        while let Some((next_hash, size)) = self.next
            && next_hash == hash
        {
            self.current.end += size;
            self.read_next_row();
        }
        self.current.len()
    }

    #[inline]
    fn iter_current_rows(&self) -> Rows<'_> {
        Rows::new(&self.buffer[self.current.clone()])
    }
}

/// An iteration over keys in the order of their hashes.
pub(crate) struct Scan {
    /// Newest first.
    cursors: Vec<Cursor>,
    /// The indexes of the cursors that have the current key.
    matches: Vec<usize>,
    current_size: usize,
    has_all_files: bool,
}

impl Scan {
    fn new(cursors: Vec<Cursor>) -> Self {
        Scan { cursors, matches: Vec::new(), current_size: 0, has_all_files: true }
    }

    /// Marks the scan as one of only some of a task's files.
    pub fn into_partial(self) -> Self {
        Scan { has_all_files: false, ..self }
    }

    pub fn has_all_files(&self) -> bool {
        self.has_all_files
    }

    /// Returns the bytes that the current key has in all files.
    pub fn get_current_size(&self) -> usize {
        self.current_size
    }

    /// Creates a scan of all keys in `files`, which are ordered oldest first.
    pub fn of_files<'a>(files: impl DoubleEndedIterator<Item = &'a Arc<SortedFile>>) -> Self {
        Scan::new(
            files.rev().map(|file| Cursor::new(Vec::new(), Some((file.clone(), 0)))).collect(),
        )
    }

    /// Creates a scan of the keys in `files` at the ascending `hashes`.
    pub fn of_keys<'a>(
        files: impl DoubleEndedIterator<Item = &'a Arc<SortedFile>>,
        hashes: &[KeyHash],
    ) -> Result<Self> {
        let candidates: Vec<_> = files.rev().map(|file| (file, file.find_blocks(hashes))).collect();
        let mut cursors = Vec::new();
        for (file, candidates) in candidates {
            let rows = file.read_keys(&candidates)?;
            if !rows.is_empty() {
                cursors.push(Cursor::new(rows, None));
            }
        }
        Ok(Scan::new(cursors))
    }

    /// Moves to the next key, and returns its hash.
    #[inline]
    pub fn advance(&mut self) -> Result<Option<KeyHash>> {
        self.matches.clear();
        let mut min_hash = KeyHash::MAX;
        for (index, cursor) in self.cursors.iter_mut().enumerate() {
            if cursor.next.is_none() {
                cursor.refill_buffer()?;
            }
            let Some((hash, _)) = cursor.next.filter(|&(hash, _)| hash <= min_hash) else {
                continue;
            };
            if std::mem::replace(&mut min_hash, hash) != hash {
                self.matches.clear();
            }
            self.matches.push(index);
        }
        self.current_size =
            self.matches.iter().map(|&index| self.cursors[index].advance_to(min_hash)).sum();
        Ok((!self.matches.is_empty()).then_some(min_hash))
    }

    /// Calls `visit` with the latest row of each entry of the current key, which may be a removal.
    #[inline]
    pub fn visit_entries(
        &self,
        mut visit: impl FnMut(Tuple<'_>, Entry<'_>) -> Result<()>,
    ) -> Result<()> {
        let get_rows = |&index: &usize| self.cursors[index].iter_current_rows();
        let mut seen = (self.matches.len() > 1 && self.current_size > MAX_SIZE_FOR_LINEAR_SEARCH)
            .then(foldhash::HashSet::default);
        for (rank, rows) in self.matches.iter().map(get_rows).enumerate() {
            for row in rows {
                let entry = Entry::read(row);
                let is_overridden = match &mut seen {
                    Some(seen) => !seen.insert(entry.identity),
                    // An identity is self-delimiting, so a row that starts with one has that identity.
                    None => (self.matches[..rank].iter().flat_map(get_rows))
                        .any(|newer| newer.encoded().starts_with(entry.identity)),
                };
                if !is_overridden {
                    visit(row, entry)?;
                }
            }
        }
        Ok(())
    }
}
