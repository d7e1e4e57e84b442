//! All-reduce through Telewarp, beside the same `librccl.so` called directly: time and memory.
//!
//! Both sides are `all_reduce.c`, with a process for each rank and the same ranks on each node.

use std::path::PathBuf;
use std::process::Command;

use telewarp_tests::paths::{installed, source, tool};
use telewarp_tests::pool::Up;
use telewarp_tests::program::cc;
use telewarp_tests::{Running, descendants};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;

/// Nodes, and the ranks on each.
const LAYOUTS: [(u32, u32); 3] = [(1, 2), (2, 1), (2, 2)];
/// Ascending, because the peak of memory is that of the run so far.
const SIZES: [u64; 6] = [4 * KIB, 64 * KIB, MIB, 4 * MIB, 16 * MIB, 64 * MIB];
/// The sides take turns this often, so that a change in the machine's load reaches both.
const TURNS: usize = 21;

/// The most that Telewarp's time over the direct one should be, from `TARGET_FROM` bytes up.
const TARGET: f64 = 1.1;
const TARGET_FROM: u64 = 4 * MIB;

/// A running `all_reduce.c`, and the pool that serves it, if any.
struct Side {
    program: Running,
    pool: Option<Up>,
}

impl Side {
    fn direct(nodes: u32, gpus: u32) -> Self {
        let emulator = installed("lib/telewarp/emulator");
        let folder = format!("-L{}", emulator.display());
        let mut command = Command::new(build(&["-DDIRECT", &folder, "-lamdhip64", "-lrccl"]));
        command.env_clear().env("LD_LIBRARY_PATH", emulator);
        command.env("TELEWARP_EMULATOR_GPUS", gpus.to_string());
        command.env("NCCL_SOCKET_IFNAME", "lo");
        Self::start(command, nodes, gpus, None)
    }

    fn through_telewarp(nodes: u32, gpus: u32) -> Self {
        let folder = format!("-L{}", tool("nccl/lib").display());
        // NVIDIA's library, which is never loaded, may want a newer libstdc++ than the system has.
        let program = build(&[&folder, "-lnccl", "-Wl,--allow-shlib-undefined"]);
        let pool = Up::start(nodes, gpus);
        let ranks = (nodes * gpus).to_string();
        let command = pool.admin.run(&["--gpus", &ranks], program);
        Self::start(command, nodes, gpus, Some(pool))
    }

    fn start(mut command: Command, nodes: u32, gpus: u32, pool: Option<Up>) -> Self {
        let program = Running::start(command.args([nodes, gpus].map(|n| n.to_string())));
        Self { program, pool }
    }

    /// The seconds of one all-reduce, when `repeats` are queued and then waited for.
    fn time(&mut self, bytes: u64, repeats: u64) -> f64 {
        self.program.say(&format!("{bytes} {repeats}"));
        self.program.line().parse().expect("a time")
    }

    /// The sum of every process's peak resident bytes. Shared pages count for each that has them.
    fn peak_memory(&self) -> u64 {
        let pool = self.pool.iter().map(|pool| pool.process.pid());
        let roots = pool.chain([self.program.pid()]);
        let tree = |root| (descendants(root).into_iter().map(|(pid, _)| pid)).chain([root]);
        roots.flat_map(tree).map(peak_resident).sum()
    }
}

fn build(flags: &[&str]) -> PathBuf {
    let headers = format!("-I{}", tool("nccl/include").display());
    let file = source("tests/benches/collective/all_reduce.c");
    cc(&file, &[&[headers.as_str()], flags].concat())
}

fn peak_resident(pid: u32) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).expect("it is running");
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let kib = line.and_then(|line| line.trim().strip_suffix(" kB")?.parse::<u64>().ok());
    kib.expect("Linux reports the peak") * KIB
}

/// Each side's median time, and the median of their ratio in a turn.
fn compare([direct, telewarp]: &mut [Side; 2], bytes: u64, repeats: u64) -> [f64; 3] {
    let turns = [(); TURNS].map(|()| {
        let (direct, telewarp) = (direct.time(bytes, repeats), telewarp.time(bytes, repeats));
        [direct, telewarp, telewarp / direct]
    });
    [0, 1, 2].map(|column| {
        let mut values = turns.map(|turn| turn[column]);
        values.sort_by(f64::total_cmp);
        values[TURNS / 2]
    })
}

fn main() {
    println!("All-reduce of floats on the emulator: RCCL called directly / through Telewarp");
    let mut worst: f64 = 0.0;
    for (nodes, gpus) in LAYOUTS {
        let ranks = u64::from(nodes * gpus);
        let mut sides = [Side::direct, Side::through_telewarp].map(|start| start(nodes, gpus));
        let title = format!("{ranks} ranks, {gpus} on a node");
        let (queued, alone) = ("queued, us", "each waited for, us");
        println!("\n{title:<20}{queued:>19}  ratio{alone:>21}  ratio  MiB beyond the buffers");
        for bytes in SIZES {
            print!("{:>16} KiB", bytes / KIB);
            let repeats = (64 * MIB / bytes).clamp(2, 100);
            let [queued, alone] = [repeats, 1].map(|repeats| compare(&mut sides, bytes, repeats));
            for [direct, telewarp, ratio] in [queued, alone] {
                let times = format!("{:.0} / {:.0}", direct * 1e6, telewarp * 1e6);
                print!("{times:>20}{ratio:>7.2}");
            }
            let beyond = |side: &Side| (side.peak_memory() - 2 * ranks * bytes) / MIB;
            println!("{:>18} / {}", beyond(&sides[0]), beyond(&sides[1]));
            if bytes >= TARGET_FROM {
                worst = worst.max(queued[2]);
            }
        }
        for side in sides {
            side.program.finish().success();
        }
    }
    let from = TARGET_FROM / MIB;
    println!("\nworst ratio from {from} MiB up, queued: {worst:.2} (target {TARGET})");
}
