//! Kafka, through librdkafka.

mod config;
mod consumer;
mod delivery;
mod diagnosis;
mod immediate;
mod native;
mod oauth;
mod partitions;
mod position;
mod producer;
mod queue;
mod run;
mod sink;
mod spout;
mod transaction;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use gale_spi::{Instance, TaskContext, async_trait};
use gale_topology::protocol::assignment::TopologyIdentity;
use gale_topology::spec::{Decode, KafkaSpout};
use gale_tuple::{Tuple, Value};
use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::client::{Client, OAuthToken};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
pub(crate) use sink::SinkConnector;

use self::config::ClientSettings;
use self::consumer::verify_offsets;
use self::oauth::TokenSource;
use self::spout::TopicSpout;
use crate::connector::{Connector, box_spout};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) struct SpoutConnector<'a> {
    pub settings: &'a KafkaSpout,
    pub decode: &'a Decode,
}

#[async_trait]
impl Connector for SpoutConnector<'_> {
    fn create_task(&self, context: TaskContext<'_>) -> Result<Instance> {
        TopicSpout::new(context, self.settings, self.decode).map(box_spout)
    }

    fn validate_settings(&self) -> Result<()> {
        ClientSettings::new(&self.settings.brokers, &[], &self.settings.properties)?;
        gale_formats::Decoder::new(self.decode).map(drop)
    }

    async fn verify_positions(
        &self,
        _: &TopologyIdentity,
        _: &str,
        items: &[Tuple<'_>],
    ) -> Result<()> {
        verify_offsets(self.settings, items).await
    }

    fn describe_positions(_: &[&str], items: &[Tuple<'_>]) -> Vec<String> {
        let describe = |item: &Tuple<'_>| {
            let topic = item.get(0).as_str().unwrap_or_default();
            format!("{topic}/{}: offset {}", item.get(1), item.get(2))
        };
        items.iter().filter(|item| item.get(1) != Value::Null).map(describe).collect()
    }
}

/// Keeps a client's latest error, since a failed request reports only a timeout. As the client's
/// context, it also supplies its OAuth tokens.
#[derive(Clone, Default)]
struct ErrorTracker {
    cause: Arc<Mutex<Option<String>>>,
    token_source: Option<Arc<TokenSource>>,
}

impl ErrorTracker {
    fn explain_error(&self, error: anyhow::Error) -> anyhow::Error {
        let cause = self.cause.lock().clone();
        anyhow!("Kafka: {}", cause.unwrap_or_else(|| format!("{error:#}")))
    }

    fn set_cause(&self, cause: Option<String>) {
        *self.cause.lock() = cause;
    }
}

impl ClientContext for ErrorTracker {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn generate_oauth_token(
        &self,
        _: Option<&str>,
    ) -> Result<OAuthToken, Box<dyn std::error::Error>> {
        let source = self.token_source.as_ref();
        let source =
            source.ok_or("the property `sasl.oauthbearer.token.endpoint.url` is missing")?;
        source.fetch_token().map_err(|error| format!("{error:#}").into())
    }

    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        match facility {
            // Records may have been deleted before they were read.
            "OFFSET" => tracing::warn!("Kafka: {message}"),
            // An asynchronous commit has no other report: it never reaches `commit_callback`.
            "COMMITFAIL" => tracing::warn!("Kafka: the group's lag is outdated: {message}"),
            _ => tracing::debug!("Kafka: {message}"),
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let code = error.rdkafka_error_code();
        if !matches!(code, Some(RDKafkaErrorCode::AllBrokersDown | RDKafkaErrorCode::PartitionEOF))
        {
            // The suffix has a duration that differs for each attempt, and would change the status each time.
            self.set_cause(reason.split(" (after ").next().map(String::from));
        }
    }
}

/// Returns the broker id of the leader of each partition of `topic`, or -1 if it has none. It blocks.
fn fetch_leaders(
    client: &Client<impl ClientContext>,
    error_tracker: &ErrorTracker,
    topic: &str,
) -> Result<BTreeMap<i32, i32>> {
    let metadata = client.fetch_metadata(Some(topic), REQUEST_TIMEOUT)?;
    error_tracker.set_cause(None);
    let Some(topic_metadata) = metadata.topics().first() else {
        bail!("there is no topic `{topic}`")
    };
    if let Some(error) = topic_metadata.error() {
        bail!("the topic `{topic}`: {}", RDKafkaErrorCode::from(error));
    }
    Ok(topic_metadata
        .partitions()
        .iter()
        .map(|partition| (partition.id(), partition.leader()))
        .collect())
}

/// Drops a client on a thread of its own, since closing it waits for the brokers.
struct BackgroundDrop<T: Send + 'static>(Option<T>);

impl<T: Send> std::ops::Deref for BackgroundDrop<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("the client is present until it is dropped")
    }
}

impl<T: Send> Drop for BackgroundDrop<T> {
    fn drop(&mut self) {
        let client = self.0.take();
        let _ = std::thread::Builder::new().spawn(move || drop(client));
    }
}
