//! Hot words on timely dataflow, with two threads that each read one file. Its output format is Gale's.

use std::cell::RefCell;
use std::fs::File;
use std::hash::BuildHasher;
use std::io::{BufRead, BufReader};
use std::rc::Rc;

use foldhash::HashMap;
use foldhash::fast::FixedState;
use serde_json::json;
use smol_str::SmolStr;
use timely::dataflow::InputHandle;
use timely::dataflow::channels::pact::Exchange;
use timely::dataflow::operators::{Input, Operator};

#[derive(serde::Deserialize)]
struct Post {
    /// A `String` would be allocated by one thread and freed by the other, for each record.
    keyword: SmolStr,
}

fn select_top_ten(counts: impl IntoIterator<Item = (SmolStr, u64)>) -> Vec<(SmolStr, u64)> {
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_unstable_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
    counts.truncate(10);
    counts
}

fn main() {
    let workers = timely::execute(timely::Config::process(2), |worker| {
        let (mut input, counts) =
            (InputHandle::new(), Rc::new(RefCell::new(HashMap::<SmolStr, u64>::default())));
        let shared_counts = counts.clone();
        worker.dataflow::<u64, _, _>(|scope| {
            let by_word = Exchange::new(|word: &SmolStr| FixedState::with_seed(1).hash_one(word));
            scope.input_from(&mut input).sink(by_word, "count", move |(input, _)| {
                let mut counts = shared_counts.borrow_mut();
                input.for_each(|_, words: &mut Vec<SmolStr>| {
                    words.drain(..).for_each(|word| *counts.entry(word).or_default() += 1)
                });
            });
        });
        let file = File::open(format!("input/{}", worker.index())).expect("the input");
        let (mut file, mut line, mut line_count) =
            (BufReader::with_capacity(128 << 10, file), Vec::new(), 0);
        while file.read_until(b'\n', &mut line).expect("a line") > 0 {
            input.send(serde_json::from_slice::<Post>(&line).expect("a post").keyword);
            line.clear();
            line_count += 1;
            if line_count % 4096 == 0 {
                worker.step();
            }
        }
        drop(input);
        while worker.step_or_park(None) {}
        select_top_ten(counts.take())
    });
    let ranking =
        select_top_ten(workers.expect("two threads").join().into_iter().flatten().flatten());
    let ranking: Vec<_> =
        ranking.iter().map(|(word, count)| json!({"keyword": word, "count": count})).collect();
    println!("{}", json!({"ranking": ranking}));
}
