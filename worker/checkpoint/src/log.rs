//! The numbered manifests, and the rule that lets only one run add to them.
//!
//! Adding manifest *n* is creating it, create-only, and then finding no higher one. Two runs that
//! both follow *n* - 1 cannot both create *n*. The listing detects a run that is so far behind that
//! cleanup has already deleted *n*. A run that fails either step is fenced, and must do nothing more.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use gale_topology::Graph;
use xxhash_rust::xxh3::xxh3_64;

use crate::manifests::{Listing, encode_manifest, read_last};
use crate::names::{self, DATA};
use crate::savepoint::Savepoint;
use crate::store::create_or_compare;
use crate::{Claim, Manifest, Restore, State, Store, derive_initial_states};

/// A listing may miss files that are created or deleted during it, so the last few manifests are retained.
const RETAINED_MANIFESTS: u64 = 3;

/// The error that a run gets after another run has claimed the state.
#[derive(Debug, thiserror::Error)]
#[error("a newer run has taken over the state")]
pub struct Fenced;

/// The checkpoint or savepoint from which the next run of a graph starts.
pub struct StartingPoint {
    /// The store's last manifest. It is empty in a new store.
    last: Manifest,
    /// The graph's `state.restoreFrom` with the hash of its URL, if that has yet to take effect.
    restore: Option<(Savepoint, u64)>,
}

impl StartingPoint {
    /// Reads the starting point of `graph`. Fails if `lineage` is given and `store` does not have it.
    pub async fn find(store: &dyn Store, graph: &Graph, lineage: Option<&str>) -> Result<Self> {
        let last = read_last(store).await?.unwrap_or_default();
        let replaced = || last.restores.iter().map(|restore| &restore.replaced_lineage);
        ensure!(
            lineage.is_none_or(|lineage| replaced()
                .chain([&last.lineage])
                .any(|found| found == lineage)),
            "the store does not have this topology's checkpoints; put them back, or delete the Topology and create it again to start from what is there"
        );
        let mut restore = None;
        if let Some(url) = &graph.spec.state.restore_from {
            let url_hash = xxh3_64(url.as_bytes());
            if last.restores.iter().all(|restore| restore.url_hash != url_hash) {
                let savepoint = Savepoint::open(url).await.context("spec.state.restoreFrom")?;
                restore = Some((savepoint, url_hash));
            }
        }
        Ok(StartingPoint { last, restore })
    }

    /// Returns whether the run starts from the savepoint in `state.restoreFrom`.
    pub fn is_savepoint(&self) -> bool {
        self.restore.is_some()
    }

    /// Returns the manifest from which the run starts.
    pub fn into_checkpoint(self) -> Manifest {
        self.restore.map_or(self.last, |(savepoint, _)| savepoint.manifest)
    }
}

/// A run's handle for committing manifests, which is valid until another run claims the state.
#[derive(Clone)]
pub struct ManifestLog {
    store: Arc<dyn Store>,
    head: Manifest,
    /// Files that no checkpoint needs, but that a savepoint may be copying.
    obsolete_files: Vec<String>,
}

impl ManifestLog {
    /// Starts a run of `graph` from its [`StartingPoint`]. `claim.token` is filled in.
    pub async fn claim(
        store: Arc<dyn Store>,
        mut claim: Claim,
        graph: &Graph,
        lineage: Option<&str>,
    ) -> Result<ManifestLog> {
        loop {
            let StartingPoint { mut last, restore } =
                StartingPoint::find(&*store, graph, lineage).await?;
            let holder = last.run.clone().unwrap_or_default();
            let is_outdated = match holder.owner == claim.owner {
                true => claim.assignment < holder.assignment,
                false => claim.created < holder.created,
            };
            if is_outdated {
                return Err(Fenced.into());
            }
            if last.lineage.is_empty() {
                last.lineage = format!("{:016x}", claim.nonce);
            }
            let source = restore.as_ref().map_or(&last, |(savepoint, _)| &savepoint.manifest);
            claim.token = generate_token(holder.token.max(source.get_token()), claim.nonce);
            let mut components = derive_initial_states(source, graph)?;
            for component in &graph.components {
                if let Some(state) = components.get_mut(&component.name)
                    && graph.describe_state(component).is_append_only
                    && (state.append_only_since == 0 || restore.is_some())
                {
                    state.append_only_since = claim.token;
                }
            }
            let head = Manifest { run: Some(claim.clone()), ..last };
            let mut log = ManifestLog { store: store.clone(), head, obsolete_files: Vec::new() };
            let claimed = match restore {
                Some((savepoint, url_hash)) => log.restore(&savepoint, url_hash, components).await,
                None => log.append(components, false).await.map(drop),
            };
            match claimed {
                // The previous run has committed another checkpoint, so the claim is retried.
                Err(error) if error.is::<Fenced>() => {}
                result => return result.map(|()| log),
            }
        }
    }

