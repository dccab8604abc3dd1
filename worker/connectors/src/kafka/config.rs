//! The configuration of a client.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::error::KafkaError;
use rdkafka::{ClientConfig, ClientContext};

use super::ErrorTracker;
use super::oauth::TokenSource;

/// Aliases of properties that have a default here. Properties reach librdkafka in no fixed order.
const ALIASES: [(&str, &str); 5] = [
    ("queue.buffering.max.ms", "linger.ms"),
    ("delivery.timeout.ms", "message.timeout.ms"),
    ("topic.delivery.timeout.ms", "message.timeout.ms"),
    ("topic.message.timeout.ms", "message.timeout.ms"),
    ("topic.partitioner", "partitioner"),
];

#[derive(Clone)]
pub(super) struct ClientSettings {
    pub config: ClientConfig,
    token_source: Option<Arc<TokenSource>>,
}

impl ClientSettings {
    /// Expands the variables in `brokers` and `properties`, and validates the result.
    pub fn new(
        brokers: &str,
        defaults: &[(&str, &str)],
        properties: &BTreeMap<String, String>,
    ) -> Result<Self> {
        let expand =
            |(name, value): (&String, &String)| Ok((name.clone(), crate::expand_setting(value)?));
        let mut properties = properties.iter().map(expand).collect::<Result<_>>()?;
        let token_source = TokenSource::take_from(&mut properties)?.map(Arc::new);
        Ok(ClientSettings { config: build_config(brokers, defaults, &properties)?, token_source })
    }

    /// Lowers the integer property `name` to `limit`, whichever alias has set it.
    pub fn limit_property(&mut self, name: &str, limit: u64) -> Result<()> {
        if self.config.create_native_config()?.get(name)?.parse::<u64>()? > limit {
            for (alias, _) in ALIASES.iter().filter(|(_, target)| *target == name) {
                self.config.remove(alias);
            }
            self.config.set(name, limit.to_string());
        }
        Ok(())
    }

    pub fn create_error_tracker(&self) -> ErrorTracker {
        ErrorTracker { token_source: self.token_source.clone(), ..ErrorTracker::default() }
    }

    pub fn create_client<C: ClientContext, T: FromClientConfigAndContext<C>>(
        &self,
        context: C,
    ) -> Result<T> {
        self.config.create_with_context(context).map_err(redact_error)
    }
}

/// Builds and validates a client's configuration, in which `properties` override `defaults`.
fn build_config(
    brokers: &str,
    defaults: &[(&str, &str)],
    properties: &BTreeMap<String, String>,
) -> Result<ClientConfig> {
    const SHARED_DEFAULTS: [(&str, &str); 6] = [
        ("client.id", "gale"),
        ("allow.auto.create.topics", "false"),
        ("reconnect.backoff.max.ms", "1000"),
        ("socket.keepalive.enable", "true"),
        ("log.connection.close", "false"),
        ("enable.metrics.push", "false"),
    ];
    // This omits the exit handler of OpenSSL, which would free state that the threads of librdkafka still use.
    openssl_sys::init();
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", crate::expand_setting(brokers)?)
        .set_log_level(RDKafkaLogLevel::Warning);
    // OpenSSL is linked in, so its default path for CA certificates is that of the build machine.
    if !properties.keys().any(|name| name.starts_with("ssl.ca.")) {
        config.set("ssl.ca.location", std::env::var("SSL_CERT_FILE").unwrap_or("probe".into()));
    }
    for (name, value) in SHARED_DEFAULTS.iter().chain(defaults) {
        config.set(*name, *value);
    }
    for (alias, name) in ALIASES {
        if properties.contains_key(alias) {
            config.remove(name);
        }
    }
    for (name, value) in properties {
        config.set(name, value);
    }
    config.create_native_config().map_err(redact_error)?;
    check_tls_is_enabled(config.get("security.protocol"), properties)?;
    Ok(config)
}

/// Fails if librdkafka would ignore the TLS settings in `properties` because of `protocol`, and send records
/// or a password in clear. A stated `plaintext` sends no password, and is taken as meant.
fn check_tls_is_enabled(
    protocol: Option<&str>,
    properties: &BTreeMap<String, String>,
) -> Result<()> {
    if protocol.is_none_or(|protocol| protocol.eq_ignore_ascii_case("sasl_plaintext"))
        && let Some(name) = properties.keys().find(|name| name.starts_with("ssl."))
    {
        bail!(
            "the property `{name}` has no effect unless `security.protocol` is `ssl` or `sasl_ssl`"
        );
    }
    Ok(())
}

/// Converts `error` without the value of an invalid property, which may be a password.
fn redact_error(error: KafkaError) -> anyhow::Error {
    match error {
        KafkaError::ClientConfig(_, cause, name, _) => anyhow!("the property `{name}`: {cause}"),
        other => anyhow!("{other}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tls_property_is_rejected_if_the_protocol_would_silently_ignore_it() {
        for (protocol, is_valid) in
            [(None, false), (Some("SASL_PLAINTEXT"), false), (Some("sasl_ssl"), true)]
        {
            let mut properties =
                BTreeMap::from([("ssl.ca.location".to_string(), "ca.pem".to_string())]);
            properties
                .extend(protocol.map(|protocol| ("security.protocol".into(), protocol.into())));
            assert_eq!(build_config("", &[], &properties).is_ok(), is_valid, "{protocol:?}");
        }
    }

    #[test]
    fn property_overrides_the_default_of_its_alias() {
        let properties = BTreeMap::from([("delivery.timeout.ms".to_string(), "60000".to_string())]);
        for _ in 0..20 {
            let config = build_config("", &[("message.timeout.ms", "8000")], &properties).unwrap();
            let native = config.create_native_config().unwrap();
            assert_eq!(native.get("message.timeout.ms").unwrap(), "60000");
        }
    }

    #[test]
    fn transactional_producer_accepts_any_valid_timeout() {
        for (name, value, expected) in [
            ("socket.timeout.ms", "120000", "60000"),
            ("socket.timeout.ms", "5000", "5000"),
            ("message.timeout.ms", "1000000", "900000"),
            ("delivery.timeout.ms", "1000000", "900000"),
            ("transaction.timeout.ms", "5000", "5000"),
        ] {
            let properties = BTreeMap::from([(name.to_string(), value.to_string())]);
            let defaults = [("enable.idempotence", "true"), ("message.timeout.ms", "8000")];
            let mut settings = ClientSettings::new("", &defaults, &properties).unwrap();
            crate::kafka::transaction::enable_transactions(&mut settings).unwrap();
            let config = settings.config.set("transactional.id", "test");
            assert_eq!(config.create_native_config().unwrap().get(name).unwrap(), expected);
            assert_eq!(config.create::<rdkafka::producer::BaseProducer>().err(), None, "{name}");
        }
    }
}
