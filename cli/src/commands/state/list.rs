//! `gale state list`

use std::io::Write;

use anyhow::Result;
use gale_checkpoint::{Manifest, dead_letters};
use gale_worker::describe_positions;
use jiff::Timestamp;

use crate::format::{format_table, truncate_text};

pub fn print_components(manifest: &Manifest) -> Result<()> {
    let mut rows =
        vec![["COMPONENT", "VERSION", "BYTES", "UNPUBLISHED", "STATE"].map(String::from)];
    for (name, state) in
        manifest.components.iter().filter(|(name, _)| *name != dead_letters::COMPONENT)
    {
        rows.push([
            name.clone(),
            state.version.split('/').next().unwrap_or_default().into(),
            state.compute_size().to_string(),
            state.pending_batches.iter().map(|batch| batch.size).sum::<u64>().to_string(),
            truncate_text(&state.signature, 200),
        ]);
        for position in describe_positions(&state.signature, &super::read_component_items(state)) {
            let mut row: [String; 5] = Default::default();
            row[4] = format!("  {}", truncate_text(&position, 500));
            rows.push(row);
        }
    }
    let time = Timestamp::from_microsecond(manifest.time)?;
    let finished = if manifest.finished { ", finished" } else { "" };
    Ok(write!(
        std::io::stdout(),
        "checkpoint {} of {time:.0}{finished}\n{}",
        manifest.number,
        format_table(&rows)
    )?)
}
