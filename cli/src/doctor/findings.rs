//! A link's figures as the user reads them, and what in them limits a program.

use std::fmt;
use std::time::Duration;

use telewarp_protocol::wire::{Path, SOCKET_BUFFER_BYTES};

use super::Line;
use crate::values::show_size;

/// From here on, waits for the GPU cost more than the kernels of a typical step.
const FAR: Duration = Duration::from_millis(1);

/// What IPv6 and UDP put before a datagram. IPv4 puts less.
const HEADER_BYTES: u16 = 48;
const ETHERNET_MTU: u16 = 1500;
/// MTU discovery stops this close to the truth.
const DISCOVERY_STEP: u16 = 32;

/// Below this speed, the cost of each datagram is not what holds a copy back.
const BOUND_BY_DATAGRAMS: Speed = Speed(400e6);

/// Congestion control finds a path's capacity by losing packets, but fewer than this.
const LOSSY: f64 = 0.01;

/// Bytes a second.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub struct Speed(pub f64);

impl fmt::Display for Speed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            ..1e9 => write!(f, "{:.1} MB/s", self.0 / 1e6),
            _ => write!(f, "{:.2} GB/s", self.0 / 1e9),
        }
    }
}

/// What one link to a worker gave.
pub struct Measured {
    /// Of a synchronise that has no work to wait for.
    pub round_trip: Duration,
    pub up: Speed,
    pub down: Speed,
    pub path: Path,
}

impl Measured {
    /// What holds programs back, each with its remedy.
    fn limits(&self) -> Vec<String> {
        let (path, mut limits) = (&self.path, Vec::new());
        for (direction, bytes, setting) in [
            ("receive", path.receive_buffer_bytes, "rmem_max"),
            ("send", path.send_buffer_bytes, "wmem_max"),
        ] {
            if bytes < SOCKET_BUFFER_BYTES {
                limits.push(format!(
                    "this machine's {direction} buffers hold only {}, which slows copies; run \
                     `sysctl -w net.core.{setting}={SOCKET_BUFFER_BYTES}`, on the nodes too",
                    show_size(bytes as u64)
                ));
            }
        }
        let lost = path.lost_packets as f64 / path.sent_packets.max(1) as f64;
        if lost >= LOSSY {
            limits.push(format!(
                "{:.1}% of the packets to the node were lost: the path is congested, or the node \
                 needs `sysctl -w net.core.rmem_max={SOCKET_BUFFER_BYTES}`",
                100.0 * lost
            ));
        }
        if path.datagram_bytes < ETHERNET_MTU - HEADER_BYTES - DISCOVERY_STEP {
            limits.push("the MTU is below Ethernet's, as in a tunnel or a VPN".into());
        } else if path.datagram_bytes < ETHERNET_MTU && self.up >= BOUND_BY_DATAGRAMS {
            limits.push(
                "at this MTU copies are bound by the link or by one core; jumbo frames along the \
                 whole path relieve the core"
                    .into(),
            );
        }
        if self.round_trip >= FAR {
            limits.push(format!(
                "distance: a thread can wait for the GPU at most {:.0} times a second; `telewarp \
                 run --stats` names the calls that wait",
                self.round_trip.as_secs_f64().recip()
            ));
        }
        limits
    }
}

impl fmt::Display for Measured {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut line = |what, state: String| writeln!(f, "{}", Line(what, &state));
        let milliseconds = self.round_trip.as_secs_f64() * 1e3;
        line("round trip", format!("{milliseconds:.3} ms"))?;
        line("bandwidth", format!("{} up, {} down", self.up, self.down))?;
        let bytes = self.path.datagram_bytes;
        line("MTU", format!("datagrams of {bytes} bytes get through"))?;
        let limits = self.limits();
        if limits.is_empty() {
            line("limit", "none found".into())?;
        }
        (limits.into_iter()).try_for_each(|limit| line("limit", limit))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(spoil: fn(&mut Measured)) -> String {
        let round_trip = Duration::from_micros(50);
        let mut measured = Measured {
            round_trip,
            up: Speed(2e9),
            down: Speed(25e6),
            path: Path {
                round_trip,
                least_round_trip: round_trip,
                datagram_bytes: 8952,
                sent_packets: 10_000,
                lost_packets: 20,
                receive_buffer_bytes: SOCKET_BUFFER_BYTES,
                send_buffer_bytes: SOCKET_BUFFER_BYTES,
            },
        };
        spoil(&mut measured);
        measured.to_string()
    }

    #[test]
    fn a_good_link_has_no_limit() {
        let expected = "round trip    0.050 ms\n\
                        bandwidth     2.00 GB/s up, 25.0 MB/s down\n\
                        MTU           datagrams of 8952 bytes get through\n\
                        limit         none found\n";
        assert_eq!(report(|_| ()), expected);
        let slow_ethernet = report(|m| (m.path.datagram_bytes, m.up) = (1452, Speed(1e8)));
        assert!(slow_ethernet.contains("none found"), "{slow_ethernet}");
    }

    #[test]
    fn each_fault_is_named_alone() {
        let names = |phrase, spoil| {
            let report = report(spoil);
            let limits: Vec<_> = report.lines().skip(3).collect();
            let is_named = matches!(limits[..], [only] if only.contains(phrase));
            assert!(is_named, "{phrase:?} is not the one limit in:\n{report}");
        };
        names("rmem_max=", |m| m.path.receive_buffer_bytes = 212_992);
        names("wmem_max=", |m| m.path.send_buffer_bytes = 212_992);
        names("3.0% of the packets", |m| m.path.lost_packets = 300);
        names("tunnel", |m| m.path.datagram_bytes = 1372);
        names("jumbo", |m| m.path.datagram_bytes = 1472);
        names("25 times", |m| m.round_trip = Duration::from_millis(40));
    }
}
