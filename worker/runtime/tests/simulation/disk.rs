//! Each stateful bolt with many times more keys than its memory holds, against the same job in memory.
//!
//! The other modules check the results in memory against models, and run some of their seeds on disk.

use gale_runtime::names::STATE_DISK;
use serde_json::{Value, json};

use crate::cluster::SimulatedCluster;
use crate::tables::{group_rows, run_with_faults};
use crate::windows::{build_spec, sort_rows};

/// The first seed keeps all state in memory, and the others have small budgets.
const SEEDS: [u64; 3] = [0, 1, 3];

fn has_state_on_disk(cluster: &SimulatedCluster) -> bool {
    let mut series = cluster.workers.iter().flat_map(|worker| worker.metrics.gather_series().1);
    series.any(|series| series.name == STATE_DISK && series.value > 0.0)
}

/// Runs `bolts`, whose last is `last`, on 400 records of 120 keys. With a `key`, only the last row of
/// each is compared, without the deletes, which have null in the other fields.
async fn assert_same_results(bolts: Value, key: Option<&[&str]>) {
    let mut rng = fastrand::Rng::with_seed(22);
    // Each record has its own time, so that the order of a key's tuples is defined.
    let mut records =
        Vec::from_iter((0..400).map(|second| (second, rng.i64(0..120), rng.i64(0..9))));
    records.chunks_mut(4).for_each(|records| rng.shuffle(records));
    let mut spec = build_spec(&records, Some("5s"), Value::Null);
    spec["bolts"] = bolts;
    let mut expected = None;
    for seed in SEEDS {
        let cluster = run_with_faults(seed, spec.clone(), "last").await;
        let mut rows = cluster.get_rows("out");
        if let Some(key) = key {
            rows = group_rows(&rows, key).into_iter().filter_map(|mut rows| rows.pop()).collect();
            let is_value =
                |(name, value): (&String, &Value)| !key.contains(&&**name) && !value.is_null();
            rows.retain(|row| row.as_object().unwrap().iter().any(is_value));
        }
        let rows = sort_rows(rows.into_iter().filter(|row| row["final"] != false));
        assert!(!rows.is_empty(), "{}", spec["bolts"]);
        assert_eq!(cluster.read_dead_letters().await, [] as [Value; 0], "seed {seed}");
        assert_eq!(
            expected.get_or_insert_with(|| rows.clone()),
            &rows,
            "seed {seed}: {}",
            spec["bolts"]
        );
        assert!(seed != 1 || has_state_on_disk(&cluster), "{}", spec["bolts"]);
    }
}

fn build_bolt(source: &str, kind: &str, settings: Value) -> Value {
    json!({"inputs": [{"from": source}], kind: settings})
}

fn build_aggregate(mut settings: Value) -> Value {
    settings["by"] = json!(["k"]);
    settings["compute"] =
        json!({"n": "count()", "total": "sum(v)", "distinct": "countDistinct(v)"});
    build_bolt("read", "aggregate", settings)
}

fn build_join(sources: [&str; 2], keys: [&str; 2], settings: Value) -> Value {
    let inputs = [0, 1]
        .map(|side| json!({"from": sources[side], "as": (["a", "b"][side]), "key": [keys[side]]}));
    json!({"inputs": inputs, "join": settings})
}

#[tokio::test(start_paused = true)]
async fn running_aggregates_have_the_same_results() {
    for settings in [json!({}), json!({"every": "700ms"}), json!({"ttl": "100s"})] {
        assert_same_results(json!({"last": build_aggregate(settings)}), Some(&["k"])).await;
    }
}

#[tokio::test(start_paused = true)]
async fn windows_have_the_same_results() {
    for settings in [
        json!({"window": {"length": "300s"}, "every": "400ms"}),
        json!({"window": {"length": "210s", "slide": "70s"}}),
        json!({"window": {"gap": "100s"}}),
        json!({"window": {"length": "3 tuples", "slide": "2 tuples"}, "ttl": "150s"}),
    ] {
        assert_same_results(json!({"last": build_aggregate(settings)}), None).await;
    }
}

#[tokio::test(start_paused = true)]
async fn joins_have_the_same_results() {
    let filter = |condition| build_bolt("read", "filter", json!({"where": condition}));
    for settings in [
        json!({"within": "100s", "type": "left"}),
        json!({"window": {"length": "200s", "slide": "100s"}, "type": "left"}),
        json!({"asOf": "b", "type": "left"}),
        json!({}),
    ] {
        let join = build_join(["low", "high"], ["k", "k"], settings);
        assert_same_results(
            json!({"low": filter("v < 5"), "high": filter("v >= 5"), "last": join}),
            None,
        )
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn dedupe_and_match_have_the_same_results() {
    let steps = json!([{"name": "low", "where": "v < 5"}, {"name": "high", "where": "v >= 5"}]);
    let pattern = json!({"by": ["k"], "within": "150s", "steps": steps, "partial": true});
    assert_same_results(json!({"last": build_bolt("read", "match", pattern)}), None).await;
    // Which duplicate passes depends on timing, but the number of keys does not.
    for within in [Value::Null, json!("1h")] {
        let unique = build_bolt("read", "dedupe", json!({"by": ["k"], "within": within}));
        let count = build_bolt("unique", "aggregate", json!({"compute": {"n": "count()"}}));
        assert_same_results(json!({"unique": unique, "last": count}), Some(&[])).await;
    }
}

/// Each update of `totals` moves its row to another group or join key.
#[tokio::test(start_paused = true)]
async fn bolts_of_an_updating_stream_have_the_same_results() {
    let totals = build_aggregate(json!({}));
    let regroup = json!({"by": ["total"], "compute": {"n": "count()", "least": "min(k)"}});
    let rank_groups = json!({"by": ["n"], "limit": 2, "orderBy": "total"});
    for (last, key) in [
        (build_bolt("totals", "aggregate", regroup), "total"),
        (build_bolt("totals", "filter", json!({"where": "total % 2 == 0"})), "k"),
        (build_bolt("totals", "top", rank_groups), "n"),
    ] {
        assert_same_results(json!({"totals": totals, "last": last}), Some(&[key])).await;
    }
    let pairs = build_join(["totals", "totals"], ["total", "k"], json!({}));
    let sum = build_bolt("pairs", "aggregate", json!({"compute": {"n": "sum(a.k * b.total)"}}));
    assert_same_results(json!({"totals": totals, "pairs": pairs, "last": sum}), Some(&[])).await;
    // In ascending order the leaders lose their ranks, so the keys on disk must be ranked again.
    let top =
        build_bolt("totals", "top", json!({"limit": 3, "orderBy": "n", "order": "ascending"}));
    let merge = build_bolt("top", "mergeTop", json!({}));
    assert_same_results(json!({"totals": totals, "top": top, "last": merge}), Some(&[])).await;
}
