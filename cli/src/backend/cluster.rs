//! The backend for topologies on Kubernetes. It uses the user's own kubeconfig and permissions.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail};
use async_trait::async_trait;
use backon::{ConstantBuilder, Retryable};
use gale_topology::protocol::assignment::{Assignment, CONFIG_MAP_KEY, DesiredState};
use gale_topology::protocol::pod::{
    COMPONENT_LABEL, METRICS_PORT, TOPOLOGY_LABEL, get_config_map_name,
};
use gale_worker::inspect::InspectClient;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1 as core;
use kube::api::{
    ApiResource, DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams,
    Preconditions,
};
use kube::client::UpgradeConnectionError;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config, Resource, ResourceExt};
use serde_json::{Value, json};

use super::Backend;
use super::model::{Event, Node, Topology, TopologyId};
use crate::args::{ClusterOptions, Target};
use crate::error::create_input_error;
use crate::storm::name::derive_resource_name;

pub const FORBIDDEN: u16 = 403;
const NOT_FOUND: u16 = 404;
const CONFLICT: u16 = 409;

pub struct ClusterBackend {
    client: Client,
    context: String,
    namespace: String,
    /// Whether [`Backend::list_topologies`] covers all namespaces.
    pub all_namespaces: bool,
}

/// Selects among the pods of a topology.
pub enum PodFilter {
    Workers,
    WorkersAndStore,
    /// The workers that have not started. The other filters exclude these.
    PendingWorkers,
}

/// Connects to the cluster that `target` selects, and gets the topology that it names.
pub async fn resolve_target(target: &Target) -> Result<(ClusterBackend, Topology)> {
    let cluster = ClusterBackend::connect(&target.cluster, target.namespace.as_deref()).await?;
    let topology = cluster.get_topology(&cluster.qualify_name(&target.name)).await?;
    Ok((cluster, topology))
}

/// The API server's message is used unchanged, because it names the user, the verb and the resource.
fn convert_error(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => anyhow!(status.message),
        other => anyhow::Error::from(other).context("cannot reach the cluster"),
    }
}

