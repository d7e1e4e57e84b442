//! How a wire's QUIC is set up.

use std::sync::Arc;
use std::time::Duration;

use quinn_proto::{
    AckFrequencyConfig, ConnectionId, ConnectionIdGenerator, Endpoint, EndpointConfig,
    MtuDiscoveryConfig, ServerConfig, TransportConfig,
};
use ring::rand::{SecureRandom, SystemRandom};

use super::congestion::Windows;
use crate::quic;

/// How many bulk copies a wire carries at once, each way.
pub const MAX_TRANSFERS: u32 = 12;

/// One more, since quinn does not tell its peer of a single stream that has come free.
pub const BULK_STREAMS: u32 = MAX_TRANSFERS + 1;

/// How much of each stream is buffered until its receiver takes it.
pub const STREAM_WINDOW: u32 = 16 << 20;

/// More than all streams together, so that unread bulk data never holds up frames.
pub const RECEIVE_WINDOW: u32 = (MAX_TRANSFERS + 4) * STREAM_WINDOW;

/// What a peer may send before it has been admitted.
pub const STRANGER_WINDOW: u32 = 64 << 10;

/// The largest payload of UDP over IPv4, which is also the most that one system call sends.
pub const MAX_DATAGRAM_BYTES: u16 = 65507;

/// It is part of each wait for a lost packet, and QUIC's default is 25 ms.
const MAX_ACK_DELAY: Duration = Duration::from_millis(2);

/// A burst of losses looks like a path that has shrunk, so the search soon starts over.
const SEARCH_AGAIN_AFTER: Duration = Duration::from_millis(500);

/// The transport of a client. `datagram_bytes` is the most that the first hop carries.
pub fn transport(outage: Duration, datagram_bytes: u16, windows: &Windows) -> TransportConfig {
    let mut discovery = MtuDiscoveryConfig::default();
    discovery
        .upper_bound(datagram_bytes)
        .minimum_change(20.max(datagram_bytes / 64))
        .black_hole_cooldown(SEARCH_AGAIN_AFTER);
    let mut acks = AckFrequencyConfig::default();
    acks.max_ack_delay(Some(MAX_ACK_DELAY));
    let mut config = TransportConfig::default();
    config
        .max_idle_timeout(quic::idle_timeout(outage).try_into().ok())
        // The default of 333 ms would make a lost first packet cost a third of the handshake's time.
        .initial_rtt(Duration::from_millis(50))
        .mtu_discovery_config(Some(discovery))
        .ack_frequency_config(Some(acks))
        .congestion_controller_factory(Arc::new(windows.clone()))
        .datagram_receive_buffer_size(None)
        .stream_receive_window(STREAM_WINDOW.into())
        .receive_window(RECEIVE_WINDOW.into())
        .max_concurrent_bidi_streams(0u8.into())
        .max_concurrent_uni_streams(BULK_STREAMS.into());
    config
}

/// The transport of a worker, for a peer that has proved nothing. The client's outage prevails.
pub fn stranger_transport(datagram_bytes: u16, windows: &Windows) -> TransportConfig {
    let mut config = transport(quic::MAX_OUTAGE, datagram_bytes, windows);
    config
        .receive_window(STRANGER_WINDOW.into())
        .max_concurrent_bidi_streams(1u8.into())
        .max_concurrent_uni_streams(0u8.into());
    config
}

/// An endpoint. Without `may_probe`, as where datagrams could be fragmented, they stay small.
pub fn endpoint(server: Option<ServerConfig>, may_probe: bool) -> Endpoint {
    let mut config = EndpointConfig::default();
    config
        .cid_generator(|| Box::new(RandomIds))
        .max_udp_payload_size(MAX_DATAGRAM_BYTES)
        .expect("the size is within QUIC's range");
    Endpoint::new(Arc::new(config), server.map(Arc::new), may_probe, None)
}

/// quinn's own generators use thread-local storage, which is gone in a program's exit handlers.
struct RandomIds;

const ID_BYTES: usize = 8;

impl ConnectionIdGenerator for RandomIds {
    fn generate_cid(&mut self) -> ConnectionId {
        let mut id = [0; ID_BYTES];
        (SystemRandom::new().fill(&mut id)).expect("the system has random numbers");
        ConnectionId::new(&id)
    }

    fn cid_len(&self) -> usize {
        ID_BYTES
    }

    fn cid_lifetime(&self) -> Option<Duration> {
        None
    }
}
