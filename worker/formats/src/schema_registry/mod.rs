//! Writers' schemas from a registry. A record starts with a zero byte and its schema's id in four bytes.
//!
//! Decoding is synchronous. So a component first waits for a [`SchemaLoader`] to put the record's schema
//! in a cache that the process shares, from which its decoder takes it.

mod client;
mod gate;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use anyhow::Result;
pub(crate) use client::{RegisteredSchema, RegistryClient};
use gale_spi::{BadTuple, TaskContext, WorkerHealth};
use gale_topology::spec::Decode;
pub use gate::SchemaGate;
use parking_lot::Mutex;
use tokio::task::JoinSet;

use crate::schema_text::SchemaText;

/// A loader requests an unknown id again after this long, since a schema may be imported later.
const FAILURE_TTL: Duration = Duration::from_secs(5);
/// A decoder keeps readers for this many prefixes, and then starts again.
const MAX_READER_COUNT: usize = 1000;
const ID_PREFIX_LENGTH: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum SchemaKind {
    Avro,
    Protobuf,
}

impl SchemaKind {
    fn get_type_name(self) -> &'static str {
        match self {
            SchemaKind::Avro => "AVRO",
            SchemaKind::Protobuf => "PROTOBUF",
        }
    }
}

#[inline]
fn read_schema_id(record: &[u8]) -> Option<u32> {
    let [0, id @ ..] = *record.first_chunk::<ID_PREFIX_LENGTH>()? else { return None };
    Some(u32::from_be_bytes(id))
}

pub(crate) fn write_schema_id(id: u32, buffer: &mut Vec<u8>) {
    buffer.push(0);
    buffer.extend(id.to_be_bytes());
}

/// Splits `record` after its schema id.
#[inline(always)]
pub(crate) fn split_schema_id(record: &[u8]) -> Result<(&[u8], &[u8]), BadTuple> {
    match read_schema_id(record) {
        Some(_) => Ok(record.split_at(ID_PREFIX_LENGTH)),
        None => {
            Err("the record does not start with a zero byte and a schema id, as `registry` needs"
                .into())
        }
    }
}

#[derive(Default)]
struct Responses {
    schemas: HashMap<u32, Arc<RegisteredSchema>>,
    /// The time at which the registry last said that it lacks each of these ids.
    unknown_ids: HashMap<u32, Instant>,
}

struct SchemaCache {
    client: RegistryClient,
    responses: Mutex<Responses>,
}

impl SchemaCache {
    /// Returns the cache that all of this process's tasks share for the registry at `url`.
    fn open(url: &str) -> Result<Arc<Self>> {
        static CACHES: Mutex<Vec<Weak<SchemaCache>>> = Mutex::new(Vec::new());
        let client = RegistryClient::new(url)?;
        let mut caches = CACHES.lock();
        caches.retain(|cache| cache.strong_count() > 0);
        let existing = caches.iter().filter_map(Weak::upgrade).find(|cache| cache.client == client);
        Ok(existing.unwrap_or_else(|| {
            let cache = Arc::new(SchemaCache { client, responses: Mutex::default() });
            caches.push(Arc::downgrade(&cache));
            cache
        }))
    }

    fn get_schema(&self, id: u32) -> Option<Arc<RegisteredSchema>> {
        self.responses.lock().schemas.get(&id).cloned()
    }

    fn is_unknown(&self, id: u32, max_age: Duration) -> bool {
        self.responses.lock().unknown_ids.get(&id).is_some_and(|time| time.elapsed() < max_age)
    }

    async fn fetch_schema(&self, id: u32) -> Result<()> {
        let schema = self.client.fetch_by_id(id).await?;
        let mut responses = self.responses.lock();
        responses.unknown_ids.retain(|_, time| time.elapsed() < 2 * FAILURE_TTL);
        match schema {
            Some(schema) => _ = responses.schemas.insert(id, Arc::new(schema)),
            None => _ = responses.unknown_ids.insert(id, Instant::now()),
        }
        Ok(())
    }
}

/// Fetches the schemas of one task's records. It retries during an outage, which shows in the status.
pub struct SchemaLoader {
    cache: Arc<SchemaCache>,
    /// The ids that are known to be in `cache`.
    loaded_ids: HashSet<u32>,
    last_id: Option<u32>,
    request: JoinSet<()>,
    health: WorkerHealth,
    component_name: String,
}

