//! Starts the JVM of a run, and dispatches its frames until it fails or is closed.

use std::collections::{BTreeMap, HashMap};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use bytes::{Bytes, BytesMut};
use gale_spi::{
    HostServices, HostedActivity, Instant, Interrupted, TaskContext, UserMetrics, WorkerHealth,
};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufWriter};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::description;
use super::frame::{self, Frame};
use crate::child::ChildProcess;

const BUFFER_SIZE: usize = 256 << 10;
/// The status shows a reported error for this long.
const ERROR_RETENTION: Duration = Duration::from_secs(60);
/// The JVM has at least this long for its first message.
const START_TIMEOUT: Duration = Duration::from_secs(60);

const SIGKILL: i32 = 9;

/// A frame for one task, or the reason for which the JVM is unusable.
pub(super) type Event = Result<Frame>;

/// The events of each Java task of this worker, by task id, until the task takes them.
pub(super) type EventReceivers = Mutex<HashMap<u32, UnboundedReceiver<Event>>>;

struct LocalTask {
    component: usize,
    index: usize,
    name: String,
    events: UnboundedSender<Event>,
}

#[derive(Deserialize)]
struct TaskMetrics {
    task: u32,
    #[serde(default)]
    activity: HostedActivity,
    /// The increments since the previous report.
    #[serde(default)]
    counters: BTreeMap<String, f64>,
    #[serde(default)]
    gauges: BTreeMap<String, f64>,
}

struct Supervisor {
    tasks: HashMap<u32, LocalTask>,
    services: Arc<dyn HostServices>,
    user_metrics: UserMetrics,
    health: WorkerHealth,
    /// The time of the latest reported error of each subject in the status.
    error_times: HashMap<String, Instant>,
    timeout: Duration,
    process: ChildProcess,
    /// It is deleted after the process has ended, since fields are dropped in order.
    _directory: tempfile::TempDir,
}

/// Starts the JVM. Returns the tasks' events, and the future that sends `queue` and receives frames.
pub(super) fn start_jvm(
    context: TaskContext<'_>,
    services: Arc<dyn HostServices>,
    queue: UnboundedReceiver<Bytes>,
) -> Result<(EventReceivers, impl Future<Output = ()> + use<>)> {
    let plan = context.plan;
    let jvm = plan.graph.spec.java.as_ref().context("`spec.java` is not set")?;
    let owner_only = PermissionsExt::from_mode(0o700);
    let directory =
        tempfile::Builder::new().prefix("gale-java-").permissions(owner_only).tempdir()?;
    let description = description::describe_run(context, jvm, &*services, directory.path())?;
    let init = frame::encode_frame(frame::INIT, 0, &[description.to_string().as_bytes()]);

    let (socket, child_socket) = std::os::unix::net::UnixStream::pair()?;
    socket.set_nonblocking(true)?;
    let (reader, writer) = UnixStream::from_std(socket)?.into_split();
    let mut command = description::build_command(jvm, services.get_memory_limit())?;
    command.stdin(OwnedFd::from(child_socket)).stdout(Stdio::null());
    let process = ChildProcess::spawn(command, "java")
        .context("`java` components need a Java runtime of version 17 or later")?;

    let (mut tasks, mut receivers) = (HashMap::new(), HashMap::new());
    for (component, layout) in plan.layouts.iter().enumerate() {
        let description = &plan.graph.components[component];
        for index in (0..layout.task_count).filter(|_| description.kind.as_java().is_some()) {
            if services.find_worker(component, index) == Some(services.get_worker_index()) {
                let (events, receiver) = unbounded_channel();
                let (id, name) = (layout.get_task_id(index), description.name.clone());
                tasks.insert(id, LocalTask { component, index, name, events });
                receivers.insert(id, receiver);
            }
        }
    }
    let mut supervisor = Supervisor {
        tasks,
        services,
        user_metrics: context.run.metrics.clone(),
        health: context.health.clone(),
        error_times: HashMap::new(),
        timeout: jvm.get_timeout(),
        process,
        _directory: directory,
    };
    Ok((Mutex::new(receivers), async move {
        // The reader explains a failed write, since the JVM has then closed the socket.
        let writing = async {
            let _ = write_frames(writer, init, queue).await;
            std::future::pending().await
        };
        let Err(error) = tokio::select! {
            result = supervisor.read_frames(reader) => result,
            result = writing => result,
        };
        supervisor.fail_tasks(&error);
    }))
}

/// Dropping `socket` at the end tells the JVM to close its components and exit.
async fn write_frames(
    socket: OwnedWriteHalf,
    init: Bytes,
    mut queue: UnboundedReceiver<Bytes>,
) -> std::io::Result<()> {
    let mut socket = BufWriter::with_capacity(BUFFER_SIZE, socket);
    let mut message = init;
    while !message.is_empty() {
        socket.write_all(&message).await?;
        if queue.is_empty() {
            socket.flush().await?;
        }
        message = queue.recv().await.unwrap_or_default();
    }
    socket.flush().await
}

/// An exception or a hung call that has ended the JVM.
#[derive(Debug)]
struct TaskFailure {
    task: u32,
    summary: String,
}

