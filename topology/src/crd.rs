//! The CustomResourceDefinition, generated from the spec and status types.

use std::sync::LazyLock;

use kube::{CustomResourceExt, Resource};
use serde_json::{Value, json};

use crate::spec::Topology;

/// The maximum length of a topology's name: a StatefulSet's name can have 52 characters, and
/// `-store` takes six.
pub const MAX_NAME_LENGTH: usize = 46;

/// The CustomResourceDefinition of `Topology`, as JSON.
pub static DEFINITION: LazyLock<Value> = LazyLock::new(|| {
    let mut crd = json!(Topology::crd());
    let version = &mut crd["spec"]["versions"][0];
    version["subresources"]["scale"] = json!({
        "specReplicasPath": ".spec.workers.replicas",
        "statusReplicasPath": ".status.replicas",
        "labelSelectorPath": ".status.selector",
    });
    version["additionalPrinterColumns"] = json!([
        {"name": "Phase", "type": "string", "jsonPath": ".status.phase"},
        {"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].status"},
        {"name": "Workers", "type": "integer", "jsonPath": ".status.replicas"},
        {"name": "Guarantee", "type": "string", "jsonPath": ".status.guarantee"},
        {"name": "Checkpoint", "type": "date", "jsonPath": ".status.lastCheckpoint.time"},
        {"name": "Dead letters", "type": "integer", "jsonPath": ".status.deadLetters.count"},
        {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
        {"name": "Message", "type": "string", "priority": 1, "jsonPath": ".status.conditions[?(@.type==\"Ready\")].message"},
    ]);
    let root = &mut version["schema"]["openAPIV3Schema"];
    root["x-kubernetes-validations"] = json!([{
        "rule": format!("self.metadata.name.matches('^[a-z][-a-z0-9]{{0,{}}}$')", MAX_NAME_LENGTH - 1),
        "message": describe_name_rule(),
    }]);
    // Kubernetes documents its own types, and their text would not fit `kubectl apply`'s annotation.
    let workers = &mut root["properties"]["spec"]["properties"]["workers"]["properties"];
    workers
        .as_object_mut()
        .into_iter()
        .flat_map(|keys| keys.values_mut())
        .for_each(remove_nested_descriptions);
    remove_nested_descriptions(&mut root["properties"]["status"]["properties"]["conditions"]);
    normalize_schema(root);
    crd
});

/// Returns the part of [`DEFINITION`] that specs are validated against, which `scripts/generate`
/// writes to `spec/schema.json`. Deriving it at run time would dominate the startup time.
pub fn generate_spec_schema() -> String {
    let mut spec =
        DEFINITION["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
            .clone();
    remove_nested_descriptions(&mut spec);
    format!("{spec}\n")
}

/// Returns a JSON Schema of a whole manifest, for completion and checks in editors.
pub fn generate_editor_schema() -> Value {
    let version = &DEFINITION["spec"]["versions"][0];
    let mut spec = version["schema"]["openAPIV3Schema"]["properties"]["spec"].clone();
    convert_to_json_schema(&mut spec);
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Gale Topology",
        "type": "object",
        "required": ["apiVersion", "kind", "metadata", "spec"],
        "properties": {
            "apiVersion": {"const": Topology::api_version(&())},
            "kind": {"const": Topology::kind(&())},
            "metadata": {"type": "object"},
            "spec": spec,
        },
    })
}

/// States what Kubernetes implies: an object has no keys but its properties.
fn convert_to_json_schema(schema: &mut Value) {
    get_child_schemas(schema).into_iter().for_each(convert_to_json_schema);
    if schema["properties"].is_object() && schema["x-kubernetes-preserve-unknown-fields"] != true {
        schema["additionalProperties"] = false.into();
    }
    // A quantity such as `cpu: 0.5` may be any number.
    if schema["x-kubernetes-int-or-string"] == true {
        schema["type"] = json!(["number", "string"]);
    }
}

pub(crate) fn get_spec_schema() -> &'static Value {
    static SCHEMA: LazyLock<Value> = LazyLock::new(|| {
        serde_json::from_str(include_str!("spec/schema.json"))
            .expect("the generated schema.json is valid JSON")
    });
    &SCHEMA
}

pub(crate) fn describe_name_rule() -> String {
    format!(
        "the name must start with a letter, and have at most {MAX_NAME_LENGTH} lower-case letters, digits and dashes"
    )
}

fn get_child_schemas(schema: &mut Value) -> Vec<&mut Value> {
    let mut children = Vec::new();
    for (key, value) in schema.as_object_mut().into_iter().flatten() {
        match (key.as_str(), value) {
            ("properties", Value::Object(properties)) => children.extend(properties.values_mut()),
            ("items" | "additionalProperties", child) => children.push(child),
            _ => {}
        }
    }
    children
}

fn remove_nested_descriptions(schema: &mut Value) {
    for child in get_child_schemas(schema) {
        child.as_object_mut().and_then(|child| child.remove("description"));
        remove_nested_descriptions(child);
    }
}

fn normalize_schema(schema: &mut Value) {
    get_child_schemas(schema).into_iter().for_each(normalize_schema);
    let Some(keys) = schema.as_object_mut() else { return };
    // The API server then drops a null, so that `key:` with no value means the same as no key.
    keys.remove("nullable");
    if let Some(Value::Array(choices)) = keys.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
    }
    // Kubernetes warns of formats that it does not know.
    if keys.get("format").and_then(Value::as_str).is_some_and(|format| format.starts_with("uint")) {
        let max_value = keys.remove("format").filter(|format| format == "uint32").map(|_| u32::MAX);
        if let Some(max_value) = max_value {
            keys.entry("maximum").or_insert(max_value.into());
        }
    }
    // An empty default lets each key's own default apply.
    if let Some(default @ Value::Object(_)) = keys.get_mut("default") {
        *default = json!({});
    }
    if let Some(Value::String(description)) = keys.get_mut("description") {
        *description = description.replace('\n', " ");
    }
}
