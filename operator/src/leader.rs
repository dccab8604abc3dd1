//! Leader election on a Lease. Every write is conditional on the resource version that was read.

use std::time::Duration;

use anyhow::Result;
use gale_topology::protocol::pod::LOG_LEVEL_ANNOTATION;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client, ResourceExt};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::settings::Settings;

const LEASE_NAME: &str = "gale-operator";
const RENEW_INTERVAL: Duration = Duration::from_secs(1);
/// A leader stops after this long without a renewal. That is shorter than both [`LEASE_DURATION`] and
/// the workers' heartbeat timeout.
const RENEW_DEADLINE: Duration = Duration::from_secs(4);
/// Another operator may acquire a Lease that has not changed for this long.
const LEASE_DURATION: Duration = Duration::from_secs(8);

pub struct LeaderElection {
    leases: Api<Lease>,
    identity: String,
    set_log_level: fn(Option<&str>),
    /// The Lease's resource version, and the local time at which it was first read.
    observed_version: Option<(Option<String>, Instant)>,
}

impl LeaderElection {
    pub fn new(client: Client, settings: &Settings) -> Self {
        LeaderElection {
            leases: Api::default_namespaced(client),
            identity: settings.identity.clone(),
            set_log_level: settings.set_log_level,
            observed_version: None,
        }
    }

    /// Waits until this process holds the Lease.
    pub async fn acquire_lease(&mut self) {
        loop {
            match timeout(RENEW_DEADLINE / 2, self.write_lease(true)).await {
                Ok(Ok(true)) => return,
                Ok(Err(error)) => tracing::warn!("cannot acquire the Lease {LEASE_NAME}: {error}"),
                _ => {}
            }
            sleep(RENEW_INTERVAL).await;
        }
    }

    /// Renews the Lease, and returns when this process may no longer hold it.
    pub async fn renew_lease_until_lost(&mut self) {
        let mut deadline = Instant::now() + RENEW_DEADLINE;
        loop {
            sleep(RENEW_INTERVAL).await;
            let started_at = Instant::now();
            match timeout_at(deadline, self.write_lease(true)).await {
                Ok(Ok(true)) => deadline = started_at + RENEW_DEADLINE,
                Ok(Err(_)) if Instant::now() + RENEW_INTERVAL < deadline => {}
                _ => return,
            }
        }
    }

    /// Clears the Lease's holder, so that another operator can acquire it immediately.
    pub async fn release_lease(&mut self) {
        let _ = timeout(RENEW_INTERVAL, self.write_lease(false)).await;
    }

    /// Acquires, renews or releases the Lease. Returns `false` if another operator holds it.
    async fn write_lease(&mut self, is_holder: bool) -> Result<bool> {
        let spec = Some(LeaseSpec {
            holder_identity: is_holder.then(|| self.identity.clone()),
            lease_duration_seconds: Some(LEASE_DURATION.as_secs() as i32),
            renew_time: Some(MicroTime(Timestamp::now())),
            ..LeaseSpec::default()
        });
        let Some(lease) = self.leases.get_opt(LEASE_NAME).await? else {
            let metadata = ObjectMeta { name: Some(LEASE_NAME.into()), ..ObjectMeta::default() };
            self.leases.create(&PostParams::default(), &Lease { metadata, spec }).await?;
            return Ok(true);
        };
        (self.set_log_level)(lease.annotations().get(LOG_LEVEL_ANNOTATION).map(String::as_str));
        let version = lease.metadata.resource_version.clone();
        self.observed_version.take_if(|(observed, _)| *observed != version);
        let (_, observed_at) = self.observed_version.get_or_insert((version, Instant::now()));
        let is_expired = observed_at.elapsed() >= LEASE_DURATION;
        let holder = lease.spec.and_then(|spec| spec.holder_identity);
        if holder.is_some_and(|holder| holder != self.identity) && !is_expired {
            return Ok(false);
        }
        self.leases
            .replace(LEASE_NAME, &PostParams::default(), &Lease { metadata: lease.metadata, spec })
            .await?;
        Ok(true)
    }
}