impl ClusterBackend {
    pub async fn connect(options: &ClusterOptions, namespace: Option<&str>) -> Result<Self> {
        let kubeconfig =
            options.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from);
        let (mut config, context) = match kubeconfig {
            Ok(kubeconfig) => {
                let context = options.context.clone().or(kubeconfig.current_context.clone());
                let selection =
                    KubeConfigOptions { context: context.clone(), ..KubeConfigOptions::default() };
                let config = Config::from_custom_kubeconfig(kubeconfig, &selection).await;
                (config.map_err(create_input_error)?, context)
            }
            // A pod has no kubeconfig. An explicit selection must not fall back to the pod's cluster.
            Err(error) => {
                let config = Config::incluster().ok().filter(|_| options.is_default());
                (config.ok_or_else(|| create_input_error(format!("no cluster: {error}")))?, None)
            }
        };
        config.auth_info.impersonate = options.r#as.clone().or(config.auth_info.impersonate);
        config.connect_timeout = Some(std::time::Duration::from_secs(5));
        let namespace = namespace.unwrap_or(&config.default_namespace).into();
        Ok(ClusterBackend {
            client: config.try_into()?,
            context: context.unwrap_or("this cluster".into()),
            namespace,
            all_namespaces: false,
        })
    }

    /// Returns the id of the topology `name` in the selected namespace. It may be a name from Storm.
    pub fn qualify_name(&self, name: &str) -> TopologyId {
        TopologyId { namespace: self.namespace.clone(), name: derive_resource_name(name) }
    }

    /// Returns a client for the resources of kind `K` in the namespace of `id`.
    pub fn create_api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(
        &self,
        id: &TopologyId,
    ) -> Api<K> {
        Api::namespaced(self.client.clone(), &id.namespace)
    }

    /// The client is untyped, so that a Topology of a newer release can still be listed and patched.
    fn create_topology_api(&self, namespace: Option<&str>) -> Api<DynamicObject> {
        let resource = ApiResource::erase::<gale_topology::spec::Topology>(&());
        match namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, &resource),
            None => Api::all_with(self.client.clone(), &resource),
        }
    }

    /// Returns the topology, or `None` if it does not exist.
    pub async fn find_topology(&self, id: &TopologyId) -> Result<Option<Topology>> {
        let object = self.create_topology_api(Some(&id.namespace)).get_opt(&id.name).await;
        Ok(object.map_err(convert_error)?.map(parse_topology))
    }

    /// Returns the topology's pods that match `filter`.
    pub async fn list_pods(&self, id: &TopologyId, filter: PodFilter) -> Result<Vec<core::Pod>> {
        let selector = match filter {
            PodFilter::Workers | PodFilter::PendingWorkers => {
                format!("{TOPOLOGY_LABEL}={},{COMPONENT_LABEL}=worker", id.name)
            }
            PodFilter::WorkersAndStore => format!("{TOPOLOGY_LABEL}={}", id.name),
        };
        let phase_selector = match filter {
            PodFilter::PendingWorkers => "status.phase=Pending",
            _ => "status.phase!=Pending",
        };
        let params = ListParams::default().labels(&selector).fields(phase_selector);
        Ok(self.create_api(id).list(&params).await.map_err(convert_error)?.items)
    }

    /// Creates the Topology `object`, or replaces the whole spec if it exists.
    pub async fn create_or_replace(&self, id: &TopologyId, object: Value) -> Result<Topology> {
        let api = self.create_topology_api(Some(&id.namespace));
        let object: DynamicObject = serde_json::from_value(object)?;
        let params = PostParams::default();
        let write_object = || async {
            match api.get_opt(&id.name).await? {
                Some(mut existing) => {
                    existing.data["spec"] = object.data["spec"].clone();
                    api.replace(&id.name, &params, &existing).await
                }
                None => api.create(&params, &object).await,
            }
        };
        // The operator may write the status between the two requests.
        let is_conflict = |error: &kube::Error| matches!(error, kube::Error::Api(status) if status.code == CONFLICT);
        let written = write_object.retry(ConstantBuilder::new()).when(is_conflict).await;
        Ok(parse_topology(written.map_err(convert_error)?))
    }

    /// Applies a JSON merge patch to the whole object, and returns the new generation.
    pub async fn patch_object(&self, topology: &Topology, mut patch: Value) -> Result<i64> {
        // With the UID, the patch fails if the topology has been recreated under the same name.
        patch["metadata"]["uid"] = topology.uid.as_str().into();
        let api = self.create_topology_api(Some(&topology.id.namespace));
        let patched =
            api.patch(&topology.id.name, &PatchParams::default(), &Patch::Merge(patch)).await;
        Ok(patched.map_err(convert_error)?.metadata.generation.unwrap_or_default())
    }
}

fn parse_topology(mut object: DynamicObject) -> Topology {
    Topology {
        id: TopologyId {
            namespace: object.namespace().unwrap_or_default(),
            name: object.name_any(),
        },
        uid: object.uid().unwrap_or_default(),
        creation_time: object.creation_timestamp().map(|time| time.0).unwrap_or_default(),
        generation: object.metadata.generation.unwrap_or_default(),
        spec: object.data["spec"].take(),
        status: serde_json::from_value(object.data["status"].take()).unwrap_or_default(),
    }
}

fn convert_node(node: core::Node) -> Node {
    let node = gale_operator::schedule::NodeInfo::from(node);
    let is_failure_taint = |taint: &core::Taint| {
        ["not-ready", "unreachable"].iter().any(|suffix| taint.key.ends_with(suffix))
    };
    let unschedulable_reason = if node.taints.iter().any(is_failure_taint) {
        Some("not ready")
    } else {
        node.is_cordoned.then_some("cordoned")
    };
    Node { slots: node.get_slot_limit(), unschedulable_reason }
}

fn convert_event(event: core::Event) -> Event {
    let latest_time =
        event.series.and_then(|series| series.last_observed_time).or(event.event_time);
    Event {
        time: latest_time
            .map(|time| time.0)
            .or(event.last_timestamp.map(|time| time.0))
            .unwrap_or_default(),
        is_warning: event.type_.is_some_and(|event_type| event_type == "Warning"),
        reason: event.reason.unwrap_or_default(),
        message: event.message.unwrap_or_default(),
    }
}

