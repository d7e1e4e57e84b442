//! What host memory adds to a launch and a synchronise, beside the same with none.

use telewarp_tests::program::{cc, named};
use telewarp_tests::{Finished, telewarp};

/// The cases take turns this often, so that a change in the machine's load reaches them all.
const TURNS: usize = 5;

/// A title, and the arguments of `pinned.c`.
const CASES: [(&str, [&str; 3]); 4] = [
    ("baseline: no host memory", ["3000", "idle", "0"]),
    ("2 GiB pinned and idle", ["3000", "idle", "2048"]),
    ("1 MiB managed", ["500", "managed", "1"]),
    ("64 MiB managed", ["20", "managed", "64"]),
];

fn main() {
    let program = cc(&named("pinned.c"), &[]);
    let time = |(_, arguments): (&str, [&str; 3])| -> f64 {
        let mut command = telewarp();
        let finished = Finished::from(command.args(["run", "--"]).arg(&program).args(arguments));
        finished.success().trim().parse().expect("a time")
    };
    let turns = [(); TURNS].map(|()| CASES.map(time));
    let median = |case: usize| {
        let mut times = turns.map(|turn| turn[case]);
        times.sort_by(f64::total_cmp);
        times[TURNS / 2]
    };
    println!("Launch and synchronise, through a private pool on the emulator");
    for (case, (title, _)) in CASES.iter().enumerate() {
        let (time, baseline) = (median(case), median(0));
        println!("{title:<28}{time:>10.1} us{:>8.2} times", time / baseline);
    }
}
