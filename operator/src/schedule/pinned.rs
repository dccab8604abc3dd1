//! The `pinned` scheduling strategy.

use super::{Offer, Strategy};

/// Chooses the node with this name, even if it is full.
pub(super) struct Pinned<'a>(pub &'a str);

impl Strategy for Pinned<'_> {
    fn choose_offer(&self, offers: &[Offer<'_>]) -> Option<usize> {
        offers.iter().position(|offer| offer.node == self.0)
    }
}
