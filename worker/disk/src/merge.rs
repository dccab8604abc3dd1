//! Merges adjacent files in the background, so that a lookup reads few of them.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;

use anyhow::{Context as _, Result, anyhow, ensure};
use tokio::runtime::{Handle, RuntimeFlavor};

use crate::file::{FileSettings, FileWriter, SortedFile};
use crate::scan::Scan;

/// A file and its index in the history of the task.
#[derive(Clone)]
pub(crate) struct NumberedFile {
    /// Files are numbered as they are added. A merged one has the numbers of all its inputs.
    pub numbers: Range<u64>,
    pub file: Arc<SortedFile>,
}

/// Returns whether work may run on other threads. The simulation's runtime has one thread, and a
/// second would make it nondeterministic.
fn is_multithreaded() -> bool {
    Handle::try_current()
        .is_ok_and(|runtime| runtime.runtime_flavor() != RuntimeFlavor::CurrentThread)
}

/// Runs `call`, which may take seconds, while another thread takes over the runtime's other tasks.
pub(crate) fn run_blocking<T>(call: impl FnOnce() -> T) -> T {
    if is_multithreaded() { tokio::task::block_in_place(call) } else { call() }
}

enum MergeStatus {
    Running(JoinHandle<Result<SortedFile>>),
    Finished(Result<SortedFile>),
}

/// Stops the thread of a merge when it is dropped.
struct CancellationGuard(Arc<AtomicBool>);

impl Drop for CancellationGuard {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

pub(crate) struct MergeJob {
    pub numbers: Range<u64>,
    status: MergeStatus,
    _cancellation: CancellationGuard,
}

impl MergeJob {
    /// Starts to merge `inputs`. If they include the oldest file, it drops the removals and the entries
    /// that have expired at `watermark`. Otherwise those must still override older values.
    pub fn start(settings: &FileSettings, inputs: &[NumberedFile], watermark: i64) -> Result<Self> {
        let numbers = inputs[0].numbers.start..inputs[inputs.len() - 1].numbers.end;
        let drop_until = (numbers.start == 0).then_some(watermark);
        let files: Vec<_> = inputs.iter().map(|input| input.file.clone()).collect();
        let (settings, is_cancelled) = (settings.clone(), Arc::new(AtomicBool::new(false)));
        let cancellation = CancellationGuard(is_cancelled.clone());
        let merge = move || merge_files(&settings, &files, drop_until, &is_cancelled);
        let status = if is_multithreaded() {
            let thread = std::thread::Builder::new().name("state-merge".into()).spawn(merge);
            MergeStatus::Running(thread.context("cannot start the thread `state-merge`")?)
        } else {
            MergeStatus::Finished(merge())
        };
        Ok(MergeJob { numbers, status, _cancellation: cancellation })
    }

    pub fn is_finished(&self) -> bool {
        match &self.status {
            MergeStatus::Running(thread) => thread.is_finished(),
            MergeStatus::Finished(_) => true,
        }
    }

    /// Blocks until the merge has finished, and returns its output.
    pub fn wait_for_output(self) -> Result<NumberedFile> {
        let file = match self.status {
            MergeStatus::Running(thread) => {
                let result = if thread.is_finished() {
                    thread.join()
                } else {
                    run_blocking(|| thread.join())
                };
                result.map_err(|_| anyhow!("the thread `state-merge` has panicked"))?
            }
            MergeStatus::Finished(result) => result,
        };
        Ok(NumberedFile { numbers: self.numbers, file: Arc::new(file?) })
    }
}

fn merge_files(
    settings: &FileSettings,
    files: &[Arc<SortedFile>],
    drop_until: Option<i64>,
    is_cancelled: &AtomicBool,
) -> Result<SortedFile> {
    let element_count = files.iter().map(|file| file.count_filter_elements()).sum();
    let mut writer = FileWriter::new(settings, element_count)?;
    let mut scan = Scan::of_files(files.iter());
    while let Some(hash) = scan.advance()? {
        ensure!(!is_cancelled.load(Relaxed), "the merge has been cancelled");
        scan.visit_entries(|row, entry| {
            let schedule = settings.layout.describe_entry(entry);
            let is_dropped = drop_until.is_some_and(|time| schedule.has_expired(time));
            if is_dropped { Ok(()) } else { writer.write_row(hash, row, schedule) }
        })?;
    }
    writer.finish()
}
