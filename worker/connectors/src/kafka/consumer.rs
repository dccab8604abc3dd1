//! Creates the spout's consumer, and verifies stored offsets with one outside a run.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use gale_topology::spec::{KafkaSpout, OnDataLoss};
use gale_tuple::Tuple;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use regex::Regex;

use super::config::ClientSettings;
use super::native::fetch_topic_id;
use super::partitions::fetch_bounds;
use super::position::SpoutState;
use super::{BackgroundDrop, ErrorTracker, REQUEST_TIMEOUT, fetch_leaders};
use crate::expand_setting;

const DEFAULTS: [(&str, &str); 8] = [
    ("enable.auto.commit", "false"),
    ("enable.partition.eof", "true"),
    ("check.crcs", "true"),
    // These limits apply to each partition.
    ("queued.max.messages.kbytes", "2048"),
    ("queued.min.messages", "10000"),
    ("fetch.max.bytes", "8388608"),
    ("fetch.queue.backoff.ms", "5"),
    // While a broker holds a fetch of idle partitions, its busy ones are not fetched again.
    ("fetch.wait.max.ms", "50"),
];

pub(super) type Client = Arc<BackgroundDrop<Arc<BaseConsumer<ErrorTracker>>>>;

impl ConsumerContext for ErrorTracker {}

pub(super) fn create_client(
    settings: &KafkaSpout,
    group: &str,
    on_data_loss: OnDataLoss,
) -> Result<Client> {
    // With `earliest`, librdkafka resumes at the oldest record after retention, and where the logs
    // diverge after a truncation.
    let reset = if on_data_loss == OnDataLoss::Fail { "error" } else { "earliest" };
    let mut settings = ClientSettings::new(&settings.brokers, &DEFAULTS, &settings.properties)?;
    settings.config.set("group.id", group).set("auto.offset.reset", reset);
    let consumer: BaseConsumer<_> = settings.create_client(settings.create_error_tracker())?;
    Ok(Arc::new(BackgroundDrop(Some(Arc::new(consumer)))))
}

/// Handles the errors, logs and requests for a token in the client's main queue. It blocks.
pub(super) fn serve_events(client: &BaseConsumer<ErrorTracker>) {
    for _ in 0..100 {
        client.poll(Duration::ZERO);
    }
}

/// The topics that a spout reads.
pub(super) enum Subscription {
    Topics(BTreeSet<String>),
    Pattern(Regex),
}

impl Subscription {
    pub fn new(settings: &KafkaSpout) -> Result<Self> {
        Ok(match settings.compile_topic_pattern()? {
            Some(pattern) => Subscription::Pattern(pattern),
            None => Subscription::Topics(
                settings.topics.iter().map(|topic| expand_setting(topic)).collect::<Result<_>>()?,
            ),
        })
    }

    /// Returns whether `topic` matches `topicPattern`.
    pub fn matches_pattern(&self, topic: &str) -> bool {
        matches!(self, Subscription::Pattern(pattern) if pattern.is_match(topic))
    }

    /// Returns the current topics. It blocks.
    pub fn list_topics(&self, client: &BaseConsumer<ErrorTracker>) -> Result<BTreeSet<String>> {
        const INTERNAL_TOPICS: [&str; 3] =
            ["__consumer_offsets", "__share_group_state", "__transaction_state"];
        let pattern = match self {
            Subscription::Topics(topics) => return Ok(topics.clone()),
            Subscription::Pattern(pattern) => pattern,
        };
        let metadata = client.fetch_metadata(None, REQUEST_TIMEOUT)?;
        client.context().set_cause(None);
        let names = metadata.topics().iter().map(|topic| topic.name());
        Ok(names
            .filter(|name| pattern.is_match(name) && !INTERNAL_TOPICS.contains(name))
            .map(String::from)
            .collect())
    }
}

/// Fails with [`gale_spi::DataLoss`] if a partition's log does not continue from its position in `items`.
pub(super) async fn verify_offsets(settings: &KafkaSpout, items: &[Tuple<'_>]) -> Result<()> {
    // This client neither joins the group nor commits to it.
    let client = create_client(settings, "gale", OnDataLoss::Fail)?;
    let subscription = Subscription::new(settings)?;
    let mut state = SpoutState::restore(items.iter().copied());
    tokio::task::spawn_blocking(move || {
        serve_events(&client);
        let topics = subscription.list_topics(&client)?;
        for (id, position) in &state.positions {
            if subscription.matches_pattern(&id.0) && !topics.contains(&id.0) {
                state.find_deletion_loss(id, position.next).map_or(Ok(()), Err)?;
            }
        }
        for topic in topics {
            let leaders = fetch_leaders(client.client(), client.context(), &topic)?;
            let topic_id = fetch_topic_id(client.client(), &topic)?;
            let ids = leaders
                .into_iter()
                .filter(|(_, leader)| *leader >= 0)
                .map(|(number, _)| (topic.clone(), number));
            for (id, bounds) in fetch_bounds(&client, &Vec::from_iter(ids))? {
                let loss = state
                    .positions
                    .get_mut(&id)
                    .and_then(|position| position.verify(&id, topic_id.as_deref(), bounds));
                loss.map_or(Ok(()), Err)?;
            }
        }
        Ok(())
    })
    .await?
}
