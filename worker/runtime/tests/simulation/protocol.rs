//! Runs one job to its end through random crashes, freezes, partitions, outages and rescales, and
//! checks that its results are exact. `SEEDS=0..10000` chooses the seeds.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use gale_checkpoint::savepoint::write_savepoint;
use gale_checkpoint::{Store, purge_store, read_newest_checkpoint};
use gale_topology::protocol::heartbeat::Activity;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::cluster::SimulatedCluster;
use crate::faults::RemoteStore;
use crate::windows::{compute_expected_windows, to_timestamp};

const RECORD_COUNT: i64 = 400;
const WORKER_COUNT: usize = 3;

/// Returns a diamond topology, which requires barrier alignment. Every 100th number fails in `label`.
fn build_spec(cluster: &SimulatedCluster) -> Value {
    let choose_replicas = || 1 + cluster.injector.random_below(3);
    let build_parallelism = |replicas: u64| json!({"replicas": replicas, "tasks": replicas + cluster.injector.random_below(2)});
    let with_parallelism = |mut component: Value| {
        component
            .as_object_mut()
            .unwrap()
            .append(build_parallelism(choose_replicas()).as_object_mut().unwrap());
        component
    };
    let every = (cluster.injector.random_below(2) == 0).then_some("150ms");
    let compute = json!({"count": "count()", "sum": "sum(seq)", "kinds": "countDistinct(seq % 7)"});
    json!({
        "state": {"interval": "100ms"},
        "spouts": {"numbers": with_parallelism(json!({"generate": {"count": RECORD_COUNT, "rate": 100}, "eventTime": {"field": "seq", "format": "unix", "lag": "1s"}}))},
        "bolts": {
            "label": with_parallelism(json!({"inputs": [{"from": "numbers", "grouping": "shuffle"}], "map": {"set": {"account": "seq % 23 + 0 / (seq % 100)"}}})),
            "clone": with_parallelism(json!({"inputs": [{"from": "numbers"}], "map": {"set": {"account": "seq % 23"}}})),
            "total": with_parallelism(json!({"inputs": [{"from": "label"}, {"from": "clone"}], "aggregate": {"by": ["account"], "compute": compute, "every": every}})),
            "rank": with_parallelism(json!({"inputs": [{"from": "total"}], "top": {"limit": 3, "orderBy": "sum", "every": every}})),
            "merge": {"inputs": [{"from": "rank"}], "mergeTop": {}},
            "ranking": {"inputs": [{"from": "merge"}], "file": {"path": "-"}},
            "totals": with_parallelism(json!({"inputs": [{"from": "total"}], "file": {"path": "-"}})),
            "journal": with_parallelism(json!({"inputs": [{"from": "label"}], "file": {"path": "-"}})),
            "recent": with_parallelism(json!({"inputs": [{"from": "label"}, {"from": "clone"}], "aggregate": {"by": ["account"], "compute": {"sum": "sum(seq)"}, "window": {"length": "60s", "slide": "30s"}}})),
            "leaders": with_parallelism(json!({"inputs": [{"from": "recent"}], "top": {"limit": 1, "orderBy": "sum"}})),
            "leader": {"inputs": [{"from": "leaders"}], "mergeTop": {}},
            "winners": {"inputs": [{"from": "leader"}], "file": {"path": "-"}},
            "unbuffered": {"inputs": [{"from": "clone"}], "print": {}},
        },
    })
}

pub fn choose_workers(cluster: &SimulatedCluster) -> Vec<usize> {
    let first = cluster.injector.random_below(WORKER_COUNT as u64) as usize;
    (0..=cluster.injector.random_below(WORKER_COUNT as u64) as usize)
        .map(|offset| (first + offset) % WORKER_COUNT)
        .collect()
}

