//! A device's primary context, which the runtime and every library share.

use parking_lot::Mutex;

use super::{Context, Settings};
use crate::device::Device;
use crate::stream::host_work;
use crate::{Error, Handle, Result, process};

/// The state that outlives resets. The context is active when its handle finds something.
pub struct Primary {
    handle: Handle<Context>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    retains: u64,
    flags: u32,
}

impl Primary {
    pub(crate) fn new() -> Self {
        Self {
            handle: Handle::fresh(),
            state: Mutex::default(),
        }
    }

    /// The handle, which never changes.
    pub fn handle(&self) -> Handle<Context> {
        self.handle
    }

    /// Adds a user of a device's primary context, and activates it if need be.
    pub fn retain(device: &'static Device) -> Result<Handle<Context>> {
        let Self { handle, state } = &device.primary;
        let mut state = state.lock();
        if handle.get().is_err() {
            Context::start(*handle, device, state.flags)?;
        }
        state.retains += 1;
        Ok(*handle)
    }

    /// Removes a user; the last one's leaving resets the context.
    pub fn release(&self) -> Result {
        let mut state = self.state.lock();
        state.retains = state.retains.checked_sub(1).ok_or(Error::InvalidContext)?;
        drop(state);
        self.end_if(|state| state.retains == 0 && !process::is_exiting())
    }

    /// Destroys all that the context owns. It is inactive until it is retained again.
    pub fn reset(&self) -> Result {
        self.end_if(|_| true)?;
        self.state.lock().flags = 0;
        Ok(())
    }

    /// Like [`Primary::reset`], and its users need not release it: the runtime's way.
    pub fn reset_and_release(&self) -> Result {
        self.reset()?;
        self.state.lock().retains = 0;
        Ok(())
    }

    fn end_if(&self, due: impl Fn(&State) -> bool) -> Result {
        let Some(context) = self.handle.get().ok().filter(|_| due(&self.state.lock())) else {
            return Ok(());
        };
        host_work::may_wait()?;
        // Unlocked: the runtime's destructors take its locks, under which it also calls `retain`.
        context.storage.clear();
        let state = self.state.lock();
        let ended = due(&state).then(|| self.handle.take().ok()).flatten();
        drop(state);
        if let Some(context) = ended {
            context.end();
        }
        Ok(())
    }

    /// Its flags, and whether it is active.
    pub fn state(&self) -> (u32, bool) {
        match self.handle.get() {
            Ok(context) => (context.settings.lock().flags(), true),
            Err(_) => (self.state.lock().flags, false),
        }
    }

    /// Sets its flags, active or not.
    pub fn set_flags(&self, flags: u32) -> Result {
        let mut state = self.state.lock();
        state.flags = Settings::new(flags)?.flags();
        match self.handle.get() {
            Ok(context) => context.settings.lock().set_flags(flags),
            Err(_) => Ok(()),
        }
    }
}
