//! Describes and verifies the stored positions of spouts, outside a run.

use std::time::Duration;

use gale_operators::{BlockAssignment, BlockPosition};
use gale_spi::DataLoss;
use gale_topology::graph::Component;
use gale_topology::protocol::assignment::TopologyIdentity;
use gale_topology::spec::OnDataLoss;
use gale_tuple::Tuple;

use crate::registry;

const VERIFY_TIMEOUT: Duration = Duration::from_secs(5);

/// Fails if the server of `spout` does not have the positions in `items`, and the spout is set to fail
/// on data loss. A server that does not respond is not an error.
pub async fn verify_positions(
    topology: &TopologyIdentity,
    spout: &Component,
    items: &[Tuple<'_>],
) -> Result<(), DataLoss> {
    if items.is_empty() || spout.on_data_loss == OnDataLoss::Continue {
        return Ok(());
    }
    let Some(connector) = registry::find_connector(&spout.kind) else { return Ok(()) };
    let verification = connector.verify_positions(topology, &spout.name, items);
    match tokio::time::timeout(VERIFY_TIMEOUT, verification).await {
        Ok(Err(error)) => error.downcast().map_or(Ok(()), Err),
        Ok(Ok(())) | Err(_) => Ok(()),
    }
}

/// Returns one line for each split of the spout whose state has `signature`, or none for a bolt.
pub fn describe_positions(signature: &str, items: &[Tuple<'_>]) -> Vec<String> {
    match &signature.split(' ').collect::<Vec<_>>()[..] {
        ["generate", "spout"] => {
            let progress: Vec<_> =
                items.iter().flat_map(|item| BlockPosition::read_all(item.values())).collect();
            Vec::from_iter(find_first_unread(&progress, u64::MAX).map(|seq| format!("seq {seq}")))
        }
        [kind_name, "spout", variant @ ..] => {
            registry::describe_positions(kind_name, variant, items)
                .unwrap_or_else(|| describe_as_json(items))
        }
        _ => Vec::new(),
    }
}

/// Returns the values of each item as a JSON array.
pub(crate) fn describe_as_json(items: &[Tuple<'_>]) -> Vec<String> {
    let describe = |item: &Tuple<'_>| serde_json::json!(item.values().collect::<Vec<_>>());
    items.iter().map(|item| describe(item).to_string()).collect()
}

/// Returns the first offset before `end` that no task has read.
pub(crate) fn find_first_unread(progress: &[BlockPosition], end: u64) -> Option<u64> {
    BlockAssignment::new(1, 1, 0, progress).find_next_range(end).map(|range| range.start)
}

#[cfg(test)]
mod tests {
    use gale_tuple::{Value, Writer};

    use super::*;

    #[test]
    fn signature_selects_the_description() {
        let mut item = Vec::new();
        for value in ["a".into(), Value::Int(1), Value::Int(2)] {
            Writer::new(&mut item).value(value);
        }
        for (signature, expected) in [
            ("kafka spout", &["a/1: offset 2"][..]),
            ("file spout that follows", &["a: byte 2"]),
            ("redis spout on stream s", &["after a"]),
            ("redis spout on list stream", &[r#"journal "a": record 2"#]),
            ("custom spout kafka", &[r#"["a",1,2]"#]),
            ("custom bolt spout", &[]),
        ] {
            assert_eq!(describe_positions(signature, &[Tuple::new(&item)]), expected);
        }
    }
}
