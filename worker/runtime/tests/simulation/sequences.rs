//! `dedupe`, `match` and time-ordered count windows, against models that keep every record.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use crate::cluster::SimulatedCluster;
use crate::windows::{
    add_shuffle, build_spec, generate_records, run_with_rescales, sort_rows, to_timestamp,
};

/// A second, a key and a value.
type Record = (i64, i64, i64);

fn to_object(&(at, k, v): &Record) -> Value {
    json!({"at": at, "k": k, "v": v})
}

/// Returns the spec of one bolt of this `kind`. On odd seeds, several tasks send to it.
fn build_bolt_spec(
    seed: u64,
    records: &[Record],
    lag: Option<&str>,
    kind: &str,
    settings: Value,
) -> Value {
    let mut spec = build_spec(records, lag, Value::Null);
    spec["bolts"]["window"] = json!({"inputs": [{"from": "read"}], kind: settings});
    add_shuffle(seed, spec)
}

/// Returns records that are out of order by up to 5 s. Equal times have an order only with one sender, so
/// they occur only on even seeds.
fn generate_sequence(seed: u64, rng: &mut fastrand::Rng) -> Vec<Record> {
    let mut records = generate_records(rng, 5);
    let mut seen = BTreeSet::new();
    records.retain(|&(at, k, _)| seed.is_multiple_of(2) || seen.insert((at, k)));
    records
}

/// Returns each key's records in time order.
fn sort_by_key_and_time(records: &[Record]) -> Vec<Vec<Record>> {
    let mut records = records.to_vec();
    records.sort_by_key(|&(at, k, _)| (k, at));
    records.chunk_by(|a, b| a.1 == b.1).map(<[_]>::to_vec).collect()
}

struct Step {
    values: std::ops::Range<i64>,
    min_count: usize,
    max_count: usize,
    is_optional: bool,
    is_absent: bool,
}

impl Step {
    fn generate(rng: &mut fastrand::Rng, is_first: bool, is_last: bool) -> Step {
        let is_absent = !is_first && rng.u8(..4) == 0;
        let is_flexible = !is_absent && !is_last;
        let (start, min_count) = (rng.i64(-12..4), if is_absent { 1 } else { rng.usize(1..3) });
        Step {
            values: start..start + if is_absent { 5 } else { 13 },
            min_count,
            max_count: min_count + if is_flexible { rng.usize(..3) } else { 0 },
            is_optional: is_flexible && !is_first && rng.bool(),
            is_absent,
        }
    }

    fn to_settings(&self, index: usize) -> Value {
        let predicate = format!("v >= {} && v < {}", self.values.start, self.values.end);
        let mut step =
            json!({"name": format!("s{index}"), "where": predicate, "absent": self.is_absent});
        if !self.is_absent {
            (step["times"], step["maxTimes"]) = (self.min_count.into(), self.max_count.into());
            step["optional"] = self.is_optional.into();
        }
        step
    }

    fn is_required(&self) -> bool {
        !self.is_optional && !self.is_absent
    }
}

/// Offers each of `records` to the steps in turn. Returns the indexes of each step's records, and whether
/// they are a match.
fn follow_steps(steps: &[Step], is_strict: bool, records: &[Record]) -> (Vec<Vec<usize>>, bool) {
    let mut taken = vec![Vec::new(); steps.len()];
    taken[0].push(0);
    let mut current = 0;
    let is_satisfied = |taken: &[Vec<usize>], current: usize| {
        taken[current].len() >= steps[current].min_count
            && !steps[current + 1..].iter().any(Step::is_required)
    };
    for (index, (_, _, value)) in records.iter().enumerate().skip(1) {
        if is_satisfied(&taken, current) && current + 1 == steps.len() {
            break;
        }
        let count = taken[current].len();
        let is_reachable = |&next: &usize| match next == current {
            true => count < steps[current].max_count,
            false => {
                count >= steps[current].min_count
                    && !steps[current + 1..next].iter().any(Step::is_required)
            }
        };
        let accepting: Vec<_> = (current..steps.len())
            .filter(is_reachable)
            .filter(|&next| steps[next].values.contains(value))
            .collect();
        let is_interrupted = accepting.is_empty() && is_strict && !is_satisfied(&taken, current);
        if is_interrupted || accepting.iter().any(|&next| steps[next].is_absent) {
            return (taken, false);
        }
        if let Some(&next) = accepting.last() {
            current = next;
            taken[next].push(index);
        }
    }
    let is_match = is_satisfied(&taken, current);
    (taken, is_match)
}

