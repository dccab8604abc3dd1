//! The arguments of the commands that read a topology's checkpoint store.

use clap::{Args, Subcommand};

use super::cluster::{ClusterOptions, WaitOptions};

#[derive(Args)]
pub struct StateSource {
    /// A topology on the cluster [default: the only `gale run` in .gale]
    #[arg(value_name = "NAME")]
    pub topology: Option<String>,
    /// The state of a `gale run`, such as .gale/NAME, or a savepoint
    #[arg(long, value_name = "DIR")]
    pub state: Option<String>,
    /// The namespace of the topology
    #[arg(short, long)]
    pub namespace: Option<String>,
    #[command(flatten)]
    pub cluster: ClusterOptions,
    /// Run in a pod on behalf of a client: read the state's location from the environment
    #[arg(long, hide = true)]
    pub in_pod: bool,
}

#[derive(Args)]
pub struct Savepoint {
    /// An empty directory on this machine, or a URL such as s3://BUCKET/PREFIX
    #[arg(long, value_name = "DIR-OR-URL")]
    pub to: String,
    #[command(flatten)]
    pub source: StateSource,
}

#[derive(Subcommand)]
pub enum State {
    /// Show the size of each component's state, and each spout's positions
    List(StateSource),
    /// Print a component's keys and values as JSON lines
    Dump {
        /// A spout or a bolt
        component: String,
        #[command(flatten)]
        source: StateSource,
    },
}

#[derive(Args)]
pub struct DeadLetters {
    /// A topology on the cluster
    #[arg(required_unless_present = "state", conflicts_with = "state")]
    pub topology: Option<String>,
    /// The state of a `gale run`, such as .gale/NAME
    #[arg(long, value_name = "DIR")]
    pub state: Option<String>,
    /// Print all dead letters in full, as JSON lines
    #[arg(long)]
    pub export: bool,
    /// Delete the dead letters; with --export, only those that were printed
    #[arg(long)]
    pub purge: bool,
    /// Send the dead letters to their components again, after the cause is fixed
    #[arg(long, conflicts_with_all = ["export", "purge", "all"])]
    pub replay: bool,
    /// Include the dead letters from before `gale run --fresh`
    #[arg(long)]
    pub all: bool,
    /// The namespace of the topology
    #[arg(short, long)]
    pub namespace: Option<String>,
    #[command(flatten)]
    pub cluster: ClusterOptions,
    #[command(flatten)]
    pub wait_options: WaitOptions,
    /// Run in a pod on behalf of a client: read the state's location from the environment, and purge
    /// only after the client confirms
    #[arg(long, hide = true)]
    pub in_pod: bool,
}
