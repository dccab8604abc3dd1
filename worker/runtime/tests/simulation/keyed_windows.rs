//! Sessions, count windows, joins and `ttl`, against models that keep every record.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use crate::cluster::SimulatedCluster;
use crate::windows::{
    add_shuffle, build_spec, compute_expected_windows, generate_records, run_with_rescales,
    sort_rows, to_timestamp,
};

/// Returns the timestamps in seconds and the values of each key.
fn group_by_key(records: &[(i64, i64, i64)]) -> BTreeMap<i64, Vec<(i64, i64)>> {
    let mut keys = BTreeMap::<_, Vec<_>>::new();
    records
        .iter()
        .for_each(|&(second, key, value)| keys.entry(key).or_default().push((second, value)));
    keys
}

#[tokio::test(start_paused = true)]
async fn sessions_agree_with_the_model() {
    for seed in 0..25 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (gap, records) = (rng.i64(1..8), generate_records(&mut rng, 5));
        let compute = json!({"count": "count()", "sum": "sum(v)", "near": "approxDistinct(v)", "exact": "countDistinct(v)"});
        let aggregate =
            json!({"by": ["k"], "window": {"gap": format!("{gap}s")}, "compute": compute});
        let cluster = run_with_rescales(
            seed,
            build_spec(&records, (seed % 5 > 0).then_some("5s"), aggregate),
        )
        .await;

        let mut expected = Vec::new();
        for (k, mut key_records) in group_by_key(&records) {
            key_records.sort_unstable();
            expected.extend(key_records.chunk_by(|a, b| b.0 - a.0 < gap).map(|session| {
                let values = || session.iter().map(|(_, value)| value);
                let distinct = values().collect::<std::collections::BTreeSet<_>>().len();
                json!({"k": k, "window_start": to_timestamp(session[0].0), "window_end": to_timestamp(session[session.len() - 1].0 + gap),
                    "count": session.len(), "sum": values().sum::<i64>(), "near": distinct, "exact": distinct})
            }));
        }
        assert_eq!(sort_rows(cluster.get_rows("out")), sort_rows(expected), "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn with_late_tuples_sessions_do_not_overlap_and_each_tuple_is_counted_or_a_dead_letter() {
    for seed in 0..15 {
        let records = generate_records(&mut fastrand::Rng::with_seed(seed), 15);
        let aggregate =
            json!({"by": ["k"], "window": {"gap": "4s"}, "compute": {"count": "count()"}});
        let cluster =
            run_with_rescales(seed, add_shuffle(seed, build_spec(&records, Some("1s"), aggregate)))
                .await;
        let (mut rows, late_count) =
            (cluster.get_rows("out"), cluster.read_dead_letters().await.len() as i64);
        assert!(
            late_count > 0
                && late_count + cluster.get_sorted_values("out", "count").iter().sum::<i64>()
                    == 250,
            "seed {seed}"
        );
        rows.sort_by_key(|row| (row["k"].as_i64(), row["window_start"].to_string()));
        for [a, b] in rows.array_windows() {
            assert!(
                a["k"] != b["k"] || a["window_end"].as_str() <= b["window_start"].as_str(),
                "seed {seed}: {a} {b}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn count_windows_agree_with_the_model() {
    for seed in 0..30 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (slide, records, uses_list) =
            (rng.usize(1..7), generate_records(&mut rng, 5), seed % 2 == 0);
        let length = if seed % 3 == 0 { slide } else { slide + rng.usize(..12) };
        let window =
            json!({"length": format!("{length} tuples"), "slide": format!("{slide} tuples")});
        let compute =
            json!({"sum": "sum(v)", "other": if uses_list { "list(v)" } else { "max(v)" }});
        let mut spec =
            build_spec(&records, None, json!({"by": ["k"], "window": window, "compute": compute}));
        // Without event time, the order is that of the split.
        spec["spouts"]["read"]["eventTime"] = Value::Null;
        let cluster = run_with_rescales(seed, spec).await;

        let mut expected = Vec::new();
        for (k, key_records) in group_by_key(&records) {
            expected.extend((slide..key_records.len() + slide).step_by(slide).map(|end| {
                let (start, end) = (end.saturating_sub(length), end.min(key_records.len()));
                let values: Vec<_> = key_records[start..end].iter().map(|(_, value)| *value).collect();
                let other = if uses_list { json!(values) } else { json!(values.iter().max()) };
                json!({"k": k, "window_start": start, "window_end": end, "sum": values.iter().sum::<i64>(), "other": other})
            }));
        }
        assert_eq!(sort_rows(cluster.get_rows("out")), sort_rows(expected), "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn joins_agree_with_the_model() {
    for seed in 0..32 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (slide, records, is_left, is_windowed) =
            (rng.i64(1..5), generate_records(&mut rng, 5), seed % 2 == 0, seed % 4 < 2);
        let length = slide + rng.i64(0..6);
        let mut spec = build_spec(&records, (seed % 5 > 0).then_some("5s"), Value::Null);
        let build_side =
            |condition| json!({"inputs": [{"from": "read"}], "filter": {"where": condition}});
        (spec["bolts"]["low"], spec["bolts"]["high"]) = (build_side("v < 0"), build_side("v >= 0"));
        spec["bolts"]["window"] = json!({
            "inputs": [{"from": "low", "as": "a", "key": ["k"]}, {"from": "high", "as": "b", "key": ["k"]}],
            "join": {
                "type": if is_left { "left" } else { "inner" },
                "within": (!is_windowed).then(|| format!("{length}s")),
                "window": is_windowed.then(|| json!({"length": format!("{length}s"), "slide": format!("{slide}s")})),
            },
        });
        let cluster = run_with_rescales(seed, spec).await;

        let numbered =
            records.iter().zip(0..).map(|(&(second, key, _), number)| (second, key, number));
        let to_object = |&(at, k, v): &(i64, i64, i64)| json!({"at": at, "k": k, "v": v});
        let groups: Vec<(Value, Vec<_>)> = match is_windowed {
            false => vec![(json!({}), records.clone())],
            true => (compute_expected_windows(numbered, length, slide).into_iter())
                .map(|((start, _), numbers)| {
                    let bounds =
                        json!({"window_start": to_timestamp(start), "window_end": to_timestamp(start + length)});
                    (bounds, numbers.iter().map(|&number| records[number as usize]).collect())
                })
                .collect(),
        };
        let mut expected = Vec::new();
        for (mut row, group) in groups {
            for a in group.iter().filter(|a| a.2 < 0) {
                let matches =
                    group.iter().filter(|b| b.2 >= 0 && b.1 == a.1 && (a.0 - b.0).abs() <= length);
                let mut matches: Vec<_> = matches.map(to_object).collect();
                matches.extend((is_left && matches.is_empty()).then_some(Value::Null));
                for b in matches {
                    (row["a"], row["b"]) = (to_object(a), b);
                    expected.push(row.clone());
                }
            }
        }
        assert_eq!(sort_rows(cluster.get_rows("out")), sort_rows(expected), "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn expired_key_is_reset_and_removed_from_the_ranking() {
    // Key 0 never expires. Key 1 is the most frequent, expires and reappears. Key 2 only expires.
    let record = |n: i64| {
        (n, [0, if n % 200 < 40 { 1 } else { 0 }, if n < 30 { 2 } else { 0 }][n as usize % 3], 1)
    };
    let records: Vec<_> = (0..250).map(record).collect();
    for seed in 0..10 {
        let mut spec = build_spec(
            &records,
            Some("1s"),
            json!({"by": ["k"], "ttl": "60s", "compute": {"count": "count()"}}),
        );
        spec["bolts"]["rank"] =
            json!({"inputs": [{"from": "window"}], "top": {"limit": 5, "orderBy": "count"}});
        spec["bolts"]["merge"] = json!({"inputs": [{"from": "rank"}], "mergeTop": {}});
        spec["bolts"]["out"]["inputs"] = json!([{"from": "merge"}]);
        let count = |key, from| records[from..].iter().filter(|record| record.1 == key).count();
        let expected =
            json!({"ranking": [{"k": 0, "count": count(0, 0)}, {"k": 1, "count": count(1, 200)}]});
        assert_eq!(
            run_with_rescales(seed, spec).await.get_rows("out").pop(),
            Some(expected),
            "seed {seed}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn stored_state_is_bounded_as_keys_expire() {
    let aggregate = |window: Value, ttl: Value| json!({"inputs": [{"from": "numbers"}], "aggregate": {"by": ["seq"], "window": window, "ttl": ttl, "compute": {"count": "count()"}}});
    let build_side = |name| json!({"from": "numbers", "as": name, "key": ["seq"]});
    for bolt in [
        aggregate(Value::Null, "10s".into()),
        aggregate(json!({"length": "5 tuples"}), "10s".into()),
        aggregate(json!({"gap": "10s"}), Value::Null),
        json!({"inputs": [build_side("a"), build_side("b")], "join": {"within": "10s"}}),
    ] {
        let mut cluster = SimulatedCluster::new(0, 1, false);
        let numbers =
            json!({"generate": {"rate": 20}, "eventTime": {"field": "seq", "format": "unix"}});
        cluster.deploy(&json!({"spouts": {"numbers": numbers}, "bolts": {"keep": bolt, "show": {"inputs": [{"from": "keep"}], "print": {}}}}), &[0]);
        sleep(Duration::from_secs(200)).await;
        let size = cluster.measure_keyed_state().await;
        assert!(cluster.get_rows("show").len() > 3900 && size < 30_000, "{bolt}: {size}");
    }
}

#[tokio::test(start_paused = true)]
async fn partial_last_count_window_has_the_event_time_of_its_tuples() {
    for seed in 0..6 {
        let counted =
            json!({"by": ["k"], "window": {"length": "2 tuples"}, "compute": {"count": "count()"}});
        let mut spec = build_spec(&[(30, 0, 0), (200, 1, 0), (201, 1, 0)], None, counted);
        let minutes = json!({"window": {"length": "1m"}, "compute": {"sum": "sum(count)"}});
        spec["bolts"]["minutes"] = json!({"inputs": [{"from": "window"}], "aggregate": minutes});
        spec["bolts"]["out"]["inputs"] = json!([{"from": "minutes"}]);
        // The order of the rows is defined only with a single sink task.
        spec["bolts"]["out"]["replicas"] = 1.into();
        let row = |start, sum| json!({"window_start": to_timestamp(start), "window_end": to_timestamp(start + 60), "sum": sum});
        assert_eq!(
            run_with_rescales(seed, spec).await.get_rows("out"),
            [row(0, 1), row(180, 2)],
            "seed {seed}"
        );
    }
}
