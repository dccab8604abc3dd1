//! Combines the spec of an existing topology with that of a new submission.

use serde_json::Value;

/// The keys of a component that `main` determines. The others, such as `stateVersion`, are the user's.
const COMPONENT_KEYS: [&str; 6] = ["java", "inputs", "replicas", "tasks", "tick", "cpu"];
/// The keys of `spec.java` that `main` determines.
const JVM_KEYS: [&str; 5] = ["jar", "libraries", "options", "env", "workerHooks"];

/// Returns `submitted`, with the image of `existing` and with the keys that a user has added to that.
pub fn merge_specs(mut existing: Value, mut submitted: Value) -> Value {
    for section in ["spouts", "bolts"] {
        let Some(components) = existing[section].as_object_mut() else { continue };
        components.retain(|name, component| {
            let is_generated = component["java"]["object"].is_string();
            let is_submitted = submitted[section].get(name).is_some();
            if is_generated {
                remove_keys(component, &COMPONENT_KEYS);
            }
            is_submitted || !is_generated
        });
    }
    remove_keys(&mut existing["java"], &JVM_KEYS);
    if existing["workers"]["image"].is_string() {
        remove_keys(&mut submitted["workers"], &["image"]);
    }
    json_patch::merge(&mut existing, &submitted);
    existing["config"] = submitted["config"].take();
    existing
}

fn remove_keys(object: &mut Value, keys: &[&str]) {
    if let Value::Object(entries) = object {
        entries.retain(|key, _| !keys.contains(&key.as_str()));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_update_replaces_what_main_determines_and_keeps_what_a_user_has_added() {
        let existing = json!({
            "config": {"old": 1},
            "java": {"jar": "old", "options": ["-Xmx1g"], "timeout": "5m"},
            "workers": {"image": "own", "replicas": 9, "priorityClassName": "high"},
            "spouts": {"words": {"java": {"object": "old", "id": "old"}, "tasks": 4, "stateVersion": 2}},
            "bolts": {"removed": {"java": {"object": "old"}, "replicas": 4}, "show": {"print": {}}},
        });
        let submitted = json!({
            "config": {"new": null},
            "java": {"jar": "new"},
            "workers": {"image": "default", "replicas": 2},
            "spouts": {"words": {"java": {"object": "new"}}},
            "bolts": {},
        });
        let expected = json!({
            "config": {"new": null},
            "java": {"jar": "new", "timeout": "5m"},
            "workers": {"image": "own", "replicas": 2, "priorityClassName": "high"},
            "spouts": {"words": {"java": {"object": "new"}, "stateVersion": 2}},
            "bolts": {"show": {"print": {}}},
        });
        assert_eq!(merge_specs(existing, submitted), expected);
    }
}
