//! `gale dead-letters`

mod cluster;

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use gale_checkpoint::dead_letters::{self, DeadLetterFile};
use gale_checkpoint::{Store, read_newest_checkpoint, store};
use serde::Deserialize;

use super::pod_exec::get_state_location;
use crate::args::DeadLetters;
use crate::error::create_input_error;
use crate::format::truncate_text;

/// The maximum number of dead letters that are printed without `--export`.
const MAX_LISTED: usize = 20;

/// The fields of a stored dead letter that are displayed.
#[derive(Deserialize)]
pub struct DeadLetter {
    component: String,
    pub reason: String,
    pub time: String,
    pub tuple: Box<serde_json::value::RawValue>,
}

impl DeadLetter {
    pub fn describe_cause(&self) -> String {
        format!("{}: {}", self.component, truncate_text(&self.reason, 300))
    }
}

/// Returns the dead letters in `file`, skipping lines that cannot be parsed.
pub async fn read_dead_letters(
    store: &dyn Store,
    file: &DeadLetterFile,
) -> Result<impl Iterator<Item = DeadLetter> + use<>> {
    let lines = dead_letters::read_file(store, file).await?;
    Ok(lines.into_iter().flat_map(|line| serde_json::from_str(&line)))
}

pub async fn manage_dead_letters(args: DeadLetters) -> Result<()> {
    let location = match &args.state {
        Some(_) if args.replay => {
            return Err(create_input_error(
                "to replay the dead letters of a local run, resume it with `--set deadLetters.replay=1`, and a higher number each time",
            ));
        }
        Some(location) if !location.contains("://") && !Path::new(location).is_dir() => {
            return Err(create_input_error(format!(
                "{location} is not a directory; `gale run` keeps its state in .gale/NAME"
            )));
        }
        Some(location) => location.clone(),
        None if args.in_pod => get_state_location()?,
        None => {
            return cluster::run_on_cluster(args.topology.as_deref().unwrap_or_default(), &args)
                .await;
        }
    };
    let store = store::open(&location)?;
    let lineage = if args.all {
        None
    } else {
        let manifest = read_newest_checkpoint(&*store)
            .await?
            .with_context(|| format!("{location} has no checkpoints"))?;
        Some(manifest.lineage)
    };
    let files = dead_letters::list_files(&*store, lineage.as_deref()).await?;
    let totals = dead_letters::compute_totals(&files);
    if args.export {
        export_files(&*store, &files).await?;
        dead_letters::ensure_unchanged(&*store, &files).await?;
    } else if !args.purge {
        print_first_dead_letters(&*store, &files).await?;
        let hint = if totals.count > MAX_LISTED as u64 { "; --export prints them all" } else { "" };
        eprintln!("{} dead letters, {} bytes{hint}", totals.count, totals.size);
    }
    if args.purge {
        if args.in_pod {
            wait_for_confirmation()?;
        }
        for file in &files {
            store.delete(&file.path).await?;
        }
        eprintln!("purged {} dead letters", totals.count);
    }
    Ok(())
}

/// Prints an empty line, which the client answers when it has written all previous output.
fn wait_for_confirmation() -> Result<()> {
    println!();
    let byte_count = std::io::stdin().read_line(&mut String::new())?;
    ensure!(byte_count > 0, "the client disconnected before it confirmed the purge");
    Ok(())
}

async fn export_files(store: &dyn Store, files: &[DeadLetterFile]) -> Result<()> {
    for file in files {
        let lines = dead_letters::read_file(store, file).await?;
        let text: String = lines.into_iter().map(|line| line + "\n").collect();
        std::io::stdout().write_all(text.as_bytes())?;
    }
    Ok(())
}

async fn print_first_dead_letters(store: &dyn Store, files: &[DeadLetterFile]) -> Result<()> {
    let mut remaining_count = MAX_LISTED;
    for file in files {
        for dead_letter in read_dead_letters(store, file).await?.take(remaining_count) {
            let cause = dead_letter.describe_cause();
            let tuple = truncate_text(dead_letter.tuple.get(), 200);
            writeln!(std::io::stdout(), "{} {cause}\n    {tuple}", dead_letter.time)?;
            remaining_count -= 1;
        }
        if remaining_count == 0 {
            break;
        }
    }
    Ok(())
}
