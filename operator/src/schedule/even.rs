//! The `even` scheduling strategy.

use super::{Offer, Strategy};

/// Chooses the nodes round-robin by name. As in Storm, each topology starts at the first with a free slot.
pub(super) struct Even;

impl Strategy for Even {
    fn choose_offer(&self, offers: &[Offer<'_>]) -> Option<usize> {
        let free = offers.iter().enumerate().filter(|(_, offer)| offer.free_slots > 0);
        free.min_by_key(|(_, offer)| offer.replica_count).map(|(index, _)| index)
    }
}
