//! How bytes get from one rank to another.
//!
//! A [`Link`] carries bytes one way and in order. It always has a TCP connection. Between nodes the
//! bytes go through it. Within a node they go through a FIFO in `/dev/shm`, and the connection only
//! wakes the other end and tells of its death. So one `poll` waits for links of both kinds.

mod endpoint;
mod fifo;
mod link;
pub mod network;
mod wait;

pub use endpoint::{Channel, Endpoint, Route};
pub use link::{Direction, Link};
pub use wait::{Abort, poll, readable};
