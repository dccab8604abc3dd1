//! The progress line of a local run. It is drawn on standard error if that is a terminal.

use std::io::IsTerminal;

use gale_worker::local::WorkerReport;
use indicatif::{HumanCount, ProgressBar, ProgressState, ProgressStyle};

#[derive(Clone)]
pub struct ProgressLine(ProgressBar);

impl ProgressLine {
    pub fn new(topology_name: &str) -> Self {
        let write_rate = |state: &ProgressState, writer: &mut dyn std::fmt::Write| {
            let _ = write!(writer, "{}", HumanCount(state.per_sec() as u64));
        };
        let style = ProgressStyle::with_template(
            "{spinner} {prefix} {elapsed}: {human_pos} records, {rate}/s{wide_msg}",
        );
        let style =
            style.unwrap_or_else(|_| ProgressStyle::default_spinner()).with_key("rate", write_rate);
        ProgressLine(
            ProgressBar::no_length().with_style(style).with_prefix(topology_name.to_string()),
        )
    }

    /// Returns whether the line is visible and standard output is also a terminal.
    pub fn shares_terminal(&self) -> bool {
        !self.0.is_hidden() && std::io::stdout().is_terminal()
    }

    pub fn update(&self, reports: &[&WorkerReport]) {
        let sum_by = |select: fn(&WorkerReport) -> u64| {
            reports.iter().map(|report| select(report)).sum::<u64>()
        };
        let processed_size = sum_by(|report| report.progress.done);
        let total_size = sum_by(|report| report.progress.total);
        let failed_count = sum_by(|report| report.progress.failed);
        let details = [
            (total_size > 0)
                .then(|| format!(", {:.0}%", 100.0 * processed_size as f64 / total_size as f64)),
            (failed_count > 0).then(|| format!(", {} bad", HumanCount(failed_count))),
            reports
                .iter()
                .find_map(|report| report.heartbeat.transient_errors.keys().next())
                .map(|subject| format!(", waiting for {subject}")),
        ];
        self.0.set_position(sum_by(|report| report.progress.records));
        self.0.set_message(details.into_iter().flatten().collect::<String>());
    }

    /// Hides the line while `write_output` runs.
    pub fn suspend(&self, write_output: impl FnOnce()) {
        if self.shares_terminal() { self.0.suspend(write_output) } else { write_output() }
    }

    /// Stops updating the line, and leaves it on the terminal.
    pub fn finish(&self) {
        self.0.abandon();
        if !self.0.is_hidden() {
            eprintln!();
        }
    }
}
