//! Encodes tuples as records, in the format of a sink's `encode` settings.

use std::sync::{Arc, OnceLock};
use std::task::{Poll, ready};

use anyhow::{Context as _, Result};
use gale_spi::{BadTuple, Operator, TaskContext};
use gale_topology::spec::{Encode, EncodeFormat};
use gale_tuple::json::Object;
use gale_tuple::{Tuple, Value, Writer};
use tokio::task::JoinSet;

use crate::avro::AvroEncoder;
use crate::protobuf::ProtobufEncoder;
use crate::schema_registry::{RegistryClient, SchemaGate, SchemaKind, write_schema_id};
use crate::schema_text::SchemaText;
use crate::wire::Malformed;

/// An encoder for the values of one schema.
pub(crate) trait ValueEncoder: Send + Sync {
    fn encode_value(&self, value: Value<'_>, buffer: &mut Vec<u8>) -> Result<(), EncodeError>;

    /// Appends what follows the schema id in a record, before the value.
    fn write_type_prefix(&self, _buffer: &mut Vec<u8>) {}
}

/// The cause of a value that does not fit its schema, and the path of its field, innermost first.
#[derive(Debug)]
pub(crate) struct EncodeError(Box<(String, Vec<String>)>);

impl EncodeError {
    #[cold]
    pub fn new(cause: String) -> Self {
        EncodeError(Box::new((cause, Vec::new())))
    }

    #[cold]
    pub fn mismatch(value: Value<'_>, expected: &str) -> Self {
        EncodeError::new(format!("{} does not convert to {expected}", value.describe()))
    }

    #[cold]
    pub fn unknown_field(name: Value<'_>) -> Self {
        EncodeError::new(format!("the schema has no field {name}"))
    }

    #[cold]
    pub fn add_parent(mut self, name: &str) -> Self {
        self.0.1.push(name.into());
        self
    }
}

impl From<Malformed> for EncodeError {
    fn from(Malformed(cause): Malformed) -> Self {
        EncodeError::new(cause.to_string())
    }
}

impl From<EncodeError> for BadTuple {
    fn from(error: EncodeError) -> Self {
        let (cause, mut path) = *error.0;
        path.reverse();
        let field =
            if path.is_empty() { "the value".into() } else { format!("`{}`", path.join(".")) };
        format!("cannot encode {field}: {cause}").into()
    }
}

/// A schema's encoder, and the bytes that each of its records starts with.
struct FramedEncoder {
    prefix: Vec<u8>,
    encoder: Box<dyn ValueEncoder>,
}

/// The settings from which a [`FramedEncoder`] is created.
struct SchemaSettings {
    kind: SchemaKind,
    message: Option<String>,
    source: Option<SchemaText>,
    /// The registry and the subject.
    registry: Option<(RegistryClient, String)>,
}

impl SchemaSettings {
    fn create_encoder(&self, source: &SchemaText, id: Option<u32>) -> Result<FramedEncoder> {
        let encoder: Box<dyn ValueEncoder> = match self.kind {
            SchemaKind::Avro => Box::new(AvroEncoder::new(source)?),
            SchemaKind::Protobuf => {
                Box::new(ProtobufEncoder::new(source, self.message.as_deref())?)
            }
        };
        let mut prefix = Vec::new();
        if let Some(id) = id {
            write_schema_id(id, &mut prefix);
            encoder.write_type_prefix(&mut prefix);
        }
        Ok(FramedEncoder { prefix, encoder })
    }

