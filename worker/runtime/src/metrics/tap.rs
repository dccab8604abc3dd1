//! Samples live tuples for inspection. Without a listener, the cost per batch is one atomic load.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use gale_topology::graph::{DeleteCodec, Stream, write_json_line};
use gale_tuple::{Batch, Value};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio::time::Instant;

use crate::ids::TaskIndex;
use crate::plan::ERROR_STREAM;

/// A subscription ends if its client sends no request for this long.
const SUBSCRIPTION_TTL: Duration = Duration::from_secs(5);

/// A shared handle through which clients sample the tuples of a worker's tasks.
#[derive(Clone, Default)]
pub struct Taps(Arc<ListenerRegistry>);

#[derive(Default)]
struct ListenerRegistry {
    has_listeners: AtomicBool,
    listeners: Mutex<Vec<Listener>>,
    /// By subscription id, the receivers that buffer tuples between two requests, each with its expiry time.
    subscriptions: Mutex<HashMap<String, (mpsc::Receiver<SampledTuple>, Instant)>>,
}

struct Listener {
    component: String,
    stream: Option<String>,
    sender: mpsc::Sender<SampledTuple>,
}

impl Listener {
    fn is_subscribed_to(&self, component: &str, point: SamplePoint, stream: &str) -> bool {
        self.component == component
            && match &self.stream {
                Some(name) => point == SamplePoint::Output && name == stream,
                None => point == SamplePoint::Input || stream != ERROR_STREAM,
            }
    }
}

/// The side of a component at which a batch is sampled.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SamplePoint {
    Input,
    Output,
}

/// A tuple that was sampled from a running task.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct SampledTuple {
    /// The name of the stream that carried the tuple.
    pub stream: String,
    /// The index of the task within its component.
    pub task: usize,
    /// The tuple as a JSON object.
    pub tuple: String,
    /// The fields whose values are bytes, which JSON shows as base64.
    #[serde(default, rename = "binaryFields")]
    pub binary_fields: Vec<String>,
}

impl Taps {
    /// Returns up to `max_count` tuples that `component` emits on this worker within `timeout`. For a
    /// component without output streams, it returns input tuples. If `stream` is `None`, it samples
    /// all streams except `errors`. A call with the `subscription` of the previous one also returns the
    /// tuples in between.
    pub async fn sample_tuples(
        &self,
        component: &str,
        stream: Option<&str>,
        subscription: Option<&str>,
        max_count: usize,
        timeout: Duration,
    ) -> Vec<SampledTuple> {
        let resumed = subscription.and_then(|id| self.0.subscriptions.lock().remove(id));
        let mut receiver = resumed.map(|(receiver, _)| receiver).unwrap_or_else(|| {
            let (sender, receiver) = mpsc::channel(max_count.max(1));
            let listener =
                Listener { component: component.into(), stream: stream.map(String::from), sender };
            self.update_listeners(|listeners| listeners.push(listener));
            receiver
        });
        let mut tuples = Vec::new();
        let collecting = async {
            while tuples.len() < max_count
                && let Some(tuple) = receiver.recv().await
            {
                tuples.push(tuple);
            }
        };
        let _ = tokio::time::timeout(timeout, collecting).await;
        match subscription {
            Some(id) => {
                let expiry = Instant::now() + SUBSCRIPTION_TTL;
                self.0.subscriptions.lock().insert(id.into(), (receiver, expiry));
            }
            None => drop(receiver),
        }
        self.update_listeners(|_| {});
        tuples
    }

    /// Removes the closed listeners, and calls `update` with the rest.
    fn update_listeners(&self, update: impl FnOnce(&mut Vec<Listener>)) {
        self.0.subscriptions.lock().retain(|_, (_, expiry)| *expiry > Instant::now());
        let mut listeners = self.0.listeners.lock();
        listeners.retain(|listener| !listener.sender.is_closed());
        update(&mut listeners);
        self.0.has_listeners.store(!listeners.is_empty(), Ordering::Relaxed);
    }

    /// Sends the tuples of `batch` to the matching listeners, as far as they have capacity.
    pub(crate) fn offer_batch(
        &self,
        component: &str,
        task: TaskIndex,
        point: SamplePoint,
        stream: &Stream,
        batch: &Batch,
    ) {
        if !self.0.has_listeners.load(Ordering::Relaxed) {
            return;
        }
        let codec = DeleteCodec::new(stream);
        self.update_listeners(|listeners| {
            let is_match =
                |listener: &&Listener| listener.is_subscribed_to(component, point, &stream.name);
            for listener in listeners.iter().filter(is_match) {
                for tuple in batch.iter().take(listener.sender.capacity()) {
                    let mut line = Vec::new();
                    write_json_line(codec.as_ref(), &stream.fields, tuple, &mut line);
                    let fields = stream.fields.iter().zip(tuple.values());
                    let binary = fields.filter(|(_, value)| matches!(value, Value::Bytes(_)));
                    let _ = listener.sender.try_send(SampledTuple {
                        stream: stream.name.clone(),
                        task: task.0,
                        tuple: String::from_utf8_lossy(line.trim_ascii_end()).into(),
                        binary_fields: binary.map(|(name, _)| name.clone()).collect(),
                    });
                }
            }
        });
    }
}
