//! What nodes do, and who does it at a launch: a worker alone, or this process.

use std::any::Any;
use std::sync::Arc;

use telewarp_protocol::command::MAX_STEP_BYTES;
use telewarp_protocol::frame::{self, Payload};
use telewarp_protocol::handle::{Number, StreamId};

use super::memory::Block;
use super::{Conditional, Graph, KernelCall};
use crate::context::Context;
use crate::event::Event;
use crate::memory::copy::{Filling, Timing, Transfer};
use crate::nccl::Meeting;
use crate::stream::Stream;
use crate::stream::values::Batch;
use crate::{Error, Handle, Result};

/// The stream in a graph's commands, for which a launch puts its own.
pub(super) const ANY_STREAM: StreamId = StreamId(0);

/// The structure that a program described a node with, kept to be given back.
pub type Description = Arc<dyn Any + Send + Sync>;

/// What a node does.
#[derive(Clone)]
pub enum Work {
    Kernel(Arc<KernelCall>),
    Copy(Arc<Context>, Transfer, Option<Description>),
    Fill(Arc<Context>, Filling),
    Host(extern "C" fn(usize), usize),
    Child(Arc<Graph>),
    Empty,
    Wait(Handle<Event>),
    Record(Handle<Event>),
    Allocate(Arc<Block>, u64, Option<Description>),
    Free(Arc<Block>),
    Operations(Arc<Context>, Arc<Batch>),
    Conditional(Arc<Conditional>),
    /// A captured command that graphs know nothing about, such as a library's call.
    Opaque(Commands),
    /// Captured collectives of several devices, which wait for each other.
    Meeting(Arc<Meeting>),
}

/// `CUgraphNodeType`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Kind {
    Kernel = 0,
    Copy = 1,
    Fill = 2,
    Host = 3,
    Child = 4,
    Empty = 5,
    Wait = 6,
    Record = 7,
    Allocate = 10,
    Free = 11,
    Operations = 12,
    Conditional = 13,
}

/// Encoded commands for a stream of one context.
#[derive(Clone)]
pub struct Commands {
    pub(super) context: Arc<Context>,
    pub(super) bytes: Arc<[u8]>,
}

impl Commands {
    /// Encodes commands, unless they are more than one step can hold.
    pub(super) fn new<M: Payload>(
        context: &Arc<Context>,
        commands: impl IntoIterator<Item = M>,
    ) -> Option<Self> {
        let mut bytes = Vec::new();
        for command in commands {
            frame::encode(Number::NONE, &command, &mut bytes);
            if bytes.len() > MAX_STEP_BYTES {
                return None;
            }
        }
        Some(Self {
            context: context.clone(),
            bytes: bytes.into(),
        })
    }
}

impl Work {
    /// A checked copy.
    pub fn copy(context: Arc<Context>, what: Transfer, how: Option<Description>) -> Result<Self> {
        if [what.extent.row_bytes, what.extent.rows, what.extent.slices].contains(&0) {
            return Err(Error::InvalidValue);
        }
        what.owner()?;
        Ok(Self::Copy(context, what, how))
    }

    /// A checked fill.
    pub fn fill(context: Arc<Context>, what: Filling) -> Result<Self> {
        what.command(ANY_STREAM)?;
        Ok(Self::Fill(context, what))
    }

    /// The type of its node. An opaque command counts as a kernel, which it is on NVIDIA's GPUs.
    pub fn kind(&self) -> Kind {
        match self {
            Self::Kernel(_) | Self::Opaque(_) | Self::Meeting(_) => Kind::Kernel,
            Self::Copy(..) => Kind::Copy,
            Self::Fill(..) => Kind::Fill,
            Self::Host(..) => Kind::Host,
            Self::Child(_) => Kind::Child,
            Self::Empty => Kind::Empty,
            Self::Wait(_) => Kind::Wait,
            Self::Record(_) => Kind::Record,
            Self::Allocate(..) => Kind::Allocate,
            Self::Free(_) => Kind::Free,
            Self::Operations(..) => Kind::Operations,
            Self::Conditional(_) => Kind::Conditional,
        }
    }

    /// The graphs inside it.
    pub(super) fn graphs(&self) -> &[Arc<Graph>] {
        match self {
            Self::Child(graph) => std::slice::from_ref(graph),
            Self::Conditional(conditional) => &conditional.bodies,
            _ => &[],
        }
    }

    pub(super) fn is_memory(&self) -> bool {
        matches!(self, Self::Allocate(..) | Self::Free(_))
    }

    /// Whether it has state on a device, so that it can be neither cloned nor instantiated twice.
    pub(super) fn is_unique(&self) -> bool {
        self.is_memory() || matches!(self, Self::Conditional(_))
    }

    /// Keeps the attributes of the work that it replaces.
    pub(super) fn inherit(&mut self, old: &Self) -> Result {
        if let (Self::Kernel(new), Self::Kernel(old)) = (&*self, old) {
            *self = new.with_attributes_of(old)?;
        }
        Ok(())
    }

    /// The commands by which a worker does it alone, if one can.
    pub(super) fn commands(&self) -> Result<Option<Commands>> {
        // A stream of any context on the memory's node will do, and the node's own saves a hop.
        let near = |own: &Arc<Context>, owner: Arc<Context>| {
            let same_node = Arc::ptr_eq(&own.worker, &owner.worker);
            if same_node { own.clone() } else { owner }
        };
        Ok(match self {
            Self::Kernel(call) => call.commands(),
            Self::Copy(own, what, _) => (what.owner()?)
                .and_then(|owner| Commands::new(&near(own, owner), what.commands(ANY_STREAM))),
            Self::Fill(own, what) => (what.command(ANY_STREAM)?)
                .and_then(|(owner, fill)| Commands::new(&near(own, owner), [fill])),
            Self::Opaque(commands) => Some(commands.clone()),
            _ => None,
        })
    }

    /// Whether, if it has no [`commands`](Self::commands), it has to be [`issue`](Self::issue)d.
    pub(super) fn acts(&self) -> bool {
        !matches!(self, Self::Empty | Self::Child(_)) && !self.is_memory()
    }

    /// The context whose stream it must be issued to, if any.
    pub(super) fn issued_in(&self) -> Option<Arc<Context>> {
        match self {
            Self::Record(event) => event.get().ok().map(|event| event.context.clone()),
            Self::Operations(context, _) => Some(context.clone()),
            _ => None,
        }
    }

    /// Adds work that needs this process to a stream.
    pub(super) fn issue(&self, stream: &Stream) -> Result {
        match *self {
            Self::Copy(_, what, _) => what.run(stream, Timing::Replayed),
            Self::Fill(_, what) => what.run(stream, Timing::Replayed),
            Self::Operations(_, ref batch) => batch.run(stream),
            Self::Meeting(ref meeting) => meeting.issue(stream),
            Self::Host(function, data) => {
                stream.call_host(move |turn| turn.into_iter().for_each(|()| function(data)))
            }
            // Nobody can tell any more whether a destroyed event was recorded.
            Self::Wait(event) => event.get().map_or(Ok(()), |event| event.hold_up(stream)),
            Self::Record(event) => event.get().map_or(Ok(()), |event| event.record(stream)),
            _ => Err(Error::InvalidValue),
        }
    }
}
