//! The order between a graph's nodes. Cycles are found at instantiation, as in CUDA.

use rustc_hash::FxHashSet;

use super::work::Work;
use super::{Body, Graph, Node};
use crate::{Error, Handle, Result};

/// `CUgraphEdgeData`. Whatever it allows to overlap, a node runs after all that it depends on.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(C)]
pub struct EdgeData {
    from_port: u8,
    to_port: u8,
    kind: u8,
    reserved: [u8; 5],
}

/// A node that another follows.
#[derive(Clone, Copy, PartialEq)]
pub struct Dependency {
    pub node: Handle<Node>,
    pub data: EdgeData,
}

/// A dependency, and the node that has it.
#[derive(Clone, Copy)]
pub struct Edge {
    pub from: Dependency,
    pub to: Handle<Node>,
}

impl EdgeData {
    /// Whether it says nothing, so that a query may leave it out.
    pub fn is_plain(self) -> bool {
        self == Self::default()
    }

    /// Only kernels have ports, and only edges from them a kind.
    fn suits(self, from: &Work) -> bool {
        const LAST_PORT: u8 = 2;
        const LAST_KIND: u8 = 1;
        let known = self.from_port <= LAST_PORT && self.to_port == 0 && self.kind <= LAST_KIND;
        self.is_plain() || (known && self.reserved == [0; 5] && matches!(from, Work::Kernel(_)))
    }
}

impl Body {
    /// Checks that they are different nodes of this graph.
    pub(super) fn check_dependencies(&mut self, after: &[Dependency]) -> Result {
        let mut seen = FxHashSet::default();
        for before in after {
            if !before.data.suits(&self.entry(before.node)?.work) || !seen.insert(before.node.0) {
                return Err(Error::InvalidValue);
            }
        }
        Ok(())
    }

    /// The handles of some nodes, and of all that they follow.
    pub(super) fn ancestry(&self, of: &[Dependency]) -> FxHashSet<u64> {
        let (mut found, mut open) = (FxHashSet::default(), of.to_vec());
        while let Some(Dependency { node, .. }) = open.pop() {
            if let Some(entry) = self.nodes.get(&node.0).filter(|_| found.insert(node.0)) {
                open.extend(&entry.after);
            }
        }
        found
    }
}

impl Graph {
    /// All its edges.
    pub fn edges(&self) -> Vec<Edge> {
        let body = self.body.lock();
        let edges = body.nodes.values().flat_map(|entry| {
            let to = entry.node;
            entry.after.iter().map(move |&from| Edge { from, to })
        });
        edges.collect()
    }

    /// The nodes that follow no other.
    pub fn roots(&self) -> Vec<Handle<Node>> {
        let body = self.body.lock();
        let roots = body.nodes.values().filter(|entry| entry.after.is_empty());
        roots.map(|entry| entry.node).collect()
    }

    /// Adds all of some new edges, or none.
    pub fn connect(&self, edges: &[Edge]) -> Result {
        let (mut body, mut seen) = (self.body.lock(), FxHashSet::default());
        for &Edge { from, to } in edges {
            body.check_dependencies(&[from])?;
            let exists = (body.entry(to)?.after.iter()).any(|old| old.node == from.node);
            if exists || from.node == to || !seen.insert((from.node.0, to.0)) {
                return Err(Error::InvalidValue);
            }
        }
        (edges.iter()).try_for_each(|edge| body.entry(edge.to).map(|to| to.after.push(edge.from)))
    }

    /// Removes all of some edges, or none.
    pub fn disconnect(&self, edges: &[Edge]) -> Result {
        let (mut body, mut seen) = (self.body.lock(), FxHashSet::default());
        for &Edge { from, to } in edges {
            if !body.entry(to)?.after.contains(&from) || !seen.insert((from.node.0, to.0)) {
                return Err(Error::InvalidValue);
            }
        }
        if !edges.is_empty() {
            body.check_removal()?;
        }
        for edge in edges {
            body.entry(edge.to)?.after.retain(|old| *old != edge.from);
        }
        Ok(())
    }
}

impl Node {
    /// The nodes that it follows.
    pub fn dependencies(&self) -> Result<Vec<Dependency>> {
        Ok(self.graph.body.lock().entry(self.handle)?.after.clone())
    }

    /// The nodes that follow it, each with the data of its edge.
    pub fn dependents(&self) -> Vec<Dependency> {
        let edges = self.graph.edges().into_iter();
        let own = edges.filter(|edge| edge.from.node == self.handle);
        own.map(|Edge { from, to }| Dependency { node: to, ..from })
            .collect()
    }
}
