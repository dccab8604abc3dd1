//! Runs a sink's staged commands, each once, in scripts that also write a commit marker.
//!
//! A script is atomic only within one hash slot, so in a cluster each slot has markers of its own. A batch
//! need not touch every slot, so those cannot show lost writes. That is the job of the *witness* slots,
//! whose markers each batch writes last: a master loses its latest writes first.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use anyhow::Result;
use gale_spi::{
    DataLoss, MARKER_RETENTION, PendingBatch, PendingBatchId, RejectedRow, SinkCommitter,
    async_trait,
};
use gale_tuple::{Tuple, Value};
use redis::{Cmd, Script};

use super::server::{Server, begin_script_call};
use super::slots::{SLOT_COUNT, format_hash_tag};

static PUBLISH: LazyLock<Script> = LazyLock::new(|| {
    Script::new(concat!(include_str!("markers.lua"), include_str!("publish.lua")))
});
static VERIFY: LazyLock<Script> =
    LazyLock::new(|| Script::new(concat!(include_str!("markers.lua"), "return true")));
static PRUNE: LazyLock<Script> =
    LazyLock::new(|| Script::new(concat!(include_str!("markers.lua"), include_str!("prune.lua"))));

/// Redis does nothing else during a script, so each gets only this many bytes of commands.
const MAX_SCRIPT_BYTES: usize = 128 << 10;
/// Each multiple of this is a witness slot.
const WITNESS_INTERVAL: usize = 256;

/// The rows of each slot, with their indexes in the batch.
type RowsBySlot<'a> = BTreeMap<u16, Vec<(usize, Tuple<'a>)>>;

pub(super) struct CommandCommitter {
    pub server: Server,
    /// The key of the commit markers, or in a cluster the start of those keys. See `markers.lua`.
    pub markers_key: String,
    pub token: u64,
}

fn iterate_arguments(row: Tuple<'_>) -> impl Iterator<Item = &[u8]> {
    row.values()
        .filter_map(|value| if let Value::Bytes(argument) = value { Some(argument) } else { None })
}

fn format_marker_field(id: PendingBatchId) -> String {
    if id.is_format_1() { id.origin.to_string() } else { format!("{}:{}", id.run, id.origin) }
}

/// Formats a position with a fixed width, so that positions compare correctly as text.
fn format_position(run: u64, sequence: u64) -> String {
    format!("{run:020}{sequence:020}")
}

fn get_unix_seconds() -> u64 {
    gale_tuple::time::now() as u64 / 1_000_000
}

impl CommandCommitter {
    fn list_slots(&self) -> std::ops::Range<u16> {
        0..if self.server.is_cluster() { SLOT_COUNT } else { 1 }
    }

    /// Starts a call of `script`, which must start with `markers.lua`. `batch` adds the key of its rejections.
    fn begin_call(
        &self,
        script: &Script,
        slot: u16,
        batch: Option<PendingBatchId>,
        acknowledged: &[PendingBatchId],
    ) -> Cmd {
        let markers_key = match self.server.is_cluster() {
            true => format!("{}:{}", self.markers_key, format_hash_tag(slot)),
            false => self.markers_key.clone(),
        };
        let mut call = begin_script_call(script, 1 + usize::from(batch.is_some()));
        call.arg(&markers_key);
        if let Some(PendingBatchId { run, sequence, origin }) = batch {
            call.arg(format!("{markers_key}:rejected:{origin}:{run}:{sequence}"));
        }
        call.arg(acknowledged.len());
        for &id in acknowledged {
            call.arg((format_marker_field(id), format_position(id.run, id.sequence)));
        }
        call
    }

    async fn run_calls<T: redis::FromRedisValue>(
        &mut self,
        script: &Script,
        calls: &[(u16, Cmd)],
    ) -> Result<Vec<T>> {
        let replies = self.server.invoke_in_slots(script, calls).await?;
        if replies.contains(&redis::Value::Nil) {
            return Err(DataLoss(format!(
                "{} no longer has writes that it acknowledged, as its commit markers in `{}` show",
                self.server, self.markers_key
            ))
            .into());
        }
        replies.into_iter().map(|reply| Ok(redis::from_redis_value(reply)?)).collect()
    }

