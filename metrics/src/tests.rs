use gale_topology::status::{EventTimeStatus, Phase, TopologyStatus, WorkerStatus};
use gale_topology::{Graph, Plan};
use serde_json::{Value, json};

use crate::*;

/// A running topology on one worker, whose spout is `read`.
struct Fixture {
    plan: Plan,
    rates: WorkerMetrics,
    status: TopologyStatus,
    problems: Vec<String>,
}

impl Fixture {
    fn new(bolts: Value) -> Self {
        let spouts = json!({"read": {"generate": {}}, "other": {"generate": {}}});
        let graph = Graph::from_json(&json!({"spouts": spouts, "bolts": bolts})).unwrap();
        let status = TopologyStatus { phase: Some(Phase::Running), ..TopologyStatus::default() };
        Fixture {
            plan: Plan::new(graph, 1),
            rates: WorkerMetrics::default(),
            status,
            problems: Vec::new(),
        }
    }

    /// Returns a topology with a saturated `shell` bolt `slow`.
    fn with_slow_bolt(input: Value) -> Self {
        let mut fixture =
            Fixture::new(json!({"slow": {"inputs": [input], "shell": {"command": ["x"]}}}));
        fixture.rates.get_task_mut("slow", 0).waiting = 1.0;
        fixture
    }

    fn set_output(&mut self, component: &str, rate: f64) -> &mut TaskValues {
        let task = self.rates.get_task_mut(component, 0);
        task.emitted.insert("default".into(), rate);
        task
    }

    fn measure_components(&self) -> (Measurement, Vec<ComponentView>) {
        let measurement = Measurement([("worker".into(), self.rates.clone())].into());
        let tasks =
            (self.plan.graph.components.iter()).map(|component| (component.name.clone(), vec![0]));
        let workers = [WorkerStatus { name: "worker".into(), node: None, tasks: tasks.collect() }];
        let components = measurement.build_component_views(&self.plan, &workers);
        (measurement, components)
    }

    fn get_view(&self, name: &str) -> ComponentView {
        self.measure_components().1.into_iter().find(|view| view.name == name).unwrap()
    }

    fn get_diagnosis(&self) -> Diagnosis {
        let (measurement, components) = self.measure_components();
        diagnose_topology(
            &self.status,
            &self.problems,
            Some(&self.plan),
            Some((&measurement, &components)),
        )
    }
}

/// Samples a spout once a second, and returns its rates after each sample. `get_totals` returns the
/// numbers of records that have arrived and that have been read at a time.
fn sample_spout(seconds: u32, get_totals: impl Fn(f64) -> (f64, f64)) -> Vec<WorkerMetrics> {
    let mut window = SampleWindow::default();
    let take_sample = |seconds: f64| {
        let (arrived, read) = get_totals(seconds);
        let mut totals = WorkerMetrics::default();
        let task = totals.get_task_mut("read", 0);
        task.emitted.insert("default".into(), read);
        task.lag = Some(Lag { amount: arrived - read, unit: LagUnit::Records, growth: 0.0 });
        window.push_sample(Sample { run_number: 1, seconds, totals });
        window.compute_rates()
    };
    (0..seconds).map(f64::from).map(take_sample).collect()
}

#[test]
fn state_is_summed_over_tasks_and_its_hit_ratio_covers_only_recent_lookups() {
    let mut fixture = Fixture::with_slow_bolt(json!({"from": "read"}));
    assert_eq!(fixture.get_view("slow").state_hit_ratio, None);
    let mut window = SampleWindow::default();
    for seconds in [0.0, 1.0, 2.0] {
        let mut totals = WorkerMetrics::default();
        for (task, miss_rate) in [(0, 10.0), (1, 40.0)] {
            let (lookups, misses) = (5000.0 + 100.0 * seconds, 5000.0 + miss_rate * seconds);
            totals.get_task_mut("slow", task).state =
                StateValues { memory: 3.0, disk: 20.0, lookups, misses };
        }
        window.push_sample(Sample { run_number: 1, seconds, totals });
    }
    fixture.rates = window.compute_rates();
    let view = fixture.get_view("slow");
    assert_eq!((view.state_memory, view.state_disk, view.state_hit_ratio), (6.0, 40.0, Some(0.75)));
}

#[test]
fn a_spout_that_reads_in_bursts_has_a_steady_rate_and_a_growing_lag() {
    let mut fixture = Fixture::with_slow_bolt(json!({"from": "read"}));
    let samples = sample_spout(90, |time| (300.0 * time, 300.0 * (time * 46.0 / 300.0).floor()));
    for rates in &samples[20..] {
        fixture.rates.tasks.extend(rates.tasks.clone());
        let ComponentView { metrics, lag, .. } = fixture.get_view("read");
        assert!((42.0..51.0).contains(&metrics.emitted), "{metrics:?}");
        assert!((249.0..258.0).contains(&lag.unwrap().total.growth), "{lag:?}");
        assert_eq!(lag.unwrap().trend, LagTrend::Growing);
        assert_eq!(fixture.get_diagnosis().headline, "Held back by `slow`");
    }
}

