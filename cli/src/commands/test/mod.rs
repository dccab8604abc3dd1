//! `gale test`

mod compare;
mod file;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use gale_topology::Graph;
use gale_topology::spec::Kind;
use gale_worker::Registry;
use gale_worker::testing::{Session, Substitutes, is_built_in_sink};

use self::compare::{SinkContent, describe_difference};
use self::file::{Rows, TestCase, TestFile};
use super::manifest::load_manifest;
use crate::args;
use crate::error::create_input_error;

/// Runs the tests of all `paths`, and prints the result of each.
pub async fn run_test_files(paths: &[PathBuf], registry: Arc<Registry>) -> Result<ExitCode> {
    let (mut passed_count, mut failed_count) = (0, 0);
    for path in paths {
        let (graph, tests) = load_tests(path)?;
        for test in tests {
            let name = test.name.clone();
            let failure = match run_test(&graph, test, registry.clone()).await {
                Ok(difference) => difference,
                Err(error) => format!("  {error:#}\n"),
            };
            let (label, count) = match failure.is_empty() {
                true => ("ok  ", &mut passed_count),
                false => ("FAIL", &mut failed_count),
            };
            *count += 1;
            print!("{label} {}: {name}\n{failure}", path.display());
        }
    }
    println!("{passed_count} passed, {failed_count} failed");
    Ok(if failed_count == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn load_tests(path: &Path) -> Result<(Graph, Vec<TestCase>)> {
    let locate_error = |cause| create_input_error(format!("{}: {cause}", path.display()));
    let file = TestFile::read(path).map_err(locate_error)?;
    let manifest =
        args::Manifest { file: path.with_file_name(&file.topology), overrides: file.set };
    let (_, graph) = load_manifest(&manifest)?;
    if graph.spec.java.is_some() {
        return Err(locate_error(
            "`gale test` cannot run `java` components; use `gale local`".into(),
        ));
    }
    let tests = file.tests.into_iter().enumerate().map(|(index, test)| {
        TestCase::parse(test, &graph)
            .map_err(|cause| locate_error(format!("tests[{index}]: {cause}")))
    });
    let tests = tests.collect::<Result<_>>()?;
    Ok((graph, tests))
}

/// Replaces everything that needs a server, and the user's own sinks that the test has expectations for.
fn select_substitutes(graph: &Graph, test: &TestCase) -> Substitutes {
    let mut substitutes = Substitutes::default();
    for component in &graph.components {
        let name = component.name.clone();
        if component.is_spout() {
            substitutes.spouts.insert(name);
        } else if let Kind::Lookup(lookup) = &component.kind {
            let empty =
                if lookup.redis.is_some() { serde_json::json!({}) } else { serde_json::json!([]) };
            let content = test.lookups.get(&name).cloned().unwrap_or(empty);
            substitutes.lookups.insert(name, content);
        } else if is_built_in_sink(component)
            || test.list_expected_sinks().any(|sink| *sink == name)
        {
            substitutes.sinks.insert(name);
        }
    }
    substitutes
}

/// Returns the first differences from the expected output, or an empty string if there are none.
async fn run_test(graph: &Graph, test: TestCase, registry: Arc<Registry>) -> Result<String> {
    let substitutes = select_substitutes(graph, &test);
    let recorded = graph.components.iter().filter(|sink| substitutes.sinks.contains(&sink.name));
    let mut contents: BTreeMap<_, _> =
        recorded.map(|sink| (sink.name.clone(), SinkContent::new(graph, sink))).collect();
    let mut session = Session::start(registry, graph.clone(), substitutes)?;
    let mut compare_sinks = |session: &mut Session, expected: &Rows, moment: &str| {
        let mut differences = String::new();
        for (name, rows) in session.take_received() {
            let Some(content) = contents.get_mut(&name) else { continue };
            content.apply_rows(rows);
            if let Some(expected) = expected.get(&name) {
                let subject = format!("`{name}` {moment}");
                differences += &describe_difference(&subject, expected, content.take_rows());
            }
        }
        differences
    };
    for (spout, records) in test.input {
        session.send_records(&spout, records).await?;
    }
    for (index, step) in test.steps.into_iter().enumerate() {
        if let Some(time) = step.time {
            session.advance_time(time.as_microsecond()).await?;
        }
        for (spout, records) in step.input {
            session.send_records(&spout, records).await?;
        }
        let differences =
            compare_sinks(&mut session, &step.expect, &format!("after steps[{index}]"));
        if !differences.is_empty() {
            return Ok(differences);
        }
    }
    let dead_letters = session.finish().await?;
    Ok(compare_sinks(&mut session, &test.expect, "at the end of the input")
        + &describe_difference("the dead letters", &test.dead_letters, dead_letters))
}
