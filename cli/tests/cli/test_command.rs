//! Tests of `gale test`.

use serde_json::{Value, json};

use crate::harness::{CommandOutput, TestDirectory, get_repository_root};

fn run_test(test: Value) -> CommandOutput {
    let directory = TestDirectory::new();
    directory.write_manifest(json!({
        "spouts": {"orders": {
            "kafka": {"brokers": "$(GALE_UNSET)", "topics": ["orders"]},
            "decode": {"format": "json", "fields": ["customer", "item"]},
        }},
        "bolts": {
            "named": {"inputs": [{"from": "orders"}], "lookup": {
                "into": "row", "postgres": {"url": "$(GALE_UNSET)", "table": "customers", "key": {"id": "customer"}},
            }},
            "priced": {"inputs": [{"from": "named"}], "lookup": {
                "into": "price", "redis": {"url": "$(GALE_UNSET)", "key": "'price:' + item"},
            }},
            "store": {"inputs": [{"from": "priced"}], "file": {"path": "out"}},
        },
    }));
    directory.write_file("test.yaml", json!({"topology": "job.yaml", "tests": [test]}).to_string());
    let output = directory.run_gale("test test.yaml");
    assert!(!directory.resolve_path("out").exists());
    output
}

fn build_test(expected: Value) -> Value {
    json!({
        "name": "adds the customer",
        "lookups": {"named": [{"id": 7, "country": "NZ"}], "priced": {"price:tea": "3.50"}},
        "input": {"orders": [{"customer": 7, "item": "tea"}, {"customer": 8, "item": "jam"}]},
        "expect": {"store": expected},
    })
}

#[test]
fn the_tests_of_the_examples_pass() {
    let files = get_repository_root().join("manifests/tests").read_dir().unwrap();
    let files: Vec<_> = files.map(|file| file.unwrap().path()).collect();
    let output = TestDirectory::new().build_command("test").args(&files).output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && report.matches("ok  ").count() >= files.len(), "{report}");
}

#[test]
fn fixtures_replace_the_servers_of_spouts_lookups_and_sinks() {
    let expected =
        json!([{"row": null, "price": null}, {"row": {"country": "NZ"}, "price": "3.50"}]);
    assert!(
        run_test(build_test(expected)).assert_exit(0, "").stdout.ends_with("1 passed, 0 failed\n")
    );
}

#[test]
fn a_difference_lists_the_missing_and_the_unexpected_rows_and_exits_with_1() {
    let output = run_test(build_test(json!([{"item": "tea"}, {"item": "ham"}]))).assert_exit(1, "");
    let expected = r#"FAIL test.yaml: adds the customer
  `store` at the end of the input: 1 of 2 expected rows match
    missing    {"item":"ham"}
    unexpected {"customer":8,"item":"jam","price":null,"row":null}
0 passed, 1 failed
"#;
    assert_eq!(output.stdout, expected);
}

#[test]
fn a_dead_letter_that_is_not_expected_fails_the_test() {
    let test = json!({"name": "bad", "input": {"orders": ["{"]}, "expect": {"store": []}});
    assert!(run_test(test).assert_exit(1, "").stdout.contains("the dead letters: 0 of 0"));
}

#[test]
fn an_invalid_test_exits_with_2_and_names_the_location_and_the_cause() {
    let steps = json!([{"time": "2024-01-02T00:00:00Z"}, {"time": "2024-01-01T00:00:00Z"}]);
    for (test, expected_message) in [
        (
            json!({"name": "a", "expect": {"stroe": []}}),
            "test.yaml: tests[0]: there is no sink `stroe`; did you mean `store`?",
        ),
        (json!({"name": "a", "input": {"store": []}}), "there is no spout `store`"),
        (json!({"name": "a", "expcet": {}}), "tests[0]: unknown field `expcet`"),
        (json!({"name": "a"}), "no `expect`"),
        (
            json!({"name": "a", "steps": steps, "expect": {"store": []}}),
            "before that of an earlier step",
        ),
    ] {
        run_test(test).assert_exit(2, expected_message);
    }
}

#[test]
fn a_delete_ends_the_row_of_an_as_of_join_at_its_own_time() {
    let debezium = [
        json!({"op": "c", "after": {"id": 1, "at": 10}}),
        json!({"op": "d", "before": {"id": 1, "at": 10}, "source": {"ts_ms": 20_000}}),
    ];
    let upserts = [json!({"id": 1, "at": 10}), json!({"id": 1, "at": 20, "_deleted": true})];
    for (format, rates) in [("debezium", debezium), ("upsert", upserts)] {
        let spout = json!({
            "file": {"path": "unused"},
            "decode": {"format": "json", "fields": ["id", "at"]},
            "eventTime": {"field": "at", "format": "unix"},
        });
        let mut versions = spout.clone();
        versions["decode"]["changelog"] = json!({"format": format, "key": ["id"]});
        let inputs = ["order", "rate"].map(|name| json!({"from": name, "as": name, "key": ["id"]}));
        let directory = TestDirectory::new();
        directory.write_manifest(json!({
            "spouts": {"order": spout, "rate": versions},
            "bolts": {
                "priced": {"inputs": inputs, "join": {"asOf": "rate"}},
                "show": {"inputs": [{"from": "priced"}], "print": {}},
            },
        }));
        let test = json!({
            "name": format,
            "input": {"rate": rates, "order": [{"id": 1, "at": 15}, {"id": 1, "at": 25}]},
            "expect": {"show": [{"order": {"at": 15}}]},
        });
        directory
            .write_file("test.yaml", json!({"topology": "job.yaml", "tests": [test]}).to_string());
        let output = directory.run_gale("test test.yaml");
        assert_eq!(output.exit_code, 0, "{}{}", output.stdout, output.stderr);
    }
}