impl SchemaLoader {
    /// Returns `None` if `settings` have no `registry`.
    pub fn new(context: TaskContext<'_>, settings: &Decode) -> Result<Option<Self>> {
        let Some(url) = &settings.registry else { return Ok(None) };
        Ok(Some(SchemaLoader {
            cache: SchemaCache::open(url)?,
            loaded_ids: HashSet::new(),
            last_id: None,
            request: JoinSet::new(),
            health: context.health.clone(),
            component_name: context.component().name.clone(),
        }))
    }

    /// Is ready when a [`crate::Decoder`] can decode or reject `record` without the registry.
    #[inline]
    pub fn poll_schema(&mut self, record: &[u8], waker: &mut Context<'_>) -> Poll<()> {
        match read_schema_id(record) {
            Some(id) if self.last_id != Some(id) => self.poll_id(id, waker),
            _ => Poll::Ready(()),
        }
    }

    fn poll_id(&mut self, id: u32, waker: &mut Context<'_>) -> Poll<()> {
        while !self.loaded_ids.contains(&id) {
            if self.cache.get_schema(id).is_some() {
                self.loaded_ids.insert(id);
            } else if self.cache.is_unknown(id, FAILURE_TTL) {
                return Poll::Ready(());
            } else if ready!(self.request.poll_join_next(waker)).is_none() {
                let cache = self.cache.clone();
                let health = self.health.clone();
                let component_name = self.component_name.clone();
                self.request.spawn(async move {
                    let mut retry = health.retry(&component_name);
                    while retry.check(cache.fetch_schema(id).await).await.is_none() {}
                });
            }
        }
        self.last_id = Some(id);
        Poll::Ready(())
    }
}

/// A decoder's readers, by the prefix of a record that identifies its schema.
pub(crate) struct ReaderCache<R> {
    schemas: Arc<SchemaCache>,
    kind: SchemaKind,
    /// Each prefix with its reader, or with the reason why its schema is unusable.
    readers: Vec<(Vec<u8>, Result<R, String>)>,
    last_index: usize,
    /// The time and the error of the last blocking request that has failed.
    outage: Option<(Instant, String)>,
}

impl<R> ReaderCache<R> {
    /// Returns `None` if `settings` have no `registry`.
    pub fn open(settings: &Decode, kind: SchemaKind) -> Result<Option<Self>> {
        let schemas = settings.registry.as_deref().map(SchemaCache::open).transpose()?;
        Ok(schemas.map(|schemas| ReaderCache {
            schemas,
            kind,
            readers: Vec::new(),
            last_index: 0,
            outage: None,
        }))
    }

    /// Returns the reader for `prefix`, which starts with a schema id. `create` is called for a new one.
    #[inline(always)]
    pub fn get_reader(
        &mut self,
        prefix: &[u8],
        create: impl FnOnce(&SchemaText) -> Result<R>,
    ) -> Result<&mut R, BadTuple> {
        if self.readers.get(self.last_index).is_none_or(|(last, _)| last != prefix) {
            self.last_index = match self.readers.iter().position(|(other, _)| other == prefix) {
                Some(index) => index,
                None => self.add_reader(prefix, create)?,
            };
        }
        self.readers[self.last_index].1.as_mut().map_err(|reason| reason.clone().into())
    }

    #[cold]
    fn add_reader(
        &mut self,
        prefix: &[u8],
        create: impl FnOnce(&SchemaText) -> Result<R>,
    ) -> Result<usize, BadTuple> {
        let id = read_schema_id(prefix).unwrap_or_default();
        let reader = self.load_schema(id)?.get_source(self.kind).and_then(create);
        if self.readers.len() == MAX_READER_COUNT {
            self.readers.clear();
        }
        self.readers
            .push((prefix.into(), reader.map_err(|error| format!("schema {id}: {error:#}"))));
        Ok(self.readers.len() - 1)
    }

    /// Only the replay of a spout's dead letters has no loader, and makes a blocking request here. During
    /// an outage, its records stay dead letters.
    fn load_schema(&mut self, id: u32) -> Result<Arc<RegisteredSchema>, String> {
        if self.schemas.get_schema(id).is_none() && !self.schemas.is_unknown(id, 2 * FAILURE_TTL) {
            if let Some((_, error)) =
                self.outage.as_ref().filter(|(time, _)| time.elapsed() < FAILURE_TTL)
            {
                return Err(error.clone());
            }
            if let Err(error) = crate::http::run_blocking(self.schemas.fetch_schema(id)) {
                return Err(self.outage.insert((Instant::now(), format!("{error:#}"))).1.clone());
            }
        }
        self.schemas.get_schema(id).ok_or_else(|| format!("the schema registry has no schema {id}"))
    }
}
