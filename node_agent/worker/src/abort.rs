//! A moment's grace before `abort`, which is how a GPU's runtime answers a fault or a trap. It lets
//! the client have what its kernels printed, and the text of a failed assertion.

use std::io::{self, Read, Write};
use std::os::fd::{IntoRawFd, RawFd};
use std::sync::OnceLock;

use libc::c_int;

/// How long the aborting thread waits at most.
const GRACE_MILLISECONDS: c_int = 3000;

/// The pipe on which the handler announces itself, and the one on which it is told to go on.
static PIPES: OnceLock<(RawFd, RawFd)> = OnceLock::new();

/// Has `last_words` run, on a thread of its own, when the process begins to abort.
pub(crate) fn before(last_words: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let ((mut announced, announce), (go_on, mut release)) = (io::pipe()?, io::pipe()?);
    std::thread::Builder::new().spawn(move || {
        announced.read_exact(&mut [0])?;
        last_words();
        release.write_all(&[0])
    })?;
    PIPES.get_or_init(|| (announce.into_raw_fd(), go_on.into_raw_fd()));
    // SAFETY: the handler calls only functions that are safe in one.
    unsafe { libc::signal(libc::SIGABRT, on_abort as *const () as libc::sighandler_t) };
    Ok(())
}

extern "C" fn on_abort(signal: c_int) {
    // SAFETY: the pipes are never closed, and each buffer outlives its call.
    unsafe {
        if let Some(&(announce, fd)) = PIPES.get() {
            let (events, revents) = (libc::POLLIN, 0);
            let mut go_on = libc::pollfd {
                fd,
                events,
                revents,
            };
            libc::write(announce, [0u8].as_ptr().cast(), 1);
            libc::poll(&mut go_on, 1, GRACE_MILLISECONDS);
        }
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}
