//! Makes the `libamdhip64.so` that the worker is linked against: an empty function for each line
//! of `imports.txt`, with no version in its name or on its symbols.
//!
//! So the build needs no ROCm, one executable loads ROCm 6, ROCm 7 or the emulator, and a call
//! that is not listed does not link. The stand-in is never installed or run.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=imports.txt");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let imports = fs::read_to_string("imports.txt")?;
    let define = |name| format!("void {name}(void) {{ __builtin_trap(); }}\n");
    let source: String = imports.split_whitespace().map(define).collect();
    fs::write(out.join("imports.c"), source)?;
    let status = Command::new(env::var_os("CC").unwrap_or("cc".into()))
        .args(["-shared", "-fPIC", "-Wl,-soname,libamdhip64.so"])
        .args(["imports.c", "-o", "libamdhip64.so"])
        .current_dir(&out)
        .status()?;
    if !status.success() {
        return Err(format!("the C compiler failed: {status}").into());
    }
    println!("cargo::rustc-link-search=native={}", out.display());
    Ok(())
}