#[test]
fn a_continuous_rate_follows_a_step_and_a_stop_within_the_window() {
    let samples = sample_spout(60, |time| {
        let read = 100.0 * time.min(40.0) + 400.0 * (time.clamp(20.0, 40.0) - 20.0);
        (read, read)
    });
    let rates = [20, 24, 40, 44].map(|second| samples[second].tasks["read"][&0].sum_output());
    assert_eq!(rates, [100.0, 500.0, 500.0, 0.0]);
}

#[test]
fn a_new_run_or_a_gap_in_polling_starts_a_new_window() {
    for (run_number, seconds, has_rates) in [(1, 2.0, true), (2, 2.0, false), (1, 20.0, false)] {
        let mut window = SampleWindow::default();
        window.push_sample(Sample { run_number: 1, ..Sample::default() });
        window.push_sample(Sample { run_number, seconds, ..Sample::default() });
        assert_eq!(window.has_rates(), has_rates);
    }
}

#[test]
fn the_advice_names_the_grouping_that_more_replicas_need() {
    let advice = Fixture::with_slow_bolt(json!({"from": "read"})).get_diagnosis().advice;
    assert!(advice.contains("add `grouping: shuffle`"), "{advice}");
    let fixture = Fixture::with_slow_bolt(json!({"from": "read", "grouping": "shuffle"}));
    assert!(fixture.get_diagnosis().advice.ends_with("Give it more replicas than 1."));
    assert!(fixture.plan.graph.try_replicas("slow", 2).is_ok());
}

#[test]
fn the_advice_for_an_ordered_input_includes_its_sender() {
    let sink =
        json!({"url": "redis://host", "command": "set", "key": "string(seq)", "value": "seq"});
    let mut fixture = Fixture::new(json!({"save": {"inputs": [{"from": "read"}], "redis": sink}}));
    fixture.rates.get_task_mut("save", 0).waiting = 1.0;
    let advice = fixture.get_diagnosis().advice;
    assert!(advice.contains("Each task of `read` sends to one"), "{advice}");
}

#[test]
fn a_crashing_bolt_is_the_diagnosis_and_not_the_bottleneck() {
    let mut fixture = Fixture::with_slow_bolt(json!({"from": "read"}));
    fixture.problems = vec!["memory: high".into(), "slow: the child process has exited".into()];
    let Diagnosis { cause, bottleneck, headline, advice, .. } = fixture.get_diagnosis();
    assert_eq!((cause, bottleneck, &*headline), (Some(Cause::Failure), None, "`slow` is failing"));
    assert!(advice.ends_with("the child process has exited"), "{advice}");
}

#[test]
fn a_spout_that_event_time_holds_back_is_behind() {
    for (read_rate, growth) in [(0.0, 0.0), (500.0, 500.0)] {
        let mut fixture = Fixture::new(json!({}));
        fixture.set_output("read", read_rate).lag =
            Some(Lag { amount: 9000.0, unit: LagUnit::Records, growth });
        fixture.status.event_time = Some(EventTimeStatus::new(0, Some("other".into())));
        let diagnosis = fixture.get_diagnosis();
        assert_eq!(
            (diagnosis.status, diagnosis.cause),
            (ThroughputStatus::Behind, Some(Cause::EventTime))
        );
        assert!(diagnosis.advice.contains("held back by `other`"));
    }
}

#[test]
fn lag_growth_distinguishes_catching_up_from_falling_behind() {
    for (busy, read_rate, amount, growth, expected) in [
        (1.0, 100.0, 900.0, -5.0, ThroughputStatus::CatchingUp),
        (1.0, 100.0, 900.0, 5.0, ThroughputStatus::Behind),
        (0.1, 100.0, 900.0, 5.0, ThroughputStatus::Behind),
        (0.1, 100.0, 20.0, 5.0, ThroughputStatus::KeepsUp),
        (0.1, 1.0, 3.0, 0.25, ThroughputStatus::KeepsUp),
    ] {
        let mut fixture = Fixture::new(json!({}));
        let task = fixture.set_output("read", read_rate);
        (task.busy, task.lag) = (busy, Some(Lag { amount, unit: LagUnit::Records, growth }));
        assert_eq!(fixture.get_diagnosis().status, expected);
    }
}

fn build_count_bolt(inputs: Value) -> Value {
    json!({"count": {"replicas": 2, "inputs": inputs, "aggregate": {"by": ["seq"], "compute": {"total": "count()"}}}})
}

