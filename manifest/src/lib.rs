//! Reads manifest files as `kubectl` does, and imports Flux files. All YAML handling is in this
//! crate.

#![deny(missing_docs)]

pub mod flux;
mod yaml;

use serde_json::{Value, json};

pub use self::yaml::to_yaml;
use self::yaml::{Reader, Yaml};
use gale_topology::protocol::assignment::remove_nulls;
use gale_topology::validation::{RawTopology, SpecField};
use gale_topology::{Graph, ValidationErrors};

/// The maximum size of a manifest, in bytes. Kubernetes stores no larger object.
pub const MAX_MANIFEST_SIZE: usize = 3 << 19;

/// The only Topology in a manifest file, before validation.
#[derive(Debug)]
pub struct Manifest<'text> {
    yaml: Yaml<'text>,
    /// The index of the Topology's node in `yaml`.
    node: usize,
    topology: RawTopology,
}

impl<'text> Manifest<'text> {
    /// Parses `text`, which must contain exactly one Topology. Documents of other kinds, such as a
    /// Secret, are ignored.
    pub fn parse(text: &'text str) -> Result<Self, String> {
        if text.len() > MAX_MANIFEST_SIZE {
            return Err(format!(
                "the manifest is larger than {MAX_MANIFEST_SIZE} bytes, the maximum that Kubernetes stores"
            ));
        }
        let yaml = Yaml::parse(text)?;
        let mut reader = Reader::new(&yaml, true);
        let mut topologies = Vec::new();
        for &document in yaml.documents() {
            // `kubectl get` wraps its results in a `List`.
            let list = yaml.find_child(document, "items").map(|(list, _)| list);
            for node in list.map_or(vec![document], |list| yaml.children(list).to_vec()) {
                let object = reader.read_value(node, 0)?;
                match (object["kind"] == "Topology", reader.ambiguity.take()) {
                    (true, Some(ambiguity)) => return Err(ambiguity),
                    (true, None) => topologies.push((node, object)),
                    (false, _) => {}
                }
            }
        }
        match topologies.len() {
            0 => Err("the manifest has no document with `kind: Topology`".into()),
            1 => {
                let (node, object) = topologies.remove(0);
                Ok(Manifest { yaml, node, topology: RawTopology::new(object) })
            }
            count => Err(format!("the manifest has {count} topologies; keep one in each file")),
        }
    }

    /// Returns `metadata.name`, or an empty string if it is missing.
    pub fn name(&self) -> &str {
        self.topology.name()
    }

    /// Applies an `assignment` such as `bolts.count.replicas=8` under `spec`. The value is parsed
    /// as YAML unless the key is a string, and `null` removes the key. `\.` is a literal dot in a
    /// key.
    pub fn apply_override(&mut self, assignment: &str) -> Result<(), String> {
        let (path, text) = assignment.split_once('=').ok_or("expected PATH=VALUE")?;
        let path = path.strip_prefix("spec.").unwrap_or(path).replace("\\.", "\0");
        let segments = split_path(&path).map(|segment| segment.replace('\0', "."));
        let SpecField { value: target, is_string } = self.topology.resolve_spec_field(segments)?;
        *target = match text {
            "" => return Err("the value is empty; `null` removes a key".into()),
            "null" if target.is_null() => {
                return Err(format!(
                    "`null` cannot remove `{path}`, because it is not set",
                    path = path.replace('\0', "\\.")
                ));
            }
            _ if is_string && text != "null" => text.into(),
            _ => parse_single_document(text)?,
        };
        Ok(())
    }

    /// Returns the Topology with its overrides, and without the defaults that validation adds.
    pub fn to_json(&self) -> Value {
        remove_nulls(self.topology.as_json().clone())
    }

    /// Validates the Topology and resolves it to a graph.
    pub fn validate(&self) -> Result<Graph, ValidationErrors> {
        self.topology.validate()
    }

    /// Returns the line of `field_path`, or of its nearest ancestor that the file contains.
    pub fn find_line(&self, field_path: &str) -> Option<usize> {
        let mut node = self.node;
        let mut line = None;
        for segment in split_path(field_path) {
            let Some((child, child_line)) = self.yaml.find_child(node, segment) else { break };
            (node, line) = (child, Some(child_line));
        }
        line
    }
}

/// Returns a Topology object as JSON, without the keys of `spec` that are null.
pub fn build_object(name: &str, spec: Value) -> Value {
    let spec = remove_nulls(spec);
    json!({"apiVersion": "gale.dev/v1alpha1", "kind": "Topology", "metadata": {"name": name}, "spec": spec})
}

/// Returns the part of `name` that is valid in a Topology's name of `max_length`. It may be empty.
pub fn sanitize_topology_name(name: &str, max_length: usize) -> String {
    let name = name.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    let name = name.trim_start_matches(|c: char| !c.is_ascii_lowercase());
    name[..name.len().min(max_length)].trim_end_matches('-').into()
}

fn split_path(path: &str) -> impl Iterator<Item = &str> {
    path.split(['.', '[', ']']).filter(|segment| !segment.is_empty())
}

/// Parses YAML that is not a manifest, and so is never read by `kubectl`.
pub fn parse_single_document(text: &str) -> Result<Value, String> {
    let yaml = Yaml::parse(text)?;
    let mut reader = Reader::new(&yaml, false);
    let value = match yaml.documents() {
        [] => Value::Null,
        [document] => reader.read_value(*document, 0)?,
        _ => return Err("the text has more than one YAML document".into()),
    };
    reader.ambiguity.map_or(Ok(value), Err)
}
