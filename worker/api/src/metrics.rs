use prometheus::core::Collector;
use prometheus::{Counter, CounterVec, Gauge, GaugeVec, Opts};

/// The counters and gauges that the components of one worker update themselves.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct UserMetrics {
    counters: CounterVec,
    gauges: GaugeVec,
    possible_losses: CounterVec,
}

impl Default for UserMetrics {
    fn default() -> Self {
        let counters = CounterVec::new(
            Opts::new("gale_user_total", "A component's own counter."),
            &["component", "name"],
        );
        let gauges = GaugeVec::new(
            Opts::new("gale_user_value", "A component's own gauge."),
            &["component", "name", "task"],
        );
        let possible_losses = CounterVec::new(
            Opts::new("gale_possible_data_losses_total", "Input that may be gone unread."),
            &["component"],
        );
        UserMetrics {
            possible_losses: possible_losses.expect("a valid name"),
            counters: counters.expect("a valid name"),
            gauges: gauges.expect("a valid name"),
        }
    }
}

impl UserMetrics {
    /// Returns the collectors to register with the worker's Prometheus registry.
    pub fn collectors(&self) -> [Box<dyn Collector>; 3] {
        [
            Box::new(self.counters.clone()),
            Box::new(self.gauges.clone()),
            Box::new(self.possible_losses.clone()),
        ]
    }

    /// Returns the counter of the losses that `component` can neither prove nor exclude.
    pub fn get_possible_loss_counter(&self, component: &str) -> Counter {
        self.possible_losses.with_label_values(&[component])
    }

    /// Returns the counter that all tasks of `component` on this worker share.
    pub fn get_counter(&self, component: &str, name: &str) -> Counter {
        self.counters.with_label_values(&[component, name])
    }

    /// Returns the gauge of the task with the index `task`.
    pub fn get_gauge(&self, component: &str, name: &str, task: usize) -> Gauge {
        self.gauges.with_label_values(&[component, name, &task.to_string()])
    }
}
