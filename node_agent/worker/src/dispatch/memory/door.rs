//! How one worker lends another the file of some device memory: over an abstract socket.
//!
//! The caller sends a key, and gets the file and its terms. The loan lasts as long as the
//! connection. Only a job's own workers get through: the socket's name holds their common parent,
//! and a caller from another PID namespace is turned away.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use telewarp_protocol::command::Offer;
use telewarp_protocol::credentials::Secret;

/// How long a caller has to show its key.
const KEY_TIME: Duration = Duration::from_secs(2);
/// How long it waits for the answer.
const ANSWER_TIME: Duration = Duration::from_secs(10);
/// The stack of a thread that watches one loan.
const WATCHER_STACK_BYTES: usize = 256 << 10;

pub type Door = [u8; 8];
pub type Key = [u8; 16];

/// Which device has some memory, and how much it is.
#[derive(Clone, Copy)]
pub struct Terms {
    pub device: u32,
    pub bytes: u64,
}

/// One end of a loan, which ends when any handle of either end is dropped.
pub struct Lease(Arc<UnixStream>);

impl Lease {
    pub fn handle(&self) -> Self {
        Self(self.0.clone())
    }

    /// Has `action` run on another thread once the loan has ended.
    pub fn when_over(self, action: impl FnOnce() + Send + 'static) -> io::Result<()> {
        self.0.set_read_timeout(None)?;
        let watcher = thread::Builder::new().stack_size(WATCHER_STACK_BYTES);
        let watch = move || {
            let _ = (&*self.0).read_exact(&mut [0]);
            action();
        };
        watcher.spawn(watch).map(drop)
    }

    /// Answers a caller, and holds `kept` until it lets go.
    pub fn lend(self, terms: Terms, file: BorrowedFd, kept: impl Send + 'static) -> io::Result<()> {
        let mut parcel = Parcel::new([terms.device.into(), terms.bytes], file.as_raw_fd());
        // SAFETY: the message points into the parcel, which outlives the call.
        parcel.pass(|message| unsafe {
            libc::sendmsg(self.0.as_raw_fd(), message, libc::MSG_NOSIGNAL)
        })?;
        self.when_over(|| drop(kept))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let _ = self.0.shutdown(Shutdown::Both);
    }
}

pub fn random<const N: usize>() -> [u8; N] {
    let secret = Secret::random();
    std::array::from_fn(|index| secret.0[index])
}

/// Has `serve` called with each caller and its key, for the rest of the process's life.
pub fn open(serve: impl Fn(Key, Lease) -> Option<()> + Send + 'static) -> io::Result<Door> {
    let door = random();
    let listener = UnixListener::bind_addr(&address(door)?)?;
    let admit = move |mut caller: UnixStream| {
        let mut key = Key::default();
        caller.set_read_timeout(Some(KEY_TIME)).ok()?;
        (is_visible(&caller) && caller.read_exact(&mut key).is_ok()).then_some(())?;
        serve(key, Lease(Arc::new(caller)))
    };
    thread::Builder::new().name("door".into()).spawn(move || {
        for caller in listener.incoming() {
            match caller {
                Ok(caller) => _ = admit(caller),
                // Out of files, for now.
                Err(_) => thread::sleep(KEY_TIME),
            }
        }
    })?;
    Ok(door)
}

/// Takes up an offer.
pub fn knock(offer: Offer) -> io::Result<(Terms, OwnedFd, Lease)> {
    let mut socket = UnixStream::connect_addr(&address(offer.door)?)?;
    socket.set_read_timeout(Some(ANSWER_TIME))?;
    socket.write_all(&offer.key)?;
    let mut parcel = Parcel::new([0; 2], -1);
    // SAFETY: the message points into the parcel, which outlives the call.
    let received = parcel.pass(|message| unsafe {
        libc::recvmsg(socket.as_raw_fd(), message, libc::MSG_CMSG_CLOEXEC)
    });
    if parcel.rights.header.cmsg_type != libc::SCM_RIGHTS || parcel.rights.file < 0 {
        return Err(io::ErrorKind::NotFound.into());
    }
    // SAFETY: the kernel has just made this descriptor.
    let file = unsafe { OwnedFd::from_raw_fd(parcel.rights.file) };
    received?;
    let [device, bytes] = parcel.words;
    let device = device.try_into().map_err(io::Error::other)?;
    Ok((Terms { device, bytes }, file, Lease(Arc::new(socket))))
}

fn address(door: Door) -> io::Result<SocketAddr> {
    let (keeper, door) = (
        std::os::unix::process::parent_id(),
        u64::from_be_bytes(door),
    );
    SocketAddr::from_abstract_name(format!("telewarp-{keeper}-{door:016x}"))
}

/// Whether the caller has a process id in this worker's namespace.
fn is_visible(caller: &UnixStream) -> bool {
    let mut peer = libc::ucred {
        pid: 0,
        uid: 0,
        gid: 0,
    };
    let (place, mut room) = ((&raw mut peer).cast(), size_of::<libc::ucred>() as _);
    let (level, option) = (libc::SOL_SOCKET, libc::SO_PEERCRED);
    // SAFETY: `place` has that much room.
    unsafe { libc::getsockopt(caller.as_raw_fd(), level, option, place, &mut room) };
    peer.pid != 0
}

/// Two words and a descriptor, laid out for `sendmsg` and `recvmsg`.
struct Parcel {
    words: [u64; 2],
    rights: Rights,
}

#[repr(C)]
struct Rights {
    header: libc::cmsghdr,
    file: RawFd,
}

impl Parcel {
    fn new(words: [u64; 2], file: RawFd) -> Self {
        let header = libc::cmsghdr {
            cmsg_len: size_of::<libc::cmsghdr>() + size_of::<RawFd>(),
            cmsg_level: libc::SOL_SOCKET,
            cmsg_type: libc::SCM_RIGHTS,
        };
        let rights = Rights { header, file };
        Self { words, rights }
    }

    fn pass(&mut self, call: impl FnOnce(&mut libc::msghdr) -> isize) -> io::Result<()> {
        let mut data = libc::iovec {
            iov_base: self.words.as_mut_ptr().cast(),
            iov_len: size_of_val(&self.words),
        };
        let mut message = libc::msghdr {
            msg_name: std::ptr::null_mut(),
            msg_namelen: 0,
            msg_iov: &mut data,
            msg_iovlen: 1,
            msg_controllen: self.rights.header.cmsg_len,
            msg_control: (&raw mut self.rights).cast(),
            msg_flags: 0,
        };
        match usize::try_from(call(&mut message)) {
            Ok(bytes) if bytes == size_of_val(&self.words) => Ok(()),
            Ok(_) => Err(io::ErrorKind::UnexpectedEof.into()),
            Err(_) => Err(io::Error::last_os_error()),
        }
    }
}
