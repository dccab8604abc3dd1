//! The `redis` spout, on a stream. Its position is after the last entry that it has emitted.

use std::collections::VecDeque;

use anyhow::Result;
use gale_formats::Decoder;
use gale_spi::{
    DataLoss, DataLossPolicy, Flow, Lag, Output, Snapshot, SourceOperator, TaskContext,
    WorkerHealth, async_trait,
};
use gale_topology::spec::{Decode, RedisSpout};
use gale_tuple::{Tuple, Value, Writer};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use super::Server;
use super::stream_position::{InspectReply, StreamInfo, StreamPosition, format_id, parse_id};

/// The target size of one fetch. The entry count for it is estimated from the previous fetch.
const FETCH_BYTES: usize = 256 << 10;
const MAX_FETCH_ENTRIES: usize = 2000;

/// An id, and alternating field names and values.
type Entry = (String, Vec<Vec<u8>>);

pub(super) struct StreamSpout {
    stream: String,
    field: Option<String>,
    decoder: Decoder,
    fetched: mpsc::Receiver<Result<FetchedEntries, DataLoss>>,
    entries: VecDeque<Entry>,
    position: StreamPosition,
    loss: Option<DataLoss>,
    newest: watch::Receiver<Option<Vec<Entry>>>,
    _fetcher: JoinSet<()>,
}

/// A position that has just been verified, and the entries after it.
type FetchedEntries = (StreamPosition, Vec<Entry>);

impl StreamSpout {
    pub fn new(context: TaskContext<'_>, settings: &RedisSpout, decode: &Decode) -> Result<Self> {
        let reader = StreamReader::new(settings, context.items().next())?;
        let stream = reader.stream.clone();
        let position = reader.position;
        let server = reader.server.clone();
        let (sender, fetched) = mpsc::channel(1);
        let health = context.health.clone();
        let component_name = context.component().name.clone();
        let fetcher = JoinSet::from_iter([reader.fetch(
            sender,
            context.get_data_loss_policy(),
            health,
            component_name,
        )]);
        let mut newest = redis::cmd("XREVRANGE");
        newest.arg((&stream, "+", "-", "COUNT", 1));
        let newest = server.spawn_poller(newest);
        let field = settings.field.clone();
        let decoder = Decoder::new(decode)?;
        Ok(StreamSpout {
            stream,
            field,
            decoder,
            fetched,
            entries: VecDeque::new(),
            position,
            loss: None,
            newest,
            _fetcher: fetcher,
        })
    }

    fn receive_entries(&mut self) {
        while self.entries.is_empty()
            && let Ok(fetched) = self.fetched.try_recv()
        {
            self.accept_fetched(fetched);
        }
    }

    fn accept_fetched(&mut self, fetched: Result<FetchedEntries, DataLoss>) {
        match fetched {
            Ok((position, entries)) => (self.position, self.entries) = (position, entries.into()),
            Err(loss) => self.loss = Some(loss),
        }
    }

    fn emit_entry(&mut self, (id, fields): Entry, out: &mut Output) {
        let location = || format!("stream {}, entry {id}", self.stream);
        let write_entry = |out: &mut Writer<'_>| {
            out.map(|map| fields.iter().for_each(|item| map.value(Value::text_or_bytes(item))))
        };
        match &self.field {
            None => {
                let mut object = Vec::new();
                write_entry(&mut Writer::new(&mut object));
                self.decoder.emit(Tuple::new(&object).get(0).to_string().as_bytes(), out, location);
            }
            Some(field) => {
                match fields.as_chunks().0.iter().find(|[name, _]| name == field.as_bytes()) {
                    Some([_, record]) => self.decoder.emit(record, out, location),
                    None => out.reject(
                        &format!("{}: the entry has no field `{field}`", location()),
                        write_entry,
                    ),
                }
            }
        }
        self.position.advance(parse_id(&id));
    }
}

