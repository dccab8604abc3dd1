//! A producer for the staged rows of one topic. The `rdkafka` crate looks the topic up for each message and
//! reports each delivery, so this calls librdkafka itself and receives only the failures.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::error::Error;
use std::ffi::CString;
use std::sync::Arc;

use anyhow::{Result, ensure};
use gale_spi::RejectedRow;
use gale_topology::spec::KafkaSink;
use gale_tuple::Tuple;
use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::bindings as native;
use rdkafka::client::OAuthToken;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{DeliveryResult, Producer as _, ProducerContext, ThreadedProducer};

use super::config::ClientSettings;
use super::native::Owned;
use super::{BackgroundDrop, ErrorTracker, fetch_leaders};

const DEFAULTS: [(&str, &str); 6] = [
    // It keeps the order through retries, and waits for all replicas.
    ("enable.idempotence", "true"),
    ("partitioner", "murmur2_random"),
    // Each batch of rows ends with a flush, which does not linger.
    ("linger.ms", "20"),
    // Only the broker knows the topic's limit. This is just under its default limit for a request, above
    // which it would close the connection. `batch.size` still bounds a batch of small messages.
    ("message.max.bytes", "100000000"),
    // After this the outage shows in status, and Gale retries.
    ("message.timeout.ms", "8000"),
    ("delivery.report.only.error", "true"),
];

pub(super) fn build_producer_config(settings: &KafkaSink) -> Result<ClientSettings> {
    ClientSettings::new(&settings.brokers, &DEFAULTS, &settings.properties)
}

/// The error of each row that has failed, by its index.
pub(super) type Failures = BTreeMap<usize, RDKafkaErrorCode>;

pub(super) struct FailureCollector {
    error_tracker: ErrorTracker,
    failures: Mutex<Failures>,
}

impl ClientContext for FailureCollector {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.error_tracker.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.error_tracker.error(error, reason);
    }

    fn generate_oauth_token(&self, config: Option<&str>) -> Result<OAuthToken, Box<dyn Error>> {
        self.error_tracker.generate_oauth_token(config)
    }
}

impl ProducerContext for FailureCollector {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, index: usize) {
        if let Err((error, _)) = result {
            self.failures
                .lock()
                .insert(index, error.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Fail));
        }
    }
}

/// The fields are dropped in order, so the client outlives the topic's handle.
pub(super) struct TopicProducer {
    handle: Owned<native::rd_kafka_topic_t>,
    pub client: ThreadedProducer<FailureCollector>,
    pub topic: String,
}

// SAFETY: librdkafka's topic handles may be used and destroyed on any thread.
unsafe impl Send for TopicProducer {}
// SAFETY: librdkafka locks a topic itself.
unsafe impl Sync for TopicProducer {}

pub(super) type SharedProducer = Arc<BackgroundDrop<TopicProducer>>;

impl TopicProducer {
    /// Creates a producer, and checks that `topic` exists. It blocks.
    pub fn connect(settings: &ClientSettings, topic: &str) -> Result<SharedProducer> {
        let error_tracker = settings.create_error_tracker();
        let collector =
            FailureCollector { error_tracker: error_tracker.clone(), failures: Mutex::default() };
        let client: ThreadedProducer<_> = settings.create_client(collector)?;
        let name = CString::new(topic)?;
        // SAFETY: the client and `name` outlive the call, which returns a new reference or null.
        let handle = unsafe {
            native::rd_kafka_topic_new(
                client.client().native_ptr(),
                name.as_ptr(),
                std::ptr::null_mut(),
            )
        };
        ensure!(!handle.is_null(), "`{topic}` is not a valid topic name");
        let handle = Owned(handle, native::rd_kafka_topic_destroy);
        let producer =
            Arc::new(BackgroundDrop(Some(TopicProducer { handle, client, topic: topic.into() })));
        fetch_leaders(producer.client.client(), &error_tracker, topic)
            .map_err(|error| producer.explain_error(error))?;
        Ok(producer)
    }

