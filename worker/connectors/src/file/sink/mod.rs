//! The `file` sink.
//!
//! The [`encoder`] stages rows, and decides when the open files are closed. After each checkpoint, the
//! [`committer`] appends the rows to a hidden [`journal`] in the destination, so an open file takes no
//! memory and survives its worker. Closing [`merge`]s the journal's parts into one file for each partition.
//! JSON lines that need none of that go straight to a local [`directory`].

mod committer;
mod csv;
mod directory;
mod encoder;
mod journal;
mod merge;
mod partition;
mod schema;
mod section;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use gale_spi::{Instance, TaskContext};
use gale_topology::spec::{FileFormat, FileSink, FileStorage};
use parking_lot::Mutex;

use self::committer::{FileCommitter, resolve_stored_path};
use self::encoder::{LineEncoder, SectionEncoder};
use self::schema::ColumnTypes;

/// The resolved paths at which this task may have open files. The committer maintains them, and the
/// encoder saves them as items, so that a run with another `path` still closes those files.
type OpenPaths = Arc<Mutex<BTreeSet<String>>>;

/// Creates one task of a `file` sink.
pub(super) fn create_sink(context: TaskContext<'_>, settings: &FileSink) -> Result<Instance> {
    let path = crate::expand_setting(&settings.path)?;
    let storage = FileStorage::from_path(&path).map_err(anyhow::Error::msg)?;
    let roll = settings.resolve_roll(storage);
    let saved_paths = context.items().filter_map(|item| item.get(0).as_str().map(String::from));
    let open_paths = OpenPaths::new(Mutex::new(saved_paths.collect()));
    let name = &context.component().name;
    let column_types = ColumnTypes::new(name, context.run.registers.clone(), settings)?;
    let is_plain = storage == FileStorage::Local
        && roll.is_none()
        && settings.format.unwrap_or_default() == FileFormat::Json
        && settings.partition_by.is_empty()
        && open_paths.lock().is_empty();
    let encoder: Box<dyn gale_spi::Operator> = match is_plain {
        true => Box::new(LineEncoder::new(context)),
        false => {
            Box::new(SectionEncoder::new(context, settings, roll, &column_types, &open_paths)?)
        }
    };
    let committer = FileCommitter {
        stored_path: resolve_stored_path(&path, storage)?,
        path,
        prefix: format!("{name}-{}", context.run.lineage),
        token: context.run.token,
        task: context.task,
        task_count: context.task_count(),
        keeps_files_open: roll.is_some(),
        open_paths,
        column_types,
        ..FileCommitter::default()
    };
    Ok(Instance::Sink(encoder, Box::new(committer)))
}