/// Fails with [`DataLoss`] if the stream does not continue from the position in `items`.
pub(super) async fn verify_stream(settings: &RedisSpout, items: &[Tuple<'_>]) -> Result<()> {
    StreamReader::new(settings, items.first().copied())?.read_entries(1).await.map(drop)
}

struct StreamReader {
    server: Server,
    stream: String,
    position: StreamPosition,
}

impl StreamReader {
    fn new(settings: &RedisSpout, item: Option<Tuple<'_>>) -> Result<Self> {
        let stream = crate::expand_setting(settings.stream.as_deref().unwrap_or_default())?;
        Ok(StreamReader {
            server: Server::for_key(&settings.url, &stream)?,
            stream,
            position: item.map(StreamPosition::restore).unwrap_or_default(),
        })
    }

    /// Verifies the position and reads up to `count` entries after it, in one transaction. After a
    /// [`DataLoss`], the position is one to continue from.
    async fn read_entries(&mut self, count: usize) -> Result<Vec<Entry>> {
        let mut commands = redis::pipe();
        let last = format_id(self.position.last);
        commands.atomic().cmd("EVAL").arg((
            include_str!("inspect_stream.lua"),
            1,
            &self.stream,
            &last,
        ));
        commands.cmd("XRANGE").arg((&self.stream, format!("({last}"), "+", "COUNT", count));
        let (reply, entries): (Option<InspectReply>, _) = self
            .server
            .call(|mut connection| async move { commands.query_async(&mut connection).await })
            .await?;
        match self.position.verify(reply.map(StreamInfo::from).as_ref()) {
            Some(cause) => {
                Err(DataLoss(format!("the stream `{}` in {}: {cause}", self.stream, self.server))
                    .into())
            }
            None => Ok(entries),
        }
    }

    /// Waits up to 3 seconds for an entry after the position.
    async fn wait_for_entry(&mut self) -> Result<()> {
        let mut command = redis::cmd("XREAD");
        command.arg((
            "COUNT",
            1,
            "BLOCK",
            3000,
            "STREAMS",
            &self.stream,
            format_id(self.position.last),
        ));
        self.server
            .call(|mut connection| async move { command.exec_async(&mut connection).await })
            .await
    }

    async fn fetch(
        mut self,
        sender: mpsc::Sender<Result<FetchedEntries, DataLoss>>,
        policy: DataLossPolicy,
        health: WorkerHealth,
        component_name: String,
    ) {
        let mut count = 1;
        let mut is_caught_up = false;
        loop {
            let mut retry = health.retry(&component_name);
            let entries = loop {
                let attempt = async {
                    if std::mem::take(&mut is_caught_up) {
                        self.wait_for_entry().await?;
                    }
                    self.read_entries(count).await
                };
                match retry.check_transient(attempt.await).await {
                    Ok(Some(entries)) => break entries,
                    Ok(None) => {}
                    Err(loss) => {
                        if let Err(loss) = policy.handle_loss(loss) {
                            return drop(sender.send(Err(loss)).await);
                        }
                    }
                }
            };
            drop(retry);
            is_caught_up = entries.is_empty();
            if !is_caught_up {
                let bytes: usize =
                    entries.iter().flat_map(|(_, fields)| fields).map(Vec::len).sum();
                count = (entries.len() * FETCH_BYTES / bytes.max(1))
                    .clamp(1, MAX_FETCH_ENTRIES.min(4 * count));
            }
            let start = self.position;
            for (id, _) in &entries {
                self.position.advance(parse_id(id));
            }
            let _ = sender.send(Ok((start, entries))).await;
        }
    }
}

#[async_trait]
impl SourceOperator for StreamSpout {
    fn next(&mut self, out: &mut Output, budget: usize) -> Result<Flow> {
        self.receive_entries();
        if let Some(loss) = self.loss.take() {
            return Err(loss.into());
        }
        while out.size() < budget
            && let Some(entry) = self.entries.pop_front()
        {
            self.emit_entry(entry, out);
        }
        Ok(if self.entries.is_empty() { Flow::CaughtUp } else { Flow::More })
    }

    async fn ready(&mut self) {
        if self.entries.is_empty()
            && self.loss.is_none()
            && let Some(fetched) = self.fetched.recv().await
        {
            self.accept_fetched(fetched);
        }
    }

    /// Redis does not count the entries after an id, but an id starts with its time in milliseconds.
    fn get_lag(&mut self) -> Option<Lag> {
        self.receive_entries();
        let parse_millis = |(id, _): &Entry| id.split_once('-')?.0.parse::<u64>().ok();
        let span = self
            .newest
            .borrow()
            .as_ref()?
            .first()
            .and_then(parse_millis)
            .zip(self.entries.front().and_then(parse_millis));
        Some(Lag::Seconds(
            span.map_or(0, |(newest, next)| newest.saturating_sub(next)) as f64 / 1e3,
        ))
    }

    fn save(&mut self, _: u64, snapshot: &mut Snapshot) {
        snapshot.item(|item| self.position.save(item));
    }
}
