//! Logs, which are one line on standard error for each event, and the export of traces.

use std::io::{self, Write};
use std::sync::OnceLock;

use telewarp_observe::traces;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::terminal::{self, plain};

static FORMAT: OnceLock<Format> = OnceLock::new();

/// How a line of the log is written.
#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

impl Format {
    /// The one that logging was started with.
    pub fn in_use() -> Self {
        FORMAT.get().copied().unwrap_or_default()
    }

    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Json => "json",
        }
    }
}

/// Starts the log. A command that is part of traces gives its name in them as `service`.
pub fn start(level: LevelFilter, format: Format, service: Option<&'static str>) {
    FORMAT.get_or_init(|| format);
    // Libraries that are asked for detail log what they send, and that includes credentials.
    let libraries = level.min(LevelFilter::WARN);
    let filter = Targets::new()
        .with_default(libraries)
        .with_target("telewarp", level);
    let lines = tracing_subscriber::fmt::layer()
        .with_target(false)
        .with_writer(move || OneLine(format));
    let lines = match format {
        Format::Text => lines.boxed(),
        Format::Json => (lines.json().flatten_event(true))
            .with_current_span(false)
            .boxed(),
    };
    let export = service.map_or(Ok(None), traces::start);
    let (export, trouble) = export.map_or_else(|error| (None, Some(error)), |layer| (layer, None));
    tracing_subscriber::registry()
        .with(lines.with_filter(filter))
        .with(export)
        .init();
    match (trouble, format) {
        (Some(error), Format::Text) => terminal::note(format_args!("traces are off: {error}")),
        (Some(error), Format::Json) => tracing::error!("traces are off: {error}"),
        (None, _) => (),
    }
}

/// Says why a command failed, in the form that the reader of its log expects.
pub fn report(error: &anyhow::Error) {
    match Format::in_use() == Format::Json && tracing::enabled!(tracing::Level::ERROR) {
        true => tracing::error!("{error:#}"),
        false => terminal::report(error),
    }
}

/// Takes each event in one write, and keeps the text in it from making further lines.
struct OneLine(Format);

impl Write for OneLine {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(event);
        let line = match self.0 {
            Format::Text => plain(text.trim_end()),
            Format::Json => in_ascii(text.trim_end()),
        };
        // A server outlives the reader of its log.
        drop(io::stderr().write_all((line + "\n").as_bytes()));
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The same JSON in printable ASCII, since its writer leaves in characters that steer a terminal.
fn in_ascii(json: &str) -> String {
    let escape = |unit| match u8::try_from(unit) {
        Ok(byte @ b' '..=b'~') => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    json.encode_utf16().map(escape).collect()
}

#[test]
fn json_in_ascii_means_the_same() {
    let text = "é\"\\\x1b[2J\n\x7f\u{9b}\u{202e}🦀";
    let line = in_ascii(&serde_json::to_string(text).unwrap());
    assert!(line.bytes().all(|byte| byte.is_ascii_graphic()), "{line}");
    assert_eq!(serde_json::from_str::<String>(&line).unwrap(), text);
}
