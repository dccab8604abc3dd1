//! The semantics of updating streams.

use std::collections::{BTreeMap, BTreeSet};

use super::{Component, Stream, WINDOW_FIELDS};
use crate::spec::{Duration, Kind, OnMissing};

/// The semantics of an updating stream, in which a tuple replaces the earlier tuples with its key.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Changelog {
    /// The fields of the key.
    pub key: Vec<String>,
    /// The other fields that the key determines, each with the key's fields that it is computed
    /// from. A delete has their values too.
    pub derived_fields: BTreeMap<String, BTreeSet<String>>,
    /// Whether each tuple is emitted by the task that owns its key.
    pub is_partitioned: bool,
    /// Whether the stream can contain deletes, which a [`super::DeleteCodec`] recognizes.
    pub has_deletes: bool,
    /// The bolt after which a key no longer identifies one row. The stream then has no deletes.
    pub invalidated_by: Option<String>,
    /// The time after its latest tuple at which a key expires.
    pub ttl: Option<Duration>,
}

impl Changelog {
    /// Returns the key's fields from which `fields` are computed, or `None` if one of `fields` can
    /// differ between two tuples with the same key.
    pub fn find_key_sources<'f>(
        &self,
        fields: impl IntoIterator<Item = &'f String>,
    ) -> Option<BTreeSet<String>> {
        let mut sources = BTreeSet::new();
        for field in fields {
            if self.key.contains(field) {
                sources.insert(field.clone());
            } else {
                sources.extend(self.derived_fields.get(field)?.iter().cloned());
            }
        }
        Some(sources)
    }

    /// Returns whether all tuples with the same key, including deletes, are equal in `fields`.
    pub fn determines<'f>(&self, fields: impl IntoIterator<Item = &'f String>) -> bool {
        self.find_key_sources(fields).is_some()
    }
}

impl Stream {
    /// Returns whether the stream can contain deletes.
    pub fn has_deletes(&self) -> bool {
        self.changelog.as_ref().is_some_and(|changelog| changelog.has_deletes)
    }

    /// Returns the slot of `window_start` if the stream has early results, whose key includes it.
    pub fn find_window_key_slot(&self) -> Option<usize> {
        let key = &self.changelog.as_ref().filter(|_| self.is_windowed)?.key;
        self.find_slot(key.iter().find(|field| *field == WINDOW_FIELDS[0])?)
    }
}

impl Component {
    /// Returns whether the bolt receives partial results from each sender instead of tuples.
    pub fn is_pre_aggregated(&self) -> bool {
        self.kind.is_pre_aggregated() && !self.reads_changelog
    }

    /// Returns whether this is an `aggregate` of an updating stream.
    pub fn is_changelog_aggregate(&self) -> bool {
        self.reads_changelog && matches!(self.kind, Kind::Aggregate(_))
    }

    /// A bolt that drops or multiplies the rows of the updating stream `input` stores how many it
    /// has emitted for each key, to delete exactly those. Returns the fields by which that state is
    /// partitioned. They omit the window, so that the windows of one key stay in order.
    pub fn find_row_count_key(&self, input: &Stream) -> Option<Vec<String>> {
        let changes_row_count = matches!(self.kind, Kind::Filter(_) | Kind::Split(_))
            || matches!(&self.kind, Kind::Lookup(lookup) if lookup.missing != OnMissing::Keep);
        let mut key = input.changelog.as_ref()?.key.clone();
        key.retain(|field| input.find_slot(field) != input.find_window_key_slot());
        (changes_row_count && self.streams[0].has_deletes()).then_some(key)
    }
}
