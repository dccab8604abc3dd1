//! The settings for reading change events, and for passing deletes to a bolt.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Decode, Format};
use crate::graph::DELETED_FIELD;

/// The fields that are decoded from a Debezium event. The last two are Kafka Connect's
/// optional envelope.
pub const DEBEZIUM_FIELDS: [&str; 6] =
    ["op", "before", "after", "source.ts_ms", "payload", "schema"];

/// The settings that make a spout's stream an updating stream.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ChangelogDecode {
    /// `debezium` reads Debezium's change events, and `fields` names the table's columns. With
    /// `upsert`, each record is a row. A Kafka tombstone is a delete.
    pub format: ChangelogFormat,
    /// The fields that identify a row.
    #[schemars(length(min = 1))]
    pub key: Vec<String>,
    /// For `debezium`: `fail`, the default, stops at a truncate event, which does not name the
    /// deleted rows. `ignore` keeps those rows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_truncate: Option<OnTruncate>,
}

/// The format of change events.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum ChangelogFormat {
    /// A record has an operation, and the row before and after it.
    Debezium,
    /// A record is the new row of its key.
    Upsert,
}

/// The action of a spout on a truncate event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum OnTruncate {
    /// The run fails.
    Fail,
    /// The event is skipped.
    Ignore,
}

/// The form in which a bolt receives the deletes of an updating stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Deletes {
    /// The bolt receives no deletes.
    Ignore,
    /// Each tuple has a last field `_deleted`, which is true in a delete.
    Field,
}

impl Decode {
    /// Returns the settings with which a spout decodes the records from which its changelog is
    /// derived. Without tombstones, a delete in the `upsert` format is a JSON object that has only
    /// the key's fields and `"_deleted": true`.
    pub(crate) fn to_event_settings(&self, has_tombstones: bool) -> Decode {
        let untyped = Decode { types: Default::default(), ..self.clone() };
        match self.changelog.as_ref().map(|changelog| changelog.format) {
            Some(ChangelogFormat::Debezium) => {
                let fields = Vec::from(DEBEZIUM_FIELDS.map(String::from));
                Decode { optional: fields.clone(), fields, ..untyped }
            }
            Some(ChangelogFormat::Upsert) if self.format == Format::Json && !has_tombstones => {
                let fields = [self.get_output_fields(), vec![DELETED_FIELD.into()]].concat();
                let key = self.changelog.iter().flat_map(|changelog| &changelog.key);
                let is_optional = |field: &&String| {
                    self.optional.contains(field) || !key.clone().any(|key| key == *field)
                };
                let optional = fields.iter().filter(is_optional).cloned().collect();
                Decode { fields, optional, ..untyped }
            }
            Some(ChangelogFormat::Upsert) | None => self.clone(),
        }
    }
}
