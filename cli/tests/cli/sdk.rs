//! Components written on the SDK, run by its test kit.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use gale::prelude::*;
use gale::testing::{Outcome, run, run_bolt};
use serde_json::{Value as Json, json};

fn create_numbers(count: i64) -> Vec<Json> {
    (0..count).map(|n| json!({"n": n, "k": "a"})).collect()
}

/// Runs `custom` on `visits`, each a key `k` and an event time in seconds.
fn run_timed(registry: Registry, custom: Json, visits: &[(&str, i64)]) -> Outcome {
    let records: Vec<_> =
        visits.iter().map(|(k, at)| json!({"k": k, "at": at}).to_string()).collect();
    let spec = json!({
        "spouts": {"visits": {
            "generate": {"count": records.len(), "records": records},
            "decode": {"format": "json", "fields": ["k", "at"]},
            "eventTime": {"field": "at", "format": "unix"},
        }},
        "bolts": {
            "own": {"replicas": 2, "inputs": [{"from": "visits"}], "custom": custom},
            "show": {"inputs": [{"from": "own"}], "print": {}},
        },
    });
    let mut outcome = run_spec(registry, spec).unwrap();
    outcome.printed.values_mut().for_each(|rows| rows.sort_by_key(Json::to_string));
    outcome
}

/// Fails once on 1, and always panics on 2, each time after it has changed its state and emitted.
struct Flaky(Vec<i64>);

impl KeyedBolt for Flaky {
    type State = i64;

    fn execute(
        &mut self,
        key: &mut Key<i64>,
        input: Input,
        tuple: Tuple,
        out: &mut Output,
    ) -> Result<(), BadTuple> {
        let n = input.get(tuple, "n")?.as_int().unwrap();
        *key.state_mut() += 1;
        out.emit([n.into(), (*key.state()).into()]);
        out.stream(1).push(&[(self.0.len() as i64).into()]);
        let is_first_attempt = !self.0.contains(&n);
        self.0.push(n);
        assert!(n != 2, "no twos");
        if n == 1 && is_first_attempt { Err("not yet".into()) } else { Ok(()) }
    }
}

#[test]
fn a_failed_call_leaves_no_output_or_state_and_is_retried_before_it_is_a_dead_letter() {
    let registry = Registry::default().keyed_bolt("flaky", |_| Ok(Flaky(Vec::new())));
    let custom = json!({"name": "flaky", "key": ["k"], "outputs": {"default": ["n", "seen"], "side": ["call"]}});
    let outcome = run_bolt(registry, custom, &create_numbers(4)).unwrap();
    assert_eq!(
        outcome.printed["default"],
        [(0, 1), (1, 2), (3, 3)].map(|(n, seen)| json!({"n": n, "seen": seen}))
    );
    assert_eq!(outcome.printed["side"], [0, 2, 6].map(|call| json!({"call": call})));
    let [dead_letter] = &outcome.dead_letters[..] else { panic!("{outcome:?}") };
    assert_eq!(
        (&dead_letter["reason"], &dead_letter["tuple"]["n"]),
        (&json!("panic: no twos"), &json!(2))
    );
}

/// Emits a key's visit count one minute after its last visit.
struct Inactivity;

impl KeyedBolt for Inactivity {
    type State = i64;

    fn execute(
        &mut self,
        key: &mut Key<i64>,
        _: Input,
        tuple: Tuple,
        _: &mut Output,
    ) -> Result<(), BadTuple> {
        *key.state_mut() += 1;
        key.timer = tuple.time().map(|time| time + 60_000_000);
        Ok(())
    }

    fn timer(&mut self, key: &mut Key<i64>, time: i64, out: &mut Output) -> Result<(), BadTuple> {
        out.emit([key.fields.get(0), (*key.state()).into(), (time / 1_000_000).into()]);
        key.clear();
        Ok(())
    }
}

