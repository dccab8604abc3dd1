//! Validates a value against the CRD's schema as the API server does, but reports every error.

use gale_tuple::format_suggestion;
use serde_json::{Map, Value};

use super::ValidationErrors;
use crate::spec::units::check_pattern;
use crate::spec::{BoltSpec, SpoutSpec};

/// Validates `value`, and removes its null keys as the API server does.
pub(super) fn check_value(
    value: &mut Value,
    schema: &Value,
    field_path: &str,
    errors: &mut ValidationErrors,
) {
    if schema["x-kubernetes-int-or-string"] == true && value.is_number() {
        *value = value.to_string().into();
    }
    let result = match (schema["type"].as_str(), value) {
        (Some("object"), Value::Object(keys)) => {
            check_object(keys, schema, field_path, errors);
            check_range(keys.len() as f64, schema, "minProperties", "maxProperties", " entries")
        }
        (Some("array"), Value::Array(items)) => {
            for (index, item) in items.iter_mut().enumerate() {
                check_value(item, &schema["items"], &format!("{field_path}[{index}]"), errors);
            }
            check_range(items.len() as f64, schema, "minItems", "maxItems", " items")
        }
        (Some("string"), Value::String(text)) => check_string(text, schema),
        (Some("integer"), value) if value.is_i64() => {
            check_range(value.as_f64().unwrap_or_default(), schema, "minimum", "maximum", "")
        }
        (Some("boolean"), Value::Bool(_)) | (None, _) => Ok(()),
        (Some("string"), Value::Number(n)) if schema["pattern"].is_string() => {
            check_pattern(&schema["pattern"], &n.to_string())
        }
        (Some(expected), value) => Err(describe_type_mismatch(expected, value)),
    };
    if let Err(message) = result {
        errors.add(field_path, message);
    }
}

fn check_object(
    keys: &mut Map<String, Value>,
    schema: &Value,
    field_path: &str,
    errors: &mut ValidationErrors,
) {
    if schema["x-kubernetes-preserve-unknown-fields"] == true {
        return;
    }
    let known_keys =
        || schema["properties"].as_object().into_iter().flatten().map(|(key, _)| key.as_str());
    let missing_kinds = list_kinds(field_path)
        .filter(|kinds| kinds.iter().all(|kind| keys.get(*kind).is_none_or(Value::is_null)));
    let mut misspelled_keys = Vec::new();
    keys.retain(|key, value| {
        let field_path = format!("{field_path}.{key}");
        match schema["properties"].get(key).or(schema.get("additionalProperties")) {
            Some(_) if value.is_null() => return false,
            Some(schema) => check_value(value, schema, &field_path, errors),
            None => {
                let nearest = gale_tuple::find_nearest_name(key, known_keys());
                misspelled_keys.extend(nearest);
                let message = match missing_kinds.filter(|_| nearest.is_none()) {
                    Some(kinds) => {
                        format!("unknown kind `{key}`; choose from {}", kinds.join(", "))
                    }
                    None => {
                        format!("unknown key `{key}`; {}", format_suggestion(key, known_keys()))
                    }
                };
                errors.add(field_path, message);
            }
        }
        true
    });
    for key in schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str) {
        if !keys.contains_key(key) && !misspelled_keys.contains(&key) {
            errors.add(field_path, format!("`{key}` is missing"));
        }
    }
}

/// Returns the kinds that the component at `field_path` may have, or `None` if that is not a component.
fn list_kinds(field_path: &str) -> Option<&'static [&'static str]> {
    match field_path.rsplit_once('.')?.0 {
        "spec.spouts" => Some(SpoutSpec::KINDS),
        "spec.bolts" => Some(BoltSpec::KINDS),
        _ => None,
    }
}

fn check_string(text: &str, schema: &Value) -> Result<(), String> {
    if let Some(choices) = schema["enum"].as_array()
        && !choices.iter().any(|choice| choice == text)
    {
        let hint = format_suggestion(text, choices.iter().filter_map(Value::as_str));
        return Err(format!("unknown value `{text}`; {hint}"));
    }
    check_pattern(&schema["pattern"], text)?;
    check_range(text.chars().count() as f64, schema, "minLength", "maxLength", " characters")
}

fn check_range(
    amount: f64,
    schema: &Value,
    min_key: &str,
    max_key: &str,
    unit: &str,
) -> Result<(), String> {
    match (schema[min_key].as_f64(), schema[max_key].as_f64()) {
        (Some(1.0), _) if amount == 0.0 && !unit.is_empty() => Err("cannot be empty".into()),
        (Some(min), _) if amount < min => Err(format!("must be at least {min}, not {amount}")),
        (_, Some(max)) if amount > max => Err(format!("can be at most {max}{unit}, not {amount}")),
        _ => Ok(()),
    }
}

fn describe_type_mismatch(expected: &str, found: &Value) -> String {
    let actual = match found {
        Value::Object(_) => "a map".into(),
        Value::Array(_) => "a list".into(),
        scalar => scalar.to_string(),
    };
    match (expected, found) {
        ("string", Value::Bool(boolean)) => {
            let spellings = if *boolean { "y, yes and on" } else { "n, no and off" };
            format!(
                "expected a string, not {actual}; quote it, since YAML reads {spellings} as {actual}"
            )
        }
        ("string", Value::Number(_)) => format!("expected a string, not {actual}; quote it"),
        ("string", _) => format!("expected a string, not {actual}"),
        ("array", _) => format!("expected a list such as [a, b], not {actual}"),
        ("object", _) => format!("expected a map such as {{key: value}}, not {actual}"),
        ("integer", _) => format!("expected an integer, not {actual}"),
        _ => format!("expected true or false, not {actual}"),
    }
}
