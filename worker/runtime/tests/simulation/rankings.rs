//! `top`, against a model that sorts each group's final rows.

use serde_json::{Value, json};

use crate::cluster::SimulatedCluster;
use crate::protocol::get_seed_range;
use crate::tables::*;
use crate::windows::{
    build_spec, compute_expected_windows, generate_records, sort_rows, to_timestamp,
};

/// Returns the settings of a `top` by `v`.
fn generate_settings(rng: &mut fastrand::Rng, by: &[&str]) -> Value {
    let order = [None, Some("ascending"), Some("descending")][rng.usize(..3)];
    json!({"by": by, "limit": rng.u32(1..5), "orderBy": "v", "order": order, "every": rng.bool().then_some("300ms")})
}

/// Returns one row for each of the groups `by` that has a ranking. Ties are ordered by `tiebreak_fields`.
fn compute_rankings(
    rows: &[Value],
    by: &[&str],
    settings: &Value,
    tiebreak_fields: &[&str],
) -> Vec<Value> {
    let score_field = settings["orderBy"].as_str().unwrap();
    let sign = if settings["order"] == "ascending" { 1 } else { -1 };
    let scored: Vec<_> = rows.iter().filter(|row| !row[score_field].is_null()).cloned().collect();
    let rank_group = |mut rows: Vec<Value>| {
        rows.sort_by_key(|row| {
            let tiebreak: Vec<_> =
                tiebreak_fields.iter().map(|field| row[field].as_i64()).collect();
            (sign * row[score_field].as_i64().unwrap(), tiebreak)
        });
        rows.truncate(settings["limit"].as_u64().unwrap() as usize);
        let mut result = json!({"ranking": rows});
        by.iter().for_each(|field| result[field] = rows[0][field].clone());
        result
    };
    sort_rows(group_rows(&scored, by).into_iter().map(rank_group))
}

/// Ranks the stream `table`, and checks the final rankings against those of `rows`.
async fn check_rankings(
    seed: u64,
    mut spec: Value,
    rows: &[Value],
    settings: Value,
    tiebreak_fields: &[&str],
) {
    let by: Vec<_> = settings["by"].as_array().unwrap().iter().filter_map(Value::as_str).collect();
    spec["bolts"]["rank"] = json!({"inputs": [{"from": "table"}], "top": settings});
    let is_merged = by.is_empty() || seed.is_multiple_of(5);
    if is_merged {
        spec["bolts"]["merge"] = json!({"inputs": [{"from": "rank"}], "mergeTop": {}});
    }
    let cluster = run_with_faults(seed, spec, if is_merged { "merge" } else { "rank" }).await;
    assert_eq!(
        sort_rows(materialize_output(&cluster, &by, "ranking")),
        compute_rankings(rows, &by, &settings, tiebreak_fields),
        "seed {seed}: {settings}"
    );
}

async fn check_source(seed: u64, source: TableSource) {
    let (mut rng, mut spec) = (fastrand::Rng::with_seed(seed), build_empty_spec());
    let rows = add_table(&mut spec, "table", source, &mut rng);
    let settings = generate_settings(&mut rng, if seed % 4 == 3 { &[] } else { &["g"] });
    check_rankings(seed, spec, &rows, settings, &["id", "g"]).await;
}

