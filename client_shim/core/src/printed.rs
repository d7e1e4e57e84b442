//! Writes what kernels print. It goes through the C library's streams, as with NVIDIA's driver, so
//! that it keeps its place among the program's own output.

use telewarp_protocol::command::{Channel, Printed};

use crate::log;

unsafe extern "C" {
    static mut stdout: *mut libc::FILE;
    static mut stderr: *mut libc::FILE;
}

pub fn write(Printed { channel, text }: Printed) {
    // SAFETY: the C library keeps both streams valid, and the text has this length.
    unsafe {
        let stream = match channel {
            Channel::OUTPUT => stdout,
            Channel::ASSERTION => stderr,
            _ => return log::say(String::from_utf8_lossy(&text)),
        };
        libc::fwrite(text.as_ptr().cast(), 1, text.len(), stream);
        libc::fflush(stream);
    }
}
