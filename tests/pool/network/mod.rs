//! A client's machine and a pool's, as network namespaces, with a faulty link between them.
//!
//! Each has a veth device that ends in a third namespace, where [`Relay`] passes frames between
//! the two. A namespace belongs to a thread, and to the processes that it starts.

mod relay;

use std::fs::File;
use std::os::fd::AsRawFd;
use std::process::Command;
use std::{env, io, thread};

use telewarp_tests::Finished;

pub use self::relay::{Faults, Relay, Way};

/// The address of the pool's machine.
pub const POOL_HOST: &str = "192.0.2.1";

/// Set in a test that has been started again with a user namespace.
const RESTARTED: &str = "IN_USER_NAMESPACE";

pub struct Network {
    pub relay: Relay,
    pool: Namespace,
    client: Namespace,
    /// The last part of the client's address.
    client_host: u8,
}

impl Network {
    /// Runs the calling test's body with a network. Without the right to make one, the test is
    /// started again in a user namespace, which only a process with one thread can enter.
    pub fn test(faults: Faults, body: impl FnOnce(Self)) {
        match Namespace::new() {
            Ok(pool) => body(Self::new(pool, faults)),
            Err(error) => {
                assert!(env::var_os(RESTARTED).is_none(), "no namespace: {error}");
                let mut again = Command::new("unshare");
                again.args(["--map-current-user", "--keep-caps"]);
                again.arg(env::current_exe().unwrap()).env(RESTARTED, "1");
                again.args(["--include-ignored", "--exact"]);
                let finished = Finished::from(again.arg(thread::current().name().unwrap()));
                assert!(finished.success().contains(" 1 passed"), "{finished:?}");
            }
        }
    }

    fn new(pool: Namespace, faults: Faults) -> Self {
        let [client, middle] = [(); 2].map(|()| Namespace::new().unwrap());
        for (machine, device) in [(&client, "client"), (&pool, "pool")] {
            let there = format!("/proc/{}/fd/{}", std::process::id(), middle.0.as_raw_fd());
            machine.ip(&format!(
                "link add name eth0 type veth peer name {device} netns {there}"
            ));
            // The relay must see each datagram, not batches of them.
            machine.ip("link set dev eth0 gso_max_segs 1 up");
            machine.ip("link set dev lo up");
            middle.ip(&format!("link set dev {device} up"));
        }
        pool.ip(&format!("address add {POOL_HOST}/24 dev eth0"));
        let mut network = Self {
            relay: middle.enter(|| Relay::start([c"client", c"pool"], faults)),
            pool,
            client,
            client_host: 1,
        };
        network.change_client_address();
        network
    }

    /// Takes the client's address away, and gives it one that it has not had.
    pub fn change_client_address(&mut self) {
        self.client_host += 1;
        self.client.ip("-4 address flush dev eth0");
        (self.client).ip(&format!(
            "address add 192.0.2.{}/24 dev eth0",
            self.client_host
        ));
    }

    pub fn at_pool<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.pool.enter(work)
    }

    pub fn at_client<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.client.enter(work)
    }
}

struct Namespace(File);

impl Namespace {
    fn new() -> io::Result<Self> {
        let make = || {
            // SAFETY: it takes no pointer, and affects only this thread, which ends here.
            if unsafe { libc::unshare(libc::CLONE_NEWNET) } != 0 {
                return Err(io::Error::last_os_error());
            }
            File::open("/proc/thread-self/ns/net").map(Self)
        };
        thread::spawn(make).join().unwrap()
    }

    /// Does `work` on a thread that is in this namespace.
    fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let inside = || {
            // SAFETY: it takes no pointer, and affects only this thread.
            let status = unsafe { libc::setns(self.0.as_raw_fd(), libc::CLONE_NEWNET) };
            assert_eq!(status, 0, "{}", io::Error::last_os_error());
            work()
        };
        thread::scope(|scope| scope.spawn(inside).join().unwrap())
    }

    fn ip(&self, arguments: &str) {
        let mut ip = Command::new(telewarp_tests::paths::tool("iproute/bin/ip"));
        self.enter(|| Finished::from(ip.args(arguments.split(' '))))
            .success();
    }
}
