//! The bolts that keep the rows of an input under a *partition key*: a `top` or an aggregate under its
//! group, and a `join` under its join key.

use super::{Component, Stream};
use crate::spec::{Input, Join, JoinType, Kind, Top};

impl Kind {
    /// Returns whether every task must receive all of `stream`, which the bolt reads as `input`.
    ///
    /// That is so if an update can change a row's partition key. Neither the update nor a delete
    /// identifies the task that has the previous row.
    pub fn needs_broadcast(&self, input: &Input, stream: &Stream) -> bool {
        let partition_key = match self {
            Kind::Aggregate(aggregate) => &aggregate.by[..],
            Kind::Top(top) => &top.by,
            Kind::Join(join, _) if join.is_unbounded() => input.key.as_deref().unwrap_or_default(),
            _ => return false,
        };
        match (&stream.changelog, self) {
            (Some(changelog), _) => !changelog.determines(partition_key),
            (None, Kind::Top(Top { key: Some(row_key), .. })) => {
                partition_key.iter().any(|field| !row_key.contains(field))
            }
            (None, _) => false,
        }
    }

    /// Returns the key by which a later tuple of the input `index` replaces an earlier one, if the
    /// bolt's settings define that key and not the stream.
    pub fn find_replacement_key(&self, index: usize) -> Option<&[String]> {
        match self {
            Kind::Top(top) => top.key.as_deref(),
            Kind::Join(join, inputs) if join.find_versioned_input(inputs) == Some(index) => {
                inputs[index].key.as_deref()
            }
            _ => None,
        }
    }

    /// Returns whether the bolt emits each result from the task that owns its partition key.
    pub fn has_partition_key(&self) -> bool {
        matches!(self, Kind::Join(..)) || matches!(self, Kind::Top(top) if top.is_grouped())
    }
}

impl Stream {
    /// Returns the key of an updating stream.
    pub fn get_row_key(&self) -> Option<&[String]> {
        self.changelog.as_ref().map(|changelog| &changelog.key[..])
    }

    /// Returns the indexes in the key of an updating stream of the fields that are not in
    /// `partition_key`. They identify a row within its partition.
    pub fn find_distinguishing_fields(&self, partition_key: &[String]) -> Option<Vec<usize>> {
        let key = self.get_row_key()?;
        Some((0..key.len()).filter(|&index| !partition_key.contains(&key[index])).collect())
    }
}

impl Component {
    /// Returns whether the state that is derived from this component's changelog can be discarded
    /// without losing rows.
    pub fn can_resend_updates(&self) -> bool {
        matches!(self.kind, Kind::Aggregate(_) | Kind::Top(_)) && !self.kind.has_partition_key()
    }
}

/// Formats the state signature of a `top`. The text is part of the stored format.
pub(super) fn format_top_signature(top: &Top, input: &Stream) -> String {
    let fields = input.fields.join(", ");
    let direction = if top.is_ascending() { " ascending" } else { "" };
    let ranking = format!("top {} of [{fields}] by {}{direction}", top.limit, top.order_by);
    let key = input.get_rank_key(top).map(|key| format!(" with key [{}]", key.join(", ")));
    match key {
        // A group's ranking is emitted only when its rows change, so no setting may change it.
        _ if top.is_grouped() => {
            let windows = if input.is_windowed { " and window" } else { "" };
            format!(
                "{ranking}{} for each [{}]{windows}",
                key.unwrap_or_default(),
                top.by.join(", ")
            )
        }
        Some(key) => format!("top of [{fields}]{key}"),
        // Only the best rows are kept, so it could not rank more, or by another field.
        None => ranking,
    }
}

/// Formats the end of the state signature of a `join`. The text is part of the stored format.
pub(super) fn format_join_condition<'s>(
    join: &Join,
    inputs: &[Input],
    streams: impl Iterator<Item = &'s Stream>,
) -> String {
    if let Some(index) = join.find_versioned_input(inputs) {
        format!(" as of input {index}")
    } else if join.is_unbounded() {
        let format_key = |stream: &Stream| match stream.get_row_key() {
            Some(key) => format!("updates of [{}]", key.join(", ")),
            None => "appends".into(),
        };
        let keys: Vec<_> = streams.map(format_key).collect();
        let join_type = if join.r#type == JoinType::Left { "left" } else { "inner" };
        format!(", {join_type}, over all {}", keys.join(" and "))
    } else {
        join.window.as_ref().map(|window| format!(" over {window}")).unwrap_or_default()
    }
}
