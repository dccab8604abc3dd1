//! The `join` bolt.

mod as_of;
mod bounds;
mod layout;
mod pausing;
mod results;
mod time_bounded;
mod unbounded;

use anyhow::Result;
use gale_spi::{Operator, TaskContext};
use gale_topology::spec;
use gale_tuple::{KeyFields, Tuple};

use self::as_of::AsOfJoin;
pub(crate) use self::layout::describe_layout;
pub(crate) use self::pausing::MAX_OUTPUT_SIZE;
use self::pausing::PausingJoin;
use self::time_bounded::TimeBoundedJoin;
use self::unbounded::UnboundedJoin;

/// The indexes of the inputs.
const LEFT: usize = 0;
const RIGHT: usize = 1;

pub(crate) fn create_join(
    context: TaskContext<'_>,
    settings: &spec::Join,
    inputs: &[spec::Input],
) -> Result<Box<dyn Operator>> {
    Ok(if let Some(versioned_input) = settings.find_versioned_input(inputs) {
        Box::new(AsOfJoin::new(context, settings, inputs, versioned_input))
    } else if settings.is_unbounded() {
        Box::new(PausingJoin::new(context, UnboundedJoin::new(context, settings, inputs)))
    } else {
        Box::new(PausingJoin::new(context, TimeBoundedJoin::new(context, settings, inputs)?))
    })
}

fn get_join_key(input: &spec::Input) -> &[String] {
    input.key.as_deref().unwrap_or_default()
}

/// Creates the extractor of each input's join key.
fn create_key_fields(context: TaskContext<'_>, inputs: &[spec::Input]) -> Vec<KeyFields> {
    let sides = context.inputs().zip(inputs);
    sides.map(|(stream, input)| KeyFields::new(stream.find_slots(get_join_key(input)))).collect()
}

/// As in SQL, a key with a null field equals no key.
#[inline]
fn can_match(key: &[u8]) -> bool {
    !Tuple::new(key).values().any(|field| field.is_null())
}
