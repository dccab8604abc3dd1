//! Converts the messages of a replication stream to upserts and deletes.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use gale_spi::{DataLoss, Instant};
use gale_topology::graph::DeleteCodec;
use gale_tuple::{Tuple, Writer};
use tokio_postgres::{Client, SimpleQueryRow};

use super::catalog::{Table, get_text, query_row, query_rows};
use super::connection::MessageReader;
use super::pgoutput::{Cell, Message, RelationColumn, Row, parse_message};
use super::position::Phase;
use super::reader::ChunkSender;
use super::types::Converter;

/// Each new position costs a checkpoint, so without rows there is one only this often.
const IDLE_INTERVAL: Duration = Duration::from_secs(3);
const VISIBILITY_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// A table as the stream describes it, which may be older than the catalog.
struct Relation {
    table_index: usize,
    /// The slot of the field that each of its columns is emitted as.
    slots: Vec<Option<usize>>,
}

struct Transaction {
    id: u32,
    /// The number of its changes that the stream has sent.
    change_count: u64,
    /// Whether other sessions are known to see its rows.
    is_visible: bool,
}

pub(super) struct ChangeDecoder<'a> {
    client: &'a Client,
    tables: &'a [Table],
    deletes: &'a [DeleteCodec],
    sender: &'a mut ChunkSender,
    relations: BTreeMap<u32, Relation>,
    transaction: Option<Transaction>,
    converter: Converter,
    key_buffer: Vec<u8>,
    /// An empty vector, whose allocation each change reuses.
    cell_buffer: Vec<Cell<'static>>,
}

impl Relation {
    /// Stores each cell of `row` in `cells`, at the slot of its field.
    fn arrange_cells<'r>(&self, row: Row<'r>, cells: &mut [Cell<'r>]) {
        for (cell, slot) in row.iterate_cells().zip(&self.slots) {
            if let Some(slot) = *slot {
                cells[slot] = cell;
            }
        }
    }
}

fn get_bytes(cell: Cell<'_>) -> Option<&[u8]> {
    if let Cell::Text(text) = cell { Some(text) } else { None }
}

/// Returns whether a committed transaction is visible in `snapshot`, which is `XMIN:XMAX:RUNNING,…`. The
/// stream has only the low 32 bits of an id.
fn is_visible(snapshot: &str, transaction_id: u32) -> bool {
    let mut ids =
        snapshot.split([':', ',']).skip(1).filter_map(|id| Some(id.parse::<u64>().ok()? as u32));
    ids.next().is_some_and(|end| (transaction_id.wrapping_sub(end) as i32) < 0)
        && ids.all(|id| id != transaction_id)
}

impl<'a> ChangeDecoder<'a> {
    pub fn new(
        client: &'a Client,
        tables: &'a [Table],
        deletes: &'a [DeleteCodec],
        sender: &'a mut ChunkSender,
    ) -> Self {
        ChangeDecoder {
            client,
            tables,
            deletes,
            sender,
            relations: BTreeMap::new(),
            transaction: None,
            converter: Converter::new(),
            key_buffer: Vec::new(),
            cell_buffer: Vec::new(),
        }
    }

