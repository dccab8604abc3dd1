//! `gale logs` and `gale log-level`

use std::collections::BTreeSet;
use std::io::Write;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use futures::stream::FuturesUnordered;
use futures::{AsyncBufReadExt, StreamExt};
use gale_topology::protocol::pod::{CONTAINER_NAME, LOG_LEVEL_ANNOTATION};
use gale_topology::spec::Kind;
use k8s_openapi::api::core::v1::Pod;
use kube::api::LogParams;
use kube::{Api, ResourceExt};
use serde_json::json;

use crate::args;
use crate::backend::Backend;
use crate::backend::cluster::{FORBIDDEN, PodFilter, resolve_target};
use crate::backend::model::find_component;

/// The interval at which `--follow` lists the pods, to find those that a rebalance or a restart has created.
const POD_POLL_INTERVAL: Duration = Duration::from_secs(2);

/// Selects the log lines of one component.
struct ComponentFilter {
    /// The logfmt field that names the component, as `component=NAME`.
    field: String,
    /// Whether the component is a `print` bolt, whose JSON lines do not name it.
    is_print_bolt: bool,
}

impl ComponentFilter {
    fn matches(&self, line: &str) -> bool {
        if line.starts_with('{') {
            self.is_print_bolt
        } else {
            split_logfmt_fields(line).any(|field| field == self.field)
        }
    }
}

/// Splits `line` at the spaces that are not within a quoted value.
fn split_logfmt_fields(line: &str) -> impl Iterator<Item = &str> {
    let mut is_quoted = false;
    let mut is_escaped = false;
    line.split(move |character| {
        is_quoted ^= character == '"' && !is_escaped;
        is_escaped = character == '\\' && !is_escaped;
        character == ' ' && !is_quoted
    })
}

pub async fn set_log_level(target: &args::Target, level: Option<tracing::Level>) -> Result<()> {
    let (cluster, topology) = resolve_target(target).await?;
    let level = level.map(|level| level.as_str().to_lowercase());
    let patch = json!({"metadata": {"annotations": {LOG_LEVEL_ANNOTATION: level}}});
    cluster.patch_object(&topology, patch).await?;
    eprintln!(
        "the workers of {} log at {}",
        target.name,
        level.as_deref().unwrap_or("their initial level")
    );
    Ok(())
}

pub async fn print_logs(args: args::Logs) -> Result<()> {
    let (cluster, topology) = resolve_target(&args.target).await?;
    let mut filter = None;
    if let Some(name) = &args.component {
        let plan = cluster.get_plan(&topology).await?;
        let component = find_component(&plan.graph, name)?;
        filter = Some(ComponentFilter {
            field: format!("component={}", component.name),
            is_print_bolt: component.kind == Kind::Print,
        });
    }
    let params = LogParams {
        container: Some(CONTAINER_NAME.into()),
        follow: args.follow,
        tail_lines: args.tail.map(i64::from),
        since_seconds: args.since.map(|since| since.as_secs().max(1) as i64),
        ..LogParams::default()
    };
    let api = cluster.create_api::<Pod>(&topology.id);
    let mut seen_containers = BTreeSet::new();
    let mut log_streams = FuturesUnordered::new();
    loop {
        for pod in cluster.list_pods(&topology.id, PodFilter::Workers).await? {
            if seen_containers.insert(get_container_id(&pod)) {
                let log_stream = print_pod_log(&api, pod.name_any(), &params, filter.as_ref());
                if args.follow { log_streams.push(log_stream) } else { log_stream.await? }
            }
        }
        if !args.follow {
            ensure!(!seen_containers.is_empty(), "no worker of {} has started", topology.id.name);
            return Ok(());
        }
        let mut next_poll = std::pin::pin!(tokio::time::sleep(POD_POLL_INTERVAL));
        loop {
            tokio::select! {
                Some(result) = log_streams.next() => result?,
                () = &mut next_poll => break,
            }
        }
    }
}

fn get_container_id(pod: &Pod) -> Option<String> {
    let containers = pod.status.as_ref()?.container_statuses.as_ref()?;
    containers.iter().find(|container| container.name == CONTAINER_NAME)?.container_id.clone()
}

async fn print_pod_log(
    api: &Api<Pod>,
    pod_name: String,
    params: &LogParams,
    filter: Option<&ComponentFilter>,
) -> Result<()> {
    let mut log = match api.log_stream(&pod_name, params).await {
        Ok(log) => Box::pin(log),
        Err(kube::Error::Api(status)) if status.code == FORBIDDEN => bail!(status.message),
        // If one node is down, the logs of the other pods are still needed.
        Err(error) => {
            eprintln!("{pod_name}: {error}");
            return Ok(());
        }
    };
    let mut line = Vec::new();
    while log.read_until(b'\n', &mut line).await.is_ok_and(|size| size > 0) {
        let text = String::from_utf8_lossy(&line);
        if filter.is_none_or(|filter| filter.matches(text.trim_end())) {
            writeln!(std::io::stdout(), "{pod_name} {}", text.trim_end())?;
        }
        line.clear();
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_filter_matches_the_component_field_and_ignores_the_message() {
        let filter = ComponentFilter { field: "component=save".into(), is_print_bolt: false };
        assert!(filter.matches(r#"level=warn message="a 5\" disk at C:\\" component=save"#));
        assert!(!filter.matches(r#"level=warn message="a \" component=save b" component=load"#));
        assert!(!filter.matches(r#"{"word":"a"}"#));
    }
}
