//! Computes results from an aggregate's stored entries, for `gale state dump`.

use anyhow::{Result, anyhow};
use gale_state::{KeyedStateBackend, TableOptions, TableState, WindowState};
use gale_topology::graph::{AggregateSignature, FunctionKind};
use gale_topology::spec;
use gale_tuple::{BatchBuilder, Entry, Tuple, Value};

use super::accumulators::Accumulators;
use super::deferred::is_deferred;
use super::time_windows::create_window_state;
use crate::window::PaneAssigner;

/// The stored state of an aggregate that has no window or has time windows.
pub struct StoredAggregate {
    key_names: Vec<String>,
    result_names: Vec<String>,
    state: RestoredState,
}

enum RestoredState {
    Running(Box<KeyedStateBackend<TableState<Accumulators>>>),
    TimeWindows(Box<KeyedStateBackend<WindowState<Accumulators>>>, PaneAssigner),
}

impl StoredAggregate {
    /// Creates a state with no entries. Returns `None` if `signature` and `settings` describe any other
    /// kind of state.
    pub fn new<'a>(
        signature: &str,
        settings: spec::Aggregate,
        items: impl Iterator<Item = Tuple<'a>>,
    ) -> Option<Self> {
        let (result_names, functions): (_, Vec<_>) = AggregateSignature::parse(signature)?
            .results
            .into_iter()
            .map(|(name, function)| {
                // The signature omits the fraction of a percentile.
                let call = settings.compute.get(name).map(|call| FunctionKind::parse_call(call));
                (name.to_string(), call.and_then(Result::ok).unwrap_or(function))
            })
            .unzip();
        let accumulators = Accumulators::new(&functions);
        let state = match &settings.window {
            Some(window) => {
                let assigner = PaneAssigner::new(window).ok()?;
                let state = create_window_state(accumulators, &assigner, false, items);
                RestoredState::TimeWindows(Box::new(KeyedStateBackend::new(state)), assigner)
            }
            None => {
                let table = TableState::new(accumulators, TableOptions::default());
                RestoredState::Running(Box::new(KeyedStateBackend::new(table)))
            }
        };
        Some(StoredAggregate { key_names: settings.by, result_names, state })
    }

    /// Adds one stored entry. Deferred partials and the entries of expired panes are skipped.
    pub fn add_entry(&mut self, entry: Entry<'_>) -> Result<()> {
        match &mut self.state {
            _ if is_deferred(entry) => Ok(()),
            RestoredState::Running(backend) => backend.restore(entry),
            RestoredState::TimeWindows(backend, _) => backend.restore(entry),
        }
    }

    /// Calls `visit` with each key as an object, its pane's start and end time if it has a pane, and its
    /// results as an object.
    pub fn visit_results(
        &self,
        mut visit: impl FnMut(Value<'_>, Option<[Value<'_>; 2]>, Value<'_>) -> Result<()>,
    ) -> Result<()> {
        let tables = match &self.state {
            RestoredState::Running(backend) => vec![(None, backend.state.rows())],
            RestoredState::TimeWindows(backend, assigner) => (backend.state.panes().iter())
                .map(|(&pane, table)| {
                    let bounds = [pane, pane + 1].map(|pane| assigner.get_start_time(pane));
                    (Some(bounds.map(Value::Time)), table.rows())
                })
                .collect(),
        };
        for (bounds, table) in tables {
            for slot in 0..table.keys.len() {
                let mut results = BatchBuilder::default();
                results
                    .try_row(|row| table.columns.write_results(slot, row))
                    .map_err(|reason| anyhow!(reason))?;
                let mut objects = BatchBuilder::default();
                objects.row(|row| {
                    row.object(&self.key_names, Tuple::new(table.keys.get_key(slot)));
                    results.iter().for_each(|results| row.object(&self.result_names, results));
                });
                objects.iter().try_for_each(|row| visit(row.get(0), bounds, row.get(1)))?;
            }
        }
        Ok(())
    }
}
