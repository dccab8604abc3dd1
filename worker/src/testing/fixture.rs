//! The spout that replaces a real one in a test. It emits the test's records, and follows the test's clock.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use gale_formats::Decoder;
use gale_spi::{
    Flow, Instance, Output, Snapshot, SourceOperator, TaskContext, WatermarkStatus, async_trait,
};
use gale_topology::graph::{Component, DELETED_FIELD, Stream};
use gale_topology::spec::{Decode, Format, Kind};
use gale_tuple::json::ObjectReader;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{Notify, watch};

/// The channel from a test to one fixture spout.
#[derive(Default)]
pub(super) struct Feed {
    pending: Mutex<PendingInput>,
    changed: Notify,
    /// The number of the last request whose effects a committed checkpoint includes.
    pub committed: watch::Sender<u64>,
}

#[derive(Default)]
pub(super) struct PendingInput {
    pub records: VecDeque<Value>,
    /// The test's clock, in microseconds since the Unix epoch.
    pub time: Option<i64>,
    pub has_ended: bool,
    request_number: u64,
}

impl Feed {
    /// Changes the pending input, and returns the number of this request.
    pub fn send_request(&self, update: impl FnOnce(&mut PendingInput)) -> u64 {
        let mut pending = self.pending.lock();
        update(&mut pending);
        pending.request_number += 1;
        self.changed.notify_one();
        pending.request_number
    }
}

/// The spout must have one task.
pub(super) fn create_fixture_spout(context: TaskContext<'_>, feed: Arc<Feed>) -> Result<Instance> {
    let component = context.component();
    let records = RecordSource::new(context, feed.clone())?;
    let Instance::Spout(inner) =
        gale_operators::with_timestamps(context, |_| Ok(Instance::Spout(Box::new(records))))?
    else {
        anyhow::bail!("`{}` is not a spout", component.name);
    };
    Ok(Instance::Spout(Box::new(ClockedSource {
        inner,
        feed,
        has_event_time: component.event_time.is_some(),
        time: None,
        emitted_request: 0,
        saved_request: 0,
        saved_epoch: 0,
    })))
}

/// The key by which a tuple names its stream, if that is not the spout's first.
const STREAM_KEY: &str = "_stream";

/// The way in which the records of a test become tuples.
enum RecordDecoder {
    /// The spout's own decoder, and the number of fields that it adds from its server's metadata.
    Records(Box<Decoder>, usize),
    /// The spout decodes no records, so each object has the fields of one of these streams.
    Tuples(Vec<Stream>),
}

impl RecordDecoder {
    fn new(spout: &Component) -> Result<Self> {
        let (decode, metadata_count) = match &spout.kind {
            Kind::Generate(settings, _) if settings.records.is_none() => (None, 0),
            Kind::PostgresSpout(..) => (None, 0),
            Kind::KafkaSpout(settings, decode) => (Some(decode), settings.metadata.len()),
            kind => (kind.decode(), 0),
        };
        let Some(decode) = decode else { return Ok(RecordDecoder::Tuples(spout.streams.clone())) };
        // The records of a test are text, whatever the format and the encoding of the real ones.
        let format = match decode.format {
            Format::Avro | Format::Protobuf | Format::Parquet => Format::Json,
            format => format,
        };
        let decode = Decode {
            format,
            encoding: None,
            schema: None,
            message: None,
            registry: None,
            ..decode.clone()
        };
        Ok(RecordDecoder::Records(Box::new(Decoder::new(&decode)?), metadata_count))
    }

