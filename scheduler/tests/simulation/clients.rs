//! Clients, which ask for sessions, claim them, and finish or die.

use std::ops::Range;

use telewarp_protocol::control::SessionId;
use telewarp_protocol::credentials::Terms;
use telewarp_protocol::pool::{Place, Request};
use telewarp_protocol::{Failure, FailureKind};
use telewarp_scheduler::core::{Answer, Call, Reservation};

use crate::network::{Caller, DETOUR, HOP};
use crate::nodes::{self, GPU_MEMORY};
use crate::world::{self, CALM, SECOND, Time, World};

pub const TENANTS: [&str; 2] = ["red", "blue"];

/// The most GPUs in a request. A pool that has been put right has room and quota for them.
pub const MOST_GPUS: u32 = 2;

pub struct Client {
    /// Whether it has been served, has died, or was refused and does not wait.
    pub is_done: bool,
    tenant: usize,
    request: Request,
    session: SessionId,
    fate: Fate,
    /// The nodes of its grant, and for each claim so far whether it succeeded.
    nodes: Vec<usize>,
    claims: Vec<bool>,
}

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Finishes,
    DiesBeforeClaiming,
    DiesAfterClaiming,
}

#[derive(Debug)]
pub enum Event {
    Ask,
    Claim(usize, Terms),
    DieIfUnanswered,
}

impl World<'_> {
    pub fn add_clients(&mut self) {
        // Clients come in bursts, so that schedulers race for the same GPUs.
        let bursts = [(); 3].map(|()| self.rng.u64(SECOND..CALM - 2 * SECOND));
        for index in 0..self.rng.usize(4..=9) {
            let gpus = if self.chance(30) { MOST_GPUS } else { 1 };
            let mut request = Request {
                gpus,
                spread: self.chance(30),
                wait: self.chance(70),
                priority: self.rng.i32(-1..=0),
                ..Request::default()
            };
            match self.rng.u8(..4) {
                0 => request.memory_bytes = Some(GPU_MEMORY / 8 * self.rng.u64(2..=5)),
                1 => request.compute_percent = Some(25 * self.rng.u8(1..=3)),
                _ => (),
            }
            let fate = match self.rng.u8(..12) {
                0 => Fate::DiesBeforeClaiming,
                1 => Fate::DiesAfterClaiming,
                _ => Fate::Finishes,
            };
            self.clients.push(Client {
                is_done: false,
                tenant: self.rng.usize(..TENANTS.len()),
                request,
                session: SessionId(self.rng.u64(..)),
                fate,
                nodes: Vec::new(),
                claims: Vec::new(),
            });
            let start = bursts[self.rng.usize(..bursts.len())];
            self.at_client(index, start..start + HOP.end, Event::Ask);
            if self.chance(15) {
                let life = [2 * HOP.end, 2 * SECOND][self.rng.usize(..2)];
                self.at_client(index, start + HOP.end..start + life, Event::DieIfUnanswered);
            }
        }
    }

    pub fn on_client(&mut self, index: usize, event: Event) {
        let client = &self.clients[index];
        match event {
            Event::Ask => {
                let place = Place {
                    token: self.operator.token(client.tenant),
                    session: client.session,
                    request: client.request.clone(),
                    trace: None,
                };
                self.call(Caller::Client(index), Call::Place(place));
            }
            Event::Claim(node, terms) => {
                let has_started = self.claim(node, terms);
                let client = &mut self.clients[index];
                client.claims.push(has_started);
                if client.claims.len() == client.nodes.len() {
                    self.use_session(index);
                }
            }
            Event::DieIfUnanswered => {
                if self.hang_up(Caller::Client(index)) {
                    self.clients[index].is_done = true;
                    self.reach("client died unanswered");
                }
            }
        }
    }

    pub fn client_hears(&mut self, index: usize, answer: Result<Answer, Failure>) {
        match answer {
            Ok(Answer::Granted(parts)) => self.claim_all(index, parts),
            Ok(answer) => panic!("a client was answered with {answer:?}"),
            Err(failure) if failure.kind.is_passing() => {
                self.at_client(index, 400..600, Event::Ask)
            }
            Err(failure) => {
                if failure.kind == FailureKind::NO_ROOM {
                    assert!(!self.clients[index].request.wait, "a waiter got: {failure}");
                    self.reach("refused for room");
                }
                self.start_over(index);
            }
        }
    }

    fn claim_all(&mut self, index: usize, parts: Vec<Reservation>) {
        let node_of = |part: &Reservation| {
            let mut nodes = self.nodes.iter();
            let node = nodes.position(|node| part.address.starts_with(&node.name));
            node.expect("a grant names a node of the pool")
        };
        let client = &mut self.clients[index];
        (client.nodes, client.claims) = (parts.iter().map(node_of).collect(), Vec::new());
        for Reservation { terms, .. } in &parts {
            assert_eq!(
                (terms.session, &*terms.tenant),
                (client.session, TENANTS[client.tenant])
            );
        }
        let gpus: usize = parts.iter().map(|part| part.terms.devices.len()).sum();
        assert_eq!(
            gpus, client.request.gpus as usize,
            "a grant is all or nothing"
        );
        if client.fate == Fate::DiesBeforeClaiming {
            client.is_done = true;
            return self.reach("client died before claiming");
        }
        for (node, part) in client.nodes.clone().into_iter().zip(parts) {
            let delay = if self.mishap() { DETOUR } else { HOP };
            self.at_client(index, delay, Event::Claim(node, part.terms));
        }
    }

    fn use_session(&mut self, index: usize) {
        let client = &mut self.clients[index];
        let (session, nodes) = (client.session, client.nodes.clone());
        client.is_done = !client.claims.contains(&false);
        let length = match (client.is_done, client.fate) {
            (false, _) => {
                self.start_over(index);
                0
            }
            // The nodes notice when its connections fall silent.
            (true, Fate::DiesAfterClaiming) => {
                self.reach("client died after claiming");
                5 * SECOND
            }
            // Some outlast the time to claim.
            (true, _) => match self.rng.u8(..100) {
                ..10 => 12 * SECOND,
                _ => self.rng.u64(..3 * SECOND),
            },
        };
        if nodes.len() > 1 {
            self.reach("grant across nodes");
        }
        for node in nodes {
            self.at_node(node, length..length + HOP.end, nodes::Event::Stop(session));
        }
    }

    /// After a refusal or a failed claim, a patient client asks again, for a new session.
    fn start_over(&mut self, index: usize) {
        let client = &mut self.clients[index];
        client.is_done = !client.request.wait;
        if client.request.wait {
            client.session = SessionId(self.rng.u64(..));
            self.at_client(index, SECOND..3 * SECOND, Event::Ask);
        }
    }

    fn at_client(&mut self, index: usize, delay: Range<Time>, event: Event) {
        self.after(delay, world::Event::Client(index, event));
    }
}
