//! The command line's arguments. The doc comments of commands and fields are the `--help` texts.

mod cluster;
mod daemon;
mod state;
mod storm;

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand, value_parser};
pub use cluster::*;
pub use daemon::*;
pub use state::*;
pub use storm::*;

const EXIT_CODES: &str = "\
Exit codes:
  0  completed, or stopped cleanly by a signal
  1  failed while running, or a test failed
  2  invalid manifest or arguments
  3  completed, with dead letters";

/// Parses the process's arguments. Exits if they are invalid, or after printing the help.
pub fn parse_command_line() -> Cli {
    // kubectl runs a binary named `kubectl-gale` as its plugin `gale`.
    let is_plugin = std::env::args_os()
        .next()
        .is_some_and(|path| path.as_encoded_bytes().ends_with(b"kubectl-gale"));
    let command = if is_plugin { Cli::command().bin_name("kubectl gale") } else { Cli::command() };
    let parse = |arguments: Vec<OsString>| {
        Cli::from_arg_matches(&command.clone().get_matches_from(arguments))
            .unwrap_or_else(|error| error.exit())
    };
    let cli = parse(std::env::args_os().collect());
    match &cli.command {
        Command::Jar(Jar { invocation, .. }) | Command::Local(Local { invocation, .. }) => {
            parse(hoist_storm_flags(std::env::args_os().collect(), &invocation.command))
        }
        _ => cli,
    }
}

/// Stream processing with Storm's model, exactly once through crashes and rebalances.
#[derive(Parser)]
#[command(name = "gale", version, after_help = EXIT_CODES)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// The log level: error, warn, info, debug or trace
    #[arg(long, global = true, env = "GALE_LOG", default_value = "info", value_name = "LEVEL")]
    pub log_level: tracing::Level,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a topology on this machine
    Run(Run),
    /// Validate a topology
    Check(Manifest),
    /// Run a topology on the fixtures of a test file, and compare what its sinks receive
    Test {
        /// The test files
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
    },
    /// Show a topology's chains, groupings and guarantee
    Explain {
        #[command(flatten)]
        manifest: Manifest,
        /// Show the plan that `gale run --workers N` would use
        #[arg(long, default_value_t = 1, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
        workers: u16,
    },
    /// Run the main class of a Storm jar, and apply its topologies to the cluster
    Jar(Jar),
    /// Run the main class of a Storm jar, and run its topologies on this machine
    Local(Local),
    /// Send the jars that a topology's pods wait for, after `gale jar --dry-run`
    Upload(Lifecycle),
    /// List the topologies on the cluster
    List(List),
    /// Show a topology's throughput, lag and bottleneck
    Status(Status),
    /// Change the number of workers, or of a component's executors
    Rebalance(Rebalance),
    /// Resume a topology's spouts
    Activate(Lifecycle),
    /// Pause a topology's spouts
    Deactivate(Lifecycle),
    /// Delete a topology after it has published its output
    Kill {
        #[command(flatten)]
        lifecycle: Lifecycle,
        /// Deactivate the topology, and wait this long before deleting it
        #[arg(short, long, default_value_t = 0, value_name = "SECONDS")]
        wait: u64,
    },
    /// Print the logs of all of a topology's workers
    Logs(Logs),
    /// Change the log level of a topology's workers, without restarting them
    LogLevel {
        #[command(flatten)]
        target: Target,
        /// The log level: error, warn, info, debug or trace [default: the initial level]
        level: Option<tracing::Level>,
    },
    /// Print a sample of the tuples that a component is emitting
    Tap(Tap),
    /// Serve the web UI on this machine
    Ui(Ui),
    /// List, export, replay or purge a topology's dead letters
    DeadLetters(DeadLetters),
    /// Copy the state of a running or stopped topology
    Savepoint(Savepoint),
    /// Show the contents of a topology's latest checkpoint
    #[command(subcommand)]
    State(State),
    /// Print a shell completion script
    Completions { shell: clap_complete::Shell },
    /// Print the CustomResourceDefinition
    Crd,
    /// Print the JSON Schema of a manifest, for completion in an editor
    Schema,
    /// Run the Kubernetes operator
    Operator(Operator),
    /// Run a worker in a pod
    #[command(hide = true)]
    Worker(Worker),
    /// Run a worker as a child process of `gale run`
    #[command(hide = true)]
    LocalWorker {
        /// The settings as JSON. They contain keys, which must not appear in the process list
        #[arg(long, env = "GALE_WORKER", hide_env_values = true)]
        settings: String,
        #[arg(long)]
        threads: NonZeroUsize,
    },
    /// Copy this binary to a path, for an image that does not contain it
    #[command(hide = true)]
    Install {
        path: PathBuf,
        /// The artifacts to download from the topology's store
        digests: Vec<String>,
    },
    /// Manage the artifacts in the store of this pod's topology
    #[command(hide = true, subcommand)]
    Artifacts(Artifacts),
    /// Convert another system's file into a Topology
    #[command(subcommand)]
    Import(Import),
    /// Wait until a topology in this pod's namespace completes, for `helm test`
    #[command(hide = true)]
    Await { topology: String },
    /// Serve a checkpoint store from a directory
    #[command(hide = true)]
    Store(Store),
}

impl Command {
    /// Returns whether the command is the main process of a long-running pod.
    pub fn is_daemon(&self) -> bool {
        matches!(self, Command::Operator(_) | Command::Worker(_) | Command::Store(_))
    }
}

#[derive(Args)]
pub struct Manifest {
    /// A file with a Topology, or - for standard input
    pub file: PathBuf,
    /// Override a value under `spec`, as in bolts.count.replicas=8
    #[arg(long = "set", value_name = "PATH=VALUE")]
    pub overrides: Vec<String>,
}

#[derive(Subcommand)]
pub enum Import {
    /// Print a Storm Flux file as a Topology, and list what cannot be converted
    Flux(Flux),
}

#[derive(Args)]
pub struct Flux {
    /// The Flux file. Class path includes are searched for in its directory and the parent directories
    pub file: PathBuf,
    /// A properties file with the values of ${NAME}
    #[arg(short, long, value_name = "FILE")]
    pub filter: Option<PathBuf>,
    /// Substitute environment variables for ${ENV-NAME}
    #[arg(short, long)]
    pub env_filter: bool,
    /// The jar with the file's Java classes, which then run unchanged
    #[arg(long)]
    pub jar: Option<String>,
    /// Jars, or directories of jars, in addition to those in $STORM_HOME/lib-worker
    #[arg(long, value_name = "A,B", value_delimiter = ',', requires = "jar")]
    pub jars: Vec<String>,
}

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub manifest: Manifest,
    /// Replace the state with this savepoint, unless it has already been restored
    #[arg(long, value_name = "DIR-OR-URL")]
    pub restore_from: Option<String>,
    #[command(flatten)]
    pub options: RunOptions,
}

#[derive(Args, Default)]
pub struct RunOptions {
    /// The number of worker processes, which communicate as pods would
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = value_parser!(u16).range(1..=64))]
    pub workers: u16,
    /// The directory or URL for checkpoints [default: .gale/NAME]
    #[arg(long, value_name = "DIR")]
    pub state: Option<String>,
    /// Start from empty state, even if an earlier run was interrupted
    #[arg(long)]
    pub fresh: bool,
    /// Serve the web UI on this machine, and keep serving it after the input ends
    #[arg(long)]
    pub ui: bool,
    /// The UI's port [default: any free port]
    #[arg(long, requires = "ui")]
    pub port: Option<u16>,
}
