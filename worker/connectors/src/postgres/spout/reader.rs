//! The background task of the spout, which reconnects after each error and continues from its position.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use gale_spi::{DataLoss, DataLossPolicy, Instant, Registers, WorkerHealth};
use gale_topology::graph::DeleteCodec;
use gale_tuple::BatchBuilder;
use tokio::sync::{mpsc, watch};
use tokio_postgres::Client;

use super::catalog::{Table, describe_tables, get_text, query_row};
use super::changes::ChangeDecoder;
use super::connection::{ReplicationConnection, StatusWriter};
use super::position::{Phase, Position, format_lsn, parse_lsn};
use super::slot::{Source, verify_history};
use super::snapshot::{begin_snapshot, read_table};

const CHUNK_SIZE: usize = 64 << 10;
const STATUS_INTERVAL: Duration = Duration::from_secs(1);
/// The slot has no message for a change of a table's definition, so the catalog is polled.
const CATALOG_INTERVAL: Duration = Duration::from_secs(2);
const SLOT_CREATION_WARNING: Duration = Duration::from_secs(10);
/// An error after a session of this length is a new outage, whose backoff starts anew.
const STABLE_SESSION: Duration = Duration::from_secs(3);

/// Rows that are emitted together.
pub(super) struct Chunk {
    /// The tables whose earlier rows are all deleted before `rows`.
    pub truncated_tables: Vec<usize>,
    /// The upserts and deletes of each table.
    pub rows: Vec<BatchBuilder>,
    /// The position after the rows.
    pub position: Position,
}

impl Chunk {
    fn new(position: Position) -> Self {
        let rows = position.tables.iter().map(|_| BatchBuilder::default()).collect();
        Chunk { truncated_tables: Vec::new(), rows, position }
    }
}

/// At each `await`, the position of `chunk` matches its rows. So a session can be cancelled at any time.
pub(super) struct ChunkSender {
    channel: mpsc::Sender<Result<Chunk, DataLoss>>,
    pub chunk: Chunk,
}

impl ChunkSender {
    pub fn new(channel: mpsc::Sender<Result<Chunk, DataLoss>>, position: Position) -> Self {
        ChunkSender { channel, chunk: Chunk::new(position) }
    }

    pub fn has_rows(&self) -> bool {
        self.chunk.rows.iter().any(|rows| !rows.is_empty())
    }

    pub fn is_full(&self) -> bool {
        self.chunk.rows.iter().map(BatchBuilder::size).sum::<usize>() >= CHUNK_SIZE
    }

    pub async fn send_chunk(&mut self) {
        if let Ok(permit) = self.channel.reserve().await {
            let next = Chunk::new(self.chunk.position.clone());
            permit.send(Ok(std::mem::replace(&mut self.chunk, next)));
        }
    }
}

pub(super) struct Reader {
    pub source: Source,
    pub sender: ChunkSender,
    pub deletes: Vec<DeleteCodec>,
    pub committed: watch::Receiver<Position>,
    pub server_lsn: watch::Sender<Option<u64>>,
    /// Whether the slot is known to belong to this state, although it has no position yet.
    pub owns_slot: bool,
    pub registers: Option<Arc<dyn Registers>>,
    pub component_name: String,
    pub health: WorkerHealth,
}

impl Reader {
    /// Returns only after data loss that `policy` does not accept.
    pub async fn run(mut self, policy: DataLossPolicy) {
        let (health, name) = (self.health.clone(), self.component_name.clone());
        let mut retry = health.retry(&name);
        loop {
            let start_time = Instant::now();
            let result = self.run_session().await;
            self.server_lsn.send_replace(None);
            self.sender.send_chunk().await;
            if start_time.elapsed() > STABLE_SESSION {
                retry = health.retry(&name);
            }
            let result = result.with_context(|| self.source.server.to_string());
            let Err(loss) = retry.check_transient::<_, DataLoss>(result).await else { continue };
            if let Err(loss) = policy.handle_loss(loss) {
                return drop(self.sender.channel.send(Err(loss)).await);
            }
            // The rows that were deleted in the gap are unknown, so all are deleted before a new snapshot.
            self.owns_slot = true;
            self.sender.chunk.position = Position::new(self.deletes.len());
            self.sender.chunk.truncated_tables.extend(0..self.deletes.len());
            self.sender.send_chunk().await;
        }
    }

    /// Reads the missing snapshots, or else streams. Returns when the next session must do otherwise.
    async fn run_session(&mut self) -> Result<()> {
        let (client, _task) = self.source.connect().await?;
        let connection = self.source.connect_replication().await?;
        let history = verify_history(&connection.client, &self.sender.chunk.position).await?;
        let tables = self.prepare_tables(&client).await?;
        self.sender.chunk.position.history = history;
        if self.sender.chunk.position.is_streaming() {
            return self.stream_changes(&client, connection, &tables, None).await.map(drop);
        }

        let snapshot_lsn = self
            .report_long_wait(begin_snapshot(&connection.client, &self.source.settings, &tables))
            .await?;
        // Rows of earlier snapshots are first brought up to this one, so that no key goes back in time.
        if self.sender.chunk.position.tables.iter().any(|table| table.phase != Phase::New) {
            let streaming = self.source.connect_replication().await?;
            if !self.stream_changes(&client, streaming, &tables, Some(snapshot_lsn)).await? {
                return Ok(());
            }
        }
        let position = &mut self.sender.chunk.position;
        position.lsn = snapshot_lsn;
        if !position.has_started() {
            position.start_lsn = snapshot_lsn;
        }
        self.health.report(&self.component_name, None);
        for (index, table) in tables.iter().enumerate() {
            read_table(&connection.client, table, index, &mut self.sender).await?;
        }
        Ok(())
    }

