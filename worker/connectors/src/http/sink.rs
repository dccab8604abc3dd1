//! The `http` sink. A staged row is a lane, the `batchSize`, and a body.
//!
//! The requests of a *lane* are sent in order, and lanes run concurrently. The rows alone determine a
//! batch's requests, so a later run repeats them with the same idempotency keys, whatever its settings.

use std::collections::BTreeMap;
use std::io::Write;
use std::time::Duration;

use anyhow::{Result, anyhow};
use backon::{BackoffBuilder, ExponentialBuilder};
use bytes::Bytes;
use gale_operators::create_per_input;
use gale_spi::{
    BadTuple, Bisector, Input, Instance, Instant, Operator, Output, PendingBatch, PendingBatchId,
    RejectedRow, SinkCommitter, TaskContext, WorkerHealth, async_trait,
};
use gale_topology::graph::Stream;
use gale_topology::spec::HttpSink;
use gale_tuple::json::Object;
use gale_tuple::{KeyFields, Tuple, Value};
use parking_lot::Mutex;
use reqwest::StatusCode;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed, xxh3_128};

use super::endpoint::{Endpoint, Outcome};
use crate::connector::Connector;
use crate::values::NamedExpression;

const DEFAULT_CONCURRENCY: u32 = 8;
const MIN_BACKOFF: Duration = Duration::from_millis(100);
/// The delay between attempts grows to this, plus a jitter of up to as much again.
const MAX_BACKOFF: Duration = Duration::from_secs(5);

pub(crate) struct SinkConnector<'a> {
    pub settings: &'a HttpSink,
}

impl Connector for SinkConnector<'_> {
    fn create_task(&self, context: TaskContext<'_>) -> Result<Instance> {
        let committer = RequestCommitter {
            endpoint: Endpoint::new(self.settings)?,
            component_name: context.component().name.clone(),
            token: context.run.token,
            start_time: Instant::now(),
            health: context.health.clone(),
            resume_time: Mutex::new(Instant::now()),
        };
        let stager = create_per_input(context, |input| BodyStager::new(self.settings, input))?;
        Ok(Instance::Sink(stager, Box::new(committer)))
    }

    fn validate_settings(&self) -> Result<()> {
        Endpoint::new(self.settings).map(drop)
    }
}

struct BodyStager {
    body: Option<NamedExpression>,
    key: Option<KeyFields>,
    batch_size: u64,
    concurrency: u64,
    /// The number of tuples without a key so far. They fill the requests of one lane after another.
    tuple_count: u64,
}

impl BodyStager {
    fn new(settings: &HttpSink, input: &Stream) -> Result<Self> {
        let key =
            settings.key.as_ref().or(input.changelog.as_ref().map(|changelog| &changelog.key));
        Ok(BodyStager {
            body: NamedExpression::compile_optional("body", &settings.body, input)?,
            key: key.map(|key| KeyFields::new(input.find_slots(key))),
            batch_size: settings.batch_size.unwrap_or(1).into(),
            concurrency: settings.concurrency.unwrap_or(DEFAULT_CONCURRENCY).into(),
            tuple_count: 0,
        })
    }
}

impl Operator for BodyStager {
    fn execute(
        &mut self,
        input: Input<'_>,
        tuple: Tuple<'_>,
        out: &mut Output,
    ) -> Result<(), BadTuple> {
        let value = self.body.as_mut().map(|body| body.eval(tuple)).transpose()?;
        let lane = match &mut self.key {
            // The seed makes the lane independent of the key's task.
            Some(key) => xxh3_64_with_seed(key.key(tuple), 1),
            None => self.tuple_count / self.batch_size,
        };
        self.tuple_count += 1;
        out.rows().row(|row| {
            row.value(Value::Uint(lane % self.concurrency));
            row.value(Value::Uint(self.batch_size));
            row.bytes(|body| match value {
                None => Object { names: input.fields, tuple }.write_to(body),
                Some(value) => match value.as_bytes().filter(|_| self.batch_size == 1) {
                    Some(bytes) => body.extend_from_slice(bytes),
                    // Writing to a vector does not fail.
                    None => drop(write!(body, "{value}")),
                },
            });
        });
        Ok(())
    }
}

struct StagedRow<'a> {
    /// The index of the row in its batch.
    index: usize,
    batch_size: usize,
    body: &'a [u8],
    encoded: &'a [u8],
}