    /// Returns the reason for each row that Redis has rejected, by its index in the batch.
    async fn publish_rows(
        &mut self,
        id: PendingBatchId,
        rows_by_slot: &RowsBySlot<'_>,
        acknowledged: &[PendingBatchId],
    ) -> Result<BTreeMap<usize, String>> {
        let (field, position) = (format_marker_field(id), format_position(id.run, id.sequence));
        // A worker of format 1 may be publishing the same batch, and cannot parse a timestamp.
        let suffix =
            if id.is_format_1() { String::new() } else { format!(" {}", get_unix_seconds()) };
        let mut calls = Vec::new();
        for (&slot, rows) in rows_by_slot {
            let mut start = 0;
            loop {
                let mut size = 0;
                let fitting = rows[start..].iter().take_while(|(_, row)| {
                    let has_capacity = size < MAX_SCRIPT_BYTES;
                    size += row.encoded().len();
                    has_capacity
                });
                let end = start + fitting.count();
                let mut call = self.begin_call(&PUBLISH, slot, Some(id), acknowledged);
                call.arg((&field, &position, &suffix, start, end == rows.len()));
                for &(_, row) in &rows[start..end] {
                    call.arg((
                        row.get(0).as_whole().unwrap_or(0) as u64,
                        iterate_arguments(row).count(),
                    ));
                    iterate_arguments(row).for_each(|argument| _ = call.arg(argument));
                }
                calls.push((slot, call));
                start = end;
                if end == rows.len() {
                    break;
                }
            }
        }
        let replies: Vec<BTreeMap<usize, String>> = self.run_calls(&PUBLISH, &calls).await?;
        let rejections = calls.iter().zip(replies).flat_map(|((slot, _), reasons)| {
            let rows = &rows_by_slot[slot];
            reasons.into_iter().filter_map(|(number, reason)| Some((rows.get(number)?.0, reason)))
        });
        Ok(rejections.collect())
    }
}

#[async_trait]
impl SinkCommitter for CommandCommitter {
    fn describe_target(&self) -> Option<String> {
        Some(format!("{} {}", self.server, self.server.get_database()))
    }

    async fn verify_markers(&mut self, acknowledged: &[PendingBatchId]) -> Result<()> {
        let witnesses = self.list_slots().step_by(WITNESS_INTERVAL);
        let calls: Vec<_> = witnesses
            .map(|slot| (slot, self.begin_call(&VERIFY, slot, None, acknowledged)))
            .collect();
        self.run_calls::<bool>(&VERIFY, &calls).await.map(drop)
    }

    async fn prune_markers(&mut self) -> Result<()> {
        let limits =
            (format_position(self.token, 0), get_unix_seconds() - MARKER_RETENTION.as_secs());
        let calls = self.list_slots().map(|slot| {
            let mut call = self.begin_call(&PRUNE, slot, None, &[]);
            call.arg(&limits);
            (slot, call)
        });
        let calls: Vec<_> = calls.collect();
        self.run_calls::<bool>(&PRUNE, &calls).await.map(drop)
    }

    async fn connect(&mut self) -> Result<()> {
        self.server
            .call(|mut connection| async move { PUBLISH.load_async(&mut connection).await })
            .await
            .map(drop)
    }

    async fn commit(
        &mut self,
        batch: &PendingBatch,
        acknowledged: &[PendingBatchId],
    ) -> Result<Vec<RejectedRow>> {
        let witnesses = self.list_slots().step_by(WITNESS_INTERVAL);
        let mut witness_rows: RowsBySlot<'_> = witnesses.map(|slot| (slot, Vec::new())).collect();
        let mut other_rows = RowsBySlot::new();
        for (index, row) in batch.rows.iter().enumerate() {
            let slot = self.server.find_slot(row.get(2).as_bytes().unwrap_or_default());
            let rows =
                witness_rows.get_mut(&slot).unwrap_or_else(|| other_rows.entry(slot).or_default());
            rows.push((index, row));
        }
        let mut rejections = BTreeMap::new();
        if self.server.is_cluster() {
            self.verify_markers(acknowledged).await?;
            rejections = self.publish_rows(batch.id, &other_rows, &[]).await?;
        }
        rejections.extend(self.publish_rows(batch.id, &witness_rows, acknowledged).await?);
        self.server.wait_for_replicas().await?;
        let rejected = batch.rows.iter().enumerate().filter_map(|(index, row)| {
            let reason = format!("Redis rejected the command: {}", rejections.get(&index)?);
            let arguments: Vec<_> = iterate_arguments(row).map(String::from_utf8_lossy).collect();
            Some(RejectedRow {
                reason,
                display_text: arguments.join(" "),
                row: Some(row.encoded().into()),
            })
        });
        Ok(rejected.collect())
    }
}
