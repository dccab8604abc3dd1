//! Distinguishes an outage of user code from bad tuples.
//!
//! A tuple that has failed is retained until there is evidence. If a later tuple succeeds, the failed
//! one is bad. If [`OUTAGE_THRESHOLD`](series::OUTAGE_THRESHOLD) tuples fail consecutively, the bolt has
//! an outage: its input is queued, and [`probing`] retries tuples with exponential backoff. After the
//! first success, all failed tuples are retried.
//!
//! Upstream of a keyed sink, no tuple may take effect after a later one. There, the oldest tuple is
//! retried alone, or in a *sweep* with all that follow it, and a success makes each earlier failure a
//! bad tuple.
//!
//! Retained tuples are part of the [`snapshot`]. So checkpoints can complete, and later input can show
//! that a long series of failures was only a series of bad tuples. The queued input is too, which
//! lets an overdue barrier overtake it.

mod delivery;
mod probing;
mod series;
mod snapshot;

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{self, Poll};
use std::time::Duration;

use anyhow::{Result, bail};
use bytes::Bytes;
use gale_spi::{
    Backlog, FailedTuple, Input, InputQueue, InputRows, Instance, Instant, Operator, Output,
    Snapshot, TaskContext, WorkerHealth,
};
use gale_tuple::{Batch, Tuple};
use tokio::time::Sleep;

use self::series::FailureSeries;
use crate::ids::{InputIndex, TaskIndex, impl_index};

/// Separates the restored items of an [`OutageGuard`] from those of its bolt, which is created in between.
pub(super) struct OutageGuardBuilder<'a> {
    context: TaskContext<'a>,
    retained_items: Vec<Bytes>,
    /// It is `None` unless the component is a user's bolt that processes single tuples.
    bolt_items: Option<Vec<Bytes>>,
    watermark: Option<i64>,
}

impl<'a> OutageGuardBuilder<'a> {
    pub fn new(context: TaskContext<'a>) -> Self {
        let kind = &context.component().kind;
        if !kind.retains_input() {
            return Self { context, retained_items: Vec::new(), bolt_items: None, watermark: None };
        }
        let (retained_items, mut bolt_items): (Vec<_>, Vec<_>) =
            context.saved_items.iter().cloned().partition(|item| snapshot::is_retained_tuple(item));
        let watermark = (kind.get_watermark_step())
            .map(|_| snapshot::restore_watermark(&retained_items, &mut bolt_items));
        Self { context, retained_items, bolt_items: Some(bolt_items), watermark }
    }

    pub fn get_bolt_items(&self) -> &[Bytes] {
        self.bolt_items.as_deref().unwrap_or(self.context.saved_items)
    }

    /// Wraps `instance` in a guard, if its component needs one.
    pub fn wrap_instance(&self, instance: Instance) -> Result<Instance> {
        let Self { context, watermark, ref retained_items, .. } = *self;
        let component = context.component();
        let inner = match instance {
            _ if self.bolt_items.is_none() => return Ok(instance),
            Instance::Bolt(inner) => inner,
            Instance::Spout(_) | Instance::Sink(..) => {
                bail!(
                    "`{}` is declared as a bolt, but its implementation is not a bolt",
                    component.name
                )
            }
        };
        let graph = &context.plan.graph;
        let inputs = component.inputs.iter().map(|edge| {
            let stream = graph.get_source_stream(edge);
            let name = format!("{}.{}", graph.components[edge.from].name, stream.name);
            InputSchema { name, fields: stream.fields.clone() }
        });
        let mut guard = OutageGuard {
            inner,
            inputs: inputs.collect(),
            is_enabled: component.kind.get_max_retries() > Some(0),
            preserves_order: component.is_ordered,
            component_name: component.name.clone(),
            task: TaskIndex(context.task),
            health: context.health.clone(),
            queued: InputQueue::default(),
            is_deferring: false,
            watermark,
            failed: VecDeque::new(),
            failed_size: 0,
            final_retries: Vec::new(),
            orphans: Vec::new(),
            series: None,
            is_final_retry: false,
            probed_index: None,
            timer: Box::pin(tokio::time::sleep(Duration::ZERO)),
        };
        for item in retained_items {
            guard.restore_tuple(context, Tuple::new(item));
        }
        Ok(Instance::Bolt(Box::new(guard)))
    }
}

struct InputSchema {
    /// The name `component.stream`, which identifies the input in a snapshot.
    name: String,
    fields: Vec<String>,
}
impl_index!(InputIndex => InputSchema);

fn convert_failure(failure: &FailedTuple) -> InputRows {
    InputRows { input: failure.input, sender: failure.sender, rows: failure.row.clone() }
}

