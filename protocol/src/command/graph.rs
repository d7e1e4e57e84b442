//! Executable graphs: lists of stream commands that the worker keeps, and replays when asked.
//!
//! A list of commands is their frames, with no numbers, one after the other. The streams that they
//! name are ignored. The worker creates a graph when it first hears of it.

use rkyv::{Archive, Deserialize, Serialize};

use crate::frame::MAX_PAYLOAD_BYTES;
use crate::handle::{Address, GraphId, StreamId};

/// The most bytes of commands in one step, which must fit a message.
pub const MAX_STEP_BYTES: usize = MAX_PAYLOAD_BYTES - 1024;

/// How deep graphs may lie inside one another.
pub const MAX_GRAPH_DEPTH: usize = 64;

/// Adds or replaces steps of a graph. Earlier launches keep the steps that they had.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct SetGraphSteps {
    pub graph: GraphId,
    pub steps: Vec<GraphStep>,
}

/// What one node of a graph does.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct GraphStep {
    pub index: u32,
    pub commands: Vec<u8>,
}

/// Runs the steps from `first` up to `end` in a stream, behind the graph's earlier launches.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct LaunchGraph {
    pub stream: StreamId,
    pub graph: GraphId,
    pub first: u32,
    pub end: u32,
}

/// Forgets a graph; its launches go on.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct DestroyGraph {
    pub graph: GraphId,
}

/// Reads a 32-bit word when the stream gets here, and runs the body that it chooses. Bodies hold
/// launches, copies, fills and further branches.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Branch {
    pub stream: StreamId,
    pub word: Address,
    pub rule: BranchRule,
    pub bodies: Vec<Vec<u8>>,
}

/// How a [`Branch`] chooses.
#[derive(Archive, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
pub struct BranchRule(pub u8);

impl BranchRule {
    /// The first body unless the word is zero, and else the second, if there is one.
    pub const IF: Self = Self(0);
    /// The first body, again and again until the word is zero.
    pub const WHILE: Self = Self(1);
    /// The body whose index is the word, if there is one.
    pub const SWITCH: Self = Self(2);
}