    /// Awaits the creation of a slot, which the server delays until its open transactions have ended.
    async fn report_long_wait<T>(&self, creation: impl Future<Output = T>) -> T {
        let mut creation = std::pin::pin!(creation);
        if let Ok(result) = tokio::time::timeout(SLOT_CREATION_WARNING, &mut creation).await {
            return result;
        }
        let problem = format!(
            "{}: the snapshot waits for older transactions to end; see pg_stat_activity",
            self.source.server
        );
        self.health.report(&self.component_name, Some(problem));
        creation.await
    }

    /// Verifies the position, creates what a new one needs, and marks the tables whose columns have changed.
    async fn prepare_tables(&mut self, client: &Client) -> Result<Vec<Table>> {
        let has_started = self.sender.chunk.position.has_started();
        let tables = describe_tables(client, &self.source.settings).await?;
        let slot = self.source.find_slot(client).await?;
        if has_started {
            self.source.verify_slot(client, &self.sender.chunk.position).await?;
        } else {
            self.claim_slot(slot.is_some()).await?;
        }
        for (table, stored) in tables.iter().zip(&self.sender.chunk.position.tables) {
            if stored.phase == Phase::New && !table.is_published {
                self.source.publish_table(client, table).await?;
            }
        }
        if !has_started {
            self.report_long_wait(self.source.create_slot(client, slot)).await?;
        }
        let tables = describe_tables(client, &self.source.settings).await?;
        for (table, stored) in tables.iter().zip(&mut self.sender.chunk.position.tables) {
            if stored.phase == Phase::New {
                stored.identity.clone_from(&table.identity);
            } else if !table.is_published || stored.identity != table.identity {
                return Err(DataLoss(format!(
                    "the table {} was replaced, was removed from the publication `{}`, or has another type of key",
                    table.name, self.source.settings.slot
                ))
                .into());
            } else if stored.layout != table.layout {
                stored.phase = Phase::Outdated;
            }
            stored.layout.clone_from(&table.layout);
        }
        Ok(tables)
    }

    /// Fails with [`DataLoss`] if the slot exists, and no run of this state has seen it missing. To read
    /// it would take changes away from its consumer.
    async fn claim_slot(&mut self, exists: bool) -> Result<()> {
        let slot = &self.source.settings.slot;
        let registers = self
            .registers
            .as_ref()
            .context("the `postgres` spout needs a state store, and the run has none")?;
        let name = format!("postgres {} {slot}", self.component_name);
        let origin =
            registers.get_or_insert(&name, if exists { "foreign" } else { "created" }).await?;
        self.owns_slot |= !exists || origin == "created";
        if self.owns_slot {
            return Ok(());
        }
        Err(DataLoss(format!(
            "the slot `{slot}` of {} belongs to another consumer, or to a state that was deleted; choose another `slot`, or execute SELECT pg_drop_replication_slot('{slot}')",
            self.source.server
        ))
        .into())
    }

    /// Emits changes, and returns true at `end_lsn`. Returns false if a table's definition has changed.
    async fn stream_changes(
        &mut self,
        client: &Client,
        connection: ReplicationConnection,
        tables: &[Table],
        end_lsn: Option<u64>,
    ) -> Result<bool> {
        let position = self.sender.chunk.position.clone();
        // Validation restricts the name to characters that need no escaping.
        let command = format!(
            r#"START_REPLICATION SLOT "{0}" LOGICAL {1} (proto_version '1', publication_names '"{0}"')"#,
            self.source.settings.slot,
            format_lsn(position.lsn)
        );
        let (messages, status) = connection.start_streaming(&command).await?;
        // The server silently starts later if the slot has advanced, which it could until this session had it.
        self.source.verify_slot(client, &position).await?;
        self.health.report(&self.component_name, None);
        let decoder = ChangeDecoder::new(client, tables, &self.deletes, &mut self.sender);
        let poll_catalog = async {
            loop {
                let row = query_row(client, "SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END AS lsn").await?;
                self.server_lsn.send_replace(parse_lsn(get_text(&row, "lsn")));
                tokio::time::sleep(CATALOG_INTERVAL).await;
                if describe_tables(client, &self.source.settings).await? != tables {
                    return Ok(false);
                }
            }
        };
        tokio::select! {
            result = decoder.read_changes(messages, end_lsn) => result,
            result = poll_catalog => result,
            result = confirm_positions(status, &mut self.committed, position.start_lsn) => result.map(|()| false),
        }
    }
}

/// Confirms each committed position. It runs also under backpressure, which keeps the connection alive.
async fn confirm_positions(
    mut status: StatusWriter,
    committed: &mut watch::Receiver<Position>,
    start_lsn: u64,
) -> Result<()> {
    loop {
        // A position from before data loss may refer to another log.
        let lsn = Some(committed.borrow_and_update())
            .filter(|position| position.start_lsn == start_lsn)
            .map_or(0, |position| position.lsn);
        status.send_status(lsn).await?;
        if let Ok(changed) = tokio::time::timeout(STATUS_INTERVAL, committed.changed()).await {
            changed?;
        }
    }
}
