//! What the link to a GPU costs, beside floors that are measured in the same run.
//!
//! docs/performance.md has the method. Each part can be run alone, by its name.

mod floors;
mod footprint;
mod machine;
mod plot;
mod table;

use clap::{Parser, ValueEnum};

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    /// Calls and copies over loopback
    Loopback,
    /// Copies at an MTU of 1500
    Mtu,
    /// Calls and copies through a delaying relay, at an MTU of 1500
    Distance,
    /// Small calls while another stream copies
    Beside,
    /// What a 4 GiB copy and ten million queued launches add to each side's memory
    Memory,
    /// The memory and idle processor time of 100 sessions
    Sessions,
}

#[derive(Parser)]
struct Options {
    /// [default: all]
    parts: Vec<Part>,

    /// The round trips of `distance`, in milliseconds
    #[arg(long, value_delimiter = ',', default_value = "1,10,40")]
    round_trips: Vec<u64>,

    /// This process already has a network of its own.
    #[arg(long, hide = true)]
    isolated: bool,

    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() {
    let options = Options::parse();
    let parts = match &options.parts[..] {
        [] => Part::value_variants(),
        parts => parts,
    };
    for part in parts {
        match part {
            Part::Mtu | Part::Distance if !options.isolated => {
                let name = part.to_possible_value().expect("no part is hidden");
                let round_trips: Vec<_> = options.round_trips.iter().map(u64::to_string).collect();
                let round_trips = format!("--round-trips={}", round_trips.join(","));
                machine::again_at_ethernet_mtu(&[name.get_name(), &round_trips, "--isolated"]);
            }
            Part::Loopback => table::loopback(),
            Part::Mtu => table::ethernet(),
            Part::Distance => table::distance(&options.round_trips),
            Part::Beside => footprint::beside(),
            Part::Memory => footprint::memory(),
            Part::Sessions => footprint::sessions(),
        }
    }
}
