//! Validation, planning and state signatures, tested through manifests.

use serde_json::json;

use gale_manifest::Manifest;
use gale_topology::graph::*;
use gale_topology::protocol::assignment::Assignment;
use gale_topology::{Plan, ValidationErrors};

const HOT_WORDS: &str = "\
apiVersion: gale.dev/v1alpha1
kind: Topology
metadata: {name: hot-words}
spec:
  spouts:
    posts:
      file: {path: input}
      decode: {format: json, fields: [keyword, likes]}
  bolts:
    count:
      inputs: [{from: posts}]
      aggregate: {by: [keyword], compute: {count: count()}}
    rank:
      inputs: [{from: count}]
      top: {limit: 10, orderBy: count}
    merge:
      inputs: [{from: rank}]
      mergeTop: {}
    show:
      inputs: [{from: merge}]
      print: {}
";

fn validate_with(settings: &[&str]) -> Result<Graph, ValidationErrors> {
    let mut manifest = Manifest::parse(HOT_WORDS).unwrap();
    settings.iter().for_each(|setting| manifest.apply_override(setting).unwrap());
    manifest.validate()
}

fn describe_chains(settings: &[&str], default_parallelism: usize) -> Vec<String> {
    let plan = Plan::new(validate_with(settings).unwrap(), default_parallelism);
    let names = |head| {
        plan.iter_chain(head).map(|index| &*plan.graph.components[index].name).collect::<Vec<_>>()
    };
    plan.iter_chain_heads()
        .map(|head| format!("{}×{}", names(head).join("+"), plan.layouts[head].task_count))
        .collect()
}

