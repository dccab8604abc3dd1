//! Converts one change event to upserts and deletes.

use anyhow::{Result, bail};
use gale_spi::{BadTuple, Output};
use gale_topology::Graph;
use gale_topology::graph::{Component, DELETED_FIELD, DeleteCodec, ERROR_FIELDS};
use gale_topology::spec::{ChangelogFormat, DEBEZIUM_FIELDS, OnTruncate};
use gale_tuple::json::ObjectReader;
use gale_tuple::{BatchBuilder, Tuple, Value, Writer};

use super::columns::{Column, find_field_schema};

pub(super) struct EventConverter {
    format: ChangelogFormat,
    ignores_truncates: bool,
    /// The names of the decoded fields of an event.
    event_fields: Vec<String>,
    metadata_count: usize,
    /// The first fields of the stream. The metadata follows them.
    columns: Vec<Column>,
    codec: DeleteCodec,
    /// The slot of `eventTime.field`, which a delete keeps so that it takes effect at its own time.
    time_slot: Option<usize>,
    /// The key of the previous event, if that was a Debezium delete. Its tombstone is redundant.
    deleted_key: Option<Vec<u8>>,
    /// It reads a message's key, which is wrapped in an object because it may be any JSON value.
    key_reader: ObjectReader,
}

enum EventError {
    Invalid(BadTuple),
    Truncate,
}

impl<E: Into<BadTuple>> From<E> for EventError {
    fn from(error: E) -> Self {
        EventError::Invalid(error.into())
    }
}

impl EventConverter {
    /// Returns `None` unless `spout` has `decode.changelog`.
    pub fn new(graph: &Graph, spout: &Component) -> Option<Self> {
        let declared = graph.get_declared_decode(spout)?;
        let settings = declared.changelog.as_ref()?;
        let names = declared.get_output_fields();
        Some(EventConverter {
            format: settings.format,
            ignores_truncates: settings.on_truncate == Some(OnTruncate::Ignore),
            event_fields: spout.kind.decode()?.get_output_fields(),
            metadata_count: spout.streams[0].fields.len() - names.len(),
            columns: names.into_iter().map(|name| Column::new(declared, name)).collect(),
            codec: DeleteCodec::new(&spout.streams[0])?,
            time_slot: (spout.event_time.as_ref())
                .and_then(|settings| Some(settings.find_field(&spout.streams[0].fields)?.0)),
            deleted_key: None,
            key_reader: ObjectReader::new(&["key".into()], &[]),
        })
    }

    /// Replaces the events in `out` by their changes.
    pub fn convert_output(&mut self, out: &mut Output) -> Result<()> {
        if self.format == ChangelogFormat::Debezium {
            remove_null_record_errors(out);
        }
        for event in out.rows().take().iter() {
            match self.convert_event(event, out.rows()) {
                Ok(()) => {}
                Err(EventError::Invalid(BadTuple(reason))) => {
                    out.reject_tuple(&reason, &self.event_fields, event)
                }
                Err(EventError::Truncate) => bail!(
                    "the source table was truncated, and that event does not name the deleted rows; reset the state and read a new snapshot, or set `decode.changelog.onTruncate: ignore` to keep the rows"
                ),
            }
        }
        Ok(())
    }

    fn convert_event(
        &mut self,
        event: Tuple<'_>,
        rows: &mut BatchBuilder,
    ) -> Result<(), EventError> {
        let field_count = self.event_fields.len();
        let (metadata, message_key, timestamp) =
            Tuple::new(&event.encoded()[event.fields(0..field_count).len()..])
                .around(self.metadata_count);
        let (metadata, deleted_key) = (Tuple::new(metadata), self.deleted_key.take());
        let timestamp = Tuple::new(timestamp).get(0);
        match self.format {
            // Compaction can remove Debezium's delete before its tombstone. A key in another format
            // than JSON is no error, since that delete usually precedes it.
            ChangelogFormat::Debezium if !message_key.is_empty() => {
                let keys = self.parse_message_key(message_key, metadata).unwrap_or_default();
                for key in keys.iter().filter(|key| Some(*key) != deleted_key.as_ref()) {
                    self.push_delete(rows, key, metadata, timestamp);
                }
            }
            ChangelogFormat::Upsert if !message_key.is_empty() => {
                for key in self.parse_message_key(message_key, metadata)? {
                    self.push_delete(rows, &key, metadata, timestamp);
                }
            }
            ChangelogFormat::Debezium => self.convert_debezium(event, metadata, rows)?,
            ChangelogFormat::Upsert => self.convert_upsert(event, metadata, rows)?,
        }
        Ok(())
    }