    /// The first manifest fences the previous run and keeps its state. The second replaces that state,
    /// so an interruption between them only makes the next claim import the files again.
    async fn restore(
        &mut self,
        savepoint: &Savepoint,
        url_hash: u64,
        mut components: BTreeMap<String, State>,
    ) -> Result<()> {
        self.append(self.head.components.clone(), false).await?;
        savepoint.import(&*self.store, self.token(), &mut components).await?;
        let lineage = savepoint.manifest.lineage.clone();
        let replaced_lineage = std::mem::replace(&mut self.head.lineage, lineage);
        self.head.restores.push(Restore { url_hash, replaced_lineage });
        self.append(components, false).await.map(drop)
    }

    /// Returns the last manifest that this run has written.
    pub fn head(&self) -> &Manifest {
        &self.head
    }

    /// Returns the fencing token of this run.
    pub fn token(&self) -> u64 {
        self.head.get_token()
    }

    /// Commits a checkpoint, unless it is the same as the last. Returns the files that may be deleted.
    pub async fn commit(
        &mut self,
        components: BTreeMap<String, State>,
        finished: bool,
    ) -> Result<Vec<String>> {
        if components == self.head.components && finished == self.head.finished {
            return Ok(Vec::new());
        }
        let mut freed: Vec<_> = self.head.list_files().into_keys().map(String::from).collect();
        let listing = self.append(components, finished).await?;
        let referenced = self.head.list_files();
        freed.retain(|file| !referenced.contains_key(&**file));
        self.obsolete_files.extend(freed);
        self.obsolete_files
            .extend(self.head.number.checked_sub(RETAINED_MANIFESTS).map(names::format_manifest));
        self.obsolete_files.extend(listing.expired_pins);
        // A savepoint pins the store before it reads the newest manifest. So if this listing has no
        // pin, the savepoint reads this manifest or a later one, and needs none of these files.
        Ok(if listing.is_pinned { Vec::new() } else { std::mem::take(&mut self.obsolete_files) })
    }

    /// Returns the listing that has confirmed the new manifest as the newest.
    async fn append(
        &mut self,
        components: BTreeMap<String, State>,
        finished: bool,
    ) -> Result<Listing> {
        let next = Manifest {
            number: self.head.number + 1,
            lineage: self.head.lineage.clone(),
            run: self.head.run.clone(),
            time: gale_tuple::time::now(),
            finished,
            components,
            restores: self.head.restores.clone(),
        };
        let path = names::format_manifest(next.number);
        let is_created = create_or_compare(&*self.store, &path, encode_manifest(&next)?).await?;
        let listing = Listing::read(&*self.store).await?;
        if !is_created || listing.get_newest_number() != Some(next.number) {
            return Err(Fenced.into());
        }
        self.head = next;
        Ok(listing)
    }

    /// Returns the files of earlier runs that no checkpoint references. Later checkpoints descend from this
    /// run's head, so they reference no other files of earlier runs, even if this run is fenced.
    pub async fn list_orphaned_files(&self) -> Result<Vec<String>> {
        let listing = Listing::read(&*self.store).await?;
        if listing.is_pinned {
            return Ok(Vec::new());
        }
        let referenced = self.head.list_files();
        let data =
            self.store.list(DATA).await?.into_iter().map(|entry| entry.path).filter(|path| {
                names::parse_data_token(path).is_some_and(|token| token < self.token())
                    && !referenced.contains_key(&**path)
            });
        let manifests = listing
            .numbers
            .into_iter()
            .filter(|number| number + RETAINED_MANIFESTS <= self.head.number);
        Ok(data.chain(manifests.map(names::format_manifest)).collect())
    }
}

/// A token that is greater than `previous`, and that no run on a copy of this state has. It is the time
/// in nanoseconds plus up to a millisecond from `nonce`, so a restored backup also continues after the
/// runs that followed the backup.
fn generate_token(previous: u64, nonce: u64) -> u64 {
    // Redis compares tokens as doubles, which at this size are 256 apart.
    const MIN_STEP: u64 = 4096;
    (gale_tuple::time::now() as u64 * 1000).max(previous + MIN_STEP) + nonce % 1_000_000
}
