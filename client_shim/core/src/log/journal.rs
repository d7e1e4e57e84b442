//! CUDA's error log: each failed call, and each line that the user is told. Programs read it with
//! `cuLogs*`, and users with `CUDA_LOG_FILE`.

use std::cell::Cell;
use std::collections::VecDeque;
use std::fmt::Display;
use std::fs::OpenOptions;
use std::io::{self, Write};
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use crate::handle::unique;
use crate::{Error, Result};

/// CUDA keeps 100 entries in 25,600 bytes, and programs size their buffers by that.
const MOST_ENTRIES: usize = 100;
const ENTRY_BYTES: usize = 255;
const LOST: &str = "[earlier messages were dropped]\n";

/// `CUlogLevel`.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Level {
    Error,
    Warning,
}

/// `CUlogIterator`: how many entries came before, counting in a cycle.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Position(u32);

type Listener = Arc<dyn Fn(Level, &str) + Send + Sync>;

struct Journal {
    /// The latest lines, each with its newline.
    entries: VecDeque<String>,
    end: Position,
    listeners: Vec<(u64, Listener)>,
}

fn journal() -> Result<MutexGuard<'static, Journal>> {
    static JOURNAL: Mutex<Journal> = Mutex::new(Journal::new());
    // With a limit, because in a forked child the lock's holder may not exist.
    let locked = JOURNAL.try_lock_for(Duration::from_secs(1));
    locked.ok_or(Error::OperatingSystem)
}

impl Journal {
    const fn new() -> Self {
        Self {
            entries: VecDeque::new(),
            end: Position(0),
            listeners: Vec::new(),
        }
    }

    fn add(&mut self, line: &str) {
        if self.entries.len() == MOST_ENTRIES {
            self.entries.pop_front();
        }
        let kept = &line[..line.floor_char_boundary(ENTRY_BYTES - 1)];
        self.entries.push_back(format!("{kept}\n"));
        self.end.0 = self.end.0.wrapping_add(1);
    }

    /// The latest entries since `from` that fit in `room` bytes, after a notice if some did not.
    fn text(&self, from: Option<Position>, room: usize) -> Result<String> {
        let wanted = self.end.0.wrapping_sub(from.map_or(0, |from| from.0)) as usize;
        let latest = |count| self.entries.range(self.entries.len() - count..);
        let notice = |count| if count < wanted { LOST } else { "" };
        let fits = |&count: &usize| {
            notice(count).len() + latest(count).map(String::len).sum::<usize>() <= room
        };
        let count = (wanted.min(1)..=wanted.min(self.entries.len())).rfind(fits);
        let count = count.ok_or(Error::InvalidValue)?;
        Ok(latest(count).fold(notice(count).into(), |text: String, line| text + line))
    }
}

/// Adds an entry, and passes it on to the user's file and the program's listeners.
pub fn record(level: Level, message: impl Display) {
    thread_local! {
        static TELLING: Cell<bool> = const { Cell::new(false) };
    }
    let message = message.to_string().replace(char::is_control, " ");
    let line = match level {
        Level::Error => format!("[CUDA][E] {message}"),
        Level::Warning => format!("[CUDA][W] {message}"),
    };
    let Ok(mut journal) = journal() else { return };
    journal.add(&line);
    let listeners = journal.listeners.clone();
    drop(journal);
    let _ = write_to_users_file(&(line + "\n"));
    // A listener whose own call fails must not be called for that.
    if !TELLING.replace(true) {
        listeners.iter().for_each(|(_, tell)| tell(level, &message));
        TELLING.set(false);
    }
}

fn write_to_users_file(line: &str) -> io::Result<()> {
    static NAME: OnceLock<Option<std::ffi::OsString>> = OnceLock::new();
    match NAME.get_or_init(|| std::env::var_os("CUDA_LOG_FILE")) {
        None => Ok(()),
        Some(name) if name == "stdout" => io::stdout().write_all(line.as_bytes()),
        Some(name) if name == "stderr" => io::stderr().write_all(line.as_bytes()),
        Some(name) => append(name.as_ref(), line),
    }
}

fn append(path: &Path, text: &str) -> io::Result<()> {
    let mut file = OpenOptions::new().append(true).create(true).open(path)?;
    file.write_all(text.as_bytes())
}

/// Where the next entry goes.
pub fn end() -> Result<Position> {
    Ok(journal()?.end)
}

/// The entries since `from`, or all of them, in at most `room` bytes; and the position after them.
pub fn read(from: Option<Position>, room: usize) -> Result<(String, Position)> {
    let journal = journal()?;
    Ok((journal.text(from, room)?, journal.end))
}

/// Appends the entries since `from`, or all of them, to a file.
pub fn dump(from: Option<Position>, path: &Path) -> Result<Position> {
    let (text, end) = read(from, usize::MAX)?;
    append(path, &text).map_err(|_| Error::InvalidValue)?;
    Ok(end)
}

/// Has `listener` told of each new entry, on the thread that makes it. Returns its handle.
pub fn listen(listener: impl Fn(Level, &str) + Send + Sync + 'static) -> Result<u64> {
    let handle = unique();
    journal()?.listeners.push((handle, Arc::new(listener)));
    Ok(handle)
}

/// Undoes a [`listen`].
pub fn stop_listening(handle: u64) -> Result {
    let listeners = &mut journal()?.listeners;
    let found = listeners.iter().position(|(known, _)| *known == handle);
    listeners.remove(found.ok_or(Error::InvalidValue)?);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_journal_fits_cudas_buffer_and_says_what_it_lost() {
        let mut journal = Journal::new();
        (0..=MOST_ENTRIES).for_each(|_| journal.add(&"é".repeat(ENTRY_BYTES)));
        let text = journal.text(None, 25_600 - 1).unwrap();
        assert!(text.starts_with(LOST));
        assert_eq!(text.lines().count(), 1 + MOST_ENTRIES);
        assert_eq!(journal.text(Some(journal.end), 0).unwrap(), "");
        assert_eq!(journal.text(None, 100), Err(Error::InvalidValue));
    }
}