#[tokio::test(start_paused = true)]
async fn random_patterns_agree_with_the_model() {
    let mut match_count = 0;
    for seed in 0..48 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (records, step_count, within) =
            (generate_sequence(seed, &mut rng), rng.usize(1..5), rng.i64(2..30));
        let steps: Vec<_> = (0..step_count)
            .map(|index| Step::generate(&mut rng, index == 0, index + 1 == step_count))
            .collect();
        let (is_strict, overlap, partial) = (rng.bool(), rng.bool(), rng.u8(..3) == 0);
        let settings = json!({
            "by": ["k"], "within": format!("{within}s"), "overlap": overlap, "partial": partial,
            "contiguity": if is_strict { "strict" } else { "relaxed" },
            "steps": Vec::from_iter(steps.iter().enumerate().map(|(index, step)| step.to_settings(index))),
        });
        let mut spec = build_bolt_spec(
            seed,
            &records,
            (seed % 5 > 0).then_some("5s"),
            "match",
            settings.clone(),
        );
        // A row whose time is behind the watermark would be a dead letter here.
        spec["bolts"]["seconds"] = json!({"inputs": [{"from": "window"}], "aggregate": {"window": {"length": "100ms"}, "compute": {"count": "count()"}}});
        let cluster = run_with_rescales(seed, spec).await;

        let mut expected = Vec::new();
        for key_records in sort_by_key_and_time(&records) {
            let mut rest = &key_records[..];
            while let Some(start) =
                rest.iter().position(|record| steps[0].values.contains(&record.2))
            {
                rest = &rest[start..];
                let (at, k, _) = rest[0];
                let in_time = &rest[..rest.partition_point(|record| record.0 <= at + within)];
                let (taken, is_match) = follow_steps(&steps, is_strict, in_time);
                let last = *taken.concat().last().unwrap();
                let end = if is_match && !steps[step_count - 1].is_absent {
                    rest[last].0
                } else {
                    at + within
                };
                let mut row = json!({"k": k, "match_start": to_timestamp(at), "match_end": to_timestamp(end)});
                for (index, step) in steps.iter().enumerate().filter(|(_, step)| !step.is_absent) {
                    let objects =
                        Vec::from_iter(taken[index].iter().map(|&index| to_object(&rest[index])));
                    row[format!("s{index}")] =
                        if step.max_count > 1 { json!(objects) } else { json!(objects.first()) };
                }
                if partial {
                    row["complete"] = is_match.into();
                }
                expected.extend((is_match || partial).then_some(row));
                match_count += usize::from(is_match);
                rest = &rest[if is_match && !overlap { last + 1 } else { 1 }..];
            }
        }
        assert_eq!(
            sort_rows(cluster.get_rows("out")),
            sort_rows(expected),
            "seed {seed}: {settings}"
        );
        assert_eq!(cluster.read_dead_letters().await, [] as [Value; 0], "seed {seed}");
    }
    assert!(match_count > 1000, "{match_count}");
}

