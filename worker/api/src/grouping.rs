use std::ops::Range;

use gale_tuple::Tuple;

/// A partitioner for an input with `grouping: custom`.
pub trait Grouping: Send {
    /// Calls `send` with the index of each task in `tasks` that must receive `tuple`.
    fn choose(&mut self, tuple: Tuple<'_>, tasks: Range<usize>, send: &mut dyn FnMut(usize));
}
