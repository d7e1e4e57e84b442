//! What programs and users are told of failures.

use std::ffi::{CStr, c_char};

use parking_lot::Mutex;

use super::{Fault, Status};
use crate::log;

const MESSAGE_BYTES: usize = 1024;

/// The latest message of any thread, as in NCCL. Its last byte is always NUL.
static LAST: Mutex<[u8; MESSAGE_BYTES]> = Mutex::new([0; MESSAGE_BYTES]);

/// Tells the user of a function's fault, once, and keeps it for [`last_error`].
pub fn report(function: &str, fault: &Fault) {
    if fault.status == Status::IN_PROGRESS {
        return;
    }
    let message = format!("{function}: {fault}");
    // With a limit, because in a forked child the lock's holder may not exist.
    if let Some(mut last) = LAST.try_lock_for(std::time::Duration::from_millis(100)) {
        let length = message.len().min(MESSAGE_BYTES - 1);
        last[..length].copy_from_slice(&message.as_bytes()[..length]);
        last[length] = 0;
    }
    if !crate::process::is_exiting() {
        log::say_once(message);
    }
}

/// The latest fault's message, in storage that lasts as long as the process.
pub fn last_error() -> *const c_char {
    LAST.data_ptr().cast_const().cast()
}

/// What any status means.
pub fn describe(status: Status) -> &'static CStr {
    match status {
        Status::SUCCESS => c"no error",
        Status::DEVICE => c"unhandled cuda error",
        Status::SYSTEM => c"unhandled system error",
        Status::INTERNAL => c"internal error",
        Status::INVALID_ARGUMENT => c"invalid argument",
        Status::INVALID_USAGE => c"invalid usage",
        Status::REMOTE => c"another rank has exited, or cannot be reached",
        Status::IN_PROGRESS => c"operation in progress",
        Status::TIMEOUT => c"timed out waiting for other ranks",
        _ => c"unknown result code",
    }
}
