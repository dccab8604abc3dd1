//! Streams of changes to Kubernetes objects.

use std::collections::{HashMap, HashSet};
use std::fmt::Debug;
use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use gale_topology::protocol::pod::TOPOLOGY_LABEL;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;

/// A watch that a network partition has broken reports no error until it times out, so this is short.
const WATCH_TIMEOUT_SECONDS: u32 = 20;
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// Watches `api`, and logs each error and waits for [`RETRY_DELAY`] after it.
pub fn watch_events<K>(
    api: Api<K>,
    config: watcher::Config,
) -> impl Stream<Item = watcher::Result<Event<K>>> + Send
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    watcher(api, config.timeout(WATCH_TIMEOUT_SECONDS).page_size(100)).then(|event| async {
        if let Err(error) = &event {
            tracing::warn!("a watch has failed: {error}");
            tokio::time::sleep(RETRY_DELAY).await;
        }
        event
    })
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ObjectKey {
    pub namespace: String,
    pub name: String,
    /// The value of the object's topology label.
    pub topology: Option<String>,
}

pub enum Change<K> {
    /// The object was created or updated, or deleted if it is `None`.
    Object(ObjectKey, Option<K>),
    /// The watch has delivered every existing object.
    Synced,
    /// The operator has no permission to list the objects.
    Forbidden,
}

/// Watches `api`, and also reports the objects that were deleted while the watch was disconnected.
pub fn watch_changes<K>(
    api: Api<K>,
    config: watcher::Config,
) -> impl Stream<Item = Change<K>> + Send
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let mut known = HashMap::new();
    let mut unconfirmed = HashSet::new();
    watch_events(api, config).flat_map(move |event| {
        let get_name = |object: &K| (object.namespace().unwrap_or_default(), object.name_any());
        let to_deletion = |key| Change::Object(key, None);
        let changes: Vec<_> = match event {
            Ok(Event::Apply(object) | Event::InitApply(object)) => {
                let name = get_name(&object);
                let key = ObjectKey {
                    namespace: name.0.clone(),
                    name: name.1.clone(),
                    topology: object.labels().get(TOPOLOGY_LABEL).cloned(),
                };
                unconfirmed.remove(&name);
                let relabelled = known.insert(name, key.clone()).filter(|old_key| *old_key != key);
                let update = Change::Object(key, Some(object));
                relabelled.map(to_deletion).into_iter().chain([update]).collect()
            }
            Ok(Event::Delete(object)) => {
                known.remove(&get_name(&object)).map(to_deletion).into_iter().collect()
            }
            Ok(Event::Init) => {
                unconfirmed = known.keys().cloned().collect();
                Vec::new()
            }
            Ok(Event::InitDone) => unconfirmed
                .drain()
                .filter_map(|name| known.remove(&name))
                .map(to_deletion)
                .chain([Change::Synced])
                .collect(),
            Err(watcher::Error::InitialListFailed(kube::Error::Api(status)))
                if status.code == 403 =>
            {
                vec![Change::Forbidden]
            }
            Err(_) => Vec::new(),
        };
        stream::iter(changes)
    })
}
