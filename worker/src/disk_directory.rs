//! The location of the files in which workers on this machine keep state that exceeds their memory budget.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use xxhash_rust::xxh3::xxh3_64;

const WORKER_PREFIX: &str = "worker-";

/// The parent of the disk directories of one run's workers. Nothing is created until a worker spills.
#[derive(Clone, Debug)]
pub struct DiskRoot(PathBuf);

impl DiskRoot {
    /// Returns the root for the store at `state_location`, which is the same in every run.
    pub fn for_store(state_location: &str) -> Self {
        DiskRoot(if state_location.contains("://") {
            get_cache_directory().join(format!("{:016x}", xxh3_64(state_location.as_bytes())))
        } else {
            // A store lists only its own subdirectories, so it never sees this one.
            Path::new(state_location).join(".gale-disk")
        })
    }

    /// Returns a root that no other test uses.
    pub(crate) fn for_test() -> Self {
        static NEXT_NUMBER: AtomicU64 = AtomicU64::new(0);
        let name = format!("test-{}-{}", std::process::id(), NEXT_NUMBER.fetch_add(1, Relaxed));
        DiskRoot(get_cache_directory().join(name))
    }

    /// Returns the directory of the worker at `index`. A restarted worker keeps its index.
    pub fn get_worker_directory(&self, index: usize) -> PathBuf {
        self.0.join(format!("{WORKER_PREFIX}{}", index + 1))
    }

    /// Deletes the directories of all workers except the first `worker_count`.
    pub fn retain_workers(&self, worker_count: usize) {
        // The root may be a link to a directory that has other content.
        let is_obsolete = |name: &str| {
            let number = name.strip_prefix(WORKER_PREFIX).and_then(|number| number.parse().ok());
            number.is_some_and(|number: usize| number > worker_count)
        };
        let entries = std::fs::read_dir(&self.0).into_iter().flatten().flatten();
        for path in entries
            .filter(|entry| entry.file_name().to_str().is_some_and(is_obsolete))
            .map(|entry| entry.path())
        {
            if let Err(error) = std::fs::remove_dir_all(&path) {
                tracing::warn!("cannot delete {}: {error}", path.display());
            }
        }
    }

    /// Deletes the directories of all workers, and the root unless it is a mount point or a symbolic link.
    pub fn remove_all(&self) {
        self.retain_workers(0);
        let _ = std::fs::remove_dir(&self.0);
    }
}

/// Returns a directory in the user's cache. The temporary directory is unsuitable, since it is often a tmpfs.
fn get_cache_directory() -> PathBuf {
    let configured = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    (configured.filter(|path| path.is_absolute()))
        .or_else(|| Some(std::env::home_dir()?.join(".cache")))
        .map_or_else(|| ".gale/.gale-disk".into(), |cache| cache.join("gale/disk"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_directories_of_obsolete_workers_are_deleted() {
        let root = DiskRoot(std::env::temp_dir().join(format!("gale-disk-{}", std::process::id())));
        let names = ["worker-1", "worker-2", "worker-notes", "photos"];
        names.iter().for_each(|name| std::fs::create_dir_all(root.0.join(name)).unwrap());
        root.retain_workers(1);
        let remaining = names.map(|name| root.0.join(name).exists());
        std::fs::remove_dir_all(&root.0).unwrap();
        assert_eq!(remaining, [true, false, true, true]);
    }
}
