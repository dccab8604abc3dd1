//! A whole `Topology` object as JSON, before validation.

use serde_json::{Value, json};

use super::{ValidationErrors, schema};
use crate::Graph;
use crate::crd::{MAX_NAME_LENGTH, describe_name_rule, get_spec_schema};

/// An unvalidated `Topology` object that has not passed through the API server.
#[derive(Debug)]
pub struct RawTopology(Value);

/// A field in the `spec` of a [`RawTopology`].
pub struct SpecField<'a> {
    /// The field's value. It is null if the field is not set.
    pub value: &'a mut Value,
    /// Whether the CRD's schema declares the field as a string.
    pub is_string: bool,
}

impl RawTopology {
    /// Wraps `object`, which must be a JSON object.
    pub fn new(object: Value) -> Self {
        RawTopology(object)
    }

    /// Returns the whole object.
    pub fn as_json(&self) -> &Value {
        &self.0
    }

    /// Returns `metadata.name`, or an empty string if it is missing.
    pub fn name(&self) -> &str {
        self.0["metadata"]["name"].as_str().unwrap_or_default()
    }

    /// Returns the field at `path` under `spec`, creating it and its parents if they are missing. Each
    /// segment of `path` is a key or a list index; the index after a list's last item appends one.
    pub fn resolve_spec_field(
        &mut self,
        path: impl IntoIterator<Item = String>,
    ) -> Result<SpecField<'_>, String> {
        let mut value = &mut self.0["spec"];
        let mut schema = get_spec_schema();
        for segment in path {
            if value.is_null() && schema["type"] == "array" {
                *value = json!([]);
            }
            let children = [&schema["properties"][&segment], &schema["additionalProperties"]];
            schema =
                children.into_iter().find(|child| child.is_object()).unwrap_or(&schema["items"]);
            value = match value {
                Value::Array(items) => {
                    let index = segment.parse().ok().filter(|&index| index <= items.len());
                    let index: usize = index.ok_or(format!("the list has no item `{segment}`"))?;
                    items.resize(items.len().max(index + 1), Value::Null);
                    &mut items[index]
                }
                Value::Object(_) | Value::Null => &mut value[segment],
                scalar => return Err(format!("{scalar} has no key `{segment}`")),
            };
        }
        Ok(SpecField { value, is_string: schema["type"] == "string" })
    }

    /// Validates the top-level keys, `metadata.name` and `spec`.
    pub fn validate(&self) -> Result<Graph, ValidationErrors> {
        let mut errors = ValidationErrors::default();
        let mut envelope = self.0.clone();
        let any_value = json!({});
        let schema = json!({"type": "object", "required": ["apiVersion", "metadata", "spec"], "properties": {
            "apiVersion": {"type": "string", "enum": ["gale.dev/v1alpha1"]},
            "kind": any_value, "metadata": any_value, "spec": any_value, "status": any_value,
        }});
        schema::check_value(&mut envelope, &schema, "", &mut errors);
        for error in &mut errors.0 {
            error.field_path = error.field_path.strip_prefix('.').unwrap_or("the document").into();
        }
        let name = self.name();
        let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        if !(name.starts_with(|c: char| c.is_ascii_lowercase()) && name.chars().all(is_allowed))
            || name.len() > MAX_NAME_LENGTH
            || name.ends_with('-')
        {
            errors.add("metadata.name", describe_name_rule());
        }
        match envelope.get("spec").map(Graph::from_json) {
            Some(Ok(graph)) => return errors.into_result(graph),
            Some(Err(spec_errors)) => errors.0.extend(spec_errors.0),
            None => {}
        }
        Err(errors)
    }
}
