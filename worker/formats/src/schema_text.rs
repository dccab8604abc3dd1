//! The source text of a schema, from a setting or a registry.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};

use crate::schema_registry::SchemaKind;

#[derive(Clone, Debug, Default)]
pub(crate) struct SchemaText {
    pub text: String,
    /// The name and the text of each schema that this one refers to, after those that it refers to itself.
    pub references: Vec<(String, String)>,
}

impl SchemaText {
    /// Loads the `schema` setting, which is the text itself if it has a brace or a quote, and else a path.
    pub fn load(setting: &str, kind: SchemaKind) -> Result<Self> {
        let (text, directory) = if setting.contains(['{', '"']) {
            (setting.into(), PathBuf::from("."))
        } else {
            let path = std::path::absolute(gale_spi::expand_variables(setting, |value| value)?)?;
            (read_schema_file(&path)?, path.parent().unwrap_or(&path).into())
        };
        let references = match kind {
            SchemaKind::Avro => Vec::new(),
            SchemaKind::Protobuf => crate::protobuf::load_imports(&text, &directory)?,
        };
        Ok(SchemaText { text, references })
    }
}

/// Reads a file in UTF-8, or in the encoding of its byte order mark.
pub(crate) fn read_schema_file(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path)
        .with_context(|| format!("cannot read the schema {}", path.display()))?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}
