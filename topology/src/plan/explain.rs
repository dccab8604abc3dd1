//! Formats a plan for `gale explain`.

use std::fmt;

use super::{ComponentLayout, Plan};
use crate::graph::{Component, Edge, Route, StaticTypes, Stream};
use crate::spec::Kind;

/// Formats the plan as `gale explain` prints it.
impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let types = self.graph.infer_static_types();
        for (chain_index, head) in self.iter_chain_heads().enumerate() {
            let ComponentLayout { executor_count: executors, task_count: tasks, .. } =
                self.layouts[head];
            let format_count = |count: usize, noun: &str| {
                format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
            };
            writeln!(
                f,
                "chain {}: {}, {}",
                chain_index + 1,
                format_count(executors, "executor"),
                format_count(tasks, "task")
            )?;
            for index in self.iter_chain(head) {
                let component = &self.graph.components[index];
                writeln!(f, "  {} ({})", component.name, component.kind.name())?;
                if component.is_spout() && component.is_ordered && tasks > 1 {
                    writeln!(f, "    reads each split in one task, to keep its order")?;
                }
                if let Kind::ShellBolt(_) = component.kind {
                    writeln!(
                        f,
                        "    its memory is not saved, and is lost at each restart and rebalance"
                    )?;
                }
                for edge in &component.inputs {
                    writeln!(
                        f,
                        "    reads {}",
                        self.describe_input(component, edge, index != head)
                    )?;
                }
                for stream in component.streams.iter().filter(|stream| stream.name != "errors") {
                    let name = if stream.name == "default" {
                        String::new()
                    } else {
                        format!("{} ", stream.name)
                    };
                    let types = Some(&types[index]).filter(|_| *stream == component.streams[0]);
                    writeln!(f, "    emits {name}{}", describe_stream(stream, types))?;
                }
            }
        }
        match self.graph.find_at_least_once_component() {
            None => writeln!(f, "guarantee: ExactlyOnce"),
            Some(sink) => writeln!(
                f,
                "guarantee: AtLeastOnce, since `{}` may repeat tuples after a crash",
                sink.name
            ),
        }
    }
}

/// Returns the fields of `stream` with their static `types`, then its kind and its key.
fn describe_stream(stream: &Stream, types: Option<&StaticTypes>) -> String {
    let describe_field = |field: &String| match types.and_then(|types| types.get(field)) {
        Some(name) => format!("{field}: {name}"),
        None => field.clone(),
    };
    let fields: Vec<_> = stream.fields.iter().map(describe_field).collect();
    let kind = match &stream.changelog {
        None => "append-only".into(),
        Some(changelog) if changelog.key.is_empty() => "updating as one row".into(),
        Some(changelog) => format!("updating by {}", changelog.key.join(", ")),
    };
    let deletes = if stream.has_deletes() { ", with deletes" } else { "" };
    let windows = if stream.is_windowed { ", in windows" } else { "" };
    format!("[{}], {kind}{deletes}{windows}", fields.join(", "))
}

impl Plan {
    /// Returns the description of the route of `edge`.
    pub fn describe_grouping(&self, edge: &Edge) -> String {
        let stream = self.graph.get_source_stream(edge);
        let join_field_names = |slots: &[usize]| {
            slots.iter().map(|&slot| &*stream.fields[slot]).collect::<Vec<_>>().join(", ")
        };
        match &edge.route {
            Route::Any | Route::Ordered | Route::Forward => "task to task".into(),
            Route::Modulo => "one task for each sender, to keep the order".into(),
            Route::Shuffle => "shuffle".into(),
            Route::LocalOrShuffle => "localOrShuffle".into(),
            Route::Fields(slots) => format!("fields [{}]", join_field_names(slots)),
            Route::PartialKey(slots) => format!("partialKey [{}]", join_field_names(slots)),
            Route::All => "all".into(),
            Route::Global => "global".into(),
            Route::Direct => "direct".into(),
            Route::Custom(name) => format!("custom {name}"),
        }
    }

    fn describe_input(&self, bolt: &Component, edge: &Edge, is_chained: bool) -> String {
        let stream = self.graph.get_source_stream(edge);
        let route = if is_chained { "chained".into() } else { self.describe_grouping(edge) };
        let pre_aggregation = bolt.is_pre_aggregated().then_some(", pre-aggregated by the sender");
        let suffix =
            if stream.name == "default" { String::new() } else { format!(".{}", stream.name) };
        let emitted = &self.graph.components[edge.from].streams[edge.stream];
        let deletes = match &edge.view {
            None => "",
            Some(view) if view.fields == emitted.fields => ", ignoring deletes",
            Some(_) => ", with deletes in the field _deleted",
        };
        format!(
            "{}{suffix}: {route}{}{deletes}",
            self.graph.components[edge.from].name,
            pre_aggregation.unwrap_or_default()
        )
    }
}
