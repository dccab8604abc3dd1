//! The sinks that need no destination: `print` and `discard`.

use std::io::Write;

use gale_spi::{BadTuple, Input, Instant, Operator, Output, TaskContext};
use gale_topology::graph::{DeleteCodec, write_json_line};
use gale_tuple::Tuple;

const FLUSH_SIZE: usize = 64 << 10;

/// Writes whole lines to standard output, or exits the process if that fails.
pub fn write_stdout(lines: &[u8]) {
    // The lock keeps the lines of two tasks from interleaving.
    if let Err(error) = std::io::stdout().lock().write_all(lines) {
        // A retry cannot fix a closed pipe, and no checkpoint may commit after the lost lines.
        if error.kind() == std::io::ErrorKind::BrokenPipe {
            std::process::exit(0);
        }
        eprintln!("error: cannot write to standard output: {error}");
        std::process::exit(1);
    }
}

pub(crate) struct Print {
    /// The codec of each input that has deletes.
    delete_codecs: Vec<Option<DeleteCodec>>,
    lines: Vec<u8>,
}

impl Print {
    pub fn new(context: TaskContext<'_>) -> Self {
        Print { delete_codecs: context.inputs().map(DeleteCodec::new).collect(), lines: Vec::new() }
    }
}

impl Operator for Print {
    fn execute(
        &mut self,
        input: Input<'_>,
        tuple: Tuple<'_>,
        out: &mut Output,
    ) -> Result<(), BadTuple> {
        let deletes = self.delete_codecs[input.index].as_ref();
        write_json_line(deletes, input.fields, tuple, &mut self.lines);
        if self.lines.len() >= FLUSH_SIZE {
            self.flush(out);
        }
        Ok(())
    }

    fn flush(&mut self, _: &mut Output) -> Option<Instant> {
        write_stdout(&self.lines);
        self.lines.clear();
        None
    }
}

pub(crate) struct Discard;

impl Operator for Discard {
    fn execute(&mut self, _: Input<'_>, _: Tuple<'_>, _: &mut Output) -> Result<(), BadTuple> {
        Ok(())
    }
}
