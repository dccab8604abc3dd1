use gale_tuple::{List, Tuple, Value};

use crate::{BadTuple, Input, Output, Result};

/// A bolt that receives all tuples of a `custom.window` in one call, for each value of its
/// `custom.key`. Gale stores the tuples until the window closes.
///
/// ```
/// use gale_api::{BadTuple, Input, Output, Window, WindowBolt};
///
/// struct Median;
///
/// impl WindowBolt for Median {
///     fn execute(&mut self, _: Input, window: Window, out: &mut Output) -> Result<(), BadTuple> {
///         let mut values: Vec<_> = window.tuples().map(|tuple| tuple.get(0)).collect();
///         values.sort_by(|a, b| a.total_cmp(b));
///         out.emit([window.start, values[values.len() / 2]]);
///         Ok(())
///     }
/// }
/// ```
pub trait WindowBolt: Send {
    /// Processes one window. `input` has the tuples' fields, and errors are handled as for
    /// [`crate::Bolt::execute`].
    fn execute(
        &mut self,
        input: Input<'_>,
        window: Window<'_>,
        out: &mut Output,
    ) -> Result<(), BadTuple>;
}

/// The tuples of one key in one window. There is at least one.
#[derive(Clone, Copy)]
pub struct Window<'a> {
    /// The values of the key's fields.
    pub key: Tuple<'a>,
    /// The inclusive start: a time, or the number of the first tuple in a count window.
    pub start: Value<'a>,
    /// The exclusive end, in the unit of `start`.
    pub end: Value<'a>,
    /// The tuples, each as a list of its values.
    pub rows: List<'a>,
}

impl<'a> Window<'a> {
    /// Returns the tuples. Those of different senders are in no defined order.
    pub fn tuples(&self) -> impl Iterator<Item = Tuple<'a>> + use<'a> {
        self.rows.iter().filter_map(|row| {
            if let Value::List(values) = row { Some(values.as_tuple()) } else { None }
        })
    }
}
