//! The names of remote objects. The client picks them all, so creating an object never waits.

use std::fmt;

use rkyv::{Archive, Deserialize, Serialize};

macro_rules! numbers {
    ($($(#[$doc:meta])* $name:ident = $noun:literal;)*) => {$(
        $(#[$doc])*
        #[derive(Archive, Serialize, Deserialize)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u64);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{} {:#x}", $noun, self.0)
            }
        }
    )*};
}

numbers! {
    /// A CUDA context: the owner of streams, events and modules on one device.
    ContextId = "context";
    /// A queue of work that runs in order.
    StreamId = "stream";
    /// A point in a stream that can be waited for and timed.
    EventId = "event";
    /// PTX loaded into a context.
    ModuleId = "module";
    /// One kernel of a module.
    KernelId = "kernel";
    /// A list of commands that a worker keeps for replay.
    GraphId = "graph";
    /// Device memory, apart from the addresses that it is mapped at.
    MemoryId = "memory";
    /// A device address, which means the same to the client and to the GPU.
    Address = "address";
    /// The position of a command in its link's sequence, counted from 1.
    Number = "command";
}

impl Address {
    /// The address `bytes` further on.
    #[must_use]
    pub fn offset(self, bytes: u64) -> Self {
        Self(self.0.wrapping_add(bytes))
    }
}

impl Number {
    /// Marks a frame that neither is a command nor answers one.
    pub const NONE: Self = Self(0);
}