pub async fn inject_fault(
    cluster: &mut SimulatedCluster,
    build_spec: fn(&SimulatedCluster) -> Value,
) {
    let target = cluster.injector.random_below(WORKER_COUNT as u64) as usize;
    match cluster.injector.random_below(12) {
        0 | 1 => cluster.crash_worker(target),
        2 => cluster.workers[target].host.is_frozen.store(true, Relaxed),
        3 => cluster.workers[target].host.is_partitioned.store(true, Relaxed),
        4 => cluster.injector.is_store_down.store(true, Relaxed),
        5..=7 => clear_faults(cluster),
        // Workers that are not notified keep running the old assignment, as zombies.
        kind => {
            let members = choose_workers(cluster);
            cluster.create_assignment(&build_spec(cluster), &members, kind == 8);
            for index in (0..WORKER_COUNT).filter(|index| kind == 8 || members.contains(index)) {
                cluster.injector.inject_delay().await;
                cluster.notify_worker(index);
            }
        }
    }
}

pub fn clear_faults(cluster: &SimulatedCluster) {
    cluster.injector.is_store_down.store(false, Relaxed);
    for worker in &cluster.workers {
        worker.host.is_frozen.store(false, Relaxed);
        worker.host.is_partitioned.store(false, Relaxed);
    }
}

async fn assert_referenced_files_exist(cluster: &SimulatedCluster) {
    let store = &cluster.injector.store;
    for file in
        read_newest_checkpoint(store).await.unwrap().unwrap_or_default().list_files().into_keys()
    {
        assert!(
            store.get(file).await.unwrap().is_some(),
            "cleanup deleted {file}, which the latest manifest references"
        );
    }
}

