//! A hosted bolt that processes tuples, with or without keyed state.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{self, Poll};
use std::time::Duration;

use anyhow::{Context as _, Result};
use gale_spi::{
    Backlog, Input, InputQueue, InputRows, Instant, Operator, Output, Snapshot, TaskContext,
};
use gale_tuple::{Batch, Entry, Tuple, Value};
use tokio::time::Sleep;

use super::Settings;
use super::batch_sizer::BatchSizer;
use super::keyed::KeyedCalls;
use super::session::Session;
use crate::protocol::{Call, Callback, Request, Table};

/// A request takes no further input batch once its tuples have this many bytes.
const MAX_REQUEST_SIZE: usize = 1 << 20;
/// The time after which a task returns to its event loop although requests are due.
const TIME_SLICE: Duration = Duration::from_millis(300);
/// After a request, a batch that is not full waits for more input for this fraction of the request's
/// duration. Otherwise a host with a high cost for each request would get ever smaller ones, because
/// the engine's batches shrink as a task slows.
const LINGER_DIVISOR: u32 = 8;
/// A shorter wait is below the resolution of the timer.
const MIN_LINGER: Duration = Duration::from_millis(1);

struct QueuedBatch {
    input: usize,
    sender: u32,
    rows: Batch,
    /// The number of leading rows that have been processed.
    offset: usize,
    row_count: usize,
}

pub(super) struct HostedBolt {
    session: Session,
    sizer: BatchSizer,
    keyed: Option<KeyedCalls>,
    input_fields: Vec<Vec<String>>,
    queue: VecDeque<QueuedBatch>,
    /// The earliest time for a request that is not full.
    linger_deadline: Instant,
    linger_timer: Pin<Box<Sleep>>,
}

impl HostedBolt {
    pub fn new(context: TaskContext<'_>, settings: &Settings, session: Session) -> Self {
        HostedBolt {
            sizer: session.create_sizer(),
            session,
            keyed: settings.key.as_ref().map(|key| KeyedCalls::new(context, key, settings)),
            input_fields: context.inputs().map(|input| input.fields.clone()).collect(),
            queue: VecDeque::new(),
            linger_deadline: Instant::now(),
            linger_timer: Box::pin(tokio::time::sleep(Duration::ZERO)),
        }
    }

    fn get_request_size(&self) -> usize {
        self.sizer.get_size(self.session.get_concurrency())
    }

    fn is_request_full(&self) -> bool {
        let size: usize = self.queue.iter().map(|batch| batch.rows.size()).sum();
        self.count_queued_tuples() >= self.get_request_size() || size >= MAX_REQUEST_SIZE
    }

    fn is_request_due(&self) -> bool {
        !self.queue.is_empty() && (self.is_request_full() || Instant::now() >= self.linger_deadline)
    }

    /// Sends the oldest queued tuples of one input, and removes them unless they must be sent again.
    fn process_next_request(&mut self, out: &mut Output) {
        let Some(input) = self.queue.front().map(|batch| batch.input) else { return };
        let max_count = self.get_request_size();
        let (mut tuples, mut senders, mut size) = (Vec::new(), Vec::new(), 0);
        for batch in self.queue.iter().take_while(|batch| batch.input == input) {
            tuples.extend(batch.rows.iter().skip(batch.offset).take(max_count - tuples.len()));
            senders.resize(tuples.len(), batch.sender);
            size += batch.rows.size();
            if tuples.len() == max_count || size >= MAX_REQUEST_SIZE {
                break;
            }
        }
        let fields = &self.input_fields[input];
        let request = Request {
            input,
            calls: tuples.iter().map(|tuple| Call { time: tuple.time(), argument: 0 }).collect(),
            tuples: Table::from_rows(fields.len(), tuples.iter().map(Tuple::values)),
            ..Request::default()
        };
        let outcome = match &mut self.keyed {
            Some(keyed) => keyed.process_tuples(&mut self.session, request, &tuples, out),
            None => {
                let request = request.encode(Callback::Process, self.session.watermark);
                self.session.send_request(&request, out, |_| {})
            }
        };
        let linger = outcome.as_ref().map_or(Duration::ZERO, |done| done.duration / LINGER_DIVISOR);
        if linger >= MIN_LINGER {
            self.linger_deadline = Instant::now() + linger;
        }
        let Some(failures) = self.sizer.record_outcome(tuples.len(), outcome) else { return };
        // The order of successes and failures tells a bad tuple from an outage.
        let mut next_call = 0;
        for (call, reason) in failures {
            if call > next_call {
                out.report_success();
            }
            out.set_time(tuples[call].time());
            let input = Input { index: input, task: senders[call], fields };
            out.report_failure(&reason, input, tuples[call]);
            next_call = call + 1;
        }
        let call_count = tuples.len();
        if next_call < call_count {
            out.report_success();
        }
        self.remove_rows(call_count);
    }

