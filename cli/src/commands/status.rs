//! `gale status`

use std::io::{IsTerminal, Write};

use anyhow::Result;
use gale_metrics::format::{format_count, format_percent};
use gale_metrics::{ComponentView, Lag, LagUnit, MIN_RATE_WINDOW};
use gale_topology::spec::AutoscalingMode;
use gale_topology::status::AutoscalingStatus;

use crate::args::{self, OutputFormat};
use crate::backend::cluster::resolve_target;
use crate::format::{format_age, format_duration, format_table, truncate_text};
use crate::monitor::{Monitor, TopologyView};

const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";
const MAX_MESSAGE_LENGTH: usize = 400;
const HEADER: [&str; 15] = [
    "COMPONENT",
    "KIND",
    "REPLICAS",
    "IN/S",
    "OUT/S",
    "FAILED/S",
    "LOAD",
    "BACKPRESSURE",
    "QUEUE",
    "LAG",
    "STATE",
    "MEMORY",
    "DISK",
    "HITS",
    "",
];

pub async fn print_status(args: args::Status) -> Result<()> {
    let (cluster, topology) = resolve_target(&args.target).await?;
    let mut monitor = Monitor::new(topology.id);
    let mut stdout = std::io::stdout();
    let mut view = monitor.collect_view(&cluster).await?;
    loop {
        // Rates need a second snapshot.
        if args.watch || (view.summary.status.workers.is_some() && view.measurement_error.is_none())
        {
            tokio::time::sleep(2 * MIN_RATE_WINDOW).await;
            view = monitor.collect_view(&cluster).await?;
        }
        match args.output {
            Some(OutputFormat::Json) => writeln!(stdout, "{}", serde_json::json!(view))?,
            None if args.watch => {
                let prefix = if stdout.is_terminal() { CLEAR_SCREEN } else { "" };
                writeln!(stdout, "{prefix}{}", format_view(&view))?;
            }
            None => write!(stdout, "{}", format_view(&view))?,
        }
        if !args.watch {
            return Ok(());
        }
    }
}

fn format_view(view: &TopologyView) -> String {
    let mut text = format!(
        "{}: {}\n{}. {}\n",
        view.summary.id.name,
        format_overview(view),
        view.diagnosis.headline,
        truncate_text(&view.diagnosis.advice, MAX_MESSAGE_LENGTH)
    );
    text.extend(view.summary.status.autoscaling.as_ref().map(format_autoscaling));
    for problem in view.summary.problems.iter().chain(&view.measurement_error) {
        text += &format!("! {}\n", truncate_text(problem, MAX_MESSAGE_LENGTH));
    }
    if view.components.is_empty() {
        return text;
    }
    let mut rows = vec![HEADER.map(String::from)];
    rows.extend(view.components.iter().map(|component| format_row(view, component)));
    format!("{text}\n{}", format_table(&rows))
}

fn format_autoscaling(status: &AutoscalingStatus) -> String {
    let mut text = match status.mode {
        AutoscalingMode::Apply => format!("Autoscaler: workers {}", status.workers),
        AutoscalingMode::Recommend => format!("Autoscaler recommends: workers {}", status.workers),
    };
    text.extend(
        status.replicas.iter().map(|(name, count)| format!(", replicas of `{name}` {count}")),
    );
    if let Some(decision) = &status.last_decision {
        text += &format!(
            "\n  {} ago: {}",
            format_age(decision.time.0),
            truncate_text(&decision.message, 2 * MAX_MESSAGE_LENGTH)
        );
    }
    if let Some(limit) = &status.limited_by {
        text += &format!("\n  Limited: {}", truncate_text(limit, MAX_MESSAGE_LENGTH));
    }
    text + "\n"
}

fn format_overview(view: &TopologyView) -> String {
    let status = &view.summary.status;
    let items = [
        Some(format!("{:?}", view.summary.phase)),
        Some(format!(
            "{} of {} workers",
            status.replicas.unwrap_or(0),
            view.summary.desired_worker_count
        )),
        view.is_measured.then(|| format!("{} tuples/s", format_count(view.throughput))),
        view.latency_p50.zip(view.latency_p99).map(|(p50, p99)| {
            format!("latency p50 {} p99 {}", format_duration(p50), format_duration(p99))
        }),
        status
            .event_time
            .as_ref()
            .and_then(|time| Some(format!("watermark {}", time.watermark.as_ref()?.0))),
        view.checkpoint_age.map(|age| format!("checkpoint {} ago", format_duration(age.max(1.0)))),
        status
            .dead_letters
            .as_ref()
            .filter(|totals| totals.count > 0)
            .map(|totals| format!("{} dead letters", totals.count)),
    ];
    items.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn format_row(view: &TopologyView, component: &ComponentView) -> [String; HEADER.len()] {
    let metrics = component.metrics;
    let has_queue = !component.inputs.is_empty() && component.chain == component.name;
    let is_bottleneck = view.diagnosis.bottleneck.as_ref() == Some(&component.name);
    let format_cell =
        |value: Option<String>| value.filter(|_| view.is_measured).unwrap_or("-".into());
    let format_ratio = |ratio: f64| format_percent(ratio.min(1.0));
    let format_size = |size: f64| (size > 0.0).then(|| format_count(size) + "B");
    [
        component.name.clone(),
        component.kind.into(),
        component.replicas.to_string(),
        format_cell(Some(format_count(metrics.received))),
        format_cell(Some(format_count(metrics.emitted))),
        format_cell(Some(format_count(metrics.failed))),
        format_cell(Some(format_ratio(metrics.get_load()))),
        format_cell(Some(format_ratio(metrics.backpressured))),
        format_cell(has_queue.then(|| format_ratio(metrics.queue_fill))),
        format_cell(component.lag.map(|lag| format_lag(lag.total))),
        format_cell(component.state_size.and_then(format_size)),
        format_cell(format_size(component.state_memory)),
        format_cell(format_size(component.state_disk)),
        format_cell(component.state_hit_ratio.map(format_ratio)),
        if is_bottleneck { "<- bottleneck".into() } else { String::new() },
    ]
}

fn format_lag(lag: Lag) -> String {
    match lag.unit {
        LagUnit::Records => format!("{} records", format_count(lag.amount)),
        LagUnit::Bytes => format!("{} bytes", format_count(lag.amount)),
        LagUnit::Seconds => format_duration(lag.amount),
    }
}
