//! libamdhip64.so: HIP's C interface over emulated MI300X devices.
//!
//! The rules come from HIP's and ROCr's source, and where the two libraries leave room, the
//! stricter behaviour is taken: code that works here should work on ROCm. Nothing happens at load;
//! the first call reads the settings from the environment.
//!
//! `api` holds the exported functions, which only convert arguments and results. Work goes from a
//! `stream` into a `queue`, which runs `launch`es and `transfer`s against `memory`.

mod abort;
mod api;
mod cu_mask;
mod device;
mod error;
mod event;
mod handle;
mod injection;
mod launch;
mod memory;
mod module;
mod queue;
mod runtime;
mod settings;
mod stream;
mod transfer;
