//! Errors in PTX. Items carry byte offsets, and lines are counted only when somebody asks.

use std::fmt;

use crate::Pos;

/// A place in a module's text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Location {
    /// Counted from 1.
    pub line: u32,
    /// Counted in bytes, from 1.
    pub column: u32,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}, column {}", self.line, self.column)
    }
}

/// What is wrong with some PTX, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{location}: {message}")]
pub struct Error {
    /// Where.
    pub location: Location,
    /// What.
    pub message: String,
}

/// An [`Error`] whose line is not yet known.
#[derive(Debug)]
pub(crate) struct Fault {
    pub pos: Pos,
    pub message: String,
}

/// Boxed, to keep the parser's results small.
pub(crate) type Parsed<T> = Result<T, Box<Fault>>;

#[cold]
pub(crate) fn fail<T>(pos: Pos, message: impl Into<String>) -> Parsed<T> {
    let message = message.into();
    Err(Box::new(Fault { pos, message }))
}

impl Fault {
    pub fn locate(self, lines: &Lines) -> Error {
        Error {
            location: lines.location(self.pos),
            message: self.message,
        }
    }
}

/// The offset at which each line of a text starts.
#[derive(Debug)]
pub(crate) struct Lines(Vec<u32>);

impl Lines {
    pub fn of(text: &str) -> Self {
        let starts = memchr::memchr_iter(b'\n', text.as_bytes()).map(|at| at as u32 + 1);
        Self(std::iter::once(0).chain(starts).collect())
    }

    pub fn location(&self, Pos(offset): Pos) -> Location {
        let line = self.0.partition_point(|&start| start <= offset);
        Location {
            line: line as u32,
            column: (offset - self.0[line - 1]).saturating_add(1),
        }
    }
}
