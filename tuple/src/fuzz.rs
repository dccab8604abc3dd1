//! Fuzz tests: reading a corrupt batch must not panic, and its output must be linear in the input
//! size.

use bytes::Bytes;
use fastrand::Rng;

use crate::json::Object;
use crate::{Batch, BatchBuilder, Entry, KeyFields, Value, get_key_group};

fn build_sample_batch() -> Bytes {
    let mut rows = BatchBuilder::default();
    rows.push(&[Value::Null, true.into(), Value::Int(-1), Value::Uint(u64::MAX), 1.5.into()]);
    rows.time = Some(1_503_379_650_000_000);
    rows.push(&["热".into(), "x".repeat(130).as_str().into(), Value::Bytes(&[0xff, 0])]);
    rows.row(|row| {
        row.map(|map| {
            map.value("b");
            map.list(|list| list.value(Value::Time(7)));
            map.value("a");
            map.value(Value::Duration(7));
        });
    });
    Entry::write(&mut rows, &[0x81, b'k'], &[Value::Int(3)], |value| value.value(2.0));
    rows.take().into()
}

fn corrupt_batch(original: &[u8], rng: &mut Rng) -> Batch {
    let mut bytes = original.to_vec();
    for _ in 0..rng.usize(1..4) {
        let offset = rng.usize(..=bytes.len());
        let (removed_count, inserted): (usize, Vec<u8>) = match rng.u8(..6) {
            0 => (1, vec![rng.u8(..)]),
            // A tag, or a short length.
            1 => (1, vec![rng.u8(..14)]),
            2 => (4, vec![0xff; 4]),
            3 => (0, vec![rng.u8(..)]),
            4 => (1, Vec::new()),
            _ => (bytes.len(), Vec::new()),
        };
        let end = bytes.len().min(offset + removed_count);
        bytes.splice(offset..end, inserted);
    }
    Bytes::from(bytes).into()
}

#[test]
fn the_rows_of_a_corrupt_batch_are_readable() {
    let (original, mut rng) = (build_sample_batch(), Rng::with_seed(1));
    let (names, mut fields) = (["a", "b", "c"].map(String::from), KeyFields::new(vec![0, 4]));
    for _ in 0..10_000 {
        let batch = corrupt_batch(&original, &mut rng);
        assert!(batch.len() <= batch.size() / 4);
        for tuple in batch.iter() {
            let (size, (before, field, after)) = (tuple.encoded().len(), tuple.around(1));
            assert_eq!([before, field, after].concat(), tuple.encoded());
            let entry = Entry::read(tuple);
            assert!(entry.identity.len() + entry.value.encoded().len() <= size);
            assert!(fields.key(tuple).len() <= 2 * size + 2);
            assert!(Value::total_cmp_all(tuple.values(), tuple.values()).is_eq());
            let mut json = Vec::new();
            Object { names: &names, tuple }.write_to(&mut json);
            assert!(json.len() <= 100 * size + 2);
            assert!(serde_json::from_slice::<serde_json::Value>(&json).is_ok());
        }
    }
}

#[test]
fn partitioning_and_splitting_preserve_the_rows_of_a_corrupt_batch() {
    let (original, mut rng) = (build_sample_batch(), Rng::with_seed(2));
    for _ in 0..10_000 {
        let mut batch = corrupt_batch(&original, &mut rng);
        let (rows, size) = (batch.len(), batch.size());
        let parts = batch.partition(3, |tuple| get_key_group(tuple.field(0)) % 3);
        assert_eq!(parts.iter().map(|(_, part)| part.len()).sum::<usize>(), rows);
        let mut totals = (0, 0);
        while !batch.is_empty() {
            let front = batch.split_front(rng.usize(..100));
            assert!(!front.is_empty());
            totals = (totals.0 + front.iter().count(), totals.1 + front.size());
        }
        assert_eq!(totals, (rows, size));
    }
}
