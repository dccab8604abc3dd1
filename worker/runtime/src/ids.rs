//! Typed identifiers, so that the compiler rejects one kind of integer in place of another.
//!
//! Protobuf, `gale-spi` and `gale-topology` use plain integers. They are wrapped where they enter
//! the runtime, mostly in [`crate::plan`], and unwrapped where they leave it.

macro_rules! define_ids {
    ($($(#[$doc:meta])* $name:ident($integer:ty);)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) struct $name(pub $integer);

        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.0.fmt(formatter)
            }
        }
    )*};
}

define_ids! {
    /// The sequence number of a checkpoint within its run, from 1.
    Epoch(u64);
    /// The fencing token of a run. It is greater than that of every earlier run of the lineage.
    FencingToken(u64);
    /// The id of a task in the whole topology, from 1. Frames are addressed by it.
    TaskId(u32);

    /// The index of a component in the plan.
    ComponentIndex(usize);
    /// The index of a task among the tasks of its component.
    TaskIndex(usize);
    /// The index of an executor among the executors of its component.
    ExecutorIndex(usize);
    /// The index of an input among the inputs of its component.
    InputIndex(usize);
    /// The index of a stream among the output streams of its component.
    StreamIndex(usize);
    /// The index of a worker among the members of an assignment.
    WorkerIndex(usize);

    /// The index of a node in its chain.
    NodeIndex(usize);
    /// The index of a record writer in its chain.
    WriterIndex(usize);
    /// The index of an outbox in its chain.
    OutboxIndex(usize);
}

impl Epoch {
    /// The epoch of a run before its first checkpoint.
    pub const INITIAL: Epoch = Epoch(0);

    pub fn next(self) -> Epoch {
        Epoch(self.0 + 1)
    }
}

impl FencingToken {
    /// The placeholder for work that precedes a claim, and writes nothing.
    pub const UNCLAIMED: FencingToken = FencingToken(0);
}

impl TaskId {
    pub const FIRST: TaskId = TaskId(1);
}

impl TaskIndex {
    pub const FIRST: TaskIndex = TaskIndex(0);
}

impl WorkerIndex {
    /// The first member of an assignment runs the coordinator.
    pub const COORDINATOR: WorkerIndex = WorkerIndex(0);
}

impl NodeIndex {
    /// The first node receives the chain's input.
    pub const HEAD: NodeIndex = NodeIndex(0);
}

impl OutboxIndex {
    /// The first outbox of every chain holds its dead letters.
    pub const DEAD_LETTERS: OutboxIndex = OutboxIndex(0);
}

/// Consecutive task ids, such as those of one component.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TaskIdRange {
    pub first: TaskId,
    pub count: usize,
}

impl TaskIdRange {
    /// Returns the id at `offset` from the first.
    pub fn get_id(self, offset: usize) -> TaskId {
        TaskId(self.first.0 + offset as u32)
    }

    /// Returns the offset of `id` from the first, or `None` if it is outside the range.
    pub fn find_offset(self, id: TaskId) -> Option<usize> {
        let offset = id.0.checked_sub(self.first.0)? as usize;
        (offset < self.count).then_some(offset)
    }

    pub fn iter(self) -> impl Iterator<Item = TaskId> {
        (0..self.count).map(move |offset| self.get_id(offset))
    }
}

/// Lets a `Vec` of `$element` be indexed by `$index`.
macro_rules! impl_index {
    ($index:ty => $element:ty) => {
        impl std::ops::Index<$index> for Vec<$element> {
            type Output = $element;

            #[inline]
            fn index(&self, index: $index) -> &$element {
                &self.as_slice()[index.0]
            }
        }

        impl std::ops::IndexMut<$index> for Vec<$element> {
            #[inline]
            fn index_mut(&mut self, index: $index) -> &mut $element {
                &mut self.as_mut_slice()[index.0]
            }
        }
    };
}
pub(crate) use impl_index;
