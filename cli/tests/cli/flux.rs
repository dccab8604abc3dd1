//! Tests of `gale import flux`.

use serde_json::{Value, json};

use crate::harness::TestDirectory;

const FLUX: &str = r#"
name: "Word Count"
config:
  topology.workers: ${workers}
  topology.max.spout.pending: 50
includes:
  - {resource: true, file: /more.yaml, override: false}
components:
  - {id: pool, className: com.example.Pool}
spouts:
  - id: lines
    className: org.apache.storm.flux.wrappers.spouts.FluxShellSpout
    constructorArgs: [[node, lines.js], [line]]
    config: {topology.subprocess.timeout.secs: 90}
bolts:
  - id: split
    className: org.apache.storm.flux.wrappers.bolts.FluxShellBolt
    constructorArgs: [[python3, "${scripts[1]}"], [word]]
    parallelism: 2
    numTasks: 4
streams:
  - {from: lines, to: split, grouping: {type: SHUFFLE}}
  - {from: split, to: count, grouping: {type: FIELDS, args: [word]}}
"#;

const INCLUDED_FLUX: &str = "
config: {topology.workers: 9, mode: fast, topology.kryo.register: [com.example.Word]}
bolts:
  - {id: count, className: com.example.Count}
";

#[test]
fn a_flux_file_becomes_a_topology_and_each_java_class_is_listed() {
    let directory = TestDirectory::new();
    directory.write_file("flux.yaml", format!("\u{feff}{}", FLUX.replace('\n', "\r\n")));
    directory.write_file("more.yaml", INCLUDED_FLUX);
    directory.write_file("dev.properties", "workers = 3\nscripts: [\"a.py\", \"split.py\"]\n");
    directory.run_gale("import flux flux.yaml").assert_exit(0, "${workers} on line 4 has no value");

    let imported = directory
        .run_gale("import flux flux.yaml --filter dev.properties")
        .assert_exit(0, "com.example.Count");
    assert!(
        imported.stderr.contains("com.example.Pool")
            && imported.stderr.contains("com.example.Word")
    );
    let topology: Value = serde_yaml::from_str(&imported.stdout).unwrap();
    let spec = &topology["spec"];
    assert_eq!(
        (&topology["metadata"]["name"], &spec["workers"], &spec["config"]["mode"]),
        (&json!("word-count"), &json!({"replicas": 3}), &json!("fast"))
    );
    assert_eq!(spec["spouts"]["lines"]["shell"]["maxPending"], 50);
    assert_eq!(spec["spouts"]["lines"]["shell"]["timeout"], "90s");
    let shell = json!({"command": ["python3", "split.py"], "outputs": {"default": ["word"]}});
    assert_eq!(
        spec["bolts"]["split"],
        json!({"replicas": 2, "tasks": 4, "shell": shell, "inputs": [{"from": "lines", "grouping": "shuffle"}]})
    );
    assert_eq!(
        spec["bolts"]["count"]["inputs"],
        json!([{"from": "split", "grouping": "fields", "fields": ["word"]}])
    );

    directory.write_file("job.yaml", imported.stdout);
    directory
        .run_gale("check job.yaml --set bolts.count.custom=null --set bolts.count.print={}")
        .assert_exit(0, "");
}

#[test]
fn nested_includes_are_ignored() {
    let directory = TestDirectory::new();
    directory.write_file("flux.yaml", "{name: loop, includes: [{file: flux.yaml}]}");
    directory.run_gale("import flux flux.yaml").assert_exit(0, "flux.yaml is ignored");
}

#[test]
fn an_include_with_a_leading_slash_starts_at_the_root_of_the_class_path() {
    let directory = TestDirectory::new();
    std::fs::create_dir_all(directory.resolve_path("resources/configs")).unwrap();
    directory.write_file(
        "resources/configs/flux.yaml",
        "{includes: [{resource: true, file: /configs/base.yaml}]}",
    );
    directory.write_file(
        "resources/configs/base.yaml",
        "{name: from-base, includes: [{file: inner.yaml}]}",
    );
    directory
        .run_gale("import flux resources/configs/flux.yaml")
        .assert_exit(0, "inner.yaml is ignored");
}
