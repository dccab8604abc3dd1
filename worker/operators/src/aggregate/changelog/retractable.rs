//! The state from which a function's result follows without reading all rows of its group.
//!
//! The registered accumulator still computes each result, from a summary of the arguments. So the
//! rules for types, null and NaN are those of an append-only aggregate.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use gale_topology::graph::FunctionKind;
use gale_tuple::{KeyFields, Tuple, Value, Values, Writer};
use smallvec::SmallVec;

use super::rows::Row;
use super::sum::RetractableSum;
use super::table::PendingGroup;
use crate::aggregate::accumulators::describe_conflict;
use crate::aggregate::functions::Column;

type EncodedValue = SmallVec<[u8; 16]>;

/// The state of one result of one group.
pub(super) enum Retractable {
    /// The result is the group's row count.
    Count,
    Sum(RetractableSum),
    /// The number of rows with each argument, for a function that selects the least or the greatest.
    Sorted(BTreeMap<SortedValue, i64>),
    /// The number of rows with each canonical argument.
    Distinct(foldhash::HashMap<EncodedValue, i64>),
    /// The result is recomputed from all rows.
    Recomputed,
}

/// An encoded value. Equal values of different types, such as `1` and `1.0`, stay distinct.
#[derive(PartialEq, Eq)]
pub(super) struct SortedValue(EncodedValue);

impl SortedValue {
    #[inline]
    fn get(&self) -> Value<'_> {
        Tuple::new(&self.0).get(0)
    }
}

impl Ord for SortedValue {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        self.get().total_cmp(&other.get()).then_with(|| self.0.cmp(&other.0))
    }
}

impl PartialOrd for SortedValue {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Retractable {
    pub fn new(function: FunctionKind) -> Self {
        use FunctionKind::*;
        match function {
            Count => Retractable::Count,
            Sum | Avg => Retractable::Sum(RetractableSum::default()),
            // The argument of the last four is a list that starts with its order.
            Min | Max | MinBy | MaxBy | First | Last => Retractable::Sorted(BTreeMap::new()),
            CountDistinct => Retractable::Distinct(Default::default()),
            _ => Retractable::Recomputed,
        }
    }

    /// Adds the argument in `encoded` if `sign` is 1, and retracts it if `sign` is -1.
    #[inline]
    pub fn update(&mut self, encoded: &[u8], sign: i64) {
        let argument = Tuple::new(encoded).get(0);
        match self {
            _ if argument.is_null() => {}
            Retractable::Count | Retractable::Recomputed => {}
            Retractable::Sum(sum) => sum.update(argument, sign),
            Retractable::Sorted(counts) => {
                update_count(counts, SortedValue(SmallVec::from_slice(encoded)), sign)
            }
            Retractable::Distinct(counts) => {
                let value = KeyFields::of_value(encoded);
                match counts.get_mut(&*value) {
                    Some(count) if *count + sign == 0 => _ = counts.remove(&*value),
                    Some(count) => *count += sign,
                    None => _ = counts.insert(SmallVec::from_slice(&value), sign),
                }
            }
        }
    }
}

/// Adds `sign` to the count of `key`. A count of 0 has no entry.
#[inline]
pub(super) fn update_count<K: Ord>(counts: &mut BTreeMap<K, i64>, key: K, sign: i64) {
    match counts.entry(key) {
        Entry::Occupied(entry) if *entry.get() + sign == 0 => _ = entry.remove(),
        entry => *entry.or_default() += sign,
    }
}

/// Computes the results of one group at a time.
pub(super) struct ResultWriter {
    /// Each has one accumulator.
    columns: Vec<(FunctionKind, Column)>,
    buffer: Vec<u8>,
    /// The slot of that accumulator, once for each argument in `buffer`.
    slots: Vec<u32>,
    scanned_count: usize,
}

impl ResultWriter {
    pub fn new(functions: &[FunctionKind]) -> Self {
        let mut columns: Vec<_> =
            functions.iter().map(|&function| (function, Column::new(function))).collect();
        columns.iter_mut().for_each(|(_, column)| column.resize(1));
        ResultWriter { columns, buffer: Vec::new(), slots: Vec::new(), scanned_count: 0 }
    }

    /// Returns the number of arguments that have been scanned since the last call, beyond the two
    /// that a result may read in constant time.
    pub fn take_scanned_count(&mut self) -> u32 {
        std::mem::take(&mut self.scanned_count).try_into().unwrap_or(u32::MAX)
    }

    /// Writes the results of `group`. `conflicts` gets one reason for each result that skips values.
    pub fn write_results(
        &mut self,
        group: &PendingGroup<'_>,
        out: &mut Writer<'_>,
        conflicts: &mut Vec<String>,
    ) -> Result<(), String> {
        for (index, ((function, column), state)) in
            self.columns.iter_mut().zip(group.states).enumerate()
        {
            column.reset(0);
            self.buffer.clear();
            self.slots.clear();
            let mut push_argument = |encoded: &[u8]| {
                Writer::new(&mut self.buffer).encoded(encoded);
                self.slots.push(0);
            };
            match state {
                Retractable::Count => {
                    out.value(group.row_count);
                    continue;
                }
                Retractable::Distinct(counts) => {
                    out.value(counts.len() as i64);
                    continue;
                }
                Retractable::Sum(sum) => {
                    sum.write_partial(&mut Writer::new(&mut self.buffer));
                    column.merge_partial(0, &mut Values::new(&self.buffer))?;
                }
                Retractable::Sorted(counts) => {
                    match counts.keys().next().zip(counts.keys().next_back()) {
                        Some((least, greatest))
                            if least.get().type_rank() == greatest.get().type_rank() =>
                        {
                            push_argument(&least.0);
                            push_argument(&greatest.0);
                        }
                        // The accumulator chooses among the types.
                        _ => counts.keys().for_each(|value| push_argument(&value.0)),
                    }
                }
                Retractable::Recomputed => {
                    let mut rows: Vec<_> = group.iter_rows().collect();
                    // The order of arrival depends on coalescing, and the order of keys does not.
                    if *function == FunctionKind::List {
                        rows.sort_unstable_by(|left, right| {
                            let [left, right] = [left, right]
                                .map(|row| Row::split_identity(row.identity()))
                                .map(|(index, key)| (index, Values::new(key)));
                            left.0.cmp(&right.0).then_with(|| Value::total_cmp_all(left.1, right.1))
                        });
                    }
                    rows.iter()
                        .for_each(|row| push_argument(Tuple::new(row.arguments()).field(index)));
                }
            }
            self.scanned_count += self.slots.len().saturating_sub(2);
            let mut conflict = None;
            column.add_batch(&self.slots, Values::new(&self.buffer), &mut |_, reason| {
                conflict.get_or_insert(reason);
            });
            conflicts.extend(conflict.as_deref().map(describe_conflict));
            column.write_result(0, out)?;
        }
        Ok(())
    }
}