#[async_trait]
impl Backend for ClusterBackend {
    fn context(&self) -> Option<&str> {
        Some(&self.context)
    }

    async fn list_topologies(&self) -> Result<Vec<Topology>> {
        let api = self.create_topology_api((!self.all_namespaces).then_some(&self.namespace));
        match api.list(&ListParams::default()).await {
            Err(kube::Error::Api(status)) if status.code == NOT_FOUND => {
                bail!("Gale is not installed on this cluster")
            }
            result => Ok(result.map_err(convert_error)?.into_iter().map(parse_topology).collect()),
        }
    }

    async fn list_nodes(&self) -> Result<BTreeMap<String, Node>> {
        let api = Api::<core::Node>::all(self.client.clone());
        let nodes = api.list(&ListParams::default().match_any()).await.map_err(convert_error)?;
        Ok(nodes.into_iter().map(|node| (node.name_any(), convert_node(node))).collect())
    }

    async fn get_topology(&self, id: &TopologyId) -> Result<Topology> {
        if let Some(topology) = self.find_topology(id).await? {
            return Ok(topology);
        }
        let others = self.list_topologies().await.unwrap_or_default();
        let similar_name =
            gale_tuple::find_nearest_name(&id.name, others.iter().map(|other| &*other.id.name));
        let hint = similar_name
            .map_or("`gale list -A` shows all".into(), |name| format!("did you mean `{name}`?"));
        Err(create_input_error(format!(
            "there is no topology `{}` in the namespace {}; {hint}",
            id.name, id.namespace
        )))
    }

    async fn get_assignment(&self, topology: &Topology) -> Option<Assignment> {
        let api = self.create_api::<core::ConfigMap>(&topology.id);
        let config_map = api.get(&get_config_map_name(&topology.id.name)).await.ok()?;
        let desired_state: DesiredState =
            serde_json::from_str(config_map.data?.get(CONFIG_MAP_KEY)?).ok()?;
        desired_state.assignment.filter(|_| desired_state.topology.uid == topology.uid)
    }

    async fn list_events(&self, topology: &Topology) -> Result<Vec<Event>> {
        let params = ListParams::default().fields(&format!("involvedObject.uid={}", topology.uid));
        let events = self.create_api::<core::Event>(&topology.id).list(&params).await;
        let mut events: Vec<_> =
            events.map_err(convert_error)?.into_iter().map(convert_event).collect();
        events.sort_by_key(|event| std::cmp::Reverse(event.time));
        Ok(events)
    }

    async fn connect_to_worker(&self, id: &TopologyId, worker: &str) -> Result<InspectClient> {
        let api = self.create_api::<core::Pod>(id);
        let mut forwarder = match api.portforward(worker, &[METRICS_PORT]).await {
            Err(kube::Error::UpgradeConnection(UpgradeConnectionError::ProtocolSwitch(code)))
                if code == FORBIDDEN =>
            {
                bail!(
                    "inspecting workers is forbidden without the permission `pods/portforward` in the namespace {}",
                    id.namespace
                );
            }
            result => result.map_err(convert_error)?,
        };
        let stream = forwarder.take_stream(METRICS_PORT);
        Ok(InspectClient::new(
            stream.with_context(|| format!("the port-forward to pod {worker} has no stream"))?,
        ))
    }

    async fn patch_spec(&self, topology: &Topology, patch: Value) -> Result<i64> {
        self.patch_object(topology, json!({"spec": patch})).await
    }

    async fn delete_topology(&self, topology: &Topology) -> Result<()> {
        let params = DeleteParams::default().preconditions(Preconditions {
            uid: Some(topology.uid.clone()),
            resource_version: None,
        });
        let api = self.create_topology_api(Some(&topology.id.namespace));
        api.delete(&topology.id.name, &params).await.map_err(convert_error)?;
        Ok(())
    }
}
