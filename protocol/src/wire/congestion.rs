//! Congestion control: CUBIC, between a floor and a ceiling, with a way past it for probes.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use quinn_proto::RttEstimator;
use quinn_proto::congestion::{Controller, ControllerFactory, CubicConfig};

/// A few thousand launches leave without waiting for a round trip.
const INITIAL_WINDOW: u64 = 256 << 10;

/// With less, one delayed acknowledgement would stall the sender.
const LEAST_DATAGRAMS: u64 = 4;

/// What may be in flight beyond what the fastest network holds. All of it waits in the peer's
/// socket, ahead of any small call.
const MAX_QUEUE_BYTES: u64 = 512 << 10;

/// 100 Gbit/s.
const FASTEST_BYTES_PER_MICROSECOND: u64 = 12_500;

/// Makes the controllers of one connection, which gets a new one with each new path.
#[derive(Clone, Default)]
pub struct Windows {
    is_open: Arc<AtomicBool>,
    acknowledged: Arc<AtomicU64>,
}

impl Windows {
    /// How many packets have been acknowledged. A peer that hears nothing still repeats old
    /// acknowledgements, so the number of those proves nothing.
    pub fn acknowledged(&self) -> u64 {
        self.acknowledged.load(Ordering::Relaxed)
    }

    /// Runs `send` with no limit. After a cut the window is full of lost packets, and only an
    /// acknowledgement of a later one can show that.
    pub fn opened<T>(&self, send: impl FnOnce() -> T) -> T {
        self.is_open.store(true, Ordering::Relaxed);
        let result = send();
        self.is_open.store(false, Ordering::Relaxed);
        result
    }
}

impl ControllerFactory for Windows {
    fn build(self: Arc<Self>, now: Instant, datagram_bytes: u16) -> Box<dyn Controller> {
        let mut cubic = CubicConfig::default();
        cubic.initial_window(INITIAL_WINDOW);
        Box::new(Window {
            cubic: Arc::new(cubic).build(now, datagram_bytes),
            floor: floor(datagram_bytes),
            ceiling: u64::MAX,
            shared: Self::clone(&self),
        })
    }
}

struct Window {
    cubic: Box<dyn Controller>,
    floor: u64,
    ceiling: u64,
    shared: Windows,
}

fn floor(datagram_bytes: u16) -> u64 {
    LEAST_DATAGRAMS * u64::from(datagram_bytes)
}

fn ceiling(least_round_trip: Duration) -> u64 {
    MAX_QUEUE_BYTES + least_round_trip.as_micros() as u64 * FASTEST_BYTES_PER_MICROSECOND
}

impl Controller for Window {
    fn on_ack(&mut self, now: Instant, sent: Instant, bytes: u64, idle: bool, rtt: &RttEstimator) {
        self.shared.acknowledged.fetch_add(1, Ordering::Relaxed);
        self.ceiling = ceiling(rtt.min());
        // A window that is not in use must not grow, or a loss would not shrink what is sent.
        let is_unused = idle || self.cubic.window() >= self.ceiling;
        self.cubic.on_ack(now, sent, bytes, is_unused, rtt);
    }

    fn on_congestion_event(&mut self, now: Instant, sent: Instant, persistent: bool, lost: u64) {
        self.cubic.on_congestion_event(now, sent, persistent, lost);
    }

    fn on_mtu_update(&mut self, datagram_bytes: u16) {
        self.floor = floor(datagram_bytes);
        self.cubic.on_mtu_update(datagram_bytes);
    }

    fn window(&self) -> u64 {
        if self.shared.is_open.load(Ordering::Relaxed) {
            return u64::MAX;
        }
        self.cubic.window().min(self.ceiling).max(self.floor)
    }

    fn clone_box(&self) -> Box<dyn Controller> {
        Box::new(Self {
            cubic: self.cubic.clone_box(),
            shared: self.shared.clone(),
            ..*self
        })
    }

    fn initial_window(&self) -> u64 {
        INITIAL_WINDOW
    }

    fn into_any(self: Box<Self>) -> Box<dyn Any> {
        self
    }
}
