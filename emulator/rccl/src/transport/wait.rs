//! Sleeping until a socket is ready, or the communicator is aborted.

use std::io::{self, Read};
use std::net::TcpStream;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};

use libc::pollfd;

use crate::error::{Error, Result};

/// An interest in input from `source`, or in its end.
pub fn readable(source: &impl AsRawFd) -> pollfd {
    pollfd {
        fd: source.as_raw_fd(),
        events: libc::POLLIN,
        revents: 0,
    }
}

/// Sleeps until one of `interests` is ready.
pub fn poll(interests: &mut [pollfd]) -> Result {
    // SAFETY: the pointer and the length are those of one slice.
    while unsafe { libc::poll(interests.as_mut_ptr(), interests.len() as _, -1) } < 0 {
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(Error::io("wait for a peer")(error));
        }
    }
    Ok(())
}

/// The signal that ends every wait of one communicator, now and later.
pub struct Abort {
    raised: AtomicBool,
    event: OwnedFd,
}

impl Abort {
    pub fn new() -> Result<Self> {
        // SAFETY: no pointer is passed.
        let event = unsafe { libc::eventfd(0, libc::EFD_CLOEXEC) };
        if event < 0 {
            return Err(Error::io("create an eventfd")(io::Error::last_os_error()));
        }
        Ok(Self {
            raised: AtomicBool::new(false),
            // SAFETY: the descriptor is new, and nothing else owns it.
            event: unsafe { OwnedFd::from_raw_fd(event) },
        })
    }

    pub fn raise(&self) {
        self.raised.store(true, Ordering::SeqCst);
        // SAFETY: no pointer is passed.
        unsafe { libc::eventfd_write(self.event.as_raw_fd(), 1) };
    }

    /// Fails once the signal is raised, with the code that RCCL gives an interrupted call.
    pub fn check(&self) -> Result {
        match self.raised.load(Ordering::SeqCst) {
            true => Err(Error::Internal),
            false => Ok(()),
        }
    }

    /// Sleeps until one of `interests` is ready, and says which are.
    pub fn wait(&self, interests: impl IntoIterator<Item = pollfd>) -> Result<Vec<bool>> {
        let mut all = vec![readable(&self.event)];
        all.extend(interests);
        poll(&mut all)?;
        self.check()?;
        Ok(all[1..].iter().map(|it| it.revents != 0).collect())
    }

    /// Fills `buffer` from `socket`, whose other end is `sender`.
    pub fn read(&self, mut socket: &TcpStream, mut buffer: &mut [u8], sender: &str) -> Result {
        while !buffer.is_empty() {
            self.wait([readable(socket)])?;
            match socket.read(buffer) {
                Ok(0) => return Err(Error::Remote.because(format_args!("{sender} has gone"))),
                Ok(count) => buffer = &mut buffer[count..],
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(Error::io(format_args!("hear from {sender}"))(error)),
            }
        }
        Ok(())
    }
}
