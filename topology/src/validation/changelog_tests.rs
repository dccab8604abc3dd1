//! Tests of the rules for updating streams.

use serde_json::{Value, json};

use crate::graph::{Component, Route};
use crate::{Graph, Plan};

/// Returns a spec in which each of `bolts` reads the previous one, and the first reads `source`.
/// The input settings of a bolt are under its key `input`.
fn build_spec(source: &str, bolts: &[Value]) -> Value {
    let decode = json!({"format": "json", "fields": ["id", "user", "tags"], "types": {"id": "int", "user": "string"}});
    let mut changes = json!({"file": {"path": "in"}, "decode": decode});
    changes["decode"]["changelog"] = json!({"format": "debezium", "key": ["id"]});
    let aggregate = json!({"by": ["user", "id"], "compute": {"count": "count()"}});
    let mut early = json!({"inputs": [{"from": "log"}], "aggregate": aggregate});
    early["aggregate"]["window"] = json!({"length": "1m"});
    early["aggregate"]["every"] = "1s".into();
    let mut spec = json!({
        "spouts": {"log": {"file": {"path": "in"}, "decode": decode}, "changes": changes},
        "bolts": {"counts": {"inputs": [{"from": "log"}], "aggregate": aggregate}, "early": early},
    });
    let mut source = source.to_string();
    for (index, bolt) in bolts.iter().enumerate() {
        let mut bolt = bolt.clone();
        let mut input = bolt.as_object_mut().unwrap().remove("input").unwrap_or_default();
        input["from"] = source.into();
        bolt["inputs"] = json!([input]);
        source = format!("bolt{index}");
        spec["bolts"][&source] = bolt;
    }
    spec
}

/// Returns the plan as `gale explain` prints it, or else the errors.
fn explain(source: &str, bolts: &[Value]) -> String {
    match Graph::from_json(&build_spec(source, bolts)) {
        Ok(graph) => Plan::new(graph, 2).to_string(),
        Err(errors) => errors.to_string(),
    }
}

fn find_component<'g>(graph: &'g Graph, name: &str) -> &'g Component {
    graph.components.iter().find(|component| component.name == name).unwrap()
}

fn filter(predicate: &str) -> Value {
    json!({"filter": {"where": predicate}})
}

fn postgres(key: &[&str]) -> Value {
    json!({"postgres": {"url": "postgres://unused", "table": "t", "key": key}})
}

fn count_by(by: &[&str]) -> Value {
    json!({"aggregate": {"by": by, "compute": {"rows": "count()"}}})
}

fn with_input(mut bolt: Value, input: Value) -> Value {
    bolt["input"] = input;
    bolt
}