#[tokio::test(start_paused = true)]
async fn count_windows_take_tuples_in_time_order() {
    for seed in 0..12 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (records, slide) = (generate_sequence(seed, &mut rng), rng.usize(1..4));
        let length = slide + rng.usize(..4);
        let window =
            json!({"length": format!("{length} tuples"), "slide": format!("{slide} tuples")});
        let aggregate = json!({"by": ["k"], "window": window, "compute": {"values": "list(v)"}});
        let cluster = run_with_rescales(
            seed,
            build_bolt_spec(seed, &records, Some("5s"), "aggregate", aggregate),
        )
        .await;

        let mut expected = Vec::new();
        for key_records in sort_by_key_and_time(&records) {
            expected.extend((slide..key_records.len() + slide).step_by(slide).map(|end| {
                let (start, end) = (end.saturating_sub(length), end.min(key_records.len()));
                let values = Vec::from_iter(key_records[start..end].iter().map(|record| record.2));
                json!({"k": key_records[0].1, "window_start": start, "window_end": end, "values": values})
            }));
        }
        assert_eq!(sort_rows(cluster.get_rows("out")), sort_rows(expected), "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn each_tuple_beyond_the_lag_is_either_processed_or_a_dead_letter() {
    let tuple = "{'at': at, 'k': k, 'v': v}";
    let bolts = [
        (
            "match",
            json!({"by": ["k"], "within": "1s", "steps": [{"name": "tuple", "where": "true"}]}),
        ),
        (
            "aggregate",
            json!({"by": ["k"], "window": {"length": "1 tuple"}, "compute": {"tuple": format!("last({tuple})")}}),
        ),
        ("dedupe", json!({"by": ["v"], "within": "2s"})),
    ];
    for (seed, (kind, settings)) in (0..6).zip(bolts.iter().cycle()) {
        let records = generate_records(&mut fastrand::Rng::with_seed(seed), 20);
        let records: Vec<_> = (0..).zip(records).map(|(id, (at, k, _))| (at, k, id)).collect();
        let cluster = run_with_rescales(
            seed,
            build_bolt_spec(seed, &records, Some("2s"), kind, settings.clone()),
        )
        .await;
        let late = cluster.read_dead_letters().await;
        assert!(!late.is_empty(), "seed {seed}");
        assert!(
            late.iter().all(|row| row["reason"].as_str().unwrap().starts_with("the tuple is late"))
        );
        let rows = cluster.get_rows("out").into_iter().chain(late);
        let tuples = rows.map(|row| row.get("tuple").unwrap_or(&row).clone());
        assert_eq!(sort_rows(tuples), sort_rows(records.iter().map(to_object)), "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn dedupe_agrees_with_the_model() {
    for seed in (0..24).step_by(2) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (records, within) =
            (generate_records(&mut rng, 5), (seed % 3 > 0).then(|| rng.i64(1..40)));
        let settings = json!({"by": ["v"], "within": within.map(|within| format!("{within}s"))});
        let mut spec =
            build_bolt_spec(seed, &records, (seed % 5 > 0).then_some("5s"), "dedupe", settings);
        let compute = json!({"rows": "list({'at': at, 'k': k, 'v': v})"});
        spec["bolts"]["seconds"] = json!({"inputs": [{"from": "window"}], "aggregate": {"window": {"length": "1s"}, "compute": compute}});
        spec["bolts"]["out"]["inputs"] = json!([{"from": "seconds"}]);
        let cluster = run_with_rescales(seed, spec).await;

        let mut expected: Vec<Record> = Vec::new();
        for record in records {
            let is_near =
                |other: &Record| within.is_none_or(|within| (other.0 - record.0).abs() < within);
            if !expected.iter().any(|other| other.2 == record.2 && is_near(other)) {
                expected.push(record);
            }
        }
        let mut emitted = Vec::new();
        for window in cluster.get_rows("out") {
            let rows = window["rows"].as_array().unwrap();
            assert!(
                rows.iter()
                    .all(|row| to_timestamp(row["at"].as_i64().unwrap()) == window["window_start"])
            );
            emitted.extend_from_slice(rows);
        }
        assert_eq!(sort_rows(emitted), sort_rows(expected.iter().map(to_object)), "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn stored_state_is_bounded_while_the_input_continues() {
    let steps =
        json!([{"name": "a", "where": "true"}, {"name": "b", "where": "false", "absent": true}]);
    for (kind, settings) in [
        ("dedupe", json!({"by": ["seq"], "within": "10s"})),
        ("match", json!({"by": ["seq"], "within": "10s", "steps": steps})),
        ("aggregate", json!({"window": {"length": "1 tuple"}, "compute": {"count": "count()"}})),
    ] {
        let mut cluster = SimulatedCluster::new(0, 1, false);
        let numbers =
            json!({"generate": {"rate": 20}, "eventTime": {"field": "seq", "format": "unix"}});
        let bolts = json!({"keep": {"inputs": [{"from": "numbers"}], kind: settings}, "show": {"inputs": [{"from": "keep"}], "print": {}}});
        cluster.deploy(&json!({"spouts": {"numbers": numbers}, "bolts": bolts}), &[0]);
        sleep(Duration::from_secs(200)).await;
        let (row_count, size) =
            (cluster.get_rows("show").len(), cluster.measure_keyed_state().await);
        assert!(row_count > 3900 && size < 30_000, "{kind}: {row_count} rows, {size} bytes");
    }
}
