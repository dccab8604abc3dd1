//! The message types that a root message can contain, in a form that is fast to look up.

use std::collections::HashMap;

use gale_tuple::{Value, Writer};
use prost_reflect::{Cardinality, FieldDescriptor, Kind, MessageDescriptor};

pub(super) const VARINT: u8 = 0;
pub(super) const FIXED_64: u8 = 1;
pub(super) const LENGTH_DELIMITED: u8 = 2;
pub(super) const GROUP_START: u8 = 3;
pub(super) const GROUP_END: u8 = 4;
pub(super) const FIXED_32: u8 = 5;

/// The index of a message type in its [`Schema`]. That of the root is 0.
pub(super) type MessageId = usize;

pub(super) type Schema = Vec<Message>;

pub(super) struct Message {
    pub name: String,
    pub representation: Representation,
    /// The fields, in the order of their numbers.
    pub fields: Vec<Field>,
}

/// The kind of Gale value that a message corresponds to.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Representation {
    /// A map from the names of its fields to their values.
    Fields,
    Timestamp,
    Duration,
    Decimal,
    /// The value of its only field, as for `Int32Value`, `Struct` and `ListValue`.
    Wrapper,
    /// `google.protobuf.Value`: the value of the field that is set.
    Dynamic,
}

pub(super) struct Field {
    pub name: String,
    pub number: u32,
    pub field_type: FieldType,
    /// The wire type of one value.
    pub wire_type: u8,
    pub label: Label,
    /// The index of the field's `oneof`, if that has other fields.
    pub oneof: Option<usize>,
    /// The value of a singular field that is not set, in Gale's encoding.
    pub default: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Label {
    /// The default value is not written.
    Implicit,
    Optional,
    Required,
    Repeated,
    Packed,
    /// The field's type is the entry, whose fields are the key and the value.
    Map,
}

#[derive(Debug)]
pub(super) enum FieldType {
    Double,
    Float,
    Int32,
    Int64,
    Uint32,
    Uint64,
    Sint32,
    Sint64,
    Bool,
    String,
    Bytes,
    /// The number and the name of each value, in the order of the numbers.
    Enum(Vec<(i32, String)>),
    Message(MessageId),
}

impl Message {
    #[inline]
    pub fn find_by_number(&self, number: u64) -> Option<usize> {
        // Most messages number their fields from 1 without gaps.
        let index = (number as usize).wrapping_sub(1);
        if self.fields.get(index).is_some_and(|field| u64::from(field.number) == number) {
            return Some(index);
        }
        self.fields.binary_search_by_key(&number, |field| field.number.into()).ok()
    }
}

pub(super) fn build_schema(root: MessageDescriptor) -> Schema {
    let mut ids = HashMap::from([(root.full_name().to_string(), 0)]);
    let mut descriptors = vec![root];
    let mut schema = Schema::new();
    while let Some(descriptor) = descriptors.get(schema.len()).cloned() {
        let mut get_id = |message: MessageDescriptor| {
            *ids.entry(message.full_name().into()).or_insert_with(|| {
                descriptors.push(message);
                descriptors.len() - 1
            })
        };
        let mut fields: Vec<_> =
            descriptor.fields().map(|field| build_field(&field, &mut get_id)).collect();
        fields.sort_by_key(|field| field.number);
        let name = descriptor.full_name();
        schema.push(Message {
            name: name.into(),
            representation: find_representation(name, fields.len()),
            fields,
        });
    }
    schema
}

/// The field count is checked because a schema may define its own type with a well-known name.
fn find_representation(name: &str, field_count: usize) -> Representation {
    match (name.strip_prefix("google.protobuf."), field_count) {
        (Some("Timestamp"), 2) => Representation::Timestamp,
        (Some("Duration"), 2) => Representation::Duration,
        (Some("Value"), 6) => Representation::Dynamic,
        (Some(name), 1) if name == "Struct" || name.ends_with("Value") => Representation::Wrapper,
        (None, 3) if name == "confluent.type.Decimal" => Representation::Decimal,
        _ => Representation::Fields,
    }
}

fn build_field(
    field: &FieldDescriptor,
    get_id: &mut impl FnMut(MessageDescriptor) -> MessageId,
) -> Field {
    let (field_type, wire_type) = match field.kind() {
        Kind::Double => (FieldType::Double, FIXED_64),
        Kind::Float => (FieldType::Float, FIXED_32),
        Kind::Int32 => (FieldType::Int32, VARINT),
        Kind::Int64 => (FieldType::Int64, VARINT),
        Kind::Uint32 => (FieldType::Uint32, VARINT),
        Kind::Uint64 => (FieldType::Uint64, VARINT),
        Kind::Sint32 => (FieldType::Sint32, VARINT),
        Kind::Sint64 => (FieldType::Sint64, VARINT),
        Kind::Fixed32 => (FieldType::Uint32, FIXED_32),
        Kind::Fixed64 => (FieldType::Uint64, FIXED_64),
        Kind::Sfixed32 => (FieldType::Int32, FIXED_32),
        Kind::Sfixed64 => (FieldType::Int64, FIXED_64),
        Kind::Bool => (FieldType::Bool, VARINT),
        Kind::String => (FieldType::String, LENGTH_DELIMITED),
        Kind::Bytes => (FieldType::Bytes, LENGTH_DELIMITED),
        Kind::Enum(descriptor) => {
            let mut values: Vec<_> =
                descriptor.values().map(|value| (value.number(), value.name().into())).collect();
            values.sort_by_key(|(number, _)| *number);
            (FieldType::Enum(values), VARINT)
        }
        Kind::Message(message) => (
            FieldType::Message(get_id(message)),
            if field.is_group() { GROUP_START } else { LENGTH_DELIMITED },
        ),
    };
    let label = match field.cardinality() {
        Cardinality::Repeated if field.is_map() && has_key_and_value(field) => Label::Map,
        Cardinality::Repeated if field.is_packed() => Label::Packed,
        Cardinality::Repeated => Label::Repeated,
        Cardinality::Required => Label::Required,
        Cardinality::Optional if field.supports_presence() => Label::Optional,
        Cardinality::Optional => Label::Implicit,
    };
    let has_siblings = field.containing_oneof().is_some_and(|oneof| oneof.fields().count() > 1);
    let proto = field.field_descriptor_proto();
    let mut default = Vec::new();
    let has_default = label == Label::Implicit
        || proto.default_value.is_some()
        || field.parent_message().is_map_entry();
    let value = prost_reflect::Value::default_value_for_field(field);
    Writer::new(&mut default).value(if has_default {
        convert_default(&value, &field_type)
    } else {
        Value::Null
    });
    let oneof = proto.oneof_index.filter(|_| has_siblings).map(|index| index as usize);
    Field {
        name: field.name().into(),
        number: field.number(),
        field_type,
        wire_type,
        label,
        oneof,
        default,
    }
}

/// A descriptor from a registry may mark any message as the entry of a map.
fn has_key_and_value(field: &FieldDescriptor) -> bool {
    field.kind().as_message().is_some_and(|entry| entry.fields().len() == 2)
}

fn convert_default<'a>(value: &'a prost_reflect::Value, field_type: &'a FieldType) -> Value<'a> {
    use prost_reflect::Value::*;
    match (value, field_type) {
        (Bool(boolean), _) => Value::Bool(*boolean),
        (I32(number), _) => Value::Int((*number).into()),
        (I64(number), _) => Value::Int(*number),
        (U32(number), _) => Value::Int((*number).into()),
        (U64(number), _) => convert_unsigned(*number),
        (F32(number), _) => Value::Double((*number).into()),
        (F64(number), _) => Value::Double(*number),
        (String(text), _) => text.as_str().into(),
        (Bytes(bytes), _) => Value::Bytes(bytes),
        (EnumNumber(number), FieldType::Enum(values)) => convert_enum(*number, values),
        _ => Value::Null,
    }
}

pub(super) fn convert_unsigned(number: u64) -> Value<'static> {
    i64::try_from(number).map_or(Value::Uint(number), Value::Int)
}

/// Returns the name of an enum's value, or its number if the schema lacks it.
pub(super) fn convert_enum(number: i32, values: &[(i32, String)]) -> Value<'_> {
    match values.get(values.partition_point(|(other, _)| *other < number)) {
        Some((other, name)) if *other == number => name.as_str().into(),
        _ => Value::Int(number.into()),
    }
}
