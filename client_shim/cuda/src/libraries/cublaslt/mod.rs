//! `libcublasLt.so`: matrix multiplication by descriptors.

pub mod descriptors;
pub mod matmul;
pub mod system;
