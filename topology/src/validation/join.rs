//! Validates a `join` and its two inputs.

use super::ValidationErrors;
use super::top::is_same_key;
use super::validator::Validator;
use crate::graph::{Changelog, Component, Stream, WINDOW_FIELDS};
use crate::spec::category::Category;
use crate::spec::{Input, Join, JoinType, Kind};

/// One input of a join.
struct JoinSide<'a> {
    name: &'a String,
    key: &'a [String],
    source: &'a Component,
    stream: &'a Stream,
}

impl Validator<'_> {
    pub fn check_join(
        &mut self,
        join: &Join,
        inputs: &[Input],
        sources: &[(&Component, &Stream)],
    ) -> Option<Stream> {
        self.check_join_condition(join, inputs);
        let sides = inputs.iter().zip(sources).map(|(input, &(source, stream))| {
            Some(JoinSide { name: input.r#as.as_ref()?, key: input.key.as_ref()?, source, stream })
        });
        let sides = sides.collect::<Option<Vec<_>>>();
        let Some(sides @ [left, right]) = sides.as_deref() else {
            self.add_error("inputs", "a `join` takes two inputs, each with `as` and `key`");
            return None;
        };
        if left.key.len() != right.key.len() {
            self.add_error("inputs[1].key", format!("the keys of both inputs must have the same number of fields, but have {} and {}", left.key.len(), right.key.len()));
        }
        for (index, side) in sides.iter().enumerate() {
            self.check_fields_exist(&format!("inputs[{index}].key"), side.key, side.stream);
            self.check_updating_side(join, index, side);
        }
        let is_updating = join.is_unbounded()
            && (join.r#type == JoinType::Left
                || sides.iter().any(|side| side.stream.changelog.is_some()));
        let changelog = is_updating.then(|| build_join_changelog(left, right));
        let is_windowed = join.window.is_some();
        let bounds = WINDOW_FIELDS.map(String::from).into_iter().filter(|_| is_windowed);
        let key = changelog.iter().flat_map(|changelog| changelog.key.clone());
        let fields: Vec<_> =
            bounds.chain(key).chain([left.name.clone(), right.name.clone()]).collect();
        self.check_unique_fields("inputs", &fields);
        Some(Stream { changelog, is_windowed, ..Stream::new("default", fields) })
    }

    fn check_join_condition(&mut self, join: &Join, inputs: &[Input]) {
        match (&join.window, join.within, &join.as_of) {
            (None, _, None) => {}
            (Some(window), None, None) => {
                if self.check_window("join.window", window).is_some() && !window.is_time_based() {
                    self.add_error("join.window", "`window.length` of a `join` must be a duration");
                }
            }
            (None, None, Some(name)) => match join.find_versioned_input(inputs) {
                None => {
                    let names = inputs.iter().filter_map(|input| input.r#as.as_deref());
                    let hint = gale_tuple::format_suggestion(name, names);
                    self.add_error("join.asOf", format!("no input has `as: {name}`; {hint}"));
                }
                Some(0) if join.r#type == JoinType::Left => self.add_error("join.type", format!(
                    "a `left` join keeps the tuples of its first input, but `{name}` is the versioned one; swap the inputs"
                )),
                Some(_) => {}
            },
            _ => self.add_error("join", "set at most one of `within`, `window` and `asOf`"),
        }
    }

    fn check_updating_side(&mut self, join: &Join, index: usize, side: &JoinSide<'_>) {
        let Some(row_key) = side.stream.get_row_key() else { return };
        let (path, source) = (format!("inputs[{index}]"), &side.source.name);
        if join.is_unbounded() {
            self.check_unique_key(&path, side.stream);
        } else if join.as_of.as_ref() != Some(side.name) {
            self.add_error(&path, format!(
                "`{source}` emits an updating stream, so each update of a key would be joined as a new tuple; omit `within`, `window` and `asOf` for a join that follows updates"
            ));
        } else if is_same_key(side.key, row_key) {
            self.check_unique_key(&path, side.stream);
        } else {
            self.add_error(&format!("{path}.key"), format!(
                "`key` of the versioned input must be the key [{}] of the updating stream of `{source}`, so that a key has one row at a time",
                row_key.join(", ")
            ));
        }
    }
}

