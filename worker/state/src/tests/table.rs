//! Tests of tables: updates, removals, chunks, pending output, TTL, key timers and compaction.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use gale_spi::Snapshot;
use gale_tuple::{Tuple, Value, Writer};

use super::{SEED_COUNT, STEP_COUNT, Store, generate_key};
use crate::{
    KeyBatch, KeyMetadata, KeyedStateBackend, PendingRow, StateColumns, TableOptions, TableState,
    Ttl, retain_slots,
};

const TTL: i64 = 60;
const SWEEP_INTERVAL: i64 = 6;

/// A number for each slot. Unless rows are optional, a key also has an append-only list of its numbers.
#[derive(Clone, Default)]
pub(super) struct TestColumns<const IS_OPTIONAL: bool>(pub Vec<Row>);

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Row {
    number: Option<i64>,
    history: Vec<i64>,
}

impl Row {
    pub fn set_number(&mut self, number: i64, keeps_history: bool) {
        self.number = Some(number);
        self.history.extend(keeps_history.then_some(number));
    }
}

impl<const IS_OPTIONAL: bool> StateColumns for TestColumns<IS_OPTIONAL> {
    const HAS_OPTIONAL_ROWS: bool = IS_OPTIONAL;

    fn resize(&mut self, row_count: usize) {
        self.0.resize(row_count, Row::default());
    }

    fn retain(&mut self, keep_mask: &[bool]) {
        retain_slots(&mut self.0, keep_mask);
    }

    fn reset_row(&mut self, slot: usize) {
        self.0[slot] = Row::default();
    }

    fn is_row_absent(&self, slot: usize) -> bool {
        self.0[slot].number.is_none()
    }

    fn write_row(&self, slot: usize, metadata: KeyMetadata, out: &mut Writer<'_>) -> Result<()> {
        if self.0[slot].number == Some(i64::MIN) {
            bail!("the number cannot be encoded");
        }
        out.value(metadata.has_pending_output);
        for field in [self.0[slot].number, metadata.update_time, metadata.timer] {
            out.value(field.map_or(Value::Null, Value::Int));
        }
        Ok(())
    }

    fn read_row(&mut self, slot: usize, value: Tuple<'_>) -> Result<KeyMetadata> {
        self.0[slot].number = value.get(1).as_int();
        Ok(KeyMetadata {
            has_pending_output: matches!(value.get(0), Value::Bool(true)),
            update_time: value.get(2).as_int(),
            timer: value.get(3).as_int(),
        })
    }

    fn list_append_only_columns(&self) -> Vec<usize> {
        if IS_OPTIONAL { Vec::new() } else { vec![1] }
    }

    fn get_value_length(&self, _: usize, slot: usize) -> usize {
        self.0[slot].history.len()
    }

    fn write_chunk(&self, _: usize, slot: usize, offset: usize, out: &mut Writer<'_>) {
        self.0[slot].history[offset..].iter().for_each(|&number| out.value(number));
    }

    fn read_chunk(&mut self, _: usize, slot: usize, offset: usize, chunk: Tuple<'_>) -> Result<()> {
        let history = &mut self.0[slot].history;
        for (index, number) in (offset..).zip(chunk.values()) {
            history.resize(history.len().max(index + 1), 0);
            history[index] = number.as_int().unwrap();
        }
        Ok(())
    }
}

type Backend<const IS_OPTIONAL: bool> = KeyedStateBackend<TableState<TestColumns<IS_OPTIONAL>>>;
type Model = BTreeMap<Vec<u8>, (Row, KeyMetadata)>;

fn create_backend<const IS_OPTIONAL: bool>(options: TableOptions) -> Backend<IS_OPTIONAL> {
    KeyedStateBackend::new(TableState::new(TestColumns::default(), options))
}

