use gale_tuple::Tuple;

use crate::{BadTuple, Input, Output, Result, async_trait};

/// A bolt that awaits an external service. Each task has up to `custom.concurrency` calls in flight,
/// and emits their results in input order. A checkpoint waits for the calls in flight.
///
/// ```
/// use gale_api::{AsyncBolt, BadTuple, Input, Output, async_trait};
/// use gale_tuple::Tuple;
///
/// struct Delay;
///
/// #[async_trait]
/// impl AsyncBolt for Delay {
///     async fn execute(&self, _: Input<'_>, tuple: Tuple<'_>, out: &mut Output) -> Result<(), BadTuple> {
///         tokio::time::sleep(std::time::Duration::from_millis(10)).await;
///         out.emit([tuple.get(0)]);
///         Ok(())
///     }
/// }
/// ```
#[async_trait]
pub trait AsyncBolt: Send + Sync {
    /// Processes one tuple, as [`crate::Bolt::execute`] does. The backoff between retries starts at
    /// 100 ms and doubles. To retry for the whole of an outage, use [`crate::Health::retry`].
    async fn execute(
        &self,
        input: Input<'_>,
        tuple: Tuple<'_>,
        out: &mut Output,
    ) -> Result<(), BadTuple>;
}
