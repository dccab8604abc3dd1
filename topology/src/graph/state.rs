//! Describes each component's stored state, so that a later spec cannot misinterpret it.

use serde_json::json;

use super::keyed_rows::{format_join_condition, format_top_signature};
use super::{AggregateCall, Component, Edge, FunctionKind, Graph};
use crate::spec::category::{Category, Source, Stateful, Stateless, UserCode};
use crate::spec::{Kind, RedisSpout, Window};

/// The metadata that is stored with a component's state. Its strings are part of the checkpoint
/// format.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StateDescriptor {
    /// The component's `stateVersion`. For a ranking or an aggregate of an updating stream, those of
    /// its sources follow, each after a `/`.
    pub version: String,
    /// The layout of the state. State with another signature is incompatible.
    pub signature: String,
    /// The inputs that the state is valid for. It is empty if the state is valid for any inputs.
    pub inputs: String,
    /// Whether entries are never removed, so that a later checkpoint's changes can be applied to an
    /// earlier one.
    pub is_append_only: bool,
    /// An aggregate's settings as JSON, from which `gale state dump` computes its results.
    pub settings: String,
}

/// The parsed [`StateDescriptor::signature`] of an aggregate.
#[derive(Debug, PartialEq, Eq)]
pub struct AggregateSignature<'a> {
    key: &'a str,
    /// The results in name order, which is also the order of the stored accumulators.
    pub results: Vec<(&'a str, FunctionKind)>,
    window: &'a str,
}

impl<'a> AggregateSignature<'a> {
    /// Parses `signature`. Returns `None` if it is not that of an aggregate.
    pub fn parse(signature: &'a str) -> Option<Self> {
        let (key, rest) = signature.strip_prefix("aggregate by [")?.split_once("] of [")?;
        let (list, window) = rest.rsplit_once(']')?;
        let mut results = Vec::new();
        let mut start = 0;
        // A result's name may contain the separator.
        for end in list.match_indices(", ").map(|(end, _)| end).chain([list.len()]) {
            let result = list.get(start..end).and_then(|result| result.rsplit_once(": "));
            if let Some((name, function)) = result
                && let Some(function) = FunctionKind::find_by_name(function)
            {
                results.push((name, function));
                start = end + ", ".len();
            }
        }
        (start > list.len()).then_some(AggregateSignature { key, results, window })
    }

    /// Returns whether `self` differs from `stored` only by additional results.
    pub fn extends(&self, stored: &AggregateSignature<'_>) -> bool {
        (self.key, self.window) == (stored.key, stored.window)
            && stored.results.iter().all(|result| self.results.contains(result))
    }
}

impl Graph {
    /// Returns the descriptor of the state of `component`.
    pub fn describe_state(&self, component: &Component) -> StateDescriptor {
        // Windows that have closed in one time domain are meaningless in the other.
        let has_time_based_state = component.kind.get_watermark_step().is_some()
            && !matches!(&component.kind, Kind::Aggregate(aggregate) if aggregate.ttl.is_some())
            && !matches!(&component.kind, Kind::PythonBolt(python) if python.ttl.is_some() && python.timers.is_none());
        let clock = if has_time_based_state && !self.has_event_time(component) {
            " by the clock"
        } else {
            ""
        };
        StateDescriptor {
            version: self.format_state_version(component),
            signature: self.format_signature(component) + clock,
            inputs: self.describe_inputs(component),
            is_append_only: self.is_append_only(component),
            settings: if let Kind::Aggregate(aggregate) = &component.kind {
                json!(aggregate).to_string()
            } else {
                String::new()
            },
        }
    }

    /// For a ranking or an aggregate, returns the components that each input changelog passes
    /// through, nearest first. The last one of an input is the aggregate or ranking that is its origin.
    /// An input with any other origin, which could not emit its rows again, has none.
    pub fn trace_updates<'g>(&'g self, bolt: &'g Component) -> impl Iterator<Item = &'g Component> {
        let is_derived = matches!(bolt.kind, Kind::Top(_) | Kind::MergeTop | Kind::Aggregate(_));
        let edges = bolt.inputs.iter().filter(move |edge| is_derived && self.can_resend(edge));
        edges.flat_map(|edge| self.trace_edge(edge))
    }

    /// Returns whether the origin of the changelog on `edge` can emit all of its rows again.
    fn can_resend(&self, edge: &Edge) -> bool {
        self.trace_edge(edge).last().is_some_and(|origin| origin.can_resend_updates())
    }

    fn can_rebuild_state(&self, bolt: &Component) -> bool {
        bolt.inputs.iter().all(|edge| self.can_resend(edge))
    }

