//! The Kubernetes name of a Storm topology.

use gale_topology::crd::MAX_NAME_LENGTH;

use crate::artifacts::compute_digest;

const SUFFIX_LENGTH: usize = 6;

/// Returns `storm_name` if it is a valid name of a Topology. Any other name gets a suffix from its
/// digest, so that `Word_Count` and `word count` remain two topologies.
pub fn derive_resource_name(storm_name: &str) -> String {
    let name = gale_manifest::sanitize_topology_name(storm_name, MAX_NAME_LENGTH);
    if name == storm_name {
        return name;
    }
    let prefix = gale_manifest::sanitize_topology_name(&name, MAX_NAME_LENGTH - SUFFIX_LENGTH - 1);
    let prefix = if prefix.is_empty() { "topology" } else { &prefix };
    format!("{prefix}-{}", &compute_digest(storm_name.as_bytes())[..SUFFIX_LENGTH])
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn distinct_storm_names_get_distinct_valid_names() {
        let long_name = "a".repeat(100);
        let storm_names =
            ["word-count", "Word_Count", "word count", "热词", "词频", "1", "a-", &long_name];
        let names: BTreeSet<_> = storm_names.into_iter().map(derive_resource_name).collect();
        assert_eq!(names.len(), storm_names.len());
        assert!(names.contains("word-count"));
        for name in names {
            assert_eq!(derive_resource_name(&name), name);
        }
    }
}
