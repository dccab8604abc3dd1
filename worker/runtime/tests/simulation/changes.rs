//! Changes to the spec of a topology that has state.

use std::collections::BTreeMap;
use std::time::Duration;

use gale_checkpoint::read_newest_checkpoint;
use gale_topology::protocol::heartbeat::Activity;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::cluster::SimulatedCluster;
use crate::windows::{build_spec, generate_records, run_with_rescales, sort_rows};

/// Returns the last row of each key or window, projected to `fields`.
fn select_last_rows(cluster: &SimulatedCluster, fields: &[&str]) -> Vec<Value> {
    let rows = cluster.get_rows("out").into_iter().map(|row| {
        (
            format!("{} {}", row["k"], row["window_start"]),
            fields.iter().map(|field| row[field].clone()).collect(),
        )
    });
    sort_rows(BTreeMap::from_iter(rows).into_values())
}

#[tokio::test(start_paused = true)]
async fn adding_aggregate_functions_keeps_the_existing_results_through_crashes() {
    let windows = [
        json!({}),
        json!({"ttl": "10000s"}),
        json!({"window": {"length": "300s", "slide": "100s"}}),
        json!({"window": {"gap": "30s"}}),
        json!({"window": {"length": "12 tuples", "slide": "8 tuples"}}),
    ];
    for seed in 0..15 {
        let mut aggregate = windows[seed as usize % windows.len()].clone();
        aggregate["by"] = json!(["k"]);
        aggregate["compute"] =
            json!({"b": "countDistinct(v)", "d": "sum(v)", "f": "max(v)", "h": "list(v)"});
        let mut spec = build_spec(
            &generate_records(&mut fastrand::Rng::with_seed(seed), 5),
            Some("5s"),
            aggregate,
        );
        spec["spouts"]["read"]["replicas"] = 1.into();
        let unchanged = run_with_rescales(seed, spec.clone()).await;

        let mut cluster = SimulatedCluster::new(seed, 2, true);
        cluster.deploy(&spec, &[0, 1]);
        for (name, function) in
            [("a", "list(v)"), ("c", "avg(v)"), ("g", "min(v)"), ("z", "count()")]
        {
            sleep(Duration::from_millis(100 + cluster.injector.random_below(400))).await;
            spec["bolts"]["window"]["aggregate"]["compute"][name] = function.into();
            spec["bolts"]["window"]["replicas"] = (1 + cluster.injector.random_below(3)).into();
            cluster.deploy(&spec, &[0, 1]);
            sleep(Duration::from_millis(cluster.injector.random_below(200))).await;
            cluster.crash_worker(1);
        }
        cluster.wait_for_members(&[Activity::Completed]).await;
        let kept_fields = ["k", "window_start", "b", "d", "f", "h"];
        assert_eq!(
            select_last_rows(&cluster, &kept_fields),
            select_last_rows(&unchanged, &kept_fields),
            "seed {seed}"
        );
        let last = cluster.get_rows("out").pop().unwrap();
        let [added_list, original_list] =
            ["a", "h"].map(|list| last[list].as_array().unwrap().clone());
        assert!(
            original_list.ends_with(&added_list)
                && last["z"].as_u64() <= Some(added_list.len() as u64),
            "seed {seed}: {last}"
        );
    }
}

/// Returns a spec that sums `numbers` by their remainder modulo 10, and ranks the sums.
fn build_ranking_spec(count: i64, aggregate: &str) -> Value {
    json!({
        "state": {"interval": "100ms"},
        "spouts": {"numbers": {"generate": {"count": count}}},
        "bolts": {
            "label": {"inputs": [{"from": "numbers"}], "map": {"set": {"k": "seq % 10"}}},
            aggregate: {"inputs": [{"from": "label"}], "aggregate": {"by": ["k"], "compute": {"sum": "sum(seq)"}}},
            "score": {"inputs": [{"from": aggregate}], "map": {"set": {"sum": "sum"}}},
            "rank": {"inputs": [{"from": "score"}], "top": {"limit": 2, "orderBy": "sum"}},
            "out": {"inputs": [{"from": "rank"}], "file": {"path": "-"}},
        },
    })
}

