//! Sends requests to the master of their keys.
//!
//! The library's cluster client reconnects and retries by itself, which would hide a failover between two
//! writes of one batch. Here any broken connection fails the request and closes all connections, so the
//! caller starts again from the commit markers.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use gale_spi::Instant;
use redis::aio::MultiplexedConnection;
use redis::{Cmd, RedisResult, Script, Value};
use tokio::sync::watch;

use super::deployment::{Deployment, Mode, Route, convert_error, count_replicas};
use super::slots::find_slot;

/// A slot that is being migrated refuses requests, which are sent again this often before they fail.
const MAX_REDIRECT_COUNT: usize = 50;
const REDIRECT_DELAY: Duration = Duration::from_millis(20);
const MAX_PIPELINE_LENGTH: usize = 2000;
const REPLICA_TIMEOUT: Duration = Duration::from_millis(500);
/// A replica that stops acknowledging may have been promoted. Sentinel announces that within this time.
const PROMOTION_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Default)]
struct Session {
    routes: Vec<Route>,
    connections: BTreeMap<String, MultiplexedConnection>,
}

impl Session {
    fn find_address(&self, slot: u16) -> Result<&str> {
        let route = self.routes.get(self.routes.partition_point(|route| *route.slots.end() < slot));
        let route = route.filter(|route| route.slots.contains(&slot));
        Ok(&route.with_context(|| format!("no master serves the hash slot {slot}"))?.address)
    }

    async fn get_connection(
        &mut self,
        deployment: &Deployment,
        address: &str,
    ) -> Result<MultiplexedConnection> {
        if !self.connections.contains_key(address) {
            self.connections.insert(address.into(), deployment.connect(address).await?);
        }
        Ok(self.connections[address].clone())
    }
}

/// The replicas that a master is expected to have.
#[derive(Clone, Default)]
struct Replication {
    replica_count: usize,
    /// The time since which fewer have acknowledged its writes.
    shortfall_time: Option<Instant>,
}

/// A server, a Sentinel master or a cluster, with connections that are opened on demand.
#[derive(Clone)]
pub(super) struct Server {
    deployment: Deployment,
    /// The name identifies a sink's target, so it does not change in a failover.
    name: String,
    /// The slot that [`Server::call`] sends to.
    slot: u16,
    session: Option<Session>,
    replications: BTreeMap<String, Replication>,
}

impl std::fmt::Display for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

/// Starts the command that runs `script`. Its keys and its arguments must follow.
pub(super) fn begin_script_call(script: &Script, key_count: usize) -> Cmd {
    let mut command = redis::cmd("EVALSHA");
    command.arg((script.get_hash(), key_count));
    command
}

impl Server {
    pub fn new(url: &str) -> Result<Self> {
        let deployment = Deployment::new(url)?;
        Ok(Server {
            name: deployment.to_string(),
            deployment,
            slot: 0,
            session: None,
            replications: BTreeMap::new(),
        })
    }

    /// Creates a server whose [`Server::call`] sends to the master of `key`.
    pub fn for_key(url: &str, key: &str) -> Result<Self> {
        let server = Server::new(url)?;
        Ok(Server { slot: server.find_slot(key.as_bytes()), ..server })
    }

    pub fn is_cluster(&self) -> bool {
        self.deployment.mode == Mode::Cluster
    }

    /// Returns the hash slot of `key`, or 0 outside a cluster.
    pub fn find_slot(&self, key: &[u8]) -> u16 {
        if self.is_cluster() { find_slot(key) } else { 0 }
    }

    pub fn get_database(&self) -> i64 {
        self.deployment.database
    }

    async fn acquire_session(&mut self) -> Result<Session> {
        if let Some(session) = self.session.take() {
            return Ok(session);
        }
        let routes = self.deployment.find_routes().await.with_context(|| self.to_string())?;
        Ok(Session { routes, ..Session::default() })
    }

    /// Keeps `session` for reuse if `result` is a success. Adds the server's name to an error.
    fn release_session<T>(&mut self, session: Session, result: Result<T>) -> Result<T> {
        self.session = result.is_ok().then_some(session);
        result.with_context(|| self.to_string())
    }

    pub async fn call<T, F: Future<Output = RedisResult<T>>>(
        &mut self,
        request: impl FnOnce(MultiplexedConnection) -> F,
    ) -> Result<T> {
        let mut session = self.acquire_session().await?;
        let result = async {
            let address = session.find_address(self.slot)?.to_string();
            request(session.get_connection(&self.deployment, &address).await?)
                .await
                .map_err(convert_error)
        };
        let result = result.await;
        self.release_session(session, result)
    }

    pub async fn invoke_script<T: redis::FromRedisValue>(
        &mut self,
        script: &redis::ScriptInvocation<'_>,
    ) -> Result<T> {
        self.call(|mut connection| async move { script.invoke_async(&mut connection).await }).await
    }

