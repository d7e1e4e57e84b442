//! User objects: resources of the program's that live as long as the graphs that use them.

use std::sync::Arc;

use parking_lot::Mutex;

use super::Graph;
use crate::handle::object;
use crate::stream::host_work::FUNCTIONS;
use crate::{Error, Handle, Result, driver};

/// A destructor, and the references that keep it from being called.
pub struct UserObject {
    handle: Handle<Self>,
    destructor: extern "C" fn(usize),
    data: usize,
    counts: Mutex<Counts>,
}

object!(UserObject, InvalidValue);

#[derive(Default)]
struct Counts {
    program: u64,
    graphs: u64,
}

/// The references of one graph.
#[derive(Default)]
pub(super) struct References(Vec<(Arc<UserObject>, u64)>);

/// A number of references as the API takes it.
fn positive(count: u32) -> Result<u64> {
    let valid = (1..=i32::MAX as u32).contains(&count);
    valid.then_some(count.into()).ok_or(Error::InvalidValue)
}

impl UserObject {
    /// Creates one that the program has `count` references to.
    pub fn create(
        destructor: extern "C" fn(usize),
        data: usize,
        count: u32,
    ) -> Result<Handle<Self>> {
        driver()?;
        let (handle, program) = (Handle::fresh(), positive(count)?);
        handle.register(Self {
            handle,
            destructor,
            data,
            counts: Mutex::new(Counts { program, graphs: 0 }),
        });
        Ok(handle)
    }

    /// Gives the program more references.
    pub fn retain(&self, count: u32) -> Result {
        self.change(positive(count)? as i64, 0)
    }

    /// Takes references from the program.
    pub fn release(&self, count: u32) -> Result {
        self.change(-(positive(count)? as i64), 0)
    }

    /// Changes the counts, and has the destructor called on the thread of host functions if that
    /// leaves none. It never blocks, so the network thread can call it.
    fn change(&self, program: i64, graphs: i64) -> Result {
        let mut counts = self.counts.lock();
        let program = counts.program.checked_add_signed(program);
        let both = program.zip(counts.graphs.checked_add_signed(graphs));
        (counts.program, counts.graphs) = both.ok_or(Error::InvalidValue)?;
        if counts.program + counts.graphs == 0 {
            self.handle.take()?;
            let destructor = self.destructor;
            // The program's static data may be gone once it exits.
            FUNCTIONS.defer(move |data| _ = driver().map(|_| destructor(data)))?(self.data);
        }
        Ok(())
    }
}

impl References {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Clone for References {
    fn clone(&self) -> Self {
        for (object, count) in &self.0 {
            object.counts.lock().graphs += count;
        }
        Self(self.0.clone())
    }
}

impl Drop for References {
    fn drop(&mut self) {
        for (object, count) in &self.0 {
            let _ = object.change(0, -(*count as i64));
        }
    }
}

impl Graph {
    /// Takes references to an object: new ones, or else the program's.
    pub fn retain(&self, object: Arc<UserObject>, count: u32, from_program: bool) -> Result {
        let count = positive(count)?;
        object.change(if from_program { -(count as i64) } else { 0 }, count as i64)?;
        let held = &mut self.body.lock().references.0;
        match held.iter_mut().find(|(it, _)| Arc::ptr_eq(it, &object)) {
            Some((_, before)) => *before += count,
            None => held.push((object, count)),
        }
        Ok(())
    }

    /// Gives up references to an object.
    pub fn let_go(&self, object: &Arc<UserObject>, count: u32) -> Result {
        let (count, held) = (positive(count)?, &mut self.body.lock().references.0);
        let enough = |(it, had): &&mut (_, u64)| Arc::ptr_eq(it, object) && *had >= count;
        held.iter_mut().find(enough).ok_or(Error::InvalidValue)?.1 -= count;
        held.retain(|(_, left)| *left > 0);
        object.change(0, -(count as i64))
    }
}
