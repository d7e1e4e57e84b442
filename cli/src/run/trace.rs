//! The client's part of a session's trace: the run's own spans, and those that its processes leave
//! in a tray.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use telewarp_observe::traces::{self, KeyValue};
use telewarp_protocol::trace::{
    Activity, PARENT_VARIABLE, Record, TRAY_VARIABLE, TraceContext, Tray,
};
use tracing::Span;

/// How often the tray is emptied. With its size, this bounds the spans of a second.
const EMPTYING_PAUSE: Duration = Duration::from_millis(250);

/// What the servers' spans are to be children of: `span`, or with traces off here, the span that
/// this process was started in.
pub fn context(span: &Span) -> Option<TraceContext> {
    let own = traces::as_parent(span).and_then(|text| TraceContext::parse(&text));
    own.or_else(TraceContext::from_environment)
}

/// Exports the spans of a program's processes, until it is dropped.
pub struct Gatherer {
    stop: mpsc::Sender<()>,
    thread: Option<JoinHandle<()>>,
    /// It has no name, so nothing is left behind however the run ends.
    _tray_file: File,
}

impl Gatherer {
    /// Puts `command` in the span `program`, and gathers its spans if the trace is recorded.
    pub fn begin(program: &Span, command: &mut Command) -> Option<Self> {
        command.env_remove(TRAY_VARIABLE);
        let context = context(program).filter(|_| !program.is_disabled())?;
        command.env(PARENT_VARIABLE, context.to_string());
        let gatherer = context.is_sampled.then(|| Self::start(program, command))?;
        let warn = |error| tracing::warn!(%error, "the program's spans cannot be gathered");
        gatherer.map_err(warn).ok()
    }

    fn start(program: &Span, command: &mut Command) -> io::Result<Self> {
        let file = tempfile::tempfile()?;
        let (tray, program) = (Tray::create(&file)?, program.clone());
        let (stop, stopped) = mpsc::channel();
        let thread = thread::Builder::new().spawn(move || {
            let mut is_running = true;
            while is_running {
                is_running = stopped.recv_timeout(EMPTYING_PAUSE) == Err(RecvTimeoutError::Timeout);
                (tray.empty().into_iter()).for_each(|record| export(&program, record));
            }
            program.record("dropped_spans", tray.dropped() as i64);
        })?;
        let name = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
        command.env(TRAY_VARIABLE, name);
        Ok(Self {
            stop,
            thread: Some(thread),
            _tray_file: file,
        })
    }
}

impl Drop for Gatherer {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        drop(self.thread.take().map(JoinHandle::join));
    }
}

fn export(program: &Span, record: Record) {
    let subject = record.subject.as_str();
    let (name, key, subject) = match record.activity {
        Activity::Attach => ("attach", "node", subject),
        Activity::LoadKernel => ("load kernel", "kernel", subject),
        Activity::Upload => ("upload", "", ""),
        Activity::Download => ("download", "", ""),
        // A command is named by its type's whole path.
        Activity::Wait => ("wait", "for", subject.rsplit(':').next().unwrap_or(subject)),
    };
    let texts = [("function", record.function.as_str()), (key, subject)];
    let texts = texts.into_iter().filter(|(_, text)| !text.is_empty());
    let numbers = [
        ("bytes", record.bytes as i64),
        ("process.pid", record.process.into()),
        ("thread.id", record.thread.into()),
    ];
    let numbers = numbers.into_iter().filter(|&(_, number)| number != 0);
    let fields = (texts.map(|(key, text)| KeyValue::new(key, text.to_owned())))
        .chain(numbers.map(|(key, number)| KeyValue::new(key, number)));
    let time = record.start..record.start + record.time;
    traces::add_child(program, name, time, fields.collect());
}
