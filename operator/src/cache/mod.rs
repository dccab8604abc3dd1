//! Watches, and an index of the watched objects by topology.

mod lease;
mod watch;

use std::collections::{BTreeMap, HashMap};

use gale_topology::protocol::assignment::TopologyIdentity;
use parking_lot::Mutex;

pub use self::lease::LeaseStatus;
pub use self::watch::{Change, ObjectKey, watch_changes, watch_events};

/// Maps a namespace and a topology name to that topology's objects by name.
pub struct TopologyIndex<T>(Mutex<HashMap<(String, String), BTreeMap<String, T>>>);

impl<T> Default for TopologyIndex<T> {
    fn default() -> Self {
        TopologyIndex(Mutex::default())
    }
}

impl<T: Clone> TopologyIndex<T> {
    /// Calls `update`, which may replace or remove the entry of `key`. Returns `None` without calling it
    /// if the object has no topology label.
    pub fn update_entry<R>(
        &self,
        key: &ObjectKey,
        update: impl FnOnce(&mut Option<T>) -> R,
    ) -> Option<R> {
        let topology = (key.namespace.clone(), key.topology.clone()?);
        let mut topologies = self.0.lock();
        let mut objects = topologies.remove(&topology).unwrap_or_default();
        let mut entry = objects.remove(&key.name);
        let result = update(&mut entry);
        if let Some(entry) = entry {
            objects.insert(key.name.clone(), entry);
        }
        if !objects.is_empty() {
            topologies.insert(topology, objects);
        }
        Some(result)
    }

    /// Returns the objects with the label of `topology`. A deleted topology of the same name may own some.
    pub fn get_objects(&self, topology: &TopologyIdentity) -> BTreeMap<String, T> {
        let key = (topology.namespace.clone(), topology.name.clone());
        self.0.lock().get(&key).cloned().unwrap_or_default()
    }
}