#[test]
fn key_shares_are_weighted_by_the_rates_of_their_senders() {
    let mut fixture = Fixture::new(build_count_bolt(json!([{"from": "read"}, {"from": "other"}])));
    fixture.set_output("read", 400.0).hottest_key_ratios.insert("count".into(), 2.0 / 256.0);
    fixture.set_output("other", 5.0).hottest_key_ratios.insert("count".into(), 1.0);
    let view = fixture.get_view("count");
    assert!((0.01..0.025).contains(&view.hottest_key_ratio.unwrap()), "{view:?}");
    assert_eq!(view.hot_key_task, None);
}

#[test]
fn the_task_rows_of_an_aggregate_add_up_to_its_input_and_name_the_hot_task() {
    let mut fixture = Fixture::new(build_count_bolt(json!([{"from": "read"}])));
    fixture.set_output("read", 1000.0).hottest_key_ratios.insert("count".into(), 0.8);
    fixture.rates.get_task_mut("count", 0).received = 98.0;
    let hot_task = fixture.rates.get_task_mut("count", 1);
    (hot_task.received, hot_task.busy) = (882.0, 1.0);
    let view = fixture.get_view("count");
    let rows: Vec<_> = view.tasks.iter().map(|task| task.metrics.received).collect();
    assert_eq!(
        (rows, view.metrics.received, view.hot_key_task),
        (vec![100.0, 900.0], 1000.0, Some(1))
    );
    let Diagnosis { cause, advice, .. } = fixture.get_diagnosis();
    assert!(
        cause == Some(Cause::Skew) && advice.contains("one key, in task 1, is 80%"),
        "{advice}"
    );
}

#[test]
fn a_spout_reads_its_bad_records_too() {
    let mut fixture = Fixture::new(json!({}));
    fixture.set_output("read", 25.0).failed = 75.0;
    let view = fixture.get_view("read");
    assert_eq!((view.metrics.received, view.tasks[0].metrics.received), (100.0, 100.0));
}

#[test]
fn the_advice_names_the_bolt_whose_bad_tuples_are_dead_letters() {
    let bolt = json!({"inputs": [{"from": "read"}], "map": {}});
    let subscriber = json!({"inputs": [{"from": "handled", "stream": "errors"}], "discard": {}});
    let mut fixture = Fixture::new(json!({"handled": bolt, "unhandled": bolt, "log": subscriber}));
    fixture.rates.get_task_mut("handled", 0).failed = 50.0;
    assert_eq!(fixture.get_diagnosis().advice, "");
    fixture.rates.get_task_mut("unhandled", 0).failed = 0.5;
    assert!(fixture.get_diagnosis().advice.starts_with("But `unhandled` rejects 0.5 bad tuples"));
}

#[test]
fn the_cause_is_that_of_the_most_loaded_component_of_a_saturated_chain() {
    let throttled = Cpu { used: 0.1, throttled: 1.0, limit: Some(0.1), cores: 4.0 };
    for (busy, waiting, runnable, cpu, expected) in [
        (0.5, 0.0, 0.0, None, None),
        (0.8, 0.0, 0.0, None, Some(Cause::Busy)),
        (0.1, 0.7, 0.0, None, Some(Cause::Waiting)),
        (0.3, 0.0, 0.5, None, Some(Cause::Cpu)),
        (0.8, 0.0, 0.0, Some(throttled), Some(Cause::Cpu)),
    ] {
        let mut fixture = Fixture::new(json!({"step": {"inputs": [{"from": "read"}], "map": {}}}));
        fixture.rates.cpu = cpu;
        let head = fixture.rates.get_task_mut("read", 0);
        (head.busy, head.runnable) = (0.2, runnable);
        let task = fixture.rates.get_task_mut("step", 0);
        (task.busy, task.waiting) = (busy, waiting);
        let diagnosis = fixture.get_diagnosis();
        assert_eq!(
            (diagnosis.cause, diagnosis.bottleneck.as_deref()),
            (expected, expected.map(|_| "step"))
        );
    }
}

#[test]
fn the_traffic_survives_the_summary_and_its_serialization() {
    let mut fixture = Fixture::with_slow_bolt(json!({"from": "read"}));
    fixture.set_output("read", 30.0).busy = 0.5;
    fixture.rates.get_task_mut("read", 1).emitted.insert("default".into(), 12.0);
    let text = json!(fixture.rates.to_stream_totals()).to_string();
    assert_eq!(text, r#"{"assignment":0,"tasks":{"read":{"0":{"emitted":{"default":42.0}}}}}"#);
    let measurement = Measurement([("worker".into(), serde_json::from_str(&text).unwrap())].into());
    let key = ["slow", "read", "default"].map(String::from);
    assert_eq!(measurement.compute_traffic(&fixture.plan.graph), [(key, 42.0)].into());
}