async fn assert_results_are_exact(cluster: &SimulatedCluster) {
    let valid_seqs = || (0..RECORD_COUNT).filter(|seq| seq % 100 != 0);
    assert_eq!(
        cluster.get_sorted_values("journal", "seq"),
        valid_seqs().filter(|&seq| seq != 77).collect::<Vec<_>>(),
        "journal"
    );
    let dead_letters = cluster.read_dead_letters().await;
    let mut dead_letters: Vec<_> =
        dead_letters.iter().map(|dead_letter| dead_letter["tuple"].to_string()).collect();
    dead_letters.sort();
    assert_eq!(
        dead_letters,
        [r#""77""#, r#"{"seq":0}"#, r#"{"seq":100}"#, r#"{"seq":200}"#, r#"{"seq":300}"#]
    );

    let mut winners = BTreeMap::new();
    for ((start, account), values) in compute_expected_windows(
        valid_seqs().chain(0..RECORD_COUNT).map(|seq| (seq, seq % 23, seq)),
        60,
        30,
    ) {
        let best = winners.entry(start).or_insert((i64::MIN, 0));
        *best = (values.iter().sum(), -account).max(*best);
    }
    let winners = winners.into_iter().map(|(start, (sum, account))| {
        let (start, end) = (to_timestamp(start), to_timestamp(start + 60));
        json!({"window_start": start, "window_end": end, "ranking": [{"account": -account, "window_start": start, "window_end": end, "sum": sum}]})
    });
    assert_eq!(cluster.get_rows("winners"), winners.collect::<Vec<_>>());

    let mut totals = BTreeMap::new();
    for row in cluster.get_rows("totals") {
        let previous = totals.insert(row["account"].as_i64(), row.clone());
        assert!(
            previous.is_none_or(|previous| previous["count"].as_i64() < row["count"].as_i64()),
            "{row} is duplicated or out of order"
        );
    }
    let expected = (0..23).map(|account| {
        let values: Vec<_> = valid_seqs().chain(0..RECORD_COUNT).filter(|seq| seq % 23 == account).collect();
        json!({"account": account, "count": values.len(), "sum": values.iter().sum::<i64>(), "kinds": 7})
    });
    let mut expected: Vec<_> = expected.collect();
    assert_eq!(totals.into_values().collect::<Vec<_>>(), expected);
    expected.sort_by_key(|row| -row["sum"].as_i64().unwrap());
    assert_eq!(cluster.get_rows("ranking").last().unwrap()["ranking"], json!(expected[..3]));
}

/// Runs one simulation, and returns its simulated duration and the rows of `journal`.
async fn simulate(seed: u64, has_faults: bool) -> (Duration, Vec<Value>) {
    let (mut cluster, start_time) =
        (SimulatedCluster::new(seed, WORKER_COUNT, true), Instant::now());
    cluster.injector.has_call_failures.store(has_faults, Relaxed);
    cluster.deploy(&build_spec(&cluster), &choose_workers(&cluster));
    for _ in 0..if has_faults { 25 } else { 6 } {
        sleep(Duration::from_millis(cluster.injector.random_below(700))).await;
        match has_faults {
            true => inject_fault(&mut cluster, build_spec).await,
            false => cluster.deploy(&build_spec(&cluster), &choose_workers(&cluster)),
        }
        assert_referenced_files_exist(&cluster).await;
    }
    clear_faults(&cluster);
    cluster.deploy(&build_spec(&cluster), &choose_workers(&cluster));
    cluster.wait_for_members(&[Activity::Completed]).await;
    assert_referenced_files_exist(&cluster).await;
    assert_results_are_exact(&cluster).await;
    if !has_faults {
        assert_eq!(
            cluster.get_sorted_values("unbuffered", "seq"),
            (0..RECORD_COUNT).collect::<Vec<_>>(),
            "a handover has duplicated tuples"
        );
        let store = &cluster.injector.store;
        let (data, last) = (
            store.list("data").await.unwrap(),
            read_newest_checkpoint(store).await.unwrap().unwrap(),
        );
        // Each task with keyed state may leave one merged file that no checkpoint references yet.
        assert!(
            data.len() <= last.list_files().len() + 12
                && store.list("manifests").await.unwrap().len() <= 3,
            "{data:?}"
        );
    }
    (start_time.elapsed(), cluster.get_rows("journal"))
}

/// Returns a spec in which every 5th number fails in `label`, or every 100th if `is_fixed`.
fn build_failing_spec(cluster: &SimulatedCluster, is_fixed: bool) -> Value {
    let choose_replicas = || 1 + cluster.injector.random_below(3);
    let account = format!("seq % 23 + 0 / (seq % {})", if is_fixed { 100 } else { 5 });
    json!({
        "state": {"interval": "100ms"},
        "deadLetters": {"replay": is_fixed.then_some(1)},
        "spouts": {"numbers": {"replicas": choose_replicas(), "generate": {"count": RECORD_COUNT, "rate": 100}}},
        "bolts": {
            "label": {"replicas": choose_replicas(), "inputs": [{"from": "numbers"}], "map": {"set": {"account": account}}},
            "journal": {"replicas": choose_replicas(), "inputs": [{"from": "label"}], "file": {"path": "-"}},
            "total": {"replicas": choose_replicas(), "inputs": [{"from": "label"}], "aggregate": {"compute": {"count": "count()"}}},
            "totals": {"inputs": [{"from": "total"}], "file": {"path": "-"}},
        },
    })
}

/// Requests a replay of dead letters before or after the end of input, depending on `seed`.
async fn simulate_replay(seed: u64) {
    let mut cluster = SimulatedCluster::new(seed, WORKER_COUNT, true);
    cluster.injector.has_call_failures.store(true, Relaxed);
    cluster.deploy(&build_failing_spec(&cluster, false), &choose_workers(&cluster));
    sleep(Duration::from_millis(cluster.injector.random_below(8000))).await;
    cluster.deploy(&build_failing_spec(&cluster, true), &choose_workers(&cluster));
    for _ in 0..12 {
        sleep(Duration::from_millis(cluster.injector.random_below(500))).await;
        inject_fault(&mut cluster, |cluster| build_failing_spec(cluster, true)).await;
    }
    clear_faults(&cluster);
    cluster.deploy(&build_failing_spec(&cluster, true), &choose_workers(&cluster));
    cluster.wait_for_members(&[Activity::Completed]).await;
    let valid_seqs: Vec<_> = (0..RECORD_COUNT).filter(|seq| seq % 100 != 0).collect();
    assert_eq!(cluster.get_rows("totals").last().unwrap()["count"], valid_seqs.len());
    assert_eq!(
        cluster.get_sorted_values("journal", "seq"),
        valid_seqs.into_iter().filter(|&seq| seq != 77).collect::<Vec<_>>()
    );
    assert_eq!(cluster.read_dead_letters().await.len(), 5);
}

async fn inject_faults(cluster: &mut SimulatedCluster, count: usize) {
    for _ in 0..count {
        sleep(Duration::from_millis(cluster.injector.random_below(500))).await;
        inject_fault(cluster, |cluster| build_failing_spec(cluster, true)).await;
    }
    clear_faults(cluster);
    cluster.deploy(&build_failing_spec(cluster, true), &choose_workers(cluster));
}

async fn copy_files(source: &dyn Store, destination: &dyn Store, directories: &[&str]) {
    for directory in directories {
        for entry in source.list(directory).await.unwrap() {
            if let Some(content) = source.get(&entry.path).await.unwrap() {
                destination.create(&entry.path, content).await.unwrap();
            }
        }
    }
}

/// Starts a second topology from a copy of the first one's store, with the same sinks. Depending on `seed`,
/// the copy is a savepoint or a backup, and the first has ended by then (a restore) or still runs (a fork).
async fn simulate_copy(seed: u64) {
    let mut original = SimulatedCluster::new(seed, WORKER_COUNT, true);
    let mut copy = original.create_sibling();
    original.deploy(&build_failing_spec(&original, true), &choose_workers(&original));
    inject_faults(&mut original, 4).await;
    original.wait_until("output", |cluster| !cluster.get_rows("journal").is_empty()).await;
    let published_before = original.get_sorted_values("journal", "seq");
    if seed.is_multiple_of(2) {
        let source = RemoteStore(original.workers[0].host.clone());
        write_savepoint(&source, &copy.injector.store).await.unwrap();
    } else {
        copy_files(
            &original.injector.store,
            &copy.injector.store,
            &["manifests", "data", "dead-letters"],
        )
        .await;
    }
    [&original, &copy]
        .iter()
        .for_each(|cluster| cluster.injector.has_call_failures.store(true, Relaxed));
    if seed % 4 < 2 {
        original.wait_for_members(&[Activity::Completed]).await;
        // Simulates a backup that is extracted over the data files of later checkpoints.
        copy_files(&original.injector.store, &copy.injector.store, &["data"]).await;
    }
    copy.deploy(&build_failing_spec(&copy, true), &choose_workers(&copy));
    tokio::join!(inject_faults(&mut original, 6), inject_faults(&mut copy, 6));
    for cluster in [&original, &copy] {
        cluster.wait_for_members(&[Activity::Completed]).await;
        assert_referenced_files_exist(cluster).await;
        assert_eq!(cluster.read_dead_letters().await.len(), 5);
    }
    let mut counts = BTreeMap::<_, usize>::new();
    copy.get_sorted_values("journal", "seq")
        .into_iter()
        .for_each(|seq| *counts.entry(seq).or_default() += 1);
    assert!(
        counts.keys().copied().eq((0..RECORD_COUNT).filter(|seq| seq % 100 != 0 && *seq != 77)),
        "journal"
    );
    assert!(
        published_before.iter().all(|seq| counts[seq] == 1),
        "output from before the copy is duplicated"
    );
    assert!(counts.values().all(|count| *count <= 2), "output is duplicated within one history");
    assert!(copy.get_rows("totals").iter().all(|row| row["count"].as_i64() <= Some(396)), "totals");
    assert_eq!(copy.get_rows("totals").last().unwrap()["count"], 396);
}

/// Starts a topology on the files that remain after an interrupted purge of another topology.
async fn simulate_interrupted_purge(seed: u64) {
    let mut deleted = SimulatedCluster::new(seed, WORKER_COUNT, true);
    let mut successor = deleted.create_sibling();
    let deleted_spec = build_spec(&deleted);
    deleted.deploy(&deleted_spec, &choose_workers(&deleted));
    deleted.wait_until("output", |cluster| cluster.get_rows("journal").len() > 50).await;
    deleted.deploy(&deleted_spec, &[]);
    deleted.wait_for_members(&[]).await;
    let (store, timeout) =
        (RemoteStore(deleted.workers[0].host.clone()), deleted.injector.random_below(60));
    let mut purging = std::pin::pin!(purge_store(&store));
    // A purge that has changed nothing yet leaves the state intact.
    while read_newest_checkpoint(&deleted.injector.store).await.unwrap().is_some() {
        let _ = tokio::time::timeout(Duration::from_millis(1 + timeout), &mut purging).await;
    }
    copy_files(&deleted.injector.store, &successor.injector.store, &["manifests", "data"]).await;
    successor.external.lock().unwrap().rows.clear();
    successor.deploy(&build_spec(&successor), &choose_workers(&successor));
    for _ in 0..6 {
        sleep(Duration::from_millis(successor.injector.random_below(500))).await;
        inject_fault(&mut successor, build_spec).await;
    }
    clear_faults(&successor);
    successor.deploy(&build_spec(&successor), &choose_workers(&successor));
    successor.wait_for_members(&[Activity::Completed]).await;
    assert_results_are_exact(&successor).await;
}

pub fn run_simulation<T>(seed: u64, simulation: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap();
    let outcome =
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| runtime.block_on(simulation)));
    outcome.unwrap_or_else(|_| panic!("seed {seed} has failed"))
}

