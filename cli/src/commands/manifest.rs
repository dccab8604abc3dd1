//! `gale check` and `gale explain`, and the loading of the manifest that the arguments name.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use anyhow::Result;
use gale_manifest::{MAX_MANIFEST_SIZE, Manifest};
use gale_topology::{Graph, Plan};

use crate::args;
use crate::controller::get_default_parallelism;
use crate::error::{InputError, create_input_error};

/// The number of reported errors is limited, because finding the line of each parses the file again.
const MAX_REPORTED_ERRORS: usize = 50;

pub fn check_manifest(args: &args::Manifest) -> Result<()> {
    let (name, graph) = load_manifest(args)?;
    eprintln!("{name} is valid: {} components", graph.components.len());
    Ok(())
}

pub fn print_plan(args: &args::Manifest, worker_count: u16) -> Result<()> {
    let (_, graph) = load_manifest(args)?;
    let plan = Plan::new(graph, get_default_parallelism(worker_count));
    Ok(write!(std::io::stdout(), "{plan}")?)
}

/// Reads and validates the manifest, and returns the topology's name and graph.
pub fn load_manifest(args: &args::Manifest) -> Result<(String, Graph)> {
    let file = args.file.display();
    let create_file_error =
        |cause: &dyn std::fmt::Display| create_input_error(format!("{file}: {cause}"));
    let text = read_text(&args.file).map_err(|cause| create_file_error(&cause))?;
    let mut manifest = Manifest::parse(&text).map_err(|cause| create_file_error(&cause))?;
    apply_overrides(&mut manifest, &args.overrides)?;
    let graph = manifest.validate().map_err(|errors| {
        let messages = errors.0.iter().take(MAX_REPORTED_ERRORS).map(|error| {
            let line = manifest.find_line(&error.field_path).map(|line| format!(":{line}"));
            format!("{file}{}: {error}", line.unwrap_or_default())
        });
        let omitted_count = errors.0.len().saturating_sub(MAX_REPORTED_ERRORS);
        InputError { messages: messages.collect(), omitted_count }
    })?;
    Ok((manifest.name().into(), graph))
}

/// Applies the values of `--set`.
pub fn apply_overrides(manifest: &mut Manifest<'_>, overrides: &[String]) -> Result<()> {
    overrides.iter().try_for_each(|assignment| {
        manifest
            .apply_override(assignment)
            .map_err(|cause| create_input_error(format!("--set {assignment}: {cause}")))
    })
}

/// Reads a file in UTF-8, or in UTF-16 with a BOM. The path `-` is standard input.
pub fn read_text(path: &Path) -> Result<String, String> {
    let bytes = read_bytes(path).map_err(|error| error.to_string())?;
    let (text, _, has_errors) = encoding_rs::UTF_8.decode(&bytes);
    if text.len() > MAX_MANIFEST_SIZE {
        Err(format!(
            "the file is larger than {MAX_MANIFEST_SIZE} bytes, the maximum size of a Kubernetes object"
        ))
    } else if has_errors {
        Err("the file is not UTF-8".into())
    } else {
        Ok(text.into_owned())
    }
}

fn read_bytes(path: &Path) -> std::io::Result<Vec<u8>> {
    let source: Box<dyn Read> = match path.to_str() {
        Some("-") => Box::new(std::io::stdin()),
        _ => Box::new(File::open(path)?),
    };
    let mut bytes = Vec::new();
    // The limit admits the largest manifest in UTF-16, and enough of a larger one to detect it.
    source.take(2 * MAX_MANIFEST_SIZE as u64 + 4).read_to_end(&mut bytes)?;
    Ok(bytes)
}
