//! The rates of all workers of a topology.

use std::collections::BTreeMap;

use gale_topology::Graph;
use gale_topology::graph::{Edge, Route};
use gale_topology::placement::Traffic;

use crate::{TaskValues, WorkerMetrics};

/// The assumed number of partial results for each tuple that a combiner receives. No counter has it.
const COMBINER_OUTPUT_RATIO: f64 = 0.1;

/// The rates of a topology's workers, by worker name.
#[derive(Clone, Debug, Default)]
pub struct Measurement(pub BTreeMap<String, WorkerMetrics>);

impl Measurement {
    /// Returns the index and the values of each task of `component`. Several workers can have values
    /// for one task, because a combiner's worker counts the tuples for it.
    pub fn iter_tasks<'a>(
        &'a self,
        component: &'a str,
    ) -> impl Iterator<Item = (usize, &'a TaskValues)> + Clone {
        let tasks = self.0.values().filter_map(move |worker| worker.tasks.get(component)).flatten();
        tasks.map(|(&index, values)| (index, values))
    }

    /// Returns the tuples per second of the stream that `edge` subscribes to.
    pub fn compute_input_rate(&self, graph: &Graph, edge: &Edge) -> f64 {
        let stream = &graph.get_source_stream(edge).name;
        // `Iterator::sum` returns -0.0 for no items.
        self.iter_tasks(&graph.components[edge.from].name)
            .fold(0.0, |sum, (_, task)| sum + task.get_stream_output(stream))
    }

    /// Returns the traffic of each edge of `graph` whose upstream component is measured. `graph` may
    /// be of a later spec than the measurement.
    pub fn compute_traffic(&self, graph: &Graph) -> Traffic {
        let mut traffic = Traffic::new();
        for bolt in &graph.components {
            for edge in &bolt.inputs {
                let from = &graph.components[edge.from].name;
                if self.iter_tasks(from).next().is_none() {
                    continue;
                }
                let factor = match edge.route {
                    _ if bolt.is_pre_aggregated() => COMBINER_OUTPUT_RATIO,
                    Route::All => bolt.scale.tasks.or(bolt.scale.replicas).unwrap_or(1).into(),
                    _ => 1.0,
                };
                let key = [&bolt.name, from, &graph.get_source_stream(edge).name];
                traffic
                    .insert(key.map(String::clone), factor * self.compute_input_rate(graph, edge));
            }
        }
        traffic
    }
}
