//! The tier against a model, through merges, checkpoints, rescales and damage.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gale_checkpoint::store::ObjectStoreBackend;
use gale_checkpoint::{DataFiles, Layers, Segment};
use gale_spi::{EntrySchedule, StateLayout};
use gale_tuple::{BatchBuilder, Entry, KEY_GROUP_COUNT, Value, Writer, get_key_group};
use tempfile::TempDir;

use crate::file::compute_key_hash;
use crate::scan::Scan;
use crate::tier::DiskTier;
use crate::{DamagedFile, DiskDirectory, FileMirror, FileSettings};

/// Maps a key and a part to a value, which is also the entry's due time and its alias.
type Model = BTreeMap<(i64, i64), i64>;

fn encode(number: i64) -> Vec<u8> {
    let mut encoded = Vec::new();
    Writer::new(&mut encoded).value(number);
    encoded
}

fn describe_entry(entry: Entry<'_>) -> EntrySchedule<'_> {
    let alias = Some(entry.value.encoded());
    EntrySchedule { alias, ..EntrySchedule::fire_at(entry.value.get(0).as_int()) }
}

struct Fixture {
    directory: TempDir,
    settings: FileSettings,
    files: DataFiles,
}

impl Fixture {
    fn new(max_filter_size: usize) -> Self {
        let directory = TempDir::new().unwrap();
        let settings = FileSettings {
            directory: DiskDirectory::new(directory.path().into()),
            layout: Arc::new(StateLayout::new(Vec::new(), describe_entry)),
            max_filter_size,
        };
        let store = Arc::new(ObjectStoreBackend::in_memory());
        Fixture { directory, settings, files: DataFiles { store, token: 1, writer: "0".into() } }
    }

    /// Starts a new run from the `segments` of the key groups below `end_group`.
    async fn restore(&mut self, segments: &[Segment], end_group: usize) -> (DiskTier, FileMirror) {
        self.files.token += 1;
        let layers = Layers::new(self.files.clone(), 0..end_group, segments);
        let mut mirror = FileMirror::new(self.files.clone(), self.settings.clone());
        let files = mirror.restore_files(layers.layers()).await.unwrap();
        (DiskTier::new(self.settings.clone(), files, i64::MIN).unwrap(), mirror)
    }

    fn list_paths(&self) -> BTreeSet<std::path::PathBuf> {
        self.directory.path().read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
    }
}

fn read_scan(mut scan: Scan) -> anyhow::Result<Model> {
    let mut entries = Model::new();
    while scan.advance()?.is_some() {
        scan.visit_entries(|_, entry| {
            let [key, part] = [entry.key, entry.part].map(|tuple| tuple.get(0).as_int().unwrap());
            if let Some(value) = entry.value.get(0).as_int() {
                assert_eq!(entries.insert((key, part), value), None);
            }
            Ok(())
        })?;
    }
    Ok(entries)
}

/// Applies random changes to `tier` and `model`. The key 0 has many parts.
fn apply_changes(rng: &mut fastrand::Rng, tier: &mut DiskTier, model: &mut Model) {
    let mut changes = BTreeMap::new();
    for _ in 0..rng.usize(1..700) {
        let address =
            if rng.u8(..8) == 0 { (0, rng.i64(0..400)) } else { (rng.i64(0..900), rng.i64(0..2)) };
        changes.insert(address, (rng.u8(..4) > 0).then(|| rng.i64(0..5000)));
    }
    let mut rows = BatchBuilder::default();
    for ((key, part), value) in changes {
        let write_value =
            |out: &mut Writer<'_>| value.into_iter().for_each(|value| out.value(value));
        Entry::write(&mut rows, &encode(key), &[Value::Int(part)], write_value);
        match value {
            Some(value) => model.insert((key, part), value),
            None => model.remove(&(key, part)),
        };
    }
    tier.add_changes(&rows).unwrap();
}

fn assert_lookups_match(rng: &mut fastrand::Rng, tier: &DiskTier, model: &Model) {
    let keys: BTreeSet<_> = (0..30).map(|_| rng.i64(0..1000)).chain([0]).collect();
    let hashes = BTreeSet::from_iter(keys.iter().map(|&key| compute_key_hash(&encode(key))));
    let mut expected = model.clone();
    expected.retain(|(key, _), _| keys.contains(key));
    assert_eq!(read_scan(tier.scan_keys(&Vec::from_iter(hashes)).unwrap()).unwrap(), expected);

    let watermark = rng.i64(0..5000);
    let due_hashes =
        BTreeSet::from_iter(tier.find_due_keys(watermark, usize::MAX).unwrap().unwrap());
    for (&(key, _), &value) in model.iter().step_by(13) {
        let (hash, mut aliased) = (compute_key_hash(&encode(key)), Vec::new());
        assert!(value > watermark || due_hashes.contains(&hash));
        assert!(tier.next_due_time().is_some_and(|time| time <= value));
        tier.resolve_alias(compute_key_hash(&encode(value)), &mut aliased).unwrap();
        assert!(aliased.contains(&hash));
    }
}

#[tokio::test]
async fn files_and_their_checkpoints_match_a_model() {
    for seed in 0..4 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut fixture = Fixture::new([0, 1 << 20][seed as usize % 2]);
        let (mut tier, mut mirror) = fixture.restore(&[], KEY_GROUP_COUNT).await;
        let mut model = Model::new();
        for epoch in 1..20 {
            (0..rng.usize(..4)).for_each(|_| apply_changes(&mut rng, &mut tier, &mut model));
            assert_lookups_match(&mut rng, &tier, &model);
            let segments = mirror.store_files(epoch, tier.save_files(), true).await.unwrap();
            tokio::task::yield_now().await;
            if epoch % 9 == 0 {
                let (half, _) = fixture.restore(&segments, KEY_GROUP_COUNT / 2).await;
                let mut expected = model.clone();
                expected.retain(|&(key, _), _| get_key_group(&encode(key)) < KEY_GROUP_COUNT / 2);
                assert_eq!(read_scan(half.scan_all_keys()).unwrap(), expected);
                (tier, mirror) = fixture.restore(&segments, KEY_GROUP_COUNT).await;
            }
        }
        assert_eq!(read_scan(tier.scan_all_keys()).unwrap(), model);
        fixture.settings.directory.remove_unused_files();
        assert!(fixture.list_paths().len() < 20, "merges must bound the number of files");
    }
}

