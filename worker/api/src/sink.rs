//! The trait of a sink that writes each tuple exactly once.

use gale_tuple::{Batch, Map, Value};

use crate::{Result, async_trait};

/// One task of a sink. Gale stores the input tuples with each checkpoint, and passes them to
/// [`Sink::commit`] in batches when that checkpoint is complete.
///
/// A batch can be passed again after an error or a crash, even to two workers at once. To apply it
/// once, the destination keeps a *commit marker*: the last [`SinkBatch::sequence`] for each
/// [`SinkBatch::marker`], written in the same transaction as the rows.
///
/// ```
/// use std::collections::HashMap;
///
/// use gale_api::{Rejection, Result, Sink, SinkBatch, async_trait};
///
/// struct Database {
///     markers: HashMap<String, u64>,
///     total: i64,
/// }
///
/// #[async_trait]
/// impl Sink for Database {
///     async fn commit(&mut self, batch: SinkBatch<'_>) -> Result<Vec<Rejection>> {
///         let committed = self.markers.entry(batch.marker.into()).or_default();
///         if batch.sequence > *committed {
///             self.total += batch.rows().filter_map(|row| row.get("amount").as_int()).sum::<i64>();
///             *committed = batch.sequence;
///         }
///         Ok(Vec::new())
///     }
/// }
/// ```
#[async_trait]
pub trait Sink: Send {
    /// Writes `batch` and its commit marker atomically, unless the stored marker already covers it.
    ///
    /// Returns the rows that the destination can never accept, which go to `errors`. It must return
    /// them for a repeated batch too. An error or a panic shows in the status, and the call is
    /// retried with a backoff until it succeeds.
    async fn commit(&mut self, batch: SinkBatch<'_>) -> Result<Vec<Rejection>>;
}

/// The rows that a [`Sink`] writes in one transaction.
#[derive(Clone, Copy, Debug)]
pub struct SinkBatch<'a> {
    /// The name of the commit marker. It is unique to the topology, component, run and task that
    /// produced the batch, so restored and cloned topologies can share a destination.
    pub marker: &'a str,
    /// The number of the batch under `marker`. It starts at 1, and batches arrive in its order.
    pub sequence: u64,
    /// Each row is one map from field name to value, so it outlives a change of the input's fields.
    rows: &'a Batch,
}

impl<'a> SinkBatch<'a> {
    #[doc(hidden)]
    pub fn new(marker: &'a str, sequence: u64, rows: &'a Batch) -> Self {
        SinkBatch { marker, sequence, rows }
    }

    /// Returns the rows in the order in which the task received them.
    pub fn rows(&self) -> impl Iterator<Item = SinkRow<'a>> + use<'a> {
        self.rows.iter().filter_map(|row| match row.get(0) {
            Value::Map(fields) => Some(SinkRow(fields)),
            _ => None,
        })
    }
}

/// One input tuple of a [`Sink`].
#[derive(Clone, Copy, Debug)]
pub struct SinkRow<'a>(Map<'a>);

impl<'a> SinkRow<'a> {
    /// Returns the value of `field`, or null if the tuple has no such field.
    pub fn get(&self, field: &str) -> Value<'a> {
        self.0.get(field.into()).unwrap_or(Value::Null)
    }

    /// Returns whether the row is the delete of its key, whose fields are then its only values. The
    /// sink receives deletes if its input has `deletes: field`.
    pub fn is_delete(&self) -> bool {
        matches!(self.get("_deleted"), Value::Bool(true))
    }

    /// Returns all fields as one map, which serializes as an object.
    pub fn to_value(&self) -> Value<'a> {
        Value::Map(self.0)
    }
}

/// A row that the destination of a [`Sink`] can never accept.
#[derive(Clone, Debug, PartialEq)]
pub struct Rejection {
    /// The index of the row in [`SinkBatch::rows`].
    pub row_index: usize,
    /// The reason that the `errors` stream shows.
    pub reason: String,
}
