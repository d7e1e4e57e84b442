//! `--stats`: gathers the counters of every process of the session.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};
use telewarp_protocol::stats::{COUNTERS_VARIABLE, CallCost, Counter, Counters};

/// How many functions are named under `waits`.
const MOST_WAITS: usize = 20;

pub struct Stats {
    path: PathBuf,
    output: File,
    counters: Counters,
    /// It has no name, so nothing is left behind however the run ends.
    _counters_file: File,
}

impl Stats {
    /// Has `command` count. The file is made now, so that a wrong path does not cost a whole run.
    pub fn begin(path: PathBuf, command: &mut Command) -> Result<Self> {
        let output = File::create(&path).with_context(|| cannot_write(&path))?;
        let file = tempfile::tempfile().context("cannot make a temporary file")?;
        let name = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
        command.env(COUNTERS_VARIABLE, name);
        Ok(Self {
            path,
            output,
            counters: Counters::create(&file)?,
            _counters_file: file,
        })
    }

    pub fn write(mut self) -> Result<()> {
        let entry = |(counter, name): (_, &str)| (name.into(), self.counters.get(counter).into());
        let mut counts: Map<_, _> = Counter::ALL.into_iter().map(entry).collect();
        let waits = self.counters.calls().into_iter().take(MOST_WAITS);
        counts.insert("waits".into(), waits.map(wait).collect());
        let counts = Value::Object(counts);
        writeln!(self.output, "{counts:#}").with_context(|| cannot_write(&self.path))
    }
}

fn wait(cost: CallCost) -> Value {
    json!({
        "function": cost.name,
        "calls": cost.calls,
        "round_trips": cost.round_trips,
        "seconds": cost.time.as_micros() as f64 / 1e6,
    })
}

fn cannot_write(path: &std::path::Path) -> String {
    format!("cannot write {}", path.display())
}
