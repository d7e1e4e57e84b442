//! Logs: one line on standard error for each event.

use std::io::{self, Write};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::terminal::plain;

pub fn start(level: LevelFilter) {
    // Libraries that are asked for detail log what they send, and that includes credentials.
    let libraries = level.min(LevelFilter::WARN);
    let filter = Targets::new()
        .with_default(libraries)
        .with_target("telewarp", level);
    let lines = tracing_subscriber::fmt::layer()
        .with_target(false)
        .with_writer(|| OneLine);
    tracing_subscriber::registry()
        .with(lines)
        .with(filter)
        .init();
}

/// Takes each event in one write, and keeps the text in it from making further lines.
struct OneLine;

impl Write for OneLine {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let line = plain(String::from_utf8_lossy(event).trim_end()) + "\n";
        // A server outlives the reader of its log.
        drop(io::stderr().write_all(line.as_bytes()));
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
