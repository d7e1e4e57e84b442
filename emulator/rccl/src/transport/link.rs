//! One end of a stream of bytes between two ranks. Nothing here blocks.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use super::fifo::Fifo;
use super::readable;
use crate::error::{Error, Result};

/// Which end of a link a rank holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Direction {
    Send,
    Receive,
}

impl Direction {
    pub fn opposite(self) -> Self {
        match self {
            Self::Send => Self::Receive,
            Self::Receive => Self::Send,
        }
    }
}

pub struct Link {
    /// The rank at the other end.
    pub peer: usize,
    direction: Direction,
    socket: TcpStream,
    fifo: Option<Fifo>,
}

impl Link {
    pub(super) fn new(
        peer: usize,
        direction: Direction,
        socket: TcpStream,
        fifo: Option<Fifo>,
    ) -> Result<Self> {
        (socket.set_nonblocking(true)).map_err(Error::io("configure a socket"))?;
        Ok(Self {
            peer,
            direction,
            socket,
            fifo,
        })
    }

    /// Sends from `buffer`, or receives into it, as much as is possible now.
    pub fn transfer(&self, buffer: &mut [u8]) -> Result<usize> {
        let Some(fifo) = &self.fifo else {
            return self
                .use_socket(self.direction, buffer)
                .ok_or_else(|| self.lost());
        };
        let count = fifo.transfer(self.direction, buffer);
        if count > 0 && fifo.take_sleeper(self.direction.opposite()) {
            // A peer that has gone is missed only when it is waited for.
            self.use_socket(Direction::Send, &mut [0]);
        }
        Ok(count)
    }

    /// What to sleep on until `transfer` can go on, or nothing if it already can.
    pub fn interest(&self) -> Result<Option<libc::pollfd>> {
        let mut interest = readable(&self.socket);
        if let Some(fifo) = &self.fifo {
            // Old wake-ups are dropped first, and a peer may leave once its bytes are in the FIFO.
            let alive = self.use_socket(Direction::Receive, &mut [0; 64]).is_some();
            if !fifo.doze(self.direction) {
                return Ok(None);
            } else if !alive {
                return Err(self.lost());
            }
        } else if self.direction == Direction::Send {
            interest.events = libc::POLLOUT;
        }
        Ok(Some(interest))
    }

    /// The bytes moved, or nothing if the connection has ended.
    fn use_socket(&self, direction: Direction, buffer: &mut [u8]) -> Option<usize> {
        let outcome = match direction {
            Direction::Send => (&self.socket).write(buffer),
            Direction::Receive => (&self.socket).read(buffer),
        };
        match outcome.map_err(|error| error.kind()) {
            Err(ErrorKind::WouldBlock | ErrorKind::Interrupted) => Some(0),
            Ok(0) | Err(_) => None,
            Ok(count) => Some(count),
        }
    }

    fn lost(&self) -> Error {
        Error::Remote.because(format_args!("rank {} has gone", self.peer))
    }
}