impl std::fmt::Display for TaskFailure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.summary)
    }
}

impl Supervisor {
    async fn read_frames(&mut self, mut socket: OwnedReadHalf) -> Result<std::convert::Infallible> {
        let mut buffer = BytesMut::new();
        let mut timeout = self.timeout.max(START_TIMEOUT);
        loop {
            if buffer.capacity() - buffer.len() < BUFFER_SIZE / 4 {
                buffer.reserve(BUFFER_SIZE);
            }
            match tokio::time::timeout(timeout, socket.read_buf(&mut buffer)).await {
                Ok(Ok(1..)) => timeout = self.timeout,
                Ok(_) => return Err(self.create_exit_error()),
                Err(_) => bail!(Interrupted(format!(
                    "the JVM has been unresponsive for {timeout:?} (`java.timeout`)"
                ))),
            }
            while let Some(frame) = frame::take_frame(&mut buffer)? {
                self.dispatch_frame(frame)?;
            }
        }
    }

    /// A JVM that was killed is replaced as a killed worker is, even under `gale run`.
    fn create_exit_error(&mut self) -> anyhow::Error {
        let exit = self.process.describe_exit();
        match self.process.child.try_wait() {
            Ok(Some(status)) if status.signal() == Some(SIGKILL) => {
                anyhow!(Interrupted("the JVM was killed, possibly for lack of memory".into()))
            }
            _ => anyhow!("the JVM has stopped: {exit}"),
        }
    }

    fn dispatch_frame(&mut self, frame: Frame) -> Result<()> {
        match frame.message_type {
            frame::RELAY => self.services.send_to_worker(frame.target as usize, frame.payload),
            frame::METRICS => {
                self.record_metrics(serde_json::from_slice(&frame.payload)?);
                self.clear_errors(ERROR_RETENTION);
            }
            frame::ERROR => {
                let (name, summary, stack_trace) = self.log_error(&frame);
                let subject = format!("java:{name}");
                // The indentation marks the lines that continue a problem. `report` would log them again.
                let problem = format!("{name}: {summary}\n{stack_trace}");
                let problem = problem.trim_end().replace('\n', "\n  ");
                self.health.update(|heartbeat| {
                    heartbeat.transient_errors.insert(subject.clone(), problem);
                });
                self.error_times.insert(subject, Instant::now());
            }
            frame::FATAL => {
                let (_, summary, _) = self.log_error(&frame);
                return Err(anyhow!(TaskFailure { task: frame.target, summary }));
            }
            _ => {
                let task =
                    self.tasks.get(&frame.target).context("the JVM named an unknown task")?;
                let _ = task.events.send(Ok(frame));
            }
        }
        Ok(())
    }

    /// Logs the stack trace that follows the first line. Returns the component's name, and the
    /// start of that line and of the stack trace.
    fn log_error(&self, frame: &Frame) -> (String, String, String) {
        let component = self.tasks.get(&frame.target).map_or("java", |task| &task.name);
        let text = String::from_utf8_lossy(&frame.payload);
        let (summary, stack_trace) = text.split_once('\n').unwrap_or((&text, &text));
        for line in stack_trace.lines() {
            tracing::error!(component, "{component}: {}", line.replace('\t', "    "));
        }
        let truncate = |text: &str, max_length| text[..text.floor_char_boundary(max_length)].into();
        (component.into(), truncate(summary, 500), truncate(stack_trace, 4000))
    }

    fn record_metrics(&self, reports: Vec<TaskMetrics>) {
        for report in reports {
            let Some(task) = self.tasks.get(&report.task) else { continue };
            self.services.record_activity(task.component, task.index, &report.activity);
            for (name, increment) in report.counters {
                self.user_metrics.get_counter(&task.name, &name).inc_by(increment.max(0.0));
            }
            for (name, value) in report.gauges {
                self.user_metrics.get_gauge(&task.name, &name, task.index).set(value);
            }
        }
    }

    fn clear_errors(&mut self, min_age: Duration) {
        for (subject, _) in self.error_times.extract_if(|_, time| time.elapsed() >= min_age) {
            self.health.report(&subject, None);
        }
    }

    /// Ends the run through the task that has failed, so that the error has its path, or else any task.
    fn fail_tasks(&self, error: &anyhow::Error) {
        let culprit = error.downcast_ref::<TaskFailure>().map(|failure| failure.task);
        let culprit = culprit.filter(|id| self.tasks.contains_key(id));
        for (&id, task) in &self.tasks {
            if culprit.is_none_or(|culprit| culprit == id) {
                let message = format!("{error:#}");
                let _ = task.events.send(Err(match error.is::<Interrupted>() {
                    true => anyhow!(Interrupted(message)),
                    false => anyhow!(message),
                }));
            }
        }
        // The status does not show an interruption by itself, and this report must outlive the run.
        if error.is::<Interrupted>() {
            let health = self.health.clone();
            health.report("java", Some(error.to_string()));
            tokio::spawn(async move {
                tokio::time::sleep(ERROR_RETENTION).await;
                health.report("java", None);
            });
        }
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.clear_errors(Duration::ZERO);
    }
}
