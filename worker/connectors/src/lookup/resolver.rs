//! Resolves the keys of a batch, from the cache or else from the source.

use std::collections::HashMap;

use gale_spi::{Instant, WorkerHealth};
use gale_tuple::Batch;

use super::cache::LookupCache;
use super::{LookupResult, LookupSource, split_key_and_tuple};

const MAX_KEYS_PER_REQUEST: usize = 1000;

/// Rows, and the result for each of their encoded keys. A key that contains a null has no result.
#[derive(Default)]
pub(super) struct ResolvedBatch {
    pub rows: Batch,
    pub results: HashMap<Vec<u8>, LookupResult>,
}

pub(super) struct KeyResolver {
    pub source: Box<dyn LookupSource>,
    pub cache: Option<LookupCache>,
    pub health: WorkerHealth,
    pub component_name: String,
}

impl KeyResolver {
    /// Looks up each distinct key of `rows`, and retries until the source responds. An empty batch sends
    /// one empty request, as a connection check. It takes and returns `self` so that it can be spawned.
    pub async fn resolve_batch(mut self, rows: Batch) -> (Self, ResolvedBatch) {
        let mut results = HashMap::<Vec<u8>, LookupResult>::new();
        let mut uncached_keys = Vec::new();
        let now = Instant::now();
        for key in rows.iter().filter_map(|row| split_key_and_tuple(row).0) {
            if !results.contains_key(key.encoded()) && !key.values().any(|part| part.is_null()) {
                let cached = self.cache.as_ref().and_then(|cache| cache.get(key.encoded(), now));
                if cached.is_none() {
                    uncached_keys.push(key);
                }
                results.insert(key.encoded().into(), cached.unwrap_or(Ok(Vec::new())));
            }
        }
        let empty_request = rows.is_empty().then_some(&[][..]);
        for keys in uncached_keys.chunks(MAX_KEYS_PER_REQUEST).chain(empty_request) {
            let mut retry = self.health.retry(&self.component_name);
            let fetched = loop {
                if let Some(fetched) = retry.check(self.source.fetch_values(keys).await).await {
                    break fetched;
                }
            };
            for (key, result) in keys.iter().zip(fetched) {
                if let Some(cache) = &mut self.cache {
                    cache.insert(key.encoded(), result.clone(), now);
                }
                results.insert(key.encoded().into(), result);
            }
        }
        (self, ResolvedBatch { rows, results })
    }
}
