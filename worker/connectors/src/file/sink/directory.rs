//! Publishes each batch of JSON lines as one file in a local directory.
//!
//! A batch is written under a hidden name, then recorded in the hidden commit marker of its run and
//! origin, and only then renamed. So a batch that is published again is not written twice, even if a reader
//! has moved its file.
//!
//! Two workers may publish one batch at once, and either may pause at any step. Each creates its temporary
//! files, deletes the other's, and only then reads the marker. All later steps rename those temporary
//! files, so a worker whose view of the marker may be outdated can change nothing.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;

use anyhow::Result;
use gale_spi::{MARKER_RETENTION, PendingBatch, PendingBatchId};
use gale_tuple::Batch;

#[derive(Clone)]
pub(super) struct DirectoryCommitter {
    pub path: PathBuf,
    pub prefix: String,
    pub token: u64,
}

/// A batch whose marker has been read.
struct Delivery {
    id: PendingBatchId,
    is_recorded: bool,
    /// The temporary files for the rows and for the marker.
    temporary_files: [(PathBuf, File); 2],
}

impl DirectoryCommitter {
    pub async fn run_blocking(
        &self,
        operation: impl FnOnce(&Self) -> io::Result<()> + Send + 'static,
    ) -> Result<()> {
        let directory = self.clone();
        Ok(tokio::task::spawn_blocking(move || operation(&directory)).await??)
    }

    /// Each file in this directory is named `RUN-ORIGIN.KIND.TOKEN`: by the batch, and by the run that writes it.
    fn get_temporary_directory(&self) -> PathBuf {
        self.path.join(format!(".{}.tmp", self.prefix))
    }

    /// Creates the directories, and deletes the temporary files of earlier runs.
    pub fn prepare_directory(&self) -> io::Result<()> {
        self.delete_temporary_files(|_, token| token < self.token)
    }

    /// `is_selected` is given a file's name and the token of the run that writes it.
    fn delete_temporary_files(&self, is_selected: impl Fn(&str, u64) -> bool) -> io::Result<()> {
        fs::create_dir_all(self.get_temporary_directory())?;
        for entry in fs::read_dir(self.get_temporary_directory())? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if name
                .rsplit('.')
                .next()
                .and_then(|token| token.parse().ok())
                .is_some_and(|token| is_selected(&name, token))
            {
                ignore_not_found(fs::remove_file(entry.path()))?;
            }
        }
        Ok(())
    }

    pub fn delete_old_markers(&self) -> io::Result<()> {
        let name_prefix = format!(".{}-", self.prefix);
        for entry in fs::read_dir(&self.path)? {
            let entry = entry?;
            let parse_run = |name: &str| {
                name.strip_prefix(&name_prefix)?
                    .strip_suffix(".mark")?
                    .split_once('-')?
                    .0
                    .parse::<u64>()
                    .ok()
            };
            let is_old = || {
                let modified = entry.metadata().and_then(|metadata| metadata.modified());
                modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > MARKER_RETENTION))
            };
            if entry.file_name().to_str().and_then(parse_run).is_some_and(|run| run < self.token)
                && is_old()
            {
                ignore_not_found(fs::remove_file(entry.path()))?;
            }
        }
        Ok(())
    }

    fn get_marker_path(&self, id: PendingBatchId) -> PathBuf {
        let run = if id.is_format_1() { String::new() } else { format!("{}-", id.run) };
        self.path.join(format!(".{}-{run}{}.mark", self.prefix, id.origin))
    }

    pub fn write_batch(&self, batch: &PendingBatch) -> io::Result<()> {
        self.finish_delivery(self.begin_delivery(batch.id)?, &batch.rows)
    }

    fn begin_delivery(&self, id: PendingBatchId) -> io::Result<Delivery> {
        let directory = self.get_temporary_directory();
        let name_prefix = format!("{}-{}.", id.run, id.origin);
        fs::create_dir_all(&directory)?;
        let create = |kind: &str| {
            let path = directory.join(format!("{name_prefix}{kind}.{}", self.token));
            File::create(&path).map(|file| (path, file))
        };
        let temporary_files = [create("rows")?, create("mark")?];
        self.delete_temporary_files(|name, token| {
            name.starts_with(&name_prefix) && token != self.token
        })?;
        let is_recorded =
            ignore_not_found(fs::read_to_string(self.get_marker_path(id)))? >= format_position(id);
        Ok(Delivery { id, is_recorded, temporary_files })
    }

    fn finish_delivery(
        &self,
        Delivery { id, is_recorded, temporary_files }: Delivery,
        rows: &Batch,
    ) -> io::Result<()> {
        let position = format_position(id);
        let name = format!("{}-{position}-{}", self.prefix, id.origin);
        let ready = self.path.join(format!(".{name}.ready"));
        let mut lines = Vec::with_capacity(rows.size());
        rows.iter()
            .filter_map(|row| row.get(0).as_bytes())
            .for_each(|line| lines.extend_from_slice(line));
        let writes = [(&lines[..], ready.clone()), (position.as_bytes(), self.get_marker_path(id))];
        for ((temporary, mut file), (content, destination)) in
            temporary_files.into_iter().zip(writes)
        {
            if is_recorded {
                ignore_not_found(fs::remove_file(temporary))?;
            } else {
                file.write_all(content)?;
                file.sync_all()?;
                fs::rename(temporary, destination)?;
                File::open(&self.path)?.sync_all()?;
            }
        }
        ignore_not_found(fs::rename(ready, self.path.join(format!("{name}.jsonl"))))?;
        File::open(&self.path)?.sync_all()
    }
}

