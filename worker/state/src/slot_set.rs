//! A set of slots that is iterated in time proportional to its own size, not the table's.

#[derive(Default)]
pub(crate) struct SlotSet {
    bits: Vec<u64>,
    /// The slots in insertion order, including those that were removed since the last drain.
    members: Vec<u32>,
}

impl SlotSet {
    #[inline]
    pub fn insert(&mut self, slot: usize) {
        if slot / 64 >= self.bits.len() {
            self.bits.resize(slot / 64 + 1, 0);
        }
        if !self.contains(slot) {
            self.bits[slot / 64] |= 1 << (slot % 64);
            self.members.push(slot as u32);
        }
    }

    #[inline]
    pub fn extend(&mut self, slots: &[u32]) {
        slots.iter().for_each(|&slot| self.insert(slot as usize));
    }

    #[inline]
    pub fn remove(&mut self, slot: usize) {
        if let Some(word) = self.bits.get_mut(slot / 64) {
            *word &= !(1 << (slot % 64));
        }
    }

    #[inline]
    pub fn contains(&self, slot: usize) -> bool {
        self.bits.get(slot / 64).is_some_and(|word| word >> (slot % 64) & 1 == 1)
    }

    pub fn is_majority_of(&self, slot_count: usize) -> bool {
        2 * self.members.len() > slot_count
    }

    /// Inserts every slot below `slot_count`.
    pub fn fill(&mut self, slot_count: usize) {
        (0..slot_count).for_each(|slot| self.insert(slot));
    }

    /// Renumbers the slots as [`crate::KeyTable::retain`] does.
    pub fn retain(&mut self, keep_mask: &[bool]) {
        let old = std::mem::take(self);
        let old_slots = (0..keep_mask.len()).filter(|&slot| keep_mask[slot]);
        for (new_slot, old_slot) in old_slots.enumerate() {
            if old.contains(old_slot) {
                self.insert(new_slot);
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = usize> {
        self.members.iter().map(|&slot| slot as usize).filter(|&slot| self.contains(slot))
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn len(&self) -> usize {
        self.members.len()
    }

    /// Removes and visits slots in insertion order, up to the first for which `visit` returns false.
    #[inline]
    pub fn drain_while(&mut self, mut visit: impl FnMut(usize) -> bool) {
        let (mut drained_count, mut should_continue) = (0, true);
        while should_continue && let Some(&slot) = self.members.get(drained_count) {
            drained_count += 1;
            if self.contains(slot as usize) {
                self.remove(slot as usize);
                should_continue = visit(slot as usize);
            }
        }
        self.members.drain(..drained_count);
    }

    /// Removes and visits each slot. A dense set is visited in ascending order, for cache locality.
    #[inline]
    pub fn drain(&mut self, mut visit: impl FnMut(usize)) {
        if self.members.len() < self.bits.len() {
            for index in 0..self.members.len() {
                let slot = self.members[index] as usize;
                if self.contains(slot) {
                    self.remove(slot);
                    visit(slot);
                }
            }
        } else {
            for (index, word) in self.bits.iter_mut().enumerate() {
                while *word != 0 {
                    visit(index * 64 + word.trailing_zeros() as usize);
                    *word &= *word - 1;
                }
            }
        }
        self.members.clear();
    }
}
