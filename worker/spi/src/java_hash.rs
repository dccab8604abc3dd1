//! Storm's `fields` grouping, so that a key reaches the same task of a `java` bolt from any sender.

use std::ops::Range;

use gale_tuple::{Tuple, Value};

use crate::Grouping;

/// Partitions by Java's hash code of the fields in these slots.
pub struct JavaFieldsGrouping(pub Vec<usize>);

impl JavaFieldsGrouping {
    /// Returns the index of the task, among `task_count`, that receives `tuple`.
    pub fn find_task(&self, tuple: Tuple<'_>, task_count: usize) -> usize {
        let hash = combine_hashes(1, self.0.iter().map(|&slot| hash_value(tuple.get(slot))));
        hash.rem_euclid(task_count as i32) as usize
    }
}

impl Grouping for JavaFieldsGrouping {
    fn choose(&mut self, tuple: Tuple<'_>, tasks: Range<usize>, send: &mut dyn FnMut(usize)) {
        send(tasks.start + self.find_task(tuple, tasks.len()));
    }
}

fn combine_hashes(initial: i32, hashes: impl Iterator<Item = i32>) -> i32 {
    hashes.fold(initial, |all, hash| all.wrapping_mul(31).wrapping_add(hash))
}

fn hash_long(bits: i64) -> i32 {
    (bits ^ (bits >> 32)) as i32
}

fn hash_string(text: &str) -> i32 {
    combine_hashes(0, text.encode_utf16().map(i32::from))
}

/// Returns what `Groupings.hashValue` returns for the Java object that `value` is converted to.
fn hash_value(value: Value<'_>) -> i32 {
    let hash_micros = |micros: i64| {
        let nanos = micros.rem_euclid(1_000_000) as i32 * 1000;
        hash_long(micros.div_euclid(1_000_000)).wrapping_add(nanos.wrapping_mul(51))
    };
    match value {
        Value::Null => 0,
        Value::Bool(true) => 1231,
        Value::Bool(false) => 1237,
        Value::Int(number) => hash_long(number),
        Value::Uint(number) => hash_long(number as i64),
        Value::Double(number) if number.is_nan() => 0x7ff8_0000,
        Value::Double(number) => hash_long(number.to_bits() as i64),
        Value::Decimal(number) => hash_value(Value::Double(number.to_double())),
        Value::Text(text) => hash_string(text.as_str()),
        Value::Bytes(bytes) => combine_hashes(1, bytes.iter().map(|&byte| i32::from(byte as i8))),
        Value::Time(micros) | Value::Duration(micros) => hash_micros(micros),
        Value::List(items) => combine_hashes(1, items.iter().map(hash_value)),
        Value::Map(entries) => (entries.iter())
            .fold(0, |sum, (key, value)| sum.wrapping_add(hash_value(key) ^ hash_value(value))),
    }
}