/// A result is identified by the join key, and by what distinguishes each side's row among those
/// with that join key. So only one task emits the updates of a key, even if a row's join key changes.
fn build_join_changelog(left: &JoinSide<'_>, right: &JoinSide<'_>) -> Changelog {
    let mut key: Vec<_> = left.key.iter().map(|field| format!("{}_{field}", left.name)).collect();
    for JoinSide { name, key: join_key, stream, .. } in [left, right] {
        match stream.get_row_key().zip(stream.find_distinguishing_fields(join_key)) {
            Some((row_key, indexes)) => {
                key.extend(indexes.into_iter().map(|index| format!("{name}_{}", row_key[index])))
            }
            None => key.push(format!("{name}_index")),
        }
    }
    let is_partitioned = key.len() == left.key.len();
    Changelog { key, is_partitioned, has_deletes: true, ..Changelog::default() }
}

/// A stateful bolt coalesces its updates and gives them no event time, so they are not versions.
pub(super) fn check_versioned_inputs(components: &[Component], errors: &mut ValidationErrors) {
    for bolt in components {
        let Kind::Join(join, inputs) = &bolt.kind else { continue };
        let Some(index) = join.find_versioned_input(inputs) else { continue };
        let mut edge = bolt.inputs.get(index);
        while let Some((source, stream)) = edge.map(|edge| (&components[edge.from], edge.stream))
            && source.streams[stream].changelog.is_some()
        {
            if let Category::Stateful(_) = source.kind.as_category() {
                errors.add(format!("{}.inputs[{index}]", bolt.field_path()), format!(
                    "the updates of `{}` depend on the order and timing of its input, so they do not determine the row at an event time; use a spout's stream or the results of windows as the versioned input, or omit `asOf` to follow the latest row",
                    source.name
                ));
                break;
            }
            edge = source.inputs.first();
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::graph::Route;
    use crate::validation::top::tests::{build_graph, find_bolt};

    fn build_join(sides: [(&str, &str); 2], settings: Value) -> Value {
        let inputs = sides.iter().zip(["a", "b"]);
        let inputs =
            inputs.map(|((from, key), name)| json!({"from": from, "as": name, "key": [key]}));
        json!({"inputs": Vec::from_iter(inputs), "join": settings})
    }

    #[test]
    fn output_key_identifies_a_pair_and_only_a_movable_row_is_broadcast() {
        let (tuples, unique, movable) = (("rows", "g"), ("sums", "id"), ("sums", "g"));
        for (sides, join_type, expected_key, expected_broadcasts) in [
            ([tuples, tuples], "inner", None, [false, false]),
            ([tuples, tuples], "left", Some("a_g a_index b_index"), [false, false]),
            ([unique, unique], "inner", Some("a_id"), [false, false]),
            ([movable, unique], "left", Some("a_g a_id"), [true, false]),
            ([tuples, movable], "inner", Some("a_g a_index b_id"), [false, true]),
        ] {
            let graph = build_graph(build_join(sides, json!({"type": join_type}))).unwrap();
            let join = find_bolt(&graph);
            assert_eq!(
                join.streams[0].get_row_key().map(|key| key.join(" ")).as_deref(),
                expected_key
            );
            assert_eq!(
                [0, 1].map(|index| join.inputs[index].route == Route::All),
                expected_broadcasts
            );
        }
    }

    #[test]
    fn each_kind_of_join_has_its_own_signature() {
        for (settings, expected_end) in [
            (json!({"within": "1m"}), " by the clock"),
            (json!({"asOf": "b"}), " as of input 1 by the clock"),
            (json!({}), ", inner, over all appends and appends"),
        ] {
            let graph = build_graph(build_join([("rows", "g"); 2], settings)).unwrap();
            let expected = format!("join of [id, g] by [g] and [id, g] by [g]{expected_end}");
            assert_eq!(graph.describe_state(find_bolt(&graph)).signature, expected);
        }
    }

    #[test]
    fn join_that_would_give_a_wrong_result_is_refused() {
        let (tuples, unique) = (("rows", "g"), ("sums", "id"));
        for (sides, settings, expected) in [
            ([tuples; 2], json!({"asOf": "b", "within": "1m"}), "at most one of"),
            ([tuples; 2], json!({"asOf": "c"}), "no input has `as: c`"),
            ([tuples; 2], json!({"asOf": "a", "type": "left"}), "swap the inputs"),
            ([unique, tuples], json!({"asOf": "b"}), "joined as a new tuple"),
            ([tuples, unique], json!({"window": {"length": "1m"}}), "joined as a new tuple"),
            ([tuples, unique], json!({"asOf": "b"}), "the updates of `sums` depend on"),
            ([tuples, ("sums", "g")], json!({"asOf": "b"}), "must be the key [id]"),
        ] {
            let message = build_graph(build_join(sides, settings)).unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }
}
