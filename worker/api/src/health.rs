//! Reports problems in the topology's status, and retries operations until they succeed.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

use crate::Result;

const MIN_RETRY_DELAY: Duration = Duration::from_millis(30);
const MAX_RETRY_DELAY: Duration = Duration::from_millis(960);
/// A persistent error is logged once in this many attempts.
const LOG_PERIOD: u32 = 30;

/// The engine's table of current problems by subject.
#[doc(hidden)]
pub trait ProblemReporter: Debug + Send + Sync {
    /// Sets or clears the problem of `subject`. Returns whether that changed the table.
    fn set_problem(&self, subject: &str, problem: Option<&str>) -> bool;

    /// Calls `set_problem`, and logs a new problem.
    fn report(&self, subject: &str, problem: Option<String>) {
        if self.set_problem(subject, problem.as_deref())
            && let Some(problem) = problem
        {
            tracing::warn!(component = subject, "{subject}: {problem}");
        }
    }
}

/// A handle that reports problems in the topology's status.
#[derive(Clone, Debug)]
pub struct Health(Arc<dyn ProblemReporter>);

impl Health {
    #[doc(hidden)]
    pub fn new(reporter: Arc<dyn ProblemReporter>) -> Self {
        Health(reporter)
    }

    /// Shows `problem` in the status, until a call with the same `subject` and `None`.
    pub fn report(&self, subject: &str, problem: Option<String>) {
        self.0.report(subject, problem);
    }

    /// Starts an operation that is retried until it succeeds.
    pub fn retry(&self, subject: &str) -> Retry<'_> {
        Retry::new(&*self.0, subject)
    }
}

/// The backoff between the attempts of one operation. The last error is in the status until this
/// is dropped.
pub struct Retry<'a> {
    reporter: &'a dyn ProblemReporter,
    subject: String,
    failure_count: u32,
    delays: ExponentialBackoff,
}

impl<'a> Retry<'a> {
    #[doc(hidden)]
    pub fn new(reporter: &'a dyn ProblemReporter, subject: &str) -> Self {
        let delays = ExponentialBuilder::new()
            .with_min_delay(MIN_RETRY_DELAY)
            .with_max_delay(MAX_RETRY_DELAY)
            .without_max_times()
            .build();
        Retry { reporter, subject: subject.into(), failure_count: 0, delays }
    }

    /// Returns the value of a successful attempt. After a failed one, it reports the error, sleeps
    /// until the next attempt is due, and returns `None`.
    pub async fn check<T>(&mut self, outcome: Result<T>) -> Option<T> {
        let problem = match outcome {
            Ok(value) => return Some(value),
            Err(error) => format!("{error:#}"),
        };
        let is_new = self.reporter.set_problem(&self.subject, Some(&problem));
        self.failure_count += 1;
        // The first error often says only that the connection broke, and the second gives the cause.
        if self.failure_count.is_multiple_of(LOG_PERIOD) || (self.failure_count <= 2 && is_new) {
            tracing::warn!(component = self.subject, "{}: {problem}; retrying", self.subject);
        }
        tokio::time::sleep(self.delays.next().unwrap_or(MAX_RETRY_DELAY)).await;
        None
    }

    /// Works as [`Retry::check`], but returns an error of the type `Fatal` without a retry.
    pub async fn check_transient<T, Fatal>(
        &mut self,
        outcome: Result<T>,
    ) -> Result<Option<T>, Fatal>
    where
        Fatal: std::error::Error + Send + Sync + 'static,
    {
        match outcome.map_err(crate::Error::downcast) {
            Ok(value) => Ok(Some(value)),
            Err(Ok(fatal)) => Err(fatal),
            Err(Err(error)) => Ok(self.check(Err(error)).await),
        }
    }
}

impl Drop for Retry<'_> {
    fn drop(&mut self) {
        if self.failure_count > 0 {
            self.reporter.set_problem(&self.subject, None);
        }
    }
}
