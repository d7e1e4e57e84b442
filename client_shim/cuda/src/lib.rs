//! `libcuda.so.1`: the C interface of [`telewarp_shim`].
//!
//! An exported function converts its arguments, calls safe Rust and converts the result. Each is
//! described once, with [`export::exports`], from which its symbols and its rows in the table of
//! `cuGetProcAddress` follow. Nothing runs when the library is loaded, and no panic leaves it.

mod abi;
mod api;
mod export;
mod libraries;
mod private;
