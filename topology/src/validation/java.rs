//! Validates the settings of `java` components, and their edges to other components.

use std::collections::BTreeSet;

use super::ValidationErrors;
use super::validator::Validator;
use crate::graph::{Component, Route, Stream};
use crate::spec::{Java, TopologySpec};

impl Validator<'_> {
    /// Returns the declared streams.
    pub fn check_java(&mut self, java: &Java, is_spout: bool) -> Vec<Stream> {
        if is_spout && (java.stateful || !java.groupings.is_empty()) {
            self.add_error("java", "`java.stateful` and `java.groupings` are valid only on a bolt");
        }
        for name in java.stream_ids.keys().filter(|name| !java.outputs.contains_key(*name)) {
            self.add_error("java.streamIds", format!("`java.outputs` has no stream `{name}`"));
        }
        let ids: BTreeSet<_> = java.outputs.keys().map(|name| java.get_stream_id(name)).collect();
        if ids.len() < java.outputs.len() {
            self.add_error("java.streamIds", "two streams would have the same id");
        }
        self.resolve_declared_streams("java", &java.outputs)
    }
}

pub(super) fn check_java_components(
    spec: &TopologySpec,
    components: &[Component],
    errors: &mut ValidationErrors,
) {
    let has_java = spec.spouts.values().any(|spout| spout.java.is_some())
        || spec.bolts.values().any(|bolt| bolt.java.is_some());
    match (has_java, spec.java.is_some()) {
        (true, false) => errors.add("spec.java", "`java` components need `spec.java.jar`"),
        (false, true) => errors.add("spec.java", "the topology has no `java` component"),
        _ => {}
    }
    let mut ids = BTreeSet::new();
    for component in components {
        let id = component.get_storm_id();
        if !ids.insert(id) {
            errors.add(component.field_path(), format!("another component has the id `{id}`"));
        }
        let Some(java) = component.kind.as_java() else { continue };
        if component.event_time.is_some() {
            let path = format!("{}.eventTime", component.field_path());
            errors.add(path, "`eventTime` is not valid on a `java` spout");
        }
        for (index, edge) in component.inputs.iter().enumerate() {
            let is_from_java = components[edge.from].is_java_stream(edge.stream);
            let message = match &edge.route {
                Route::Custom(name) if java.groupings.contains_key(name) && !is_from_java => {
                    format!("the Java grouping `{name}` needs a stream of a `java` component")
                }
                Route::Custom(name) if !java.groupings.contains_key(name) && is_from_java => {
                    format!("`java.groupings` has no grouping `{name}`")
                }
                _ => continue,
            };
            errors.add(format!("{}.inputs[{index}]", component.field_path()), message);
        }
    }
}
