//! Writers, rotations and kills on a real file system, from seeds. Each line must be read exactly once.
//!
//! `SEEDS=0..1000 cargo test --workspace --lib follow::model` runs more seeds.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use flate2::write::GzEncoder;
use gale_spi::{Flow, Run, Snapshot, SourceOperator, TaskContext, WorkerHealth};
use gale_topology::spec::Kind;
use gale_topology::{Graph, Plan};
use serde_json::json;

use super::Follower;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Rotation {
    Rename,
    CopyTruncate,
    /// The writer keeps its offset, and so leaves a hole.
    CopyTruncateWithHole,
}

struct LogWriter {
    path: PathBuf,
    /// The directory of the rotated files.
    old_directory: PathBuf,
    file: File,
    rotation: Rotation,
    /// Lines that each generation begins with, the same for all writers.
    banner: String,
    /// A rotated name has its number before the extension.
    keeps_extension: bool,
    is_empty: bool,
    generation_count: usize,
    uncompressed: Vec<PathBuf>,
}

/// A spout, and the state and output of its last checkpoint.
pub(super) struct Reader {
    plan: Plan,
    pub follower: Option<Follower>,
    items: Vec<Bytes>,
    pub committed: Vec<String>,
    uncommitted: Vec<String>,
}

impl Reader {
    pub fn new(spout: serde_json::Value) -> Self {
        let plan = Plan::new(Graph::from_json(&json!({"spouts": {"logs": spout}})).unwrap(), 1);
        Reader {
            plan,
            follower: None,
            items: Vec::new(),
            committed: Vec::new(),
            uncommitted: Vec::new(),
        }
    }

    /// Reads until all timeouts have expired, and commits.
    pub async fn read_to_end(&mut self) -> anyhow::Result<()> {
        for _ in 0..4 {
            self.try_read_batches(usize::MAX).await?;
            tokio::time::advance(Duration::from_secs(3)).await;
        }
        self.commit();
        Ok(())
    }

    pub fn restart(&mut self) {
        let run = Run::default();
        let health = WorkerHealth::default();
        let context = TaskContext {
            plan: &self.plan,
            component_index: 0,
            task: 0,
            run: &run,
            health: &health,
            saved_items: &self.items,
        };
        let Kind::FileSpout(settings, decode) = &context.component().kind else {
            panic!("not a file spout")
        };
        // A run ends before the next starts.
        self.follower = None;
        self.follower = Some(Follower::new(context, settings, decode).unwrap());
        self.uncommitted.clear();
    }

    /// Lets one poll pass, and reads up to `batch_count` batches.
    pub async fn read_batches(&mut self, batch_count: usize) {
        self.try_read_batches(batch_count).await.unwrap()
    }

    pub async fn try_read_batches(&mut self, batch_count: usize) -> anyhow::Result<()> {
        tokio::time::advance(super::POLL_INTERVAL).await;
        let Some(follower) = &mut self.follower else { return Ok(()) };
        follower.poll_if_due();
        for _ in 0..batch_count {
            let mut out = gale_spi::create_output(&self.plan.graph.components[0]);
            let flow = follower.next(&mut out, 300)?;
            assert!(out.errors().is_empty());
            self.uncommitted
                .extend(out.rows().iter().map(|row| row.get(0).as_str().unwrap().to_string()));
            if flow != Flow::More {
                break;
            }
        }
        Ok(())
    }

    pub fn commit(&mut self) {
        let Some(follower) = &mut self.follower else { return };
        let mut snapshot = Snapshot::default();
        follower.save(0, &mut snapshot);
        assert!(snapshot.validation.is_none());
        follower.notify_committed(0);
        self.items = snapshot.items;
        self.committed.append(&mut self.uncommitted);
    }
}

struct Simulation {
    rng: Rng,
    reader: Reader,
    /// Lines are written in CRI format, and some are split into two parts.
    is_container_log: bool,
    written: Vec<String>,
    history: Vec<String>,
}

fn open_log(path: &Path, rotation: Rotation) -> File {
    File::options()
        .create(true)
        .write(true)
        .append(rotation != Rotation::CopyTruncateWithHole)
        .open(path)
        .unwrap()
}

