//! Joins without a time bound and as-of joins, against nested loops over their inputs.

use std::time::Duration;

use gale_topology::Graph;
use serde_json::{Value, json};

use crate::cluster::SimulatedCluster;
use crate::protocol::get_seed_range;
use crate::tables::*;
use crate::windows::{build_spec, generate_records, sort_rows};

fn build_join(keys: [&str; 2], settings: Value) -> Value {
    let [a, b] = [("a", keys[0]), ("b", keys[1])]
        .map(|(name, key)| json!({"from": name, "as": name, "key": [key]}));
    json!({"inputs": [a, b], "join": settings})
}

fn get_join_type(is_left: bool) -> &'static str {
    if is_left { "left" } else { "inner" }
}

fn compute_pairs(left: &[Value], right: &[Value], is_left: bool) -> Vec<Value> {
    sort_rows(left.iter().flat_map(|a| {
        let matches = right.iter().filter(|b| !a["g"].is_null() && a["g"] == b["g"]);
        let mut matches: Vec<_> = matches.cloned().collect();
        matches.extend((is_left && matches.is_empty()).then_some(Value::Null));
        matches.into_iter().map(move |b| json!({"a": a, "b": b}))
    }))
}

/// Runs `spec`, and returns the final pairs of its bolt `join`.
async fn collect_pairs(seed: u64, spec: Value) -> Vec<Value> {
    let graph = Graph::from_json(&spec).unwrap();
    let join = graph.components.iter().find(|component| component.name == "join").unwrap();
    let cluster = run_with_faults(seed, spec, "join").await;
    let rows = match join.streams[0].get_row_key() {
        Some(key) => {
            materialize_output(&cluster, &Vec::from_iter(key.iter().map(String::as_str)), "a")
        }
        None => cluster.get_rows("out"),
    };
    sort_rows(rows.iter().map(|row| json!({"a": row["a"], "b": row["b"]})))
}

async fn check_unbounded_join(seed: u64, sources: [TableSource; 2], is_left: bool) {
    let (mut rng, mut spec) = (fastrand::Rng::with_seed(seed), build_empty_spec());
    let left = add_table(&mut spec, "a", sources[0], &mut rng);
    let right = add_table(&mut spec, "b", sources[1], &mut rng);
    spec["bolts"]["join"] = build_join(["g", "g"], json!({"type": get_join_type(is_left)}));
    let expected = compute_pairs(&left, &right, is_left);
    assert_eq!(collect_pairs(seed, spec).await, expected, "seed {seed}: {sources:?}, {is_left}");
}

#[tokio::test(start_paused = true)]
async fn unbounded_joins_of_tuples_and_aggregates_agree_with_the_model() {
    for seed in get_seed_range(32) {
        let sources =
            [seed, seed / 4].map(|index| TableSource::WITHOUT_DELETES[index as usize % 4]);
        check_unbounded_join(seed, sources, seed / 16 % 2 == 1).await;
    }
}

#[tokio::test(start_paused = true)]
async fn unbounded_joins_of_a_spouts_changelog_agree_with_the_model() {
    use TableSource::{AppendOnly, Changelog, UniqueAggregate};
    let cases = [[Changelog; 2], [Changelog, UniqueAggregate], [AppendOnly, Changelog]];
    for seed in get_seed_range(12) {
        check_unbounded_join(seed, cases[seed as usize % 3], seed % 2 == 0).await;
    }
}

