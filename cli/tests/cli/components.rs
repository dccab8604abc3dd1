//! Tests of the output of each kind of component.

use serde_json::{Value, json};

use crate::harness::{TestDirectory, parse_rows};

/// Passes JSON `records` with `fields` through `bolts` in sequence. Returns the output rows and
/// the reasons of the dead letters.
fn run_pipeline(records: &[Value], fields: &[&str], bolts: &[Value]) -> (Vec<Value>, Vec<String>) {
    let lines: Vec<_> = records.iter().map(Value::to_string).collect();
    let spout = json!({"replicas": 1, "generate": {"count": lines.len(), "records": lines}, "decode": {"format": "json", "optional": fields}});
    let mut spec = json!({"spouts": {"step0": spout}, "bolts": {}});
    for (index, bolt) in bolts.iter().chain([&json!({"print": {}})]).enumerate() {
        let bolt_spec = &mut spec["bolts"][format!("step{}", index + 1)];
        *bolt_spec = bolt.clone();
        bolt_spec["inputs"] = json!([{"from": format!("step{index}")}]);
        bolt_spec["replicas"] = bolt.get("replicas").cloned().unwrap_or(1.into());
    }
    let directory = TestDirectory::new();
    let result = directory.write_manifest(spec).run_gale("run job.yaml");
    assert!([0, 3].contains(&result.exit_code), "{}", result.stderr);
    let dead_letters = directory.run_gale("dead-letters --state .gale/job --export").into_rows();
    (
        parse_rows(&result.stdout),
        dead_letters
            .iter()
            .map(|dead_letter| dead_letter["reason"].as_str().unwrap().into())
            .collect(),
    )
}

