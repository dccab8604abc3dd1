//! The hash slots of Redis Cluster.

use std::collections::HashMap;
use std::sync::LazyLock;

use redis::cluster_routing::Slot;

pub(super) const SLOT_COUNT: u16 = 16384;

/// The library's `Slot` does not reveal its number.
static NUMBERS: LazyLock<HashMap<Slot, u16>> = LazyLock::new(|| {
    (0..SLOT_COUNT).filter_map(|number| Some((Slot::new(number)?, number))).collect()
});

/// For each slot, the least integer whose digits hash to it. These are part of stored keys.
static TAGS: LazyLock<Vec<u32>> = LazyLock::new(|| {
    let mut tags = vec![None; SLOT_COUNT.into()];
    let mut missing_count = tags.len();
    let mut candidate = 0_u32;
    while missing_count > 0 {
        let tag = &mut tags[usize::from(find_slot(candidate.to_string().as_bytes()))];
        missing_count -= usize::from(tag.is_none());
        tag.get_or_insert(candidate);
        candidate += 1;
    }
    tags.into_iter().flatten().collect()
});

pub(super) fn find_slot(key: &[u8]) -> u16 {
    NUMBERS[&Slot::for_key(key)]
}

/// Returns the hash tag that puts a key in `slot`, if no other brace precedes it.
pub(super) fn format_hash_tag(slot: u16) -> String {
    format!("{{{}}}", TAGS[usize::from(slot)])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_slot_has_a_hash_tag() {
        // The check value of the cluster specification's CRC16 is 0x31C3.
        assert_eq!(find_slot(b"123456789"), 0x31C3);
        for slot in 0..SLOT_COUNT {
            assert_eq!(find_slot(format!("gale:{}:{{x}}", format_hash_tag(slot)).as_bytes()), slot);
        }
    }
}
