//! Tests of the example manifests, and of invalid manifests.

use std::collections::BTreeMap;

use serde_json::json;

use crate::harness::{TestDirectory, get_repository_root};

/// Copies the example `name` to `job.yaml` in a new directory, and also returns its text.
fn copy_example(name: &str) -> (TestDirectory, String) {
    let directory = TestDirectory::new();
    let text = std::fs::read_to_string(get_repository_root().join("manifests").join(name)).unwrap();
    directory.write_file("job.yaml", &text);
    (directory, text)
}

#[test]
fn hot_words_gives_the_exact_ranking_in_one_process_and_in_three() {
    let (directory, text) = copy_example("hot-words.yaml");
    let samples: Vec<_> =
        text.split(r#""keyword": ""#).skip(1).map(|rest| rest.split('"').next().unwrap()).collect();
    let mut counts = BTreeMap::new();
    for word in samples.iter().cycle().take(50_000) {
        *counts.entry(word).or_insert(0) += 1;
    }
    let mut expected: Vec<_> = counts.into_iter().collect();
    expected.sort_by_key(|(_, count)| -count);
    let expected: Vec<_> = expected[..10]
        .iter()
        .map(|(word, count)| json!({"keyword": word, "count": count}))
        .collect();
    for workers in [1, 3] {
        let last_row = directory
            .run_gale(&format!(
                "run job.yaml --workers {workers} --set spouts.posts.generate.count=50000"
            ))
            .into_rows()
            .pop();
        assert_eq!(last_row, Some(json!({"ranking": expected})));
    }
}

#[test]
fn word_count_counts_english_and_chinese() {
    let rows = copy_example("word-count.yaml")
        .0
        .run_gale("run job.yaml --set spouts.sentences.generate.count=300")
        .into_rows();
    let find_count =
        |word: &str| rows.iter().rfind(|row| row["word"] == word).unwrap()["count"].clone();
    assert_eq!([find_count("a"), find_count("tuples"), find_count("实时")], [500, 200, 100]);
}

#[test]
fn licence_plates_finds_the_plate_that_two_cameras_recorded_within_the_interval() {
    let rows =
        copy_example("licence-plates.yaml").0.run_gale("run job.yaml --workers 2").into_rows();
    assert_eq!(rows, [json!({"plate": "京A12345", "cameras": ["east", "north"]})]);
}

#[test]
fn a_manifest_gives_the_same_plan_in_every_encoding() {
    let (directory, text) = copy_example("hot-words.yaml");
    let plan = directory.run_gale("explain job.yaml").assert_exit(0, "").stdout;
    assert!(plan.contains("reads posts: fields [keyword], pre-aggregated by the sender"), "{plan}");
    let utf16: Vec<_> =
        format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let multi_document = format!("---\nkind: Secret\n---\n{text}---\n");
    for variant in [
        format!("\u{feff}{}", text.replace('\n', "\r\n")).into_bytes(),
        utf16,
        multi_document.into_bytes(),
    ] {
        directory.write_file("job.yaml", variant);
        assert_eq!(directory.run_gale("explain job.yaml").assert_exit(0, "").stdout, plan);
    }
}

#[test]
fn invalid_input_exits_with_2_and_names_the_location_and_the_cause() {
    let (directory, text) = copy_example("hot-words.yaml");
    let line = text.lines().position(|line| line.contains("from: posts")).unwrap() + 1;
    directory.write_file("typo.yaml", text.replace("from: posts", "from: psots"));
    directory.write_file("broken.yaml", "kind: [");
    directory.write_file("huge.yaml", "#".repeat(4 << 20));
    directory.write_file("deep.yaml", "[".repeat(100_000));
    for (arguments, expected_message) in [
        (
            "run typo.yaml",
            &*format!(
                "typo.yaml:{line}: spec.bolts.count.inputs[0].from: unknown component `psots`; did you mean `posts`?"
            ),
        ),
        ("check broken.yaml", "broken.yaml: the text is not valid YAML"),
        ("check huge.yaml", "larger than"),
        ("check deep.yaml", "not valid YAML"),
        ("check missing.yaml", "missing.yaml: No such file"),
        ("check job.yaml --set replicas", "expected PATH=VALUE"),
        (
            "run job.yaml --set bolts.show.print=null --set bolts.show.custom.name=mine",
            "no custom bolt `mine`",
        ),
        (
            "run job.yaml --set bolts.show.print=null --set bolts.show.file.path=$(GALE_UNSET)",
            "GALE_UNSET is not set",
        ),
    ] {
        assert_eq!(directory.run_gale(arguments).assert_exit(2, expected_message).stdout, "");
    }
}

#[test]
fn nginx_errors_gives_the_error_rate_per_minute() {
    let rows = copy_example("nginx-errors.yaml").0.run_gale("run job.yaml").into_rows();
    let minutes: Vec<_> = rows
        .iter()
        .map(|row| json!([row["window_start"], row["requests"], row["errorRate"]]))
        .collect();
    assert_eq!(
        minutes,
        [json!(["2017-08-22T05:27:00Z", 4, 0.25]), json!(["2017-08-22T05:28:00Z", 1, 0.0])]
    );
}
