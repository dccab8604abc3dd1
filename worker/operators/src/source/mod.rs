//! The spouts that need no external system, and the partitioning of a finite input among tasks.

mod block_assignment;
mod changelog;
mod empty;
mod generate;

pub(crate) use self::changelog::with_changelog;
pub use block_assignment::{BlockAssignment, BlockPosition};
pub use empty::EmptySpout;
pub(crate) use generate::GenerateSource;
