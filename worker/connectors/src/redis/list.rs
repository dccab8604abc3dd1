//! The `redis` spout, on a list.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context as _, Result};
use gale_formats::Decoder;
use gale_spi::{
    DataLoss, DataLossPolicy, Flow, Lag, Output, Snapshot, SourceOperator, TaskContext,
    WorkerHealth, async_trait,
};
use gale_topology::protocol::assignment::TopologyIdentity;
use gale_topology::spec::{Decode, RedisSpout};
use gale_tuple::{Tuple, Value};
use tokio::sync::mpsc::error::TryRecvError;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use super::Server;
use super::journal::{Journals, Position, Positions, format_index_key};

struct FetchedRecords {
    journal: usize,
    first: Position,
    records: VecDeque<Vec<u8>>,
    /// Whether the fetch reached its limit, so that more records are probably waiting.
    has_more: bool,
}

pub(super) struct ListSpout {
    list: String,
    decoder: Decoder,
    fetched: mpsc::Receiver<Result<FetchedRecords, DataLoss>>,
    current: Option<Result<FetchedRecords, DataLoss>>,
    own_journal: usize,
    /// The journal of the last emitted record.
    current_journal: usize,
    positions: Positions,
    /// The positions of the checkpoint that is in progress.
    saved: Positions,
    /// Dropping this sender stops the trimmer.
    committed: Option<watch::Sender<Positions>>,
    trimmer: JoinSet<()>,
    /// The length of the list plus the records that this task had fetched by then. All tasks share the
    /// list, so only the first task polls it.
    arrived_count: watch::Receiver<Option<u64>>,
    emitted_count: u64,
    _fetcher: JoinSet<()>,
}

impl ListSpout {
    pub fn new(context: TaskContext<'_>, settings: &RedisSpout, decode: &Decode) -> Result<Self> {
        let list = crate::expand_setting(settings.list.as_deref().unwrap_or_default())?;
        let server = Server::for_key(&settings.url, &list)?;
        let length =
            (context.task == 0).then(|| server.clone().spawn_poller(redis::Cmd::llen(&list)));
        let journals = Journals::new(context, server, list.clone());
        let task = context.task;
        let task_count = context.count_readers_per_split();
        let mut positions = Positions::restore(context.items());
        positions.0.retain(|journal, _| journal % task_count == task);

        let health = context.health.clone();
        let component_name = context.component().name.clone();
        let (sender, fetched) = mpsc::channel(1);
        let (committed, committed_receiver) = watch::channel(positions.clone());
        let mut fetcher = JoinSet::new();
        let fetched_count = Arc::<AtomicU64>::default();
        let (arrived_sender, arrived_count) = watch::channel(None);
        if let Some(mut length) = length {
            let fetched_count = fetched_count.clone();
            fetcher.spawn(async move {
                while length.changed().await.is_ok() {
                    let fetched = fetched_count.load(Ordering::Relaxed);
                    arrived_sender
                        .send_replace(length.borrow().map(|length: u64| length + fetched));
                }
            });
        }
        let mut trimmer = JoinSet::new();
        trimmer.spawn(trim_journals(
            journals.clone(),
            committed_receiver,
            health.clone(),
            component_name.clone(),
        ));
        let policy = context.get_data_loss_policy();
        fetcher.spawn(
            Fetcher {
                journals,
                sender,
                fetched_count,
                health,
                component_name,
                policy,
                positions: positions.clone(),
            }
            .run(task, task_count),
        );
        Ok(ListSpout {
            list,
            decoder: Decoder::new(decode)?,
            fetched,
            current: None,
            own_journal: task,
            current_journal: task,
            saved: positions.clone(),
            positions,
            committed: Some(committed),
            trimmer,
            arrived_count,
            emitted_count: 0,
            _fetcher: fetcher,
        })
    }
}

