use gale_spi::{Run, WorkerHealth};
use gale_topology::{Graph, Plan};
use gale_tuple::time::parse_rfc3339;
use serde_json::json;

use super::*;

fn create_assigner(format: &str) -> TimestampAssigner {
    let event_time = json!({"field": "line", "format": format, "timeZone": "Europe/Berlin"});
    let spec = json!({"spouts": {"read": {"file": {"path": "unused"}, "eventTime": event_time}}});
    let context = TaskContext {
        plan: &Plan::new(Graph::from_json(&spec).unwrap(), 1),
        component_index: 0,
        task: 0,
        run: &Run::default(),
        health: &WorkerHealth::default(),
        saved_items: &[],
    };
    TimestampAssigner::new(context, context.component().event_time.as_ref().unwrap()).unwrap()
}

fn parse_time(text: &str) -> i64 {
    parse_rfc3339(&format!("{text}:00Z")).unwrap()
}

/// Returns the times of the accepted `texts` and the number of bad tuples, and updates `split`.
fn assign_times(format: &str, texts: &[&str], split: &mut SplitContext) -> (Vec<i64>, usize) {
    let (mut out, mut times) = (Output::new("read", 0), Vec::new());
    texts.iter().for_each(|&text| out.rows().push(&[text.into()]));
    *split = create_assigner(format).assign(&mut out, *split, |time| times.push(time));
    (times, out.errors().len())
}

#[test]
fn new_record_of_a_sparse_split_gets_the_occurrence_that_is_near_the_clock() {
    let mut split = SplitContext::default();
    for (local, utc) in
        [("01:50", "25T23:50"), ("02:10", "26T00:10"), ("02:40", "26T01:40"), ("05:00", "26T04:00")]
    {
        let now = parse_time(&format!("2025-10-{utc}"));
        split = SplitContext { now, was_caught_up: true, ..split };
        let text = format!("2025-10-26 {local}");
        assert_eq!(assign_times("%F %R", &[&text], &mut split), (vec![now], 0), "{local}");
    }
}

#[test]
fn repeated_hour_with_no_step_back_is_reported_once_at_any_batch_size() {
    for (times, expected_count) in [
        ("01:50 02:10 02:40 03:10 03:20", 1),
        ("01:50 02:40 02:10 03:10", 0),
        ("01:50 02:10 02:50 02:45 03:10", 0),
        ("01:50 03:10", 0),
    ] {
        let texts: Vec<_> = times.split(' ').map(|time| format!("2025-10-26 {time}")).collect();
        let texts: Vec<_> = texts.iter().map(String::as_str).collect();
        for batch_size in 1..=texts.len() {
            let now = parse_time("2026-01-01T00:00");
            let mut split = SplitContext { now, ..SplitContext::default() };
            let batches = texts.chunks(batch_size);
            let counts = batches.map(|batch| assign_times("%F %R", batch, &mut split).1);
            assert_eq!(counts.sum::<usize>(), expected_count, "{times} by {batch_size}");
        }
    }
}

#[test]
fn year_is_inferred_only_if_the_times_of_the_file_fit_its_records() {
    let modified = parse_time("2025-06-10T00:00");
    for (created, texts, expected, expected_count) in [
        ("2025-01-01T00:00", &["Jan  1 12:00"][..], &["2025-01-01T11:00"][..], 0),
        ("2025-06-10T00:00", &["May 20 12:00"], &["2025-05-20T10:00"], 0),
        ("2026-01-01T00:00", &["Jun  9 12:00"], &["2025-06-09T10:00"], 0),
        ("2025-06-10T00:00", &["Jan  1 12:00"], &[], 1),
        ("2024-06-01T00:00", &["Jun  1 12:00", "Jun 20 12:00"], &["2025-06-01T10:00"], 1),
    ] {
        let file_times = Some(FileTimes { created: Some(parse_time(created)), modified });
        let mut split = SplitContext { file_times, now: 2 * modified, ..SplitContext::default() };
        let expected = expected.iter().map(|text| parse_time(text)).collect();
        let actual = assign_times("%b %e %R", texts, &mut split);
        assert_eq!(actual, (expected, expected_count), "{created} {texts:?}");
    }
}

#[test]
fn repeated_time_is_resolved_only_by_when_its_split_was_written() {
    let (first, second, much_later) = (1000, 1060, 9000);
    let file = |created, modified| Some(FileTimes { created, modified });
    for (file_times, now, expected) in [
        (None, first, Some(first)),
        (None, second, Some(second)),
        (None, much_later, None),
        (file(Some(first), second), second, Some(first)),
        (file(Some(second - 20), second + 30), much_later, Some(second)),
        (file(Some(much_later), first + 30), much_later, Some(first)),
        (file(Some(much_later), second + 30), much_later, None),
        (file(None, much_later), much_later, None),
    ] {
        let chosen = choose_occurrence(
            [first, second],
            SplitContext { file_times, now, ..SplitContext::default() },
            1,
        );
        assert_eq!(chosen, expected, "{file_times:?} at {now}");
    }
}
