//! A join without a time bound. It keeps the current rows of both inputs under their join keys, and
//! emits the changes that each tuple makes to their pairs.

use std::task::{self, Poll};

use anyhow::Result;
use gale_spi::{Backlog, BadTuple, Input, Operator, Output, Snapshot, TaskContext};
use gale_state::{KeyedStateBackend, MultimapState, RowId, RowSetKind, Ttl};
use gale_topology::spec::{self, JoinType};
use gale_tuple::{Entry, KeyFields, Tuple, Writer};

use super::results::{ResultWriter, RowPair};
use super::{LEFT, MAX_OUTPUT_SIZE, RIGHT, can_match, create_key_fields, get_join_key};
use crate::row_updates::{RowUpdate, UpdateResolver};

pub(super) struct UnboundedJoin {
    /// Indexed by input.
    sides: Vec<JoinSide>,
    /// Each input is one set of rows.
    backend: KeyedStateBackend<MultimapState>,
    emitter: ChangeEmitter,
    /// The rows that have expired, and whose pairs are yet to be deleted.
    expired_rows: Vec<RowId>,
    row_buffer: Vec<u8>,
}

enum JoinSide {
    AppendOnly(KeyFields),
    Updating(UpdateResolver, Option<Ttl>),
}

#[derive(Clone, Copy, PartialEq)]
enum RowChange {
    Insert,
    Replace,
    Remove,
}

struct ChangeEmitter {
    is_left_join: bool,
    writer: ResultWriter,
}

impl ChangeEmitter {
    /// Returns whether a row of `side` with the join key `key` can be in any result.
    #[inline]
    fn can_emit(&self, side: usize, key: &[u8]) -> bool {
        can_match(key) || (self.is_left_join && side == LEFT)
    }

    /// Emits the effect of `change` on the results of the row `id`, which must be in `rows`.
    #[inline]
    fn emit_change(
        &mut self,
        rows: &MultimapState,
        id: RowId,
        change: RowChange,
        out: &mut Output,
    ) {
        let row = rows.get_row(id);
        let join_key = rows.keys().get_key(row.slot);
        // The first or last right row of a key decides whether its left rows have a match.
        let toggles_match = self.is_left_join
            && row.set == RIGHT
            && change != RowChange::Replace
            && rows.count_rows(RIGHT, row.slot) == 1;
        let mut emit_pair = |pair: RowPair<'_>| {
            let unmatched = RowPair { right: None, ..pair };
            match (change == RowChange::Remove, toggles_match) {
                (false, false) => self.writer.emit_upsert(pair, out),
                (false, true) => self.writer.emit_replacement(unmatched, pair, out),
                (true, false) => self.writer.emit_delete(pair, out),
                (true, true) => self.writer.emit_replacement(pair, unmatched, out),
            }
        };
        for other in rows.iter_rows(RIGHT - row.set, row.slot).map(|id| rows.get_row(id)) {
            let (left, right) = if row.set == LEFT { (row, other) } else { (other, row) };
            emit_pair(RowPair { join_key, left, right: Some(right) });
        }
        if self.is_left_join && row.set == LEFT && rows.count_rows(RIGHT, row.slot) == 0 {
            emit_pair(RowPair { join_key, left: row, right: None });
        }
    }

    fn remove_row(&mut self, rows: &mut MultimapState, id: RowId, out: &mut Output) {
        self.emit_change(rows, id, RowChange::Remove, out);
        rows.remove_row(id);
    }
}

