//! How ranks find each other.
//!
//! A unique id is the address and secret of a root: a thread in the process that made the id. Each
//! rank tells the root where it listens, and when all have, the root gives each the whole list.

use std::ffi::c_int;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::MetadataExt;

use crate::error::{Error, Result, invalid};
use crate::hip::Device;
use crate::kernel;
use crate::transport::network::{self, Address, Plain, Secret};
use crate::transport::{Abort, Endpoint, poll, readable};

/// The most ranks that a communicator may have.
pub const MAX_RANKS: usize = 4096;
/// The colour of a rank that joins no part of a split.
pub const NO_COLOR: c_int = -1;

/// A `ncclUniqueId`. Like RCCL's, it ends in zeros.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct UniqueId {
    secret: Secret,
    root: Address,
    unused: [u8; 102],
}

const _: () = assert!(size_of::<UniqueId>() == 128);

/// What every rank knows about each rank.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Peer {
    pub address: Address,
    host: [u8; 8],
    /// The file system of `/dev/shm`, or zeros if the rank will not use it.
    shm: [u8; 8],
    gpu: [u8; 16],
}

/// A rank's message to the root.
#[derive(Clone, Copy)]
#[repr(C)]
struct Arrival {
    rank: [u8; 8],
    ranks: [u8; 8],
    peer: Peer,
}

/// A rank's message to the others in a split.
#[derive(Clone, Copy)]
#[repr(C)]
struct Choice {
    color: [u8; 4],
    key: [u8; 4],
    peer: Peer,
}

// SAFETY: it is made of bytes alone.
unsafe impl Plain for Peer {}
// SAFETY: likewise.
unsafe impl Plain for Arrival {}
// SAFETY: likewise.
unsafe impl Plain for Choice {}

/// The first byte of the root's answer.
#[derive(Clone, Copy)]
enum Verdict {
    Complete,
    CountsDiffer,
    RankTaken,
    RankLeft,
}

impl Peer {
    fn listen(device: Device) -> Result<(TcpListener, Self)> {
        let (listener, address) = network::listen()?;
        let mut host = DefaultHasher::new();
        std::env::var("NCCL_HOSTID")
            .unwrap_or_else(|_| host_name())
            .hash(&mut host);
        let shm = match std::env::var("NCCL_SHM_DISABLE").as_deref() {
            Ok("1") => 0,
            _ => (std::fs::metadata("/dev/shm").map_err(Error::io("find /dev/shm"))?).dev(),
        };
        let peer = Self {
            address,
            host: host.finish().to_le_bytes(),
            shm: shm.to_le_bytes(),
            gpu: device.uuid()?,
        };
        Ok((listener, peer))
    }

    pub fn shares_memory_with(&self, other: &Self) -> bool {
        (self.host, self.shm) == (other.host, other.shm) && self.shm != [0; 8]
    }
}

fn host_name() -> String {
    let mut name = [0u8; 256];
    // SAFETY: the pointer and the length are those of one array.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len()) };
    String::from_utf8_lossy(&name).into()
}

impl UniqueId {
    /// Starts a root, which serves one communicator.
    pub fn new() -> Result<Self> {
        let (listener, root) = network::listen()?;
        let secret = network::random()?;
        let thread = std::thread::Builder::new().name("rccl-root".into());
        (thread.spawn(move || serve(&listener, secret))).map_err(Error::io("start a thread"))?;
        Ok(Self {
            secret,
            root,
            unused: [0; _],
        })
    }

