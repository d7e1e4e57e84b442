//! The UDP socket of a wire, and the means to sleep on it.

use std::io::{self, IoSliceMut};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::time::Duration;

use bytes::BytesMut;
use quinn_proto::{EcnCodepoint, Transmit};
use quinn_udp::{RecvMeta, UdpSocketState};
use socket2::SockRef;

use super::config::MAX_DATAGRAM_BYTES;
use super::machine::Datagram;
use crate::quic;

/// What each socket asks for, each way. With less, bulk copies are slower but still right.
pub const SOCKET_BUFFER_BYTES: usize = 4 << 20;

/// Room for the largest datagram, and for the most that the kernel joins.
const INBOX_BYTES: usize = 64 << 10;

/// What Ethernet carries over IPv6.
const USUAL_DATAGRAM_BYTES: u16 = 1452;

pub struct Socket {
    udp: UdpSocket,
    state: UdpSocketState,
}

/// Where datagrams are received.
#[derive(Default)]
pub struct Inbox {
    buffer: BytesMut,
    meta: [RecvMeta; 1],
}

/// What an attempt to receive found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Found {
    Nothing,
    /// These are in the inbox.
    Datagrams,
    /// [`Socket::refusals`] has them.
    Errors,
}

impl Socket {
    pub fn new(udp: UdpSocket) -> io::Result<Self> {
        let options = SockRef::from(&udp);
        options.set_recv_buffer_size(SOCKET_BUFFER_BYTES)?;
        options.set_send_buffer_size(SOCKET_BUFFER_BYTES)?;
        quic::watch_refusals(&udp)?;
        let state = UdpSocketState::new((&udp).into())?;
        Ok(Self { udp, state })
    }

    /// A socket for talking to `peer`. It is tied to no address, so it follows the host's.
    pub fn toward(peer: SocketAddr) -> io::Result<Self> {
        Self::new(unbound(peer)?)
    }

    pub fn fd(&self) -> RawFd {
        self.udp.as_raw_fd()
    }

    /// Whether a datagram that is too large is dropped, as probing for the largest needs.
    pub fn may_probe(&self) -> bool {
        !self.state.may_fragment()
    }

    /// How many datagrams one system call can send.
    pub fn most_datagrams(&self) -> usize {
        self.state.max_gso_segments()
    }

    /// The sizes of the buffers for receiving and for sending.
    pub fn buffer_bytes(&self) -> (usize, usize) {
        let options = SockRef::from(&self.udp);
        // Linux reports twice what it granted, for its own bookkeeping.
        let granted = |size: io::Result<usize>| size.unwrap_or(0) / 2;
        (
            granted(options.recv_buffer_size()),
            granted(options.send_buffer_size()),
        )
    }

    /// Sends, unless the socket is full. Any other error is a loss like any other.
    pub fn send(&self, transmit: &Transmit, buffer: &[u8]) -> bool {
        let transmit = quinn_udp::Transmit {
            destination: transmit.destination,
            ecn: (transmit.ecn).and_then(|ecn| quinn_udp::EcnCodepoint::from_bits(ecn as u8)),
            contents: &buffer[..transmit.size],
            segment_size: transmit.segment_size,
            src_ip: transmit.src_ip,
        };
        let send = || self.state.try_send((&self.udp).into(), &transmit);
        // The first error may be that of an earlier datagram, reported late.
        let outcome = send().or_else(|_| send());
        !outcome.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }

