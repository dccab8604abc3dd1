//! The arguments of the commands that replace `storm jar` and `storm local`.

use clap::{Args, Subcommand, value_parser};

use super::{ClusterOptions, WaitOptions};

/// Storm's own flags, which it also accepts among the arguments of `main`.
const STORM_FLAGS: [&str; 3] = ["--jars", "-c", "--local-ttl"];

#[derive(Args)]
pub struct JarInvocation {
    /// Jars, or directories of jars, in addition to those in $STORM_HOME/lib-worker
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub jars: Vec<String>,
    /// Override a setting of the topology's Storm configuration
    #[arg(short = 'c', value_name = "KEY=VALUE", value_parser = parse_setting)]
    pub settings: Vec<String>,
    /// Override a value under `spec`, as in workers.image=my-jre:21
    #[arg(long = "set", value_name = "PATH=VALUE")]
    pub overrides: Vec<String>,
    /// The jar, the class with `main`, and its arguments
    #[arg(value_names = ["JAR", "CLASS", "ARGS"], required = true, num_args = 2.., trailing_var_arg = true)]
    pub command: Vec<String>,
}

#[derive(Args)]
pub struct Jar {
    /// Print each submitted topology as a manifest, and do not contact the cluster
    #[arg(long)]
    pub dry_run: bool,
    /// The namespace of the topology
    #[arg(short, long)]
    pub namespace: Option<String>,
    #[command(flatten)]
    pub invocation: JarInvocation,
    #[command(flatten)]
    pub wait_options: WaitOptions,
    #[command(flatten)]
    pub cluster: ClusterOptions,
}

#[derive(Args)]
pub struct Local {
    /// How long the topologies keep running after `main` has returned
    #[arg(long, default_value_t = 20, value_name = "SECONDS")]
    pub local_ttl: u64,
    /// The number of worker processes of each topology
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = value_parser!(u16).range(1..=64))]
    pub workers: u16,
    #[command(flatten)]
    pub invocation: JarInvocation,
}

/// The commands that `gale jar` runs in a pod, on the topology's store.
#[derive(Subcommand)]
pub enum Artifacts {
    /// Print which of these artifacts are missing, and read those from standard input
    Receive { digests: Vec<String> },
    /// Delete all other artifacts
    Prune { kept_digests: Vec<String> },
}

fn parse_setting(text: &str) -> Result<String, &'static str> {
    text.contains('=').then(|| text.into()).ok_or("expected KEY=VALUE")
}

/// Returns `arguments` with Storm's flags in `command` moved in front of the jar.
/// `command` is the value of [`JarInvocation::command`], with which `arguments` ends.
pub fn hoist_storm_flags<T: From<String>>(mut arguments: Vec<T>, command: &[String]) -> Vec<T> {
    arguments.truncate(arguments.len() - command.len());
    let mut positionals = Vec::new();
    let mut words = command.iter().cloned();
    while let Some(word) = words.next() {
        let (flag, value) =
            word.split_once('=').map_or((&*word, None), |(flag, value)| (flag, Some(value)));
        if STORM_FLAGS.contains(&flag) {
            let separate_value = if value.is_none() { words.next() } else { None };
            arguments.extend([word].into_iter().chain(separate_value).map(T::from));
        } else {
            positionals.push(T::from(word));
        }
    }
    arguments.extend(positionals);
    arguments
}
