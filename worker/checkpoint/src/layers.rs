//! One task's keyed state in the store: a layer of changes for each checkpoint.
//!
//! Layers are merged in the background, so that a restore reads a small multiple of the state
//! however long the task has run. A merge takes effect at the next checkpoint.
//!
//! The newest layer is inline while it is small. Each checkpoint merges its changes into that layer, so
//! a file is written only when the distinct changes since the previous file exceed the limit.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;
use futures::future::try_join_all;
use gale_spi::Migration;
use gale_tuple::{Batch, BatchBuilder, Entry, KEY_GROUP_COUNT, Tuple, get_key_group};
use tokio::task::JoinSet;

use crate::segment::{LayerReader, LayerWriter};
use crate::{DataFiles, Segment};

type Layer = Vec<Segment>;

/// The stored layers of one task's keyed state.
pub struct Layers {
    files: DataFiles,
    groups: Range<usize>,
    /// The layers, oldest first.
    layers: Vec<Layer>,
    /// Whether a merge may start or take effect.
    pub is_merge_enabled: bool,
    /// The maximum size in bytes of a new inline layer.
    pub max_inline_size: usize,
    /// The running merge, if any. It yields the range of merged layers, and the layer that replaces them.
    merge_task: JoinSet<Result<(Range<usize>, Layer)>>,
}

impl Layers {
    /// Creates the layers from the part of a component's `stored` segments that is in the key `groups`.
    pub fn new(files: DataFiles, groups: Range<usize>, stored: &[Segment]) -> Self {
        let mut segments: Vec<_> =
            stored.iter().filter_map(|segment| segment.narrow_to(&groups)).collect();
        segments.sort_by_key(|segment| (segment.get_layer_id(), segment.first_group));
        // Two tasks that shared a file have each kept a part of it.
        segments.dedup_by(|next, kept| {
            let is_adjacent =
                !next.is_inline() && next.file == kept.file && next.first_group == kept.end_group;
            kept.end_group = if is_adjacent { next.end_group } else { kept.end_group };
            is_adjacent
        });
        let layers = segments
            .chunk_by(|a, b| a.get_layer_id() == b.get_layer_id())
            .map(<[_]>::to_vec)
            .collect();
        Layers {
            files,
            groups,
            layers,
            is_merge_enabled: true,
            max_inline_size: 0,
            merge_task: JoinSet::new(),
        }
    }

    /// Returns the layers, oldest first.
    pub fn layers(&self) -> &[Layer] {
        &self.layers
    }

    /// Returns the bytes of all layers.
    pub fn get_size(&self) -> u64 {
        self.layers.iter().map(get_layer_size).sum()
    }