#[test]
fn each_invalid_setting_gets_one_error_with_its_field_path() {
    #[rustfmt::skip]
    let cases: &[(&[&str], &str)] = &[
        (&["bolts.show.print=null", "bolts.show.mysql={}"], "unknown kind `mysql`; choose from parse, filter, map, split, aggregate,"),
        (&["bolts.count.replcas=4"], "spec.bolts.count.replcas: unknown key `replcas`; did you mean `replicas`?"),
        (&["bolts.count.replicas=0"], "spec.bolts.count.replicas: must be at least 1, not 0"),
        (&["bolts.show.onDataLoss=continue"], "spec.bolts.show.onDataLoss: `onDataLoss` is valid only on"),
        (&["state.restoreFrom=savepoint"], "spec.state.restoreFrom: `restoreFrom` must start with"),
        (&["bolts.count.replicas=2000"], "can be at most 1024"),
        (&["bolts.count.replicas=4", "bolts.count.tasks=2"], "spec.bolts.count.tasks: `tasks` (2) must be at least `replicas` (4)"),
        (&["bolts.count.inputs[0].from=psots"], "inputs[0].from: unknown component `psots`; did you mean `posts`?"),
        (&["bolts.count.inputs[0].stream=erors"], "no stream `erors`; did you mean `errors`?"),
        (&["bolts.count.aggregate.by=[kyword]"], "aggregate.by: unknown field `kyword`; did you mean `keyword`?"),
        (&["bolts.count.aggregate.compute.count=cnt()"], "unknown aggregate function `cnt`; did you mean `count`?"),
        (&["bolts.count.aggregate.compute.false=count()"], "if you wrote n, y"),
        (&["bolts.count.aggregate.compute.keyword=count()"], "two fields named `keyword`"),
        (&["bolts.rank.top.every=soon"], "top.every: `soon` is not a duration"),
        (&["bolts.rank.top.every=5"], "top.every: `5` is not a duration"),
        (&["bolts.count.inputs[0].grouping=shuffle"], "`shuffle` would spread the tuples of one key [keyword]"),
        (&["bolts.count.inputs[0].fields=[likes]"], "`fields` would spread"),
        (&["bolts.rank.inputs[0].grouping=all"], "`all` would spread"),
        (&["bolts.count.inputs[0].grouping=direct"], "`direct` needs a `python`, `shell` or `custom` component"),
        (&["bolts.rank.inputs=[{from: merge}]"], "cycle: merge → rank → merge"),
        (&["bolts.show.print=null"], "spec.bolts.show: `show` has no kind"),
        (&["bolts.show.discard={}"], "`show` has the kinds print and discard"),
        (&["bolts.merge.replicas=2"], "a `mergeTop` has exactly one task"),
        (&["bolts.merge.inputs=[{from: count}]"], "must be the `default` stream of a `top`, not `count.default`"),
        (&["bolts.x={inputs: [{from: count}], aggregate: {compute: {c: count()}, ttl: 1h}}"], "`count` emits an updating stream"),
        (&["bolts.x={inputs: [{from: count}], map: {set: {keyword: '1'}}}"], "`keyword` is the key of an updating stream"),
        (&["bolts.x={inputs: [{from: count}], split: {field: count, into: part}}", "bolts.rank.inputs[0].from=x", "bolts.rank.top.orderBy=part"], "add `index` to a `split`"),
        (&["bolts.x={inputs: [{from: count}, {from: posts}], map: {}}"], "must produce the same output fields"),
        (&["bolts.x={inputs: [{from: posts}, {from: posts}], print: {}}"], "each tuple twice"),
        (&["bolts.x={replicas: 2, inputs: [{from: posts}], custom: {name: x}}"], "`grouping` is required"),
        (&["bolts.x={inputs: [{from: count}], redis: {url: 'redis://r', command: incrby, key: keyword, value: count}}"], "use `set`"),
        (&["bolts.x={inputs: [{from: count}], redis: {url: 'redis://r', command: zadd, key: keyword}}"], "needs a `score`"),
        (&["spouts.posts.decode.format=null"], "did you mean to add `format: json`?"),
        (&["workers.volumes=[{name: v, emptyDirr: {}}]"], "did you mean `emptyDir`?"),
        (&["state.discard=[count]"], "`count` is still in the spec"),
        (&["bolts.x={inputs: [{from: posts}], filter: {}}", "bolts.x.filter.where='likes > 1'"], "an extra pair of quotes"),
        (&["bolts.count.aggregate.compute.count=count(*)"], "write `count()`"),
        (&["workers.env[0].value=a: b", r"workers.labels.a\.b/c=1"], "workers.env[0]: `name` is missing"),
        (&["spouts.posts.eventTime.field=like"], "eventTime.field: unknown field `like`"),
        (&["spouts.posts.eventTime={field: likes, format: yyyyMMdd}"], "cannot specify a complete date"),
        (&["bolts.count.aggregate.window={length: 1m, slide: 2m}"], "some tuples would be in no window"),
        (&["bolts.count.aggregate.window={length: 30d, slide: 1s}"], "over 100000 panes"),
        (&["bolts.count.aggregate.window={length: 1d, timeZone: Mars}"], "unknown time zone `Mars`"),
        (&["bolts.count.aggregate.window.length=1m", "bolts.count.aggregate.every=1s"], "cannot be combined with `key`, `every` or early results"),
        (&["bolts.count.aggregate.window.length=1m", "spouts.posts.eventTime.field=likes", "bolts.count.inputs[1].from=more",
           "spouts.more={file: {path: x}, decode: {fields: [keyword]}}"], "cannot mix event time and processing time"),
        (&["spouts.posts.decode={format: regex, pattern: '(a'}"], "unclosed group"),
        (&["spouts.posts.decode={format: regex, pattern: '(?<keyword>.)', types: {keywrd: int}}"], "decode.types: unknown field `keywrd`"),
        (&["spouts.posts.eventTime.field=likes", "bolts.x={inputs: [{from: posts, stream: errors}], aggregate: {window: {length: 1m}, compute: {c: count()}}}"], "have no event time"),
        (&["bolts.count.aggregate.window={length: 5 tuples, slide: 1s}"], "both be durations, or both tuples"),
        (&["bolts.count.aggregate.window={length: 5 rows}"], "write one like 10m, 1h or 100 tuples"),
        (&["bolts.count.aggregate.window={gap: 1m, length: 1h}"], "`gap` cannot be combined with `length`"),
        (&["bolts.count.aggregate.window={gap: 1m}", "bolts.count.aggregate.every=1s"], "bounds are not known"),
        (&["bolts.count.aggregate.window={length: 1m}", "bolts.count.aggregate.ttl=1h"], "dropped when it closes"),
        (&["bolts.x={inputs: [{from: posts, as: a, key: [likes]}], join: {within: 1m}}"], "takes two inputs"),
        (&["bolts.x={inputs: [{from: posts, as: a, key: [keyword]}, {from: count, as: b, key: [keyword]}], join: {within: 1m}}"], "joined as a new tuple"),
        (&["bolts.count.inputs[0].as=a"], "valid only on the inputs of a `join`"),
        (&["spouts.posts.file.follow=true", "spouts.posts.replicas=2"], "with `follow: true` has exactly one task"),
        (&["spouts.x={kafka: {brokers: k, topics: [t], start: now}}"], "`start` must be earliest, latest or a time"),
        (&["spouts.x={kafka: {brokers: k, topics: [t], properties: {enable.auto.commit: 'true'}}}"], "`enable.auto.commit` is reserved"),
        (&["spouts.x={http: {port: 8080}}"], "either `token`, or `open: true`"),
        (&["spouts.x={http: {port: 9090, open: true}}"], "port 9090 is already used by Gale"),
        (&["spouts.x={http: {port: 8080, open: true, calls: true}}"], "`calls: true` needs a `reply` bolt"),
        (&["bolts.x={inputs: [{from: count}], hbase: {url: 'thrift://h:1', table: t, rowKey: keyword, columns: {c: count}}}"], "must have the form `family:qualifier`"),
        (&["bolts.x={inputs: [{from: count}], postgres: {url: 'postgres://h', table: t, key: [word]}}"], "postgres.key: unknown field `word`"),
        (&["scheduling.node=a"], "`strategy: pinned` and `node` must be set together"),
        (&["bolts.count.node=a", "bolts.rank.node=b"], "pinned to 2 nodes"),
        (&["bolts.count.cpu=lots"], "`lots` is not a quantity"),
        (&["state.url=/var/state"], "must start with s3://"),
    ];
    for (settings, expected) in cases {
        let errors = validate_with(settings).unwrap_err();
        assert!(
            errors.error_count() == 1 && errors.to_string().contains(expected),
            "{settings:?}: {errors}"
        );
    }
}