struct OutageGuard {
    inner: Box<dyn Operator>,
    inputs: Vec<InputSchema>,
    is_enabled: bool,
    preserves_order: bool,
    component_name: String,
    task: TaskIndex,
    health: WorkerHealth,
    /// The input that `inner` has not received.
    queued: InputQueue,
    /// Until the next snapshot, `inner` receives no tuple.
    is_deferring: bool,
    /// The watermark of `inner`, if that has timers or a TTL.
    watermark: Option<i64>,
    /// The tuples of the current series, oldest first.
    failed: VecDeque<FailedTuple>,
    /// The total bytes in `failed`.
    failed_size: usize,
    /// The tuples that are retried a final time when `inner` has no backlog.
    final_retries: Vec<FailedTuple>,
    /// Restored tuples, as encoded objects, that match none of the current inputs.
    orphans: Vec<Vec<u8>>,
    series: Option<FailureSeries>,
    /// `inner` is processing `final_retries`. Until one succeeds, each that fails is a bad tuple.
    is_final_retry: bool,
    /// The former index in `failed` of the tuple that `inner` is retrying as a probe.
    probed_index: Option<usize>,
    /// Expires at the end of the backoff or of the evidence timeout.
    timer: Pin<Box<Sleep>>,
}

impl OutageGuard {
    fn is_in_outage(&self) -> bool {
        self.series.as_ref().is_some_and(FailureSeries::is_outage)
    }
}

impl Operator for OutageGuard {
    fn execute_batch(&mut self, input: Input<'_>, batch: &Batch, output: &mut Output) {
        let rows = InputRows { input: input.index, sender: input.task, rows: batch.clone() };
        let is_blocked = self.is_deferring || self.get_backlog() == Backlog::Full;
        if is_blocked || self.is_in_outage() || self.is_final_retry {
            self.queued.push_back(rows);
        } else {
            self.deliver_in_order(rows, output);
        }
    }

    fn get_backlog(&self) -> Backlog {
        if !self.queued.is_empty() || !self.final_retries.is_empty() || !self.orphans.is_empty() {
            return match (self.is_deferring && self.orphans.is_empty(), self.inner.get_backlog()) {
                (true, Backlog::None | Backlog::Checkpointed(_)) => Backlog::DEFERRED,
                (true, Backlog::Some | Backlog::Full) | (false, _) => Backlog::Full,
            };
        }
        let failed_tuples = self.failed.iter().flat_map(|failure| failure.row.iter());
        let event_times = failed_tuples.filter_map(|tuple| tuple.time());
        match self.inner.get_backlog() {
            Backlog::None if !self.failed.is_empty() => Backlog::Checkpointed(event_times.min()),
            Backlog::Checkpointed(time) => Backlog::Checkpointed(event_times.chain(time).min()),
            backlog @ (Backlog::None | Backlog::Some | Backlog::Full) => backlog,
        }
    }

    fn count_queued_tuples(&self) -> usize {
        self.queued.row_count() + self.inner.count_queued_tuples()
    }

    fn get_utilization(&self) -> f64 {
        self.inner.get_utilization()
    }

    fn defer_input(&mut self) -> InputQueue {
        self.is_deferring = true;
        // A probe is older than the failed tuples, so it must not be queued behind them.
        if self.probed_index.is_none() {
            for rows in self.inner.defer_input().iter().rev() {
                self.queued.push_front(rows.clone());
            }
        }
        InputQueue::default()
    }

    fn poll_work(
        &mut self,
        context: &mut task::Context<'_>,
        output: &mut Output,
    ) -> Poll<Result<()>> {
        let mut has_progressed = !self.orphans.is_empty();
        for object in self.orphans.drain(..) {
            let reason = "the tuple failed under an earlier spec, and matches none of the bolt's \
                          current inputs";
            output.reject(reason, |tuple| tuple.encoded(&object));
        }
        has_progressed |= self
            .call_observed(output, |guard, output| guard.inner.poll_work(context, output))?
            .is_ready();
        has_progressed |= !self.is_deferring && self.deliver_next(context, output);
        if has_progressed { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    fn flush(&mut self, output: &mut Output) -> Option<Instant> {
        self.call_unobserved(output, |inner, output| inner.flush(output))
    }

    fn process_watermark(&mut self, time: i64, output: &mut Output) {
        self.watermark = self.watermark.map(|watermark| watermark.max(time));
        self.call_unobserved(output, |inner, output| inner.process_watermark(time, output));
    }

    fn get_next_due(&self) -> Option<i64> {
        self.inner.get_next_due()
    }

    fn tick(&mut self, output: &mut Output) {
        self.call_unobserved(output, |inner, output| inner.tick(output));
    }

    fn finish(&mut self, output: &mut Output) {
        self.call_unobserved(output, |inner, output| inner.finish(output));
    }

    fn save(&mut self, snapshot: &mut Snapshot) {
        self.inner.save(snapshot);
        self.save_retained_tuples(snapshot);
        self.is_deferring = false;
    }

    fn has_pending_pass(&self) -> bool {
        self.inner.has_pending_pass()
    }

    fn continue_pass(&mut self, output: &mut Output) -> Result<bool> {
        self.call_unobserved(output, |inner, output| inner.continue_pass(output))
    }
}

impl Drop for OutageGuard {
    fn drop(&mut self) {
        if self.is_in_outage() {
            self.health.report(&self.component_name, None);
        }
    }
}