    fn remove_rows(&mut self, mut row_count: usize) {
        while let Some(batch) = self.queue.front_mut() {
            let remaining_count = batch.row_count - batch.offset;
            if remaining_count > row_count {
                batch.offset += row_count;
                break;
            }
            row_count -= remaining_count;
            self.queue.pop_front();
        }
    }

    /// Calls `callback` for each key that has a state, or once if the bolt has no keys.
    fn notify(&mut self, callback: Callback, out: &mut Output) {
        if let Some(keyed) = &mut self.keyed {
            keyed.notify_keys(&mut self.session, callback, out);
        } else if let Some(reason) = self.session.notify(callback, out) {
            out.reject(&reason, |tuple| tuple.value(Value::Null));
        }
    }
}

impl Operator for HostedBolt {
    fn execute_batch(&mut self, input: Input<'_>, batch: &Batch, out: &mut Output) {
        let rows = match &self.keyed {
            Some(keyed) => keyed.reject_late_tuples(input, batch, out),
            None => batch.clone(),
        };
        let row_count = rows.len();
        if row_count > 0 {
            let (input, sender) = (input.index, input.task);
            self.queue.push_back(QueuedBatch { input, sender, rows, offset: 0, row_count });
        }
        let start_time = Instant::now();
        while self.is_request_due()
            && start_time.elapsed() < TIME_SLICE
            && self.session.wait_until_ready().is_ok()
        {
            self.process_next_request(out);
        }
    }

    fn get_backlog(&self) -> Backlog {
        match self.queue.is_empty() {
            true => self.session.get_backlog(),
            false if self.is_request_full() => Backlog::Full,
            false => Backlog::Some,
        }
    }

    fn count_queued_tuples(&self) -> usize {
        self.queue.iter().map(|batch| batch.row_count - batch.offset).sum()
    }

    fn defer_input(&mut self) -> InputQueue {
        let mut deferred = InputQueue::default();
        for QueuedBatch { input, sender, mut rows, offset, .. } in self.queue.drain(..) {
            (0..offset).for_each(|_| _ = rows.split_front(0));
            deferred.push_back(InputRows { input, sender, rows });
        }
        deferred
    }

    fn poll_work(&mut self, waker: &mut task::Context<'_>, out: &mut Output) -> Poll<Result<()>> {
        self.session.wait_until_ready()?;
        if self.queue.is_empty() {
            return Poll::Pending;
        }
        if !self.is_request_due() {
            self.linger_timer.as_mut().reset(self.linger_deadline);
            task::ready!(self.linger_timer.as_mut().poll(waker));
        }
        self.process_next_request(out);
        Poll::Ready(Ok(()))
    }

    fn process_watermark(&mut self, time: i64, out: &mut Output) {
        self.session.watermark = Some(time);
        if let Some(keyed) = &mut self.keyed {
            keyed.process_watermark(&mut self.session, time, out);
        }
    }

    fn tick(&mut self, out: &mut Output) {
        self.notify(Callback::Tick, out);
    }

    fn finish(&mut self, out: &mut Output) {
        self.process_watermark(i64::MAX, out);
        self.notify(Callback::Finish, out);
    }

    fn estimate_state_size(&self) -> Option<usize> {
        Some(self.keyed.as_ref()?.backend.estimate_size())
    }

    fn save(&mut self, snapshot: &mut Snapshot) {
        self.save_keyed_state(snapshot);
        self.session.pass_barrier(snapshot);
    }

    fn save_keyed_state(&mut self, snapshot: &mut Snapshot) {
        if let Some(keyed) = &mut self.keyed {
            keyed.backend.save(snapshot);
        }
    }

    fn clear_keyed_state(&mut self, context: TaskContext<'_>) -> Result<Option<Vec<Vec<u8>>>> {
        if let Some(keyed) = &mut self.keyed {
            keyed.clear_state(context);
        }
        Ok(Some(Vec::new()))
    }

    fn restore(&mut self, entry: Entry<'_>) -> Result<()> {
        let keyed = self.keyed.as_mut();
        keyed
            .context("the checkpoint has keyed state for a bolt without a key")?
            .backend
            .restore(entry)
    }
}
