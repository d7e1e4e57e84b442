//! What driver calls cost through Telewarp on loopback, beside plain TCP in the same run.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::Instant;

use telewarp_tests::program::{cc, named};
use telewarp_tests::{Finished, telewarp};

/// The size of callbench's copies.
const BULK_BYTES: usize = 64 << 20;

fn main() {
    let round_trip = tcp_exchange(64, 5000);
    let bandwidth = BULK_BYTES as f64 / tcp_exchange(BULK_BYTES, 7) / 1e9;
    println!("Driver calls through a private pool on the emulator, over loopback");
    println!(
        "{:<24}{:>10.1} us",
        "baseline: TCP round trip",
        round_trip * 1e6
    );
    println!(
        "{:<24}{bandwidth:>10.2} GB/s, unencrypted",
        "baseline: TCP copy"
    );

    let mut command = telewarp();
    command
        .args(["run", "--"])
        .arg(cc(&named("callbench.c"), &[]));
    for line in Finished::from(command.arg("-k")).success().lines() {
        let [name, value, unit] = line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("callbench printed {line:?}");
        };
        let value: f64 = value.parse().expect("a number");
        let relative = match unit {
            "GB/s" => format!("{:8.2} of TCP", value / bandwidth),
            "ms" => format!("{:8.2} round trips", value * 1e-3 / round_trip),
            "us" => format!("{:8.2} round trips", value * 1e-6 / round_trip),
            _ => String::new(),
        };
        println!("{name:<24}{value:>10.2} {unit:<5}{relative}");
    }
}

/// The median seconds that it takes to send `bytes` to another core and get one byte back.
fn tcp_exchange(bytes: usize, samples: usize) -> f64 {
    let listener = TcpListener::bind("127.0.0.1:0").expect("loopback is up");
    let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let (mut server, _) = listener.accept().unwrap();
    client.set_nodelay(true).unwrap();
    server.set_nodelay(true).unwrap();
    thread::spawn(move || {
        pin_to_core(0);
        let mut buffer = vec![0; bytes];
        while server.read_exact(&mut buffer).is_ok() && server.write_all(&[0]).is_ok() {}
    });
    let message = vec![1; bytes];
    let exchange = |_| {
        let start = Instant::now();
        client.write_all(&message).unwrap();
        client.read_exact(&mut [0]).unwrap();
        start.elapsed().as_secs_f64()
    };
    let measure = || {
        pin_to_core(1);
        (0..samples).map(exchange).collect()
    };
    let mut times: Vec<_> = thread::scope(|scope| scope.spawn(measure).join().unwrap());
    times.sort_by(f64::total_cmp);
    times[samples / 2]
}

/// Keeps this thread on one core. If the process may not use that core, it stays free to move.
fn pin_to_core(core: usize) {
    // SAFETY: zeros are an empty set, and its size is passed with it.
    unsafe {
        let mut cores: libc::cpu_set_t = std::mem::zeroed();
        libc::CPU_SET(core, &mut cores);
        libc::sched_setaffinity(0, size_of_val(&cores), &cores);
    }
}
