use std::collections::BTreeMap;

use gale_tuple::{BatchBuilder, Tuple};

use super::{SEED_COUNT, STEP_COUNT, Store, generate_key};
use crate::{BytesColumn, KeyedStateBackend, MultimapState, RowSetKind, Ttl};

const APPENDED: usize = 0;
const UPDATED: usize = 1;

/// The key, time and value of each row, by its set and a unique identity.
type Model = BTreeMap<(usize, Vec<u8>), (Vec<u8>, i64, i64)>;

fn list_rows(state: &MultimapState) -> Model {
    let mut rows = Model::new();
    for (slot, set) in (0..state.keys().len()).flat_map(|slot| [(slot, APPENDED), (slot, UPDATED)])
    {
        let key = state.keys().get_key(slot);
        assert_eq!(state.iter_rows(set, slot).count(), state.count_rows(set, slot));
        for row in state.iter_rows(set, slot).map(|id| state.get_row(id)) {
            let identity = [if set == APPENDED { key } else { &[] }, row.identity].concat();
            let value =
                (key.to_vec(), row.tuple.time().unwrap(), row.tuple.get(0).as_int().unwrap());
            assert_eq!((rows.insert((set, identity), value), row.slot), (None, slot));
        }
    }
    rows
}

#[test]
fn multimap_matches_a_map_through_moves_removals_expiry_and_restores() {
    let create_backend = || {
        KeyedStateBackend::new(MultimapState::new(vec![
            RowSetKind::AppendOnly,
            RowSetKind::Updating,
        ]))
    };
    for seed in 0..SEED_COUNT {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut store, mut backend, mut model) =
            (Store::default(), create_backend(), Model::new());
        let key_count = [3, 1000][seed as usize % 2];
        for step in 0..STEP_COUNT as i64 {
            let state = &mut backend.state;
            let (key, identity) = (generate_key(&mut rng, key_count), generate_key(&mut rng, 12));
            let slot = state.resolve_key(&key);
            let old_id = state.find_row(UPDATED, &identity);
            assert_eq!(old_id.is_some(), model.contains_key(&(UPDATED, identity.clone())));
            match rng.u8(..20) {
                0 => {
                    let index = state.count_rows(APPENDED, slot) as i64;
                    let id = state.append_row(APPENDED, slot, Some(step), |out| out.value(-step));
                    let identity = state.get_row(id).identity;
                    assert_eq!(Tuple::new(identity).get(0).as_int(), Some(index));
                    model.insert((APPENDED, [&key, identity].concat()), (key, step, -step));
                }
                1 => {
                    let expired = state.find_expired(UPDATED, &mut Ttl::new(10, 1), step);
                    expired.into_iter().for_each(|id| state.remove_row(id));
                    model.retain(|(set, _), row| *set == APPENDED || row.1 + 10 > step);
                }
                2..8 => {
                    old_id.into_iter().for_each(|id| state.remove_row(id));
                    model.remove(&(UPDATED, identity));
                }
                _ => {
                    if let Some(id) = old_id.filter(|&id| state.get_row(id).slot != slot) {
                        state.remove_row(id);
                    }
                    let mut rows = BatchBuilder::default();
                    rows.time = Some(step);
                    rows.push(&[(-step).into()]);
                    state.put_row(UPDATED, slot, &identity, rows.iter().next().unwrap());
                    model.insert((UPDATED, identity), (key, step, -step));
                }
            }
            if rng.u8(..10) == 0 {
                store.checkpoint(&mut backend);
                assert_eq!(store.entries.len(), model.len(), "seed {seed}");
                assert!(backend.state.keys().len() <= 3 * model.len() + 10, "seed {seed}");
            } else if rng.u8(..20) == 0 {
                backend = store.checkpoint_and_preload(&mut backend, create_backend, &mut rng);
            }
            assert_eq!(list_rows(&backend.state), model, "seed {seed}, step {step}");
        }
        assert!(store.removal_count > 0);
    }
}

#[test]
fn byte_strings_keep_their_indexes_across_pages_and_compactions() {
    let mut rng = fastrand::Rng::with_seed(1);
    let (mut column, mut model) = (BytesColumn::default(), BTreeMap::new());
    for step in 0..3000 {
        let bytes = vec![step as u8; [0, 5, 40, 60_000][rng.usize(..4)]];
        let existing = model.keys().nth(rng.usize(..200)).copied();
        let index = existing.unwrap_or_else(|| column.allocate_index());
        assert_eq!(column.get(index), model.remove(&index).unwrap_or_default());
        if rng.u8(..5) == 0 {
            column.free_index(index);
        } else {
            column.set(index, &bytes);
            model.insert(index, bytes);
        }
    }
    assert!(model.iter().all(|(&index, bytes)| index <= 200 && column.get(index) == bytes));
}
