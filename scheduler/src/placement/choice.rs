//! Chooses the nodes and GPUs of one grant, in one pass over the pool.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use telewarp_protocol::credentials::{DeviceShare, Fingerprint};
use telewarp_protocol::pool::Request;

use super::inventory::Inventory;
use super::share::{Room, Size, Use};

/// One node's part of a grant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Part {
    pub node: String,
    /// Of different GPUs, in the order of their indices.
    pub devices: Vec<DeviceShare>,
}

/// The outcome of [`Floor::take`].
pub(super) struct Taken {
    pub parts: Vec<Part>,
    pub cost: Use,
    /// The classes of its GPUs.
    pub classes: Vec<usize>,
}

/// The available nodes, less what a plan has granted so far.
pub(super) struct Floor<'a> {
    inventory: &'a Inventory,
    /// In the order of their names, which breaks every tie.
    nodes: Vec<(&'a String, &'a Fingerprint, Cow<'a, [Room]>)>,
}

/// A node with room for some of a request.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    /// How many of its GPUs have room.
    gpus: u32,
    /// The [`appeal`] of the best of those, then of the node.
    appeal: (u32, u32),
    node: Reverse<u32>,
}

/// How much a request likes something with `free` millionths left.
fn appeal(free: u32, request: &Request) -> u32 {
    if request.spread { free } else { !free }
}

impl<'a> Floor<'a> {
    pub fn new(inventory: &'a Inventory) -> Self {
        let mut nodes = Vec::with_capacity(inventory.sites.len());
        nodes.extend(inventory.sites.iter().filter_map(|(name, site)| {
            Some((name, site.offered_as.as_ref()?, Cow::from(&site.rooms)))
        }));
        Self { inventory, nodes }
    }

    /// For each of these nodes, the class of each of its GPUs, if it is available.
    pub fn classes_of(
        &self,
        nodes: impl Iterator<Item = [u8; 32]>,
    ) -> BTreeMap<[u8; 32], Vec<usize>> {
        let mut found: BTreeMap<_, _> = nodes.map(|node| (node, Vec::new())).collect();
        for (_, fingerprint, rooms) in &self.nodes {
            if let Some(classes) = found.get_mut(&fingerprint.0) {
                classes.extend(rooms.iter().map(|room| room.class));
            }
        }
        found
    }

    /// Takes all the GPUs of `request`, or none. `sizes` has the share to take for each class that
    /// may be used.
    pub fn take(&mut self, request: &Request, sizes: &[Option<Size>]) -> Option<Taken> {
        let chosen = fewest(self.candidates(request, sizes), request.gpus)?;
        let mut taken = Taken {
            parts: Vec::new(),
            cost: Use::default(),
            classes: Vec::new(),
        };
        for (node, count) in chosen {
            let (name, _, rooms) = &mut self.nodes[node as usize];
            let mut usable: Vec<_> = (rooms.iter().enumerate())
                .filter_map(|(index, room)| Some((index, size_in(room, sizes)?)))
                .collect();
            usable.sort_by_key(|&(index, _)| Reverse(appeal(rooms[index].free, request)));
            usable.truncate(count as usize);
            usable.sort_by_key(|&(index, _)| index);
            let carve = |(index, size): (usize, Size)| {
                let room = &mut rooms.to_mut()[index];
                let share = room.carve(index as u32, size);
                let cost = self.inventory.classes[room.class].gpu.cost(size);
                room.take(&share, cost);
                taken.cost = taken.cost + cost;
                taken.classes.push(room.class);
                share
            };
            let devices = usable.into_iter().map(carve).collect();
            let node = name.clone();
            taken.parts.push(Part { node, devices });
        }
        Some(taken)
    }

    fn candidates(&self, request: &Request, sizes: &[Option<Size>]) -> Vec<Candidate> {
        let mut candidates = Vec::with_capacity(self.nodes.len());
        for (node, (_, fingerprint, rooms)) in (0..).zip(&self.nodes) {
            let (mut gpus, mut best, mut free) = (0, 0, 0u32);
            for room in rooms.iter() {
                free = free.saturating_add(room.free);
                if size_in(room, sizes).is_some() {
                    gpus += 1;
                    best = best.max(appeal(room.free, request));
                }
            }
            if gpus > 0 && !request.avoid.contains(fingerprint) {
                // Spreading goes by the part that is free, or it would fill large nodes first.
                let scale = if request.spread { rooms.len() } else { 1 };
                candidates.push(Candidate {
                    gpus,
                    appeal: (best, appeal(free / scale as u32, request)),
                    node: Reverse(node),
                });
            }
        }
        candidates
    }
}

fn size_in(room: &Room, sizes: &[Option<Size>]) -> Option<Size> {
    sizes[room.class].filter(|&size| room.fits(size))
}

/// As few nodes as have `wanted` GPUs between them, each with the number that it gives: the
/// largest until one node can give the rest, and then the most appealing of those that can.
fn fewest(mut candidates: Vec<Candidate>, mut wanted: u32) -> Option<Vec<(u32, u32)>> {
    let gpus = || candidates.iter().map(|candidate| candidate.gpus);
    if gpus().sum::<u32>() < wanted {
        return None;
    }
    let mut chosen = Vec::new();
    if gpus().all(|gpus| gpus < wanted) {
        let mut heap = BinaryHeap::from(candidates);
        while heap.peek()?.gpus < wanted {
            let largest = heap.pop()?;
            chosen.push((largest.node.0, largest.gpus));
            wanted -= largest.gpus;
        }
        candidates = heap.into_vec();
    }
    let enough = candidates.iter().filter(|node| node.gpus >= wanted);
    let last = enough.max_by_key(|candidate| (candidate.appeal, candidate.node))?;
    chosen.push((last.node.0, wanted));
    Some(chosen)
}
