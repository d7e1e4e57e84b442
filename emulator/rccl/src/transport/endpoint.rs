//! A rank's links, each made when it is first needed.
//!
//! Making one takes both ranks. Each dials the other: the sender's connection becomes the link once
//! the receiver answers it, and the receiver's only shows whether the sender is still alive.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use parking_lot::Mutex;

use super::fifo::Fifo;
use super::network::{self, Plain, Secret};
use super::{Abort, Direction, Link, readable};
use crate::bootstrap::Peer;
use crate::error::{Error, Result, inform};

/// Traffic that keeps its own order, and so has its own links.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Channel {
    Collectives,
    PointToPoint,
    /// What hosts tell each other, outside any stream.
    Control,
}

/// Names one of a rank's links.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Route {
    pub channel: Channel,
    pub direction: Direction,
    pub peer: usize,
}

/// Who dials, and as which end of which link.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C)]
struct Greeting {
    rank: [u8; 8],
    channel: u8,
    direction: u8,
}

// SAFETY: it is made of bytes alone.
unsafe impl Plain for Greeting {}

impl Greeting {
    fn new(rank: usize, channel: Channel, direction: Direction) -> Self {
        Self {
            rank: rank.to_le_bytes(),
            channel: channel as u8,
            direction: direction as u8,
        }
    }
}

/// One rank's place among its peers.
pub struct Endpoint {
    pub rank: usize,
    pub secret: Secret,
    peers: Vec<Peer>,
    door: Mutex<Option<Door>>,
    links: Mutex<BTreeMap<Route, Arc<Link>>>,
}

struct Door {
    listener: TcpListener,
    /// Connections that have been accepted, and are not links.
    callers: BTreeMap<Greeting, TcpStream>,
}

impl Endpoint {
    pub fn new(rank: usize, secret: Secret, peers: Vec<Peer>, listener: TcpListener) -> Self {
        let callers = BTreeMap::new();
        Self {
            rank,
            secret,
            peers,
            door: Mutex::new(Some(Door { listener, callers })),
            links: Mutex::default(),
        }
    }

    pub fn ranks(&self) -> usize {
        self.peers.len()
    }

    /// This rank's link in the ring of all ranks.
    pub fn ring(&self, channel: Channel, direction: Direction) -> Route {
        let step = match direction {
            Direction::Send => 1,
            Direction::Receive => self.ranks() - 1,
        };
        let peer = (self.rank + step) % self.ranks();
        Route {
            channel,
            direction,
            peer,
        }
    }

    pub fn link(&self, route: Route) -> Option<Arc<Link>> {
        self.links.lock().get(&route).cloned()
    }

    /// Those of `routes` that need a link and have none.
    pub fn missing(&self, routes: impl IntoIterator<Item = Route>) -> BTreeSet<Route> {
        let missing = |route: &Route| route.peer != self.rank && self.link(*route).is_none();
        routes.into_iter().filter(missing).collect()
    }

    /// Blocks until each of `routes` has a link, which is when its peer asks for it too.
    pub fn connect(&self, routes: impl IntoIterator<Item = Route>, abort: &Abort) -> Result {
        let mut door = self.door.lock();
        let door = door.as_mut().ok_or(Error::Internal)?;
        let mut waiting = Vec::new();
        for route in self.missing(routes) {
            let greeting = Greeting::new(self.rank, route.channel, route.direction);
            let (address, name) = (
                self.peers[route.peer].address,
                format!("rank {}", route.peer),
            );
            waiting.push((route, address.dial(self.secret, &greeting, &name)?, name));
        }
        loop {
            for (route, ..) in &waiting {
                let sender = Greeting::new(route.peer, route.channel, Direction::Send);
                if route.direction == Direction::Receive
                    && let Some(socket) = door.callers.remove(&sender)
                {
                    self.establish(*route, socket, network::random()?)?;
                }
            }
            waiting.retain(|(route, ..)| self.link(*route).is_none());
            if waiting.is_empty() {
                return Ok(());
            }
            let sockets = waiting.iter().map(|(_, socket, _)| readable(socket));
            let ready = abort.wait(sockets.chain([readable(&door.listener)]))?;
            match ready.iter().position(|ready| *ready) {
                Some(index) if index < waiting.len() => {
                    // A receiver is never answered, so for it this is the sender's death.
                    let (route, socket, name) = waiting.swap_remove(index);
                    let mut answer = [0; 8];
                    abort.read(&socket, &mut answer, &name)?;
                    self.establish(route, socket, answer)?;
                }
                _ => {
                    let caller = network::accept(&door.listener, self.secret)?;
                    (door.callers).extend(caller.map(|(socket, greeting)| (greeting, socket)));
                }
            }
        }
    }

    /// The receiver's answer is the name of the FIFO, which is used if the two share a node.
    fn establish(&self, route: Route, mut socket: TcpStream, answer: [u8; 8]) -> Result {
        let Route {
            channel,
            direction,
            peer,
        } = route;
        let shared = self.peers[self.rank].shares_memory_with(&self.peers[peer]);
        let fifo = shared.then(|| Fifo::map(answer, direction)).transpose()?;
        if direction == Direction::Receive {
            (socket.write_all(&answer)).map_err(Error::io(format_args!("answer rank {peer}")))?;
            let way = if shared { "SHM" } else { "NET/Socket" };
            inform(format_args!(
                "{channel:?}: {peer} -> {} via {way}",
                self.rank
            ));
        }
        let link = Link::new(peer, direction, socket, fifo)?;
        self.links.lock().insert(route, Arc::new(link));
        Ok(())
    }

    /// Closes every connection, so that the peers see this rank go.
    pub fn close(&self) {
        *self.door.lock() = None;
        self.links.lock().clear();
    }
}