    fn emit_record(&mut self, record: &Value, number: usize, out: &mut Output) -> Result<()> {
        let text = record.as_str().map_or_else(|| record.to_string(), String::from);
        match self {
            RecordDecoder::Records(decoder, metadata_count) => decoder.emit_with_metadata(
                text.as_bytes(),
                out,
                || format!("record {number}"),
                |row| (0..*metadata_count).for_each(|_| row.value(gale_tuple::Value::Null)),
            ),
            RecordDecoder::Tuples(streams) => {
                let name = record[STREAM_KEY].as_str().unwrap_or(&streams[0].name);
                let index =
                    (streams.iter().position(|stream| stream.name == name)).with_context(|| {
                        format!("record {number}: the spout has no stream `{name}`")
                    })?;
                let stream = &streams[index];
                let mut reader = ObjectReader::new(&stream.fields, &stream.fields);
                let result = out.stream(index).try_row(|row| {
                    reader.read(text.as_bytes(), row).map(|()| {
                        if stream.has_deletes() && record[DELETED_FIELD] == true {
                            row.value(true);
                        }
                    })
                });
                result.with_context(|| format!("record {number}"))?;
            }
        }
        Ok(())
    }
}

struct RecordSource {
    feed: Arc<Feed>,
    decoder: RecordDecoder,
    /// Whether the real spout's input is finite, which selects the default `lag`.
    is_finite: bool,
    /// Whether a tuple's time is the time at which it is read.
    uses_clock: bool,
    record_count: usize,
}

impl RecordSource {
    fn new(context: TaskContext<'_>, feed: Arc<Feed>) -> Result<Self> {
        let component = context.component();
        let is_finite = match &component.kind {
            Kind::Generate(settings, _) => settings.count.is_some(),
            Kind::FileSpout(settings, _) => !settings.follow,
            _ => false,
        };
        let uses_time = context.plan.graph.get_watermark_step(context.component_index).is_some();
        Ok(RecordSource {
            feed,
            decoder: RecordDecoder::new(component)?,
            is_finite,
            uses_clock: uses_time && component.event_time.is_none(),
            record_count: 0,
        })
    }
}

#[async_trait]
impl SourceOperator for RecordSource {
    /// Emits one record at a time, so that the watermark moves after each.
    fn next(&mut self, out: &mut Output, _: usize) -> Result<Flow> {
        let mut pending = self.feed.pending.lock();
        let Some(record) = pending.records.pop_front() else {
            return Ok(if pending.has_ended { Flow::Ended } else { Flow::CaughtUp });
        };
        if self.uses_clock {
            out.set_time(Some(pending.time.unwrap_or(0)));
        }
        self.record_count += 1;
        self.decoder.emit_record(&record, self.record_count, out).map(|()| Flow::More)
    }

    fn save(&mut self, _: u64, _: &mut Snapshot) {}

    fn get_progress(&self) -> Option<(u64, u64)> {
        self.is_finite.then_some((0, 1))
    }
}

/// Replaces the system clock by the test's, and confirms each request with a checkpoint.
struct ClockedSource {
    inner: Box<dyn SourceOperator>,
    feed: Arc<Feed>,
    has_event_time: bool,
    time: Option<i64>,
    /// The number of the last request whose records have all been emitted.
    emitted_request: u64,
    saved_request: u64,
    /// The first checkpoint that includes `saved_request`.
    saved_epoch: u64,
}

#[async_trait]
impl SourceOperator for ClockedSource {
    fn next(&mut self, out: &mut Output, budget: usize) -> Result<Flow> {
        {
            let pending = self.feed.pending.lock();
            if pending.records.is_empty() {
                (self.time, self.emitted_request) = (pending.time, pending.request_number);
            }
        }
        self.inner.next(out, budget)
    }

    async fn ready(&mut self) {
        self.feed.changed.notified().await;
    }

    fn get_watermark_status(&self) -> WatermarkStatus {
        let own = self.has_event_time.then(|| self.inner.get_watermark_status().watermark);
        WatermarkStatus::at(own.max(self.time).unwrap_or(i64::MIN))
    }

    fn needs_checkpoint(&self) -> bool {
        self.emitted_request > self.saved_request
    }

    fn save(&mut self, epoch: u64, _: &mut Snapshot) {
        if self.needs_checkpoint() {
            (self.saved_request, self.saved_epoch) = (self.emitted_request, epoch);
        }
    }

    fn notify_committed(&mut self, epoch: u64) {
        if epoch >= self.saved_epoch {
            self.feed.committed.send_replace(self.saved_request);
        }
    }
}
