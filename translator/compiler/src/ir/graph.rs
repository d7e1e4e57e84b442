//! The control-flow graph of a function: order, loops and the points where branches join.

use super::{BlockId, ENTRY, Function};

/// The edges between the reachable blocks of a function.
#[derive(Debug)]
pub struct Graph {
    /// Where each block may go.
    pub successors: Vec<Vec<BlockId>>,
    /// Where each block may be entered from.
    pub predecessors: Vec<Vec<BlockId>>,
    /// The reachable blocks in reverse postorder: only edges that close a loop go backwards.
    pub order: Vec<BlockId>,
    rank: Vec<usize>,
}

/// All cycles whose first block in [`Graph::order`] is `header`.
#[derive(Debug)]
pub struct Loop {
    /// The block that each iteration starts at.
    pub header: BlockId,
    /// The blocks that go back to the header.
    pub latches: Vec<BlockId>,
    /// Its blocks, those of inner loops too, in [`Graph::order`].
    pub body: Vec<BlockId>,
    members: Vec<BlockId>,
}

impl Loop {
    /// Whether the block is in the body.
    pub fn contains(&self, block: BlockId) -> bool {
        self.members.binary_search(&block).is_ok()
    }
}

impl Graph {
    /// The graph of a function.
    pub fn of(function: &Function) -> Self {
        Self::new(
            function
                .blocks
                .iter()
                .map(|block| block.terminator.successors())
                .collect(),
        )
    }

    /// The graph with only the edges into the `kept` blocks.
    pub fn restricted(&self, kept: &[bool]) -> Self {
        let keep = |all: &Vec<BlockId>| all.iter().copied().filter(|to| kept[to.0]).collect();
        Self::new(self.successors.iter().map(keep).collect())
    }

    fn new(mut successors: Vec<Vec<BlockId>>) -> Self {
        for targets in &mut successors {
            targets.sort_unstable();
            targets.dedup();
        }
        let (order, rank) = reverse_postorder(&successors, ENTRY);
        let mut predecessors = vec![Vec::new(); successors.len()];
        for &from in &order {
            successors[from]
                .iter()
                .for_each(|&to| predecessors[to].push(from));
        }
        Self {
            successors,
            predecessors,
            order,
            rank,
        }
    }

    /// For each block, whether a path, perhaps an empty one, leads from it to one of `targets`.
    pub fn reaching(&self, targets: impl IntoIterator<Item = BlockId>) -> Vec<bool> {
        self.reaching_through(targets, |_| true)
    }

    /// The same, for paths whose every block, both ends included, is `allowed`.
    pub fn reaching_through(
        &self,
        targets: impl IntoIterator<Item = BlockId>,
        allowed: impl Fn(BlockId) -> bool,
    ) -> Vec<bool> {
        let mut seen = vec![false; self.successors.len()];
        flood(&self.predecessors, targets, &mut seen, allowed);
        seen
    }

    /// The blocks that paths from `starts` visit while they keep to `allowed` blocks.
    pub fn reached(
        &self,
        starts: impl IntoIterator<Item = BlockId>,
        allowed: impl Fn(BlockId) -> bool,
    ) -> Vec<BlockId> {
        flood(
            &self.successors,
            starts,
            &mut vec![false; self.successors.len()],
            allowed,
        )
    }

    /// The blocks that lanes may run apart in, between parting at `branch` and meeting at `join`.
    pub fn region(&self, branch: BlockId, join: Option<BlockId>) -> Vec<BlockId> {
        self.reached(self.successors[branch].iter().copied(), |block| {
            Some(block) != join
        })
    }

    /// Every loop, outer before inner. Each cycle of the graph is in one.
    pub fn loops(&self) -> Vec<Loop> {
        let mut seen = vec![false; self.successors.len()];
        let mut loops = Vec::new();
        for &header in &self.order {
            let later = |block: BlockId| self.rank[block] >= self.rank[header];
            let latches: Vec<_> = self.predecessors[header]
                .iter()
                .copied()
                .filter(|&from| later(from))
                .collect();
            if latches.is_empty() {
                continue;
            }
            let starts = latches.iter().copied().chain([header]);
            let mut members = flood(&self.predecessors, starts, &mut seen, later);
            members.iter().for_each(|&block| seen[block] = false);
            members.sort_unstable();
            let mut body = members.clone();
            body.sort_unstable_by_key(|&block| self.rank[block]);
            loops.push(Loop {
                header,
                latches,
                body,
                members,
            });
        }
        loops
    }

    /// Whether the loop can be entered at its header only.
    pub fn is_reducible(&self, cycle: &Loop) -> bool {
        let inner = cycle.body.iter().filter(|&&block| block != cycle.header);
        inner
            .flat_map(|&block| &self.predecessors[block])
            .all(|&from| cycle.contains(from))
    }

