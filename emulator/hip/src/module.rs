//! Modules, which belong to the device that was current when they were loaded, and their functions.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use telewarp_gfx942::{CodeObject, Kernel, LoadError};

use crate::device::Device;
use crate::error::{Error, Result};
use crate::handle::{Handle, Table};

/// A `hipModule_t`.
pub struct Module {
    device: &'static Device,
    code: CodeObject,
    /// The handles given out so far, by the kernel's name.
    functions: Mutex<HashMap<String, Handle<Function>>>,
}

/// A `hipFunction_t`.
pub struct Function {
    pub device: &'static Device,
    pub kernel: Kernel,
}

/// Everything that is loaded.
#[derive(Default)]
pub struct Modules {
    modules: Table<Module>,
    functions: Table<Function>,
}

impl From<LoadError> for Error {
    fn from(error: LoadError) -> Self {
        match error {
            LoadError::WrongTarget(_) => Self::NoBinaryForGpu,
            _ => Self::InvalidImage,
        }
    }
}

impl Modules {
    /// Loads a code object for `device`.
    pub fn load(&self, device: &'static Device, image: &[u8]) -> Result<Handle<Module>> {
        Ok(self.modules.insert(Module {
            device,
            code: CodeObject::load(image)?,
            functions: Mutex::default(),
        }))
    }

    /// Ends a module's handle and those of its functions.
    pub fn unload(&self, module: Handle<Module>) -> Result {
        let module = self.modules.remove(module).ok_or(Error::InvalidHandle)?;
        for &function in module.functions.lock().values() {
            self.functions.remove(function);
        }
        Ok(())
    }

    /// The handle of a module's kernel, which is the same every time.
    pub fn find(&self, module: Handle<Module>, name: &str) -> Result<Handle<Function>> {
        let module = self.modules.get(module).ok_or(Error::InvalidHandle)?;
        let kernel = module.code.kernel(name).ok_or(Error::NotFound)?;
        let device = module.device;
        let mut functions = module.functions.lock();
        let entry = functions.entry(name.into());
        Ok(*entry.or_insert_with(|| self.functions.insert(Function { device, kernel })))
    }

    /// The function behind `handle`.
    pub fn function(&self, handle: Handle<Function>) -> Result<Arc<Function>> {
        self.functions.get(handle).ok_or(Error::InvalidHandle)
    }
}
