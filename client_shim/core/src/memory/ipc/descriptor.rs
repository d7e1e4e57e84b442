//! Tickets as file descriptors, which programs pass on over Unix sockets or by inheritance.
//!
//! Each is one end of a pair of sockets, with the ticket waiting in it; importers only peek. The
//! other end stays here, and hangs up when the last copy anywhere has been closed.

use std::io::{Read, Write};
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{TICKET_BYTES, Ticket};
use crate::memory::virtual_memory::Physical;
use crate::{Error, Result};

/// The memory that open descriptors keep alive.
static KEPT: Mutex<Vec<(UnixStream, Arc<Physical>)>> = Mutex::new(Vec::new());

/// A descriptor of a ticket. Until it is closed, `kept` is.
pub fn create(ticket: Ticket, kept: Option<Arc<Physical>>) -> Result<OwnedFd> {
    reap();
    // SAFETY: a ticket is plain numbers, with no padding.
    let bytes = unsafe { std::mem::transmute::<Ticket, [u8; TICKET_BYTES]>(ticket) };
    let pair = || {
        let (mut ours, theirs) = UnixStream::pair()?;
        ours.write_all(&bytes)?;
        ours.set_nonblocking(true)?;
        Ok::<_, std::io::Error>((ours, theirs))
    };
    let (ours, theirs) = pair().map_err(|_| Error::OperatingSystem)?;
    KEPT.lock().extend(kept.map(|kept| (ours, kept)));
    Ok(theirs.into())
}

/// The ticket in a descriptor that the program passed.
pub fn read(file: RawFd) -> Result<Ticket> {
    let mut bytes = [0u8; TICKET_BYTES];
    let flags = libc::MSG_PEEK | libc::MSG_DONTWAIT;
    // SAFETY: the buffer has that size, and peeking changes nothing, whatever the descriptor is.
    let length = unsafe { libc::recv(file, bytes.as_mut_ptr().cast(), TICKET_BYTES, flags) };
    // SAFETY: any bytes are a ticket.
    let ticket = unsafe { std::mem::transmute::<[u8; TICKET_BYTES], Ticket>(bytes) };
    (length == TICKET_BYTES as isize)
        .then_some(ticket)
        .ok_or(Error::InvalidValue)
}

/// Lets go of the memory whose descriptors have all been closed.
pub fn reap() {
    let is_open = |ours: &mut UnixStream| match ours.read(&mut [0]) {
        Ok(length) => length > 0,
        Err(error) => error.kind() == std::io::ErrorKind::WouldBlock,
    };
    KEPT.lock().retain_mut(|(ours, _)| is_open(ours));
}