#[test]
fn schema_and_semantic_errors_are_reported_together_with_their_lines() {
    let text =
        HOT_WORDS.replace("print: {}", "print: []").replace("orderBy: count", "orderBy: cuont");
    let manifest = Manifest::parse(&text).unwrap();
    let errors = manifest.validate().unwrap_err().0;
    let lines: Vec<_> = errors.iter().map(|error| manifest.find_line(&error.field_path)).collect();
    assert_eq!(lines, [Some(21), Some(15)]);
}

#[test]
fn adjacent_components_without_repartitioning_are_chained() {
    assert_eq!(describe_chains(&[], 3), ["posts×3", "count+rank×3", "merge+show×1"]);
    assert_eq!(
        describe_chains(&["bolts.merge=null", "bolts.show.inputs[0].from=rank"], 3)[2],
        "rank+show×1"
    );
    assert_eq!(describe_chains(&[], 1), ["posts+count+rank+merge+show×1"]);
    assert_eq!(
        describe_chains(&["bolts.rank.replicas=2"], 3),
        ["posts×3", "count×3", "rank×2", "merge+show×1"]
    );
    assert_eq!(describe_chains(&["bolts.show.inputs[0].grouping=shuffle"], 1)[1], "show×1");
}

#[test]
fn tasks_are_distributed_evenly_over_executors() {
    let plan =
        Plan::new(validate_with(&["bolts.count.replicas=3", "bolts.count.tasks=7"]).unwrap(), 2);
    let layout = &plan.layouts[1];
    assert_eq!([0, 1, 2].map(|executor| layout.get_executor_tasks(executor)), [0..3, 3..5, 5..7]);
    assert!(
        (0..7)
            .all(|task| layout.get_executor_tasks(layout.get_task_executor(task)).contains(&task))
    );
}

#[test]
fn an_assignment_carries_the_graph_but_not_the_pods_settings() {
    let graph =
        validate_with(&["workers.env=[{name: TOKEN, value: secret}]", "config={a: null}"]).unwrap();
    let assignment = Assignment::new(1, 1, &graph, 2, Vec::new(), None);
    assert!(!json!(assignment).to_string().contains("secret"));
    let plan = assignment.build_plan().unwrap();
    assert_eq!(
        (&plan.graph.components, &plan.graph.spec.config),
        (&Plan::new(graph.clone(), 2).graph.components, &graph.spec.config)
    );
}