/// Returns the keys that have a row or a timer.
fn read_contents<const IS_OPTIONAL: bool>(table: &TableState<TestColumns<IS_OPTIONAL>>) -> Model {
    let rows = table.rows();
    let contents = rows.columns.0.iter().enumerate().map(|(slot, row)| {
        (rows.keys.get_key(slot).to_vec(), (row.clone(), table.get_metadata(slot)))
    });
    contents.filter(|(_, (row, metadata))| row.number.or(metadata.timer).is_some()).collect()
}

#[test]
fn table_with_ttl_chunks_and_pending_output_matches_the_model() {
    let options = TableOptions {
        ttl: Some(Ttl::new(TTL, SWEEP_INTERVAL)),
        tracks_pending_output: true,
        has_key_timers: false,
    };
    for seed in 0..SEED_COUNT {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut backend = create_backend::<false>(options);
        let mut model = Model::new();
        let mut store = Store::default();
        let mut watermark = 0;
        let mut last_sweep = None;
        let mut expired_count = 0;
        for step in 0..STEP_COUNT {
            let mut emitted = BTreeMap::new();
            let mut expected_output = BTreeMap::new();
            let emit = |row: PendingRow<'_, TestColumns<false>>| {
                let previous = emitted.insert(row.key.to_vec(), row.columns.0[row.slot].clone());
                assert_eq!(previous, None);
            };
            let mut drain_model = |model: &mut Model| {
                for (key, (row, metadata)) in model {
                    if std::mem::take(&mut metadata.has_pending_output) {
                        expected_output.insert(key.clone(), row.clone());
                    }
                }
            };
            match rng.u8(..12) {
                0..6 => {
                    let key = generate_key(&mut rng, 30);
                    let time = watermark + rng.i64(-20..20);
                    let slot = backend.state.resolve_key(&key);
                    let (row, metadata) = model.entry(key).or_default();
                    if rng.u8(..20) == 0 {
                        backend.state.reset_row(slot);
                        *row = Row::default();
                    }
                    backend.state.update_row(slot, Some(time)).0[slot].set_number(time, true);
                    row.set_number(time, true);
                    metadata.has_pending_output = true;
                    metadata.update_time = metadata.update_time.max(Some(time));
                }
                6 => {
                    backend.state.drain_pending(emit);
                    drain_model(&mut model);
                }
                7 | 8 => {
                    watermark += rng.i64(0..12);
                    let sweep = Some(watermark / SWEEP_INTERVAL);
                    let is_sweep_due = std::mem::replace(&mut last_sweep, sweep) != sweep;
                    let is_expired = |metadata: &KeyMetadata| {
                        is_sweep_due && metadata.update_time <= Some(watermark - TTL)
                    };
                    if model.values().any(|(_, key)| is_expired(key) && key.has_pending_output) {
                        drain_model(&mut model);
                    }
                    let count = model.extract_if(.., |_, (_, key)| is_expired(key)).count();
                    assert_eq!(backend.state.remove_expired(watermark, emit), count > 0);
                    expired_count += count;
                }
                9 => _ = store.checkpoint(&mut backend),
                _ => {
                    let create = || create_backend(options);
                    let restored = store.checkpoint_and_preload(&mut backend, create, &mut rng);
                    assert_eq!(read_contents(&restored.state), model, "seed {seed}, step {step}");
                    if rng.bool() {
                        backend = restored;
                        last_sweep = None;
                    }
                    let unchanged = store.checkpoint(&mut backend);
                    assert!(unchanged.changes.is_empty() && !unchanged.complete);
                }
            }
            assert_eq!(emitted, expected_output, "seed {seed}, step {step}");
            assert_eq!(read_contents(&backend.state), model, "seed {seed}, step {step}");
            assert_eq!(backend.state.slot_count(), model.len());
        }
        assert!(expired_count > 0 && store.full_snapshot_count > 0);
    }
}