#[tokio::test]
async fn a_restart_reuses_current_files_without_reading_the_store() {
    let (mut fixture, mut model) = (Fixture::new(1 << 20), Model::new());
    let (mut tier, mut mirror) = fixture.restore(&[], KEY_GROUP_COUNT).await;
    apply_changes(&mut fastrand::Rng::with_seed(1), &mut tier, &mut model);
    let segments = mirror.store_files(1, tier.save_files(), true).await.unwrap();
    apply_changes(&mut fastrand::Rng::with_seed(2), &mut tier, &mut Model::new());
    drop((tier, mirror));
    assert_eq!(fixture.list_paths().len(), 1, "only the file of the checkpoint remains");

    fixture.files.store = Arc::new(ObjectStoreBackend::in_memory());
    let (tier, mirror) = fixture.restore(&segments, KEY_GROUP_COUNT).await;
    assert_eq!(read_scan(tier.scan_all_keys()).unwrap(), model);
    drop((tier, mirror));
    fixture.settings.directory.remove_unused_files();
    assert_eq!(fixture.list_paths().len(), 0);
}

#[tokio::test]
async fn damage_at_any_offset_is_detected_and_repaired_from_the_checkpoint() {
    let (mut fixture, mut model) = (Fixture::new(1 << 20), Model::new());
    let mut rng = fastrand::Rng::with_seed(3);
    let (mut tier, mut mirror) = fixture.restore(&[], KEY_GROUP_COUNT).await;
    apply_changes(&mut rng, &mut tier, &mut model);
    let segments = mirror.store_files(1, tier.save_files(), true).await.unwrap();
    let path = fixture.list_paths().pop_first().unwrap();
    let intact = std::fs::read(&path).unwrap();
    let mut detected_count = 0;
    for _ in 0..100 {
        let mut content = intact.clone();
        // The index and its offset are at the end.
        let distance = if rng.bool() { rng.usize(..intact.len()) } else { rng.usize(..16) };
        match rng.u8(..4) {
            0 => content.truncate(intact.len() - 1 - distance),
            _ => content[intact.len() - 1 - distance] ^= 1 << rng.u8(..8),
        }
        std::fs::write(&path, content).unwrap();
        let layers = Layers::new(fixture.files.clone(), 0..KEY_GROUP_COUNT, &segments);
        let read_all = async || {
            let mut mirror = FileMirror::new(fixture.files.clone(), fixture.settings.clone());
            let files = mirror.restore_files(layers.layers()).await?;
            read_scan(DiskTier::new(fixture.settings.clone(), files, i64::MIN)?.scan_all_keys())
        };
        let actual = match read_all().await {
            Ok(actual) => actual,
            Err(error) => {
                assert!(error.is::<DamagedFile>(), "{error:#}");
                detected_count += 1;
                read_all().await.unwrap()
            }
        };
        assert_eq!(actual, model);
    }
    assert!(detected_count > 0);
}
