//! What RCCL's kernel does: the operations of one group and one communicator, all at once.
//!
//! Operations that use the same links form a lane and run in order. Lanes take turns, and the
//! kernel sleeps when none can move. A lane holds two chunks: one coming in and one going out.

use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};
use std::sync::Arc;

use telewarp_emulator_blas::{DataType, Layout, Memory};

use crate::error::{Error, Result};
use crate::operation::{Kind, Operation};
use crate::reduction::{Factor, Scalar};
use crate::schedule::{self, Step};
use crate::transport::{Abort, Channel, Direction, Endpoint, Link, Route};

/// A group's operations on one communicator.
pub struct Kernel {
    lanes: BTreeMap<Vec<Route>, Vec<Operation>>,
    /// Sends to this same rank, each joined with its receive.
    copies: Vec<Operation>,
}

impl Kernel {
    pub fn new(endpoint: &Endpoint, operations: impl Iterator<Item = Operation>) -> Result<Self> {
        let mut lanes = BTreeMap::<_, Vec<_>>::new();
        let (mut sends, mut receives) = (Vec::new(), Vec::new());
        for operation in operations {
            match operation.kind {
                Kind::Send(peer) if peer == endpoint.rank => sends.push(operation),
                Kind::Receive(peer) if peer == endpoint.rank => receives.push(operation),
                _ => lanes
                    .entry(operation.routes(endpoint))
                    .or_default()
                    .push(operation),
            }
        }
        if !(sends.iter().map(|it| it.bytes)).eq(receives.iter().map(|it| it.bytes)) {
            let reason = "a rank's sends to itself need receives of their sizes in the same group";
            return Err(Error::InvalidUsage.because(reason));
        }
        let pairs = sends.iter().zip(receives);
        let copies = pairs.map(|(send, receive)| Operation {
            input: send.input,
            ..receive
        });
        Ok(Self {
            lanes,
            copies: copies.collect(),
        })
    }

    pub fn routes(&self) -> impl Iterator<Item = Route> {
        self.lanes.keys().flatten().copied()
    }

    /// Runs to the end. An operand that the device cannot reach ends the process with a fault.
    pub fn run(mut self, endpoint: &Endpoint, memory: &Memory, abort: &Abort) -> Result {
        for copy in &self.copies {
            let extent = |start: u64| start..start.saturating_add(copy.bytes as u64);
            require(memory, extent(copy.input), false);
            require(memory, extent(copy.output), true);
            let output = with_exposed_provenance_mut::<u8>(copy.output as usize);
            // SAFETY: just checked.
            unsafe { output.copy_from(with_exposed_provenance(copy.input as usize), copy.bytes) };
        }
        for operation in self.lanes.values_mut().flatten() {
            let [read, written] = operation.extents(endpoint.rank, endpoint.ranks());
            require(memory, read, false);
            require(memory, written, true);
            if let Some(Factor::Device(at)) = operation.reduction.factor {
                let (mut value, size) = (Scalar::default(), operation.data_type.arithmetic().size);
                require(memory, at..at.saturating_add(size as u64), false);
                // SAFETY: just checked.
                value[..size].copy_from_slice(unsafe { bytes(at, size) });
                operation.reduction.factor = Some(Factor::Value(value));
            }
        }
        // SAFETY: just checked, and HIP keeps the pages until the kernel returns.
        unsafe { self.exchange(endpoint, abort) }
    }

    /// # Safety
    /// The extents of every operation must be accessible.
    unsafe fn exchange(self, endpoint: &Endpoint, abort: &Abort) -> Result {
        let lane = |(routes, operations): (Vec<_>, _)| Lane::new(endpoint, &routes, operations);
        let mut lanes: Vec<_> = self.lanes.into_iter().map(lane).collect();
        while !lanes.is_empty() {
            abort.check()?;
            let mut moved = false;
            for lane in &mut lanes {
                moved |= lane.advance()?;
            }
            lanes.retain(|lane| lane.task.is_some() || lane.outgoing.pending());
            if !moved {
                let ports = lanes
                    .iter()
                    .flat_map(|lane| [&lane.incoming, &lane.outgoing]);
                let stuck = ports.filter(|port| port.pending());
                let interests = stuck.map(|port| port.link()?.interest());
                if let Some(interests) = interests.collect::<Result<Option<Vec<_>>>>()? {
                    abort.wait(interests)?;
                }
            }
        }
        Ok(())
    }
}

/// Every rank's `mine`, in order of rank. It runs on the calling thread.
pub fn gather_on_host(endpoint: &Endpoint, mine: &[u8], abort: &Abort) -> Result<Vec<u8>> {
    let routes =
        [Direction::Send, Direction::Receive].map(|it| endpoint.ring(Channel::Control, it));
    endpoint.connect(routes, abort)?;
    let mut all = vec![0; mine.len() * endpoint.ranks()];
    let input = mine.as_ptr().expose_provenance() as u64;
    let output = all.as_mut_ptr().expose_provenance() as u64;
    let gather = Operation::moving(Kind::AllGather, input, output, mine.len());
    let kernel = Kernel {
        lanes: [(routes.into(), vec![gather])].into(),
        copies: Vec::new(),
    };
    // SAFETY: the extents are `mine` and `all`.
    unsafe { kernel.exchange(endpoint, abort) }.map(|()| all)
}

/// Returns only if the device has the access to all of `extent`.
fn require(memory: &Memory, extent: Range<u64>, write: bool) {
    let count = (extent.end - extent.start) as usize;
    let layout = Layout::matrix(extent.start, DataType::I8, count, 1, 0);
    match write {
        true => memory.write(layout),
        false => memory.read(layout),
    };
}

