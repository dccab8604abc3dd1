//! Parses the URL of a single server, of a master that Sentinel monitors, or of a cluster, and finds the masters.

use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use percent_encoding::percent_decode_str;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, RedisError};

use super::client::create_client;
use super::slots::SLOT_COUNT;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(10);
const SENTINEL_PORT: u16 = 26379;
const SENTINEL_USER: &str = "sentinelUser=";
const SENTINEL_PASSWORD: &str = "sentinelPassword=";

/// The master that serves a range of hash slots. Outside a cluster, one serves all.
#[derive(Clone)]
pub(super) struct Route {
    pub slots: RangeInclusive<u16>,
    pub address: String,
}

#[derive(Clone, PartialEq)]
pub(super) enum Mode {
    Standalone,
    Sentinel { master_name: String },
    Cluster,
}

#[derive(Clone)]
pub(super) struct Deployment {
    pub mode: Mode,
    /// The servers that the URL names.
    seeds: Vec<Client>,
    /// The parts of a master's URL that precede and follow its address.
    url_prefix: String,
    url_suffix: String,
    pub database: i64,
}

impl std::fmt::Display for Deployment {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let seeds: Vec<_> = self.seeds.iter().map(format_address).collect();
        let seeds = seeds.join(",");
        match &self.mode {
            Mode::Standalone => write!(f, "Redis at {seeds}"),
            Mode::Sentinel { master_name } => {
                write!(f, "the Redis master `{master_name}` of {seeds}")
            }
            Mode::Cluster => write!(f, "Redis Cluster at {seeds}"),
        }
    }
}

fn format_address(client: &Client) -> String {
    client.get_connection_info().addr().to_string()
}

