//! Keeps a grant's GPUs close together: in one hive, on one node, on one fabric.
//!
//! One rule, [`fewest`], picks nodes from a pool and hives from a node.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// A node, or a hive of one, with room for some of a request. The greater is the better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Candidate {
    /// How many of its GPUs have room.
    pub gpus: u32,
    /// How much the request likes the best of those, then the whole.
    pub appeal: (u32, u32),
    pub id: Reverse<u32>,
}

impl Candidate {
    /// Its links, its appeal and its id as one number, which is quicker to compare than they are.
    fn rank(&self, is_linked: bool) -> u128 {
        let fields = [is_linked.into(), self.appeal.0, self.appeal.1, !self.id.0];
        (fields.into_iter()).fold(0, |rank, field| rank << u32::BITS | u128::from(field))
    }
}

/// The ids of some candidates, each with the number of GPUs that it gives.
pub(super) type Chosen = Vec<(u32, u32)>;

/// As few candidates as have `wanted` GPUs between them: the largest until one can give the rest,
/// and then the most appealing of those that can. One goes first if `is_linked` says that it can
/// give that many from one hive.
pub(super) fn fewest(
    mut candidates: Vec<Candidate>,
    mut wanted: u32,
    is_linked: impl Fn(u32, u32) -> bool,
) -> Option<Chosen> {
    if room_in(&candidates) < wanted {
        return None;
    }
    let mut chosen = Vec::new();
    if candidates.iter().all(|candidate| candidate.gpus < wanted) {
        let mut heap = BinaryHeap::from(candidates);
        while heap.peek()?.gpus < wanted {
            let largest = heap.pop()?;
            chosen.push((largest.id.0, largest.gpus));
            wanted -= largest.gpus;
        }
        candidates = heap.into_vec();
    }
    let (mut best, mut last) = (0, None);
    for it in candidates.iter().filter(|it| it.gpus >= wanted) {
        // Most could not win even if they were linked, and are spared the count.
        if it.rank(true) > best {
            let rank = it.rank(wanted == 1 || is_linked(it.id.0, wanted));
            if rank > best {
                (best, last) = (rank, Some(it.id.0));
            }
        }
    }
    chosen.push((last?, wanted));
    Some(chosen)
}

/// What `choose` makes of the fabric on which it needs the fewest nodes, if any has room. Of equals,
/// packing takes the one with the least room and spreading the one with the most, then the first.
pub(super) fn on_one_fabric(
    fabrics: Vec<Vec<Candidate>>,
    spread: bool,
    choose: impl Fn(Vec<Candidate>) -> Option<Chosen>,
) -> Option<Chosen> {
    let options = fabrics.into_iter().filter_map(|nodes| {
        let room = room_in(&nodes);
        Some((choose(nodes)?, if spread { !room } else { room }))
    });
    let best = options.min_by_key(|(chosen, room)| (chosen.len(), *room));
    best.map(|(chosen, _)| chosen)
}

/// The candidates as far as they have room for whole groups of `gpus`.
pub(super) fn in_groups_of(gpus: u32, candidates: &[Candidate]) -> Vec<Candidate> {
    let large = candidates.iter().filter(|it| it.gpus >= gpus);
    let rounded = large.map(|&it| Candidate {
        gpus: it.gpus - it.gpus % gpus,
        ..it
    });
    rounded.collect()
}

/// How many GPUs with room they have between them.
pub(super) fn room_in(candidates: &[Candidate]) -> u32 {
    candidates.iter().map(|candidate| candidate.gpus).sum()
}
