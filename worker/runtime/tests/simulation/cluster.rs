//! A simulated cluster: workers, and a mock of the operator.

use std::sync::Arc;
use std::time::Duration;

use gale_checkpoint::store::ObjectStoreBackend;
use gale_checkpoint::{dead_letters, read_newest_checkpoint};
use gale_runtime::{MAX_INLINE_SIZE, Metrics, Taps, Worker};
use gale_spi::WorkerHealth;
use gale_topology::Graph;
use gale_topology::protocol::assignment::{
    Assignment, DesiredState, Member, PROTOCOL_VERSION, TopologyIdentity,
};
use gale_topology::protocol::heartbeat::Activity;
use serde_json::Value;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use crate::components::{SharedExternalSystems, TestComponentFactory};
use crate::faults::{FaultInjector, RemoteStore, SimulatedHost, SimulatedNetwork};

pub struct WorkerProcess {
    pub member: Member,
    pub host: Arc<SimulatedHost>,
    pub health: WorkerHealth,
    pub metrics: Metrics,
    desired_state: watch::Sender<DesiredState>,
    task: JoinHandle<()>,
}

pub struct SimulatedCluster {
    pub injector: Arc<FaultInjector>,
    pub external: SharedExternalSystems,
    pub workers: Vec<WorkerProcess>,
    pub desired_state: DesiredState,
    /// It depends on the seed, so that the small states of tests are inline, in files, or both.
    max_inline_size: usize,
    /// It depends on the seed, so that those states are in memory, on disk, or both.
    memory_budget: usize,
    /// The parent of the workers' disk directories, which are named by their ids.
    pub disk_root: tempfile::TempDir,
}

/// `MEMORY_BUDGET=3000` runs every seed with that many bytes.
fn select_memory_budget(seed: u64) -> usize {
    const AMPLE: usize = 1 << 30;
    let selected = [AMPLE, 3000, AMPLE, 12_000, AMPLE, AMPLE, AMPLE][(seed % 7) as usize];
    std::env::var("MEMORY_BUDGET").map_or(selected, |size| size.parse().unwrap())
}

impl SimulatedCluster {
    pub fn new(seed: u64, worker_count: usize, has_delays: bool) -> Self {
        let (has_call_failures, is_store_down, listeners) = Default::default();
        let rng = fastrand::Rng::with_seed(seed).into();
        let injector = Arc::new(FaultInjector {
            rng,
            has_delays,
            has_call_failures,
            is_store_down,
            store: ObjectStoreBackend::in_memory(),
            listeners,
            link_observer: Default::default(),
            write_counts: Default::default(),
        });
        let topology = TopologyIdentity::default();
        let desired_state =
            DesiredState { protocol: PROTOCOL_VERSION, topology, ..DesiredState::default() };
        let mut cluster = SimulatedCluster {
            injector,
            external: SharedExternalSystems::default(),
            workers: Vec::new(),
            desired_state,
            max_inline_size: [MAX_INLINE_SIZE, 0, 200][(seed % 3) as usize],
            memory_budget: select_memory_budget(seed),
            disk_root: tempfile::tempdir().unwrap(),
        };
        cluster.workers = (0..worker_count).map(|index| cluster.start_worker(index)).collect();
        cluster
    }

    /// Creates a second topology, with its own workers and empty store, that writes to the same sinks.
    pub fn create_sibling(&self) -> Self {
        let mut sibling = SimulatedCluster::new(self.injector.random_below(u64::MAX), 0, true);
        sibling.external = self.external.clone();
        sibling.desired_state.topology = TopologyIdentity {
            uid: "sibling".into(),
            creation_time: 1,
            ..TopologyIdentity::default()
        };
        sibling.workers =
            (0..self.workers.len()).map(|index| sibling.start_worker(index)).collect();
        sibling
    }

    fn start_worker(&self, index: usize) -> WorkerProcess {
        let id = index.to_string();
        let host = Arc::new(SimulatedHost {
            injector: self.injector.clone(),
            is_frozen: false.into(),
            is_partitioned: false.into(),
        });
        let ((listener, incoming), (desired_state, state_receiver)) =
            (mpsc::unbounded_channel(), watch::channel(self.desired_state.clone()));
        self.injector.listeners.lock().unwrap().insert(id.clone(), (host.clone(), listener));
        let health = WorkerHealth::default();
        let worker = Worker {
            id: id.clone(),
            component_factory: Arc::new(TestComponentFactory {
                host: host.clone(),
                external: self.external.clone(),
            }),
            store: Arc::new(RemoteStore(host.clone())),
            max_inline_size: self.max_inline_size,
            default_memory_budget: self.memory_budget,
            disk_directory: self.disk_root.path().join(&id),
            transport: Arc::new(SimulatedNetwork(host.clone())),
            metrics: Metrics::new(&health).unwrap(),
            health,
            taps: Taps::default(),
            host: gale_spi::Host::default(),
        };
        let (member, health) = (
            Member { name: id.clone(), id: id.clone(), address: id, node: None },
            worker.health.clone(),
        );
        WorkerProcess {
            member,
            host,
            health,
            metrics: worker.metrics.clone(),
            desired_state,
            task: tokio::spawn(worker.serve(state_receiver, incoming)),
        }
    }

