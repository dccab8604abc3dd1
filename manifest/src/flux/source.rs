//! Parses a Flux file, substitutes its properties, and merges its includes.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde::Deserialize;
use serde_json::{Map, Value};

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Flux {
    pub name: Option<String>,
    #[serde(default)]
    pub config: Map<String, Value>,
    #[serde(default)]
    includes: Vec<Include>,
    #[serde(default)]
    pub components: Vec<Bean>,
    #[serde(default)]
    pub spouts: Vec<Bean>,
    #[serde(default)]
    pub bolts: Vec<Bean>,
    #[serde(default)]
    pub worker_hooks: Vec<Bean>,
    #[serde(default)]
    pub streams: Vec<StreamDefinition>,
    pub topology_source: Option<Bean>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Include {
    file: String,
    #[serde(default)]
    resource: bool,
    #[serde(default)]
    r#override: bool,
}

/// The definition of a Java object.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Bean {
    #[serde(default)]
    pub id: String,
    pub class_name: String,
    pub parallelism: Option<u32>,
    pub num_tasks: Option<i64>,
    /// The constructor arguments, properties, configuration methods and resource loads.
    #[serde(flatten)]
    pub settings: Map<String, Value>,
}

#[derive(Deserialize)]
pub(super) struct StreamDefinition {
    pub from: String,
    pub to: String,
    pub grouping: Grouping,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Grouping {
    pub r#type: String,
    pub stream_id: Option<String>,
    #[serde(default)]
    pub args: Vec<String>,
    pub custom_class: Option<Bean>,
}

/// The external inputs of a Flux file: its properties and its included files.
pub struct ImportContext<'a> {
    /// The values for `${NAME}`. Environment variables are named `ENV-NAME`.
    pub properties: BTreeMap<String, String>,
    /// The function that reads an included file. Its second argument is true for a class path
    /// resource.
    pub read_include: &'a dyn Fn(&str, bool) -> Result<String, String>,
}

pub(super) fn read_flux(
    text: &str,
    context: &ImportContext<'_>,
    warnings: &mut Vec<String>,
) -> Result<Flux, String> {
    let parse = |text: &str, warnings: &mut Vec<String>| {
        let yaml = crate::parse_single_document(&substitute_properties(
            text,
            &context.properties,
            warnings,
        ))?;
        serde_json::from_value::<Flux>(gale_topology::protocol::assignment::remove_nulls(yaml))
            .map_err(|error| format!("the file is not valid Flux: {error}"))
    };
    let mut flux = parse(text, warnings)?;
    for Include { file, resource, r#override } in std::mem::take(&mut flux.includes) {
        let included =
            (context.read_include)(&file, resource).and_then(|text| parse(&text, warnings));
        let included = included.map_err(|message| format!("{file}: {message}"))?;
        warnings.extend(included.includes.iter().map(|inner| {
            format!(
                "{} is ignored, because Flux does not read the includes of an included file",
                inner.file
            )
        }));
        flux.merge(included, r#override);
    }
    Ok(flux)
}

impl Flux {
    fn merge(&mut self, other: Flux, overrides: bool) {
        self.name = if overrides {
            other.name.or(self.name.take())
        } else {
            self.name.take().or(other.name)
        };
        for (key, value) in other.config {
            if overrides || !self.config.contains_key(&key) {
                self.config.insert(key, value);
            }
        }
        let lists = [
            (&mut self.components, other.components),
            (&mut self.spouts, other.spouts),
            (&mut self.bolts, other.bolts),
            (&mut self.worker_hooks, other.worker_hooks),
        ];
        for (beans, included_beans) in lists {
            for bean in included_beans {
                match beans.iter_mut().find(|existing| existing.id == bean.id) {
                    Some(existing) if overrides => *existing = bean,
                    Some(_) => {}
                    None => beans.push(bean),
                }
            }
        }
        self.streams.extend(other.streams);
        self.topology_source = self.topology_source.take().or(other.topology_source);
    }
}

/// Replaces each `${NAME}`. `${NAME[1]}` is an item of a property such as `["a", "b"]`.
fn substitute_properties(
    text: &str,
    properties: &BTreeMap<String, String>,
    warnings: &mut Vec<String>,
) -> String {
    static REFERENCE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\$\{([^}\[]+)(?:\[(\d+)\])?\}").expect("a valid pattern"));
    let lines = text.lines().enumerate().map(|(line_index, line)| {
        REFERENCE.replace_all(line, |captures: &Captures<'_>| {
            let get_item = |list: &str, index: &str| {
                serde_json::from_str::<Vec<String>>(list).ok()?.into_iter().nth(index.parse().ok()?)
            };
            let value = properties.get(&captures[1]).and_then(|value| {
                captures.get(2).map_or(Some(value.clone()), |index| get_item(value, index.as_str()))
            });
            warnings.extend((value.is_none() && !line.trim_start().starts_with('#')).then(|| {
                format!(
                    "{} on line {} has no value; see --filter and --env-filter",
                    &captures[0],
                    line_index + 1
                )
            }));
            value.unwrap_or_else(|| captures[0].into())
        })
    });
    lines.collect::<Vec<_>>().join("\n")
}
