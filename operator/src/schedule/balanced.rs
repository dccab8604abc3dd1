//! The `balanced` scheduling strategy.

use std::cmp::Reverse;

use super::{Offer, Strategy};

/// Chooses the node with the most free slots, and breaks ties by the fewest workers of the topology.
pub(super) struct Balanced;

impl Strategy for Balanced {
    fn choose_offer(&self, offers: &[Offer<'_>]) -> Option<usize> {
        let free = offers.iter().enumerate().filter(|(_, offer)| offer.free_slots > 0);
        free.min_by_key(|(_, offer)| (Reverse(offer.free_slots), offer.replica_count))
            .map(|(index, _)| index)
    }
}
