//! Tests of map state, paired with a table that forces full snapshots, and of the timer queue.

use std::collections::BTreeMap;

use anyhow::Result;
use gale_spi::Snapshot;
use gale_tuple::{Tuple, Value, Writer};

use super::table::TestColumns;
use super::{SEED_COUNT, STEP_COUNT, Store, generate_key};
use crate::{
    ExpiringValue, KeyedStateBackend, MapState, MapValue, TableOptions, TableState, TimerQueue, Ttl,
};

const TTL: i64 = 100;

#[derive(Clone, Copy, Debug, PartialEq)]
struct UpdateTime(Option<i64>);

impl MapValue for UpdateTime {
    type Context = ();

    const NAMESPACE: Option<&'static str> = Some("test");

    fn write(&self, (): &(), out: &mut Writer<'_>) {
        out.value(self.0.map_or(Value::Null, Value::Int));
    }

    fn read((): &mut (), value: Tuple<'_>) -> Result<Self> {
        Ok(UpdateTime(value.get(0).as_int()))
    }
}

impl ExpiringValue for UpdateTime {
    fn update_time(&self) -> Option<i64> {
        self.0
    }

    fn set_update_time(&mut self, time: i64) {
        self.0 = Some(time);
    }
}

type Map = MapState<1, UpdateTime>;

fn read_contents(map: &Map) -> BTreeMap<(Vec<u8>, [i64; 1]), UpdateTime> {
    let entries = map.find_entries(|_| true).into_iter();
    entries
        .map(|(id, part)| ((map.get_key(id).to_vec(), part), *map.get(id, part).unwrap()))
        .collect()
}

#[test]
fn map_with_removals_and_ttl_matches_the_model() {
    let create_backend = || {
        let table = TableState::new(TestColumns::<false>::default(), TableOptions::default());
        KeyedStateBackend::new((table, Map::default()))
    };
    for seed in 0..SEED_COUNT {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut backend = create_backend();
        let mut model = BTreeMap::new();
        let mut store = Store::default();
        let mut ttl = Ttl::new(TTL, 1);
        let mut watermark = 0;
        for step in 0..STEP_COUNT {
            let (table, map) = &mut backend.state;
            let key = generate_key(&mut rng, 8);
            let part = [rng.i64(-2..2)];
            let id = map.find_key(&key);
            match rng.u8(..16) {
                0..7 => {
                    let value = UpdateTime((rng.u8(..4) > 0).then_some(watermark));
                    match id.and_then(|id| map.get_mut(id, part)) {
                        Some(current) => *current = value,
                        None => _ = map.insert(&key, part, value),
                    }
                    model.insert((key, part), value);
                }
                7..11 => {
                    assert_eq!(id.and_then(|id| map.remove(id, part)), model.remove(&(key, part)))
                }
                11 => {
                    watermark += rng.i64(1..30);
                    for (id, part) in map.find_expired(&mut ttl, watermark) {
                        map.remove(id, part);
                    }
                    model.retain(|_, time| *time.0.get_or_insert(watermark) + TTL > watermark);
                }
                12 => {
                    let slot = table.resolve_key(&key);
                    table.reset_row(slot);
                }
                _ => {
                    let restored =
                        store.checkpoint_and_preload(&mut backend, create_backend, &mut rng);
                    assert_eq!(read_contents(&restored.state.1), model, "seed {seed}, step {step}");
                    if rng.bool() {
                        backend = restored;
                    }
                    // A key with no entries has released its id.
                    let has_entries = model.keys().any(|(other, _)| *other == key);
                    assert_eq!(backend.state.1.find_key(&key).is_some(), has_entries);
                    assert!(store.checkpoint(&mut backend).changes.is_empty());
                }
            }
            assert_eq!(read_contents(&backend.state.1), model, "seed {seed}, step {step}");
        }
        assert!(store.removal_count > 0 && store.full_snapshot_count > 0);
    }
}

#[test]
fn timers_fire_in_order_and_an_idle_queue_saves_constant_progress() {
    let mut timers = TimerQueue::new(10, None);
    for (time, payload) in [(25, 'b'), (11, 'z'), (25, 'a')] {
        timers.register(time, payload);
    }
    assert_eq!(timers.get_next_due_time(), Some(20));
    assert_eq!(timers.pop_due(10), None);
    let fired: Vec<_> = std::iter::from_fn(|| timers.pop_due(30)).collect();
    assert_eq!(fired, [(11, 'z'), (25, 'a'), (25, 'b')]);
    assert_eq!(timers.pop_due(1000), None);
    let mut snapshot = Snapshot::default();
    timers.save_progress(&mut snapshot);
    assert_eq!(Tuple::new(&snapshot.items[0]).get(0).as_int(), Some(30));
}