#[test]
fn each_graph_is_planned_or_rejected_with_advice() {
    let large = || filter("count > 1");
    let shell = || json!({"shell": {"command": ["bolt"]}});
    let split = |index: Option<&str>| json!({"split": {"field": "tags", "into": "tag", "mode": "items", "index": index}});
    let label = json!({"map": {"set": {"label": "user + string(id)"}}});
    let drop_key = || json!({"map": {"keep": ["count"]}});
    let set_bucket = |source: &str| json!({"map": {"set": {"bucket": source}}});
    let count_buckets = || json!({"replicas": 2, "aggregate": count_by(&["bucket"])["aggregate"]});
    let rank_buckets = || json!({"top": {"by": ["bucket"], "limit": 1, "orderBy": "id"}});
    let as_field = json!({"deletes": "field"});
    #[rustfmt::skip]
    let cases: &[(&str, &[Value], &str)] = &[
        ("log", &[], "emits [id: int, user: string, tags], append-only\n"),
        ("log", &[], "emits [id: int, user: string, tags], updating by id, with deletes\n"),
        ("counts", std::slice::from_ref(&label), "emits [user: string, id: int, count: int, label: string], updating by user, id\n"),
        ("counts", &[large()], "count: int], updating by user, id, with deletes\n"),
        ("counts", &[filter("id > 1"), postgres(&[])], "guarantee"),
        ("early", &[filter("final && count > 1"), postgres(&[])], "guarantee"),
        ("early", &[large(), postgres(&["user", "id", "window_end"])], "reads early: fields [user, id]\n"),
        ("counts", &[large(), postgres(&["user", "id"])], "guarantee"),
        ("counts", &[label.clone(), large(), postgres(&["label"])], "guarantee"),
        ("counts", &[large(), postgres(&["count"])], "the sink's key reads `count`"),
        ("counts", &[large(), postgres(&["user"])], "the sink's key omits `id`"),
        ("counts", &[large(), postgres(&[])], "only appends"),
        ("early", &[postgres(&["user", "id"])], "guarantee"),
        ("early", &[filter("final && count > 1"), postgres(&["user", "id"])], "guarantee"),
        ("early", &[large(), postgres(&["user", "id"])], "add `window_start` to the sink's key, or set `deletes: ignore`"),
        ("early", &[large(), with_input(postgres(&["user", "id"]), json!({"deletes": "ignore"}))], "ignoring deletes"),
        ("changes", &[set_bucket("id % 2"), count_buckets()], "reads bolt0: fields [bucket]\n"),
        ("changes", &[set_bucket("now()"), count_buckets()], "reads bolt0: all\n"),
        ("changes", &[set_bucket("id % 2"), rank_buckets()], "reads bolt0: fields [bucket]\n"),
        ("changes", &[set_bucket("now()"), rank_buckets()], "reads bolt0: all\n"),
        ("changes", &[set_bucket("now()"), postgres(&["id", "bucket"])], "the sink's key reads `bucket`"),
        ("counts", &[filter("timestamp(user) > now()")], "count: int], updating by user, id, with deletes\n"),
        ("changes", &[json!({"kafka": {"brokers": "unused", "topic": "t", "key": "string(id) + string(now())"}})], "the sink's key calls `now()`"),
        ("counts", &[large(), with_input(postgres(&[]), json!({"deletes": "ignore"}))], "ignoring deletes"),
        ("counts", &[large(), shell()], "ignoring deletes"),
        ("changes", &[filter("user != ''"), shell()], "a `shell` bolt cannot apply them"),
        ("changes", &[with_input(shell(), as_field.clone())], "with deletes in the field _deleted"),
        ("changes", &[with_input(shell(), json!({"deletes": "field", "fields": ["user"]}))], "cannot be routed by other fields"),
        ("changes", &[with_input(count_by(&[]), as_field.clone())], "valid only on a sink"),
        ("log", &[with_input(shell(), as_field)], "`deletes` needs an updating stream"),
        ("counts", &[json!({"map": {"keep": ["id"], "set": {"name": "user"}}})], "updating by name, id\n"),
        ("counts", &[drop_key(), json!({"print": {}})], "`user` is the key of an updating stream"),
        ("counts", &[drop_key(), large(), count_by(&["count"])], "updating by count, with deletes"),
        ("changes", &[split(None), json!({"print": {}})], "set `split.index`"),
        ("changes", &[split(None), count_by(&["tag"])], "updating by tag, with deletes"),
        ("changes", &[split(Some("position")), postgres(&["id", "position"])], "updating by id, position, with deletes"),
        ("counts", &[json!({"aggregate": {"compute": {"latest": "last(count)"}}})], "use `minBy` or `maxBy`"),
        ("log", &[json!({"aggregate": {"compute": {"latest": "last(id)"}}})], "reads each split in one task"),
        ("log", &[with_input(json!({"map": {}}), json!({"grouping": "shuffle"})), json!({"aggregate": {"compute": {"latest": "last(id)"}}})], "would pick arbitrary values"),
        ("changes", &[json!({"http": {"url": "http://unused", "key": ["id"]}})], "only appends"),
        ("changes", &[json!({"kafka": {"brokers": "unused", "topic": "t", "encode": {"format": "avro", "schema": "row.avsc"}}})], "only appends"),
        ("counts", &[count_by(&["user"])], "reads counts: fields [user]\n"),
        ("changes", &[json!({"replicas": 3, "aggregate": count_by(&["user"])["aggregate"]})], "reads changes: all\n"),
        ("changes", &[json!({"aggregate": {"compute": {"rows": "count()"}, "ttl": "1h"}})], "`window` and `ttl` are not valid"),
        ("changes", &[with_input(json!({"replicas": 2, "map": {}}), json!({"grouping": "shuffle"}))], "would spread"),
    ];
    for (source, bolts, expected) in cases {
        let actual = explain(source, bolts);
        assert!(actual.contains(expected), "{source} → {bolts:?}: {actual}");
    }
}

