//! Turns a list, whose records are removed when they are read, into a log that can be read again.
//!
//! Each task moves records into a *journal* of its own, where they have fixed positions until a
//! commit lets them be trimmed. The *index* is a hash with each journal's first position, and the
//! run that may move records. Its random id ties a checkpoint's positions to these journals: it changes
//! when Redis has lost its data, or another lineage has used the journals.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use anyhow::Result;
use gale_spi::{DataLoss, Run, TaskContext};
use gale_topology::protocol::assignment::TopologyIdentity;
use gale_tuple::Tuple;
use redis::Script;

use super::Server;
use super::slots::format_hash_tag;

static OPEN: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("open.lua")));
static TAKE: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("take.lua")));
static TRIM: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("trim.lua")));

/// The read position of a task in each of its journals.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Positions(pub BTreeMap<usize, Position>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Position {
    pub id: String,
    pub next: u64,
}

impl Positions {
    pub fn restore<'a>(items: impl Iterator<Item = Tuple<'a>>) -> Self {
        let positions = items.filter_map(|item| {
            let position =
                Position { id: item.get(1).as_str()?.into(), next: item.get(2).as_whole()? as u64 };
            Some((item.get(0).as_whole()? as usize, position))
        });
        Positions(positions.collect())
    }

    /// Fails unless all positions belong to the journals with `id`.
    pub fn verify_id(
        &self,
        id: Option<&str>,
        server: &Server,
        index: &str,
    ) -> Result<(), DataLoss> {
        if self.0.values().all(|position| Some(&*position.id) == id) {
            return Ok(());
        }
        Err(DataLoss(format!(
            "{server} does not have the journal `{index}` that the state has read from; it has lost its data, or the state is from another server or topology"
        )))
    }
}

/// In a cluster, the key is in the slot of `list`.
pub(super) fn format_index_key(
    server: &Server,
    list: &str,
    topology: &TopologyIdentity,
    component: &str,
) -> String {
    // A name with a brace is not its own hash tag.
    let needs_tag = server.is_cluster() && list.contains('}');
    let tag =
        if needs_tag { format_hash_tag(server.find_slot(list.as_bytes())) } else { String::new() };
    format!("gale:{tag}{{{list}}}:{}/{}/{component}", topology.namespace, topology.name)
}

#[derive(Clone)]
pub(super) struct Journals {
    pub server: Server,
    list: String,
    pub index: String,
    run: Run,
}

impl Journals {
    pub fn new(context: TaskContext<'_>, server: Server, list: String) -> Self {
        let index =
            format_index_key(&server, &list, &context.run.topology, &context.component().name);
        Journals { server, list, index, run: context.run.clone() }
    }

    fn format_journal_key(&self, journal: usize) -> String {
        format!("{}:{journal}", self.index)
    }

    /// Fences older runs. Returns the id and all journals, or `None` if a newer run owns them.
    pub async fn open(&mut self, own_journal: usize) -> Result<Option<(String, Vec<usize>)>> {
        let new_id = format!("{:016x}", RandomState::new().hash_one(0));
        let mut script = OPEN.key(&self.list);
        script.key(&self.index).arg((
            &self.run.lineage,
            self.run.token,
            self.run.topology.creation_time,
            new_id,
            own_journal,
        ));
        self.server.invoke_script(&script).await
    }

    /// Returns the first record's position, whether more may be waiting, and the records; or `None`
    /// if the journals must be opened again. If the journal lacks `from`, it returns the nearest
    /// position and no records.
    pub async fn read_records(
        &mut self,
        journal: usize,
        from: &Position,
        refill: bool,
    ) -> Result<Option<(u64, bool, Vec<Vec<u8>>)>> {
        let mut script = TAKE.key(&self.list);
        script.key(&self.index).key(self.format_journal_key(journal));
        script.arg((&from.id, self.run.token, journal, from.next, refill));
        let reply: Option<(_, _, Vec<_>)> = self.server.invoke_script(&script).await?;
        // A failover must not return emitted records to the list.
        if reply.as_ref().is_some_and(|(_, _, records)| !records.is_empty()) {
            self.server.wait_for_replicas().await?;
        }
        Ok(reply)
    }

    /// Waits up to 3 seconds for the list to have a record.
    pub async fn wait_for_record(&mut self) -> Result<()> {
        // Moving the last record to the end changes nothing.
        let mut command = redis::cmd("BLMOVE");
        command.arg((&self.list, &self.list, "RIGHT", "RIGHT", 3));
        self.server
            .call(|mut connection| async move { command.exec_async(&mut connection).await })
            .await
    }

    pub async fn trim_records(&mut self, committed: &Positions) -> Result<()> {
        for (&journal, position) in &committed.0 {
            let mut script = TRIM.key(&self.index);
            script.key(self.format_journal_key(journal)).arg((
                &position.id,
                journal,
                position.next,
            ));
            self.server.invoke_script::<()>(&script).await?;
        }
        Ok(())
    }
}
