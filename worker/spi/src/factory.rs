//! The interface through which the runtime creates components.

use bytes::Bytes;
use gale_topology::Graph;
use gale_topology::graph::{Component, Stream};
use gale_topology::protocol::assignment::TopologyIdentity;
use gale_tuple::{BatchBuilder, Entry};

use crate::{
    DataLoss, Grouping, Operator, Result, SinkCommitter, SourceOperator, StateLayout, TaskContext,
    async_trait,
};

/// The implementation of one task.
pub enum Instance {
    /// The task of a spout.
    Spout(Box<dyn SourceOperator>),
    /// The task of a bolt.
    Bolt(Box<dyn Operator>),
    /// The task of a sink. The operator's output is staged for the committer.
    Sink(Box<dyn Operator>, Box<dyn SinkCommitter>),
}

/// A function that appends the migrated form of a stored entry to a batch.
pub type Migration = Box<dyn FnMut(Entry<'_>, &mut BatchBuilder) -> Result<()> + Send>;

/// The set of components that a binary can run.
#[async_trait]
pub trait ComponentFactory: Send + Sync {
    /// Fails if this worker could not create one of the graph's components.
    fn validate_graph(&self, graph: &Graph) -> Result<()>;

    /// Creates one task.
    fn create(&self, context: TaskContext<'_>) -> Result<Instance>;

    /// Creates the combiner that each sender runs on `input`, if `bolt` pre-aggregates. Its rows go to
    /// `bolt` instead of the tuples, and start with the fields that `input` is grouped by.
    fn create_combiner(
        &self,
        bolt: TaskContext<'_>,
        input: &Stream,
    ) -> Result<Option<Box<dyn Operator>>>;

    /// Creates an operator that decodes dead letters with the current settings of `spout`. Each input
    /// row has the bad tuple and then its [`crate::Origin`].
    fn create_replay_decoder(&self, spout: TaskContext<'_>) -> Result<Box<dyn Operator>>;

    /// Creates the `custom` grouping `name` for one sender.
    fn create_grouping(&self, name: &str, input: &Stream) -> Result<Box<dyn Grouping>>;

    /// Describes the keyed state of `bolt`, or returns `None` if it must stay in memory.
    fn describe_state_layout(&self, bolt: TaskContext<'_>) -> Result<Option<StateLayout>>;

    /// Creates the migration of a bolt's entries from `stored_signature` to its current signature.
    fn create_migration(&self, bolt: TaskContext<'_>, stored_signature: &str) -> Result<Migration>;

    /// Fails if the server that `spout` names now does not have the positions in `items`, and the spout
    /// has `onDataLoss: fail`. An unreachable server is not an error.
    async fn verify_positions(
        &self,
        _topology: &TopologyIdentity,
        _spout: &Component,
        _items: &[Bytes],
    ) -> Result<(), DataLoss> {
        Ok(())
    }

    /// Returns whether the component's executors need dedicated threads.
    fn may_block(&self, component: &Component) -> bool;
}
