//! The frames between a worker and its JVM. `Protocol.java` has the same constants.

use anyhow::{Result, ensure};
use bytes::{Buf, Bytes, BytesMut};
use gale_tuple::{BatchBuilder, Value};

/// The JVM refuses a worker with another version.
pub(super) const VERSION: u32 = 1;
const HEADER_SIZE: usize = 9;
const MAX_PAYLOAD_SIZE: usize = 1 << 30;

// From the worker to the JVM.
pub(super) const INIT: u8 = 1;
pub(super) const RESTORE: u8 = 2;
pub(super) const START: u8 = 3;
pub(super) const INPUT: u8 = 4;
pub(super) const SYNC: u8 = 5;
pub(super) const COMMITTED: u8 = 6;
pub(super) const OUTPUT_CREDIT: u8 = 7;

// From the JVM to the worker.
pub(super) const RELAY: u8 = 32;
pub(super) const OUTPUT: u8 = 33;
pub(super) const INPUT_CREDIT: u8 = 34;
pub(super) const OUTCOMES: u8 = 35;
pub(super) const STATE: u8 = 36;
pub(super) const SYNCED: u8 = 37;
pub(super) const CHECKPOINT_REQUEST: u8 = 38;
pub(super) const METRICS: u8 = 39;
pub(super) const ERROR: u8 = 40;
pub(super) const FATAL: u8 = 41;

#[derive(Debug)]
pub(super) struct Frame {
    pub message_type: u8,
    /// The id of a task, or for [`RELAY`] the index of a worker.
    pub target: u32,
    pub payload: Bytes,
}

/// Encodes a frame whose payload is the concatenation of `parts`.
pub(super) fn encode_frame(message_type: u8, target: u32, parts: &[&[u8]]) -> Bytes {
    let size: usize = parts.iter().map(|part| part.len()).sum();
    let header = [&(size as u32).to_le_bytes()[..], &[message_type], &target.to_le_bytes()];
    [&header[..], parts].concat().concat().into()
}

/// Encodes a batch with one row.
pub(super) fn encode_row(values: &[Value<'_>]) -> Bytes {
    let mut rows = BatchBuilder::default();
    rows.push(values);
    rows.take().into()
}

/// Removes the first frame from `buffer`. Returns `None` if it is incomplete.
pub(super) fn take_frame(buffer: &mut BytesMut) -> Result<Option<Frame>> {
    let Some(mut header) = buffer.get(..HEADER_SIZE) else { return Ok(None) };
    let (size, message_type) = (header.get_u32_le() as usize, header.get_u8());
    let target = header.get_u32_le();
    ensure!(
        size <= MAX_PAYLOAD_SIZE,
        "the JVM sent a message of {size} bytes, and the limit is {MAX_PAYLOAD_SIZE}"
    );
    if buffer.len() < HEADER_SIZE + size {
        return Ok(None);
    }
    buffer.advance(HEADER_SIZE);
    Ok(Some(Frame { message_type, target, payload: buffer.split_to(size).freeze() }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mutated_frames_are_taken_whole_or_not_at_all() {
        let samples = [encode_frame(OUTPUT, 7, &[b"ab", b"c"]), encode_frame(SYNCED, 1, &[])];
        let samples = samples.map(Vec::from);
        let mut rng = fastrand::Rng::with_seed(1);
        let mut frame_count = 0;
        for _ in 0..5000 {
            let bytes = gale_fuzz::mutate(&mut rng, &samples);
            let mut buffer = BytesMut::from(&bytes[..]);
            let mut taken = Vec::new();
            while let Ok(Some(Frame { message_type, target, payload })) = take_frame(&mut buffer) {
                taken.extend(encode_frame(message_type, target, &[&payload]));
                frame_count += 1;
            }
            assert_eq!([&taken[..], &buffer[..]].concat(), bytes);
        }
        assert!(frame_count > 0);
        assert!(take_frame(&mut BytesMut::from(&[0xff; HEADER_SIZE][..])).is_err());
    }
}