#[tokio::test(start_paused = true)]
async fn unbounded_join_follows_the_deletes_of_a_ranking() {
    for seed in get_seed_range(8) {
        let (mut rng, mut spec) = (fastrand::Rng::with_seed(seed), build_empty_spec());
        let (ranked, other) = if seed % 2 == 0 { ("a", "b") } else { ("b", "a") };
        let sums = add_table(&mut spec, "sums", TableSource::MovingAggregate, &mut rng);
        let settings = json!({"by": ["g"], "limit": 1, "orderBy": "id"});
        spec["bolts"][ranked] = json!({"inputs": [{"from": "sums"}], "top": settings});
        let rank_group = |rows: Vec<Value>| json!({"g": rows[0]["g"], "ranking": [rows.iter().max_by_key(|row| row["id"].as_i64())]});
        let mut tables = [
            group_rows(&sums, &["g"]).into_iter().map(rank_group).collect(),
            add_table(&mut spec, other, TableSource::MovingAggregate, &mut rng),
        ];
        tables.rotate_left(seed as usize % 2);
        let is_left = seed % 4 > 0;
        spec["bolts"]["join"] = build_join(["g", "g"], json!({"type": get_join_type(is_left)}));
        let expected = compute_pairs(&tables[0], &tables[1], is_left);
        assert_eq!(collect_pairs(seed, spec).await, expected, "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn pairs_of_an_expired_row_are_deleted() {
    // Key 1 appears only in the first 30 s.
    let records: Vec<_> = (0..250).map(|n| (n, i64::from(n < 30 && n % 2 == 1), 1)).collect();
    for seed in get_seed_range(4) {
        let mut spec = build_spec(&records, Some("1s"), Value::Null);
        let build_count = |ttl: Option<&str>| json!({"inputs": [{"from": "read"}], "aggregate": {"by": ["k"], "ttl": ttl, "compute": {"count": "count()"}}});
        spec["bolts"] = json!({"a": build_count(None), "b": build_count(Some("60s")), "join": build_join(["k", "k"], json!({"type": "left"}))});
        let [live, expired] = [(0, 235), (1, 15)].map(|(k, count)| json!({"k": k, "count": count}));
        let expected = [json!({"a": live, "b": live}), json!({"a": expired, "b": null})];
        assert_eq!(collect_pairs(seed, spec).await, sort_rows(expected), "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn join_emits_every_pair_of_a_batch_that_exceeds_the_output_limit() {
    let mut spec = build_empty_spec();
    let records: Vec<_> =
        (0..60).map(|id| json!({"id": id, "g": 0, "v": "x".repeat(1000)})).collect();
    for name in ["a", "b"] {
        spec["spouts"][name] = build_spout(&records, &["id", "g", "v"]);
        spec["spouts"][name]["generate"]["rate"] = Value::Null;
    }
    spec["bolts"]["join"] = build_join(["g", "g"], json!({}));
    spec["bolts"]["ids"] = json!({"inputs": [{"from": "join"}], "map": {"keep": [], "set": {"id": "a.id * 60 + b.id"}}});
    let cluster = run_with_faults(0, spec, "ids").await;
    assert_eq!(cluster.get_sorted_values("out", "id"), Vec::from_iter(0..3600));
}

/// Runs an as-of join of records that are up to `max_disorder` seconds out of order, with a `lag` of 5 s.
/// Returns the probes, the versions and the cluster.
async fn run_as_of_join(
    seed: u64,
    has_deletes: bool,
    max_disorder: i64,
    is_left: bool,
) -> (Vec<Value>, Vec<Value>, SimulatedCluster) {
    let (mut rng, mut spec) = (fastrand::Rng::with_seed(seed), build_empty_spec());
    let [probes, mut versions] = [max_disorder, 5].map(|max_disorder| {
        let records = generate_records(&mut rng, max_disorder).into_iter().zip(0..);
        let to_row = |((at, g, v), id): ((i64, i64, i64), i64)| json!({"id": id, "at": at, "g": (v < 9 || has_deletes).then_some(g)});
        records.map(to_row).collect::<Vec<_>>()
    });
    // A spout gives a delete the time of the preceding record.
    for index in (1..versions.len()).filter(|_| has_deletes && rng.u8(..4) == 0) {
        versions[index]["at"] = versions[index - 1]["at"].clone();
        versions[index]["_deleted"] = true.into();
    }
    for (name, records) in [("a", &probes), ("b", &versions)] {
        spec["spouts"][name] = build_spout(records, &["id", "at", "g"]);
        let lag = (!seed.is_multiple_of(5) || max_disorder > 5).then_some("5s");
        spec["spouts"][name]["eventTime"] = json!({"field": "at", "format": "unix", "lag": lag});
    }
    if has_deletes {
        spec["spouts"]["b"]["decode"]["changelog"] = json!({"format": "upsert", "key": ["g"]});
    }
    spec["bolts"]["join"] =
        build_join(["g", "g"], json!({"asOf": "b", "type": get_join_type(is_left)}));
    if !is_left && seed % 4 == 1 {
        spec["bolts"]["join"]["inputs"].as_array_mut().unwrap().reverse();
    }
    (probes, versions, run_with_faults(seed, spec, "join").await)
}

/// In a changelog, a version takes effect no earlier than the preceding versions of its key.
fn compute_as_of_pairs(
    probes: &[Value],
    versions: &[Value],
    is_changelog: bool,
    is_left: bool,
) -> Vec<Value> {
    let get_time = |row: &Value| row["at"].as_i64();
    sort_rows(probes.iter().flat_map(|probe| {
        let of_key = versions.iter().filter(|row| row["g"] == probe["g"]);
        let is_in_effect = |row: &&Value| get_time(row) <= get_time(probe);
        let version = match is_changelog {
            true => of_key.take_while(is_in_effect).last(),
            false => of_key.filter(is_in_effect).max_by_key(|row| get_time(row)),
        };
        let version = version.filter(|row| row["_deleted"].is_null());
        compute_pairs(std::slice::from_ref(probe), version.cloned().as_slice(), is_left)
    }))
}

async fn check_as_of_joins(has_deletes: bool) {
    for seed in get_seed_range(10) {
        let is_left = seed % 2 == 0;
        let (probes, versions, cluster) = run_as_of_join(seed, has_deletes, 5, is_left).await;
        let expected = compute_as_of_pairs(&probes, &versions, has_deletes, is_left);
        assert_eq!(sort_rows(cluster.get_rows("out")), expected, "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn as_of_joins_of_tuples_agree_with_the_model() {
    check_as_of_joins(false).await;
}

#[tokio::test(start_paused = true)]
async fn as_of_joins_of_a_spouts_changelog_agree_with_the_model() {
    check_as_of_joins(true).await;
}

#[tokio::test(start_paused = true)]
async fn each_probe_is_either_joined_with_its_version_or_a_dead_letter() {
    for seed in get_seed_range(4) {
        let (mut probes, versions, cluster) = run_as_of_join(seed, false, 20, true).await;
        let late = cluster.read_dead_letters().await;
        probes.retain(|probe| late.iter().all(|dead_letter| dead_letter["tuple"] != *probe));
        assert!(!late.is_empty() && late.len() + probes.len() == 250, "seed {seed}");
        let expected = compute_as_of_pairs(&probes, &versions, false, true);
        assert_eq!(sort_rows(cluster.get_rows("out")), expected, "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn late_version_is_reported_and_applies_unless_a_newer_one_exists() {
    let mut spec = build_empty_spec();
    let mut versions: Vec<_> = (0..50).map(|at| json!({"at": at, "g": 0})).collect();
    let late = [json!({"at": 3, "g": 0}), json!({"at": 3, "g": 1})];
    versions.extend(late.clone());
    let probes: Vec<_> = (0..50).map(|at| json!({"at": at + 11, "g": at % 2})).collect();
    for (name, records) in [("a", &probes), ("b", &versions)] {
        spec["spouts"][name] = build_spout(records, &["at", "g"]);
        spec["spouts"][name]["eventTime"] = json!({"field": "at", "format": "unix", "lag": "1s"});
    }
    spec["bolts"]["join"] = build_join(["g", "g"], json!({"asOf": "b"}));
    let cluster = run_with_faults(0, spec, "join").await;
    let dead_letters = cluster.read_dead_letters().await;
    assert_eq!(
        sort_rows(dead_letters.iter().map(|dead_letter| dead_letter["tuple"].clone())),
        late
    );
    let last_pairs =
        cluster.get_rows("out").into_iter().filter(|row| row["a"]["at"].as_i64() > Some(58));
    assert_eq!(sort_rows(last_pairs), compute_as_of_pairs(&probes[48..], &versions, false, false));
}

#[tokio::test(start_paused = true)]
async fn stored_state_of_an_as_of_join_is_bounded_by_its_keys() {
    let mut cluster = SimulatedCluster::new(0, 1, false);
    let numbers =
        json!({"generate": {"rate": 20}, "eventTime": {"field": "seq", "format": "unix"}});
    let keyed = json!({"inputs": [{"from": "numbers"}], "map": {"set": {"g": "seq % 5"}}});
    let spec = json!({"spouts": {"numbers": numbers}, "bolts": {
        "a": keyed, "b": keyed, "join": build_join(["g", "g"], json!({"asOf": "b"})),
        "show": {"inputs": [{"from": "join"}], "print": {}},
    }});
    cluster.deploy(&spec, &[0]);
    tokio::time::sleep(Duration::from_secs(100)).await;
    let (rows, size) = (cluster.get_rows("show"), cluster.measure_keyed_state().await);
    assert!(
        rows.len() > 1900 && rows.iter().all(|row| row["a"] == row["b"]) && size < 10_000,
        "{size}"
    );
}
