//! The component factory of the simulation: the built-in operators, with mock sinks and user code.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use anyhow::{Context as _, Result};
use async_trait::async_trait;
use gale_spi::*;
use gale_topology::Graph;
use gale_topology::graph::{Component, Stream};
use gale_topology::spec::Kind;
use gale_tuple::Tuple;
use gale_tuple::json::Object;
use serde_json::{Value, json};

use crate::faults::SimulatedHost;

/// The state of the external systems that the mock sinks and bolts write to.
#[derive(Default)]
pub struct ExternalSystems {
    /// The rows that each sink has written, in order.
    pub rows: BTreeMap<String, Vec<Value>>,
    /// Whether the bolts named `writer` fail on every tuple.
    pub is_database_down: bool,
    /// Whether their async calls block until this flag is cleared.
    pub is_database_hung: bool,
    /// The number of calls that have failed because of `is_database_down`.
    pub failed_call_count: usize,
    /// The last committed sequence number, by sink, run and origin.
    commit_markers: BTreeMap<(String, u64, u32), u64>,
}

pub type SharedExternalSystems = Arc<Mutex<ExternalSystems>>;

pub struct TestComponentFactory {
    pub host: Arc<SimulatedHost>,
    pub external: SharedExternalSystems,
}

impl ComponentFactory for TestComponentFactory {
    fn validate_graph(&self, _: &Graph) -> Result<()> {
        Ok(())
    }

    fn create(&self, context: TaskContext<'_>) -> Result<Instance> {
        let (name, external) = (context.component().name.clone(), self.external.clone());
        let recorder = RecordingBolt {
            name: name.clone(),
            task: context.task,
            external: external.clone(),
            is_slow: false,
        };
        Ok(match &context.component().kind {
            Kind::FileSink(_) | Kind::RedisSink(_) => Instance::Sink(
                Box::new(StagingOperator),
                Box::new(MockCommitter { name, external, host: self.host.clone() }),
            ),
            Kind::CustomBolt(custom) | Kind::CustomSink(custom) if custom.name == "delayed" => {
                crate::slow_components::create_delayed(context, external)?
            }
            Kind::PythonSpout(python) | Kind::PythonBolt(python) => {
                crate::hosted::create_instance(context, python, &self.host.injector)?
            }
            Kind::Print => Instance::Bolt(Box::new(recorder)),
            Kind::CustomBolt(custom) if custom.name == "slow" => {
                Instance::Bolt(Box::new(RecordingBolt { is_slow: true, ..recorder }))
            }
            Kind::CustomBolt(custom) if custom.name == "writer" => {
                let writer = DatabaseWriter(external);
                Instance::Bolt(match (&custom.key, custom.concurrency) {
                    (Some(_), _) => gale_operators::custom::create_keyed_operator(context, writer)?,
                    (_, Some(_)) => gale_operators::custom::adapt_async_bolt(context, writer)?,
                    _ => Box::new(writer),
                })
            }
            Kind::CustomBolt(_) => {
                let (odd, even) = (
                    gale_operators::custom::with_user_context(context, |context| {
                        context.stream("odd")
                    })?,
                    gale_operators::custom::with_user_context(context, |context| {
                        context.stream("even")
                    })?,
                );
                Instance::Bolt(Box::new(ParityRouter {
                    odd,
                    even,
                    targets: context.get_subscribers(even),
                }))
            }
            _ => gale_operators::with_timestamps(context, |context| {
                gale_operators::create(context)?.context("no such kind")
            })?,
        })
    }

    fn create_combiner(
        &self,
        bolt: TaskContext<'_>,
        input: &Stream,
    ) -> Result<Option<Box<dyn Operator>>> {
        gale_operators::create_combiner(bolt, input)
    }

    fn create_replay_decoder(&self, spout: TaskContext<'_>) -> Result<Box<dyn Operator>> {
        gale_operators::create_replay_decoder(spout)
    }

    fn create_grouping(&self, _: &str, _: &Stream) -> Result<Box<dyn Grouping>> {
        Ok(Box::new(FirstAndLastGrouping))
    }

    fn describe_state_layout(&self, bolt: TaskContext<'_>) -> Result<Option<StateLayout>> {
        gale_operators::describe_state_layout(bolt)
    }

    fn create_migration(&self, bolt: TaskContext<'_>, stored_signature: &str) -> Result<Migration> {
        gale_operators::create_migration(bolt, stored_signature)
    }

    fn may_block(&self, component: &Component) -> bool {
        matches!(&component.kind, Kind::CustomBolt(custom) if custom.name == "slow" || (custom.name == "delayed" && custom.concurrency.is_none()))
    }
}

/// Records each tuple immediately, as `print` does, with the index of the receiving task.
struct RecordingBolt {
    name: String,
    task: usize,
    external: SharedExternalSystems,
    is_slow: bool,
}

impl RecordingBolt {
    fn record_row(&self, mut row: Value) {
        row["task"] = self.task.into();
        self.external.lock().unwrap().rows.entry(self.name.clone()).or_default().push(row);
    }
}