    /// Returns the components that the changelog on `edge` passes through, up to its origin.
    fn trace_edge<'g>(&'g self, edge: &'g Edge) -> Vec<&'g Component> {
        let find_source = |edge: &Edge| {
            self.get_source_stream(edge).changelog.is_some().then(|| &self.components[edge.from])
        };
        std::iter::successors(find_source(edge), |source| {
            let is_origin =
                matches!(source.kind, Kind::Aggregate(_)) || source.kind.has_partition_key();
            find_source(source.inputs.first().filter(|_| !is_origin)?)
        })
        .collect()
    }

    /// State that is derived from its input's updates is discarded together with the state that
    /// produced them, unless that would lose the rows of another input.
    fn format_state_version(&self, component: &Component) -> String {
        let mut versions = vec![format_own_version(component)];
        if self.can_rebuild_state(component) {
            versions.extend(self.list_source_versions(component));
        }
        versions.join("/")
    }

    fn list_source_versions(&self, bolt: &Component) -> Vec<String> {
        let versions = self.trace_updates(bolt).filter_map(|source| match source.kind {
            Kind::Aggregate(_) => Some(self.format_state_version(source)),
            Kind::Top(_) => Some(format_own_version(source)),
            _ => None,
        });
        versions.collect()
    }

    fn is_append_only(&self, component: &Component) -> bool {
        let Category::Stateful(bolt) = component.kind.as_category() else { return false };
        match bolt {
            Stateful::Aggregate(aggregate) => {
                aggregate.window.is_none() && aggregate.ttl.is_none() && !component.reads_changelog
            }
            Stateful::Top(top) => {
                let input = self.get_source_stream(&component.inputs[0]);
                input.ttl().is_none() && !input.has_deletes() && !top.is_grouped()
            }
            Stateful::MergeTop | Stateful::Join(..) => false,
            Stateful::Dedupe(dedupe) => dedupe.within.is_none(),
            Stateful::Match(_) => false,
        }
    }

    fn describe_inputs(&self, component: &Component) -> String {
        let inputs: Vec<_> = match component.kind.as_category() {
            // These store each tuple under the index of its input.
            Category::Stateful(Stateful::Join(..)) | Category::UserCode(UserCode::ShellBolt(_)) => {
                (component.inputs.iter())
                    .map(|edge| {
                        format!(
                            "{}.{}",
                            self.components[edge.from].name,
                            self.get_source_stream(edge).name
                        )
                    })
                    .collect()
            }
            // These store rows as the upstream bolts computed them.
            _ if component.is_changelog_aggregate() => {
                let sources = component.inputs.iter().flat_map(|edge| self.trace_edge(edge));
                let mut inputs: Vec<_> = sources.map(describe_update_source).collect();
                // A source's new version cannot discard this state, so it makes it incompatible.
                if !self.can_rebuild_state(component) {
                    let versions = self.list_source_versions(component).into_iter();
                    inputs.extend(versions.map(|version| format!("source version {version}")));
                }
                inputs
            }
            Category::Stateful(Stateful::Dedupe(_) | Stateful::Match(_)) => Vec::new(),
            // This stores rows as the upstream bolts computed them.
            Category::Stateful(Stateful::Top(_)) => {
                self.trace_updates(component).map(describe_update_source).collect()
            }
            Category::Stateful(Stateful::Aggregate(_) | Stateful::MergeTop)
            | Category::UserCode(
                UserCode::ShellSpout(_) | UserCode::CustomSpout(_) | UserCode::CustomBolt(_),
            )
            | Category::UserCode(UserCode::PythonSpout(_) | UserCode::PythonBolt(_))
            | Category::UserCode(UserCode::Java(_))
            | Category::Source(..)
            | Category::Stateless(_)
            | Category::Sink(_) => Vec::new(),
        };
        inputs.join(", ")
    }

