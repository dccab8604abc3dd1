//! One run of a topology in this process, which a test drives step by step.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use gale_checkpoint::store::ObjectStoreBackend;
use gale_checkpoint::{Store, dead_letters};
use gale_runtime::transport::GrpcTransport;
use gale_spi::{ComponentFactory, Host};
use gale_tls::Credentials;
use gale_topology::protocol::assignment::{Assignment, DesiredState, Member};
use gale_topology::protocol::heartbeat::{Activity, Heartbeat};
use gale_topology::{Graph, spec};
use serde_json::Value;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use super::factory::{Received, Substitutes, TestFactory};
use super::fixture::{Feed, PendingInput};
use crate::{DiskRoot, Registry};

const STEP_TIMEOUT: Duration = Duration::from_secs(60);
/// This replaces each `every`, since a test's clock does not drive those.
const EMIT_INTERVAL: Duration = Duration::from_millis(1);

/// A running topology, with its state in memory. Dropping it ends the run.
pub struct Session {
    feeds: BTreeMap<String, Arc<Feed>>,
    received: Received,
    store: Arc<dyn Store>,
    heartbeats: watch::Receiver<Heartbeat>,
    /// The number of bolts with `every`.
    throttled_count: usize,
    _desired_state: watch::Sender<DesiredState>,
    _worker: JoinSet<()>,
    disk_root: DiskRoot,
}

impl Drop for Session {
    fn drop(&mut self) {
        self.disk_root.remove_all();
    }
}

impl Session {
    /// Starts `graph` on one worker. Components that leave `replicas` out get one.
    pub fn start(
        registry: Arc<Registry>,
        mut graph: Graph,
        substitutes: Substitutes,
    ) -> Result<Self> {
        let throttled_count = adapt_spec(&mut graph.spec, &substitutes);
        let feeds: BTreeMap<_, _> =
            substitutes.spouts.iter().map(|name| (name.clone(), Arc::default())).collect();
        let empty = substitutes.sinks.iter().map(|name| (name.clone(), Vec::new()));
        let received = Received::new(empty.collect::<BTreeMap<_, _>>().into());
        let factory =
            TestFactory { registry, substitutes, feeds: feeds.clone(), received: received.clone() };
        factory.validate_graph(&graph)?;

        let store = Arc::new(ObjectStoreBackend::in_memory());
        let transport = Arc::new(GrpcTransport::new(Credentials::Fixed(String::new())));
        let disk_root = DiskRoot::for_test();
        let worker = crate::create_worker(
            "test",
            Arc::new(factory),
            store.clone(),
            disk_root.get_worker_directory(0),
            Host::default(),
            transport,
        )?;
        let member =
            Member { name: "test".into(), id: "test".into(), address: String::new(), node: None };
        let desired_state = watch::Sender::new(DesiredState {
            assignment: Some(Assignment::new(1, 1, &graph, 1, vec![member], None)),
            ..DesiredState::default()
        });
        let heartbeats = worker.health.0.subscribe();
        let serving = worker.serve(desired_state.subscribe(), mpsc::unbounded_channel().1);
        let mut tasks = JoinSet::new();
        tasks.spawn(serving);
        Ok(Session {
            feeds,
            received,
            store,
            heartbeats,
            throttled_count,
            _desired_state: desired_state,
            _worker: tasks,
            disk_root,
        })
    }

    /// Emits `records` from the fixture of `spout`, and waits until they have been processed.
    pub async fn send_records(&mut self, spout: &str, records: Vec<Value>) -> Result<()> {
        let feed = self.feeds.get(spout).ok_or_else(|| anyhow!("`{spout}` has no fixture"))?;
        feed.send_request(|pending| pending.records.extend(records));
        self.wait_until_processed().await
    }

    /// Moves the watermarks and the clock to `time`, and waits until the results have been emitted.
    pub async fn advance_time(&mut self, time: i64) -> Result<()> {
        self.send_to_all(|pending| pending.time = Some(time));
        self.wait_until_processed().await
    }

    /// Ends the input of the fixtures, waits until the run has completed, and returns its dead letters.
    pub async fn finish(&mut self) -> Result<Vec<Value>> {
        self.send_to_all(|pending| pending.has_ended = true);
        let mut heartbeats = self.heartbeats.clone();
        let is_completed = |heartbeat: &Heartbeat| heartbeat.activity == Activity::Completed;
        self.wait_for(async { drop(heartbeats.wait_for(is_completed).await) }).await?;
        let mut letters = Vec::new();
        for file in dead_letters::list_files(&*self.store, None).await? {
            let lines = dead_letters::read_file(&*self.store, &file).await?;
            letters.extend(lines.iter().flat_map(|line| serde_json::from_str::<Value>(line)));
        }
        Ok(letters)
    }

    /// Returns the tuples that each recorded bolt has received since the last call.
    pub fn take_received(&mut self) -> BTreeMap<String, Vec<Value>> {
        let mut received = self.received.lock();
        received.iter_mut().map(|(name, rows)| (name.clone(), std::mem::take(rows))).collect()
    }

    fn send_to_all(&self, update: impl Fn(&mut PendingInput)) -> Vec<u64> {
        self.feeds.values().map(|feed| feed.send_request(&update)).collect()
    }

    /// A barrier flushes every bolt, except that each one with `every` may need another.
    async fn wait_until_processed(&mut self) -> Result<()> {
        for _ in 0..=self.throttled_count {
            tokio::time::sleep(EMIT_INTERVAL).await;
            let numbers = self.send_to_all(|_| {});
            let receivers: Vec<_> =
                self.feeds.values().map(|feed| feed.committed.subscribe()).collect();
            for (mut committed, number) in receivers.into_iter().zip(numbers) {
                self.wait_for(async { drop(committed.wait_for(|&last| last >= number).await) })
                    .await?;
            }
        }
        Ok(())
    }

    /// Waits for `event`, unless the run fails or times out first.
    async fn wait_for(&mut self, event: impl Future<Output = ()>) -> Result<()> {
        tokio::select! {
            () = event => return Ok(()),
            _ = self.heartbeats.wait_for(|heartbeat| heartbeat.failure.is_some()) => {}
            () = tokio::time::sleep(STEP_TIMEOUT) => {}
        }
        let heartbeat = self.heartbeats.borrow();
        if let Some(failure) = &heartbeat.failure {
            bail!("{failure}");
        }
        let problems = heartbeat.transient_errors.iter();
        let problems: String =
            problems.map(|(subject, problem)| format!("; {subject}: {problem}")).collect();
        bail!("the input was not processed within {STEP_TIMEOUT:?}{problems}")
    }
}

/// Removes the settings that depend on an environment or on the system clock. Returns the number of bolts
/// with `every`.
fn adapt_spec(spec: &mut spec::TopologySpec, substitutes: &Substitutes) -> usize {
    spec.suspended = false;
    spec.state.restore_from = None;
    for (_, spout) in spec.spouts.iter_mut().filter(|(name, _)| substitutes.spouts.contains(*name))
    {
        (spout.scale.replicas, spout.scale.tasks) = (None, None);
    }
    let intervals =
        spec.bolts.values_mut().filter_map(|bolt| match (&mut bolt.aggregate, &mut bolt.top) {
            (Some(aggregate), _) => aggregate.every.as_mut(),
            (_, Some(top)) => top.every.as_mut(),
            _ => None,
        });
    let mut count = 0;
    for every in intervals {
        *every = spec::Duration(EMIT_INTERVAL);
        count += 1;
    }
    count
}
