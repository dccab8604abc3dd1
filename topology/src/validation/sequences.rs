//! Validates the `dedupe` and `match` bolts, and derives their output streams.

use super::validator::Validator;
use crate::graph::{Component, Stream};
use crate::spec::{Dedupe, Match, MatchStep};

impl Validator<'_> {
    pub fn check_dedupe(&mut self, dedupe: &Dedupe, source: &Component, input: &Stream) -> Stream {
        self.check_append_only("dedupe", source, input);
        self.check_fields_exist("dedupe.by", &dedupe.by, input);
        Stream { is_windowed: input.is_windowed, ..Stream::new("default", input.fields.clone()) }
    }

    pub fn check_match(&mut self, settings: &Match, source: &Component, input: &Stream) -> Stream {
        self.check_append_only("match", source, input);
        self.check_fields_exist("match.by", &settings.by, input);
        for (index, step) in settings.steps.iter().enumerate() {
            let key = format!("match.steps[{index}]");
            self.check_expression(&format!("{key}.where"), &step.r#where, input);
            if let Some(message) = find_step_error(step, index, settings.steps.len()) {
                self.add_error(&key, message);
            }
        }
        let times = ["match_start", "match_end"].map(String::from);
        let steps = settings.steps.iter().filter(|step| !step.absent).map(|step| step.name.clone());
        let complete = settings.partial.then(|| "complete".to_string());
        let fields: Vec<_> =
            settings.by.iter().cloned().chain(times).chain(steps).chain(complete).collect();
        self.check_unique_fields("match", &fields);
        Stream::new("default", fields)
    }

    fn check_append_only(&mut self, kind: &str, source: &Component, input: &Stream) {
        if input.changelog.is_some() {
            self.add_error("inputs", format!(
                "`{}` emits an updating stream, whose updates can be coalesced, so the result of `{kind}` would depend on the load; apply `{kind}` to an append-only stream, such as the results of a window without `every`",
                source.name
            ));
        }
    }
}

fn find_step_error(step: &MatchStep, index: usize, step_count: usize) -> Option<&'static str> {
    let has_fixed_count = !step.optional && step.get_max_count() == step.get_min_count();
    if step.absent && (step.optional || step.times.or(step.max_times).is_some()) {
        Some("`absent` cannot be combined with `times`, `maxTimes` or `optional`")
    } else if step.get_max_count() < step.get_min_count() {
        Some("`maxTimes` is less than `times`")
    } else if index == 0 && !step.is_required() {
        Some("the first step cannot be `optional` or `absent`, since `within` starts at its tuple")
    } else if index + 1 == step_count && !has_fixed_count {
        Some(
            "the last step cannot have `optional` or `maxTimes`, since a match is emitted as soon as it is complete; to wait until `within` has passed, add an `absent` step after it",
        )
    } else {
        None
    }
}
