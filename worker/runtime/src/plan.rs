//! The plan of an assignment, in terms of the runtime's typed identifiers.

use anyhow::Result;
use gale_topology::graph::{Component, Edge, Stream};
use gale_topology::protocol::assignment::Assignment;
use gale_topology::{Graph, Placement, Plan};

use crate::ids::{
    ComponentIndex, ExecutorIndex, InputIndex, StreamIndex, TaskId, TaskIdRange, TaskIndex,
    WorkerIndex,
};

/// The name of the stream that carries a component's bad tuples.
pub(crate) const ERROR_STREAM: &str = "errors";

/// One input of one bolt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Subscription {
    pub bolt: ComponentIndex,
    pub input: InputIndex,
}

/// A [`Plan`] and the placement of its tasks on workers.
pub(crate) struct ExecutionPlan {
    plan: Plan,
    placement: Placement,
    worker_count: usize,
}

impl ExecutionPlan {
    pub fn new(assignment: &Assignment) -> Result<Self> {
        Ok(ExecutionPlan {
            plan: assignment.build_plan()?,
            placement: assignment.placement.clone(),
            worker_count: assignment.members.len(),
        })
    }

    /// Returns the untyped plan, which components receive in their context.
    pub fn as_plan(&self) -> &Plan {
        &self.plan
    }

    pub fn graph(&self) -> &Graph {
        &self.plan.graph
    }

    pub fn count_workers(&self) -> usize {
        self.worker_count
    }

    pub fn get_component(&self, component: ComponentIndex) -> &Component {
        &self.plan.graph.components[component.0]
    }

    pub fn iter_components(&self) -> impl Iterator<Item = (ComponentIndex, &Component)> {
        let components = self.plan.graph.components.iter().enumerate();
        components.map(|(index, component)| (ComponentIndex(index), component))
    }

    /// Iterates over the first component of each chain.
    pub fn iter_chain_heads(&self) -> impl Iterator<Item = ComponentIndex> {
        self.plan.iter_chain_heads().map(ComponentIndex)
    }

    /// Iterates over the components of the chain that starts at `head`, in topological order.
    pub fn iter_chain(&self, head: ComponentIndex) -> impl Iterator<Item = ComponentIndex> {
        self.plan.iter_chain(head.0).map(ComponentIndex)
    }

    pub fn get_chain_head(&self, component: ComponentIndex) -> ComponentIndex {
        ComponentIndex(self.plan.layouts[component.0].chain_head)
    }

    /// Returns the total number of tasks of all chains.
    pub fn count_chain_tasks(&self) -> usize {
        self.plan.count_chain_tasks()
    }

    pub fn count_tasks(&self, component: ComponentIndex) -> usize {
        self.plan.layouts[component.0].task_count
    }

    pub fn iter_tasks(&self, component: ComponentIndex) -> impl Iterator<Item = TaskIndex> {
        (0..self.count_tasks(component)).map(TaskIndex)
    }

    pub fn get_task_id(&self, component: ComponentIndex, task: TaskIndex) -> TaskId {
        TaskId(self.plan.layouts[component.0].get_task_id(task.0))
    }

    pub fn get_task_ids(&self, component: ComponentIndex) -> TaskIdRange {
        let first = self.get_task_id(component, TaskIndex::FIRST);
        TaskIdRange { first, count: self.count_tasks(component) }
    }

    /// Returns the component and the task that `id` refers to.
    pub fn resolve_task_id(&self, id: TaskId) -> Option<(ComponentIndex, TaskIndex)> {
        self.iter_components().find_map(|(component, _)| {
            let offset = self.get_task_ids(component).find_offset(id)?;
            Some((component, TaskIndex(offset)))
        })
    }

    /// Returns the task of `sink` that takes over the stored output of an earlier run's task `origin`.
    pub fn get_inheriting_task(&self, sink: ComponentIndex, origin: u32) -> TaskIndex {
        TaskIndex(origin as usize % self.count_tasks(sink))
    }

    pub fn get_executor(&self, component: ComponentIndex, task: TaskIndex) -> ExecutorIndex {
        ExecutorIndex(self.plan.layouts[component.0].get_task_executor(task.0))
    }

    /// Returns the worker that runs a task, or `None` if the placement omits the task.
    pub fn find_worker(&self, component: ComponentIndex, task: TaskIndex) -> Option<WorkerIndex> {
        self.placement.find_worker(&self.plan, component.0, task.0).map(WorkerIndex)
    }

    /// Iterates over the inputs of `bolt`.
    pub fn iter_inputs(&self, bolt: ComponentIndex) -> impl Iterator<Item = Subscription> {
        let input_count = self.get_component(bolt).inputs.len();
        (0..input_count).map(move |input| Subscription { bolt, input: InputIndex(input) })
    }

    /// Iterates over the subscriptions to one stream of `component`.
    pub fn iter_subscriptions(
        &self,
        component: ComponentIndex,
        stream: StreamIndex,
    ) -> impl Iterator<Item = Subscription> {
        self.plan.iter_subscribers(component.0, stream.0).map(|(bolt, input)| Subscription {
            bolt: ComponentIndex(bolt),
            input: InputIndex(input),
        })
    }

    pub fn get_edge(&self, subscription: Subscription) -> &Edge {
        &self.get_component(subscription.bolt).inputs[subscription.input.0]
    }

    pub fn get_upstream_component(&self, subscription: Subscription) -> ComponentIndex {
        ComponentIndex(self.get_edge(subscription).from)
    }

    pub fn get_upstream_stream(&self, subscription: Subscription) -> &Stream {
        self.plan.graph.get_source_stream(self.get_edge(subscription))
    }

    /// Returns the tasks that the upstream task `sender` can send to on `subscription`.
    pub fn get_receivers(&self, subscription: Subscription, sender: TaskIndex) -> TaskIdRange {
        let bolt = subscription.bolt;
        let tasks = self.plan.get_receivers(bolt.0, self.get_edge(subscription), sender.0);
        TaskIdRange { first: self.get_task_id(bolt, TaskIndex(tasks.start)), count: tasks.len() }
    }

    /// Iterates over the spouts that feed any of the same windows as `spout`, including itself.
    pub fn iter_aligned_spouts(
        &self,
        spout: ComponentIndex,
    ) -> impl Iterator<Item = ComponentIndex> {
        self.plan.graph.find_aligned_spouts(spout.0).into_iter().map(ComponentIndex)
    }
}
