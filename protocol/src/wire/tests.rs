//! Two machines on a network and a clock that are both made up.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use bytes::Bytes;
use quinn_proto::Transmit;

use super::bulk::{self, Bulk, Work};
use super::config::{self, MAX_DATAGRAM_BYTES, STREAM_WINDOW};
use super::handshake::{Door, dial};
use super::machine::{Datagram, Machine};
use crate::credentials::Identity;
use crate::frame::{self, Done};
use crate::handle::Number;

const OUTAGE: Duration = Duration::from_secs(60);
const SECOND: Duration = Duration::from_secs(1);
const CLIENT: usize = 0;
const WORKER: usize = 1;

struct Network {
    now: Instant,
    random: fastrand::Rng,
    addresses: [SocketAddr; 2],
    /// By time of arrival, then of sending; with the receiving end.
    in_flight: BTreeMap<(Instant, u64), (usize, Datagram)>,
    sent: u64,
    delay: Duration,
    jitter_micros: u64,
    loss: f64,
    largest: usize,
    /// Whether what each end sends is dropped.
    is_cut: [bool; 2],
}

impl Network {
    fn send(&mut self, from: usize, transmit: &Transmit, buffer: &[u8]) {
        for bytes in buffer.chunks(transmit.segment_size.unwrap_or(transmit.size)) {
            self.sent += 1;
            let is_routed = transmit.destination == self.addresses[1 - from];
            let is_lost = self.is_cut[from] || self.random.f64() < self.loss;
            if is_routed && !is_lost && bytes.len() <= self.largest {
                let jitter = Duration::from_micros(self.random.u64(..=self.jitter_micros));
                let datagram = Datagram {
                    from: self.addresses[from],
                    to: None,
                    ecn: transmit.ecn,
                    bytes: bytes.into(),
                };
                let arrival = (self.now + self.delay + jitter, self.sent);
                self.in_flight.insert(arrival, (1 - from, datagram));
            }
        }
    }

    /// Lets a machine send all that it can.
    fn serve(&mut self, end: usize, machine: &mut Machine) {
        machine.expire(self.now);
        machine.advance(self.now);
        let mut buffer = Vec::new();
        while let Some(transmit) = machine.transmit(self.now, 64, &mut buffer) {
            self.send(end, &transmit, &buffer);
        }
    }

    /// Moves the clock to the next arrival, or to `deadline` if that is sooner.
    fn next(&mut self, deadline: Instant) -> Option<(usize, Datagram)> {
        let first = self.in_flight.first_entry();
        let first = first.filter(|first| first.key().0 <= deadline);
        self.now = (self.now).max(first.as_ref().map_or(deadline, |first| first.key().0));
        first.map(|first| first.remove())
    }
}

struct Pair {
    network: Network,
    ends: [Machine; 2],
}

impl Pair {
    fn new(seed: u64) -> Self {
        let mut network = Network {
            now: Instant::now(),
            random: fastrand::Rng::with_seed(seed),
            addresses: ["192.0.2.1:1", "192.0.2.2:2"].map(|text| text.parse().unwrap()),
            in_flight: BTreeMap::new(),
            sent: 0,
            delay: Duration::from_millis(1),
            jitter_micros: 0,
            loss: 0.0,
            largest: usize::MAX,
            is_cut: [false; 2],
        };
        let identity = Identity::generate();
        let mut door = Door::new(&identity, true, |_| MAX_DATAGRAM_BYTES).unwrap();
        let route = (network.addresses[WORKER], MAX_DATAGRAM_BYTES);
        let (endpoint, server) = (config::endpoint(None, true), identity.fingerprint());
        let mut client = dial(network.now, endpoint, route, server, OUTAGE).unwrap();
        client.write(frame::to_bytes(&Done).into());
        let admitted = loop {
            network.serve(CLIENT, &mut client);
            let (end, datagram) = network.next(network.now + SECOND).unwrap();
            let now = network.now;
            let mut send = |transmit: &_, buffer: &_| network.send(WORKER, transmit, buffer);
            match end {
                CLIENT => client.receive(now, datagram),
                _ => door.receive(now, datagram, &mut send),
            }
            if let Some(admitted) = door.advance(now, &mut |first| first.is::<Done>(), &mut send) {
                break admitted;
            }
        };
        let (worker, received) = door.admit(network.now, admitted);
        assert_eq!(received, frame::to_bytes(&Done));
        let ends = [client, worker];
        let mut pair = Self { network, ends };
        pair.run(SECOND / 4);
        pair
    }

