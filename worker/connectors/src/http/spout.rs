//! One task of the `http` spout. It keeps no state: a client that gets no response retries.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::http::StatusCode;
use gale_formats::Decoder;
use gale_spi::{BadTuple, Flow, Output, Snapshot, SourceOperator, TaskContext, async_trait};
use gale_topology::spec::{Decode, Format, HttpSpout};
use gale_tuple::Batch;

use super::CALL_BITS;
use super::listener::{HttpListener, Request, RequestPolicy, Responder, format_error};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct RequestSpout {
    listener: Arc<HttpListener>,
    decoder: Decoder,
    format: Format,
    next_request: Option<Request>,
    /// Requests that wait for the next barrier, each with its record count.
    unsaved: Vec<(Responder, usize)>,
    /// Requests that wait for the commit of their epoch, each with its record count.
    uncommitted: Vec<(u64, Responder, usize)>,
    calls: Option<PendingCalls>,
}

struct PendingCalls {
    task: i64,
    /// It starts at a random value, so that a reply from restored state matches no later call.
    sequence: u64,
    waiting: HashMap<i64, Responder>,
}

impl RequestSpout {
    pub fn new(context: TaskContext<'_>, settings: &HttpSpout, decode: &Decode) -> Result<Self> {
        let policy = RequestPolicy {
            token: super::expand_token(settings)?,
            timeout: settings.timeout.map_or(DEFAULT_TIMEOUT, |timeout| timeout.0),
        };
        let task = context.plan.layouts[context.component_index].get_task_id(context.task).into();
        Ok(RequestSpout {
            listener: HttpListener::open(context.run.host, settings.port, policy)?,
            decoder: Decoder::new(decode)?,
            format: decode.format,
            next_request: None,
            unsaved: Vec::new(),
            uncommitted: Vec::new(),
            calls: settings.calls.then(|| PendingCalls {
                task,
                sequence: RandomState::new().hash_one(0),
                waiting: HashMap::new(),
            }),
        })
    }

    /// Emits all of a request's records, or none.
    fn emit_request(&mut self, Request { body, responder }: Request, out: &mut Output) {
        let call = self.calls.as_mut().map(|calls| {
            calls.sequence = calls.sequence.wrapping_add(1);
            calls.task << CALL_BITS | (calls.sequence % (1 << CALL_BITS)) as i64
        });
        let body = body
            .strip_prefix(b"\xef\xbb\xbf")
            .filter(|_| !self.format.is_binary())
            .unwrap_or(&body);
        let start = out.rows().mark();
        let initial_row_count = out.rows().len();
        let records = if call.is_some() { vec![(1, body)] } else { self.split_records(body) };
        for (line, record) in records {
            let result = out.rows().row(|row| {
                self.decoder.decode(record, row)?;
                if let Some(call) = call {
                    row.value(call);
                }
                Ok(())
            });
            if let Err(BadTuple(reason)) = result {
                out.rows().rewind(start);
                return responder.respond(
                    StatusCode::BAD_REQUEST,
                    format_error(&format!("line {line}: {reason}")),
                );
            }
        }
        match self.calls.as_mut().zip(call) {
            Some((calls, call)) => drop(calls.waiting.insert(call, responder)),
            None => self.unsaved.push((responder, out.rows().len() - initial_row_count)),
        }
    }

    /// Returns the records of `body`, each after the number of its first line.
    fn split_records<'b>(&self, body: &'b [u8]) -> Vec<(usize, &'b [u8])> {
        let lines =
            body.split(|&byte| byte == b'\n').map(|line| line.strip_suffix(b"\r").unwrap_or(line));
        let mut lines =
            (1..).zip(lines).filter(|(_, line)| !self.decoder.is_skipped(line)).peekable();
        let is_multiline_object = self.format == Format::Json
            && lines.peek().is_some_and(|(_, line)| !line.trim_ascii_end().ends_with(b"}"));
        if is_multiline_object || self.format.is_binary() {
            vec![(1, body)]
        } else {
            lines.collect()
        }
    }
}

#[async_trait]
impl SourceOperator for RequestSpout {
    fn next(&mut self, out: &mut Output, budget: usize) -> Result<Flow> {
        while out.size() < budget {
            let Some(request) = self
                .next_request
                .take()
                .or_else(|| self.listener.queue.try_lock().ok()?.try_recv().ok())
            else {
                return Ok(Flow::CaughtUp);
            };
            if !request.responder.is_disconnected() {
                self.emit_request(request, out);
            }
        }
        Ok(Flow::More)
    }

    async fn ready(&mut self) {
        if self.next_request.is_none() {
            self.next_request = self.listener.queue.lock().await.recv().await;
        }
    }

    fn needs_checkpoint(&self) -> bool {
        !self.unsaved.is_empty()
    }

    fn save(&mut self, epoch: u64, _: &mut Snapshot) {
        self.uncommitted.extend(
            self.unsaved
                .drain(..)
                .map(|(responder, record_count)| (epoch, responder, record_count)),
        );
        if let Some(calls) = &mut self.calls {
            calls.waiting.retain(|_, responder| !responder.is_disconnected());
        }
    }

    fn notify_committed(&mut self, epoch: u64) {
        for (_, responder, record_count) in
            self.uncommitted.extract_if(.., |(saved, ..)| *saved <= epoch)
        {
            responder.respond(StatusCode::OK, format!(r#"{{"accepted":{record_count}}}"#));
        }
    }

    fn accept_replies(&mut self, replies: &Batch) {
        let Some(calls) = &mut self.calls else { return };
        for reply in replies.iter() {
            if let Some(responder) =
                reply.get(0).as_int().and_then(|call| calls.waiting.remove(&call))
            {
                responder.respond(StatusCode::OK, reply.get(1).to_string());
            }
        }
    }
}
