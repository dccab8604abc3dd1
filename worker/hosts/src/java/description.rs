//! Describes a run to the JVM: its command line, and the plan that `Plan.java` reads.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use gale_spi::{HostServices, TaskContext, expand_variables};
use gale_topology::graph::{Component, Edge, Route};
use gale_topology::spec::Jvm;
use gale_topology::{Graph, Plan, artifact};
use serde_json::{Value, json};

use super::frame::VERSION;

/// Kryo reads the private fields of the JDK's classes.
const OPEN_PACKAGES: [&str; 4] = ["lang", "util", "util.concurrent", "util.concurrent.atomic"];

fn expand_text(text: &str) -> Result<String> {
    expand_variables(text, |value| value)
}

fn resolve_class_path_entry(entry: &str) -> Result<String> {
    let path = std::path::absolute(artifact::resolve_path(&expand_text(entry)?))?;
    let required = if path.ends_with("*") { path.parent().unwrap_or(&path) } else { &path };
    ensure!(required.exists(), "spec.java: `{}` does not exist", required.display());
    Ok(path.display().to_string())
}

/// Returns an error if a path in `jvm` does not exist. A new artifact is present only in new pods, so
/// it is not checked.
pub fn validate_jvm(jvm: &Jvm) -> Result<()> {
    (jvm.libraries.iter().chain([&jvm.jar]))
        .filter(|entry| artifact::parse_digest(entry).is_none())
        .try_for_each(|entry| resolve_class_path_entry(entry).map(drop))
}

pub(super) fn build_command(jvm: &Jvm, memory_limit: Option<u64>) -> Result<Command> {
    let launcher = match (&jvm.command, std::env::var("JAVA_HOME")) {
        (Some(command), _) => expand_text(command)?,
        (None, Ok(home)) if !home.is_empty() => format!("{home}/bin/java"),
        (None, _) => "java".into(),
    };
    let class_path =
        jvm.libraries.iter().chain([&jvm.jar]).map(|entry| resolve_class_path_entry(entry));
    let class_path = class_path.collect::<Result<Vec<_>>>()?.join(":");
    let mut command = crate::child::build_command(&launcher, &jvm.env, None)?;
    command.args(["-XX:+ExitOnOutOfMemoryError", "-XX:+DisplayVMOutputToStderr"]);
    command.arg("-Dorg.apache.logging.log4j.level=INFO");
    command.arg(format!("-Djava.io.tmpdir={}", std::env::temp_dir().display()));
    command
        .args(OPEN_PACKAGES.map(|name| format!("--add-opens=java.base/java.{name}=ALL-UNNAMED")));
    if let Some(limit) = memory_limit {
        // Unlike `-Xmx`, these yield to the user's `-Xmx`, `-Xms` and `-XX:MaxRAMPercentage`.
        command.arg(format!("-XX:MaxRAM={limit}"));
        command.args(["-XX:MaxRAMPercentage=50", "-XX:MinRAMPercentage=50"]);
    }
    command.args(&jvm.options).args(["-cp", &class_path, "dev.gale.host.Main"]);
    Ok(command)
}

/// Returns the payload of the frame `INIT`. The JVM may write to `directory`.
pub(super) fn describe_run(
    context: TaskContext<'_>,
    jvm: &Jvm,
    services: &dyn HostServices,
    directory: &Path,
) -> Result<Value> {
    let plan = context.plan;
    let components = (0..plan.layouts.len()).map(|index| describe_component(plan, index, services));
    Ok(json!({
        "version": VERSION,
        "name": context.run.topology.name,
        "lineage": context.run.lineage,
        "worker": services.get_worker_index(),
        "suspended": plan.graph.spec.suspended,
        "config": plan.graph.spec.config.clone().unwrap_or_default(),
        "jar": resolve_class_path_entry(&jvm.jar)?,
        "directory": directory,
        "workerHooks": jvm.worker_hooks,
        "timeoutMillis": jvm.get_timeout().as_millis() as u64,
        "components": components.collect::<Result<Vec<_>>>()?,
    }))
}

fn describe_component(plan: &Plan, index: usize, services: &dyn HostServices) -> Result<Value> {
    let Plan { graph, layouts } = plan;
    let (component, layout) = (&graph.components[index], &layouts[index]);
    let java = component.kind.as_java();
    let tasks = (0..layout.task_count).map(|task| {
        let first_of_executor = layout.get_executor_tasks(layout.get_task_executor(task)).start;
        Ok(json!({
            "id": layout.get_task_id(task),
            "executor": layout.get_task_id(first_of_executor),
            "worker": services.find_worker(index, task).context("a task has no worker")?,
        }))
    });
    let streams = component.streams.iter().enumerate().map(|(stream_index, stream)| {
        let id = match java {
            Some(java) if component.is_java_stream(stream_index) => {
                java.get_stream_id(&stream.name)
            }
            // Java code may have a stream of its own with the id `errors`.
            Some(_) => "__errors",
            None => &stream.name,
        };
        json!({"id": id, "fields": stream.fields})
    });
    let inputs = component.inputs.iter().map(|edge| describe_input(graph, component, edge));
    Ok(json!({
        "id": component.get_storm_id(),
        "java": java,
        "tickMillis": component.tick.map(|tick| tick.0.as_millis() as u64),
        "awaitsCheckpoint": has_checkpointed_effects(graph, index),
        "tasks": tasks.collect::<Result<Vec<_>>>()?,
        "streams": streams.collect::<Vec<_>>(),
        "inputs": inputs.collect::<Vec<_>>(),
    }))
}

fn describe_input(graph: &Graph, bolt: &Component, edge: &Edge) -> Value {
    let (route, slots, name) = match &edge.route {
        Route::Any | Route::Shuffle => ("shuffle", None, None),
        Route::LocalOrShuffle => ("localOrShuffle", None, None),
        Route::Forward | Route::Ordered | Route::Modulo => ("modulo", None, None),
        Route::Fields(slots) => ("fields", Some(slots), None),
        Route::PartialKey(slots) => ("partialKey", Some(slots), None),
        Route::All => ("all", None, None),
        Route::Global => ("global", None, None),
        Route::Direct => ("direct", None, None),
        Route::Custom(name) => ("custom", None, Some(name)),
    };
    json!({
        "component": edge.from,
        "stream": edge.stream,
        "fields": graph.get_source_stream(edge).fields,
        "route": route,
        "slots": slots,
        "name": name,
        "isJavaEdge": graph.is_java_edge(bolt, edge),
    })
}

/// Returns whether a tuple of `spout` can have an effect that only a checkpoint makes durable.
fn has_checkpointed_effects(graph: &Graph, spout: usize) -> bool {
    (graph.components.iter())
        .filter(|bolt| bolt.kind.as_java().is_none_or(|java| java.stateful))
        .any(|bolt| {
            graph.components[spout].is_spout() && graph.find_upstream(bolt).contains(&spout)
        })
}
