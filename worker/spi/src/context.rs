//! The plan, run and restored items from which a task is created.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use bytes::Bytes;
use gale_topology::Plan;
use gale_topology::graph::{Component, Route, Stream};
use gale_topology::protocol::assignment::TopologyIdentity;
use gale_tuple::{KeyFields, Tuple, get_group_owner, get_key_group};

use crate::{DataLossPolicy, HostChannel, Registers, UserMetrics, WorkerHealth};

/// One execution attempt of a topology, from its claim on the state until a crash or a rebalance.
#[derive(Clone, Debug, Default)]
pub struct Run {
    /// The identity of the topology.
    pub topology: TopologyIdentity,
    /// A random id that the state's first run chooses. Tokens are comparable only within one lineage.
    pub lineage: String,
    /// The fencing token, which is greater than that of each earlier run. No two runs have the same
    /// token, even if they start from copies of one state.
    pub token: u64,
    /// The write-once values that all tasks of all runs share.
    pub registers: Option<Arc<dyn Registers>>,
    /// The watermarks of this worker's spout tasks.
    pub local_watermarks: crate::LocalWatermarks,
    /// The network host of this worker.
    pub host: Host,
    /// The user-defined metrics of this worker.
    pub metrics: UserMetrics,
    /// The host process that this worker's tasks share, if the topology has `java` components.
    pub host_channel: Option<Arc<HostChannel>>,
}

/// The network host on which a worker's components may listen.
#[derive(Clone, Copy, Debug)]
pub struct Host {
    /// The address to listen on.
    pub address: IpAddr,
    /// Whether other workers of the topology have the same address.
    pub shared: bool,
}

impl Default for Host {
    fn default() -> Self {
        Host { address: Ipv4Addr::LOCALHOST.into(), shared: false }
    }
}

/// The inputs from which one task is created.
#[derive(Clone, Copy)]
pub struct TaskContext<'a> {
    /// The execution plan of the topology.
    pub plan: &'a Plan,
    /// The index of the task's component in the plan.
    pub component_index: usize,
    /// The index of this task among the component's tasks.
    pub task: usize,
    /// The run that the task belongs to.
    pub run: &'a Run,
    /// The handle that reports problems in the status.
    pub health: &'a WorkerHealth,
    /// The items that all of the component's tasks saved in the restored checkpoint.
    pub saved_items: &'a [Bytes],
}

impl<'a> TaskContext<'a> {
    /// Returns the task's component.
    pub fn component(&self) -> &'a Component {
        &self.plan.graph.components[self.component_index]
    }

    /// Returns the number of the component's tasks.
    pub fn task_count(&self) -> usize {
        self.plan.layouts[self.component_index].task_count
    }

    /// Returns the component's input streams, in the order of [`crate::Input::index`].
    pub fn inputs(&self) -> impl Iterator<Item = &'a Stream> + use<'a> {
        let graph = &self.plan.graph;
        self.component().inputs.iter().map(|edge| graph.get_source_stream(edge))
    }

    /// Returns the restored items as tuples.
    pub fn items(&self) -> impl Iterator<Item = Tuple<'a>> + use<'a> {
        self.saved_items.iter().map(|item| Tuple::new(item))
    }

    /// Returns how many of a spout's tasks may share one split. A keyed sink needs the split's order,
    /// which allows only one.
    pub fn count_readers_per_split(&self) -> usize {
        if self.component().is_ordered { 1 } else { self.task_count() }
    }

    /// Returns the component's `onDataLoss` policy.
    pub fn get_data_loss_policy(&self) -> DataLossPolicy {
        let component = self.component();
        DataLossPolicy { component: component.name.clone(), action: component.on_data_loss }
    }

    /// Returns whether this task inherits `tuple`, which the task `saved_by` received from `input` and
    /// had in flight at the restored checkpoint.
    pub fn inherits_tuple(&self, input: usize, saved_by: usize, tuple: Tuple<'_>) -> bool {
        let Some(edge) = self.component().inputs.get(input) else {
            return saved_by % self.task_count() == self.task;
        };
        let stream = self.plan.graph.get_source_stream(edge);
        let find_owner = |key: &[u8]| get_group_owner(get_key_group(key), self.task_count());
        let partitioned = stream.changelog.as_ref().filter(|changelog| changelog.is_partitioned);
        let owner = match (&edge.route, partitioned) {
            (Route::Fields(slots), _) => find_owner(KeyFields::new(slots.clone()).key(tuple)),
            // The key's updates come from the sender that owns it.
            (Route::Forward, Some(changelog)) => {
                find_owner(KeyFields::new(stream.find_slots(&changelog.key)).key(tuple))
            }
            // Other tasks may have no sender, and end immediately.
            (Route::Global | Route::Modulo, _) => 0,
            // New tasks take their share of a slow bolt's backlog.
            (Route::Shuffle | Route::LocalOrShuffle, _) => find_owner(tuple.encoded()),
            (
                Route::Any
                | Route::Forward
                | Route::Ordered
                | Route::PartialKey(_)
                | Route::All
                | Route::Direct
                | Route::Custom(_),
                _,
            ) => saved_by % self.task_count(),
        };
        owner == self.task
    }

    /// Returns the ids of the tasks that subscribe to `stream`.
    pub fn get_subscribers(&self, stream: usize) -> Vec<u32> {
        let layouts = self
            .plan
            .iter_subscribers(self.component_index, stream)
            .map(|(bolt, _)| &self.plan.layouts[bolt]);
        layouts
            .flat_map(|layout| (0..layout.task_count).map(|task| layout.get_task_id(task)))
            .collect()
    }

    /// Returns the topology's `config`, overridden by the component's own.
    pub fn get_config(&self) -> serde_json::Map<String, serde_json::Value> {
        let configs = self.plan.graph.spec.config.iter().chain(self.component().kind.get_config());
        configs.flat_map(|config| config.0.clone()).collect()
    }
}
