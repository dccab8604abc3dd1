//! Seeded property tests that compare the backend with simple models through snapshots and restores.

mod map;
mod multimap;
mod table;
mod timeline;
mod window;

use std::collections::{BTreeMap, BTreeSet};

use gale_spi::Snapshot;
use gale_tuple::{Entry, Tuple, Writer};

use crate::{KeyedState, KeyedStateBackend, read_saved_progress};

const SEED_COUNT: u64 = 40;
const STEP_COUNT: usize = 400;

/// Returns one of `key_count` keys. Every third is too long to be stored inline.
fn generate_key(rng: &mut fastrand::Rng, key_count: usize) -> Vec<u8> {
    let number = rng.usize(..key_count);
    let padding = if number.is_multiple_of(3) { "-".repeat(20) } else { String::new() };
    let mut key = Vec::new();
    Writer::new(&mut key).value(format!("{number}{padding}").as_str());
    key
}

/// A model of the checkpoint store.
#[derive(Default)]
struct Store {
    /// The encoded entries by identity.
    entries: BTreeMap<Vec<u8>, Vec<u8>>,
    progress: Option<i64>,
    items: Vec<Vec<u8>>,
    full_snapshot_count: usize,
    incremental_snapshot_count: usize,
    removal_count: usize,
}

impl Store {
    /// Takes a snapshot of `backend`, applies it, and returns it.
    fn checkpoint<S: KeyedState<Context = ()>>(
        &mut self,
        backend: &mut KeyedStateBackend<S>,
    ) -> Snapshot {
        let mut snapshot = Snapshot::default();
        backend.save(&mut snapshot);
        assert!(snapshot.validation.is_none());
        if snapshot.complete {
            self.entries.clear();
            self.full_snapshot_count += 1;
        } else {
            self.incremental_snapshot_count += 1;
        }
        let mut identities = BTreeSet::new();
        for row in snapshot.changes.iter() {
            let entry = Entry::read(row);
            assert!(identities.insert(entry.identity), "the snapshot has {entry:?} twice");
            if entry.is_removal() {
                assert!(!snapshot.complete, "a full snapshot has the removal {entry:?}");
                self.entries.remove(entry.identity);
                self.removal_count += 1;
            } else {
                self.entries.insert(entry.identity.to_vec(), row.encoded().to_vec());
            }
        }
        self.items = snapshot.items.iter().map(|item| item.to_vec()).collect();
        self.progress = read_saved_progress(snapshot.items.iter().map(|item| Tuple::new(item)));
        snapshot
    }

    /// Restores all entries into `backend` in random order.
    fn restore<S: KeyedState<Context = ()>>(
        &self,
        backend: &mut KeyedStateBackend<S>,
        rng: &mut fastrand::Rng,
    ) {
        let mut rows: Vec<_> = self.entries.values().collect();
        rng.shuffle(&mut rows);
        for row in rows {
            backend.restore(Entry::read(Tuple::new(row))).unwrap();
        }
    }

    /// Takes a checkpoint of `backend`, and returns a backend that has been restored from it. Where
    /// possible that has preloaded the previous checkpoint, and then caught up.
    fn checkpoint_and_preload<S: KeyedState<Context = ()>>(
        &mut self,
        backend: &mut KeyedStateBackend<S>,
        create_backend: impl Fn() -> KeyedStateBackend<S>,
        rng: &mut fastrand::Rng,
    ) -> KeyedStateBackend<S> {
        let mut standby = create_backend();
        self.restore(&mut standby, rng);
        let snapshot = self.checkpoint(backend);
        if snapshot.complete || rng.bool() {
            standby = create_backend();
            self.restore(&mut standby, rng);
        } else {
            for row in snapshot.changes.iter() {
                standby.restore(Entry::read(row)).unwrap();
            }
        }
        standby
    }
}
