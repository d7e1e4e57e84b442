//! Keeps `std` out of the library.

fn main() {
    // Nothing here unwinds. Linkers keep the unwinder's entry anyway, and with it the panic
    // machinery, its thread-local storage and libgcc.
    println!("cargo::rustc-cdylib-link-arg=-Wl,--defsym=rust_eh_personality=0");
    println!("cargo::rerun-if-changed=build.rs");
}
