//! The `split` bolt.

use std::sync::LazyLock;

use anyhow::Result;
use gale_spi::{BadTuple, Input, Operator, Output};
use gale_topology::graph::Stream;
use gale_topology::spec::{self, SplitMode};
use gale_tuple::{Batch, MAX_RECORD_SIZE, Tuple, Value};
use jieba_rs::Jieba;
use unicode_segmentation::UnicodeSegmentation;

/// Each item gets a copy of the other fields, so the output can be quadratic in the input size.
const MAX_OUTPUT_SIZE: usize = 16 * MAX_RECORD_SIZE;

/// The dictionary is large, so it is loaded on the first Chinese text.
static DICTIONARY: LazyLock<Jieba> = LazyLock::new(Jieba::new);

pub(crate) struct Split {
    field_index: usize,
    mode: SplitMode,
    appends_index: bool,
    /// The batch that is being processed, from which words are copied faster than from their tuple.
    batch: Batch,
}

impl Split {
    pub fn new(settings: &spec::Split, input: &Stream) -> Result<Self> {
        Ok(Split {
            field_index: super::find_field_index(input, &settings.field)?,
            mode: settings.mode,
            appends_index: settings.index.is_some(),
            batch: Batch::default(),
        })
    }
}

impl Operator for Split {
    #[inline]
    fn execute(
        &mut self,
        _: Input<'_>,
        tuple: Tuple<'_>,
        out: &mut Output,
    ) -> Result<(), BadTuple> {
        let (before, field, after) = tuple.around(self.field_index);
        let is_only_field = before.is_empty() && after.is_empty() && !self.appends_index;
        let rows = out.rows();
        let mut indexes = self.appends_index.then_some(0i64..);
        let max_size = rows.size() + MAX_OUTPUT_SIZE;
        let mut emit = |item: Value<'_>| {
            if rows.size() <= max_size {
                rows.row(|row| {
                    row.encoded(before);
                    row.value(item);
                    row.encoded(after);
                    if let Some(index) = indexes.as_mut().and_then(Iterator::next) {
                        row.value(index);
                    }
                });
            }
        };
        match (self.mode, Tuple::new(field).get(0)) {
            (SplitMode::Whitespace, Value::Text(text)) if is_only_field => {
                rows.push_words(&self.batch, text)
            }
            (SplitMode::Whitespace, Value::Text(text)) => {
                text.for_each_word(|word| emit(Value::Text(word)))
            }
            (SplitMode::Words, Value::Text(text)) => {
                for_each_unicode_word(text.as_str(), |word| emit(word.into()))
            }
            (SplitMode::Items, Value::List(list)) => list.iter().for_each(emit),
            (_, Value::Null) => {}
            (SplitMode::Items, other) => {
                return Err(format!("cannot split {} into items", other.describe()).into());
            }
            (_, other) => {
                return Err(format!("cannot split {} into words", other.describe()).into());
            }
        }
        if rows.size() > max_size {
            return Err(format!(
                "splitting the tuple gives over {} MiB of output; drop its other large fields first",
                MAX_OUTPUT_SIZE >> 20
            )
            .into());
        }
        Ok(())
    }

    fn execute_batch(&mut self, input: Input<'_>, batch: &Batch, out: &mut Output) {
        self.batch = batch.clone();
        batch.iter().for_each(|tuple| self.execute_or_reject(input, tuple, out));
        self.batch = Batch::default();
    }
}

/// Unicode's rules would make a word of each Chinese character, so runs of those are segmented by a dictionary.
fn for_each_unicode_word(mut text: &str, mut word: impl FnMut(&str)) {
    let is_han = |c: char| matches!(c, '\u{3400}'..='\u{9fff}' | '\u{f900}'..='\u{faff}' | '\u{20000}'..='\u{3ffff}');
    while !text.is_empty() {
        let (other, rest) = text.split_at(text.find(is_han).unwrap_or(text.len()));
        other.unicode_words().for_each(&mut word);
        let han;
        (han, text) = rest.split_at(rest.find(|c| !is_han(c)).unwrap_or(rest.len()));
        if !han.is_empty() {
            DICTIONARY.cut(han, true).into_iter().for_each(|token| word(token.word));
        }
    }
}
