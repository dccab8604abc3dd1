//! The plain bolt trait, and the types that all bolt traits share.

use gale_tuple::{Entry, Tuple, Value};

use crate::{Instant, Output, Result, Snapshot};

/// The subscription and the task from which a tuple arrived.
#[derive(Clone, Copy, Debug)]
pub struct Input<'a> {
    /// The index of the subscription in the bolt's `inputs`.
    pub index: usize,
    /// The id of the task that sent the tuple.
    pub task: u32,
    /// The names of the tuple's fields.
    pub fields: &'a [String],
}

impl Input<'_> {
    /// Returns the value of `field`. [`Tuple::get`] with an index is faster.
    pub fn get<'t>(&self, tuple: Tuple<'t>, field: &str) -> Result<Value<'t>, BadTuple> {
        let index = self.fields.iter().position(|name| name == field);
        Ok(tuple.get(index.ok_or_else(|| format!("the tuple has no field `{field}`"))?))
    }

    /// Returns the value of `field`, or an error if that is not text.
    pub fn text<'t>(&self, tuple: Tuple<'t>, field: &str) -> Result<&'t str, BadTuple> {
        let value = self.get(tuple, field)?;
        Ok(value.as_str().ok_or_else(|| format!("`{field}` is {}, not text", value.describe()))?)
    }
}

/// The reason why a tuple cannot be processed. The tuple goes to the component's `errors` stream.
#[derive(Debug)]
pub struct BadTuple(pub Box<str>);

impl BadTuple {
    /// Converts the payload that [`std::panic::catch_unwind`] has returned.
    #[cold]
    pub fn from_panic(panic: Box<dyn std::any::Any + Send>) -> Self {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        format!("panic: {}", text.or(panic.downcast_ref().copied()).unwrap_or_default()).into()
    }
}

impl<E: std::fmt::Display> From<E> for BadTuple {
    #[cold]
    fn from(reason: E) -> Self {
        BadTuple(reason.to_string().into())
    }
}

/// One task of a bolt. Gale drops it when its run ends, and recreates it from the last checkpoint.
pub trait Bolt: Send {
    /// Processes one tuple.
    ///
    /// On an error or a panic, Gale discards the output of this call, and the bolt must have left its
    /// state unchanged. The tuple is retried `custom.retries` times, and then goes to `errors`.
    fn execute(
        &mut self,
        input: Input<'_>,
        tuple: Tuple<'_>,
        out: &mut Output,
    ) -> Result<(), BadTuple>;

    /// Emits buffered output. Gale calls this when no input is queued, before each checkpoint, and
    /// periodically under load. Returns the time of the next call, if output is still buffered.
    fn flush(&mut self, _out: &mut Output) -> Option<Instant> {
        None
    }

    /// Advances event time: any further tuple with a time before `time` is late.
    fn watermark(&mut self, _time: i64, _out: &mut Output) {}

    /// Runs once for each `tick` interval, if the manifest sets one.
    fn tick(&mut self, _out: &mut Output) {}

    /// Emits all remaining output at the end of the input.
    fn finish(&mut self, out: &mut Output) {
        self.flush(out);
    }

    /// Saves all of the task's items, and the keyed entries that have changed since the last call.
    fn save(&mut self, _snapshot: &mut Snapshot) {}

    /// Restores one saved entry whose key this task owns. All entries precede the first tuple.
    fn restore(&mut self, _entry: Entry<'_>) -> Result<()> {
        anyhow::bail!("the checkpoint has keyed state for a bolt that keeps none")
    }
}
