//! The settings of a `top` bolt.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Duration;

/// The settings of a `top` bolt.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Top {
    /// The fields of a group. Each group has its own ranking, which is emitted after these fields.
    /// By default, all rows are in one ranking.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub by: Vec<String>,
    /// The number of rows in a ranking.
    #[schemars(range(min = 1, max = 10_000))]
    pub limit: u32,
    /// The field to rank by: a number, a timestamp or a duration. A row in which it is null is not
    /// ranked.
    pub order_by: String,
    /// `descending` ranks the greatest value first, and `ascending` the least. Defaults to
    /// `descending`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub order: Option<SortOrder>,
    /// The fields of the key; a newer row replaces the older one with the same key. Defaults to the
    /// key of an updating input; on other input, each tuple is then ranked separately.
    pub key: Option<Vec<String>>,
    /// The minimum interval between rankings. By default, each change is emitted as soon as the
    /// load allows.
    pub every: Option<Duration>,
}

/// The direction of a ranking.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum SortOrder {
    /// The greatest value is first.
    Descending,
    /// The least value is first.
    Ascending,
}

impl Top {
    /// Returns whether the least value ranks first.
    pub fn is_ascending(&self) -> bool {
        self.order == Some(SortOrder::Ascending)
    }

    /// Returns whether each group has its own ranking.
    pub fn is_grouped(&self) -> bool {
        !self.by.is_empty()
    }
}