#[async_trait]
impl SourceOperator for ListSpout {
    fn next(&mut self, out: &mut Output, budget: usize) -> Result<Flow> {
        let next = match self.current.take().map_or_else(|| self.fetched.try_recv(), Ok) {
            Err(TryRecvError::Empty) => return Ok(Flow::CaughtUp),
            next => next.ok(),
        };
        let mut fetched = next.context("a newer run of this topology is reading the list")??;
        while out.size() < budget
            && let Some(record) = fetched.records.pop_front()
        {
            self.decoder.emit(&record, out, || format!("list {}", self.list));
            fetched.first.next += 1;
            self.emitted_count += 1;
        }
        self.positions.0.retain(|_, position| position.id == fetched.first.id);
        self.positions.0.insert(fetched.journal, fetched.first.clone());
        self.current_journal = fetched.journal;
        let has_more = fetched.has_more || !fetched.records.is_empty();
        self.current = Some(fetched).filter(|fetched| !fetched.records.is_empty()).map(Ok);
        Ok(if has_more { Flow::More } else { Flow::CaughtUp })
    }

    /// The journals that a task inherits in a rescale cover the same period as its own, which it reads last.
    fn is_in_order(&self) -> bool {
        self.current_journal == self.own_journal
    }

    async fn ready(&mut self) {
        if self.current.is_none() {
            self.current = self.fetched.recv().await;
        }
    }

    fn save(&mut self, _: u64, snapshot: &mut Snapshot) {
        self.saved.clone_from(&self.positions);
        for (&journal, position) in &self.positions.0 {
            let values = [
                Value::Uint(journal as u64),
                position.id.as_str().into(),
                Value::Uint(position.next),
            ];
            snapshot.item(|item| values.into_iter().for_each(|value| item.value(value)));
        }
    }

    fn notify_committed(&mut self, _: u64) {
        if let Some(committed) =
            self.committed.as_ref().filter(|committed| *committed.borrow() != self.saved)
        {
            committed.send_replace(self.saved.clone());
        }
    }

    fn get_lag(&mut self) -> Option<Lag> {
        let arrived_count = (*self.arrived_count.borrow())?;
        Some(Lag::Records(arrived_count.saturating_sub(self.emitted_count)))
    }

    async fn close(&mut self) {
        self.committed = None;
        self.trimmer.join_next().await;
    }
}

async fn trim_journals(
    mut journals: Journals,
    mut committed: watch::Receiver<Positions>,
    health: WorkerHealth,
    component_name: String,
) {
    committed.mark_changed();
    while committed.changed().await.is_ok() {
        let positions = committed.borrow_and_update().clone();
        let mut retry = health.retry(&component_name);
        while retry.check(journals.trim_records(&positions).await).await.is_none() {}
    }
}

