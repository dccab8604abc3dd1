//! Compares the built objects with `expected.jsonl`, which has one object per line.
//!
//! A difference in a pod or in the StatefulSet means that an operator upgrade restarts those pods, unless
//! the pod's template hash is unchanged. With `GALE_REGENERATE` set, the test rewrites the file.

use gale_topology::Graph;
use serde_json::Value;

use super::*;
use crate::schedule::{NodeBinding, NodeExclusion};
use crate::settings::{Image, UserId};

/// Returns specs that cover each branch of the builders.
fn list_specs() -> Vec<Value> {
    let spouts = json!({"numbers": {"generate": {}}});
    let shell = json!({"split": {
        "inputs": [{"from": "numbers"}],
        "shell": {"command": ["python3", "split.py"], "outputs": {"default": ["word"]}},
    }});
    let overrides = json!({
        "replicas": 2,
        "image": "python:3",
        "imagePullPolicy": "Always",
        "imagePullSecrets": [{"name": "registry"}],
        "resources": {"requests": {"cpu": 1}, "limits": {"memory": "1Gi"}},
        "env": [{"name": "TMPDIR", "value": "/data"}],
        "envFrom": [{"secretRef": {"name": "passwords"}}],
        "volumes": [{"name": "data", "emptyDir": {}}],
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
        "nodeSelector": {"disk": "ssd"},
        "tolerations": [{"key": "spot", "operator": "Exists"}],
        "priorityClassName": "high",
        "serviceAccountName": "custom",
        "labels": {"team": "search", "app.kubernetes.io/name": "ignored"},
        "annotations": {"note": "kept", "gale.dev/node": "ignored"},
    });
    vec![
        json!({"spouts": spouts}),
        json!({"spouts": spouts, "workers": {"image": "python:3"}}),
        json!({"spouts": spouts, "workers": {"image": "own:1", "imageHasGale": true}}),
        json!({"spouts": spouts, "bolts": shell, "scheduling": {"strategy": "pinned", "node": "a"}}),
        json!({
            "spouts": {"numbers": {"generate": {}, "node": "a"}},
            "workers": overrides,
            "state": {"volumeSize": "2Gi", "storageClassName": "fast"},
        }),
        json!({"spouts": spouts, "state": {"url": "s3://bucket/gale/"}}),
        json!({"spouts": {"requests": {
            "http": {"port": 8080, "token": "$(TOKEN)"},
            "decode": {"format": "json", "fields": ["keyword"]},
        }}}),
    ]
}

fn build_identity() -> TopologyIdentity {
    TopologyIdentity {
        namespace: "team".into(),
        name: "job".into(),
        uid: "uid".into(),
        creation_time: 1,
    }
}

/// Returns the graph of `spec`, with a spout added.
fn build_graph(mut spec: Value) -> Graph {
    spec["spouts"] = json!({"numbers": {"generate": {}}});
    Graph::from_json(&spec).unwrap()
}

fn build_template(spec: Value) -> WorkerTemplate {
    WorkerTemplate::new(&build_identity(), &build_graph(spec), &Image::default())
}

fn build_store_pod(spec: Value, image: &Image) -> Value {
    let stateful_set = build_store_stateful_set(&build_identity(), &build_graph(spec).spec, image);
    json!(stateful_set)["spec"]["template"].clone()
}

fn build_objects() -> Vec<Value> {
    let topology = &build_identity();
    let image =
        &Image { name: "gale:1".into(), pull_policy: "IfNotPresent".into(), ..Image::default() };
    let exclusion =
        NodeExclusion { full_nodes: vec!["a".into(), "b".into()], ..NodeExclusion::default() };
    let record = OperatorRecord { image: image.clone(), ..OperatorRecord::default() };
    let mut objects = vec![
        json!(build_config_map(topology, &DesiredState::default(), &record, Some("7"))),
        json!(build_tls_secret(topology)),
        json!(build_lease(topology, "job-0")),
        json!(build_network_policy(topology)),
    ];
    for (index, spec) in list_specs().iter().enumerate() {
        let graph = Graph::from_json(spec).unwrap();
        let template = WorkerTemplate::new(topology, &graph, image);
        let name = template.format_pod_name(0);
        let pod = match index % 4 {
            0 => template.build_pod_for_node(&name, "a", NodeBinding::Slot),
            1 => template.build_pending_pod(&name, &NodeExclusion::default()),
            2 => template.build_pending_pod(&name, &exclusion),
            _ => template.build_pod_for_node(&name, "a", NodeBinding::Pinned),
        };
        let pod_names: &[&str] = if index == 0 { &[] } else { &["job-0", "job-1"] };
        for object in [
            json!(pod),
            json!(build_http_service(topology, &template.http_ports)),
            json!(build_service_account(topology)),
            json!(build_role(topology, pod_names)),
            json!(build_role_binding(topology, &[template])),
            json!(build_store_claim(topology, &graph.spec.state)),
            json!(build_store_service(topology)),
            json!(build_store_stateful_set(topology, &graph.spec, image)),
        ] {
            if !objects.contains(&object) {
                objects.push(object);
            }
        }
    }
    objects
}