    /// Calls `restore` once for each entry, with its latest value. With `after`, a run and an epoch,
    /// it may skip entries that have not changed since then.
    pub async fn restore(
        &self,
        after: Option<(u64, u64)>,
        mut restore: impl FnMut(Entry<'_>) -> Result<()>,
    ) -> Result<()> {
        let newer =
            self.layers.iter().filter(|layer| layer.first().map(|s| (s.run, s.epoch)) > after);
        let mut readers: Vec<_> = newer.map(|layer| LayerReader::new(&self.files, layer)).collect();
        while let Some((_, sections)) = read_next_sections(&mut readers).await? {
            for_each_latest(
                &sections,
                |_, entry| {
                    if entry.is_removal() { Ok(()) } else { restore(entry) }
                },
            )?;
        }
        Ok(())
    }

    /// Replaces all entries with their converted forms. The next checkpoint makes that permanent.
    pub async fn migrate(&mut self, mut convert: Migration) -> Result<()> {
        // Checkpoints count from 1.
        let mut layer = LayerWriter::new(&self.files, "0".into(), (self.files.token, 0, 0));
        let mut readers: Vec<_> =
            self.layers.iter().map(|layer| LayerReader::new(&self.files, layer)).collect();
        while let Some((group, sections)) = read_next_sections(&mut readers).await? {
            let mut rows = BatchBuilder::default();
            for_each_latest(&sections, |_, entry| {
                if entry.is_removal() { Ok(()) } else { convert(entry, &mut rows) }
            })?;
            layer.write_section(group, rows.into()).await?;
        }
        let layer = layer.finish(self.max_inline_size).await?;
        self.layers = Vec::from_iter((!layer.is_empty()).then_some(layer));
        Ok(())
    }

    /// Writes a checkpoint's `changes`, which replace all earlier ones if `is_complete` is set.
    /// Returns all segments of the task's state.
    pub async fn append(
        &mut self,
        epoch: u64,
        changes: Batch,
        is_complete: bool,
    ) -> Result<Vec<Segment>> {
        let merged = match (is_complete, self.is_merge_enabled) {
            (true, _) => self.merge_task.join_next().await,
            (false, true) => self.merge_task.try_join_next(),
            (false, false) => None,
        };
        if let Some(merged) = merged {
            let (replaced, layer) = merged??;
            if is_complete {
                // No checkpoint will reference these files, so nothing else would delete them.
                try_join_all(layer.iter().map(|segment| self.files.store.delete(&segment.file)))
                    .await?;
            }
            self.layers.splice(replaced, [layer]);
        }
        if is_complete {
            self.layers.clear();
        }
        if !changes.is_empty() {
            let layer = self.write_layer(epoch, changes).await?;
            self.layers.push(layer);
        }
        self.layers.retain(|layer| !layer.is_empty());
        if self.is_merge_enabled
            && self.merge_task.is_empty()
            && let sizes =
                Vec::from_iter(self.layers[..self.find_inline_start()].iter().map(get_layer_size))
            && let Some(first) = find_merge_start(&sizes, true, 8)
        {
            let files = self.files.clone();
            let layers = self.layers[first..self.find_inline_start()].to_vec();
            self.merge_task.spawn(async move {
                Ok((
                    first..first + layers.len(),
                    merge_layers(&files, epoch, &layers, first == 0).await?,
                ))
            });
        }
        Ok(self.layers.concat())
    }

    /// Returns the index from which all layers are inline. No background merge includes those.
    fn find_inline_start(&self) -> usize {
        let has_file = |layer: &Layer| !layer.iter().all(Segment::is_inline);
        self.layers.iter().rposition(has_file).map_or(0, |index| index + 1)
    }

    /// Removes the newest layers that are inline, and returns one layer with those and `changes`.
    async fn write_layer(&mut self, epoch: u64, changes: Batch) -> Result<Layer> {
        let inline_layers = self.layers.split_off(self.find_inline_start());
        let mut readers: Vec<_> =
            inline_layers.iter().map(|layer| LayerReader::new(&self.files, layer)).collect();
        let mut sections_by_group = BTreeMap::new();
        while let Some((group, sections)) = read_next_sections(&mut readers).await? {
            sections_by_group.insert(group, sections);
        }
        let get_key_group = |row| get_key_group(Entry::read(row).key.encoded());
        for (group, rows) in changes.partition(KEY_GROUP_COUNT, get_key_group) {
            anyhow::ensure!(
                self.groups.contains(&group),
                "the task saved a key that another task owns; its input must have a `fields` grouping on that key"
            );
            sections_by_group.entry(group).or_default().push(rows);
        }
        drop(changes);
        let mut layer =
            LayerWriter::new(&self.files, format!("{epoch}"), (self.files.token, epoch, 0));
        for (group, sections) in sections_by_group {
            let rows = match &sections[..] {
                [rows] => rows.clone(),
                sections => merge_sections(sections, self.layers.is_empty())?,
            };
            layer.write_section(group, rows).await?;
        }
        layer.finish(self.max_inline_size).await
    }
}

fn get_layer_size(layer: &Layer) -> u64 {
    layer.iter().map(|segment| segment.size).sum()
}

/// Returns the index from which all layers up to the newest should be merged, given their `sizes`.
///
/// With `includes_base`, all layers are merged once the changes are as large as the base. Otherwise a layer
/// is merged once it starts `min_layers` and the newer ones are several times its size, so that each key is
/// rewritten only a few times.
pub fn find_merge_start(sizes: &[u64], includes_base: bool, min_layers: usize) -> Option<usize> {
    (0..sizes.len()).find(|&first| {
        let is_base = includes_base && first == 0;
        let (min_layers, size_ratio) = if is_base { (4, 1) } else { (min_layers, 3) };
        sizes.len() - first >= min_layers
            && sizes[first] * size_ratio <= sizes[first + 1..].iter().sum()
    })
}

async fn merge_layers(
    files: &DataFiles,
    epoch: u64,
    layers: &[Layer],
    includes_base: bool,
) -> Result<Layer> {
    let newest = layers.iter().flatten().map(Segment::get_layer_id).max().unwrap_or_default();
    let mut merged = LayerWriter::new(files, format!("{epoch}m"), newest);
    let mut readers: Vec<_> = layers.iter().map(|layer| LayerReader::new(files, layer)).collect();
    while let Some((group, sections)) = read_next_sections(&mut readers).await? {
        merged.write_section(group, merge_sections(&sections, includes_base)?).await?;
    }
    merged.finish(0).await
}

/// Returns the latest row of each entry in `sections`.
fn merge_sections(sections: &[Batch], includes_base: bool) -> Result<Batch> {
    let mut rows = BatchBuilder::default();
    for_each_latest(sections, |row, entry| {
        // A removal must stay for as long as an older layer may have the key.
        if !(includes_base && entry.is_removal()) {
            rows.push_tuple(row);
        }
        Ok(())
    })?;
    Ok(rows.into())
}

/// Returns the lowest unread key group, and its rows in each layer that has any.
async fn read_next_sections(
    readers: &mut [LayerReader<'_>],
) -> Result<Option<(usize, Vec<Batch>)>> {
    if readers.iter().any(|reader| reader.has_large_remainder()) {
        // Other tasks share this thread, so a large restore must yield.
        tokio::task::yield_now().await;
    }
    try_join_all(
        readers.iter_mut().filter(|reader| reader.next.is_none()).map(LayerReader::advance),
    )
    .await?;
    let Some(group) = readers.iter().filter_map(|reader| Some(reader.next.as_ref()?.0)).min()
    else {
        return Ok(None);
    };
    let sections = readers
        .iter_mut()
        .filter_map(|reader| reader.next.take_if(|(next_group, _)| *next_group == group));
    Ok(Some((group, sections.map(|(_, rows)| rows).collect())))
}

/// Visits each entry in the latest of `sections` that has it. No section has an entry twice.
fn for_each_latest(
    sections: &[Batch],
    mut visit: impl FnMut(Tuple<'_>, Entry<'_>) -> Result<()>,
) -> Result<()> {
    let Some((oldest, newer)) = sections.split_first() else { return Ok(()) };
    let capacity = newer.iter().map(Batch::size).max().unwrap_or_default() / 16;
    let mut seen = hashbrown::HashSet::with_capacity_and_hasher(
        capacity,
        foldhash::fast::RandomState::default(),
    );
    for row in newer.iter().rev().flat_map(Batch::iter) {
        let entry = Entry::read(row);
        if seen.insert(entry.identity) {
            visit(row, entry)?;
        }
    }
    for row in oldest.iter() {
        let entry = Entry::read(row);
        if seen.is_empty() || !seen.contains(entry.identity) {
            visit(row, entry)?;
        }
    }
    Ok(())
}
