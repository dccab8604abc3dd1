//! `gale list`

use std::io::Write;

use anyhow::Result;

use crate::args;
use crate::backend::Backend;
use crate::backend::cluster::ClusterBackend;
use crate::backend::model::{Topology, TopologySummary};
use crate::format::{format_age, format_table, truncate_text};

const HEADER: [&str; 8] =
    ["NAMESPACE", "NAME", "PHASE", "WORKERS", "CHECKPOINT", "DEAD LETTERS", "AGE", "PROBLEM"];

pub async fn print_topologies(args: args::List) -> Result<()> {
    let mut cluster = ClusterBackend::connect(&args.cluster, args.namespace.as_deref()).await?;
    cluster.all_namespaces = args.all_namespaces;
    let summaries: Vec<_> =
        cluster.list_topologies().await?.iter().map(Topology::to_summary).collect();
    if args.output.is_some() {
        writeln!(std::io::stdout(), "{}", serde_json::json!(summaries))?;
    } else if summaries.is_empty() {
        let hint =
            if args.all_namespaces { "" } else { " in this namespace; -A lists all namespaces" };
        eprintln!("there are no topologies{hint}");
    } else {
        let mut rows = vec![HEADER.map(String::from)];
        rows.extend(summaries.into_iter().map(format_row));
        write!(std::io::stdout(), "{}", format_table(&rows))?;
    }
    Ok(())
}

fn format_row(summary: TopologySummary) -> [String; HEADER.len()] {
    let status = summary.status;
    [
        summary.id.namespace,
        summary.id.name,
        format!("{:?}", summary.phase),
        format!("{}/{}", status.replicas.unwrap_or(0), summary.desired_worker_count),
        status
            .last_checkpoint
            .map_or("-".into(), |checkpoint| format!("{} ago", format_age(checkpoint.time.0))),
        status.dead_letters.unwrap_or_default().count.to_string(),
        format_age(summary.creation_time),
        summary.problems.first().map(|problem| truncate_text(problem, 80)).unwrap_or_default(),
    ]
}
