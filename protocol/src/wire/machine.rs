//! One end of a wire, with no socket and no clock: datagrams and times in, datagrams and news out.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::time::Instant;

use bytes::{Bytes, BytesMut};
use quinn_proto::{
    Connection, ConnectionError, ConnectionHandle, DatagramEvent, Dir, EcnCodepoint, Endpoint,
    Event, Side, StreamEvent, StreamId, Transmit, WriteError,
};

use super::bulk::{self, Bulk, NO_SEND_WINDOW};
use super::config::MAX_DATAGRAM_BYTES;
use super::congestion::Windows;
use super::liveness::{Liveness, Ping};
use crate::frame::lost;
use crate::quic::{self, Refusals};
use crate::{Failure, FailureKind};

/// Senders should wait while the peer's window leaves this much of the ordered stream unsent.
const MAX_BACKLOG_BYTES: usize = 4 << 20;

/// The stream of frames.
pub fn ordered() -> StreamId {
    StreamId::new(Side::Client, Dir::Bi, 0)
}

/// A datagram that has arrived.
pub struct Datagram {
    pub from: SocketAddr,
    pub to: Option<IpAddr>,
    pub ecn: Option<EcnCodepoint>,
    pub bytes: BytesMut,
}

impl Datagram {
    /// Has `endpoint` find out whose this is. If it wants to respond, that is put in `response`.
    pub fn route(
        self,
        now: Instant,
        endpoint: &mut Endpoint,
        response: &mut Vec<u8>,
    ) -> Option<DatagramEvent> {
        endpoint.handle(now, self.from, self.to, self.ecn, self.bytes, response)
    }
}

pub struct Machine {
    endpoint: Endpoint,
    handle: ConnectionHandle,
    pub connection: Connection,
    pub bulk: Bulk,
    windows: Windows,
    liveness: Liveness,
    refusals: Refusals,
    /// When the handshake is given up, until it is done.
    handshake_deadline: Option<Instant>,
    backlog: VecDeque<Bytes>,
    backlog_bytes: usize,
    /// How much has still to be sent before the next [turn](Self::take_turn).
    turn_bytes: usize,
    is_probe_due: bool,
    /// Whether something has happened that a thread may be waiting for.
    pub has_news: bool,
    failure: Option<Failure>,
}

impl Machine {
    /// Takes over a client's connection that has just begun, or a worker's that is admitted.
    pub fn new(
        now: Instant,
        endpoint: Endpoint,
        (handle, mut connection): (ConnectionHandle, Connection),
        windows: Windows,
    ) -> Self {
        connection.set_send_window(NO_SEND_WINDOW);
        Self {
            handshake_deadline: (connection.is_handshaking()).then(|| now + quic::CONNECT_TIMEOUT),
            endpoint,
            handle,
            connection,
            bulk: Bulk::default(),
            windows,
            liveness: Liveness::new(now),
            refusals: Refusals::default(),
            backlog: VecDeque::new(),
            backlog_bytes: 0,
            turn_bytes: 0,
            is_probe_due: false,
            has_news: false,
            failure: None,
        }
    }

    pub fn is_connected(&self) -> bool {
        self.handshake_deadline.is_none()
    }

    pub fn is_backed_up(&self) -> bool {
        self.backlog_bytes > MAX_BACKLOG_BYTES
    }

    pub fn is_cut(&self) -> bool {
        self.liveness.is_cut()
    }

    pub fn failure(&self) -> Option<&Failure> {
        self.failure.as_ref()
    }

    /// Adds to the ordered stream.
    pub fn write(&mut self, bytes: Bytes) {
        if self.failure.is_none() {
            self.backlog_bytes += bytes.len();
            self.backlog.push_back(bytes);
        }
    }

    /// Claims a turn for writing `bytes`, if as much has been sent as the last turn was for.
    pub fn take_turn(&mut self, bytes: usize) -> bool {
        let is_free = self.turn_bytes == 0;
        if is_free {
            self.turn_bytes = bytes;
        }
        is_free
    }

    /// Moves up to `most` bytes of the ordered stream to `into`, and says whether there were any.
    pub fn read(&mut self, most: usize, into: &mut Vec<u8>) -> Result<bool, Failure> {
        let before = into.len();
        let take = |bytes: Bytes| into.extend_from_slice(&bytes);
        match bulk::read(&mut self.connection, ordered(), most, take) {
            _ if into.len() > before => Ok(true),
            Ok(false) => Ok(false),
            Ok(true) | Err(_) => {
                Err(FailureKind::UNREACHABLE.because("the peer closed the connection"))
            }
        }
    }

    /// Takes in a datagram. [`advance`](Self::advance) must follow, after any number of these.
    pub fn receive(&mut self, now: Instant, datagram: Datagram) {
        match datagram.route(now, &mut self.endpoint, &mut Vec::new()) {
            Some(DatagramEvent::ConnectionEvent(handle, event)) if handle == self.handle => {
                self.refusals = Refusals::default();
                self.connection.handle_event(event);
            }
            Some(DatagramEvent::NewConnection(stranger)) => self.endpoint.ignore(stranger),
            _ => (),
        }
    }