impl Simulation {
    /// The spout may poll between any two steps of a writer.
    async fn maybe_read_batches(&mut self) {
        if self.rng.bool() {
            let batch_count = self.rng.usize(..4);
            self.history.push(format!("read {batch_count}"));
            self.reader.read_batches(batch_count).await;
        }
    }

    fn format_cri_line(&self, tag: &str, text: &str) -> String {
        format!("{} stdout {tag} {text}\n", jiff::Timestamp::now())
    }

    /// Writes the first part of a line before one or two rotations, and the rest after them.
    async fn rotate_within_line(&mut self, writer: &mut LogWriter) {
        let mut line = format!("{}.", self.written.len());
        writer.file.write_all(self.format_cri_line("P", &line).as_bytes()).unwrap();
        for remaining_count in (0..self.rng.usize(1..3)).rev() {
            self.maybe_read_batches().await;
            self.rotate_log(writer).await;
            self.maybe_read_batches().await;
            match self.rng.u8(..4) {
                0 => self.reader.commit(),
                1 => self.reader.restart(),
                _ => {}
            }
            let part = format!("part{}", self.rng.u32(..));
            let tag = if remaining_count == 0 { "F" } else { "P" };
            writer.file.write_all(self.format_cri_line(tag, &part).as_bytes()).unwrap();
            line += &part;
        }
        self.written.push(line);
    }

    async fn append_lines(&mut self, writer: &mut LogWriter) {
        let mut text = if std::mem::take(&mut writer.is_empty) {
            writer.banner.clone()
        } else {
            String::new()
        };
        for index in 0..self.rng.usize(1..12) {
            text += &format!(
                "{}.{index} {}\n",
                self.written.len(),
                "x".repeat(self.rng.usize(..6000) >> self.rng.usize(..12))
            );
        }
        self.written.extend(text.lines().map(String::from));
        if self.is_container_log {
            text = text.lines().map(|line| self.format_cri_line("F", line)).collect();
        }
        let (first, second) = text.as_bytes().split_at(self.rng.usize(..text.len()));
        for part in [first, second] {
            writer.file.write_all(part).unwrap();
            self.maybe_read_batches().await;
        }
    }

    async fn rotate_log(&mut self, writer: &mut LogWriter) {
        writer.generation_count += 1;
        let stem = writer.path.file_stem().unwrap().display();
        let number = writer.generation_count;
        let name = if writer.keeps_extension {
            format!("{stem}.{number}.log")
        } else {
            format!("{stem}.log.{number}")
        };
        let rotated = writer.old_directory.join(name);
        if writer.rotation == Rotation::Rename {
            fs::rename(&writer.path, &rotated).unwrap();
            self.maybe_read_batches().await;
            let successor = open_log(&writer.path, writer.rotation);
            if !self.is_container_log && self.rng.bool() {
                self.append_lines(writer).await;
            }
            writer.file = successor;
        } else {
            File::create(&rotated).unwrap();
            self.maybe_read_batches().await;
            fs::copy(&writer.path, &rotated).unwrap();
            self.maybe_read_batches().await;
            writer.file.set_len(0).unwrap();
        }
        writer.is_empty = true;
        writer.uncompressed.push(rotated);
    }

    async fn compress_log(&mut self, path: &Path) {
        let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
        std::io::copy(&mut File::open(path).unwrap(), &mut encoder).unwrap();
        let compressed = encoder.finish().unwrap();
        let mut file = File::create(path.with_added_extension("gz")).unwrap();
        let (first, second) = compressed.split_at(self.rng.usize(..compressed.len()));
        for part in [first, second] {
            file.write_all(part).unwrap();
            self.maybe_read_batches().await;
        }
        fs::remove_file(path).unwrap();
    }
}

