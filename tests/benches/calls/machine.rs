//! Where the two sides run: their cores, their network, and the node.

use std::collections::HashMap;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::LazyLock;

use telewarp_tests::Finished;
use telewarp_tests::load::Site;
use telewarp_tests::pool::Pool;
use tempfile::TempDir;

/// One end of a link. Each has a core of its own.
#[derive(Clone, Copy)]
pub enum Side {
    Node,
    Client,
}

impl Side {
    /// The first or the second of the cores that the benchmark may use.
    fn core(self) -> libc::cpu_set_t {
        // SAFETY: zeros are an empty set, its size is passed with it, and no index is past its end.
        static ALLOWED: LazyLock<Vec<usize>> = LazyLock::new(|| unsafe {
            let mut set = std::mem::zeroed();
            libc::sched_getaffinity(libc::getpid(), size_of_val(&set), &mut set);
            let cores = 0..libc::CPU_SETSIZE as usize;
            cores.filter(|&core| libc::CPU_ISSET(core, &set)).collect()
        });
        let core = ALLOWED.get(self as usize).expect("there are two cores");
        // SAFETY: as above.
        unsafe {
            let mut set = std::mem::zeroed();
            libc::CPU_SET(*core, &mut set);
            set
        }
    }

    /// Keeps the calling thread on this side's core.
    pub fn pin_thread(self) {
        keep_on(&self.core()).expect("the core is allowed");
    }

    /// Keeps a command, and all that it starts, on this side's core.
    pub fn pin(self, command: &mut Command) -> &mut Command {
        let core = self.core();
        // SAFETY: the closure makes one system call, and allocates nothing.
        unsafe { command.pre_exec(move || keep_on(&core)) }
    }
}

fn keep_on(cores: &libc::cpu_set_t) -> std::io::Result<()> {
    // SAFETY: the set's size is passed with it.
    match unsafe { libc::sched_setaffinity(0, size_of_val(cores), cores) } {
        0 => Ok(()),
        _ => Err(std::io::Error::last_os_error()),
    }
}

/// Runs this benchmark again, in a network namespace whose loopback has Ethernet's MTU.
pub fn again_at_ethernet_mtu(arguments: &[&str]) {
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--net", "sh", "-c"]);
    command.arg(r#"PATH=$PATH:/usr/sbin ip link set lo mtu 1500 up && exec "$0" "$@""#);
    command.arg(std::env::current_exe().expect("/proc is mounted"));
    let status = command.args(arguments).status().expect("unshare starts");
    assert!(status.success(), "in a network namespace: {status}");
}

/// Gives `measure` a pinned node that has the default settings and empty caches.
pub fn with_site<T>(node: impl FnOnce(&Pool) -> Command, measure: impl FnOnce(&Site) -> T) -> T {
    let cache = TempDir::new().expect("there is a temporary folder");
    measure(&Site::start(|pool| {
        let mut command = node(pool);
        command.env_remove("TELEWARP_UPLOAD_CACHE");
        Side::Node.pin(command.env("TELEWARP_CACHE", cache.path()));
        command
    }))
}

/// A node that clients reach directly.
pub fn near(pool: &Pool) -> Command {
    pool.node_command("near")
}

/// A program's lines of `name value unit`, in seconds or in bytes a second.
pub struct Figures(HashMap<String, f64>);

impl Figures {
    pub fn of(side: Side, command: &mut Command) -> Self {
        let figure = |line: &str| {
            let [name, value, unit] = line.split(' ').collect::<Vec<_>>()[..] else {
                panic!("{line:?} is not a figure");
            };
            let unit = match unit {
                "GB/s" => 1e9,
                "ms" => 1e-3,
                "us" => 1e-6,
                "ns" => 1e-9,
                _ => panic!("{line:?} has an unknown unit"),
            };
            (name.into(), unit * value.parse::<f64>().expect("a number"))
        };
        let finished = Finished::from(side.pin(command));
        Self(finished.success().lines().map(figure).collect())
    }

    pub fn get(&self, name: &str) -> f64 {
        *self.0.get(name).expect(name)
    }
}

/// Seconds, in the unit that suits them.
pub fn time(seconds: f64) -> String {
    match seconds {
        ..1e-5 => format!("{:.2} µs", seconds * 1e6),
        ..1e-3 => format!("{:.1} µs", seconds * 1e6),
        _ => format!("{:.2} ms", seconds * 1e3),
    }
}

pub fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "MISSED" }
}
