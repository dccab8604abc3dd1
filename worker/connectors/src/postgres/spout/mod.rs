//! The `postgres` spout: a snapshot of each table, and then its changes from a replication slot.
//!
//! A background `reader` sends `Chunk`s of rows, each with the `position` after it. The slot is advanced
//! only to positions that a checkpoint has committed.

mod catalog;
mod changes;
mod connection;
mod keys;
mod pgoutput;
mod position;
mod reader;
mod slot;
mod snapshot;
mod types;

use anyhow::Result;
use gale_spi::{
    DataLoss, DataLossPolicy, Flow, Instance, Lag, Output, Snapshot, SourceOperator, TaskContext,
    async_trait,
};
use gale_topology::graph::DeleteCodec;
use gale_topology::protocol::assignment::TopologyIdentity;
use gale_topology::spec::PostgresSpout;
use gale_tuple::{BatchBuilder, KeyFields, Tuple};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use self::keys::KeySet;
use self::position::Position;
use self::reader::{Chunk, ChunkSender, Reader};
use self::slot::Source;
use crate::connector::{Connector, box_spout};

pub(crate) struct SpoutConnector<'a> {
    pub settings: &'a PostgresSpout,
}

#[async_trait]
impl Connector for SpoutConnector<'_> {
    fn create_task(&self, context: TaskContext<'_>) -> Result<Instance> {
        TableSpout::new(context, self.settings).map(box_spout)
    }

    fn validate_settings(&self) -> Result<()> {
        Source::new(self.settings).map(drop)
    }

    async fn verify_positions(
        &self,
        _: &TopologyIdentity,
        _: &str,
        items: &[Tuple<'_>],
    ) -> Result<()> {
        // The running spout may advance the slot past `items` at any time, so only the server is checked.
        let (position, _) = Position::restore(self.settings, items);
        let connection = Source::new(self.settings)?.connect_replication().await?;
        slot::verify_history(&connection.client, &position).await.map(drop)
    }

    fn describe_positions(_: &[&str], items: &[Tuple<'_>]) -> Vec<String> {
        items.iter().map(|item| position::describe_item(*item)).collect()
    }
}

/// The output of one table.
struct TableOutput {
    name: String,
    stream: usize,
    deletes: DeleteCodec,
    key_fields: KeyFields,
}

struct TableSpout {
    settings: PostgresSpout,
    outputs: Vec<TableOutput>,
    /// The keys that each table has emitted.
    keys: Vec<KeySet>,
    chunks: mpsc::Receiver<Result<Chunk, DataLoss>>,
    current: Option<Result<Chunk, DataLoss>>,
    position: Position,
    /// The position of the checkpoint that is in progress.
    saved: Position,
    committed: watch::Sender<Position>,
    /// The end of the server's log, while the spout is streaming.
    server_lsn: watch::Receiver<Option<u64>>,
    policy: DataLossPolicy,
    _reader: JoinSet<()>,
}

impl TableSpout {
    fn new(context: TaskContext<'_>, settings: &PostgresSpout) -> Result<Self> {
        let mut outputs = Vec::new();
        for table in &settings.tables {
            let mut streams = context.component().streams.iter().enumerate();
            let found = streams.find(|(_, stream)| stream.name == table.get_stream_name());
            let found = found.and_then(|(index, stream)| Some((index, DeleteCodec::new(stream)?)));
            let Some((stream, deletes)) = found else {
                anyhow::bail!("the plan has no updating stream for the table {}", table.name);
            };
            let key_fields = KeyFields::new(deletes.key_slots().into());
            outputs.push(TableOutput { name: table.name.clone(), stream, deletes, key_fields });
        }
        let (position, keys) = Position::restore(settings, &context.items().collect::<Vec<_>>());
        let (sender, chunks) = mpsc::channel(1);
        let (committed, committed_receiver) = watch::channel(position.clone());
        let (server_lsn_sender, server_lsn) = watch::channel(None);
        let reader = Reader {
            source: Source::new(settings)?,
            sender: ChunkSender::new(sender, position.clone()),
            deletes: outputs.iter().map(|output| output.deletes.clone()).collect(),
            committed: committed_receiver,
            server_lsn: server_lsn_sender,
            owns_slot: false,
            registers: context.run.registers.clone(),
            component_name: context.component().name.clone(),
            health: context.health.clone(),
        };
        Ok(TableSpout {
            settings: settings.clone(),
            outputs,
            keys,
            chunks,
            current: None,
            saved: position.clone(),
            position,
            committed,
            server_lsn,
            policy: context.get_data_loss_policy(),
            _reader: JoinSet::from_iter([reader.run(context.get_data_loss_policy())]),
        })
    }

    /// Emits deletes for the keys of a table, and returns whether none remains. A checkpoint meanwhile
    /// has the remaining keys and the position before the truncation, so a later run resumes it.
    fn delete_all_keys(&mut self, table: usize, out: &mut Output, budget: usize) -> Result<bool> {
        let TableOutput { name, stream, deletes, .. } = &self.outputs[table];
        let keys = &mut self.keys[table];
        if keys.has_overflowed() {
            self.policy.handle_loss(DataLoss(format!(
                "the table {name} was truncated or must be read anew, and it had too many keys to delete each one, so its old rows would remain downstream"
            )))?;
            *keys = KeySet::default();
        }
        let mut rows = BatchBuilder::default();
        let mut key = Vec::new();
        let mut has_keys = true;
        while has_keys && (rows.is_empty() || out.size() + rows.size() < budget) {
            has_keys = keys.pop_key(&mut key);
            if has_keys {
                deletes.push_delete(&mut rows, Tuple::new(&key));
            }
        }
        let stream = out.stream(*stream);
        rows.iter().for_each(|row| stream.row(|out| out.encoded(row.encoded())));
        Ok(!has_keys)
    }
}

#[async_trait]
impl SourceOperator for TableSpout {
    fn next(&mut self, out: &mut Output, budget: usize) -> Result<Flow> {
        let Some(chunk) = self.current.take().or_else(|| self.chunks.try_recv().ok()) else {
            return Ok(if self.position.is_streaming() { Flow::CaughtUp } else { Flow::Waiting });
        };
        let mut chunk = chunk?;
        while let Some(&table) = chunk.truncated_tables.last() {
            if !self.delete_all_keys(table, out, budget)? {
                self.current = Some(Ok(chunk));
                return Ok(Flow::More);
            }
            chunk.truncated_tables.pop();
        }
        for ((rows, output), keys) in chunk.rows.iter().zip(&mut self.outputs).zip(&mut self.keys) {
            let stream = out.stream(output.stream);
            for row in rows.iter() {
                let key = output.key_fields.key(row);
                if output.deletes.is_delete(row) {
                    keys.remove(key)
                } else {
                    keys.insert(key)
                }
                stream.row(|out| out.encoded(row.encoded()));
            }
        }
        self.position = chunk.position;
        Ok(Flow::More)
    }

    async fn ready(&mut self) {
        if self.current.is_none() {
            self.current = self.chunks.recv().await;
        }
    }

    fn save(&mut self, _: u64, snapshot: &mut Snapshot) {
        self.saved.clone_from(&self.position);
        self.position.save(&self.settings, &self.keys, snapshot);
    }

    fn notify_committed(&mut self, _: u64) {
        if *self.committed.borrow() != self.saved {
            self.committed.send_replace(self.saved.clone());
        }
    }

    fn get_lag(&mut self) -> Option<Lag> {
        Some(Lag::Bytes(self.server_lsn.borrow().as_ref()?.saturating_sub(self.position.lsn)))
    }

    async fn close(&mut self) {
        tracing::warn!("{}", self.settings.describe_unused_slot());
    }
}
