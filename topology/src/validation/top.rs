//! Validates a `top` and a `mergeTop`.

use super::validator::Validator;
use crate::graph::{Changelog, Component, Stream, WINDOW_FIELDS};
use crate::spec::{Kind, Top};

impl Validator<'_> {
    pub fn check_top(&mut self, top: &Top, input: &Stream) -> Stream {
        self.check_fields_exist("top.by", &top.by, input);
        self.check_fields_exist("top.orderBy", [&top.order_by], input);
        let has_key_fields =
            self.check_fields_exist("top.key", top.key.iter().flatten(), input).is_some();
        if input.is_windowed {
            self.check_fields_exist("top", &WINDOW_FIELDS.map(String::from), input);
            if input.changelog.is_some() || top.key.is_some() || top.every.is_some() {
                self.add_error("top", "a `top` of windowed input ranks each window once, so it cannot be combined with `key`, `every` or early results");
            }
        } else if let Some(row_key) = input.get_row_key() {
            if has_key_fields && top.key.as_ref().is_some_and(|key| !is_same_key(key, row_key)) {
                let message = format!(
                    "`key` differs from the key [{}] of the updating input; omit `key`",
                    row_key.join(", ")
                );
                self.add_error("top.key", message);
            }
            self.check_unique_key("inputs", input);
        }
        let output = build_ranking_output(top, input);
        self.check_unique_fields("top.by", &output.fields);
        output
    }

    pub fn check_merge_top(&mut self, source: &Component, input: &Stream) -> Stream {
        if !matches!(source.kind, Kind::Top(_)) || input.name != "default" {
            self.add_error(
                "inputs",
                format!("the input of a `mergeTop` must be the `default` stream of a `top`, not `{}.{}`", source.name, input.name),
            );
            return build_ranking_output(&Top::default(), input);
        }
        input.clone()
    }
}

/// Returns whether `left` and `right` have the same fields, in any order.
pub(super) fn is_same_key(left: &[String], right: &[String]) -> bool {
    left.iter().all(|field| right.contains(field)) && right.iter().all(|field| left.contains(field))
}

/// Each ranking replaces the previous one of its group. A group need not have rows in every window,
/// so the rankings of groups and windows are append-only.
fn build_ranking_output(top: &Top, input: &Stream) -> Stream {
    let bounds = WINDOW_FIELDS.iter().filter(|_| input.is_windowed);
    let results = bounds.chain(&["ranking"]).map(|field| field.to_string());
    let changelog = Changelog {
        key: top.by.clone(),
        is_partitioned: top.is_grouped(),
        has_deletes: top.is_grouped() && input.get_rank_key(top).is_some(),
        ..Changelog::default()
    };
    Stream {
        changelog: (!top.is_grouped() || !input.is_windowed).then_some(changelog),
        is_windowed: input.is_windowed,
        ..Stream::new("default", top.by.iter().cloned().chain(results).collect())
    }
}

#[cfg(test)]
pub(super) mod tests {
    use serde_json::{Value, json};

    use crate::graph::{Component, Route};
    use crate::{Graph, ValidationErrors};

    /// Builds a graph in which `bolt` can read the tuples `rows` and their aggregate `sums`.
    pub fn build_graph(bolt: Value) -> Result<Graph, ValidationErrors> {
        let decode = json!({"format": "json", "fields": ["id", "g"]});
        let aggregate = json!({"by": ["id"], "compute": {"g": "sum(g)"}});
        Graph::from_json(&json!({
            "spouts": {"rows": {"file": {"path": "input"}, "decode": decode}},
            "bolts": {
                "sums": {"inputs": [{"from": "rows"}], "aggregate": aggregate},
                "bolt": bolt,
                "show": {"inputs": [{"from": "bolt"}], "print": {}},
            },
        }))
    }

    pub fn find_bolt(graph: &Graph) -> &Component {
        graph.components.iter().find(|component| component.name == "bolt").unwrap()
    }

    #[test]
    fn grouped_top_is_parallel_by_its_group() {
        for (from, by, expected_route, expected_signature_end) in [
            ("rows", "g", Route::Fields(vec![1]), "for each [g]"),
            ("sums", "id", Route::Fields(vec![0]), "with key [id] for each [id]"),
            ("sums", "g", Route::All, "with key [id] for each [g]"),
        ] {
            let settings = json!({"by": [by], "limit": 2, "orderBy": "id", "order": "ascending"});
            let graph = build_graph(json!({"inputs": [{"from": from}], "top": settings})).unwrap();
            let top = find_bolt(&graph);
            assert_eq!((top.is_parallel_by_default, &top.inputs[0].route), (true, &expected_route));
            assert_eq!(top.streams[0].fields, [by, "ranking"]);
            let changelog = top.streams[0].changelog.as_ref().unwrap();
            assert_eq!((changelog.is_partitioned, changelog.has_deletes), (true, from == "sums"));
            let expected = format!("top 2 of [id, g] by id ascending {expected_signature_end}");
            assert_eq!(graph.describe_state(top).signature, expected);
        }
    }

    #[test]
    fn state_after_a_grouped_top_is_never_assumed_to_be_rebuilt() {
        let settings = json!({"by": ["g"], "limit": 2, "orderBy": "id"});
        let graph = build_graph(json!({"inputs": [{"from": "sums"}], "top": settings})).unwrap();
        let sources = Vec::from_iter(graph.trace_updates(find_bolt(&graph)));
        assert!(matches!(sources[..], [aggregate] if aggregate.can_resend_updates()));
        assert!(!find_bolt(&graph).can_resend_updates());
    }

    #[test]
    fn invalid_group_or_grouping_is_refused() {
        for (by, grouping, expected) in [
            (json!(["h"]), None, "top.by: unknown field `h`"),
            (json!(["g", "g"]), None, "two fields named `g`"),
            (json!(["g"]), Some("shuffle"), "would spread the tuples of one key [g]"),
        ] {
            let input = json!({"from": "rows", "grouping": grouping});
            let bolt = json!({"inputs": [input], "top": {"by": by, "limit": 2, "orderBy": "id"}});
            let message = build_graph(bolt).unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }
}
