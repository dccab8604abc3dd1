//! The `protobuf` format: a record is one message. With a registry, the schema id is followed by the
//! indexes that lead to the message's type in its file.

mod compile;
mod reader;
mod scan;
mod schema;
#[cfg(test)]
mod tests;
mod writer;

use anyhow::{Context as _, Result, ensure};
pub(crate) use compile::{list_imports, load_imports};
use gale_spi::BadTuple;
use gale_topology::spec::Decode;
use gale_tuple::{Value, Writer};
use prost_reflect::{FileDescriptor, MessageDescriptor};
use smallvec::SmallVec;

use self::compile::{compile_file, find_message};
use self::reader::MessageReader;
use self::schema::{Schema, build_schema};
use self::writer::MessageWriter;
use crate::encoder::{EncodeError, ValueEncoder};
use crate::format::{RecordFormat, SkipRule};
use crate::projection::Projection;
use crate::schema_registry::{ReaderCache, SchemaKind, split_schema_id};
use crate::schema_text::SchemaText;
use crate::wire::{Malformed, increment_depth, read_zigzag, write_zigzag};

pub(crate) struct ProtobufFormat {
    projection: Projection,
    readers: Readers,
}

enum Readers {
    Fixed(MessageReader),
    Registered {
        cache: ReaderCache<MessageReader>,
        reader_file: Option<FileDescriptor>,
        message: Option<String>,
    },
}

impl ProtobufFormat {
    pub fn new(settings: &Decode) -> Result<Self> {
        let projection = Projection::new(settings);
        let load_file = |setting| compile_file(&SchemaText::load(setting, SchemaKind::Protobuf)?);
        let reader_file = settings.schema.as_deref().map(load_file).transpose()?;
        let message = settings.message.clone();
        let descriptor =
            reader_file.as_ref().map(|file| find_message(file, message.as_deref())).transpose()?;
        let readers = match ReaderCache::open(settings, SchemaKind::Protobuf)? {
            Some(cache) => Readers::Registered { cache, reader_file, message },
            None => {
                let schema = build_schema(descriptor.context("`schema` is missing")?);
                let reader = MessageReader::new(schema, &projection);
                projection.check_required_fields(|slot| reader.has_field(slot))?;
                Readers::Fixed(reader)
            }
        };
        Ok(ProtobufFormat { projection, readers })
    }
}

/// Removes the message indexes from the start of `input`. A count of 0 means the first message.
fn read_indexes(input: &mut &[u8]) -> Result<SmallVec<[i64; 4]>, Malformed> {
    let count = read_zigzag(input)? as usize;
    increment_depth(count)?;
    if count == 0 {
        Ok(SmallVec::from_slice(&[0]))
    } else {
        (0..count).map(|_| read_zigzag(input)).collect()
    }
}

/// Lists the messages in `parent`, or at the top of `file`. Indexes do not count the entries of maps.
fn list_messages(
    file: &FileDescriptor,
    parent: Option<&MessageDescriptor>,
) -> Vec<MessageDescriptor> {
    match parent {
        None => file.messages().collect(),
        Some(parent) => parent.child_messages().filter(|child| !child.is_map_entry()).collect(),
    }
}

fn find_by_indexes(file: &FileDescriptor, indexes: &[i64]) -> Option<MessageDescriptor> {
    let mut message = None;
    for &index in indexes {
        message = Some(list_messages(file, message.as_ref()).get(index as usize)?.clone());
    }
    message
}

impl RecordFormat for ProtobufFormat {
    fn decode(&mut self, record: &[u8], row: &mut Writer<'_>) -> Result<(), BadTuple> {
        let (cache, reader_file, message) = match &mut self.readers {
            Readers::Fixed(reader) => {
                return reader.write_fields(record, &mut self.projection, row);
            }
            Readers::Registered { cache, reader_file, message } => (cache, reader_file, message),
        };
        let (_, mut body) = split_schema_id(record)?;
        let indexes = read_indexes(&mut body)?;
        let reader = cache.get_reader(&record[..record.len() - body.len()], |source| {
            let file = compile_file(source)?;
            let mut descriptor = find_by_indexes(&file, &indexes)
                .with_context(|| format!("it has no message at {indexes:?}"))?;
            let name = descriptor.full_name().to_string();
            if let Some(expected) = message {
                let is_expected =
                    find_message(&file, Some(expected)).is_ok_and(|found| found == descriptor);
                ensure!(is_expected, "the record is a `{name}`, and `message` is `{expected}`");
            }
            if let Some(reader_file) = reader_file {
                descriptor = find_message(reader_file, Some(&name)).context("`schema`")?;
            }
            Ok(MessageReader::new(build_schema(descriptor), &self.projection))
        })?;
        reader.write_fields(body, &mut self.projection, row)
    }

    fn skip_rule(&self) -> SkipRule {
        SkipRule::Never
    }
}

pub(crate) struct ProtobufEncoder {
    schema: Schema,
    indexes: Vec<i64>,
}

impl ProtobufEncoder {
    pub fn new(source: &SchemaText, message: Option<&str>) -> Result<Self> {
        let file = compile_file(source)?;
        let descriptor = find_message(&file, message)?;
        let mut indexes = Vec::new();
        for message in
            std::iter::successors(Some(descriptor.clone()), MessageDescriptor::parent_message)
        {
            let index = list_messages(&file, message.parent_message().as_ref())
                .iter()
                .position(|other| *other == message);
            let index = index.with_context(|| {
                format!("`{}` is imported; name its own file as `schema`", message.full_name())
            })?;
            indexes.insert(0, index as i64);
        }
        Ok(ProtobufEncoder { schema: build_schema(descriptor), indexes })
    }
}

impl ValueEncoder for ProtobufEncoder {
    fn encode_value(&self, value: Value<'_>, buffer: &mut Vec<u8>) -> Result<(), EncodeError> {
        MessageWriter { schema: &self.schema, buffer }.write_message(&self.schema[0], value, 0)
    }

    fn write_type_prefix(&self, buffer: &mut Vec<u8>) {
        let indexes = if self.indexes == [0] { &[] } else { self.indexes.as_slice() };
        write_zigzag(indexes.len() as i64, buffer);
        indexes.iter().for_each(|&index| write_zigzag(index, buffer));
    }
}
