//! Lists the sources of `sdk/java`, which the binary embeds so that building it needs no Java.

use std::fmt::Write;
use std::path::{Path, PathBuf};

/// A link to `sdk/java/src`, through which the sources become part of the crate's package.
const SOURCE_DIRECTORY: &str = "src/storm/java";

fn collect_sources(directory: &Path, sources: &mut Vec<PathBuf>) -> std::io::Result<()> {
    for entry in directory.read_dir()? {
        let path = entry?.path();
        if path.is_dir() {
            collect_sources(&path, sources)?;
        } else if path.extension().is_some_and(|extension| extension == "java") {
            sources.push(path);
        }
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed={SOURCE_DIRECTORY}");
    let root = std::env::current_dir()?.join(SOURCE_DIRECTORY);
    let mut sources = Vec::new();
    collect_sources(&root, &mut sources)?;
    sources.sort();
    let mut items = String::new();
    for path in &sources {
        writeln!(items, "({:?}, include_str!({path:?})),", path.strip_prefix(&root)?)?;
    }
    let output = Path::new(&std::env::var("OUT_DIR")?).join("java_sources.rs");
    Ok(std::fs::write(output, format!("&[{items}]"))?)
}
