//! Tells a dead peer from a cut network.
//!
//! A host whose process has gone answers each datagram with ICMP "port unreachable"; a cut answers
//! with nothing, or with another error. ICMP is not authenticated and a firewall that is being
//! reloaded sends it too, so it is believed only when it persists while the peer says nothing.

use std::io;
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd};
use std::time::{Duration, Instant};

use socket2::{MaybeUninitSlice, MsgHdrMut, SockAddr, SockAddrStorage, SockRef};

/// How long refusals must go on.
const CONVINCING: Duration = Duration::from_millis(2500);
/// Refusals further apart than this are unrelated: a probe leaves about every second.
const UNRELATED: Duration = Duration::from_secs(10);

/// The refusals since a peer was last heard. Reset it to the default on each packet from the peer.
#[derive(Clone, Copy, Debug, Default)]
pub struct Refusals {
    first_and_last: Option<(Instant, Instant)>,
}

impl Refusals {
    /// Counts a refusal, and says whether the peer is now known to be dead.
    pub fn refused(&mut self, now: Instant) -> bool {
        let first = match self.first_and_last {
            Some((first, last)) if now - last < UNRELATED => first,
            _ => now,
        };
        self.first_and_last = Some((first, now));
        now - first >= CONVINCING
    }
}

/// Makes the kernel queue the ICMP errors that `socket`'s datagrams cause.
///
/// From then on `poll` reports `POLLERR` until [`read_refusals`] has emptied the queue, and each
/// error also fails one later send or receive, to whatever peer.
pub fn watch_refusals(socket: &impl AsFd) -> io::Result<()> {
    let enable = |level, name| {
        let on: libc::c_int = 1;
        let (fd, size) = (socket.as_fd().as_raw_fd(), size_of_val(&on) as u32);
        // SAFETY: both options take an `int`, and `on` outlives the call.
        match unsafe { libc::setsockopt(fd, level, name, (&raw const on).cast(), size) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    };
    if SockRef::from(socket).local_addr()?.is_ipv6() {
        enable(libc::IPPROTO_IPV6, libc::IPV6_RECVERR)?;
    }
    // An IPv6 socket needs this too, for its IPv4 peers.
    enable(libc::IPPROTO_IP, libc::IP_RECVERR)
}

/// Empties `socket`'s queue of errors, and passes on the destination of each refused datagram.
pub fn read_refusals(socket: &impl AsFd, mut refused: impl FnMut(SocketAddr)) {
    loop {
        // SAFETY: all zeros is an address of no family, and the length is that of the storage.
        let mut peer = unsafe {
            let storage = SockAddrStorage::zeroed();
            let size = storage.size_of();
            SockAddr::new(storage, size)
        };
        let mut control = [MaybeUninit::new(0u8); 512];
        let mut nothing = [MaybeUninitSlice::new(&mut [])];
        let mut message = (MsgHdrMut::new().with_addr(&mut peer))
            .with_buffers(&mut nothing)
            .with_control(&mut control);
        let flags = libc::MSG_ERRQUEUE | libc::MSG_DONTWAIT;
        if SockRef::from(socket).recvmsg(&mut message, flags).is_err() {
            return;
        }
        let length = message.control_len();
        // SAFETY: the array was initialised whole.
        let control = control.map(|byte| unsafe { byte.assume_init() });
        if queued_error(&control[..length]) == Some(libc::ECONNREFUSED)
            && let Some(peer) = peer.as_socket()
        {
            refused(peer);
        }
    }
}

/// The `ee_errno` of the `sock_extended_err` among some control messages.
fn queued_error(mut control: &[u8]) -> Option<i32> {
    const WORD: usize = size_of::<usize>();
    loop {
        let (length, rest) = control.split_first_chunk::<WORD>()?;
        let (level, rest) = rest.split_first_chunk()?;
        let (kind, data) = rest.split_first_chunk()?;
        if let (libc::IPPROTO_IP, libc::IP_RECVERR) | (libc::IPPROTO_IPV6, libc::IPV6_RECVERR) =
            (i32::from_ne_bytes(*level), i32::from_ne_bytes(*kind))
        {
            return data.first_chunk().copied().map(i32::from_ne_bytes);
        }
        let length = usize::from_ne_bytes(*length).max(WORD);
        control = control.get(length.next_multiple_of(WORD)..)?;
    }
}

#[cfg(test)]
mod tests {
    use std::net::UdpSocket;

    use super::*;

    #[test]
    fn only_persistent_refusals_mean_death() {
        let start = Instant::now();
        let mut refusals = Refusals::default();
        let verdicts = [0, 1, 2, 30, 31, 32, 33]
            .map(|second| refusals.refused(start + Duration::from_secs(second)));
        assert_eq!(verdicts, [false, false, false, false, false, false, true]);
    }

    #[test]
    fn a_closed_port_is_named_and_an_open_one_is_not() {
        let bind = || UdpSocket::bind("127.0.0.1:0").unwrap();
        let (socket, open, closed) = (bind(), bind(), bind());
        // A connected socket refuses everybody else, and keeps other tests off the port.
        closed.connect(open.local_addr().unwrap()).unwrap();
        watch_refusals(&socket).unwrap();
        socket.set_read_timeout(Some(UNRELATED)).unwrap();
        for peer in [&open, &closed] {
            socket.send_to(b"?", peer.local_addr().unwrap()).unwrap();
        }
        let error = socket.recv(&mut [0]).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::ConnectionRefused);
        let mut refused = Vec::new();
        read_refusals(&socket, |peer| refused.push(peer));
        assert_eq!(refused, [closed.local_addr().unwrap()]);
    }
}
