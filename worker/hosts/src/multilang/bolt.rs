//! The `shell` bolt.
//!
//! Tuples are sent to the child in *rounds*. Each round ends with a heartbeat, whose sync shows that the
//! child has read the round. Acks cannot provide flow control, since a child may delay them indefinitely.

use std::ops::ControlFlow;
use std::task::{self, Poll};

use anyhow::{Result, anyhow};
use gale_spi::{Backlog, Input, InputQueue, Instant, Operator, Output, Snapshot, TaskContext};
use gale_topology::graph::Edge;
use gale_topology::spec::Shell;
use gale_tuple::{Batch, Value};
use serde_json::json;

use super::boundary::BoundaryDetector;
use super::session::{Event, Session};
use super::tracker::{AckTracker, Round};

const HEARTBEAT: &str =
    r#"{"id":"-1","comp":"__system","stream":"__heartbeat","task":-1,"tuple":[]}"#;
const MAX_ROUND_BYTES: usize = 1 << 20;

pub(crate) struct ShellBolt {
    session: Session,
    tracker: AckTracker,
    /// A checkpoint is overdue. Until it is taken, no round starts, and the messages about the next
    /// tuple wait.
    is_deferring: bool,
    boundary: BoundaryDetector,
    /// For each input, the start of a tuple's message, up to the sender.
    message_prefixes: Vec<String>,
    task: usize,
    tick_message: String,
    /// The child has sent no message since the last [`Event::Timer`].
    is_child_idle: bool,
    /// The component's name if the child is Python, until a decimal that it would round has been logged.
    rounding_component: Option<String>,
}

/// Returns whether `value` has a decimal with a fraction that no double equals.
fn is_rounded_by_python(value: Value<'_>) -> bool {
    match value {
        Value::Decimal(number) => {
            number.as_str().contains('.') && Value::Double(number.to_double()) != value
        }
        Value::List(list) => list.iter().any(is_rounded_by_python),
        Value::Map(map) => map.iter().any(|(_, value)| is_rounded_by_python(value)),
        _ => false,
    }
}

impl ShellBolt {
    pub fn new(context: TaskContext<'_>, settings: &Shell) -> Result<Self> {
        let graph = &context.plan.graph;
        let component = context.component();
        let format_prefix = |edge: &Edge| {
            format!(
                r#"{{"comp":{},"stream":{}"#,
                json!(graph.components[edge.from].name),
                json!(graph.get_source_stream(edge).name)
            )
        };
        let seconds = component.tick.map_or(1, |tick| tick.0.as_secs().max(1));
        let tick = json!({"id": "tick", "comp": "__system", "stream": "__tick", "task": -1, "tuple": [seconds]});
        Ok(ShellBolt {
            session: Session::new(context, settings)?,
            tracker: AckTracker::new(context, settings)?,
            is_deferring: false,
            boundary: BoundaryDetector::default(),
            message_prefixes: component.inputs.iter().map(format_prefix).collect(),
            task: context.task,
            tick_message: tick.to_string(),
            is_child_idle: false,
            rounding_component: settings.runs_python().then(|| component.name.clone()),
        })
    }

    /// Sends as many rounds as the tracker allows. Returns whether any tuple was sent.
    fn send_rounds(&mut self) -> bool {
        // Adapters send their pid before the user's set-up runs. An empty round waits for that, so that
        // no tuple is failed for an error in the set-up.
        if self.session.has_pid() && !self.session.has_synced && self.tracker.rounds.is_empty() {
            self.end_round(false);
        }
        let initial_id = self.tracker.tuples.next_id;
        while self.session.has_synced
            && !self.is_deferring
            && let Some(max_count) = self.tracker.plan_round()
        {
            self.write_tuples(max_count);
            self.end_round(false);
        }
        self.session.flush_input(self.tracker.is_child_busy());
        self.tracker.tuples.next_id > initial_id
    }

    fn write_tuples(&mut self, max_count: usize) {
        let handler = &mut self.session.handler;
        let now = Instant::now();
        let first_id = self.tracker.tuples.next_id;
        while self.tracker.tuples.next_id - first_id < max_count as u64
            && handler.send_buffer.len() < MAX_ROUND_BYTES
            && let Some((id, tuple)) = self.tracker.tuples.dispatch_next(now)
        {
            let values: Vec<_> = tuple.as_tuple().values().collect();
            if let Some(component) = (self.rounding_component)
                .take_if(|_| values.iter().any(|&value| is_rounded_by_python(value)))
            {
                tracing::warn!(
                    component,
                    "{component}: an input has a decimal that Python's `json` rounds to a float; in a `map`, convert it with `string` to keep its digits, or with `double`"
                );
            }
            let values = serde_json::to_string(&values).unwrap_or_default();
            handler.write_message(&format_args!(
                r#"{},"task":{},"id":"{id}","tuple":{values}}}"#,
                self.message_prefixes[tuple.input], tuple.sender
            ));
            if self.tracker.tuples.is_at_sequence_gap() {
                break;
            }
        }
        if let Some(bisector) = &mut self.tracker.bisector {
            bisector.begin_step(first_id..self.tracker.tuples.next_id);
        }
    }