/// Pads the numbers, so that positions and file names sort as text.
fn format_position(id: PendingBatchId) -> String {
    format!("{:010}-{:010}", id.run, id.sequence)
}

fn ignore_not_found<T: Default>(result: io::Result<T>) -> io::Result<T> {
    result.or_else(
        |error| if error.kind() == ErrorKind::NotFound { Ok(T::default()) } else { Err(error) },
    )
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use gale_tuple::{BatchBuilder, Value};

    use super::*;

    const RUN: u64 = 1 << 60;

    fn create_batch(run: u64, sequence: u64) -> PendingBatch {
        let mut rows = BatchBuilder::default();
        rows.push(&[Value::Bytes(format!("{sequence}\n").as_bytes())]);
        PendingBatch { id: PendingBatchId { run, sequence, origin: 3 }, rows: rows.into() }
    }

    fn open_directory(root: &tempfile::TempDir, token: u64) -> DirectoryCommitter {
        DirectoryCommitter { path: root.path().into(), prefix: "out".into(), token }
    }

    /// Reads and deletes the published files, as a reader may.
    fn take_output(root: &tempfile::TempDir) -> String {
        let files =
            glob::glob(&format!("{}/*.jsonl", root.path().display())).unwrap().map(Result::unwrap);
        files
            .map(|path| (fs::read_to_string(&path).unwrap(), fs::remove_file(path).unwrap()).0)
            .collect()
    }

    #[test]
    fn republished_batch_is_not_written_again_even_if_its_file_was_deleted() {
        for run in [1, RUN] {
            let root = tempfile::tempdir().unwrap();
            open_directory(&root, run).write_batch(&create_batch(run, 2)).unwrap();
            assert_eq!(take_output(&root), "2\n");
            open_directory(&root, RUN + 1).write_batch(&create_batch(run, 2)).unwrap();
            assert_eq!(take_output(&root), "");
        }
    }

    #[test]
    fn worker_that_pauses_after_its_marker_check_writes_no_duplicate() {
        for (paused_token, other_token) in [(RUN, RUN + 1), (RUN + 1, RUN)] {
            let root = tempfile::tempdir().unwrap();
            let batches = [1, 2].map(|sequence| create_batch(RUN, sequence));
            let [paused, other] =
                [paused_token, other_token].map(|token| open_directory(&root, token));
            let delivery = paused.begin_delivery(batches[0].id).unwrap();
            batches.iter().for_each(|batch| other.write_batch(batch).unwrap());
            assert_eq!(take_output(&root), "1\n2\n");
            assert!(paused.finish_delivery(delivery, &batches[0].rows).is_err());
            batches.iter().for_each(|batch| paused.write_batch(batch).unwrap());
            assert_eq!(take_output(&root), "");
        }
    }

    #[test]
    fn only_old_markers_of_earlier_runs_are_pruned() {
        let root = tempfile::tempdir().unwrap();
        let runs = [RUN, RUN + 1, RUN + 2];
        let directory = open_directory(&root, RUN + 2);
        let markers = runs.map(|run| directory.get_marker_path(create_batch(run, 1).id));
        runs.iter().for_each(|&run| directory.write_batch(&create_batch(run, 1)).unwrap());
        for marker in [&markers[0], &markers[2]] {
            File::open(marker)
                .unwrap()
                .set_modified(SystemTime::now() - 2 * MARKER_RETENTION)
                .unwrap();
        }
        directory.delete_old_markers().unwrap();
        assert_eq!(markers.map(|marker| marker.exists()), [false, true, true]);
    }
}
