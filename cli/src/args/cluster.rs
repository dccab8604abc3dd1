//! The arguments of the commands that operate on a cluster.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::RangedU64ValueParser;
use clap::{ArgGroup, Args, ValueEnum};

#[derive(Args, Clone)]
#[command(next_help_heading = "Cluster options")]
pub struct ClusterOptions {
    /// The kubeconfig context
    #[arg(long)]
    pub context: Option<String>,
    /// The kubeconfig file
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The user to impersonate
    #[arg(long, value_name = "USER")]
    pub r#as: Option<String>,
}

impl ClusterOptions {
    /// Returns whether neither `--context` nor `--kubeconfig` is given.
    pub fn is_default(&self) -> bool {
        self.context.is_none() && self.kubeconfig.is_none()
    }
}

#[derive(Args)]
pub struct Target {
    /// The name of the topology
    pub name: String,
    /// The namespace of the topology
    #[arg(short, long)]
    pub namespace: Option<String>,
    #[command(flatten)]
    pub cluster: ClusterOptions,
}

#[derive(Args, Clone, Copy)]
pub struct WaitOptions {
    /// How long to wait for the change to take effect
    #[arg(long, default_value = "5m", value_parser = parse_duration, help_heading = None)]
    pub timeout: Duration,
}

#[derive(Args)]
pub struct Lifecycle {
    #[command(flatten)]
    pub wait_options: WaitOptions,
    #[command(flatten)]
    pub target: Target,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum OutputFormat {
    Json,
}

#[derive(Args)]
pub struct List {
    /// The namespace
    #[arg(short, long)]
    pub namespace: Option<String>,
    /// List the topologies of all namespaces
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,
    /// A machine-readable output format
    #[arg(short, long, value_name = "FORMAT")]
    pub output: Option<OutputFormat>,
    #[command(flatten)]
    pub cluster: ClusterOptions,
}

#[derive(Args)]
pub struct Status {
    /// Refresh every 2 s
    #[arg(short, long)]
    pub watch: bool,
    /// A machine-readable output format
    #[arg(short, long, value_name = "FORMAT")]
    pub output: Option<OutputFormat>,
    #[command(flatten)]
    pub target: Target,
}

#[derive(Args)]
#[command(group(ArgGroup::new("change").required(true).multiple(true)))]
pub struct Rebalance {
    /// The name of the topology
    pub name: String,
    /// The number of workers
    #[arg(short = 'n', long = "num-workers", group = "change", value_name = "N", value_parser = parse_worker_count)]
    pub workers: Option<u32>,
    /// A component's number of executors; repeat the option for each component
    #[arg(short, long = "executor", group = "change", value_name = "COMPONENT=N", value_parser = parse_executor_count)]
    pub executors: Vec<(String, u32)>,
    /// Ignored: a rebalance takes effect at a checkpoint, and needs no time to drain
    #[arg(short, long, value_name = "SECONDS")]
    wait: Option<u64>,
    /// The namespace of the topology
    #[arg(long)]
    pub namespace: Option<String>,
    #[command(flatten)]
    pub wait_options: WaitOptions,
    #[command(flatten)]
    pub cluster: ClusterOptions,
}

#[derive(Args)]
pub struct Logs {
    /// Print only the lines of this component
    #[arg(short, long)]
    pub component: Option<String>,
    /// Stream new lines, including those of new workers
    #[arg(short, long)]
    pub follow: bool,
    /// Read only the last N lines of each worker
    #[arg(long, value_name = "N")]
    pub tail: Option<u32>,
    /// Print only lines newer than this duration, such as 10m
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub since: Option<Duration>,
    #[command(flatten)]
    pub target: Target,
}

#[derive(Args)]
pub struct Tap {
    /// Sample only this stream, such as errors
    #[arg(short, long)]
    pub stream: Option<String>,
    /// The number of tuples; with --follow, the maximum per second
    #[arg(short, long, default_value_t = 10, value_parser = RangedU64ValueParser::<usize>::new().range(1..=1000))]
    pub count: usize,
    /// Continue until interrupted
    #[arg(short, long)]
    pub follow: bool,
    /// How long to wait for tuples
    #[arg(long, default_value = "30s", value_parser = parse_duration)]
    pub timeout: Duration,
    #[command(flatten)]
    pub target: Target,
    /// The spout or bolt. For a sink, its input is sampled
    #[arg(help_heading = None)]
    pub component: String,
}

#[derive(Args)]
pub struct Ui {
    /// Show only this namespace [default: all, if you may list them]
    #[arg(short, long)]
    pub namespace: Option<String>,
    /// The port [default: any free port]
    #[arg(long)]
    pub port: Option<u16>,
    #[command(flatten)]
    pub cluster: ClusterOptions,
}

fn parse_duration(text: &str) -> Result<Duration, String> {
    let parsed = serde_json::from_value::<gale_topology::spec::Duration>(text.into());
    parsed.map(|duration| duration.0).map_err(|error| error.to_string())
}

fn parse_worker_count(text: &str) -> Result<u32, &'static str> {
    text.parse()
        .map_err(|_| "as in Storm, -n is the number of workers here; a namespace takes --namespace")
}

fn parse_executor_count(text: &str) -> Result<(String, u32), &'static str> {
    let parsed =
        text.split_once('=').and_then(|(name, count)| Some((name.into(), count.parse().ok()?)));
    parsed.ok_or("expected a component and a number, as in count=8")
}
