//! Wires on loopback, used by several threads at once.

use std::net::UdpSocket;
use std::sync::mpsc;
use std::thread::{scope, spawn};
use std::time::Duration;

use telewarp_protocol::FailureKind;
use telewarp_protocol::credentials::Identity;
use telewarp_protocol::frame::{self, Done};
use telewarp_protocol::handle::Number;
use telewarp_protocol::wire::{Frames, Listener, Wire};

const PATIENCE: Duration = Duration::from_secs(60);
const PASSWORD: Number = Number(42);

fn say(wire: &Wire, number: Number) {
    wire.send(|out| frame::encode(number, &Done, out));
}

/// A client and its worker, who has first turned a stranger away. A test that hangs loses both.
fn pair() -> [(Wire, Frames); 2] {
    let (socket, identity) = (
        UdpSocket::bind("127.0.0.1:0").unwrap(),
        Identity::generate(),
    );
    let address = socket.local_addr().unwrap();
    let listener = Listener::new(socket, &identity).unwrap();
    let worker = spawn(|| listener.admit(PATIENCE, |first| first.number == PASSWORD));
    let connect = |password| {
        let (wire, frames) = Wire::connect(address, identity.fingerprint(), PATIENCE).unwrap();
        say(&wire, password);
        (wire, frames)
    };
    assert!(connect(Number(1)).1.next().is_err());
    let client = connect(PASSWORD);
    let mut worker = worker.join().unwrap().unwrap();
    assert_eq!(worker.1.next().unwrap().number, PASSWORD);
    let wire = client.0.clone();
    spawn(move || {
        std::thread::sleep(PATIENCE);
        wire.close();
    });
    [client, worker]
}

#[test]
fn calls_and_more_copies_than_streams_go_on_side_by_side() {
    let [(client, mut answers), (worker, mut commands)] = pair();
    let (client, worker) = (&client, &worker);
    let mut data = vec![0; 1 << 20];
    fastrand::Rng::with_seed(0).fill(&mut data);
    scope(|threads| {
        threads.spawn(move || {
            while let Ok(frame) = commands.next() {
                say(worker, frame.number);
                worker.flush();
            }
        });
        let copies = (1..=30).map(|number| {
            let (data, (from, to)) = (
                &data[number..],
                [(client, worker), (worker, client)][number % 2],
            );
            let number = Number(number as u64);
            threads.spawn(move || from.open_bulk(number, 0)?.write(data));
            threads.spawn(move || {
                let (mut reader, mut read) = (to.accept_bulk(number)?, vec![0; data.len()]);
                (read.chunks_mut(300_000)).try_for_each(|piece| reader.read_exact(piece))?;
                reader.finish().map(|()| read == data)
            })
        });
        let copies: Vec<_> = copies.collect();
        for number in (1..500).map(Number) {
            say(client, number);
            assert_eq!(answers.next().unwrap().number, number);
        }
        for copy in copies {
            assert_eq!(copy.join().unwrap(), Ok(true));
        }
        client.close();
    });
    assert_eq!(worker.until_closed().kind, FailureKind::UNREACHABLE);
}

#[test]
fn frames_travel_while_nobody_waits() {
    let [(client, _), (worker, commands)] = pair();
    let (commands, (sender, numbers)) = (parking_lot::Mutex::new(commands), mpsc::channel());
    worker.on_news(move || {
        while let Ok(Some(frame)) = commands.lock().try_next() {
            sender.send(frame.number).unwrap();
        }
    });
    // If only keep-alives carried them, these would outlast the wire.
    for number in (1..200).map(Number) {
        say(&client, number);
        assert_eq!(numbers.recv_timeout(PATIENCE), Ok(number));
        std::thread::sleep(Duration::from_micros(20 * number.0));
    }
    client.close();
}

#[test]
fn bulk_data_of_the_wrong_length_is_an_error() {
    let [(client, _), (worker, mut commands)] = pair();
    assert!(!commands.arrives_within(Duration::from_millis(1)));
    for expected in [9, 11] {
        let number = Number(expected);
        client
            .open_bulk(number, 0)
            .unwrap()
            .write(&[0; 10])
            .unwrap();
        let mut reader = worker.accept_bulk(number).unwrap();
        let outcome = reader.read_exact(&mut vec![0; expected as usize]);
        let failure = outcome.and_then(|()| reader.finish()).unwrap_err();
        assert_eq!(failure.kind, FailureKind::PROTOCOL);
    }
    client.close();
}
