//! A partition's queue of fetched messages. The `rdkafka` crate polls one message at a time, and reads the
//! clock several times for each; librdkafka's batch call does that once.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_void};

use anyhow::{Context as _, Result, ensure};
use gale_tuple::{Value, Writer};
use rdkafka::bindings as native;
use rdkafka::consumer::Consumer as _;
use rdkafka::consumer::base_consumer::PartitionQueue;
use rdkafka::error::RDKafkaErrorCode;

use super::ErrorTracker;
use super::consumer::Client;
use super::native::Owned;
use super::position::PartitionId;

const BATCH_LENGTH: usize = 128;

/// The fields are dropped in order, so the client outlives the messages and the handle.
pub(super) struct MessageQueue {
    /// The rest of the last batch, in reverse order.
    buffered: Vec<Message>,
    handle: Owned<native::rd_kafka_queue_t>,
    /// The same queue. This owns its callback, and a reference to the client.
    queue: PartitionQueue<ErrorTracker>,
}

/// A record, or an event of the partition such as its end.
pub(super) struct Message(Owned<native::rd_kafka_message_t>);

// SAFETY: librdkafka's queues and messages may be used and destroyed on any thread.
unsafe impl Send for MessageQueue {}

impl MessageQueue {
    /// Detaches the queue of the partition `id` from the main queue of `client`.
    pub fn split_from(client: &Client, (topic, number): &PartitionId) -> Result<Self> {
        let describe_error =
            || format!("cannot create a queue for partition {number} of `{topic}`");
        let queue = client.split_partition_queue(topic, *number).with_context(describe_error)?;
        let name = CString::new(topic.as_str())?;
        // SAFETY: the client and `name` outlive the call, which returns a new reference or null.
        let handle = unsafe {
            native::rd_kafka_queue_get_partition(
                client.client().native_ptr(),
                name.as_ptr(),
                *number,
            )
        };
        ensure!(!handle.is_null(), describe_error());
        Ok(MessageQueue {
            buffered: Vec::new(),
            handle: Owned(handle, native::rd_kafka_queue_destroy),
            queue,
        })
    }

    pub fn set_nonempty_callback(&mut self, callback: impl Fn() + Send + Sync + 'static) {
        self.queue.set_nonempty_callback(callback);
    }

    /// Returns whether the client's position may be past messages that have not been returned.
    pub fn has_buffered_messages(&self) -> bool {
        !self.buffered.is_empty()
    }

    /// Returns the next message if one has been fetched. The caller must drop it before the queue.
    #[inline]
    pub fn poll_message(&mut self) -> Option<Message> {
        if self.buffered.is_empty() {
            let mut batch = [std::ptr::null_mut(); BATCH_LENGTH];
            // SAFETY: `batch` has the stated length, and the caller owns each message that is stored in it.
            let count = unsafe {
                native::rd_kafka_consume_batch_queue(
                    self.handle.0,
                    0,
                    batch.as_mut_ptr(),
                    BATCH_LENGTH,
                )
            };
            let messages = batch[..count.max(0) as usize].iter().rev();
            self.buffered.extend(
                messages.map(|&message| Message(Owned(message, native::rd_kafka_message_destroy))),
            );
        }
        self.buffered.pop()
    }

    /// Makes `message`, which was the last one polled, the next one again.
    pub fn push_back(&mut self, message: Message) {
        self.buffered.push(message);
    }
}

impl Message {
    #[inline]
    fn as_native(&self) -> &native::rd_kafka_message_t {
        // SAFETY: `self` owns the message, which is not null.
        unsafe { &*self.0.0 }
    }

    #[inline]
    fn view_bytes(&self, start: *mut c_void, length: usize) -> Option<&[u8]> {
        // SAFETY: the callers pass a buffer of the message, which lives as long as that.
        (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start.cast(), length) })
    }

    /// Returns the code of an event, or `None` for a record.
    #[inline]
    pub fn get_error(&self) -> Option<RDKafkaErrorCode> {
        let error = self.as_native().err;
        (error != native::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR).then(|| error.into())
    }

    #[inline]
    pub fn offset(&self) -> i64 {
        self.as_native().offset
    }

    #[inline]
    pub fn payload(&self) -> Option<&[u8]> {
        self.view_bytes(self.as_native().payload, self.as_native().len)
    }

    pub fn key(&self) -> Option<&[u8]> {
        self.view_bytes(self.as_native().key, self.as_native().key_len)
    }

    #[inline]
    pub fn get_leader_epoch(&self) -> Option<i32> {
        // SAFETY: the message is valid.
        Some(unsafe { native::rd_kafka_message_leader_epoch(self.0.0) }).filter(|&epoch| epoch >= 0)
    }

    /// Writes the headers as a map. A name that is repeated has its last value.
    pub fn write_headers(&self, row: &mut Writer<'_>) {
        const NO_ERROR: native::rd_kafka_resp_err_t =
            native::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR;
        let mut entries = BTreeMap::new();
        let mut headers = std::ptr::null_mut();
        let mut name = std::ptr::null();
        let mut value = std::ptr::null();
        let mut length = 0;
        // SAFETY: the message owns its headers, and a successful call sets each pointer to a part of them.
        unsafe {
            let has_headers = native::rd_kafka_message_headers(self.0.0, &mut headers) == NO_ERROR;
            for index in 0.. {
                if !has_headers
                    || native::rd_kafka_header_get_all(
                        headers,
                        index,
                        &mut name,
                        &mut value,
                        &mut length,
                    ) != NO_ERROR
                {
                    break;
                }
                entries.insert(
                    CStr::from_ptr(name).to_string_lossy(),
                    self.view_bytes(value.cast_mut(), length),
                );
            }
        }
        row.map(|map| {
            for (name, value) in entries {
                map.value(name.as_ref());
                map.value(value.map_or(Value::Null, Value::text_or_bytes));
            }
        });
    }

    pub fn get_timestamp_millis(&self) -> Option<i64> {
        // SAFETY: the message is valid, and the pointer for the timestamp's type may be null.
        let millis = unsafe { native::rd_kafka_message_timestamp(self.0.0, std::ptr::null_mut()) };
        (millis != -1).then_some(millis)
    }
}
