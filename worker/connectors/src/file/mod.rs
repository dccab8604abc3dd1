//! The `file` spout and the `file` sink.

mod content;
mod follow;
mod identity;
mod inputs;
mod joiner;
mod lines;
mod multiline_json;
mod objects;
mod partition_values;
mod records;
mod resume;
mod sink;
mod spout;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Error, Result, bail};
use gale_checkpoint::store::ObjectStoreBackend;
use gale_spi::{Instance, TaskContext};
use gale_topology::spec::{self, Decode, FileStorage};
use gale_tuple::Tuple;

use self::follow::Follower;
use self::resume::{ROW_GROUP_SPAN, read_positions, read_row_group_count};
use self::spout::FileSpout;
use crate::connector::{Connector, box_spout};
use crate::positions::find_first_unread;

pub(crate) struct SpoutConnector<'a> {
    pub settings: &'a spec::FileSpout,
    pub decode: &'a Decode,
}

impl Connector for SpoutConnector<'_> {
    fn create_task(&self, context: TaskContext<'_>) -> Result<Instance> {
        if self.settings.follow {
            Follower::new(context, self.settings, self.decode).map(box_spout)
        } else {
            FileSpout::new(context, self.settings, self.decode).map(box_spout)
        }
    }

    fn validate_settings(&self) -> Result<()> {
        let path = crate::expand_setting(&self.settings.path)?;
        validate_location(self.settings.check_storage(&path), objects::split_url(&path).0)
    }

    fn may_block(&self) -> bool {
        true
    }

    fn describe_positions(variant: &[&str], items: &[Tuple<'_>]) -> Vec<String> {
        let get_name = |item: &Tuple<'_>| item.get(0).as_str().unwrap_or_default().to_string();
        let is_following = !variant.is_empty();
        if is_following {
            let describe = |item: &Tuple<'_>| format!("{}: byte {}", get_name(item), item.get(2));
            return items.iter().map(describe).collect();
        }
        // Each task that shares a file has an item with its name, its size and the task's progress.
        let mut files = BTreeMap::<_, Vec<_>>::new();
        for item in items {
            let size = item.get(1).as_whole().unwrap_or_default() as u64;
            files.entry((get_name(item), size)).or_default().push(*item);
        }
        let describe = |((name, size), items): ((String, u64), Vec<Tuple<'_>>)| {
            let group_count = read_row_group_count(&items);
            let end = group_count.map_or(size, |count| count * ROW_GROUP_SPAN);
            match find_first_unread(&read_positions(&items), end) {
                Some(offset) if group_count.is_some() => {
                    let (group, row) = (offset / ROW_GROUP_SPAN, offset % ROW_GROUP_SPAN);
                    format!("{name}: row {row} of row group {group}")
                }
                offset => format!("{name}: byte {} of {size}", offset.unwrap_or(size)),
            }
        };
        files.into_iter().map(describe).collect()
    }
}

pub(crate) struct SinkConnector<'a> {
    pub settings: &'a spec::FileSink,
}

impl Connector for SinkConnector<'_> {
    fn create_task(&self, context: TaskContext<'_>) -> Result<Instance> {
        sink::create_sink(context, self.settings)
    }

    fn validate_settings(&self) -> Result<()> {
        let path = crate::expand_setting(&self.settings.path)?;
        validate_location(FileStorage::from_path(&path), &path)
    }
}

/// Returns the files that a path, a directory or a glob matches, in order. A hidden file matches only
/// if `pattern` has its leading dot.
fn find_files(pattern: &str) -> Result<Vec<PathBuf>> {
    let metadata = Path::new(pattern).metadata();
    let expanded = match &metadata {
        Ok(file) if file.is_file() => return Ok(vec![pattern.into()]),
        Ok(directory) if directory.is_dir() => format!("{}/**/*", glob::Pattern::escape(pattern)),
        Ok(_) => {
            bail!("{pattern} is not a regular file, so it could not be read again after a crash")
        }
        Err(_) => pattern.into(),
    };
    let options =
        glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let mut files = glob::glob_with(&expanded, options)?.collect::<Result<Vec<_>, _>>()?;
    files.retain(|path| path.is_file());
    match metadata {
        Err(error) if files.is_empty() => bail!("cannot read {pattern}: {error}"),
        _ => Ok(files),
    }
}

fn validate_location(storage: Result<FileStorage, String>, url: &str) -> Result<()> {
    match storage.map_err(Error::msg)? {
        FileStorage::Local => Ok(()),
        FileStorage::ObjectStore => ObjectStoreBackend::open_cloud(url).map(drop),
    }
}
