//! The settings of the bolts that relate a tuple to the other tuples of its key: `dedupe` and `match`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Duration, Kind, WindowKind};

/// The maximum number of tuples that one step of a `match` takes.
const MAX_TIMES: u32 = 1000;

/// The settings of a `dedupe` bolt.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Dedupe {
    /// The fields in which a duplicate equals the original.
    #[schemars(length(min = 1))]
    pub by: Vec<String>,
    /// A tuple is a duplicate only if its time differs by less than this from that of an emitted
    /// one. By default, each key is emitted once and stored forever.
    pub within: Option<Duration>,
}

/// The settings of a `match` bolt.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Match {
    /// The fields of the key. All tuples of a match have the same key. By default, all tuples are
    /// one sequence.
    #[serde(default)]
    pub by: Vec<String>,
    /// The maximum duration from the first to the last tuple of a match.
    pub within: Duration,
    /// The steps, in the order in which their tuples must occur.
    #[schemars(length(min = 1, max = 32))]
    pub steps: Vec<MatchStep>,
    /// With `strict`, the tuples of a match are consecutive among those of their key. `relaxed`
    /// allows other tuples between them.
    #[serde(default)]
    pub contiguity: Contiguity,
    /// Lets a match start at any tuple after the first of the previous match. By default, it starts
    /// after the last.
    #[serde(default)]
    pub overlap: bool,
    /// Also emits each sequence that starts but does not become a match, as a funnel needs. The
    /// field `complete` is then true only for matches.
    #[serde(default)]
    pub partial: bool,
}

/// One step of a `match` bolt.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MatchStep {
    /// The output field for the step's tuple, as an object. If the step can take several tuples, it
    /// is a list of them.
    #[schemars(length(min = 1))]
    pub name: String,
    /// The CEL predicate that the step's tuples satisfy.
    pub r#where: String,
    /// The number of tuples that the step requires. Defaults to 1.
    #[schemars(range(min = 1, max = MAX_TIMES))]
    pub times: Option<u32>,
    /// The step takes up to this many tuples, until one satisfies a later step. Defaults to `times`.
    #[schemars(range(min = 1, max = MAX_TIMES))]
    pub max_times: Option<u32>,
    /// Allows a match to omit the step.
    #[serde(default)]
    pub optional: bool,
    /// Requires that no tuple satisfies `where` before the next step. For the last step, that holds
    /// until `within` has passed.
    #[serde(default)]
    pub absent: bool,
}

impl MatchStep {
    /// Returns the number of tuples that the step requires, unless it is omitted.
    pub fn get_min_count(&self) -> u32 {
        self.times.unwrap_or(1)
    }

    /// Returns the maximum number of tuples that the step takes.
    pub fn get_max_count(&self) -> u32 {
        self.max_times.unwrap_or(self.get_min_count())
    }

    /// Returns whether every match has a tuple for the step.
    pub fn is_required(&self) -> bool {
        !self.optional && !self.absent
    }
}

/// The rule for other tuples of the key between those of a match.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Contiguity {
    /// There are none.
    #[default]
    Strict,
    /// They are ignored.
    Relaxed,
}

impl Kind {
    /// Returns the key of a bolt whose result depends on the arrival order of each key's tuples. That
    /// order decides which duplicate is emitted, and ties in a `match` or a count window.
    pub(crate) fn get_sequence_key(&self) -> Option<Vec<String>> {
        if let Kind::Dedupe(Dedupe { by, .. }) | Kind::Match(Match { by, .. }) = self {
            return Some(by.clone());
        }
        let aggregate = self.to_aggregate()?;
        let window_kind = aggregate.window.as_ref()?.resolve_kind();
        matches!(window_kind, Ok(WindowKind::Count(_))).then(|| aggregate.by.clone())
    }
}