impl Operator for RecordingBolt {
    fn execute(
        &mut self,
        input: Input<'_>,
        tuple: Tuple<'_>,
        _: &mut Output,
    ) -> Result<(), BadTuple> {
        if self.is_slow {
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
        self.record_row(json!(Object { names: input.fields, tuple }));
        Ok(())
    }

    fn tick(&mut self, _: &mut Output) {
        self.record_row(json!({"tick": true}));
    }
}

/// Emits odd numbers on one stream, and even ones directly. It panics on 13, after emitting.
struct ParityRouter {
    odd: usize,
    even: usize,
    targets: Vec<u32>,
}

impl Operator for ParityRouter {
    fn execute(
        &mut self,
        _: Input<'_>,
        tuple: Tuple<'_>,
        out: &mut Output,
    ) -> Result<(), BadTuple> {
        let seq = tuple.get(0).as_whole().ok_or("not a number")? as usize;
        match seq % 2 {
            0 => {
                out.direct(self.even, self.targets[seq / 2 % self.targets.len()]).push_tuple(tuple)
            }
            _ => out.stream(self.odd).push_tuple(tuple),
        }
        assert!(seq != 13, "rejected");
        Ok(())
    }
}

/// Simulates a database write, and then emits the number. It always fails on `BAD_NUMBERS`.
struct DatabaseWriter(SharedExternalSystems);

pub const BAD_NUMBERS: [Range<i64>; 3] = [20..21, 150..190, 1000..6000];

impl DatabaseWriter {
    fn write_tuple(&self, tuple: Tuple<'_>, out: &mut Output) -> Result<(), BadTuple> {
        let (seq, mut external) =
            (tuple.get(0).as_int().ok_or("not a number")?, self.0.lock().unwrap());
        if external.is_database_down {
            external.failed_call_count += 1;
            return Err("the database is down".into());
        } else if BAD_NUMBERS.iter().any(|range| range.contains(&seq)) {
            return Err("a bad number".into());
        }
        out.emit([seq.into()]);
        Ok(())
    }
}

impl Operator for DatabaseWriter {
    fn execute(
        &mut self,
        _: Input<'_>,
        tuple: Tuple<'_>,
        out: &mut Output,
    ) -> Result<(), BadTuple> {
        self.write_tuple(tuple, out)
    }
}

impl KeyedBolt for DatabaseWriter {
    type State = ();

    fn execute(
        &mut self,
        _: &mut Key<'_, ()>,
        _: Input<'_>,
        tuple: Tuple<'_>,
        out: &mut Output,
    ) -> Result<(), BadTuple> {
        self.write_tuple(tuple, out)
    }
}

#[async_trait]
impl AsyncBolt for DatabaseWriter {
    async fn execute(
        &self,
        _: Input<'_>,
        tuple: Tuple<'_>,
        out: &mut Output,
    ) -> Result<(), BadTuple> {
        while self.0.lock().unwrap().is_database_hung {
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
        self.write_tuple(tuple, out)
    }
}

struct FirstAndLastGrouping;

impl Grouping for FirstAndLastGrouping {
    fn choose(&mut self, _: Tuple<'_>, tasks: Range<usize>, send: &mut dyn FnMut(usize)) {
        [tasks.start, tasks.end - 1].into_iter().for_each(send);
    }
}

struct StagingOperator;

impl Operator for StagingOperator {
    fn execute(
        &mut self,
        input: Input<'_>,
        tuple: Tuple<'_>,
        out: &mut Output,
    ) -> Result<(), BadTuple> {
        out.rows().row(|row| row.object(input.fields, tuple));
        Ok(())
    }
}

/// Keeps a commit marker for each run and origin, as the real sinks do. It rejects the row whose `seq` is 77.
struct MockCommitter {
    name: String,
    external: SharedExternalSystems,
    host: Arc<SimulatedHost>,
}

#[async_trait]
impl SinkCommitter for MockCommitter {
    fn describe_target(&self) -> Option<String> {
        Some(self.name.clone())
    }

    async fn commit(
        &mut self,
        batch: &PendingBatch,
        acknowledged: &[PendingBatchId],
    ) -> Result<Vec<RejectedRow>> {
        let (name, external, id) = (self.name.clone(), self.external.clone(), batch.id);
        let acknowledged = acknowledged.to_vec();
        let (rejected, accepted): (Vec<_>, Vec<_>) =
            batch.rows.iter().map(|row| json!(row.get(0))).partition(|row| row["seq"] == 77);
        let write = async move {
            let mut systems = external.lock().unwrap();
            let is_written = |id: &PendingBatchId| {
                systems.commit_markers.get(&(name.clone(), id.run, id.origin)) >= Some(&id.sequence)
            };
            anyhow::ensure!(
                acknowledged.iter().all(is_written),
                DataLoss("a marker is missing".into())
            );
            if !is_written(&id) {
                systems.commit_markers.insert((name.clone(), id.run, id.origin), id.sequence);
                systems.rows.entry(name).or_default().extend(accepted);
            }
            Ok(rejected
                .iter()
                .map(|row| RejectedRow {
                    reason: "refused".into(),
                    display_text: row["seq"].to_string(),
                    row: None,
                })
                .collect())
        };
        self.host.call_remote(write).await
    }
}
