//! CUDA's driver, in safe Rust, over remote devices.
