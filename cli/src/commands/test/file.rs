//! The format of a test file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use gale_topology::Graph;
use gale_topology::graph::Component;
use gale_topology::spec::Kind;
use gale_tuple::format_suggestion;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use crate::commands::manifest::read_text;

/// Records or tuples, by the name of a component.
pub type Rows = BTreeMap<String, Vec<Value>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TestFile {
    /// The path of the manifest, relative to this file.
    pub topology: PathBuf,
    /// Overrides of the spec, as for `--set`.
    #[serde(default)]
    pub set: Vec<String>,
    /// Each is parsed separately, so that an error names its index.
    pub tests: Vec<Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct TestCase {
    pub name: String,
    #[serde(default)]
    pub lookups: BTreeMap<String, Value>,
    /// The records that precede the steps.
    #[serde(default)]
    pub input: Rows,
    #[serde(default)]
    pub steps: Vec<Step>,
    /// The output at the end of the input.
    #[serde(default)]
    pub expect: Rows,
    #[serde(default)]
    pub dead_letters: Vec<Value>,
}

/// The parts of a step take effect in the order of these fields.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Step {
    pub time: Option<Timestamp>,
    #[serde(default)]
    pub input: Rows,
    #[serde(default)]
    pub expect: Rows,
}

impl TestFile {
    pub fn read(path: &Path) -> Result<Self, String> {
        let document = gale_manifest::parse_single_document(&read_text(path)?)?;
        if document["kind"] == "Topology" {
            return Err(
                "this is a Topology; a test file has the keys `topology` and `tests`".into()
            );
        }
        let file: Self = serde_json::from_value(document).map_err(|error| error.to_string())?;
        if file.tests.is_empty() { Err("`tests` is empty".into()) } else { Ok(file) }
    }
}

impl TestCase {
    /// Parses `test`, and checks its names against `graph`.
    pub fn parse(test: Value, graph: &Graph) -> Result<Self, String> {
        let test: Self = serde_json::from_value(test).map_err(|error| error.to_string())?;
        let inputs = test.steps.iter().map(|step| &step.input).chain([&test.input]);
        check_names(inputs.flat_map(Rows::keys), "spout", graph, Component::is_spout)?;
        check_names(test.lookups.keys(), "lookup", graph, |bolt| {
            matches!(bolt.kind, Kind::Lookup(_))
        })?;
        // A sink has no stream but `errors`.
        check_names(test.list_expected_sinks(), "sink", graph, |bolt| bolt.streams.len() == 1)?;
        if test.list_expected_sinks().next().is_none() && test.dead_letters.is_empty() {
            return Err("the test has no `expect` and no `deadLetters`".into());
        }
        if !test.steps.iter().filter_map(|step| step.time).is_sorted() {
            return Err("the `time` of a step is before that of an earlier step".into());
        }
        Ok(test)
    }

    pub fn list_expected_sinks(&self) -> impl Iterator<Item = &String> {
        self.steps.iter().map(|step| &step.expect).chain([&self.expect]).flat_map(Rows::keys)
    }
}

/// Fails unless each of `names` is a component for which `has_role` holds.
fn check_names<'a>(
    mut names: impl Iterator<Item = &'a String>,
    role: &str,
    graph: &Graph,
    has_role: impl Fn(&Component) -> bool,
) -> Result<(), String> {
    let known = graph.components.iter().filter(|component| has_role(component));
    let known: Vec<_> = known.map(|component| component.name.as_str()).collect();
    match names.find(|name| !known.contains(&name.as_str())) {
        Some(name) => {
            Err(format!("there is no {role} `{name}`; {}", format_suggestion(name, known)))
        }
        None => Ok(()),
    }
}