fn format_body(rows: &[StagedRow<'_>]) -> Bytes {
    let bodies: Vec<_> = rows.iter().map(|row| row.body).collect();
    let joined = bodies.join(&b',');
    if rows[0].batch_size == 1 { joined.into() } else { [b"[", &joined[..], b"]"].concat().into() }
}

struct RequestCommitter {
    endpoint: Endpoint,
    component_name: String,
    token: u64,
    start_time: Instant,
    health: WorkerHealth,
    /// No lane sends a request before this time, which follows from the latest `Retry-After`.
    resume_time: Mutex<Instant>,
}

impl RequestCommitter {
    async fn send_lane(&self, id: PendingBatchId, rows: &[StagedRow<'_>]) -> Vec<RejectedRow> {
        let mut rejected = Vec::new();
        // A replayed dead letter may have been staged with another `batchSize`.
        let groups = rows.chunk_by(|a, b| a.batch_size == b.batch_size);
        let requests: Vec<_> = groups.flat_map(|rows| rows.chunks(rows[0].batch_size)).collect();
        for rows in requests {
            let mut bisector = Bisector::new(rows.len());
            while let Some(range) = bisector.next_range() {
                let rows = &rows[range];
                match self.deliver_rows(id, rows).await {
                    Ok(()) => bisector.record_success(rows.len()),
                    Err(reason) => {
                        if bisector.record_failure(rows.len()) {
                            let display_text = String::from_utf8_lossy(rows[0].body).into();
                            let row = Some(rows[0].encoded.into());
                            rejected.push(RejectedRow { reason, display_text, row });
                            bisector.skip_items(1);
                        }
                    }
                }
            }
        }
        rejected
    }

    /// Sends `rows` as one request until the endpoint accepts it. The error is its reason to reject it.
    async fn deliver_rows(&self, id: PendingBatchId, rows: &[StagedRow<'_>]) -> Result<(), String> {
        let body = format_body(rows);
        let PendingBatchId { run, sequence, origin } = id;
        let (name, first_index, digest) = (&self.component_name, rows[0].index, xxh3_64(&body));
        let identity = format!("{name} {run} {origin} {sequence} {first_index} {digest}");
        let idempotency_key = format!("{:032x}", xxh3_128(identity.as_bytes()));

        let mut retry = self.health.retry(name);
        let backoff =
            ExponentialBuilder::new().with_min_delay(MIN_BACKOFF).with_max_delay(MAX_BACKOFF);
        let mut delays = backoff.with_jitter().without_max_times().build();
        // Until this time, a 409 may mean that an earlier attempt is still being processed.
        let mut conflict_deadline =
            (run != self.token).then(|| self.start_time + self.endpoint.timeout);
        loop {
            self.wait_until_resumed().await;
            let cause = match self.endpoint.send_request(&idempotency_key, body.clone()).await {
                Outcome::Accepted => return Ok(()),
                Outcome::Rejected(StatusCode::CONFLICT, reason)
                    if conflict_deadline.is_some_and(|deadline| Instant::now() < deadline) =>
                {
                    anyhow!(reason)
                }
                Outcome::Rejected(_, reason) => return Err(reason),
                Outcome::Failed { cause, retry_after } => {
                    conflict_deadline = Some(Instant::now() + self.endpoint.timeout);
                    let mut resume_time = self.resume_time.lock();
                    *resume_time =
                        (Instant::now() + retry_after.unwrap_or_default()).max(*resume_time);
                    cause
                }
            };
            let next_attempt = Instant::now() + delays.next().unwrap_or(MAX_BACKOFF);
            retry.check::<()>(Err(cause)).await;
            gale_spi::sleep_until(Some(next_attempt)).await;
        }
    }

    async fn wait_until_resumed(&self) {
        loop {
            let resume_time = *self.resume_time.lock();
            if resume_time <= Instant::now() {
                return;
            }
            tokio::time::sleep_until(resume_time).await;
        }
    }
}

#[async_trait]
impl SinkCommitter for RequestCommitter {
    /// Each request is retried by itself, so that an outage does not repeat the accepted ones.
    async fn commit(
        &mut self,
        batch: &PendingBatch,
        _: &[PendingBatchId],
    ) -> Result<Vec<RejectedRow>> {
        let mut lanes: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (index, row) in batch.rows.iter().enumerate() {
            lanes.entry(row.get(0).as_whole()).or_default().push(StagedRow {
                index,
                batch_size: row.get(1).as_whole().unwrap_or(1).max(1) as usize,
                body: row.get(2).as_bytes().unwrap_or_default(),
                encoded: row.encoded(),
            });
        }
        let sends: Vec<_> = lanes.values().map(|rows| self.send_lane(batch.id, rows)).collect();
        Ok(futures::future::join_all(sends).await.concat())
    }
}
