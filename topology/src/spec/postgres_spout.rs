//! The settings of the `postgres` spout.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The settings of a `postgres` spout.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct PostgresSpout {
    /// The server's URL, as for the `postgres` sink. Its user needs the attribute `REPLICATION`.
    pub url: String,
    /// The name of the replication slot and of the publication, which Gale creates. The slot retains
    /// the server's write-ahead log until it is dropped, even after the topology is deleted.
    #[schemars(length(min = 1, max = 63))]
    pub slot: String,
    /// The tables to read. Each is one updating stream.
    #[schemars(length(min = 1, max = 64))]
    pub tables: Vec<PostgresTable>,
}

/// A table that a `postgres` spout reads.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct PostgresTable {
    /// The table, as `TABLE` or `SCHEMA.TABLE` in SQL syntax.
    #[schemars(length(min = 1))]
    pub name: String,
    /// The columns to emit. After a change to them, the table is read again.
    #[schemars(length(min = 1, max = 1600))]
    pub fields: Vec<String>,
    /// The fields that identify a row, which are usually the primary key.
    #[schemars(length(min = 1, max = 32))]
    pub key: Vec<String>,
    /// The stream that the rows are emitted on. Defaults to `default`.
    #[schemars(length(min = 1))]
    pub stream: Option<String>,
}

impl PostgresSpout {
    /// Returns the warning for a topology that has stopped reading the slot.
    pub fn describe_unused_slot(&self) -> String {
        format!(
            "PostgreSQL retains its write-ahead log for the replication slot `{0}`, which can fill its disk; unless the topology will run again, execute SELECT pg_drop_replication_slot('{0}'); DROP PUBLICATION \"{0}\"",
            self.slot
        )
    }
}

impl PostgresTable {
    /// Returns the name of the table's stream.
    pub fn get_stream_name(&self) -> &str {
        self.stream.as_deref().unwrap_or("default")
    }
}
