//! The position of a `postgres` spout, and its stored form. It does no I/O.

use gale_spi::Snapshot;
use gale_topology::spec::{PostgresSpout, PostgresTable};
use gale_tuple::{Tuple, Value};

use super::keys::KeySet;

/// How far a table's snapshot has been emitted, which determines the changes that are emitted for it.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum Phase {
    /// No row has been emitted, so no change is.
    #[default]
    New,
    /// The columns have changed. The next snapshot replaces all rows, so only deletes are emitted.
    Outdated,
    /// The snapshot has been emitted up to this key, which is in PostgreSQL's text format.
    After(Vec<String>),
    Complete,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct TablePosition {
    /// See [`super::catalog::Table::identity`].
    pub identity: String,
    /// See [`super::catalog::Table::layout`].
    pub layout: String,
    pub phase: Phase,
}

/// The log that an LSN refers to.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct History {
    pub system_id: String,
    pub timeline: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Position {
    pub history: History,
    /// The LSN of the first snapshot, or 0 before it. It changes when the spout starts anew after data loss.
    pub start_lsn: u64,
    /// All transactions that committed before this LSN have been emitted.
    pub lsn: u64,
    /// The commit LSN of the latest transaction that has begun, and how many of its changes have been emitted.
    pub commit_lsn: u64,
    pub change_count: u64,
    /// The tables, in the order of the spec.
    pub tables: Vec<TablePosition>,
}

const SLOT_ITEM: &str = "slot";

/// Rows that were emitted on another stream, or under another key, say nothing about this one.
fn format_item_name(table: &PostgresTable) -> String {
    format!("{} by [{}]", table.get_stream_name(), table.key.join(", "))
}

pub(super) fn format_lsn(lsn: u64) -> String {
    format!("{:X}/{:X}", lsn >> 32, lsn as u32)
}

pub(super) fn parse_lsn(text: &str) -> Option<u64> {
    let (high, low) = text.split_once('/')?;
    Some(u64::from_str_radix(high, 16).ok()? << 32 | u64::from_str_radix(low, 16).ok()?)
}

fn read_text(item: Tuple<'_>, slot: usize) -> String {
    item.get(slot).as_str().unwrap_or_default().into()
}

fn read_number(item: Tuple<'_>, slot: usize) -> u64 {
    item.get(slot).as_whole().unwrap_or_default() as u64
}

fn read_phase(item: Tuple<'_>) -> Phase {
    match item.get(3) {
        Value::List(key) => {
            Phase::After(key.iter().filter_map(|part| Some(part.as_str()?.into())).collect())
        }
        Value::Bool(true) => Phase::Complete,
        _ => Phase::Outdated,
    }
}

pub(super) fn describe_item(item: Tuple<'_>) -> String {
    match (&*read_text(item, 0), read_phase(item)) {
        (SLOT_ITEM, _) => format!("LSN {}", format_lsn(read_number(item, 4))),
        (name, Phase::Complete) => format!("{name}: streaming"),
        (name, Phase::After(key)) => format!("{name}: snapshot after ({})", key.join(", ")),
        (name, Phase::New | Phase::Outdated) => format!("{name}: before a snapshot"),
    }
}

impl Position {
    pub fn new(table_count: usize) -> Self {
        Position { tables: vec![TablePosition::default(); table_count], ..Position::default() }
    }

    pub fn has_started(&self) -> bool {
        self.start_lsn != 0
    }

    pub fn is_streaming(&self) -> bool {
        self.tables.iter().all(|table| table.phase == Phase::Complete)
    }

    /// Returns the position, and the keys of each table.
    pub fn restore(settings: &PostgresSpout, items: &[Tuple<'_>]) -> (Self, Vec<KeySet>) {
        let find_item =
            |name: &str| items.iter().copied().find(|item| item.get(0).as_str() == Some(name));
        let restore_table = |table| {
            let item = find_item(&format_item_name(table))?;
            let (identity, layout) = (read_text(item, 1), read_text(item, 2));
            Some((
                TablePosition { identity, layout, phase: read_phase(item) },
                KeySet::restore(item.get(4)),
            ))
        };
        let (tables, keys) =
            settings.tables.iter().map(|table| restore_table(table).unwrap_or_default()).unzip();
        let item = find_item(SLOT_ITEM).unwrap_or(Tuple::new(&[]));
        let [timeline, start_lsn, lsn, commit_lsn, change_count] =
            [2, 3, 4, 5, 6].map(|slot| read_number(item, slot));
        let history = History { system_id: read_text(item, 1), timeline };
        (Position { history, start_lsn, lsn, commit_lsn, change_count, tables }, keys)
    }

    pub fn save(&self, settings: &PostgresSpout, keys: &[KeySet], snapshot: &mut Snapshot) {
        if !self.has_started() {
            return;
        }
        snapshot.item(|item| {
            item.value(SLOT_ITEM);
            item.value(self.history.system_id.as_str());
            for number in [
                self.history.timeline,
                self.start_lsn,
                self.lsn,
                self.commit_lsn,
                self.change_count,
            ] {
                item.value(Value::Uint(number));
            }
        });
        let tables = self.tables.iter().zip(&settings.tables).zip(keys);
        for ((table, settings), keys) in tables.filter(|((table, _), _)| table.phase != Phase::New)
        {
            snapshot.item(|item| {
                for text in [&format_item_name(settings), &table.identity, &table.layout] {
                    item.value(text.as_str());
                }
                match &table.phase {
                    Phase::After(key) => {
                        item.list(|list| key.iter().for_each(|part| list.value(part.as_str())))
                    }
                    phase => item.value(*phase == Phase::Complete),
                }
                keys.save(item);
            });
        }
    }
}
