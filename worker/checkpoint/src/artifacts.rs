//! The artifacts in a topology's store: files, such as jars, that are named by the digest of their content.
//!
//! An artifact is stored in parts, `artifacts/DIGEST.INDEX`, which bounds the memory of a store pod that
//! serves many workers. `artifacts/DIGEST` holds the number of parts. It is written last and deleted
//! first, so it exists only while the artifact is complete.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use bytes::Bytes;

use crate::store::{Store, write_once};

const DIRECTORY: &str = "artifacts";
const PART_SIZE: usize = 4 << 20;

/// Returns the digest in the path of an artifact's file, and whether that file is a part.
fn parse_path(path: &str) -> Option<(&str, bool)> {
    let name = path.strip_prefix(DIRECTORY)?.strip_prefix('/')?;
    let (digest, suffix) = name.split_at_checked(64)?;
    let is_part = suffix.strip_prefix('.').is_some_and(|index| index.parse::<u32>().is_ok());
    let is_digest = digest.bytes().all(|byte| byte.is_ascii_hexdigit());
    (is_digest && (is_part || suffix.is_empty())).then_some((digest, is_part))
}

/// Returns the digests of the complete artifacts.
pub async fn list_digests(store: &dyn Store) -> Result<BTreeSet<String>> {
    let entries = store.list(DIRECTORY).await?;
    let files = entries.iter().filter_map(|entry| parse_path(&entry.path));
    Ok(files.filter(|(_, is_part)| !is_part).map(|(digest, _)| digest.into()).collect())
}

/// Writes an artifact. The caller must have verified `digest`.
pub async fn write_artifact(store: &dyn Store, digest: &str, content: Bytes) -> Result<()> {
    let parts = content.chunks(PART_SIZE);
    let part_count = parts.len();
    for (index, part) in parts.enumerate() {
        write_once(store, &format!("{DIRECTORY}/{digest}.{index}"), content.slice_ref(part))
            .await?;
    }
    write_once(store, &format!("{DIRECTORY}/{digest}"), part_count.to_string().into()).await
}

/// Returns the content of an artifact, or `None` if it is not complete.
pub async fn read_artifact(store: &dyn Store, digest: &str) -> Result<Option<Vec<u8>>> {
    let path = format!("{DIRECTORY}/{digest}");
    let Some(part_count) = store.get(&path).await? else { return Ok(None) };
    let part_count: u32 = (String::from_utf8_lossy(&part_count).parse())
        .with_context(|| format!("{path} does not hold a number of parts"))?;
    let mut content = Vec::new();
    for index in 0..part_count {
        let part = store.get(&format!("{path}.{index}")).await?;
        content.extend_from_slice(&part.with_context(|| format!("{path}.{index} is missing"))?);
    }
    Ok(Some(content))
}

/// Deletes the artifacts whose digests are not in `kept_digests`.
pub async fn delete_artifacts(store: &dyn Store, kept_digests: &[String]) -> Result<()> {
    // The listing is sorted, so each number of parts precedes those parts.
    for entry in store.list(DIRECTORY).await? {
        if let Some((digest, _)) = parse_path(&entry.path)
            && !kept_digests.iter().any(|kept| kept == digest)
        {
            store.delete(&entry.path).await?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_artifact_is_visible_only_while_it_is_complete() -> Result<()> {
        let directory = tempfile::tempdir()?;
        let store = &*crate::store::open(&directory.path().to_string_lossy())?;
        let [kept, deleted, partial] = ["a", "b", "c"].map(|digit| digit.repeat(64));
        let content: Vec<u8> = (0..2 * PART_SIZE + 1).map(|index| (index % 251) as u8).collect();
        write_artifact(store, &kept, content.clone().into()).await?;
        write_artifact(store, &deleted, Bytes::new()).await?;
        store.create(&format!("artifacts/{partial}.0"), "part".into()).await?;
        store.create("artifacts/notes.txt", "not Gale's".into()).await?;
        assert_eq!(list_digests(store).await?, [kept.clone(), deleted].into());
        assert_eq!(read_artifact(store, &partial).await?, None);

        delete_artifacts(store, std::slice::from_ref(&kept)).await?;
        assert_eq!(list_digests(store).await?, [kept.clone()].into());
        assert!(read_artifact(store, &kept).await? == Some(content));
        crate::purge_store(store).await?;
        assert_eq!(store.list(DIRECTORY).await?.len(), 1);
        Ok(())
    }
}