impl UnboundedJoin {
    pub fn new(context: TaskContext<'_>, settings: &spec::Join, inputs: &[spec::Input]) -> Self {
        let streams = context.inputs().zip(create_key_fields(context, inputs)).enumerate();
        let (sides, set_kinds) = streams
            .map(|(index, (stream, key_fields))| match stream.get_row_key() {
                None => (JoinSide::AppendOnly(key_fields), RowSetKind::AppendOnly),
                Some(row_key) => {
                    let join_key = get_join_key(&inputs[index]);
                    let resolver = UpdateResolver::new(context, index, stream, row_key, join_key);
                    (
                        JoinSide::Updating(resolver, stream.ttl().map(Ttl::from)),
                        RowSetKind::Updating,
                    )
                }
            })
            .unzip();
        UnboundedJoin {
            sides,
            backend: KeyedStateBackend::new(MultimapState::new(set_kinds)),
            emitter: ChangeEmitter {
                is_left_join: settings.r#type == JoinType::Left,
                writer: ResultWriter::new(context, inputs),
            },
            expired_rows: Vec::new(),
            row_buffer: Vec::new(),
        }
    }
}

impl Operator for UnboundedJoin {
    #[inline]
    fn execute(
        &mut self,
        input: Input<'_>,
        tuple: Tuple<'_>,
        out: &mut Output,
    ) -> Result<(), BadTuple> {
        let (side, rows, emitter) = (input.index, &mut self.backend.state, &mut self.emitter);
        let RowUpdate { row_key, partition_key } = match &mut self.sides[side] {
            JoinSide::Updating(resolver, _) => resolver.resolve_update(tuple),
            JoinSide::AppendOnly(key_fields) => {
                let key = key_fields.key(tuple);
                if emitter.can_emit(side, key) {
                    let slot = rows.resolve_key(key);
                    let id = rows.append_row(side, slot, tuple.time(), |row| {
                        row.object(input.fields, tuple)
                    });
                    emitter.emit_change(rows, id, RowChange::Insert, out);
                }
                return Ok(());
            }
        };
        let key = partition_key.filter(|key| emitter.can_emit(side, key));
        let slot = key.map(|key| rows.resolve_key(key));
        let mut old_id = rows.find_row(side, row_key);
        if let Some(id) = old_id.take_if(|id| Some(rows.get_row(*id).slot) != slot) {
            emitter.remove_row(rows, id, out);
        }
        let Some(slot) = slot else { return Ok(()) };
        self.row_buffer.clear();
        let mut writer = Writer::new(&mut self.row_buffer);
        tuple.time().into_iter().for_each(|time| writer.stamp(time));
        writer.object(input.fields, tuple);
        let row = Tuple::new(&self.row_buffer);
        let is_unchanged =
            old_id.is_some_and(|id| rows.get_row(id).tuple.encoded() == row.encoded());
        let id = rows.put_row(side, slot, row_key, row);
        if !is_unchanged {
            let change = old_id.map_or(RowChange::Insert, |_| RowChange::Replace);
            emitter.emit_change(rows, id, change, out);
        }
        Ok(())
    }

    fn process_watermark(&mut self, watermark: i64, _: &mut Output) {
        for (index, side) in self.sides.iter_mut().enumerate() {
            if let JoinSide::Updating(_, Some(ttl)) = side {
                self.expired_rows.extend(self.backend.state.find_expired(index, ttl, watermark));
            }
        }
    }

    fn get_backlog(&self) -> Backlog {
        if self.expired_rows.is_empty() { Backlog::None } else { Backlog::Full }
    }

    fn poll_work(&mut self, _: &mut task::Context<'_>, out: &mut Output) -> Poll<Result<()>> {
        if self.expired_rows.is_empty() {
            return Poll::Pending;
        }
        while out.size() < MAX_OUTPUT_SIZE
            && let Some(id) = self.expired_rows.pop()
        {
            out.set_time(None);
            self.emitter.remove_row(&mut self.backend.state, id, out);
        }
        Poll::Ready(Ok(()))
    }

    fn estimate_state_size(&self) -> Option<usize> {
        Some(self.backend.estimate_size())
    }

    fn save(&mut self, snapshot: &mut Snapshot) {
        self.backend.save(snapshot);
    }

    fn restore(&mut self, entry: Entry<'_>) -> Result<()> {
        self.backend.restore(entry)
    }
}