#[test]
fn filter_and_map_evaluate_expressions_and_dead_letter_failing_tuples() {
    let records =
        [json!({"a": 1, "b": "x"}), json!({"a": 5, "b": "y"}), json!({"a": "5"}), json!({"a": 7})];
    let bolts = [
        json!({"filter": {"where": "a > 2.5"}}),
        json!({"map": {"set": {"z": "a", "a": "a * 2", "c": "b + '!'"}, "keep": ["a"]}}),
    ];
    let (output, mut errors) = run_pipeline(&records, &["a", "b"], &bolts);
    errors.sort();
    assert_eq!(output, [json!({"a": 10, "c": "y!", "z": 5})]);
    assert_eq!(
        errors,
        [r#"c: cannot do null + string "!""#, r#"cannot compare string "5" with double 2.5"#]
    );
}

#[test]
fn parse_replaces_a_field_with_its_decoded_content() {
    let records =
        [json!({"id": 1, "body": r#"{"user": {"name": "x"}}"#}), json!({"id": 2, "body": "{"})];
    let (output, errors) = run_pipeline(
        &records,
        &["body", "id"],
        &[json!({"parse": {"field": "body", "format": "json", "fields": ["user"]}})],
    );
    assert_eq!(output, [json!({"id": 1, "user": {"name": "x"}})]);
    assert!(matches!(&errors[..], [reason] if reason.starts_with("not JSON")), "{errors:?}");
}

#[test]
fn a_regex_gives_typed_fields_and_bytes_are_unchanged() {
    let records =
        ["a 1 2.5 TRUE", "b 2 - false", "c x 1 true", "d"].map(|text| json!({"text": text}));
    let types = json!({"whole": "int", "part": "double", "flag": "bool"});
    let pattern = r"(?<name>\S+) (?<whole>\S+) (?<part>\S+) (?<flag>\S+)";
    let parse = json!({"field": "text", "format": "regex", "pattern": pattern, "types": types, "optional": ["part"]});
    let (output, errors) = run_pipeline(&records, &["text"], &[json!({"parse": parse})]);
    let expected = [
        json!({"name": "a", "whole": 1, "part": 2.5, "flag": true}),
        json!({"name": "b", "whole": 2, "part": null, "flag": false}),
    ];
    assert_eq!(output, expected);
    assert_eq!(
        errors,
        [
            r#"`whole` is string "x", which is not a valid int"#,
            "the record does not match the pattern"
        ]
    );
    let (output, _) = run_pipeline(
        &[json!({"text": " "})],
        &["text"],
        &[json!({"parse": {"field": "text", "format": "bytes"}})],
    );
    assert_eq!(output, [json!({"bytes": "IA=="})]);
}

#[test]
fn split_supports_whitespace_words_and_items() {
    let run_split = |mode: &str, text: Value| {
        let (output, _) = run_pipeline(
            &[json!({"text": text, "id": 1}), json!({})],
            &["text", "id"],
            &[json!({"split": {"field": "text", "into": "token", "mode": mode}})],
        );
        assert!(output.iter().all(|row| row["id"] == 1));
        output.iter().map(|row| row["token"].clone()).collect::<Value>()
    };
    assert_eq!(run_split("whitespace", json!(" a,\tb\u{3000}c ")), json!(["a,", "b", "c"]));
    assert_eq!(
        run_split("words", json!("Don't panic! 我们喜欢实时计算Gale")),
        json!(["Don't", "panic", "我们", "喜欢", "实时", "计算", "Gale"])
    );
    assert_eq!(run_split("items", json!([1, ["x"]])), json!([1, ["x"]]));
}

#[test]
fn aggregate_functions_skip_nulls_and_treat_equal_numbers_as_one() {
    let records = [
        json!({"k": 1, "v": 2}),
        json!({"k": 1.0, "v": 2.0}),
        json!({"k": 1, "v": 5}),
        json!({"k": 1}),
        json!({"k": 1, "v": "x"}),
        json!({}),
    ];
    let compute = json!({"count": "count()", "sum": "sum(v)", "min": "min(v)", "max": "max(v)", "avg": "avg(v)", "distinct": "countDistinct(v)", "all": "list(v)"});
    let (output, errors) = run_pipeline(
        &records,
        &["k", "v"],
        &[json!({"aggregate": {"by": ["k"], "compute": compute}})],
    );
    let find_latest = |key: Value| output.iter().rfind(|row| row["k"] == key).unwrap().clone();
    assert_eq!(
        find_latest(json!(1)),
        json!({"k": 1, "count": 4, "sum": 9.0, "min": 2, "max": 5, "avg": 3.0, "distinct": 2, "all": [2, 2.0, 5]})
    );
    assert_eq!(
        find_latest(json!(null)),
        json!({"k": null, "count": 1, "sum": null, "min": null, "max": null, "avg": null, "distinct": 0, "all": []})
    );
    assert_eq!(errors, [r#"avg: `avg` cannot take string "x""#]);
}

#[test]
fn max_rejects_a_string_among_numbers_at_any_position() {
    for values in [json!(["n/a", 4, 9]), json!([4, "n/a", 9])] {
        let records: Vec<_> =
            values.as_array().unwrap().iter().map(|value| json!({"v": value})).collect();
        let (output, errors) =
            run_pipeline(&records, &["v"], &[json!({"aggregate": {"compute": {"max": "max(v)"}}})]);
        assert_eq!(output.last(), Some(&json!({"max": 9})));
        assert!(
            matches!(&errors[..], [reason] if reason.starts_with(r#"string "n/a" cannot be compared"#))
        );
    }
}

#[test]
fn a_sum_is_exact_and_does_not_overflow() {
    let run_sum = |values: &[i64]| {
        let records: Vec<_> = values.iter().map(|value| json!({"v": value})).collect();
        run_pipeline(&records, &["v"], &[json!({"aggregate": {"compute": {"sum": "sum(v)"}}})])
    };
    assert_eq!(
        run_sum(&[i64::MIN, i64::MIN, i64::MAX, i64::MAX]).0.last(),
        Some(&json!({"sum": -2}))
    );
    assert_eq!(run_sum(&[i64::MIN, i64::MIN]).0.last(), Some(&json!({"sum": -(2_f64.powi(64))})));
}

#[test]
fn top_ranks_the_latest_row_of_each_key_or_every_row_without_a_key() {
    let records =
        [("b", 9), ("a", 4), ("c", 4), ("b", 1), ("d", 3)].map(|(k, v)| json!({"k": k, "v": v}));
    let compute_ranking = |key: Value| {
        let top = json!({"replicas": 3, "top": {"limit": 3, "orderBy": "v", "key": key}});
        run_pipeline(&records, &["k", "v"], &[top, json!({"mergeTop": {}})]).0.pop().unwrap()["ranking"]
            .take()
    };
    assert_eq!(compute_ranking(json!(["k"])), json!([records[1], records[2], records[4]]));
    assert_eq!(compute_ranking(json!(null)), json!([records[0], records[1], records[2]]));
}

#[test]
fn files_are_read_once_regardless_of_line_endings_and_names() {
    let directory = TestDirectory::new();
    let large_content: String = (3..600_000).map(|n| format!("{{\"n\":{n}}}\n")).collect();
    directory.write_file("in/a.json", "\u{feff}{\"n\":0}\r\n\r\n  \r\n{\"n\":1}");
    directory.write_file("in/deep/b.json", "{\"n\":2}\n");
    directory.write_file("in/large.json", large_content);
    directory.write_file("in/empty.json", "");
    directory.write_file("in/.hidden", "invalid");
    directory.write_manifest(json!({
        "spouts": {"read": {"replicas": 3, "file": {"path": "in"}, "decode": {"format": "json", "fields": ["n"]}}},
        "bolts": {
            "total": {"inputs": [{"from": "read"}], "aggregate": {"compute": {"count": "count()", "sum": "sum(n)"}}},
            "show": {"inputs": [{"from": "total"}], "print": {}},
        },
    }));
    let compute_total = |path: &str| {
        directory
            .run_gale(&format!("run job.yaml --set spouts.read.file.path={path}"))
            .into_rows()
            .pop()
    };
    assert_eq!(compute_total("in"), Some(json!({"count": 600_000, "sum": 599_999 * 300_000_i64})));
    assert_eq!(compute_total("in/a.*"), Some(json!({"count": 2, "sum": 1})));
    directory
        .run_gale("run job.yaml --set spouts.read.file.path=nowhere")
        .assert_exit(1, "spec.spouts.read: cannot read nowhere: No such file");
}

#[test]
fn without_event_time_windows_close_by_processing_time() {
    let directory = TestDirectory::new();
    directory.write_manifest(json!({
        "spouts": {"numbers": {"generate": {"count": 50, "rate": 100}}},
        "bolts": {
            "count": {"inputs": [{"from": "numbers"}], "aggregate": {"window": {"length": "50ms"}, "compute": {"count": "count()"}}},
            "total": {"inputs": [{"from": "count"}], "aggregate": {"compute": {"windows": "count()", "tuples": "sum(count)"}}},
            "show": {"inputs": [{"from": "total"}], "print": {}},
        },
    }));
    let totals = directory.run_gale("run job.yaml").into_rows();
    assert!(totals.len() > 1, "no window closed before the end");
    assert_eq!(totals.last().unwrap()["tuples"], 50);
}

#[test]
fn a_file_an_hour_ahead_makes_no_record_late_and_an_invalid_time_is_a_dead_letter() {
    let directory = TestDirectory::new();
    for (file, start) in [("in/a", 3600), ("in/b", 0)] {
        directory.write_file(
            file,
            (start..start + 7200).map(|second| format!("{second}\n")).collect::<String>(),
        );
    }
    directory.write_file("in/c", "soon\n99999999999\n");
    directory.write_manifest(json!({
        "spouts": {"read": {"file": {"path": "in"}, "eventTime": {"field": "line", "format": "unix", "lag": "1s"}}},
        "bolts": {
            "count": {"inputs": [{"from": "read"}], "aggregate": {"window": {"length": "1h"}, "compute": {"count": "count()"}}},
            "show": {"inputs": [{"from": "count"}], "print": {}},
        },
    }));
    for replicas in [1, 3] {
        let result = directory
            .run_gale(&format!("run job.yaml --set spouts.read.replicas={replicas}"))
            .assert_exit(3, "2 dead letters");
        assert_eq!(
            parse_rows(&result.stdout).iter().map(|row| &row["count"]).collect::<Vec<_>>(),
            [3600, 7200, 3600]
        );
    }
}