#[test]
fn state_is_compatible_with_a_changed_expression_but_not_a_changed_function_or_key() {
    let describe_states = |settings: &[&str]| {
        let graph = validate_with(settings).unwrap();
        // `settings` is only shown, and never compared.
        [1, 2].map(|index| StateDescriptor {
            settings: String::new(),
            ..graph.describe_state(&graph.components[index])
        })
    };
    let sum = describe_states(&["bolts.count.aggregate.compute.count=sum(likes)"]);
    assert_eq!(
        sum,
        describe_states(&[
            "bolts.count.aggregate.compute.count=sum(likes * 2)",
            "bolts.rank.top.limit=5"
        ])
    );
    assert_ne!(sum[0].signature, describe_states(&[])[0].signature);
    assert_ne!(
        describe_states(&["bolts.count.aggregate.by=[likes]"])[0].signature,
        describe_states(&[])[0].signature
    );
    assert_ne!(
        describe_states(&["bolts.count.stateVersion=1"])[1].version,
        describe_states(&[])[1].version
    );
}

#[test]
fn the_crd_fits_client_side_apply() {
    assert!(gale_topology::crd::DEFINITION.to_string().len() < 262_144 / 2);
}

/// Stored state is restored only if its signature is equal, so these strings must never change.
#[test]
fn state_signatures_are_those_of_format_1() {
    #[rustfmt::skip]
    let cases: &[(&str, &str)] = &[
        ("spouts.it={generate: {}}", "0 generate spout"),
        ("spouts.it={file: {path: a}, stateVersion: 3}", "3 file spout"),
        ("spouts.it={file: {path: a, follow: true}}", "0 file spout that follows"),
        ("spouts.it={redis: {url: 'redis://a', list: b}}", "0 redis spout on list b"),
        ("spouts.it={redis: {url: 'redis://a', stream: b, field: c}}", "0 redis spout on stream b"),
        ("spouts.it={kafka: {brokers: a, topics: [b]}}", "0 kafka spout"),
        ("spouts.it={http: {port: 8000, open: true}}", "0 http spout"),
        ("spouts.it={shell: {command: [a]}}", "0 shell spout"),
        ("spouts.it={custom: {name: a}}", "0 custom spout a"),
        ("bolts.it={inputs: [{from: posts}], aggregate: {by: [keyword, likes], ttl: 1m, compute: {a: count(), b: sum(likes), c: min(likes), d: max(likes), e: avg(likes), f: countDistinct(likes), g: approxDistinct(likes), h: list(likes)}}}",
         "0 aggregate by [keyword, likes] of [a: count, b: sum, c: min, d: max, e: avg, f: countDistinct, g: approxDistinct, h: list]"),
        ("bolts.it={inputs: [{from: posts}], aggregate: {window: {length: 90m, slide: 500ms, timeZone: Asia/Tokyo}, compute: {a: count()}}}",
         "0 aggregate by [] of [a: count] over 90m every 500ms in Asia/Tokyo by the clock"),
        ("bolts.it={inputs: [{from: timed}], aggregate: {window: {length: 24h}, compute: {a: count()}}}", "0 aggregate by [] of [a: count] over 1d every 1d in UTC"),
        ("bolts.it={inputs: [{from: timed}], aggregate: {window: {gap: 1m}, compute: {a: count()}}}", "0 aggregate by [] of [a: count] over sessions"),
        ("bolts.it={inputs: [{from: timed}], aggregate: {window: {length: 6 tuples, slide: 2 tuples}, compute: {a: count()}}}", "0 aggregate by [] of [a: count] over 6 tuples every 2 tuples"),
        ("bolts.it={inputs: [{from: count}], top: {limit: 2, orderBy: count}, stateVersion: 1}", "1/0 top of [keyword, count] with key [keyword]"),
        ("bolts.it={inputs: [{from: posts}], top: {limit: 2, orderBy: likes}}", "0 top 2 of [keyword, likes] by likes"),
        ("bolts.it={inputs: [{from: rank}], mergeTop: {}}", "0/0/0 mergeTop bolt"),
        ("bolts.it={inputs: [{from: winners}], mergeTop: {}}", "0/0 mergeTop of windows"),
        ("bolts.it={inputs: [{from: timed, as: a, key: [seq]}, {from: timed, as: b, key: [seq]}], join: {within: 1m}}", "0 join of [seq] by [seq] and [seq] by [seq]"),
        ("bolts.it={inputs: [{from: timed, as: a, key: [seq]}, {from: timed, as: b, key: [seq]}], join: {window: {length: 1m}}}", "0 join of [seq] by [seq] and [seq] by [seq] over 1m every 1m in UTC"),
        ("bolts.it={inputs: [{from: posts}], custom: {name: a}}", "0 custom bolt a"),
        ("bolts.it={inputs: [{from: posts}], custom: {name: a, key: [likes], timers: 1s}}", "0 custom bolt a by [likes] by the clock"),
        ("bolts.it={inputs: [{from: timed}], custom: {name: a, window: {length: 1m}}}", "0 custom bolt a over 1m every 1m in UTC of [seq]"),
        ("bolts.it={inputs: [{from: posts}, {from: timed}], shell: {command: [a]}}", "0 shell bolt of [keyword, likes] and [seq]"),
        ("bolts.it={inputs: [{from: posts}], file: {path: a}}", "0 file bolt"),
        ("bolts.it={inputs: [{from: posts}], redis: {url: 'redis://a', command: set, key: keyword}}", "0 redis bolt"),
        ("bolts.it={inputs: [{from: posts}], kafka: {brokers: a, topic: b}}", "0 kafka bolt"),
        ("bolts.it={inputs: [{from: posts}], hbase: {url: 'thrift://a:1', table: b, rowKey: keyword, columns: {'f:q': likes}}}", "0 hbase bolt"),
        ("bolts.it={inputs: [{from: posts}], postgres: {url: 'postgres://a', table: b}}", "0 postgres bolt"),
    ];
    for (setting, expected) in cases {
        let graph = validate_with(&[
            "spouts.timed={generate: {}, eventTime: {field: seq, format: unix}}",
            "bolts.windows={inputs: [{from: timed}], aggregate: {window: {length: 1m}, compute: {a: count()}}}",
            "bolts.winners={inputs: [{from: windows}], top: {limit: 1, orderBy: a}}",
            setting,
        ]);
        let graph = graph.unwrap_or_else(|errors| panic!("{setting}: {errors}"));
        let descriptor =
            graph.describe_state(graph.components.iter().find(|it| it.name == "it").unwrap());
        assert_eq!(format!("{} {}", descriptor.version, descriptor.signature), *expected);
    }
}