    async fn fetch_encoder(&self) -> Result<FramedEncoder> {
        let (client, subject) = self.registry.as_ref().context("there is no `registry`")?;
        if let Some(source) = &self.source {
            return self.create_encoder(
                source,
                Some(client.register_schema(subject, self.kind, source).await?),
            );
        }
        let latest = client.fetch_latest(subject).await?;
        let encoder = latest
            .get_source(self.kind)
            .and_then(|source| self.create_encoder(source, Some(latest.id)));
        encoder.with_context(|| format!("the latest schema of `{subject}`"))
    }
}

/// An encoder for the records of one sink. Its clones share the schema.
#[derive(Clone)]
pub struct Encoder {
    /// The schema's settings, or `None` for JSON.
    settings: Option<Arc<SchemaSettings>>,
    /// With a registry, this is set once that has responded.
    framed: Arc<OnceLock<FramedEncoder>>,
    scratch: Vec<u8>,
}

impl Encoder {
    /// Creates an encoder, or fails if the schema in `settings` is invalid. It does not contact the registry.
    pub fn new(settings: &Encode, default_subject: &str) -> Result<Self> {
        let mut encoder = Encoder { settings: None, framed: Arc::default(), scratch: Vec::new() };
        let kind = match settings.format {
            EncodeFormat::Json => return Ok(encoder),
            EncodeFormat::Avro => SchemaKind::Avro,
            EncodeFormat::Protobuf => SchemaKind::Protobuf,
        };
        let subject = gale_spi::expand_variables(
            settings.subject.as_deref().unwrap_or(default_subject),
            |value| value,
        )?;
        let client = settings.registry.as_deref().map(RegistryClient::new).transpose()?;
        let settings = SchemaSettings {
            kind,
            message: settings.message.clone(),
            source: settings
                .schema
                .as_deref()
                .map(|schema| SchemaText::load(schema, kind))
                .transpose()?,
            registry: client.map(|client| (client, subject)),
        };
        let unframed = settings
            .source
            .as_ref()
            .map(|source| settings.create_encoder(source, None))
            .transpose()?;
        if let Some(unframed) = unframed.filter(|_| settings.registry.is_none()) {
            encoder.framed = Arc::new(unframed.into());
        }
        encoder.settings = Some(Arc::new(settings));
        Ok(encoder)
    }

    /// Makes `operator`, which uses clones of this encoder, wait until the registry has returned the
    /// schema's id. Its errors are retried, and show in the status.
    pub fn wrap_operator(
        &self,
        context: TaskContext<'_>,
        operator: Box<dyn Operator>,
    ) -> Box<dyn Operator> {
        let Some(settings) = self.settings.clone().filter(|settings| settings.registry.is_some())
        else {
            return operator;
        };
        let health = context.health.clone();
        let name = context.component().name.clone();
        let mut request = JoinSet::from_iter([async move {
            let mut retry = health.retry(&name);
            loop {
                if let Some(encoder) = retry.check(settings.fetch_encoder().await).await {
                    return encoder;
                }
            }
        }]);
        let framed = self.framed.clone();
        Box::new(SchemaGate::new(
            context,
            operator,
            Box::new(move |_, _, waker| {
                if framed.get().is_none() {
                    let Some(Ok(encoder)) = ready!(request.poll_join_next(waker)) else {
                        return Poll::Pending;
                    };
                    framed.get_or_init(|| encoder);
                }
                Poll::Ready(())
            }),
        ))
    }

    /// Appends `value` to `buffer` as one record. After an error, the caller must discard what was appended.
    pub fn encode_value(&self, value: Value<'_>, buffer: &mut Vec<u8>) -> Result<(), BadTuple> {
        if self.settings.is_none() {
            return serde_json::to_writer(buffer, &value).map_err(|error| error.to_string().into());
        }
        let framed = self.framed.get().ok_or("the schema is not registered yet")?;
        buffer.extend_from_slice(&framed.prefix);
        Ok(framed.encoder.encode_value(value, buffer)?)
    }

    /// Works like [`Encoder::encode_value`], for the map from `names` to the fields of `tuple`.
    pub fn encode_tuple(
        &mut self,
        names: &[String],
        tuple: Tuple<'_>,
        buffer: &mut Vec<u8>,
    ) -> Result<(), BadTuple> {
        if self.settings.is_none() {
            Object { names, tuple }.write_to(buffer);
            return Ok(());
        }
        self.scratch.clear();
        Writer::new(&mut self.scratch).object(names, tuple);
        self.encode_value(Tuple::new(&self.scratch).get(0), buffer)
    }
}