    /// Returns true when all transactions before `end_lsn` are emitted, or false if a table needs a new snapshot.
    pub async fn read_changes(
        mut self,
        mut messages: MessageReader,
        end_lsn: Option<u64>,
    ) -> Result<bool> {
        let end_lsn = end_lsn.unwrap_or(u64::MAX);
        let mut idle_deadline = Instant::now();
        while self.sender.chunk.position.lsn < end_lsn {
            let Some(data) = messages.parse_data()? else {
                if self.sender.has_rows() || idle_deadline <= Instant::now() {
                    self.sender.send_chunk().await;
                    idle_deadline = Instant::now() + IDLE_INTERVAL;
                }
                messages.fill_buffer().await?;
                continue;
            };
            let position = &mut self.sender.chunk.position;
            match parse_message(&data).context("the replication stream is invalid")? {
                Message::Keepalive { lsn } if self.transaction.is_none() => {
                    position.lsn = lsn.min(end_lsn).max(position.lsn)
                }
                Message::Begin { commit_lsn, .. } if commit_lsn >= end_lsn => break,
                Message::Begin { commit_lsn, transaction_id } => {
                    if std::mem::replace(&mut position.commit_lsn, commit_lsn) != commit_lsn {
                        position.change_count = 0;
                    }
                    self.transaction = Some(Transaction {
                        id: transaction_id,
                        change_count: 0,
                        is_visible: false,
                    });
                }
                Message::Commit { end_lsn } => {
                    position.lsn = end_lsn;
                    self.transaction = None;
                }
                Message::Relation { id, columns } => {
                    if !self.record_relation(id, &columns)? {
                        return Ok(false);
                    }
                }
                change @ (Message::Change { .. } | Message::Truncate { .. }) => {
                    self.process_change(change).await?
                }
                Message::Keepalive { .. } | Message::Ignored => {}
            }
        }
        Ok(true)
    }

