//! Passes Ethernet frames between two devices, and loses, reorders or withholds them.

use std::collections::VecDeque;
use std::ffi::CStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::FromRawFd;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use telewarp_tests::eventually;

/// Only a copy fills frames beyond this, apart from a few probes.
const BULK_BYTES: usize = 1000;

/// How long a reordered frame is held back.
const DETOUR: Duration = Duration::from_millis(2);

/// The options of `linux/if_packet.h` that pass unfinished checksums on, and hide our own frames.
const PACKET_OPTIONS: [libc::c_int; 2] = [15, 23];

/// The chances of each frame, each way.
#[derive(Clone, Copy, Default)]
pub struct Faults {
    pub seed: u64,
    pub loss: f64,
    pub reordering: f64,
}

#[derive(Clone, Copy, Debug)]
pub enum Way {
    ToPool,
    ToClient,
}

/// How many frames have met each fate.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub passed: u64,
    pub lost: u64,
    pub reordered: u64,
    pub cut_off: u64,
}

#[derive(Default)]
struct State {
    is_cut: bool,
    /// For each way, how many more bulk frames pass before the link is cut.
    fuses: [Option<u32>; 2],
    tally: Tally,
}

/// The link. It stops when this is dropped.
pub struct Relay(Arc<Mutex<State>>);

impl Relay {
    /// Joins the client's device to the pool's.
    pub fn start(devices: [&CStr; 2], faults: Faults) -> Self {
        let (sockets, state) = (Arc::new(devices.map(packet_socket)), Arc::default());
        for way in [Way::ToPool, Way::ToClient] {
            let (sockets, state) = (sockets.clone(), Arc::downgrade(&state));
            thread::spawn(move || forward(&sockets, way as usize, faults, &state));
        }
        Self(state)
    }

    pub fn cut(&self) {
        self.0.lock().is_cut = true;
    }

    /// Waits until `frames` full frames have gone one way, and cuts the link right behind them.
    pub fn cut_in_copy(&self, way: Way, frames: u32) {
        self.0.lock().fuses[way as usize] = Some(frames);
        eventually("a copy was under way", || self.0.lock().is_cut);
    }

    pub fn mend(&self) {
        self.0.lock().is_cut = false;
    }

    pub fn tally(&self) -> Tally {
        self.0.lock().tally
    }
}

fn forward(sockets: &[File; 2], way: usize, faults: Faults, state: &Weak<Mutex<State>>) {
    let (mut from, mut to) = (&sockets[way], &sockets[1 - way]);
    let mut random = fastrand::Rng::with_seed(2 * faults.seed + way as u64);
    let mut held = VecDeque::<(Instant, Vec<u8>)>::new();
    let mut buffer = vec![0; 1 << 17];
    while let Some(state) = state.upgrade() {
        while let Some((since, frame)) = held.front()
            && since.elapsed() >= DETOUR
        {
            drop(to.write(frame));
            held.pop_front();
        }
        let Ok(length) = from.read(&mut buffer) else {
            continue;
        };
        let (frame, state) = (&buffer[..length], &mut *state.lock());
        if let Some(left) = state.fuses[way].filter(|_| length > BULK_BYTES) {
            state.fuses[way] = left.checked_sub(1);
            state.is_cut |= left == 0;
        }
        if state.is_cut {
            state.tally.cut_off += 1;
        } else if random.f64() < faults.loss {
            state.tally.lost += 1;
        } else if random.f64() < faults.reordering {
            state.tally.reordered += 1;
            held.push_back((Instant::now(), frame.into()));
        } else {
            state.tally.passed += 1;
            drop(to.write(frame));
        }
    }
}

/// A socket that reads and writes a device's frames. A read waits for [`DETOUR`] at most.
fn packet_socket(device: &CStr) -> File {
    let checked = |result: libc::c_int| {
        assert!(result >= 0, "{}", io::Error::last_os_error());
        result
    };
    let patience = libc::timeval {
        tv_sec: 0,
        tv_usec: DETOUR.subsec_micros().into(),
    };
    // SAFETY: each pointer is to a live value of the size that goes with it, all zeros is a valid
    // address, and the new descriptor has no other owner.
    unsafe {
        let kind = libc::SOCK_RAW | libc::SOCK_CLOEXEC;
        let fd = checked(libc::socket(libc::AF_PACKET, kind, 0));
        let set = |level, name, value: *const libc::c_void, size: usize| {
            checked(libc::setsockopt(fd, level, name, value, size as u32));
        };
        let set_number = |level, name, value: i32| set(level, name, (&raw const value).cast(), 4);
        for name in PACKET_OPTIONS {
            set_number(libc::SOL_PACKET, name, 1);
        }
        set_number(libc::SOL_SOCKET, libc::SO_RCVBUF, 4 << 20);
        let (value, size) = ((&raw const patience).cast(), size_of_val(&patience));
        set(libc::SOL_SOCKET, libc::SO_RCVTIMEO, value, size);
        let address = libc::sockaddr_ll {
            sll_family: libc::AF_PACKET as u16,
            sll_protocol: (libc::ETH_P_ALL as u16).to_be(),
            sll_ifindex: libc::if_nametoindex(device.as_ptr()) as i32,
            ..std::mem::zeroed()
        };
        let size = size_of_val(&address) as u32;
        checked(libc::bind(fd, (&raw const address).cast(), size));
        File::from_raw_fd(fd)
    }
}
