//! One task's end of the connection to the JVM: its output, and its synchronization at barriers.

use std::sync::Arc;
use std::task::{self, Poll, ready};

use anyhow::{Context, Result};
use gale_spi::{HostChannel, Output, SyncPoint, TaskContext};
use gale_tuple::{Batch, Value};
use tokio::sync::mpsc::UnboundedReceiver;

use super::frame::{self, Frame};
use super::supervisor::{self, Event};

/// The source of the timestamps of the rows that leave the JVM.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum TimeDomain {
    /// No bolt needs timestamps.
    None,
    /// Watermarks overtake the tuples in the JVMs, so a row gets the time at which it leaves.
    Processing,
    /// A row has the time of its anchors. Their trees hold back the watermark until they are complete.
    Event,
}

#[derive(Clone, Copy, PartialEq)]
enum SyncState {
    Idle,
    Requested {
        is_final: bool,
    },
    /// No further frame is handled until the snapshot, which must reflect exactly this point.
    Reached,
    /// The task has stopped in the JVM.
    Final,
}

pub(super) struct TaskLink {
    channel: Arc<HostChannel>,
    id: u32,
    events: UnboundedReceiver<Event>,
    /// An event that was received while waiting, and that precedes `events`.
    peeked: Option<Event>,
    is_started: bool,
    sync_state: SyncState,
    pub time_domain: TimeDomain,
    pub watermark: i64,
    /// The JVM has asked for a checkpoint since the last one.
    pub needs_checkpoint: bool,
}

impl TaskLink {
    /// Connects a task to the worker's JVM, which the first task starts.
    pub fn connect(context: TaskContext<'_>) -> Result<Self> {
        let channel = context.run.host_channel.clone().context("this run cannot start a JVM")?;
        let services = channel.services.clone();
        let receivers =
            channel.get_or_start(|queue| supervisor::start_jvm(context, services, queue))?;
        let id = context.plan.layouts[context.component_index].get_task_id(context.task);
        let events = receivers.lock().remove(&id).context("the task is not in this JVM")?;
        let graph = &context.plan.graph;
        let mut upstream = graph.find_upstream(context.component());
        upstream.insert(context.component_index);
        let time_domain = if upstream.iter().any(|&i| graph.components[i].event_time.is_some()) {
            TimeDomain::Event
        } else if upstream.iter().any(|&index| graph.get_watermark_step(index).is_some()) {
            TimeDomain::Processing
        } else {
            TimeDomain::None
        };
        Ok(TaskLink {
            channel,
            id,
            events,
            peeked: None,
            is_started: false,
            sync_state: SyncState::Idle,
            time_domain,
            watermark: 0,
            needs_checkpoint: false,
        })
    }

    pub fn send_frame(&self, message_type: u8, parts: &[&[u8]]) {
        self.channel.send(frame::encode_frame(message_type, self.id, parts));
    }

    pub fn send_row(&self, message_type: u8, values: &[Value<'_>]) {
        self.send_frame(message_type, &[&frame::encode_row(values)]);
    }

    /// Lets the JVM prepare the task, whose state must have been sent.
    pub fn ensure_started(&mut self) {
        if !std::mem::replace(&mut self.is_started, true) {
            self.send_frame(frame::START, &[]);
        }
    }

    /// Returns whether the task is between a request to synchronize and its snapshot, or has stopped.
    pub fn is_syncing(&self) -> bool {
        self.sync_state != SyncState::Idle
    }

    /// Waits for an event without handling it. The future can be cancelled.
    pub async fn wait_for_event(&mut self) {
        self.peeked = Some(std::future::poll_fn(|waker| self.poll_event(waker)).await);
    }

    fn poll_event(&mut self, waker: &mut task::Context<'_>) -> Poll<Event> {
        match self.peeked.take() {
            Some(event) => Poll::Ready(event),
            // The queue closes without an error if another task's failure is ending the run.
            None => ready!(self.events.poll_recv(waker)).map_or(Poll::Pending, Poll::Ready),
        }
    }

    /// Handles the next frame, or returns it if it is specific to bolts.
    pub fn poll_frame(
        &mut self,
        waker: &mut task::Context<'_>,
        out: &mut Output,
    ) -> Poll<Result<Option<Frame>>> {
        self.ensure_started();
        if self.sync_state == SyncState::Reached {
            return Poll::Pending;
        }
        let frame = ready!(self.poll_event(waker))?;
        match (frame.message_type, self.sync_state) {
            (frame::OUTPUT, _) => self.emit_rows(&frame.payload.into(), out)?,
            (frame::CHECKPOINT_REQUEST, _) => self.needs_checkpoint = true,
            (frame::SYNCED, SyncState::Requested { is_final }) => {
                self.sync_state = if is_final { SyncState::Final } else { SyncState::Reached };
            }
            _ => return Poll::Ready(Ok(Some(frame))),
        }
        Poll::Ready(Ok(None))
    }

    /// The first row has the index of the stream, and the task of a direct emit or 0.
    fn emit_rows(&self, batch: &Batch, out: &mut Output) -> Result<()> {
        let mut rows = batch.iter();
        let header = rows.next().and_then(|row| row.get(0).as_int().zip(row.get(1).as_int()));
        let builder = match header.context("the JVM sent rows without a destination")? {
            (stream, 0) => out.stream(stream as usize),
            (stream, task) => out.direct(stream as usize, task as u32),
        };
        let now = gale_tuple::time::now().max(self.watermark);
        let mut row_count = 0_i64;
        for row in rows {
            builder.time = match self.time_domain {
                TimeDomain::None => None,
                TimeDomain::Processing => Some(now),
                TimeDomain::Event => row.time().or(Some(self.watermark)),
            };
            builder.row(|values| values.encoded(row.encoded()));
            row_count += 1;
        }
        self.send_row(frame::OUTPUT_CREDIT, &[row_count.into()]);
        Ok(())
    }

    /// Returns whether the JVM has reached `point`, and otherwise ensures that it has been asked to.
    pub fn request_sync(&mut self, point: SyncPoint) -> bool {
        self.ensure_started();
        match self.sync_state {
            SyncState::Final => return true,
            SyncState::Reached if !point.is_final => return true,
            SyncState::Requested { .. } => {}
            SyncState::Idle | SyncState::Reached => {
                let SyncPoint { epoch, is_final, is_paused } = point;
                let values = [(epoch as i64).into(), is_final.into(), is_paused.into()];
                self.send_row(frame::SYNC, &values);
                self.sync_state = SyncState::Requested { is_final };
            }
        }
        false
    }

    /// Resumes the handling of frames after a snapshot.
    pub fn complete_snapshot(&mut self) {
        self.needs_checkpoint = false;
        if self.sync_state == SyncState::Reached {
            self.sync_state = SyncState::Idle;
        }
    }
}
