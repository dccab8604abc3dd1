//! The bolts that transform one tuple at a time. They have state only to emit the [`deletes`] of an
//! updating stream.

mod deletes;
mod filter;
mod map;
mod parse;
mod row_counts;
mod split;

use anyhow::{Context as _, Result};
use gale_spi::{BadTuple, Input, Operator, Output, TaskContext};
use gale_topology::graph::Stream;
use gale_tuple::{Batch, Tuple};

use self::deletes::ChangelogTransform;
pub use self::deletes::DeleteEmitter;
pub(crate) use self::filter::Filter;
pub(crate) use self::map::Map;
pub(crate) use self::parse::Parse;
pub(crate) use self::row_counts::describe_layout;
pub(crate) use self::split::Split;

/// Creates a stateless operator once for each input, since field indices may differ between inputs.
pub fn create_per_input<B: Operator + 'static>(
    context: TaskContext<'_>,
    create: impl Fn(&Stream) -> Result<B>,
) -> Result<Box<dyn Operator>> {
    let transform = PerInput(context.inputs().map(create).collect::<Result<_>>()?);
    Ok(match DeleteEmitter::new(context)? {
        Some(deletes) => Box::new(ChangelogTransform { transform, deletes }),
        None => Box::new(transform),
    })
}

struct PerInput<B>(Vec<B>);

impl<B: Operator> Operator for PerInput<B> {
    fn execute(
        &mut self,
        input: Input<'_>,
        tuple: Tuple<'_>,
        out: &mut Output,
    ) -> Result<(), BadTuple> {
        self.0[input.index].execute(input, tuple, out)
    }

    fn execute_batch(&mut self, input: Input<'_>, batch: &Batch, out: &mut Output) {
        self.0[input.index].execute_batch(input, batch, out);
    }
}

pub(crate) fn find_field_index(input: &Stream, field: &str) -> Result<usize> {
    input.find_slot(field).with_context(|| format!("the input has no field `{field}`"))
}