/// Fails with [`DataLoss`] if the journals no longer have the positions in `items`.
pub(super) async fn verify_list(
    topology: &TopologyIdentity,
    component_name: &str,
    settings: &RedisSpout,
    items: &[Tuple<'_>],
) -> Result<()> {
    let list = crate::expand_setting(settings.list.as_deref().unwrap_or_default())?;
    let mut server = Server::for_key(&settings.url, &list)?;
    let index = format_index_key(&server, &list, topology, component_name);
    let command = redis::Cmd::hgetall(&index);
    // The id, and the position at which each journal starts.
    let fields: BTreeMap<String, String> = server
        .call(|mut connection| async move { command.query_async(&mut connection).await })
        .await?;
    let positions = Positions::restore(items.iter().copied());
    positions.verify_id(fields.get("id").map(String::as_str), &server, &index)?;
    for (journal, position) in positions.0 {
        let start = fields.get(&journal.to_string()).and_then(|start| start.parse().ok());
        if let Some(start) = start.filter(|&start| start > position.next) {
            return Err(describe_gap(&server, &index, position.next, start).into());
        }
    }
    Ok(())
}

struct Fetcher {
    journals: Journals,
    sender: mpsc::Sender<Result<FetchedRecords, DataLoss>>,
    fetched_count: Arc<AtomicU64>,
    health: WorkerHealth,
    component_name: String,
    policy: DataLossPolicy,
    /// The fetch position in each journal. A journal without one is read from its first record.
    positions: Positions,
}

impl Fetcher {
    /// Returns when a newer run owns the journals, or after data loss.
    async fn run(mut self, task: usize, task_count: usize) {
        if let Err(loss) = self.fetch(task, task_count).await {
            let _ = self.sender.send(Err(loss)).await;
        }
    }

    async fn fetch(&mut self, task: usize, task_count: usize) -> Result<(), DataLoss> {
        loop {
            let mut retry = self.health.retry(&self.component_name);
            let opened = loop {
                if let Some(opened) = retry.check(self.journals.open(task).await).await {
                    break opened;
                }
            };
            drop(retry);
            let Some((id, mut journals)) = opened else { return Ok(()) };
            if let Err(loss) =
                self.positions.verify_id(Some(&id), &self.journals.server, &self.journals.index)
            {
                self.policy.handle_loss(loss)?;
                // The spout drops its positions too. The journal may start anywhere.
                self.send_records(task, Position { id: id.clone(), next: 0 }, Vec::new(), false)
                    .await;
                self.positions.0.clear();
            }
            // Journals of tasks that a rescale has removed are drained first. The task's own journal never ends.
            journals.retain(|journal| journal % task_count == task);
            journals.sort_by_key(|&journal| journal == task);
            for journal in journals {
                self.read_journal(journal, &id, journal == task).await?;
            }
        }
    }

    async fn send_records(
        &mut self,
        journal: usize,
        first: Position,
        records: Vec<Vec<u8>>,
        has_more: bool,
    ) {
        self.fetched_count.fetch_add(records.len() as u64, Ordering::Relaxed);
        self.positions
            .0
            .insert(journal, Position { next: first.next + records.len() as u64, ..first.clone() });
        let _ = self
            .sender
            .send(Ok(FetchedRecords { journal, first, records: records.into(), has_more }))
            .await;
    }

    /// Returns when the journal is drained, or must be opened again.
    async fn read_journal(
        &mut self,
        journal: usize,
        id: &str,
        is_own: bool,
    ) -> Result<(), DataLoss> {
        let mut position =
            self.positions.0.get(&journal).cloned().unwrap_or(Position { id: id.into(), next: 0 });
        let mut is_caught_up = false;
        loop {
            let mut retry = self.health.retry(&self.component_name);
            let reply = loop {
                let attempt = async {
                    // After an error it must not wait: records may have been moved, and the reply lost.
                    if std::mem::take(&mut is_caught_up) {
                        self.journals.wait_for_record().await?;
                    }
                    self.journals.read_records(journal, &position, is_own).await
                };
                if let Some(reply) = retry.check(attempt.await).await {
                    break reply;
                }
            };
            drop(retry);
            let Some((first, has_more, records)) = reply else { return Ok(()) };
            if first != position.next && self.positions.0.contains_key(&journal) {
                let Journals { server, index, .. } = &self.journals;
                self.policy.handle_loss(describe_gap(server, index, position.next, first))?;
            }
            if first == position.next && records.is_empty() {
                if !is_own {
                    return Ok(());
                }
                is_caught_up = true;
            } else {
                position.next = first + records.len() as u64;
                self.send_records(
                    journal,
                    Position { id: id.into(), next: first },
                    records,
                    has_more,
                )
                .await;
            }
        }
    }
}

fn describe_gap(server: &Server, index: &str, expected: u64, nearest: u64) -> DataLoss {
    DataLoss(match expected.checked_sub(nearest) {
        Some(count) => format!(
            "{server} has lost its latest writes: the last {count} records that were read are no longer in the journal `{index}`, and may come again"
        ),
        None => format!(
            "a run that came after this state has consumed {} records of the journal `{index}` in {server}",
            nearest - expected
        ),
    })
}
