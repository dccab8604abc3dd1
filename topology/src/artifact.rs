//! Artifacts are the files that a spec names by their content, as `sha256:DIGEST`.
//!
//! `gale jar` copies them to the artifact directory of its machine, and uploads them to the topology's
//! store. A pod's init container downloads them to the artifact directory of the pod.

use std::collections::BTreeSet;
use std::path::PathBuf;

use crate::spec::TopologySpec;

/// The environment variable that overrides the artifact directory.
pub const DIRECTORY_VARIABLE: &str = "GALE_ARTIFACTS";
/// The text that precedes the digest in the location of an artifact.
pub const LOCATION_PREFIX: &str = "sha256:";

/// Returns the digest in `location`, or `None` if `location` does not name an artifact.
pub fn parse_digest(location: &str) -> Option<&str> {
    let is_digit = |byte: u8| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
    let digest = location.strip_prefix(LOCATION_PREFIX)?;
    (digest.len() == 64 && digest.bytes().all(is_digit)).then_some(digest)
}

/// Returns the digests of all artifacts of `spec`.
pub fn list_digests(spec: &TopologySpec) -> BTreeSet<&str> {
    let locations = spec.java.iter().flat_map(|jvm| jvm.libraries.iter().chain([&jvm.jar]));
    locations.filter_map(|location| parse_digest(location)).collect()
}

/// Returns the directory in which each artifact is a file that is named after its digest.
pub fn get_directory() -> PathBuf {
    let read_path =
        |name| std::env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
    read_path(DIRECTORY_VARIABLE).unwrap_or_else(|| {
        let cache = read_path("XDG_CACHE_HOME").or_else(|| Some(read_path("HOME")?.join(".cache")));
        cache.map_or(".gale/artifacts".into(), |cache| cache.join("gale/artifacts"))
    })
}

/// Returns the path of the file at `location`, which is an artifact or already a path.
pub fn resolve_path(location: &str) -> PathBuf {
    parse_digest(location).map_or_else(|| location.into(), |digest| get_directory().join(digest))
}
