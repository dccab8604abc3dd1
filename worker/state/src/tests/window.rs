//! Tests of window state: pane expiry without removals, and the cleanup of expired entries.

use std::collections::BTreeMap;

use super::table::{Row, TestColumns};
use super::{SEED_COUNT, STEP_COUNT, Store, generate_key};
use crate::{KeyBatch, KeyedStateBackend, WindowState};

type Backend = KeyedStateBackend<WindowState<TestColumns<false>>>;

fn read_contents(backend: &Backend) -> BTreeMap<(i64, Vec<u8>), Row> {
    let mut contents = BTreeMap::new();
    for (&pane, table) in backend.state.panes() {
        for (slot, row) in table.rows().columns.0.iter().enumerate() {
            contents.insert((pane, table.rows().keys.get_key(slot).to_vec()), row.clone());
        }
    }
    contents
}

#[test]
fn tumbling_window_state_matches_the_model() {
    let create_backend = || Backend::new(WindowState::new(TestColumns::default(), false));
    for seed in 0..SEED_COUNT {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut backend = create_backend();
        let mut model = BTreeMap::<_, Row>::new();
        let mut store = Store::default();
        let mut batch = KeyBatch::default();
        let mut first_open_pane = -10;
        for step in 0..STEP_COUNT {
            match rng.u8(..12) {
                0..8 => {
                    let pane = first_open_pane + rng.i64(0..4);
                    let keys = [(); 3].map(|()| generate_key(&mut rng, 10));
                    keys.iter().for_each(|key| batch.push(key));
                    let table = backend.state.get_or_create_pane(pane);
                    table.resolve_batch(&mut batch);
                    let columns = table.update_rows(batch.slots());
                    for (key, &slot) in keys.into_iter().zip(batch.slots()) {
                        let number = rng.i64(0..100);
                        columns.0[slot as usize].set_number(number, true);
                        model.entry((pane, key)).or_default().set_number(number, true);
                    }
                }
                8 => {
                    first_open_pane += 1;
                    backend.state.close_window(first_open_pane, first_open_pane);
                    model.retain(|(pane, _), _| *pane >= first_open_pane);
                }
                _ => {
                    store.checkpoint(&mut backend);
                    let mut restored = create_backend();
                    if let Some(end) = store.progress {
                        restored.state.close_window(end, end);
                    }
                    store.restore(&mut restored, &mut rng);
                    assert_eq!(read_contents(&restored), model, "seed {seed}, step {step}");
                    if rng.bool() {
                        backend = restored;
                    }
                }
            }
            assert_eq!(read_contents(&backend), model, "seed {seed}, step {step}");
        }
        assert_eq!(store.removal_count, 0);
        assert!((1..store.incremental_snapshot_count).contains(&store.full_snapshot_count));
    }
}
