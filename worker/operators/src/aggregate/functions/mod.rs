//! The aggregate functions.
//!
//! To add one, add its [`FunctionKind`](gale_topology::graph::FunctionKind) variant, a module here that
//! implements [`Accumulator`], and an entry in [`registry`].

mod approx_distinct;
mod approx_percentile;
mod avg;
mod column;
mod count;
mod count_distinct;
mod list;
mod min_max;
mod min_max_by;
mod registry;
mod stddev;
mod sum;

use gale_topology::graph::FunctionKind;
use gale_tuple::{Tuple, Value, Values, Writer};

pub(super) use self::registry::{Column, check_argument};

/// The state of one aggregate function for one key. The default is the state of no input.
///
/// An accumulator has a *partial* form, which combiners send and checkpoints store. Merging a partial
/// is equivalent to adding the arguments that produced it. All partials of a function have the same
/// number of values, and their encoding is part of the checkpoint format.
///
/// An error from adding or merging is a *conflict*: the reason why a value has been skipped.
pub(super) trait Accumulator: Clone + Default {
    /// Buffers that all accumulators of a column share.
    type Scratch: Clone + Default;

    /// Whether the function has an argument. If not, [`Accumulator::add`] gets null for every tuple.
    const HAS_ARGUMENT: bool = true;

    /// Whether the accumulator grows with its input, and only by appending. Checkpoints then store
    /// chunks of it, through the last three methods.
    const IS_APPEND_ONLY: bool = false;

    /// A cheaper function with the same partial form. A combiner uses it while this function's
    /// [`Accumulator::get_length`] is close to the number of its arguments.
    const COMBINER_FALLBACK: Option<FunctionKind> = None;

    /// Returns whether the function accepts `argument`, which is not null.
    #[inline(always)]
    fn accepts(_argument: Value<'_>) -> bool {
        true
    }

    /// Adds an accepted `argument`, whose encoding is `encoded`. Null arguments are skipped earlier.
    fn add(&mut self, argument: Value<'_>, encoded: &[u8]) -> Result<(), String>;

    /// Consumes and merges the values that [`Accumulator::write_partial`] wrote.
    fn merge_partial(
        &mut self,
        partial: &mut Values<'_>,
        scratch: &mut Self::Scratch,
    ) -> Result<(), String>;

    /// Merges `other`. By default it does so through a partial in `buffer`.
    #[inline]
    fn merge(
        &mut self,
        other: &Self,
        buffer: &mut Vec<u8>,
        scratch: &mut Self::Scratch,
    ) -> Result<(), String> {
        buffer.clear();
        other.write_partial(&mut Writer::new(buffer));
        self.merge_partial(&mut Values::new(buffer), scratch)
    }

    /// Writes the partial form.
    fn write_partial(&self, out: &mut Writer<'_>);

    /// Writes the result as one value. `function` has the constant arguments of the call.
    fn write_result(&self, function: FunctionKind, out: &mut Writer<'_>) -> Result<(), String>;

    /// Returns the approximate bytes that the accumulator has allocated. By default it derives them from
    /// the size of its partial form.
    fn estimate_heap_size(&self) -> usize {
        if !std::mem::needs_drop::<Self>() {
            return 0;
        }
        let mut partial = Vec::new();
        self.write_partial(&mut Writer::new(&mut partial));
        if partial.len() < size_of::<Self>() { 0 } else { 2 * partial.len() }
    }

    /// Returns the length of an append-only accumulator, in the unit of its chunks' offsets.
    fn get_length(&self) -> usize {
        0
    }

    /// Writes the contents of an append-only accumulator from `offset` on.
    fn write_chunk(&self, _offset: usize, _out: &mut Writer<'_>) {}

    /// Adds what [`Accumulator::write_chunk`] wrote. Chunks arrive in any order.
    fn read_chunk(&mut self, _offset: usize, _chunk: Tuple<'_>) {}
}