    /// Each block's immediate post-dominator: the first block that all paths from it share.
    pub fn joins(&self) -> Vec<Option<BlockId>> {
        let end = BlockId(self.successors.len());
        let mut backward = self.predecessors.clone();
        backward.push(self.ends());
        let mut forward = self.successors.clone();
        backward[end]
            .iter()
            .for_each(|&last| forward[last].push(end));
        let (order, rank) = reverse_postorder(&backward, end);

        // Cooper, Harvey and Kennedy's algorithm, on the reversed graph.
        let common = |joins: &[Option<BlockId>], blocks: &[BlockId]| {
            let known = blocks
                .iter()
                .copied()
                .filter(|next| joins[next.0].is_some());
            known.reduce(|mut a, mut b| {
                while a != b {
                    let later = if rank[a] > rank[b] { &mut a } else { &mut b };
                    *later = joins[later.0].unwrap_or(end);
                }
                a
            })
        };
        let mut joins = vec![None; backward.len()];
        joins[end] = Some(end);
        let mut changed = true;
        while std::mem::take(&mut changed) {
            for &block in &order[1..] {
                let join = common(&joins, &forward[block]);
                changed |= std::mem::replace(&mut joins[block], join) != join;
            }
        }
        // By the real edges only: no lane takes the one from an endless loop's header to the end.
        let join = |next: &Vec<BlockId>| common(&joins, next).filter(|&join| join != end);
        self.successors.iter().map(join).collect()
    }

    /// The blocks where paths end. An endless loop counts as ending at its header, which can only
    /// move joins later.
    fn ends(&self) -> Vec<BlockId> {
        let blocks = self.order.iter().copied();
        let mut ends: Vec<_> = blocks
            .clone()
            .filter(|&b| self.successors[b].is_empty())
            .collect();
        let mut ending = self.reaching(ends.iter().copied());
        let mut nested = vec![false; ending.len()];
        let mut outermost = Vec::new();
        for cycle in self.loops() {
            if !nested[cycle.header] {
                outermost.push(cycle.header);
                cycle.body.iter().for_each(|&block| nested[block] = true);
            }
        }
        for block in outermost.into_iter().rev().chain(blocks) {
            if !flood(&self.predecessors, [block], &mut ending, |_| true).is_empty() {
                ends.push(block);
            }
        }
        ends
    }
}

/// Marks and returns the unmarked blocks that `edges` lead to from `starts`, through allowed ones.
fn flood(
    edges: &[Vec<BlockId>],
    starts: impl IntoIterator<Item = BlockId>,
    seen: &mut [bool],
    allowed: impl Fn(BlockId) -> bool,
) -> Vec<BlockId> {
    let mut found = Vec::new();
    let mut pending: Vec<_> = starts.into_iter().collect();
    while let Some(block) = pending.pop() {
        if allowed(block) && !std::mem::replace(&mut seen[block.0], true) {
            found.push(block);
            pending.extend(&edges[block.0]);
        }
    }
    found
}

/// The blocks that `root` reaches in reverse postorder, and each one's place in that order.
fn reverse_postorder(edges: &[Vec<BlockId>], root: BlockId) -> (Vec<BlockId>, Vec<usize>) {
    let mut seen = vec![false; edges.len()];
    let mut order = Vec::new();
    let mut path = vec![(root, edges[root.0].iter())];
    seen[root] = true;
    while let Some((block, rest)) = path.last_mut() {
        match rest.next_back() {
            Some(&next) if seen[next] => {}
            Some(&next) => {
                seen[next] = true;
                path.push((next, edges[next.0].iter()));
            }
            None => {
                order.push(*block);
                path.pop();
            }
        }
    }
    order.reverse();
    let mut rank = vec![usize::MAX; edges.len()];
    order
        .iter()
        .enumerate()
        .for_each(|(place, &block)| rank[block] = place);
    (order, rank)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random_graph(random: &mut fastrand::Rng) -> Graph {
        let count = random.usize(2..10);
        let mut edges = |_| {
            (0..random.usize(..3))
                .map(|_| BlockId(random.usize(..count)))
                .collect()
        };
        Graph::new((0..count).map(&mut edges).collect())
    }

    #[test]
    fn no_path_ends_without_passing_the_join() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut checked = 0;
        for _ in 0..2000 {
            let graph = random_graph(&mut random);
            let joins = graph.joins();
            for &block in graph.order.iter().filter(|&&block| joins[block].is_some()) {
                let region = graph.region(block, joins[block]);
                assert!(
                    region.iter().all(|&b| !graph.successors[b].is_empty()),
                    "{graph:?}"
                );
                checked += 1;
            }
        }
        assert!(checked > 1000);
    }

    #[test]
    fn every_block_on_a_cycle_is_in_a_loop() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..2000 {
            let graph = random_graph(&mut random);
            let loops = graph.loops();
            for &block in &graph.order {
                if graph.region(block, None).contains(&block) {
                    assert!(loops.iter().any(|cycle| cycle.contains(block)), "{graph:?}");
                }
            }
        }
    }
}
