//! Connects to the server, creates the slot and the publication, and verifies that they continue from a position.

use anyhow::{Context, Result, ensure};
use gale_spi::DataLoss;
use gale_topology::spec::PostgresSpout;
use postgres_protocol::escape::{escape_identifier, escape_literal};
use tokio_postgres::Client;
use tokio_postgres::config::TargetSessionAttrs;

use super::catalog::{Table, get_text, is_true, query_row, query_rows};
use super::connection::ReplicationConnection;
use super::position::{History, Position, format_lsn, parse_lsn};
use super::types::FORMAT_SETTINGS;
use crate::postgres::server::Server;
use crate::postgres::tls::{ConnectionTask, open_connection};

/// Row-level security must fail a query, and not omit rows. The server releases the slot of a frozen
/// worker after `wal_sender_timeout`.
const SESSION_SETTINGS: &str = "SET row_security = off; SET statement_timeout = 0; \
    SET idle_in_transaction_session_timeout = 0; SET wal_sender_timeout = '20s'";

pub(super) struct Source {
    pub server: Server,
    pub settings: PostgresSpout,
}

pub(super) struct Slot {
    confirmed_lsn: u64,
    /// Whether the server has removed a part of the log that the slot needs.
    is_invalidated: bool,
}

impl Source {
    pub fn new(settings: &PostgresSpout) -> Result<Self> {
        let mut server = Server::new(&settings.url)?;
        // Of several hosts, all connections must choose the same one.
        if server.config.get_hosts().len() > 1 {
            server.config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        }
        for table in &settings.tables {
            crate::expand_setting(&table.name)?;
        }
        Ok(Source { server, settings: settings.clone() })
    }

    pub async fn connect(&mut self) -> Result<(Client, ConnectionTask)> {
        let (client, task) = self.server.connect(open_connection).await?;
        configure_session(&client).await?;
        Ok((client, task))
    }

    pub async fn connect_replication(&mut self) -> Result<ReplicationConnection> {
        let connection = self.server.connect(ReplicationConnection::open).await?;
        configure_session(&connection.client).await?;
        Ok(connection)
    }

    pub async fn find_slot(&self, client: &Client) -> Result<Option<Slot>> {
        let name = &self.settings.slot;
        let query = format!(
            "SELECT confirmed_flush_lsn, (plugin, database) = ('pgoutput', current_database()) AS is_usable,
                restart_lsn IS NULL OR to_jsonb(s) ->> 'wal_status' = 'lost' AS is_invalidated
            FROM pg_replication_slots s WHERE slot_name = {}",
            escape_literal(name)
        );
        let Some(row) = query_rows(client, &query).await?.pop() else { return Ok(None) };
        ensure!(
            is_true(&row, "is_usable"),
            "the slot `{name}` belongs to another database or plugin; choose another `slot`"
        );
        Ok(Some(Slot {
            confirmed_lsn: parse_lsn(get_text(&row, "confirmed_flush_lsn")).unwrap_or_default(),
            is_invalidated: is_true(&row, "is_invalidated"),
        }))
    }

    /// Fails with [`DataLoss`] unless the slot has all changes after `position`.
    pub async fn verify_slot(&self, client: &Client, position: &Position) -> Result<()> {
        let cause = match self.find_slot(client).await? {
            None => "does not exist".into(),
            Some(slot) if slot.is_invalidated => {
                "was invalidated, as by `max_slot_wal_keep_size`".into()
            }
            Some(slot) if slot.confirmed_lsn > position.lsn => format!(
                "is at {}; it was created again, or another consumer or a later state has read it",
                format_lsn(slot.confirmed_lsn)
            ),
            Some(_) => return Ok(()),
        };
        let (name, lsn) = (&self.settings.slot, format_lsn(position.lsn));
        Err(DataLoss(format!(
            "the slot `{name}` of {} was read up to {lsn}, and {cause}",
            self.server
        ))
        .into())
    }

    /// Creates the slot, unless the `existing` one can be used.
    pub async fn create_slot(&self, client: &Client, existing: Option<Slot>) -> Result<()> {
        let name = escape_literal(&self.settings.slot);
        match existing {
            Some(slot) if !slot.is_invalidated => return Ok(()),
            Some(_) => {
                client.batch_execute(&format!("SELECT pg_drop_replication_slot({name})")).await?
            }
            None => {}
        }
        let query = format!(
            "SELECT current_setting('max_slot_wal_keep_size', true) AS max_size
            FROM pg_create_logical_replication_slot({name}, 'pgoutput')"
        );
        if matches!(get_text(&query_row(client, &query).await?, "max_size"), "" | "-1") {
            tracing::warn!(
                "{} has no `max_slot_wal_keep_size`, so the new slot `{}` retains its log without limit whenever this topology does not run",
                self.server,
                self.settings.slot
            );
        }
        Ok(())
    }

    /// Adds `table` to the publication, and creates that if it does not exist.
    pub async fn publish_table(&self, client: &Client, table: &Table) -> Result<()> {
        let name = &self.settings.slot;
        let query = format!("SELECT FROM pg_publication WHERE pubname = {}", escape_literal(name));
        let (verb, preposition) = match query_rows(client, &query).await?.is_empty() {
            true => ("CREATE", "FOR"),
            false => ("ALTER", "ADD"),
        };
        let statement = format!(
            "{verb} PUBLICATION {} {preposition} TABLE ONLY {}",
            escape_identifier(name),
            table.name
        );
        client
            .batch_execute(&statement)
            .await
            .with_context(|| format!("cannot execute {statement}"))
    }
}

async fn configure_session(client: &Client) -> Result<()> {
    Ok(client.batch_execute(&format!("{FORMAT_SETTINGS}; {SESSION_SETTINGS}")).await?)
}

/// Returns the history of a replication connection's server. Fails with [`DataLoss`] unless that
/// contains the log up to `position`.
pub(super) async fn verify_history(client: &Client, position: &Position) -> Result<History> {
    let system = query_row(client, "IDENTIFY_SYSTEM").await?;
    let history = History {
        system_id: get_text(&system, "systemid").into(),
        timeline: get_text(&system, "timeline").parse()?,
    };
    if !position.has_started() {
        return Ok(history);
    }
    let stored = &position.history;
    // The LSN at which the server's log stops being the one that was read.
    let end_lsn = if history.system_id != stored.system_id || history.timeline < stored.timeline {
        None
    } else if history.timeline == stored.timeline {
        parse_lsn(get_text(&system, "xlogpos"))
    } else {
        let file = query_row(client, &format!("TIMELINE_HISTORY {}", history.timeline)).await?;
        let prefix = format!("{}\t", stored.timeline);
        let entry = get_text(&file, "content").lines().find_map(|line| line.strip_prefix(&prefix));
        entry.and_then(|entry| parse_lsn(entry.split('\t').next()?))
    };
    if end_lsn.is_some_and(|end_lsn| end_lsn >= position.lsn && end_lsn > position.commit_lsn) {
        return Ok(history);
    }
    Err(DataLoss(format!(
        "PostgreSQL does not have the log that was read up to {}; it is another server, or has lost its latest transactions",
        format_lsn(position.lsn)
    ))
    .into())
}