    fn end_round(&mut self, has_tick: bool) {
        self.session.handler.write_message(&HEARTBEAT);
        self.tracker.rounds.push_back(Round {
            end_id: self.tracker.tuples.next_id,
            sent_at: Instant::now(),
            has_tick,
        });
        self.session.flush_input(self.tracker.is_child_busy());
    }

    fn handle_timer(&mut self, out: &mut Output) {
        let is_child_idle = std::mem::replace(&mut self.is_child_idle, true);
        if is_child_idle {
            self.tracker.resolve_error(out);
        }
        if self.session.has_pid() && self.tracker.rounds.is_empty() {
            self.tracker.is_probing = false;
            self.end_round(false);
        } else if is_child_idle && self.tracker.begin_probe() {
            self.session.handler.write_message(&HEARTBEAT);
        }
        let oldest = self.tracker.tuples.get_oldest_in_flight();
        let is_overdue =
            oldest.is_some_and(|(_, tuple)| tuple.sent_at.elapsed() > self.session.timeout());
        let problem = (is_overdue && !self.tracker.has_received_ack)
            .then_some("the child process has acked no tuple; if it never acks, set `acks: false`");
        self.session.report_problem(problem);
    }

    fn handle_messages(&mut self, messages: &[u8], out: &mut Output) {
        let mut is_healthy = false;
        self.session.dispatch_messages(messages, |reply, handler| {
            if self.is_deferring
                && self.tracker.has_reliable_acks()
                && self.boundary.starts_tuple(&reply, &self.tracker.tuples)
            {
                return ControlFlow::Break(());
            }
            self.boundary.record_reply(&reply, &self.tracker.tuples);
            is_healthy |= self.tracker.handle_reply(reply, handler, out);
            ControlFlow::Continue(())
        });
        self.is_child_idle = false;
        if is_healthy {
            self.session.mark_healthy();
        }
    }
}

impl Operator for ShellBolt {
    fn execute_batch(&mut self, input: Input<'_>, batch: &Batch, _: &mut Output) {
        let mut rows = batch.clone();
        while !rows.is_empty() {
            self.tracker.tuples.enqueue_row(input.index, input.task, rows.split_front(0));
        }
    }

    fn get_backlog(&self) -> Backlog {
        // Messages are left undispatched only at the start of a tuple.
        let is_within_tuple =
            self.tracker.has_unsynced_tuples() && !self.session.has_undispatched_messages();
        match self.tracker.get_backlog() {
            Backlog::Some | Backlog::Full if self.is_deferring && !is_within_tuple => {
                Backlog::DEFERRED
            }
            backlog => backlog,
        }
    }

    fn count_queued_tuples(&self) -> usize {
        self.tracker.count_unread_tuples()
    }

    fn get_utilization(&self) -> f64 {
        f64::from(self.session.has_synced && !self.tracker.rounds.is_empty())
    }

    fn defer_input(&mut self) -> InputQueue {
        self.is_deferring = true;
        InputQueue::default()
    }

    fn poll_work(&mut self, waker: &mut task::Context<'_>, out: &mut Output) -> Poll<Result<()>> {
        if self.is_deferring && self.session.has_undispatched_messages() {
            return Poll::Pending;
        }
        let has_sent = self.send_rounds();
        let expects_reply = !self.tracker.rounds.is_empty();
        let Poll::Ready(event) = self.session.poll_event(waker, expects_reply) else {
            return if has_sent { Poll::Ready(Ok(())) } else { Poll::Pending };
        };
        match event.map_err(|error| anyhow!(self.tracker.describe_failure(&error.to_string())))? {
            Event::Timer => self.handle_timer(out),
            Event::Exited(cause) => self.tracker.handle_exit(&cause, out),
            Event::Messages(messages) => self.handle_messages(&messages, out),
        }
        self.send_rounds();
        Poll::Ready(Ok(()))
    }

    fn tick(&mut self, _: &mut Output) {
        if self.session.has_synced && !self.tracker.rounds.iter().any(|round| round.has_tick) {
            self.session.handler.write_message(&self.tick_message);
            self.end_round(true);
        }
    }

    fn save(&mut self, snapshot: &mut Snapshot) {
        self.tracker.save_items(self.task, snapshot);
        self.is_deferring = false;
    }
}
