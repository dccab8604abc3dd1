//! Event-time window logic that aggregates, joins and `match` share.

mod pane_assigner;
mod reorder_buffer;

use gale_spi::BadTuple;
use gale_tuple::{Tuple, Value};

pub(crate) use self::pane_assigner::PaneAssigner;
pub(crate) use self::reorder_buffer::{ReorderBuffer, check_order, describe_buffered_entry};

/// Returns the event time of `tuple`. One that derives from no record, such as the output of a tick,
/// has the time of the watermark.
#[inline]
pub(crate) fn get_event_time(tuple: Tuple<'_>, watermark: Option<i64>) -> Result<i64, BadTuple> {
    let reason = "the tuple cannot be assigned to a window: it has no event time, and there is no watermark yet";
    Ok(tuple.time().or(watermark).ok_or(reason)?)
}

/// Returns the error for a tuple with the event time `time` whose windows have all closed.
#[cold]
pub(crate) fn build_late_error(time: i64) -> BadTuple {
    format!(
        "the tuple is late: the windows of {} have closed; increase `eventTime.lag` to accept later tuples",
        Value::Time(time)
    )
    .into()
}

/// Returns the reason for a tuple with the event time `time` that only some of its windows count.
#[cold]
pub(crate) fn describe_partly_late(time: i64) -> String {
    format!(
        "the tuple is late for some of the windows of {}, and is counted only in the others; increase `eventTime.lag` to accept later tuples",
        Value::Time(time)
    )
}