    pub fn explain_error(&self, error: anyhow::Error) -> anyhow::Error {
        self.client.context().error_tracker.explain_error(error)
    }

    /// Describes a failure that the content of its message has not caused.
    pub fn describe_outage(&self, code: RDKafkaErrorCode) -> anyhow::Error {
        self.explain_error(anyhow::anyhow!("the topic `{}`: {code}", self.topic))
    }

    /// Sends each row, and blocks until all are delivered or have failed.
    pub fn send_rows<'r>(&self, rows: impl Iterator<Item = (usize, Tuple<'r>)>) -> Failures {
        let mut failures = Failures::new();
        for (index, row) in rows {
            let error = self.enqueue_row(index, row);
            if error != native::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR {
                failures.insert(index, error.into());
            }
        }
        // `message.timeout.ms` bounds the wait. A failed message counts until its report is handled.
        // SAFETY: the client is valid.
        while unsafe { native::rd_kafka_flush(self.client.client().native_ptr(), 1000) }
            != native::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR
        {}
        failures.append(&mut self.client.context().failures.lock());
        failures
    }

    #[inline]
    fn enqueue_row(&self, index: usize, row: Tuple<'_>) -> native::rd_kafka_resp_err_t {
        use native::rd_kafka_vtype_t::*;
        let mut values = row.values();
        let mut read_bytes = || {
            let bytes = values.next()?.as_bytes();
            Some(bytes.map_or((std::ptr::null(), 0), |bytes| (bytes.as_ptr(), bytes.len())))
        };
        let (key, key_length) = read_bytes().unwrap_or((std::ptr::null(), 0));
        let (value, value_length) = read_bytes().unwrap_or((std::ptr::null(), 0));
        let mut headers = Owned(std::ptr::null_mut(), native::rd_kafka_headers_destroy);
        // SAFETY: each pointer is null or has its length, and librdkafka copies the bytes. Each tag is followed
        // by arguments of its types. librdkafka takes the headers only if it accepts the message.
        unsafe {
            while let Some(((name, name_length), (header, header_length))) =
                read_bytes().zip(read_bytes())
            {
                if headers.0.is_null() {
                    headers.0 = native::rd_kafka_headers_new(4);
                }
                native::rd_kafka_header_add(
                    headers.0,
                    name.cast(),
                    name_length as isize,
                    header.cast(),
                    header_length as isize,
                );
            }
            let error = native::rd_kafka_producev(
                self.client.client().native_ptr(),
                RD_KAFKA_VTYPE_RKT,
                self.handle.0,
                RD_KAFKA_VTYPE_MSGFLAGS,
                native::RD_KAFKA_MSG_F_COPY | native::RD_KAFKA_MSG_F_BLOCK,
                RD_KAFKA_VTYPE_KEY,
                key,
                key_length,
                RD_KAFKA_VTYPE_VALUE,
                value,
                value_length,
                RD_KAFKA_VTYPE_OPAQUE,
                index,
                RD_KAFKA_VTYPE_HEADERS,
                headers.0,
                RD_KAFKA_VTYPE_END,
            );
            if error == native::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR {
                std::mem::forget(headers);
            }
            error
        }
    }
}

/// Returns whether the content of a message has caused `code`, so that a retry cannot succeed.
pub(super) fn is_message_error(code: RDKafkaErrorCode) -> bool {
    use RDKafkaErrorCode::*;
    matches!(
        code,
        MessageSizeTooLarge | MessageBatchTooLarge | InvalidRecord | InvalidDifferentRecord
    )
}

pub(super) fn reject_row(row: Tuple<'_>, code: RDKafkaErrorCode) -> RejectedRow {
    RejectedRow {
        reason: format!("Kafka rejected the message: {}", KafkaError::MessageProduction(code)),
        display_text: String::from_utf8_lossy(row.get(1).as_bytes().unwrap_or_default()).into(),
        row: Some(row.encoded().into()),
    }
}
