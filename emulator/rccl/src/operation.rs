//! One rank's part in a collective or a transfer, with its arguments checked.

use std::ops::Range;

use crate::reduction::{DataType, Reduction};
use crate::transport::{Channel, Direction, Endpoint, Route};

/// What is done, with the root or the peer where there is one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    AllReduce,
    AllGather,
    ReduceScatter,
    Broadcast(usize),
    Reduce(usize),
    Send(usize),
    Receive(usize),
}

#[derive(Clone, Copy, Debug)]
pub struct Operation {
    pub kind: Kind,
    pub input: u64,
    pub output: u64,
    /// The size of the count that the caller gave: one rank's block, where there are blocks.
    pub bytes: usize,
    pub data_type: DataType,
    pub reduction: Reduction,
}

impl Operation {
    /// An operation that does no arithmetic.
    pub fn moving(kind: Kind, input: u64, output: u64, bytes: usize) -> Self {
        Self {
            kind,
            input,
            output,
            bytes,
            data_type: DataType::BYTE,
            reduction: Reduction::SUM,
        }
    }

    /// The addresses that `rank` reads, and those that it writes.
    pub fn extents(&self, rank: usize, ranks: usize) -> [Range<u64>; 2] {
        let (read, written) = match self.kind {
            Kind::AllReduce => (1, 1),
            Kind::AllGather => (1, ranks),
            Kind::ReduceScatter => (ranks, 1),
            Kind::Broadcast(root) => (usize::from(rank == root), 1),
            Kind::Reduce(root) => (1, usize::from(rank == root)),
            Kind::Send(_) => (1, 0),
            Kind::Receive(_) => (0, 1),
        };
        [(self.input, read), (self.output, written)].map(|(start, blocks)| {
            start..start.saturating_add(self.bytes.saturating_mul(blocks) as u64)
        })
    }

    /// The links that it uses. Operations with the same links run one after another.
    pub fn routes(&self, endpoint: &Endpoint) -> Vec<Route> {
        let direct = |direction, peer| Route {
            channel: Channel::PointToPoint,
            direction,
            peer,
        };
        match self.kind {
            Kind::Send(peer) => vec![direct(Direction::Send, peer)],
            Kind::Receive(peer) => vec![direct(Direction::Receive, peer)],
            _ => [Direction::Send, Direction::Receive]
                .map(|it| endpoint.ring(Channel::Collectives, it))
                .into(),
        }
    }

    /// What the ranks at both ends of a link must agree on.
    pub fn signature(&self) -> [u8; 16] {
        let (kind, root): (u32, _) = match self.kind {
            Kind::AllReduce => (0, 0),
            Kind::AllGather => (1, 0),
            Kind::ReduceScatter => (2, 0),
            Kind::Broadcast(root) => (3, root),
            Kind::Reduce(root) => (4, root),
            Kind::Send(_) | Kind::Receive(_) => (5, 0),
        };
        ((self.bytes as u128) << 64 | (root as u128) << 32 | u128::from(kind)).to_le_bytes()
    }
}
