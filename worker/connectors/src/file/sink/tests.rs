//! Tests of the journal's protocol, with workers that crash, pause and overlap.

use std::path::{Path, PathBuf};

use gale_formats::parquet::ParquetWriter;
use gale_spi::{PendingBatch, PendingBatchId, SinkCommitter};
use gale_topology::spec::{ColumnType, FileStorage};
use gale_tuple::{BatchBuilder, Value};

use super::committer::{FileCommitter, resolve_stored_path};
use super::section::{Layout, write_section};

const RUN: u64 = 1 << 60;
const BATCH_COUNT: u64 = 8;
const ROWS_PER_BATCH: u64 = 5;
const PARTITION_COUNT: u64 = 3;

fn create_committer(root: &Path, token: u64) -> FileCommitter {
    let path = root.display().to_string();
    FileCommitter { path, token, task_count: 1, keeps_files_open: true, ..FileCommitter::default() }
}

/// Returns batches of consecutive numbers, with requests to close at random rows and at the end.
fn create_batches(rng: &mut fastrand::Rng) -> Vec<PendingBatch> {
    let create_batch = |index| {
        let mut rows = BatchBuilder::default();
        for number in index * ROWS_PER_BATCH..(index + 1) * ROWS_PER_BATCH {
            let directory = format!("k={}/", number % PARTITION_COUNT);
            let line = format!("{number}\n");
            let layout = Layout::Json.encode();
            rows.row(|row| write_section(row, directory.as_bytes(), &layout, line.as_bytes()));
            if rng.u8(..10) == 0 || number + 1 == BATCH_COUNT * ROWS_PER_BATCH {
                rows.push(&[Value::Null]);
            }
        }
        let id = PendingBatchId { run: RUN, sequence: index + 1, origin: 0 };
        PendingBatch { id, rows: rows.into() }
    };
    (0..BATCH_COUNT).map(create_batch).collect()
}

/// Reads and deletes the published files, as a reader may.
fn take_output(root: &Path, numbers: &mut Vec<u64>) {
    for path in glob::glob(&format!("{}/k=*/*.jsonl", root.display())).unwrap().map(Result::unwrap)
    {
        let content = std::fs::read_to_string(&path).unwrap();
        std::fs::remove_file(&path).unwrap();
        let rows: Vec<u64> = content.lines().map(|line| line.parse().unwrap()).collect();
        assert!(rows.windows(2).all(|pair| pair[0] + PARTITION_COUNT == pair[1]), "{rows:?}");
        numbers.extend(rows);
    }
}

async fn publish_batches(root: &Path, token: u64, batches: &[PendingBatch]) {
    let mut committer = create_committer(root, token);
    while committer.connect().await.is_err() {}
    for batch in batches {
        while committer.commit(batch, &[]).await.is_err() {}
    }
}

/// Polls `worker` for up to `step_count` of its operations. Returns whether it has finished.
async fn run_steps(worker: &mut (impl Future<Output = ()> + Unpin), step_count: u32) -> bool {
    let mut remaining_count = step_count;
    std::future::poll_fn(|context| match remaining_count.checked_sub(1) {
        None => false.into(),
        Some(count) => {
            remaining_count = count;
            futures::FutureExt::poll_unpin(worker, context).map(|()| true)
        }
    })
    .await
}

#[tokio::test]
async fn each_row_is_published_once_by_workers_that_pause_or_crash_at_any_step() {
    for seed in 0..8 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let root = tempfile::tempdir().unwrap();
        let batches = create_batches(&mut rng);
        let mut numbers = Vec::new();
        let mut workers = Vec::new();
        for token in RUN..RUN + 3 {
            workers.push(Box::pin(publish_batches(root.path(), token, &batches)));
            for _ in 0..4 {
                let index = rng.usize(..workers.len().max(1));
                if let Some(worker) = workers.get_mut(index)
                    && (run_steps(worker, rng.u32(..25)).await || rng.u8(..8) == 0)
                {
                    drop(workers.remove(index));
                }
                take_output(root.path(), &mut numbers);
            }
        }
        workers.push(Box::pin(publish_batches(root.path(), RUN + 3, &batches)));
        while let Some(worker) = workers.pop() {
            worker.await;
            take_output(root.path(), &mut numbers);
        }
        numbers.sort_unstable();
        assert_eq!(numbers, Vec::from_iter(0..BATCH_COUNT * ROWS_PER_BATCH), "seed {seed}");
    }
}

#[tokio::test]
async fn line_of_an_earlier_release_finds_its_marker_under_other_settings() {
    let root = tempfile::tempdir().unwrap();
    let mut rows = BatchBuilder::default();
    rows.push(&[Value::Bytes(b"{}\n")]);
    let id = PendingBatchId { run: RUN, sequence: 1, origin: 0 };
    std::fs::write(root.path().join(format!(".-{RUN}-0.mark")), format!("{RUN}-0000000001"))
        .unwrap();
    publish_batches(root.path(), RUN + 1, &[PendingBatch { id, rows: rows.into() }]).await;
    assert_eq!(glob::glob(&format!("{}/**/*.jsonl", root.path().display())).unwrap().count(), 0);
}

#[tokio::test]
async fn open_files_of_the_stored_journal_are_closed() {
    let root = tempfile::tempdir().unwrap();
    let sample = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/samples/file-journal-1");
    for source in glob::glob(&format!("{sample}/*/*/*")).unwrap().map(Result::unwrap) {
        let components: Vec<_> = source.iter().collect();
        let target = root.path().join(PathBuf::from_iter(&components[components.len() - 3..]));
        std::fs::create_dir_all(target.parent().unwrap()).unwrap();
        std::fs::copy(source, target).unwrap();
    }
    for name in ["csv", "parquet"] {
        let prefix = format!("{name}-ebdadbb693268af7");
        let mut committer = FileCommitter { prefix, ..create_committer(root.path(), u64::MAX) };
        committer.connect().await.unwrap();
    }
    let read_files = |pattern| {
        let paths = glob::glob(&format!("{}/{pattern}", root.path().display())).unwrap();
        Vec::from_iter(paths.map(|path| std::fs::read(path.unwrap()).unwrap()))
    };
    let expected = [0, 2, 1, 3].map(|id| format!("id,name\n{id},n{id}\n").into_bytes());
    assert_eq!(read_files("odd=*/*.csv"), expected);

    let mut rows = BatchBuilder::default();
    (0..4).for_each(|id| rows.push(&[Value::Int(id), format!("n{id}").as_str().into()]));
    let columns = vec![("id".into(), ColumnType::Int), ("name".into(), ColumnType::String)];
    let mut writer = ParquetWriter::new(columns).unwrap();
    let expected = [writer.encode_row_group(&[rows.into()]).unwrap(), writer.finish().unwrap()];
    assert_eq!(read_files("*.parquet"), [expected.concat()]);
}

#[test]
fn stored_path_is_absolute_and_has_no_credentials() {
    let absolute = std::env::current_dir().unwrap().join("out");
    for (path, expected) in [
        ("out", absolute.to_str().unwrap()),
        ("/data/$(out)", "/data/$(out)"),
        ("s3://key:secret@bucket/out?token=secret", "s3://bucket/out"),
        ("az://container@account.example/out?sig=secret", "az://container@account.example/out"),
    ] {
        let storage = FileStorage::from_path(path).unwrap();
        assert_eq!(resolve_stored_path(path, storage).unwrap(), expected);
    }
}
