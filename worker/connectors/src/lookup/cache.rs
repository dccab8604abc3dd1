//! The cache of a `lookup`, which is bounded in bytes and in the age of its entries.

use std::time::Duration;

use gale_spi::Instant;
use gale_topology::spec;
use quick_cache::Weighter;

use super::LookupResult;

const DEFAULT_CAPACITY_BYTES: u64 = 16 << 20;
/// An estimate of an entry's memory beyond its key and value.
const ENTRY_OVERHEAD_BYTES: usize = 128;

struct Entry {
    requested_at: Instant,
    result: LookupResult,
}

struct ByteWeighter;

impl Weighter<Vec<u8>, Entry> for ByteWeighter {
    fn weight(&self, key: &Vec<u8>, entry: &Entry) -> u64 {
        let value_size = entry.result.as_ref().map_or_else(String::len, Vec::len);
        (ENTRY_OVERHEAD_BYTES + key.len() + value_size) as u64
    }
}

pub(super) struct LookupCache {
    ttl: Duration,
    entries: quick_cache::unsync::Cache<Vec<u8>, Entry, ByteWeighter>,
}

impl LookupCache {
    pub fn new(settings: &spec::Cache) -> Self {
        let capacity = settings.size.map_or(DEFAULT_CAPACITY_BYTES, |size| size.0);
        LookupCache {
            ttl: settings.ttl.0,
            entries: quick_cache::unsync::Cache::with_weighter(capacity, ByteWeighter),
        }
    }

    /// Returns the result for `key`, unless it is absent or has expired at `now`.
    pub fn get(&self, key: &[u8], now: Instant) -> Option<LookupResult> {
        let entry = self.entries.get(key)?;
        (now - entry.requested_at < self.ttl).then(|| entry.result.clone())
    }

    pub fn insert(&mut self, key: &[u8], result: LookupResult, requested_at: Instant) {
        self.entries.insert(key.into(), Entry { requested_at, result });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_cache() -> LookupCache {
        let settings = serde_json::json!({"ttl": "1s", "size": "64Ki"});
        LookupCache::new(&serde_json::from_value(settings).unwrap())
    }

    #[test]
    fn entry_expires_after_the_ttl_and_can_be_replaced() {
        let mut cache = create_cache();
        let start = Instant::now();
        let expiry = start + Duration::from_secs(1);
        cache.insert(b"key", Ok(vec![1]), start);
        assert_eq!(cache.get(b"key", expiry - Duration::from_millis(1)), Some(Ok(vec![1])));
        assert_eq!(cache.get(b"key", expiry), None);
        cache.insert(b"key", Ok(vec![2]), expiry);
        assert_eq!(cache.get(b"key", expiry), Some(Ok(vec![2])));
    }

    #[test]
    fn cached_bytes_stay_within_the_size() {
        let mut cache = create_cache();
        let now = Instant::now();
        let keys = || (0..1000_u32).map(u32::to_be_bytes);
        for key in keys() {
            cache.insert(&key, Ok(vec![0; 1024]), now);
        }
        let entry_count = keys().filter(|key| cache.get(key, now).is_some()).count();
        assert!((32..64).contains(&entry_count), "{entry_count} entries");
    }
}
