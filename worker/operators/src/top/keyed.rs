//! Ranks the latest row of each key.

use anyhow::Result;
use gale_spi::{BadTuple, Input, Output, Snapshot};
use gale_state::{KeyedStateBackend, RowColumn, TableOptions, TableState, Ttl};
use gale_topology::graph::{DeleteCodec, Stream};
use gale_tuple::{Entry, KeyFields, Tuple};

use super::leaders::Leaders;
use super::{RankOrder, TopNState};

/// Only an input with deletes pays for tracking which keys have a row.
pub(super) struct KeyedTopN<const HAS_DELETES: bool> {
    key_fields: KeyFields,
    deletes: Option<DeleteCodec>,
    backend: KeyedStateBackend<TableState<RowColumn<HAS_DELETES>>>,
    /// The ids of the leaders are slots.
    leaders: Leaders,
}

impl<const HAS_DELETES: bool> KeyedTopN<HAS_DELETES> {
    pub fn new(input: &Stream, key_names: &[String]) -> Self {
        let options = TableOptions { ttl: input.ttl().map(Ttl::from), ..TableOptions::default() };
        let table = TableState::new(RowColumn::new(input.fields.len()), options);
        KeyedTopN {
            key_fields: KeyFields::new(input.find_slots(key_names)),
            deletes: DeleteCodec::new(input),
            backend: KeyedStateBackend::new(table),
            leaders: Leaders::default(),
        }
    }
}

impl<const HAS_DELETES: bool> TopNState for KeyedTopN<HAS_DELETES> {
    #[inline]
    fn apply_tuple(
        &mut self,
        order: &RankOrder,
        input: Input<'_>,
        tuple: Tuple<'_>,
        out: &mut Output,
    ) -> Result<bool, BadTuple> {
        let row = match &self.deletes {
            Some(deletes) if deletes.is_delete(tuple) => Tuple::new(&[]),
            // A row without a score is kept, since `orderBy` may change.
            Some(_) if order.get_score(tuple).is_null() => tuple,
            Some(_) if !order.accept_update(input, tuple, out) => Tuple::new(&[]),
            Some(_) => tuple,
            None => order.check_score(tuple).map(|()| tuple)?,
        };
        let table = &mut self.backend.state;
        let slot = table.resolve_key(self.key_fields.key(tuple));
        let rows = table.update_row(slot, tuple.time());
        let was_in_top =
            self.leaders.remove_row(order, slot as u32, |slot| rows.get(slot as usize));
        rows.set(slot, row);
        let is_in_top = self.leaders.insert_row(order, slot as u32, |slot| rows.get(slot as usize));
        Ok(was_in_top || is_in_top)
    }

    fn iter_top_rows(&mut self, order: &RankOrder) -> impl Iterator<Item = Tuple<'_>> {
        let table = &self.backend.state;
        let get_row = |slot| table.rows().columns.get(slot as usize);
        self.leaders.iter_top_rows(order, 0..table.slot_count() as u32, get_row)
    }

    fn remove_expired(&mut self, watermark: i64) -> bool {
        let has_removed = self.backend.state.remove_expired(watermark, |_| {});
        if has_removed {
            // The slots have been renumbered.
            self.leaders = Leaders::default();
        }
        has_removed
    }

    fn save(&mut self, snapshot: &mut Snapshot) {
        let table = &self.backend.state;
        let get_key = |slot: u32| table.rows().keys.get_key(slot as usize).to_vec();
        let keys: Vec<_> = self.leaders.ids_mut().iter().copied().map(get_key).collect();
        self.backend.save(snapshot);
        // The slots of deleted keys may have been freed.
        for (id, key) in self.leaders.ids_mut().iter_mut().zip(keys) {
            *id = self.backend.state.resolve_key(&key) as u32;
        }
    }

    /// There are leaders only if the entry comes from disk, and then its key is new to the table.
    fn restore(&mut self, order: &RankOrder, entry: Entry<'_>) -> Result<()> {
        let slot = self.backend.state.slot_count() as u32;
        self.backend.restore(entry)?;
        let table = &self.backend.state;
        if table.slot_count() > slot as usize {
            self.leaders.insert_row(order, slot, |slot| table.rows().columns.get(slot as usize));
        }
        Ok(())
    }

    fn estimate_size(&self) -> Option<usize> {
        Some(self.backend.estimate_size())
    }

    fn retain_leaders(&mut self) -> Vec<Vec<u8>> {
        let table = &mut self.backend.state;
        table.evict_keys(&self.leaders.compact_ids(table.slot_count()));
        (0..table.slot_count()).map(|slot| table.rows().keys.get_key(slot).to_vec()).collect()
    }

    fn rescan_if_needed(&mut self, order: &RankOrder) -> bool {
        let is_needed = self.leaders.needs_rescan(order);
        drop(self.iter_top_rows(order));
        is_needed
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use gale_topology::spec::Top;
    use gale_tuple::{BatchBuilder, Value};

    use super::*;

    #[test]
    fn ranking_is_exact_while_scores_increase_decrease_and_become_null() {
        let input = Stream::new("default", ["k", "v", "pad"].map(String::from).into());
        let key = Some(vec!["k".into()]);
        let settings = Top { limit: 3, order_by: "v".into(), key, ..Top::default() };
        let order = RankOrder::new(&settings, &input).unwrap();
        for seed in 0..20 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut state = KeyedTopN::<false>::new(&input, &["k".into()]);
            let mut model = BTreeMap::new();
            let mut actual: Vec<(i128, i128)> = Vec::new();
            for step in 0..1500 {
                // Lowering the leaders' scores forces scans.
                let key = actual
                    .first()
                    .filter(|_| step > 300 && rng.bool())
                    .map_or(rng.i64(..200).rem_euclid(200), |leader| leader.0 as i64);
                let value = (rng.u8(..10) > 0).then(|| rng.i64(0..50) - step / 10);
                let mut rows = BatchBuilder::default();
                rows.push(&[
                    key.into(),
                    value.map_or(Value::Null, Value::Int),
                    "xyz"[rng.usize(..3)..].into(),
                ]);
                model.insert(key, value);
                let source = Input { index: 0, task: 1, fields: &input.fields };
                let (row, out) = (rows.iter().next().unwrap(), &mut Output::new("top", 0));
                if state.apply_tuple(&order, source, row, out).ok() == Some(true) {
                    let get_integer = |row: Tuple<'_>, index| row.get(index).as_whole().unwrap();
                    actual = state
                        .iter_top_rows(&order)
                        .take(3)
                        .map(|row| (get_integer(row, 0), get_integer(row, 1)))
                        .collect();
                }
                let mut expected: Vec<_> = model
                    .iter()
                    .filter_map(|(key, value)| Some((i128::from(*key), i128::from((*value)?))))
                    .collect();
                expected.sort_by_key(|&(key, value)| (-value, key));
                assert_eq!(actual, expected[..expected.len().min(3)], "seed {seed}, step {step}");
            }
        }
    }
}
