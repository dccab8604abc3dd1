//! Runs a bolt or a whole topology in a unit test, on the real engine, with nothing on disk.
//!
//! ```
//! use gale_api::{BadTuple, Bolt, Input, Output};
//! use gale_tuple::Tuple;
//! use gale_worker::{Registry, testing};
//! use serde_json::json;
//!
//! struct Length;
//!
//! impl Bolt for Length {
//!     fn execute(&mut self, input: Input, tuple: Tuple, out: &mut Output) -> Result<(), BadTuple> {
//!         out.emit([(input.text(tuple, "word")?.len() as i64).into()]);
//!         Ok(())
//!     }
//! }
//!
//! let registry = Registry::default().bolt("length", |_| Ok(Length));
//! let custom = json!({"name": "length", "outputs": {"default": ["length"]}});
//! let outcome = testing::run_bolt(registry, custom, &[json!({"word": "gale"}), json!({"word": 7})])?;
//! assert_eq!(outcome.printed["default"], [json!({"length": 4})]);
//! assert_eq!(outcome.dead_letters[0]["reason"], "`word` is int 7, not text");
//! # anyhow::Ok(())
//! ```

mod factory;
mod fixture;
mod session;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Result, anyhow};
use gale_manifest::Manifest;
use gale_topology::Graph;
use gale_topology::spec::Kind;
use serde_json::{Value, json};

#[doc(hidden)]
pub use self::factory::{Substitutes, is_built_in_sink};
#[doc(hidden)]
pub use self::session::Session;
use crate::Registry;

/// The output of a test run.
#[derive(Debug, Default)]
pub struct Outcome {
    /// The tuples of each `print` bolt, by its name.
    pub printed: BTreeMap<String, Vec<Value>>,
    /// The dead letters, each with `component`, `reason`, `time` and `tuple`.
    pub dead_letters: Vec<Value>,
}

/// Feeds `tuples`, which are objects, to one task of the bolt with these `custom` settings. Each of its
/// streams is printed under its own name.
pub fn run_bolt(registry: Registry, custom: Value, tuples: &[Value]) -> Result<Outcome> {
    let fields: BTreeSet<_> =
        tuples.iter().filter_map(Value::as_object).flat_map(|tuple| tuple.keys()).collect();
    let generate = json!({"count": tuples.len(), "records": tuples.iter().map(Value::to_string).collect::<Vec<_>>()});
    let mut spec = json!({
        "spouts": {"test-input": {"generate": generate, "decode": {"format": "json", "optional": fields}}},
        "bolts": {"test-bolt": {"inputs": [{"from": "test-input"}], "custom": custom}},
    });
    for stream in custom["outputs"].as_object().into_iter().flat_map(|outputs| outputs.keys()) {
        spec["bolts"][stream] =
            json!({"inputs": [{"from": "test-bolt", "stream": stream}], "print": {}});
    }
    run_graph(registry, Graph::from_json(&spec)?)
}

/// Runs the Topology in `manifest` until its input ends, which must be within a minute. Components that
/// leave `replicas` out get one.
pub fn run(registry: Registry, manifest: &str) -> Result<Outcome> {
    run_graph(registry, Manifest::parse(manifest).map_err(|cause| anyhow!(cause))?.validate()?)
}

fn run_graph(registry: Registry, graph: Graph) -> Result<Outcome> {
    let print_bolts = graph.components.iter().filter(|bolt| bolt.kind == Kind::Print);
    let sinks = print_bolts.map(|bolt| bolt.name.clone()).collect();
    tokio::runtime::Runtime::new()?.block_on(async {
        let substitutes = Substitutes { sinks, ..Substitutes::default() };
        let mut session = Session::start(Arc::new(registry), graph, substitutes)?;
        let dead_letters = session.finish().await?;
        Ok(Outcome { printed: session.take_received(), dead_letters })
    })
}
