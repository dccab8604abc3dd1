//! The encoding of a delete in an updating stream.

use gale_tuple::json::Object;
use gale_tuple::{Batch, BatchBuilder, Tuple, Value, Writer};

use super::{Edge, Graph, Stream};

/// The field that marks a delete in the output of an append-only sink.
pub const DELETED_FIELD: &str = "_deleted";

/// Recognizes and writes the deletes of one stream.
///
/// A delete has all of the stream's fields, and then one more value, `true`. Only the fields of the key,
/// and those that it determines, are meaningful. An upsert is an ordinary tuple, so a stream without deletes pays nothing.
#[derive(Clone, Debug, PartialEq)]
pub struct DeleteCodec {
    field_count: usize,
    key_slots: Vec<usize>,
    /// The names of the key's fields, and then [`DELETED_FIELD`].
    record_fields: Vec<String>,
}

impl DeleteCodec {
    /// Returns the codec of `stream`, or `None` if the stream has no deletes.
    pub fn new(stream: &Stream) -> Option<Self> {
        let changelog = stream.changelog.as_ref().filter(|changelog| changelog.has_deletes)?;
        Some(DeleteCodec {
            field_count: stream.fields.len(),
            key_slots: stream.find_slots(&changelog.key),
            record_fields: changelog.key.iter().cloned().chain([DELETED_FIELD.into()]).collect(),
        })
    }

    /// Returns the slots of the key's fields, in the order of the key.
    pub fn key_slots(&self) -> &[usize] {
        &self.key_slots
    }

    /// Returns whether `tuple` is a delete.
    #[inline]
    pub fn is_delete(&self, tuple: Tuple<'_>) -> bool {
        !tuple.field(self.field_count).is_empty()
    }

    /// Appends a delete to `rows`. `key` has the values of the key's fields, in the order of the key.
    pub fn push_delete(&self, rows: &mut BatchBuilder, key: Tuple<'_>) {
        self.push_delete_with(rows, key, |_| Value::Null);
    }

    /// Works like [`DeleteCodec::push_delete`], and takes the value of any other slot from `get_value`.
    pub fn push_delete_with<'v>(
        &self,
        rows: &mut BatchBuilder,
        key: Tuple<'v>,
        get_value: impl Fn(usize) -> Value<'v>,
    ) {
        rows.row(|row| {
            for slot in 0..self.field_count {
                let index = self.key_slots.iter().position(|&key_slot| key_slot == slot);
                row.value(index.map_or_else(|| get_value(slot), |index| key.get(index)));
            }
            row.value(true);
        });
    }

    /// Appends `delete` to `buffer` as a line of JSON, with the key's fields and `"_deleted": true`.
    pub fn write_line(&self, delete: Tuple<'_>, buffer: &mut Vec<u8>) {
        let mut values = Vec::new();
        let mut writer = Writer::new(&mut values);
        for &slot in &self.key_slots {
            writer.encoded(delete.field(slot));
        }
        writer.value(true);
        Object { names: &self.record_fields, tuple: Tuple::new(&values) }.write_line(buffer);
    }
}

/// Appends `tuple`, whose fields are `names`, to `buffer` as a line of JSON. `deletes` is the codec of
/// its stream, if that has one.
#[inline]
pub fn write_json_line(
    deletes: Option<&DeleteCodec>,
    names: &[String],
    tuple: Tuple<'_>,
    buffer: &mut Vec<u8>,
) {
    match deletes {
        Some(deletes) if deletes.is_delete(tuple) => deletes.write_line(tuple, buffer),
        _ => Object { names, tuple }.write_line(buffer),
    }
}

impl Edge {
    /// Converts an emitted `batch` to the tuples of [`Edge::view`]. Returns `None` if there is no view.
    #[inline]
    pub fn convert_batch(&self, graph: &Graph, batch: &Batch) -> Option<Batch> {
        let field_count = graph.components[self.from].streams[self.stream].fields.len();
        let has_deleted_field = self.view.as_ref()?.fields.len() > field_count;
        let mut rows = BatchBuilder::default();
        for tuple in batch.iter() {
            let is_delete = !tuple.field(field_count).is_empty();
            rows.time = tuple.time();
            if has_deleted_field {
                rows.row(|row| {
                    row.encoded(tuple.fields(0..field_count));
                    row.value(is_delete);
                });
            } else if !is_delete {
                rows.push_tuple(tuple);
            }
        }
        Some(rows.into())
    }
}
