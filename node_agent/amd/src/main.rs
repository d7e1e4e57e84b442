//! The worker for AMD GPUs, on HIP.

fn main() {}
