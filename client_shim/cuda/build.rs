//! Gives the library the name that programs ask the loader for, and its linking rules.

fn main() {
    // nodelete: the link's thread runs this library's code, so `dlclose` must not unmap it.
    // Bsymbolic: `cuGetProcAddress` returns our functions even if the program has namesakes.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libcuda.so.1,-z,nodelete,-Bsymbolic");
    println!("cargo::rerun-if-changed=build.rs");
}
