//! The rows from components of other kinds whose tuple trees are not complete.

use std::collections::{BTreeMap, BTreeSet};

use gale_spi::InputRows;
use gale_tuple::{Batch, Tuple};

struct PendingRows {
    input: InputRows,
    /// The number of earlier attempts.
    failure_count: u32,
    oldest_time: i64,
    is_resolved: Vec<bool>,
    unresolved_count: usize,
    /// Each row as a batch. It is built at the first failure, so that failures take linear time.
    single_rows: Vec<Batch>,
}

/// Rows have consecutive ids.
#[derive(Default)]
pub(super) struct PendingInput {
    /// The batches by the id of their first row.
    batches: BTreeMap<i64, PendingRows>,
    /// The oldest time and the first id of each batch.
    times: BTreeSet<(i64, i64)>,
    next_id: i64,
    row_count: usize,
}

impl PendingInput {
    pub fn row_count(&self) -> usize {
        self.row_count
    }

    pub fn get_oldest_time(&self) -> Option<i64> {
        self.times.first().map(|&(time, _)| time)
    }

    /// Adds `input`, and returns the id of its first row.
    pub fn add_rows(&mut self, input: InputRows, failure_count: u32) -> i64 {
        let (first_id, row_count) = (self.next_id, input.rows.len());
        let oldest_time = input.rows.iter().filter_map(|row| row.time()).min().unwrap_or(i64::MAX);
        self.next_id += row_count as i64;
        self.row_count += row_count;
        self.times.insert((oldest_time, first_id));
        let rows = PendingRows {
            input,
            failure_count,
            oldest_time,
            is_resolved: vec![false; row_count],
            unresolved_count: row_count,
            single_rows: Vec::new(),
        };
        self.batches.insert(first_id, rows);
        first_id
    }

    /// Removes the row `id`. If it `has_failed`, returns it with the number of its failures.
    pub fn resolve_row(&mut self, id: i64, has_failed: bool) -> Option<(InputRows, u32)> {
        let (&first_id, batch) = self.batches.range_mut(..=id).next_back()?;
        let index = (id - first_id) as usize;
        if std::mem::replace(batch.is_resolved.get_mut(index)?, true) {
            return None;
        }
        let failure = has_failed.then(|| {
            if batch.single_rows.is_empty() {
                batch.single_rows = batch.input.rows.iter().map(Batch::from).collect();
            }
            let rows = std::mem::take(&mut batch.single_rows[index]);
            (InputRows { rows, ..batch.input }, batch.failure_count + 1)
        });
        self.row_count -= 1;
        batch.unresolved_count -= 1;
        if batch.unresolved_count == 0 {
            self.times.remove(&(batch.oldest_time, first_id));
            self.batches.remove(&first_id);
        }
        failure
    }

    /// Returns each row with the batch that it arrived in.
    pub fn iter_rows(&self) -> impl Iterator<Item = (&InputRows, Tuple<'_>)> {
        self.batches.values().flat_map(|batch| {
            let rows = batch.input.rows.iter().zip(&batch.is_resolved);
            rows.filter(|(_, is_resolved)| !**is_resolved).map(|(row, _)| (&batch.input, row))
        })
    }
}