    /// Blocks until all `ranks` have arrived.
    pub fn join(
        self,
        rank: usize,
        ranks: usize,
        device: Device,
        abort: &Abort,
    ) -> Result<Endpoint> {
        const ROOT: &str = "the unique id's root";
        if self.secret == [0; _] || self.unused != [0; _] {
            return Err(invalid("the unique id is not from ncclGetUniqueId"));
        }
        let (listener, peer) = Peer::listen(device)?;
        let arrival = Arrival {
            rank: rank.to_le_bytes(),
            ranks: ranks.to_le_bytes(),
            peer,
        };
        let socket = self.root.dial(self.secret, &arrival, ROOT)?;
        let mut verdict = [0];
        abort.read(&socket, &mut verdict, ROOT)?;
        let misuse = |reason| Err(Error::InvalidUsage.because(reason));
        match verdict[0] {
            it if it == Verdict::Complete as u8 => {}
            it if it == Verdict::CountsDiffer as u8 => {
                return misuse("the ranks disagree on their number");
            }
            it if it == Verdict::RankTaken as u8 => {
                return misuse("two callers claim the same rank");
            }
            _ => return Err(Error::Remote.because("a rank left before all had arrived")),
        }
        let mut list = vec![0; ranks * size_of::<Peer>()];
        abort.read(&socket, &mut list, ROOT)?;
        let peers: Vec<_> = list.chunks(size_of::<Peer>()).map(Peer::parse).collect();
        let mut seen = std::collections::HashMap::new();
        for (second, peer) in peers.iter().enumerate() {
            if let Some(first) = seen.insert((peer.host, peer.gpu), second) {
                return misuse(&format!(
                    "Duplicate GPU detected: ranks {first} and {second} are on one device"
                ));
            }
        }
        Ok(Endpoint::new(rank, self.secret, peers, listener))
    }
}

fn serve(listener: &TcpListener, secret: Secret) -> Result {
    let mut arrived: Vec<(TcpStream, Arrival)> = Vec::new();
    let verdict = loop {
        let mut interests: Vec<_> = arrived.iter().map(|(socket, _)| readable(socket)).collect();
        interests.push(readable(listener));
        poll(&mut interests)?;
        if interests[..arrived.len()].iter().any(|it| it.revents != 0) {
            break Verdict::RankLeft;
        }
        let Some((socket, new)) = network::accept::<Arrival>(listener, secret)? else {
            continue;
        };
        let taken = arrived.iter().any(|(_, old)| old.rank == new.rank);
        arrived.push((socket, new));
        if new.ranks != arrived[0].1.ranks {
            break Verdict::CountsDiffer;
        } else if taken {
            break Verdict::RankTaken;
        } else if arrived.len() == usize::from_le_bytes(new.ranks) {
            break Verdict::Complete;
        }
    };
    arrived.sort_by_key(|(_, arrival)| usize::from_le_bytes(arrival.rank));
    let mut answer = vec![verdict as u8];
    if let Verdict::Complete = verdict {
        answer.extend(arrived.iter().flat_map(|(_, it)| it.peer.bytes()));
    }
    for (socket, _) in &mut arrived {
        // The others find out about a rank that has just died when they dial it.
        let _ = socket.write_all(&answer);
    }
    Ok(())
}

/// Blocks until every rank of `parent` has chosen, and joins those that chose `color`.
pub fn split(
    parent: &Endpoint,
    color: c_int,
    key: c_int,
    device: Device,
    abort: &Abort,
) -> Result<Option<Endpoint>> {
    let (listener, peer) = Peer::listen(device)?;
    let mine = Choice {
        color: color.to_le_bytes(),
        key: key.to_le_bytes(),
        peer,
    };
    let all = kernel::gather_on_host(parent, mine.bytes(), abort)?;
    let choices = all
        .chunks(size_of::<Choice>())
        .map(Choice::parse)
        .enumerate();
    let mut members: Vec<_> = choices.filter(|(_, it)| it.color == mine.color).collect();
    members.sort_by_key(|(rank, it)| (c_int::from_le_bytes(it.key), *rank));
    let rank = members.iter().position(|(rank, _)| *rank == parent.rank);
    let peers = members.iter().map(|(_, it)| it.peer).collect();
    let rank = rank.filter(|_| color != NO_COLOR);
    Ok(rank.map(|rank| Endpoint::new(rank, parent.secret, peers, listener)))
}
