//! Queries on the part of a graph that runs in the workers' JVMs.

use super::{Component, Edge, Graph};

impl Component {
    /// Returns the component id that Java code sees.
    pub fn get_storm_id(&self) -> &str {
        self.kind.as_java().and_then(|java| java.id.as_deref()).unwrap_or(&self.name)
    }

    /// Returns whether Java code emits the stream with the index `stream`. The worker emits `errors`.
    pub fn is_java_stream(&self, stream: usize) -> bool {
        self.kind.as_java().is_some() && stream + 1 < self.streams.len()
    }
}

impl Graph {
    /// Returns whether the JVMs route the tuples of `edge`, which is an input of `bolt`. The channels
    /// of such an edge carry only barriers, watermarks and the end of the input.
    pub fn is_java_edge(&self, bolt: &Component, edge: &Edge) -> bool {
        bolt.kind.as_java().is_some() && self.components[edge.from].is_java_stream(edge.stream)
    }
}