#[test]
fn an_aggregate_signature_round_trips_for_any_result_names() {
    let mut rng = fastrand::Rng::with_seed(1);
    let pieces = ["a", "热", ", ", ": ", "[", "]", " of ", " "];
    for _ in 0..300 {
        let mut generate_name =
            || (0..rng.usize(1..5)).map(|_| rng.choice(pieces).unwrap()).collect::<String>();
        let compute = std::collections::BTreeMap::from([
            (generate_name(), "count()"),
            (generate_name(), "count()"),
        ]);
        let bolts = json!({"it": {"inputs": [{"from": "in"}], "aggregate": {"compute": compute}}});
        let graph =
            Graph::from_json(&json!({"spouts": {"in": {"generate": {}}}, "bolts": bolts})).unwrap();
        let signature = graph.describe_state(&graph.components[1]).signature;
        let parsed = AggregateSignature::parse(&signature).unwrap();
        assert!(parsed.results.iter().map(|(name, _)| name).eq(compute.keys()), "{signature}");
        assert_eq!(
            AggregateSignature::parse(&signature[..signature.floor_char_boundary(rng.usize(..20))]),
            None
        );
    }
}

/// Returns the grouping of each input from `posts` through `copy` to the sink `write`, or else the
/// validation errors.
fn describe_order(settings: &[&str]) -> String {
    let bolts = [
        "spouts.posts={kafka: {brokers: a, topics: [b]}, decode: {format: json, fields: [keyword, likes]}}",
        "bolts.copy={inputs: [{from: posts}], replicas: 3, map: {set: {word: keyword}}}",
        "bolts.write={inputs: [{from: copy}], replicas: 4, redis: {url: 'redis://a', command: set, key: word}}",
    ];
    let plan = match validate_with(&[&bolts, settings].concat()) {
        Ok(graph) => Plan::new(graph, 2),
        Err(errors) => return errors.to_string(),
    };
    let on_path =
        plan.graph.components.iter().filter(|bolt| ["copy", "write"].contains(&&*bolt.name));
    on_path.map(|bolt| plan.describe_grouping(&bolt.inputs[0])).collect::<Vec<_>>().join("; ")
}