    /// Kills and restarts the worker at `index`, as the kubelet restarts a container.
    pub fn crash_worker(&mut self, index: usize) {
        self.workers[index].task.abort();
        self.workers[index] = self.start_worker(index);
    }

    /// Creates the next assignment. With `is_handover`, it waits for the workers not in `members`.
    pub fn create_assignment(&mut self, spec: &Value, members: &[usize], is_handover: bool) {
        let number = self.desired_state.assignment.as_ref().map_or(1, |last| last.number + 1);
        let members: Vec<_> =
            members.iter().map(|&index| self.workers[index].member.clone()).collect();
        let others = self
            .workers
            .iter()
            .map(|worker| worker.member.clone())
            .filter(|m| is_handover && !members.contains(m));
        let (draining_members, graph) = (others.collect(), Graph::from_json(spec).unwrap());
        self.desired_state.assignment = Some(Assignment {
            draining_members,
            ..Assignment::new(
                number,
                1,
                &graph,
                members.len(),
                members,
                self.desired_state.assignment.as_ref(),
            )
        });
    }

    pub fn notify_worker(&self, index: usize) {
        self.workers[index].desired_state.send_replace(self.desired_state.clone());
    }

    pub fn deploy(&mut self, spec: &Value, members: &[usize]) {
        self.create_assignment(spec, members, true);
        (0..self.workers.len()).for_each(|index| self.notify_worker(index));
    }

    pub async fn wait_until(
        &self,
        description: &str,
        condition: impl Fn(&SimulatedCluster) -> bool,
    ) {
        let deadline = Instant::now() + Duration::from_secs(120);
        while !condition(self) {
            let heartbeats = self.workers.iter().map(|worker| worker.health.0.borrow().clone());
            assert!(
                Instant::now() < deadline,
                "timed out waiting for {description}: {:#?}",
                heartbeats.collect::<Vec<_>>()
            );
            sleep(Duration::from_millis(10)).await;
        }
    }

    /// Waits until each member reports one of `activities`, and the other workers are idle.
    pub async fn wait_for_members(&self, activities: &[Activity]) {
        let assignment = self.desired_state.assignment.as_ref().unwrap();
        let has_expected_activity = |worker: &WorkerProcess| {
            let heartbeat = worker.health.0.borrow();
            let expected = if assignment.members.contains(&worker.member) {
                activities
            } else {
                &[Activity::Idle]
            };
            heartbeat.assignment == assignment.number && expected.contains(&heartbeat.activity)
        };
        self.wait_until(&format!("{activities:?}"), |cluster| {
            cluster.workers.iter().all(has_expected_activity)
        })
        .await;
    }

    /// Returns the concatenated problems in the heartbeats of all workers.
    pub fn list_problems(&self) -> String {
        let heartbeats = self.workers.iter().map(|worker| worker.health.0.borrow().clone());
        heartbeats.flat_map(|heartbeat| heartbeat.transient_errors.into_values()).collect()
    }

    pub fn get_rows(&self, sink: &str) -> Vec<Value> {
        self.external.lock().unwrap().rows.get(sink).cloned().unwrap_or_default()
    }

    /// Returns the sorted integer values of `field` in the rows of `sink`.
    pub fn get_sorted_values(&self, sink: &str, field: &str) -> Vec<i64> {
        let mut numbers: Vec<_> =
            self.get_rows(sink).iter().filter_map(|row| row[field].as_i64()).collect();
        numbers.sort_unstable();
        numbers
    }

    /// Returns the bytes of keyed state in the newest checkpoint.
    pub async fn measure_keyed_state(&self) -> u64 {
        let manifest = read_newest_checkpoint(&self.injector.store).await.unwrap().unwrap();
        let segments = manifest.components.values().flat_map(|state| &state.segments);
        segments.map(|segment| segment.size).sum()
    }

    pub async fn read_dead_letters(&self) -> Vec<Value> {
        let mut dead_letters = Vec::new();
        for file in dead_letters::list_files(&self.injector.store, None).await.unwrap() {
            let lines = dead_letters::read_file(&self.injector.store, &file).await.unwrap();
            dead_letters
                .extend(lines.iter().map(|line| serde_json::from_str::<Value>(line).unwrap()));
        }
        dead_letters
    }
}
