//! The aggregate functions in each kind of window, against a model that keeps every record.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::windows::{
    add_shuffle, build_spec, compute_expected_windows, generate_records, run_with_rescales,
};

/// A second and a value.
type Sample = (i64, i64);

/// Returns the samples of each window, in the order of key and start.
fn list_windows(records: &[(i64, i64, i64)], kind: u64) -> Vec<Vec<Sample>> {
    let list_samples = |key| {
        let mut samples = Vec::from_iter(
            records.iter().filter(|record| record.1 == key).map(|record| (record.0, record.2)),
        );
        samples.sort_by_key(|sample| sample.0);
        samples
    };
    let list_key_windows = |samples: Vec<Sample>| match kind {
        0 => vec![samples],
        1 => samples.chunk_by(|a, b| b.0 - a.0 < 4).map(<[_]>::to_vec).collect(),
        2 => (2..samples.len() + 2)
            .step_by(2)
            .map(|end| samples[end.saturating_sub(6)..end.min(samples.len())].to_vec())
            .collect(),
        _ => (compute_expected_windows(
            samples.iter().zip(0..).map(|(sample, index)| (sample.0, 0, index)),
            12,
            4,
        )
        .into_values())
        .map(|indexes| indexes.into_iter().map(|index| samples[index as usize]).collect())
        .collect(),
    };
    (0..5).map(list_samples).flat_map(list_key_windows).collect()
}

fn check_row(row: &Value, samples: &[Sample]) {
    let mut values = Vec::from_iter(samples.iter().map(|sample| sample.1));
    values.sort_unstable();
    let (count, sum) = (values.len() as i64, values.iter().sum::<i64>());
    let by_value = || samples.iter().map(|&(at, v)| (v, at));
    let exact = json!({
        "first": samples.iter().min().unwrap().1,
        "lastPositive": samples.iter().filter(|sample| sample.1 > 0).max().map(|sample| sample.1),
        "minBy": by_value().min().unwrap().1,
        "maxBy": by_value().max().unwrap().1,
        "median": values[values.len().div_ceil(2) - 1] as f64,
        "negatives": values.iter().filter(|&&value| value < 0).collect::<BTreeSet<_>>().len(),
        // Each tenth is a multiple of 2^-60, so this sum is exact until its one rounding.
        "sum": values.iter().map(|&v| (v as f64 / 10.0 * 2f64.powi(60)) as i128).sum::<i128>() as f64 / 2f64.powi(60),
    });
    for (name, expected) in exact.as_object().unwrap() {
        assert_eq!(&row[name], expected, "{name} of {samples:?}");
    }
    let squares: i64 = values.iter().map(|value| value * value).sum();
    let stddev = ((count * squares - sum * sum) as f64 / (count * (count - 1)) as f64).sqrt();
    assert_eq!(row["stddev"].as_f64(), (count > 1).then_some(stddev), "{samples:?}");
}

#[tokio::test(start_paused = true)]
async fn each_function_agrees_with_the_model_in_each_kind_of_window() {
    let windows = [
        Value::Null,
        json!({"gap": "4s"}),
        json!({"length": "6 tuples", "slide": "2 tuples"}),
        json!({"length": "12s", "slide": "4s"}),
    ];
    for seed in 0..16 {
        let (records, kind) = (generate_records(&mut fastrand::Rng::with_seed(seed), 5), seed / 4);
        let compute = json!({
            "first": "first(v)", "lastPositive": "last(v > 0 ? v : null)", "minBy": "minBy(at, v)", "maxBy": "maxBy(at, [v])",
            "median": "approxPercentile(v, 0.5)", "negatives": "countDistinct(v < 0 ? v : null)",
            "sum": "sum(v / 10.0)", "stddev": "stddev(v + 1e12)",
        });
        let aggregate = json!({"by": ["k"], "window": windows[kind as usize], "compute": compute});
        let spec = build_spec(&records, Some("5s"), aggregate);
        // Tuples with equal times have an order in a count window only with one sender.
        let cluster =
            run_with_rescales(seed, if kind == 2 { spec } else { add_shuffle(seed, spec) }).await;

        // The last update of each key and window counts. Times sort as text.
        let get_position = |row: &Value| {
            let end = &row["window_end"];
            (row["k"].as_i64(), end.as_i64(), end.to_string())
        };
        let rows = BTreeMap::from_iter(
            cluster.get_rows("out").into_iter().map(|row| (get_position(&row), row)),
        );
        let expected = list_windows(&records, kind);
        assert_eq!(rows.len(), expected.len(), "seed {seed}");
        rows.values().zip(expected).for_each(|(row, samples)| check_row(row, &samples));
    }
}

#[tokio::test(start_paused = true)]
async fn without_event_time_first_and_last_follow_the_arrival_order() {
    for seed in 0..4 {
        let records = generate_records(&mut fastrand::Rng::with_seed(seed), 5);
        let aggregate = json!({"by": ["k"], "compute": {"first": "first(v)", "last": "last(v)"}});
        let mut spec = build_spec(&records, None, aggregate);
        (spec["spouts"]["read"]["eventTime"], spec["spouts"]["read"]["replicas"]) =
            (Value::Null, 1.into());
        let rows = run_with_rescales(seed, spec).await.get_rows("out");
        for key in 0..5 {
            let values = || records.iter().filter(|record| record.1 == key).map(|record| record.2);
            let expected =
                json!({"k": key, "first": values().next(), "last": values().next_back()});
            assert_eq!(rows.iter().rfind(|row| row["k"] == key), Some(&expected), "seed {seed}");
        }
    }
}
