//! libhipblas.so: ROCm 7's hipBLAS interface, computed on the host.
//!
//! `exports` lists the routines. Each export hands its arguments, as a `call`, to the one function
//! that serves its whole family, in every precision and batched form. That function refuses what
//! rocBLAS refuses and puts the work in the handle's stream, where its `operand`s are checked
//! against device memory. A routine that is not listed is not exported.

mod call;
mod exports;
mod handle;
mod level1;
mod level2;
mod level3;
mod operand;
mod rotation;
mod solver;
mod status;
