//! What became of a library's kernels.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

/// The most characters of a cause or a name that a summary shows.
const SHOWN: usize = 160;

/// Counts of kernels, and the causes of whatever fell short.
#[derive(Default)]
pub struct Tally {
    pub taken: usize,
    pub lowered: usize,
    pub verified: usize,
    pub lockstep: usize,
    pub any_shape: usize,
    /// Of the sample: those that compile to instructions that the emulator implements.
    pub runnable: usize,
    pub times: BTreeMap<&'static str, Duration>,
    /// By outcome and cause, where each was met.
    causes: BTreeMap<&'static str, BTreeMap<String, Vec<String>>>,
}

impl Tally {
    /// Files a kernel under a message, less the line number in it.
    pub fn note(&mut self, outcome: &'static str, message: &str, kernel: &str) {
        let located = message.split_once("line ").and_then(|(_, rest)| {
            let (line, cause) = rest.split_once(": ")?;
            Some((
                cause,
                format!("line {} of {kernel}", line.parse::<u32>().ok()?),
            ))
        });
        let (cause, place) = located.unwrap_or((message, kernel.to_owned()));
        let causes = self.causes.entry(outcome).or_default();
        causes.entry(cause.to_owned()).or_default().push(place);
    }

    /// Prints the causes, commonest first, each with one kernel or with `all`.
    pub fn print_causes(&self, all: bool) {
        for (outcome, causes) in &self.causes {
            println!("  {outcome}:");
            let mut causes: Vec<_> = causes.iter().collect();
            causes.sort_by_key(|(_, places)| Reverse(places.len()));
            for (cause, places) in causes {
                let mut places: Vec<_> = places.iter().collect();
                places.sort();
                if all {
                    println!("  {:>6}  {cause}", places.len());
                    places.iter().for_each(|it| println!("            {it}"));
                } else {
                    println!("  {:>6}  {cause:.SHOWN$}", places.len());
                    println!("            {:.SHOWN$}", places[0]);
                }
            }
        }
    }
}