    /// Runs until `is_done`, and says whether that took no more than `limit`.
    fn within(
        &mut self,
        limit: Duration,
        mut is_done: impl FnMut(&mut [Machine; 2]) -> bool,
    ) -> bool {
        let end = self.network.now + limit;
        loop {
            for (side, machine) in self.ends.iter_mut().enumerate() {
                self.network.serve(side, machine);
            }
            if is_done(&mut self.ends) {
                return true;
            }
            if self.network.now >= end {
                return false;
            }
            let live = self.ends.iter_mut().filter(|end| end.failure().is_none());
            let deadline = live.map(Machine::deadline).fold(end, Instant::min);
            if let Some((side, datagram)) = self.network.next(deadline) {
                self.ends[side].receive(self.network.now, datagram);
            }
        }
    }

    fn run(&mut self, time: Duration) {
        self.within(time, |_| false);
    }

    /// Whether the end opposite `from` reads exactly `data` within `limit`.
    fn delivers(&mut self, from: usize, data: &[u8], limit: Duration) -> bool {
        let mut read = Vec::new();
        self.within(limit, |ends| {
            ends[1 - from].read(usize::MAX, &mut read).unwrap();
            read.len() >= data.len()
        });
        read == data
    }

    fn datagram_bytes(&self) -> [u16; 2] {
        self.ends.each_ref().map(|end| end.connection.current_mtu())
    }

    /// Starts to send bulk data for command 7.
    fn begin_bulk(&mut self, from: usize, data: &'static [u8]) {
        let Machine {
            connection, bulk, ..
        } = &mut self.ends[from];
        let stream = Bulk::open(connection).unwrap();
        Bulk::name(connection, stream, Number(7), 3).unwrap();
        let piece = Bytes::new();
        bulk.begin(stream, Work::Send { piece, rest: data });
    }
}

fn noise(seed: u64, bytes: usize) -> &'static [u8] {
    let mut data = vec![0; bytes];
    fastrand::Rng::with_seed(seed).fill(&mut data);
    data.leak()
}

#[test]
fn every_byte_arrives_once_through_loss_reordering_cuts_and_moves() {
    for seed in 0..12 {
        let mut pair = Pair::new(seed);
        let network = &mut pair.network;
        (network.loss, network.jitter_micros, network.largest) = (0.02, 500, 9000);
        let data = noise(seed, 1 << 19);
        let (mut frames, mut copies) = ([vec![], vec![]], [vec![], vec![]]);
        let mut streams = [None; 2];
        let mut read = |ends: &mut [Machine; 2]| {
            for (side, end) in ends.iter_mut().enumerate() {
                end.read(usize::MAX, &mut frames[side]).unwrap();
                streams[side] = streams[side].or_else(|| end.bulk.accept(|_| true));
                if let Some(arrival) = streams[side] {
                    assert_eq!((arrival.number, arrival.notices), (Number(7), 3));
                    let take = |bytes: Bytes| copies[side].extend_from_slice(&bytes);
                    bulk::read(&mut end.connection, arrival.stream, usize::MAX, take).unwrap();
                }
            }
            (frames.iter().chain(&copies)).all(|read| read.len() >= data.len())
        };
        pair.begin_bulk(CLIENT, data);
        pair.begin_bulk(WORKER, data);
        for (round, piece) in (10..).zip(data.chunks(data.len() / 20)) {
            for end in &mut pair.ends {
                end.write(piece.into());
            }
            let random = &mut pair.network.random;
            let [up, down] = [20, 50_000].map(|most| Duration::from_millis(random.u64(..most)));
            let is_cut = [[true, true], [true, false], [false, true]][random.usize(..3)];
            pair.within(up, &mut read);
            pair.network.is_cut = is_cut;
            if round % 7 == 0 {
                pair.network.addresses[CLIENT].set_ip([192, 0, 2, round].into());
            }
            pair.within(down, &mut read);
            pair.network.is_cut = [false; 2];
            pair.within(SECOND / 2, &mut read);
        }
        let is_done = pair.within(10 * SECOND, &mut read);
        let ends = (pair.ends.each_ref()).map(|end| (end.failure(), end.connection.stats().path));
        assert!(is_done, "seed {seed}: {ends:?}");
        assert!(
            frames.iter().chain(&copies).all(|read| read == data),
            "seed {seed}"
        );
    }
}

