//! Validates the settings of a `postgres` spout, and derives its streams.

use super::connectors::POSTGRES_SCHEMES;
use super::validator::Validator;
use crate::graph::{Changelog, Stream};
use crate::spec::PostgresSpout;

impl Validator<'_> {
    /// Returns one updating stream for each table.
    pub fn check_postgres_spout(&mut self, spout: &PostgresSpout) -> Option<Vec<Stream>> {
        self.check_url("postgres.url", &spout.url, POSTGRES_SCHEMES);
        if !spout.slot.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_')) {
            self.add_error(
                "postgres.slot",
                "`slot` may contain only lower-case letters, digits and underscores",
            );
        }
        let initial_count = self.errors.error_count();
        let mut streams: Vec<Stream> = Vec::new();
        for (index, table) in spout.tables.iter().enumerate() {
            let path = format!("postgres.tables[{index}]");
            let name = table.get_stream_name();
            if name == "errors" || streams.iter().any(|stream| stream.name == name) {
                self.add_error(
                    &format!("{path}.stream"),
                    format!(
                        "the stream `{name}` is already in use; give each table its own `stream`"
                    ),
                );
            }
            let changelog =
                Changelog { key: table.key.clone(), has_deletes: true, ..Changelog::default() };
            let stream =
                Stream { changelog: Some(changelog), ..Stream::new(name, table.fields.clone()) };
            self.check_unique_fields(&format!("{path}.fields"), &table.fields);
            self.check_unique_fields(&format!("{path}.key"), &table.key);
            self.check_fields_exist(&format!("{path}.key"), &table.key, &stream);
            streams.push(stream);
        }
        streams.sort_by_key(|stream| stream.name != "default");
        (self.errors.error_count() == initial_count).then_some(streams)
    }
}
