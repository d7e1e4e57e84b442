//! `ncclResult_t`, and the warning that goes with a failure.

use std::ffi::{CStr, CString, c_int};
use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use parking_lot::Mutex;

/// A `ncclResult_t` other than `ncclSuccess`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    Hip = 1,
    System = 2,
    Internal = 3,
    InvalidArgument = 4,
    InvalidUsage = 5,
    Remote = 6,
    InProgress = 7,
}

pub type Result<T = ()> = std::result::Result<T, Error>;

/// The process's latest warning.
static LAST: Mutex<Option<CString>> = Mutex::new(None);

impl Error {
    /// Leaves the reason for `ncclGetLastError`.
    pub fn because(self, reason: impl Display) -> Self {
        log("WARN", &["WARN", "INFO", "TRACE"], &reason);
        *LAST.lock() = CString::new(reason.to_string()).ok();
        self
    }

    /// The failure of a system call that was made to `purpose`.
    pub fn io(purpose: impl Display) -> impl FnOnce(io::Error) -> Self {
        move |error| {
            let kind = match error.kind() {
                ErrorKind::UnexpectedEof
                | ErrorKind::BrokenPipe
                | ErrorKind::ConnectionRefused
                | ErrorKind::ConnectionReset => Self::Remote,
                _ => Self::System,
            };
            kind.because(format_args!("cannot {purpose}: {error}"))
        }
    }
}

/// `ncclInvalidArgument`, with its reason.
pub fn invalid(reason: impl Display) -> Error {
    Error::InvalidArgument.because(reason)
}

/// The `ncclResult_t` of an outcome.
pub fn code(outcome: Result) -> c_int {
    outcome.err().map_or(0, |error| error as c_int)
}

/// What a `ncclResult_t` means.
pub fn describe(code: c_int) -> &'static CStr {
    const TEXTS: [&CStr; 8] = [
        c"no error",
        c"unhandled cuda error",
        c"unhandled system error",
        c"internal error",
        c"invalid argument",
        c"invalid usage",
        c"remote process exited or there was a network error",
        c"NCCL operation in progress",
    ];
    TEXTS.get(code as usize).unwrap_or(&c"unknown result code")
}

/// The process's latest warning, or nothing.
pub fn last() -> CString {
    LAST.lock().clone().unwrap_or_default()
}

/// Prints a line if `NCCL_DEBUG` asks for information.
pub fn inform(text: impl Display) {
    log("INFO", &["INFO", "TRACE"], &text);
}

fn log(label: &str, levels: &[&str], text: &dyn Display) {
    let level = std::env::var("NCCL_DEBUG").unwrap_or_default();
    if levels.iter().any(|it| it.eq_ignore_ascii_case(&level)) {
        let line = format!("{} NCCL {label} {text}\n", std::process::id());
        // A closed log is no reason to fail a collective.
        let _ = io::stderr().write_all(line.as_bytes());
    }
}
