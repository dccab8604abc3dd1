//! The `lookup` bolt, for any [`LookupSource`].
//!
//! One request is in flight at a time, and tuples are buffered for the next. So requests grow with the
//! load, and tuples keep their order.

mod cache;
mod fixture;
mod resolver;

use std::task::{self, Poll, ready};

use anyhow::{Context as _, Result};
use gale_operators::DeleteEmitter;
use gale_spi::{
    Backlog, BadTuple, Input, Instance, Instant, Operator, Output, RequestSizeLimit, Snapshot,
    TaskContext, async_trait,
};
use gale_topology::graph::Stream;
use gale_topology::spec::{Lookup, OnMissing};
use gale_tuple::{Batch, BatchBuilder, Entry, Tuple, Value};
use tokio::task::JoinSet;

use self::cache::LookupCache;
pub use self::fixture::create_fixture_lookup;
use self::resolver::{KeyResolver, ResolvedBatch};
use crate::values::NamedExpression;

/// The limit for buffered input, at which the bolt applies backpressure, and for one call's output.
const MAX_BUFFERED_BYTES: usize = 256 << 10;

/// One encoded value, which is null if the key was not found; or the reason that the key is invalid.
pub(crate) type LookupResult = Result<Vec<u8>, String>;

/// The external system that a `lookup` queries.
#[async_trait]
pub(crate) trait LookupSource: Send {
    /// Returns one result for each key. After an error, the call is retried without limit.
    async fn fetch_values(&mut self, keys: &[Tuple<'_>]) -> Result<Vec<LookupResult>>;
}

/// Creates one task that queries `source`. `compile_key` returns an expression for each part of the key.
pub(crate) fn create_bolt(
    context: TaskContext<'_>,
    settings: &Lookup,
    source: impl LookupSource + 'static,
    compile_key: impl FnOnce(&Stream) -> Result<Vec<NamedExpression>>,
) -> Result<Instance> {
    // All inputs have the same fields, since they produce the same output.
    let input = context.inputs().next().context("the `lookup` bolt has no input")?;
    let resolver = KeyResolver {
        source: Box::new(source),
        cache: settings.cache.as_ref().map(LookupCache::new),
        health: context.health.clone(),
        component_name: context.component().name.clone(),
    };
    Ok(Instance::Bolt(Box::new(LookupBolt {
        key: compile_key(input)?,
        fields: input.fields.clone(),
        missing: settings.missing,
        deletes: DeleteEmitter::new(context)?,
        buffered: BatchBuilder::default(),
        idle_resolver: None,
        // The empty request reports a connection error before there is any input.
        request: JoinSet::from_iter([resolver.resolve_batch(Batch::default())]),
        resolved: ResolvedBatch::default(),
        request_limit: RequestSizeLimit::new(1, 1..=MAX_BUFFERED_BYTES),
        request_start: None,
    })))
}

struct LookupBolt {
    key: Vec<NamedExpression>,
    fields: Vec<String>,
    missing: OnMissing,
    deletes: Option<DeleteEmitter>,
    /// The rows of the next request. Each is a key as a list, then the fields of its tuple. The key is
    /// null for a tuple that only keeps its position in the order, to delete its row.
    buffered: BatchBuilder,
    /// The resolver, unless `request` owns it.
    idle_resolver: Option<KeyResolver>,
    request: JoinSet<(KeyResolver, ResolvedBatch)>,
    /// Rows that are not emitted yet. They are emitted in parts, since thousands may share a large value.
    resolved: ResolvedBatch,
    /// The size of `buffered` at which the bolt applies backpressure.
    request_limit: RequestSizeLimit,
    /// The start time and the size of `request`, unless that is the connection check.
    request_start: Option<(Instant, usize)>,
}

fn split_key_and_tuple(row: Tuple<'_>) -> (Option<Tuple<'_>>, Tuple<'_>) {
    let mut values = row.values();
    let key = if let Some(Value::List(key)) = values.next() { Some(key.as_tuple()) } else { None };
    (key, Tuple::new(values.remaining_bytes()))
}

impl LookupBolt {
    fn buffer_without_key(&mut self, tuple: Tuple<'_>) {
        self.buffered.row(|row| {
            row.value(Value::Null);
            row.encoded(tuple.encoded());
        });
    }

    fn emit_result(&self, tuple: Tuple<'_>, result: Option<&LookupResult>, out: &mut Output) {
        let input = Input { index: 0, task: 0, fields: &self.fields };
        let value = match result {
            Some(Err(reason)) => return out.reject_input(reason, input, tuple),
            Some(Ok(encoded)) => Tuple::new(encoded).get(0),
            None => Value::Null,
        };
        match (value.is_null(), self.missing) {
            (true, OnMissing::Drop) => {}
            (true, OnMissing::Error) => {
                out.reject_input("the lookup found no value for the tuple's key", input, tuple)
            }
            (true, OnMissing::Keep) | (false, _) => out.rows().row(|row| {
                row.encoded(tuple.encoded());
                row.value(value);
            }),
        }
    }
}

impl Operator for LookupBolt {
    fn execute(&mut self, _: Input<'_>, tuple: Tuple<'_>, _: &mut Output) -> Result<(), BadTuple> {
        self.buffered.time = tuple.time();
        if self.deletes.as_ref().is_some_and(|deletes| deletes.is_delete(tuple)) {
            self.buffer_without_key(tuple);
            return Ok(());
        }
        self.buffered.try_row(|row| {
            row.list(|key| {
                self.key
                    .iter_mut()
                    .try_for_each(|part| part.eval(tuple).map(|value| key.value(value)))
            })?;
            row.encoded(tuple.encoded());
            Ok(())
        })
    }

    fn reject(&mut self, reason: &str, input: Input<'_>, tuple: Tuple<'_>, out: &mut Output) {
        out.report_failure(reason, input, tuple);
        if self.deletes.is_some() {
            self.buffer_without_key(tuple);
        }
    }

    fn process_watermark(&mut self, time: i64, _: &mut Output) {
        self.deletes.iter_mut().for_each(|deletes| deletes.process_watermark(time));
    }

    fn save(&mut self, snapshot: &mut Snapshot) {
        self.deletes.iter_mut().for_each(|deletes| deletes.save(snapshot));
    }

    fn restore(&mut self, entry: Entry<'_>) -> Result<()> {
        self.deletes.as_mut().context("the bolt keeps no keyed state")?.restore(entry)
    }

    fn get_backlog(&self) -> Backlog {
        match self.buffered.size() {
            0 if self.idle_resolver.is_some() && self.resolved.rows.is_empty() => Backlog::None,
            size if size < self.request_limit.get() => Backlog::Some,
            _ => Backlog::Full,
        }
    }

    /// A request is nearly always in flight, so only its size shows the load.
    fn get_utilization(&self) -> f64 {
        self.request_start
            .map_or(0.0, |(_, size)| (size as f64 / self.request_limit.get() as f64).min(1.0))
    }

    fn poll_work(&mut self, waker: &mut task::Context<'_>, out: &mut Output) -> Poll<Result<()>> {
        if let Some(resolver) = self.idle_resolver.take_if(|_| !self.buffered.is_empty()) {
            self.request_start = Some((Instant::now(), self.buffered.size()));
            self.request.spawn(resolver.resolve_batch(self.buffered.take()));
        }
        if self.resolved.rows.is_empty() {
            let Some(joined) = ready!(self.request.poll_join_next(waker)) else {
                return Poll::Pending;
            };
            let (resolver, resolved) = joined?;
            if let Some((start_time, size)) = self.request_start.take() {
                self.request_limit.record_request(size, resolved.rows.len(), start_time.elapsed());
            }
            self.idle_resolver = Some(resolver);
            self.resolved = resolved;
        }
        while out.size() < MAX_BUFFERED_BYTES
            && let Some(row) = self.resolved.rows.split_front(0).iter().next()
        {
            let (key, tuple) = split_key_and_tuple(row);
            out.set_time(row.time());
            let initial_count = out.rows().len();
            if let Some(key) = key {
                self.emit_result(tuple, self.resolved.results.get(key.encoded()), out);
            }
            if let Some(deletes) = &mut self.deletes {
                deletes.emit_deletes(tuple, row.time(), out.rows().len() - initial_count, out);
            }
        }
        Poll::Ready(Ok(()))
    }
}