#[test]
fn groupings_keep_each_keys_order_up_to_a_keyed_sink() {
    #[rustfmt::skip]
    let cases: &[(&[&str], &str)] = &[
        (&[], "one task for each sender, to keep the order; one task for each sender"),
        (&["bolts.copy.replicas=2", "bolts.write.replicas=2"], "task to task; task to task"),
        (&["bolts.write.redis.key='w:' + word + string(likes)", "bolts.copy.inputs[0].fields=[likes]"], "fields [likes]; one task"),
        (&["bolts.write.redis.key=likes + likes", "bolts.copy.inputs[0].fields=[likes]"], "this grouping can reorder"),
        (&["bolts.copy.map.set.word=keyword.lowerAscii()", "bolts.copy.inputs[0].fields=[keyword]"], "this grouping can reorder"),
        (&["bolts.write.redis.command=rpush"], "shuffle; shuffle"),
        (&["bolts.copy.inputs[0].fields=[keyword]"], "fields [keyword]; one task"),
        (&["bolts.copy.inputs[0].fields=[likes]"], "spec.bolts.copy.inputs[0].grouping: this grouping can reorder"),
        (&["bolts.copy.inputs[0].grouping=shuffle"], "so the sink `write` would keep outdated values"),
        (&["bolts.write.inputs[0].grouping=all"], "spec.bolts.write.inputs[0].grouping"),
        (&["bolts.copy.inputs[0].grouping=shuffle", "bolts.copy.replicas=1"], "shuffle; one task"),
        (&["bolts.write.inputs=[{from: copy}, {from: posts}]", "bolts.write.redis.key=keyword"], "reach this sink by two paths"),
        (&["bolts.copy={inputs: [{from: posts, grouping: shuffle}], replicas: 2, shell: {command: [a], outputs: {default: [word]}}}"], "or group by `fields` of the key"),
        (&["bolts.copy={inputs: [{from: posts, fields: [likes]}], replicas: 2, shell: {command: [a], outputs: {default: [word]}}}"], "fields [likes]; one task"),
        (&["bolts.copy={inputs: [{from: posts}], aggregate: {by: [keyword], window: {length: 1m}, every: 1s, compute: {n1: count()}}}", "bolts.write.redis.key=keyword"], "fields [keyword]; fields [keyword]"),
    ];
    for (settings, expected) in cases {
        let description = describe_order(settings);
        assert!(description.contains(expected), "{settings:?}: {description}");
    }
}

#[test]
fn a_spec_that_an_earlier_release_accepted_still_resolves() {
    let sink = json!({"inputs": [{"from": "in", "grouping": "shuffle"}], "kafka": {"brokers": "a", "topic": "b", "key": "seq"}});
    let spec = json!({"spouts": {"in": {"generate": {}}}, "bolts": {"out": sink}});
    assert!(Graph::from_json(&spec).is_err() && Graph::from_accepted_json(&spec).is_ok());
}

#[test]
fn a_division_of_untyped_json_numbers_is_rejected_in_any_downstream_bolt() {
    let sum = "bolts.count.aggregate.compute.count=sum(likes)";
    let half = "bolts.half={inputs: [{from: count}], map: {set: {half: count / 2}}}";
    let error = validate_with(&[sum, half]).unwrap_err().to_string();
    assert!(error.starts_with("spec.bolts.half.map.set.half: this divides"), "{error}");
    assert!(
        validate_with(&[half]).is_ok()
            && validate_with(&[sum, half, "spouts.posts.decode.types={likes: int}"]).is_ok()
    );
    let spout =
        json!({"generate": {"records": ["{}"]}, "decode": {"format": "json", "fields": ["a"]}});
    let spec = json!({"spouts": {"in": spout}, "bolts": {"half": {"inputs": [{"from": "in"}], "filter": {"where": "a / 2 > 1"}}}});
    assert!(Graph::from_json(&spec).is_err() && Graph::from_accepted_json(&spec).is_ok());
}

#[test]
fn a_division_of_a_fractional_key_is_rejected_because_the_key_may_be_an_int() {
    let validate = |expression: &str| {
        let decode = json!({"format": "json", "fields": ["price"], "types": {"price": "decimal"}});
        Graph::from_json(&json!({
            "spouts": {"in": {"generate": {"records": ["{}"]}, "decode": decode}},
            "bolts": {
                "count": {"inputs": [{"from": "in"}], "aggregate": {"by": ["price"], "compute": {"total": "sum(price)"}}},
                "half": {"inputs": [{"from": "count"}], "map": {"set": {"half": expression}}},
            },
        }))
    };
    assert!(validate("price / 2").unwrap_err().to_string().contains("this divides"));
    assert!(validate("decimal(price) / 2").is_ok() && validate("total / 2").is_ok());
}