async fn run_to_ranking(cluster: &mut SimulatedCluster, spec: &Value) -> Value {
    cluster.deploy(spec, &[0, 1]);
    cluster.wait_for_members(&[Activity::Completed]).await;
    cluster.get_rows("out").pop().unwrap()["ranking"].clone()
}

#[tokio::test(start_paused = true)]
async fn ranking_reflects_each_change_to_upstream_bolts() {
    let (mut cluster, mut spec) =
        (SimulatedCluster::new(0, 2, true), build_ranking_spec(20, "total"));
    assert_eq!(
        run_to_ranking(&mut cluster, &spec).await,
        json!([{"k": 9, "sum": 28}, {"k": 8, "sum": 26}])
    );
    spec["bolts"]["score"]["map"]["set"]["sum"] = "-sum".into();
    assert_eq!(
        run_to_ranking(&mut cluster, &spec).await,
        json!([{"k": 0, "sum": -10}, {"k": 1, "sum": -12}])
    );
    spec["bolts"]["total"]["aggregate"]["compute"]["new"] = "count()".into();
    spec["spouts"]["numbers"]["generate"]["count"] = 21.into();
    assert_eq!(
        run_to_ranking(&mut cluster, &spec).await,
        json!([{"k": 1, "new": 0, "sum": -12}, {"k": 2, "new": 0, "sum": -14}])
    );
    spec = build_ranking_spec(22, "renamed");
    spec["state"]["discard"] = json!(["total"]);
    assert_eq!(run_to_ranking(&mut cluster, &spec).await, json!([{"k": 1, "sum": 21}]));
}

#[tokio::test(start_paused = true)]
async fn keys_that_expire_while_a_spec_without_the_ttl_is_preloaded_stay_expired() {
    let mut spec = json!({
        "state": {"interval": "100ms"},
        "spouts": {"numbers": {"generate": {"rate": 10}, "eventTime": {"field": "seq", "format": "unix", "lag": "1s"}}},
        "bolts": {"total": {"inputs": [{"from": "numbers"}], "aggregate": {"by": ["seq"], "ttl": "10s", "compute": {"count": "count()"}}}},
    });
    let mut cluster = SimulatedCluster::new(0, 2, false);
    cluster.deploy(&spec, &[0]);
    sleep(Duration::from_secs(2)).await;
    // Only the new worker is notified. It preloads while the old run expires all preloaded keys.
    spec["bolts"]["total"]["aggregate"]["ttl"] = Value::Null;
    cluster.create_assignment(&spec, &[1], true);
    cluster.notify_worker(1);
    sleep(Duration::from_secs(4)).await;
    cluster.notify_worker(0);
    cluster.wait_for_members(&[Activity::Running]).await;
    // A new `top` gets every key that is in memory.
    spec["bolts"]["rank"] =
        json!({"inputs": [{"from": "total"}], "top": {"limit": 1000, "orderBy": "count"}});
    spec["bolts"]["out"] = json!({"inputs": [{"from": "rank"}], "file": {"path": "-"}});
    sleep(Duration::from_secs(5)).await;
    cluster.deploy(&spec, &[1]);
    sleep(Duration::from_secs(2)).await;
    let oldest = cluster.get_rows("out").pop().unwrap()["ranking"][0]["seq"].as_i64().unwrap();
    assert!((40..60).contains(&oldest), "the oldest key is {oldest}");
}

#[tokio::test(start_paused = true)]
async fn only_a_higher_replay_number_replays() {
    let mut cluster = SimulatedCluster::new(0, 1, false);
    for (replay, divisor, expected_dead_letter_count) in [(2, 0, 3), (1, 1, 3), (3, 1, 0)] {
        let filter = json!({"inputs": [{"from": "numbers"}], "filter": {"where": format!("seq / {divisor} >= 0")}});
        let spec = json!({"deadLetters": {"replay": replay}, "spouts": {"numbers": {"generate": {"count": 3}}}, "bolts": {"check": filter}});
        cluster.deploy(&spec, &[0]);
        cluster.wait_for_members(&[Activity::Completed]).await;
        assert_eq!(
            cluster.read_dead_letters().await.len(),
            expected_dead_letter_count,
            "replay {replay}"
        );
    }
    assert!(read_newest_checkpoint(&cluster.injector.store).await.unwrap().unwrap().finished);
}
