//! Random inputs for rankings and joins, each with a model of the table that it ends as.

use std::collections::BTreeMap;
use std::time::Duration;

use gale_topology::protocol::heartbeat::Activity;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::cluster::SimulatedCluster;

/// The way in which a table with the fields `id`, `g` and `v` is produced.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TableSource {
    AppendOnly,
    /// An aggregate by `id`, whose rows move between values of `g`.
    MovingAggregate,
    /// An aggregate by `g` and `id`.
    StableAggregate,
    /// An aggregate by `g`, whose `id` is a result.
    UniqueAggregate,
    /// A spout's upserts and deletes by `id`, whose rows move between values of `g`.
    Changelog,
}

impl TableSource {
    pub const WITHOUT_DELETES: [TableSource; 4] =
        [Self::AppendOnly, Self::MovingAggregate, Self::StableAggregate, Self::UniqueAggregate];
}

pub fn build_empty_spec() -> Value {
    json!({"state": {"interval": "100ms"}, "spouts": {}, "bolts": {}})
}

/// Returns a spout that emits the JSON objects `records` in order, over about 2.5 s.
pub fn build_spout(records: &[Value], fields: &[&str]) -> Value {
    let lines: Vec<_> = records.iter().map(Value::to_string).collect();
    json!({
        "replicas": 1,
        "generate": {"count": lines.len(), "rate": lines.len() * 2 / 5, "records": lines},
        "decode": {"format": "json", "fields": fields},
    })
}

/// Returns records with few distinct values, so that there are ties, and with some nulls.
pub fn generate_rows(rng: &mut fastrand::Rng, count: usize) -> Vec<Value> {
    let mut generate_row = || {
        let (g, v) = (rng.i64(-1..2), rng.i64(-4..5));
        json!({"id": rng.i64(0..16), "g": (rng.u8(..12) > 0).then_some(g), "v": (rng.u8(..8) > 0).then_some(v)})
    };
    (0..count).map(|_| generate_row()).collect()
}

pub fn group_rows(rows: &[Value], fields: &[&str]) -> Vec<Vec<Value>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for row in rows {
        let key: Vec<_> = fields.iter().map(|field| row[field].to_string()).collect();
        groups.entry(key).or_default().push(row.clone());
    }
    groups.into_values().collect()
}

/// Adds the component `name` to `spec`, and returns the final rows of its stream.
pub fn add_table(
    spec: &mut Value,
    name: &str,
    source: TableSource,
    rng: &mut fastrand::Rng,
) -> Vec<Value> {
    const FIELDS: [&str; 3] = ["id", "g", "v"];
    let mut records = generate_rows(rng, if source == TableSource::AppendOnly { 40 } else { 120 });
    let by: &[&str] = match source {
        TableSource::AppendOnly => {
            spec["spouts"][name] = build_spout(&records, &FIELDS);
            spec["spouts"][name]["replicas"] = 2.into();
            return records;
        }
        TableSource::Changelog => {
            for record in records.iter_mut().filter(|_| rng.u8(..3) == 0) {
                *record = json!({"id": record["id"], "_deleted": true});
            }
            spec["spouts"][name] = build_spout(&records, &FIELDS);
            spec["spouts"][name]["decode"]["changelog"] =
                json!({"format": "upsert", "key": ["id"]});
            let last_rows =
                group_rows(&records, &["id"]).into_iter().filter_map(|mut rows| rows.pop());
            return last_rows.filter(|row| row["_deleted"].is_null()).collect();
        }
        TableSource::MovingAggregate => &["id"],
        TableSource::StableAggregate => &["id", "g"],
        TableSource::UniqueAggregate => &["g"],
    };
    let summed_fields: Vec<_> = FIELDS.into_iter().filter(|field| !by.contains(field)).collect();
    for (record, field) in
        (0..records.len()).flat_map(|index| summed_fields.iter().map(move |field| (index, field)))
    {
        records[record][field] = records[record][field].as_i64().unwrap_or(0).into();
    }
    let compute: BTreeMap<_, _> =
        summed_fields.iter().map(|field| (field, format!("sum({field})"))).collect();
    let spout = format!("{name}-records");
    spec["spouts"][&spout] = build_spout(&records, &FIELDS);
    spec["bolts"][name] =
        json!({"inputs": [{"from": spout}], "aggregate": {"by": by, "compute": compute}});
    let sum_rows = |rows: Vec<Value>| {
        let mut result = rows[0].clone();
        for field in &summed_fields {
            result[field] = rows.iter().filter_map(|row| row[field].as_i64()).sum::<i64>().into();
        }
        result
    };
    group_rows(&records, by).into_iter().map(sum_rows).collect()
}

/// Adds the sink `out` after the bolt `last`. Runs the job through crashes and through rescales of all
/// bolts that can be parallel.
pub async fn run_with_faults(seed: u64, mut spec: Value, last: &str) -> SimulatedCluster {
    spec["bolts"]["out"] = json!({"inputs": [{"from": last}], "file": {"path": "-"}});
    let mut cluster = SimulatedCluster::new(seed, 2, true);
    for members in [&[0][..], &[0, 1], &[1], &[1, 0]] {
        let bolts = spec["bolts"].as_object_mut().unwrap().values_mut();
        for bolt in bolts.filter(|bolt| bolt["mergeTop"].is_null()) {
            bolt["replicas"] = (1 + cluster.injector.random_below(3)).into();
        }
        cluster.deploy(&spec, members);
        sleep(Duration::from_millis(cluster.injector.random_below(900))).await;
        if matches!(members, [0, 1] | [1]) {
            cluster.crash_worker(
                members[cluster.injector.random_below(members.len() as u64) as usize],
            );
        }
    }
    cluster.wait_for_members(&[Activity::Completed]).await;
    cluster
}

/// Applies the changelog in the sink `out` by its `key`. A row is a delete if `value_field` is null.
pub fn materialize_output(
    cluster: &SimulatedCluster,
    key: &[&str],
    value_field: &str,
) -> Vec<Value> {
    let last_rows =
        group_rows(&cluster.get_rows("out"), key).into_iter().filter_map(|mut rows| rows.pop());
    last_rows.filter(|row| !row[value_field].is_null()).collect()
}
