//! How a wire begins: a client connects, and a worker picks it out from among any strangers.

use std::collections::HashMap;
use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::{Duration, Instant};

use quinn_proto::{
    ClientConfig, Connection, ConnectionHandle, DatagramEvent, Dir, Endpoint, EndpointEvent,
    Incoming, ServerConfig, Transmit,
};

use super::config::{self, BULK_STREAMS, RECEIVE_WINDOW, STRANGER_WINDOW};
use super::congestion::Windows;
use super::driver::Engine;
use super::machine::{Datagram, Machine, ordered};
use super::socket::{Found, Inbox, Socket, largest_datagram};
use super::{Frames, Wire, bulk};
use crate::credentials::{Fingerprint, Identity};
use crate::frame::Frame;
use crate::{Failure, FailureKind, quic};

/// How many strangers may be shaking hands at once.
const MAX_CANDIDATES: usize = 16;

impl Wire {
    /// Connects to a worker. The wire will outlive cuts of up to `outage`.
    pub fn connect(
        address: SocketAddr,
        server: Fingerprint,
        outage: Duration,
    ) -> Result<(Self, Frames), Failure> {
        let start = || {
            let socket = Socket::toward(address)?;
            let endpoint = config::endpoint(None, socket.may_probe());
            let route = (address, largest_datagram(address));
            Self::start(
                socket,
                dial(Instant::now(), endpoint, route, server, outage)?,
            )
        };
        let wire = start().map_err(|error| FailureKind::UNREACHABLE.because(error))?;
        (wire.0).wait(|machine| machine.is_connected().then_some(()))?;
        Ok((wire.clone(), Frames::new(wire, Vec::new())))
    }

    fn start(socket: Socket, machine: Machine) -> io::Result<Self> {
        let engine = Arc::new(Engine::new(socket, machine)?);
        engine.start()?;
        Ok(Self(engine))
    }
}

/// The machine of a client that begins its handshake.
pub fn dial(
    now: Instant,
    mut endpoint: Endpoint,
    (address, datagram_bytes): (SocketAddr, u16),
    server: Fingerprint,
    outage: Duration,
) -> io::Result<Machine> {
    let windows = Windows::default();
    let mut config = ClientConfig::new(quic::client_tls(server)?);
    config.transport_config(config::transport(outage, datagram_bytes, &windows).into());
    let connection = endpoint.connect(now, config, address, quic::SERVER_NAME);
    let connection = connection.map_err(io::Error::other)?;
    Ok(Machine::new(now, endpoint, connection, windows))
}

/// A worker's socket, before its one client has come.
pub struct Listener {
    socket: Socket,
    door: Door,
}

impl Listener {
    pub fn new(socket: UdpSocket, identity: &Identity) -> io::Result<Self> {
        let socket = Socket::new(socket)?;
        let door = Door::new(identity, socket.may_probe(), largest_datagram)?;
        Ok(Self { socket, door })
    }

    /// Waits for a peer whose first frame `is_client`, and leaves that frame unread. Anyone else
    /// who connects is dropped, and does not keep it out.
    pub fn admit(
        self,
        within: Duration,
        mut is_client: impl FnMut(Frame<'_>) -> bool,
    ) -> Result<(Wire, Frames), Failure> {
        let Self { socket, mut door } = self;
        let (end, mut inbox) = (Instant::now() + within, Inbox::default());
        let mut send = |transmit: &Transmit, buffer: &[u8]| _ = socket.send(transmit, buffer);
        let client = loop {
            let now = Instant::now();
            if socket.receive(&mut inbox) == Found::Datagrams {
                inbox.empty(|datagram| door.receive(now, datagram, &mut send));
            }
            if let Some(client) = door.advance(now, &mut is_client, &mut send) {
                break client;
            }
            if now >= end {
                return Err(FailureKind::UNREACHABLE.because("the client never connected"));
            }
            let deadline = door.deadline().map_or(end, |deadline| deadline.min(end));
            if socket.sleep(None, deadline - now) {
                socket.refusals(drop);
            }
        };
        let (machine, received) = door.admit(Instant::now(), client);
        let wire = Wire::start(socket, machine).map_err(|e| FailureKind::INTERNAL.because(e))?;
        Ok((wire.clone(), Frames::new(wire, received)))
    }
}

/// A [`Listener`] without its socket and its clock.
pub struct Door {
    endpoint: Endpoint,
    config: ServerConfig,
    largest_datagram: fn(SocketAddr) -> u16,
    candidates: HashMap<ConnectionHandle, Candidate>,
}

struct Candidate {
    connection: Connection,
    windows: Windows,
    has_stream: bool,
    received: Vec<u8>,
    arrived: Instant,
}

impl Door {
    pub fn new(
        identity: &Identity,
        may_probe: bool,
        largest_datagram: fn(SocketAddr) -> u16,
    ) -> io::Result<Self> {
        let config = ServerConfig::with_crypto(quic::server_tls(identity)?);
        Ok(Self {
            endpoint: config::endpoint(Some(config.clone()), may_probe),
            config,
            largest_datagram,
            candidates: HashMap::new(),
        })
    }