    /// Returns false if the relation has other columns than the catalog had, and so is now outdated.
    fn record_relation(&mut self, id: u32, columns: &[RelationColumn<'_>]) -> Result<bool> {
        let Some(table_index) = self.tables.iter().position(|table| table.id == id) else {
            return Ok(true);
        };
        let table = &self.tables[table_index];
        let phase = &mut self.sender.chunk.position.tables[table_index].phase;
        if *phase == Phase::New {
            return Ok(true);
        }
        let find_column = |slot: usize| {
            columns.iter().find(|column| column.name == table.columns[slot].name.as_bytes())
        };
        if !table
            .key_slots
            .iter()
            .all(|&slot| find_column(slot).is_some_and(|column| column.is_identity))
        {
            let cause = format!(
                "some changes of {} were logged while its replica identity lacked a column of `key`",
                table.name
            );
            return Err(DataLoss(cause).into());
        }
        let is_current = (0..table.columns.len()).all(|slot| {
            find_column(slot).is_some_and(|column| column.type_id == table.columns[slot].type_id)
        });
        if !is_current && std::mem::replace(phase, Phase::Outdated) != Phase::Outdated {
            return Ok(false);
        }
        let slots = columns.iter().map(|column| {
            table.columns.iter().position(|field| field.name.as_bytes() == column.name)
        });
        self.relations.insert(id, Relation { table_index, slots: slots.collect() });
        Ok(true)
    }

    /// A checkpoint can lie within a transaction, which the server then sends again from its start.
    async fn process_change(&mut self, change: Message<'_>) -> Result<()> {
        let transaction = self.transaction.as_mut().context("a change is outside a transaction")?;
        transaction.change_count += 1;
        let change_count = transaction.change_count;
        if change_count <= self.sender.chunk.position.change_count {
            return Ok(());
        }
        let mut must_send = false;
        if let Message::Change { relation, old, new } = change {
            self.emit_change(relation, old, new).await?;
        } else if let Message::Truncate { relations } = change {
            self.sender.send_chunk().await;
            let truncated =
                relations.iter().filter_map(|id| Some(self.relations.get(id)?.table_index));
            self.sender.chunk.truncated_tables.extend(truncated);
            must_send = true;
        }
        self.sender.chunk.position.change_count = change_count;
        if must_send || self.sender.is_full() {
            self.sender.send_chunk().await;
        }
        Ok(())
    }

    async fn emit_change(
        &mut self,
        relation: u32,
        old: Option<Row<'_>>,
        new: Option<Row<'_>>,
    ) -> Result<()> {
        let Some(relation) = self.relations.get(&relation) else { return Ok(()) };
        let index = relation.table_index;
        let table = &self.tables[index];
        let mut cells: Vec<Cell<'_>> = std::mem::take(&mut self.cell_buffer);
        cells.resize(2 * table.columns.len(), Cell::Null);
        let (old_cells, new_cells) = cells.split_at_mut(table.columns.len());
        relation.arrange_cells(old.unwrap_or_default(), old_cells);
        relation.arrange_cells(new.unwrap_or_default(), new_cells);
        // The old row has the large values of the replica identity, and null in other columns.
        for (new, old) in new_cells.iter_mut().zip(&*old_cells) {
            if let (Cell::Unchanged, Cell::Text(_)) = (*new, old) {
                *new = *old;
            }
        }
        let is_delete =
            old.is_some() && table.key_slots.iter().any(|&slot| old_cells[slot] != new_cells[slot]);
        let mut is_upsert =
            new.is_some() && self.sender.chunk.position.tables[index].phase != Phase::Outdated;
        let mut current_row = None;
        if is_upsert && new_cells.contains(&Cell::Unchanged) {
            current_row = self.fetch_unchanged_cells(table, new_cells).await?;
            // Without a row, a later change deletes this key.
            is_upsert = current_row.is_some();
        }

        let rows = &mut self.sender.chunk.rows[index];
        if is_delete {
            self.key_buffer.clear();
            let mut key = Writer::new(&mut self.key_buffer);
            for &slot in &table.key_slots {
                self.converter.write_value(
                    &table.columns[slot].column_type,
                    get_bytes(old_cells[slot]),
                    &mut key,
                );
            }
            self.deletes[index].push_delete(rows, Tuple::new(&self.key_buffer));
        }
        if is_upsert {
            let mut fetched =
                (0..).map_while(|column: usize| current_row.as_ref()?.try_get(column).ok());
            rows.row(|row| {
                for (&cell, column) in new_cells.iter().zip(&table.columns) {
                    let text = match cell {
                        Cell::Unchanged => fetched.next().flatten().map(str::as_bytes),
                        cell => get_bytes(cell),
                    };
                    self.converter.write_value(&column.column_type, text, row);
                }
            });
        }
        cells.clear();
        // This is collected in place, and only changes the lifetime.
        self.cell_buffer = cells.into_iter().map(|_| Cell::Null).collect();
        Ok(())
    }

    /// Reads the unchanged cells from the table. If they have changed since, a later update follows.
    async fn fetch_unchanged_cells(
        &mut self,
        table: &Table,
        cells: &[Cell<'_>],
    ) -> Result<Option<SimpleQueryRow>> {
        // A transaction is sent once it is logged, but is visible only after any synchronous standby has it.
        while let Some(transaction) =
            self.transaction.as_mut().filter(|transaction| !transaction.is_visible)
        {
            let row = query_row(self.client, "SELECT txid_current_snapshot() AS snapshot").await?;
            transaction.is_visible = is_visible(get_text(&row, "snapshot"), transaction.id);
            if !transaction.is_visible {
                tokio::time::sleep(VISIBILITY_POLL_INTERVAL).await;
            }
        }
        let key = table.key_slots.iter().map(|&slot| {
            let text = get_bytes(cells[slot])
                .with_context(|| format!("an update of {} lacks its key", table.name))?;
            Ok(str::from_utf8(text)?.to_string())
        });
        let condition = table.format_key_condition("=", &key.collect::<Result<Vec<_>>>()?);
        let select =
            table.format_select((0..cells.len()).filter(|&slot| cells[slot] == Cell::Unchanged));
        Ok(query_rows(self.client, &format!("{select} {condition}")).await?.pop())
    }
}

#[cfg(test)]
mod tests {
    use super::is_visible;

    #[test]
    fn visibility_follows_the_low_bits_of_an_id_across_a_wraparound() {
        let snapshot = "4294967290:4294967301:4294967290,4294967299";
        for (id, expected) in
            [(4_294_967_289, true), (4_294_967_290, false), (3, false), (4, true), (5, false)]
        {
            assert_eq!(is_visible(snapshot, id), expected, "{id}");
        }
    }
}
