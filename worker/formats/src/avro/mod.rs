//! The `avro` format: a record is one datum, whose writer's schema comes from a registry, from the
//! header of a container file, or from the `schema` setting.

mod datum;
mod default;
mod reader;
mod resolve;
mod schema;
#[cfg(test)]
mod tests;
mod writer;

use anyhow::Result;
use gale_spi::BadTuple;
use gale_topology::spec::Decode;
use gale_tuple::{Value, Writer};

use self::reader::DatumReader;
use self::resolve::resolve_schemas;
use self::schema::Schema;
use crate::encoder::{EncodeError, ValueEncoder};
use crate::format::{RecordFormat, SkipRule};
use crate::projection::Projection;
use crate::schema_registry::{ReaderCache, SchemaKind, split_schema_id};
use crate::schema_text::SchemaText;

pub(crate) struct AvroFormat {
    projection: Projection,
    reader_schema: Option<Schema>,
    registered: Option<ReaderCache<DatumReader>>,
    /// The reader of records without a schema id.
    reader: Option<DatumReader>,
    /// The writer's schema of `reader`, if that is from a container file.
    header: Option<Vec<u8>>,
}

fn create_reader(writer: Schema, reader: Option<&Schema>, projection: &Projection) -> DatumReader {
    let resolved = reader.map(|reader| resolve_schemas(&writer, reader));
    DatumReader::new(resolved.unwrap_or(writer), projection)
}

impl AvroFormat {
    pub fn new(settings: &Decode) -> Result<Self> {
        let projection = Projection::new(settings);
        let load_schema =
            |setting| Schema::parse(&SchemaText::load(setting, SchemaKind::Avro)?.text, &[]);
        let reader_schema = settings.schema.as_deref().map(load_schema).transpose()?;
        let reader = reader_schema.clone().map(|schema| DatumReader::new(schema, &projection));
        if let Some(reader) = &reader {
            projection.check_required_fields(|slot| reader.has_field(slot))?;
        }
        Ok(AvroFormat {
            reader,
            registered: ReaderCache::open(settings, SchemaKind::Avro)?,
            header: None,
            projection,
            reader_schema,
        })
    }
}

const NO_SCHEMA: &str = "the record has no schema";

impl RecordFormat for AvroFormat {
    fn decode(&mut self, record: &[u8], row: &mut Writer<'_>) -> Result<(), BadTuple> {
        let (reader, datum) = match &mut self.registered {
            None => (self.reader.as_mut().ok_or(NO_SCHEMA)?, record),
            Some(cache) => {
                let (prefix, datum) = split_schema_id(record)?;
                let reader = cache.get_reader(prefix, |source| {
                    let writer = Schema::parse(&source.text, &source.references)?;
                    Ok(create_reader(writer, self.reader_schema.as_ref(), &self.projection))
                })?;
                (reader, datum)
            }
        };
        let extra_count = datum.len() - reader.locate_fields(datum)?;
        if extra_count > 0 {
            let is_framed = datum.len() == record.len() && split_schema_id(record).is_ok();
            let hint =
                if is_framed { "; if it starts with a schema id, set `registry`" } else { "" };
            return Err(format!(
                "the record does not match its schema: {extra_count} bytes follow the datum{hint}"
            )
            .into());
        }
        reader.write_fields(datum, &mut self.projection, row)
    }

    fn decode_prefix(
        &mut self,
        input: &[u8],
        length: &mut Option<usize>,
        row: &mut Writer<'_>,
    ) -> Result<(), BadTuple> {
        let reader = self.reader.as_mut().ok_or(NO_SCHEMA)?;
        *length = Some(reader.locate_fields(input)?);
        reader.write_fields(input, &mut self.projection, row)
    }

    fn skip_rule(&self) -> SkipRule {
        SkipRule::Never
    }

    fn read_header(&mut self, header: &[u8]) -> Result<(), String> {
        // A replay passes the header again with each record.
        if self.header.as_deref() != Some(header) {
            let writer = Schema::parse(&String::from_utf8_lossy(header), &[])
                .map_err(|error| format!("{error:#}"))?;
            self.reader =
                Some(create_reader(writer, self.reader_schema.as_ref(), &self.projection));
            self.header = Some(header.into());
        }
        Ok(())
    }

    fn has_header(&self) -> bool {
        self.header.is_some()
    }
}

pub(crate) struct AvroEncoder(Schema);

impl AvroEncoder {
    pub fn new(source: &SchemaText) -> Result<Self> {
        Schema::parse(&source.text, &source.references).map(AvroEncoder)
    }
}

impl ValueEncoder for AvroEncoder {
    fn encode_value(&self, value: Value<'_>, buffer: &mut Vec<u8>) -> Result<(), EncodeError> {
        writer::write_value(&self.0, self.0.root, value, 0, buffer)
    }
}
