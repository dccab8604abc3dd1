//! Compares what a sink has received with a test's expectation.

use std::collections::BTreeMap;

use gale_topology::Graph;
use gale_topology::graph::{Component, DELETED_FIELD};
use serde_json::Value;

/// The maximum number of missing rows, and of unexpected ones, that a difference lists.
const MAX_LISTED_ROWS: usize = 20;
/// Doubles are equal within this fraction, so that a test need not state their last digits.
const RELATIVE_TOLERANCE: f64 = 1e-9;

pub enum SinkContent {
    /// The tuples since the last comparison.
    Appended(Vec<Value>),
    /// The latest row of each key of an updating stream. The number of updates depends on timing.
    Table { key_fields: Vec<String>, rows: BTreeMap<String, Value> },
}

impl SinkContent {
    pub fn new(graph: &Graph, sink: &Component) -> Self {
        let mut keys = sink.inputs.iter().map(|edge| {
            let stream = graph.get_source_stream(edge);
            // The ranking of a window is emitted once, and each is a result.
            let is_final = |key: &&Vec<String>| stream.is_windowed && key.is_empty();
            stream.changelog.as_ref().map(|changelog| &changelog.key).filter(|key| !is_final(key))
        });
        match keys.next().flatten().filter(|first| keys.all(|key| key == Some(first))) {
            Some(key) => SinkContent::Table { key_fields: key.clone(), rows: BTreeMap::new() },
            None => SinkContent::Appended(Vec::new()),
        }
    }

    pub fn apply_rows(&mut self, received: Vec<Value>) {
        match self {
            SinkContent::Appended(rows) => rows.extend(received),
            SinkContent::Table { key_fields, rows } => {
                for row in received {
                    let key = Value::from_iter(key_fields.iter().map(|field| row[field].clone()));
                    match row[DELETED_FIELD] == true {
                        true => rows.remove(&key.to_string()),
                        false => rows.insert(key.to_string(), row),
                    };
                }
            }
        }
    }

    /// Returns the rows to compare.
    pub fn take_rows(&mut self) -> Vec<Value> {
        match self {
            SinkContent::Appended(rows) => std::mem::take(rows),
            SinkContent::Table { rows, .. } => rows.values().cloned().collect(),
        }
    }
}

/// Returns whether `actual` has the values of `expected`. An object may have further keys.
fn is_match(expected: &Value, actual: &Value) -> bool {
    match (expected, actual) {
        (Value::Object(expected), Value::Object(actual)) => {
            expected.iter().all(|(key, expected)| {
                actual.get(key).is_some_and(|actual| is_match(expected, actual))
            })
        }
        (Value::Array(expected), Value::Array(actual)) => {
            expected.len() == actual.len()
                && expected.iter().zip(actual).all(|(expected, actual)| is_match(expected, actual))
        }
        (Value::Number(left), Value::Number(right)) if left.is_f64() || right.is_f64() => {
            let [left, right] = [left, right].map(|number| number.as_f64().unwrap_or(f64::NAN));
            (left - right).abs() <= RELATIVE_TOLERANCE * left.abs()
        }
        _ => expected == actual,
    }
}

/// Pairs the rows in any order, and lists those that have no partner. It is empty if all have one.
pub fn describe_difference(subject: &str, expected: &[Value], mut actual: Vec<Value>) -> String {
    // A row that states few fields must not take the only match of one that states more.
    let mut missing: Vec<_> = expected.iter().collect();
    missing.sort_by_key(|row| std::cmp::Reverse(row.as_object().map_or(0, |fields| fields.len())));
    missing.retain(|expected| {
        let index = actual.iter().position(|actual| is_match(expected, actual));
        index.map(|index| actual.remove(index)).is_none()
    });
    if missing.is_empty() && actual.is_empty() {
        return String::new();
    }
    let mut text = format!(
        "  {subject}: {} of {} expected rows match\n",
        expected.len() - missing.len(),
        expected.len()
    );
    for (label, rows) in [("missing   ", missing), ("unexpected", actual.iter().collect())] {
        text.extend(rows.iter().take(MAX_LISTED_ROWS).map(|row| format!("    {label} {row}\n")));
        if rows.len() > MAX_LISTED_ROWS {
            text += &format!("    {label} and {} more\n", rows.len() - MAX_LISTED_ROWS);
        }
    }
    text
}
