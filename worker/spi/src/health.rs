use gale_api::ProblemReporter;
use gale_topology::protocol::heartbeat::Heartbeat;
use tokio::sync::watch;

use crate::Retry;

/// The writable end of the worker's heartbeat.
#[derive(Clone, Debug, Default)]
pub struct WorkerHealth(pub watch::Sender<Heartbeat>);

impl WorkerHealth {
    /// Modifies the heartbeat, and notifies its subscribers only if it has changed.
    pub fn update(&self, modify: impl FnOnce(&mut Heartbeat)) {
        self.0.send_if_modified(|heartbeat| {
            let previous = heartbeat.clone();
            modify(heartbeat);
            *heartbeat != previous
        });
    }

    /// Shows `problem` in the status, until a call with the same `subject` and `None`.
    pub fn report(&self, subject: &str, problem: Option<String>) {
        ProblemReporter::report(self, subject, problem);
    }

    /// Returns whether the status shows a problem of `subject`.
    pub fn has_problem(&self, subject: &str) -> bool {
        self.0.borrow().transient_errors.contains_key(subject)
    }

    /// Starts an operation that is retried until it succeeds.
    pub fn retry(&self, subject: &str) -> Retry<'_> {
        Retry::new(self, subject)
    }
}

impl ProblemReporter for WorkerHealth {
    fn set_problem(&self, subject: &str, problem: Option<&str>) -> bool {
        if self.0.borrow().transient_errors.get(subject).map(String::as_str) == problem {
            return false;
        }
        self.0.send_modify(|heartbeat| {
            match problem {
                Some(problem) => heartbeat.transient_errors.insert(subject.into(), problem.into()),
                None => heartbeat.transient_errors.remove(subject),
            };
        });
        true
    }
}
