//! A set of free address ranges, with best-fit allocation in logarithmic time.
//!
//! Invariant: no two free ranges touch or overlap.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// Free ranges, indexed by position (to merge) and by size (to choose).
#[derive(Debug, Default)]
pub struct FreeRanges {
    by_start: BTreeMap<u64, u64>,
    by_size: BTreeSet<(u64, u64)>,
}

impl FreeRanges {
    /// Takes `size` bytes from the start of the smallest range that has them.
    pub fn take(&mut self, size: u64) -> Option<u64> {
        self.take_aligned(size, 1)
    }

    /// Takes `size` bytes at a multiple of `alignment`, from the smallest range that has them.
    pub fn take_aligned(&mut self, size: u64, alignment: u64) -> Option<u64> {
        let mut large_enough = self.by_size.range((size, 0)..);
        let start = large_enough.find_map(|&(length, start)| {
            let aligned = start.checked_next_multiple_of(alignment)?;
            (aligned - start <= length - size).then_some(aligned)
        })?;
        self.take_at(start, size).then_some(start)
    }

    /// Takes the smallest range, or the last `most` bytes of it.
    pub fn take_most(&mut self, most: u64) -> Option<Range<u64>> {
        let &(length, start) = self.by_size.first().filter(|_| most > 0)?;
        let taken = start + length.saturating_sub(most)..start + length;
        self.take_at(taken.start, taken.end - taken.start)
            .then_some(taken)
    }

    /// Whether nothing is free.
    pub fn is_empty(&self) -> bool {
        self.by_start.is_empty()
    }

    /// Takes `size` bytes at `start`, if they are all free.
    pub fn take_at(&mut self, start: u64, size: u64) -> bool {
        let Some((&first, &length)) = self.by_start.range(..=start).next_back() else {
            return false;
        };
        let before = start - first;
        let Some(after) = length.checked_sub(before.saturating_add(size)) else {
            return false;
        };
        self.remove(first, length);
        if before > 0 {
            self.insert(first, before);
        }
        if after > 0 {
            self.insert(start + size, after);
        }
        true
    }

    /// Adds a range that was not free, and returns the free range that it is now part of.
    pub fn give(&mut self, Range { mut start, mut end }: Range<u64>) -> Range<u64> {
        if let Some((&before, &length)) = self.by_start.range(..start).next_back()
            && before + length == start
        {
            self.remove(before, length);
            start = before;
        }
        if let Some(&length) = self.by_start.get(&end) {
            self.remove(end, length);
            end += length;
        }
        self.insert(start, end - start);
        start..end
    }

    /// Removes a whole free range, as [`FreeRanges::give`] returned it.
    pub fn remove(&mut self, start: u64, length: u64) {
        self.by_start.remove(&start);
        self.by_size.remove(&(length, start));
    }

    fn insert(&mut self, start: u64, length: u64) {
        self.by_start.insert(start, length);
        self.by_size.insert((length, start));
    }
}

impl From<Range<u64>> for FreeRanges {
    fn from(range: Range<u64>) -> Self {
        let mut ranges = Self::default();
        ranges.give(range);
        ranges
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_smallest_range_that_fits_is_used() {
        let mut free = FreeRanges::from(0..100);
        free.give(200..210);
        assert_eq!(free.take(10), Some(200));
        assert_eq!(free.take(101), None);
        assert_eq!(free.take(10), Some(0));
    }

    #[test]
    fn a_place_or_an_alignment_can_be_asked_for() {
        let mut free = FreeRanges::from(10..100);
        assert!(!free.take_at(5, 10) && !free.take_at(95, 10) && !free.take_at(20, u64::MAX));
        assert!(free.take_at(30, 10) && !free.take_at(39, 1));
        assert_eq!(free.take_aligned(16, 16), Some(48));
        assert_eq!(free.take_aligned(40, 64), None);
        assert_eq!(free.take(8), Some(40));
    }

    #[test]
    fn nothing_is_handed_out_twice_and_everything_merges_back() {
        const SPACE: usize = 4096;
        for seed in 0..50 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut free = FreeRanges::from(0..SPACE as u64);
            let mut used = [false; SPACE];
            let mut held: Vec<Range<u64>> = Vec::new();
            for _ in 0..500 {
                let size = rng.usize(1..200);
                if rng.u8(..5) < 2 && !held.is_empty() {
                    let range = held.swap_remove(rng.usize(..held.len()));
                    used[range.start as usize..range.end as usize].fill(false);
                    free.give(range);
                } else if let Some(start) = free.take(size as u64) {
                    let bytes = &mut used[start as usize..][..size];
                    assert!(!bytes.contains(&true), "seed {seed}");
                    bytes.fill(true);
                    held.push(start..start + size as u64);
                } else {
                    assert!(used.split(|&byte| byte).all(|gap| gap.len() < size));
                }
            }
            for range in held {
                free.give(range);
            }
            assert_eq!(free.take(SPACE as u64), Some(0), "seed {seed}");
        }
    }
}
