//! Kernels: translated by the agent, a variant at a time, then loaded and launched through HIP.

use std::collections::HashMap;
use std::ffi::{CString, c_void};
use std::sync::Arc;

use parking_lot::RwLock;
use telewarp_protocol::command::{KernelFacts, Launch, LoadKernel};
use telewarp_protocol::handle::Address;
use telewarp_protocol::{Failure, FailureKind};
use telewarp_translator::abi::{self, Hidden};
use telewarp_translator::{Info, Options, Target};
use telewarp_worker::Agent;
use telewarp_worker::local::Translate;

use crate::hip::{self, Owned, call, hipFunction_attribute, hipFunction_t};
use crate::stream::Stream;

/// The markers in `hipModuleLaunchKernel`'s list `extra`. They are macros, which bindgen skips.
const BUFFER_POINTER: usize = 1;
const BUFFER_SIZE: usize = 2;
const END: usize = 3;

/// PTX that has been loaded on a device.
pub struct Module {
    pub device: u32,
    pub target: Target,
    pub text: Vec<u8>,
    pub variables: Address,
    pub agent: Agent,
}

/// A kernel, with the variants of it that launches have needed.
pub struct Kernel {
    module: Arc<Module>,
    name: String,
    variants: RwLock<HashMap<Options, Arc<Variant>>>,
}

/// One code object, loaded.
struct Variant {
    function: hipFunction_t,
    info: Info,
    _loaded: Owned<hip::ihipModule_t>,
    /// HIP may read the image for as long as it is loaded.
    _code_object: Vec<u8>,
}

// SAFETY: a function belongs to the module beside it, and HIP's objects are not tied to a thread.
unsafe impl Send for Variant {}
// SAFETY: as for `Send`.
unsafe impl Sync for Variant {}

impl Kernel {
    pub fn load(
        module: &Arc<Module>,
        request: &LoadKernel,
    ) -> Result<(Self, KernelFacts), Failure> {
        let kernel = Self {
            module: module.clone(),
            name: request.name.clone(),
            variants: RwLock::default(),
        };
        let block = [request.block_threads, 1, 1];
        let variant = kernel.variant(kernel.options(block, request.dynamic_shared_bytes))?;
        let facts = KernelFacts {
            registers: variant.attribute(hipFunction_attribute::HIP_FUNC_ATTRIBUTE_NUM_REGS)?,
            local_bytes: variant
                .attribute(hipFunction_attribute::HIP_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)?,
        };
        Ok((kernel, facts))
    }

    pub fn is_ready(&self, launch: &Launch) -> bool {
        let options = self.options(launch.block, launch.dynamic_shared_bytes);
        self.variants.read().contains_key(&options)
    }

    pub fn launch(&self, stream: &Stream, launch: &Launch) -> Result<(), Failure> {
        let variant = self.variant(self.options(launch.block, launch.dynamic_shared_bytes))?;
        let outcome = variant.launch(stream, launch, self.module.variables);
        outcome.map_err(|failure| failure.context(format_args!("launching {}", self.name)))
    }

    fn options(&self, block: [u32; 3], dynamic_shared_bytes: u32) -> Options {
        Options::for_launch(self.module.target, block, dynamic_shared_bytes)
    }

    fn variant(&self, options: Options) -> Result<Arc<Variant>, Failure> {
        if let Some(variant) = self.variants.read().get(&options) {
            return Ok(variant.clone());
        }
        let request = Translate {
            kernel: self.name.clone(),
            options: serde_json::to_string(&options).map_err(internal)?,
        };
        let (info, code_object) = self.module.agent.translate(&self.module.text, &request)?;
        let info = serde_json::from_str(&info).map_err(internal)?;
        let variant = Arc::new(Variant::load(self.module.device, info, code_object)?);
        Ok(self
            .variants
            .write()
            .entry(options)
            .or_insert(variant)
            .clone())
    }
}

impl Variant {
    fn load(device: u32, info: Info, code_object: Vec<u8>) -> Result<Self, Failure> {
        hip::use_device(device)?;
        let symbol = CString::new(info.symbol.as_str()).map_err(internal)?;
        let mut function = std::ptr::null_mut();
        // SAFETY: the image is a whole code object from the agent, and outlives its module.
        let loaded = unsafe {
            let load = |raw: &mut _| call!(hipModuleLoadData(raw, code_object.as_ptr().cast()));
            Owned::new(load, hip::hipModuleUnload)
        }?;
        let (module, symbol) = (loaded.raw(), symbol.as_ptr());
        // SAFETY: the module is loaded, and the name ends in NUL.
        unsafe { call!(hipModuleGetFunction(&mut function, module, symbol)) }?;
        Ok(Self {
            function,
            info,
            _loaded: loaded,
            _code_object: code_object,
        })
    }

    fn attribute(&self, attribute: hipFunction_attribute) -> Result<u32, Failure> {
        let mut value = 0;
        // SAFETY: the function is loaded, and `value` outlives the call.
        unsafe { call!(hipFuncGetAttribute(&mut value, attribute, self.function)) }?;
        Ok(value as u32)
    }

    fn launch(&self, stream: &Stream, launch: &Launch, variables: Address) -> Result<(), Failure> {
        if launch.arguments.len() != self.info.parameter_bytes as usize {
            return Err(FailureKind::PROTOCOL.because("the arguments have the wrong size"));
        }
        let (shared_bytes, room) = (
            launch.dynamic_shared_bytes,
            self.info.max_dynamic_shared_bytes,
        );
        if shared_bytes > room {
            return Err(FailureKind::OUT_OF_RESOURCES.because(format_args!(
                "{shared_bytes} bytes of dynamic shared memory are over the {room} that fit"
            )));
        }
        let hidden = Hidden {
            variables: variables.0,
            grid: launch.grid,
            block: launch.block,
            dynamic_shared_bytes: shared_bytes,
        };
        let arguments = abi::arguments(&launch.arguments, &hidden);
        let size = arguments.len();
        let (buffer, size) = (arguments.as_ptr() as usize, &raw const size as usize);
        let mut extra = [BUFFER_POINTER, buffer, BUFFER_SIZE, size, END].map(|x| x as *mut c_void);
        let ([grid_x, grid_y, grid_z], [block_x, block_y, block_z]) = (launch.grid, launch.block);
        // SAFETY: the buffer covers every argument in the metadata, and HIP copies it at once.
        unsafe {
            call!(hipModuleLaunchKernel(
                self.function,
                grid_x,
                grid_y,
                grid_z,
                block_x,
                block_y,
                block_z,
                shared_bytes,
                stream.enter()?,
                std::ptr::null_mut(),
                extra.as_mut_ptr(),
            ))
        }
    }
}

fn internal(error: impl std::error::Error) -> Failure {
    FailureKind::INTERNAL.because(error)
}
