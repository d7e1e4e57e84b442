//! The arithmetic of the emulator's BLAS libraries.
