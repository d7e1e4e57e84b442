//! Congestion control that never falls silent.
//!
//! quinn doubles its probe time-out without bound, and its keep-alives wait for room in the
//! congestion window. So a cut that fills the window is followed by as long a silence again. Here
//! the window creeps open while nothing is acknowledged, and a keep-alive always fits.

use std::any::Any;
use std::sync::Arc;
use std::time::Instant;

use quinn::congestion::{Controller, ControllerFactory, CubicConfig};
use quinn_proto::RttEstimator;

/// The most that is sent into a cut, beyond the window. It outruns the probes within seconds.
const BYTES_PER_SECOND: u64 = 8 << 10;

/// Makes CUBIC controllers whose windows creep open in silence.
pub(super) struct Trickling;

impl ControllerFactory for Trickling {
    fn build(self: Arc<Self>, now: Instant, mtu: u16) -> Box<dyn Controller> {
        let cubic = Arc::new(CubicConfig::default()).build(now, mtu);
        Box::new(Trickle { cubic, heard: now })
    }
}

struct Trickle {
    cubic: Box<dyn Controller>,
    heard: Instant,
}

impl Controller for Trickle {
    fn window(&self) -> u64 {
        self.cubic.window() + self.heard.elapsed().as_secs() * BYTES_PER_SECOND
    }

    fn on_ack(&mut self, now: Instant, sent: Instant, bytes: u64, idle: bool, rtt: &RttEstimator) {
        self.heard = now;
        self.cubic.on_ack(now, sent, bytes, idle, rtt);
    }

    fn on_congestion_event(&mut self, now: Instant, sent: Instant, persistent: bool, lost: u64) {
        self.cubic.on_congestion_event(now, sent, persistent, lost);
    }

    fn on_mtu_update(&mut self, mtu: u16) {
        self.cubic.on_mtu_update(mtu);
    }

    fn initial_window(&self) -> u64 {
        self.cubic.initial_window()
    }

    fn clone_box(&self) -> Box<dyn Controller> {
        let (cubic, heard) = (self.cubic.clone_box(), self.heard);
        Box::new(Self { cubic, heard })
    }

    fn into_any(self: Box<Self>) -> Box<dyn Any> {
        self
    }
}