    /// Takes in that a host has said that nothing listens at `peer`.
    pub fn refused(&mut self, now: Instant, peer: SocketAddr) {
        let own = self.connection.remote_address();
        let is_own =
            (own.ip().to_canonical(), own.port()) == (peer.ip().to_canonical(), peer.port());
        if is_own && self.refusals.refused(now) {
            let why = "the connection was lost (the process at its other end is gone)";
            self.close(now, FailureKind::UNREACHABLE.because(why));
        }
    }

    /// When [`expire`](Self::expire) next has something to do.
    pub fn deadline(&mut self) -> Instant {
        let own = self.handshake_deadline.unwrap_or(self.liveness.next_check);
        (self.connection.poll_timeout()).map_or(own, |quic| quic.min(own))
    }

    /// Serves the timers that are due. [`advance`](Self::advance) must follow.
    pub fn expire(&mut self, now: Instant) {
        self.connection.handle_timeout(now);
        if let Some(deadline) = self.handshake_deadline {
            if now >= deadline {
                self.close(now, quic::silent());
            }
        } else if now >= self.liveness.next_check {
            let was_cut = self.is_cut();
            let ping = (self.liveness).check(now, self.windows.acknowledged());
            if ping == Ping::FreshProbe {
                self.connection.path_changed(now);
            }
            self.connection.ping();
            self.is_probe_due = ping != Ping::KeepAlive;
            self.has_news |= was_cut != self.is_cut();
            self.bulk.rest();
        }
    }

    /// Acts on what has arrived, expired or been asked for.
    pub fn advance(&mut self, now: Instant) {
        while let Some(event) = self.connection.poll_endpoint_events() {
            if let Some(event) = self.endpoint.handle_event(self.handle, event) {
                self.connection.handle_event(event);
            }
        }
        while let Some(event) = self.connection.poll() {
            self.take_event(now, event);
        }
        if self.failure.is_none() && self.is_connected() {
            self.write_backlog(now);
            self.has_news |= self.bulk.advance(&mut self.connection);
        }
    }

    /// Puts up to `most_datagrams` of equal size in `buffer`, for one system call.
    pub fn transmit(
        &mut self,
        now: Instant,
        most_datagrams: usize,
        buffer: &mut Vec<u8>,
    ) -> Option<Transmit> {
        buffer.clear();
        let connection = &mut self.connection;
        if std::mem::take(&mut self.is_probe_due) {
            return (self.windows).opened(|| connection.poll_transmit(now, 1, buffer));
        }
        let fit = usize::from(MAX_DATAGRAM_BYTES / connection.current_mtu());
        let transmit = connection.poll_transmit(now, most_datagrams.min(fit), buffer)?;
        self.has_news |= (1..=transmit.size).contains(&self.turn_bytes);
        self.turn_bytes = self.turn_bytes.saturating_sub(transmit.size);
        Some(transmit)
    }

    /// Ends the connection, unless it has ended. The next transmission tells the peer.
    pub fn close(&mut self, now: Instant, why: Failure) {
        if self.failure.is_none() {
            self.connection.close(now, 0u8.into(), Bytes::new());
            self.failure = Some(why);
            self.has_news = true;
        }
    }

    fn take_event(&mut self, now: Instant, event: Event) {
        match event {
            Event::Connected => {
                self.connection.streams().open(Dir::Bi);
                self.handshake_deadline = None;
                self.has_news = true;
            }
            Event::ConnectionLost { reason } => self.close(now, self.explain(reason)),
            Event::Stream(StreamEvent::Opened { .. }) => self.bulk.admit(&mut self.connection),
            Event::Stream(StreamEvent::Readable { id }) => {
                self.has_news |= id == ordered() || self.bulk.is_polled(id);
            }
            Event::Stream(StreamEvent::Available { .. }) => self.has_news = true,
            Event::Stream(StreamEvent::Stopped { id, error_code }) => {
                // Only that frees its place for another.
                let _ = self.connection.send_stream(id).reset(error_code);
            }
            _ => (),
        }
    }

    fn explain(&self, error: ConnectionError) -> Failure {
        match error {
            _ if !self.is_connected() => quic::explain(error),
            ConnectionError::TimedOut => FailureKind::UNREACHABLE.because(format_args!(
                "the connection was lost (no answer for {} s, which is longer than the outage \
                 allowed; `telewarp run --outage` sets that)",
                self.liveness.silence().as_secs()
            )),
            ConnectionError::ApplicationClosed(_) => {
                FailureKind::UNREACHABLE.because("the peer closed the connection")
            }
            _ => lost(error),
        }
    }

    fn write_backlog(&mut self, now: Instant) {
        let was_backed_up = self.is_backed_up();
        while let Some(bytes) = self.backlog.front_mut() {
            let mut stream = self.connection.send_stream(ordered());
            match stream.write_chunks(std::slice::from_mut(bytes)) {
                Ok(written) => self.backlog_bytes -= written.bytes,
                Err(WriteError::Blocked) => break,
                Err(error) => return self.close(now, lost(error)),
            }
            self.backlog.pop_front_if(|bytes| bytes.is_empty());
        }
        self.has_news |= was_backed_up && !self.is_backed_up();
    }
}
