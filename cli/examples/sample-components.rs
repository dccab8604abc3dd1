//! The `custom` components of the stored samples in `tests/samples`: one for each kind of state.

use gale::prelude::*;

/// Emits a key's tuple count ten seconds after its last tuple.
struct Visits;

impl KeyedBolt for Visits {
    type State = i64;

    fn execute(
        &mut self,
        key: &mut Key<i64>,
        _: Input,
        tuple: Tuple,
        _: &mut Output,
    ) -> Result<(), BadTuple> {
        *key.state_mut() += 1;
        key.timer = tuple.time().map(|time| time + 10_000_000);
        Ok(())
    }

    fn timer(&mut self, key: &mut Key<i64>, _: i64, out: &mut Output) -> Result<(), BadTuple> {
        out.emit([key.fields.get(0), (*key.state()).into()]);
        key.clear();
        Ok(())
    }
}

/// Emits the sum of a window's first fields.
struct WindowSum;

impl WindowBolt for WindowSum {
    fn execute(&mut self, _: Input, window: Window, out: &mut Output) -> Result<(), BadTuple> {
        let sum: i64 = window.tuples().filter_map(|tuple| tuple.get(0).as_int()).sum();
        out.emit([window.start, sum.into()]);
        Ok(())
    }
}

/// Numbers its tuples, and saves the count as an item.
struct Numberer(i64);

impl Bolt for Numberer {
    fn execute(&mut self, _: Input, tuple: Tuple, out: &mut Output) -> Result<(), BadTuple> {
        self.0 += 1;
        out.emit([tuple.get(0), self.0.into()]);
        Ok(())
    }

    fn save(&mut self, snapshot: &mut Snapshot) {
        snapshot.item(|item| item.value(self.0));
    }
}

fn main() -> std::process::ExitCode {
    let registry = Registry::default()
        .keyed_bolt("visits", |_| Ok(Visits))
        .window_bolt("window-sum", |_| Ok(WindowSum))
        .bolt("numberer", |context| {
            Ok(Numberer(context.items().filter_map(|item| item.get(0).as_int()).sum()))
        });
    gale::main(registry)
}