#[test]
fn an_accepted_spec_whose_sink_cannot_delete_still_resolves_and_ignores_deletes() {
    let spec = build_spec("counts", &[filter("count > 1"), postgres(&[])]);
    let plan = Plan::new(Graph::from_accepted_json(&spec).unwrap(), 1);
    assert!(plan.to_string().contains("ignoring deletes"), "{plan}");
}

#[test]
fn an_aggregate_of_updates_is_discarded_with_the_state_of_its_sources() {
    let mut spec = build_spec("counts", &[count_by(&["user"]), filter("rows > 1"), count_by(&[])]);
    spec["bolts"]["counts"]["stateVersion"] = 3.into();
    let graph = Graph::from_json(&spec).unwrap();
    let last = find_component(&graph, "bolt2");
    let descriptor = graph.describe_state(last);
    assert_eq!((&*descriptor.version, descriptor.is_append_only), ("0/0/3", false));
    assert_eq!(
        descriptor.signature,
        r#"aggregate of rows with key [user] by [] of {"rows":"count()"}"#
    );
}

#[test]
fn an_aggregate_of_several_inputs_depends_on_the_version_of_each() {
    let describe_state = |inputs: [&str; 2], version: u32| {
        let mut spec = build_spec("counts", &[count_by(&[])]);
        spec["bolts"]["other"] = spec["bolts"]["counts"].clone();
        spec["bolts"]["other"]["stateVersion"] = version.into();
        spec["bolts"]["bolt0"]["inputs"] = json!(inputs.map(|from| json!({"from": from})));
        let graph = Graph::from_json(&spec).unwrap();
        let descriptor = graph.describe_state(find_component(&graph, "bolt0"));
        [descriptor.version, descriptor.inputs]
    };
    assert_eq!(describe_state(["counts", "other"], 3), ["0/0/3", "counts, other"]);
    // The spout cannot emit its rows again, so the state must not be discarded implicitly.
    assert_eq!(describe_state(["other", "changes"], 3), ["0", "other, changes, source version 3"]);
    assert_eq!(describe_state(["changes", "other"], 4), ["0", "changes, other, source version 4"]);
}

#[test]
fn a_top_with_a_key_orders_its_input_and_accepts_explicit_groupings() {
    let top = json!({"top": {"key": ["id"], "limit": 1, "orderBy": "user"}});
    let mut spec = build_spec("log", &[json!({"map": {}}), top]);
    let graph = Graph::from_json(&spec).unwrap();
    assert!(find_component(&graph, "log").is_ordered);
    assert_eq!(find_component(&graph, "bolt0").inputs[0].route, Route::Ordered);

    spec["bolts"]["bolt0"]["inputs"][0]["grouping"] = "shuffle".into();
    Graph::from_json(&spec).unwrap();
    // The key of the `top` does not invalidate a grouping by the key of a sink.
    spec["bolts"]["bolt0"]["inputs"] = json!([{"from": "log", "fields": ["user"]}]);
    spec["bolts"]["table"] = postgres(&["user"]);
    spec["bolts"]["table"]["inputs"] = json!([{"from": "bolt0"}]);
    Graph::from_json(&spec).unwrap();
}

#[test]
fn a_filter_feeds_a_keyed_sink_only_if_that_applies_its_deletes() {
    let table = || postgres(&["user", "id"]);
    for (subscribers, expected) in [
        (vec![table()], true),
        (vec![json!({"map": {}}), filter("count < 9"), table()], true),
        (vec![with_input(table(), json!({"deletes": "ignore"}))], false),
        (vec![json!({"print": {}})], false),
        (vec![count_by(&["user"]), postgres(&["user"])], false),
    ] {
        let bolts = [vec![filter("count > 1")], subscribers].concat();
        let graph = Graph::from_json(&build_spec("counts", &bolts)).unwrap();
        assert_eq!(graph.feeds_keyed_sink(find_component(&graph, "bolt0")), expected, "{bolts:?}");
    }
}
