//! Each thread's stack of contexts.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use super::Context;
use crate::device::Device;
use crate::{Error, Handle, Result, driver};

thread_local! {
    /// Apart from the rest because it needs no destructor, and so still works during exit.
    static TOP: Cell<Handle<Context>> = const { Cell::new(Handle::NULL) };
    static BELOW: RefCell<Vec<Handle<Context>>> = const { RefCell::new(Vec::new()) };
}

/// The top of the stack, which may be null or stale.
pub fn current_handle() -> Result<Handle<Context>> {
    driver()?;
    Ok(TOP.get())
}

/// The calling thread's context.
pub fn current() -> Result<Arc<Context>> {
    let handle = current_handle()?;
    if handle == Handle::NULL {
        return Err(Error::InvalidContext);
    }
    handle.get().map_err(|_| Error::ContextIsDestroyed)
}

/// The context of a handle in which null means the current one.
pub fn given_or_current(handle: Handle<Context>) -> Result<Arc<Context>> {
    if handle == Handle::NULL {
        current()
    } else {
        handle.get()
    }
}

/// Replaces the top of the stack; null pops it.
pub fn set_current(handle: Handle<Context>) -> Result {
    if handle != Handle::NULL {
        device_of(handle)?;
        TOP.set(handle);
    } else if current_handle()? != Handle::NULL {
        pop()?;
    }
    Ok(())
}

/// Makes a context current, above the one that was.
pub fn push(handle: Handle<Context>) -> Result {
    device_of(handle)?;
    let was = TOP.replace(handle);
    if was != Handle::NULL {
        let _ = BELOW.try_with(|below| below.borrow_mut().push(was));
    }
    Ok(())
}

/// Undoes a [`push`].
pub fn pop() -> Result<Handle<Context>> {
    if current_handle()? == Handle::NULL {
        return Err(Error::InvalidContext);
    }
    let next = BELOW.try_with(|below| below.borrow_mut().pop());
    Ok(TOP.replace(next.ok().flatten().unwrap_or(Handle::NULL)))
}

/// The device of a context, where null means the current one. A primary context need not be
/// active: the runtime makes it current first.
pub fn device_of(handle: Handle<Context>) -> Result<&'static Device> {
    let named = if handle == Handle::NULL {
        TOP.get()
    } else {
        handle
    };
    let mut devices = driver()?.devices().iter();
    match devices.find(|device| device.primary.handle() == named) {
        Some(device) => Ok(device),
        None => Ok(given_or_current(handle)?.device),
    }
}
