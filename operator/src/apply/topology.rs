//! Writes the Topology's finalizer, status and events.

use gale_topology::protocol::assignment::remove_nulls;
use gale_topology::protocol::pod::TOPOLOGY_LABEL;
use gale_topology::spec::AutoscalingMode;
use gale_topology::status::{
    AutoscalingStatus, HANDED_OVER_CONDITION, ScalingDirection, TopologyStatus, UNPUBLISHED_REASON,
    describe_unpublished,
};
use k8s_openapi::api::core::v1::{ObjectReference, PersistentVolumeClaim};
use kube::api::{DynamicObject, Patch, PatchParams};
use kube::runtime::events::{Event, EventType};
use kube::{Api, ResourceExt, Result};
use serde_json::json;
use xxhash_rust::xxh3::xxh3_64;

use super::{Writer, build_apply_params, build_delete_params, ignore_not_found};
use crate::decide::{Finalization, StateCleanup};
use crate::objects::{self, FINALIZER, STATE_URL_ANNOTATION, get_topology_resource};

/// The API server's limit for an event's note, in bytes.
const MAX_NOTE_LENGTH: usize = 1024;

impl Writer<'_> {
    fn create_topology_api(&self) -> Api<DynamicObject> {
        let client = self.context.client.clone();
        Api::namespaced_with(client, &self.topology.namespace, &get_topology_resource())
    }

    /// Returns an empty apply patch. Its uid keeps it from matching a later topology of the same name.
    fn build_empty_patch(&self) -> DynamicObject {
        let mut patch =
            DynamicObject::new(&self.topology.name, &get_topology_resource()).data(json!({}));
        patch.metadata.uid = Some(self.topology.uid.clone());
        patch
    }

    /// Adds the finalizer, and records the `default_state_url` that the topology uses.
    pub async fn add_finalizer(&self, default_state_url: Option<&str>) -> Result<()> {
        let mut patch = self.build_empty_patch();
        patch.finalizers_mut().push(FINALIZER.into());
        if let Some(url) = default_state_url {
            patch.annotations_mut().insert(STATE_URL_ANNOTATION.into(), url.into());
        }
        let api = self.create_topology_api();
        api.patch(&self.topology.name, &build_apply_params(), &Patch::Apply(patch)).await.map(drop)
    }

    /// Runs `finalization` and removes the finalizer. Kubernetes then deletes the owned objects.
    pub async fn finalize_topology(&self, finalization: &Finalization) -> Result<()> {
        let api = self.create_topology_api();
        // If the cache is stale, the deletion may be complete, and a new topology may use the claim.
        let current = api.get_opt(&self.topology.name).await?.filter(|current| {
            current.uid().as_ref() == Some(&self.topology.uid)
                && current.finalizers().iter().any(|finalizer| finalizer == FINALIZER)
        });
        let Some(mut current) = current else { return Ok(()) };
        if let Some(sinks) = &finalization.unpublished_sinks {
            let note = describe_unpublished(sinks);
            self.publish_event(EventType::Warning, UNPUBLISHED_REASON, &note).await;
        }
        if !finalization.slot_warnings.is_empty() {
            let note = finalization.slot_warnings.join(". ");
            self.publish_event(EventType::Warning, "SlotLeftBehind", &note).await;
        }
        match finalization.state_cleanup {
            StateCleanup::None => {}
            StateCleanup::DeleteClaim => self.delete_store_claim().await?,
            StateCleanup::WarnNotPurged => {
                let note =
                    "no worker could purge the state in time; delete it from the object store";
                self.publish_event(EventType::Warning, "StateLeftBehind", note).await;
            }
        }
        current.finalizers_mut().retain(|finalizer| finalizer != FINALIZER);
        let patch = Patch::Merge(json!({
            "metadata": {"resourceVersion": current.resource_version(), "finalizers": current.finalizers()},
        }));
        ignore_not_found(api.patch(&self.topology.name, &PatchParams::default(), &patch).await)
    }

    async fn delete_store_claim(&self) -> Result<()> {
        let api = self.create_api::<PersistentVolumeClaim>();
        let name = objects::format_claim_name(self.topology);
        if let Some(claim) = api.get_opt(&name).await?
            && claim.labels().get(TOPOLOGY_LABEL) == Some(&self.topology.name)
        {
            ignore_not_found(api.delete(&name, &build_delete_params(claim.uid())).await)?;
        }
        Ok(())
    }

    /// Writes the status `new`, and publishes an event for each condition whose reason differs from `old`.
    pub async fn write_status(&self, old: &TopologyStatus, new: &TopologyStatus) -> Result<()> {
        let patch = self.build_empty_patch().data(json!({"status": remove_nulls(json!(new))}));
        self.create_topology_api()
            .patch_status(&self.topology.name, &build_apply_params(), &Patch::Apply(patch))
            .await?;
        self.publish_fallback(old, new).await;
        if let Some(autoscaling) = &new.autoscaling {
            self.publish_scaling_events(old.autoscaling.as_ref(), autoscaling).await;
        }
        for condition in new.conditions.iter().flatten() {
            let is_unchanged = (old.conditions.iter().flatten())
                .any(|old| old.type_ == condition.type_ && old.reason == condition.reason);
            let event_type = match (condition.type_.as_str(), condition.reason.as_str()) {
                ("Ready", "Invalid" | "Refused" | "Recovering") | ("Degraded", "Failing") => {
                    EventType::Warning
                }
                ("Ready", _) => EventType::Normal,
                _ => continue,
            };
            if !is_unchanged {
                self.publish_event(event_type, &condition.reason, &condition.message).await;
            }
        }
        Ok(())
    }

    /// Publishes a warning if `new` reports a failed handover that `old` does not.
    pub async fn publish_fallback(&self, old: &TopologyStatus, new: &TopologyStatus) {
        if let Some(fallback) = new.find_condition(HANDED_OVER_CONDITION)
            && old
                .find_condition(HANDED_OVER_CONDITION)
                .is_none_or(|old| old.message != fallback.message)
        {
            self.publish_event(EventType::Warning, &fallback.reason, &fallback.message).await;
        }
    }

    /// Publishes an event for a decision or a limit of the autoscaler that `old` does not have.
    async fn publish_scaling_events(
        &self,
        old: Option<&AutoscalingStatus>,
        new: &AutoscalingStatus,
    ) {
        if let Some(decision) = &new.last_decision
            && old.is_none_or(|old| old.last_decision != new.last_decision)
        {
            let reason = match (new.mode, decision.direction) {
                (AutoscalingMode::Apply, ScalingDirection::Out) => "ScaledOut",
                (AutoscalingMode::Apply, ScalingDirection::In) => "ScaledIn",
                (AutoscalingMode::Recommend, _) => "ScalingRecommended",
            };
            self.publish_event(EventType::Normal, reason, &decision.message).await;
        }
        if let Some(limit) = &new.limited_by
            && old.is_none_or(|old| old.limited_by != new.limited_by)
        {
            self.publish_event(EventType::Warning, "ScalingLimited", limit).await;
        }
    }

    /// Publishes an event on the Topology. Events are best-effort, so errors are ignored.
    pub(super) async fn publish_event(&self, type_: EventType, reason: &str, note: &str) {
        // The recorder deduplicates events that differ only in their notes, so the action has a hash.
        let action = format!("Reconcile-{:08x}", xxh3_64(note.as_bytes()) as u32);
        let note = Some(note[..note.floor_char_boundary(MAX_NOTE_LENGTH)].to_string());
        let event = Event { type_, reason: reason.into(), note, action, secondary: None };
        let resource = get_topology_resource();
        let reference = ObjectReference {
            api_version: Some(resource.api_version),
            kind: Some(resource.kind),
            namespace: Some(self.topology.namespace.clone()),
            name: Some(self.topology.name.clone()),
            uid: Some(self.topology.uid.clone()),
            ..ObjectReference::default()
        };
        let _ = self.context.recorder.publish(&event, &reference).await;
    }
}
