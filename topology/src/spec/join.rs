//! The settings of a `join` bolt.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Duration, Input, Window};

/// The settings of a `join` bolt. With none of `within`, `window` and `asOf`, it joins all rows of
/// both inputs, and follows their updates and deletes.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Join {
    /// `left` also emits each tuple of the first input that has no match, with null for the second
    /// input.
    #[serde(default)]
    pub r#type: JoinType,
    /// Joins tuples whose timestamps differ by at most this duration.
    pub within: Option<Duration>,
    /// Instead of `within`: joins the tuples of each time window.
    pub window: Option<Window>,
    /// Instead of `within`: the `as` name of a versioned input. Each tuple of the other input is
    /// joined with the row that its key had at the tuple's time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub as_of: Option<String>,
}

/// The type of a join.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum JoinType {
    /// Only matching pairs are emitted.
    #[default]
    Inner,
    /// Unmatched tuples of the first input are also emitted.
    Left,
}

impl Join {
    /// The watermark step of an as-of join in microseconds, by which it can delay a result.
    pub const AS_OF_STEP: i64 = 100_000;

    /// Returns whether the join has no condition on time.
    pub fn is_unbounded(&self) -> bool {
        self.within.is_none() && self.window.is_none() && self.as_of.is_none()
    }

    /// Returns the index of the input that `asOf` names.
    pub fn find_versioned_input(&self, inputs: &[Input]) -> Option<usize> {
        inputs.iter().position(|input| self.as_of.is_some() && input.r#as == self.as_of)
    }

    /// Returns the watermark step that `within` or `asOf` needs, in microseconds.
    pub(super) fn get_timer_step(&self) -> Option<i64> {
        let as_of_step = self.as_of.as_ref().map(|_| Self::AS_OF_STEP);
        self.within.map(Duration::get_watermark_step).or(as_of_step)
    }
}
