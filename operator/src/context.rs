//! The state that all reconciles of one leader term share.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::Client;
use kube::runtime::events::{Recorder, Reporter};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::cache::{LeaseStatus, TopologyIndex};
use crate::schedule::SchedulerCache;
use crate::settings::Settings;

/// The API client, and the caches that the watches fill.
pub struct Context {
    pub client: Client,
    pub settings: Arc<Settings>,
    pub recorder: Recorder,
    pub pods: TopologyIndex<Arc<Pod>>,
    pub leases: TopologyIndex<LeaseStatus>,
    pub config_maps: TopologyIndex<Arc<ConfigMap>>,
    pub scheduler_cache: Mutex<SchedulerCache>,
    /// Signals that the topologies with unscheduled workers must be reconciled again.
    pub scheduling_trigger: watch::Sender<()>,
}

impl Context {
    pub fn new(client: Client, settings: Arc<Settings>) -> Self {
        let reporter = Reporter {
            controller: "gale.dev/operator".into(),
            instance: Some(settings.identity.clone()),
        };
        Context {
            recorder: Recorder::new(client.clone(), reporter),
            client,
            settings,
            pods: TopologyIndex::default(),
            leases: TopologyIndex::default(),
            config_maps: TopologyIndex::default(),
            scheduler_cache: Mutex::default(),
            scheduling_trigger: watch::Sender::default(),
        }
    }

    /// Requeues the topologies that have unscheduled workers.
    pub fn trigger_scheduling(&self) {
        self.scheduling_trigger.send_replace(());
    }
}
