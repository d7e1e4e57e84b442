//! Kernels: translated by the agent, a variant at a time, then loaded and launched through HIP.

use std::cell::RefCell;
use std::ffi::{CString, c_void};
use std::sync::{Arc, OnceLock};

use telewarp_protocol::command::{KernelFacts, Launch, LoadKernel};
use telewarp_protocol::handle::Address;
use telewarp_protocol::{Failure, FailureKind};
use telewarp_translator::abi::{self, Hidden, Needs, parts};
use telewarp_translator::cache::Digest;
use telewarp_translator::{Form, Info, Options, Target};
use telewarp_worker::local::Translate;

use crate::context::{Context, SHARED_BUFFER_BYTES};
use crate::hip::{self, Owned, call, hipFunction_attribute, hipFunction_t};
use crate::stream::Stream;

/// The markers in `hipModuleLaunchKernel`'s list `extra`. They are macros, which bindgen skips.
const BUFFER_POINTER: usize = 1;
const BUFFER_SIZE: usize = 2;
const END: usize = 3;

/// Shared memory in a buffer starts at a multiple of this.
const SHARED_ALIGNMENT: u32 = 1024;

/// PTX that has been loaded in a context.
pub struct Module {
    pub context: Arc<Context>,
    pub target: Target,
    pub text: Vec<u8>,
    /// Of `text`. Made when first needed, off the thread that dispatches commands.
    pub digest: OnceLock<Digest>,
    pub variables: Address,
}

/// A kernel, with the variants of it that launches have needed.
pub struct Kernel {
    module: Arc<Module>,
    name: String,
    variants: Variants,
}

/// A list that only grows, so launches read it without a lock. A kernel has a few variants at most.
#[derive(Default)]
struct Variants(OnceLock<Box<(Options, Variant, Variants)>>);

impl Variants {
    fn get(&self, options: Options) -> Option<&Variant> {
        let mut entries = std::iter::successors(self.0.get(), |entry| entry.2.0.get());
        entries
            .find(|entry| entry.0 == options)
            .map(|entry| &entry.1)
    }

    /// Adds a variant, unless another thread has been quicker.
    fn insert(&self, options: Options, variant: Variant) -> &Variant {
        let (mut list, mut new) = (self, Box::new((options, variant, Self::default())));
        loop {
            let refused = list.0.set(new).err();
            let (key, found, rest) = &**list.0.wait();
            match refused {
                Some(refused) if *key != options => (list, new) = (rest, refused),
                _ => return found,
            }
        }
    }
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
    pub fn new(module: Arc<Module>, name: String) -> Self {
        Self {
            module,
            name,
            variants: Variants::default(),
        }
    }

    pub fn load(&self, request: &LoadKernel) -> Result<KernelFacts, Failure> {
        let shape = (request.grid, request.block, request.dynamic_shared_bytes);
        let (variant, form, least) = self.choose(shape, |options| self.variant(options))?;
        let (info, in_memory) = (&variant.info, form == Form::SharedInMemory);
        variant.check_room(request.dynamic_shared_bytes)?;
        if request.will_launch {
            self.module.context.provide(info.needs, in_memory)?;
        }
        let is_ready = request.will_launch || info.needs == Needs::default() && !in_memory;
        let end = info.max_dynamic_shared_bytes + 1;
        let mut resident_blocks = variant.resident_blocks(request, form, &self.module.context)?;
        if info.needs.workspace && !request.will_launch {
            // A cooperative grid is sized by this answer, whatever rows its threads then form.
            let column = (
                request.grid,
                [1, request.block.iter().product(), 1],
                shape.2,
            );
            let (other, form, _) = self.choose(column, |options| self.variant(options))?;
            let blocks = other.resident_blocks(request, form, &self.module.context)?;
            resident_blocks = resident_blocks.min(blocks);
        }
        Ok(KernelFacts {
            resident_blocks,
            registers: variant.attribute(hipFunction_attribute::HIP_FUNC_ATTRIBUTE_NUM_REGS)?,
            local_bytes: variant
                .attribute(hipFunction_attribute::HIP_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)?,
            ready_for_shared_bytes: [least, if is_ready { end } else { least }],
        })
    }

