//! The data that flows through a topology.
//!
//! A [`Batch`] is one buffer of rows. A [`Tuple`] is a view of one row, and a [`Value`] a view of
//! one of its fields, so reading allocates nothing. The same bytes cross queues, the network and
//! checkpoints unchanged.
//!
//! ```
//! use gale_tuple::{BatchBuilder, Value};
//!
//! let mut rows = BatchBuilder::default();
//! rows.push(&["storm".into(), 3.into()]);
//! let batch = rows.take();
//! assert_eq!(batch.iter().next().unwrap().get(1), Value::Int(3));
//! ```

#![deny(missing_docs)]

mod batch;
pub mod decimal;
mod encoding;
mod entry;
#[cfg(test)]
mod fuzz;
pub mod json;
mod key;
mod order;
pub mod short;
mod suggest;
mod text;
pub mod time;
mod value;

pub use batch::{Batch, BatchBuilder, BuilderPosition, Rows, Tuple};
pub use decimal::Decimal;
pub use encoding::{Values, Writer};
pub use entry::Entry;
pub use key::{
    KEY_GROUP_COUNT, KeyFields, get_group_owner, get_key_group, get_owned_groups, hash_key,
};
pub use suggest::{find_nearest_name, format_suggestion};
pub use text::Text;
pub use value::{List, Map, Value};

/// The maximum size of a record that a spout accepts, in bytes.
pub const MAX_RECORD_SIZE: usize = 16 << 20;
