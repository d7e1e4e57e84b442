//! Emits the LLVM module around the functions, and says how to launch it.

use super::{
    Ty,
    builder::{Environment, Products},
    function::{self, Emitted},
};
use crate::{
    Error, Form, Info, Lowered, MAX_SHARED_BYTES, Options, Result, abi,
    ir::{Denormals, FunctionId, KERNEL, Op, Program, Space},
};

/// The most private memory that AMD's hardware gives a lane is 128 KiB less a little.
const MAX_LOCAL_BYTES: u64 = 127 * 1024;

/// Emits a program that the passes have finished with.
pub fn emit(program: &Program, options: &Options, products: Products) -> Result<Lowered> {
    let shared_bytes = program.shared.dynamic_offset();
    let in_memory = options.form == Form::SharedInMemory;
    let shared_room = if in_memory {
        MAX_SHARED_BYTES
    } else {
        options.target.lds_bytes()
    };
    check_size("shared memory", shared_bytes, shared_room.into())?;
    let parameter_bytes = program.parameter_bytes as usize;
    let environment = Environment {
        target: options.target,
        hidden_offset: abi::hidden_offset(parameter_bytes) as u64,
        dynamic_shared_offset: shared_bytes,
        denormals: denormal_mode(program),
        form: options.form,
        products,
        needs: Default::default(),
        declarations: Default::default(),
        routines: Default::default(),
    };

    let symbol = &program.functions[KERNEL].name;
    let pointer = Ty::pointer(Space::Constant);
    let called = program.reached_from(KERNEL);
    let mut dynamic_stack = false;
    let mut text = String::from("target triple = \"amdgcn-amd-amdhsa\"\n");
    for (index, function) in program.functions.iter().enumerate() {
        let id = FunctionId(index);
        if id != KERNEL && !called[id] {
            continue;
        }
        let local_bytes = function
            .slots
            .iter()
            .map(|slot| slot.size)
            .fold(0, u64::saturating_add);
        check_size("local memory", local_bytes, MAX_LOCAL_BYTES)?;
        dynamic_stack |= program.reached_from(id)[id];
        let Emitted { parameters, body } = function::emit(program, function, &environment);
        let header = if id == KERNEL {
            let bytes = abi::argument_bytes(parameter_bytes);
            let buffer = format!("{pointer} noalias byref([{bytes} x i8]) align 16 %arguments");
            format!("protected amdgpu_kernel void @\"{symbol}\"({buffer}) #0")
        } else {
            let rest: String = parameters
                .iter()
                .map(|value| format!(", {value}"))
                .collect();
            let (ty, name) = (
                function::result_type(function),
                function::symbol(program, id),
            );
            format!("internal {ty} {name}({pointer} %arguments{rest}) #1")
        };
        text += &format!("\ndefine {header} {{\n{body}}}\n\n");
    }
    text.extend(environment.routines.take().into_values());
    if in_memory && text.contains(&Ty::pointer(Space::Shared).to_string()) {
        let fault = "an instruction uses LDS although shared memory is elsewhere";
        return Err(Error::Bug(fault.into()));
    }
    for declaration in environment.declarations.borrow().iter() {
        text += &format!("{declaration}\n");
    }
    text += &attributes(options, &environment);

    let info = Info {
        symbol: symbol.clone(),
        lowering: program.lowering.clone(),
        parameter_bytes: program.parameter_bytes,
        max_block_threads: options.max_block_threads,
        static_shared_bytes: shared_bytes as u32,
        needs: environment.needs.get(),
        max_dynamic_shared_bytes: shared_room - shared_bytes as u32,
        dynamic_stack,
    };
    Ok(Lowered {
        llvm_ir: text,
        info,
    })
}

fn check_size(what: &str, bytes: u64, most: u64) -> Result<()> {
    if bytes > most {
        return Err(Error::Limit(format!(
            "it needs {bytes} bytes of {what}, and {most} fit"
        )));
    }
    Ok(())
}

/// The hardware has one mode for a whole kernel. It flushes if nothing needs subnormals, which
/// makes `.ftz` free in programs built for fast math. Otherwise `.ftz` is spelled out.
fn denormal_mode(program: &Program) -> Denormals {
    let mut needs = program
        .instructions()
        .filter_map(|instruction| match &instruction.op {
            Op::Family(operation) => operation.denormals(),
            _ => None,
        });
    let first = needs.next().unwrap_or(Denormals::Keep);
    if needs.all(|need| need == first) {
        first
    } else {
        Denormals::Keep
    }
}

fn attributes(options: &Options, environment: &Environment) -> String {
    let denormals = match environment.denormals {
        Denormals::Keep => "ieee,ieee",
        Denormals::Flush => "preserve-sign,preserve-sign",
    };
    let spell = |pairs: &[(&str, &str)]| -> String {
        pairs
            .iter()
            .map(|(key, value)| format!(" \"{key}\"=\"{value}\""))
            .collect()
    };
    let common = spell(&[
        ("target-cpu", options.target.name()),
        ("target-features", "+wavefrontsize64"),
        ("denormal-fp-math-f32", denormals),
        (
            "amdgpu-flat-work-group-size",
            &format!("1,{}", options.max_block_threads),
        ),
        ("uniform-work-group-size", "true"),
    ]);
    // Whole-wave mode protects inactive lanes in VGPRs only. LLVM keeps MFMA's results there if a
    // lane has at most 256 registers and no AGPRs, which has had two spellings.
    let declarations = environment.declarations.borrow();
    let common = if declarations.iter().any(|it| it.contains(".mfma.")) {
        let waves = options.max_block_threads.div_ceil(256).max(2).to_string();
        let limits = [("amdgpu-waves-per-eu", &*waves), ("amdgpu-agpr-alloc", "0")];
        common + &spell(&limits) + " \"amdgpu-no-agpr\""
    } else {
        common
    };
    // Shared memory is addressed by plain numbers, so LLVM must be told how much there is.
    let lds_bytes = match options.form {
        Form::SharedInMemory => 0,
        _ => environment.dynamic_shared_offset,
    };
    let kernel = spell(&[("amdgpu-lds-size", &lds_bytes.to_string())]);
    // Without `null_pointer_is_valid`, LLVM would delete a null access instead of letting it fault.
    let common = format!("convergent nounwind null_pointer_is_valid{common}");
    format!(
        "\nattributes #0 = {{ {common}{kernel} }}\nattributes #1 = {{ {common} }}\n\n\
         !llvm.module.flags = !{{!0}}\n!0 = !{{i32 1, !\"amdhsa_code_object_version\", i32 500}}\n"
    )
}
