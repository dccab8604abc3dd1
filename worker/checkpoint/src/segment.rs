//! Segments of keyed state, each of which is a file or is inline.
//!
//! The body is a sequence of sections in key group order. Each has the group in two bytes, a length
//! in eight bytes, and then rows of [`gale_tuple::Entry`].

use std::collections::VecDeque;
use std::ops::Range;

use anyhow::Result;
use bytes::{Buf, Bytes};
use gale_tuple::Batch;

use crate::Segment;
use crate::file::{self, DataFiles, HEADER_SIZE, UnreadableFile};

/// A file is closed at the first section that takes it past this size. Readers hold one file of
/// each layer, and after a rescale read whole files for part of their groups.
const TARGET_FILE_SIZE: usize = 2 << 20;

impl Segment {
    /// Returns the run, the epoch and the sequence of the segment's layer. Newer layers compare greater.
    pub fn get_layer_id(&self) -> (u64, u64, u32) {
        (self.run, self.epoch, self.sequence)
    }

    pub(crate) fn is_inline(&self) -> bool {
        self.file.is_empty()
    }

    /// Returns the part of the segment that is in the key `groups`, if there is any.
    pub(crate) fn narrow_to(&self, groups: &Range<usize>) -> Option<Segment> {
        let first_group = self.first_group.max(groups.start as u32);
        let end_group = self.end_group.min(groups.end as u32);
        let mut narrowed = (first_group < end_group).then(|| Segment {
            first_group,
            end_group,
            ..self.clone()
        })?;
        if self.is_inline() {
            // Otherwise a manifest would repeat the whole body for each task that has a part of it.
            let body = &self.inline_body;
            let start = find_section_offset(body, first_group);
            narrowed.inline_body = body.slice(start..find_section_offset(body, end_group));
            narrowed.size = narrowed.inline_body.len() as u64;
        }
        Some(narrowed)
    }
}

/// Returns the offset of the first section of `body` whose key group is at least `min_group`. Returns
/// the length of `body` if there is none, or if an earlier one is malformed.
fn find_section_offset(body: &Bytes, min_group: u32) -> usize {
    let mut unread = body.clone();
    loop {
        let offset = body.len() - unread.len();
        match take_section(&mut unread) {
            Some((group, _)) if group < min_group => {}
            Some(_) => return offset,
            None => return body.len(),
        }
    }
}

/// Removes the first section from `unread`, and returns its key group and rows if it is complete.
fn take_section(unread: &mut Bytes) -> Option<(u32, Bytes)> {
    let group = unread.try_get_u16_le().ok()?;
    let length = unread.try_get_u64_le().ok().filter(|&length| length <= unread.len() as u64)?;
    Some((group.into(), unread.split_to(length as usize)))
}

/// Writes one layer.
pub struct LayerWriter<'a> {
    files: &'a DataFiles,
    label: String,
    layer_id: (u64, u64, u32),
    open_file: Option<(Vec<u8>, Range<usize>)>,
    written: Vec<Segment>,
}

impl<'a> LayerWriter<'a> {
    /// Creates the writer of a layer whose files are named after `label`.
    pub fn new(files: &'a DataFiles, label: String, layer_id: (u64, u64, u32)) -> Self {
        LayerWriter { files, label, layer_id, open_file: None, written: Vec::new() }
    }

    /// Appends the `rows` of the key `group`. Groups must be written in ascending order.
    pub async fn write_section(&mut self, group: usize, rows: Batch) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let (file, groups) =
            self.open_file.get_or_insert_with(|| (file::create_buffer(rows.size()), group..group));
        groups.end = group + 1;
        file.extend((group as u16).to_le_bytes());
        file.extend((rows.size() as u64).to_le_bytes());
        file.extend_from_slice(&Bytes::from(rows));
        if file.len() >= TARGET_FILE_SIZE {
            self.close_file().await?;
        }
        Ok(())
    }

    async fn close_file(&mut self) -> Result<()> {
        let Some((content, groups)) = self.open_file.take() else { return Ok(()) };
        let label = format!("{}-{}", self.label, self.written.len());
        let (file, size) = self.files.write_buffer(&label, content).await?;
        self.written.push(Segment { file, size, ..self.describe_segment(groups) });
        Ok(())
    }

    fn describe_segment(&self, groups: Range<usize>) -> Segment {
        let (run, epoch, sequence) = self.layer_id;
        let first_group = groups.start as u32;
        let end_group = groups.end as u32;
        Segment { first_group, end_group, run, epoch, sequence, ..Segment::default() }
    }

    /// Returns the layer, which is inline if its body has at most `max_inline_size` bytes.
    pub async fn finish(mut self, max_inline_size: usize) -> Result<Vec<Segment>> {
        let is_inline = |(content, _): &mut (Vec<u8>, _)| {
            self.written.is_empty() && content.len() - HEADER_SIZE <= max_inline_size
        };
        if let Some((content, groups)) = self.open_file.take_if(is_inline) {
            let inline_body = Bytes::from(content).slice(HEADER_SIZE..);
            let size = inline_body.len() as u64;
            return Ok(vec![Segment { inline_body, size, ..self.describe_segment(groups) }]);
        }
        self.close_file().await?;
        Ok(self.written)
    }
}

/// Reads one layer, a file at a time.
pub struct LayerReader<'a> {
    files: &'a DataFiles,
    /// The remaining segments in key group order. `unread` is the rest of the first one.
    segments: VecDeque<&'a Segment>,
    unread: Option<Bytes>,
    /// A key group and its rows, for the caller to take.
    pub next: Option<(usize, Batch)>,
}

impl<'a> LayerReader<'a> {
    /// Creates a reader of the layer that consists of `segments`.
    pub fn new(files: &'a DataFiles, segments: &'a [Segment]) -> Self {
        LayerReader { files, segments: segments.iter().collect(), unread: None, next: None }
    }

    /// Returns whether processing the rest of the current file takes long enough to yield.
    pub fn has_large_remainder(&self) -> bool {
        self.unread.as_ref().is_some_and(|unread| unread.len() > TARGET_FILE_SIZE / 16)
    }

    /// Sets `next`, unless the layer has ended.
    pub async fn advance(&mut self) -> Result<()> {
        while let (None, Some(segment)) = (&self.next, self.segments.front()) {
            let unread = match &mut self.unread {
                Some(unread) => unread,
                empty => empty
                    .insert(self.files.resolve_body(&segment.file, &segment.inline_body).await?),
            };
            let has_ended = unread.is_empty();
            match take_section(unread) {
                Some((group, rows)) if group < segment.end_group => {
                    self.next =
                        (group >= segment.first_group).then(|| (group as usize, rows.into()));
                }
                None if !has_ended => {
                    let name = if segment.is_inline() { "an inline layer" } else { &segment.file };
                    return Err(UnreadableFile::new(name, "ends inside a section").into());
                }
                _ => {
                    self.segments.pop_front();
                    self.unread = None;
                }
            }
        }
        Ok(())
    }
}
