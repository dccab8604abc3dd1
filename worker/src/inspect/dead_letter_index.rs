//! Finds the dead letters of one component among those of all.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use gale_checkpoint::Store;
use gale_checkpoint::dead_letters::{self, DeadLetterFile};
use serde::Deserialize;
use tokio::sync::Mutex;

const MAX_CONCURRENT_READS: usize = 8;

/// The part of a stored dead letter that requests filter by.
#[derive(Deserialize)]
struct DeadLetterHeader {
    component: String,
}

pub(super) struct DeadLetterIndex {
    store: Arc<dyn Store>,
    /// The number of dead letters by path and component. A file never changes, so it is counted once.
    counts: Mutex<HashMap<String, HashMap<String, usize>>>,
}

fn parse_component(line: &str) -> Option<String> {
    serde_json::from_str::<DeadLetterHeader>(line).ok().map(|header| header.component)
}

impl DeadLetterIndex {
    pub fn new(store: Arc<dyn Store>) -> Self {
        DeadLetterIndex { store, counts: Mutex::default() }
    }

    pub async fn count_letters(&self, lineage: &str, component: &str) -> Result<usize> {
        Ok(self.list_files(lineage, component).await?.iter().map(|(_, count)| count).sum())
    }

    /// Returns up to `limit` dead letters as JSON, newest first, after skipping `offset`.
    pub async fn read_page(
        &self,
        lineage: &str,
        component: &str,
        mut offset: usize,
        limit: usize,
    ) -> Result<Vec<String>> {
        let mut page = Vec::new();
        for (file, count) in self.list_files(lineage, component).await?.iter().rev() {
            if offset < *count && page.len() < limit {
                let lines = dead_letters::read_file(&*self.store, file).await?.into_iter().rev();
                let matches =
                    lines.filter(|line| parse_component(line).as_deref() == Some(component));
                page.extend(matches.skip(offset).take(limit - page.len()));
            }
            offset = offset.saturating_sub(*count);
        }
        Ok(page)
    }

    /// Returns each file with its number of dead letters of `component`, oldest first.
    async fn list_files(
        &self,
        lineage: &str,
        component: &str,
    ) -> Result<Vec<(DeadLetterFile, usize)>> {
        let mut counts = self.counts.lock().await;
        let files = dead_letters::list_files(&*self.store, Some(lineage)).await?;
        let paths: HashSet<_> = files.iter().map(|file| &file.path).collect();
        counts.retain(|path, _| paths.contains(path));
        let new_files = files.iter().filter(|file| !counts.contains_key(&file.path));
        let reads: Vec<_> = new_files.map(|file| self.count_file(file)).collect();
        let new_counts: Vec<_> =
            stream::iter(reads).buffer_unordered(MAX_CONCURRENT_READS).try_collect().await?;
        counts.extend(new_counts);
        let get_count =
            |file: &DeadLetterFile| counts[&file.path].get(component).copied().unwrap_or(0);
        Ok(files.iter().map(|file| (file.clone(), get_count(file))).collect())
    }

    async fn count_file(&self, file: &DeadLetterFile) -> Result<(String, HashMap<String, usize>)> {
        let mut counts = HashMap::new();
        let lines = dead_letters::read_file(&*self.store, file).await?;
        for component in lines.iter().filter_map(|line| parse_component(line)) {
            *counts.entry(component).or_default() += 1;
        }
        Ok((file.path.clone(), counts))
    }
}