#[test]
fn a_full_window_moves_within_a_second_of_the_longest_cut() {
    for from in [CLIENT, WORKER] {
        let (mut pair, data) = (Pair::new(0), noise(0, 2 << 20));
        let before = pair.datagram_bytes();
        assert!(before.iter().all(|&bytes| bytes > 63_000), "{before:?}");
        pair.network.is_cut = [true; 2];
        pair.ends[from].write(data.into());
        pair.run(OUTAGE);
        assert!(pair.ends.iter().all(Machine::is_cut));
        pair.network.is_cut = [false; 2];
        assert!(pair.delivers(from, data, SECOND));
        pair.run(3 * SECOND);
        assert_eq!(pair.datagram_bytes(), before);
        assert!(!pair.ends.iter().any(Machine::is_cut));
    }
}

#[test]
fn a_new_address_may_come_with_smaller_datagrams() {
    let (mut pair, data) = (Pair::new(0), noise(0, 1 << 20));
    pair.network.addresses[CLIENT] = "198.51.100.1:9".parse().unwrap();
    pair.network.largest = 1300;
    for from in [CLIENT, WORKER] {
        pair.ends[from].write(data.into());
        assert!(pair.delivers(from, data, 5 * SECOND));
    }
}

#[test]
fn a_longer_cut_fails_both_ends_and_says_so() {
    let mut pair = Pair::new(0);
    pair.network.is_cut = [true; 2];
    pair.run(OUTAGE + 6 * SECOND);
    for end in &pair.ends {
        assert!(end.failure().unwrap().to_string().contains("--outage"));
    }
}

#[test]
fn refusals_end_a_wire_only_while_its_peer_is_silent() {
    let mut pair = Pair::new(0);
    let [own, peer] = pair.network.addresses;
    for (is_cut, refused, is_fatal) in
        [(false, peer, false), (true, own, false), (true, peer, true)]
    {
        pair.network.is_cut = [is_cut; 2];
        for _ in 0..4 {
            pair.ends[CLIENT].refused(pair.network.now, refused);
            pair.run(SECOND);
        }
        assert_eq!(pair.ends[CLIENT].failure().is_some(), is_fatal);
    }
}

#[test]
fn a_call_is_one_datagram_each_way_and_an_idle_wire_sends_four_a_second() {
    let mut pair = Pair::new(0);
    pair.network.delay = Duration::from_micros(5);
    let before = pair.network.sent;
    for turn in 0..200 {
        pair.ends[turn % 2].write(Bytes::from_static(b"?"));
        pair.network.serve(turn % 2, &mut pair.ends[turn % 2]);
        let (side, datagram) = pair.network.next(pair.network.now + SECOND).unwrap();
        pair.ends[side].receive(pair.network.now, datagram);
        assert_eq!(pair.ends[side].read(9, &mut Vec::new()), Ok(true));
    }
    assert_eq!(pair.network.sent - before, 200);
    pair.run(100 * SECOND);
    assert!(pair.network.sent - before <= 200 + 404);
}

#[test]
fn unread_data_holds_its_sender_back_and_nothing_else() {
    let mut pair = Pair::new(0);
    let data = vec![0; STREAM_WINDOW as usize + (5 << 20)].leak();
    pair.begin_bulk(CLIENT, data);
    pair.run(SECOND);
    let sent = pair.ends[CLIENT].connection.stats().udp_tx.bytes;
    assert_eq!(sent >> 20, u64::from(STREAM_WINDOW >> 20));
    pair.ends[CLIENT].write(Bytes::from_static(data));
    pair.run(SECOND);
    assert!(pair.ends[CLIENT].is_backed_up());
    assert!(pair.delivers(CLIENT, data, SECOND));
    assert!(!pair.ends[CLIENT].is_backed_up());
}

#[test]
fn a_turn_comes_when_the_last_one_has_left() {
    let (mut pair, data) = (Pair::new(0), noise(0, 2 << 20));
    assert!(pair.ends[CLIENT].take_turn(data.len()));
    pair.ends[CLIENT].write(data.into());
    assert!(!pair.within(Duration::ZERO, |ends| ends[CLIENT].take_turn(1)));
    pair.ends[CLIENT].has_news = false;
    assert!(pair.within(SECOND, |ends| ends[CLIENT].has_news));
    assert!(pair.ends[CLIENT].take_turn(1));
}
