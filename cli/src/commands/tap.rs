//! `gale tap`

use std::io::Write;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::time::{Instant, sleep_until};

use crate::args;
use crate::backend::cluster::resolve_target;
use crate::backend::local::generate_uid;
use crate::backend::{Backend, sample_tuples};

const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);

pub async fn print_tuples(args: args::Tap) -> Result<()> {
    let (cluster, mut topology) = resolve_target(&args.target).await?;
    let deadline = Instant::now() + args.timeout;
    let mut remaining_count = args.count;
    let mut has_succeeded = false;
    let subscription = generate_uid();
    while args.follow || (remaining_count > 0 && Instant::now() < deadline) {
        let next_sample_time = Instant::now() + SAMPLE_INTERVAL;
        let stream = args.stream.as_deref();
        let samples = match sample_tuples(
            &cluster,
            &topology,
            &args.component,
            stream,
            Some(&subscription),
            remaining_count,
        )
        .await
        {
            // After the first success, `--follow` continues through restarts of the workers.
            Err(error) if args.follow && has_succeeded => {
                eprintln!("{error:#}");
                Vec::new()
            }
            result => result?,
        };
        has_succeeded = true;
        for sample in &samples {
            writeln!(std::io::stdout(), "{}", sample.tuple)?;
        }
        if !args.follow {
            remaining_count -= samples.len();
        }
        if remaining_count > 0 {
            sleep_until(next_sample_time).await;
            topology = cluster.get_topology(&topology.id).await?;
        }
    }
    ensure!(
        remaining_count < args.count,
        "no tuple has passed `{}` in {:?}",
        args.component,
        args.timeout
    );
    Ok(())
}