    /// Sends each call of `script` to the master of its slot, and returns their replies. The calls of one
    /// slot run in order.
    pub async fn invoke_in_slots(
        &mut self,
        script: &Script,
        calls: &[(u16, Cmd)],
    ) -> Result<Vec<Value>> {
        let mut session = self.acquire_session().await?;
        let result = self.send_calls(&mut session, script, calls).await;
        self.release_session(session, result)
    }

    async fn send_calls(
        &mut self,
        session: &mut Session,
        script: &Script,
        calls: &[(u16, Cmd)],
    ) -> Result<Vec<Value>> {
        let mut replies = vec![Value::Nil; calls.len()];
        let mut pending: Vec<_> = (0..calls.len()).collect();
        for _ in 0..MAX_REDIRECT_COUNT {
            let mut indexes_by_master: BTreeMap<_, Vec<_>> = BTreeMap::new();
            for index in std::mem::take(&mut pending) {
                indexes_by_master
                    .entry(session.find_address(calls[index].0)?.to_string())
                    .or_default()
                    .push(index);
            }
            let mut is_redirected = false;
            for (address, indexes) in indexes_by_master {
                let mut connection = session.get_connection(&self.deployment, &address).await?;
                let mut lacks_script = false;
                for indexes in indexes.chunks(MAX_PIPELINE_LENGTH) {
                    let mut pipeline = redis::pipe();
                    for &index in indexes {
                        pipeline.add_command(calls[index].1.clone());
                    }
                    let values: Vec<Value> = pipeline
                        .ignore_errors()
                        .query_async(&mut connection)
                        .await
                        .map_err(convert_error)?;
                    for (&index, value) in indexes.iter().zip(values) {
                        let Value::ServerError(error) = value else {
                            replies[index] = value;
                            continue;
                        };
                        match error.code() {
                            "NOSCRIPT" => lacks_script = true,
                            "MOVED" | "ASK" | "TRYAGAIN" if self.is_cluster() => {
                                is_redirected = true
                            }
                            _ => return Err(convert_error(error.into())),
                        }
                        pending.push(index);
                    }
                }
                if lacks_script {
                    script.load_async(&mut connection).await.map_err(convert_error)?;
                }
            }
            if pending.is_empty() {
                return Ok(replies);
            }
            if is_redirected {
                tokio::time::sleep(REDIRECT_DELAY).await;
                session.routes = self.deployment.find_routes().await?;
            }
        }
        bail!("the hash slot {} is being migrated", calls[pending[0]].0)
    }

    /// Fails unless the replicas have the writes of the open connections, so that a failover keeps them.
    pub async fn wait_for_replicas(&mut self) -> Result<()> {
        if self.deployment.mode == Mode::Standalone {
            return Ok(());
        }
        let mut session =
            self.session.take().ok_or_else(|| anyhow!("the connection to {self} is closed"))?;
        let result = async {
            for (address, connection) in &mut session.connections {
                let replication = self.replications.entry(address.clone()).or_default();
                replication
                    .wait_for_acknowledgements(connection)
                    .await
                    .with_context(|| address.clone())?;
            }
            Ok(())
        };
        let result = result.await;
        self.release_session(session, result)
    }

    /// Sends `command` each second, for a metric. The receiver has the latest reply, or `None` after an error.
    pub fn spawn_poller<T>(mut self, command: Cmd) -> watch::Receiver<Option<T>>
    where
        T: redis::FromRedisValue + Send + Sync + 'static,
    {
        let (sender, receiver) = watch::channel(None);
        tokio::spawn(async move {
            let command = &command;
            loop {
                let request =
                    |mut connection| async move { command.query_async(&mut connection).await };
                if sender.send(self.call(request).await.ok()).is_err() {
                    return;
                }
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        });
        receiver
    }
}

impl Replication {
    /// Needs all replicas, or after [`PROMOTION_TIMEOUT`] one of those that are still connected.
    async fn wait_for_acknowledgements(
        &mut self,
        connection: &mut MultiplexedConnection,
    ) -> Result<()> {
        let connected_count = count_replicas(connection).await?;
        self.replica_count = self.replica_count.max(connected_count);
        let mut command = redis::cmd("WAIT");
        command.arg((connected_count, REPLICA_TIMEOUT.as_millis() as u64));
        let acknowledged_count: usize =
            command.query_async(connection).await.map_err(convert_error)?;
        if acknowledged_count >= self.replica_count {
            self.shortfall_time = None;
            return Ok(());
        }
        let is_overdue =
            self.shortfall_time.get_or_insert_with(Instant::now).elapsed() > PROMOTION_TIMEOUT;
        ensure!(
            is_overdue && acknowledged_count >= connected_count.min(1),
            "{acknowledged_count} of {} replicas have acknowledged a write",
            self.replica_count
        );
        self.replica_count = connected_count;
        Ok(())
    }
}