#[test]
fn other_artifacts_replace_the_pods_and_their_installer_can_reach_the_store() {
    let build = |digest: &str| {
        build_template(json!({
            "java": {"jar": format!("sha256:{digest}"), "libraries": ["/opt/storm/*"]},
            "bolts": {"log": {"inputs": [{"from": "numbers"}], "java": {"class": "Log"}}},
            "workers": {"image": "jre", "envFrom": [{"secretRef": {"name": "s3"}}]},
        }))
    };
    let digest = "a".repeat(64);
    let template = build(&digest);
    assert_ne!(template.hash, build(&"b".repeat(64)).hash);
    let pod = json!(template.spec());
    let installer = &pod["initContainers"][0];
    assert_eq!(installer["command"].as_array().unwrap()[3..], [json!(digest)]);
    for key in ["env", "envFrom", "volumeMounts"] {
        assert_eq!(installer[key], pod["containers"][0][key], "{key}");
    }
}

#[test]
fn objects_and_template_hashes_match_the_snapshot() {
    let actual = build_objects();
    if std::env::var_os("GALE_REGENERATE").is_some() {
        let lines: String = actual.iter().map(|object| format!("{object}\n")).collect();
        return std::fs::write("src/objects/expected.jsonl", lines).unwrap();
    }
    let expected: Vec<_> = include_str!("expected.jsonl").lines().collect();
    for (index, (actual, expected)) in actual.iter().zip(&expected).enumerate() {
        assert_eq!(actual.to_string(), *expected, "line {}", index + 1);
    }
    assert_eq!(actual.len(), expected.len());
}

const REQUIRED_TERMS: &str =
    "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms";
const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";

#[test]
fn only_a_pin_requires_one_node_and_keeps_autoscalers_from_removing_it() {
    let chosen =
        json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["a"]}]});
    let unlimited =
        json!({"matchExpressions": [{"key": "gale.dev/slots", "operator": "DoesNotExist"}]});
    for (binding, expected_terms, is_evictable) in [
        (NodeBinding::Preferred, json!([unlimited]), true),
        (NodeBinding::Slot, json!([unlimited, chosen]), true),
        (NodeBinding::Pinned, json!([chosen]), false),
    ] {
        let pod = json!(build_template(json!({})).build_pod_for_node("job-0", "a", binding));
        assert_eq!(pod.pointer(REQUIRED_TERMS), Some(&expected_terms));
        let annotations = &pod["metadata"]["annotations"];
        assert_eq!(annotations[SAFE_TO_EVICT] == "true", is_evictable);
        assert_eq!(annotations["karpenter.sh/do-not-disrupt"] == "true", !is_evictable);
    }
}

#[test]
fn a_pod_is_safe_to_evict_unless_the_user_objects_or_mounts_local_data() {
    for (workers, expected) in [
        (json!({"image": "python:3"}), json!("true")),
        (json!({"annotations": {SAFE_TO_EVICT: "false"}}), json!("false")),
        (json!({"volumes": [{"name": "data", "hostPath": {"path": "/data"}}]}), Value::Null),
    ] {
        let template = build_template(json!({"workers": workers}));
        let pod = json!(template.build_pending_pod("job-0", &NodeExclusion::default()));
        assert_eq!(pod["metadata"]["annotations"][SAFE_TO_EVICT], expected);
    }
}

fn build_worker_pod_spec(workers: Value) -> Value {
    let template = build_template(json!({"workers": workers}));
    json!(template.build_pending_pod("job-0", &NodeExclusion::default()).spec)
}

#[test]
fn the_disk_directory_is_writable_without_an_additional_empty_dir() {
    let own_volume = json!({
        "volumes": [{"name": "ssd", "hostPath": {"path": "/ssd"}}],
        "volumeMounts": [{"name": "ssd", "mountPath": "/var/tmp/gale"}],
    });
    for (workers, expected_volume, expected_empty_dir_count) in [
        (json!({}), None, 0),
        (json!({"image": "python:3"}), Some("gale-scratch"), 1),
        (own_volume, Some("ssd"), 0),
    ] {
        let spec = build_worker_pod_spec(workers);
        let container = &spec["containers"][0];
        let mounted_volumes: Vec<_> = (container["volumeMounts"].as_array().unwrap().iter())
            .filter(|mount| mount["mountPath"] == "/var/tmp/gale")
            .map(|mount| mount["name"].as_str().unwrap())
            .collect();
        assert_eq!(mounted_volumes, expected_volume.as_slice());
        let is_read_only = &container["securityContext"]["readOnlyRootFilesystem"];
        assert_eq!(*is_read_only, expected_volume.is_some());
        let volumes = spec["volumes"].as_array().unwrap();
        let empty_dirs = volumes.iter().filter(|volume| volume.get("emptyDir").is_some());
        assert_eq!(empty_dirs.count(), expected_empty_dir_count);
    }
}

