//! Checks that the files generated from the spec types are current. `scripts/generate` writes them.

use std::fmt::Write;

use serde_json::Value;

use crate::harness::{TestDirectory, get_repository_root};

fn assert_current(path: &str, expected: &str) {
    let path = get_repository_root().join(path);
    if std::env::var_os("GALE_REGENERATE").is_some() {
        std::fs::write(&path, expected).unwrap();
    }
    assert!(
        std::fs::read_to_string(&path).unwrap() == expected,
        "{} is outdated; run scripts/generate",
        path.display()
    );
}

#[test]
fn the_crd_is_current() {
    let crd = TestDirectory::new().run_gale("crd").assert_exit(0, "").stdout;
    assert_current("crds/topologies.yaml", &crd);
    assert_current("topology/src/spec/schema.json", &gale_topology::crd::generate_spec_schema());
    assert_current("charts/gale/files/topologies.yaml", &crd);
    let schema = TestDirectory::new().run_gale("schema").assert_exit(0, "").stdout;
    assert_current("docs/topology.schema.json", &schema);
}

#[test]
fn the_reference_is_current() {
    let mut page = String::from(
        "# Topology reference\n\n<!-- Made from the spec types by scripts/generate. -->\n\n",
    );
    page += "Durations are written `500ms`, `2s`, `10m`, `1h` or `1d`, and sizes `512Ki`, `100Mi` or `10Gi`.\n";
    let root = &gale_topology::crd::DEFINITION["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    for key in ["spec", "status"] {
        write_section(key, &root["properties"][key], &mut page);
    }
    assert_current("docs/reference.md", &page);
}

/// Writes a table of an object's keys, and then a section for each key that has documented keys itself.
fn write_section(path: &str, schema: &Value, page: &mut String) {
    if schema["items"].is_object() {
        return write_section(&format!("{path}[]"), &schema["items"], page);
    } else if schema["additionalProperties"].is_object() {
        return write_section(&format!("{path}.NAME"), &schema["additionalProperties"], page);
    }
    let list_keys = || schema["properties"].as_object().into_iter().flatten();
    if !list_keys().any(|(_, key)| key["description"].is_string()) {
        return;
    }
    write!(page, "\n## `{path}`\n\n| Key | Type | Default | Meaning |\n|---|---|---|---|\n")
        .unwrap();
    for (name, key) in list_keys() {
        let default = match &key["default"] {
            _ if schema["required"]
                .as_array()
                .is_some_and(|required| required.iter().any(|key| key == name)) =>
            {
                "required".into()
            }
            Value::Null | Value::Object(_) | Value::Array(_) => String::new(),
            value => format!("`{}`", value.to_string().trim_matches('"')),
        };
        let description = key["description"]
            .as_str()
            .unwrap_or_else(|| panic!("{path}.{name} has no doc comment"));
        writeln!(page, "| `{name}` | {} | {default} | {description} |", describe_type(key))
            .unwrap();
    }
    for (name, key) in list_keys() {
        write_section(&format!("{path}.{name}"), key, page);
    }
}

fn describe_type(schema: &Value) -> String {
    if let Some(choices) = schema["enum"].as_array() {
        return choices
            .iter()
            .map(|choice| format!("`{}`", choice.as_str().unwrap()))
            .collect::<Vec<_>>()
            .join(", ");
    }
    match (schema["type"].as_str().unwrap_or_default(), schema["pattern"].as_str()) {
        (_, Some(pattern)) if pattern.contains("tuples") => "duration or count".into(),
        (_, Some(pattern)) => (if pattern.contains("ms") { "duration" } else { "size" }).into(),
        _ if schema["x-kubernetes-int-or-string"] == true => "quantity".into(),
        ("array", _) => "list".into(),
        ("object", _) if schema["additionalProperties"].is_object() => "map".into(),
        (name, _) => name.into(),
    }
}
