//! The output of a join without a time bound.

use gale_spi::{Output, TaskContext};
use gale_state::StoredRow;
use gale_topology::graph::DeleteCodec;
use gale_topology::spec;
use gale_tuple::{Tuple, Value, Writer};

use super::{LEFT, RIGHT, get_join_key};

/// One result. The tuple of a stored row has one field: the input tuple as an object.
#[derive(Clone, Copy)]
pub(super) struct RowPair<'a> {
    pub join_key: &'a [u8],
    pub left: StoredRow<'a>,
    /// This is `None` for a row of a left join that has no match.
    pub right: Option<StoredRow<'a>>,
}

pub(super) struct ResultWriter {
    /// This is `None` if the output is append-only, and so has no key fields.
    deletes: Option<DeleteCodec>,
    /// For each input, the indexes of the values of a row's identity that are in the output's key.
    identity_indexes: Vec<Vec<usize>>,
    key_buffer: Vec<u8>,
}

impl ResultWriter {
    pub fn new(context: TaskContext<'_>, inputs: &[spec::Input]) -> Self {
        // The identity of an append-only row is one value.
        let identity_indexes = context.inputs().zip(inputs).map(|(stream, input)| {
            stream.find_distinguishing_fields(get_join_key(input)).unwrap_or_else(|| vec![0])
        });
        ResultWriter {
            deletes: DeleteCodec::new(&context.component().streams[0]),
            identity_indexes: identity_indexes.collect(),
            key_buffer: Vec::new(),
        }
    }

    #[inline]
    pub fn emit_upsert(&self, pair: RowPair<'_>, out: &mut Output) {
        let right = pair.right.map(|right| right.tuple);
        out.set_time(pair.left.tuple.time().max(right.and_then(|right| right.time())));
        out.rows().row(|row| {
            if self.deletes.is_some() {
                write_key(&self.identity_indexes, pair, row);
            }
            row.encoded(pair.left.tuple.encoded());
            match right {
                Some(right) => row.encoded(right.encoded()),
                None => row.value(Value::Null),
            }
        });
    }

    pub fn emit_delete(&mut self, pair: RowPair<'_>, out: &mut Output) {
        if let Some(deletes) = &self.deletes {
            self.key_buffer.clear();
            write_key(&self.identity_indexes, pair, &mut Writer::new(&mut self.key_buffer));
            deletes.push_delete(out.rows(), Tuple::new(&self.key_buffer));
        }
    }

    /// Replaces `old` by `new`, which differ in whether the left row has a match.
    pub fn emit_replacement(&mut self, old: RowPair<'_>, new: RowPair<'_>, out: &mut Output) {
        // Otherwise both have the same key.
        if !self.identity_indexes[RIGHT].is_empty() {
            self.emit_delete(old, out);
        }
        self.emit_upsert(new, out);
    }
}

fn write_key(identity_indexes: &[Vec<usize>], pair: RowPair<'_>, out: &mut Writer<'_>) {
    out.encoded(pair.join_key);
    for (side, row) in [(LEFT, Some(pair.left)), (RIGHT, pair.right)] {
        for &index in &identity_indexes[side] {
            match row {
                Some(row) => out.encoded(Tuple::new(row.identity).field(index)),
                None => out.value(Value::Null),
            }
        }
    }
}