    fn convert_upsert(
        &self,
        event: Tuple<'_>,
        metadata: Tuple<'_>,
        rows: &mut BatchBuilder,
    ) -> Result<(), BadTuple> {
        let has_flag = self.event_fields.len() > self.columns.len();
        match if has_flag { event.get(self.columns.len()) } else { Value::Null } {
            Value::Bool(true) => {
                let key = self.encode_key(metadata, |slot, column, key| {
                    column.write_value(event.get(slot), key)
                })?;
                let time = self.time_slot.map_or(Value::Null, |slot| event.get(slot));
                self.push_delete(rows, &key, metadata, time);
                Ok(())
            }
            Value::Bool(false) | Value::Null => rows.try_row(|row| {
                let mut values = self.columns.iter().zip(event.values());
                values.try_for_each(|(column, value)| column.write_value(value, row))?;
                row.encoded(metadata.encoded());
                Ok(())
            }),
            other => Err(format!("`{DELETED_FIELD}` is {}, not a bool", other.describe()).into()),
        }
    }

    fn convert_debezium(
        &mut self,
        event: Tuple<'_>,
        metadata: Tuple<'_>,
        rows: &mut BatchBuilder,
    ) -> Result<(), EventError> {
        let mut values = event.values();
        let [operation, before, after, commit_millis, payload, schema] =
            DEBEZIUM_FIELDS.map(|_| values.next().unwrap_or(Value::Null));
        let [operation, before, after, commit_millis] = match payload {
            Value::Map(_) if operation.is_null() => std::array::from_fn(|index| {
                payload.find_nested(DEBEZIUM_FIELDS[index]).unwrap_or(Value::Null)
            }),
            _ => [operation, before, after, commit_millis],
        };
        // A time in `before` is that of the row's last update, so a delete has the time of its commit.
        let commit_micros = commit_millis.as_int().and_then(|millis| millis.checked_mul(1000));
        let commit_time = commit_micros.map_or(Value::Null, Value::Time);
        // Both images have the same schema.
        let schema = find_field_schema(schema, "after");
        let encode_image_key = |image: Value<'_>| {
            self.encode_key(metadata, |_, column, key| column.write_from_image(image, schema, key))
        };
        // Under PostgreSQL's default replica identity, `before` has only the primary key, or is null.
        let find_old_key = || {
            let key = encode_image_key(before).ok()?;
            Tuple::new(&key).values().all(|value| !value.is_null()).then_some(key)
        };
        match operation.as_str() {
            Some(operation @ ("c" | "r" | "u")) => {
                if !matches!(after, Value::Map(_)) {
                    return Err(format!("`after` is {}, not an object", after.describe()).into());
                }
                if operation == "u"
                    && !before.is_null()
                    && let Some(old_key) = find_old_key()
                    && !are_keys_equal(&old_key, &encode_image_key(after)?)
                {
                    self.push_delete(rows, &old_key, metadata, commit_time);
                }
                rows.try_row(|row| {
                    (self.columns.iter())
                        .try_for_each(|column| column.write_from_image(after, schema, row))?;
                    row.encoded(metadata.encoded());
                    Ok::<_, BadTuple>(())
                })?;
            }
            Some("d") => {
                let key = find_old_key().ok_or(
                    "`before` of the delete lacks a valid value for `decode.changelog.key`; use the table's primary key, or set its REPLICA IDENTITY to FULL",
                )?;
                self.push_delete(rows, &key, metadata, commit_time);
                self.deleted_key = Some(key);
            }
            Some("t") if !self.ignores_truncates => return Err(EventError::Truncate),
            // `m` is a message from PostgreSQL's log, and no change.
            Some("t" | "m") => {}
            _ => {
                let found = operation.describe();
                return Err(format!("`op` is {found}, not one of Debezium's c, r, u, d and t; for unwrapped rows, set `decode.changelog.format: upsert`").into());
            }
        }
        Ok(())
    }

    /// `column_time` is the delete's event time, unless that is in the `metadata`.
    fn push_delete(
        &self,
        rows: &mut BatchBuilder,
        key: &[u8],
        metadata: Tuple<'_>,
        column_time: Value<'_>,
    ) {
        self.codec.push_delete_with(rows, Tuple::new(key), |slot| {
            match slot.checked_sub(self.columns.len()) {
                _ if self.time_slot != Some(slot) => Value::Null,
                Some(index) => metadata.get(index),
                None => column_time,
            }
        });
    }

    /// Returns the values of the key's fields. `write_column` writes those that are not metadata.
    fn encode_key(
        &self,
        metadata: Tuple<'_>,
        mut write_column: impl FnMut(usize, &Column, &mut Writer<'_>) -> Result<(), BadTuple>,
    ) -> Result<Vec<u8>, BadTuple> {
        let mut key = Vec::new();
        let mut writer = Writer::new(&mut key);
        for &slot in self.codec.key_slots() {
            match self.columns.get(slot) {
                Some(column) => write_column(slot, column, &mut writer)?,
                None => writer.value(metadata.get(slot - self.columns.len())),
            }
        }
        Ok(key)
    }

    /// Returns the keys that a tombstone deletes. Its key, in `encoded`, is a JSON object, or else the
    /// value of the key's only column. That is ambiguous without a stated type: `7` may be the number
    /// or the string. Both have the same message key, so both are deleted.
    fn parse_message_key(
        &mut self,
        encoded: &[u8],
        metadata: Tuple<'_>,
    ) -> Result<Vec<Vec<u8>>, BadTuple> {
        let bytes = Tuple::new(encoded).get(0).as_bytes().ok_or("the tombstone has no key")?;
        let mut parsed = Vec::new();
        let object = [br#"{"key":"#, bytes, b"}"].concat();
        let is_json = self.key_reader.read(&object, &mut Writer::new(&mut parsed)).is_ok();
        let json = is_json.then(|| Tuple::new(&parsed).get(0));
        let envelope =
            json.and_then(|json| json.find_nested("payload").zip(json.find_nested("schema")));
        let (json, schema) =
            envelope.map_or((json, Value::Null), |(payload, schema)| (Some(payload), schema));
        if let Some(image @ Value::Map(_)) = json {
            let key = self
                .encode_key(metadata, |_, column, key| column.write_from_image(image, schema, key));
            return Ok(vec![key.map_err(|BadTuple(reason)| {
                format!("in the tombstone's key {image}: {reason}")
            })?]);
        }
        let text = Value::text_or_bytes(bytes);
        let key_columns: Vec<_> =
            self.codec.key_slots().iter().filter_map(|&slot| self.columns.get(slot)).collect();
        let candidates = match (&key_columns[..], text, json) {
            ([], ..) => vec![text],
            ([column], _, Some(json @ Value::Text(_))) if column.has_type() => vec![json],
            (_, _, Some(json)) if envelope.is_some() && key_columns.len() == 1 => vec![json],
            ([column], _, Some(json)) if !column.has_type() => vec![json, text],
            // Java's serializers write a number as binary, which can be valid UTF-8.
            ([_], Value::Text(_), _) if !bytes.iter().any(u8::is_ascii_control) => vec![text],
            _ => {
                return Err(format!(
                    "the tombstone's key is {}, which does not give the fields of `decode.changelog.key`; add the message's key with `kafka.metadata`, and use that field as the key",
                    text.describe()
                )
                .into());
            }
        };
        let encode =
            |value| self.encode_key(metadata, |_, column, key| column.write_value(value, key));
        candidates.into_iter().map(encode).collect()
    }
}

fn are_keys_equal(left: &[u8], right: &[u8]) -> bool {
    Value::total_cmp_all(Tuple::new(left).values(), Tuple::new(right).values()).is_eq()
}

/// A dump of a topic has the line `null` for each tombstone, which has no key there.
fn remove_null_record_errors(out: &mut Output) {
    let errors = out.errors();
    if !errors.is_empty() {
        for error in errors.take().iter() {
            let record = error.get(ERROR_FIELDS.len() - 1);
            if record.as_bytes().is_none_or(|record| record.trim_ascii() != b"null") {
                errors.push_encoded(error.time(), error.encoded());
            }
        }
    }
}
