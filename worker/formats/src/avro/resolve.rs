//! Schema resolution: derives a schema that has the layout of the writer's, and the field names,
//! defaults and promotions of the reader's.

use std::collections::HashMap;

use gale_tuple::Writer;

use super::datum::Cursor;
use super::default::write_default;
use super::schema::{RecordField, Schema, Type, TypeId};

/// Resolves `writer` against `reader`. A value of an incompatible type, and a field of the reader that has
/// no value, are errors only if a declared field has them.
pub(super) fn resolve_schemas(writer: &Schema, reader: &Schema) -> Schema {
    let mut resolver = Resolver {
        writer,
        reader,
        resolved: writer.clone(),
        ids: HashMap::new(),
        pending: Vec::new(),
    };
    resolver.resolved.root = resolver.reserve_type(writer.root, reader.root);
    while let Some((writer_id, reader_id, id)) = resolver.pending.pop() {
        resolver.resolved.types[id] = resolver.resolve_type(writer_id, reader_id);
    }
    resolver.resolved
}

struct Resolver<'a> {
    writer: &'a Schema,
    reader: &'a Schema,
    /// It starts with the writer's types, whose ids therefore stay valid.
    resolved: Schema,
    /// The resolved type of each pair of a writer's and a reader's type.
    ids: HashMap<(TypeId, TypeId), TypeId>,
    pending: Vec<(TypeId, TypeId, TypeId)>,
}

impl Resolver<'_> {
    fn reserve_type(&mut self, writer_id: TypeId, reader_id: TypeId) -> TypeId {
        *self.ids.entry((writer_id, reader_id)).or_insert_with(|| {
            let id = self.resolved.add_type(Type::Null);
            self.pending.push((writer_id, reader_id, id));
            id
        })
    }

    fn resolve_type(&mut self, writer_id: TypeId, reader_id: TypeId) -> Type {
        let (writer, reader) = (self.writer, self.reader);
        match (&writer[writer_id], &reader[reader_id]) {
            (Type::Union(branches), _) => Type::Union(
                branches.iter().map(|&branch| self.reserve_type(branch, reader_id)).collect(),
            ),
            (written, Type::Union(branches)) => {
                let rank_branch =
                    |&branch: &TypeId| Some((rank_match(written, &reader[branch])?, branch));
                match branches.iter().filter_map(rank_branch).min_by_key(|(rank, _)| *rank) {
                    Some((_, branch)) => self.resolve_type(writer_id, branch),
                    None => Type::Incompatible(writer_id),
                }
            }
            (Type::Int | Type::Long, Type::Float | Type::Double) => Type::PromotedLong,
            (Type::Int | Type::Long, expected @ (Type::Timestamp(_) | Type::TimeOfDay(_)))
            | (Type::Bytes(None), expected @ Type::String)
            | (Type::String, expected @ Type::Bytes(None)) => expected.clone(),
            (Type::Bytes(written), expected @ Type::Decimal { size, .. }) if written == size => {
                expected.clone()
            }
            (Type::Bytes(None), expected @ Type::BigDecimal)
            | (Type::Bytes(Some(16)), expected @ Type::Uuid) => expected.clone(),
            (Type::Array(written), Type::Array(expected)) => {
                Type::Array(self.reserve_type(*written, *expected))
            }
            (Type::Map(written), Type::Map(expected)) => {
                Type::Map(self.reserve_type(*written, *expected))
            }
            (Type::Enum { symbols, .. }, Type::Enum { symbols: known, default: Some(default) }) => {
                let resolve_symbol = |symbol| if known.contains(symbol) { symbol } else { default };
                Type::Enum {
                    symbols: symbols.iter().map(resolve_symbol).cloned().collect(),
                    default: None,
                }
            }
            (Type::Record { fields: written, .. }, Type::Record { name, fields: expected }) => {
                Type::Record { name: name.clone(), fields: self.resolve_fields(written, expected) }
            }
            (written, expected) if rank_match(written, expected).is_some() => written.clone(),
            _ => Type::Incompatible(writer_id),
        }
    }

    fn resolve_fields(
        &mut self,
        written: &[RecordField],
        expected: &[RecordField],
    ) -> Vec<RecordField> {
        let mut fields: Vec<_> =
            written.iter().map(|field| RecordField { is_dropped: true, ..field.clone() }).collect();
        for field in expected {
            let find_index = |name: &String| written.iter().position(|other| other.name == *name);
            let index =
                find_index(&field.name).or_else(|| field.aliases.iter().find_map(find_index));
            if let Some(index) = index {
                let type_id = self.reserve_type(written[index].type_id, field.type_id);
                fields[index] = RecordField { type_id, ..field.clone() };
            } else if let Some(encoded) = self.decode_default(field) {
                let type_id = self.resolved.add_type(Type::Constant(encoded));
                fields.push(RecordField { type_id, ..field.clone() });
            }
        }
        fields
    }

    fn decode_default(&self, field: &RecordField) -> Option<Vec<u8>> {
        let mut datum = Vec::new();
        write_default(self.reader, field, &mut datum)?;
        let mut encoded = Vec::new();
        Cursor::new(self.reader, &datum)
            .decode_value(field.type_id, 0, &mut Writer::new(&mut encoded))
            .ok()?;
        Some(encoded)
    }
}

/// Returns how well a branch of the reader's union matches the type `written`. The lowest rank is best.
fn rank_match(written: &Type, branch: &Type) -> Option<u8> {
    match (written, branch) {
        (Type::Record { name, .. }, Type::Record { name: other, .. }) => {
            Some(u8::from(name.rsplit('.').next() != other.rsplit('.').next()))
        }
        _ if std::mem::discriminant(written) == std::mem::discriminant(branch) => Some(0),
        (Type::Int, Type::Long) => Some(0),
        (
            Type::Int | Type::Long,
            Type::Float | Type::Double | Type::Timestamp(_) | Type::TimeOfDay(_),
        )
        | (Type::Bytes(None), Type::String)
        | (Type::String, Type::Bytes(None))
        | (Type::Bytes(None), Type::BigDecimal)
        | (Type::Bytes(Some(16)), Type::Uuid) => Some(1),
        (Type::Bytes(written), Type::Decimal { size, .. }) if written == size => Some(1),
        // Both are one type in Gale, or the reader only lacks the writer's logical type.
        (Type::Long, Type::Int)
        | (Type::Float | Type::Double, Type::Float | Type::Double)
        | (Type::String | Type::Enum { .. }, Type::String | Type::Enum { .. })
        | (Type::Timestamp(_) | Type::TimeOfDay(_), Type::Int | Type::Long)
        | (Type::Decimal { .. } | Type::BigDecimal | Type::Uuid, Type::Bytes(_))
        | (Type::Decimal { .. } | Type::BigDecimal, Type::Decimal { .. } | Type::BigDecimal) => {
            Some(2)
        }
        _ => None,
    }
}
