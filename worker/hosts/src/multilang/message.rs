//! Parses the messages of a child.

use gale_tuple::json::ObjectReader;
use gale_tuple::{MAX_RECORD_SIZE, Tuple, Value, Writer};

const KEYS: [&str; 12] = [
    "command",
    "id",
    "tuple",
    "anchors",
    "stream",
    "task",
    "need_task_ids",
    "pid",
    "msg",
    "level",
    "name",
    "params",
];

/// A parsed message. A missing key has the value null.
#[derive(Clone, Copy)]
pub(super) struct Message<'a> {
    pub command: &'a [u8],
    pub id: Value<'a>,
    rest: Tuple<'a>,
}

#[derive(Clone, Copy)]
pub(super) enum Key {
    Tuple,
    Anchors,
    Stream,
    Task,
    NeedTaskIds,
    Pid,
    Msg,
    Level,
    Name,
    Params,
}

impl<'a> Message<'a> {
    pub fn get(&self, key: Key) -> Value<'a> {
        self.rest.get(key as usize)
    }
}

pub(super) struct Parser {
    reader: ObjectReader,
    /// The values of the latest message, in the order of [`KEYS`].
    row: Vec<u8>,
}

impl Parser {
    pub fn new() -> Self {
        let keys = KEYS.map(String::from);
        Parser { reader: ObjectReader::new(&keys, &keys), row: Vec::new() }
    }

    pub fn parse(&mut self, text: &[u8]) -> Result<Message<'_>, String> {
        self.row.clear();
        if text.len() > MAX_RECORD_SIZE {
            return Err(format!(
                "the child process wrote a message of over {} MiB",
                MAX_RECORD_SIZE >> 20
            ));
        } else if self.reader.read(text, &mut Writer::new(&mut self.row)).is_err() {
            let excerpt = String::from_utf8_lossy(&text[..text.len().min(200)]);
            return Err(format!(
                "the child process wrote {:?} to standard output, which is only for JSON messages; print to standard error",
                excerpt.trim()
            ));
        }
        let mut values = Tuple::new(&self.row).values();
        let command = values.next().and_then(|command| command.as_bytes());
        let id = values.next();
        Ok(Message {
            command: command.unwrap_or_default(),
            id: id.unwrap_or(Value::Null),
            rest: Tuple::new(values.remaining_bytes()),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const SAMPLES: [&str; 6] = [
        r#"{"pid": 12}"#,
        r#"{"command": "sync"}"#,
        r#"{"command": "ack", "id": "-6955786537413359385"}"#,
        r#"{"command": "log", "msg": "a\nend\n\"\u70ed\ud83d\ude00 热", "level": 2}"#,
        r#"{"command": "metrics", "name": "seen", "params": {"a": 1.5e3}}"#,
        r#"{"command": "emit", "id": 7, "tuple": [-1, null, [true], {"k": "v"}], "anchors": ["1"],
            "stream": "words", "task": 3, "need_task_ids": false, "other": []}"#,
    ];

    /// Returns whether `text` parses, and asserts that the result then agrees with `serde_json`.
    fn check_parse(parser: &mut Parser, text: &[u8]) -> bool {
        let Ok(message) = parser.parse(text) else { return false };
        let Ok(expected) = serde_json::from_slice::<serde_json::Value>(text) else {
            // Members that are skipped are checked only for their syntax.
            serde_json::from_str::<&serde_json::value::RawValue>(&String::from_utf8_lossy(text))
                .unwrap();
            return true;
        };
        assert_eq!(message.command, expected["command"].as_str().unwrap_or_default().as_bytes());
        assert_eq!(json!(message.id), expected["id"]);
        for (slot, key) in KEYS[2..].iter().enumerate() {
            assert_eq!(json!(message.rest.get(slot)), expected[*key], "{}", text.escape_ascii());
        }
        true
    }

    #[test]
    fn mutated_message_is_rejected_or_parsed_correctly_and_does_not_affect_the_next() {
        let mut rng = fastrand::Rng::with_seed(2);
        let mut parser = Parser::new();
        let samples = SAMPLES.map(|sample| sample.as_bytes().to_vec());
        for iteration in 0..10_000 {
            check_parse(&mut parser, &gale_fuzz::mutate(&mut rng, &samples));
            assert!(check_parse(&mut parser, &samples[iteration % samples.len()]));
        }
        assert!(parser.row.capacity() < 64 << 10);
    }
}
