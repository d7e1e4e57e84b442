//! What traces cost a program's launches, beside the same program without them.
//!
//! docs/tracing.md has the method.

#[allow(dead_code, reason = "the tests read what is in a span")]
#[path = "../../operate/traces/collector.rs"]
mod collector;

use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;

use clap::Parser;
use telewarp_tests::program::{cc, named};
use telewarp_tests::{Finished, telewarp};

use self::collector::Collector;

#[derive(Parser)]
struct Options {
    /// The `telewarp` of a build without traces [default: this build's, with traces off]
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,

    /// How often the cases take turns, so that a change in the machine's load reaches them all
    #[arg(long, default_value_t = 15, value_parser = clap::value_parser!(u32).range(1..))]
    turns: u32,

    /// The launches of a burst. A twentieth as many are synchronised one by one
    #[arg(long, default_value_t = 40_000, value_parser = clap::value_parser!(u32).range(20..))]
    launches: u32,

    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() {
    let options = Options::parse();
    let (program, collector) = (cc(&named("traced.c"), &[]), Collector::start());
    let silent = TcpListener::bind("127.0.0.1:0").expect("loopback has a free port");
    let silent = format!("http://{}", silent.local_addr().expect("it is bound"));
    let baseline = options.baseline.as_ref();
    let cases = [
        ("baseline", baseline, None),
        ("baseline again (noise)", baseline, None),
        ("traces off", None, None),
        ("traces on", None, Some(&collector.endpoint)),
        ("on, collector silent", None, Some(&silent)),
    ];
    let time = |(_, build, endpoint): (&str, Option<&PathBuf>, Option<&String>)| -> Vec<f64> {
        let mut command = build.map_or_else(telewarp, like_telewarp);
        command.envs(endpoint.map(|url| ("OTEL_EXPORTER_OTLP_ENDPOINT", url)));
        command.args(["run", "--"]).arg(&program);
        command.args([options.launches, options.launches / 20].map(|count| count.to_string()));
        let finished = Finished::from(&mut command);
        let times = finished.success().split_whitespace();
        times.map(|time| time.parse().expect("a time")).collect()
    };
    let turns: Vec<_> = (0..options.turns).map(|_| cases.map(time)).collect();
    let spans = collector.spans().len();
    assert!(spans > 0, "nothing was traced");

    for (pattern, title) in ["A launch in a burst", "A launch and its synchronise"]
        .iter()
        .enumerate()
    {
        println!("{title}: median time, and cost over the same turn's baseline with its quartiles");
        for (case, (name, ..)) in cases.iter().enumerate() {
            let [_, time, _] = quartiles(turns.iter().map(|turn| turn[case][pattern]));
            let ratios = turns
                .iter()
                .map(|turn| turn[case][pattern] / turn[0][pattern]);
            let [low, cost, high] = quartiles(ratios.map(|ratio| (ratio - 1.0) * 100.0));
            println!("  {name:<24}{time:>9.3} us{cost:>+8.1}%  ({low:+.1} to {high:+.1})");
        }
    }
    println!("{} spans a traced run", spans / turns.len());
}

/// Another build's `telewarp`, in the environment that this one's gets.
fn like_telewarp(path: &PathBuf) -> Command {
    let mut command = Command::new(path);
    for (name, value) in telewarp().get_envs() {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    command
}

fn quartiles(values: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    [1, 2, 3].map(|quarter| values[values.len() * quarter / 4])
}