    fn format_signature(&self, component: &Component) -> String {
        let input = || self.get_source_stream(&component.inputs[0]);
        let kind = &component.kind;
        let format_user_bolt = |name: &str, key: &Option<Vec<String>>, window: &Option<Window>| {
            let key = key.as_ref().map(|key| format!(" by [{}]", key.join(", ")));
            let window = window
                .as_ref()
                .map(|window| format!(" over {window} of [{}]", input().fields.join(", ")));
            let (key, window) = (key.unwrap_or_default(), window.unwrap_or_default());
            format!("{} bolt {name}{key}{window}", kind.name())
        };
        let format_input_key = |edge: &Edge| {
            let changelog = self.get_source_stream(edge).changelog.as_ref();
            format!("[{}]", changelog.map_or(String::new(), |changelog| changelog.key.join(", ")))
        };
        match kind.as_category() {
            // It stores the arguments of each row, so their expressions are part of the layout.
            Category::Stateful(Stateful::Aggregate(aggregate)) if component.reads_changelog => {
                format!(
                    "aggregate of rows with key {} by [{}] of {}",
                    component.inputs.iter().map(format_input_key).collect::<Vec<_>>().join(" and "),
                    aggregate.by.join(", "),
                    json!(aggregate.compute)
                )
            }
            Category::Stateless(_) if component.find_row_count_key(input()).is_some() => {
                format!(
                    "{} of rows with key {}",
                    kind.name(),
                    format_input_key(&component.inputs[0])
                )
            }
            Category::Stateful(Stateful::Aggregate(aggregate)) => {
                let results = aggregate.compute.iter().map(|(name, source)| {
                    let call = AggregateCall::compile(source, &input().fields);
                    format!("{name}: {}", call.map_or("", |call| call.function.name()))
                });
                let results: Vec<_> = results.collect();
                let window = aggregate.window.as_ref().map(|window| format!(" over {window}"));
                format!(
                    "aggregate by [{}] of [{}]{}",
                    aggregate.by.join(", "),
                    results.join(", "),
                    window.unwrap_or_default()
                )
            }
            Category::Stateful(Stateful::Top(top)) => format_top_signature(top, input()),
            Category::Stateful(Stateful::MergeTop) if input().is_windowed => {
                "mergeTop of windows".into()
            }
            Category::Stateful(Stateful::Join(join, inputs)) => {
                let sides = inputs.iter().zip(&component.inputs).map(|(input, edge)| {
                    let key = input.key.as_deref().unwrap_or_default();
                    format!(
                        "[{}] by [{}]",
                        self.get_source_stream(edge).fields.join(", "),
                        key.join(", ")
                    )
                });
                let streams = component.inputs.iter().map(|edge| self.get_source_stream(edge));
                format!(
                    "join of {}{}",
                    sides.collect::<Vec<_>>().join(" and "),
                    format_join_condition(join, inputs, streams)
                )
            }
            Category::Stateful(Stateful::Dedupe(dedupe)) => {
                let times = if dedupe.within.is_some() { " with times" } else { "" };
                format!("dedupe by [{}]{times}", dedupe.by.join(", "))
            }
            Category::Stateful(Stateful::Match(settings)) => {
                let steps: Vec<_> = settings.steps.iter().map(|step| &*step.name).collect();
                format!("match by [{}] of [{}]", settings.by.join(", "), steps.join(", "))
            }
            Category::Source(source, _) => match source {
                Source::File(spout) if spout.follow => "file spout that follows".into(),
                Source::Redis(RedisSpout { list: Some(list), .. }) => {
                    format!("redis spout on list {list}")
                }
                Source::Redis(RedisSpout { stream: Some(stream), .. }) => {
                    format!("redis spout on stream {stream}")
                }
                Source::Postgres(spout) => format!("postgres spout on slot {}", spout.slot),
                Source::Generate(_)
                | Source::File(_)
                | Source::Redis(_)
                | Source::Kafka(_)
                | Source::Http(_) => format!("{} spout", kind.name()),
            },
            Category::UserCode(UserCode::CustomSpout(custom)) => {
                format!("custom spout {}", custom.name)
            }
            Category::UserCode(UserCode::CustomBolt(custom)) => {
                format_user_bolt(&custom.name, &custom.key, &custom.window)
            }
            Category::UserCode(UserCode::PythonSpout(python)) => {
                format!("python spout {}", python.class)
            }
            Category::UserCode(UserCode::PythonBolt(python)) => {
                format_user_bolt(&python.class, &python.key, &python.window)
            }
            Category::UserCode(UserCode::ShellBolt(_)) => {
                let inputs = component
                    .inputs
                    .iter()
                    .map(|edge| format!("[{}]", self.get_source_stream(edge).fields.join(", ")));
                format!("shell bolt of {}", inputs.collect::<Vec<_>>().join(" and "))
            }
            Category::UserCode(UserCode::ShellSpout(_)) => "shell spout".into(),
            // A key of the state need not be that of the grouping, so it cannot move between tasks.
            Category::UserCode(UserCode::Java(java)) if java.stateful => {
                let task_count = component.scale.tasks.or(component.scale.replicas).unwrap_or(1);
                format!("stateful java bolt with `tasks: {task_count}`")
            }
            Category::UserCode(UserCode::Java(_)) => "java component".into(),
            Category::Stateful(Stateful::MergeTop) | Category::Stateless(_) | Category::Sink(_) => {
                format!("{} bolt", kind.name())
            }
        }
    }
}

fn format_own_version(component: &Component) -> String {
    component.scale.state_version.unwrap_or_default().to_string()
}

/// Describes a component that an updating stream passes through.
fn describe_update_source(source: &Component) -> String {
    let Category::Stateless(bolt) = source.kind.as_category() else { return source.name.clone() };
    match bolt {
        Stateless::Map(map) => format!("{} {}", source.name, json!(map.set)),
        Stateless::Filter(filter) => format!("{} {}", source.name, json!(filter.r#where)),
        Stateless::Parse(_) | Stateless::Split(_) | Stateless::Lookup(_) => source.name.clone(),
    }
}