pub fn get_seed_range(default_count: u64) -> std::ops::Range<u64> {
    let Ok(range) = std::env::var("SEEDS") else { return 0..default_count };
    let (first, end) = range.split_once("..").expect("SEEDS must be a range, such as 0..100");
    first.parse().unwrap()..end.parse().unwrap()
}

/// Calls `check` with each seed, distributing the seeds over all cores.
pub fn for_each_seed(default_count: u64, check: impl Fn(u64) + Sync) {
    let (cores, check) = (std::thread::available_parallelism().unwrap().get(), &check);
    std::thread::scope(|scope| {
        for core in 0..cores {
            scope.spawn(move || {
                get_seed_range(default_count).skip(core).step_by(cores).for_each(check)
            });
        }
    });
}

#[test]
fn results_are_exact_through_crashes_zombies_outages_and_rescales() {
    for_each_seed(300, |seed| drop(run_simulation(seed, simulate(seed, true))));
}

#[test]
fn clean_handover_duplicates_no_tuples_and_leaks_no_files() {
    for_each_seed(100, |seed| drop(run_simulation(seed, simulate(seed, false))));
}

#[test]
fn simulation_is_deterministic_for_a_seed() {
    (0..3).for_each(|seed| {
        assert_eq!(
            run_simulation(seed, simulate(seed, true)),
            run_simulation(seed, simulate(seed, true))
        )
    });
}

#[test]
fn replayed_dead_letters_take_effect_once_through_faults() {
    for_each_seed(60, |seed| run_simulation(seed, simulate_replay(seed)));
}

#[test]
fn restored_and_forked_copies_lose_nothing_and_duplicate_only_later_output() {
    for_each_seed(60, |seed| run_simulation(seed, simulate_copy(seed)));
}

#[test]
fn topology_starts_empty_after_an_interrupted_purge() {
    for_each_seed(20, |seed| run_simulation(seed, simulate_interrupted_purge(seed)));
}
