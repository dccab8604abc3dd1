//! Replaceable byte strings that have no allocation of their own.

use gale_tuple::Writer;

use crate::retain_slots;

/// A new page starts at this size, so that growth never copies more than one page.
const PAGE_SIZE: usize = 1 << 20;

/// A vector of byte strings, which share pages of memory. A string keeps its index when the pages
/// are compacted.
#[derive(Clone, Default)]
pub struct BytesColumn {
    pages: Vec<Vec<u8>>,
    locations: Vec<Location>,
    free_indexes: Vec<u32>,
    live_size: usize,
    /// The number of bytes in `pages` that belong to no string.
    garbage_size: usize,
}

#[derive(Clone, Copy, Default)]
struct Location {
    page: u32,
    offset: u32,
    length: u32,
}

impl Location {
    #[inline]
    fn read(self, pages: &[Vec<u8>]) -> &[u8] {
        let page = pages.get(self.page as usize).map_or(&[][..], Vec::as_slice);
        &page[self.offset as usize..][..self.length as usize]
    }
}

#[inline]
fn append_string(pages: &mut Vec<Vec<u8>>, write: impl FnOnce(&mut Writer<'_>)) -> Location {
    if pages.last().is_none_or(|page| page.len() >= PAGE_SIZE) {
        // The margin usually holds the string that crosses the page size.
        pages.push(Vec::with_capacity(pages.len().min(1) * (PAGE_SIZE + PAGE_SIZE / 64)));
    }
    let page = pages.len() - 1;
    let offset = pages[page].len();
    write(&mut Writer::new(&mut pages[page]));
    match pages[page].len() - offset {
        0 => Location::default(),
        length => Location { page: page as u32, offset: offset as u32, length: length as u32 },
    }
}

impl BytesColumn {
    /// Returns the string at `index`.
    #[inline]
    pub fn get(&self, index: usize) -> &[u8] {
        self.locations[index].read(&self.pages)
    }

    /// Returns the approximate bytes of memory that the column uses.
    pub fn estimate_size(&self) -> usize {
        self.live_size + self.garbage_size + size_of_val(&self.locations[..])
    }

    /// Replaces the string at `index` by `bytes`.
    #[inline]
    pub fn set(&mut self, index: usize, bytes: &[u8]) {
        let Location { page, offset, length } = self.locations[index];
        if length as usize != bytes.len() {
            self.write(index, |out| out.encoded(bytes));
        } else if length > 0 {
            self.pages[page as usize][offset as usize..][..bytes.len()].copy_from_slice(bytes);
        }
    }

    /// Replaces the string at `index` by what `write` writes.
    #[inline]
    pub fn write(&mut self, index: usize, write: impl FnOnce(&mut Writer<'_>)) {
        let location = append_string(&mut self.pages, write);
        let old_length = std::mem::replace(&mut self.locations[index], location).length as usize;
        self.live_size = self.live_size + location.length as usize - old_length;
        self.garbage_size += old_length;
        // Compaction visits each index and copies each live byte.
        if self.garbage_size > self.live_size + self.locations.len() + 4096 {
            self.compact_pages();
        }
    }

    /// Returns the index of a new empty string. It reuses an index that has been freed.
    #[inline]
    pub fn allocate_index(&mut self) -> usize {
        self.free_indexes.pop().map_or_else(
            || {
                self.locations.push(Location::default());
                self.locations.len() - 1
            },
            |index| index as usize,
        )
    }

    /// Drops the string at `index`, which is from [`BytesColumn::allocate_index`].
    #[inline]
    pub fn free_index(&mut self, index: usize) {
        self.set(index, &[]);
        self.free_indexes.push(index as u32);
    }

    /// Appends empty strings, or drops strings at the end, so that there are `count`.
    #[inline]
    pub(crate) fn resize(&mut self, count: usize) {
        (count..self.locations.len()).for_each(|index| self.set(index, &[]));
        self.locations.resize(count, Location::default());
    }

    /// Drops the strings for which `keep_mask` is false, and renumbers the others.
    pub(crate) fn retain(&mut self, keep_mask: &[bool]) {
        retain_slots(&mut self.locations, keep_mask);
        self.compact_pages();
    }

    #[cold]
    fn compact_pages(&mut self) {
        let old_pages = std::mem::take(&mut self.pages);
        (self.live_size, self.garbage_size) = (0, 0);
        for location in &mut self.locations {
            let bytes = location.read(&old_pages);
            *location = append_string(&mut self.pages, |out| out.encoded(bytes));
            self.live_size += bytes.len();
        }
    }
}