async fn simulate_rotations(seed: u64) {
    let root = tempfile::tempdir().unwrap();
    let mut rng = Rng::with_seed(seed);
    let [live, old, links] = ["live", "old", "links"].map(|name| root.path().join(name));
    [&live, &old, &links].into_iter().for_each(|directory| fs::create_dir(directory).unwrap());
    let pattern = rng.choice(["live/*.log", "live", "links/*.log", "*/app*.log*"]).unwrap();
    let is_container_log = rng.u8(..4) == 0;
    let mut writers: Vec<_> = (0..rng.usize(1..4))
        .map(|index| {
            let path = live.join(format!("app{index}.log"));
            let rotation = rng
                .choice([Rotation::Rename, Rotation::CopyTruncate, Rotation::CopyTruncateWithHole])
                .unwrap();
            std::os::unix::fs::symlink(&path, links.join(format!("app{index}.log"))).unwrap();
            let banner = "started\n".repeat(if is_container_log {
                0
            } else {
                rng.choice([0, 0, 1, 12]).unwrap()
            });
            // Such a banner fills the fingerprint, so the log's own rotated file may not be recognized.
            let has_long_banner = banner.lines().count() > 1;
            let old_directory = rng.choice([&live, &live, &old]).unwrap().clone();
            LogWriter {
                file: open_log(&path, rotation),
                path,
                old_directory,
                rotation,
                banner,
                keeps_extension: !is_container_log && rng.u8(..3) == 0 && !has_long_banner,
                is_empty: true,
                generation_count: 0,
                uncompressed: Vec::new(),
            }
        })
        .collect();
    let spout = json!({"file": {"path": root.path().join(pattern), "follow": true, "containerLog": is_container_log}});
    let reader = Reader::new(spout);
    let layouts: Vec<_> = writers
        .iter()
        .map(|writer| (writer.rotation, writer.old_directory == old, writer.banner.len()))
        .collect();
    let mut simulation = Simulation {
        rng,
        reader,
        is_container_log,
        written: Vec::new(),
        history: vec![format!("{pattern} {layouts:?}")],
    };
    // Such names are recognized only after a log with content has been found under one.
    for writer in writers.iter_mut().filter(|writer| writer.keeps_extension) {
        simulation.append_lines(writer).await;
    }
    simulation.reader.restart();
    simulation.reader.read_batches(1).await;
    simulation.reader.commit();
    for _ in 0..40 {
        let index = simulation.rng.usize(..writers.len());
        let action = simulation
            .rng
            .choice([
                "append", "append", "append", "rotate", "compress", "commit", "kill", "restart",
                "wait",
            ])
            .unwrap();
        simulation.history.push(format!("{action} {index}"));
        match action {
            "append" => simulation.append_lines(&mut writers[index]).await,
            "rotate" if is_container_log => {
                simulation.rotate_within_line(&mut writers[index]).await
            }
            "rotate" => simulation.rotate_log(&mut writers[index]).await,
            "compress" if let Some(path) = writers[index].uncompressed.pop() => {
                simulation.compress_log(&path).await
            }
            "commit" => simulation.reader.commit(),
            "kill" => simulation.reader.follower = None,
            "restart" => simulation.reader.restart(),
            "wait" => tokio::time::advance(Duration::from_secs(3)).await,
            _ => {}
        }
        simulation.maybe_read_batches().await;
    }
    if simulation.reader.follower.is_none() {
        simulation.reader.restart();
    }
    let result = simulation.reader.read_to_end().await;
    assert!(result.is_ok(), "seed {seed}: {result:?} after {}", simulation.history.join(", "));
    let mut counts = std::collections::BTreeMap::<_, i32>::new();
    for (lines, step) in [(&simulation.reader.committed, 1), (&simulation.written, -1)] {
        lines.iter().for_each(|line| *counts.entry(line.split(' ').next()).or_default() += step);
    }
    counts.retain(|_, surplus| *surplus != 0);
    assert!(counts.is_empty(), "seed {seed}: {counts:?} after {}", simulation.history.join(", "));
}

#[tokio::test(start_paused = true)]
async fn each_line_is_read_once_through_rotations_and_kills() {
    let seeds = std::env::var("SEEDS").unwrap_or("0..48".into());
    let (first, end) = seeds.split_once("..").unwrap();
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        simulate_rotations(seed).await;
    }
}