#[test]
fn a_worker_requests_ephemeral_storage_unless_the_user_has_specified_it() {
    for (workers, expected_request) in [
        (json!({}), json!("1Gi")),
        (json!({"resources": {"limits": {"memory": "1Gi"}}}), json!("1Gi")),
        (json!({"resources": {"requests": {"ephemeral-storage": "50Gi"}}}), json!("50Gi")),
        (json!({"resources": {"limits": {"ephemeral-storage": "100Mi"}}}), Value::Null),
    ] {
        let resources = &build_worker_pod_spec(workers)["containers"][0]["resources"];
        assert_eq!(resources["requests"]["ephemeral-storage"], expected_request);
    }
}

#[test]
fn the_memory_budget_does_not_replace_the_pods() {
    let template = build_template(json!({"state": {"memoryBudget": "64Mi"}}));
    assert_eq!(template.hash, build_template(json!({})).hash);
}

#[test]
fn a_pending_pod_excludes_full_nodes_unless_its_strategy_is_kubernetes() {
    let exclusion =
        NodeExclusion { full_slot_values: vec!["6".into()], ..NodeExclusion::default() };
    let by_value = json!([{"matchExpressions": [{"key": "gale.dev/slots", "operator": "NotIn", "values": ["6"]}]}]);
    for (strategy, expected_terms) in [("balanced", Some(&by_value)), ("kubernetes", None)] {
        let template = build_template(json!({"scheduling": {"strategy": strategy}}));
        let pod = json!(template.build_pending_pod("job-0", &exclusion));
        assert_eq!(pod.pointer(REQUIRED_TERMS), expected_terms);
    }
}

#[test]
fn the_peer_port_bypasses_istio_along_with_the_ports_of_the_user() {
    let [inbound, outbound] = ["In", "Out"]
        .map(|direction| format!("traffic.sidecar.istio.io/exclude{direction}boundPorts"));
    let settings = json!({"annotations": {&outbound: "5432"}});
    let spec = json!({"workers": settings, "state": {"storePod": settings}});
    let worker = build_template(spec.clone()).build_pending_pod("job-0", &NodeExclusion::default());
    for pod in [json!(worker), build_store_pod(spec, &Image::default())] {
        assert_eq!(pod["metadata"]["annotations"][&inbound], "6700");
        assert_eq!(pod["metadata"]["annotations"][&outbound], "5432,6700");
    }
}

#[test]
fn pods_state_the_configured_user_or_none_if_it_is_assigned() {
    for (user_id, expected) in [("1234", json!(1234)), ("assigned", Value::Null)] {
        let image = Image { user_id: user_id.parse().unwrap(), ..Image::default() };
        let worker = WorkerTemplate::new(&build_identity(), &build_graph(json!({})), &image);
        for spec in [&json!(worker.spec()), &build_store_pod(json!({}), &image)["spec"]] {
            for key in ["runAsUser", "runAsGroup", "fsGroup"] {
                assert_eq!(spec["securityContext"][key], expected, "{key}");
            }
            assert_eq!(spec["securityContext"]["runAsNonRoot"], true);
        }
    }
    assert!("0".parse::<UserId>().is_err());
}

#[test]
fn the_store_pod_takes_its_own_settings_and_else_the_priority_of_the_workers() {
    let mut spec =
        json!({"workers": {"priorityClassName": "high", "nodeSelector": {"pool": "spot"}}});
    let pod = build_store_pod(spec.clone(), &Image::default());
    assert_eq!(pod["spec"]["priorityClassName"], "high");
    assert_eq!(pod["spec"]["nodeSelector"], Value::Null);

    spec["state"]["storePod"] = json!({
        "labels": {"team": "search", TOPOLOGY_LABEL: "other"},
        "nodeSelector": {"pool": "stable"},
        "tolerations": [{"key": "stable"}],
        "priorityClassName": "critical",
    });
    let pod = build_store_pod(spec.clone(), &Image::default());
    for key in ["nodeSelector", "tolerations", "priorityClassName"] {
        assert_eq!(pod["spec"][key], spec["state"]["storePod"][key]);
    }
    assert_eq!(pod["metadata"]["labels"]["team"], "search");
    assert_eq!(pod["metadata"]["labels"][TOPOLOGY_LABEL], "job");
}

#[test]
fn an_object_that_only_the_anchor_owns_still_belongs_to_its_topology() {
    let topology = build_identity();
    let mut anchor = build_anchor(&topology);
    anchor.metadata.uid = Some("anchor-uid".into());
    let anchor = kube::Resource::owner_ref(&anchor, &()).unwrap();
    let mut metadata = build_lease(&topology, "job-0").metadata;
    let original = metadata.owner_references.replace(vec![anchor.clone()]).unwrap();
    assert_eq!(list_owner_uids(&metadata), ["uid"].into());
    for _ in 0..2 {
        restore_topology_reference(&mut metadata);
        assert_eq!(metadata.owner_references, Some(vec![original[0].clone(), anchor.clone()]));
    }
}
