//! librccl.so: the C interface of RCCL 2.21, over shared memory and sockets.
//!
//! A call is checked in `api` and joins its thread's `group`. When the group ends, each
//! `communicator` connects to the peers that it needs and puts one `kernel` in the stream. The
//! kernel follows each `operation`'s `schedule` a chunk at a time, so its memory does not grow with
//! the buffers. Every wait sleeps in `poll`, and `ncclCommAbort` ends it.

mod api;
mod bootstrap;
mod communicator;
mod error;
mod group;
mod hip;
mod kernel;
mod operation;
mod reduction;
mod schedule;
mod transport;