    pub fn receive(
        &mut self,
        now: Instant,
        datagram: Datagram,
        send: &mut impl FnMut(&Transmit, &[u8]),
    ) {
        let mut buffer = Vec::new();
        let response = match datagram.route(now, &mut self.endpoint, &mut buffer) {
            Some(DatagramEvent::ConnectionEvent(handle, event)) => {
                if let Some(candidate) = self.candidates.get_mut(&handle) {
                    candidate.connection.handle_event(event);
                }
                None
            }
            Some(DatagramEvent::NewConnection(incoming)) => self.greet(now, incoming, &mut buffer),
            Some(DatagramEvent::Response(response)) => Some(response),
            None => None,
        };
        if let Some(response) = response {
            send(&response, &buffer);
        }
    }

    /// Serves the candidates, and names the one that has proved to be the client.
    pub fn advance(
        &mut self,
        now: Instant,
        is_client: &mut impl FnMut(Frame<'_>) -> bool,
        send: &mut impl FnMut(&Transmit, &[u8]),
    ) -> Option<ConnectionHandle> {
        let (mut client, mut buffer) = (None, Vec::new());
        self.candidates.retain(|&handle, candidate| {
            let verdict = candidate.examine(is_client);
            let connection = &mut candidate.connection;
            connection.handle_timeout(now);
            match verdict {
                Some(true) => client = Some(handle),
                Some(false) => connection.close(now, 0u8.into(), Default::default()),
                None => (),
            }
            while let Some(event) = connection.poll_endpoint_events() {
                if !event.is_drained()
                    && let Some(event) = self.endpoint.handle_event(handle, event)
                {
                    connection.handle_event(event);
                }
            }
            while let Some(transmit) = connection.poll_transmit(now, 1, &mut buffer) {
                send(&transmit, &buffer);
                buffer.clear();
            }
            let is_gone = connection.is_closed() && client != Some(handle);
            if is_gone {
                self.endpoint.handle_event(handle, EndpointEvent::drained());
            }
            !is_gone
        });
        client
    }

    /// When [`advance`](Self::advance) next has something to do.
    pub fn deadline(&mut self) -> Option<Instant> {
        let candidates = self.candidates.values_mut();
        (candidates.filter_map(|candidate| candidate.connection.poll_timeout())).min()
    }

    /// The machine of the client that `advance` named, and what has been read of its frames.
    pub fn admit(mut self, now: Instant, handle: ConnectionHandle) -> (Machine, Vec<u8>) {
        let mut client = (self.candidates.remove(&handle)).expect("`advance` has kept it");
        self.endpoint.set_server_config(None);
        (client.connection).set_receive_window(RECEIVE_WINDOW.into());
        (client.connection).set_max_concurrent_streams(Dir::Uni, BULK_STREAMS.into());
        let connection = (handle, client.connection);
        let machine = Machine::new(now, self.endpoint, connection, client.windows);
        (machine, client.received)
    }

    /// Makes a candidate of a new connection, or returns what to answer it with.
    fn greet(&mut self, now: Instant, new: Incoming, buffer: &mut Vec<u8>) -> Option<Transmit> {
        if !self.make_room(now) {
            // It will try again.
            self.endpoint.ignore(new);
            return None;
        }
        let (windows, mut config) = (Windows::default(), self.config.clone());
        let datagram_bytes = (self.largest_datagram)(new.remote_address());
        config.transport_config(config::stranger_transport(datagram_bytes, &windows).into());
        let (handle, connection) = match self.endpoint.accept(new, now, buffer, Some(config.into()))
        {
            Ok(accepted) => accepted,
            Err(error) => return error.response,
        };
        let candidate = Candidate {
            connection,
            windows,
            has_stream: false,
            received: Vec::new(),
            arrived: now,
        };
        self.candidates.insert(handle, candidate);
        None
    }

    /// Drops a candidate that has had its time, but only for the sake of another: it may be the
    /// client, behind a cut.
    fn make_room(&mut self, now: Instant) -> bool {
        if self.candidates.len() >= MAX_CANDIDATES {
            let is_late = |candidate: &Candidate| now - candidate.arrived >= quic::CONNECT_TIMEOUT;
            let late = self.candidates.extract_if(|_, c| is_late(c)).next();
            if let Some((handle, _)) = late {
                self.endpoint.handle_event(handle, EndpointEvent::drained());
            }
        }
        self.candidates.len() < MAX_CANDIDATES
    }
}

impl Candidate {
    /// Whether this is the client, once that can be told.
    fn examine(&mut self, is_client: &mut impl FnMut(Frame<'_>) -> bool) -> Option<bool> {
        while self.connection.poll().is_some() {}
        self.has_stream |= self.connection.streams().accept(Dir::Bi).is_some();
        if !self.has_stream || self.connection.is_handshaking() {
            return None;
        }
        let room = STRANGER_WINDOW as usize - self.received.len();
        let take = |bytes: bytes::Bytes| self.received.extend_from_slice(&bytes);
        let has_ended = bulk::read(&mut self.connection, ordered(), room, take);
        match Frame::parse(&self.received) {
            Ok(Some(first)) => Some(is_client(first)),
            Ok(None) if has_ended == Ok(false) && room > 0 => None,
            _ => Some(false),
        }
    }
}
