//! The columns of the groups. Only the row count is stored.

use anyhow::{Context as _, Result};
use gale_state::{KeyMetadata, StateColumns, estimate_total_size, retain_slots};
use gale_tuple::{Tuple, Value, Writer};

use super::retractable::Retractable;

/// A stored group is the pending-output flag and the row count. An empty group is removed once its
/// delete has been emitted.
#[derive(Default)]
pub(super) struct Groups {
    pub row_counts: Vec<i64>,
    /// For each group, one state for each result. They are derived from the rows, and created with
    /// the first of those.
    pub states: Vec<Box<[Retractable]>>,
}

impl StateColumns for Groups {
    const HAS_OPTIONAL_ROWS: bool = true;

    fn resize(&mut self, row_count: usize) {
        self.row_counts.resize(row_count, 0);
        self.states.resize_with(row_count, Box::default);
    }

    fn retain(&mut self, keep_mask: &[bool]) {
        retain_slots(&mut self.row_counts, keep_mask);
        retain_slots(&mut self.states, keep_mask);
    }

    fn reset_row(&mut self, slot: usize) {
        self.row_counts[slot] = 0;
        self.states[slot] = Box::default();
    }

    fn estimate_size(&self, row_count: usize) -> usize {
        estimate_total_size(row_count, |slot| 32 + size_of_val(&*self.states[slot]))
    }

    fn is_row_absent(&self, slot: usize) -> bool {
        self.row_counts[slot] == 0
    }

    fn write_row(&self, slot: usize, metadata: KeyMetadata, out: &mut Writer<'_>) -> Result<()> {
        out.value(metadata.has_pending_output);
        out.value(self.row_counts[slot]);
        Ok(())
    }

    fn read_row(&mut self, slot: usize, value: Tuple<'_>) -> Result<KeyMetadata> {
        self.row_counts[slot] = value.get(1).as_int().context("a stored group has no row count")?;
        let has_pending_output = matches!(value.get(0), Value::Bool(true));
        Ok(KeyMetadata { has_pending_output, ..KeyMetadata::default() })
    }
}
