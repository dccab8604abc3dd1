//! Runs random graphs over updating streams through faults and rescales, and compares each stream
//! with its [model](crate::changelog_model).

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use gale_topology::protocol::heartbeat::Activity;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::changelog_model::{ModelGraph, format_key, format_sink_name};
use crate::cluster::SimulatedCluster;
use crate::protocol::{choose_workers, clear_faults, for_each_seed, inject_fault, run_simulation};

/// Returns the deployed spec with a random number of replicas for each component.
fn rescale_spec(cluster: &SimulatedCluster) -> Value {
    let mut spec = cluster.desired_state.assignment.as_ref().unwrap().revision.spec.clone();
    for section in ["spouts", "bolts"] {
        for component in spec[section].as_object_mut().unwrap().values_mut() {
            component["replicas"] = (1 + cluster.injector.random_below(3)).into();
        }
    }
    spec
}

/// Applies the upserts and deletes in `changes`, and returns the rows by key.
fn apply_changes(changes: Vec<Value>, key: &[String]) -> BTreeMap<String, Value> {
    let mut rows = BTreeMap::new();
    for mut row in changes {
        match row.as_object_mut().unwrap().remove("_deleted") {
            Some(Value::Bool(true)) => rows.remove(&format_key(&row, key)),
            _ => rows.insert(format_key(&row, key), row),
        };
    }
    rows
}

async fn simulate_graph(seed: u64) {
    let graph = ModelGraph::generate(seed);
    let mut cluster = SimulatedCluster::new(seed, 3, true);
    cluster.injector.has_call_failures.store(true, Relaxed);
    let spec =
        json!({"state": {"interval": "100ms"}, "spouts": graph.spouts, "bolts": graph.bolts});
    cluster.deploy(&spec, &choose_workers(&cluster));
    for round in 0..12 {
        sleep(Duration::from_millis(cluster.injector.random_below(700))).await;
        if round % 3 == 0 {
            clear_faults(&cluster);
            cluster.deploy(&rescale_spec(&cluster), &choose_workers(&cluster));
        } else {
            inject_fault(&mut cluster, rescale_spec).await;
        }
    }
    clear_faults(&cluster);
    cluster.deploy(&rescale_spec(&cluster), &choose_workers(&cluster));
    cluster.wait_for_members(&[Activity::Completed]).await;
    for table in &graph.tables {
        let expected = table.rows.iter().map(|row| (format_key(row, &table.key), row.clone()));
        assert_eq!(
            apply_changes(cluster.get_rows(&format_sink_name(table)), &table.key),
            expected.collect(),
            "`{}` in {}",
            table.component,
            spec["bolts"]
        );
    }
}

#[test]
fn random_graphs_over_changelogs_match_their_model_through_faults_and_rescales() {
    for_each_seed(40, |seed| run_simulation(seed, simulate_graph(seed)));
}

#[tokio::test(start_paused = true)]
async fn an_aggregate_that_is_added_later_is_built_from_all_keys_of_its_source() {
    let mut cluster = SimulatedCluster::new(0, 2, true);
    let mut spec = json!({
        "state": {"interval": "100ms"},
        "spouts": {"numbers": {"generate": {"count": 300, "rate": 100}}},
        "bolts": {
            "counts": {"inputs": [{"from": "numbers"}], "aggregate": {"by": ["seq"], "compute": {"count": "count()"}}},
        },
    });
    cluster.deploy(&spec, &[0, 1]);
    sleep(Duration::from_secs(2)).await;
    spec["bolts"]["total"] =
        json!({"inputs": [{"from": "counts"}], "aggregate": {"compute": {"sum": "sum(count)"}}});
    spec["bolts"]["out"] = json!({"inputs": [{"from": "total"}], "file": {"path": "-"}});
    cluster.deploy(&spec, &[0]);
    cluster.wait_for_members(&[Activity::Completed]).await;
    assert_eq!(cluster.get_rows("out").last(), Some(&json!({"sum": 300})));
}
