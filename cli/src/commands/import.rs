//! `gale import flux`

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use gale_manifest::flux::{ImportContext, import};
use gale_manifest::{Manifest, to_yaml};
use java_properties::PropertiesIter;

use super::manifest::read_text;
use crate::args;
use crate::error::create_input_error;

pub fn import_flux(args: &args::Flux) -> Result<()> {
    let mut properties = match &args.filter {
        Some(path) => read_properties(path)
            .map_err(|cause| create_input_error(format!("{}: {cause}", path.display())))?,
        None => BTreeMap::new(),
    };
    if args.env_filter {
        properties.extend(std::env::vars_os().filter_map(|(name, value)| {
            Some((format!("ENV-{}", name.to_str()?), value.into_string().ok()?))
        }));
    }
    let read_include = |file: &str, is_resource: bool| {
        read_text(&if is_resource { find_resource(&args.file, file) } else { file.into() })
    };
    let mut imported = read_text(&args.file)
        .and_then(|text| import(&text, &ImportContext { properties, read_include: &read_include }))
        .map_err(|cause| create_input_error(format!("{}: {cause}", args.file.display())))?;

    let yaml = to_yaml(&imported.topology);
    let errors =
        Manifest::parse(&yaml).map_err(create_input_error)?.validate().err().unwrap_or_default();
    imported.warnings.extend(errors.0.iter().map(ToString::to_string));
    let mut stdout = std::io::stdout();
    for line in imported.warnings.iter().flat_map(|warning| warning.lines()) {
        eprintln!("note: {line}");
        writeln!(stdout, "# {}", line.replace(char::is_control, " "))?;
    }
    Ok(write!(stdout, "{yaml}")?)
}

fn read_properties(path: &Path) -> Result<BTreeMap<String, String>, String> {
    let text = read_text(path)?;
    let mut properties = BTreeMap::new();
    PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8)
        .read_into(|key, value| drop(properties.insert(key, value)))
        .map_err(|error| error.to_string())?;
    Ok(properties)
}

/// Returns the path of the class path resource `name`. The class path's root is the nearest ancestor of
/// `flux_file` that contains the resource. Java resolves a name without a leading slash against the
/// package of Flux's parser.
fn find_resource(flux_file: &Path, name: &str) -> PathBuf {
    let flux_file = flux_file.canonicalize().unwrap_or_else(|_| flux_file.into());
    let relative_path = name
        .strip_prefix('/')
        .map_or_else(|| format!("org/apache/storm/flux/parser/{name}"), String::from);
    let mut candidates = flux_file.ancestors().skip(1).map(|root| root.join(&relative_path));
    candidates
        .find(|path| path.is_file())
        .unwrap_or_else(|| flux_file.with_file_name(name.trim_start_matches('/')))
}