#[test]
fn only_a_keys_latest_timer_fires() {
    let registry = Registry::default().keyed_bolt("inactivity", |_| Ok(Inactivity));
    let custom = json!({"name": "inactivity", "key": ["k"], "timers": "1s", "outputs": {"default": ["k", "visits", "at"]}});
    let outcome = run_timed(registry, custom, &[("a", 10), ("b", 20), ("a", 30)]);
    assert_eq!(
        outcome.printed["show"],
        [json!({"k": "b", "visits": 1, "at": 80}), json!({"k": "a", "visits": 2, "at": 90})]
    );
}

struct SumSeconds;

impl WindowBolt for SumSeconds {
    fn execute(&mut self, input: Input, window: Window, out: &mut Output) -> Result<(), BadTuple> {
        let sum: i64 =
            window.tuples().filter_map(|tuple| input.get(tuple, "at").ok()?.as_int()).sum();
        out.emit([window.key.get(0), sum.into()]);
        Ok(())
    }
}

#[test]
fn a_window_bolt_sees_each_windows_tuples() {
    let registry = Registry::default().window_bolt("seconds", |_| Ok(SumSeconds));
    let custom = json!({"name": "seconds", "key": ["k"], "window": {"length": "2m", "slide": "1m"}, "outputs": {"default": ["k", "sum"]}});
    let outcome = run_timed(registry, custom, &[("a", 10), ("b", 20), ("a", 70)]);
    let expected = [("a", 10), ("a", 70), ("a", 80), ("b", 20), ("b", 20)];
    assert_eq!(outcome.printed["show"], expected.map(|(k, sum)| json!({"k": k, "sum": sum})));
}

/// Tracks the current and the maximum number of calls in flight.
struct Delayed(Arc<[AtomicUsize; 2]>);

