//! The options of calls that load or link code, and the logs that they ask for.

use std::ffi::c_void;
use std::time::{Duration, Instant};

use telewarp_shim::module::LoadError;
use telewarp_shim::{Error, Result};

use crate::abi::{In, Out};

/// `CUjit_option`. The others tune NVIDIA's compiler, and have no meaning here.
const WALL_TIME: u32 = 2;
const INFO_LOG: u32 = 3;
const ERROR_LOG: u32 = 5;
const TARGET_FROM_CONTEXT: u32 = 8;
const TARGET: u32 = 9;
const LAST_JIT_OPTION: u32 = 35;

/// Options in two arrays: keys, and values that are numbers or pointers.
#[derive(Clone, Copy)]
pub struct Options(pub In<u32>, pub In<Out<c_void>>, pub u32);

impl Options {
    /// The position of a key, after checking that every key is one that CUDA has.
    pub fn find(self, key: u32, last: u32) -> Result<Option<usize>> {
        let mut found = None;
        for index in 0..self.2 as usize {
            match self.0.at(index)? {
                other if other > last => return Err(Error::InvalidValue),
                other if other == key => found = Some(index),
                _ => {}
            }
        }
        Ok(found)
    }

    /// Refuses the options that belong to a link as a whole.
    pub fn check_for_one_input(self) -> Result {
        for key in [WALL_TIME, INFO_LOG, ERROR_LOG, TARGET_FROM_CONTEXT, TARGET] {
            if self.find(key, LAST_JIT_OPTION)?.is_some() {
                return Err(Error::InvalidValue);
            }
        }
        Ok(())
    }

    /// The log under `key`, whose size is under the next key.
    fn log(self, key: u32) -> Result<Option<Log>> {
        let buffer = self.find(key, LAST_JIT_OPTION)?;
        let Some((buffer, size)) = buffer.zip(self.find(key + 1, LAST_JIT_OPTION)?) else {
            return Ok(None);
        };
        Ok(Some(Log {
            // SAFETY: this option's value is a buffer of `room` characters.
            buffer: unsafe { self.1.at(buffer)?.cast() },
            room: self.1.at(size)?.number() as u32,
            written: self.1.rewrite(size),
        }))
    }

    /// Where the program wants to be told things.
    pub fn outputs(self) -> Result<Outputs> {
        let timed = self.find(WALL_TIME, LAST_JIT_OPTION)?;
        Ok(Outputs {
            notes: self.log(INFO_LOG)?,
            errors: self.log(ERROR_LOG)?,
            milliseconds: timed.map(|at| self.1.rewrite(at).required()).transpose()?,
        })
    }

    /// Runs a load, and reports on it.
    pub fn report<T>(self, load: impl FnOnce() -> std::result::Result<T, LoadError>) -> Result<T> {
        let (outputs, start) = (self.outputs()?, Instant::now());
        let loaded = load();
        let message = loaded.as_ref().err().map(|error| &*error.message);
        outputs.write("", message.unwrap_or_default(), start.elapsed());
        Ok(loaded?)
    }
}

struct Log {
    buffer: Out<u8>,
    room: u32,
    /// The option that gave `room`, which becomes the length written.
    written: Out<usize>,
}

/// The places that options name for results.
pub struct Outputs {
    notes: Option<Log>,
    errors: Option<Log>,
    /// A float, in the place of a pointer.
    milliseconds: Option<Out<[f32; 2]>>,
}

// SAFETY: CUDA has the program keep these places valid for a link's life, whichever thread uses it.
unsafe impl Send for Outputs {}

impl Outputs {
    /// Replaces what each of them holds.
    pub fn write(&self, notes: &str, errors: &str, time: Duration) {
        for (log, text) in [(&self.notes, notes), (&self.errors, errors)] {
            if let Some(log) = log {
                let written = log.buffer.set_text(log.room as usize, text);
                log.written.offer(written.unwrap_or(0));
            }
        }
        if let Some(milliseconds) = self.milliseconds {
            milliseconds.offer([time.as_secs_f32() * 1e3, 0.0]);
        }
    }
}
