//! The updates of an input whose rows a bolt keeps under a partition key, such as a group or a join key.

use std::ops::Range;

use gale_spi::TaskContext;
use gale_topology::graph::{DeleteCodec, Route, Stream};
use gale_tuple::{KeyFields, Tuple, get_key_group, get_owned_groups};

/// Returns the fields by which a bolt finds a row of `stream` if an update can move it to another partition.
pub(crate) fn find_alias_fields(
    stream: &Stream,
    row_key: &[String],
    partition_key: &[String],
) -> Option<KeyFields> {
    let can_move = !partition_key.iter().all(|field| row_key.contains(field));
    can_move.then(|| KeyFields::new(stream.find_slots(row_key)))
}

/// Finds the row that each tuple of an updating input changes, and the partition that it moves to.
pub(crate) struct UpdateResolver {
    row_key: KeyFields,
    partitions: PartitionResolver,
}

/// Finds the partition in which this task stores each tuple of an updating input.
pub(crate) struct PartitionResolver {
    partition_key: KeyFields,
    deletes: Option<DeleteCodec>,
    /// The task's key groups, if every task receives every tuple.
    owned_groups: Option<Range<usize>>,
}

/// The effect of one tuple on one task.
pub(crate) struct RowUpdate<'a> {
    pub row_key: &'a [u8],
    /// The row's new partition key, or `None` if the row is deleted or another task owns that key.
    pub partition_key: Option<&'a [u8]>,
}

impl UpdateResolver {
    pub fn new(
        context: TaskContext<'_>,
        input_index: usize,
        stream: &Stream,
        row_key: &[String],
        partition_key: &[String],
    ) -> Self {
        UpdateResolver {
            row_key: KeyFields::new(stream.find_slots(row_key)),
            partitions: PartitionResolver::new(context, input_index, stream, partition_key),
        }
    }

    #[inline]
    pub fn resolve_update<'a>(&'a mut self, tuple: Tuple<'a>) -> RowUpdate<'a> {
        RowUpdate {
            row_key: self.row_key.key(tuple),
            partition_key: self.partitions.find_partition_key(tuple),
        }
    }
}

impl PartitionResolver {
    pub fn new(
        context: TaskContext<'_>,
        input_index: usize,
        stream: &Stream,
        partition_key: &[String],
    ) -> Self {
        let is_broadcast =
            context.component().inputs[input_index].route == Route::All && context.task_count() > 1;
        PartitionResolver {
            partition_key: KeyFields::new(stream.find_slots(partition_key)),
            deletes: DeleteCodec::new(stream),
            owned_groups: is_broadcast
                .then(|| get_owned_groups(context.task, context.task_count())),
        }
    }

    /// Returns the partition key of `tuple`, or `None` if it is a delete or another task owns that key.
    #[inline]
    pub fn find_partition_key<'a>(&'a mut self, tuple: Tuple<'a>) -> Option<&'a [u8]> {
        if self.deletes.as_ref().is_some_and(|deletes| deletes.is_delete(tuple)) {
            return None;
        }
        let key = self.partition_key.key(tuple);
        let owned_groups = self.owned_groups.as_ref();
        owned_groups.is_none_or(|groups| groups.contains(&get_key_group(key))).then_some(key)
    }
}
