//! Word count on Gale's SDK. Run it from this directory: `cargo run --release -- run word-count.yaml`.

use gale::prelude::*;

struct Split;

impl Bolt for Split {
    fn execute(&mut self, _: Input, tuple: Tuple, out: &mut Output) -> Result<(), BadTuple> {
        let Value::Text(line) = tuple.get(0) else { return Err("the line is not text".into()) };
        line.for_each_word(|word| out.emit([Value::Text(word)]));
        Ok(())
    }
}

/// Emits every word's count at each tick, and at the end.
struct Count;

impl KeyedBolt for Count {
    type State = i64;

    fn execute(
        &mut self,
        word: &mut Key<i64>,
        _: Input,
        _: Tuple,
        _: &mut Output,
    ) -> Result<(), BadTuple> {
        *word.state_mut() += 1;
        Ok(())
    }

    fn tick(&mut self, word: &mut Key<i64>, out: &mut Output) -> Result<(), BadTuple> {
        out.emit([word.fields.get(0), (*word.state()).into()]);
        Ok(())
    }

    fn finish(&mut self, word: &mut Key<i64>, out: &mut Output) -> Result<(), BadTuple> {
        self.tick(word, out)
    }
}

fn registry() -> Registry {
    Registry::default().bolt("split", |_| Ok(Split)).keyed_bolt("count", |_| Ok(Count))
}

fn main() -> std::process::ExitCode {
    gale::main(registry())
}

#[test]
fn each_word_is_counted() {
    use serde_json::json;
    let custom =
        json!({"name": "count", "key": ["word"], "outputs": {"default": ["word", "count"]}});
    let words = ["a", "b", "a"].map(|word| json!({"word": word}));
    let outcome = gale::testing::run_bolt(registry(), custom, &words).unwrap();
    assert_eq!(
        outcome.printed["default"],
        [json!({"word": "a", "count": 2}), json!({"word": "b", "count": 1})]
    );
}