fn join_address(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

/// The library's error repeats its message as its source.
pub(super) fn convert_error(error: RedisError) -> anyhow::Error {
    anyhow!("{error}")
}

async fn open_connection(client: &Client) -> Result<MultiplexedConnection> {
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(Some(CONNECT_TIMEOUT))
        .set_response_timeout(Some(RESPONSE_TIMEOUT));
    client.get_multiplexed_async_connection_with_config(&config).await.map_err(convert_error)
}

impl Deployment {
    pub fn new(url: &str) -> Result<Self> {
        let (start, rest) = url.split_at(url.find(SENTINEL_PASSWORD).unwrap_or(url.len()));
        Self::parse_url(&(crate::expand_url(start)? + &crate::expand_url_component(rest)?))
    }

    fn parse_url(url: &str) -> Result<Self> {
        let parts =
            url.split_once("://").and_then(|(scheme, rest)| Some((scheme.split_once('+')?, rest)));
        let Some(((scheme, mode @ ("sentinel" | "cluster")), rest)) = parts else {
            let client = create_client(url)?;
            return Ok(Deployment {
                mode: Mode::Standalone,
                database: client.get_connection_info().redis_settings().db(),
                seeds: vec![client],
                url_prefix: String::new(),
                url_suffix: String::new(),
            });
        };
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (credentials, rest) = rest.split_at(rest.rfind('@').map_or(0, |index| index + 1));
        let (hosts, mut path) = rest.split_once('/').unwrap_or((rest, ""));
        let url_prefix = format!("{scheme}://{credentials}");
        let (mode, seeds): (_, Result<_>) = if mode == "sentinel" {
            let name;
            (name, path) = path.split_once('/').unwrap_or((path, ""));
            ensure!(
                !name.is_empty(),
                "`url` must have the form redis+sentinel://:PASSWORD@HOST:26379,HOST:26379/MASTER/0"
            );
            let find_parameter = |name| {
                query
                    .split('&')
                    .find_map(|parameter| parameter.strip_prefix(name))
                    .unwrap_or_default()
            };
            let (user, password) =
                (find_parameter(SENTINEL_USER), find_parameter(SENTINEL_PASSWORD));
            let seeds = hosts.split(',').map(|host| {
                let has_port = host.rsplit_once(':').is_some_and(|(_, port)| !port.ends_with(']'));
                let port = if has_port { String::new() } else { format!(":{SENTINEL_PORT}") };
                create_client(&format!("{scheme}://{user}:{password}@{host}{port}?{query}"))
            });
            (
                Mode::Sentinel { master_name: percent_decode_str(name).decode_utf8()?.into() },
                seeds.collect(),
            )
        } else {
            ensure!(matches!(path, "" | "0"), "Redis Cluster has only the database 0");
            (
                Mode::Cluster,
                hosts
                    .split(',')
                    .map(|host| create_client(&format!("{url_prefix}{host}?{query}")))
                    .collect(),
            )
        };
        let url_suffix = format!("/{path}?{query}");
        let database = create_client(&format!("{url_prefix}master{url_suffix}"))?
            .get_connection_info()
            .redis_settings()
            .db();
        Ok(Deployment { mode, seeds: seeds?, url_prefix, url_suffix, database })
    }

    /// Connects to the master of a [`Route`].
    pub async fn connect(&self, address: &str) -> Result<MultiplexedConnection> {
        if self.mode == Mode::Standalone {
            return open_connection(&self.seeds[0]).await;
        }
        let connect = async {
            let client =
                create_client(&format!("{}{address}{}", self.url_prefix, self.url_suffix))?;
            let mut connection = open_connection(&client).await?;
            // The server that has named this one may not know of a failover yet.
            count_replicas(&mut connection).await?;
            anyhow::Ok(connection)
        };
        connect.await.with_context(|| address.to_string())
    }

    /// Returns the routes in the order of their slots, from the first seed that responds. The next call
    /// starts at another seed, in case this one is outdated.
    pub async fn find_routes(&mut self) -> Result<Vec<Route>> {
        let mut result = Err(anyhow!("`url` has no host"));
        for _ in 0..self.seeds.len() {
            let seed = &self.seeds[0];
            result = self.query_routes(seed).await.with_context(|| format_address(seed));
            self.seeds.rotate_left(1);
            if result.is_ok() {
                break;
            }
        }
        result
    }

    async fn query_routes(&self, seed: &Client) -> Result<Vec<Route>> {
        let address = match &self.mode {
            Mode::Standalone => String::new(),
            Mode::Cluster => return query_cluster_routes(seed).await,
            Mode::Sentinel { master_name } => {
                let mut command = redis::cmd("SENTINEL");
                command.arg(("GET-MASTER-ADDR-BY-NAME", master_name));
                let master: Option<(String, u16)> = command
                    .query_async(&mut open_connection(seed).await?)
                    .await
                    .map_err(convert_error)?;
                let (host, port) =
                    master.context("the sentinel monitors no master of that name")?;
                join_address(&host, port)
            }
        };
        Ok(vec![Route { slots: 0..=SLOT_COUNT - 1, address }])
    }
}

async fn query_cluster_routes(seed: &Client) -> Result<Vec<Route>> {
    let mut connection = open_connection(seed).await?;
    let ranges: Vec<Vec<redis::Value>> = redis::cmd("CLUSTER")
        .arg("SLOTS")
        .query_async(&mut connection)
        .await
        .map_err(convert_error)?;
    let mut routes = Vec::new();
    for range in &ranges {
        let [first, last, redis::Value::Array(master), ..] = &range[..] else {
            bail!("CLUSTER SLOTS has a range without a master")
        };
        let [host, port, ..] = &master[..] else {
            bail!("CLUSTER SLOTS has a master without an address")
        };
        let host: Option<String> = redis::from_redis_value_ref(host)?;
        // A node that does not know its own address is at the host that was asked.
        let host = host.filter(|host| !host.is_empty()).unwrap_or_else(|| {
            match seed.get_connection_info().addr() {
                redis::ConnectionAddr::Tcp(host, _)
                | redis::ConnectionAddr::TcpTls { host, .. } => host.clone(),
                _ => String::new(),
            }
        });
        routes.push(Route {
            slots: redis::from_redis_value_ref(first)?..=redis::from_redis_value_ref(last)?,
            address: join_address(&host, redis::from_redis_value_ref(port)?),
        });
    }
    routes.sort_by_key(|route| *route.slots.start());
    Ok(routes)
}

/// Returns the number of a master's connected replicas. Fails if the server is not a master.
pub(super) async fn count_replicas(connection: &mut MultiplexedConnection) -> Result<usize> {
    let role: Vec<redis::Value> =
        redis::cmd("ROLE").query_async(connection).await.map_err(convert_error)?;
    match &role[..] {
        [redis::Value::BulkString(role), _, redis::Value::Array(replicas)] if role == b"master" => {
            Ok(replicas.len())
        }
        _ => bail!("the server is not a master"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sentinels_get_only_their_own_credentials() {
        let get_passwords = |url| {
            let deployment = Deployment::new(url).unwrap();
            let settings =
                deployment.seeds.iter().map(|seed| seed.get_connection_info().redis_settings());
            let passwords: Vec<_> =
                settings.map(|settings| settings.password().map(String::from)).collect();
            (deployment.to_string(), deployment.database, passwords)
        };
        assert_eq!(
            get_passwords("redis+sentinel://:secret@a,b:5/main/2"),
            ("the Redis master `main` of a:26379,b:5".into(), 2, vec![None, None])
        );
        let (.., passwords) =
            get_passwords("redis+sentinel://a/main?sentinelPassword=$(CARGO_PKG_NAME)");
        assert_eq!(passwords, [Some("gale-connectors".into())]);
        assert_eq!(
            get_passwords("redis+cluster://:secret@a"),
            ("Redis Cluster at a:6379".into(), 0, vec![Some("secret".into())])
        );
    }

    #[test]
    fn a_malformed_url_is_refused_without_its_password() {
        for url in [
            "redis+sentinel://:hunter2@a",
            "redis+cluster://:hunter2@a/1",
            "redis+cluster://:hunter2@a,b:x",
        ] {
            assert!(
                Deployment::new(url).is_err_and(|error| !format!("{error:#}").contains("hunter2"))
            );
        }
    }
}