#[tokio::test(start_paused = true)]
async fn rankings_of_tuples_and_aggregates_agree_with_the_model() {
    for seed in get_seed_range(24) {
        check_source(seed, TableSource::WITHOUT_DELETES[seed as usize % 3]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn rankings_of_a_spouts_changelog_agree_with_the_model() {
    for seed in get_seed_range(12) {
        check_source(seed, TableSource::Changelog).await;
    }
}

#[tokio::test(start_paused = true)]
async fn row_with_a_stated_key_leaves_its_previous_group() {
    for seed in get_seed_range(8) {
        let (mut rng, mut spec) = (fastrand::Rng::with_seed(seed), build_empty_spec());
        let records = generate_rows(&mut rng, 120);
        spec["spouts"]["table"] = build_spout(&records, &["id", "g", "v"]);
        let rows: Vec<_> =
            group_rows(&records, &["id"]).into_iter().filter_map(|mut rows| rows.pop()).collect();
        let mut settings = generate_settings(&mut rng, &["g", "v"][..1 + seed as usize % 2]);
        settings["key"] = json!(["id"]);
        check_rankings(seed, spec, &rows, settings, &["id"]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn rankings_follow_the_deletes_of_emptied_groups() {
    for seed in get_seed_range(8) {
        let (mut rng, mut spec) = (fastrand::Rng::with_seed(seed), build_empty_spec());
        let sums = add_table(&mut spec, "sums", TableSource::MovingAggregate, &mut rng);
        let first = json!({"by": ["g", "v"], "limit": 1, "orderBy": "id"});
        spec["bolts"]["table"] = json!({"inputs": [{"from": "sums"}], "top": first});
        let rows = compute_rankings(&sums, &["g", "v"], &first, &["id"]);
        let settings = generate_settings(&mut rng, &["g"][..seed as usize % 2]);
        check_rankings(seed, spec, &rows, settings, &["g"]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn each_group_is_ranked_once_for_each_window() {
    for seed in get_seed_range(8) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let records = generate_records(&mut rng, 5);
        let window = json!({"length": "20s", "slide": "10s"});
        let aggregate =
            json!({"by": ["k", "v"], "window": window, "compute": {"count": "count()"}});
        let mut spec = build_spec(&records, (seed % 4 > 0).then_some("5s"), aggregate);
        let mut settings = generate_settings(&mut rng, &["k"]);
        (settings["every"], settings["orderBy"]) = (Value::Null, "count".into());
        spec["bolts"]["rank"] = json!({"inputs": [{"from": "window"}], "top": settings});
        let cluster = run_with_faults(seed, spec, "rank").await;

        let mut rows = Vec::new();
        for ((start, k), values) in compute_expected_windows(records.into_iter(), 20, 10) {
            for v in std::collections::BTreeSet::from_iter(&values) {
                let count = values.iter().filter(|value| *value == v).count();
                rows.push(json!({"k": k, "v": v, "window_start": to_timestamp(start), "window_end": to_timestamp(start + 20), "count": count}));
            }
        }
        let expected =
            compute_rankings(&rows, &["k", "window_start", "window_end"], &settings, &["v"]);
        assert_eq!(sort_rows(cluster.get_rows("out")), expected, "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn group_is_deleted_when_its_rows_expire() {
    // Key 1 appears only in the first 30 s.
    let records: Vec<_> = (0..250).map(|n| (n, i64::from(n < 30 && n % 2 == 1), 1)).collect();
    for seed in get_seed_range(4) {
        let aggregate = json!({"by": ["k"], "ttl": "60s", "compute": {"count": "count()"}});
        let mut spec = build_spec(&records, Some("1s"), aggregate);
        let settings = json!({"by": ["k"], "limit": 1, "orderBy": "count"});
        spec["bolts"]["rank"] = json!({"inputs": [{"from": "window"}], "top": settings});
        let cluster = run_with_faults(seed, spec, "rank").await;
        assert!(cluster.get_rows("out").iter().any(|row| row["k"] == 1), "seed {seed}");
        let expected = json!({"k": 0, "ranking": [{"k": 0, "count": 235}]});
        assert_eq!(materialize_output(&cluster, &["k"], "ranking"), [expected], "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn rankings_that_exceed_one_flush_are_all_emitted_while_the_input_is_open() {
    let mut cluster = SimulatedCluster::new(0, 1, false);
    let spec = json!({
        "state": {"interval": "100ms"},
        "spouts": {"numbers": {"generate": {"rate": 1000}}},
        "bolts": {
            "first": {"inputs": [{"from": "numbers"}], "filter": {"where": "seq < 400"}},
            "wide": {"inputs": [{"from": "first"}], "map": {"set": {"text": format!("'{}'", "x".repeat(2000))}}},
            "wider": {"inputs": [{"from": "wide"}], "map": {"set": {"text": "text + text + text + text + text"}}},
            "rank": {"inputs": [{"from": "wider"}], "top": {"by": ["seq"], "limit": 1, "orderBy": "seq", "every": "1s"}},
            "out": {"inputs": [{"from": "rank"}], "print": {}},
        },
    });
    cluster.deploy(&spec, &[0]);
    tokio::time::sleep(std::time::Duration::from_millis(1800)).await;
    assert_eq!(cluster.get_sorted_values("out", "seq"), Vec::from_iter(0..400));
}
