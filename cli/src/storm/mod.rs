//! `gale jar` and `gale local`, which run the `main` of a Storm jar in place of the `storm` command.
//!
//! The JVM calls an adapter in `sdk/java` instead of Nimbus. The adapter converts each submitted topology
//! to a spec, and sends it and the other calls to this process, as [`request`]s over a Unix socket.

mod class_path;
mod cluster;
mod local;
pub mod name;
mod request;
mod session;
mod update;

use std::path::Path;
use std::process::{ExitCode, Stdio};
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use gale_worker::Registry;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::net::UnixListener;
use tokio::process::{Child, Command};
use tokio::task::{LocalSet, spawn_local};

use self::class_path::{ClassPath, find_java_tool};
pub use self::cluster::{ClusterDestination, upload_artifacts};
use self::local::LocalRuns;
pub use self::session::Destination;
use self::session::Session;
use crate::args::JarInvocation;
use crate::commands::create_private_directory;
use crate::signals::ShutdownSignals;

/// The messages of `StormSubmitter` are about Nimbus, and include the configuration with its secrets.
const LOG_CONFIGURATION: &str = r#"<Configuration>
  <Appenders><Console name="err" target="SYSTEM_ERR"><PatternLayout pattern="%p %c{1}: %m%n"/></Console></Appenders>
  <Loggers>
    <Logger name="org.apache.storm.StormSubmitter" level="off"/>
    <Logger name="org.apache.storm" level="warn"/>
    <Root level="info"><AppenderRef ref="err"/></Root>
  </Loggers>
</Configuration>"#;

/// Runs the `main` of `invocation`, and executes its requests until it exits.
pub async fn run_main(
    invocation: JarInvocation,
    destination: Destination,
    registry: Arc<Registry>,
) -> Result<ExitCode> {
    let directory = create_private_directory()?;
    let class_path = ClassPath::resolve(&invocation).await?;
    let socket_path = directory.path().join("socket");
    let listener = UnixListener::bind(&socket_path)
        .with_context(|| format!("cannot listen on {}", socket_path.display()))?;
    let mut signals = ShutdownSignals::new()?;
    let mut jvm = spawn_jvm(&invocation, &class_path, &destination, &socket_path)?;

    let worker_count = match destination {
        Destination::Local { worker_count, .. } => worker_count,
        _ => 1,
    };
    let (local_runs, mut failures) = LocalRuns::new(registry, worker_count);
    let session = Rc::new(Session::new(destination, class_path, invocation.overrides, local_runs));
    let serving = async {
        let result = loop {
            tokio::select! {
                // Ctrl-C also terminates the JVM, which is then not a failure of `main`.
                biased;
                () = signals.recv() => break session.handle_interruption(),
                Some(failure) = failures.recv() => break Err(failure),
                status = jvm.wait() => break status.map_err(Into::into).and_then(convert_exit_status),
                Ok((socket, _)) = listener.accept() => {
                    spawn_local(request::serve_connection(socket, session.clone()));
                }
            }
        };
        let _ = jvm.kill().await;
        session.local_runs.stop_all().await;
        // A `main` may catch the exception that reports a failed request, and exit with 0.
        session.take_error().or(failures.try_recv().ok()).map_or(result, Err)
    };
    LocalSet::new().run_until(serving).await
}

fn convert_exit_status(status: std::process::ExitStatus) -> Result<ExitCode> {
    match status.code() {
        Some(code) => Ok(ExitCode::from(code as u8)),
        None => bail!("the JVM of `main` has exited ({status})"),
    }
}

fn spawn_jvm(
    invocation: &JarInvocation,
    class_path: &ClassPath,
    destination: &Destination,
    socket_path: &Path,
) -> Result<Child> {
    let log_configuration = socket_path.with_file_name("log4j2.xml");
    std::fs::write(&log_configuration, LOG_CONFIGURATION)?;
    let settings = invocation.settings.iter();
    let settings = settings.map(|text| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string());
    let java = find_java_tool("java");
    let mut command = Command::new(&java);
    command
        .arg(format!("-Dlog4j.configurationFile={}", log_configuration.display()))
        .args(std::env::var("STORM_JAR_JVM_OPTS").unwrap_or_default().split_whitespace())
        .arg(format!("-Dgale.socket={}", socket_path.display()))
        .arg(format!("-Dgale.queues={}", socket_path.with_file_name("queues").display()))
        .arg(format!("-Dgale.local={}", matches!(destination, Destination::Local { .. })))
        .arg(format!("-Dstorm.jar={}", class_path.jar.display()))
        .arg(format!("-Dstorm.options={}", settings.collect::<Vec<_>>().join(",")))
        .arg("-cp")
        .arg(class_path.format_for_main()?)
        .arg("dev.gale.submit.Launcher")
        .args(&invocation.command[1..])
        .kill_on_drop(true);
    if matches!(destination, Destination::StandardOutput) {
        command.stdout(Stdio::from(std::io::stderr()));
    }
    command.spawn().with_context(|| format!("cannot run {}", java.display()))
}
