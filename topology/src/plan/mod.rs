//! A graph's tasks, executors and chains.
//!
//! A *task* is one instance of a component. An *executor* runs one or more of a component's tasks,
//! one at a time. A *chain* is a component together with the bolts that its tasks call directly.

mod explain;
mod replicas;

use std::ops::Range;

use gale_tuple::KEY_GROUP_COUNT;

use crate::graph::{Edge, Graph, Route};

/// The physical plan of a topology: its graph, with the parallelism and the chain of each
/// component.
#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    /// The graph, in which no route is [`Route::Any`] or [`Route::Ordered`].
    pub graph: Graph,
    /// The layout of each component, in the order of [`Graph::components`].
    pub layouts: Vec<ComponentLayout>,
}

/// The parallelism and the chain of one component.
#[derive(Clone, Debug, PartialEq)]
pub struct ComponentLayout {
    /// The number of executors.
    pub executor_count: usize,
    /// The number of tasks, which is at least the number of executors.
    pub task_count: usize,
    /// The id of the first task. Task ids are unique in the topology, and start at 1.
    pub first_task_id: u32,
    /// The index of the first component of the chain, which may be this component.
    pub chain_head: usize,
}

impl ComponentLayout {
    /// Returns the indexes of the tasks that `executor` runs.
    pub fn get_executor_tasks(&self, executor: usize) -> Range<usize> {
        let start = |executor: usize| (executor * self.task_count).div_ceil(self.executor_count);
        start(executor)..start(executor + 1)
    }

    /// Returns the index of the executor that runs `task`.
    pub fn get_task_executor(&self, task: usize) -> usize {
        task * self.executor_count / self.task_count
    }

    /// Returns the topology-wide id of the task with the index `task`.
    pub fn get_task_id(&self, task: usize) -> u32 {
        self.first_task_id + task as u32
    }
}

impl Plan {
    /// Plans `graph`. `default_parallelism` is the number of executors of a parallel component that
    /// omits `replicas`.
    pub fn new(mut graph: Graph, default_parallelism: usize) -> Plan {
        let mut layouts: Vec<ComponentLayout> = Vec::new();
        for index in 0..graph.components.len() {
            let component = &graph.components[index];
            let replicas = component.scale.replicas;
            let tasks = component.scale.tasks;
            let default_executors = if component.is_parallel_by_default {
                default_parallelism.clamp(1, KEY_GROUP_COUNT)
            } else {
                1
            };
            let max_executors = tasks.map_or(usize::MAX, |tasks| tasks as usize);
            let executors =
                replicas.map_or(default_executors.min(max_executors), |replicas| replicas as usize);
            let mut layout = ComponentLayout {
                executor_count: executors,
                task_count: tasks.map_or(executors, |tasks| tasks as usize),
                first_task_id: layouts.last().map_or(1, |last| last.get_task_id(last.task_count)),
                chain_head: index,
            };
            let routes: Vec<_> = (component.inputs.iter())
                .map(|edge| match &edge.route {
                    // Java code can inspect its groupings, and no Java bolt is chained.
                    Route::Any if graph.is_java_edge(component, edge) => Route::Shuffle,
                    route if *route != Route::Ordered && graph.is_java_edge(component, edge) => {
                        route.clone()
                    }
                    _ => choose_cheapest_route(
                        &graph,
                        edge,
                        layouts[edge.from].task_count,
                        layout.task_count,
                    ),
                })
                .collect();
            if let ([edge], [Route::Forward]) = (&component.inputs[..], &routes[..])
                && layouts[edge.from].executor_count == executors
                && !component.kind.is_asynchronous()
                && component.scale.node == graph.components[edge.from].scale.node
                // A sink reports errors after its chain's other members have ended.
                && graph.get_source_stream(edge).name != "errors"
            {
                layout.chain_head = layouts[edge.from].chain_head;
            }
            for (edge, route) in graph.components[index].inputs.iter_mut().zip(routes) {
                edge.route = route;
            }
            layouts.push(layout);
        }
        Plan { graph, layouts }
    }

    /// Returns the indexes of the components that start a chain.
    pub fn iter_chain_heads(&self) -> impl Iterator<Item = usize> {
        (0..self.layouts.len()).filter(|&index| self.layouts[index].chain_head == index)
    }

    /// Returns the total number of tasks of all chains.
    pub fn count_chain_tasks(&self) -> usize {
        self.iter_chain_heads().map(|head| self.layouts[head].task_count).sum()
    }

    /// Returns the indexes of the components in the chain that starts at `head`, in topological
    /// order.
    pub fn iter_chain(&self, head: usize) -> impl Iterator<Item = usize> {
        (head..self.layouts.len()).filter(move |&index| self.layouts[index].chain_head == head)
    }

    /// Returns the subscribers of a stream of the component `from`, each as the bolt's index and
    /// the index of its input.
    pub fn iter_subscribers(
        &self,
        from: usize,
        stream: usize,
    ) -> impl Iterator<Item = (usize, usize)> {
        self.graph.components.iter().enumerate().flat_map(move |(bolt, component)| {
            let inputs = component.inputs.iter().enumerate();
            inputs
                .filter(move |(_, edge)| (edge.from, edge.stream) == (from, stream))
                .map(move |(input, _)| (bolt, input))
        })
    }

    /// Returns the tasks of `bolt` to which the task `sender` can send along `edge`.
    pub fn get_receivers(&self, bolt: usize, edge: &Edge, sender: usize) -> Range<usize> {
        match edge.route {
            Route::Forward => sender..sender + 1,
            Route::Modulo => {
                let receiver = sender % self.layouts[bolt].task_count;
                receiver..receiver + 1
            }
            // A task without senders would end, but in Storm it still receives ticks.
            Route::Global if !self.graph.is_java_edge(&self.graph.components[bolt], edge) => 0..1,
            Route::Global
            | Route::Any
            | Route::Ordered
            | Route::Shuffle
            | Route::LocalOrShuffle
            | Route::Fields(_)
            | Route::PartialKey(_)
            | Route::All
            | Route::Direct
            | Route::Custom(_) => 0..self.layouts[bolt].task_count,
        }
    }
}

fn choose_cheapest_route(
    graph: &Graph,
    edge: &Edge,
    sender_count: usize,
    receiver_count: usize,
) -> Route {
    let stream = graph.get_source_stream(edge);
    let is_partitioned_by = |slots: &[usize]| {
        let updates = stream.changelog.as_ref();
        updates.is_some_and(|updates| {
            updates.is_partitioned && stream.find_slots(&updates.key) == slots
        })
    };
    match &edge.route {
        // An explicit shuffle is how a user prevents chaining.
        route @ (Route::Shuffle | Route::Direct | Route::Custom(_)) => route.clone(),
        _ if sender_count == 1 && receiver_count == 1 => Route::Forward,
        Route::Any | Route::LocalOrShuffle if sender_count == receiver_count => Route::Forward,
        Route::Fields(slots) if sender_count == receiver_count && is_partitioned_by(slots) => {
            Route::Forward
        }
        Route::Any => Route::Shuffle,
        Route::Ordered if sender_count == receiver_count => Route::Forward,
        Route::Ordered => Route::Modulo,
        route @ (Route::Forward
        | Route::Modulo
        | Route::LocalOrShuffle
        | Route::Fields(_)
        | Route::PartialKey(_)
        | Route::All
        | Route::Global) => route.clone(),
    }
}