#[test]
fn table_with_removals_and_key_timers_matches_the_model() {
    let options = TableOptions { has_key_timers: true, ..TableOptions::default() };
    for seed in 0..SEED_COUNT {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut backend = create_backend::<true>(options);
        let mut model = Model::new();
        let mut store = Store::default();
        let mut batch = KeyBatch::default();
        let mut watermark = 0;
        for step in 0..STEP_COUNT {
            match rng.u8(..10) {
                0..6 => {
                    let keys: Vec<_> =
                        (0..rng.usize(..8)).map(|_| generate_key(&mut rng, 60)).collect();
                    keys.iter().for_each(|key| batch.push(key));
                    backend.state.resolve_batch(&mut batch);
                    for (key, &slot) in keys.into_iter().zip(batch.slots()) {
                        let (row, metadata) = model.entry(key).or_default();
                        let operation = rng.u8(..8);
                        let slot = slot as usize;
                        if operation < 2 {
                            row.set_number(rng.i64(0..100), false);
                            backend.state.update_rows(&[slot as u32]).0[slot] = row.clone();
                        } else if operation < 6 {
                            *row = Row::default();
                            backend.state.reset_row(slot);
                        }
                        if rng.bool() {
                            metadata.timer = rng.bool().then(|| watermark + rng.i64(-5..30));
                            backend.set_key_timer(slot, metadata.timer);
                        }
                    }
                }
                6 | 7 => {
                    watermark += rng.i64(0..10);
                    let mut expected = Vec::new();
                    for (key, (_, metadata)) in &mut model {
                        let due = metadata.timer.take_if(|time| *time <= watermark);
                        expected.extend(due.map(|time| (time, key.clone())));
                    }
                    let due_timers = backend.take_due_key_timers(watermark);
                    assert!(due_timers.is_sorted());
                    let keys = &backend.state.rows().keys;
                    let mut fired: Vec<_> = (due_timers.into_iter())
                        .map(|(time, slot)| (time, keys.get_key(slot).to_vec()))
                        .collect();
                    fired.sort();
                    expected.sort();
                    assert_eq!(fired, expected, "seed {seed}, step {step}");
                }
                _ => {
                    let create = || create_backend(options);
                    let restored = store.checkpoint_and_preload(&mut backend, create, &mut rng);
                    assert_eq!(read_contents(&restored.state), model, "seed {seed}, step {step}");
                    assert_eq!(store.entries.len(), model.len());
                    assert!(backend.state.slot_count() <= 2 * model.len());
                    if rng.u8(..4) == 0 {
                        backend = restored;
                    }
                }
            }
            model.retain(|_, (row, metadata)| row.number.or(metadata.timer).is_some());
            assert_eq!(read_contents(&backend.state), model, "seed {seed}, step {step}");
        }
        assert!(store.removal_count > 0 && store.full_snapshot_count > 0);
    }
}

#[test]
fn replaced_key_timers_do_not_accumulate() {
    let mut backend = create_backend::<true>(TableOptions::default());
    let slot = backend.state.resolve_key(b"");
    (0..10_000).for_each(|time| backend.set_key_timer(slot, Some(time)));
    assert!(backend.timers.len() < 2_000);
    assert_eq!(backend.take_due_key_timers(i64::MAX), [(9_999, slot)]);
}

#[test]
fn key_without_update_time_expires_one_ttl_after_its_first_sweep() {
    let ttl = Some(Ttl::new(TTL, SWEEP_INTERVAL));
    let mut table = create_backend::<false>(TableOptions { ttl, ..TableOptions::default() }).state;
    let slot = table.resolve_key(b"");
    table.update_row(slot, None);
    let removed = [1000, 999 + TTL, 1000 + 2 * TTL].map(|time| table.remove_expired(time, |_| {}));
    assert_eq!(removed, [false, false, true]);
}

#[test]
fn row_that_cannot_be_encoded_fails_the_checkpoint() {
    let mut backend = create_backend::<true>(TableOptions::default());
    let slot = backend.state.resolve_key(b"");
    backend.state.update_row(slot, None).0[slot].set_number(i64::MIN, false);
    let mut snapshot = Snapshot::default();
    backend.save(&mut snapshot);
    assert!(snapshot.validation.is_some());
}
