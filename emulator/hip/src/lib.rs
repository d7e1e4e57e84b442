//! libamdhip64.so: HIP's C interface over emulated devices.
