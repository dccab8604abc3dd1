//! Spoils valid messages, for the tests of parsers.

use fastrand::Rng;

/// Lengths as four bytes and as varints, numbers as text, and deep nesting in JSON and in Thrift.
const HUGE: [&[u8]; 9] = [
    b"\x7f\xff\xff\xff",
    b"\xff\xff\xff\xff",
    b"\x00\x10\x00\x01",
    b"\xff\xff\xff\xff\x07",
    &[0xff; 11],
    &[b'9'; 40],
    b"e999",
    &[b'['; 1000],
    &[0x1c; 1000],
];

/// One of `samples`, with a few flips, cuts, splices and huge values.
pub fn mutate(random: &mut Rng, samples: &[Vec<u8>]) -> Vec<u8> {
    let mut bytes = samples[random.usize(..samples.len())].clone();
    for _ in 0..random.usize(1..4) {
        let start = random.usize(..=bytes.len());
        let end = random.usize(start..=bytes.len());
        let other = &samples[random.usize(..samples.len())];
        let huge = HUGE[random.usize(..HUGE.len())];
        let (end, new): (usize, Vec<u8>) = match random.u8(..6) {
            0 if start < end => (start + 1, vec![bytes[start] ^ (1u8 << random.u8(..8))]),
            1 => (bytes.len(), Vec::new()),
            2 => (end, Vec::new()),
            3 => (end, other[random.usize(..=other.len())..].to_vec()),
            4 => (start, huge.to_vec()),
            _ => (bytes.len().min(start + huge.len()), huge.to_vec()),
        };
        bytes.splice(start..end, new);
    }
    bytes
}
