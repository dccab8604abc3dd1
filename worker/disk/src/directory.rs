//! The directory of one worker's files.

use std::collections::HashSet;
use std::fs::{self, DirBuilder, File};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

/// The extension of a file that is in no checkpoint.
const PARTIAL_EXTENSION: &str = "partial";
const LAYER_EXTENSION: &str = "layer";

/// A directory that belongs to one worker. It is created with its first file.
///
/// A file that is in a checkpoint outlives its process, so that the next run can reuse it.
pub struct DiskDirectory {
    path: PathBuf,
    /// The names that are in use. The lock also serializes changes of the directory.
    names: Mutex<Vec<Weak<FileName>>>,
}

/// Keeps one file of a [`DiskDirectory`] from being removed.
pub struct FileName(Mutex<PathBuf>);

impl FileName {
    pub(crate) fn get_path(&self) -> PathBuf {
        self.0.lock().clone()
    }
}

impl Drop for FileName {
    fn drop(&mut self) {
        let path = self.0.get_mut();
        if path.extension() == Some(PARTIAL_EXTENSION.as_ref()) {
            let _ = fs::remove_file(path);
        }
    }
}

impl DiskDirectory {
    /// Returns the directory at `path`, without accessing it.
    pub fn new(path: PathBuf) -> Arc<Self> {
        Arc::new(DiskDirectory { path, names: Mutex::default() })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Creates the directory unless it exists.
    pub fn create_directory(&self) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.path)
    }

    fn get_layer_path(&self, digest: u128) -> PathBuf {
        self.path.join(format!("{digest:032x}.{LAYER_EXTENSION}"))
    }

    /// Creates a file that is removed with its [`FileName`], unless it is [renamed](Self::rename_file).
    pub(crate) fn create_file(&self) -> io::Result<(File, Arc<FileName>)> {
        let mut names = self.names.lock();
        self.create_directory()?;
        let id = RandomState::new().hash_one(0);
        let path = self.path.join(format!("{id:016x}.{PARTIAL_EXTENSION}"));
        Ok((File::create_new(&path)?, register_name(&mut names, path)))
    }

    /// Opens the file of the layer with `digest`.
    pub(crate) fn open_file(&self, digest: u128) -> io::Result<(File, Arc<FileName>)> {
        let mut names = self.names.lock();
        let path = self.get_layer_path(digest);
        Ok((File::open(&path)?, register_name(&mut names, path)))
    }

    /// Marks a file as that of the layer with `digest`. A failure only prevents its reuse.
    pub(crate) fn rename_file(&self, name: &FileName, digest: u128) {
        let (_names, mut path) = (self.names.lock(), name.0.lock());
        let new_path = self.get_layer_path(digest);
        if fs::rename(&*path, &new_path).is_ok() {
            *path = new_path;
        }
    }

    /// Removes the tier's files that have no [`FileName`]. Call it once all tasks of a run are restored.
    pub fn remove_unused_files(&self) {
        let mut names = self.names.lock();
        let Ok(entries) = fs::read_dir(&self.path) else { return };
        names.retain(|name| name.strong_count() > 0);
        let used: HashSet<_> =
            names.iter().filter_map(|name| Some(name.upgrade()?.get_path())).collect();
        for path in entries.flatten().map(|entry| entry.path()) {
            let extension = path.extension().and_then(|extension| extension.to_str());
            if matches!(extension, Some(PARTIAL_EXTENSION | LAYER_EXTENSION))
                && !used.contains(&path)
            {
                let _ = fs::remove_file(path);
            }
        }
    }
}

fn register_name(names: &mut Vec<Weak<FileName>>, path: PathBuf) -> Arc<FileName> {
    let name = Arc::new(FileName(Mutex::new(path)));
    names.push(Arc::downgrade(&name));
    name
}
