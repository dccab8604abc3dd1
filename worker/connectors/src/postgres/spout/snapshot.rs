//! Reads tables in the order of their keys, as they were at one LSN.

use anyhow::{Context, Result, ensure};
use futures::TryStreamExt;
use gale_topology::spec::PostgresSpout;
use tokio_postgres::{Client, SimpleQueryMessage};

use super::catalog::{Table, describe_tables, get_text, query_row, query_rows};
use super::position::{Phase, parse_lsn};
use super::reader::ChunkSender;
use super::types::Converter;

/// Begins a transaction on a replication connection. It sees exactly the transactions that committed
/// before the returned LSN, which only the creation of a slot can tell.
pub(super) async fn begin_snapshot(
    client: &Client,
    settings: &PostgresSpout,
    tables: &[Table],
) -> Result<u64> {
    let process = query_row(client, "SELECT pg_backend_pid() AS id").await?;
    let slot = format!("gale_snapshot_{}", get_text(&process, "id"));
    client.batch_execute("BEGIN READ ONLY ISOLATION LEVEL REPEATABLE READ").await?;
    let created = query_row(
        client,
        &format!("CREATE_REPLICATION_SLOT {slot} TEMPORARY LOGICAL pgoutput USE_SNAPSHOT"),
    )
    .await?;
    client.batch_execute(&format!("SELECT pg_drop_replication_slot('{slot}')")).await?;
    for table in tables {
        // A table that was rewritten or truncated after the snapshot would appear empty. An earlier lock
        // could deadlock with the creation of the slot, which waits for all open transactions.
        let query = format!(
            "LOCK TABLE ONLY {} IN ACCESS SHARE MODE;
            SELECT FROM pg_class WHERE oid = {} AND relfilenode = pg_relation_filenode(oid)",
            table.name, table.id
        );
        ensure!(
            !query_rows(client, &query).await?.is_empty(),
            "{} was rewritten as its snapshot began",
            table.name
        );
    }
    ensure!(
        describe_tables(client, settings).await? == tables,
        "a table was altered as its snapshot began"
    );
    parse_lsn(get_text(&created, "consistent_point")).context("the new slot has no LSN")
}

/// Sends the rows that the position of the table with `index` does not cover yet.
pub(super) async fn read_table(
    client: &Client,
    table: &Table,
    index: usize,
    sender: &mut ChunkSender,
) -> Result<()> {
    let condition = match &sender.chunk.position.tables[index].phase {
        Phase::Complete => return Ok(()),
        Phase::After(key) => table.format_key_condition(">", key),
        Phase::New | Phase::Outdated => String::new(),
    };
    let query = format!(
        "{} {condition} ORDER BY {}",
        table.format_select(0..table.columns.len()),
        table.format_key()
    );
    // The client reads from the socket only as fast as this stream is consumed.
    let mut messages = std::pin::pin!(client.simple_query_raw(&query).await?);
    let mut converter = Converter::new();
    let mut last_row = None;
    let result = loop {
        let row = match messages.try_next().await {
            Ok(Some(SimpleQueryMessage::Row(row))) => row,
            Ok(Some(_)) => continue,
            end => break end,
        };
        sender.chunk.rows[index].row(|out| {
            for (slot, column) in table.columns.iter().enumerate() {
                let text = row.try_get(slot).ok().flatten();
                converter.write_value(&column.column_type, text.map(str::as_bytes), out);
            }
        });
        last_row = Some(row);
        if sender.is_full() {
            record_progress(table, index, last_row.take(), sender);
            sender.send_chunk().await;
        }
    };
    record_progress(table, index, last_row, sender);
    result?;
    sender.chunk.position.tables[index].phase = Phase::Complete;
    sender.send_chunk().await;
    Ok(())
}

fn record_progress(
    table: &Table,
    index: usize,
    last_row: Option<tokio_postgres::SimpleQueryRow>,
    sender: &mut ChunkSender,
) {
    if let Some(row) = last_row {
        let key = table
            .key_slots
            .iter()
            .map(|&slot| row.try_get(slot).ok().flatten().unwrap_or_default().into());
        sender.chunk.position.tables[index].phase = Phase::After(key.collect());
    }
}
