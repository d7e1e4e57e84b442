//! The few calls of the driver API that the suite needs, from a library named at run time.

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};

use libloading::Library;

type Handle = *mut c_void;

/// Why the driver could not be used, or a kernel could not be run.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The library is absent, or is no CUDA driver.
    #[error("cannot use {} as a CUDA driver: {}", .0.display(), .1)]
    Library(PathBuf, String),
    /// A call failed.
    #[error("{0} returned {1}")]
    Call(&'static str, String),
}

/// Declares `Api`, with a method for each function that turns its status into a `Result`.
macro_rules! api {
    ($(fn $name:ident($($argument:ident: $type:ty),*);)*) => {
        #[allow(non_snake_case)]
        struct Api {
            cuGetErrorName: unsafe extern "C" fn(c_int, *mut *const c_char) -> c_int,
            $($name: unsafe extern "C" fn($($type),*) -> c_int,)*
        }

        #[allow(non_snake_case, clippy::too_many_arguments)]
        impl Api {
            unsafe fn load(path: &Path) -> Result<Self, libloading::Error> {
                // SAFETY: the caller trusts the library, and the signatures are those of cuda.h.
                // It is never unloaded, because a driver leaves threads running.
                unsafe {
                    let library = Box::leak(Box::new(Library::new(path)?));
                    Ok(Self {
                        cuGetErrorName: *library.get(b"cuGetErrorName")?,
                        $($name: *library.get(stringify!($name).as_bytes())?,)*
                    })
                }
            }

            $(unsafe fn $name(&self, $($argument: $type),*) -> Result<(), Error> {
                // SAFETY: the caller keeps the function's contract.
                self.check(stringify!($name), unsafe { (self.$name)($($argument),*) })
            })*
        }
    };
}

api! {
    fn cuInit(flags: c_uint);
    fn cuDeviceGet(device: *mut c_int, ordinal: c_int);
    fn cuDeviceGetName(name: *mut c_char, room: c_int, device: c_int);
    fn cuCtxCreate_v2(context: *mut Handle, flags: c_uint, device: c_int);
    fn cuCtxDestroy_v2(context: Handle);
    fn cuCtxSynchronize();
    fn cuModuleLoadData(module: *mut Handle, image: *const c_char);
    fn cuModuleGetFunction(function: *mut Handle, module: Handle, name: *const c_char);
    fn cuModuleUnload(module: Handle);
    fn cuMemAlloc_v2(address: *mut u64, bytes: usize);
    fn cuMemFree_v2(address: u64);
    fn cuMemcpyHtoD_v2(to: u64, from: *const u64, bytes: usize);
    fn cuMemcpyDtoH_v2(to: *mut u64, from: u64, bytes: usize);
    fn cuLaunchKernel(
        function: Handle, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
        block_x: c_uint, block_y: c_uint, block_z: c_uint, shared_bytes: c_uint,
        stream: Handle, parameters: *mut *mut c_void, extra: *mut *mut c_void
    );
}

impl Api {
    fn check(&self, call: &'static str, status: c_int) -> Result<(), Error> {
        if status == 0 {
            return Ok(());
        }
        let mut name = null();
        // SAFETY: the driver leaves `name` null, or points it at a static string.
        let name = unsafe {
            (self.cuGetErrorName)(status, &mut name);
            (!name.is_null()).then(|| CStr::from_ptr(name).to_string_lossy().into())
        };
        Err(Error::Call(call, name.unwrap_or(status.to_string())))
    }
}

/// The first device of a driver, with a context on the thread that opened it.
pub struct Device {
    api: Api,
    id: c_int,
    context: Handle,
    name: String,
}

impl Device {
    /// Loads the driver `libcuda`, which runs its code in this process.
    pub fn open(libcuda: &Path) -> Result<Self, Error> {
        // SAFETY: the user named this library as a CUDA driver.
        let api = unsafe { Api::load(libcuda) };
        let api = api.map_err(|cause| Error::Library(libcuda.into(), cause.to_string()))?;
        let (mut id, mut context, mut name) = (0, null_mut(), [0u8; 256]);
        // SAFETY: each pointer is to a local of the size given.
        unsafe {
            api.cuInit(0)?;
            api.cuDeviceGet(&mut id, 0)?;
            api.cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as c_int, id)?;
            api.cuCtxCreate_v2(&mut context, 0, id)?;
        }
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default();
        Ok(Self {
            api,
            id,
            context,
            name: name.to_string_lossy().into(),
        })
    }

    /// What the driver calls it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Runs the entry `name` on a copy of `buffer`, and copies it back. After an error, `reset`.
    pub(crate) fn run(
        &self,
        ptx: &str,
        name: &str,
        [grid, block]: [c_uint; 2],
        buffer: &mut [u64],
    ) -> Result<(), Error> {
        // A NUL can come only from a case file. The driver then refuses the empty text.
        let [ptx, name] = [ptx, name].map(|text| CString::new(text).unwrap_or_default());
        let (api, bytes) = (&self.api, size_of_val(buffer));
        let (mut module, mut function, mut address) = (null_mut(), null_mut(), 0);
        // SAFETY: the strings end in NUL, the copies are of `buffer`'s size, and the entry's one
        // parameter is an address.
        unsafe {
            api.cuModuleLoadData(&mut module, ptx.as_ptr())?;
            api.cuModuleGetFunction(&mut function, module, name.as_ptr())?;
            api.cuMemAlloc_v2(&mut address, bytes)?;
            api.cuMemcpyHtoD_v2(address, buffer.as_ptr(), bytes)?;
            let mut parameters = [(&raw mut address).cast()];
            let (stream, list, extra) = (null_mut(), parameters.as_mut_ptr(), null_mut());
            api.cuLaunchKernel(function, grid, 1, 1, block, 1, 1, 0, stream, list, extra)?;
            api.cuCtxSynchronize()?;
            api.cuMemcpyDtoH_v2(buffer.as_mut_ptr(), address, bytes)?;
            api.cuMemFree_v2(address)?;
            api.cuModuleUnload(module)
        }
    }

    /// Replaces the context, which frees what a failed run left, and checks that the new one works.
    pub(crate) fn reset(&mut self) -> Result<(), Error> {
        // SAFETY: the context is ours, and is not used again.
        unsafe {
            // It may report the fault that it ended with.
            drop(self.api.cuCtxDestroy_v2(self.context));
            self.context = null_mut();
            self.api.cuCtxCreate_v2(&mut self.context, 0, self.id)?;
            self.api.cuCtxSynchronize()
        }
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: the context is ours or null, and is not used again.
        drop(unsafe { self.api.cuCtxDestroy_v2(self.context) });
    }
}
