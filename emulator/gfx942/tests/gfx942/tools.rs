//! Builds code objects with LLVM, and runs them on buffers.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use telewarp_gfx942::{
    Access, AddressSpace, CodeObject, Counts, Device, Fault, Kernel, Launch, Mapping,
};

/// Runs an LLVM tool on `input`, and returns what it prints.
pub fn llvm(tool: &str, arguments: &[&str], input: &[u8]) -> Vec<u8> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../../.tools/llvm/bin")
        .join(tool);
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(input).unwrap();
    let output = (Command::new(&path)
        .args(arguments)
        .arg(file.path())
        .stdin(Stdio::null())
        .output())
    .unwrap_or_else(|error| panic!("{}: {error}; run `make setup`", path.display()));
    assert!(
        output.status.success(),
        "{tool}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    output.stdout
}

/// Compiles and links C, or with `-x assembler` assembly, for gfx942.
pub fn compile(source: &str, flags: &[&str]) -> Vec<u8> {
    let common = [
        "--target=amdgcn-amd-amdhsa",
        "-mcpu=gfx942",
        "-nogpulib",
        "-c",
        "-o-",
        "-xc",
    ];
    let object = llvm("clang", &[&common, flags].concat(), source.as_bytes());
    llvm("ld.lld", &["-shared", "-o", "-"], &object)
}

/// A kernel named `test`, with 48 VGPRs, 32 AGPRs, 512 bytes of LDS and 64 of scratch. `body` finds
/// the buffer's address in s[4:5], its workgroup in s2 and its work-item in v0.
pub fn assemble(body: &str) -> Vec<u8> {
    let source = include_str!("kernel.s").replace("BODY", &body.replace(';', "\n"));
    compile(
        &source,
        &["-xassembler", "-Wno-unused-command-line-argument"],
    )
}

pub fn kernel(image: &[u8], name: &str) -> Kernel {
    CodeObject::load(image).unwrap().kernel(name).unwrap()
}

/// Dispatches `launch` with the buffer's address as the one argument, and nothing else mapped.
pub fn run<T: Copy>(
    device: &Device,
    kernel: &Kernel,
    launch: Launch<'_>,
    buffer: &mut [T],
) -> Result<Counts, Fault> {
    let (start, len) = (buffer.as_mut_ptr() as u64, size_of_val(buffer) as u64);
    // SAFETY: the buffer is borrowed, and unused, for as long as the address space exists.
    let memory = unsafe {
        AddressSpace::new([Mapping {
            start,
            len,
            access: Access::ReadWrite,
        }])
    };
    device.dispatch(
        kernel,
        &Launch {
            arguments: &start.to_le_bytes(),
            ..launch
        },
        &memory,
    )
}

/// A one-dimensional launch, for [`run`].
pub fn line(workgroups: u32, lanes: u32) -> Launch<'static> {
    Launch::new([workgroups, 1, 1], [lanes, 1, 1], &[])
}
