//! Takes any bytes for a file, and goes as far as a node would, short of running LLVM.

#![no_main]

use telewarp_ptx::{Module, image};
use telewarp_translator::{Error, Options, Target, lower};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = image::extent(bytes);
    for embedded in image::modules(bytes).unwrap_or_default() {
        let Ok(Ok(module)) = embedded.ptx().map(Module::read) else {
            continue;
        };
        let _ = module.check();
        module.variables().contents(1 << 40);
        for kernel in module.kernels() {
            let _ = module.static_shared_bytes(kernel);
            let outcome = lower(&module, &kernel.name, &Options::new(Target::Gfx942));
            assert!(!matches!(outcome, Err(Error::Bug(_))), "{outcome:?}");
        }
    }
});