    /// Receives without waiting.
    pub fn receive(&self, inbox: &mut Inbox) -> Found {
        inbox.buffer.reserve(INBOX_BYTES);
        let room = inbox.buffer.spare_capacity_mut();
        // SAFETY: the memory is the buffer's, and is only passed to the kernel to be written.
        let room = unsafe { std::slice::from_raw_parts_mut(room.as_mut_ptr().cast(), INBOX_BYTES) };
        let room = &mut [IoSliceMut::new(room)];
        match self.state.recv((&self.udp).into(), room, &mut inbox.meta) {
            Ok(0) => Found::Nothing,
            Ok(_) => {
                // SAFETY: the kernel has written that much.
                unsafe { inbox.buffer.set_len(inbox.meta[0].len.min(INBOX_BYTES)) };
                Found::Datagrams
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Found::Nothing,
            Err(_) => Found::Errors,
        }
    }

    /// Clears the socket's errors, and passes on each address at which nothing listens.
    pub fn refusals(&self, refused: impl FnMut(SocketAddr)) {
        quic::read_refusals(&self.udp, refused);
    }

    /// Sleeps until there is something to receive, `bell` is rung, or `limit` has passed. Returns
    /// whether the socket has errors.
    pub fn sleep(&self, bell: Option<&Bell>, limit: Duration) -> bool {
        let watch = |fd| libc::pollfd {
            fd,
            events: libc::POLLIN,
            revents: 0,
        };
        let mut fds = [self.fd(), bell.map_or(-1, |bell| bell.0.as_raw_fd())].map(watch);
        // SAFETY: the array and the time outlive the call, and the signal mask may be null.
        unsafe { libc::ppoll(fds.as_mut_ptr(), 2, &timespec(limit), std::ptr::null()) };
        if fds[1].revents != 0 {
            // SAFETY: the descriptor is an eventfd, and the place for its count is valid.
            unsafe { libc::eventfd_read(fds[1].fd, &mut 0) };
        }
        fds[0].revents & libc::POLLERR != 0
    }
}

impl Inbox {
    /// Passes on what was received, and returns its size.
    pub fn empty(&mut self, mut take: impl FnMut(Datagram)) -> usize {
        let ([meta], size) = (self.meta, self.buffer.len());
        // QUIC may keep the bytes for long, and with them all of the buffer that they are in.
        let mut all = if size >= INBOX_BYTES * 3 / 4 {
            self.buffer.split()
        } else {
            BytesMut::from(&self.buffer[..])
        };
        self.buffer.clear();
        while !all.is_empty() {
            let bytes = match meta.stride {
                stride if 0 < stride && stride < all.len() => all.split_to(stride),
                _ => std::mem::take(&mut all),
            };
            take(Datagram {
                from: meta.addr,
                to: meta.dst_ip,
                ecn: meta.ecn.and_then(|ecn| EcnCodepoint::from_bits(ecn as u8)),
                bytes,
            });
        }
        size
    }
}

/// Wakes a thread from [`Socket::sleep`].
pub struct Bell(OwnedFd);

impl Bell {
    pub fn new() -> io::Result<Self> {
        // SAFETY: the call makes a new descriptor.
        unsafe { own(libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK)) }.map(Self)
    }

    pub fn ring(&self) {
        // SAFETY: the descriptor is an eventfd.
        unsafe { libc::eventfd_write(self.0.as_raw_fd(), 1) };
    }
}

/// Takes what a system call that makes a descriptor has just returned.
///
/// # Safety
/// Nothing else may own `fd`.
pub unsafe fn own(fd: RawFd) -> io::Result<OwnedFd> {
    if fd < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: it is open, and the caller vouches for the rest.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

pub fn timespec(time: Duration) -> libc::timespec {
    libc::timespec {
        tv_sec: time.as_secs() as _,
        tv_nsec: time.subsec_nanos().into(),
    }
}

fn unbound(peer: SocketAddr) -> io::Result<UdpSocket> {
    match peer {
        SocketAddr::V4(_) => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)),
        SocketAddr::V6(_) => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)),
    }
}

/// The largest datagram that the route to `peer` lets out of this host. Searching only below it
/// saves three lost probes for each halving.
pub fn largest_datagram(peer: SocketAddr) -> u16 {
    let ask = || {
        let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
        let (level, name, headers) = match peer {
            SocketAddr::V4(_) => (libc::IPPROTO_IP, libc::IP_MTU, 28),
            SocketAddr::V6(_) => (libc::IPPROTO_IPV6, libc::IPV6_MTU, 48),
        };
        let socket = unbound(peer).ok()?;
        socket.connect(peer).ok()?;
        let mut mtu: libc::c_int = 0;
        let (place, mut size) = ((&raw mut mtu).cast(), size_of_val(&mtu) as libc::socklen_t);
        // SAFETY: both options are an `int`, and `mtu` outlives the call.
        let status = unsafe { libc::getsockopt(socket.as_raw_fd(), level, name, place, &mut size) };
        (status == 0).then(|| (mtu - headers).clamp(0, MAX_DATAGRAM_BYTES.into()) as u16)
    };
    ask().unwrap_or(USUAL_DATAGRAM_BYTES)
}