/// # Safety
/// The bytes must be readable, and must not be written while the slice is in use.
unsafe fn bytes<'a>(start: u64, count: usize) -> &'a [u8] {
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts(with_exposed_provenance(start as usize), count) }
}

/// A chunk on its way through a link.
struct Port {
    link: Option<Arc<Link>>,
    chunk: Vec<u8>,
    /// The part of the chunk that has yet to move.
    rest: Range<usize>,
}

impl Port {
    fn pending(&self) -> bool {
        !self.rest.is_empty()
    }

    /// A link that is needed is absent only after an abort.
    fn link(&self) -> Result<&Link> {
        self.link.as_deref().ok_or(Error::Internal)
    }

    /// The first `bytes` of the chunk, which grows to hold them.
    fn room(&mut self, bytes: usize) -> &mut [u8] {
        if self.chunk.len() < bytes {
            self.chunk = vec![0; bytes];
        }
        &mut self.chunk[..bytes]
    }

    fn advance(&mut self) -> Result<bool> {
        if !self.pending() {
            return Ok(false);
        }
        let link = self.link.as_ref().ok_or(Error::Internal)?;
        let count = link.transfer(&mut self.chunk[self.rest.clone()])?;
        self.rest.start += count;
        Ok(count > 0)
    }
}

#[derive(Clone, Copy)]
enum Task {
    /// Sends the operation's signature.
    Announce,
    /// Receives the peer's signature and compares it.
    Compare,
    Move(Step),
}

struct Lane {
    ranks: usize,
    task: Option<(Operation, Task)>,
    later: Box<dyn Iterator<Item = (Operation, Task)>>,
    incoming: Port,
    outgoing: Port,
    /// Holds the input after it is multiplied.
    scaled: Vec<u8>,
}

impl Lane {
    fn new(endpoint: &Endpoint, routes: &[Route], operations: Vec<Operation>) -> Self {
        let (rank, ranks) = (endpoint.rank, endpoint.ranks());
        let port = |direction| {
            let route = routes.iter().find(|route| route.direction == direction);
            Port {
                link: route.and_then(|route| endpoint.link(*route)),
                chunk: Vec::new(),
                rest: 0..0,
            }
        };
        let (incoming, outgoing) = (port(Direction::Receive), port(Direction::Send));
        let announce = outgoing.link.as_ref().map(|_| Task::Announce);
        let compare = incoming.link.as_ref().map(|_| Task::Compare);
        let later = operations.into_iter().flat_map(move |operation| {
            let steps = schedule::steps(&operation, rank, ranks).map(Task::Move);
            let tasks = announce.into_iter().chain(compare).chain(steps);
            tasks.map(move |task| (operation, task))
        });
        let mut lane = Self {
            ranks,
            task: None,
            later: Box::new(later),
            incoming,
            outgoing,
            scaled: Vec::new(),
        };
        lane.take_next();
        lane
    }

    fn take_next(&mut self) {
        self.task = self.later.next();
        let expected = match self.task {
            Some((operation, Task::Compare)) => operation.signature().len(),
            Some((_, Task::Move(step))) if step.receive => step.bytes,
            _ => 0,
        };
        self.incoming.room(expected);
        self.incoming.rest = 0..expected;
    }

    /// Does what can be done without waiting, and says whether that was anything.
    fn advance(&mut self) -> Result<bool> {
        let moved = self.outgoing.advance()? | self.incoming.advance()?;
        if self.incoming.pending() || self.outgoing.pending() {
            return Ok(moved);
        }
        let Some((operation, task)) = self.task else {
            return Ok(true);
        };
        let signature = operation.signature();
        match task {
            Task::Announce => {
                self.outgoing
                    .room(signature.len())
                    .copy_from_slice(&signature);
                self.outgoing.rest = 0..signature.len();
            }
            Task::Compare if self.incoming.chunk.starts_with(&signature) => {}
            Task::Compare => {
                let (Operation { kind, bytes, .. }, peer) = (operation, self.incoming.link()?.peer);
                let reason = format!("rank {peer}'s call does not match {kind:?} of {bytes} bytes");
                return Err(Error::InvalidUsage.because(reason));
            }
            Task::Move(step) => self.compute(&operation, step),
        }
        self.take_next();
        Ok(true)
    }

    fn compute(&mut self, operation: &Operation, step: Step) {
        let (arithmetic, reduction) = (operation.data_type.arithmetic(), operation.reduction);
        let chunk = self.incoming.room(step.bytes);
        if let Some(offset) = step.read {
            // SAFETY: a step stays within the extents, and the output is written only afterwards.
            let mut input = unsafe { bytes(operation.input + offset as u64, step.bytes) };
            if let Some(Factor::Value(factor)) = reduction.factor {
                input.clone_into(&mut self.scaled);
                (arithmetic.scale)(&mut self.scaled, factor);
                input = &self.scaled;
            }
            match step.receive {
                true => (arithmetic.combine)(reduction.combine, chunk, input),
                false => chunk.copy_from_slice(input),
            }
        }
        if let Some(offset) = step.write {
            // A step that both reads and writes is the one that completes a reduction.
            if reduction.divide && step.read.is_some() {
                (arithmetic.divide)(chunk, self.ranks);
            }
            let output = with_exposed_provenance_mut::<u8>(operation.output as usize + offset);
            // SAFETY: a step stays within the extents.
            unsafe { output.copy_from_nonoverlapping(chunk.as_ptr(), chunk.len()) };
        }
        if step.send {
            std::mem::swap(&mut self.incoming.chunk, &mut self.outgoing.chunk);
            self.outgoing.rest = 0..step.bytes;
        }
    }
}