    pub fn is_ready(&self, launch: &Launch) -> bool {
        let loaded = |options| self.variants.get(options).ok_or(());
        let shape = (launch.grid, launch.block, launch.dynamic_shared_bytes);
        self.choose(shape, loaded).is_ok()
    }

    pub fn launch(&self, stream: &Stream, launch: &Launch) -> Result<(), Failure> {
        let shape = (launch.grid, launch.block, launch.dynamic_shared_bytes);
        let (variant, form, _) = self.choose(shape, |options| self.variant(options))?;
        let run = || variant.launch(stream, launch, form, &self.module);
        let outcome = match variant.info.dynamic_stack {
            true => self.module.context.with_stack(run),
            false => run(),
        };
        outcome.map_err(|failure| failure.context(format_args!("launching {}", self.name)))
    }

    /// The variant for a grid, a block and dynamic shared memory, with its form and the least
    /// dynamic shared memory for which it would be chosen.
    fn choose<'a, E>(
        &self,
        (grid, block, shared_bytes): ([u32; 3], [u32; 3], u32),
        get: impl Fn(Options) -> Result<&'a Variant, E>,
    ) -> Result<(&'a Variant, Form, u32), E> {
        let mut options = Options::for_launch(self.module.target, block, shared_bytes);
        let mut lds_room = options.target.lds_bytes();
        if options.form != Form::SharedInMemory {
            if parts::largest(grid, block, u64::MAX) != grid {
                options.form = Form::InParts;
            }
            let variant = get(options)?;
            lds_room = variant.info.max_dynamic_shared_bytes;
            if shared_bytes <= lds_room {
                return Ok((variant, options.form, 0));
            }
        }
        options.form = Form::SharedInMemory;
        Ok((get(options)?, options.form, lds_room + 1))
    }

    fn variant(&self, options: Options) -> Result<&Variant, Failure> {
        if let Some(variant) = self.variants.get(options) {
            return Ok(variant);
        }
        let request = Translate {
            kernel: self.name.clone(),
            options: serde_json::to_string(&options).map_err(internal)?,
        };
        let Module {
            context,
            text,
            digest,
            ..
        } = &*self.module;
        let digest = digest.get_or_init(|| Digest::of(text));
        let (info, code_object) = context.agent.translate(text, digest.0, request)?;
        let info = serde_json::from_str(&info).map_err(internal)?;
        let variant = Variant::load(context.device, info, code_object)?;
        Ok(self.variants.insert(options, variant))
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

    fn resident_blocks(
        &self,
        request: &LoadKernel,
        form: Form,
        context: &Context,
    ) -> Result<u32, Failure> {
        let (mut lds_bytes, mut most) = (request.dynamic_shared_bytes, u32::MAX);
        if form == Form::SharedInMemory {
            let places = SHARED_BUFFER_BYTES / self.shared_stride(lds_bytes);
            (lds_bytes, most) = (0, places / context.info.compute_units.max(1));
        }
        let (mut blocks, threads) = (0, request.block.iter().product::<u32>() as i32);
        hip::use_device(context.device)?;
        // SAFETY: the function is loaded, and `blocks` outlives the call.
        unsafe {
            call!(hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(
                &mut blocks,
                self.function,
                threads,
                lds_bytes as usize,
            ))
        }?;
        Ok(most.min(blocks as u32))
    }

    /// The room that a block's shared memory takes in a buffer.
    fn shared_stride(&self, dynamic_bytes: u32) -> u32 {
        (self.info.static_shared_bytes + dynamic_bytes).next_multiple_of(SHARED_ALIGNMENT)
    }

    fn check_room(&self, shared_bytes: u32) -> Result<(), Failure> {
        let room = self.info.max_dynamic_shared_bytes;
        if shared_bytes > room {
            return Err(FailureKind::OUT_OF_RESOURCES.because(format_args!(
                "{shared_bytes} bytes of dynamic shared memory are over the {room} that fit"
            )));
        }
        Ok(())
    }

    fn launch(
        &self,
        stream: &Stream,
        launch: &Launch,
        form: Form,
        module: &Module,
    ) -> Result<(), Failure> {
        if launch.arguments.len() != self.info.parameter_bytes as usize {
            return Err(FailureKind::PROTOCOL.because("the arguments have the wrong size"));
        }
        let (grid, block, shared_bytes) = (launch.grid, launch.block, launch.dynamic_shared_bytes);
        self.check_room(shared_bytes)?;
        let hidden = Hidden {
            variables: module.variables.0,
            grid,
            block,
            dynamic_shared_bytes: shared_bytes,
            ..module.context.hidden(self.info.needs)?
        };
        let in_parts = |mut hidden: Hidden, largest, lds_bytes| {
            if launch.cooperative {
                if largest != grid {
                    return Err(FailureKind::OUT_OF_RESOURCES.because("its blocks do not all fit"));
                }
                return module.context.with_workspace(stream, |workspace| {
                    hidden.workspace = workspace;
                    with_arguments(&launch.arguments, &hidden, |arguments| {
                        self.dispatch_together(stream, [grid, block], lds_bytes, arguments)
                    })
                });
            }
            let mut dispatch = |first_block, extent| {
                hidden.first_block = first_block;
                with_arguments(&launch.arguments, &hidden, |arguments| {
                    self.dispatch(stream, [extent, block], lds_bytes, arguments)
                })
            };
            if largest == grid {
                return dispatch([0; 3], grid);
            }
            parts::cut(grid, largest).try_for_each(|part| dispatch(part.first_block, part.extent))
        };
        if form != Form::SharedInMemory {
            return in_parts(hidden, parts::largest(grid, block, u64::MAX), shared_bytes);
        }
        let stride = self.shared_stride(shared_bytes);
        let largest = parts::largest(grid, block, (SHARED_BUFFER_BYTES / stride).into());
        let shared_strides = [1, largest[0], largest[0] * largest[1]].map(|blocks| blocks * stride);
        module.context.with_shared_buffer(stream, |shared| {
            let hidden = Hidden {
                shared,
                shared_strides,
                ..hidden
            };
            in_parts(hidden, largest, 0)
        })
    }

    fn dispatch_together(
        &self,
        stream: &Stream,
        [grid, block]: [[u32; 3]; 2],
        shared_bytes: u32,
        arguments: &[u8],
    ) -> Result<(), Failure> {
        let mut each = [arguments.as_ptr().cast_mut().cast()];
        // SAFETY: the buffer is the kernel's one argument, and HIP copies it at once.
        unsafe {
            call!(hipModuleLaunchCooperativeKernel(
                self.function,
                grid[0],
                grid[1],
                grid[2],
                block[0],
                block[1],
                block[2],
                shared_bytes,
                stream.enter()?,
                each.as_mut_ptr(),
            ))
        }
    }

    fn dispatch(
        &self,
        stream: &Stream,
        [[grid_x, grid_y, grid_z], [block_x, block_y, block_z]]: [[u32; 3]; 2],
        shared_bytes: u32,
        arguments: &[u8],
    ) -> Result<(), Failure> {
        let size = arguments.len();
        let (buffer, size) = (arguments.as_ptr() as usize, &raw const size as usize);
        let mut extra = [BUFFER_POINTER, buffer, BUFFER_SIZE, size, END].map(|x| x as *mut c_void);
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

/// Lends `launch` a kernel's whole argument, in a buffer that the thread keeps.
fn with_arguments<T>(parameters: &[u8], hidden: &Hidden, launch: impl FnOnce(&[u8]) -> T) -> T {
    thread_local!(static BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });
    BUFFER.with_borrow_mut(|buffer| {
        abi::write_arguments(buffer, parameters, hidden);
        launch(buffer)
    })
}

fn internal(error: impl std::error::Error) -> Failure {
    FailureKind::INTERNAL.because(error)
}
