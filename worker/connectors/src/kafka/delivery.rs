//! Tracks which messages of a batch are still to be sent. It does no I/O.

use std::collections::HashSet;

use gale_spi::Bisector;

/// The rows of one batch that are neither delivered nor rejected.
///
/// A broker rejects a whole record batch, for its size or for one record in it, so rows are sent again in
/// smaller groups until one fails alone. Rows are always sent in their original order.
pub(super) struct DeliveryQueue {
    /// The indexes of rows. Those in the bisector's remaining range are still to be sent.
    row_indexes: Vec<usize>,
    bisector: Bisector,
}

impl DeliveryQueue {
    pub fn new(row_count: usize) -> Self {
        DeliveryQueue { row_indexes: (0..row_count).collect(), bisector: Bisector::new(row_count) }
    }

    /// Returns the indexes of the rows to send next, or `None` if no row remains.
    pub fn next_group(&self) -> Option<&[usize]> {
        Some(&self.row_indexes[self.bisector.next_range()?])
    }

    /// Records that the whole group is delivered.
    pub fn record_success(&mut self) {
        self.bisector.record_success(self.next_group().map_or(0, <[_]>::len));
    }

    /// Records that the broker has rejected rows of the group, and keeps `retries` of it. If the group had
    /// one row, this drops that row and returns its index.
    pub fn record_rejection(&mut self, retries: &[usize]) -> Option<usize> {
        if let Some(&[row_index]) = self.next_group() {
            self.bisector.skip_items(1);
            return Some(row_index);
        }
        self.retain_rows(retries);
        self.bisector.record_failure(retries.len());
        None
    }

    /// Removes all rows of the group except `retries`, which must be a subsequence of it.
    pub fn retain_rows(&mut self, retries: &[usize]) {
        let Some(range) = self.bisector.next_range() else { return };
        self.row_indexes[range.end - retries.len()..range.end].copy_from_slice(retries);
        self.bisector.skip_items(range.len() - retries.len());
    }
}

/// Returns the rows of `group` that have failed, and all later rows with the same keys, so that the last
/// value of each key stays last.
pub(super) fn select_retries<'k>(
    group: &[usize],
    has_failed: impl Fn(usize) -> bool,
    get_key: impl Fn(usize) -> Option<&'k [u8]>,
) -> Vec<usize> {
    let mut failed_keys = HashSet::new();
    let needs_retry = |&row_index: &usize| {
        let key = get_key(row_index);
        if has_failed(row_index) {
            failed_keys.extend(key);
            return true;
        }
        key.is_some_and(|key| failed_keys.contains(key))
    };
    group.iter().copied().filter(needs_retry).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn only_invalid_rows_are_rejected_and_each_key_ends_with_its_last_value() {
        const KEYS: [Option<&[u8]>; 3] = [None, Some(b"a"), Some(b"b")];
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let row_count = rng.usize(..40);
            let keys: Vec<_> = (0..row_count).map(|_| KEYS[rng.usize(..3)]).collect();
            let (invalid, valid): (Vec<_>, Vec<_>) = (0..row_count).partition(|_| rng.u8(..8) == 0);
            let mut queue = DeliveryQueue::new(row_count);
            let mut log = Vec::new();
            let mut rejected = Vec::new();
            while let Some(group) = queue.next_group() {
                let is_outage = rng.u8(..10) == 0;
                // An invalid row fails the other rows of its record batch too.
                let is_affected = is_outage || group.iter().any(|row| invalid.contains(row));
                let (failed, delivered): (Vec<usize>, Vec<usize>) = group
                    .iter()
                    .partition(|row| invalid.contains(row) || (is_affected && rng.bool()));
                log.extend(delivered);
                let retries = select_retries(group, |row| failed.contains(&row), |row| keys[row]);
                if failed.is_empty() {
                    queue.record_success();
                } else if is_outage {
                    queue.retain_rows(&retries);
                } else {
                    rejected.extend(queue.record_rejection(&retries));
                }
            }
            assert_eq!(rejected, invalid);
            assert_eq!(BTreeSet::from_iter(&log), BTreeSet::from_iter(&valid));
            for key in &KEYS[1..] {
                let find_last =
                    |rows: &[usize]| rows.iter().copied().rfind(|&row| keys[row] == *key);
                assert_eq!(find_last(&log), find_last(&valid));
            }
        }
    }
}
