//! Compiles `.proto` text to descriptors.

use std::collections::HashMap;
use std::path::{Component, Path};

use anyhow::{Context as _, Result, anyhow, ensure};
use base64::Engine as _;
use prost_reflect::{FileDescriptor, MessageDescriptor};
use protox::file::{File, FileResolver, GoogleFileResolver};

use crate::schema_text::{SchemaText, read_schema_file};

const ROOT_NAME: &str = "schema";

/// The files that Confluent's serializers import without a reference, apart from `google/protobuf`. Each
/// has its path, its package and its declarations.
const IMPLICIT_FILES: [(&str, &str, &str); 6] = [
    (
        "confluent/meta.proto",
        "confluent",
        "import 'google/protobuf/descriptor.proto';
        message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }
        extend google.protobuf.FileOptions { Meta file_meta = 1088; }
        extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
        extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
        extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
        extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }",
    ),
    (
        "confluent/type/decimal.proto",
        "confluent.type",
        "message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }",
    ),
    (
        "google/type/date.proto",
        "google.type",
        "message Date { int32 year = 1; int32 month = 2; int32 day = 3; }",
    ),
    (
        "google/type/latlng.proto",
        "google.type",
        "message LatLng { double latitude = 1; double longitude = 2; }",
    ),
    (
        "google/type/money.proto",
        "google.type",
        "message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }",
    ),
    (
        "google/type/timeofday.proto",
        "google.type",
        "message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }",
    ),
];

/// The text of each file, by its path.
struct TextResolver(HashMap<String, String>);

impl FileResolver for TextResolver {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        self.0.get(name).map_or_else(|| open_builtin_file(name), |text| parse_file(name, text))
    }
}

fn open_builtin_file(name: &str) -> Result<File, protox::Error> {
    match IMPLICIT_FILES.iter().find(|(path, ..)| *path == name) {
        Some((_, package, body)) => {
            File::from_source(name, &format!("syntax = 'proto3'; package {package}; {body}"))
        }
        None => GoogleFileResolver::new().open_file(name),
    }
}

/// Some clients register a file as its descriptor in Base64, and some registries return that unchanged.
fn parse_file(name: &str, text: &str) -> Result<File, protox::Error> {
    let bytes = base64::prelude::BASE64_STANDARD.decode(text).ok();
    let Some(file) =
        bytes.and_then(|bytes| File::decode_file_descriptor_proto(bytes.as_slice()).ok())
    else {
        return File::from_source(name, text);
    };
    let mut descriptor = file.file_descriptor_proto().clone();
    descriptor.name = Some(name.into());
    Ok(File::from_file_descriptor_proto(descriptor))
}

/// Unlike `Display`, the `Debug` form has the file and the line.
fn describe_error(error: protox::Error) -> anyhow::Error {
    anyhow!("invalid Protobuf schema: {error:?}")
}

/// Returns the paths that the file `name` imports.
pub(crate) fn list_imports(name: &str, text: &str) -> Result<Vec<String>> {
    Ok(parse_file(name, text).map_err(describe_error)?.file_descriptor_proto().dependency.clone())
}

/// Reads the files that `text` imports from `directory`, or from the nearest of its ancestors that has them.
/// Returns the path and the text of each, after those of its own imports.
pub(crate) fn load_imports(text: &str, directory: &Path) -> Result<Vec<(String, String)>> {
    let mut files = Vec::new();
    visit_imports(ROOT_NAME, text, directory, &mut Vec::new(), &mut files)?;
    Ok(files)
}

fn visit_imports(
    name: &str,
    text: &str,
    directory: &Path,
    visited: &mut Vec<String>,
    files: &mut Vec<(String, String)>,
) -> Result<()> {
    for import in list_imports(name, text)? {
        if visited.contains(&import) || open_builtin_file(&import).is_ok() {
            continue;
        }
        visited.push(import.clone());
        let is_relative =
            Path::new(&import).components().all(|part| matches!(part, Component::Normal(_)));
        ensure!(is_relative, "the import `{import}` must be a relative path without `..`");
        let path = directory.ancestors().map(|root| root.join(&import)).find(|path| path.exists());
        let path = path.with_context(|| {
            format!("the import `{import}` is not in {} or above it", directory.display())
        })?;
        let text = read_schema_file(&path)?;
        visit_imports(&import, &text, directory, visited, files)?;
        files.push((import, text));
    }
    Ok(())
}

pub(super) fn compile_file(source: &SchemaText) -> Result<FileDescriptor> {
    let files = source.references.iter().cloned().chain([(ROOT_NAME.into(), source.text.clone())]);
    let mut compiler = protox::Compiler::with_file_resolver(TextResolver(files.collect()));
    compiler.open_file(ROOT_NAME).map_err(describe_error)?;
    compiler.descriptor_pool().get_file_by_name(ROOT_NAME).context("the schema was not compiled")
}

/// Returns the message `name`, whose package may be omitted, or else the first one of `file`.
pub(super) fn find_message(file: &FileDescriptor, name: Option<&str>) -> Result<MessageDescriptor> {
    let Some(name) = name else {
        return file.messages().next().context("the schema has no message");
    };
    let pool = file.parent_pool();
    let found = pool
        .get_message_by_name(&format!("{}.{name}", file.package_name()))
        .or_else(|| pool.get_message_by_name(name));
    found.with_context(|| {
        let names: Vec<_> = file.messages().map(|message| message.name().to_string()).collect();
        let hint = gale_tuple::format_suggestion(name, names.iter().map(String::as_str));
        format!("the schema has no message `{name}`; {hint}")
    })
}
