//! Gale with a spout that emits each record at its due time. `generate` wakes only once per
//! millisecond, which is longer than the latency being measured.

use std::time::Duration;

use gale::prelude::*;
use gale::tuple::time::now;

/// With this period, two tasks emit 50,000 records per second in total.
const PERIOD_MICROS: i64 = 40;
const RECORD_COUNT: i64 = 150_000;

struct FixedRateSpout {
    due_time: Option<i64>,
    remaining_count: i64,
}

#[async_trait]
impl Spout for FixedRateSpout {
    fn next(&mut self, out: &mut Output, _: usize) -> Result<Flow> {
        let (due_time, now) = (self.due_time.get_or_insert_with(now), now());
        while *due_time <= now && self.remaining_count > 0 {
            out.emit([Value::Time(*due_time), self.remaining_count.into()]);
            (*due_time, self.remaining_count) =
                (*due_time + PERIOD_MICROS, self.remaining_count - 1);
        }
        Ok(if self.remaining_count > 0 { Flow::CaughtUp } else { Flow::Ended })
    }

    /// Blocks until the next due time, which is safe since a custom spout has a dedicated thread.
    async fn ready(&mut self) {
        std::thread::sleep(Duration::from_micros(
            (self.due_time.unwrap_or(0) - now()).max(0) as u64
        ));
    }

    fn save(&mut self, _: u64, _: &mut Snapshot) {}
}

fn main() -> std::process::ExitCode {
    gale::main(Registry::default().spout("punctual", |_| {
        Ok(FixedRateSpout { due_time: None, remaining_count: RECORD_COUNT })
    }))
}