#[async_trait]
impl AsyncBolt for Delayed {
    async fn execute(
        &self,
        input: Input<'_>,
        tuple: Tuple<'_>,
        out: &mut Output,
    ) -> Result<(), BadTuple> {
        let (n, [in_flight, max_in_flight]) = (input.get(tuple, "n")?.as_int().unwrap(), &*self.0);
        max_in_flight.fetch_max(in_flight.fetch_add(1, SeqCst) + 1, SeqCst);
        while max_in_flight.load(SeqCst) < 4 {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        tokio::time::sleep(Duration::from_millis(n as u64 % 3 * 4)).await;
        in_flight.fetch_sub(1, SeqCst);
        out.emit([n.into()]);
        if n == 5 { Err("no fives".into()) } else { Ok(()) }
    }
}

#[test]
fn an_async_bolt_overlaps_its_calls_up_to_the_bound_and_keeps_their_order() {
    let calls = Arc::<[AtomicUsize; 2]>::default();
    let shared = calls.clone();
    let registry = Registry::default().async_bolt("slow", move |_| Ok(Delayed(shared.clone())));
    let custom = json!({"name": "slow", "concurrency": 4, "outputs": {"default": ["n"]}});
    let outcome = run_bolt(registry, custom, &create_numbers(40)).unwrap();
    assert_eq!(
        outcome.printed["default"],
        (0..40).filter(|&n| n != 5).map(|n| json!({"n": n})).collect::<Vec<_>>()
    );
    assert_eq!(
        (calls[1].load(SeqCst), &outcome.dead_letters[0]["reason"]),
        (4, &json!("no fives"))
    );
}

/// Emits the configured `step` multiplied by the value of its counter.
struct Metered(i64, Box<dyn Fn() -> f64 + Send>);

impl Bolt for Metered {
    fn execute(&mut self, _: Input, _: Tuple, out: &mut Output) -> Result<(), BadTuple> {
        out.emit([(self.0 * self.1() as i64).into()]);
        Ok(())
    }
}

#[test]
fn config_is_typed_and_settings_must_match_the_code() {
    let run_with = |overrides: Json| {
        let registry = Registry::default().bolt("metered", |context| {
            let (config, counter): (BTreeMap<String, i64>, _) =
                (context.config()?, context.counter("calls"));
            let count = move || {
                counter.inc();
                counter.get()
            };
            Ok(Metered(config["step"], Box::new(count)))
        });
        let mut custom =
            json!({"name": "metered", "config": {"step": 5}, "outputs": {"default": ["n"]}});
        custom.as_object_mut().unwrap().extend(overrides.as_object().unwrap().clone());
        run_bolt(registry, custom, &create_numbers(2)).map_err(|error| format!("{error:#}"))
    };
    assert_eq!(
        run_with(json!({})).unwrap().printed["default"],
        [json!({"n": 5}), json!({"n": 10})]
    );
    for (overrides, expected) in [
        (json!({"config": {"step": "five"}}), "five"),
        (json!({"concurrency": 2}), "takes no `custom.concurrency`"),
        (json!({"outputs": {"default": ["n", "m"]}}), "emitted 1 values"),
        (json!({"name": "meterd"}), "metered"),
    ] {
        let error = run_with(overrides).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

/// A list that cannot be serialized once it has a 2.
#[derive(Clone, Default, serde::Deserialize)]
struct Unserializable(Vec<i64>);

impl serde::Serialize for Unserializable {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0.contains(&2) {
            true => Err(serde::ser::Error::custom("it has a 2")),
            false => self.0.serialize(serializer),
        }
    }
}

struct Collector;

impl KeyedBolt for Collector {
    type State = Unserializable;

    fn execute(
        &mut self,
        key: &mut Key<Unserializable>,
        input: Input,
        tuple: Tuple,
        out: &mut Output,
    ) -> Result<(), BadTuple> {
        key.state_mut().0.extend(input.get(tuple, "n")?.as_int());
        out.emit([key.state().0.iter().sum::<i64>().into()]);
        Ok(())
    }
}

#[test]
fn a_tuple_that_makes_a_state_unserializable_is_rolled_back_and_rejected() {
    let registry = Registry::default().keyed_bolt("collector", |_| Ok(Collector));
    let custom = json!({"name": "collector", "key": ["k"], "outputs": {"default": ["sum"]}});
    let outcome = run_bolt(registry, custom, &create_numbers(4)).unwrap();
    assert_eq!(outcome.printed["default"], [0, 1, 4].map(|sum| json!({"sum": sum})));
    assert_eq!(
        outcome.dead_letters[0]["reason"],
        "the key's state cannot be serialized: it has a 2"
    );
}

/// Counts down from its saved position, and sends each number to the stream `numbers`.
struct Countdown {
    next: i64,
    stream: usize,
}

impl Spout for Countdown {
    fn next(&mut self, out: &mut Output, _: usize) -> Result<Flow> {
        out.stream(self.stream).push(&[self.next.into()]);
        self.next -= 1;
        Ok(if self.next > 0 { Flow::More } else { Flow::Ended })
    }

    fn save(&mut self, _: u64, snapshot: &mut Snapshot) {
        snapshot.item(|item| item.value(self.next));
    }
}

/// Sends a tuple to the task whose index is the tuple's field modulo the number of tasks.
struct Modulo(usize);

impl Grouping for Modulo {
    fn choose(&mut self, tuple: Tuple, tasks: Range<usize>, send: &mut dyn FnMut(usize)) {
        send(tuple.get(self.0).as_int().unwrap() as usize % tasks.len());
    }
}

/// Emits its input with the name and index of its task.
struct Labeler(String);

impl Bolt for Labeler {
    fn execute(&mut self, _: Input, tuple: Tuple, out: &mut Output) -> Result<(), BadTuple> {
        out.emit([tuple.get(0), self.0.as_str().into()]);
        Ok(())
    }
}

fn run_spec(registry: Registry, spec: Json) -> Result<Outcome> {
    let topology = json!({"apiVersion": "gale.dev/v1alpha1", "kind": "Topology", "metadata": {"name": "job"}, "spec": spec});
    run(registry, &topology.to_string())
}

#[test]
fn a_spout_a_grouping_and_a_bolt_are_created_from_their_context() {
    let registry = Registry::default()
        .spout("countdown", |context| {
            let next = context.items().find_map(|item| item.get(0).as_int()).unwrap_or(3);
            Ok(Countdown { next, stream: context.stream("numbers")? })
        })
        .grouping("modulo", |stream| Ok(Modulo(stream.slot("n").unwrap())))
        .bolt("labeler", |context| {
            let name = &context.component().name;
            Ok(Labeler(format!("{name} {}/{}", context.task, context.tasks())))
        });
    let input =
        json!({"from": "source", "stream": "numbers", "grouping": "custom", "name": "modulo"});
    let spec = json!({
        "spouts": {"source": {"custom": {"name": "countdown", "outputs": {"default": ["x"], "numbers": ["n"]}}}},
        "bolts": {
            "label": {"replicas": 2, "inputs": [input], "custom": {"name": "labeler", "outputs": {"default": ["n", "task"]}}},
            "show": {"inputs": [{"from": "label"}], "print": {}},
        },
    });
    let mut rows = run_spec(registry, spec).unwrap().printed.remove("show").unwrap();
    rows.sort_by_key(|row| row["n"].as_i64());
    let expected = [(1, "label 1/2"), (2, "label 0/2"), (3, "label 1/2")];
    assert_eq!(rows, expected.map(|(n, task)| json!({"n": n, "task": task})));
}

/// A destination with transactions.
#[derive(Default)]
struct Database {
    markers: BTreeMap<String, u64>,
    rows: Vec<i64>,
    call_count: usize,
}

/// Rejects the number 2. Its first call fails after the commit, and its second panics.
struct DatabaseSink(Arc<Mutex<Database>>);

#[async_trait]
impl Sink for DatabaseSink {
    async fn commit(&mut self, batch: SinkBatch<'_>) -> Result<Vec<Rejection>> {
        let numbers: Vec<_> = batch.rows().map(|row| row.get("n").as_int().unwrap()).collect();
        let call_count = {
            let database = &mut *self.0.lock().unwrap();
            let committed = database.markers.entry(batch.marker.into()).or_default();
            if batch.sequence > *committed {
                *committed = batch.sequence;
                database.rows.extend(numbers.iter().filter(|&&n| n != 2));
            }
            database.call_count += 1;
            database.call_count
        };
        anyhow::ensure!(call_count != 1, "the connection was reset");
        assert!(call_count != 2, "the driver panicked");
        let reject = |row_index| Rejection { row_index, reason: "no twos".into() };
        Ok(numbers.iter().position(|&n| n == 2).map(reject).into_iter().collect())
    }
}

#[test]
fn a_sink_writes_each_row_once_through_errors_and_its_rejections_are_dead_letters() {
    let database = Arc::<Mutex<Database>>::default();
    let run_with = |custom: Json| {
        let shared = database.clone();
        let registry =
            Registry::default().sink("database", move |_| Ok(DatabaseSink(shared.clone())));
        run_bolt(registry, custom, &create_numbers(4))
    };
    let outcome = run_with(json!({"name": "database", "delivery": "exactlyOnce"})).unwrap();
    assert_eq!(database.lock().unwrap().rows, [0, 1, 3]);
    let [dead_letter] = &outcome.dead_letters[..] else { panic!("{outcome:?}") };
    assert_eq!(
        (&dead_letter["reason"], &dead_letter["tuple"]),
        (&json!("no twos"), &json!(r#"{"k":"a","n":2}"#))
    );

    for (custom, expected) in [
        (json!({"name": "database"}), "needs `custom.delivery`"),
        (
            json!({"name": "database", "delivery": "exactlyOnce", "outputs": {"default": ["n"]}}),
            "custom.outputs",
        ),
    ] {
        let error = format!("{:#}", run_with(custom).unwrap_err());
        assert!(error.contains(expected), "{error}");
    }
}
